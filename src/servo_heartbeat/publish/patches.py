"""Reads the patches to publish from the saved results."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.findings import (
    RED_BASE_SOURCES,
    Finding,
    HoldReason,
    Outcome,
    SourceKind,
    Status,
    digest,
)
from servo_heartbeat.github.markers import PullMarker
from servo_heartbeat.proof.rules.review import Review
from servo_heartbeat.publish.context import TIMESTAMP, PublishContext, PublishError, SavedResults
from servo_heartbeat.report import AttemptRecord, Ending
from servo_heartbeat.sources.own_pulls import rule_key

_MAX_LISTED_FINDINGS = 1500  # in a marker; this many ids take half of the longest body that GitHub allows
_DIGEST = re.compile(r"[0-9a-f]{16}")
_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_POSITIONS = re.compile(rb"^(?:index |@@ ).*\n", re.MULTILINE)  # They change with the base.


class PatchToPublish(Struct, frozen=True):
    """A saved patch with all that its pull request needs."""

    lead: Finding
    findings: Mapping[str, Finding]  # all that the patch fixes, including the lead
    attempt: AttemptRecord
    diff: bytes
    marker: PullMarker  # without `title` and `draft`; its first finding names the branch
    review: Review = Review()  # empty until this job has run the rules again
    paths: Sequence[str] = ()  # the files that it changes; set together with `review`
    issue_body: str | None = None  # of the lead's issue, if it could be read

    @property
    def is_draft(self) -> bool:
        return self.attempt.reason is not Ending.PROVEN or bool(self.review.violations)

    @property
    def issue_numbers(self) -> list[int]:
        """The issues that the patch is for. A proven patch lists only those that it is proven for."""
        findings = (each for each in self.findings.values() if self.is_draft or each.status is Status.PASSED)
        return [number for finding in findings if (number := issue_number(finding))]

    def joined_with(self, twin: "PatchToPublish") -> "PatchToPublish":
        """Return this patch for the findings of both, with the time of the earlier attempt."""
        joined = self.also_for(twin.findings, twin.marker.failures)
        attempted_at = min(self.marker.attempted_at, twin.marker.attempted_at)
        return replace(joined, marker=replace(joined.marker, attempted_at=attempted_at))

    def also_for(self, others: Mapping[str, Finding], failures: Sequence[str]) -> "PatchToPublish":
        """Return this patch for more findings. `failures` is their part of the marker."""
        listed = tuple(dict.fromkeys((*self.marker.findings, *others)))[: _MAX_LISTED_FINDINGS + 1]
        failures = tuple(dict.fromkeys((*self.marker.failures, *failures)))
        marker = replace(self.marker, findings=listed, failures=failures)
        return replace(self, findings={**self.findings, **others}, marker=marker)

    def on_branch_of(self, finding_id: str) -> "PatchToPublish":
        """Return this patch for the branch of an existing pull request, which another finding may name."""
        listed = tuple(dict.fromkeys((finding_id, *self.marker.findings)))
        return replace(self, marker=replace(self.marker, findings=listed))


def check_review(review: Review, *, allows_drafts: bool) -> None:
    """Raise PublishError if the rules forbid publishing the patch."""
    if forbidden := review.blocking or (() if allows_drafts else review.violations):
        hint = "" if review.blocking else " With `publish.drafts`, it would be a draft."
        raise PublishError(f"The patch breaks the rule {forbidden[0].rule} at {forbidden[0].path}.{hint}")


def load_patches(context: PublishContext) -> list[PatchToPublish]:
    """Return the proven patches and then the drafts, so that a draft never takes the place of a proof."""
    saved, patches = context.saved, []
    leads = _leads(saved.findings, Ending.PROVEN)
    if context.config.publish.drafts:
        for lead in _leads(saved.findings, Ending.UNPROVABLE):
            if (attempt := saved.read_attempt(lead)) and attempt.needs_review:
                leads.append(lead)
    for lead in leads:
        with context.report_failure_and_continue(f"publish the patch for {lead.finding_id}"):
            patches.append(_load_patch(lead, saved))
    return patches


def join_identical(patches: Sequence[PatchToPublish], with_pull: Collection[str]) -> list[PatchToPublish]:
    """Return each change once, for all of its findings. Leads in `with_pull` keep their own pull requests."""
    first_by_change: dict[bytes, str] = {}
    joined = {patch.lead.finding_id: patch for patch in patches}
    for patch in sorted(patches, key=lambda patch: patch.lead.finding_id not in with_pull):
        if patch.lead.is_stopgap:  # Closing its pull request must not decline the real fix.
            continue
        lead_id = patch.lead.finding_id
        first = first_by_change.setdefault(_POSITIONS.sub(b"", patch.diff), lead_id)
        if first != lead_id and lead_id not in with_pull:
            joined[first] = joined[first].joined_with(joined.pop(lead_id))
    return list(joined.values())


def patch_digest(diff: bytes) -> str:
    return hashlib.sha256(diff).hexdigest()[:16]


def issue_number(finding: Finding) -> int | None:
    """Return a finding's issue. The number must fit the id, because a merge closes that issue."""
    number = finding.evidence.issue_number
    fits_id = finding.source is SourceKind.ISSUE and finding.finding_id == digest("issue", number)
    return number if fits_id else None


