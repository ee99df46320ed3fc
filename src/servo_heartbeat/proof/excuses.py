"""Decides which failures of the base are excused, and what a run leaves unexcused.

Every excuse comes from runs without a patch, and from CI. Nothing here runs anything.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from servo_heartbeat.proof.checks import CheckVerdict, mentioned_in, own_name, read_messages
from servo_heartbeat.proof.comparison import format_names
from servo_heartbeat.proof.oracle import ORACLE, CiEvidence, Verdict
from servo_heartbeat.proof.reports import CaseResult
from servo_heartbeat.report import OracleStatus

if TYPE_CHECKING:
    from servo_heartbeat.proof.script_order import ScriptFacts

FactsOf = Callable[[str | None], "ScriptFacts"]  # takes a check's name, or None for the whole script

_NO_RESULTS = (
    "The oracle names no failing test or check. Have it write test reports, or generate it with "
    "`heartbeat init --force`."
)
_STOPPED_EARLY = (
    "The test runner stopped early, so later failures are not seen. Remove options such as `-x` and "
    "`--bail`, or add `--continue-on-collection-errors` or `--no-fail-fast`."
)
_SPLIT_THE_ORACLE = "Make the tests the last command, or generate an oracle with `heartbeat init --force`."
_SPLIT_THE_CHECK = "Give each command a check of its own in oracle.sh."
NO_PASSING_TEST = "No passing test is left, so nothing can be proven."

_ORDINARY_WORDS = re.compile(r"[A-Za-z][a-z]*( [a-z]+)?")
_LINE_ABOUT_A_TEST = re.compile(r"test|spec\b|fail|flak|not ok|[`✖✕●]", re.IGNORECASE)


class Excuses(Struct, frozen=True):
    """The failures that do not count against a patch."""

    tests: frozenset[str] = frozenset()  # They fail here, but not in CI.
    checks: frozenset[str] = frozenset()  # The same, for checks that run no tests.
    flaky: frozenset[str] = frozenset()  # These tests must pass at least once with a patch.
    messages: dict[str, Counter[str]] = field(default_factory=dict)  # what each failed check may print
    all_checks: frozenset[str] = frozenset()  # Every run must report these checks, and no others.
    withheld: frozenset[str] = frozenset()  # These would be excused, but the problem names them.

    @property
    def names(self) -> tuple[str, ...]:
        return (*sorted(self.checks), *sorted(self.tests | self.flaky))

    def without(self, names: Set[str]) -> "Excuses":
        return replace(self, tests=self.tests - names, checks=self.checks - names, flaky=self.flaky - names)

    def without_named_in(self, problem: str) -> "Excuses":
        """Drop the tests that a problem's text names, and the checks that its first line names.

        A longer text would hold a check's name by chance, and also a test's name such as `prints`.
        So a name of one or two ordinary words counts only in a line that is about a test.
        """
        tests = self.tests | self.flaky
        ordinary = {test for test in tests if _ORDINARY_WORDS.fullmatch(own_name(test))}
        lines_about_tests = "\n".join(filter(_LINE_ABOUT_A_TEST.search, problem.splitlines()))
        named = frozenset(
            mentioned_in(problem, tests - ordinary)
            + mentioned_in(lines_about_tests, ordinary)
            + mentioned_in(problem.partition("\n")[0], self.checks)
        )
        return replace(self.without(named), withheld=named)


class BaseAssessment(Struct, frozen=True):
    """What all the runs on a base show."""

    verdict: Verdict  # the run that patches are compared with: the one with the fewest failures
    is_green: bool  # apart from what is excused
    excuses: Excuses = Excuses()
    is_unreliable: bool = False  # The oracle's result changes from run to run, and no excuse covers that.
    obstacle: str | None = None  # why a failure is not excused despite the evidence, and what to change
    fails_only_here: bool = False  # Without that obstacle, the base would be green.

    @property
    def status(self) -> OracleStatus:
        return OracleStatus.GREEN if self.is_green else OracleStatus.RED


def assess_base(runs: Sequence[Verdict], ci: CiEvidence | None, facts_of: FactsOf) -> BaseAssessment:
    """Decide from the runs on one commit, in their order, what is excused and whether the base is green."""
    first = runs[0]
    if all(run.is_green and run.failing_tests == first.failing_tests for run in runs):
        return BaseAssessment(first, is_green=True)
    complete = (run for run in runs if len(run.tests) >= len(first.tests))
    best = min(complete, key=lambda run: (not run.is_green, len(run.failing_tests), len(_failed_checks(run))))
    supported = _supported_excuses(runs, best, ci)
    obstacles = {name: why for run in runs for name, why in _obstacles(run, supported, facts_of).items()}
    excuses = supported.without(obstacles.keys())
    obstacle = ci.obstacle if ci else None
    if not (first.is_green or names_failures(first)):
        obstacle = _NO_RESULTS
    elif obstacles:
        obstacle = obstacles[min(obstacles)]
    fails_only_here = not why_red(replace(best, stopped_early=False), supported)
    # A repair may bring back tests that fail or do not start today.
    unexcused = best.failing_tests - excuses.tests - excuses.flaky
    could_be_repaired = unexcused if best.tests else why_red(best, excuses)
    if excuses.names and not (has_passing_test(best, excuses) or could_be_repaired):
        excuses, obstacle, fails_only_here = Excuses(), NO_PASSING_TEST, True
    is_green = not why_red(best, excuses)
    if is_green:
        fails_only_here, is_unreliable = False, bool(why_red(first, excuses))
    else:  # Without a commit that CI passed, only a flaky test can have evidence for an excuse.
        is_unreliable = fails_only_here and not (ci and ci.commit)
    return BaseAssessment(best, is_green, excuses, is_unreliable, obstacle, fails_only_here)


def names_failures(verdict: Verdict) -> bool:
    """Return whether a run names a test or a check that failed. Only those can be excused."""
    return bool(verdict.failing_tests) or not all(check.passed for check in verdict.checks.values())


def why_red(verdict: Verdict, excuses: Excuses, *, is_strict: bool = False) -> str | None:
    """Return what fails in a run beyond the excuses, or None if nothing does.

    A flaky test's failure makes its runner print more, such as make's error. So the messages of a check
    in which one failed are compared only if `is_strict`.
    """
    if verdict.is_green:
        return None
    failed = _failed_checks(verdict)
    if verdict.status is not OracleStatus.RED or not failed or verdict.checks.keys() != excuses.all_checks:
        return "Its results do not show why it fails."
    if failing := verdict.failing_tests - excuses.tests - excuses.flaky:
        return f"These tests fail: {format_names(failing)}."
    if verdict.unreadable_reports or (verdict.stopped_early and verdict.failing_tests):
        return "The tests stopped early, or a report cannot be read."
    for name, check in failed.items():
        own_failures = verdict.failing_tests.intersection(check.tests)
        is_excused = bool(own_failures) if check.runs_tests else name in excuses.checks
        if not is_excused:
            return f"The check `{name}` fails."
        if check.messages is None:
            return f"The output of `{name}` is missing, or too long to compare."
        new = Counter(check.messages) - excuses.messages.get(name, Counter())
        if new and (is_strict or not own_failures & excuses.flaky):
            return f"`{name}` shows a new failure (# stands for a number): {format_names(new)}."
    return None


def apply_excuses(verdict: Verdict, excuses: Excuses) -> Verdict:
    """Return the verdict as if its excused tests had passed, and its excused files did not exist."""
    if not excuses.names:
        return verdict
    tests = dict(verdict.tests)
    for name in verdict.failing_tests & (excuses.tests | excuses.flaky):
        if tests.pop(name) is CaseResult.FAILED:
            tests[name] = CaseResult.PASSED
    status = verdict.status if why_red(verdict, excuses) else OracleStatus.GREEN
    return replace(verdict, status=status, tests=tests)


def has_passing_test(verdict: Verdict, excuses: Excuses) -> bool:
    """Return whether a test passes that is not excused. Without one, nothing can be proven."""
    if not verdict.tests:
        return any(check.passed and check.runs_tests and not check.tests for check in verdict.checks.values())
    passed = {name for name, result in verdict.tests.items() if result is CaseResult.PASSED}
    return bool(passed - excuses.tests - excuses.flaky)


def flaky_tests(runs: Sequence[Verdict]) -> frozenset[str]:
    """Return the tests that failed in one of these runs and passed in another."""
    failed = {name for run in runs for name in run.failing_tests if run.tests[name] is CaseResult.FAILED}
    return frozenset(name for name in failed if any(run.tests.get(name) is CaseResult.PASSED for run in runs))


def _supported_excuses(runs: Sequence[Verdict], best: Verdict, ci: CiEvidence | None) -> Excuses:
    """Return the excuses that the evidence supports, whether or not this oracle allows them."""
    excuses = Excuses(flaky=flaky_tests(runs), all_checks=frozenset(best.checks))
    if ci is None or ci.commit is None:
        return excuses
    # "Here" is the base, and "there" is the commit that CI passed.
    if ci.verdict is None:  # They are the same commit, so a failure in any run counts.
        failed_here = failed_there = _checks_failed_in([*runs, best])
    else:
        failed_here, failed_there = _checks_failed_in([runs[0], best]), _failed_checks(ci.verdict)
    both = failed_here.keys() & failed_there.keys()
    tests = best.failing_tests & (ci.verdict or best).failing_tests
    linters = (name for name in both if not (failed_here[name].runs_tests or failed_there[name].runs_tests))
    return replace(
        excuses,
        tests=tests.difference(ci.failing_now, excuses.flaky),
        checks=frozenset(linters).difference(ci.failing_now),
        messages={
            name: Counter(failed_here[name].messages) & Counter(failed_there[name].messages) for name in both
        },
    )


def _obstacles(run: Verdict, supported: Excuses, facts_of: FactsOf) -> dict[str, str]:
    """Return why this run's failures cannot be excused after all, by the name of the test or check."""
    obstacles: dict[str, str] = {}
    for name, check in _failed_checks(run).items():
        tests = run.failing_tests.intersection(check.tests) & (supported.tests | supported.flaky)
        names = tests if check.runs_tests else supported.checks & {name}
        if names and (why := _obstacle(run, name, check, facts_of(name if run.checks else None))):
            obstacles |= dict.fromkeys(names, why)
    return obstacles


