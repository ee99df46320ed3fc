"""Finds the tests in a changed file, and separates a patch's tests from its fix."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePosixPath

from msgspec import Struct

from servo_heartbeat.proof.rules.base import (
    Language,
    RuleContext,
    content_of,
    is_sample,
    is_test_path,
    language_of,
    text_of,
)
from servo_heartbeat.proof.rules.idioms import has_assertion
from servo_heartbeat.proof.rules.indented_outline import outline_indented
from servo_heartbeat.proof.rules.lines import has_balanced_brackets, lines_of
from servo_heartbeat.proof.rules.outline import Edit, Item, Part, PartKind, Role, edits
from servo_heartbeat.proof.rules.python_outline import outline_python
from servo_heartbeat.proof.rules.tree_outline import outline_tree
from servo_heartbeat.system.git import Blob, Change, Patch

_RUST_MODULE = re.compile(r"\bmod (\w+);")
_RUST_TEST_ATTRIBUTE = re.compile(r"#\s*(!|\[[^]]{0,200}([tT]est|quickcheck))")
_GENERATES_CASES = re.compile(r"#\[(case|test_case)\b|example\(|\w*(test|case)\w*!")
NOT_PARSED = (Language.RUBY, Language.PHP, Language.CSHARP, Language.C)

_Outline = tuple[Item, ...] | None  # None if the file cannot be read


class FileOutlines(Struct, frozen=True):
    """The test code of one file, before and after a patch. Each side is one item that holds all of it."""

    language: Language
    before: Item
    after: Item
    is_parsed: bool  # If not, the outlines come from the indentation.


def outlines_of(change: Change, context: RuleContext) -> FileOutlines | None:
    """Return the outlines of a changed file, or None if it is not test code or cannot be parsed."""
    language = language_of(change.path)
    if language is None or not may_hold_tests(change.path, context):
        return None
    sides = (change.before, change.after)
    if _may_have_inline_tests(change.path, context) and not any(map(_mentions_tests, sides)):
        return FileOutlines(language, _file_item(()), _file_item(()), is_parsed=True)  # Parsing is slow.
    before, after = (outline_of(blob, change.path) for blob in sides)
    # A grammar that cannot read the base's version lacks a part of the language. Kotlin's often does.
    is_parsed = before is not None and (after is not None or not change.path.endswith(".kt"))
    if not is_parsed:
        before, after = _outlines_by_indentation(change, language)
    if before is None or after is None:
        return None
    if _may_have_inline_tests(change.path, context):
        before, after = _inline_tests(before), _inline_tests(after)
    outlines = FileOutlines(language, _file_item(before), _file_item(after), is_parsed)
    is_data = is_sample(change.path, context) and not outlines.before.holds_tests
    return None if is_data and change.before is None else outlines


def may_hold_tests(path: str, context: RuleContext) -> bool:
    return _may_have_inline_tests(path, context) or bool(language_of(path) and is_test_path(path, context))


def added_tests(patch: Patch, context: RuleContext) -> tuple[str, ...]:
    """Return the names of the new tests, and of the existing tests that have new cases or assertions."""
    return tuple(dict.fromkeys(name for change in patch for name in _tests_added_in(change, context)))


def unparsed_tests(patch: Patch, context: RuleContext) -> tuple[str, ...]:
    """Return the existing test files that the patch changes, and that are compared by their indentation."""
    outlines = {change.path: outlines_of(change, context) for change in patch if change.before}
    return tuple(
        path
        for path, found in outlines.items()
        if found and not found.is_parsed and found.before != found.after
    )


def files_with_new_test_code(patch: Patch, context: RuleContext) -> frozenset[str]:
    """Return the test files that gain more than imports."""
    files = (change for change in patch if is_test_path(change.path, context))
    outlines = {change.path: outlines_of(change, context) for change in files}
    return frozenset(path for path, found in outlines.items() if found and _gains_code(found))


def _gains_code(outlines: FileOutlines) -> bool:
    changed = (edit for edit in edits(outlines.before, outlines.after) if isinstance(edit, Edit))
    return any(addition.item.role is not Role.IMPORT for edit in changed for addition in edit.added)


def tests_only(patch: Patch, context: RuleContext) -> Patch:
    """Return the patch's changes to tests, without its other changes. It is empty if no test is added."""
    if not added_tests(patch, context):
        return ()
    parts = {part.path: part for change in patch for part in _test_part(change, context)}
    new_modules = {
        _module_name(path) for path, part in parts.items() if part.before is None and path.endswith(".rs")
    }
    for change in patch:
        if not (change.before and _may_have_inline_tests(change.path, context)):
            continue
        if declared := _declare_modules(new_modules, change, parts.get(change.path)):
            parts[change.path] = declared
    return tuple(parts[change.path] for change in patch if change.path in parts)


