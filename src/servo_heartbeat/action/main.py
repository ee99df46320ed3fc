"""The action's one step: read the inputs, run the beat, and leave its results whatever they are."""

import logging
import sys
from typing import NoReturn

from actions_toolkit import core

from servo_heartbeat.action.inputs import KEYS, Inputs, read_inputs, text
from servo_heartbeat.action.outputs import annotate, set_outputs, write_summary
from servo_heartbeat.beat.beat import beat
from servo_heartbeat.beat.frame import Result, refused
from servo_heartbeat.beat.trouble import as_refusal
from servo_heartbeat.memory.artifact import ArtifactError, upload_artifact
from servo_heartbeat.records.refusals import Refusal
from servo_heartbeat.records.secrets import Secrets
from servo_heartbeat.records.settings import Runner
from servo_heartbeat.render.escape import plain
from servo_heartbeat.render.log import log_to
from servo_heartbeat.system.environment import read_environment, read_runner, read_secrets
from servo_heartbeat.system.signals import Interrupted, exit_at_once, raise_on_signals


def main() -> NoReturn:
    secrets = read_secrets()
    log_to(logging.StreamHandler(sys.stdout), secrets)
    try:
        raise_on_signals()
        exit_code = _step(secrets)
    except (Exception, Interrupted) as error:  # noqa: BLE001
        refusal = as_refusal(error)
        core.error(plain(secrets.redact(f"{refusal}\n{refusal.recovery}")))
        exit_code = 2
    exit_at_once(exit_code)


def _step(secrets: Secrets) -> int:
    for key in filter(None, map(text, KEYS)):
        core.set_secret(key)
    inputs, runner = read_inputs(), read_runner() or Runner()
    result = _beat(inputs, secrets)
    artifact_id = _upload(result, inputs, runner)
    report = result.report
    annotate(report, secrets)
    write_summary(result, runner, inputs.artifact_name if artifact_id is not None else None, secrets)
    set_outputs(result, artifact_id)
    if report.exit_code:
        print(plain(secrets.redact(f"{report.message}\n{report.recovery}")), file=sys.stderr)
    return report.exit_code if inputs.fail_on_refusal else 0


def _beat(inputs: Inputs, secrets: Secrets) -> Result:
    try:
        if inputs.fault:
            raise inputs.fault
        return beat(inputs.call, read_environment(secrets, **inputs.variables))
    except Refusal as refusal:
        return refused(inputs.call, secrets, refusal)


def _upload(result: Result, inputs: Inputs, runner: Runner) -> int | None:
    if not (inputs.upload_artifact and result.folder):
        return None
    days = min(inputs.retention_days, runner.longest_retention or inputs.retention_days)
    try:
        return upload_artifact(runner, inputs.artifact_name, result.folder.path, days)
    except ArtifactError as error:
        result.report.warn("artifact_not_saved", f"The artifact was not saved: {error}")
        return None
