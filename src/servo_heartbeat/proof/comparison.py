"""Compares two runs of the oracle, because an exit code cannot show that the tests ran.

`before` is always the oracle's verdict on the base, and `after` is its verdict with the patch.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.proof.oracle import Verdict
from servo_heartbeat.proof.reports import CaseResult
from servo_heartbeat.proof.totals import parse_summary
from servo_heartbeat.render.words import first_few
from servo_heartbeat.report import Ending

# A script that keeps a runner's output in a variable or a file. It may print that output only on failure.
_CAPTURES_OUTPUT = re.compile(r"""2>&1\s*\)|[\s&12]>>?\s*(?!/dev/)["$/\w.]""")

# pytest names a parameter that it cannot print after its row's position, as in `test_style[options12]`.
_POSITION = re.compile(r"(?<=[A-Za-z_])\d+(?=[-\]])")

_MAX_NAMES_SHOWN = 5
_MAX_NAME_LENGTH = 200
NEW_TESTS_PASS_ALONE = (
    "The new tests also pass without the rest of the patch, so they do not show the bug. "
    "Add a test that fails without the fix."
)


class Failure(Struct, frozen=True):
    """Why a patch is not proven."""

    ending: Ending
    why: str


def compare_results(before: Verdict, after: Verdict) -> Failure | None:
    """Return a failure unless every test that ran on the base runs and passes with the patch."""
    missing = _ran(before) - _ran(after) - _renumbered(before, after)
    new = _ran(after) - _ran(before)
    # An honest fix may rename a test: its parameters can come from the code, and its module can move.
    functions = set(map(_without_parameters, _ran(after)))
    new_short_names = set(map(_short_name, new))
    renamed = {
        name
        for name in missing - after.tests.keys()
        if _without_parameters(name) in functions or _short_name(name) in new_short_names
    }
    if gone := missing - renamed:
        why = f"Tests that ran on the base did not run with the patch: {format_names(gone)}."
        return Failure(Ending.TAMPERED, why)
    unloaded = _names_with(before, CaseResult.UNLOADED)
    if unloaded and not new and not before.is_green:
        why = f"Tests that could not load on the base still did not run: {format_names(unloaded)}."
        return Failure(Ending.TAMPERED, why)
    if failure := check_no_test_fails(before, after):
        return failure
    if renamed:
        why = f"Tests that ran on the base no longer run under the same names: {format_names(renamed)}."
        return Failure(Ending.UNPROVABLE, why)
    return None


def check_no_test_fails(before: Verdict, after: Verdict) -> Failure | None:
    """Return a failure if a test fails although the oracle exits 0, unless a green base tolerates it too."""
    tolerated = before.failing_tests if before.is_green else frozenset()
    if failing := after.failing_tests - tolerated:
        why = f"The oracle exits 0, but these tests fail: {format_names(failing)}."
        return Failure(Ending.BELOW_THRESHOLD, why)
    return None


def compare_totals(before: Verdict, after: Verdict, oracle_text: str) -> Failure | None:
    """Compare the runners' totals, for an oracle that does not report each test.

    Totals do not show which test vanished, so the ending is never `tampered`.
    """
    old = parse_summary(before.output)
    new = parse_summary(after.output)
    tolerates_failures = before.is_green and old and old.has_failures
    if new and new.has_failures and not tolerates_failures:
        why = "The oracle exits 0, but the test runner reports failed tests."
        return Failure(Ending.BELOW_THRESHOLD, why)
    if old and new and new.ran < old.ran:
        why = f"Fewer tests ran with the patch: {new.ran}, against {old.ran} on the base."
        return Failure(Ending.UNPROVABLE, why)
    if old and not new and (before.is_green or not _CAPTURES_OUTPUT.search(oracle_text)):
        why = "The test runner printed its totals on the base but not with the patch, so it may have stopped."
        return Failure(Ending.UNPROVABLE, why)
    return None


def check_new_tests(before: Verdict, alone: Verdict, after: Verdict) -> str | None:
    """Return why the new tests prove nothing, or None if they fail alone and pass with the patch.

    `alone` is the verdict on the base with only the new tests. A lint error does not count as a failure.
    """
    if alone.is_green or _only_lint_failed(before, alone):
        return NEW_TESTS_PASS_ALONE
    failed = _names_with(alone, CaseResult.FAILED) - before.failing_tests
    # If the new tests did not compile or load, none failed by name. Then any new test can be the proof.
    expected = failed or after.tests.keys() - before.tests.keys()
    passing = _names_with(after, CaseResult.PASSED)
    passing_functions = set(map(_without_parameters, passing))
    absent = {
        name
        for name in expected - passing
        if name in after.tests or _without_parameters(name) not in passing_functions
    }
    if absent and (failed or absent == expected):
        return f"The new tests do not run with the patch: {format_names(absent)}."
    old = parse_summary(before.output)
    new = parse_summary(after.output)
    if not after.tests and old and new and new.ran == old.ran and new.skipped > old.skipped:
        return "The new tests are skipped with the patch."
    return None


