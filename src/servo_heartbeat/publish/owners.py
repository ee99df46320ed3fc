"""Whom to ask: the config's owner, else whoever CODEOWNERS gives the config to."""

import re
from collections.abc import Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from servo_heartbeat.config.document import CONFIG_PATH
from servo_heartbeat.system.files import decode, read_plain_file
from servo_heartbeat.system.git import Git

_PLACES = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS")  # in GitHub's order
_MAX_BYTES = 3 * 2**20
_MOST = 10
_NAME = re.compile(r"@?([A-Za-z0-9][\w-]{0,38}(?:/[\w.-]{1,100})?)", re.ASCII)


def owners_of(target: Path, configured: Sequence[str]) -> list[str]:
    """As mentions. An e-mail address cannot be one, and is left out."""
    names = (_NAME.fullmatch(name) for name in configured or _code_owners(target))
    return list(dict.fromkeys(f"@{name[1]}" for name in names if name))[:_MOST]


def _code_owners(target: Path) -> list[str]:
    top = Path(Git(target).ask("rev-parse", "--show-toplevel") or target)
    files = (read_plain_file(top / place, _MAX_BYTES) for place in _PLACES)
    lines = decode(next((file for file in files if file is not None), b"")).splitlines()
    rules = (words for line in reversed(lines) if (words := line.partition("#")[0].split()))
    config = (target / CONFIG_PATH).relative_to(top)
    return next((owners for pattern, *owners in rules if _matches(pattern, config)), [])


def _matches(pattern: str, path: Path) -> bool:
    try:
        return GitIgnoreSpec.from_lines([pattern]).match_file(path)
    except ValueError:  # GitHub passes over such a line too.
        return False
