"""A watcher: a pack together with its settings from the config.

A pack can come from another package. Any error in it is raised as ScanFailed.
"""

import os
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from difflib import get_close_matches
from importlib import import_module
from importlib.metadata import entry_points
from traceback import format_exception_only
from typing import Any

import msgspec
from msgspec.structs import fields, replace
from pathspec import GitIgnoreSpec

from servo_heartbeat.config.settings import WatcherSettings
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import Finding, matches_rule
from servo_heartbeat.system.secrets import Secrets
from servo_heartbeat.system.signals import Interrupted
from servo_heartbeat.watchers.pack import Hit, Pack, Scan
from servo_heartbeat.watchers.sarif import command_pack
from servo_heartbeat.watchers.shell import ScanFailed, Shell, batches, with_tools

ENTRY_POINTS = "servo_heartbeat.packs"

_COMMAND_PACK = "command"
_SHIPPED_PACKS = ("ruff", "mypy", "pyright", "eslint", "bandit", "zizmor", "pip-audit", "npm-audit")
_VALID_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)  # A watcher's name is used as a folder name.
_SHELL_WORD = re.compile(r"""[^\s"';&|()<>=]+""")

_MAX_HITS = 100_000
_MAX_NAME_CHARACTERS = 120
_MAX_TEXT_CHARACTERS = 600
_MAX_PATH_CHARACTERS = 1000
_MAX_LINE_NUMBER = 2**31 - 1


class Watcher:
    """Runs one pack with the settings from the config, and checks everything that the pack returns."""

    def __init__(self, name: str, pack: Pack, settings: WatcherSettings) -> None:
        self.name = name
        self.pack = _validate_pack(pack)
        self.settings = settings
        self.guidance = self.pack.guidance
        self.domain = settings.domain or self.pack.domain
        self.interval = self.pack.interval if settings.interval is None else settings.interval
        included = [glob for glob in settings.paths if not glob.startswith("!")]
        excluded = [glob.removeprefix("!") for glob in settings.paths if glob.startswith("!")]
        self._included = GitIgnoreSpec.from_lines(included or ["*"])
        self._excluded = GitIgnoreSpec.from_lines(excluded)
        self._units = GitIgnoreSpec.from_lines(self.pack.units)
        self._settings_files = GitIgnoreSpec.from_lines(self.pack.settings)

    def units(self, files: Iterable[str]) -> list[str]:
        """Return, sorted, the files that the pack checks and that the watcher's `paths` allow."""
        return sorted(file for file in files if self._units.match_file(file) and self.watches(file))

    def watches(self, path: str) -> bool:
        """Return True if the watcher's `paths` allow the file."""
        return self._included.match_file(path) and not self._excluded.match_file(path)

    def selects(self, rule: str) -> bool:
        """Return True if the watcher's `select` and `ignore` allow the rule."""
        is_selected = any(matches_rule(rule, pattern) for pattern in self.settings.select or ("*",))
        return is_selected and not any(matches_rule(rule, pattern) for pattern in self.settings.ignore)

    def is_configured_by(self, path: str) -> bool:
        """Return True if the file can change the scanner's result for other files."""
        return self._settings_files.match_file(path)

    def named_paths(self) -> set[str]:
        """Return each word of the configured `command` and `fix` as a path. Some are scripts or settings."""
        text = " ".join((*self.settings.command, *self.settings.fix))
        return {posixpath.normpath(word) for word in _SHELL_WORD.findall(text)}

    def may_fix(self, fixable: bool | None) -> bool:
        """Return True if a free fixer may be able to fix a hit. `fixable` is what the scanner says of it."""
        return bool(self.settings.fix or (self.pack.fix and fixable is not False))

    def may_fix_in_a_test(self, hit: Hit) -> bool:
        """Return True if a free fixer may be able to fix the hit. No agent is paid to edit a test."""
        return self.may_fix(hit.fixable) and hit.rule not in self.pack.assertion_rules

    def fix_argv(self, findings: Sequence[Finding]) -> tuple[str, ...] | None:
        """Return the command of the free fixer for findings of one rule, or None if there is none.

        The scanner's `fixable` flag applies only to the pack's fixer, not to a `fix` from the config.
        Raises ScanFailed if the pack fails. Its message is not yet redacted.
        """
        if self.settings.fix:
            return with_tools(self.settings.fix)
        fixable = [finding.evidence for finding in findings if finding.evidence.fixable is not False]
        files = sorted({evidence.path for evidence in fixable if evidence.path})
        return self.pack_fix_argv(fixable[0].rule or "", files) if files else None

    def pack_fix_argv(self, rule: str, files: Sequence[str]) -> tuple[str, ...] | None:
        """Return the pack's own command for a rule in these files, or None. It raises like `fix_argv`."""
        if not (self.pack.fix and rule):
            return None
        with _pack_errors("The pack's `fix` function failed"):
            argv = _convert(self.pack.fix(rule, next(batches(files))), tuple[str, ...])
            if any(b"\0" in os.fsencode(word) for word in argv):
                raise ValueError("its command contains a NUL character")
        return with_tools(argv) if argv else None

    def version(self, shell: Shell) -> str:
        """Return the first line of the scanner's `--version`, or "" if the pack names no program."""
        if not self.pack.program:
            return ""
        with _pack_errors("The pack's `program` could not be run"):
            printed = shell.run([self.pack.program, "--version"], fine=(0,))
        return _clean_text(printed.stdout.strip().partition("\n")[0], shell.secrets, _MAX_NAME_CHARACTERS)

    def scan(self, shell: Shell, units: Sequence[str]) -> Scan:
        """Run the pack's scan. Limit and redact its texts, and drop hits in files that it failed on."""
        secrets = shell.secrets
        try:
            with _pack_errors("The pack's `scan` function failed"):
                returned = self.pack.scan(shell, units)
                if not isinstance(returned, Scan):
                    raise TypeError(f"it returned {type(returned).__name__} instead of a Scan")
                scan: Scan = _convert(returned, Scan)
        except ScanFailed as error:
            raise ScanFailed(secrets.redact(str(error))) from error
        failed = {path: reason for path, reason in scan.failures.items() if self.watches(path)}
        wanted = {path for path in {hit.path for hit in scan.hits} if not path or self.watches(path)}
        hits = [hit for hit in scan.hits if hit.path in wanted and hit.path not in failed]
        if len(hits) > _MAX_HITS:
            raise ScanFailed(f"The scanner has over {_MAX_HITS:,} findings; narrow its rules or `paths`.")
        return Scan(
            [_clean_hit(hit, secrets) for hit in hits],
            scan.scanned - failed.keys(),
            {_clean_path(path, secrets): _clean_text(reason, secrets) for path, reason in failed.items()},
            [_clean_text(warning, secrets) for warning in scan.warnings[:_MAX_HITS]],
        )


