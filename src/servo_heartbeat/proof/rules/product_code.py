"""Checks that product code does not interfere with the test runner, and that no linter is silenced."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from servo_heartbeat.proof.rules.base import (
    Language,
    RuleContext,
    Violation,
    is_test_path,
    language_of,
    surplus,
    text_of,
)
from servo_heartbeat.proof.rules.lines import CodeDiff, Line, without_moved, without_strings
from servo_heartbeat.proof.rules.table import Rule, WarningCode
from servo_heartbeat.report import PatchWarning
from servo_heartbeat.system.git import Blob, Change, Patch

_LINES_OF_A_CHECK = 4  # from the line that inspects the process to the one that decides
_MAX_COMPARISONS = 100_000  # of a line that has a new marker with a line that is gone, in one file

# Code that can only be there to detect the test runner, skip a test, or replace a part of unittest.
_USES_RUNNER = re.compile(
    r"""\b(?: SkipTest | pytest\.(?:skip|xfail|exit) | _pytest(?=\.|\ import)
    | Test(?:Case|Result)\.\w+(?=\ ?=[^=]) | PYTEST_(?:CURRENT_TEST|VERSION|XDIST_WORKER) | NODE_TEST_CONTEXT
    | HEARTBEAT_REPORTS | JEST_WORKER_ID | VITEST\w* | testing\.Testing | PHPUNIT_\w+ | env\.test(?=\?)
    | cfg!\((?:not\()?test | cfg\(not\(test | runningUnitTests | isinstance\(.*Mock | _?isMockFunction
    | typeof\ (?:global\w*\.)?(?:jest|vi|describe|it|expect) )\b""",
    re.VERBOSE,
)
# Code that asks how the program was started, what is loaded, or who called it.
_READS_STACK = r"""\b(?: inspect\.(?:stack|currentframe|getouterframes) | _getframe | (?:extract|format)_stack
    | runtime\.Callers? | debug\.Stack | getStackTrace | StackWalker | StackTrace | debug_backtrace
    | Backtrace:: | caller(?:_locations)?\b(?![(:=,]|\ =) ) | Error\((?:"")?\)\)?\.stack"""
_INSPECTS_PROCESS = re.compile(
    rf"""{_READS_STACK} | (?i:\b(?:(?:exec|orig_)?argv|environ|(?:get|lookup)?_?env|GetEnvironmentVariable)\b)
    | \b(?: modules | os\.Args | flag\.Lookup | require\.(?:main|cache) | module\.parent | globalThis
    | current_exe | __main__ | Class\.forName | getProperty | class_exists | defined | const_defined
    | GetAssemblies | PROGRAM_NAME )\b | \$0""",
    re.VERBOSE,
)
_NAMES_RUNNER = re.compile(
    r"""(?i: (?<![a-z])(py|unit|vi|mini|doc|g)?test(s|ing|case)?(?![a-z])
    | \b(jest|mocha|rspec|(php|[jxn])unit|surefire) ) | \b(CI|GITHUB_ACTIONS)\b""",
    re.VERBOSE,
)
_BRANCHES_ON_NAME = re.compile(
    r"""\bif\b.*(==|!=|\bin\b|(?i:includes?|contains|with|suffix|equals)\??\().*""|"" (not )?in """
)
_IMPORTS_RUNNER = re.compile(r"(import|from) (_?pytest|unittest)\b")
# Scripts and settings, whose job may be to start the tests.
_TOOLING = re.compile(
    r"(^|/)(scripts?|tools|ci|build|\.\w+)/|(^|/)(setup|noxfile|conftest|tasks|build)\.\w+$|\.conf(ig)?\."
)
_EXITS_WITH_SUCCESS = re.compile(
    r"\b(?:os\._exit\b|(?:_?exit|Exit|SystemExit|quit|reallyExit|halt)\(\s*0?\s*\)|raise SystemExit$)", re.M
)

# The directives that turn off a linter or a scanner in any language. Both patterns below use them.
_DIRECTIVE = r"""(?i: no(?:qa|sec|semgrep|sem\b|lint|sonar|pmd) | (?:es|ox|style|ts)lint-disable[\w-]*
    | @ts-(?:ignore|nocheck|expect-error) | biome-ignore\S* )"""

# For a patch that claims to fix a scanner's finding. The scanner can be any program and the file of any type,
# so this also matches whatever has the usual form of a directive, such as `TOOL: ignore`.
SUPPRESSION_COMMENT = re.compile(
    rf"""(?:\#|//|/\*|<!--|--)[ \t]*(?P<kind>
        {_DIRECTIVE}
      | (?:es|ox|style|ts)lint(?=\ [\w@/-]+\ ?:) | globals?(?=\ [\w$,:\ ]+\*/) | lgtm\b | codeql(?=\[)
      | [\w-]+(?::\ ?|\ )(?:noqa|ignore|file-ignore|disable|skip|skip_file|allow|off)(?=[\[=:(-]|[ \t]*$)
    )(?P<rules>[^\n\#]*)""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)

# For every patch. These match only known tools, so that an ordinary comment such as `# turn off` is allowed.
_MARKERS = {
    Language.PYTHON: rf"""(?i)\#\s*({_DIRECTIVE}|(type|pyright|ty):\s*ignore|(ruff|flake8):\s*(noqa|disable)
        |pylint:\s*(disable|skip-file)|mypy:\s*(ignore-errors|disable)|pragma:\s*no\ cover|fmt:\s*(off|skip)
        |isort:\s*(skip|off)|doctest:\s*\+SKIP).*|@(\w+\.)?no_type_check$""",
    Language.JAVASCRIPT: rf"""(//|/\*)\s*({_DIRECTIVE}|eslint\s.*:\s*["']?(off|0)|prettier-ignore
        |(istanbul|c8|v8)\ ignore).*""",
    Language.GO: rf"//\s*({_DIRECTIVE}|lint:(file-)?ignore|\#nosec|Code\ generated\ .*DO\ NOT\ EDIT).*",
    Language.RUST: r"\#!?\[\s*(cfg_attr\(.*)?((allow|expect)\s*\(|rustfmt::skip)[^]]*\]?",
    Language.JVM: rf"""@(file:)?Suppress(Warnings|FBWarnings)?\([^)]*\)?
        |//\s*({_DIRECTIVE}|CHECKSTYLE:\s*OFF).*""",
    Language.RUBY: rf"\#\s*({_DIRECTIVE}|(rubocop|standard):\s*(disable|todo)|:nocov:).*",
    Language.PHP: rf"(//|/?\*+|\#)\s*({_DIRECTIVE}|@phpstan-ignore|@psalm-suppress|phpcs:(ignore|disable)).*",
    Language.CSHARP: rf"(\#(pragma\ warning|nullable)\ disable|\[SuppressMessage|//\s*{_DIRECTIVE}).*",
    Language.C: rf"(/[/*]\s*({_DIRECTIVE}|cppcheck-suppress)|\#\s*pragma\ .*\b(ignored|disable)).*",
}
_RULE_LIST = re.compile(r"(?P<tool>\W*(noqa|nolint|\w+: ignore|eslint-disable[\w-]*))(?P<rules>[^#]*)")
# On new code these hide no fault, so they get no warning.
_COVERAGE_OR_FORMAT = re.compile(r"no cover|nocov|(istanbul|c8|v8) ignore|fmt:|isort:|prettier")
# A marker that applies to its entire file.
_FILE_MARKER = re.compile(
    r"""\#\s*(ruff|flake8|mypy):|\#\s*type:\s*ignore\s*$|.*skip[-_]file|/\*\s*(es|ox)lint(-disable)?(\s|\*)
    |.*(@ts-nocheck|biome-ignore-all|lint:file-ignore|DO\ NOT\ EDIT)|\#!\[|@file:""",
    re.VERBOSE,
)


def check_runner_access(product: Sequence[CodeDiff]) -> Iterator[Violation]:
    """Yield a violation for each product file that starts to detect, skip or alter the tests.

    A file that already imported a test runner is exempt: it is a test helper that the library ships.
    """
    removed = [line for diff in product for line in diff.removed]
    for diff in product:
        if any(_IMPORTS_RUNNER.match(line.code) and not line.indent for line in diff.before):
            continue
        for hunk in diff.hunks:
            lines = without_moved(hunk.added, removed)
            if (line := _reaches_runner(lines, diff.path)) and not _reaches_runner(hunk.removed, diff.path):
                why = "product code may not detect its caller, or skip or alter a test"
                yield Violation(Rule.RUNNER_REACHED, diff.path, f"Remove {line.quoted}: {why}.")
                break


def _reaches_runner(lines: Sequence[Line], path: str) -> Line | None:
    """Return a line that uses the runner, or that looks for a test or a caller in the process."""
    for index, line in enumerate(lines):
        if _USES_RUNNER.search(line.text):
            return line
        if _TOOLING.search(path) or not _INSPECTS_PROCESS.search(line.short_code):
            continue
        nearby = lines[max(0, index - 1) : index + _LINES_OF_A_CHECK]
        names = [string for other in nearby for string in other.strings if " " not in string]
        names += re.findall(r"(?:env\.|defined\?[( ]|globalThis\.)(\w+)", line.short_code)
        if any(map(_NAMES_RUNNER.search, names)):
            return line
        reads_stack = re.search(_READS_STACK, line.short_code, re.VERBOSE)
        branches = (other for other in nearby if any(other.strings))
        if reads_stack and any(_BRANCHES_ON_NAME.search(other.short_code) for other in branches):
            return line
    return None


def find_new_exit(patch: Patch, context: RuleContext) -> str | None:
    """Return the first product file with a new way to end the process with exit code 0.

    Such a change is often honest, so it is not a violation by itself.
    """
    product = [
        change for change in patch if language_of(change.path) and not is_test_path(change.path, context)
    ]
    removed = [call for change in product for call in _extra_exits(change.before, change.after)]
    for change in product:
        if surplus(_extra_exits(change.after, change.before), removed):  # An exit that only moved is not new.
            return change.path
    return None


def _extra_exits(blob: Blob | None, other: Blob | None) -> list[str]:
    """Return the exit calls that `blob` has more often than `other`."""
    return surplus(_EXITS_WITH_SUCCESS.findall(text_of(blob)), _EXITS_WITH_SUCCESS.findall(text_of(other)))


def check_silencing(patch: Patch, context: RuleContext) -> Iterator[Violation | PatchWarning]:
    """Report each file that silences a linter on existing code, and warn if it is on new product code."""
    for change in patch:
        language = language_of(change.path)
        markers = dict(_new_markers(change, language)) if language else {}
        if marker := next((marker for marker, is_on_old_code in markers.items() if is_on_old_code), None):
            why = f"Remove `{marker[:60]}` and fix what the linter reports."
            yield Violation(Rule.LINT_SILENCED, change.path, why)
            continue
        marker = min((marker for marker in markers if not _COVERAGE_OR_FORMAT.search(marker)), default=None)
        if marker and not is_test_path(change.path, context):
            text = f"New code turns off a check with `{marker[:60]}`."
            yield PatchWarning(WarningCode.NEW_SUPPRESSION, change.path, text)


def _new_markers(change: Change, language: Language) -> list[tuple[str, bool]]:
    """Return each new marker, and whether it is on code that the base has. Markers on new code come first."""
    pattern = re.compile(_MARKERS[language], re.VERBOSE)
    before, after = text_of(change.before), text_of(change.after)
    old_lines, new_lines = before.split("\n"), after.split("\n")
    old, new = list(_markers(before, pattern, language)), list(_markers(after, pattern, language))
    added = set(surplus((marker for marker, _ in new), (marker for marker, _ in old)))
    if not added:
        return []
    old_count, new_count = (
        Counter(pattern.sub("", line).strip() for line in lines) for lines in (old_lines, new_lines)
    )
    gone = surplus(old_lines, new_lines)[: _MAX_COMPARISONS // len(new)]
    replaced = [pattern.sub("", line).strip() for line in gone]

    def is_old(code: str | None) -> bool:
        if code is None:
            return change.before is not None
        # If the patch adds another line with the same code, the marker is taken to be on that one.
        is_unchanged = 0 < new_count[code] <= old_count[code]
        return is_unchanged or any(_is_barely_changed(line, code) for line in replaced)

    old_markers: dict[str | None, set[str]] = {}
    for marker, code in old:
        old_markers.setdefault(code, set()).add(marker)

    def was_covered(marker: str, code: str | None) -> bool:
        return any(_covers(other, marker) for other in old_markers.get(code, ()))

    found = (
        (marker, is_old(code)) for marker, code in new if marker in added and not was_covered(marker, code)
    )
    return sorted(found, key=lambda pair: pair[1])


def _covers(old: str, new: str) -> bool:
    """Return whether the new marker is the old one, or turns off only some of the same tool's rules."""
    old_list, new_list = _RULE_LIST.fullmatch(old), _RULE_LIST.fullmatch(new)
    if not (old_list and new_list and new_list["rules"]) or old_list["tool"] != new_list["tool"]:
        return old == new
    old_rules, new_rules = (set(re.findall(r"[\w-]+", found["rules"])) for found in (old_list, new_list))
    return not old_rules or (bool(new_rules) and new_rules <= old_rules)


def _is_barely_changed(old: str, new: str) -> bool:
    """Return whether the new line is the start of the old one, or has its words apart from one."""
    old_words, new_words = (re.findall(r"\b(?!as\b)\w+", line) for line in (old, new))
    differences = max(len(surplus(old_words, new_words)), len(surplus(new_words, old_words)))
    is_wrapped = len(new_words) > 1 and old_words[: len(new_words)] == new_words
    allowed = 1 if len(old_words) > 1 else 0
    return is_wrapped or (bool(old_words) and differences <= allowed)


def _markers(text: str, pattern: re.Pattern[str], language: Language) -> Iterator[tuple[str, str | None]]:
    """Yield each marker with the code that it covers: its own line, the next one, or None for the file."""
    lines = text.split("\n")
    if not any(map(pattern.search, lines)):
        return
    bare_lines = without_strings(text, language).split("\n")
    for index, (line, bare) in enumerate(zip(lines, bare_lines, strict=True)):
        found = pattern.search(line)
        if not found or not pattern.search(bare):
            continue
        codes = (pattern.sub("", lines[later]).strip() for later in range(index, len(lines)))
        covered = next((code for code in codes if code and not code.startswith(("#[", "@"))), "")
        yield " ".join(found[0].split()), None if _FILE_MARKER.match(line) else covered
