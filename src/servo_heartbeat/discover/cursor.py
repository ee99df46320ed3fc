"""How far the issues have been read. It holds only for the very inbox that it was saved after."""

from datetime import datetime

from msgspec import Struct, field

from servo_heartbeat.github.listing import Place
from servo_heartbeat.github.replies import Moment
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.records.encoding import to_json
from servo_heartbeat.records.findings import Finding, Source, Status, digest

CURSOR = "issues.json"


class Sweep(Struct):
    """A read of all open issues, which may take many beats."""

    unseen: set[int] = field(default_factory=set)  # thought to be open, and not listed since it began
    place: Place | None = Place()  # None after the last page
    may_have_skipped: bool = False


class Unchecked(Struct, frozen=True):
    """An issue that waits for a check of its author's permission."""

    login: str
    trust_basis: str


class Cursor(Struct):
    tie: str = ""
    is_whole: bool = False
    newest: Moment | None = None  # the last change that was read, by GitHub's clock
    # When each changed, in seconds. Pull requests are in it, as they are in GitHub's count.
    open: dict[int, int] = field(default_factory=dict)
    sweep: Sweep = field(default_factory=Sweep)
    unchecked: dict[int, Unchecked] = field(default_factory=dict)

    def start_over(self) -> None:
        self.is_whole, self.newest, self.sweep = False, None, Sweep(set(self.open))

    def note_open(self, number: int, changed_at: datetime) -> None:
        self.open[number] = int(changed_at.timestamp())
        self.sweep.unseen.discard(number)

    def note_gone(self, number: int) -> None:
        self.open.pop(number, None)
        self.unchecked.pop(number, None)
        self.sweep.unseen.discard(number)


def load_cursor(inbox: Inbox, terms: str) -> Cursor:
    """`terms` stands for the repository, and for every setting that an issue is judged by."""
    cursor = inbox.folder.load(CURSOR, Cursor)
    if cursor and cursor.tie == _tie(inbox, terms):
        return cursor
    numbers = (it.evidence.issue_number for it in _issues_in(inbox) if it.status is not Status.RESOLVED)
    cursor = Cursor(open=dict.fromkeys(filter(None, numbers), 0))
    cursor.start_over()
    return cursor


def save_cursor(cursor: Cursor, inbox: Inbox, terms: str) -> None:
    inbox.save_changes()
    cursor.tie = _tie(inbox, terms)
    inbox.folder.write(CURSOR, to_json(cursor) + b"\n")


def _tie(inbox: Inbox, terms: str) -> str:
    """Only discovery changes these. servo writes no digest."""
    marks = (f"{it.finding_id}{it.last_seen_at}{it.evidence_digest is None}" for it in _issues_in(inbox))
    return digest(terms, *marks)


def _issues_in(inbox: Inbox) -> list[Finding]:
    return [finding for finding in inbox.findings.values() if finding.source is Source.ISSUE]
