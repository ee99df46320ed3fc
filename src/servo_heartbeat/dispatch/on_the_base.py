"""Weighs the base, then attempts what may be attempted until a limit is reached."""

from servo_heartbeat.checkout.workshop import Workshop
from servo_heartbeat.dispatch import triage
from servo_heartbeat.dispatch.baseline import baseline_of
from servo_heartbeat.dispatch.candidates import Candidate, plan
from servo_heartbeat.dispatch.reprove import reprove
from servo_heartbeat.dispatch.shift import Bench, Shift
from servo_heartbeat.dispatch.turns import Turns
from servo_heartbeat.oracle.contract import oracle_of
from servo_heartbeat.proof.judge import Judge
from servo_heartbeat.records.findings import Finding, Hold, Source, Status
from servo_heartbeat.records.lifecycle import released
from servo_heartbeat.records.proposals import heeded, rule_key
from servo_heartbeat.records.verdicts import Verdict
from servo_heartbeat.render.words import why


def work_on(workshop: Workshop, chosen: str | None, shift: Shift) -> None:
    if shift.call.dry_run:
        _plan(chosen, None, shift)
        text = "A dry run does not run the oracle. If the base is red, the one attempt is to turn it green."
        shift.report.note("oracle_not_run", text)
    elif bench := _weigh_base(workshop, shift):
        reprove(bench, shift)
        _hold(bench, shift)
        _work_through(_plan(chosen, bench.before, shift), bench, shift)
        _hold(bench, shift)
        _note_who_waits(bench, shift)


def _weigh_base(workshop: Workshop, shift: Shift) -> Bench | None:
    """None where the oracle cannot be relied on, and an alert says why."""
    inbox, commit = shift.inbox, workshop.base.commit
    oracle = oracle_of(inbox.folder.target, commit)
    judge = Judge(workshop, oracle, shift.config, shift.environment)
    baseline = baseline_of(commit, oracle, judge, shift)
    shift.report.base_oracle = baseline.verdict.status
    health, red_base = triage.read_base(baseline, commit, inbox.findings.values(), shift.discovery)
    inbox.take_in(health)
    known = inbox.findings.get(triage.ORACLE_FINDING)
    if not (known and known.attempts) or workshop.base.supersedes(known.evidence.commit_sha):
        inbox.take_in(red_base)
    # Discovery has heeded every other pull request, but an oracle finding comes up only here.
    of_oracle = [it for it in shift.discovery.proposals if it.lead == triage.ORACLE_FINDING]
    for finding in heeded(inbox.findings, of_oracle):
        inbox.put(finding)
    return None if health.sightings else Bench(workshop, judge, baseline.verdict)


def _hold(bench: Bench, shift: Shift) -> None:
    for finding in list(triage.with_holds(shift.inbox.findings.values(), bench.before, bench.commit)):
        shift.inbox.put(finding)


def _plan(chosen: str | None, verdict: Verdict | None, shift: Shift) -> list[Candidate]:
    findings = list(shift.inbox.findings.values())
    if chosen:
        findings = [_asked_for(finding, shift) for finding in findings if finding.finding_id == chosen]
    # What a fixer left of a rule waits for the next beat, also where this one was resumed since.
    mended = {rule_key(it) for it in findings if _is_proven_by(shift.report.run_id, it)} - {None}
    planned = [it for it in plan(findings, verdict) if rule_key(it.lead) not in mended]
    _announce(planned, shift)
    return planned


def _is_proven_by(run_id: str, finding: Finding) -> bool:
    return (
        finding.status is Status.PASSED and finding.outcome is not None and finding.outcome.run_id == run_id
    )


def _announce(planned: list[Candidate], shift: Shift) -> None:
    report, members = shift.report, {finding.finding_id for it in planned for finding in it.findings}
    done = [it.finding_id for it in report.attempts if it.finding_id not in members]  # before it was resumed
    report.planned = [*done, *(it.lead.finding_id for it in planned)][: shift.config.budget.max_candidates]
    report.candidates = len(report.planned)


def _asked_for(finding: Finding, shift: Shift) -> Finding:
    if finding.actionable_reason == Hold.SAME_RED_BASE:
        finding = released(finding)  # A person who names it wants another go at the red base.
    if not finding.is_candidate:
        mend = " `heartbeat reopen` makes it a candidate again." if finding.actionable else ""
        shift.report.note("not_a_candidate", f"{finding.finding_id} was not attempted: {why(finding)}.{mend}")
    return finding


def _work_through(planned: list[Candidate], bench: Bench, shift: Shift) -> None:
    turns = Turns(bench, shift)
    turns.take(planned)
    _announce([it for it in planned if it.lead.finding_id not in turns.denied], shift)


def _note_who_waits(bench: Bench, shift: Shift) -> None:
    others = (Source.ISSUE, Source.WATCHER)
    waiting = sum(it.is_candidate and it.source in others for it in shift.inbox.findings.values())
    if waiting and not bench.before.is_green:
        text = f"The base is red, so no other patch can be proven. Findings that wait: {waiting}."
        shift.report.note("issues_wait", text)
