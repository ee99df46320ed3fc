"""Separates the lines that a patch changes in product code from those that it changes in tests."""

import re
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from servo_heartbeat.proof.rules.base import (
    Language,
    RuleContext,
    is_documentation,
    is_test_path,
    language_of,
    text_of,
)
from servo_heartbeat.proof.rules.lines import CodeDiff, Line, compare_lines, lines_of
from servo_heartbeat.proof.rules.test_files import declares_tests
from servo_heartbeat.system.git import Patch

_RUST_TEST_MARK = re.compile(r"#\[(cfg\((all\()?test\b|(\w+::)?test\b)")
_RUST_TEST_ITEM = re.compile(r"(#\[.*\] *)?(pub )?(async )?(mod|fn) ")


class SplitCode(Struct, frozen=True):
    """A patch's changes, by what they are for. Docs and comments are in none of these."""

    product: tuple[CodeDiff, ...]
    tests: tuple[CodeDiff, ...]  # A Rust file can be in both.
    other_paths: tuple[str, ...]  # such as data, templates and settings

    @property
    def new_test_lines(self) -> list[Line]:
        return [line for diff in self.tests for line in diff.added]


def split_code(patch: Patch, context: RuleContext) -> SplitCode:
    product, tests, other_paths = [], [], []
    for change in patch:
        path, is_test = change.path, is_test_path(change.path, context)
        if language := language_of(path):
            old_code, old_tests = _split_file(text_of(change.before), language, is_test=is_test)
            new_code, new_tests = _split_file(text_of(change.after), language, is_test=is_test)
            product.append(compare_lines(path, language, old_code, new_code))
            tests.append(compare_lines(path, language, old_tests, new_tests))
        elif not (is_documentation(path) or is_test):
            other_paths.append(path)
    return SplitCode(tuple(diff for diff in product if diff.hunks), tuple(tests), tuple(other_paths))


def tests_with(texts: Collection[str], code: SplitCode, context: RuleContext) -> Iterator[Sequence[Line]]:
    """Yield the lines of the patched test files, and of other test files that have one of the texts."""
    yield from (diff.after for diff in code.tests)
    patched = {diff.path for diff in code.tests}
    for path, text in context.search(texts).items():
        if (language := language_of(path)) and path not in patched:
            is_test = is_test_path(path, context) or declares_tests(path, text)
            if is_test or language is Language.RUST:
                yield _split_file(text, language, is_test=is_test)[1]


def _split_file(text: str, language: Language, *, is_test: bool) -> tuple[tuple[Line, ...], tuple[Line, ...]]:
    """Return the file's lines of product code, and its lines of test code."""
    lines = lines_of(text, language)
    if is_test:
        return (), lines
    inline = set(_inline_tests(lines)) if language is Language.RUST else set()
    product = tuple(line for line in lines if line not in inline)
    return product, tuple(line for line in lines if line in inline)


def _inline_tests(lines: Sequence[Line]) -> Iterator[Line]:
    """Yield the lines of Rust's test modules and test functions."""
    marks: list[Line] = []
    head: Line | None = None
    for line in lines:
        if head and (line.indent > head.indent or line.code == "}"):
            yield line
            head = head if line.indent > head.indent else None
            continue
        head = None
        if _RUST_TEST_MARK.match(line.code) or marks:
            marks.append(line)
        if marks and _RUST_TEST_ITEM.match(line.short_code):
            yield from marks
            head, marks = line, []
        elif not line.code.startswith("#["):
            marks = []
