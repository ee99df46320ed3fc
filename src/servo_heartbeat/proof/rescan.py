"""Scans the base and the patched checkout in the same way, to find which findings a patch really fixes."""

import json
import re
import tomllib
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath

import yaml
from msgspec import Struct

from servo_heartbeat.findings import Finding
from servo_heartbeat.inbox.folder import TriageFolder
from servo_heartbeat.proof.comparison import Failure, format_names
from servo_heartbeat.proof.rules.base import language_of, text_of
from servo_heartbeat.proof.rules.lines import has_balanced_brackets, lines_of
from servo_heartbeat.proof.rules.suites import NOT_PARSED, outline_of
from servo_heartbeat.proof.suppression import suppressed_by_settings, suppressed_in_code
from servo_heartbeat.report import Ending
from servo_heartbeat.system.git import Blob, FileMode, Patch
from servo_heartbeat.watchers.cursor import WatcherCursor, watcher_file
from servo_heartbeat.watchers.matching import (
    EDITED,
    IN_ANOTHER_FILE,
    SAME_CODE,
    SAME_MESSAGE,
    Matching,
    MatchKey,
    SignedHit,
    renamed,
    sign_hits,
    signature_of,
)
from servo_heartbeat.watchers.pack import Hit, Scan
from servo_heartbeat.watchers.scan_diff import GitTree
from servo_heartbeat.watchers.shell import ScanFailed, Shell
from servo_heartbeat.watchers.tracking import Tracker
from servo_heartbeat.watchers.watcher import Watcher
from servo_heartbeat.workflows.shell import parse_script
from servo_heartbeat.workspace.factory import WorkspaceFactory
from servo_heartbeat.workspace.setup_script import SetupFailed


class Rescan(Struct, frozen=True):
    """The result of scanning with a patch."""

    fixed: frozenset[str]  # finding ids; empty if there is a failure
    failure: Failure | None
    blamed: frozenset[str] = frozenset()  # the files that cause the failure, relative to the repository


class _CheckoutScan(Struct, frozen=True):
    files: frozenset[str]
    scan: Scan
    shown: list[SignedHit]
    suppressed: list[SignedHit]


class _NotProven(Exception):
    def __init__(self, ending: Ending, why: str, paths: Iterable[str | None] = ()) -> None:
        self.failure = Failure(ending, why)
        self.paths = [path for path in paths if path]


def rescan(
    watcher: Watcher,
    findings: Sequence[Finding],
    patch: Patch,
    workspaces: WorkspaceFactory,
    folder: TriageFolder,
) -> Rescan:
    """Return which of the watcher's findings the patch fixes, or why it is not proven to fix any."""
    try:
        return Rescan(_Comparison(watcher, findings, patch, workspaces).find_fixed(folder), None)
    except _NotProven as error:
        blamed = frozenset(workspaces.base.prefix + path for path in error.paths)
        return Rescan(frozenset(), error.failure, blamed)


