"""`mode: fleet-plan` and `mode: fleet-report`. Neither needs a checkout or restores anything."""

import tempfile
from pathlib import Path

from actions_toolkit import core

from servo_heartbeat.action.inputs import Inputs, Mode, text
from servo_heartbeat.action.uploads import uploads_for
from servo_heartbeat.fleet.plan import make_plan
from servo_heartbeat.fleet.report import sum_up
from servo_heartbeat.memory.artifact import ArtifactError
from servo_heartbeat.memory.names import plan_name
from servo_heartbeat.records.encoding import to_json
from servo_heartbeat.records.fleet import PLAN, Matrix, Order, Plan, Standing
from servo_heartbeat.records.refusals import Refusal
from servo_heartbeat.records.report import Level, Notice
from servo_heartbeat.records.secrets import Secrets
from servo_heartbeat.records.settings import Runner
from servo_heartbeat.render.escape import fenced, plain, shorten
from servo_heartbeat.render.fleet import plan_summary, report_summary
from servo_heartbeat.system.environment import read_environment


def fleet(inputs: Inputs, runner: Runner, secrets: Secrets) -> int:
    step = _Step(inputs, runner, secrets)
    try:
        if inputs.fault:
            raise inputs.fault
        outputs = step.plan() if inputs.mode is Mode.FLEET_PLAN else step.report()
    except Refusal as refusal:
        outputs = step.refuse(refusal)
    for name, value in ({"exit-code": 0, "reason": None} | outputs).items():
        core.set_output(name, value)
    return 2 if "reason" in outputs and inputs.fail_on_refusal else 0


class _Step:
    """Each public method writes the summary and the annotations, and gives the outputs."""

    def __init__(self, inputs: Inputs, runner: Runner, secrets: Secrets) -> None:
        self._inputs, self._runner, self._secrets = inputs, runner, secrets

    def plan(self) -> dict[str, object]:
        order = Order(
            lists=(text("repositories"),),
            org=text("org") or None,
            topic=text("topic") or None,
            cost_ceiling=text("cost-ceiling") or None,
            daily_ceiling=text("daily-ceiling") or None,
            artifact_name=self._inputs.artifact_name,
        )
        plan = make_plan(order, read_environment(self._secrets, **self._inputs.variables))
        self._show(plan_summary(plan), plan.notices)
        for each in plan.left_out:
            self._warn(f"{each.repository} is left out. {each.why}")
        uploaded = self._upload(plan) if self._inputs.upload_artifact else {}
        return {"matrix": to_json(plan.matrix).decode(), **uploaded}

    def report(self) -> dict[str, object]:
        report = sum_up(self._inputs.call.target, plan_file=None)
        self._show(report_summary(report), report.notices)
        for job in report.repositories:
            if job.status in (Standing.LOST, Standing.REFUSED):
                self._warn(f"The job for {job.repository} was {job.status}. {job.note}")
        return {
            "open-actionable": report.open_actionable,
            "dispatched": report.dispatched,
            "passed": report.passed,
            "spent-usd": f"{report.spent_usd.normalize():f}",
            "halted-by-budget": any(job.halted_by_budget for job in report.repositories),
        }

    def refuse(self, refusal: Refusal) -> dict[str, object]:
        message = self._secrets.redact(f"{refusal}\n{refusal.recovery}")
        self._show(f"## The fleet's step was refused\n\n{fenced(shorten(message, 4000))}\n", [])
        core.error(plain(message))
        return {"exit-code": 2, "reason": refusal.reason, "matrix": to_json(Matrix([])).decode()}

    def _upload(self, plan: Plan) -> dict[str, object]:
        """The report's job finds it among the run's artifacts."""
        inputs = self._inputs
        uploads = uploads_for(self._runner, inputs.artifact_name)
        folder = Path(tempfile.mkdtemp(prefix="heartbeat-plan-", dir=self._runner.temp))
        (folder / PLAN).write_bytes(to_json(plan))
        try:
            uploads.save(plan_name(inputs.artifact_name), folder, inputs.retention_days)
        except ArtifactError as error:
            self._warn(f"The plan was not saved, so the report cannot tell which jobs are lost: {error}")
        return uploads.outputs

    def _show(self, summary: str, notices: list[Notice]) -> None:
        if self._runner.summary_file:
            with self._runner.summary_file.open("a", encoding="utf-8") as file:
                file.write(self._secrets.redact(summary))
        for notice in notices:
            (core.warning if notice.level is Level.WARNING else core.notice)(plain(notice.text))

    def _warn(self, warning: str) -> None:
        core.warning(plain(self._secrets.redact(warning)))
