"""Offers the repair of a dependency update in a comment, and decides whether it may have a pull request.

A pull request of heartbeat's runs the new package with the repository's secrets. So it needs a writer's label
on the update's present head. Nothing here writes to the bot's branch.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.findings import Finding, SourceKind, Status
from servo_heartbeat.github.markers import UpdateHead, UpdateMarker, replace_marker
from servo_heartbeat.github.models import Comment, PullRequest
from servo_heartbeat.github.pulls import OwnPullRequest, OwnPulls, PullState
from servo_heartbeat.inbox.folder import TRIAGE, patch_name
from servo_heartbeat.publish.branches import BranchPusher
from servo_heartbeat.publish.context import PublishContext, PublishError
from servo_heartbeat.publish.patches import PatchToPublish, check_review, patch_digest
from servo_heartbeat.publish.pull_text import change_blocks, check_results
from servo_heartbeat.render import words
from servo_heartbeat.render.escape import code, fenced, published_text
from servo_heartbeat.render.markdown import bullets, folded, page, section
from servo_heartbeat.sources.update_list import update_id
from servo_heartbeat.sources.update_pulls import (
    Update,
    UpdateReason,
    fetch_changes,
    is_head_approved,
    read_update,
    why_not_repaired,
)
from servo_heartbeat.system.clock import now, timestamp

# Resolved findings are kept for months, and each one that is looked at costs a request in every run.
_FOLLOW_RESOLVED_FOR = timedelta(days=3)

_MAX_DIFF_BYTES = 30_000  # The rest of the comment must fit in GitHub's 65,536 characters too.
_MAX_UNFOLDED_LINES = 40
_BOT_COMMAND = re.compile(r"@(?:dependabot|renovate)\s", re.IGNORECASE)
_PROVEN = "**Heartbeat has a patch that repairs this update.**"
_NOT_PROVEN = "**Heartbeat has a patch for this update, but it is not proven.** A person must decide."
_ABOUT_SECRETS = (
    "Unlike the bot's runs, CI there may run the new versions with this repository's secrets. "
    "So the label counts only from someone with write access, and only for the present head."
)


class _Offer(Struct, frozen=True):
    """A patch that passes the rules, for the present head of an update."""

    patch: PatchToPublish  # without the update's own changes
    head: UpdateHead
    is_approved: bool


class UpdatePublisher:
    """Compares the saved repairs with the updates as GitHub shows them now, during one run."""

    def __init__(self, context: PublishContext, pulls: OwnPulls, pusher: BranchPusher) -> None:
        self._context, self._pulls, self._pusher = context, pulls, pusher
        self._pull = cache(context.github.pull_request)
        self._update = cache(lambda number: read_update(context.github, self._pull(number)))
        self._offers: dict[str, _Offer] = {}  # by finding id
        self._with_patch: set[str] = set()  # the ids of the updates that have a saved patch

    def why_obsolete(self, own_pull: OwnPullRequest) -> str | None:
        """Return why the update in one of heartbeat's pull requests is no longer wanted, if that is so."""
        included = own_pull.marker.update
        return self._why_ended(included.number, included.versions) if included else None

    def for_pull_requests(self, patches: Sequence[PatchToPublish]) -> list[PatchToPublish]:
        """Return the patches that may have a pull request. A repair then includes its update."""
        allowed = []
        for patch in patches:
            if patch.lead.source is not SourceKind.UPDATE:
                allowed.append(patch)
                continue
            self._with_patch.add(patch.lead.finding_id)
            with self._context.report_failure_and_continue(f"publish the patch for {patch.lead.finding_id}"):
                if with_update := self._check(patch):
                    allowed.append(with_update)
        return allowed

    def publish_offers(self, open_pulls: Mapping[str, OwnPullRequest]) -> None:
        """Write, edit or withdraw each comment. Call it last, because a comment names the pull request."""
        context, cutoff = self._context, timestamp(now() - _FOLLOW_RESOLVED_FOR)
        for finding in context.saved.findings.values():
            number = _number(finding)
            if number and finding.outcome and (finding.resolved_at or cutoff) >= cutoff:
                with context.report_failure_and_continue(f"comment on pull request {number}"):
                    self._publish_offer(finding, number, open_pulls.get(finding.finding_id))

    def _check(self, patch: PatchToPublish) -> PatchToPublish | None:
        """Note the offer, if there is one. Return the patch with the update if a writer has approved that."""
        context, number = self._context, _number(patch.lead)
        if number is None:
            raise PublishError("Its record names another pull request than its id does.")
        if self._pull(number).state != "open":
            return None
        update = self._update(number)
        if not _is_for(patch, update) or why_not_repaired(context.github, update, context.config):
            return None  # The next beat sees that too, and says so.
        if (changes := fetch_changes(update, self._pusher.fetch_with_parents)) is None:
            raise PublishError(f"{words.describe_reason(UpdateReason.CHANGES_OTHER_FILES)}.")
        review, paths, both = self._pusher.review_repair(patch.marker.base, changes, patch.diff)
        check_review(review, allows_drafts=context.config.publish.drafts)
        head = UpdateHead(number, update.pull.head.sha, update.versions)
        patch = replace(patch, review=review, paths=paths, marker=replace(patch.marker, update=head))
        is_approved = is_head_approved(context.github, update, context.config.issues.label)
        self._offers[patch.lead.finding_id] = _Offer(patch, head, is_approved)
        if not is_approved:
            return None
        return replace(
            patch,
            diff=both,
            paths=sorted({*paths, *(change.path for change in changes)}),
            marker=replace(patch.marker, patch=patch_digest(both)),
            attempt=replace(patch.attempt, agent_title=None),  # It leaves out the update.
        )

    def _publish_offer(self, finding: Finding, number: int, own_pull: OwnPullRequest | None) -> None:
        context, beat = self._context, self._context.saved.beat_time
        comment, marker = self._own_comment(number)
        if marker and marker.beat > beat:
            return  # These are an older run's results.
        offer = self._offers.get(finding.finding_id)
        offered = offer.head if offer else marker
        merged = self._merged_pull(number, offered.versions) if offered else None
        if offer and not merged:
            self._write_offer(offer, own_pull, comment, marker)
        elif comment and marker and not marker.gone:
            was_merged = f"#{merged.number}, which has this patch, was merged." if merged else None
            if why := was_merged or self._why_ended(number, marker.versions) or self._why_unwanted(finding):
                note = f"**This offer has ended.** {why} What follows is out of date.\n\n---"
                body = replace_marker(comment.body, replace(marker, beat=beat, gone=True), note)
                context.writer.edit_comment(self._pull(number), comment, body)

    def _write_offer(
        self,
        offer: _Offer,
        own_pull: OwnPullRequest | None,
        comment: Comment | None,
        earlier: UpdateMarker | None,
    ) -> None:
        context, pull = self._context, self._pull(offer.head.number)
        step = _next_step(pull, own_pull, context.config.issues.label, is_approved=offer.is_approved)
        blocks = _offer_blocks(offer.patch, step)
        marker = UpdateMarker(offer.head.versions, context.saved.beat_time)
        body = page([marker.line(), *blocks])
        if not (comment and earlier):
            context.writer.comment(pull, body)
            return
        with_earlier_time = page([replace(marker, beat=earlier.beat).line(), *blocks])
        if not context.writer.has_text(comment, with_earlier_time):  # A new time alone is no reason to edit.
            context.writer.edit_comment(pull, comment, body)

    def _own_comment(self, number: int) -> tuple[Comment, UpdateMarker] | tuple[None, None]:
        for comment in self._context.github.issue_comments(number):
            if marker := self._context.identity.marker_of(comment, UpdateMarker):
                return comment, marker
        return None, None

    def _merged_pull(self, number: int, versions: str) -> OwnPullRequest | None:
        """Return heartbeat's merged pull request for these versions, if any. The bot's may stay open."""
        for own_pull in self._pulls.own_pulls():
            update = own_pull.marker.update if own_pull.state is PullState.MERGED else None
            if update and (update.number, update.versions) == (number, versions):
                return own_pull
        return None

    def _why_ended(self, number: int, versions: str) -> str | None:
        """Return why the bot no longer proposes these versions, or None if it does."""
        pull = self._pull(number)
        if pull.state != "open":
            return f"The update in #{number} was {'merged' if pull.merged_at else 'closed'}."
        update = self._update(number)
        if update.obstacle is UpdateReason.HAS_MOVED:
            return None  # It was read in the middle of a push.
        if update.obstacle is UpdateReason.HAS_OTHER_COMMITS:
            return f"Someone other than the bot has committed to #{number}, so it is left to them."
        return None if update.versions == versions else f"#{number} has moved on to other versions."

    def _why_unwanted(self, finding: Finding) -> str | None:
        """Return why the saved results call for no offer. A patch that was lost with them is no reason."""
        if finding.status is Status.RESOLVED:
            return "CI has passed, or heartbeat is no longer asked to repair this update."
        if finding.status is Status.SKIPPED:
            return "A person has declined the patch."
        was_lost = finding.outcome is None or finding.outcome.run_id is None
        if was_lost or finding.finding_id in self._with_patch:
            return None
        return "The patch is no longer proven."


