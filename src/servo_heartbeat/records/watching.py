"""What the config says of a watcher, and what one of its cycles did."""

from enum import StrEnum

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


class ScanMode(StrEnum):
    FULL = "full"
    INCREMENTAL = "incremental"


class ScanFailure(Struct, frozen=True):
    path: str | None  # None where the whole scan failed
    message: str


class Cycle(Struct, frozen=True, kw_only=True):
    run_id: str
    watcher: str
    at: str
    head_commit: str | None
    mode: ScanMode
    files_scanned: int
    new: int
    closed: int
    reopened: int
    open: int  # all that the scanner still shows, whatever their status in the inbox
    scan_failures: tuple[ScanFailure, ...]
