"""Plans the candidates, and orders a beat's work: follow-ups, new attempts, saved patches and stop-gaps."""

from contextlib import suppress

from servo_heartbeat.dispatch.baseline import record_excuses, workspaces_if_needed
from servo_heartbeat.dispatch.context import DispatchContext
from servo_heartbeat.dispatch.follow_up_attempt import end_killed_follow_ups
from servo_heartbeat.dispatch.reverify import ReverifyQueue
from servo_heartbeat.dispatch.saved_patches import record_conflicts
from servo_heartbeat.dispatch.scheduler import Scheduler
from servo_heartbeat.dispatch.skills import check_pins
from servo_heartbeat.findings import Finding, HoldReason, Status
from servo_heartbeat.inbox.lifecycle import record_killed_cost, release_hold
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.verifier import BaseCommit
from servo_heartbeat.render.words import why
from servo_heartbeat.sources.own_pulls import rule_key
from servo_heartbeat.sources.red_base import with_holds
from servo_heartbeat.sources.source import Candidate
from servo_heartbeat.workspace.base import BaseNotFound


def settle_earlier_beats(context: DispatchContext) -> None:
    """Record the cost and the result of work that an earlier beat was killed in, or could not save."""
    ledger = context.budget.ledger
    context.store.charge_unsaved_spend(ledger, context.max_spend)
    for finding in list(context.inbox.findings.values()):
        if (outcome := finding.outcome) and outcome.cut_short and outcome.cost_usd is None:
            cost = ledger.spent_on(outcome.run_id or "", outcome.lead or finding.finding_id)
            context.inbox.put(record_killed_cost(finding, outcome, cost))
    end_killed_follow_ups(context)


def plan_dry_run(chosen_id: str | None, context: DispatchContext) -> None:
    """Record what a beat would attempt, without running the oracle."""
    if workspaces_if_needed(context):
        follow_ups = [Candidate((lead,)) for lead in _waiting_follow_ups(chosen_id, context)]
        _record_plan([*follow_ups, *_plan(chosen_id, context, is_base_red=None)], context)
        text = "A dry run does not run the oracle. If the base is red, the only attempt is to turn it green."
        context.notices.add(NoticeCode.ORACLE_NOT_RUN, text)
    with suppress(BaseNotFound):
        check_pins(context)


def attempt_findings(base: BaseCommit, chosen_id: str | None, context: DispatchContext) -> None:
    """Attempt the open findings until they, the money or `max_candidates` run out.

    `chosen_id` is the finding that `--finding` names. If it is set, no other is attempted.
    """
    scheduler = Scheduler(base, context)
    scheduler.follow_up(_waiting_follow_ups(chosen_id, context))  # first, because they replace saved patches
    saved_patches = ReverifyQueue(base, context)
    saved_patches.verify_before_planning(chosen_id)
    _update_holds(base, context)
    planned = _plan(chosen_id, context, is_base_red=not base.is_green)
    # With a slow test suite, either new work or saved patches could fill every beat. So they take turns.
    scheduler.run(planned, only_urgent=True)
    saved_patches.verify_next(1)
    scheduler.run(planned)
    saved_patches.verify_next()
    if saved_patches.has_reopened_findings and not chosen_id:
        planned = _plan(chosen_id, context, is_base_red=not base.is_green)
        scheduler.run(planned)
    _record_plan([item for item in planned if item.lead.finding_id not in scheduler.denied], context)
    if not chosen_id or any(context.sources.of(item.lead).fixes_red_base for item in planned):
        for fix in context.sources.last_resorts(base):
            scheduler.try_free_fix(fix)
    record_conflicts(base, context)
    _update_holds(base, context)
    record_excuses(base, context)
    context.sources.record_runs(base)
    if not base.is_green:
        _note_waiting_findings(context)


def _waiting_follow_ups(chosen_id: str | None, context: DispatchContext) -> list[Finding]:
    """Return the findings whose pull requests wait for a follow-up, the most urgent first."""
    findings = context.inbox.findings.values()
    waiting = (item for item in findings if item.awaits_follow_up and chosen_id in (None, item.finding_id))
    return sorted(waiting, key=lambda finding: -finding.priority)


def _update_holds(base: BaseCommit, context: DispatchContext) -> None:
    for finding in list(with_holds(context.inbox.findings.values(), base, context.sources.of)):
        context.inbox.put(finding)


def _plan(chosen_id: str | None, context: DispatchContext, *, is_base_red: bool | None) -> list[Candidate]:
    """Return the candidates in order, and record them."""
    findings = list(context.inbox.findings.values())
    if chosen_id:
        findings = [
            _chosen_finding(finding, context) for finding in findings if finding.finding_id == chosen_id
        ]
    # What a fixer left of a rule waits for the next beat, even if this beat was paused and resumed since.
    proven = (finding for finding in findings if _was_proven_in(context.run_id, finding))
    fixed_rules = set(map(rule_key, proven)) - {None}
    candidates = context.sources.plan(findings, is_base_red=is_base_red)
    planned = [candidate for candidate in candidates if rule_key(candidate.lead) not in fixed_rules]
    _record_plan(planned, context)
    return planned


def _chosen_finding(finding: Finding, context: DispatchContext) -> Finding:
    """Return the finding that `--finding` names, with a notice if it cannot be attempted."""
    if finding.actionable_reason == HoldReason.SAME_RED_BASE:
        finding = release_hold(finding)  # Naming it asks for another attempt at the red base.
    is_attempted = any(attempt.finding_id == finding.finding_id for attempt in context.progress.attempts)
    if not (finding.is_candidate or finding.awaits_follow_up or is_attempted):
        hint = " `heartbeat reopen` makes it a candidate again." if finding.actionable else ""
        text = f"{finding.finding_id} was not attempted: {why(finding)}.{hint}"
        context.notices.add(NoticeCode.NOT_A_CANDIDATE, text)
    return finding


def _was_proven_in(run_id: str, finding: Finding) -> bool:
    outcome = finding.outcome
    return finding.status is Status.PASSED and outcome is not None and outcome.run_id == run_id


def _record_plan(planned: list[Candidate], context: DispatchContext) -> None:
    """Record the planned leads, after those that a resumed beat attempted before its pause."""
    members = {finding.finding_id for candidate in planned for finding in candidate.findings}
    earlier = [
        attempt.finding_id for attempt in context.progress.attempts if attempt.finding_id not in members
    ]
    leads = [candidate.lead.finding_id for candidate in planned]
    context.progress.planned = [*earlier, *leads][: context.config.budget.max_candidates]


def _note_waiting_findings(context: DispatchContext) -> None:
    queued = (finding for finding in context.inbox.findings.values() if finding.is_candidate)
    if waiting := sum(not context.sources.of(finding).fixes_red_base for finding in queued):
        text = f"The base is red, so no other patch can be proven. Findings that wait: {waiting}."
        context.notices.add(NoticeCode.ISSUES_WAIT, text)
