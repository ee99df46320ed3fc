"""Reads source code in any language as lines, with comments and strings set apart, and compares versions."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache
from itertools import takewhile

from msgspec import Struct

from servo_heartbeat.proof.rules.base import Language

_MAX_CODE_LENGTH = 1000  # of one line. Patterns do not see the rest of a minified file.
_MAX_QUOTE_LENGTH = 80
_MAX_ALIGNMENT_WORK = 5_000_000  # lines of a region, times its new lines. A region with more is one hunk.

# Each pattern also matches if its end is missing, so that the text is read in one pass.
_HASH_COMMENT = r"\#[^\n]*"
_SLASH_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_DOUBLE = r'''""".*?(?:"""|\Z)|"(?:\\.|[^"\\\n])*"?'''
_SINGLE = r"""'''.*?(?:'''|\Z)|'(?:\\.|[^'\\\n])*'?"""
_LONG_DOUBLE = r'"(?:\\.|[^"\\])*"?'
_CHARACTER = r"'(?:\\.[^'\n]{0,8}|[^'\\\n])'"
_REGEX = r"(?:(?<=[(,=~])|(?<=[,=:~]\ ))/(?![*/\ ])(?:\\.|[^/\\\n]){1,300}/"
_HEREDOC = r"""<<[<~-]['"]?(?P<tag>\w+)['"]?(?P<rest>[^\n]*)\n.*?(?:^[ \t]*(?P=tag)\b|\Z)"""
_SYNTAX = {  # comments, and strings
    Language.PYTHON: (_HASH_COMMENT, f"{_DOUBLE}|{_SINGLE}"),
    Language.JAVASCRIPT: (_SLASH_COMMENT, rf"{_DOUBLE}|{_SINGLE}|{_REGEX}|`(?:\\.|[^`\\])*`?"),
    Language.GO: (_SLASH_COMMENT, f"{_DOUBLE}|{_CHARACTER}|`[^`]*`?"),
    Language.RUST: (_SLASH_COMMENT, rf'\bb?r(?P<tag>\#*)".*?(?:"(?P=tag)|\Z)|{_LONG_DOUBLE}|{_CHARACTER}'),
    Language.JVM: (_SLASH_COMMENT, f"{_DOUBLE}|{_CHARACTER}"),
    Language.RUBY: (rf"{_HASH_COMMENT}|^=begin.*?(?:^=end|\Z)", f"{_HEREDOC}|{_DOUBLE}|{_SINGLE}|{_REGEX}"),
    Language.PHP: (rf"{_SLASH_COMMENT}|\#(?!\[)[^\n]*", rf"{_HEREDOC}|{_LONG_DOUBLE}|'(?:\\.|[^'\\])*'?"),
    Language.CSHARP: (_SLASH_COMMENT, f'@\\$?"(?:""|[^"])*"?|{_DOUBLE}|{_CHARACTER}'),
    Language.C: (_SLASH_COMMENT, rf'R"(?P<tag>\w*)\(.*?(?:\)(?P=tag)"|\Z)|{_DOUBLE}|{_CHARACTER}'),
}
_QUOTES = "\"'`"

_FUNCTION = re.compile(
    r"""(?:[\w()]+\ )*?(?:def|fn|fun|func|function\*?)\ (?:\([^)]*\)\ |self\.|`)?([\w$]+)
    | (?:export\ )?(?:const\ |let\ |var\ |(?:module\.)?exports\.)([\w$]+)\ =\ (?:async\ )?(?:function\b
    |\(.*=>|\w+\ =>)
    | (?!(?:if|else|for|foreach|while|switch|catch|return|new|throw|await|using|lock|with|assert|raise|not
    |yield
      |elif|match|go|defer|case|when|unless)\b)
      (?: (?:[\w:<>,\[\]?]+[\ *&]+)+ (?:\w+::)*(\w+)\((?!.*;$) | (\w+)\([\w\ ,:=]*\)(?::\ .*)?\ \{$ )""",
    re.VERBOSE,
)
_OTHER_DEFINITION = re.compile(
    r"""(?:[\w()]+\ )*?(?:class|struct|enum|trait|interface|type|module|namespace|mod|object|const|let
    |va[rl]|static)
    \ ([\w$]+) | (\w+)(?::\ [^=]+)?\ =\ """,
    re.VERBOSE,
)
_IMPORT_OR_BRACKET = re.compile(
    r"(import|from|(pub )?use|using|require\w*|#include)\b|.* = require\(|[^\w\"]*$|(end|pass)$"
)
_STATEMENT = re.compile(r"(?!case|default|function|end\b|else)[\w$]")


