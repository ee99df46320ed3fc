"""The checks of the repository, its files and the sandbox. None writes in the target."""

import os
import tempfile
from pathlib import Path

from servo_heartbeat.checkout.base import NoBase, find_base
from servo_heartbeat.config.document import CONFIG_PATH
from servo_heartbeat.config.load import load_config
from servo_heartbeat.doctor.patient import Patient, Remark
from servo_heartbeat.inbox.folder import TRIAGE, TriageFolder
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.oracle.contract import MANIFEST, check_manifest
from servo_heartbeat.records.errands import blank_report
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.render.words import counted, usd
from servo_heartbeat.system.git import Git
from servo_heartbeat.system.sandbox.choice import open_sandbox


def git(patient: Patient) -> Remark:
    if not Git(patient.target).ask("--version"):
        return Remark("Git is not installed, so nothing can be attempted.", "Install git.")
    report = blank_report()
    try:
        base = find_base(patient.target, None, None, report)
    except NoBase as lack:
        return Remark(f"Nothing can be attempted: {lack}.", "Commit the project on its default branch.")
    return Remark(report.notices[0].text if report.notices else f"The base is {base.commit[:12]}.")


def config(patient: Patient) -> Remark:
    limits = load_config(patient.target, {}, patient.environment).budget
    source = CONFIG_PATH if (patient.target / CONFIG_PATH).exists() else "The defaults"
    return Remark(
        f"{source}: at most {usd(limits.cost_ceiling)} a beat and {usd(limits.daily_ceiling)} a day."
    )


def sandbox(patient: Patient) -> Remark:
    report = blank_report()
    with tempfile.TemporaryDirectory(prefix="heartbeat-") as folder:
        scratch = Path(folder).resolve()
        scratch.chmod(0o711)
        with open_sandbox(patient.config, patient.environment, [patient.target], scratch, report) as opened:
            if opened.isolates:
                return Remark("The agent, setup and the oracle are isolated.")
    return Remark(report.notices[0].text, "It takes a working bubblewrap, and `sandbox: auto` in the config.")


def manifest(patient: Patient) -> Remark:
    check_manifest(patient.target)
    return Remark(f"{MANIFEST} is in place.")


def inbox(patient: Patient) -> Remark:
    folder = TriageFolder(patient.target, patient.environment.secrets)
    nearest = Path(os.path.realpath(next(filter(os.path.lexists, (folder.path, *folder.path.parents)))))
    if not (nearest.is_relative_to(folder.target) and nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise Refusal(Reason.TRIAGE_DIR_UNWRITABLE, f"{TRIAGE} cannot be written")
    opened = Inbox(folder)
    if opened.damage:
        return Remark(opened.damage, "The next beat does that.")
    return Remark(f"It holds {counted(len(opened.findings), 'finding')}.")
