"""What the step leaves for the runner: annotations, the job summary and outputs."""

import os
import shlex
from collections.abc import Mapping

from actions_toolkit import core

from servo_heartbeat.beat.frame import Result
from servo_heartbeat.inbox.folder import REPORT, TRIAGE
from servo_heartbeat.records.findings import Status
from servo_heartbeat.records.report import Level, Report
from servo_heartbeat.records.secrets import Secrets
from servo_heartbeat.records.settings import Runner
from servo_heartbeat.render.escape import plain
from servo_heartbeat.render.summary import summary


def annotate(report: Report, secrets: Secrets) -> None:
    def safe(text: str) -> str:
        return plain(secrets.redact(text))

    for source, cause in report.source_causes.items():
        core.warning(safe(f"The {source} source is {report.sources[source]}: {cause}"))
    for notice in report.notices:
        (core.warning if notice.level is Level.WARNING else core.notice)(safe(notice.text))
    if report.halted_by:
        core.notice(f"The {report.halted_by} ceiling halted the work. The rest stays open.")
    if report.exit_code:
        core.error(safe(f"{report.message}\n{report.recovery}"))


def write_summary(result: Result, runner: Runner, artifact: str | None, secrets: Secrets) -> None:
    if runner.summary_file:
        download = _download(runner, artifact, result.report.repository) if artifact else None
        page = summary(result.report, result.findings, result.diffs, download)
        with runner.summary_file.open("a", encoding="utf-8") as file:
            file.write(secrets.redact(page))


def _download(runner: Runner, artifact: str, repository: str | None) -> str:
    """gh refuses to overwrite, and a person's own triage folder may be in the way."""
    elsewhere = [] if runner.is_in(repository) else ["--repo", runner.repository or ""]
    fetch = shlex.join(["gh", "run", "download", runner.run_id or "", *elsewhere, "--name", artifact])
    copy = f'mkdir -p {TRIAGE} && cp -R "$d/patches" "$d/.gitignore" {TRIAGE}'
    return f'd=$(mktemp -d) && {fetch} --dir "$d"\n{copy}'


def set_outputs(result: Result, of_uploads: Mapping[str, object]) -> None:
    report, folder = result.report, result.folder
    outputs = {
        "exit-code": report.exit_code,
        "reason": report.reason,
        "open-actionable": report.open_actionable,
        "dispatched": len(report.attempts),
        "passed": sum(attempt.status is Status.PASSED for attempt in report.attempts),
        "spent-usd": f"{report.spent_usd.normalize():f}",
        "halted-by-budget": report.halted_by_budget,
        # Relative, as the workspace has another path outside the container.
        "report": os.path.relpath(folder.path / REPORT) if folder else None,
        "artifact-id": None,
        "matrix": None,
        **of_uploads,
    }
    for name, value in outputs.items():
        core.set_output(name, value)