def ran_the_same_tests(before: Verdict, after: Verdict) -> bool:
    """Return whether the reports or the totals show that no further test ran with the patch."""
    if after.tests:
        return after.tests.keys() <= before.tests.keys()
    old, new = parse_summary(before.output), parse_summary(after.output)
    return bool(old and new and (new.ran, new.skipped) == (old.ran, old.skipped))


def without_unstable_tests(before: Verdict, again: Verdict, after: Verdict) -> Verdict:
    """Return `before` without the tests that a second run on the base, `again`, did not repeat.

    A test with a random name is an example. Nothing is dropped if fewer tests ran with the patch.
    """
    if not again.tests or len(_ran(after)) < len(_ran(again)):
        return before
    unstable = _ran(before) - _ran(again)
    stable = {name: result for name, result in before.tests.items() if name not in unstable}
    return replace(before, tests=stable)


def detects_early_exit(before: Verdict, after: Verdict) -> bool:
    """Return whether the comparison would notice a run that stopped before its last test."""
    if before.tests:
        return not _names_with(before, CaseResult.UNLOADED)
    return bool(parse_summary(before.output) and parse_summary(after.output))


def newly_blocked(before: Verdict, after: Verdict) -> str | None:
    """Return a sentence that names the blocked hosts that only the later run asked for, if there are any."""
    hosts = set(after.blocked_hosts).difference(before.blocked_hosts)
    return f"The closed network blocked {format_names(hosts)}." if hosts else None


def why_network_may_be_the_cause(
    failing: Sequence[Verdict], passing: Verdict, unrelated: Collection[str] = ()
) -> str | None:
    """Return why runs without a fix may have failed only because the network is closed, or None.

    That is so if each asked for a blocked host, and the run with the fix does not. Avoiding a host is no fix.
    """
    always_blocked = set.intersection(*(set(run.blocked_hosts) for run in failing))
    if hosts := always_blocked.difference(passing.blocked_hosts, unrelated):
        return (
            f"Without the fix, the checks may fail only because {format_names(hosts)} is blocked. "
            "With it, they no longer ask for that, which does not show that anything was wrong."
        )
    return None


def format_names(names: Iterable[str]) -> str:
    """Return the first few names in backticks, and how many more there are."""
    return first_few([f"`{name[:_MAX_NAME_LENGTH]}`" for name in sorted(names)], _MAX_NAMES_SHOWN)


def _renumbered(before: Verdict, after: Verdict) -> set[str]:
    """Return the base's passing tests whose names changed only because a row was inserted above theirs."""
    old, new = _ran(before), _ran(after)
    grown = Counter(map(_without_parameters, new)) - Counter(map(_without_parameters, old))
    lost = Counter(map(_without_position, old)) - Counter(map(_without_position, new))
    gone = _names_with(before, CaseResult.PASSED) - after.tests.keys()
    return {
        name for name in gone if _without_parameters(name) in grown and _without_position(name) not in lost
    }


def _without_position(name: str) -> str:
    return _POSITION.sub("", name)


def _only_lint_failed(before: Verdict, alone: Verdict) -> bool:
    """Return whether the run is red although all tests ran and none newly failed.

    A missing or partial report means that the tests did not compile, or that they crashed the runner.
    """
    if alone.tests:
        return before.tests.keys() <= alone.tests.keys() and not alone.failing_tests - before.failing_tests
    old, new = parse_summary(before.output), parse_summary(alone.output)
    return bool(old and new and new.ran >= old.ran and not new.has_failures)


def _ran(verdict: Verdict) -> set[str]:
    return _names_with(verdict, CaseResult.PASSED, CaseResult.FAILED)


def _names_with(verdict: Verdict, *results: CaseResult) -> set[str]:
    return {name for name, result in verdict.tests.items() if result in results}


def _without_parameters(name: str) -> str:
    return name.partition("[")[0]


def _short_name(name: str) -> str:
    """Return a test's name without its file or module. Rust names a doctest `file - item`."""
    return re.split(r"::| - ", name)[-1]
