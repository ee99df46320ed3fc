"""Runs a watcher's fixer. Then fixes the hits that it caused, restores declined hits, and formats.

A hit is declined if its finding is skipped, or if `select` or `ignore` leaves out its rule.
"""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import starmap

from msgspec.structs import replace

from servo_heartbeat.findings import Evidence, Finding, Status
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.proof.formatters import (
    FORMAT_CHANGED_FILES,
    UNDO_OTHER_FILES,
    Script,
    formatter_commands,
)
from servo_heartbeat.proof.oracle import ORACLE
from servo_heartbeat.proof.verifier import BaseCommit
from servo_heartbeat.sources.source import FreeFix, RunCommand
from servo_heartbeat.sources.watcher_run import watcher_findings
from servo_heartbeat.watchers.cursor import WatcherCursor, watcher_file
from servo_heartbeat.watchers.line_map import LineMap, parse_diff
from servo_heartbeat.watchers.pack import Hit
from servo_heartbeat.watchers.restore import Restore, plan_restores
from servo_heartbeat.watchers.scan_diff import GitTree
from servo_heartbeat.watchers.shell import ScanFailed, Shell, with_tools
from servo_heartbeat.watchers.watcher import Watcher
from servo_heartbeat.workspace.workspace import Workspace

_MAX_EXTRA_ROUNDS = 3
_DIFF = ("git", "-c", "core.quotePath=false", "diff", "-U0", "--relative", "--no-renames", "HEAD")
_REWRITE_FILE = 'old=$(mktemp) new=$(mktemp); git show "HEAD:$0" >"$old"; cat "$0" >"$new"; {{ {}; }} >"$0"'