class _Comparison:
    """Compares one watcher's scans without and with a patch. Its methods raise _NotProven."""

    def __init__(
        self, watcher: Watcher, findings: Sequence[Finding], patch: Patch, workspaces: WorkspaceFactory
    ) -> None:
        self._watcher = watcher
        self._findings = findings
        self._patch = patch
        self._workspaces = workspaces
        self._prefix = workspaces.base.prefix
        self._tree = GitTree(workspaces.base.top, self._prefix, workspaces.base.commit)
        self._changes = {
            change.path.removeprefix(self._prefix): change
            for change in patch
            if change.path.startswith(self._prefix)
        }

    def find_fixed(self, folder: TriageFolder) -> frozenset[str]:
        """Return the ids of the findings that the patch fixes. There is at least one."""
        if not self._patch:
            raise _NotProven(Ending.BELOW_THRESHOLD, "Nothing was changed.")
        tracked = frozenset(self._workspaces.patch_store.entries)
        if why := suppressed_by_settings(self._watcher, self._patch, self._prefix, tracked):
            raise _NotProven(Ending.TAMPERED, why)
        if unparsed := broken_files(self._patch):
            why = f"The patch breaks the syntax of {format_names(unparsed)}."
            raise _NotProven(Ending.BELOW_THRESHOLD, why)
        cursor = folder.load(watcher_file(self._watcher.name), WatcherCursor) or WatcherCursor()
        before, targets, paths = self._scan_base(cursor)
        after = self._scan(self._patch, self._patched_files(), paths)
        already_broken = before.scan.failures.keys() - self._changes.keys()
        if broken := after.scan.failures.keys() & ((paths | self._changes.keys()) - already_broken):
            why = f"The scanner cannot parse {format_names(broken)}: {after.scan.failures[min(broken)]}"
            raise _NotProven(Ending.BELOW_THRESHOLD, why, broken)
        already_warned = _named_in_warnings(self._changes, before.scan)
        if warned := _named_in_warnings(self._changes, after.scan) - already_warned:
            why = f"The scanner now warns about {format_names(warned)}, so it may have skipped that code."
            raise _NotProven(Ending.BELOW_THRESHOLD, why)
        gone, new = self._compare(before, after)
        if why := suppressed_in_code(self._patch, self._prefix, gone, after.scan.scanned):
            raise _NotProven(Ending.TAMPERED, why)
        if new:
            why = f"The scanner has new findings: {_format_hits(new)}."
            raise _NotProven(Ending.BELOW_THRESHOLD, why, (hit.path for hit in new))
        gone_ids = set(map(id, gone))  # By identity, because two hits on one line can be equal.
        if fixed := frozenset(finding_id for finding_id, hit in targets.items() if id(hit) in gone_ids):
            return fixed
        raise _NotProven(Ending.BELOW_THRESHOLD, f"The scanner still shows {_format_hits(targets.values())}.")

    def _scan_base(self, cursor: WatcherCursor) -> tuple[_CheckoutScan, dict[str, Hit], set[str]]:
        """Return the base's scan, the hit of each finding by its id, and the paths that must be scanned.

        The base is scanned again, because the scanner or its advisories may have changed since discovery.
        """
        signatures = {finding.finding_id: signature_of(finding) for finding in self._findings}
        changes = self._tree.changes_since(cursor.commit)
        only_in_inbox = {key: sig for key, sig in signatures.items() if key not in cursor.signatures}
        known = renamed(cursor.signatures | only_in_inbox, changes.renames)
        paths = {known[finding_id].path for finding_id in signatures} | self._changes.keys()
        before = self._scan((), self._tree.files, paths)
        in_paths = {key: sig for key, sig in known.items() if sig.path in paths}
        line_maps = self._tree.line_maps(changes, paths)
        tracker = Tracker(before.shown, in_paths, cursor.positions or {}, line_maps)
        found = tracker.match({}, self._tree.files).found
        targets = {finding_id: signed.hit for finding_id, signed in found.items() if finding_id in signatures}
        if not targets:
            why = "The scanner does not show these findings on this base, so no fix can be proven."
            raise _NotProven(Ending.UNPROVABLE, why)
        return before, targets, paths

    def _scan(self, patch: Patch, files: frozenset[str], paths: Collection[str]) -> _CheckoutScan:
        """Scan a clean checkout with the patch: only `paths` if that is enough, and otherwise all `files`."""
        watcher, workspaces = self._watcher, self._workspaces
        is_full = not watcher.pack.file_by_file or any(map(watcher.is_configured_by, self._changes))
        try:
            with workspaces.open(patch) as workspace:
                if workspaces.needs_setup_again(patch):
                    workspaces.set_up(workspace)
                shell = Shell(workspace, watcher.settings.timeout)
                scan = watcher.scan(shell, watcher.units(files if is_full else files.intersection(paths)))
                signed_hits = sign_hits(scan.hits, files, shell.read)
        except (ScanFailed, SetupFailed) as error:
            if patch:
                why = f"The scan with the patch failed: {error}"
                raise _NotProven(Ending.BELOW_THRESHOLD, why) from error
            raise _NotProven(Ending.ENVIRONMENT_FAULT, f"The scan of the base failed: {error}") from error
        shown = [signed for signed in signed_hits if not signed.hit.suppressed]
        suppressed = [signed for signed in signed_hits if signed.hit.suppressed]
        return _CheckoutScan(files, scan, shown, suppressed)

    def _patched_files(self) -> frozenset[str]:
        written = {
            path
            for path, change in self._changes.items()
            if change.after and change.after.mode in (FileMode.FILE, FileMode.EXECUTABLE)
        }
        return self._tree.files.difference(self._changes) | written

    def _compare(self, before: _CheckoutScan, after: _CheckoutScan) -> tuple[list[Hit], list[Hit]]:
        """Return the hits that are gone, and the hits that are new."""
        if _match(before.suppressed, after.suppressed, SAME_CODE + EDITED).unmatched:
            suppressed = _format_hits(signed.hit for signed in after.suppressed)
            why = f"The scanner now has suppressed results: {suppressed}. Fix them instead."
            raise _NotProven(Ending.TAMPERED, why)
        matching = _match(before.shown, after.shown, SAME_CODE + EDITED + SAME_MESSAGE + IN_ANOTHER_FILE)
        still_there = matching.found
        gone = [signed.hit for index, signed in enumerate(before.shown) if str(index) not in still_there]
        self._require_still_scanned(gone, after)
        return gone, [signed.hit for signed in matching.unmatched]

    def _require_still_scanned(self, gone: Iterable[Hit], after: _CheckoutScan) -> None:
        """Raise if a hit is gone only because the scanner no longer reads its file."""
        remaining = after.files | {path for path, change in self._changes.items() if change.after}
        unscanned = {hit.path for hit in gone if hit.path and hit.path in remaining} - after.scan.scanned
        if unparsed := unscanned & after.scan.failures.keys():
            raise _NotProven(Ending.BELOW_THRESHOLD, f"The scanner cannot parse {format_names(unparsed)}.")
        if unscanned:
            why = f"The scanner no longer reads {format_names(unscanned)}. Undo the change that caused this."
            raise _NotProven(Ending.TAMPERED, why)


