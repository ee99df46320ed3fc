"""Splits a source file into statements, to describe a line in a way that survives reformatting."""

import re
import string
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from servo_heartbeat.findings import digest

# An escaped quote does not open a string. Otherwise each one after an unclosed quote would rescan the line.
_QUOTED = r""" "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' | \\["'] """
# Characters that cannot start a token are skipped in one step, which is several times faster.
_TOKENS = r"""[^"'`\#/=\\()\[\]{{}}\n]*+
    (?: (?P<text>{}) | (?P<comment>{}) | (?P<open>[(\[{{]) | (?P<close>[)\]}}]) | (?P<end>\n) | . )"""
_PYTHON = re.compile(
    _TOKENS.format(r"""\"{3}.*?(?:\"{3}|\Z) | '{3}.*?(?:'{3}|\Z) | \\\n |""" + _QUOTED, r"\#[^\n]*"),
    re.VERBOSE | re.DOTALL,
)
_BRACED = re.compile(
    _TOKENS.format(r"`[^`]*` | =\n | \n(?=[ \t]*[.?:&|+]) |" + _QUOTED, r"//[^\n]* | /\*.*?(?:\*/|\Z)"),
    re.VERBOSE | re.DOTALL,
)
_PLAIN = re.compile(r"(?P<comment>(?<!\S)#[^\n]*)|(?P<end>\n)")
_PYTHON_SUFFIXES = (".py", ".pyi", ".pyw")
_BRACED_SUFFIX = re.compile(r"\.([cm]?[jt]sx?|go|rs|java|kts?|scala|swift|cs|php|[ch](pp)?|cc)$")
_DEFINITION = re.compile(r"\s*(?:[a-z]+ )*?(?:def|class|function|func|fn|fun) (?:\([^)]*\) )?(\w+)")
_NON_WORD = re.compile(r"\W+")
_LAYOUT_BYTES = (string.whitespace + string.punctuation).encode()
_LINK = re.compile(r"heartbeat:finding[ \t]+([0-9a-f]{16})\b")


class CodeLocation(Struct, frozen=True, gc=False):
    """The statement at a line and its two neighbours, without layout, punctuation or comments."""

    statement: str = ""
    before: str = ""
    after: str = ""
    scope: str = ""  # the name of the last function or class that is defined above it
    links: tuple[str, ...] = ()  # the ids in `heartbeat:finding` comments on it or just above it


class Statement(NamedTuple):
    first_line: int
    last_line: int
    code: str  # without comments


class SourceFile:
    """One file's statements, with their neighbours and the functions that they are in."""

    def __init__(self, path: str, text: str) -> None:
        without_layout = text.encode(errors="replace").translate(None, _LAYOUT_BYTES)
        self.words_digest = short_digest(without_layout.lower())
        self._lines = text.split("\n")
        self._has_links = "heartbeat:finding" in text
        statements = split_statements(path, f"{text}\n")
        self._statements = [statement for statement in statements if statement.code.strip(" \t\n;)]},")]
        self._first_lines = [statement.first_line for statement in self._statements]
        self._scopes = list(_scope_names(self._statements))
        self._locations: dict[int, CodeLocation] = {}

    def locate(self, line: int) -> CodeLocation:
        """Describe the code at a line, counted from 1."""
        index = bisect_right(self._first_lines, line) - 1
        if index < 0 or line > self._statements[index].last_line:  # a comment or a blank line
            return CodeLocation(
                statement=self.words_on(line),
                before=self._words_at(index),
                after=self._words_at(index + 1),
                links=self._links(line, line),
            )
        if index not in self._locations:
            statement = self._statements[index]
            self._locations[index] = CodeLocation(
                statement=self._words_at(index),
                before=self._words_at(index - 1),
                after=self._words_at(index + 1),
                scope=self._scopes[index],
                links=self._links(statement.first_line, statement.last_line),
            )
        return self._locations[index]

    def words_on(self, line: int) -> str:
        return _words_only("".join(self._lines[line - 1 : line]))

    def _words_at(self, index: int) -> str:
        return _words_only(self._statements[index].code) if 0 <= index < len(self._statements) else ""

    def _links(self, first: int, last: int) -> tuple[str, ...]:
        """Return the ids that are linked in these lines, or in a comment on the line above them."""
        if not self._has_links:
            return ()
        above = self._lines[max(first - 2, 0) : first - 1]
        comments = [line for line in above if not line.lstrip()[:1].isalnum()]
        return tuple(_LINK.findall("\n".join([*comments, *self._lines[first - 1 : last]])))


def split_statements(path: str, text: str) -> Iterator[Statement]:
    """Yield the statements. One continues while a bracket is open, unless that is the brace of a block."""
    is_python = path.endswith(_PYTHON_SUFFIXES)
    joins_lines: list[bool] = []  # one entry for each open bracket
    pieces: list[str] = []  # the code of the current statement, between its comments
    statement_start = piece_start = 0
    first_line = 1
    for token in _token_pattern(path).finditer(text):
        kind = token.lastgroup
        if kind == "open":
            joins_lines.append(is_python or token[kind] != "{")
        elif kind == "close" and joins_lines:
            joins_lines.pop()
        elif kind == "comment":
            pieces.append(text[piece_start : token.start(kind)])
            piece_start = token.end()
        elif kind == "end" and not (joins_lines and joins_lines[-1]):
            end = token.end()
            next_line = first_line + text.count("\n", statement_start, end)
            yield Statement(first_line, next_line - 1, "".join(pieces) + text[piece_start:end])
            pieces = []
            statement_start = piece_start = end
            first_line = next_line


def _token_pattern(path: str) -> re.Pattern[str]:
    if path.endswith(_PYTHON_SUFFIXES):
        return _PYTHON
    return _BRACED if _BRACED_SUFFIX.search(path) else _PLAIN


def _scope_names(statements: Iterable[Statement]) -> Iterator[str]:
    """Yield, for each statement, the name of the latest function or class that was defined."""
    scope = ""
    for statement in statements:
        if definition := _DEFINITION.match(statement.code):
            scope = definition[1]
        yield scope


def _words_only(code: str) -> str:
    return _NON_WORD.sub("", code).lower()


def short_digest(content: str | bytes) -> str:
    return digest(content)[:8]
