"""A file of tests in one shape for every language: statements, and the lists of statements inside them.

Code is kept in a plain spelling, so that formatting makes no difference and a pattern cannot match inside
a string: no comments, a space only between two words, and each string as its bytes in hex.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto

from msgspec import Struct

_SPARE_SPACE = re.compile(r"(?<!\w) | (?!\w)")


class Role(Enum):
    TEST = auto()
    IMPORT = auto()  # of one name
    DEFINITION = auto()
    STATEMENT = auto()


class Kind(Enum):
    SUITE = auto()  # a file, class, module or `describe`, whose order means little
    FUNCTION = auto()
    BLOCK = auto()
    ROWS = auto()
    PARAMETERS = auto()


class Part(Struct, frozen=True):
    kind: Kind
    items: tuple["Item", ...]


class Item(Struct, frozen=True):
    head: str  # its code with the parts left out
    code: str  # all of it, marks first
    role: Role = Role.STATEMENT
    name: str = ""  # of a test, suite or definition
    binds: frozenset[str] = frozenset()
    marks: tuple["Item", ...] = ()  # decorators, attributes and annotations
    parts: tuple[Part, ...] = ()
    span: tuple[int, int] = (0, 0)  # its bytes, where the parser tells

    def walk(self, *, into_functions: bool = True) -> Iterator["Item"]:
        yield self
        for part in self.parts:
            if into_functions or part.kind is not Kind.FUNCTION:
                for item in part.items:
                    yield from item.walk(into_functions=into_functions)

    def test_names(self) -> Iterator[str]:
        if self.role is Role.TEST:
            yield self.name
        for part in self.parts:
            for item in part.items:
                yield from (f"{self.name}::{name}" if self.name else name for name in item.test_names())

    @property
    def holds_tests(self) -> bool:
        return any(item.role is Role.TEST for item in self.walk())


def plain(code: str) -> str:
    return _SPARE_SPACE.sub("", " ".join(code.split()))


def masked(string: str) -> str:
    return string.encode(errors="backslashreplace").hex()


def names_in(code: str) -> frozenset[str]:
    """The names that code looks up, which leaves out attributes."""
    return frozenset(re.findall(r"""(?<![\w"'])(?<![\w)\]]\.)[^\W\d]\w*""", code))
