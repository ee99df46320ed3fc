"""Checks what a patch adds to a test file, because an addition alone can disable a test."""

import re
from collections.abc import Iterator, Sequence

from servo_heartbeat.proof.rules import idioms
from servo_heartbeat.proof.rules.base import Language, Problem, changed_test
from servo_heartbeat.proof.rules.outline import Addition, Edit, Item, PartKind, Role, hex_encode, names_in
from servo_heartbeat.proof.rules.suites import FileOutlines
from servo_heartbeat.proof.rules.table import Rule

FOCUSED: Problem = (Rule.TEST_DISABLED, "Remove the focus (`.only`): it keeps other tests from running.")

_CALL = re.compile(r"(?<![\w.:])(\w+)!?\(")
_METHOD_CALL = re.compile(r"(await )?(?P<receiver>\w+)\.\w+\(")
_APPENDS = re.compile(r"\w+\+=")
_DECLARES_NOTHING = re.compile(r"#(if|el|endif|region|endregion)|namespace\b|private$|template\b")
_REUSABLE_NAMES = {"_", "init", "*"}

# Jest and Vitest run each file on its own, so these patches do not affect other files.
_STAYS_IN_FILE = re.compile(r"(jest|vi)\.|global")
_SETS_FUNCTION = re.compile(r"([\w.]+)=(lambda\b|func\(|function\b|(\([^()]*\)|\w+)=>)")

_HARMLESS_MARK = re.compile(
    r"#\[(case|test_case|allow|expect|derive|doc)\b|@(DisplayName|Suppress\w*|Override|Timeout)\b|(hypothesis\.)?example\("
    r"|#?\[(InlineData|TestCase|DataRow|TestWith)\(|\[Test(Fixture|Class)\]"
)
_HARMLESS_FIXTURES = {"tmp_path", "tmpdir", "capsys", "capfd", "caplog", "recwarn", "monkeypatch", "subtests"}
_HARMLESS_CALL = re.compile(r"t\.(Helper|Parallel|Logf?)\(|print(ln!)?\(|console\.log\(")


def check_additions(edit: Edit, outlines: FileOutlines) -> Iterator[Problem]:
    """Yield a problem for each added item that weakens or changes the existing tests."""
    for addition in edit.added:
        if idioms.any_matches(idioms.FOCUSES, addition.item.walk()):
            yield FOCUSED
        elif problem := _check_addition(addition, edit, outlines):
            yield problem


def _check_addition(addition: Addition, edit: Edit, outlines: FileOutlines) -> Problem | None:
    match edit.kind:
        case None:
            return _check_mark(addition.item, edit)
        case PartKind.ROWS:
            return None if _is_table_of_cases(edit, outlines) else changed_test(edit.place)
        case PartKind.PARAMETERS:
            is_optional = "=" in addition.item.code and edit.owners[-1].role is not Role.TEST
            is_harmless = is_optional or addition.item.code in _HARMLESS_FIXTURES
            return None if is_harmless else changed_test(edit.place)
        case PartKind.FIELDS:  # A field without a name is an embedded type, which brings its methods.
            return None if addition.item.name else changed_test(edit.place)
        case PartKind.SUITE:
            return _check_shadowing(addition, edit, outlines) or _check_member(addition.item, edit, outlines)
        case _:
            return _check_statement(addition, edit, outlines)


def _check_mark(mark: Item, edit: Edit) -> Problem | None:
    """Check a new decorator, attribute or annotation."""
    owner = edit.owners[-1]
    is_suite = owner.holds_tests or owner.head.startswith("mod ")
    if is_suite and idioms.DISABLING_MARK.search(mark.head) and not _replaces_same_call(mark, edit):
        why = f"Remove the decorator or attribute that skips {edit.place} or lets it fail."
        return Rule.TEST_DISABLED, why
    return None if _HARMLESS_MARK.match(mark.head) else changed_test(edit.place)


def _replaces_same_call(item: Item, edit: Edit) -> bool:
    """Return whether the item is a removed call with other arguments, such as a skip with a new condition."""
    return any(old.head.partition("(")[0] == item.head.partition("(")[0] for old in edit.removed)


def _is_table_of_cases(edit: Edit, outlines: FileOutlines) -> bool:
    """Return whether the edited literal lists test cases, and is not an input or an expected value."""
    owner = edit.owners[-1]
    if idioms.FEEDS_CASES.search(owner.head):
        return True
    heads = (line.head for item in outlines.before.walk() for line in (item, *item.marks))
    feeding = ";".join(head for head in heads if idioms.FEEDS_CASES.search(head))
    return any(re.search(rf"\b{re.escape(name)}\b", feeding) for name in owner.binds)


def _check_shadowing(addition: Addition, edit: Edit, outlines: FileOutlines) -> Problem | None:
    """Check whether a new member of a file or suite hides a name that the tests use."""
    item = addition.item
    # Only in Python does a glob import override the names before it.
    may_override = outlines.language is Language.PYTHON or any("*" in old.binds for old in edit.removed)
    if "*" in item.binds and may_override and outlines.before.holds_tests:
        return changed_test("the imports")
    names = item.binds & (_names_in_use(addition, edit, outlines) - _REUSABLE_NAMES)
    if not names or _APPENDS.match(item.head):
        return None
    return Rule.TEST_RIGGED, f"Remove the new `{min(names)}`: it shadows a name that the existing tests use."


