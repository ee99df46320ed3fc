"""The report of one beat, which `--json` prints and report.json stores."""

from decimal import Decimal
from enum import StrEnum

from msgspec import Struct, field

from servo_heartbeat.config.settings import Command
from servo_heartbeat.errors import ExitStatus
from servo_heartbeat.findings import SourceHealth, SourceKind, SourceResult, Status
from servo_heartbeat.notices import Notice, NoticeCode


class OracleStatus(StrEnum):
    """The result of one run of the oracle. The values are the ones that servo stores."""

    GREEN = "pass"
    RED = "below_threshold"
    BROKEN = "env_error"
    UNKNOWN = "unknown_interrupted"


class Limit(StrEnum):
    """What a cost ceiling applies to."""

    CANDIDATE = "candidate"
    BEAT = "beat"
    DAY = "day"


class PatchWarning(Struct, frozen=True):
    """Something in a patch that a reviewer should look at. The text may quote the patch."""

    code: str
    path: str
    text: str


class ChangedExpectation(Struct, frozen=True):
    """A part of an existing test, doctest or snapshot that a patch rewrites. Its text is untrusted."""

    path: str
    test: str  # empty if it is in no named test
    old: str
    new: str  # empty if it is removed


class Ending(StrEnum):
    """Why an attempt ended."""

    PROVEN = "proven"
    BELOW_THRESHOLD = "below_threshold"  # The rounds ran out before a patch passed the checks.
    STALLED = "stalled"  # Two rounds in a row changed nothing.
    TIMED_OUT = "timed_out"
    UNPROVABLE = "unprovable"  # The oracle cannot show that the patch is right. It is kept for review.
    DECLINED = "declined"  # The agent chose to make no fix, and said why.
    REFUSED_BY_PROVIDER = "refused_by_provider"  # Its safety filter refused the task.
    REJECTED = "rejected"  # The patch escapes the tree, is too large or adds a secret. It is not kept.
    TAMPERED = "tampered"  # The patch changes or weakens the checks.
    BUDGET_EXHAUSTED = "budget_exhausted"
    INTERRUPTED = "interrupted"
    ENVIRONMENT_FAULT = "environment_fault"

    @property
    def status(self) -> Status:
        """The status that this ending gives the finding."""
        match self:
            case Ending.PROVEN:
                return Status.PASSED
            case Ending.TAMPERED | Ending.REJECTED:
                return Status.QUARANTINED
            case Ending.BUDGET_EXHAUSTED | Ending.INTERRUPTED | Ending.ENVIRONMENT_FAULT:
                return Status.OPEN
            case _:
                return Status.TRIED


class SkillUse(Struct, frozen=True):
    """A skill that an agent was given, and why it was chosen."""

    name: str
    version: str | None
    why: str


class AttemptRecord(Struct, frozen=True, kw_only=True):
    """One attempt and its evidence. Paths are relative to the target."""

    finding_id: str
    status: Status
    reason: Ending
    cost_usd: Decimal
    patch: str | None = None
    worktree: str | None = None
    branch: str | None = None
    source: SourceKind
    title: str
    explanation: str  # a sentence or two for a person; it may quote file and test names
    base_commit: str
    agent: str
    rounds: int
    oracle_before: OracleStatus  # This and `oracle_after` ignore excused failures.
    oracle_after: OracleStatus
    tests_added: tuple[str, ...] = ()
    excused: tuple[str, ...] = ()  # the tests and checks that fail on the base for reasons outside the patch
    needs_review: bool = False  # It is `unprovable`, but green and with no shortcut. It may become a draft.
    warnings: tuple[PatchWarning, ...] = ()
    changed_expectations: tuple[ChangedExpectation, ...] = ()
    stray_files: tuple[str, ...] = ()  # left out of the patch; relative to the repository
    blocked_hosts: tuple[str, ...] = ()  # those that the closed network denied to the agent or a check
    allow_line: str | None = None  # the line of the config that would allow them
    findings: int = 1  # how many findings the patch is for
    conflicts_with: tuple[str, ...] = ()  # ids of findings whose proven patch cannot be applied with this one
    skills: tuple[SkillUse, ...] = ()
    summary: str = field(default="", name="account")  # the agent's own summary, which is not verified
    transcript: str | None = None
    agent_title: str | None = None  # the agent's own line on what it changed; `summary` starts with it


class Report(ExitStatus, kw_only=True):
    """What a beat read, attempted and spent, and how it ended."""

    command: Command = field(name="verb")
    run_id: str
    started_at: str
    dry_run: bool = False
    repository: str | None = None
    state: str | None = None  # where the state came from, on a runner
    spent_usd: Decimal = Decimal(0)
    ceiling_usd: Decimal = Decimal(0)  # per candidate for `dispatch`, per beat for `run`
    daily_spent_usd: Decimal = Decimal(0)
    daily_ceiling_usd: Decimal = Decimal(0)
    # The parts of `spent_usd` and `daily_spent_usd` that the provider did not report.
    assumed_usd: Decimal = Decimal(0)
    daily_assumed_usd: Decimal = Decimal(0)
    halted_by_budget: bool = False
    halted_by: Limit | None = None
    sources: dict[SourceKind, SourceHealth] = field(default_factory=dict)
    source_causes: dict[SourceKind, str] = field(default_factory=dict)
    base_commit: str | None = None
    base_oracle: OracleStatus | None = None  # None if the beat did not need the oracle
    candidates: int = 0  # findings that this beat could work on, within max_candidates
    planned: list[str] = field(default_factory=list)  # their ids, in order
    attempts: list[AttemptRecord] = field(default_factory=list)
    findings: int = 0  # all records in the inbox, including recent commits
    open_actionable: int = 0
    has_agent: bool | None = None  # None if the beat did not come to dispatch
    notices: list[Notice] = field(default_factory=list)

    @property
    def awaits_claim(self) -> bool:
        """Whether the beat paused so that its claim on the budget can be uploaded."""
        return not self.exit_code and any(notice.code == NoticeCode.AWAITS_CLAIM for notice in self.notices)

    def add_source(self, result: SourceResult) -> None:
        """Record how much of a source could be read."""
        self.sources[result.source] = result.health
        if result.cause:
            self.source_causes[result.source] = result.cause
