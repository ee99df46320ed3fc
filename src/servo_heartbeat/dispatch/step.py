"""Dispatch: weigh the base, then attempt what may be attempted until a limit is reached."""

from decimal import Decimal

from servo_heartbeat.agents.choice import choose_agent
from servo_heartbeat.agents.protocol import Agent
from servo_heartbeat.budget.prices import why_unpriced
from servo_heartbeat.checkout.base import NoBase
from servo_heartbeat.checkout.workshop import Workshop
from servo_heartbeat.dispatch import triage
from servo_heartbeat.dispatch.attempt import attempt
from servo_heartbeat.dispatch.baseline import baseline_of
from servo_heartbeat.dispatch.briefing import brief_for
from servo_heartbeat.dispatch.reprove import reprove
from servo_heartbeat.dispatch.shift import Bench, Shift
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.oracle.contract import check_in_place, oracle_of
from servo_heartbeat.proof.judge import Judge
from servo_heartbeat.records.findings import Finding, Hold, Source
from servo_heartbeat.records.lifecycle import charged, queue, released
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.records.report import Limit
from servo_heartbeat.records.settings import AgentKind
from servo_heartbeat.records.verdicts import Verdict
from servo_heartbeat.render.words import why

_LEAST_TO_START = Decimal("0.01")
_SPARE_CANDIDATES = 20  # to stand in for issues that fail their trust check; each check costs requests


def dispatch(shift: Shift) -> None:
    inbox = shift.inbox
    check_in_place(inbox.folder.target)
    if shift.memory.only_triages:
        return
    shift.memory.charge_debts(shift.budget.ledger, shift.most_it_can_spend)
    chosen = inbox.find(shift.call.finding).finding_id if shift.call.finding else None
    _charge_killed_attempts(shift)
    workshop = _workshop(shift)
    if workshop is None:
        return
    if shift.call.dry_run:
        _plan(chosen, None, shift)
    elif bench := _weigh_base(workshop, shift):
        reprove(bench, shift)
        _hold(bench, shift)
        _work_through(_plan(chosen, bench.before, shift), bench, shift)
        _hold(bench, shift)


def _weigh_base(workshop: Workshop, shift: Shift) -> Bench | None:
    """None where the oracle cannot be relied on, and an alert says why."""
    inbox, commit = shift.inbox, workshop.base.commit
    oracle = oracle_of(inbox.folder.target, commit)
    judge = Judge(workshop, oracle, shift.config, shift.environment)
    baseline = baseline_of(commit, oracle, judge, shift)
    shift.report.base_oracle = baseline.verdict.status
    health, red_base = triage.read_base(baseline, commit, inbox.findings.values(), shift.discovery)
    inbox.take_in(health)
    inbox.take_in(red_base)
    return None if health.sightings else Bench(workshop, judge, baseline.verdict)


def _charge_killed_attempts(shift: Shift) -> None:
    for finding in list(shift.inbox.findings.values()):
        if (outcome := finding.outcome) and outcome.cut_short and outcome.cost_usd is None:
            cost = shift.budget.ledger.spent_on(outcome.run_id or "", finding.finding_id)
            shift.inbox.put(charged(finding, outcome, cost))


def _workshop(shift: Shift) -> Workshop | None:
    """None where nothing needs a base, or there is none."""
    findings = shift.inbox.findings.values()
    if not (shift.call.base or shift.call.finding or triage.needs_verdict(findings, shift.discovery)):
        return None
    try:
        return shift.site.workshop(shift.discovery.default_branch)
    except NoBase as lack:
        mend = "Check out the default branch of a git repository, or name a commit with --base."
        shift.report.warn("no_base", f"Nothing can be attempted: {lack}. {mend}")
        return None


def _hold(bench: Bench, shift: Shift) -> None:
    for finding in list(triage.with_holds(shift.inbox.findings.values(), bench.before, bench.commit)):
        shift.inbox.put(finding)


def _plan(chosen: str | None, verdict: Verdict | None, shift: Shift) -> list[Finding]:
    findings, report = list(shift.inbox.findings.values()), shift.report
    if chosen:
        findings = [_asked_for(finding, shift) for finding in findings if finding.finding_id == chosen]
    waiting = sum(finding.source is Source.ISSUE for finding in queue(findings))
    if waiting and verdict and not verdict.is_green:
        report.note(
            "issues_wait", f"The base is red, so no patch for an issue can be proven. Waiting: {waiting}."
        )
    planned = triage.plan(findings, verdict)
    _announce(planned, shift)
    return planned


def _announce(planned: list[Finding], shift: Shift) -> None:
    shift.report.planned = [finding.finding_id for finding in planned[: shift.config.budget.max_candidates]]
    shift.report.candidates = len(shift.report.planned)


def _asked_for(finding: Finding, shift: Shift) -> Finding:
    if finding.actionable_reason == Hold.SAME_RED_BASE:
        finding = released(finding)  # A person who names it wants another go at the red base.
    if not finding.is_candidate:
        mend = " `heartbeat reopen` makes it a candidate again." if finding.actionable else ""
        shift.report.note("not_a_candidate", f"{finding.finding_id} was not attempted: {why(finding)}.{mend}")
    return finding


def _work_through(planned: list[Finding], bench: Bench, shift: Shift) -> None:
    report, most = shift.report, shift.config.budget.max_candidates
    agent = _agent(shift) if planned else None
    if agent is None:
        return
    for finding in planned[: most + _SPARE_CANDIDATES]:
        if len(report.attempts) >= most or report.halted_by in (Limit.BEAT, Limit.DAY):
            return
        allowance = shift.budget.allowance(finding.finding_id)
        if allowance.left < _LEAST_TO_START:
            report.halt(allowance.tightest)
            return
        try:
            brief = brief_for(finding, bench, shift)
        except GitHubError as error:
            report.warn(
                "trust_unconfirmed", f"Issues wait, as their authors' rights cannot be checked. {error}"
            )
            return
        if brief is None:
            planned.remove(finding)
            _announce(planned, shift)
            continue
        _prepare(agent, shift)
        if not shift.memory.may_spend(shift.most_it_can_spend):
            return
        attempt(brief, agent, bench, shift)


def _agent(shift: Shift) -> Agent | None:
    agent = choose_agent(shift.config.agent, shift.environment)
    if agent is None and shift.config.agent.kind is AgentKind.AUTO:
        shift.report.warn(
            "no_agent",
            "No model key is set, so findings are only listed. With ANTHROPIC_API_KEY or OPENAI_API_KEY "
            "(the inputs anthropic-api-key, openai-api-key), an agent would work on them under the ceiling.",
        )
    return agent


def _prepare(agent: Agent, shift: Shift) -> None:
    if agent.is_metered and agent.model and (lack := why_unpriced(agent.model, shift.config.prices)):
        raise Refusal(Reason.AGENT_UNAVAILABLE, lack, "No spending can be bounded without a price.")
    agent.prepare()