def _may_have_inline_tests(path: str, context: RuleContext) -> bool:
    """Return whether this is a Rust source file, where tests can be next to product code."""
    return language_of(path) is Language.RUST and not is_test_path(path, context)


@lru_cache(maxsize=64)
def outline_of(blob: Blob | None, path: str) -> _Outline:
    """Return the file's outline as its parser gives it, or None if it has no parser or does not parse."""
    suffix = PurePosixPath(path).suffix
    if language_of(path) in NOT_PARSED:
        return None
    try:
        return outline_python(content_of(blob)) if suffix == ".py" else outline_tree(content_of(blob), suffix)
    except RecursionError:
        return None


@lru_cache(maxsize=32)
def _outlines_by_indentation(change: Change, language: Language) -> tuple[_Outline, _Outline]:
    """Return both outlines, or None for a new version whose brackets no longer match."""
    before, after = (lines_of(text_of(blob), language) for blob in (change.before, change.after))
    if language is Language.PYTHON or (has_balanced_brackets(before) and not has_balanced_brackets(after)):
        return None, None
    try:
        return outline_indented(before), outline_indented(after)
    except RecursionError:
        return None, None


def _mentions_tests(blob: Blob | None) -> bool:
    return bool(_RUST_TEST_ATTRIBUTE.search(text_of(blob)))


def _inline_tests(items: tuple[Item, ...]) -> tuple[Item, ...]:
    return tuple(item for item in items if _is_test_only(item) or item.head.startswith("#![cfg("))


def _is_test_only(item: Item) -> bool:
    is_gated = any(mark.head.startswith(("#[cfg(test)", "#[cfg(all(test")) for mark in item.marks)
    return item.role is not Role.IMPORT and (is_gated or item.holds_tests)


def _file_item(items: tuple[Item, ...]) -> Item:
    return Item("", ";".join(item.code for item in items), parts=(Part(PartKind.SUITE, items),))


def _tests_added_in(change: Change, context: RuleContext) -> Iterator[str]:
    path = change.path.removeprefix(context.prefix)
    if outlines := outlines_of(change, context):
        for edit in edits(outlines.before, outlines.after):
            if isinstance(edit, Edit):
                yield from ("::".join(filter(None, (path, *names))) for names in _tests_added_by(edit))
    elif change.before is None and content_of(change.after) and is_test_path(change.path, context):
        # A test in another language, or a case that is data, such as an input next to its golden file.
        yield path


def _tests_added_by(edit: Edit) -> Iterator[tuple[str, ...]]:
    """Yield each new or extended test, as the names that lead to it from the file."""
    owners = tuple(owner.name for owner in edit.owners)
    for item in (addition.item for addition in edit.added):
        if item.holds_tests:
            yield from ((*owners, name) for name in item.test_names())
        elif edit.kind is PartKind.ROWS or _GENERATES_CASES.match(item.head) or _is_assertion(item):
            yield owners


def _is_assertion(item: Item) -> bool:
    return not item.name and has_assertion(item)


def _test_part(change: Change, context: RuleContext) -> Iterator[Change]:
    """Yield the part of the change that is test code, if it has one."""
    if is_test_path(change.path, context):
        yield change
    elif _may_have_inline_tests(change.path, context) and change.after:
        outlines = outlines_of(change, context)
        if outlines and outlines.before.code != outlines.after.code:
            after = Blob(change.after.mode, _with_new_inline_tests(change, outlines))
            yield Change(change.path, change.before, after)


def _with_new_inline_tests(change: Change, outlines: FileOutlines) -> bytes:
    """Return the base's Rust file, with its inline tests replaced by those of the patch."""
    code = content_of(change.before)
    for item in reversed(_test_modules(outlines.before)):
        code = code[: item.span[0]] + code[item.span[1] :]
    tests = (content_of(change.after)[slice(*item.span)] for item in _test_modules(outlines.after))
    return b"\n\n".join(filter(None, (code.rstrip(), *tests))) + b"\n"


def _test_modules(file: Item) -> list[Item]:
    return [item for item in file.parts[0].items if not item.head.startswith("#!")]


def _module_name(path: str) -> str:
    return PurePosixPath(path.removesuffix("/mod.rs")).stem


def _declare_modules(modules: set[str], change: Change, test_part: Change | None) -> Change | None:
    """Return the file's test part with the `mod` lines that the patch adds for `modules`, if it adds any.

    Rust compiles the tests in a new file only if a `mod` line names that file.
    """
    blob = test_part.after if test_part else change.before
    in_patch = set(_RUST_MODULE.findall(text_of(change.after)))
    present = set(_RUST_MODULE.findall(text_of(blob)))
    lines = "".join(f"\nmod {name};\n" for name in sorted((modules & in_patch) - present))
    if not (blob and lines):
        return None
    return Change(change.path, change.before, Blob(blob.mode, blob.content + lines.encode()))
