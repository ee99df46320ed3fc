"""GitHub's issues as a tracker."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.outbox import Outbox
from servo_heartbeat.github.replies import Issue
from servo_heartbeat.records.markers import TicketMarker, marker_in
from servo_heartbeat.trackers.protocol import Ticket, Tracker, TrackerError


class GitHubIssues(Tracker):
    def __init__(self, own_issues: Iterable[Issue], outbox: Outbox) -> None:
        self._issues, self._outbox = {str(issue.number): issue for issue in own_issues}, outbox

    def tickets(self) -> list[Ticket]:
        return [
            Ticket(key, marker, issue.body or "", issue.state == "open")
            for key, issue in self._issues.items()
            if (marker := marker_in(issue.body, TicketMarker))
        ]

    def file(self, title: str, body: str, priority: int) -> None:
        with _as_tracker_error():
            self._outbox.open_issue(title, body)

    def amend(self, ticket: Ticket, body: str, *, is_open: bool) -> None:
        with _as_tracker_error():
            self._outbox.amend(self._issues[ticket.key], body, is_open=is_open)


@contextmanager
def _as_tracker_error() -> Iterator[None]:
    try:
        yield
    except GitHubError as error:
        raise TrackerError(str(error)) from error
