"""Reads which versions of which packages a job installed, from what its package managers printed."""

import re
from collections.abc import Iterator, Mapping

from servo_heartbeat.diagnosis.log_lines import read_lines
from servo_heartbeat.findings import Ecosystem, VersionChange

Versions = Mapping[tuple[Ecosystem, str], str]  # by ecosystem and name

_MAX_CHANGES = 200

# Names and versions become arguments of pip and npm, so these admit no option, path or URL.
PYTHON_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_NPM_NAME = r"(?:@[A-Za-z0-9][A-Za-z0-9._-]{0,99}/)?[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_VERSION = r"[0-9][A-Za-z0-9.!+_-]{0,49}"

_PIP_INSTALLED = "Successfully installed "
_PIP_ITEM = re.compile(rf"({PYTHON_NAME})-({_VERSION})")
_LINES = (
    (Ecosystem.PYTHON, re.compile(rf"(?:\+ )?({PYTHON_NAME})==({_VERSION})")),  # uv, and pip freeze
    (  # Poetry and PDM
        Ecosystem.PYTHON,
        re.compile(rf"[-•✔] Install(?:ing)? ({PYTHON_NAME}) \(?({_VERSION})(?:\)| successful)"),
    ),
    (Ecosystem.PYTHON, re.compile(rf"Requirement already satisfied: ({PYTHON_NAME}).* \(({_VERSION})\)")),
    (Ecosystem.NPM, re.compile(rf"\+ ({_NPM_NAME})[ @]({_VERSION})(?: \(.*\))?")),  # pnpm and bun
    (Ecosystem.NPM, re.compile(rf"[│|├└+`─┬ -]+ ({_NPM_NAME})@({_VERSION})")),  # npm ls, and Yarn
)


def versions_in(log: str) -> Versions:
    """Return the last version of each package that the log names."""
    return dict(item for line in read_lines(log) for item in _versions_on(line.text.strip()))


def changes_between(good: Versions, bad: Versions) -> tuple[VersionChange, ...]:
    """Return the packages that both have, in different versions."""
    changed = sorted(key for key in good.keys() & bad.keys() if good[key] != bad[key])
    return tuple(VersionChange(*key, good[key], bad[key]) for key in changed[:_MAX_CHANGES])


def python_name(name: str) -> str:
    """Return a distribution's name in its normal form."""
    return re.sub(r"[-_.]+", "-", name).lower()


def _versions_on(text: str) -> Iterator[tuple[tuple[Ecosystem, str], str]]:
    if text.startswith(_PIP_INSTALLED):
        items = map(_PIP_ITEM.fullmatch, text.removeprefix(_PIP_INSTALLED).split())
        yield from (((Ecosystem.PYTHON, python_name(item[1])), item[2]) for item in items if item)
    for ecosystem, pattern in _LINES:
        if match := pattern.fullmatch(text):
            name = python_name(match[1]) if ecosystem is Ecosystem.PYTHON else match[1]
            yield (ecosystem, name), match[2]
