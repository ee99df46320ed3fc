"""Reads every source side by side. One that fails costs only itself."""

import logging
import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from msgspec.structs import replace

from servo_heartbeat.checkout.site import Site
from servo_heartbeat.discover.ci import read_ci
from servo_heartbeat.discover.commits import read_commits
from servo_heartbeat.discover.cursor import Cursor, load_cursor, save_cursor
from servo_heartbeat.discover.issues import Terms, read_issues
from servo_heartbeat.discover.pulls import heed_pull_requests
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.trails import Trails
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.records.findings import Discovery, Health, Reading, Source
from servo_heartbeat.records.report import Report
from servo_heartbeat.records.secrets import Secrets
from servo_heartbeat.records.settings import Config, Environment
from servo_heartbeat.system.files import decode, read_plain_file
from servo_heartbeat.trackers.protocol import TRACKER_ALERT

log = logging.getLogger(__name__)

TRAILS = "runs.json"

_NOT_ON_GITHUB = "The target has no `origin` remote on GitHub, and GITHUB_REPOSITORY is not set."
_USES_HEARTBEAT = re.compile(r"""^[\s-]*uses:\s*["']?servo/heartbeat[/@]""", re.MULTILINE)
_MAX_WORKFLOW_BYTES = 2**20


def discover(
    inbox: Inbox, github: GitHub | None, config: Config, environment: Environment, site: Site, report: Report
) -> Discovery:
    log.info("Reading CI runs, issues and commits")
    if not github:
        readings = [*_skipped(_NOT_ON_GITHUB), read_commits(inbox.folder.target)]
        _take_in(readings, inbox, environment.secrets, report)
        _watch(inbox, site, None, config, report)
        return Discovery()
    terms = Terms(config.issues, environment.critical_labels, config.publish.identity)
    subject = terms.digest_at(github.access)
    cursor, trails = load_cursor(inbox, subject), inbox.folder.load(TRAILS, Trails) or Trails()
    readings, discovery = _read(inbox, github, terms, cursor, trails, environment)
    _take_in(readings, inbox, environment.secrets, report)
    save_cursor(cursor, inbox, subject)  # now, as the beat's deadline may come while a watcher runs
    inbox.folder.save(TRAILS, trails)
    _watch(inbox, site, discovery.default_branch, config, report)
    remembered = cursor.proposals
    discovery = heed_pull_requests(inbox, github, config.publish, cursor, discovery, report)
    if cursor.proposals != remembered:
        save_cursor(cursor, inbox, subject)
    if config.publish.issues or TRACKER_ALERT in inbox.findings:
        from servo_heartbeat.trackers.backlog import check_tracker  # Most beats have no tracker.

        check_tracker(inbox, github, config.publish, report)
    return discovery


def survey(inbox: Inbox, github: GitHub | None, environment: Environment) -> Discovery:
    """For a dispatch that no discovery came before: what CI says, with the inbox left as it is."""
    is_own = partial(_is_own, inbox, environment)
    return read_ci(github, inbox.findings, is_own, Trails())[1] if github else Discovery()


def _read(
    inbox: Inbox, github: GitHub, terms: Terms, cursor: Cursor, trails: Trails, environment: Environment
) -> tuple[list[Reading], Discovery]:
    pool = ThreadPoolExecutor()
    try:
        ci = pool.submit(read_ci, github, inbox.findings, partial(_is_own, inbox, environment), trails)
        issues = pool.submit(
            read_issues, github, terms, inbox.findings, cursor, partial(_can_spare, github, ci)
        )
        commits = read_commits(inbox.folder.target)
        runs, discovery = ci.result()
        return [runs, issues.result(), commits], discovery
    finally:
        pool.shutdown(wait=False)  # A signal does not wait for a slow reply.


def _can_spare(github: GitHub, ci: Future[tuple[Reading, Discovery]]) -> bool:
    wait([ci])  # Its requests cannot be put off, so they come first.
    return github.has_spare_request()


def _watch(inbox: Inbox, site: Site, default_branch: str | None, config: Config, report: Report) -> None:
    if config.watchers or any(finding.evidence.watcher for finding in inbox.findings.values()):
        from servo_heartbeat.discover.watchers import run_watchers  # Most beats have none.

        run_watchers(inbox, site, default_branch, config, report)


def _take_in(readings: list[Reading], inbox: Inbox, secrets: Secrets, report: Report) -> None:
    for reading in readings:
        inbox.take_in(_redacted(reading, secrets))
        report.sources[reading.source] = reading.health
        if reading.cause:
            report.source_causes[reading.source] = reading.cause


def _redacted(reading: Reading, secrets: Secrets) -> Reading:
    """On the way in, before a page cuts or wraps a title and so leaves half of a secret."""
    sightings = (
        replace(it, title=secrets.redact(it.title), detail=secrets.redact(it.detail))
        for it in reading.sightings
    )
    return replace(reading, sightings=tuple(sightings))


def _skipped(cause: str) -> Iterator[Reading]:
    return (Reading(source, health=Health.SKIPPED, cause=cause) for source in (Source.CI, Source.ISSUE))


def _is_own(inbox: Inbox, environment: Environment, workflow_path: str) -> bool:
    """A beat that was refused must not become a finding for the next to pay for."""
    runner = environment.runner
    if runner and runner.workflow_path == workflow_path and runner.is_in(environment.github.repository):
        return True
    workflow = read_plain_file(inbox.folder.target / workflow_path, _MAX_WORKFLOW_BYTES)
    return bool(workflow and _USES_HEARTBEAT.search(decode(workflow)))
