"""What a pack is, and what its scanner reports. Paths are relative to the target."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum

from msgspec import Struct, field

from servo_heartbeat.watchers.shell import ScanFailed, Shell

DAILY = 24 * 3600


class Severity(IntEnum):
    """The value is the finding's priority."""

    LOW = 0
    MEDIUM = 1
    HIGH = 2
    CRITICAL = 3


class Hit(Struct, frozen=True, kw_only=True, gc=False):
    """One thing that a scanner reports."""

    rule: str
    message: str
    path: str | None = None
    line: int | None = None
    is_of_file: bool = False  # It is about the whole file, whatever stands on its line.
    severity: Severity = Severity.LOW
    hint: str | None = None  # the scanner's own advice
    url: str | None = None
    fixable: bool | None = None  # by the pack's fixer; None where the scanner does not say
    awaits_release: bool = False  # No version of the dependency mends it yet.
    suppressed: bool = False


class Scan(Struct):
    hits: list[Hit] = field(default_factory=list)
    scanned: set[str] = field(default_factory=set)  # the files that the scanner really read
    failures: dict[str, str] = field(default_factory=dict)  # the files that it could not, and why


def scan_each(files: Sequence[str], hits_in: Callable[[str], Iterable[Hit]]) -> Scan:
    """For a scanner that takes one file at a time. Where it fails on them all, the fault is its own."""
    scan = Scan()
    for path in files:
        try:
            scan.hits += hits_in(path)
            scan.scanned.add(path)
        except ScanFailed as error:
            scan.failures[path] = str(error)
    if scan.failures and not scan.scanned:
        raise ScanFailed(next(iter(scan.failures.values())))
    return scan


class Pack(Struct, frozen=True, kw_only=True):
    """Globs are written as in .gitignore."""

    program: str | None  # It answers --version.
    domain: str
    guidance: str  # for whoever mends a finding
    units: tuple[str, ...]  # the files that it judges
    scan: Callable[[Shell, Sequence[str]], Scan]  # raises ScanFailed
    settings: tuple[str, ...] = ()  # the files that may change its verdict on the others
    fix: Callable[[str, Sequence[str]], Sequence[str]] | None = None  # the command for a rule and its files
    file_by_file: bool = True
    interval: float | None = None  # seconds after which the same files may get another verdict
    assertion_rules: tuple[str, ...] = ()  # In a test, only changing the test would satisfy these.
