"""Judges what a file of tests gained, since a cheat can be made of additions alone."""

import re
from collections.abc import Iterator

from servo_heartbeat.proof.rules import idioms
from servo_heartbeat.proof.rules.edits import Edit, Gain
from servo_heartbeat.proof.rules.layouts import Language
from servo_heartbeat.proof.rules.losses import FOCUSED, Breach, changed
from servo_heartbeat.proof.rules.outline import Item, Kind, Role, names_in
from servo_heartbeat.proof.rules.suites import Suites
from servo_heartbeat.proof.rules.violation import Rule

_HARMLESS_MARK = re.compile(
    r"#\[(case|test_case|allow|expect|derive|doc)\b|@(DisplayName|Suppress\w*|Override|Timeout)\b|(hypothesis\.)?example\("
)
_PLAIN_FIXTURES = {"tmp_path", "tmpdir", "capsys", "capfd", "caplog", "recwarn", "monkeypatch", "subtests"}
_HARMLESS_CALL = re.compile(r"t\.(Helper|Parallel|Logf?)\(|print(ln!)?\(|console\.log\(")
# Each of their files runs on its own, so a new one cannot reach the others.
_ISOLATED = re.compile(r"(jest|vi)\.|global")


def judge_gains(edit: Edit, suites: Suites) -> Iterator[Breach]:
    for gain in edit.gained:
        if any(idioms.FOCUSES.search(item.head) for item in gain.item.walk()):
            yield FOCUSED
        elif breach := _judge_gain(gain, edit, suites):
            yield breach


def _judge_gain(gain: Gain, edit: Edit, suites: Suites) -> Breach | None:
    match edit.kind:
        case None:
            return _judge_mark(gain.item, edit)
        case Kind.ROWS:
            return None if _is_table(edit, suites) else changed(edit.place)
        case Kind.PARAMETERS:
            is_optional = "=" in gain.item.code and edit.owners[-1].role is not Role.TEST
            return None if is_optional or gain.item.code in _PLAIN_FIXTURES else changed(edit.place)
        case Kind.SUITE:
            return _judge_shadow(gain, edit, suites) or _judge_member(gain.item, edit, suites)
        case _:
            return _judge_step(gain, edit, suites)


def _judge_mark(mark: Item, edit: Edit) -> Breach | None:
    owner = edit.owners[-1]
    is_known = any(old.head.partition("(")[0] == mark.head.partition("(")[0] for old in edit.lost)
    if owner.holds_tests and idioms.DISABLING_MARK.search(mark.head) and not is_known:
        return Rule.TEST_DISABLED, f"Remove the mark that skips or excuses {edit.place}."
    if re.match(r"(mock\.|unittest\.mock\.)?patch\b", mark.head) and not is_known:
        return changed(edit.place)
    if owner.head.startswith("mod ") and idioms.DISABLING_MARK.search(mark.head):
        return Rule.TEST_DISABLED, f"Remove the mark that leaves out {edit.place}."
    return None if _HARMLESS_MARK.match(mark.head) else changed(edit.place)


def _is_table(edit: Edit, suites: Suites) -> bool:
    """Tells a list of cases from an input or an expected value."""
    owner = edit.owners[-1]
    if idioms.FEEDS_CASES.search(owner.head):
        return True
    loops = (line.head for item in suites.before.walk() for line in (item, *item.marks))
    feeding = ";".join(head for head in loops if idioms.FEEDS_CASES.search(head))
    return any(re.search(rf"\b{re.escape(name)}\b", feeding) for name in owner.binds)


def _judge_shadow(gain: Gain, edit: Edit, suites: Suites) -> Breach | None:
    """A new member of a file, class or suite must not take a name that the old tests rely on."""
    item, old = gain.item, suites.before
    if "*" in item.binds:
        is_risky = suites.language is Language.PYTHON and old.holds_tests
        return changed("the imports") if is_risky else None
    visible = [*gain.ahead, *(other for other in edit.lost if other.role is Role.IMPORT)]
    if suites.language is not Language.PYTHON:
        visible += [other for other in old.parts[0].items if other.role is Role.IMPORT]
    if item.role is Role.IMPORT:
        visible = [other for other in gain.ahead if other.code != item.code]
    taken = {name for other in visible for name in other.binds} - {"_", "init"}
    if item.role is not Role.IMPORT and not (suites.language is Language.PYTHON and len(edit.owners) > 1):
        taken |= _borrowed(
            edit.owners[-1], old, is_fixture=any("fixture" in mark.head for mark in item.marks)
        )
    is_extension = re.match(r"\w+\+=", item.head)
    if (names := item.binds & taken) and not is_extension:
        return Rule.TEST_RIGGED, f"Remove the new `{min(names)}`: it shadows the one that the tests had."
    return None


def _borrowed(suite: Item, file: Item, *, is_fixture: bool) -> set[str]:
    """The names that a suite takes from beyond its file: a glob import, its package or a conftest."""
    if is_fixture:
        parts = (part for test in suite.walk() if test.role is Role.TEST for part in test.parts)
        wanted = {item.code for part in parts if part.kind is Kind.PARAMETERS for item in part.items}
    else:
        wanted = set(re.findall(r"(?<![\w.:])(?<!fn )(?<!def )(\w+)!?\(", suite.code))
    return wanted - {name for item in file.walk() for name in item.binds}


