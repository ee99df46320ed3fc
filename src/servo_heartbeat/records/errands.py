"""What `init` and `doctor` report."""

from decimal import Decimal
from enum import StrEnum

from msgspec import Struct, field

from servo_heartbeat.records.refusals import Exit
from servo_heartbeat.records.report import Notice, Report
from servo_heartbeat.records.settings import Limits, Verb
from servo_heartbeat.records.verdicts import OracleStatus


def blank_report() -> Report:
    """To catch the notices of a beat's parts."""
    return Report(verb=Verb.RUN, run_id="", started_at="")


class Schedule(Struct, frozen=True):
    limits: Limits
    most_per_day_usd: Decimal


class Scaffolding(Struct, kw_only=True):
    """Paths are relative to the target."""

    exit_code: int = 0
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    setup: str | None = None
    oracle: OracleStatus | None = None  # None where it was not run
    checks: dict[str, OracleStatus] = field(default_factory=dict)
    output: str = ""  # the end of the oracle's
    schedule: Schedule | None = None
    notices: list[Notice] = field(default_factory=list)


class Grade(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"  # A beat would refuse.


class Diagnosis(Struct, frozen=True):
    name: str
    status: Grade
    detail: str
    mend: str | None = None
    reason: str | None = None  # the refusal's, for one that failed
    output: str = ""


class Checkup(Exit, kw_only=True):
    """Its refusal is that of the first failure."""

    checks: list[Diagnosis]
