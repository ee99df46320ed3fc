"""The records of a fleet run: the request, the plan, and the report of its jobs."""

from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct, field

from servo_heartbeat.notices import Notice
from servo_heartbeat.state.manifest import DEFAULT_ARTIFACT_NAME

MAX_MATRIX_JOBS = 256  # GitHub's limit
MAX_WAITING = 5  # More candidates than this add nothing to a share.
PLAN_FILE = "plan.json"


class PlanRequest(Struct, frozen=True, kw_only=True):
    """The flags or inputs of `fleet plan`, not parsed yet."""

    lists: tuple[str, ...]  # texts that each list repositories
    org: str | None
    topic: str | None
    cost_ceiling: str | None
    daily_ceiling: str | None
    artifact_name: str = DEFAULT_ARTIFACT_NAME


class MatrixEntry(Struct, frozen=True, rename="kebab", omit_defaults=True):
    """One entry of the matrix. Its keys are the action's inputs."""

    repository: str
    cost_ceiling: Decimal
    artifact_name: Annotated[str, Meta(pattern=r"\A[^/\0]{1,255}\Z")]
    daily_ceiling: Decimal | None = None


class Matrix(Struct, frozen=True):
    """The value for a workflow's `strategy.matrix`."""

    include: Annotated[list[MatrixEntry], Meta(max_length=MAX_MATRIX_JOBS)]


class LastBeat(Struct, frozen=True):
    """What a repository's last beat left for the next one."""

    saved_at: datetime
    waiting: int  # the candidates that it could still attempt, up to MAX_WAITING
    obstacle: str | None = None  # the code of what keeps it from attempting anything
    was_red: bool = False  # the oracle, on the base


class Backlog(Struct, frozen=True):
    """What is known of the work in a repository, without checking it out."""

    open_issues: int = 0  # GitHub counts pull requests among them
    is_red: bool | None = False  # None if CI could not be read
    failed_at: datetime | None = None  # when the newest red run ended
    last_beat: LastBeat | None = None  # None if there is no usable report

    @property
    def is_blocked(self) -> bool:
        return bool(self.last_beat and self.last_beat.obstacle)

    @property
    def is_newly_red(self) -> bool:
        """Whether CI has failed since a beat that did not find the base red."""
        beat = self.last_beat
        return bool(beat and not beat.was_red and self.failed_at and self.failed_at > beat.saved_at)

    @property
    def work(self) -> int:
        """How many candidates the next beat is known to have."""
        return self.last_beat.waiting + self.is_newly_red if self.last_beat and not self.is_blocked else 0


class LeftOut(Struct, frozen=True):
    """A repository that gets no job, and why."""

    repository: str
    reason: str = field(name="why")


class FleetPlan(Struct, frozen=True, kw_only=True):
    """Which repositories run now, and how much each may spend."""

    exit_code: int = 0
    planned_at: Annotated[datetime, Meta(tz=True)]
    ceiling_usd: Decimal
    daily_ceiling_usd: Decimal | None = None
    matrix: Matrix
    backlogs: dict[str, Backlog] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)  # for a later run, in the order that they will run
    left_out: list[LeftOut] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


class JobStatus(StrEnum):
    """How a job ended. The report lists jobs in this order."""

    PROVEN = "proven"
    LOST = "lost"  # It left no usable report.
    REFUSED = "refused"
    COMPLETED = "completed"


class JobPatch(Struct, frozen=True):
    """A proven patch, and the artifact that holds it."""

    finding_id: str
    title: str
    artifact: str


class JobResult(Struct, frozen=True, kw_only=True):
    """What one repository's job did and spent."""

    repository: str
    status: JobStatus
    artifact: str  # the newest one, if a re-run left several
    share_usd: Decimal
    spent_usd: Decimal  # for a lost job, its whole share
    note: str = ""
    dispatched: int = 0
    passed: int = 0
    open_actionable: int = 0
    halted_by_budget: bool = False
    patches: tuple[JobPatch, ...] = ()  # the first few that this run proved


class FleetReport(Struct, frozen=True, kw_only=True):
    """The totals of a fleet run, and the result of each job."""

    exit_code: int = 0
    ceiling_usd: Decimal
    spent_usd: Decimal
    dispatched: int
    passed: int
    open_actionable: int
    lost: int
    repositories: list[JobResult]
    waiting: list[str]
    left_out: list[LeftOut]
    notices: list[Notice]