class WatcherFix:
    """Runs the commands of one free fix in a workspace."""

    def __init__(
        self, watcher: Watcher, inbox: Inbox, base: BaseCommit, workspace: Workspace, run: RunCommand
    ) -> None:
        self._watcher, self._inbox, self._base = watcher, inbox, base
        self._workspace, self._run = workspace, run
        self._undone: dict[str, LineMap] = {}  # the fixer's changes to files with declined hits, by path

    def make(self, fix: FreeFix) -> set[str]:
        """Run the fixer, and again for each rule that it newly breaks, as by leaving an import unused.

        Return the ids of the findings whose fix may have been undone with that of a skipped or ignored hit.
        """
        findings = fix.candidate.findings
        files = sorted({finding.evidence.path for finding in findings if finding.evidence.path})
        skipped, unwanted = self._skipped_hits(), list(map(_hit_of, findings))
        before = self._scan_base(files, has_skips=bool(skipped))
        own_rules, further_rules = {hit.rule for hit in unwanted}, set[str]()
        commands = fix.commands
        for _ in range(1 + _MAX_EXTRA_ROUNDS):
            for argv in commands:
                self._run(argv)
            declined = skipped + self._ignored_hits(before, own_rules | further_rules)
            # Of a further rule, only what the fix has caused may go.
            older = [hit for hit in before if hit.rule in further_rules]
            self._restore(declined, older, unwanted, before)
            if self._watcher.settings.fix and not self._undone:  # It has fixed all rules at once.
                break
            caused = self._hits_of_rules_broken_more(files, before)
            if not (commands := self._fix_commands(caused)):
                break
            further_rules |= {hit.rule for hit in caused} - own_rules
            known = {(hit.path, hit.message) for hit in before}
            unwanted += (replace(hit, line=None) for hit in caused if (hit.path, hit.message) not in known)
        if self._run(with_tools(FORMAT_CHANGED_FILES)).code:
            self._format_as_the_oracle_does()
        return {finding.finding_id for finding in findings if self._may_be_undone(finding.evidence)}

    def _scan_base(self, files: Sequence[str], *, has_skips: bool) -> list[Hit]:
        """Return the fixable hits before the fixer runs. A `fix` from the config may change any file."""
        settings, base = self._watcher.settings, self._base.workspaces.base
        if not settings.fix:
            return self._fixable_hits(files)
        if not (has_skips or settings.select or settings.ignore):
            return []
        return self._fixable_hits(self._watcher.units(GitTree(base.top, base.prefix, base.commit).files))

    def _fixable_hits(self, files: Sequence[str]) -> list[Hit]:
        try:
            hits = self._watcher.scan(self._shell(), files).hits
        except ScanFailed:  # The scan that proves the patch will fail too, and say why.
            return []
        return [hit for hit in hits if hit.path and self._watcher.may_fix(hit.fixable) and not hit.suppressed]

    def _hits_of_rules_broken_more(self, files: Sequence[str], before: Sequence[Hit]) -> list[Hit]:
        hits = self._fixable_hits(files)
        more = _count(hits) - _count(before)
        return [hit for hit in hits if (hit.rule, hit.path) in more]

    def _fix_commands(self, hits: Sequence[Hit]) -> list[tuple[str, ...]]:
        if hits and self._watcher.settings.fix:
            return [with_tools(self._watcher.settings.fix)]
        files_by_rule = defaultdict(list)
        for rule, path in sorted(_count(hits)):
            files_by_rule[rule].append(path)
        with suppress(ScanFailed):
            commands = (self._watcher.pack_fix_argv(rule, paths) for rule, paths in files_by_rule.items())
            return list(dict.fromkeys(filter(None, commands)))
        return []

    def _skipped_hits(self) -> list[Hit]:
        """Return the skipped findings that a fixer may change, if the last scan showed them."""
        name = self._watcher.name
        cursor = self._inbox.folder.load(watcher_file(name), WatcherCursor) or WatcherCursor()
        return [
            _hit_of(finding)
            for finding_id, finding in watcher_findings(name, self._inbox).items()
            if finding.status is Status.SKIPPED and finding_id in cursor.signatures
            if self._watcher.may_fix(finding.evidence.fixable)
        ]

    def _ignored_hits(self, hits: Sequence[Hit], fixed_rules: set[str]) -> list[Hit]:
        """Return the hits of the ignored rules that have the same fix command as one of `fixed_rules`."""
        watcher = self._watcher
        ignored = {rule for rule in {hit.rule for hit in hits} if not watcher.selects(rule)}
        if ignored and not watcher.settings.fix:
            with suppress(ScanFailed):
                files = [hits[0].path or ""]
                commands = {watcher.pack_fix_argv(rule, files) for rule in fixed_rules}
                ignored = {rule for rule in ignored if watcher.pack_fix_argv(rule, files) in commands}
        return [hit for hit in hits if hit.rule in ignored]

    def _restore(
        self, declined: Sequence[Hit], older: Sequence[Hit], unwanted: Sequence[Hit], before: Sequence[Hit]
    ) -> None:
        """Undo the fixes of the `declined` and the `older` hits. A fixer changes a whole file.

        A line is kept if it was changed for another rule, as a skipped rule may be broken on most lines.
        """
        if not (declined or older):
            return
        with suppress(ScanFailed):
            line_maps = parse_diff(self._shell().run(_DIFF).stdout)
            fewer = _count(before) - _count(self._fixable_hits(self._watcher.units(line_maps)))
            declined_in = _by_path(hit for hit in declined if (hit.rule, hit.path) in fewer)
            older_in = _by_path(hit for hit in older if (hit.rule, hit.path) in fewer)
            unwanted_in = _by_path(unwanted)
            for path, line_map in line_maps.items():
                kept = declined_in[path] + older_in[path]
                if restores := list(plan_restores(line_map, kept, unwanted_in[path])):
                    self._run(("bash", "-c", _REWRITE_FILE.format(_splice_script(restores)), f"./{path}"))
                if any(hit.line and line_map.hunk_at(hit.line) for hit in declined_in[path]):
                    self._undone.setdefault(path, line_map)

    def _may_be_undone(self, evidence: Evidence) -> bool:
        """Return whether the fixer fixed this finding, in a file where it also changed a declined hit."""
        line_map = self._undone.get(evidence.path or "")
        return bool(line_map and (evidence.fixable or line_map.hunk_at(evidence.line or 0)))

    def _format_as_the_oracle_does(self) -> None:
        """Run any formatter that the oracle checks. This takes as long as the oracle, so it comes second."""
        if commands := formatter_commands([Script(f"./{ORACLE}")], self._base.read_project_file):
            for argv in (*commands, UNDO_OTHER_FILES):
                self._run(argv)

    def _shell(self) -> Shell:
        return Shell(self._workspace, self._watcher.settings.timeout)


def _hit_of(finding: Finding) -> Hit:
    evidence = finding.evidence
    message = finding.detail.partition(": ")[2]  # It follows the place.
    return Hit(rule=evidence.rule or "", message=message, path=evidence.path, line=evidence.line)


def _count(hits: Iterable[Hit]) -> Counter[tuple[str, str]]:
    return Counter((hit.rule, hit.path or "") for hit in hits)


def _by_path(hits: Iterable[Hit]) -> defaultdict[str | None, list[Hit]]:
    groups = defaultdict(list)
    for hit in hits:
        groups[hit.path].append(hit)
    return groups


def _splice_script(restores: Iterable[Restore]) -> str:
    """Return commands that print the file `$new`, with these pieces from the file `$old`."""
    commands, start = [], 1
    for old, new, edits in restores:
        if start < new.start:
            commands.append(f'sed -n {start},{new.start - 1}p "$new"')
        script = "\n".join([*starmap(_sed_edit, edits.items()), f"{old.start},{old.stop - 1}p"])
        commands.append(f'sed -n {shlex.quote(script)} "$old"')
        start = new.stop
    return "; ".join([*commands, f'tail -n +{start} "$new"'])


def _sed_edit(line: int, text: str | None) -> str:
    """Return the sed command that deletes a line, or that replaces it and keeps its line end."""
    if text is None:
        return f"{line}d"
    return f"{line}s/^[^\r]*/" + re.sub(r"[\\/&]", r"\\\g<0>", text) + "/"
