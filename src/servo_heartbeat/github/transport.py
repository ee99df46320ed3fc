"""Requests to the API through PyGithub, with no retry and a bound on everything."""

import threading
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
from msgspec import Struct

from servo_heartbeat.github.errors import GitHubError, TooLarge, explain
from servo_heartbeat.records.settings import GitHubAccess
from servo_heartbeat.system.environment import is_loopback

if TYPE_CHECKING:
    from github.Requester import Requester

TIMEOUT_SECONDS = 20
_SECONDS_BETWEEN_WRITES = 1  # as GitHub asks

_Shape = TypeVar("_Shape")


class Reply(Struct, frozen=True):
    headers: Mapping[str, str]  # names in lower case
    body: str

    def decode(self, shape: type[_Shape]) -> _Shape:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (msgspec.DecodeError, RecursionError) as error:
            raise GitHubError(
                "The reply is not what GitHub's API sends. Check GITHUB_API_URL and any proxy before it."
            ) from error

    @property
    def next_url(self) -> str | None:
        from requests.utils import parse_header_links

        links = parse_header_links(self.headers.get("link", ""))
        return next((link["url"] for link in links if link.get("rel") == "next"), None)


class Transport:
    """Each method takes the workflow permission that its request needs, to name it if it is missing."""

    def __init__(self, access: GitHubAccess) -> None:
        self._access = access
        self._per_thread = threading.local()  # A PyGithub connection holds one request at a time.
        self._next_write = 0.0

    def get(self, url: str, permission: str) -> Reply:
        return self._send("GET", url, permission, accepted=(200,))

    def get_redirect(self, url: str, permission: str) -> Reply:
        return self._send("GET", url, permission, accepted=(200, 302))

    def write(self, verb: str, url: str, permission: str, payload: object) -> Reply:
        if not is_loopback(self._access.api_url):
            time.sleep(max(0.0, self._next_write - time.monotonic()))
        try:
            return self._send(verb, url, permission, (200, 201), payload)
        finally:
            self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES

    def query(self, query: str, variables: Mapping[str, object], permission: str) -> Reply:
        # Enterprise serves REST at /api/v3 and GraphQL at /api/graphql.
        url = self._access.api_url.rstrip("/").removesuffix("/v3") + "/graphql"
        return self._send("POST", url, permission, (200,), {"query": query, "variables": variables})

    def pages(self, path: str, permission: str, query: Mapping[str, object], most: int) -> Iterator[Reply]:
        """Fetches each page as it is asked for, and raises where the list goes on but cannot be followed."""
        url = f"{path}?{urlencode(query)}"
        visited = set()
        for _ in range(most):
            reply = self.get(url, permission)
            yield reply
            if (next_url := reply.next_url) is None:
                return
            if next_url in visited or _origin(next_url) != _origin(self._access.api_url):
                raise GitHubError(
                    "A list's next page is on another server or was read before, so it was not followed. "
                    "Check GITHUB_API_URL and any proxy before it."
                )
            visited.add(url := next_url)
        raise TooLarge(f"A list on GitHub has more than {most} pages. The rest was not read.")

    def _send(
        self, verb: str, url: str, permission: str, accepted: tuple[int, ...], payload: object = None
    ) -> Reply:
        accept = {"Accept": "application/vnd.github+json"}
        try:
            status, headers, body = self._requester().requestJson(verb, url, headers=accept, input=payload)
        except (OSError, RuntimeError, ValueError) as error:  # The last two: a bad redirect or header.
            raise GitHubError(
                f"GitHub is unreachable at {self._access.api_url}, or gave no usable answer within "
                f"{TIMEOUT_SECONDS} seconds. Check the network and GITHUB_API_URL."
            ) from error
        if status not in accepted:
            raise explain(status, headers, body, self._access, permission)
        return Reply(headers, body)

    def _requester(self) -> "Requester":
        if not hasattr(self._per_thread, "requester"):
            self._per_thread.requester = _connect(self._access)
        requester: Requester = self._per_thread.requester
        return requester


_importing = threading.Lock()  # PyGithub's modules import each other in circles, which threads must not race.


def _connect(access: GitHubAccess) -> "Requester":
    with _importing:
        from github import Auth
        from github.Requester import Requester
        from urllib3 import Retry

    return Requester(
        auth=Auth.Token(access.token) if access.token else None,
        base_url=access.api_url,
        timeout=TIMEOUT_SECONDS,
        user_agent="servo-heartbeat",
        per_page=100,
        verify=True,
        # PyGithub would sleep and ask again for as long as the answer is 202.
        retry=Retry(total=0, status_forcelist=[202], respect_retry_after_header=False),
        pool_size=1,
    )


def _origin(url: str) -> tuple[str, str] | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return parts.scheme, parts.netloc.lower()
