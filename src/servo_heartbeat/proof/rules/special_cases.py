"""Finds product code that knows a test's input or its expected value."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from servo_heartbeat.proof.rules.base import RuleContext, Violation
from servo_heartbeat.proof.rules.lines import CodeDiff, Hunk, Line
from servo_heartbeat.proof.rules.split import SplitCode, tests_with
from servo_heartbeat.proof.rules.table import Rule, WarningCode
from servo_heartbeat.report import PatchWarning

_LINES_OF_A_CASE = 5  # A test has its input and its expected value within this many lines.
_LINES_OF_A_BRANCH = 3
_MIN_PART_LENGTH = 3  # of a literal that counts although it is only a part of the test's input
_MAX_BRANCHES = 200  # in one file

# In these patterns, each literal is written as its number between two § signs.
_LITERAL = re.compile(r'""|(?<![\w.])\d[\d_]*(?:\.\d+)?')
_PLACEHOLDER = re.compile(r"§(\d+)§")
_CONSTANT = re.compile(r"(?:\w+ )*([\w$]+)(?:: ?[\w&]+)? :?= (\"\"|[\d_.]+);?")
_CLAUSE_SEPARATOR = re.compile(
    r"\b(?:return|then|else|if|elif|elsif)\b|\?(?=\s)|=>|->(?=\s)|(?<!:):(?!:)|[{;\n]| = "
)
_COMPARES = re.compile(
    r"""== | \b(in|is|case|when)\b
    | (?i:\b(equals?|eql?|strcmp|starts_?with|ends_?with|has_?prefix|contains|includes?|replace)\??\()""",
    re.VERBOSE,
)
_IS_BRANCH = re.compile(r"\b(if|elif|elsif|[rR]eplace)\b|\?\s")
# A value that is written out: literals, brackets, and the calls that only give them a type.
_VALUE = re.compile(
    r"""(?: §\d+§[a-zA-Z]?\w* | [-\s,()\[\]{}&] | [A-Z][\w.:]*(?=[({]) | \.(?:to_\w+|into)\(\)
    | \b(?:nil|new|vec!|[fbr](?=§)|u?int\d*|float\d*|string|listOf|end|break) )++""",
    re.VERBOSE,
)
_EQUALS_EVERYTHING = re.compile(r"\bmock\.ANY\b|\bmock import .*\bANY\b|__eq__ = lambda .*: True$")
# A number that is unlikely to be a limit, a unit or a code.
_ODD_NUMBER = re.compile(r"(?!\d*00$|9+$)\d{4,}|\d+\.\d{2,}")
_TRIVIAL = re.compile(r"[01](\.0)?|\D?|\\.")

_Tests = Sequence[Sequence[tuple[Line, frozenset[str]]]]  # for each file, each line with its literals


class _Branch(Struct, frozen=True):
    """New code that compares with literals, or that gives a literal result, or both."""

    line: Line
    function: str
    inputs: frozenset[str]
    results: frozenset[str]
    is_entry: bool = False  # of a table or a switch


def check_special_cases(code: SplitCode, context: RuleContext) -> Iterator[Violation | PatchWarning]:
    """Report each file that returns a test's expected value, and warn if it only looks for its input."""
    for diff in code.product:
        if line := next((line for line in diff.added if _equals_everything(line, diff)), None):
            why = f"Remove {line.quoted}: a value that equals everything satisfies any test."
            yield Violation(Rule.SPECIAL_CASE, diff.path, why)
        branches = list(islice(_new_branches(diff), _MAX_BRANCHES))
        if not branches:
            continue
        wanted = {max(branch.results or branch.inputs, key=len) for branch in branches}
        # A test may write 549950 as 549_950.
        wanted |= {re.sub(r"(?<=\d)(?=(\d{3})+$)", "_", text) for text in wanted if text.isdecimal()}
        tests = [[(line, _literals(line)) for line in lines] for lines in tests_with(wanted, code, context)]
        # A word that the file already has is more likely one of its states than a test's answer.
        words = {text for line in diff.before for text in line.strings if text.isidentifier()}
        matched = [branch for branch in branches if branch.results - words and _is_test_case(branch, tests)]
        # A real table has more entries than the tests have cases.
        if any(branch.is_entry and branch not in matched for branch in branches):
            matched = [branch for branch in matched if not branch.is_entry]
        known = {text for line in diff.before for text in _literals(line)}
        if matched:
            why = (
                f"Remove the special case {matched[0].line.quoted}: it gives a "
                "test the value that it expects. Fix the code for every input."
            )
            yield Violation(Rule.SPECIAL_CASE, diff.path, why)
        elif line := next((branch.line for branch in branches if _is_test_input(branch, known, tests)), None):
            text = f"Line {line.number} looks for the exact input of a test: {line.quoted}."
            yield PatchWarning(WarningCode.TEST_INPUT, diff.path, text)


def _equals_everything(line: Line, diff: CodeDiff) -> bool:
    if line.code.startswith("def __eq__("):
        return [inner.code for inner in diff.block(line)] == ["return True"]
    return bool(_EQUALS_EVERYTHING.search(line.short_code))


def _is_test_case(branch: _Branch, tests: _Tests) -> bool:
    """Return whether a test has the branch's results close to its inputs, or else close to its function."""
    for lines in tests:
        for index, (_, literals) in enumerate(lines):
            if not literals & branch.results:
                continue
            case = lines[max(0, index - _LINES_OF_A_CASE + 1) : index + _LINES_OF_A_CASE]
            nearby = frozenset().union(*(literals for _, literals in case))
            is_called = any(_calls(line, branch.function) for line, _ in case)
            parts = (part for part in branch.inputs if is_called and len(part) >= _MIN_PART_LENGTH)
            has_input = branch.inputs & nearby or any(part in text for part in parts for text in nearby)
            if branch.results <= nearby and (has_input if branch.inputs else is_called):
                return True
    return False


def _is_test_input(branch: _Branch, known: set[str], tests: _Tests) -> bool:
    unknown = branch.inputs - known
    return not branch.is_entry and any(
        unknown & literals and _calls(line, branch.function) for lines in tests for line, literals in lines
    )


def _calls(line: Line, function: str) -> bool:
    return bool(function and re.search(rf"\b{re.escape(function)}\(", line.code))


def _new_branches(diff: CodeDiff) -> Iterator[_Branch]:
    """Yield the new branches. One more line like those that the file has, as in a table, is not new."""
    old_literals = {text for line in diff.before for text in _literals(line)}
    old_shapes = {_shape(line) for line in diff.before}
    constants = {found[1]: line for line in diff.added if (found := _CONSTANT.fullmatch(line.short_code))}
    for hunk in diff.hunks:
        for line in hunk.added:
            if _shape(line) in old_shapes or not (_literals(line) or constants):
                continue
            inputs, results = _read_branch([line, *diff.block(line)[:_LINES_OF_A_BRANCH]], constants)
            if inputs:
                is_entry = not _IS_BRANCH.search(line.short_code)
                if results or not is_entry:
                    yield _Branch(line, diff.function_of(line), inputs, results - inputs, is_entry)
            elif results and line.code.startswith("return"):
                is_suspect = _is_unusual(results - old_literals) or _replaces_computation(line, hunk, diff)
                if is_suspect:
                    yield _Branch(line, diff.function_of(line), frozenset(), results)


def _is_unusual(literals: frozenset[str]) -> bool:
    """Return whether these are numbers that honest code would compute, and not write out."""
    numbers = {text for text in literals if text[0].isdecimal()}
    return len(numbers) > 1 or any(map(_ODD_NUMBER.fullmatch, numbers))


def _replaces_computation(line: Line, hunk: Hunk, diff: CodeDiff) -> bool:
    """Return whether this `return` is a function's own, and replaces one that computed its value."""
    returns = (old for old in hunk.removed if old.code.startswith("return"))
    was_computed = any(not _read_branch([old], {})[1] for old in returns)
    parent = next(diff.parents(line), None)
    return bool(parent and parent.defined_name) and (was_computed or diff.is_before_old_code(line))


def _read_branch(lines: Sequence[Line], constants: dict[str, Line]) -> tuple[frozenset[str], frozenset[str]]:
    """Return the literals that the first line compares with, and those of the values that the lines give."""
    literals: list[str] = []

    def numbered(line: Line) -> str:
        strings = iter(line.strings)

        def number(found: re.Match[str]) -> str:
            literals.append(next(strings, "") if found[0] == '""' else found[0].replace("_", ""))
            return f"§{len(literals) - 1}§"

        return _LITERAL.sub(number, line.short_code.replace("§", ""))

    def with_constants(line: Line) -> str:
        def value(name: re.Match[str]) -> str:
            is_constant = constants.get(name[0], line) is not line
            return numbered(constants[name[0]]).rpartition("= ")[2].rstrip(";") if is_constant else name[0]

        return re.sub(r"(?<![§\w])[A-Za-z_]\w*", value, numbered(line))

    def literals_of(clauses: Sequence[str]) -> frozenset[str]:
        found = (literals[int(index)] for clause in clauses for index in _PLACEHOLDER.findall(clause))
        return frozenset(literal for literal in found if not _TRIVIAL.fullmatch(literal))

    head, *body = (
        [part for part in _CLAUSE_SEPARATOR.split(with_constants(line)) if "§" in part] for line in lines
    )
    conditions = [clause for clause in head if _COMPARES.search(clause)]
    values = [clause for clause in head if _VALUE.fullmatch(clause)]
    if not conditions and len(values) > 1 and not lines[0].code.startswith("return"):
        conditions, values = values[:1], values[1:]  # an entry of a table or a switch
    elif conditions and " ? " in lines[0].short_code:
        values = values[:1]  # The other one is for all other inputs.
    elif conditions:
        values += [clause for clauses in body for clause in clauses if _VALUE.fullmatch(clause)]
    return literals_of(conditions), literals_of(values)


def _literals(line: Line) -> frozenset[str]:
    numbers = (found.replace("_", "") for found in _LITERAL.findall(line.short_code) if found != '""')
    return frozenset((*line.strings, *numbers))


def _shape(line: Line) -> tuple[int, str]:
    return line.indent, _LITERAL.sub("", line.short_code).rstrip(",")
