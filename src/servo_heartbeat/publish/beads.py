"""The Beads issue tracker, used through its command, `bd`."""

from pathlib import Path

import msgspec
from msgspec import Struct

from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.settings import Config
from servo_heartbeat.findings import SourceKind, SourceResult, digest, health_alert
from servo_heartbeat.github.markers import TicketMarker, read_marker
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.publish.trackers import (
    IssueTracker,
    SyncRequest,
    SyncResult,
    Ticket,
    TrackerError,
    sync_tracker,
)
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.system.clock import now, timestamp
from servo_heartbeat.system.process import ToolError, run_tool

_LABEL = "heartbeat"
_VARIABLE_PREFIXES = ("HOME", "PATH", "USER", "XDG_CONFIG_HOME", "BEADS_", "BD_", "DOLT_")  # passed to `bd`
_TIMEOUT_SECONDS = 60
_LOWEST_PRIORITY = 4  # In Beads, 0 is the most urgent. Heartbeat uses 4 to 1, and leaves 0 to people.
_ALERT_ID = digest("health", NoticeCode.TRACKER_DOWN, "beads")


class _Bead(Struct, frozen=True):
    """An issue, as `bd list --json` prints it."""

    id: str
    status: str
    description: str = ""


def emit_to_beads(
    inbox: Inbox, watcher: str, config: Config, environment: Environment, *, is_scan_complete: bool
) -> SyncResult:
    """Bring Beads up to date with one watcher's findings, and raise or resolve its health alert."""
    request = SyncRequest(
        findings=inbox.findings,
        may_file=lambda finding: finding.evidence.watcher == watcher,
        complete_watchers=frozenset([watcher] if is_scan_complete and not inbox.damage else []),
        beat_time=timestamp(now()),
        max_opened=config.publish.max_issues,
    )
    synced = sync_tracker(_BeadsTracker(inbox.folder.target, environment), request)
    alerts = []
    if synced.faults:
        title = "Beads cannot be kept up to date"
        detail = f"{synced.faults[0]} Nothing is lost: the next `watch emit --beads` catches up."
        alerts.append(health_alert(_ALERT_ID, NoticeCode.TRACKER_DOWN, title, detail))
    inbox.update(SourceResult(SourceKind.HEALTH, tuple(alerts), scope=frozenset([_ALERT_ID])))
    return synced


class _BeadsTracker(IssueTracker):
    """The Beads database of the target."""

    def __init__(self, target: Path, environment: Environment) -> None:
        self._target = target
        self._secrets = environment.secrets
        self._variables = {
            name: value
            for name, value in environment.variables.items()
            if name.startswith(_VARIABLE_PREFIXES)
        }

    def list_tickets(self) -> list[Ticket]:
        output = self._run_bd("list", "--all", "--limit=0", f"--label={_LABEL}")
        try:
            beads = msgspec.json.decode(output, type=list[_Bead] | None) or []
        except ValueError as error:
            raise TrackerError("`bd list --json` did not print a list of issues. Upgrade Beads.") from error
        return [
            Ticket(bead.id, marker, bead.description, bead.status != "closed")
            for bead in beads
            if (marker := read_marker(bead.description, TicketMarker))
        ]

    def create(self, title: str, body: str, priority: int) -> None:
        options = (f"--labels={_LABEL}", "--type=bug", f"--priority={_LOWEST_PRIORITY - priority}")
        self._run_bd("create", f"--title={title}", f"--description={body}", *options)

    def update(self, ticket: Ticket, body: str, *, is_open: bool) -> None:
        status = "open" if is_open else "closed"
        self._run_bd("update", ticket.key, f"--description={body}", f"--status={status}")

    def _run_bd(self, *arguments: str) -> bytes:
        redacted = map(self._secrets.redact, (*arguments, "--actor=heartbeat", "--json"))
        try:
            return run_tool(
                "bd", *redacted, variables=self._variables, timeout=_TIMEOUT_SECONDS, cwd=self._target
            )
        except ToolError as error:
            hint = "Check that `bd list` works in the target."
            raise TrackerError(f"`bd {arguments[0]}` failed: {one_line(str(error), 300)}. {hint}") from error
