"""Opens, updates and closes one pull request for each proven patch, or a draft for a patch to review."""

from urllib.parse import quote

from msgspec.structs import replace

from servo_heartbeat.findings import branch_name, digest
from servo_heartbeat.github.errors import PullRequestsDisabled, Unprocessable
from servo_heartbeat.github.markers import ClosingMarker, PullMarker, replace_marker
from servo_heartbeat.github.models import PullRequest
from servo_heartbeat.github.pulls import OwnPullRequest, OwnPulls, PullState
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.publish.branches import BranchPusher
from servo_heartbeat.publish.context import PublishContext
from servo_heartbeat.publish.dependency_updates import UpdatePublisher
from servo_heartbeat.publish.patches import PatchToPublish, check_review, join_identical, load_patches
from servo_heartbeat.publish.pull_decisions import (
    NOT_YET_OPENED,
    conflict_with_earlier_pulls,
    is_same_attempt,
    patch_for_pull,
    why_obsolete,
    with_shared_findings,
)
from servo_heartbeat.publish.pull_template import keep_ticks
from servo_heartbeat.publish.pull_text import (
    closing_comment,
    commit_message,
    legacy_pull_title,
    pull_body,
    pull_title,
)
from servo_heartbeat.publish.recheck import Recheck
from servo_heartbeat.sources.own_pulls import covered_findings
from servo_heartbeat.state.newest_base import load_newest_base


