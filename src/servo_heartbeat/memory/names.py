"""Artifact names. A run can use a name once, so a second step's artifact is NAME.2."""

from collections.abc import Iterator

_MOST_IN_A_RUN = 50


def numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}.{number}" for number in range(2, _MOST_IN_A_RUN + 1))


def claim_name(name: str) -> str:
    return f"{name}.claim"


def triage_only_name(name: str) -> str:
    """For state that must never be restored, because it was not built on the newest."""
    return f"{name}.triage-only"
