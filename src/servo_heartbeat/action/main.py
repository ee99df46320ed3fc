"""Runs the action's step: reads the inputs, runs the chosen mode, and reports the result."""

import logging
import sys
from pathlib import Path
from typing import NoReturn

from actions_toolkit import core

from servo_heartbeat.action.inputs import SECRET_INPUTS, Inputs, Mode, read_input, read_inputs
from servo_heartbeat.action.outputs import StepOutput, annotate_beat, set_beat_outputs, write_beat_summary
from servo_heartbeat.action.uploads import Uploads, uploads_for
from servo_heartbeat.beat import BeatResult, refuse_beat, resume_beat, run_beat
from servo_heartbeat.config.environment import (
    CompositeStage,
    Runner,
    read_environment,
    read_runner,
    read_secrets,
)
from servo_heartbeat.errors import ExitStatus, Refusal, as_refusal
from servo_heartbeat.inbox.folder import REPORT, TriageFolder
from servo_heartbeat.notices import NoticeCode, Notices
from servo_heartbeat.publish.publisher import run_publish
from servo_heartbeat.publish.views import publish_summary
from servo_heartbeat.publish.writer import PublishResult
from servo_heartbeat.render.escape import log_to
from servo_heartbeat.report import Report
from servo_heartbeat.state.artifact import (
    SIZE_LIMIT_MESSAGE,
    ArtifactError,
    could_be_restored,
    files_to_save,
    prune,
)
from servo_heartbeat.state.manifest import StateOwner, triage_only_name
from servo_heartbeat.state.store import ArtifactOptions, ArtifactStore, DiskStore
from servo_heartbeat.system.secrets import Secrets
from servo_heartbeat.system.signals import Interrupted, exit_at_once, raise_on_signals


def main() -> NoReturn:
    """Run the step and exit. Any error becomes an annotation and exit code 2."""
    output = StepOutput(read_runner() or Runner(), read_secrets())
    log_to(logging.StreamHandler(sys.stdout), output.secrets)
    try:
        raise_on_signals()
        for key in filter(None, map(read_input, SECRET_INPUTS)):
            core.set_secret(key)
        inputs = read_inputs()
        status = _run_step(inputs, output)
        fail_on_refusal = inputs.fail_on_refusal
    except (Exception, Interrupted) as error:  # noqa: BLE001
        fail_on_refusal = True  # The outputs may not be set, so only the exit code can show this error.
        status = ExitStatus()
        status.refuse(as_refusal(error))
    output.report_refusal(status)
    exit_at_once(status.exit_code if fail_on_refusal else 0)


def _run_step(inputs: Inputs, output: StepOutput) -> ExitStatus:
    if inputs.mode is Mode.PUBLISH:
        return _run_publish_step(inputs, output)
    if inputs.mode in (Mode.FLEET_PLAN, Mode.FLEET_REPORT):
        from servo_heartbeat.action.fleet import run_fleet_step  # It loads rich, which a beat does not need.

        return run_fleet_step(inputs, output)
    return _run_beat_step(inputs, output)


def _run_beat_step(inputs: Inputs, output: StepOutput) -> Report:
    """Run a beat, save its state, and report it."""
    result, name, uploads = _run_beat(inputs, output.runner, output.secrets)
    saved_as = _save_state(result, name, inputs, uploads)
    set_beat_outputs(result, output, uploads.outputs)
    if not result.report.awaits_claim:  # After a pause, the second stage reports the whole beat.
        write_beat_summary(result, output, saved_as)
        annotate_beat(result.report, output)
    return result.report


def _run_beat(inputs: Inputs, runner: Runner, secrets: Secrets) -> tuple[BeatResult, str, Uploads]:
    """Run, resume or refuse the beat. Return its result, its state's artifact name, and the uploader."""
    name, target = inputs.artifact_name, _relative_target(inputs)
    try:
        environment = read_environment(secrets, **inputs.variables)
    except Refusal as refusal:
        # Nothing was restored, so this state must not be saved under the name that the next beat restores.
        result = refuse_beat(inputs.invocation, secrets, DiskStore(), refusal)
        return result, triage_only_name(name), uploads_for(runner, name, target)
    repository = environment.github.repository
    options = ArtifactOptions(
        name=name,
        subject=StateOwner(repository, target, hosts_workflow=runner.is_in(repository)),
        workspace=Path.cwd(),
        restores=inputs.restore_state,
        saves=inputs.upload_artifact,
    )
    store = ArtifactStore(options, runner, environment)
    uploads = uploads_for(runner, name, target, store.is_name_taken)
    store.upload_claim = uploads.claim
    if inputs.refusal:
        result = refuse_beat(inputs.invocation, secrets, store, inputs.refusal)
    elif runner.stage is CompositeStage.SECOND and (paused := _paused_report(inputs, secrets)):
        result = resume_beat(inputs.invocation, environment, store, paused)
    else:
        result = run_beat(inputs.invocation, environment, store)
    return result, store.artifact_name, uploads


def _paused_report(inputs: Inputs, secrets: Secrets) -> Report | None:
    """Return the report of a beat that paused in the composite action's first stage, if there is one."""
    report = TriageFolder(inputs.invocation.target, secrets).load(REPORT, Report)
    return report if report and report.awaits_claim else None


def _relative_target(inputs: Inputs) -> str:
    target, workspace = inputs.invocation.target.resolve(), Path.cwd()
    return str(target.relative_to(workspace)) if target.is_relative_to(workspace) else "."


def _save_state(result: BeatResult, name: str, inputs: Inputs, uploads: Uploads) -> str | None:
    """Save the triage folder as an artifact. Return the artifact's name, or None if it was not saved."""
    if not (inputs.upload_artifact and result.folder):
        return None
    notices = Notices(result.report.notices)
    prune(result.folder, result.findings)
    try:
        files = files_to_save(result.folder.path)
        if not could_be_restored(files):
            hint = "Narrow the watchers' `paths`, or keep other files out of .servo/triage."
            notices.add(
                NoticeCode.STATE_TOO_LARGE,
                f"The state {SIZE_LIMIT_MESSAGE}, so no beat will restore it. {hint}",
            )
        return uploads.save(name, files, inputs.retention_days)
    except ArtifactError as error:
        notices.add(NoticeCode.ARTIFACT_NOT_SAVED, f"The artifact was not saved: {error}")
        return None


def _run_publish_step(inputs: Inputs, output: StepOutput) -> PublishResult:
    invocation = inputs.invocation
    if inputs.refusal:
        result = PublishResult()
        result.refuse(inputs.refusal)
    else:
        result = run_publish(
            invocation.target, output.secrets, dry_run=invocation.dry_run, **inputs.variables
        )
    output.set_outputs(result, {})
    output.summarize(publish_summary(result))
    output.notify(result.notices)
    return result