def load_watchers(settings: Mapping[str, WatcherSettings]) -> dict[str, Watcher]:
    """Create the watchers of the config, by name. Raises a Refusal if an entry is invalid."""
    by_lower_case: dict[str, str] = {}
    for name in settings:
        if not _VALID_NAME.fullmatch(name):
            hint = "Use up to 64 letters, digits, dots, dashes and underscores, starting with a letter."
            raise _invalid_entry(name, "has a name that cannot be used for a folder", hint)
        if (other := by_lower_case.setdefault(name.lower(), name)) != name:
            raise _invalid_entry(name, f"differs from {other!r} only in case", "Rename one of the two.")
    return {name: Watcher(name, _choose_pack(name, entry), entry) for name, entry in settings.items()}


def _choose_pack(watcher: str, entry: WatcherSettings) -> Pack:
    pack_name = (entry.pack or _COMMAND_PACK).lower()
    if pack_name != _COMMAND_PACK:
        if entry.command or entry.format:
            problem = "has a pack, and a `command` or `format` too"
            raise _invalid_entry(watcher, problem, "Keep one of the two.")
        return _import_pack(watcher, pack_name)
    if not entry.command:
        problem = "has no command" if entry.pack else "has neither pack nor command"
        hint = "Set a pack, such as `pack: ruff`, or a `command` that prints SARIF."
        raise _invalid_entry(watcher, problem, hint)
    if (entry.format or "sarif").lower() != "sarif":
        hint = "Make the command print SARIF 2.1, and set `format: sarif`."
        raise _invalid_entry(watcher, f"has the unsupported format {entry.format!r}", hint)
    return command_pack(entry.command)


