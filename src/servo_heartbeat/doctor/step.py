"""Runs every check, whatever came of the ones before it."""

from pathlib import Path

from servo_heartbeat.config.load import load_config
from servo_heartbeat.doctor import accounts, scanners, trial, workspace
from servo_heartbeat.doctor.patient import Patient
from servo_heartbeat.records.errands import Checkup, Diagnosis, Grade
from servo_heartbeat.records.refusals import Refusal
from servo_heartbeat.records.settings import Config, Environment

# The config is the first that can fail, as what fails after it may only lack its settings.
_CHECKS = (
    workspace.git,
    workspace.config,
    accounts.token,
    accounts.key,
    accounts.agent,
    workspace.sandbox,
    workspace.inbox,
    workspace.manifest,
    trial.oracle,
)


def check_up(target: Path, environment: Environment) -> Checkup:
    patient = Patient(target, _config(target, environment), environment)
    checks: list[Diagnosis] = []
    checkup = Checkup(checks=checks)
    for check in (*_CHECKS, scanners.watchers) if patient.config.watchers else _CHECKS:
        try:
            remark = check(patient)
        except Refusal as refusal:
            checkup.refuse(refusal)
            what, _, output = refusal.what.partition("\n")
            checks.append(
                Diagnosis(check.__name__, Grade.FAILED, what, refusal.recovery, refusal.reason, output)
            )
        else:
            grade = Grade.WARNING if remark.mend else Grade.OK
            checks.append(Diagnosis(check.__name__, grade, remark.detail, remark.mend, output=remark.output))
    return checkup


def _config(target: Path, environment: Environment) -> Config:
    try:
        return load_config(target, {}, environment)
    except Refusal:  # Its own check tells why.
        return Config()
