"""Scans the base, and works out which findings are new, closed or reopened. It writes nothing."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from servo_heartbeat.findings import Finding, Status, digest
from servo_heartbeat.system.clock import timestamp
from servo_heartbeat.system.git import Git, split_nul
from servo_heartbeat.system.process import ToolError
from servo_heartbeat.watchers.cursor import Closed, ScanFailure, ScanMode, WatcherCursor
from servo_heartbeat.watchers.line_map import LineMap, read_line_maps
from servo_heartbeat.watchers.matching import Position, SignedHit, renamed, sign_hits, signature_of
from servo_heartbeat.watchers.pack import Scan
from servo_heartbeat.watchers.shell import Checkout, ScanFailed, Shell
from servo_heartbeat.watchers.tracking import Tracker
from servo_heartbeat.watchers.watcher import Watcher

NO_LONGER_SCANNED = "no_longer_scanned"  # a finding's `actionable_reason`

_REGULAR_FILE_MODE = "100"  # the start of 100644 and 100755
_KEEP_CLOSED = timedelta(days=90)
# A daily schedule drifts by minutes. A scan is due slightly early, so that it does not slip by a day.
_DUE_AFTER_SHARE = 0.95
_MAX_FAILURE_CHARACTERS = 1000

log = logging.getLogger(__name__)


class Changes(Struct, frozen=True):
    """How the base differs from the commit of an earlier scan."""

    touched: frozenset[str] = frozenset()
    renames: dict[str, str] = field(default_factory=dict)  # the new path, by the old one
    # Changed files in the folders above the target, where a scanner may find its settings too.
    touched_above: frozenset[str] = frozenset()
    is_descendant: bool = True  # The base descends from the earlier commit.
    since: str | None = None  # the earlier commit, if this clone has it


class GitTree:
    """The files of the target in one commit. `prefix` is the target's path in the repository."""

    def __init__(self, top: Path, prefix: str, commit: str) -> None:
        self.commit = commit
        self._prefix = prefix
        self._git = Git(top)

    @cached_property
    def files(self) -> frozenset[str]:
        """The regular files. Links, submodules and unprintable names are left out."""
        entries = split_nul(self._git.run("ls-tree", "-r", "-z", f"{self.commit}:{self._prefix}"))
        paths = (entry.partition("\t")[2] for entry in entries if entry.startswith(_REGULAR_FILE_MODE))
        return frozenset(path for path in paths if path.isprintable())

    def digest_of(self, is_wanted: Callable[[str], bool]) -> str:
        """Return a digest of the wanted files, in the target and in the folders above it."""
        listing = split_nul(self._git.run("ls-tree", "-r", "-z", self.commit))
        entries = {entry.partition("\t")[2]: entry for entry in listing}
        near = (path for path in entries if self._is_inside(path) or self._is_above(path))
        return digest(*(ascii(entries[path]) for path in near if is_wanted(path.removeprefix(self._prefix))))

    def changes_since(self, commit: str) -> Changes:
        """Compare with an earlier commit. If this clone lacks it, report only that it is not an ancestor."""
        if not commit:
            return Changes(is_descendant=False)
        if commit == self.commit:
            return Changes(since=commit)
        try:
            path_pairs = list(self._diff(commit))
        except ToolError:
            return Changes(is_descendant=False)
        paths = {path for pair in path_pairs for path in pair}
        inside = {path: path.removeprefix(self._prefix) for path in paths if self._is_inside(path)}
        renames = {
            inside[old]: inside[new] for old, new in path_pairs if old != new and {old, new} <= inside.keys()
        }
        is_descendant = self._git.text_or_none("merge-base", "--is-ancestor", commit, self.commit) is not None
        return Changes(
            touched=frozenset(inside.values()),
            renames=renames,
            touched_above=frozenset(filter(self._is_above, paths)),
            is_descendant=is_descendant,
            since=commit,
        )

    def line_maps(self, changes: Changes, paths: Collection[str]) -> dict[str, LineMap]:
        """Return how the lines of these files moved, by their present paths. It is empty without history."""
        if changes.since is None:
            return {}
        old_paths = {new: old for old, new in changes.renames.items()}
        files = [
            (self._prefix + old_paths.get(path, path), self._prefix + path)
            for path in sorted(changes.touched.intersection(paths))
        ]
        changed = read_line_maps(self._git, changes.since, self.commit, files)
        unchanged = {path: LineMap() for path in paths if path not in changes.touched}
        return unchanged | {path.removeprefix(self._prefix): line_map for path, line_map in changed.items()}

    def _diff(self, commit: str) -> Iterator[tuple[str, str]]:
        """Yield the old and the new path of each changed file. They differ only for a rename."""
        options = ("-r", "-z", "-M", "--name-status", "--end-of-options")
        fields = iter(split_nul(self._git.run("diff-tree", *options, commit, self.commit)))
        for status in fields:
            old = next(fields)
            yield old, next(fields) if status.startswith("R") else old

    def _is_inside(self, path: str) -> bool:
        return path.startswith(self._prefix) and path.isprintable()

    def _is_above(self, path: str) -> bool:
        folder = path[: path.rfind("/") + 1]
        return folder != self._prefix and self._prefix.startswith(folder)


