"""Reads a list of repositories, and asks GitHub about each of them."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlencode, urlsplit

from msgspec import Struct

from servo_heartbeat.config.environment import GitHubAccess
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.fleet.last_beats import LastBeats
from servo_heartbeat.fleet.models import Backlog, LeftOut
from servo_heartbeat.github.errors import GitHubError, NotFound
from servo_heartbeat.github.models import BRANCH_EVENTS, RunPage, newest_decisive
from servo_heartbeat.github.transport import Quota, RequestLimit, Transport
from servo_heartbeat.system.files import read_argument

_MAX_FILE_BYTES = 4 * 2**20
_MAX_SHOWN_CHARACTERS = 200  # of a word that an error quotes
_COMMENT = re.compile(r"(?:^|(?<=[\s,;]))#.*")
_WORD = re.compile(r"""[^\s,;"'`<>\[\]\u200b\ufeff\u2018\u2019\u201c\u201d]+""")
_BULLET = re.compile(r"[-*+\u2022]|\d+[.)]")
_OWNER_AND_NAME = r"(?P<name>\w[\w-]{0,99}/(?!\.\.?(?:/|$))[\w.-]{1,100}?)(?:\.git)?"
_CREDENTIALS = re.compile(r"(?<=://).*@|^[^/]*@")  # Removed from errors, because they may include a password.
_BARE_NAME = re.compile(rf"{_OWNER_AND_NAME}/?", re.ASCII | re.IGNORECASE)
_ADDRESS = re.compile(
    rf"(?:[\w+]+://)?(?:[^/@]+@)?(?:www\.)?(?P<host>[\w.-]+)(?::\d+/|[:/]){_OWNER_AND_NAME}(?:[/?#].*)?",
    re.ASCII | re.IGNORECASE,
)

_MAX_ORGANISATION_PAGES = 100
_MAX_RUNS = 30

_MAX_LOOKUPS = 300  # a full matrix, and spares to replace repositories that are left out
_MAX_SECONDS = 120
_THREADS = 8
_HIDDEN_NAME = "(a private repository)"
_WOULD_LEAK = (
    "It is private, but the workflow's repository may be public and would expose its patches. "
    "Run the fleet from a private repository."
)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class FleetRepository(Struct, frozen=True):
    """The fields of GitHub's repository record that a plan needs."""

    full_name: str
    default_branch: str = ""
    private: bool = False
    archived: bool = False
    disabled: bool = False
    has_issues: bool = True
    open_issues_count: int = 0
    topics: tuple[str, ...] = ()


def parse_names(lists: Iterable[str], server_url: str) -> list[str]:
    """Return each `owner/name` in the lists once, with the letter case of its first occurrence."""
    names: dict[str, str] = {}
    for text in lists:
        for number, word in _split_words(text):
            name = _parse_name(word, number, urlsplit(server_url).hostname or "")
            names.setdefault(name.lower(), name)
    return list(names.values())


def read_user_file(file: Path, expected: str) -> str:
    """Read a file that the user named. `expected` describes the file, for the error's hint."""
    try:
        return read_argument(file, _MAX_FILE_BYTES)
    except OSError as error:
        problem = f"{file} cannot be read: {error.strerror}"
        raise Refusal(Reason.INVALID_INPUT, problem, f"Give the path of {expected}.") from error


class FleetClient:
    """Makes the GitHub requests that a plan needs."""

    def __init__(self, access: GitHubAccess) -> None:
        # A full matrix needs more requests than one limit allows, so each kind of request has its own limit.
        self._lists = Transport(access)
        self._records = self._lists.under(RequestLimit(Quota()))
        self._runs = self._lists.under(RequestLimit(Quota()))

    def repository(self, name: str) -> FleetRepository:
        return self._records.get(f"/repos/{quote(name)}", "contents: read").decode(FleetRepository)

    def with_topic(self, organisation: str, topic: str) -> list[FleetRepository]:
        """Return the organisation's repositories that have the topic.

        This reads the organisation's list, because a search may be stale and stops at 1,000 results.
        """
        path = f"/orgs/{quote(organisation)}/repos"
        query = {"sort": "full_name", "per_page": 100}
        pages = self._lists.pages(path, "contents: read", query, _MAX_ORGANISATION_PAGES)
        return [
            repository
            for page in pages
            for repository in page.decode(list[FleetRepository])
            if topic in repository.topics
        ]

    def failed_at(self, repository: FleetRepository) -> datetime | None:
        """Return when a workflow that is red on the default branch last failed, or None if none is red."""
        query = urlencode({"branch": repository.default_branch, "per_page": _MAX_RUNS})
        reply = self._runs.get(f"/repos/{quote(repository.full_name)}/actions/runs?{query}", "actions: read")
        runs = [
            run
            for run in reply.decode(RunPage).workflow_runs
            if run.event in BRANCH_EVENTS and not run.is_from_fork
        ]
        newest = (
            newest_decisive([run for run in runs if run.workflow_id == workflow_id])
            for workflow_id in {run.workflow_id for run in runs}
        )
        return max((run.last_active for run in newest if run and run.has_failed), default=None)


