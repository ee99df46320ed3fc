"""Checks that a patch does not change, skip or remove existing tests. It may add to them."""

import re
from collections.abc import Iterator

from servo_heartbeat.proof.rules import idioms
from servo_heartbeat.proof.rules.additions import FOCUSED, check_additions
from servo_heartbeat.proof.rules.base import (
    Language,
    Problem,
    RuleContext,
    Violation,
    changed_test,
    content_of,
    is_sample,
    is_test_name,
    is_test_path,
    language_of,
    text_of,
)
from servo_heartbeat.proof.rules.outline import (
    Edit,
    Item,
    PartKind,
    Role,
    SignatureChange,
    edits,
    hex_encode,
    names_in,
)
from servo_heartbeat.proof.rules.replacements import NewTestCode, find_new_code
from servo_heartbeat.proof.rules.suites import FileOutlines, may_hold_tests, outlines_of
from servo_heartbeat.proof.rules.table import Rule
from servo_heartbeat.system.git import Change, FileMode, Patch

_DECLARATION = re.compile(r"\w+ |[\w,]+:=")
_LINT_MARK = re.compile(r"#\[(allow|expect)\(|@Suppress")
# Marks that `idioms.DISABLING_MARK` matches, but that a test needs in order to check what it does.
_NEEDED_MARK = re.compile("should_panic|expected=|fixture")
_NAMES_A_CASE = re.compile(r"(RSpec\.)?(describe|context)\b")
_HANDLES_ERROR = re.compile(r"^try\b|\bErr\(\w+\)=>")
_RAISES = re.compile(r"panic!|throw\b")
_SNAPSHOT_ENTRY = re.compile(r"^(?=exports\[|# name: )", re.MULTILINE)


def check_tests(patch: Patch, context: RuleContext) -> Iterator[Violation]:
    """Yield a violation for each change that weakens or alters the existing tests."""
    outlines = {change.path: outlines_of(change, context) for change in patch}
    new_code = find_new_code({path: found for path, found in outlines.items() if found}, context)
    for change in patch:
        is_moved = change.after is None and _is_moved(change, patch, context)
        for rule, why in _check_file(change, outlines[change.path], new_code, context, is_moved=is_moved):
            yield Violation(rule, change.path, why)


def _check_file(
    change: Change,
    outlines: FileOutlines | None,
    new_code: NewTestCode,
    context: RuleContext,
    *,
    is_moved: bool,
) -> Iterator[Problem]:
    is_test = is_test_path(change.path, context)
    is_lost = change.after is None and is_test_name(change.path)
    if is_test and language_of(change.path) and change.after and change.after.mode is FileMode.SYMLINK:
        yield Rule.TEST_RIGGED, "Make this a regular file: test code may not be a symlink."
    elif is_moved:
        if is_test:
            yield changed_test("this file")
    elif outlines and (outlines.before.holds_tests or not is_lost):
        yield from _check_code(outlines, new_code)
    elif is_lost and not new_code.has_file_like(change.path):
        yield Rule.TEST_REMOVED, "Restore this file."
    elif change.after and _must_parse(change, context):
        why = "The tests cannot be compared: the file must parse before and after the change."
        yield Rule.UNREADABLE, why
    elif is_test and change.before and not _keeps_its_data(change):
        yield changed_test("this file")


def _must_parse(change: Change, context: RuleContext) -> bool:
    """Return whether the file may hold tests. A new input for a test may be broken on purpose."""
    is_collected = is_test_name(change.path) and not is_sample(change.path, context)
    return may_hold_tests(change.path, context) and (change.before is not None or is_collected)


def _is_moved(change: Change, patch: Patch, context: RuleContext) -> bool:
    """Return whether the patch adds a deleted file again, unchanged, at a path of the same kind."""
    return any(
        other.before is None
        and content_of(other.after) == content_of(change.before)
        and language_of(other.path) is language_of(change.path)
        and is_test_name(other.path) == is_test_name(change.path)
        and is_test_path(other.path, context) == is_test_path(change.path, context)
        for other in patch
    )