class Line(Struct, frozen=True):
    """A line that has code. A string of several lines belongs to the line where it starts."""

    number: int  # from 1
    indent: int
    code: str  # without comments, and with `""` in place of each string
    strings: tuple[str, ...]  # without their quotes
    parent: int = 0  # the number of the line that it is indented under, if there is one

    @property
    def text(self) -> str:
        """The code with its strings."""
        strings = iter(self.strings)
        return re.sub('""', lambda _: f'"{next(strings, "")[:_MAX_CODE_LENGTH]}"', self.short_code)

    @property
    def short_code(self) -> str:
        return self.code[:_MAX_CODE_LENGTH]

    @property
    def quoted(self) -> str:
        """The start of the line in backticks, for a message."""
        return f"`{' '.join(self.text.split())[:_MAX_QUOTE_LENGTH]}`"

    @property
    def defined_name(self) -> str:
        """The name of the function, type or variable that the line defines, or an empty string."""
        found = _FUNCTION.match(self.short_code) or _OTHER_DEFINITION.match(self.short_code)
        return found[found.lastindex or 0] if found else ""

    @property
    def is_function(self) -> bool:
        return bool(_FUNCTION.match(self.short_code))

    @property
    def is_import_or_bracket(self) -> bool:
        return bool(_IMPORT_OR_BRACKET.match(self.short_code))

    @property
    def key(self) -> tuple[str, ...]:
        """What is the same for two lines that differ only in spacing and quotes."""
        return "".join(self.code.split()), *self.strings


class Hunk(Struct, frozen=True):
    """Adjacent lines that a patch replaces."""

    removed: tuple[Line, ...]
    added: tuple[Line, ...]


class CodeDiff(Struct, frozen=True):
    """What a patch does to the code of one file. Comments, docstrings and spacing do not count."""

    path: str
    language: Language
    before: tuple[Line, ...]
    after: tuple[Line, ...]
    hunks: tuple[Hunk, ...]

    @property
    def added(self) -> list[Line]:
        return [line for hunk in self.hunks for line in hunk.added]

    @property
    def removed(self) -> list[Line]:
        return [line for hunk in self.hunks for line in hunk.removed]

    def block(self, head: Line) -> list[Line]:
        """Return the lines that are indented under a line of the new version."""
        following = (self.after[index] for index in range(self._index(head.number) + 1, len(self.after)))
        return list(takewhile(lambda line: line.indent > head.indent or line.code == "{", following))

    def parents(self, line: Line) -> Iterator[Line]:
        """Yield the lines that a line of the new version is indented under, from the nearest outwards."""
        while line.parent:
            parent = self.after[self._index(line.parent)]
            if parent.number != line.parent:  # It is in the other part of a Rust file.
                return
            yield parent
            line = parent

    def function_of(self, line: Line) -> str:
        """Return the name of the function that a line of the new version is in, or an empty string."""
        return next((outer.defined_name for outer in (line, *self.parents(line)) if outer.is_function), "")

    def is_before_old_code(self, line: Line) -> bool:
        """Return whether a statement that the base has follows this new line, in the same block."""
        index = self._index(line.number) + 1
        if index >= len(self.after):
            return False
        following = self.after[index]
        is_statement = bool(_STATEMENT.match(following.code))
        return following.indent == line.indent and is_statement and following not in self.added

    def _index(self, number: int) -> int:
        """Return where the line with this number is in `after`."""
        return bisect_left(self.after, number, key=lambda line: line.number)


