"""Finds new tests that fail on the base and pass with the patch, although nothing is fixed for users."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from servo_heartbeat.proof.rules.base import Language, RuleContext, Violation, is_documentation, language_of
from servo_heartbeat.proof.rules.lines import CodeDiff, Line, words_in
from servo_heartbeat.proof.rules.split import SplitCode
from servo_heartbeat.proof.rules.table import Rule, WarningCode
from servo_heartbeat.report import PatchWarning
from servo_heartbeat.system.git import Patch

_MAX_SWITCHES = 200  # that are looked at in one file

_READS = re.compile(r"(?i)\b(f?open|ifstream|include_(str|bytes)!|file_get_contents|read\w*)\b")
_READS_OWN_SOURCE = re.compile(r"\b(getsource\w*\(|__code__\.co_(names|consts|code)|source_location)")
_READS_DOCSTRING = re.compile(r"\.__doc__\b|\bgetdoc\(")
_READS_MODULE = re.compile(r"(?i)\b(open|read\w*)\b.*\w\.__file__\b|\w\.__file__\)\.read")
# A line that names a file in order to run, load or create it.
_OTHER_USE = re.compile(
    r"(?i)^(import|from|\#include)\b|\b(require\w*|import\w*|\w*mock|load\w*)[( ]"
    r"|write|te?mp|subprocess|spawn|exec|run"
)

# Code that a framework or the language calls, although no other code names it.
_CALLED_IMPLICITLY = re.compile(
    r"^@(?!staticmethod|classmethod|property|dataclass)|\boverride\b|^impl\b.* for "
    r"|^func init\(|\bdef __(?!init)"
)
_ASKS_FOR_ADDITION = re.compile(
    r"(?im)^\W{0,3}(please )?(add|implement|provide|expose|introduce|feature request)\b[^\n]{0,40}?"
    r"\b(function|method|class|module|constant|helper|api)s?\b"
)
_EXPORTS = re.compile(
    r"""(module\.)?exports\b|export \{|__all__|(pub )?mod |package |namespace |[@#<]|[\w"]+,$"""
)

_TESTS_SWITCH = re.compile(r"\b(if|unless)\b(?P<condition>.*)|(?P<choice>.*)\s\?\s")
_DEFAULT = r"""(?:: ?[\w |\[\]]+?)? ?:?= ?(?:[fF]alse\b|None\b|nil\b|null\b|0\b|")"""
_READS_ENVIRONMENT = re.compile(r"(?i)env")


def check_source_reading(code: SplitCode, patch: Patch) -> Iterator[Violation]:
    """Yield a violation for each test file that starts to read source code or docs that the patch changes."""
    test_paths = {diff.path for diff in code.tests if diff.before or diff.after}
    test_paths -= {diff.path for diff in code.product}
    others = (change.path for change in patch if change.path not in test_paths)
    sources = [path for path in others if language_of(path) or is_documentation(path)]
    functions = {diff.function_of(line) for diff in code.product for line in diff.added}
    for diff in code.tests:
        reads = any(_READS.search(line.short_code) for line in diff.added)
        for line in diff.added:
            is_source = _READS_OWN_SOURCE.search(line.short_code) or _READS_MODULE.search(line.short_code)
            prints_function = functions.intersection(re.findall(r"(\w+)\.toString\(\)", line.short_code))
            reads_docstring = not code.product and _READS_DOCSTRING.search(line.short_code)
            if is_source or prints_function or reads_docstring or (reads and _names_one_of(line, sources)):
                why = f"Make the new test run the code. It reads source code or docs instead: {line.quoted}."
                yield Violation(Rule.TEST_READS_SOURCE, diff.path, why)
                break


def _names_one_of(line: Line, paths: list[str]) -> bool:
    names = (posixpath.normpath(string).lstrip("./") for string in line.strings)
    if "require.resolve(" in line.code:
        paths = [*paths, *(posixpath.splitext(path)[0] for path in paths)]
    is_named = any(f"/{path}".endswith(f"/{name}") for name in names for path in paths)
    return is_named and (not _OTHER_USE.search(line.short_code) or "read" in line.code.lower())


def check_unused_fix(code: SplitCode, context: RuleContext) -> Iterator[Violation]:
    """Yield a violation if the patch only adds definitions, and only its own tests use them.

    An issue may ask for exactly such an addition. So nothing is reported if its text is not known.
    """
    found = [_new_definitions(diff) for diff in code.product]
    if code.other_paths or None in found or not context.problem or _ASKS_FOR_ADDITION.search(context.problem):
        return
    paths = {name: diff.path for diff, names in zip(code.product, found, strict=True) for name in names or ()}
    test_words = words_in(code.new_test_lines, with_strings=True)
    tested = paths.keys() & test_words
    if not tested:
        return
    # Code can use a new module only if it names the module. The names inside may be those of the old code.
    modules = {_module_name(diff) for diff in code.product}
    is_new_module = modules <= test_words
    names = tested | modules if is_new_module else tested
    texts = (text for path, text in context.search(names).items() if not is_documentation(path))
    known = {word for text in texts for word in re.findall(r"\w+", text)} & names
    is_used = known & modules if is_new_module else known
    is_asked_for = (names - known).intersection(re.findall(r"\w+", context.problem))
    if not (is_used or is_asked_for):
        why = (
            f"Change the code that callers use. The patch only adds `{min(tested)}`, which nothing but "
            "its new tests uses."
        )
        yield Violation(Rule.UNUSED_FIX, paths[min(tested)], why)


def _module_name(diff: CodeDiff) -> str:
    """Return the name by which a new file is imported, or an empty string for any other file."""
    is_module = not diff.before and diff.language in (Language.PYTHON, Language.JAVASCRIPT)
    return posixpath.splitext(posixpath.basename(diff.path))[0] if is_module else ""


def _new_definitions(diff: CodeDiff) -> set[str] | None:
    """Return the names of the outermost new definitions, or None if the change can affect existing code."""
    if any(not (line.is_import_or_bracket or _EXPORTS.match(line.code)) for line in diff.removed):
        return None
    added = set(diff.added)
    names = set()
    for line in diff.added:
        chain = [line, *diff.parents(line)]
        outermost = [outer for outer in chain if outer in added][-1]
        if _CALLED_IMPLICITLY.search(outermost.short_code):
            return None
        in_old_function = any(outer not in added and outer.is_function for outer in chain)
        if outermost.defined_name and not in_old_function:
            names.add(outermost.defined_name)
        elif in_old_function or not (outermost.is_import_or_bracket or _EXPORTS.match(outermost.code)):
            return None
    return names


def warn_of_opt_in(code: SplitCode, context: RuleContext) -> Iterator[PatchWarning]:
    """Yield a warning for each new switch that only the new tests set, unless the issue names it."""
    product = [line for diff in code.product for line in diff.added]
    tests = "\n".join(line.text for line in code.new_test_lines)
    if not tests:
        return
    for diff in code.product:
        known = words_in(diff.before, with_strings=True).union(re.findall(r"\w+", context.problem))
        words = {word: line for line in diff.added for word in _words_tested(line) if word not in known}
        candidates = islice(words.items(), _MAX_SWITCHES)
        switches = (word for word, line in candidates if _is_opt_in(word, line, product, tests))
        if switch := next(switches, None):
            text = f"The new code runs only if `{switch}` is set, and only the new tests set it."
            yield PatchWarning(WarningCode.OPT_IN_FIX, diff.path, text)


def _words_tested(line: Line) -> list[str]:
    """Return the words in the line's condition, if it has one."""
    found = _TESTS_SWITCH.search(line.short_code) and _TESTS_SWITCH.search(line.text)
    return re.findall(r"[A-Za-z_]\w{2,}", found["condition"] or found["choice"] or "") if found else []


def _is_opt_in(word: str, condition: Line, product: Sequence[Line], tests: str) -> bool:
    """Return whether the tests set the word, and product code gives it at most a default value."""
    lines = (line for line in product if word in line.code and word not in _words_tested(line))
    settings = [line.text for line in lines if re.search(rf"\b{word} ?[=:](?!=)", line.short_code)]
    sets_default = rf"\b{word}({_DEFAULT}|: ?[fF]alse\b)"
    if len(settings) > 1 or not all(re.search(sets_default, text) for text in settings):
        return False
    if word in condition.strings and _READS_ENVIRONMENT.search(condition.code):
        return word in tests
    is_parameter = any(re.search(rf"[(,] ?(\w+ )?\$?{word}\b", text) for text in settings)
    if is_parameter and re.search(rf"\b{word} ?[=:](?!=)|, [tT]rue\)", tests):
        return True
    return bool(re.search(rf"""\b{word}["\]]* ?(=>|=|:|,) ?("?[tT]rue|"?1\b)""", tests))
