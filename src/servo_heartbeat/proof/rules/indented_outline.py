"""Builds the outline of a file from its indentation, where there is no parser for it or the parser fails."""

import re
from collections.abc import Iterator, Sequence

from servo_heartbeat.proof.rules.lines import Line
from servo_heartbeat.proof.rules.outline import Item, Part, PartKind, Role, hex_encode, normalize

_ONLY_BRACKETS = re.compile(r"[\s()\[\]{};,]*|end|<\?php")
_MARK = re.compile(r"#?\[[A-Za-z].*\]|@[A-Z][\w.]*(\(.*\))?")
_TEST_MARK = re.compile(r"(#?\[|@)([\w:.]*(::|\.))?(Fact|Theory|\w*[tT]est(Case|Method)?)\b")
_TITLED = re.compile(
    r"""(RSpec\.)?[xf]?((?P<test>it|its|specify|test|example|scenario|it_behaves_like|include_examples)
    |describe|context|feature|shared_examples\w*)(\.\w+)*[\s({"]""",
    re.VERBOSE,
)
_TEST_MACRO = re.compile(r"(\w+_)?(TEST(_[FP]|_CASE\w*)?|SCENARIO)\((?P<name>[^)]*)\)")
_SUITE = re.compile(r"(\w+ )*(class|module|namespace|struct|mod|object) ")
_IMPORT = re.compile(r"(require(_relative|_once)?|use|using|import|#include)\b(?! ?\(| var )")
_MEMOIZED = re.compile(r"(?:let|subject)!?\(:(\w+)")
_ASSIGNED = re.compile(r"(?:[\w<>\[\],:?*&]+ )*[$@]?(\w+) ?=(?![=>~])")


def outline_indented(lines: Sequence[Line]) -> tuple[Item, ...]:
    """Return the file's top-level items."""
    kept = []
    indent = 0
    for line in reversed(lines):
        # A preprocessor's directive starts at the margin, but belongs with the code after it.
        indent = indent if re.match(r"#[a-z]", line.code) else line.indent
        if not _ONLY_BRACKETS.fullmatch(line.code):
            kept.append(Line(line.number, indent, line.code, line.strings))
    return tuple(_items(kept[::-1], PartKind.SUITE))


def _items(lines: Sequence[Line], within: PartKind) -> Iterator[Item]:
    marks: list[Item] = []
    start = 0
    while start < len(lines):
        line = lines[start]
        outside = (index for index in range(start + 1, len(lines)) if lines[index].indent <= line.indent)
        end = next(outside, len(lines))
        if within is PartKind.SUITE and end == start + 1 and _MARK.fullmatch(line.short_code):
            marks.append(Item(_head(line), _head(line)))
        else:
            yield _item(line, lines[start + 1 : end], tuple(marks), within)
            marks = []
        start = end


def _item(line: Line, body: Sequence[Line], marks: tuple[Item, ...], within: PartKind) -> Item:
    head = _head(line)
    if within is PartKind.SUITE and _IMPORT.match(line.code) and not body:
        return Item(head, head, Role.IMPORT, binds=frozenset(re.findall(r"(\w+);?$", line.short_code)))
    name, role, kind = _classify(line, marks, within)
    part = Part(kind, tuple(_items(body, kind)))
    if kind is PartKind.ROWS:
        part = Part(kind, tuple(Item(row.code, row.code) for row in part.items))
    binds = {name} if line.is_function else set()
    if bound := _MEMOIZED.match(line.code) or _ASSIGNED.match(line.short_code):
        binds = {bound[1]}
    code = "".join(f"{mark.code};" for mark in marks) + head + part.code
    return Item(head, code, role, name, frozenset(binds), marks, (part,))


def _classify(line: Line, marks: tuple[Item, ...], within: PartKind) -> tuple[str, Role, PartKind]:
    """Return the item's name, its role, and the kind of the lines under it."""
    if macro := _TEST_MACRO.match(line.text):
        return macro["name"].replace(", ", ".").strip('"'), Role.TEST, PartKind.FUNCTION
    if titled := _TITLED.match(line.code):
        title = line.strings[0] if line.strings else line.short_code.removesuffix(" do")
        if titled["test"]:
            return title, Role.TEST, PartKind.FUNCTION
        return title, Role.DEFINITION, PartKind.SUITE
    if within is PartKind.SUITE and _SUITE.match(line.short_code):
        return line.defined_name, Role.DEFINITION, PartKind.SUITE
    if within is PartKind.SUITE and line.is_function:
        is_test = line.defined_name.startswith(("test", "Test")) and not line.code.startswith("private")
        is_test = is_test or any(_TEST_MARK.match(mark.head) for mark in marks)
        return line.defined_name, Role.TEST if is_test else Role.DEFINITION, PartKind.FUNCTION
    if line.code.endswith(("[", "= {", "array(")):
        return "", Role.STATEMENT, PartKind.ROWS
    is_loop_of_tests = within is PartKind.SUITE and ".each" in line.code
    return "", Role.STATEMENT, PartKind.SUITE if is_loop_of_tests else PartKind.BLOCK


def _head(line: Line) -> str:
    strings = (f'"{hex_encode(string)}"' for string in line.strings)
    return normalize(re.sub('""', lambda _: next(strings, '""'), line.code)).rstrip(";,{")