def _number(finding: Finding) -> int | None:
    """Return the number of an update's pull request. It must fit the id, which names heartbeat's branch."""
    number = finding.evidence.issue_number
    return number if finding.source is SourceKind.UPDATE and finding.finding_id == update_id(number) else None


def _is_for(patch: PatchToPublish, update: Update) -> bool:
    """Return whether the patch was checked with this head. No beat checks a draft again after a rebase."""
    lead = patch.lead
    is_same_head = lead.outcome is not None and lead.outcome.start_commit == update.pull.head.sha
    # Other versions would have reopened the finding, unless it has no attempt left.
    has_same_versions = lead.evidence_digest == update.versions and lead.attempts_left > 0
    return is_same_head or (patch.is_draft and has_same_versions)


def _offer_blocks(patch: PatchToPublish, step: str) -> list[str]:
    """Return the comment without its marker. It has nothing that changes from run to run."""
    attempt = patch.attempt
    facts = [*check_results(patch), f"Cost: {published_text(words.describe_cost(attempt))}"]
    return [
        _NOT_PROVEN if patch.is_draft else _PROVEN,
        step,
        *section("The patch", [*change_blocks(patch), *_diff_blocks(patch)]),
        *section("Checks" if patch.is_draft else "Proof", bullets(facts)),
    ]


