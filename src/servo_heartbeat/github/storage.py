"""Downloads from the storage host that the API redirects to. The link is signed, so no token goes there."""

import time
from collections.abc import Iterator

from servo_heartbeat.github.errors import GitHubError, NotFound, TooLarge
from servo_heartbeat.github.transport import TIMEOUT_SECONDS

MAX_DOWNLOAD_BYTES = 256 * 2**20
_MAX_DOWNLOAD_SECONDS = 60
_CHUNK_BYTES = 2**16


def download(url: str, most_bytes: int) -> bytes:
    return b"".join(_chunks(url, most_bytes))


def download_tail(url: str, size: int) -> bytes:
    """The last `size` bytes, holding little more than that in memory."""
    tail = bytearray()
    for chunk in _chunks(url, MAX_DOWNLOAD_BYTES):
        tail += chunk
        del tail[:-size]
    return bytes(tail)


def _chunks(url: str, most_bytes: int) -> Iterator[bytes]:
    import requests

    deadline = time.monotonic() + _MAX_DOWNLOAD_SECONDS
    received = 0
    try:
        # Without an `auth` of our own, requests would take one from ~/.netrc.
        with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS, auth=lambda request: request) as reply:
            if reply.status_code != 200:
                kind = NotFound if reply.status_code in (404, 410) else GitHubError
                raise kind(f"GitHub's storage answered HTTP {reply.status_code}.")
            for chunk in reply.iter_content(_CHUNK_BYTES):
                received += len(chunk)
                if received > most_bytes:
                    raise TooLarge("A download from GitHub's storage is too large.")
                if time.monotonic() > deadline:
                    raise GitHubError("A download from GitHub's storage is too slow.")
                yield chunk
    except (OSError, ValueError) as error:
        raise GitHubError("GitHub's storage is unreachable. Check the network.") from error