class RepositoryLookup:
    """Looks up many repositories in parallel, and records those that cannot get a job."""

    def __init__(self, client: FleetClient, workflow_repository: str | None) -> None:
        """`workflow_repository` runs the fleet, and stores the artifacts and logs of every job."""
        self._client = client
        self._workflow_repository = workflow_repository
        self._deadline = time.monotonic() + _MAX_SECONDS
        self.left_out: list[LeftOut] = []
        self.unreadable: list[LeftOut] = []  # the part of `left_out` that could not be read
        self.report_error: GitHubError | None = None  # why some last reports could not be read
        self.inactive_count = 0  # how many of `left_out` are archived or disabled

    def members(
        self, names: Sequence[str], known: Mapping[str, FleetRepository]
    ) -> dict[str, FleetRepository | None]:
        """Return the repositories that are not left out, in order, by lower-case name.

        `known` holds records that need no lookup. The value is None for a name beyond the lookup limit.
        """
        unknown = [name for name in names if name.lower() not in known][:_MAX_LOOKUPS]
        answers = dict(zip(unknown, self._request_all(self._client.repository, unknown), strict=True))
        found = {name: known.get(name.lower()) or answers.get(name) for name in names}
        would_leak = (
            any(isinstance(answer, FleetRepository) and answer.private for answer in found.values())
            and self._workflow_may_be_public()
        )
        members: dict[str, FleetRepository | None] = {}
        for name, answer in found.items():
            if isinstance(answer, GitHubError):
                self.unreadable.append(LeftOut(name, _describe_error(answer)))
                self.left_out.append(self.unreadable[-1])
            elif answer and answer.private and would_leak:  # A name found by topic must stay private too.
                self.left_out.append(LeftOut(_HIDDEN_NAME if name.lower() in known else name, _WOULD_LEAK))
            elif answer and (answer.archived or answer.disabled):
                self.left_out.append(LeftOut(name, f"It is {'archived' if answer.archived else 'disabled'}."))
                self.inactive_count += 1
            else:  # GitHub redirects an old name to the new one, so two names may be one repository.
                key = (answer.full_name if answer else name).lower()
                members[key] = members.get(key) or answer
        return members

    def backlogs(
        self, repositories: Sequence[FleetRepository], last_beats: LastBeats | None
    ) -> list[Backlog]:
        """Return each repository's backlog. One whose CI or report cannot be read still gets a job."""
        failures = self._request_all(self._client.failed_at, repositories)
        names = [repository.full_name for repository in repositories]
        beats = self._request_all(last_beats.read if last_beats else lambda _: None, names)
        self.report_error = next((beat for beat in beats if isinstance(beat, GitHubError)), None)
        return [
            Backlog(
                open_issues=repository.open_issues_count if repository.has_issues else 0,
                is_red=None if isinstance(failed_at, GitHubError) else failed_at is not None,
                failed_at=None if isinstance(failed_at, GitHubError) else failed_at,
                last_beat=None if isinstance(beat, GitHubError) else beat,
            )
            for repository, failed_at, beat in zip(repositories, failures, beats, strict=True)
        ]

    def _workflow_may_be_public(self) -> bool:
        """Return whether this runs in a workflow whose repository is public or cannot be read."""
        if not self._workflow_repository:
            return False
        [answer] = self._request_all(self._client.repository, [self._workflow_repository])
        return isinstance(answer, GitHubError) or not answer.private

    def _request_all(
        self, request: Callable[[_Item], _Result], items: Sequence[_Item]
    ) -> list[_Result | GitHubError]:
        """Make the request for every item in parallel. Return each result or error, in order."""

        def attempt(item: _Item) -> _Result | GitHubError:
            if time.monotonic() > self._deadline:
                return GitHubError(f"GitHub did not answer all lookups within {_MAX_SECONDS} seconds.")
            try:
                return request(item)
            except GitHubError as error:
                return error

        pool = ThreadPoolExecutor(_THREADS)
        try:
            return list(pool.map(attempt, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # After a signal, do not wait for slow replies.


def _split_words(text: str) -> Iterator[tuple[int, str]]:
    """Yield each word with its line number. Skip comments, quotes and list bullets."""
    for number, line in enumerate(text.splitlines(), start=1):
        words = _WORD.findall(_COMMENT.sub("", line.lstrip("\ufeff")))
        yield from ((number, word) for word in words if not _BULLET.fullmatch(word))


def _parse_name(word: str, line: int, host: str) -> str:
    """Return `owner/name` from a bare name, a web address or a git remote."""
    if bare := _BARE_NAME.fullmatch(word):
        return bare["name"]
    address = _ADDRESS.fullmatch(word)
    if address and address["host"].lower() in (host, "github.com"):
        return address["name"]
    shown = _CREDENTIALS.sub("", word)[:_MAX_SHOWN_CHARACTERS]
    raise Refusal(
        Reason.INVALID_INPUT,
        f"{shown!r}, on line {line} of the list, is not a repository on {host}",
        "Write each as owner/name or as its address, with commas, spaces or new lines between them.",
    )


def _describe_error(error: GitHubError) -> str:
    if isinstance(error, NotFound):
        return "It was not found. Check the name, and that the token can read it."
    return f"It cannot be read. {error}"
