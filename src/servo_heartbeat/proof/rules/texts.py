"""A change read as text."""

from collections import Counter
from collections.abc import Iterable

from servo_heartbeat.records.patches import Blob


def content_of(blob: Blob | None) -> bytes:
    return blob.content if blob else b""


def text_of(blob: Blob | None) -> str:
    return content_of(blob).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def surplus(these: Iterable[str], those: Iterable[str]) -> list[str]:
    """What `these` has more often than `those`. It takes linear time, and a move counts for nothing."""
    return list((Counter(these) - Counter(those)).elements())