class ScanTarget(Protocol):
    """The commit that a watcher scans. Both methods can raise ScanFailed."""

    def tree(self) -> GitTree: ...

    def checkout(self) -> AbstractContextManager[Checkout]: ...


class ScanDiff(Struct, frozen=True, kw_only=True):
    """What a scan changes about a watcher's findings. Findings are given by id."""

    cursor: WatcherCursor  # the new cursor, for the caller to save
    head_commit: str | None
    mode: ScanMode
    files_scanned: int = 0
    seen: dict[str, SignedHit] = field(default_factory=dict)
    new: list[str] = field(default_factory=list)
    reopened: list[str] = field(default_factory=list)
    closed: list[str] = field(default_factory=list)
    unwatched: frozenset[str] = frozenset()  # Their files exist, but the scanner now ignores them.
    failures: list[ScanFailure] = field(default_factory=list)
    unselected: int = 0  # how many hits `select` and `ignore` left out


class _ScannerRun(Struct, frozen=True):
    is_full: bool
    version: str
    scan: Scan
    hits: list[SignedHit]  # without the suppressed and the unselected ones
    unselected: int = 0


def scan_changes(
    watcher: Watcher,
    cursor: WatcherCursor,
    findings: Mapping[str, Finding],
    scan_target: ScanTarget,
    settings: str,
    now: datetime,
) -> ScanDiff:
    """Scan the files that changed since the cursor, or all files if needed, and compare with what is known.

    `findings` are this watcher's findings in the inbox, and `settings` is a digest of its config.
    """
    commit = None
    try:
        tree = scan_target.tree()
        commit = tree.commit
        changes = tree.changes_since(cursor.commit)
        is_full = (
            cursor.must_retry
            or cursor.settings != settings
            or _disagrees_with_inbox(cursor, findings)
            or _interval_has_passed(watcher, cursor, now)
            or _affects_all_files(watcher, changes, cursor, tree)
        )
        if not is_full and commit == cursor.commit:
            failures = _unreadable_files(cursor)
            return ScanDiff(cursor=cursor, head_commit=commit, mode=ScanMode.INCREMENTAL, failures=failures)
        run = _run_scanner(watcher, cursor, tree, changes, scan_target, is_full=is_full)
    except ScanFailed as error:
        failures = [ScanFailure(None, str(error)[:_MAX_FAILURE_CHARACTERS])]
        cursor = replace(_sync_with_inbox(cursor, findings, now), must_retry=True)
        return ScanDiff(cursor=cursor, head_commit=commit, mode=ScanMode.FULL, failures=failures)
    line_maps = tree.line_maps(changes, {signed.signature.path for signed in run.hits})
    synced = replace(_sync_with_inbox(cursor, findings, now), settings=settings)
    diff = _compare(watcher.name, synced, findings, tree, changes, line_maps, run, timestamp(now))
    if not watcher.settings.only_new:
        return replace(diff, cursor=replace(diff.cursor, older=None, scanner_settings=None))
    scripts = watcher.named_paths()
    scanner_settings = tree.digest_of(lambda path: watcher.is_configured_by(path) or path in scripts)
    diff = replace(diff, cursor=replace(diff.cursor, scanner_settings=scanner_settings))
    return replace(diff, cursor=replace(diff.cursor, older=_older_findings(cursor, diff, changes, line_maps)))


