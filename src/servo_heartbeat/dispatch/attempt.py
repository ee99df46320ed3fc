"""One attempt at one finding, recorded before it starts and however it ends."""

import logging
from decimal import Decimal

from msgspec.structs import replace

from servo_heartbeat.agents.protocol import Agent
from servo_heartbeat.dispatch.keep import Kept, keep
from servo_heartbeat.dispatch.prompt import Brief
from servo_heartbeat.dispatch.rounds import Rounds
from servo_heartbeat.dispatch.shift import Bench, Shift
from servo_heartbeat.dispatch.triage import fingerprint, of_red_base
from servo_heartbeat.inbox.folder import TRIAGE, attempt_name, transcript_name
from servo_heartbeat.records.clock import now, stamp
from servo_heartbeat.records.findings import Finding, Outcome, Status
from servo_heartbeat.records.lifecycle import attempted
from servo_heartbeat.records.report import Attempt, Ending
from servo_heartbeat.records.verdicts import OracleStatus
from servo_heartbeat.render.escape import one_line, plain, shorten

log = logging.getLogger(__name__)

_TRANSCRIPT_CHARACTERS = 200_000
_EXPLANATION_CHARACTERS = 1500
_PREFACES = {
    Ending.STALLED: "Two rounds in a row changed nothing.",
    Ending.TIMED_OUT: "The agent ran out of time; `agent.timeout` sets the limit.",
    Ending.BUDGET_EXHAUSTED: "The money ran out.",
    Ending.INTERRUPTED: "The beat ended before the attempt did.",
    Ending.ENVIRONMENT_FAULT: "The agent or its provider failed.",
}


def attempt(brief: Brief, agent: Agent, bench: Bench, shift: Shift) -> None:
    finding = brief.finding
    log.info("Working on %s: %s", finding.finding_id, finding.title)
    begun = _write_ahead(finding, bench, shift)
    rounds, ending, kept = Rounds(brief, agent, bench, shift), Ending.INTERRUPTED, Kept()
    try:
        result = rounds.play()
        if rounds.patch or result.status is not Status.OPEN:
            patch = () if rounds.judgement.ending is Ending.REJECTED else rounds.patch
            kept = keep(finding, patch, result, bench, shift)
        ending = result
    finally:
        record = _record(finding, agent, rounds, ending, kept, bench)
        _conclude(finding, record, begun, rounds, shift)
    if rounds.fault:
        raise rounds.fault


def _write_ahead(finding: Finding, bench: Bench, shift: Shift) -> Outcome:
    """What a kill leaves. The next beat fills in the cost from the ledger."""
    others = [] if bench.before.is_green else of_red_base(shift.inbox.findings.values())
    outcome = Outcome(
        run_id=shift.report.run_id,
        oracle_status=OracleStatus.UNKNOWN,
        oracle_composite=None,
        cost_usd=None,
        dispatched_at=stamp(now()),
        reason=Ending.INTERRUPTED,
        base_commit=bench.commit,
        cut_short=True,
        covers=tuple(fingerprint(other) for other in others if other.finding_id != finding.finding_id),
    )
    shift.inbox.put(attempted(finding, Status.OPEN, outcome))
    shift.inbox.save_changes()
    return outcome


def _record(
    finding: Finding, agent: Agent, rounds: Rounds, ending: Ending, kept: Kept, bench: Bench
) -> Attempt:
    judgement = rounds.judgement
    return Attempt(
        finding_id=finding.finding_id,
        status=ending.status,
        reason=ending,
        cost_usd=rounds.allowance.spent,
        patch=kept.patch,
        worktree=kept.worktree,
        branch=kept.branch,
        source=finding.source,
        title=finding.title,
        explanation=one_line(f"{_PREFACES.get(ending, '')} {judgement.explanation}", _EXPLANATION_CHARACTERS),
        base_commit=bench.commit,
        agent=agent.name,
        rounds=rounds.count,
        oracle_before=bench.before.status,
        oracle_after=judgement.verdict.status if rounds.patch else bench.before.status,
        tests_added=tuple(map(one_line, judgement.tests_added)),
        account=plain(rounds.account),
        transcript=f"{TRIAGE}/{transcript_name(finding.finding_id)}",
    )


def _conclude(finding: Finding, record: Attempt, begun: Outcome, rounds: Rounds, shift: Shift) -> None:
    inbox, report = shift.inbox, shift.report
    if rounds.halted_by:
        report.halt(rounds.halted_by)
    # Nothing came of it, so it is no attempt: neither the queue's order nor the report is to show one.
    is_void = record.status is Status.OPEN and record.cost_usd == Decimal(0) and not record.patch
    if record.reason is Ending.ENVIRONMENT_FAULT or (is_void and record.reason is Ending.BUDGET_EXHAUSTED):
        inbox.put(finding)
    else:
        inbox.put(attempted(finding, record.status, _outcome(record, begun, rounds)))
    if not is_void or record.reason is Ending.INTERRUPTED:
        record = replace(record, status=inbox.findings[finding.finding_id].status)
        report.attempts.append(record)
        inbox.folder.save(attempt_name(finding.finding_id), record)
        transcript = shorten(plain("\n".join(rounds.transcript)), _TRANSCRIPT_CHARACTERS)
        inbox.folder.write(transcript_name(finding.finding_id), transcript.encode())
    inbox.save_changes()


def _outcome(record: Attempt, begun: Outcome, rounds: Rounds) -> Outcome:
    # servo's readers take `pass` for a pass, so a green oracle that proves nothing must not say it.
    if record.status is Status.PASSED:
        oracle_status = OracleStatus.GREEN
    else:
        oracle_status = OracleStatus.UNKNOWN if record.reason is Ending.INTERRUPTED else OracleStatus.RED
    return replace(
        begun,
        oracle_status=oracle_status,
        oracle_composite=rounds.judgement.verdict.composite,
        cost_usd=record.cost_usd,
        reason=record.reason,
        explanation=record.explanation,
        patch=record.patch,
        cut_short=record.status is Status.OPEN,
    )