def _obstacle(run: Verdict, name: str, check: CheckVerdict, facts: "ScriptFacts") -> str | None:
    if run.unreadable_reports:
        return f"Test reports cannot be read: {format_names(run.unreadable_reports)}. Fix what writes them."
    if check.messages is None:
        return f"The output of `{name}` is missing or too long. Write it to `$HEARTBEAT_REPORTS/{name}.log`."
    if check.runs_tests and run.stopped_early:
        return _STOPPED_EARLY
    if facts.runs_tests and not check.runs_tests:
        return f"The check `{name}` fails before it reports any test. Install what it lacks with `setup`."
    why = facts.hides_behind_tests if check.runs_tests else facts.hides_behind_linter
    if why:
        hint = _SPLIT_THE_CHECK if run.checks else _SPLIT_THE_ORACLE
        return f"In `{name}`, {why}, so one failure could hide another. {hint}"
    return None


def _checks_failed_in(runs: Iterable[Verdict]) -> dict[str, CheckVerdict]:
    """Return each check that failed in any of the runs, with its result from the last of those."""
    return {name: check for run in runs for name, check in _failed_checks(run).items()}


def _failed_checks(verdict: Verdict) -> dict[str, CheckVerdict]:
    """Return the failed checks. An oracle that names none counts as one check that runs all the tests."""
    if verdict.checks or verdict.is_green:
        return {name: check for name, check in verdict.checks.items() if not check.passed}
    messages = read_messages(verdict.output, runs_tests=True)
    return {ORACLE: CheckVerdict(False, tuple(verdict.failing_tests), runs_tests=True, messages=messages)}