class PullRequestPublisher:
    """Keeps heartbeat's pull requests in step with the saved patches, during one run."""

    def __init__(self, context: PublishContext, pusher: BranchPusher) -> None:
        self._context = context
        self._pusher = pusher
        self._pulls = OwnPulls(context.github, context.identity, context.config.publish.branch_prefix)
        self._recheck = Recheck(context, self._pulls, pusher)
        self._updates = UpdatePublisher(context, self._pulls, pusher)
        self._open = {own_pull.lead: own_pull for own_pull in self._pulls.open()}
        self._opened_in_dry_run: list[OwnPullRequest] = []  # They rule out others, as real ones do.

    def publish(self) -> list[OwnPullRequest]:
        """Close obsolete pull requests, update the others and open new ones. Return those now open."""
        context = self._context
        for own_pull in list(self._open.values()):
            with context.report_failure_and_continue(f"close pull request {own_pull.number}"):
                self._close_if_obsolete(own_pull)
        patches = self._updates.for_pull_requests(load_patches(context))
        patches = join_identical(list(filter(self._is_wanted, patches)), self._open)
        # Updates come first, because one may drop a finding that now has a patch of its own.
        for own_pull in list(self._open.values()):
            if patch := patch_for_pull(own_pull, patches, context.saved.findings):
                patch = with_shared_findings(patch, own_pull, context.saved.findings)
                patches = [other for other in patches if other.lead.finding_id not in patch.findings]
                with context.report_failure_and_continue(f"update pull request {own_pull.number}"):
                    self._update(own_pull, patch.on_branch_of(own_pull.lead))
        for patch in patches:
            with context.report_failure_and_continue(f"publish the patch for {patch.lead.finding_id}"):
                self._publish_new(patch)
        for own_pull in self._open.values():
            with context.report_failure_and_continue(f"label pull request {own_pull.number}"):
                self._add_labels(self._pulls.by_number[own_pull.number])
        self._updates.publish_offers(self._open)
        return list(self._open.values())

    def _is_wanted(self, patch: PatchToPublish) -> bool:
        """Return whether the patch has an open pull request, or its problem still calls for one."""
        if any(covered_findings(own_pull, patch.findings) for own_pull in self._open.values()):
            return True
        with self._context.report_failure_and_continue(f"publish the patch for {patch.lead.finding_id}"):
            if not (reason := self._recheck.why_unwanted(patch)):
                return True
            self._note_not_opened(patch, reason)
        return False

    def _close_if_obsolete(self, own_pull: OwnPullRequest) -> None:
        context = self._context
        reason = self._updates.why_obsolete(own_pull) or why_obsolete(own_pull, context.saved.findings)
        if not reason or own_pull.marker.gone:  # If it is `gone` and yet open, a person has reopened it.
            return
        base = load_newest_base(context.saved.folder)
        if base and self._pusher.precedes(base, own_pull.marker.base):
            return  # These are an older run's results, and the patch was proven again since.
        pull = self._pulls.by_number[own_pull.number]
        comments = context.github.issue_comments(pull.number)
        if not any(context.identity.marker_of(comment, ClosingMarker) for comment in comments):
            context.writer.comment(pull, closing_comment(reason))
        body = replace_marker(pull.body, replace(own_pull.marker, gone=True))
        context.writer.edit(pull, body, is_open=False)
        del self._open[own_pull.lead]

    def _update(self, own_pull: OwnPullRequest, patch: PatchToPublish) -> None:
        """Put the patch in the pull request, if it is newer than the one that is there."""
        pull = self._pulls.by_number[own_pull.number]
        marker = own_pull.marker
        if not marker.patch:
            return  # A person has rewritten the body.
        if is_same_attempt(patch.marker, marker) or patch.marker.attempted_at < marker.attempted_at:
            return
        if self._pusher.precedes(patch.marker.base, marker.base):
            return  # A patch that is proven again keeps its time, so only the base shows which is older.
        patch = self._reviewed(patch)
        if patch.is_draft and not pull.draft:
            text = f"Pull request {pull.number} is no draft, so it does not get a patch that is not proven."
            self._context.notices.add(NoticeCode.NOT_PROPOSED, f"{text} Convert it to a draft to allow that.")
            return
        self._push(patch, pull.head.ref)
        title = self._title(patch) if self._is_own_title(pull.title, marker) else None
        updated = replace(patch.marker, title=digest(title) if title else marker.title, draft=patch.is_draft)
        body = self._body(patch, updated)
        if updated.attempted_at == marker.attempted_at:  # What a person has checked is still true.
            body = keep_ticks(body, pull.body or "")
        self._context.writer.edit(pull, body, title=title)
        self._open[own_pull.lead] = replace(own_pull, marker=updated)

    def _is_own_title(self, title: str, marker: PullMarker) -> bool:
        """Return whether heartbeat wrote this title. If in doubt, assume that a person did."""
        if marker.title:
            return digest(title) == marker.title
        lead = self._context.saved.findings.get(marker.findings[0])
        if lead is None:
            return False
        legacy_title = legacy_pull_title(lead, len(marker.findings))
        return title == self._context.environment.secrets.redact(legacy_title)

    def _publish_new(self, patch: PatchToPublish) -> None:
        branch, open_pulls = self._choose_branch(patch.lead.finding_id)
        if open_pulls:
            self._note_not_opened(patch, f"pull request {open_pulls[0].number} is open from its branch")
        elif reason := self._reason_not_to_open(patch):
            self._note_not_opened(patch, reason)
        else:
            patch = self._reviewed(patch)
            self._push(patch, branch)
            self._open_pull_request(patch, branch)

    def _choose_branch(self, finding_id: str) -> tuple[str, list[PullRequest]]:
        """Return the branch for a new pull request, and any that are open for this finding already.

        A branch that a closed pull request left behind may hold a person's commits. It then stays as it is,
        and the new one gets that pull request's number as a suffix.
        """
        usual = branch = branch_name(finding_id, self._context.config.publish.branch_prefix)
        pulls = self._pulls.look_up(finding_id)
        while not (open_pulls := [pull for pull in pulls if pull.state == "open"]):
            closed = [pull.number for pull in pulls if pull.head.ref == branch]
            if not closed or self._pusher.is_free(branch):
                break
            branch = f"{usual}-{max(closed)}"
            pulls = self._pulls.look_up_branch(branch)
        return branch, open_pulls

    def _note_not_opened(self, patch: PatchToPublish, reason: str) -> None:
        text = f"No pull request was opened for {patch.lead.finding_id}, because {reason}."
        self._context.notices.add(NoticeCode.NOT_PROPOSED, text)

    def _reason_not_to_open(self, patch: PatchToPublish) -> str | None:
        closed = [
            self._pulls.with_closer(own_pull) if _closer_matters(own_pull, patch) else own_pull
            for own_pull in self._pulls.own_pulls()
            if own_pull.state is not PullState.OPEN
        ]
        stopgaps = {key for key, finding in self._context.saved.findings.items() if finding.is_stopgap}
        # A stop-gap must not keep the real fix from being opened.
        ignored = set() if patch.lead.is_stopgap else stopgaps
        all_pulls = (*closed, *self._open.values(), *self._opened_in_dry_run)
        earlier = [own_pull for own_pull in all_pulls if own_pull.lead not in ignored]
        if reason := conflict_with_earlier_pulls(patch, earlier):
            return reason
        max_open = self._context.config.publish.max_open
        if sum(own_pull.state is PullState.OPEN for own_pull in earlier) >= max_open:
            return f"`publish.max_open` ({max_open}) is reached. Merge or close one, or raise the limit"
        return None

    def _reviewed(self, patch: PatchToPublish) -> PatchToPublish:
        """Run the rules again, whatever the saved record says. Raise PublishError if they forbid it."""
        if patch.marker.update:
            return patch  # The rules have run on its patch alone, without the update.
        diagnosis = patch.lead.diagnosis if patch.lead.is_stopgap else None
        review = self._pusher.review(patch.marker.base, patch.diff, diagnosis.culprit if diagnosis else None)
        check_review(review, allows_drafts=self._context.config.publish.drafts)
        paths = self._pusher.changed_paths(patch.marker.base, patch.diff)
        return replace(patch, review=review, paths=paths, issue_body=self._recheck.issue_body(patch.lead))

    def _push(self, patch: PatchToPublish, branch: str) -> None:
        message = commit_message(patch, self._pusher.conventions, self._context.identity.commit_author)
        self._pusher.push(self._pusher.commit(patch.marker.base, patch.diff, message), branch)

    def _open_pull_request(self, patch: PatchToPublish, branch: str) -> None:
        context = self._context
        title = self._title(patch)
        marker = replace(patch.marker, title=digest(title), draft=patch.is_draft)
        body = self._body(patch, marker)
        url = f"{context.repository_url}/compare/{quote(context.default_branch)}...{branch}?expand=1"
        try:
            pull = context.writer.open_pull_request(
                title, body, branch, context.default_branch, is_draft=patch.is_draft
            )
        except PullRequestsDisabled as error:
            how = ", as a draft, since it is not proven" if patch.is_draft else ""
            context.result.compare_links[branch] = url
            context.notices.add(
                NoticeCode.PULL_REQUESTS_NOT_ALLOWED,
                f"{branch} was pushed, but GitHub Actions may not open a pull request for it. {error} "
                f"Or open it yourself{how}: {url}",
            )
            return
        except Unprocessable:  # Another run may have opened it in the meantime.
            from_branch = self._pulls.look_up_branch(branch)
            pull = next((found for found in from_branch if found.state == "open"), None)
            if pull is None and patch.is_draft:
                context.notices.add(
                    NoticeCode.DRAFTS_UNAVAILABLE,
                    f"{branch} was pushed, but GitHub refused a draft pull request for it (HTTP 422). "
                    "Some plans have no drafts in private repositories. The patch is not proven, so it gets "
                    f"no ordinary pull request. Set `publish.drafts: false`, or review it here: {url}",
                )
                return
            if pull is None:
                raise
        if pull is None:
            self._opened_in_dry_run.append(OwnPullRequest(NOT_YET_OPENED, PullState.OPEN, marker))
        elif own_pull := self._pulls.as_own_pull(pull):
            self._open[own_pull.lead] = own_pull
            self._pulls.by_number[pull.number] = pull

    def _add_labels(self, pull: PullRequest) -> None:
        """Add the configured labels that the pull request never had. One that a person removed stays off."""
        missing = [name for name in self._context.config.publish.labels if not pull.has_label(name)]
        events = self._context.github.issue_events(pull.number) if missing else []
        had = {event.label.name.casefold() for event in events if event.label}
        if new := [name for name in missing if name.casefold() not in had]:
            self._context.writer.add_labels(pull, new)

    def _title(self, patch: PatchToPublish) -> str:
        """Return the title as GitHub will store it, so that its digest matches later."""
        title = pull_title(patch, self._pusher.conventions)
        return self._context.environment.secrets.redact(title)

    def _body(self, patch: PatchToPublish, marker: PullMarker) -> str:
        return pull_body(marker, patch, self._context.run_url, self._pusher.template)


def _closer_matters(own_pull: OwnPullRequest, patch: PatchToPublish) -> bool:
    """Return whether it matters to this patch who closed the pull request."""
    if own_pull.state is not PullState.DECLINED:
        return False
    return own_pull.marker.patch == patch.marker.patch or bool(covered_findings(own_pull, patch.findings))
