"""GitHub's issues as a tracker, and the health alert for when they fall behind the inbox."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec import Struct, field

from servo_heartbeat.config.settings import PublishSettings, settings_text
from servo_heartbeat.findings import Finding, SourceKind, SourceResult, digest, health_alert
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError, LimitReached
from servo_heartbeat.github.markers import Marker, TicketMarker, read_marker
from servo_heartbeat.github.models import Issue
from servo_heartbeat.github.pulls import Identity
from servo_heartbeat.github.transport import QuotaShare
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.publish.trackers import (
    TRACKER_ALERT,
    IssueTracker,
    SyncRequest,
    Ticket,
    TrackerError,
    pending_changes,
)
from servo_heartbeat.publish.writer import GitHubWriter
from servo_heartbeat.render.words import plural

ISSUES_ARE_OFF = "The repository has issues turned off. Turn them on in its settings."
_SENSITIVE_DOMAINS = ("security", "dependencies")
_BACKLOG_FILE = "tracker.json"


class _Backlog(Struct, frozen=True):
    """The findings whose issues a beat left for `publish` to file, close or reopen."""

    beat_time: str = field(default="", name="beat")
    findings: frozenset[str] = frozenset()
    # If nothing was left: a digest of the settings and of the watchers' findings.
    synced_digest: str | None = field(default=None, name="in_step_with")


class GitHubTracker(IssueTracker):
    """The repository's issues. They have no priority."""

    def __init__(self, own_issues: Iterable[Issue], writer: GitHubWriter) -> None:
        self._issues = {str(issue.number): issue for issue in own_issues}
        self._writer = writer

    def list_tickets(self) -> list[Ticket]:
        return _as_tickets(self._issues.values())

    def create(self, title: str, body: str, priority: int) -> None:
        with _as_tracker_error():
            self._writer.open_issue(title, body)

    def update(self, ticket: Ticket, body: str, *, is_open: bool) -> None:
        with _as_tracker_error():
            self._writer.edit(self._issues[ticket.key], body, is_open=is_open)


def list_own_issues(github: GitHub, identity: Identity) -> list[Issue]:
    """Return the issues that heartbeat opened, oldest first."""
    listed = (issue for login in identity.logins for issue in github.issues_by(login))
    by_number = {issue.number: issue for issue in listed if identity.marker_of(issue, Marker)}
    return [by_number[number] for number in sorted(by_number)]


def may_disclose(finding: Finding, settings: PublishSettings, github: GitHub) -> bool:
    """Return whether an issue may describe the finding. By default, security findings are not made public."""
    is_sensitive = (finding.evidence.domain or "").casefold() in _SENSITIVE_DOMAINS
    return not is_sensitive or settings.public_security_issues or github.repository().private


def check_tracker(
    inbox: Inbox, github: GitHub, settings: PublishSettings, beat_time: str, *, dry_run: bool
) -> None:
    """Raise or resolve the alert that GitHub's issues have fallen behind the inbox.

    A beat does this, because `publish` saves no state.
    """
    if not (settings.issues or TRACKER_ALERT in inbox.findings):
        return
    github = github.limited(QuotaShare.ISSUES)
    try:
        cause = _why_behind(inbox, github, settings, beat_time, dry_run) if settings.issues else None
    except LimitReached:
        return  # The beat reached its own limit, which does not mean that the tracker is down.
    except GitHubError as error:
        cause = str(error)
    detail = f"{cause} Nothing is lost: the next `publish` catches up."
    alert = health_alert(
        TRACKER_ALERT, NoticeCode.TRACKER_DOWN, "GitHub's issues cannot be kept up to date", detail
    )
    inbox.update(SourceResult(SourceKind.HEALTH, (alert,) if cause else (), scope=frozenset([TRACKER_ALERT])))


def _why_behind(
    inbox: Inbox, github: GitHub, settings: PublishSettings, beat_time: str, dry_run: bool
) -> str | None:
    """Return why the issues are behind the inbox, or None if they are not. Save this beat's backlog."""
    if not github.repository().has_issues:
        return ISSUES_ARE_OFF
    previous = inbox.folder.load(_BACKLOG_FILE, _Backlog) or _Backlog()
    watched = (finding for finding in inbox.findings.values() if finding.source is SourceKind.WATCHER)
    statuses = (f"{finding.finding_id}{finding.status}" for finding in watched)
    current_digest = digest(settings_text(settings), *statuses)
    if current_digest == previous.synced_digest:
        return None  # Listing the issues can take more requests than an idle beat may make.
    tickets = _as_tickets(list_own_issues(github, Identity(github, settings.identity)))
    request = SyncRequest(
        findings=inbox.findings,
        may_file=lambda finding: may_disclose(finding, settings, github),
        complete_watchers=frozenset(),
        beat_time=beat_time,
        max_opened=settings.max_issues,
    )
    to_close, to_open = pending_changes(tickets, request)
    waiting = {ticket.marker.finding for ticket in to_close} | {finding.finding_id for finding in to_open}
    if not dry_run:
        backlog = _Backlog(beat_time, frozenset(waiting), None if waiting else current_digest)
        inbox.folder.save(_BACKLOG_FILE, backlog)
    # A working `publish` writes at least one issue, however many are held back by `max_issues`.
    still_waiting = waiting & previous.findings
    if still_waiting and all(ticket.marker.beat < previous.beat_time for ticket in tickets):
        return (
            f"No issue was written for the {plural(len(still_waiting), 'finding')} that the last beat left. "
            "Check that `publish` runs, and see its summary for errors from GitHub."
        )
    return None


def _as_tickets(own_issues: Iterable[Issue]) -> list[Ticket]:
    return [
        Ticket(str(issue.number), marker, issue.body or "", issue.state == "open")
        for issue in own_issues
        if (marker := read_marker(issue.body, TicketMarker))
    ]


@contextmanager
def _as_tracker_error() -> Iterator[None]:
    try:
        yield
    except GitHubError as error:
        raise TrackerError(str(error)) from error
