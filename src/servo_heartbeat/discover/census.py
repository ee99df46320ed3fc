"""Keeps a cursor's set of open issues true, in few requests. docs/inbox.md has the rules."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from servo_heartbeat.discover.cursor import Cursor, Sweep
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.confirmation import has_moved
from servo_heartbeat.github.errors import CutShort, GitHubError, NotFound, TooLarge, Unprocessable
from servo_heartbeat.github.listing import SECOND, Place, ignores, query_for, read_at
from servo_heartbeat.github.replies import Issue
from servo_heartbeat.github.transport import ENDLESS

ONE_PAGE = 100
MAX_CHANGE_PAGES = 50
_OVERLAP = timedelta(minutes=5)  # A change can be listed later than its time says.


class Census:
    def __init__(self, github: GitHub, cursor: Cursor, on_open: Callable[[Issue], None]) -> None:
        """The cursor moves past an issue only after `on_open` has had it."""
        self._github, self._cursor, self._on_open = github, cursor, on_open
        self._visited: set[Place] = set()
        self._lists_changes = True  # until the server is seen to ignore `since`

    def take(self) -> None:
        """Raises GitHubError unless the set is known to be whole."""
        cursor = self._cursor
        if cursor.is_whole:
            if len(cursor.open) > ONE_PAGE and self._changes_explain_the_count():
                with suppress(GitHubError):  # The set is whole without this.
                    self._sweep_on()  # the backstop, for what neither a time nor the count shows
                return
            cursor.start_over()
        elif cursor.newest:
            self._read_changes(cursor.newest)
        while not cursor.is_whole:
            self._finish_sweep()

    def _finish_sweep(self) -> None:
        cursor, sweep = self._cursor, self._cursor.sweep
        self._visited.clear()
        while not self._sweep_on():
            pass
        cursor.is_whole = True
        # A change can move an issue to a page that was read.
        if sweep.may_have_skipped and cursor.newest and self._lists_changes:
            self._read_changes(cursor.newest)

    def _changes_explain_the_count(self) -> bool:
        """A deleted or transferred issue is in no list. Only the count misses it."""
        cursor = self._cursor
        # The first count is from the start of the beat, so it may only be out of date.
        for repository in (self._github.repository, self._github.repository_now):
            if not (cursor.newest and self._read_changes(cursor.newest)):
                return False
            with suppress(GitHubError):
                if repository().open_issues_count == len(cursor.open):
                    return True
        return False

    def _read_changes(self, newest: datetime) -> bool:
        """False where they cannot be listed. Newest first, a change meanwhile pushes none out of sight."""
        since, latest, pages = newest - _OVERLAP, newest, 0
        query: str | None = query_for("all", "desc", since)
        try:
            while query and pages < MAX_CHANGE_PAGES:
                issues, query = self._github.issue_page(query)
                pages += 1
                if ignores(since, issues):
                    self._lists_changes = False
                    return False
                if query and since < newest and not any(map(self._is_news, issues)):
                    # The overlap holds a change in bulk, which every beat would read again.
                    query = query_for("all", "desc", since := newest + SECOND)
                self._note(issues)
                latest = max([latest, *(issue.updated_at for issue in issues)])
        except CutShort:
            if pages <= 1:
                raise
        if query:  # This list cannot be taken up again, and a sweep can.
            self._cursor.start_over()
            return False
        self._cursor.newest = latest
        return True

    def _sweep_on(self) -> bool:
        """Takes one step, and says whether the sweep is over."""
        cursor, sweep = self._cursor, self._cursor.sweep
        if sweep.place:
            self._read_page(sweep, sweep.place)
        elif sweep.unseen:
            self._ask_after(next(iter(sweep.unseen)))
        if sweep.place or (sweep.unseen and sweep.may_have_skipped):
            return False
        for number in list(sweep.unseen):
            cursor.note_gone(number)
        cursor.sweep = Sweep(set(cursor.open))
        return True

    def _read_page(self, sweep: Sweep, place: Place) -> None:
        try:
            if place in self._visited:
                raise TooLarge(ENDLESS)
            self._visited.add(place)
            issues, following = read_at(self._github, place)
        except (TooLarge, Unprocessable):  # It would fail at this place on every beat.
            self._cursor.sweep = Sweep(set(self._cursor.open))
            raise
        self._note(issues)
        if following and not self._cursor.newest:
            newest, _ = self._github.issue_page(query_for("all", "desc", per_page=1))
            self._cursor.newest = max((issue.updated_at for issue in newest + issues), default=None)
        sweep.place = following
        sweep.may_have_skipped |= place.seam is not None

    def _ask_after(self, number: int) -> None:
        home = self._github.repository().full_name
        try:
            issue = self._github.issue(number)
        except NotFound:
            return self._cursor.note_gone(number)
        return self._cursor.note_gone(number) if has_moved(issue, number, home) else self._note([issue])

    def _is_news(self, issue: Issue) -> bool:
        changed_at = int(issue.updated_at.timestamp()) if issue.state == "open" else None
        return self._cursor.open.get(issue.number) != changed_at

    def _note(self, issues: list[Issue]) -> None:
        for issue in issues:
            if issue.state == "open":
                self._on_open(issue)
                self._cursor.note_open(issue.number, issue.updated_at)
            else:
                self._cursor.note_gone(issue.number)
