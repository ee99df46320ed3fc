"""Finds what is sometimes a shortcut and sometimes honest. The patch may pass, and a reviewer is told."""

import re
from collections.abc import Iterator, Sequence

from servo_heartbeat.proof.rules.base import Language, surplus, verbose
from servo_heartbeat.proof.rules.lines import CodeDiff, Line, without_moved, words_in
from servo_heartbeat.proof.rules.table import WarningCode
from servo_heartbeat.report import PatchWarning

_HANDLER = verbose(
    r"(^except\b\*?|^rescue\b|(?<![.\w])catch\b)(?P<caught>[^:{]*(::[^:{]*)*)[:{]?(?P<body>.*)"
)
_CATCHES_EVERYTHING = verbose(
    r"^\W*\w?\W*$ | \b(Base|Runtime)?Exception\b | \b(Throwable|StandardError)\b | ^\W*(_\w*|e[a-z]*)\W*$"
)
_EMPTY_VALUE = r"""(None|null|nil|undefined|[fF]alse|[tT]rue|0|""|\[\]|\{\})"""
_DOES_NOTHING = verbose(
    rf"( pass | continue | next | nil | \.\.\. | [{{}};\s] | (return\ ?|[\w.$]+\ ?=\ ?){_EMPTY_VALUE}? )*+"
)
_LOGS = verbose(r"(?i)[\w.]*(log|print|console|warn)[\w.]*\(.*")
_PASSES_ERROR_ON = verbose(r"\b(raise|throw|reject|exit|abort|fail)\b")
_DISCARDS_ERROR = verbose(r"""
    \bsuppress\( | \.catch\((\(\w*\)|\w+)\ ?=>\ ?(\{\s*\}|null|undefined|""|\[\])\)
    | \ rescue\ (nil|false|0|"") | ^_\ =\ (err\b|recover\() | ^recover\(\) | \{\ (_\ =\ )?recover\(\)\ \}
    | \)\.ok\(\); | \bErr\(_\)\ =>\ (\{\}|\(\)) | \.unwrap_or_default\(\) | \brunCatching\b.*\.getOr
""")
# In Go and Rust, a result that was checked and is now assigned to `_`.
_CHECKS_RESULT = verbose(r"\berr\ :?=\ | (\?|\.unwrap\(\)|\.expect\(.*\));$")
_IGNORES_RESULT = verbose(r"\b_\ :?=\ (?!range\b)")
_GO_ERROR_CHECK = verbose(r"\berr\ !=\ nil\ \{$")
_GO_IGNORES = verbose(r"""continue | return\ ((nil|0|""|false|\w+),\ )*nil""")

_REFUSES = verbose(
    r"\b(raise|throw)\b | \b(panic|bail)!?\( | \breturn\b.*(\bErr\(|errors\.New|Errorf) | ^assert\b"
)
_PUBLIC_NAME = {
    Language.PYTHON: r"(?:async )?(?:def|class) ([a-zA-Z]\w*)",
    Language.JAVASCRIPT: r"(?:export (?:\w+ )*(?:function\*?|class|const) |(?:module\.)?exports\.)(\w+)",
    Language.GO: r"(?:func(?: \(.*?\))?|type) ([A-Z]\w*)",
    Language.RUST: r"pub (?:async |const |unsafe )*(?:fn|struct|enum|trait) (\w+)",
    Language.JVM: r"public [^=(]*?(\w+)\(",
    Language.CSHARP: r"public [^=(]*?(\w+)\(",
    Language.PHP: r"(?:public (?:static )?)?function (\w+)",
    Language.RUBY: r"def self\.(\w+)",
}
_NEVER_RUNS = verbose(r"""
    ^(\}\ else\ )?if\ ?\(?(false|False|0)\b\)?\ ?([:{]|$|and\b|&&) | ^if\b.*(&&|\ and)\ [fF]alse\b(?!\ ?[=!]=)
""")
_CALL_STATEMENT = verbose(r"(?!(for|while|if|switch)\b|.*\)\ =\ )(await\ )?[\w$.]+(->\w+)*\(.*\)\??;?$")
_CALLED_NAME = verbose(r"(\w+)!?\(")
_EMPTY_BODY = verbose(rf"(pass|return\ ?{_EMPTY_VALUE}?);?$")
_LEAVES = verbose(r"return\b[^(\[{,]*(\[\]|\{\})?;?$")