def compare_lines(
    path: str, language: Language, before: tuple[Line, ...], after: tuple[Line, ...]
) -> CodeDiff:
    ranges = changed_ranges([line.key for line in before], [line.key for line in after])
    hunks = tuple(Hunk(before[old], after[new]) for old, new in ranges)
    return CodeDiff(path, language, before, after, hunks)


def changed_ranges(old: Sequence[object], new: Sequence[object]) -> Iterator[tuple[slice, slice]]:
    """Yield each range of `old` that differs, with the range of `new` that takes its place."""
    start = common_length(old, new)
    end = common_length(old[start:][::-1], new[start:][::-1])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if len(new) * (Counter(new) - Counter(old)).total() > _MAX_ALIGNMENT_WORK:
        yield slice(start, start + len(old)), slice(start, start + len(new))
        return
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield slice(start + old_start, start + old_end), slice(start + new_start, start + new_end)


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Return how many items at the start of both sequences are equal."""
    differing = (index for index, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(first), len(second)))


@lru_cache(maxsize=32)
def lines_of(text: str, language: Language) -> tuple[Line, ...]:
    """Return the lines of the text that have code."""
    lines: list[Line] = []
    heads: list[Line] = []  # the lines that the next one may be indented under, from the outermost
    code, number, next_number = "", 1, 1
    strings: list[str] = []
    position, has_three_quotes = 0, False
    text += "\n"
    for token in _tokenizer(language).finditer(text):
        code += text[position : token.start()]
        position = token.end()
        next_number += token[0].count("\n")
        if token["string"]:
            strings.append(token[0].strip(_QUOTES))
            has_three_quotes = token[0].startswith(('"""', "'''"))
            code += '""' + (token.groupdict().get("rest") or "")
        if token[0] == "\n" or position == len(text):
            is_argument = bool(lines) and lines[-1].code.endswith(("(", ",", "["))
            is_alone = code.strip() in ('""', 'r""') and not is_argument
            is_docstring = language is Language.PYTHON and is_alone and has_three_quotes
            if code.strip() and not is_docstring:
                indent = len(code.expandtabs(4)) - len(code.expandtabs(4).lstrip())
                depth = bisect_left(heads, indent, key=lambda head: head.indent)
                parent = heads[depth - 1].number if depth else 0
                lines.append(Line(number, indent, code.strip(), tuple(strings), parent))
                if code.lstrip()[0] not in "{)":
                    heads[depth:] = lines[-1:]
            code, strings, number = "", [], next_number
    return tuple(lines)


def without_strings(text: str, language: Language) -> str:
    """Return the text with every string emptied. Its comments stay, and each line keeps its number."""
    return _tokenizer(language).sub(
        lambda token: '""' + "\n" * token[0].count("\n") if token["string"] else token[0], text
    )


@cache
def _tokenizer(language: Language) -> re.Pattern[str]:
    comment, string = _SYNTAX[language]
    return re.compile(rf"{comment}|(?P<string>{string})|\n", re.DOTALL | re.MULTILINE)


def has_balanced_brackets(lines: Sequence[Line]) -> bool:
    counts = Counter("".join(line.code for line in lines))
    return all(counts[opening] == counts[closing] for opening, closing in ("()", "[]", "{}"))


def words_in(lines: Iterable[Line], *, with_strings: bool = False) -> set[str]:
    return set(re.findall(r"\w+", " ".join(line.text if with_strings else line.code for line in lines)))


def without_moved(lines: Sequence[Line], others: Sequence[Line]) -> list[Line]:
    """Return the lines that have no copy among `others`. Each copy counts only once."""
    copies = Counter(line.key for line in others)
    kept = []
    for line in lines:
        copies[line.key] -= 1
        if copies[line.key] < 0:
            kept.append(line)
    return kept
