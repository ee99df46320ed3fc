"""What every part of dispatch works with."""

from decimal import Decimal

from msgspec import Struct

from servo_heartbeat.agents.registry import choose_agent
from servo_heartbeat.budget.ledger import Budget
from servo_heartbeat.config.settings import Invocation
from servo_heartbeat.report import AttemptRecord, Limit, OracleStatus
from servo_heartbeat.sources.registry import Sources
from servo_heartbeat.state.store import StateStore


class DispatchProgress(Struct):
    """What dispatch has done so far. It is updated in place, because a signal can come at any time."""

    attempts: list[AttemptRecord]
    planned: list[str]  # the ids of the candidates' leads, in order
    halted_by: Limit | None
    base_oracle: OracleStatus | None


class DispatchContext:
    """The beat's sources and their context, with the agent, the budget and the progress of dispatch."""

    def __init__(
        self,
        invocation: Invocation,
        sources: Sources,
        budget: Budget,
        store: StateStore,
        progress: DispatchProgress,
    ) -> None:
        self.invocation, self.sources = invocation, sources
        self.budget, self.store, self.progress = budget, store, progress
        shared = sources.context
        self.inbox, self.config, self.environment = shared.inbox, shared.config, shared.environment
        self.discovery, self.notices, self.run_id = shared.discovery, shared.notices, shared.run_id
        self.agent = choose_agent(
            self.config.agent, self.environment, prefer_pinned=self.config.prefer_pinned_agent
        )

    @property
    def max_spend(self) -> Decimal:
        """The most that this beat can spend, whether the ceiling is for the beat or for each candidate."""
        limits = self.config.budget
        ceilings = limits.max_candidates if self.budget.scope is Limit.CANDIDATE else 1
        return min(limits.cost_ceiling * ceilings, limits.daily_ceiling)