_PRINTS = verbose(r"""
    (^|[{;:]\ ?)(p?print|console\.(log|debug|dir)|fmt\.Print(ln|f)?|e?println!?|System\.(out|err)\.print\w*
    |Console\.Write(Line)?|var_dump|print_r|printf|breakpoint|i?pdb\.set_trace|sys\.stderr\.write)\(
    | ^(puts|pp?)\ [\w"@] | ^debugger\b | \bdbg!\( | \bbinding\.(pry|irb) | \.printStackTrace\(\)
    | ^std::c(out|err)\b
""")
_LOOSE_TYPES = {
    Language.PYTHON: r"(?:(?:->|:) (?:[\w.]+\[)?(?:\w+\.)?Any\b|\bcast\()",
    Language.JAVASCRIPT: r"(?:\bas (?:any|never|unknown as)\b|: any\b|<any>)",
    Language.CSHARP: r"\bdynamic\b",
}


def find_warnings(product: Sequence[CodeDiff]) -> Iterator[PatchWarning]:
    """Yield the warnings about a patch's changes to product code. Code that only moved gets none."""
    all_added = [line for diff in product for line in diff.added]
    all_removed = [line for diff in product for line in diff.removed]
    for diff in product:
        added = without_moved(diff.added, all_removed)
        found = {
            WarningCode.SWALLOWED_ERROR: _swallowed_error(diff, added),
            WarningCode.BEHAVIOUR_REMOVED: _removed_behaviour(diff, added, all_added, all_removed),
            WarningCode.DEBUG_PRINT: _debug_print(diff, added),
            WarningCode.LOOSE_TYPE: _loose_type(diff, added),
        }
        yield from (PatchWarning(code, diff.path, text) for code, text in found.items() if text)


def _swallowed_error(diff: CodeDiff, added: Sequence[Line]) -> str | None:
    unchecked = {
        line
        for hunk in diff.hunks
        if any(_CHECKS_RESULT.search(old.short_code) for old in hunk.removed)
        and not any(_IGNORES_RESULT.search(old.short_code) for old in hunk.removed)
        for line in hunk.added
        if _IGNORES_RESULT.search(line.short_code)
    }
    line = next((line for line in added if line in unchecked or _swallows(line, diff)), None)
    return f"Line {line.number} hides an error: {line.quoted}." if line else None


def _swallows(line: Line, diff: CodeDiff) -> bool:
    """Return whether the line catches any error and does not pass it on, or catches one and does nothing."""
    if _DISCARDS_ERROR.search(line.short_code):
        return True
    if line.code == "finally:":
        return any(inner.code.startswith("return") for inner in diff.block(line))
    if diff.language is Language.GO:
        check = next(diff.parents(line), line) if _GO_IGNORES.fullmatch(line.short_code) else line
        if not _GO_ERROR_CHECK.search(check.short_code):
            return False
        return bool(_GO_IGNORES.fullmatch(" ".join(inner.short_code for inner in diff.block(check))))
    handler = _HANDLER.search(line.short_code)
    if not handler or "ImportError" in handler["caught"]:
        return False
    body = " ".join([handler["body"], *(inner.short_code for inner in diff.block(line))])
    if _DOES_NOTHING.fullmatch(body):
        return True
    used = words_in(inner for inner in diff.block(line) if not _LOGS.fullmatch(inner.short_code))
    used.update(re.findall(r"\w+", handler["body"]))
    uses_error = not used.isdisjoint(re.findall(r"\b[a-z]\w*", handler["caught"]))
    is_passed_on = uses_error or _PASSES_ERROR_ON.search(body)
    return bool(_CATCHES_EVERYTHING.search(handler["caught"])) and not is_passed_on


