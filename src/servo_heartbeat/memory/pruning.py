"""Keeps the artifact small. Every beat carries all of it down and up again."""

from collections.abc import Iterable

from servo_heartbeat.inbox.folder import TriageFolder, attempt_name, patch_name, trace_name, transcript_name
from servo_heartbeat.records.findings import Finding, Status

_TRANSCRIPTS_KEPT = 20
_UNPROVEN_PATCHES_KEPT = 100


def prune(folder: TriageFolder, findings: Iterable[Finding]) -> None:
    """What goes is still in the artifact of the run that made it. A proven patch that waits always stays."""
    for rank, (saved_as, statuses) in enumerate(_attempts(findings).items()):
        is_resolved = statuses == {Status.RESOLVED}
        if is_resolved or rank >= _TRANSCRIPTS_KEPT:
            folder.remove(transcript_name(saved_as))
            folder.remove(trace_name(saved_as))
        if is_resolved or (rank >= _UNPROVEN_PATCHES_KEPT and Status.PASSED not in statuses):
            folder.remove(patch_name(saved_as))
            folder.remove(attempt_name(saved_as))


def _attempts(findings: Iterable[Finding]) -> dict[str, set[Status]]:
    """Newest first: the id that each one's files are saved under, and how all of its findings stand."""
    dated = (
        (outcome.dispatched_at or "", outcome.lead or finding.finding_id, finding.status)
        for finding in findings
        if (outcome := finding.outcome)
    )
    attempts: dict[str, set[Status]] = {}
    for _, saved_as, status in sorted(dated, reverse=True):
        attempts.setdefault(saved_as, set()).add(status)
    return attempts
