"""Looks at a patch's problem again just before its pull request is opened, because time has passed."""

from contextlib import suppress
from functools import cache

from servo_heartbeat.findings import Finding, SourceKind
from servo_heartbeat.github.errors import Forbidden, Gone, NotFound
from servo_heartbeat.github.models import BRANCH_EVENTS, Issue, newest_decisive
from servo_heartbeat.github.pulls import OwnPulls
from servo_heartbeat.github.writers import labelling_by_writer
from servo_heartbeat.publish.branches import BranchPusher
from servo_heartbeat.publish.context import PublishContext
from servo_heartbeat.publish.patches import PatchToPublish, issue_number
from servo_heartbeat.render import words
from servo_heartbeat.sources.issue_triage import fixed_issues, why_left_alone
from servo_heartbeat.sources.issue_trust import has_moved, issue_text_digest


class Recheck:
    """Asks GitHub about findings as they are now. What the token may not see counts as unchanged."""

    def __init__(self, context: PublishContext, pulls: OwnPulls, pusher: BranchPusher) -> None:
        self._context, self._pulls, self._pusher = context, pulls, pusher
        self._issue = cache(context.github.issue)

    def why_unwanted(self, patch: PatchToPublish) -> str | None:
        """Return why the patch needs no pull request now, as words that follow "because"."""
        with suppress(Forbidden, NotFound):
            if (number := issue_number(patch.lead)) and (reason := self._why_issue_is_left(number)):
                return reason
            if patch.lead.source is SourceKind.CI and self._has_turned_green(patch):
                return "the workflow has passed since"
        base, branch = patch.marker.base, self._context.default_branch
        if self._pusher.applies_to_tip(base, patch.diff):
            return None
        if self._pusher.applies_to_tip(base, patch.diff, reverse=True):
            return f"{branch} already has this change"
        if patch.is_draft:
            return None  # No beat verifies a draft again, so a person must resolve its conflicts.
        return f"it no longer applies to {branch}. The next beat there takes it up"

    def issue_body(self, finding: Finding) -> str | None:
        """Return the body of a finding's issue, if it is still the text that was trusted."""
        with suppress(Forbidden, NotFound):
            issue = self._issue(number) if (number := issue_number(finding)) else None
            if issue and issue_text_digest(issue) == finding.evidence_digest:
                return issue.body
        return None

    def _why_issue_is_left(self, number: int) -> str | None:
        try:
            issue = self._issue(number)
        except Gone:
            return f"issue {number} was deleted"
        if has_moved(issue, number, self._context.github.repository().full_name):
            return f"issue {number} was moved to another repository"
        if issue.pull_request is not None:
            return None  # The results are from a repository with other numbers, which shows nothing.
        if issue.state != "open":
            return f"issue {number} was closed"
        rival = self._pull_request_for(issue)
        github, label = self._context.github, self._context.config.issues.label
        reason = why_left_alone(issue, None, has_pull_request=rival is not None)
        if reason is None:
            return None
        label_overrides = not why_left_alone(issue, label, has_pull_request=rival is not None)
        if label_overrides and labelling_by_writer(github, github.issue_events(number), label):
            return None
        see = f" (pull request {rival})" if rival else ""
        return f"issue {number} is now left alone. {words.describe_reason(reason)}{see}"

    def _pull_request_for(self, issue: Issue) -> int | None:
        """Return the number of someone else's open pull request that fixes the issue."""
        repository = self._context.github.current_name()
        for pull in self._pulls.by_number.values():
            if pull.state == "open" and issue.number in fixed_issues(pull, repository):
                return pull.number
        return None

    def _has_turned_green(self, patch: PatchToPublish) -> bool:
        """Return whether the failed run has passed on a re-run, or its workflow has on a later commit."""
        github, failed_id = self._context.github, patch.lead.evidence.run_id
        runs = github.runs(branch=self._context.default_branch).runs if failed_id else []
        workflow_ids = {run.workflow_id for run in runs if run.id == failed_id}
        on_branch = (run for run in runs if run.event in BRANCH_EVENTS and not run.is_from_fork)
        newest = newest_decisive(run for run in on_branch if run.workflow_id in workflow_ids)
        if newest is None or newest.has_failed:
            return False
        # A green run that the beat has seen, and did not accept, is on the patch's base or before it.
        return newest.id == failed_id or self._pusher.precedes(patch.marker.base, newest.head_sha)
