"""The interface of an issue tracker, and the logic that keeps one in step with the watchers' findings."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from servo_heartbeat.findings import NOT_NEW, Finding, SourceKind, Status, digest
from servo_heartbeat.github.markers import TicketMarker, replace_marker
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.render import words
from servo_heartbeat.render.escape import code, published_text, without_references
from servo_heartbeat.render.markdown import bullets, page, section

TRACKER_ALERT = digest("health", NoticeCode.TRACKER_DOWN, "github")  # the alert's id, for GitHub's issues

_GONE = "**The scanner no longer reports this finding.** If it returns, heartbeat reopens this issue."
_MAX_FAULTS = 3  # After this many errors, the cause is probably the tracker and not a single ticket.


class Ticket(Struct, frozen=True):
    """An issue that heartbeat filed for a watcher's finding."""

    key: str  # the tracker's id for it
    marker: TicketMarker
    body: str
    is_open: bool


class TrackerError(Exception):
    """A tracker could not be read or written. The message gives the cause and the fix."""


class IssueTracker(Protocol):
    """An issue tracker. Every method raises TrackerError on failure."""

    def list_tickets(self) -> list[Ticket]:
        """Return every ticket that heartbeat has filed, open or closed."""

    def create(self, title: str, body: str, priority: int) -> None:
        """File a ticket. The priority is from 0 to 3, and 3 is the most urgent."""

    def update(self, ticket: Ticket, body: str, *, is_open: bool) -> None:
        """Set the body and the state in one write, so that the marker always agrees with the state."""


class SyncRequest(Struct, frozen=True, kw_only=True):
    """The findings that a tracker should show."""

    findings: Mapping[str, Finding]
    may_file: Callable[[Finding], bool]
    # The watchers whose scan was complete. Only their findings count as gone when they are missing.
    complete_watchers: frozenset[str]
    beat_time: str
    max_opened: int  # tickets that one beat may file or reopen


class SyncResult(Struct):
    """What `sync_tracker` did. `watch emit --beads` prints it as JSON."""

    filed: int = 0
    closed: int = 0
    reopened: int = 0
    waiting: int = 0  # left for a later beat
    faults: list[str] = field(default_factory=list)


def sync_tracker(tracker: IssueTracker, request: SyncRequest) -> SyncResult:
    """Close the tickets of findings that are gone, then file or reopen tickets for the current ones."""
    try:
        tickets = _newest_by_finding(tracker.list_tickets())
    except TrackerError as error:
        return SyncResult(faults=[str(error)])
    to_close, to_open = pending_changes(tickets.values(), request)
    markers = (ticket.marker for ticket in tickets.values())
    already_opened = sum(marker.beat == request.beat_time and not marker.gone for marker in markers)
    limit = max(0, request.max_opened - already_opened)
    synced = SyncResult(waiting=len(to_open[limit:]))
    writes = [partial(_close, tracker, ticket) for ticket in to_close]
    for finding in to_open[:limit]:
        writes.append(partial(_file_or_reopen, tracker, tickets.get(finding.finding_id), finding))
    for write in writes:
        try:
            write(request.beat_time, synced)
        except TrackerError as error:
            synced.faults.append(str(error))
            if len(synced.faults) == _MAX_FAULTS:
                break
    return synced


def pending_changes(tickets: Iterable[Ticket], request: SyncRequest) -> tuple[list[Ticket], list[Finding]]:
    """Return the tickets to close, and the findings to file or reopen with the most urgent first."""
    newest = _newest_by_finding(tickets)
    to_close = [ticket for ticket in newest.values() if _needs_closing(ticket.marker, request)]
    to_open = [
        finding
        for finding in _current_findings(request)
        if _needs_opening(newest.get(finding.finding_id), request)
    ]
    return to_close, to_open


def ticket_title(finding: Finding) -> str:
    return without_references(finding.title) or words.UNTITLED


def ticket_body(marker: TicketMarker, finding: Finding) -> str:
    evidence = finding.evidence
    facts = {
        "Location": f"{evidence.path}:{evidence.line}" if evidence.path and evidence.line else evidence.path,
        "Rule": evidence.rule,
        "Watcher": evidence.watcher,
        "Finding id": finding.finding_id,
    }
    fact_lines = [f"{name}: {code(without_references(fact, 300))}" for name, fact in facts.items() if fact]
    suggested_fix = [published_text(evidence.fix_sketch, 2000)] if evidence.fix_sketch else []
    return page(
        [
            marker.line(),
            published_text(finding.detail.strip() or finding.title, 2000),
            *bullets(fact_lines),
            *section("Suggested fix", suggested_fix),
            "---",
            "Heartbeat filed this issue, and closes it when the scanner no longer reports the finding.",
        ]
    )


def _newest_by_finding(tickets: Iterable[Ticket]) -> dict[str, Ticket]:
    return {ticket.marker.finding: ticket for ticket in tickets}


def _needs_closing(marker: TicketMarker, request: SyncRequest) -> bool:
    if marker.gone or marker.beat > request.beat_time:
        return False
    if finding := request.findings.get(marker.finding):
        return finding.status is Status.RESOLVED
    # A finding that was never attempted is removed from the inbox when it is gone.
    return marker.watcher in map(digest, request.complete_watchers)


def _current_findings(request: SyncRequest) -> list[Finding]:
    """Return the findings that should have an open ticket, the most urgent first."""
    current = (
        finding
        for finding in request.findings.values()
        if finding.source is SourceKind.WATCHER
        and finding.status not in (Status.RESOLVED, Status.SKIPPED)
        and finding.actionable_reason != NOT_NEW
        and request.may_file(finding)
    )
    return sorted(current, key=lambda finding: (-finding.priority, finding.discovered_at, finding.finding_id))


def _needs_opening(ticket: Ticket | None, request: SyncRequest) -> bool:
    """Return whether to file or reopen. A ticket that a person closed is not `gone`, and stays closed."""
    return ticket is None or (ticket.marker.gone and ticket.marker.beat <= request.beat_time)


def _close(tracker: IssueTracker, ticket: Ticket, beat_time: str, synced: SyncResult) -> None:
    """Close a ticket as `gone`. One that is already closed is marked too, so that it can be reopened."""
    marker = replace(ticket.marker, beat=beat_time, gone=True)
    tracker.update(ticket, replace_marker(ticket.body, marker, _GONE), is_open=False)
    if ticket.is_open:
        synced.closed += 1


def _file_or_reopen(
    tracker: IssueTracker, ticket: Ticket | None, finding: Finding, beat_time: str, synced: SyncResult
) -> None:
    marker = TicketMarker(finding.finding_id, digest(finding.evidence.watcher), beat_time)
    body = ticket_body(marker, finding)
    if ticket:
        tracker.update(ticket, body, is_open=True)
        synced.reopened += 1
    else:
        tracker.create(ticket_title(finding), body, finding.priority)
        synced.filed += 1
