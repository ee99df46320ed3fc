"""One job's result, from its downloaded artifact, which a repository's own code could have written."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path

import msgspec

from servo_heartbeat.budget.ledger import Ledger
from servo_heartbeat.inbox.folder import REPORT
from servo_heartbeat.memory.names import triage_only_name
from servo_heartbeat.records.clock import stamp
from servo_heartbeat.records.findings import Status
from servo_heartbeat.records.fleet import Job, JobResult, Patch, Standing
from servo_heartbeat.records.report import Level, Report
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.system.files import read_plain_file

_MAX_FILE_BYTES = 4 * 2**20
_ABSURD = 10**9
_PATCHES_KEPT = 10


class NoReport(Exception):
    """Its message says what is there instead."""


def result_of(job: Job, downloads: Path, planned_at: datetime) -> JobResult:
    folders = [downloads / name for name in (job.artifact_name, triage_only_name(job.artifact_name))]
    try:
        folder = next((it for it in folders if _is_folder(it)), folders[0])
        report = report_in(folder)
        if report.repository and report.repository.lower() != job.repository.lower():
            raise NoReport("Its report is of another repository.")
        if report.started_at < stamp(planned_at):  # State is restored with its report in it.
            raise NoReport("Its report is of an earlier run.")
    except NoReport as why:
        return lost(job, why)
    return finished(job, folder.name, report, max(report.spent_usd, _in_ledger(folder, planned_at)))


def report_in(folder: Path) -> Report:
    if not _is_folder(folder):
        raise NoReport("It left no artifact.")
    try:
        report = msgspec.json.decode(read_plain_file(folder / REPORT, _MAX_FILE_BYTES) or b"", type=Report)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise NoReport(f"Its {REPORT} is missing, damaged or over 4 MiB.") from error
    if not all(map(is_amount, (report.spent_usd, report.ceiling_usd, Decimal(report.open_actionable)))):
        raise NoReport(f"Its {REPORT} holds figures that cannot be true.")
    return report


def is_amount(figure: Decimal) -> bool:
    return figure.is_finite() and 0 <= figure < _ABSURD


def lost(job: Job, why: NoReport) -> JobResult:
    return JobResult(
        repository=job.repository,
        status=Standing.LOST,
        artifact=job.artifact_name,
        share_usd=job.cost_ceiling,
        spent_usd=job.cost_ceiling,
        note=str(why),
    )


def finished(job: Job, artifact: str, report: Report, spent: Decimal) -> JobResult:
    proven = [attempt for attempt in report.attempts if attempt.status is Status.PASSED]
    ended = Standing.REFUSED if report.exit_code else Standing.COMPLETED
    return JobResult(
        repository=job.repository,
        status=Standing.PROVEN if proven else ended,
        artifact=artifact,
        share_usd=job.cost_ceiling,
        spent_usd=spent,
        note=one_line(_note(report) if spent <= job.cost_ceiling else "It spent more than its share."),
        dispatched=len(report.attempts),
        passed=len(proven),
        open_actionable=report.open_actionable,
        halted_by_budget=report.halted_by_budget,
        patches=tuple(
            Patch(one_line(it.finding_id, 16), one_line(it.title)) for it in proven[:_PATCHES_KEPT]
        ),
    )


def _note(report: Report) -> str:
    """The one thing most worth knowing."""
    notes = (
        report.message,
        *(notice.text for notice in report.notices if notice.level is Level.WARNING),
        *report.source_causes.values(),
        report.halted_by and f"The {report.halted_by} ceiling halted the work.",
    )
    return next(filter(None, notes), "")


def _in_ledger(folder: Path, since: datetime) -> Decimal:
    """A beat killed after its claim leaves the report from before it, and a ledger that knows more."""
    ledger = folder / "ledger.jsonl"
    return Ledger(ledger).spent_since(since) if read_plain_file(ledger, _MAX_FILE_BYTES) else Decimal(0)


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir() and not path.is_symlink()
    except OSError:  # a name too long for the disk
        return False