def _known_positions(cursor: WatcherCursor, findings: Mapping[str, Finding]) -> dict[str, Position]:
    """Return the line of each finding in the cursor's commit. The first release kept it only in the inbox."""
    if cursor.positions is not None:
        return cursor.positions
    return {
        finding_id: Position(finding.evidence.line)
        for finding_id, finding in findings.items()
        if finding.evidence.line
        and finding_id in cursor.signatures
        and cursor.signatures[finding_id].statement
        and finding.evidence.path not in cursor.unreadable
        and finding.actionable_reason != NO_LONGER_SCANNED
    }


def _older_findings(
    earlier: WatcherCursor, diff: ScanDiff, changes: Changes, line_maps: Mapping[str, LineMap]
) -> list[str]:
    """Return the findings that `only_new` leaves alone.

    They are those of the scan that switches it on, and those that a later change of the config, of the
    scanner's own settings or of its version brings to light. One on a line that was written since the last
    scan is new, and so is one without a line in a file that has changed.
    """
    cursor = diff.cursor
    older = set(earlier.older or ())
    if earlier.older is None:
        older |= earlier.signatures.keys()
    has_new_settings = earlier.scanner_settings not in (None, cursor.scanner_settings)
    if has_new_settings or (earlier.settings, earlier.version) != (cursor.settings, cursor.version):
        for key in diff.seen.keys() - earlier.signatures.keys():
            path, position = diff.seen[key].signature.path, diff.seen[key].position
            if position:
                is_new = path in line_maps and line_maps[path].is_added(position.line)
            else:
                is_new = path in changes.touched
            if not is_new:
                older.add(key)
    return sorted(older & (cursor.signatures.keys() | cursor.closed.keys()))


def _disagrees_with_inbox(cursor: WatcherCursor, findings: Mapping[str, Finding]) -> bool:
    """Return True if the two hold different findings, apart from skipped ones.

    That happens when the inbox is lost or edited, or when a beat is killed after it saved only one of them.
    """
    live = {finding_id for finding_id, finding in findings.items() if finding.status is not Status.RESOLVED}
    skipped = {finding_id for finding_id in live if findings[finding_id].status is Status.SKIPPED}
    return live - skipped != cursor.signatures.keys() - skipped


def _interval_has_passed(watcher: Watcher, cursor: WatcherCursor, now: datetime) -> bool:
    if watcher.interval is None:
        return False
    max_age = timedelta(seconds=min(watcher.interval * _DUE_AFTER_SHARE, _KEEP_CLOSED.total_seconds()))
    return not timestamp(now - max_age) < cursor.full_scan_at <= timestamp(now)


def _affects_all_files(watcher: Watcher, changes: Changes, cursor: WatcherCursor, tree: GitTree) -> bool:
    if not watcher.pack.file_by_file:
        return tree.commit != cursor.commit
    changed = changes.touched | changes.touched_above
    return not changes.is_descendant or any(map(watcher.is_configured_by, changed))


def _run_scanner(
    watcher: Watcher,
    cursor: WatcherCursor,
    tree: GitTree,
    changes: Changes,
    scan_target: ScanTarget,
    *,
    is_full: bool,
) -> _ScannerRun:
    """Run the scanner, unless none of its files changed. A new scanner version makes the scan a full one."""
    if not is_full and not watcher.units(changes.touched & tree.files):
        return _ScannerRun(is_full=False, version=cursor.version, scan=Scan(), hits=[])
    log.info("Running the watcher %s", watcher.name)
    with scan_target.checkout() as checkout:
        shell = Shell(checkout, watcher.settings.timeout)
        version = watcher.version(shell)
        is_full = is_full or version != cursor.version
        files = tree.files if is_full else tree.files & (changes.touched | cursor.unreadable.keys())
        scan = watcher.scan(shell, watcher.units(files))
        rules = set(filter(watcher.selects, {hit.rule for hit in scan.hits}))
        shown = [hit for hit in scan.hits if not hit.suppressed]
        selected = sign_hits([hit for hit in shown if hit.rule in rules], tree.files, shell.read)
        return _ScannerRun(is_full, version, scan, selected, unselected=len(shown) - len(selected))