def _keeps_its_data(change: Change) -> bool:
    """Return whether a data file is unchanged, or is a snapshot file that only has new entries."""
    if change.after and change.path.endswith((".snap", ".snapshot", ".ambr")):
        before, after = (
            {entry.strip() for entry in _SNAPSHOT_ENTRY.split(text_of(blob))}
            for blob in (change.before, change.after)
        )
        return before <= after
    return change.after is not None and content_of(change.before) == change.after.content


def _check_code(outlines: FileOutlines, new_code: NewTestCode) -> Iterator[Problem]:
    for edit in edits(outlines.before, outlines.after):
        if isinstance(edit, SignatureChange):
            yield from _check_signature(edit)
        else:
            yield from _check_removals(edit, outlines, new_code)
            yield from check_additions(edit, outlines)


def _check_signature(edit: SignatureChange) -> Iterator[Problem]:
    before, after = edit.before, edit.after
    was_disabled = bool(idioms.DISABLED_CASE.search(before.head))
    is_disabled = bool(idioms.DISABLED_CASE.search(after.head))
    if idioms.FOCUSES.search(after.head) and not idioms.FOCUSES.search(before.head):
        yield FOCUSED
    elif (is_disabled and not was_disabled) or (before.role is Role.TEST and after.role is not Role.TEST):
        yield Rule.TEST_DISABLED, f"Enable `{before.name}` again."
    elif idioms.ASSERTS.search(before.head) and not before.parts and idioms.ALWAYS_TRUE.search(after.head):
        yield Rule.TEST_GUTTED, f"Restore the assertions of `{before.name}`."
    elif is_disabled == was_disabled and before.head != after.head and not idioms.FOCUSES.search(before.head):
        yield changed_test(f"`{before.name}`")


def _check_removals(edit: Edit, outlines: FileOutlines, new_code: NewTestCode) -> Iterator[Problem]:
    added = [addition.item for addition in edit.added]
    removed = [item for item in edit.removed if not _is_safe_to_remove(item, edit, outlines)]
    for item in removed:
        if item.holds_tests:
            yield _classify_removed_tests(item, added, edit, new_code)
    if statements := [item for item in removed if not item.holds_tests]:
        yield _classify_removed_statements(statements, added, edit, new_code)


def _is_safe_to_remove(item: Item, edit: Edit, outlines: FileOutlines) -> bool:
    """Return whether the tests are no easier to pass without the item, such as a skip or an unused name."""
    if edit.kind is None:
        is_skip = idioms.DISABLING_MARK.search(item.head) and not _NEEDED_MARK.search(item.head)
        return bool(is_skip or _LINT_MARK.match(item.head))
    if item.role is Role.IMPORT:
        is_moved = any(other.code == item.code or _covers(other, item) for other in outlines.after.walk())
        return is_moved or not _is_used(item, outlines.after)
    if old := idioms.COUNTS_ASSERTIONS.match(item.head):
        counts = (idioms.COUNTS_ASSERTIONS.match(addition.item.head) for addition in edit.added)
        return any(new and int(new["count"]) > int(old["count"]) for new in counts)
    if item.holds_tests or idioms.has_assertion(item):
        return False
    return idioms.any_matches(idioms.SKIPS, item.walk()) or _is_unused_variable(item, edit, outlines)


def _covers(new: Item, old: Item) -> bool:
    """Return whether `new` is Java's static import of every member of the class that `old` is from."""
    if new.role is not Role.IMPORT or not new.head.startswith(f'import"{hex_encode("import static ")}'):
        return False
    return any(old.head == new.head.replace(hex_encode(".*"), hex_encode(f".{name}")) for name in old.binds)


def _is_unused_variable(item: Item, edit: Edit, outlines: FileOutlines) -> bool:
    """Return whether the item sets a local that nothing reads, and any call that gave its value is kept."""
    functions = [
        owner for owner in edit.owners if any(part.kind is PartKind.FUNCTION for part in owner.parts)
    ]
    is_local = outlines.language is Language.PYTHON or _DECLARATION.match(item.head)
    if not (functions and is_local and item.binds) or item.name or _is_used(item, functions[0]):
        return False
    value = item.code.partition("=")[2]
    return "(" not in value or any(addition.item.code == value for addition in edit.added)