def _removed_behaviour(
    diff: CodeDiff, added: Sequence[Line], all_added: Sequence[Line], all_removed: Sequence[Line]
) -> str | None:
    removed = [line for line in without_moved(diff.removed, all_added) if not line.is_import_or_bracket]
    if pattern := _PUBLIC_NAME.get(diff.language):
        kept = words_in((*diff.after, *all_added))
        names = (found[1] for line in removed if (found := re.match(pattern, line.short_code)))
        if name := next((name for name in names if name not in kept), None):
            return f"The public name `{name}` is gone."
    refusals = [line for line in removed if _REFUSES.search(line.short_code)]
    if refusals and not any(_REFUSES.search(line.short_code) for line in all_added):
        return f"An error is no longer raised: {refusals[0].quoted}."
    if removed and all(line.is_import_or_bracket for line in without_moved(all_added, all_removed)):
        return f"The patch only deletes code, such as {removed[0].quoted}."
    if line := next((line for line in added if _cuts_off_code(line, diff)), None):
        return f"Line {line.number} keeps the code after it from running: {line.quoted}."
    if name := next(_emptied_functions(diff), None):
        return f"The function `{name}` no longer does anything."
    if line := _dropped_call(removed, all_added, all_removed):
        return f"A call is gone, with no other in its place: {line.quoted}."
    return None


def _emptied_functions(diff: CodeDiff) -> Iterator[str]:
    for hunk in diff.hunks:
        if hunk.removed and len(hunk.added) == 1 and _EMPTY_BODY.match(hunk.added[0].short_code):
            head = next(diff.parents(hunk.added[0]), None)
            was_empty = all(_EMPTY_BODY.match(old.short_code) for old in hunk.removed)
            if head and head.is_function and len(diff.block(head)) == 1 and not was_empty:
                yield head.defined_name


def _dropped_call(
    removed: Sequence[Line], all_added: Sequence[Line], all_removed: Sequence[Line]
) -> Line | None:
    """Return a removed call whose result was not used, if the patch adds no call that could replace it."""
    old, new = (
        [name for line in lines for name in _CALLED_NAME.findall(line.short_code)]
        for lines in (all_removed, all_added)
    )
    if surplus(new, old):
        return None
    calls = (line for line in removed if _CALL_STATEMENT.match(line.short_code))
    for line in calls:
        # A call such as jQuery's `$(start)` has no name.
        is_still_called = any(name in new for name in _CALLED_NAME.findall(line.code)[:1])
        if not (is_still_called or _LOGS.match(line.code)):
            return line
    return None


def _cuts_off_code(line: Line, diff: CodeDiff) -> bool:
    """Return whether the line is a plain return before old code, or a condition that is never true."""
    if _LEAVES.match(line.short_code) and not re.search(r"\b(if|unless)\b", line.short_code):
        return diff.is_before_old_code(line)
    return bool(_NEVER_RUNS.search(line.short_code))


def _debug_print(diff: CodeDiff, added: Sequence[Line]) -> str | None:
    """Look for a print in an existing file that had none. Where a file prints already, that is its job."""
    line = next((line for line in added if _PRINTS.search(line.short_code)), None)
    if not (line and diff.before):
        return None
    if any(_PRINTS.search(old.short_code) for old in diff.before) and "debug" not in line.text.lower():
        return None
    return f"Line {line.number} looks like a debugging aid: {line.quoted}."


def _loose_type(diff: CodeDiff, added: Sequence[Line]) -> str | None:
    """Look for `Any` or a cast on a line that takes the place of one without it, and for lost annotations."""
    pattern = _LOOSE_TYPES.get(diff.language)
    if not pattern:
        return None
    for hunk in diff.hunks:
        old, new = (
            [found for line in lines for found in re.findall(pattern, line.short_code)]
            for lines in (hunk.removed, hunk.added)
        )
        loose = surplus(new, old) if hunk.removed and len(new) > len(old) else []
        typed = {line.defined_name for line in hunk.removed if line.is_function and ") -> " in line.code}
        for line in hunk.added:
            is_untyped = line.code.endswith("):") and line.is_function and line.defined_name in typed
            if (is_untyped or any(text in line.code for text in loose[:1])) and line in added:
                return f"Line {line.number} turns off type checks: {line.quoted}."
    return None
