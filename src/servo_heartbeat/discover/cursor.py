"""How far the issues have been read. It holds only for the very inbox that it was saved after."""

from msgspec import Struct, field

from servo_heartbeat.github.listing import Place
from servo_heartbeat.github.replies import Issue, Moment
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.records.encoding import to_json
from servo_heartbeat.records.findings import Finding, Proposal, Source, Status, digest

CURSOR = "issues.json"


class Sweep(Struct):
    """A read of all open issues, which may take many beats."""

    unseen: set[int] = field(default_factory=set)  # thought to be open, and not listed since it began
    place: Place | None = Place()  # None after the last page
    began: Moment | None = None  # the last change before it, by GitHub's clock
    has_followed_links: bool = False
    has_seen_disorder: bool = False  # in a list of changes, so the server ignores `sort`
    is_wary: bool = False  # of pages that shift both ways

    @property
    def is_over(self) -> bool:
        """A page that a link led to may have shifted, so each unseen issue is then asked after."""
        return self.place is None and not (self.unseen and self.has_followed_links)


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
    proposals: tuple[Proposal, ...] | None = None  # as last read; None where one may have changed since

    def start_over(self) -> None:
        self.is_whole, self.newest, self.proposals = False, None, None
        self.sweep = Sweep(set(self.open))

    def end_sweep(self) -> None:
        for number in list(self.sweep.unseen):
            self.note_gone(number)
        self.sweep = Sweep(set(self.open))

    def is_news(self, issue: Issue) -> bool:
        changed_at = int(issue.updated_at.timestamp()) if issue.state == "open" else None
        is_later = self.newest is not None and issue.updated_at > self.newest
        return self.open.get(issue.number) != changed_at or (changed_at is None and is_later)

    def note(self, issue: Issue) -> None:
        if issue.state == "open":
            self.open[issue.number] = int(issue.updated_at.timestamp())
            self.sweep.unseen.discard(issue.number)
        else:
            self.note_gone(issue.number)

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
