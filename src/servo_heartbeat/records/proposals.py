"""What heartbeat's own pull requests mean for findings. docs/publishing.md has the table."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from msgspec.structs import replace

from servo_heartbeat.records.findings import Fate, Finding, Outcome, Proposal, Status, digest
from servo_heartbeat.records.lifecycle import attempted, released, skipped
from servo_heartbeat.records.report import Ending
from servo_heartbeat.records.verdicts import OracleStatus

PROPOSED: Final = "proposed"  # an outcome's reason, where only a pull request tells of the attempt


def rule_key(finding: Finding) -> str | None:
    evidence = finding.evidence
    return digest(evidence.watcher, evidence.rule) if evidence.watcher else None


def findings_of(proposal: Proposal, findings: Mapping[str, Finding]) -> list[Finding]:
    marker = proposal.marker
    if marker.rule:
        return [finding for finding in findings.values() if rule_key(finding) == marker.rule]
    return [findings[finding_id] for finding_id in marker.findings if finding_id in findings]


def last_proposals(
    findings: Mapping[str, Finding], proposals: Iterable[Proposal]
) -> list[tuple[Finding, Proposal]]:
    """Of several pull requests for one finding, the newest decides."""
    newest = {
        finding.finding_id: (finding, proposal)
        for proposal in sorted(proposals, key=lambda proposal: proposal.number)
        for finding in findings_of(proposal, findings)
    }
    return list(newest.values())


def heeded(findings: Mapping[str, Finding], proposals: Iterable[Proposal]) -> Iterator[Finding]:
    """The findings that pull requests change."""
    for finding, proposal in last_proposals(findings, proposals):
        if is_declined(finding, proposal):
            yield replace(skipped(finding), declined_in=proposal.number)
        elif proposal.fate is Fate.OPEN:
            yield _awaiting_review(
                _with_no_taken_back(finding, proposal), proposal, findings.get(proposal.lead)
            )


def is_declined(finding: Finding, proposal: Proposal) -> bool:
    """A no is heeded once, so that a person can take it back."""
    return proposal.fate is Fate.DECLINED and finding.declined_in != proposal.number


def _with_no_taken_back(finding: Finding, proposal: Proposal) -> Finding:
    """A person has reopened the pull request, so closing it again is a new no."""
    if finding.declined_in != proposal.number:
        return finding
    status = Status.OPEN if finding.status is Status.SKIPPED else finding.status
    return replace(finding, status=status, declined_in=None)


def _awaiting_review(finding: Finding, proposal: Proposal, lead: Finding | None) -> Finding:
    if finding.status not in (Status.OPEN, Status.TRIED):
        return finding
    if not any(_remembers(it, proposal) for it in (finding, lead) if it):
        return attempted(released(finding), Status.PASSED, _as_told_by(proposal))
    # New evidence is no reason to pay again. A patch that proves no more is, and so is a person's `reopen`.
    still_stands = finding.outcome and finding.outcome.reason in (Ending.PROVEN, PROPOSED)
    was_reopened = finding.attempts == finding.forgiven_attempts
    return replace(finding, status=Status.PASSED) if still_stands and not was_reopened else finding


def _remembers(finding: Finding, proposal: Proposal) -> bool:
    outcome = finding.outcome
    return outcome is not None and (outcome.dispatched_at or "") >= proposal.marker.attempted_at


def _as_told_by(proposal: Proposal) -> Outcome:
    return Outcome(
        run_id=None,
        oracle_status=OracleStatus.GREEN,
        oracle_composite=None,
        cost_usd=None,
        dispatched_at=proposal.marker.attempted_at,
        reason=PROPOSED,
        explanation=f"Pull request {proposal.number} has its patch.",
        base_commit=proposal.marker.base,
    )