def _next_step(update: PullRequest, own_pull: OwnPullRequest | None, label: str, *, is_approved: bool) -> str:
    """Return where the update can be merged with the patch, or how to ask for that."""
    included = own_pull and own_pull.marker.update
    if own_pull and included and included.commit == update.head.sha:
        return f"#{own_pull.number} has the update and the patch. Merge that in place of this pull request."
    if is_approved:
        return (
            "The label is in place, but no pull request has this head yet. The publish job's notices say why."
        )
    action = f"add the label {code(label)}"
    if update.has_label(label):
        action = f"remove the label {code(label)} and add it again"
    if own_pull:
        return f"#{own_pull.number} has an earlier head. To bring it up to date, {action}. {_ABOUT_SECRETS}"
    return f"To get a pull request with the update and the patch, {action}. {_ABOUT_SECRETS}"


def _diff_blocks(patch: PatchToPublish) -> list[str]:
    """Return the diff if it can be shown exactly and has no effect, and otherwise where to find it."""
    text = patch.diff.decode(errors="replace")
    size, block = words.diff_size(text), fenced(text, "diff")
    if len(patch.diff) > _MAX_DIFF_BYTES or patch.diff not in block.encode() or _BOT_COMMAND.search(text):
        path = code(f"{TRIAGE}/{patch_name(patch.lead.finding_id)}")
        return [
            f"The diff ({size}) cannot be shown here. It is {path}, which is also in the beat's artifact."
        ]
    return [
        folded(size, block, is_open=text.count("\n") <= _MAX_UNFOLDED_LINES),
        "You can also `git apply` it to this branch, but the bot stops rebasing once you commit.",
    ]
