"""What an agent says about its round, in the file that HEARTBEAT_RESULT names. All of it is untrusted."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from servo_heartbeat.system.ansi import strip_ansi
from servo_heartbeat.system.files import decode, read_plain_file
from servo_heartbeat.system.secrets import Secrets

RESULT_VARIABLE: Final = "HEARTBEAT_RESULT"
MAX_RESULT_BYTES: Final = 64 * 1024


class AgentOutcome(StrEnum):
    FIXED = "fixed"
    CHANGED_TESTS = "changed_tests"  # The tests as they were cannot prove the fix, so it needs a review.
    DECLINED = "declined"


class AgentResult(Struct, frozen=True):
    """What an agent declares. It can end an attempt early, but never decides whether a patch is proven."""

    outcome: AgentOutcome
    title: str | None = None
    summary: str | None = None

    def text(self, secrets: Secrets) -> str:
        """Return the title and the summary, redacted now, since a cut secret would not be recognised."""
        parts = (part.strip() for part in (self.title, self.summary) if part)
        return secrets.redact(strip_ansi(secrets.redact("\n\n".join(filter(None, parts)))))


class InvalidResult(Exception):
    """The result file cannot be used. The message may quote it."""


def read_result(path: Path) -> AgentResult | None:
    """Return the agent's result, or None if it wrote none. The agent controls the file and its folder."""
    if not os.path.lexists(path):
        return None
    content = None if path.parent.is_symlink() else read_plain_file(path, MAX_RESULT_BYTES)
    if content is None:
        raise InvalidResult(f"it must be a plain file of at most {MAX_RESULT_BYTES // 1024} KiB, and no link")
    try:
        return msgspec.json.decode(decode(content), type=AgentResult)
    except (ValueError, RecursionError) as error:
        outcomes = ", ".join(AgentOutcome)
        raise InvalidResult(
            f"it must be a JSON object whose `outcome` is one of {outcomes} ({error})"
        ) from error
