"""What heartbeat needs of an issue tracker."""

from typing import Protocol

from msgspec import Struct

from servo_heartbeat.records.findings import TRACKER_DOWN, digest
from servo_heartbeat.records.markers import TicketMarker

TRACKER_ALERT = digest("health", TRACKER_DOWN, "github")  # the alert's id, for GitHub's issues


class Ticket(Struct, frozen=True):
    key: str  # the tracker's own
    marker: TicketMarker
    body: str
    is_open: bool


class TrackerError(Exception):
    """Its text is the cause and the mend."""


class Tracker(Protocol):
    """Every method raises TrackerError."""

    def tickets(self) -> list[Ticket]:
        """All that heartbeat has filed, open or closed."""

    def file(self, title: str, body: str, priority: int) -> None:
        """The priority runs from 0 to 3, the most pressing."""

    def amend(self, ticket: Ticket, body: str, *, is_open: bool) -> None:
        """Both at once, so that a kill never leaves a marker that disagrees with the state."""
