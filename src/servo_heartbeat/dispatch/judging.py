"""What a patch must show for its candidate. docs/proof.md has the table."""

from msgspec.structs import replace

from servo_heartbeat.dispatch.candidates import Candidate
from servo_heartbeat.dispatch.shift import Bench, Shift
from servo_heartbeat.proof.judge import Judgement
from servo_heartbeat.records.findings import Source
from servo_heartbeat.records.patches import Patch
from servo_heartbeat.records.report import Ending
from servo_heartbeat.render.words import counted


def judge_for(candidate: Candidate, patch: Patch, bench: Bench, shift: Shift) -> Judgement:
    source = candidate.lead.source
    judgement = bench.judge.judge(patch, bench.before, needs_new_tests=source is Source.ISSUE)
    if not (judgement.is_proven and candidate.watched):
        return judgement
    from servo_heartbeat.proof.rescan import rescan  # Most beats have no watcher.

    rescans = [
        rescan(watcher, findings, patch, bench.workshop, shift.inbox.folder)
        for name, watcher in shift.watchers.items()
        if (findings := [finding for finding in candidate.watched if finding.evidence.watcher == name])
    ]
    # A red base is mended once the oracle is green, unless that came of silencing its scanner.
    for shortfall in (it.shortfall for it in rescans if it.shortfall):
        if source is Source.WATCHER or shortfall.ending is Ending.TAMPERED:
            # The work is done and paid for. To leave it open would be to pay again on every beat.
            ending = Ending.UNPROVABLE if shortfall.ending is Ending.ENVIRONMENT_FAULT else shortfall.ending
            return replace(judgement, ending=ending, explanation=shortfall.why)
    fixed = frozenset(finding_id for it in rescans if not it.shortfall for finding_id in it.fixed)
    if source is Source.WATCHER and not fixed:  # Its watcher has left the config.
        return replace(judgement, ending=Ending.UNPROVABLE, explanation="No scanner can check the patch.")
    gone = f"A re-scan shows {counted(len(fixed), 'finding')} gone, and nothing new." if fixed else ""
    return replace(judgement, explanation=f"{judgement.explanation} {gone}".rstrip(), fixed=fixed)
