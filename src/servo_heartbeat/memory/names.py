"""Artifact names. A run can use a name once, so a second step's artifact is NAME.2."""

import re
from collections.abc import Iterator

from servo_heartbeat.records.findings import digest

MOST_IN_A_RUN = 50
_ENDING = re.compile(r"(\.claim|\.triage-only)?(\.[0-9]{1,2})?$")
_OF_A_MEMBER = re.compile(r".+\.fleet\..+\.[0-9a-f]{16}")


def numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}.{number}" for number in range(2, MOST_IN_A_RUN + 1))


def claim_name(name: str) -> str:
    return f"{name}.claim"


def triage_only_name(name: str) -> str:
    """For state that must never be restored, because it was not built on the newest."""
    return f"{name}.triage-only"


def stem(artifact: str) -> str:
    """The `artifact-name` that a step saved it under, be it state or a claim, numbered or not."""
    return _ENDING.sub("", artifact, count=1)


def plan_name(name: str) -> str:
    return f"{name}.plan"


def member_name(name: str, repository: str) -> str:
    """For one repository of a fleet. The digest keeps one called `x.2` or `x.claim` apart from `x`."""
    key = repository.lower()
    return f"{name}.fleet.{key.replace('/', '.')}.{digest(key)}"


def is_member_name(name: str) -> bool:
    return bool(_OF_A_MEMBER.fullmatch(name))
