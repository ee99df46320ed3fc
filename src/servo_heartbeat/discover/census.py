"""Keeps a cursor's set of open issues true, in few requests. docs/inbox.md has the rules."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import pairwise

from servo_heartbeat.discover.cursor import Cursor, Sweep
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.confirmation import has_moved
from servo_heartbeat.github.errors import CutShort, GitHubError, NotFound, TooLarge, Unprocessable
from servo_heartbeat.github.listing import (
    OVERLAP,
    SECOND,
    Place,
    head,
    ignores,
    query_for,
    read_at,
    read_warily_at,
)
from servo_heartbeat.github.replies import Issue
from servo_heartbeat.github.transport import ENDLESS

ONE_PAGE = 100
MAX_CHANGE_PAGES = 50


class Census:
    def __init__(self, github: GitHub, cursor: Cursor, on_listed: Callable[[Issue], None]) -> None:
        """The cursor moves past an issue only after `on_listed` has had it."""
        self._github, self._cursor, self._on_listed = github, cursor, on_listed
        self._visited: set[Place] = set()
        self._lists_changes = True  # until the server is seen to ignore `since`

    def take(self, can_spare_request: Callable[[], bool]) -> None:
        """Raises GitHubError unless the set is known to be whole."""
        cursor, before = self._cursor, self._cursor.newest
        if not cursor.is_whole:
            self._read_changes()
        elif len(cursor.open) > ONE_PAGE and self._changes_explain_the_count():
            if cursor.newest != before or can_spare_request():
                self._roll_on()
        else:
            cursor.start_over()
        while not cursor.is_whole:
            self._finish_sweep()

    def _roll_on(self) -> None:
        """The backstop, for what neither a time nor the count shows."""
        with suppress(GitHubError):  # The set is whole without it.
            self._step(self._cursor.sweep)
        if self._cursor.sweep.is_over:
            self._cursor.end_sweep()

    def _finish_sweep(self) -> None:
        cursor, sweep = self._cursor, self._cursor.sweep
        self._visited.clear()
        while not sweep.is_over:
            self._step(sweep)
        if sweep.has_followed_links:
            self._read_changes()  # A change can move an issue to a page that was read.
        if cursor.sweep is sweep:  # Too many changes start another.
            is_in_doubt = self._may_have_shifted_both_ways(sweep)
            cursor.end_sweep()
            cursor.is_whole = not is_in_doubt
            if is_in_doubt:
                cursor.sweep.is_wary, cursor.sweep.place = True, Place(heeds_since=False)

    def _may_have_shifted_both_ways(self, sweep: Sweep) -> bool:
        """Only where `sort` or `direction` is ignored can an issue arrive on a page that was read."""
        if sweep.is_wary or not (sweep.has_followed_links and sweep.began):
            return False
        if sweep.has_seen_disorder and self._cursor.newest != sweep.began:
            return True
        return any(issue.updated_at > sweep.began for issue in head(self._github, "asc"))

    def _changes_explain_the_count(self) -> bool:
        """A deleted or transferred issue is in no list. Only the count misses it."""
        cursor = self._cursor
        # The first count is from the start of the beat, so it may only be out of date.
        for repository in (self._github.repository, self._github.repository_now):
            if not self._read_changes():
                return False
            with suppress(GitHubError):
                if repository().open_issues_count == len(cursor.open):
                    return True
        return False

    def _read_changes(self) -> bool:
        """False where they cannot all be listed."""
        cursor = self._cursor
        if not cursor.newest:
            return False
        latest, pages = cursor.newest, 0
        try:
            for issues in self._pages_of_changes(cursor.newest):
                self._note(issues)
                cursor.sweep.has_seen_disorder |= any(
                    a.updated_at < b.updated_at for a, b in pairwise(issues)
                )
                latest, pages = max([latest, *(issue.updated_at for issue in issues)]), pages + 1
                if pages > MAX_CHANGE_PAGES:
                    break
            else:
                cursor.newest = latest
                return self._lists_changes
        except CutShort:
            if pages <= 1:
                raise
        cursor.start_over()  # This list cannot be taken up again, and a sweep can.
        return False

    def _pages_of_changes(self, newest: datetime) -> Iterator[list[Issue]]:
        """Newest first, so that only a deletion can shift one out of sight. So a long list is read twice."""
        since, is_long, is_repeat = newest - OVERLAP, False, False
        query: str | None = query_for("all", "desc", since)
        while query:
            issues, query = self._github.issue_page(query)
            if ignores(since, issues):  # The front of its list still has the new issues.
                self._lists_changes = False
                query = query if issues[-1].updated_at >= since else None
            if query and since < newest and not any(map(self._cursor.is_news, issues)):
                # The overlap holds a change in bulk, which every beat would read again.
                query = query_for("all", "desc", since := newest + SECOND)
            elif query:
                is_long = True
            elif is_long and not is_repeat:
                query, is_repeat = query_for("all", "desc", since), True
            yield issues

    def _step(self, sweep: Sweep) -> None:
        if sweep.place:
            self._read_page(sweep, sweep.place)
        elif sweep.unseen:
            self._ask_after(next(iter(sweep.unseen)))

    def _read_page(self, sweep: Sweep, place: Place) -> None:
        try:
            if place in self._visited:
                raise TooLarge(ENDLESS)
            self._visited.add(place)
            issues, following = (read_warily_at if sweep.is_wary else read_at)(self._github, place)
        except (TooLarge, Unprocessable):  # It would fail at this place on every beat.
            self._cursor.sweep = Sweep(set(self._cursor.open))
            raise
        self._note(issues)
        if following and not self._cursor.newest:
            newest = head(self._github, "desc") + issues
            self._cursor.newest = max((issue.updated_at for issue in newest), default=None)
        sweep.place, sweep.began = following, sweep.began or self._cursor.newest
        sweep.has_followed_links |= place.seam is not None

    def _ask_after(self, number: int) -> None:
        home = self._github.repository().full_name
        try:
            issue = self._github.issue(number)
        except NotFound:
            return self._cursor.note_gone(number)
        return self._cursor.note_gone(number) if has_moved(issue, number, home) else self._note([issue])

    def _note(self, issues: list[Issue]) -> None:
        for issue in issues:
            self._on_listed(issue)
            self._cursor.note(issue)
