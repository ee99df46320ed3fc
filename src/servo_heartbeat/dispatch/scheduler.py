"""Attempts the planned candidates in order: a free fixer first, and then an agent while there is money."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial

from msgspec.structs import replace

from servo_heartbeat.agents.agent import Agent
from servo_heartbeat.agents.registry import why_model_is_unpriced, why_no_agent
from servo_heartbeat.config.settings import AgentKind, PublishSettings
from servo_heartbeat.dispatch.agent_attempt import AgentAttempt
from servo_heartbeat.dispatch.baseline import confirm_baseline
from servo_heartbeat.dispatch.context import DispatchContext
from servo_heartbeat.dispatch.fixer_attempt import FixerAttempt, ReadyPatchAttempt
from servo_heartbeat.dispatch.follow_up_attempt import FollowUpAttempt
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import LASTING_HOLDS, Finding, Status
from servo_heartbeat.inbox.folder import attempt_name
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.verifier import BaseCommit
from servo_heartbeat.report import AttemptRecord, Limit
from servo_heartbeat.sources.follow_up_task import confirm_follow_up
from servo_heartbeat.sources.own_pulls import awaiting_review
from servo_heartbeat.sources.source import Candidate, FreeFix, NoAgent

_NewAttempt = Callable[[Agent, BaseCommit, DispatchContext], AgentAttempt]

_MIN_USD_TO_START = Decimal("0.01")  # no higher, so that a free model can work under a ceiling of one cent
_URGENT_PRIORITY = 2  # red CI, bugs, critical issues and severe findings of a watcher
# Denied candidates, and fixers that change nothing. They take time, but `max_candidates` does not count them.
_MAX_FRUITLESS_TRIES = 20
_NO_AGENT = "A follow-up needs an agent, and there is none. Set a model key, or `agent.command`."


class Scheduler:
    """Decides whether each candidate gets an attempt in this beat, and starts it."""

    def __init__(self, base: BaseCommit, context: DispatchContext) -> None:
        self._base, self._context = base, context
        self._agent = context.agent
        self._may_pay = True  # Once it is False, only free fixers run.
        self._fruitless_tries = 0
        self._started: set[str] = set()  # the findings that have had their turn in this beat
        self.denied: set[str] = set()  # the leads that their source does not let an agent work on

    def run(self, planned: Sequence[Candidate], *, only_urgent: bool = False) -> None:
        """Attempt the candidates that have had no turn yet, until a limit is reached."""
        for candidate in planned:
            finding_ids = {finding.finding_id for finding in candidate.findings}
            if finding_ids & self._started:
                continue
            if only_urgent and candidate.lead.priority < _URGENT_PRIORITY:
                break
            if not self._has_slot_for(candidate) or self._fruitless_tries >= _MAX_FRUITLESS_TRIES:
                break
            self._started |= finding_ids
            if fix := self._context.sources.of(candidate.lead).free_fix(candidate, planned, self._base):
                self.try_free_fix(fix)
            current = self._reloaded(candidate)
            # If a fixer fixed some of the findings, the rest wait for the next beat.
            is_fixed = any(finding.status is Status.PASSED for finding in current.findings)
            is_held = all(item.actionable_reason in LASTING_HOLDS for item in current.findings)
            if self._may_pay and self._has_slot_for(candidate) and not (is_fixed or is_held):
                self._try_agent(current)

    def follow_up(self, leads: Sequence[Finding]) -> None:
        """Attempt these findings' follow-ups. They add no pull request, so `max_open` does not apply."""
        for lead in leads:
            source, candidate = self._context.sources.of(lead), Candidate((lead,))
            if self._agent is None and lead.follow_up:
                self._context.inbox.put(replace(lead, follow_up=lead.follow_up.handed_over(_NO_AGENT)))
                continue
            if not (self._may_pay and self._has_slot_for(candidate)):
                break
            can_be_proven = self._base.is_green or source.fixes_red_base
            agent = self._agent_with_money(candidate) if can_be_proven else None
            if agent and (task := confirm_follow_up(lead, source, self._base)):
                candidate = task.agent_context.candidate
                self._started |= {finding.finding_id for finding in candidate.findings}
                self._pay(agent, candidate, partial(FollowUpAttempt, task))

    def _has_slot_for(self, candidate: Candidate) -> bool:
        attempts = self._context.progress.attempts
        others = sum(attempt.finding_id != candidate.lead.finding_id for attempt in attempts)
        return others < self._context.config.budget.max_candidates

    def _reloaded(self, candidate: Candidate) -> Candidate:
        """Return the candidate with its findings as the inbox has them now."""
        findings = self._context.inbox.findings
        return Candidate(tuple(findings[finding.finding_id] for finding in candidate.findings))

    def _confirmed_start(self, candidate: Candidate) -> BaseCommit | None:
        """Return the commit at which an attempt starts, or None if a new check shows no problem there."""
        source = self._context.sources.of(candidate.lead)
        is_confirmed = confirm_baseline(self._base, self._context) and source.confirm(candidate)
        still_fails = is_confirmed and source.reproduction(candidate.lead, self._base).is_reproduced
        return source.starting_point(candidate, self._base) if still_fails else None

    def try_free_fix(self, fix: FreeFix) -> None:
        """Run the fixer, unless it has failed before and nothing has changed since."""
        inbox = self._context.inbox
        is_untried = any(
            inbox.findings[finding_id].status is Status.OPEN
            and inbox.findings[finding_id].unfixed_on != digest
            for finding_id, digest in fix.digests.items()
        )
        if not (is_untried and (start := self._confirmed_start(fix.candidate))):
            return
        attempt_type = ReadyPatchAttempt if fix.patches else FixerAttempt
        attempt = attempt_type(fix, start, self._context)
        attempt.run()
        if not attempt.patch:
            self._fruitless_tries += 1
        for finding_id, digest in fix.digests.items():
            if inbox.findings[finding_id].status is Status.OPEN and finding_id not in attempt.untried:
                inbox.put(replace(inbox.findings[finding_id], unfixed_on=digest))

    def _try_agent(self, candidate: Candidate) -> None:
        context = self._context
        agent = self._agent_with_money(candidate)
        # A beat without money reports `max_open` too, so that a fleet does not fund the next one in vain.
        if (self._agent and self._too_many_await_review()) or agent is None:
            self._may_pay = False
            return
        agent_context = context.sources.of(candidate.lead).agent_context(candidate)
        if agent_context is NoAgent.DENIED:
            self.denied.add(candidate.lead.finding_id)
            self._fruitless_tries += 1
        if isinstance(agent_context, NoAgent):
            return
        self._pay(agent, candidate, partial(AgentAttempt, agent_context))

    def _pay(self, agent: Agent, candidate: Candidate, new_attempt: _NewAttempt) -> None:
        """Claim the budget and run the attempt, unless the problem has gone away."""
        context = self._context
        self._prepare(agent)
        can_spend = any(access.is_usable for access in context.environment.providers)
        self._may_pay = context.store.claim_budget(context.max_spend if can_spend else Decimal(0))
        if self._may_pay and (start := self._confirmed_start(candidate)):
            start.workspaces.check_space()
            attempt = new_attempt(agent, start, context)
            attempt.run()
            self._may_pay = not attempt.was_disrupted

    def _agent_with_money(self, candidate: Candidate) -> Agent | None:
        """Return the agent, or None if there is none or this beat cannot pay for it."""
        context, progress = self._context, self._context.progress
        if self._agent is None:
            if context.config.agent.kind is AgentKind.AUTO:
                context.notices.add(NoticeCode.NO_AGENT, why_no_agent(context.environment))
            return None
        allowance = context.budget.allowance(candidate.lead.finding_id)
        if allowance.left < _MIN_USD_TO_START:
            progress.halted_by = allowance.tightest_limit
            return None
        if progress.halted_by in (Limit.BEAT, Limit.DAY) or not context.store.allows_spending():
            return None
        return self._agent

    def _too_many_await_review(self) -> bool:
        """Return whether `publish.max_open` is reached, counting the patches that are not published yet.

        The limit applies only if it is set, or if GitHub shows that `publish` runs for this repository.
        """
        context = self._context
        settings, discovery = context.config.publish, context.discovery
        is_set = settings.max_open != PublishSettings().max_open
        if not (settings.pull_requests and (is_set or discovery.own_pulls or discovery.has_own_issues)):
            return False
        waiting = len(awaiting_review(context.inbox.findings, discovery.own_pulls, self._becomes_draft))
        if waiting < settings.max_open:
            return False
        text = f"Patches that await review: {waiting}. At `publish.max_open`, nothing more is paid for."
        hint = "Merge or close a pull request, or see why `publish` could not open one."
        context.notices.add(NoticeCode.MAX_OPEN, f"{text} {hint}")
        return True

    def _becomes_draft(self, finding: Finding) -> bool:
        attempt = self._context.inbox.folder.load(attempt_name(finding.finding_id), AttemptRecord)
        return self._context.config.publish.drafts and attempt is not None and attempt.needs_review

    def _prepare(self, agent: Agent) -> None:
        """Refuse a model that has no price, and find or install the agent's program."""
        config, environment = self._context.config, self._context.environment
        if agent.is_metered and (problem := why_model_is_unpriced(agent, config, environment)):
            raise Refusal(Reason.AGENT_UNAVAILABLE, problem, "No spending can be bounded without a price.")
        agent.prepare(self._context.notices)
