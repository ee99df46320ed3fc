"""Sums up a fleet's run from a folder that holds each downloaded artifact under its name."""

from decimal import Decimal
from pathlib import Path

import msgspec

from servo_heartbeat.fleet.results import NoReport, finished, is_amount, lost, report_in, result_of
from servo_heartbeat.fleet.roster import read_text
from servo_heartbeat.inbox.folder import REPORT
from servo_heartbeat.memory.names import claim_name, plan_name
from servo_heartbeat.records.fleet import MATRIX_LIMIT, PLAN, FleetReport, Job, JobResult, Plan, Standing
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.records.report import Level, Notice
from servo_heartbeat.render.escape import one_line

_A_PLAN = "what `heartbeat fleet plan --json` printed"
_NO_PLAN = Notice(
    Level.WARNING,
    "no_plan",
    "There is no plan, so a job that left nothing is not seen, nor is a report of an earlier run told apart.",
)


def sum_up(downloads: Path, plan_file: Path | None) -> FleetReport:
    plan_file = plan_file or _saved_plan(downloads)
    plan = _read_plan(plan_file) if plan_file else None
    if plan:  # Where every job was lost, there may be no folder at all.
        results = [result_of(job, downloads.resolve(), plan.planned_at) for job in plan.matrix.include]
    else:
        results = list(map(_unplanned, _artifacts(downloads)))
    results.sort(key=lambda it: (list(Standing).index(it.status), -it.passed, it.repository.lower()))
    return FleetReport(
        ceiling_usd=plan.ceiling_usd if plan else sum((it.share_usd for it in results), Decimal(0)),
        spent_usd=sum((it.spent_usd for it in results), Decimal(0)),
        dispatched=sum(it.dispatched for it in results),
        passed=sum(it.passed for it in results),
        open_actionable=sum(it.open_actionable for it in results),
        lost=sum(it.status is Standing.LOST for it in results),
        repositories=results,
        waiting=plan.waiting if plan else [],
        left_out=plan.left_out if plan else [],
        notices=[] if plan else [_NO_PLAN],
    )


def _saved_plan(downloads: Path) -> Path | None:
    """actions/download-artifact makes no folder for an artifact that is the only one."""
    places = (*sorted(downloads.glob(f"{plan_name('*')}/{PLAN}")), downloads / PLAN)
    return next((file for file in places if file.is_file()), None)


def _read_plan(file: Path) -> Plan:
    try:
        plan = msgspec.json.decode(read_text(file, _A_PLAN), type=Plan)
        if not all(map(is_amount, (plan.ceiling_usd, *(job.cost_ceiling for job in plan.matrix.include)))):
            raise ValueError("a ceiling is no amount of money")
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise Refusal(Reason.INVALID_INPUT, f"{file} is not a plan: {error}", f"Give {_A_PLAN}.") from error
    return plan


def _artifacts(downloads: Path) -> list[Path]:
    mend = "Download the run's artifacts into it, as `gh run download RUN --dir DIR` does."
    if not downloads.is_dir():
        reason = Reason.TARGET_NOT_DIRECTORY if downloads.exists() else Reason.TARGET_MISSING
        raise Refusal(reason, f"{downloads} is not a folder", mend)
    if (downloads / REPORT).exists():
        return [downloads.resolve()]
    folders = sorted(it for it in downloads.iterdir() if it.is_dir() and not it.name.endswith(claim_name("")))
    if not any((folder / REPORT).exists() for folder in folders):
        raise Refusal(Reason.INVALID_INPUT, f"{downloads} holds neither a plan nor a job's report", mend)
    if len(folders) > MATRIX_LIMIT:
        raise Refusal(Reason.INVALID_INPUT, f"{downloads} holds more folders than a run has jobs", mend)
    return folders


def _unplanned(folder: Path) -> JobResult:
    name = one_line(folder.name)
    try:
        report = report_in(folder)
    except NoReport as why:
        return lost(Job(name, Decimal(0), name), why)
    job = Job(one_line(report.repository or name), report.ceiling_usd, name)
    return finished(job, name, report, report.spent_usd)
