"""When the base moves, each saved patch is proven again. No agent runs, so it costs nothing."""

import logging

from msgspec.structs import replace

from servo_heartbeat.dispatch.keep import keep
from servo_heartbeat.dispatch.shift import Bench, Shift
from servo_heartbeat.inbox.folder import attempt_name, patch_name
from servo_heartbeat.records.findings import MERGED, Finding, Outcome, Source, Status
from servo_heartbeat.records.lifecycle import retried
from servo_heartbeat.records.report import Attempt, Ending
from servo_heartbeat.records.verdicts import OracleStatus

log = logging.getLogger(__name__)

_STALE = "stale"


def reprove(bench: Bench, shift: Shift) -> None:
    for finding in list(shift.inbox.findings.values()):
        outcome = finding.outcome
        if finding.status is not Status.PASSED or not outcome or not outcome.patch:
            continue
        must_wait = finding.source is Source.ISSUE and not bench.before.is_green
        if outcome.base_commit != bench.commit and not must_wait:
            log.info("Proving the patch for %s again, on the new base", finding.finding_id)
            shift.inbox.put(_on_new_base(finding, outcome, bench, shift))


def _on_new_base(finding: Finding, outcome: Outcome, bench: Bench, shift: Shift) -> Finding:
    vault, folder = bench.workshop.vault, shift.inbox.folder
    diff = folder.read(patch_name(finding.finding_id)) or b""
    patch = vault.applied(diff)
    if bench.before.is_green and not patch and vault.applied(diff, reverse=True):
        merged = replace(
            outcome, base_commit=bench.commit, reason=MERGED, explanation="The base has this patch."
        )
        return replace(finding, outcome=merged)
    if not patch:
        return _stale(finding, outcome, "It no longer applies.", shift)
    if bench.before.is_green and finding.source is not Source.ISSUE:
        return _stale(finding, outcome, "The oracle is green without it.", shift)
    judgement = bench.judge.judge(patch, bench.before)
    if not judgement.is_proven:
        return _stale(finding, outcome, judgement.explanation, shift)
    kept = keep(finding, patch, Ending.PROVEN, bench, shift)
    if record := folder.load(attempt_name(finding.finding_id), Attempt):
        moved = replace(record, base_commit=bench.commit, worktree=kept.worktree, branch=kept.branch)
        folder.save(attempt_name(finding.finding_id), moved)
    return replace(finding, outcome=replace(outcome, base_commit=bench.commit, reason=Ending.PROVEN))


def _stale(finding: Finding, outcome: Outcome, why: str, shift: Shift) -> Finding:
    explanation = f"The saved patch does not prove on the new base. {why}"
    shift.report.note("patch_stale", f"{finding.finding_id}: {explanation}")
    for name in (patch_name(finding.finding_id), attempt_name(finding.finding_id)):
        shift.inbox.folder.remove(name)
    stale = replace(
        outcome, oracle_status=OracleStatus.RED, reason=_STALE, explanation=explanation, patch=None
    )
    return retried(replace(finding, outcome=replace(stale, covers=())))