def broken_files(patch: Patch) -> list[str]:
    """Return the existing files that parse on the base, and do not with the patch.

    A scanner may skip such a file without failing.
    """
    return [
        change.path
        for change in patch
        if change.before and change.after and change.after.mode is not FileMode.SYMLINK
        if not _parses(change.after, change.path) and _parses(change.before, change.path)
    ]


def _parses(blob: Blob, path: str) -> bool:
    """Return whether the file parses. Code with no parser needs matching brackets. Other kinds pass."""
    text = text_of(blob)
    if language := language_of(path):
        if language in NOT_PARSED:
            return has_balanced_brackets(lines_of(text, language))
        return outline_of(blob, path) is not None
    try:
        match PurePosixPath(path).suffix:
            case ".json":
                json.loads(text)
            case ".toml":
                tomllib.loads(text)
            case ".yml" | ".yaml":
                list(yaml.parse(text, yaml.SafeLoader))
            case ".sh" | ".bash":
                return not parse_script(text).has_error
    except (ValueError, yaml.YAMLError, RecursionError):
        return False
    return True


def _named_in_warnings(paths: Iterable[str], scan: Scan) -> set[str]:
    text = "\n".join(scan.warnings)
    return {path for path in paths if re.search(rf"(?<![\w.-]){re.escape(path)}(?![\w/-])", text)}


def _match(
    before: Sequence[SignedHit], after: Sequence[SignedHit], match_keys: Iterable[MatchKey]
) -> Matching:
    """Match the hits of two scans. The index of an earlier hit serves as its id."""
    old = {str(index): signed for index, signed in enumerate(before)}
    matching = Matching(after, {key: signed.position for key, signed in old.items() if signed.position})
    matching.recognise({key: signed.signature for key, signed in old.items()}, match_keys)
    return matching


def _format_hits(hits: Iterable[Hit]) -> str:
    return format_names(
        {f"{hit.rule} at {hit.path}:{hit.line or 1}" if hit.path else hit.rule for hit in hits}
    )