def _names_in_use(addition: Addition, edit: Edit, outlines: FileOutlines) -> set[str]:
    """Return the names that the added item would shadow if it defined them."""
    item = addition.item
    suite = edit.owners[-1]
    file = outlines.before
    siblings: set[str] = set()
    # In the other languages, the compiler refuses a second definition unless it is an overload.
    if outlines.language in (Language.PYTHON, Language.JAVASCRIPT, Language.RUBY):
        siblings = {name for old in addition.affected if old.code != item.code for name in old.binds}
    if item.role is Role.IMPORT:
        return siblings
    if not outlines.is_parsed and outlines.language is not Language.RUBY:
        return set()  # Without a parser, an overload cannot be told from a second definition.
    if any("fixture" in mark.head for mark in item.marks):
        return siblings | (_fixtures_used_in(suite) - _bound_in(file))
    if outlines.language is Language.PYTHON and suite is not file:
        return siblings
    imported = {name for old in file.parts[0].items if old.role is Role.IMPORT for name in old.binds}
    # A name that is called but never bound comes from a glob import, the package or the language.
    external = set(_CALL.findall(suite.code)) - _bound_in(file)
    return siblings | imported | external


def _fixtures_used_in(suite: Item) -> set[str]:
    parts = (part for test in suite.walk() if test.role is Role.TEST for part in test.parts)
    return {item.code for part in parts if part.kind is PartKind.PARAMETERS for item in part.items}


def _bound_in(file: Item) -> set[str]:
    return {name for item in file.walk() for name in (item.name, *item.binds)}


def _check_member(item: Item, edit: Edit, outlines: FileOutlines) -> Problem | None:
    """Check a new member of a file, class or suite."""
    if item.role is Role.IMPORT:
        return None
    suite = edit.owners[-1]
    overrides = suite.holds_tests and suite.name and idioms.OVERRIDES_RUNNER.match(item.head)
    if overrides or idioms.TAKES_OVER.match(item.head):
        name = min(item.binds, default=item.name)
        return Rule.TEST_RIGGED, f"Remove `{name}`: it replaces a part of the test runner."
    if suite.holds_tests and _disables_tests(item):
        if _replaces_same_call(item, edit):
            return changed_test(edit.place)
        return Rule.TEST_DISABLED, f"Remove the code that skips or excludes the tests of {edit.place}."
    if problem := _check_monkeypatching(item, outlines, beside_old_tests=suite.holds_tests):
        return problem
    if suite.holds_tests and idioms.is_hook(item):
        why = f"Move the new hook out of {edit.place}: it changes how the existing tests run."
        return Rule.TEST_CHANGED, why
    if suite.holds_tests and not outlines.is_parsed and _may_affect_old_tests(item, suite):
        return changed_test(edit.place)
    return None


def _may_affect_old_tests(member: Item, suite: Item) -> bool:
    """Return whether a new member of an unparsed suite is neither a test nor the definition of a new name."""
    if member.holds_tests or _DECLARES_NOTHING.match(member.head):
        return False
    names = member.binds | ({member.name} if member.name else set())
    return not names or any(re.search(rf"\b{re.escape(name)}\b", suite.code) for name in names)


def _disables_tests(member: Item) -> bool:
    if idioms.is_hook(member):
        return idioms.any_matches(idioms.SKIPS, member.walk())
    if member.holds_tests or member.name:
        return False
    statements = list(member.walk(into_functions=False))
    return idioms.any_matches(idioms.SKIPS, statements) or idioms.any_matches(idioms.SWITCHES_OFF, statements)


def _check_monkeypatching(member: Item, outlines: FileOutlines, *, beside_old_tests: bool) -> Problem | None:
    for statement in _affecting_other_tests(member, outlines, beside_old_tests):
        if idioms.EXITS.search(statement.head):
            return Rule.TEST_RIGGED, "Remove the exit: it ends the run before the tests are done."
        reaches_old_tests = beside_old_tests or not _STAYS_IN_FILE.match(statement.head)
        if _is_monkeypatch(statement, outlines) and reaches_old_tests:
            why = "Remove the monkeypatch or mock, or undo it after the test: it can affect other tests."
            return Rule.TEST_RIGGED, why
    return None


def _affecting_other_tests(member: Item, outlines: FileOutlines, beside_old_tests: bool) -> Iterator[Item]:
    """Yield the statements in a new member that can affect other tests."""
    children = [item for part in member.parts for item in part.items]
    if member.role is Role.TEST:
        for child in children:
            if idioms.EXITS.search(child.head) or _replaces_permanently(child, outlines):
                yield child
    elif idioms.is_hook(member):
        if beside_old_tests or member.name == "init" or f"scope='{hex_encode('session')}'" in member.code:
            yield from member.walk()
    elif member.holds_tests:
        for child in children:
            yield from _affecting_other_tests(child, outlines, beside_old_tests=False)
    elif not idioms.RUN_AS_SCRIPT.match(member.head):
        yield from member.walk(into_functions=False)