def _leads(findings: Mapping[str, Finding], ending: Ending) -> list[Finding]:
    """Return the lead finding of each patch whose attempt had this ending, the most urgent first."""
    leads = (
        finding
        for finding in findings.values()
        if finding.status is ending.status
        and (outcome := finding.outcome)
        and outcome.reason == ending
        and outcome.patch
        and outcome.lead is None
    )
    return sorted(leads, key=lambda lead: (-lead.priority, lead.discovered_at, lead.finding_id))


def _load_patch(lead: Finding, saved: SavedResults) -> PatchToPublish:
    """Read and check a lead's patch and attempt record. Raise PublishError if either is unusable."""
    assert lead.outcome
    base = lead.outcome.base_commit or ""
    attempted_at = lead.outcome.dispatched_at or ""
    diff = saved.read_patch(lead)
    attempt = saved.read_attempt(lead)
    is_outcome_valid = _COMMIT_ID.fullmatch(base) and TIMESTAMP.fullmatch(attempted_at)
    if not (diff and attempt and _is_record_of(attempt, lead.outcome) and is_outcome_valid):
        raise PublishError(
            "The patch or its record is missing or damaged. Reopen the finding to have it attempted again."
        )
    others = sorted(other.finding_id for other in saved.findings.values() if _is_fixed_with(other, lead))
    findings = {finding_id: saved.findings[finding_id] for finding_id in (lead.finding_id, *others)}
    failures = (each.evidence_digest or "" for each in findings.values() if each.source in RED_BASE_SOURCES)
    marker = PullMarker(
        findings=(lead.finding_id, *others[:_MAX_LISTED_FINDINGS]),
        attempted_at=attempted_at,
        base=base,
        patch=patch_digest(diff),
        rule=rule_key(lead) if len(others) > _MAX_LISTED_FINDINGS else None,
        failures=tuple(filter(_DIGEST.fullmatch, failures)),
    )
    return PatchToPublish(lead, findings, attempt, diff, marker)


def _is_record_of(attempt: AttemptRecord, outcome: Outcome) -> bool:
    return attempt.reason == outcome.reason and attempt.cost_usd.is_finite()


def _is_fixed_with(other: Finding, lead: Finding) -> bool:
    """Return whether the lead's patch also fixes the other finding."""
    if lead.source in RED_BASE_SOURCES:
        return other.status is Status.OPEN and other.actionable_reason == HoldReason.SAME_RED_BASE
    outcome = other.outcome
    return other.status is lead.status and outcome is not None and outcome.lead == lead.finding_id