def _import_pack(watcher: str, name: str) -> Pack:
    """Import a pack that ships with heartbeat, or one that another package registers as an entry point.

    An unknown name is refused. For a pack that is installed but broken, return one whose scan fails.
    """
    if name in _SHIPPED_PACKS:
        shipped: Pack = import_module(f"servo_heartbeat.watchers.packs.{name.replace('-', '_')}").PACK
        return shipped
    installed = {point.name.lower(): point for point in entry_points(group=ENTRY_POINTS)}
    if name not in installed:
        known = [*_SHIPPED_PACKS, _COMMAND_PACK, *sorted(installed)]
        [nearest] = get_close_matches(name, known, n=1, cutoff=0)
        hint = f"Did you mean {nearest!r}? The packs are: {', '.join(known)}."
        raise _invalid_entry(watcher, f"has the unknown pack {name!r}", hint)
    hint = f"Fix or reinstall the package that provides {installed[name].value}"
    try:
        with _pack_errors(f"The pack {name!r} does not load", hint):
            loaded = installed[name].load()
            if not isinstance(loaded, Pack):
                raise TypeError(f"its entry point is {type(loaded).__name__} instead of a Pack")
    except ScanFailed as error:
        return _failing_pack(str(error))
    return loaded


def _invalid_entry(watcher: str, problem: str, hint: str) -> Refusal:
    return Refusal(Reason.CONFIG_INVALID, f".servo/heartbeat.yml: the watcher {watcher!r} {problem}", hint)


@contextmanager
def _pack_errors(problem: str, hint: str = "Update the pack, or report this to its author") -> Iterator[None]:
    """Turn a pack's errors into ScanFailed. Refusals pass through, and so do signals.

    What the pack prints goes to stderr, because stdout may carry a JSON document.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except ScanFailed as error:
        raise ScanFailed(_replace_surrogates(str(error))) from error
    except BaseException as error:
        _raise_refusal_or_signal(error)
        cause = "".join(format_exception_only(error)).strip()
        raise ScanFailed(_replace_surrogates(f"{problem}. {hint}: {cause}")) from error


def _raise_refusal_or_signal(error: BaseException) -> None:
    """Raise the error again if it must stop the beat. An asyncio task group wraps such errors in a group."""
    if isinstance(error, Refusal | Interrupted):
        raise error
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            _raise_refusal_or_signal(member)


def _convert(value: object, annotation: Any) -> Any:
    """Return the value as the annotated type, or raise. Creating a Struct does not check its fields."""
    return msgspec.convert(msgspec.to_builtins(value, enc_hook=list), annotation, strict=False)


def _validate_pack(pack: Pack) -> Pack:
    """Return the pack with its fields checked. If one is invalid, return a pack whose scan fails."""
    values = {}
    try:
        for field in fields(Pack):
            if field.name in ("scan", "fix"):
                continue
            with _pack_errors(f"The pack's `{field.name}` is invalid"):
                values[field.name] = _convert(getattr(pack, field.name), field.type)
                if field.name in ("units", "settings"):
                    GitIgnoreSpec.from_lines(values[field.name])
                elif field.name in ("domain", "guidance"):
                    values[field.name] = _replace_surrogates(values[field.name])
    except ScanFailed as error:
        return _failing_pack(str(error))
    return replace(pack, **values)


def _failing_pack(message: str) -> Pack:
    def scan(_shell: Shell, _units: Sequence[str]) -> Scan:
        raise ScanFailed(message)

    return Pack(program=None, domain="", guidance="", units=("*",), scan=scan, file_by_file=False, interval=0)


def _clean_hit(hit: Hit, secrets: Secrets) -> Hit:
    """Return the hit with its texts redacted and limited. Drop a line number or URL that is not usable."""
    url = None
    if hit.url and hit.url.startswith("https://") and len(hit.url) <= _MAX_TEXT_CHARACTERS:
        url = _clean_text(hit.url, secrets)
    return replace(
        hit,
        rule=_clean_text(hit.rule, secrets, _MAX_NAME_CHARACTERS),
        message=_clean_text(hit.message, secrets),
        path=hit.path and _clean_path(hit.path, secrets),
        line=hit.line if hit.line and 0 < hit.line <= _MAX_LINE_NUMBER else None,
        hint=hit.hint and _clean_text(hit.hint, secrets),
        url=url,
    )


def _clean_text(text: str, secrets: Secrets, limit: int = _MAX_TEXT_CHARACTERS) -> str:
    return _replace_surrogates(" ".join(secrets.redact(text).split())[:limit])


def _clean_path(path: str, secrets: Secrets) -> str:
    return _replace_surrogates(secrets.redact(path)[:_MAX_PATH_CHARACTERS])


def _replace_surrogates(text: str) -> str:
    """Return the text with "?" for each character that cannot be saved as UTF-8."""
    return text.encode(errors="replace").decode()