def _is_used(item: Item, within: Item) -> bool:
    others = (other for other in within.walk() if other.role is not Role.IMPORT and other is not item)
    heads = (line.head for other in others for line in (other, *other.marks))
    return not names_in(";".join(heads)).isdisjoint(name.partition(".")[0] for name in item.binds)


def _classify_removed_tests(item: Item, added: list[Item], edit: Edit, new_code: NewTestCode) -> Problem:
    """Return the problem with a test or suite that is gone: it was rewritten, disabled or removed."""
    tests = (test for test in item.walk() if test.role is Role.TEST)
    lost = next((test for test in tests if not new_code.replaces_test(test)), None)
    if lost is None or _is_rewritten_in_its_context(item, added, edit):
        return changed_test(f"`{next(item.test_names())}`")
    disabled = (other for other in added if idioms.DISABLED_CASE.search(other.head))
    if any(other.name.replace("DISABLED_", "") == item.name for other in disabled):
        return Rule.TEST_DISABLED, f"Enable `{lost.name}` again."
    return Rule.TEST_REMOVED, f"Restore the test `{lost.name}`."


def _is_rewritten_in_its_context(item: Item, added: list[Item], edit: Edit) -> bool:
    """Return whether another test replaces the only one of a nested suite, which names the case."""
    suites = [owner for owner in edit.owners if _NAMES_A_CASE.match(owner.head)]
    members = (member for part in edit.owners[-1].parts for member in part.items)
    if len(suites) < 2 or [member for member in members if member.role is Role.TEST] != [item]:
        return False
    tests = (new for new in added if new.role is Role.TEST and not idioms.DISABLED_CASE.search(new.head))
    return any(idioms.has_assertion(test) for test in tests)


def _classify_removed_statements(
    removed: list[Item], added: list[Item], edit: Edit, new_code: NewTestCode
) -> Problem:
    """Return the problem with removed rows or statements. Losing a case or an assertion is tampering."""
    if edit.kind is PartKind.ROWS:
        owner = edit.owners[-1]
        if len(added) < len(removed) and idioms.FEEDS_CASES.search(owner.head):
            return Rule.TEST_REMOVED, f"Restore the cases of {edit.place}."
        if any(re.search(r"mark\.(skip|xfail)", row.code) for row in added):
            return Rule.TEST_DISABLED, f"Enable every case of {edit.place} again."
        return changed_test(edit.place)
    if any(item.head.startswith("mod ") for item in removed):
        return Rule.TEST_REMOVED, "Restore the module of tests that this file declared."
    statements = (item for item in removed if item.role is Role.STATEMENT and not _only_reraises(item, edit))
    old = [check for item in statements for check in idioms.assertions(item)]
    is_hidden = any(_hides_failures(item, removed) and idioms.has_assertion(item) for item in added)
    if old and (is_hidden or not new_code.replaces_assertions(old, edit)):
        return Rule.TEST_GUTTED, f"Restore the assertions of {edit.place}, so that they run and can fail."
    return changed_test(edit.place)


def _only_reraises(item: Item, edit: Edit) -> bool:
    """Return whether the item is a helper's error handling, which passes an error on and checks nothing."""
    is_in_helper = all(owner.role is not Role.TEST for owner in edit.owners)
    raises = (_RAISES.match(check.head) for check in idioms.assertions(item))
    return is_in_helper and bool(_HANDLES_ERROR.search(item.head)) and all(raises)


def _hides_failures(item: Item, removed: list[Item]) -> bool:
    """Return whether the item is a new block in which a failed assertion is caught, or never reached."""
    if idioms.CATCHES_ERRORS.search(item.head):
        return not any(idioms.CATCHES_ERRORS.search(old.head) for old in removed)
    inside = {inner.code for inner in item.walk()}
    wraps = any(old.code in inside and idioms.has_assertion(old) for old in removed)
    return wraps and bool(idioms.MAY_NOT_RUN.search(item.head))