def _sync_with_inbox(cursor: WatcherCursor, findings: Mapping[str, Finding], now: datetime) -> WatcherCursor:
    """Return the cursor with the findings that only the inbox has, and without those that closed long ago."""
    expiry = timestamp(now - _KEEP_CLOSED)
    signatures = dict(cursor.signatures)
    closed = {finding_id: entry for finding_id, entry in cursor.closed.items() if entry.at > expiry}
    missing = findings.keys() - signatures.keys()
    for finding_id in sorted(missing, key=lambda finding_id: findings[finding_id].evidence.line or 0):
        finding = findings[finding_id]
        if finding.status in (Status.RESOLVED, Status.SKIPPED):
            closed.setdefault(finding_id, Closed(signature_of(finding), finding.last_seen_at))
        else:
            closed.pop(finding_id, None)
            signatures[finding_id] = signature_of(finding)
    return replace(cursor, closed=closed, signatures=signatures)


def _compare(
    watcher: str,
    cursor: WatcherCursor,
    findings: Mapping[str, Finding],
    tree: GitTree,
    changes: Changes,
    line_maps: Mapping[str, LineMap],
    run: _ScannerRun,
    scanned_at: str,
) -> ScanDiff:
    """Compare the scanner's hits with the cursor. A finding closes only if its file was read or deleted."""
    known = renamed(cursor.signatures, changes.renames)
    former = renamed({key: entry.signature for key, entry in cursor.closed.items()}, changes.renames)
    files_read = run.scan.scanned | {signed.signature.path for signed in run.hits}

    def was_covered(path: str) -> bool:
        return (run.is_full or path in changes.touched) and path not in run.scan.failures

    def has_result(path: str) -> bool:
        return path in files_read or (path not in tree.files and was_covered(path))

    rechecked = {key: signature for key, signature in known.items() if has_result(signature.path)}
    positions = _known_positions(cursor, findings)
    matching = Tracker(run.hits, rechecked, positions, line_maps).match(former, tree.files)
    matching.assign_new_ids(watcher, known.keys() | former.keys())
    seen = matching.found

    unseen = {key: signature for key, signature in known.items() if key not in seen and key in findings}
    kept = {key: signature for key, signature in unseen.items() if key not in rechecked}
    just_closed = {key: Closed(signature, scanned_at) for key, signature in unseen.items() if key not in kept}
    still_closed = {key: Closed(former[key], cursor.closed[key].at) for key in former if key not in seen}
    signatures = kept | {key: signed.signature for key, signed in seen.items()}
    closed = still_closed | just_closed
    unmoved = (key for key, sig in kept.items() if changes.since and sig.path not in changes.touched)
    positions = {key: positions[key] for key in unmoved if key in positions}
    still_unreadable = {
        path: reason
        for path, reason in cursor.unreadable.items()
        if not (path in files_read or was_covered(path))
    }
    new_cursor = replace(
        cursor,
        commit=tree.commit,
        version=run.version,
        full_scan_at=scanned_at if run.is_full else cursor.full_scan_at,
        must_retry=False,
        unreadable=still_unreadable | run.scan.failures,
        signatures=signatures,
        positions=positions | {key: signed.position for key, signed in seen.items() if signed.position},
        closed=closed,
        advice={key: advice for key, advice in cursor.advice.items() if key in signatures or key in closed},
    )

    appeared = [key for key in seen if key not in findings or findings[key].status is Status.RESOLVED]
    return ScanDiff(
        cursor=new_cursor,
        head_commit=tree.commit,
        mode=ScanMode.FULL if run.is_full else ScanMode.INCREMENTAL,
        files_scanned=len(run.scan.scanned),
        seen=seen,
        new=[key for key in appeared if key not in former and key not in findings],
        reopened=[key for key in appeared if key in former or key in findings],
        closed=list(just_closed),
        unwatched=frozenset(key for key, signature in kept.items() if was_covered(signature.path)),
        failures=_unreadable_files(new_cursor),
        unselected=run.unselected,
    )


def _unreadable_files(cursor: WatcherCursor) -> list[ScanFailure]:
    return [ScanFailure(path, reason) for path, reason in sorted(cursor.unreadable.items())]
