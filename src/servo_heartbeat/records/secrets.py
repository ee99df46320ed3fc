"""The secrets that heartbeat knows, so that nothing saved or shown holds one."""

import base64
from collections.abc import Iterable

_SHORTEST = 8  # Redacting a shorter value would mangle ordinary text.
_REDACTED = "[redacted]"


class Secrets:
    def __init__(self, values: Iterable[str | None] = ()) -> None:
        self._spellings: list[str] = []
        for value in values:
            self.add(value)

    def add(self, value: str | None) -> None:
        if not value or len(value) < _SHORTEST:
            return
        # actions/checkout stores its token as the base64 of a login.
        encoded = (_base64(plain) for plain in (value, f"x-access-token:{value}"))
        self._spellings = sorted({*self._spellings, value, *encoded}, key=len, reverse=True)

    def redact(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, _REDACTED)
        return text

    def appear_in(self, content: bytes) -> bool:
        return any(spelling.encode(errors="replace") in content for spelling in self._spellings)


def _base64(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode().rstrip("=")
