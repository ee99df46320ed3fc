"""The check of the watchers: each scans the base as in a beat, and nothing is saved."""

import logging

from servo_heartbeat.checkout.base import NoBase, find_base
from servo_heartbeat.checkout.site import Site
from servo_heartbeat.discover.grounds import SiteGrounds
from servo_heartbeat.doctor.patient import NO_BASE, Patient, Remark
from servo_heartbeat.oracle.contract import untracked_copies
from servo_heartbeat.records.clock import now
from servo_heartbeat.records.errands import blank_report
from servo_heartbeat.records.settings import Call, Verb
from servo_heartbeat.render.words import counted
from servo_heartbeat.watchers.cursor import Cursor
from servo_heartbeat.watchers.registry import load_watchers
from servo_heartbeat.watchers.sightings import told
from servo_heartbeat.watchers.survey import Survey, survey

log = logging.getLogger(__name__)


def watchers(patient: Patient) -> Remark:
    configured = load_watchers(patient.config.watchers)
    try:
        find_base(patient.target, None, None, blank_report())
    except NoBase:
        return NO_BASE
    call = Call(verb=Verb.DISCOVER, target=patient.target)
    log.info("Running the watchers")
    with Site(call, untracked_copies, patient.config, patient.environment, blank_report()) as site:
        grounds = SiteGrounds(site, None)
        surveys = {name: survey(it, Cursor(), {}, grounds, "", now()) for name, it in configured.items()}
    detail = " ".join(f"{name}: {_about(found)}" for name, found in surveys.items())
    if any(found.failures for found in surveys.values()):
        return Remark(detail, "Install the scanner with `setup`, or mend what it cannot read.")
    if not all(found.files_scanned for found in surveys.values()):
        return Remark(detail, "Check `paths` and the scanner's own settings: one watcher reads no file.")
    return Remark(detail)


def _about(found: Survey) -> str:
    if found.failures:
        return told(found.failures)
    return f"{counted(len(found.seen), 'finding')} in {counted(found.files_scanned, 'file')}."