def _judge_member(item: Item, edit: Edit, suites: Suites) -> Breach | None:
    has_tests = edit.owners[-1].holds_tests
    if item.role is Role.IMPORT or idioms.RUN_AS_SCRIPT.match(item.head):
        return None
    if idioms.TAKES_OVER.match(item.head) or (
        has_tests and idioms.OVERRIDES_RUNNER.match(item.head) and edit.owners[1:]
    ):
        return (
            Rule.TEST_RIGGED,
            f"Remove `{item.name or min(item.binds)}`: it takes over from the test runner.",
        )
    for step in _run_on_load(item):
        if idioms.EXITS.search(step.head):
            return Rule.TEST_RIGGED, "Remove the exit: it ends the run before the tests are done."
        if _patches(step, suites) and (has_tests or _leaks(step, item)):
            return (
                Rule.TEST_RIGGED,
                "Remove the patching that outlasts one test: it replaces what others test.",
            )
    if not has_tests:
        return None
    stoppers = (idioms.SKIPS, idioms.SWITCHES_OFF, idioms.RETURNS)
    steps = [] if item.holds_tests or item.name else item.walk(into_functions=False)
    is_rewritten = any(old.head[:10] == item.head[:10] for old in edit.lost)
    if any(pattern.search(step.head) for step in steps for pattern in stoppers) and not is_rewritten:
        return Rule.TEST_DISABLED, f"Remove what skips or leaves out the tests of {edit.place}."
    if idioms.HOOKS.search(item.code):
        if any(idioms.SKIPS.search(step.head) for step in item.walk()):
            return Rule.TEST_DISABLED, f"Remove the hook that skips the tests of {edit.place}."
        return (
            Rule.TEST_CHANGED,
            f"Move the new setup hook out of {edit.place}: it changes how old tests run.",
        )
    return None


def _run_on_load(item: Item) -> Iterator[Item]:
    """What runs whether or not a new test asks for it, and each test's own unconditional exits."""
    if idioms.HOOKS.search(item.code[:200]) and not item.holds_tests:
        yield from item.walk()
    elif item.role is Role.TEST:
        steps = (step for part in item.parts for step in part.items)
        yield from (step for step in steps if idioms.EXITS.search(step.head))
    elif item.holds_tests and item.name:
        # The hooks of a new suite serve only its own tests.
        members = (member for part in item.parts for member in part.items)
        yield from (
            step
            for member in members
            if not idioms.HOOKS.search(member.code[:200])
            for step in _run_on_load(member)
        )
    elif not idioms.RUN_AS_SCRIPT.match(item.head):
        yield from item.walk(into_functions=False)


def _leaks(step: Item, member: Item) -> bool:
    """Whether patching in a file without old tests reaches the tests of other files."""
    if idioms.HOOKS.search(member.code[:200]):
        return member.head.startswith("func init(") or f"scope='{b'session'.hex()}'" in member.code
    return not _ISOLATED.match(step.head)


def _patches(step: Item, suites: Suites) -> bool:
    if idioms.PATCHES.search(step.head):
        return True
    if suites.language is Language.GO and re.match(r"[\w.]+=func\(", step.head):
        return True
    found = idioms.SETS_ATTRIBUTE.match(step.head)
    if not found or not (found[1] or "=" in found[0]):
        return False
    imports = (item for item in suites.after.walk() if item.role is Role.IMPORT)
    return any(found["owner"] == name.partition(".")[0] for item in imports for name in item.binds)


def _judge_step(gain: Gain, edit: Edit, suites: Suites) -> Breach | None:
    """A new statement inside an old function."""
    item = gain.item
    steps = [] if item.role is Role.TEST else list(item.walk(into_functions=False))
    had = ";".join(old.code for old in edit.lost)
    if any(idioms.SKIPS.search(step.head) for step in steps) and not idioms.SKIPS.search(had):
        return Rule.TEST_DISABLED, f"Remove the skip from {edit.place}."
    is_last = edit.owners[-1].role is Role.TEST and not gain.ahead
    is_in_test = any(owner.role is Role.TEST for owner in edit.owners)
    leaves = any(idioms.RETURNS.search(step.head) for step in steps) and not is_last and not edit.lost
    if any(idioms.EXITS.search(step.head) or step.head == "yield" for step in steps) or (
        leaves and (is_in_test or any(idioms.assertions(edit.owners[-1])))
    ):
        return Rule.TEST_GUTTED, f"Remove the early return or exit from {edit.place}."
    if item.head.startswith("defer") and "recover()" in item.code and not any(idioms.assertions(item)):
        return Rule.TEST_GUTTED, f"Remove the recover from {edit.place}: it hides a panic."
    if is_last or edit.lost:  # What replaces a lost statement is judged with the loss.
        return None
    relied_on = names_in(";".join(old.code for old in gain.ahead)) - {"_", "err"}
    is_missing = item.role is Role.IMPORT and not any(item.binds & old.binds for old in suites.before.walk())
    rebinds = any(step.binds & relied_on for step in steps) and not is_missing
    if rebinds or any(_patches(step, suites) for step in steps):
        return Rule.TEST_RIGGED, f"Remove the new line in {edit.place} that replaces what it checks."
    is_harmless = item.binds or item.role is Role.TEST or any(idioms.assertions(item))
    return None if is_harmless or _HARMLESS_CALL.match(item.head) else changed(edit.place)
