"""Which proven patches there are to offer, and which pull requests are no longer needed."""

import hashlib
import re
from collections.abc import Mapping

from msgspec import Struct

from servo_heartbeat.publish.desk import Unpublishable
from servo_heartbeat.publish.saved import Saved
from servo_heartbeat.records.findings import MERGED, Finding, Hold, Outcome, Proposal, Source, Status
from servo_heartbeat.records.markers import PullMarker
from servo_heartbeat.records.proposals import findings_of, rule_key
from servo_heartbeat.records.report import Attempt, Ending

_MAX_LISTED = 1500  # ids, which then take half of a body's room
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_STAMP = re.compile(r"[0-9T:.+-]{19,32}")


class Offer(Struct, frozen=True):
    finding: Finding
    attempt: Attempt
    diff: bytes
    marker: PullMarker


def proven(findings: Mapping[str, Finding]) -> list[Finding]:
    """One for each patch, the most pressing first."""
    leads = (
        finding
        for finding in findings.values()
        if finding.status is Status.PASSED
        and (outcome := finding.outcome)
        and outcome.reason == Ending.PROVEN
        and outcome.patch
        and outcome.lead is None
    )
    return sorted(leads, key=lambda it: (-it.priority, it.discovered_at, it.finding_id))


def offer_of(finding: Finding, saved: Saved) -> Offer:
    outcome, diff, attempt = finding.outcome, saved.diff_of(finding), saved.attempt_at(finding)
    assert outcome
    base, attempted_at = outcome.base_commit or "", outcome.dispatched_at or ""
    if not (diff and attempt and _COMMIT.fullmatch(base) and _STAMP.fullmatch(attempted_at)):
        raise Unpublishable("Its patch or its record is missing or damaged. `reopen` has it attempted again.")
    others = sorted(it.finding_id for it in saved.findings.values() if _is_covered(it, finding))
    marker = PullMarker(
        findings=(finding.finding_id, *others[:_MAX_LISTED]),
        attempted_at=attempted_at,
        base=base,
        patch=hashlib.sha256(diff).hexdigest()[:16],
        rule=rule_key(finding) if len(others) > _MAX_LISTED else None,
    )
    return Offer(finding, attempt, diff, marker)


def _is_covered(other: Finding, lead: Finding) -> bool:
    if lead.source in (Source.CI, Source.ORACLE):
        return other.status is Status.OPEN and other.actionable_reason == Hold.SAME_RED_BASE
    return (
        other.status is Status.PASSED and other.outcome is not None and other.outcome.lead == lead.finding_id
    )


def why_needless(proposal: Proposal, findings: Mapping[str, Finding]) -> str | None:
    """Only on evidence. That the state lacks a finding may mean no more than that state was lost."""
    lead = findings.get(proposal.lead)
    if not (lead and lead.outcome and _is_of(lead.outcome, proposal)):
        return None
    if lead.outcome.reason == MERGED:
        return "The default branch already has this change."
    if all(finding.status is Status.RESOLVED for finding in findings_of(proposal, findings)):
        return "The signal that this patch was made for is gone."
    return None


def _is_of(outcome: Outcome, proposal: Proposal) -> bool:
    """False for state that is older than the pull request."""
    return (outcome.dispatched_at or "") >= proposal.marker.attempted_at
