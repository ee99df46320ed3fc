"""Walks the open issues in a way that can stop, go on days later, and miss none that stayed open.

Pages shift whenever an issue closes. So the list is sorted by the time of change, and each request asks for
what comes after a time. Only where the times give no footing is GitHub's link to the next page followed.
"""

from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from msgspec import Struct

from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.replies import Issue, Moment

SECOND = timedelta(seconds=1)
OVERLAP = timedelta(minutes=5)  # GitHub can list a change, or a run, later than its time says.


def query_for(state: str, direction: str, since: datetime | None = None, per_page: int = 100) -> str:
    query = {"state": state, "sort": "updated", "direction": direction, "per_page": per_page}
    return urlencode(query | ({"since": f"{since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"} if since else {}))


class Seam(Struct, frozen=True):
    """The page that a link was followed from."""

    query: str
    marks: tuple[tuple[int, Moment], ...]  # each issue's number and time of change


class Place(Struct, frozen=True):
    query: str = query_for("open", "asc")
    since: Moment | None = None
    seam: Seam | None = None
    heeds_since: bool = True  # until the server is seen not to


def read_at(github: GitHub, place: Place) -> tuple[list[Issue], Place | None]:
    """A page, pull requests included, and the place after it."""
    issues, link = github.issue_page(place.query)
    seam = place.seam
    slipped: list[Issue] = []
    if seam and seam.marks and not _joins(seam, issues):
        slipped, _ = github.issue_page(seam.query)
        if set(seam.marks).isdisjoint(_marks(slipped)):  # The list has shifted by more than a page.
            return issues, Place(query_for("open", "asc", place.since), place.since)
    return slipped + issues, _after(place, issues, link) if link else None


def read_warily_at(github: GitHub, place: Place) -> tuple[list[Issue], Place | None]:
    """For a list that grows at its front, and so can shift back again before a seam is read."""
    front = _front(github)
    while True:  # The budget of requests ends it.
        page, before = read_at(github, place), front
        if (front := _front(github)) == before:
            return page


def _front(github: GitHub) -> list[int]:
    return [issue.number for issue in head(github, "asc")]


def head(github: GitHub, direction: str) -> list[Issue]:
    return github.issue_page(query_for("all", direction, per_page=1))[0][:1]


def ignores(since: datetime | None, issues: list[Issue]) -> bool:
    return since is not None and any(issue.updated_at < since for issue in issues)


def _marks(issues: list[Issue]) -> tuple[tuple[int, datetime], ...]:
    return tuple((issue.number, issue.updated_at) for issue in issues)


def _joins(seam: Seam, issues: list[Issue]) -> bool:
    """Whether none can have slipped back: within one second the list goes by number, and skips none here."""
    numbers, times = map(list, zip(*seam.marks, *_marks(issues[:1]), strict=True))
    is_by_number = len(set(times)) == 1 and sorted(numbers) in (numbers, numbers[::-1])
    return bool(issues) and is_by_number and abs(numbers[-1] - numbers[-2]) == 1


def _after(place: Place, issues: list[Issue], link: str) -> Place:
    heeds_since = place.heeds_since and not ignores(place.since, issues)
    if heeds_since and (since := _footing(issues)):
        return Place(query_for("open", "asc", since), since)
    return Place(link, place.since, Seam(place.query, _marks(issues)), heeds_since)


def _footing(issues: list[Issue]) -> datetime | None:
    """A time that all later issues come after, and half of these before."""
    times, numbers = [issue.updated_at for issue in issues], [issue.number for issue in issues]
    if not issues or times != sorted(times):
        return None
    # A server that ignores `sort` goes by creation, which can look the same.
    may_be_by_creation = sorted(numbers) in (numbers, numbers[::-1])
    last = issues[-1].created_at if may_be_by_creation else times[-1]
    return last - SECOND if last and times[(len(times) - 1) // 2] < last - SECOND else None
