"""Keeps the artifact small. Every beat carries all of it down and up again."""

from collections.abc import Iterable

from servo_heartbeat.inbox.folder import TriageFolder, attempt_name, patch_name, trace_name, transcript_name
from servo_heartbeat.records.findings import Finding, Status

_TRANSCRIPTS_KEPT = 20
_UNPROVEN_PATCHES_KEPT = 100


def prune(folder: TriageFolder, findings: Iterable[Finding]) -> None:
    """What goes is still in the artifact of the run that made it. A proven patch that waits always stays."""
    dated = [(it.outcome.dispatched_at or "", it) for it in findings if it.outcome]
    newest_first = (finding for _, finding in sorted(dated, key=lambda pair: pair[0], reverse=True))
    for rank, finding in enumerate(newest_first):
        is_resolved = finding.status is Status.RESOLVED
        if is_resolved or rank >= _TRANSCRIPTS_KEPT:
            folder.remove(transcript_name(finding.finding_id))
            folder.remove(trace_name(finding.finding_id))
        if is_resolved or (rank >= _UNPROVEN_PATCHES_KEPT and finding.status is not Status.PASSED):
            folder.remove(patch_name(finding.finding_id))
            folder.remove(attempt_name(finding.finding_id))
