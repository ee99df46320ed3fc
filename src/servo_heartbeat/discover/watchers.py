"""Each watcher's cycle: survey the base, reconcile into the inbox, advance the cursor."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from servo_heartbeat.checkout.site import Site
from servo_heartbeat.discover.grounds import SiteGrounds
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.oracle.contract import oracle_text
from servo_heartbeat.proof.hiding import own_files
from servo_heartbeat.proof.rules.charter import Charter
from servo_heartbeat.proof.rules.judge import check_judge
from servo_heartbeat.proof.rules.layouts import is_test_path
from servo_heartbeat.records.clock import now, stamp
from servo_heartbeat.records.encoding import to_json
from servo_heartbeat.records.findings import Finding, Health, Reading, Sighting, Source, digest
from servo_heartbeat.records.patches import Blob, Change, Mode
from servo_heartbeat.records.report import Report
from servo_heartbeat.records.secrets import Secrets
from servo_heartbeat.records.settings import Config
from servo_heartbeat.records.watching import Cycle
from servo_heartbeat.system.files import remove_tree
from servo_heartbeat.system.git import Git
from servo_heartbeat.watchers import sightings
from servo_heartbeat.watchers.cursor import CYCLES, FOLDER, Advice, Cursor, file_of
from servo_heartbeat.watchers.registry import load_watchers
from servo_heartbeat.watchers.survey import Survey, survey
from servo_heartbeat.watchers.watcher import Watcher

_CYCLES_KEPT = 30
_FAILURES_KEPT = 50
_SOME_FILE = Blob(Mode.FILE, b"")


def run_watchers(
    inbox: Inbox, site: Site, default_branch: str | None, config: Config, report: Report
) -> None:
    watchers, grounds = load_watchers(config.watchers), SiteGrounds(site, default_branch)
    _retire_all_but(watchers, inbox)
    patrols = (Patrol(watcher, inbox, grounds, config) for watcher in watchers.values())
    cycles = [patrol.emit(patrol.survey(), report.run_id, {}) for patrol in patrols]
    if troubled := [cycle for cycle in cycles if cycle.scan_failures]:
        is_blind = all(cycle.scan_failures and cycle.scan_failures[0].path is None for cycle in cycles)
        report.sources[Source.WATCHER] = Health.SKIPPED if is_blind else Health.PARTIAL
        causes = (f"{cycle.watcher}: {sightings.told(cycle.scan_failures[:1])}" for cycle in troubled)
        report.source_causes[Source.WATCHER] = " ".join(causes)
    elif cycles:
        report.sources[Source.WATCHER] = Health.OK


def findings_of(watcher: str, inbox: Inbox) -> dict[str, Finding]:
    return {
        finding_id: finding
        for finding_id, finding in inbox.findings.items()
        if finding.source is Source.WATCHER and finding.evidence.watcher == watcher
    }


class Patrol:
    """One watcher on one inbox."""

    def __init__(self, watcher: Watcher, inbox: Inbox, grounds: SiteGrounds, config: Config) -> None:
        self._watcher, self._inbox, self._grounds, self._protect = watcher, inbox, grounds, config.protect
        self._cursor = inbox.folder.load(file_of(watcher.name), Cursor) or Cursor()
        self._settings = digest(watcher.settings, config.setup, config.protect)

    def survey(self) -> Survey:
        findings = findings_of(self._watcher.name, self._inbox)
        return survey(self._watcher, self._cursor, findings, self._grounds, self._settings, now())

    def sightings(self, found: Survey, finding_ids: Collection[str]) -> list[Sighting]:
        if not finding_ids:
            return []
        watcher, tree, charter = self._watcher, self._grounds.tree(), self._charter()
        paths = {path for it in finding_ids if (path := found.seen[it].hit.path)} & tree.files
        edits = tuple(Change(charter.prefix + path, _SOME_FILE, _SOME_FILE) for path in paths)
        judge = {it.path.removeprefix(charter.prefix) for it in check_judge(edits, charter)}
        judge |= own_files(watcher)
        tests = {path for path in paths if is_test_path(charter.prefix + path, charter)}

        def sighted(finding_id: str) -> Sighting:
            hit = (marked := found.seen[finding_id]).hit
            is_assertion = hit.rule in watcher.pack.assertion_rules and hit.path in tests
            obstacle = sightings.obstacle(hit, tree.files, is_in_the_judge=is_assertion or hit.path in judge)
            return sightings.sighting(finding_id, marked, watcher, obstacle)

        return list(map(sighted, finding_ids))

    def emit(self, found: Survey, run_id: str, advice: Mapping[str, Advice]) -> Cycle:
        name, inbox = self._watcher.name, self._inbox
        cursor = replace(found.cursor, advice={**found.cursor.advice, **advice})
        gone = frozenset(findings_of(name, inbox).keys() - cursor.marks.keys())
        inbox.take_in(Reading(Source.WATCHER, tuple(self.sightings(found, found.seen)), scope=gone))
        self._carry_over(found, cursor)
        alerts = (sightings.alert(name, found.failures),) if found.failures else ()
        inbox.take_in(Reading(Source.HEALTH, alerts, scope=frozenset({sightings.alert_id(name)})))
        inbox.save_changes()  # First: a cursor that is ahead of the inbox would pass over what is missing.
        if cursor != self._cursor:
            inbox.folder.write(file_of(name), to_json(cursor))
        return self._record(found, run_id)

    def _carry_over(self, found: Survey, cursor: Cursor) -> None:
        """What the cursor knows of a finding and no sighting tells: its advice, and where its file went."""
        for finding_id, finding in findings_of(self._watcher.name, self._inbox).items():
            mark = cursor.marks.get(finding_id)
            if mark and mark.path != (finding.evidence.path or ""):
                finding = replace(finding, evidence=replace(finding.evidence, path=mark.path))
            if finding_id in found.unwatched:
                finding = sightings.unwatched(finding)
            if advice := cursor.advice.get(finding_id):
                finding = sightings.advised(finding, advice)
            self._inbox.put(finding)

    def _record(self, found: Survey, run_id: str) -> Cycle:
        folder, name = self._inbox.folder, self._watcher.name
        cycle = Cycle(
            run_id=run_id,
            watcher=name,
            at=stamp(now()),
            head_commit=found.head_commit,
            mode=found.mode,
            files_scanned=found.files_scanned,
            new=len(found.new),
            closed=len(found.closed),
            reopened=len(found.reopened),
            open=len(found.cursor.marks),
            scan_failures=tuple(found.failures[:_FAILURES_KEPT]),
        )
        earlier = folder.load(file_of(name, CYCLES), list[Cycle]) or []
        folder.save(file_of(name, CYCLES), [*earlier, cycle][-_CYCLES_KEPT:])
        return cycle

    def _charter(self) -> Charter:
        target, tree = self._inbox.folder.target, self._grounds.tree()
        prefix = self._grounds.workshop.base.prefix
        oracle = oracle_text(target, Git(target), tree.commit, prefix)
        tracked = frozenset(prefix + path for path in tree.files)
        return Charter(self._protect, prefix, oracle, tracked, Secrets())


def _retire_all_but(names: Collection[str], inbox: Inbox) -> None:
    """A watcher that left the config takes its findings, its alert and its folder with it."""
    watched = (it for it in inbox.findings.values() if it.evidence.watcher)
    orphans = [finding for finding in watched if finding.evidence.watcher not in names]
    for source in {finding.source for finding in orphans}:
        inbox.take_in(Reading(source, scope=frozenset(finding.finding_id for finding in orphans)))
    state = inbox.folder.path / FOLDER
    for folder in () if state.is_symlink() else state.glob("*"):
        if folder.name not in names:
            remove_tree(folder)
