"""Lists of repositories, as people type or save them."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.system.reading import read_argument

_MAX_FILE_BYTES = 4 * 2**20
_COMMENT = re.compile(r"(?:^|(?<=[\s,;]))#.*")
_WORD = re.compile(r"""[^\s,;"'`<>\[\]\u200b\ufeff\u2018\u2019\u201c\u201d]+""")
_BULLET = re.compile(r"[-*+\u2022]|\d+[.)]")
_NAME = r"(?P<name>\w[\w-]{0,99}/(?!\.\.?(?:/|$))[\w.-]{1,100}?)(?:\.git)?"
_LOGIN = re.compile(r"(?<=://).*@|^[^/]*@")  # It may hold a password.
_BARE = re.compile(rf"{_NAME}/?", re.ASCII | re.IGNORECASE)
_ADDRESS = re.compile(
    rf"(?:[\w+]+://)?(?:[^/@]+@)?(?:www\.)?(?P<host>[\w.-]+)(?::\d+/|[:/]){_NAME}(?:[/?#].*)?",
    re.ASCII | re.IGNORECASE,
)


def names_in(lists: Iterable[str], server_url: str) -> list[str]:
    """Each `owner/name` once, as it was first spelled."""
    names: dict[str, str] = {}
    for text in lists:
        for number, word in _words(text):
            name = _name(word, number, urlsplit(server_url).hostname or "")
            names.setdefault(name.lower(), name)
    return list(names.values())


def read_named(file: Path, what: str) -> str:
    try:
        return read_argument(file, _MAX_FILE_BYTES)
    except OSError as error:
        problem = f"{file} cannot be read: {error.strerror}"
        raise Refusal(Reason.INVALID_INPUT, problem, f"Give the path of {what}.") from error


def _words(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.splitlines(), start=1):
        words = _WORD.findall(_COMMENT.sub("", line.lstrip("\ufeff")))
        yield from ((number, word) for word in words if not _BULLET.fullmatch(word))


def _name(word: str, line: int, host: str) -> str:
    if bare := _BARE.fullmatch(word):
        return bare["name"]
    address = _ADDRESS.fullmatch(word)
    if address and address["host"].lower() in (host, "github.com"):
        return address["name"]
    shown = _LOGIN.sub("", word)[:200]
    raise Refusal(
        Reason.INVALID_INPUT,
        f"{shown!r}, on line {line} of the list, names no repository on {host}",
        "Write each as owner/name or as its address, with commas, spaces or new lines between them.",
    )
