"""What the config says of a watcher."""

from msgspec import Struct


class WatcherSettings(Struct, frozen=True):
    pack: str | None = None
    command: tuple[str, ...] = ()
    format: str | None = None
    paths: tuple[str, ...] = ()
    fix: tuple[str, ...] = ()
    domain: str | None = None
    interval: float | None = None  # seconds between scans of an unchanged commit
    timeout: float = 600