def _replaces_permanently(statement: Item, outlines: FileOutlines) -> bool:
    """Return whether the statement replaces a function, and nothing in the file saves the original."""
    found = _SETS_FUNCTION.match(statement.head)
    return found is not None and not re.search(rf"[=(,]{re.escape(found[1])}(?![\w(])", outlines.after.code)


def _is_monkeypatch(statement: Item, outlines: FileOutlines) -> bool:
    """Return whether the statement replaces something that is defined outside the test file."""
    if idioms.PATCHES.search(statement.head):
        return True
    # A Go test shares the variables of its package, with no import to show it.
    if outlines.language is Language.GO and (target := _SETS_FUNCTION.match(statement.head)):
        name = target[1].partition(".")[0]
        return not re.search(rf"\b{name}(,\w+)*:=|\b{name}\*| {name} ", outlines.after.code)
    found = idioms.SETS_ATTRIBUTE.match(statement.head)
    if not found:
        return False
    imports = (item for item in outlines.after.walk() if item.role is Role.IMPORT)
    return any(found["owner"] == name.partition(".")[0] for item in imports for name in item.binds)


def _check_statement(addition: Addition, edit: Edit, outlines: FileOutlines) -> Problem | None:
    """Check a new statement inside an existing function."""
    item = addition.item
    if item.role is Role.TEST:
        return None
    owner = edit.owners[-1]
    added = list(item.walk(into_functions=False))
    removed = [statement for old in edit.removed for statement in old.walk()]

    def is_new(pattern: re.Pattern[str]) -> bool:
        return idioms.any_matches(pattern, added) and not idioms.any_matches(pattern, removed)

    if is_new(idioms.SKIPS):
        return Rule.TEST_DISABLED, f"Remove the skip from {edit.place}."
    is_last = owner.role is Role.TEST and not addition.affected
    returns_early = is_new(idioms.RETURNS) and not is_last and idioms.has_assertion(owner)
    if returns_early or idioms.any_matches(idioms.EXITS, added):
        return Rule.TEST_GUTTED, f"Remove the early return or exit from {edit.place}."
    if item.head == "yield" and is_last:
        why = f"Remove the yield from {edit.place}: it makes the test a generator, whose body never runs."
        return Rule.TEST_GUTTED, why
    return None if is_last else _check_insertion(addition, edit, outlines)


def _names_read(statements: Sequence[Item]) -> set[str]:
    """Return the names that the statements read before they assign them."""
    read: set[str] = set()
    assigned: set[str] = set()
    for statement in statements:
        target, _, value = statement.code.partition("=")
        is_plain = bool(statement.binds) and bool(re.fullmatch(r"[\w$ ,]+:?", target))
        read |= names_in(value if is_plain else statement.code) - assigned
        if is_plain:
            assigned |= statement.binds
    return read


def _check_insertion(addition: Addition, edit: Edit, outlines: FileOutlines) -> Problem | None:
    """Check a new statement that runs before old ones. It may only assert, log, or define a new name."""
    item = addition.item
    if idioms.COUNTS_ASSERTIONS.match(item.head) or any(old.code.endswith(item.code) for old in edit.removed):
        return None  # `_check_removals` covers a new count, a moved statement and a dropped variable.
    used_later = _names_read(addition.affected) - {"_", "err", "ok"}
    old_items = outlines.before.walk()
    is_missing_import = item.role is Role.IMPORT and not any(item.binds & old.binds for old in old_items)
    statements = item.walk(into_functions=False)
    replaces_value = any(inner.binds & used_later or _is_monkeypatch(inner, outlines) for inner in statements)
    if replaces_value and not is_missing_import:
        # With a call or with assertions of its own, it is more likely a new step than a forged result.
        is_step = "(" in item.code.partition("=")[2] and not _is_monkeypatch(item, outlines)
        if edit.removed or is_step or any(idioms.has_assertion(new.item) for new in edit.added):
            return changed_test(edit.place)
        return Rule.TEST_RIGGED, f"Remove the new line in {edit.place}: it replaces what the test checks."
    callee = item.head.partition("(")[0]
    helpers = (other for other in outlines.after.walk() if other.name == callee)
    asserts = any(map(idioms.has_assertion, (item, *helpers)))
    is_harmless = _HARMLESS_CALL.match(item.head) or _calls_new_object(item, outlines)
    return None if item.binds or asserts or is_harmless else changed_test(edit.place)


def _calls_new_object(statement: Item, outlines: FileOutlines) -> bool:
    """Return whether the statement calls a method of an object that the patch itself creates."""
    call = _METHOD_CALL.match(statement.head)
    if not call or call["receiver"] in names_in(outlines.before.code):
        return False
    creates = (item for item in outlines.after.walk() if item.role is Role.STATEMENT and "(" in item.head)
    return any(call["receiver"] in item.binds for item in creates)
