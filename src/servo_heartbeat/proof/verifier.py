"""Verifies a patch in a clean checkout, with the base's own oracle. What the agent claims is not used."""

import logging
import posixpath
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.settings import Config
from servo_heartbeat.proof.base_runs import BaseRuns
from servo_heartbeat.proof.checks import mentioned_in
from servo_heartbeat.proof.comparison import (
    NEW_TESTS_PASS_ALONE,
    Failure,
    check_new_tests,
    check_no_test_fails,
    compare_results,
    compare_totals,
    detects_early_exit,
    format_names,
    newly_blocked,
    ran_the_same_tests,
    why_network_may_be_the_cause,
    without_unstable_tests,
)
from servo_heartbeat.proof.excuses import (
    NO_PASSING_TEST,
    BaseAssessment,
    Excuses,
    apply_excuses,
    has_passing_test,
    why_red,
)
from servo_heartbeat.proof.oracle import ORACLE, Oracle, Verdict, read_verdict
from servo_heartbeat.proof.reports import CaseResult, report_variables, selection_variables
from servo_heartbeat.proof.rules.base import RuleContext, Violation, is_sample, is_test_path, language_of
from servo_heartbeat.proof.rules.context import read_rule_context
from servo_heartbeat.proof.rules.product_code import find_new_exit
from servo_heartbeat.proof.rules.review import Review, as_revert, describe_for_reviewer, review_patch
from servo_heartbeat.proof.rules.safety import check_safety
from servo_heartbeat.proof.rules.table import Rule
from servo_heartbeat.proof.rules.test_files import collected_tests
from servo_heartbeat.report import Ending, OracleStatus
from servo_heartbeat.system.files import decode
from servo_heartbeat.system.git import Patch, folders_of
from servo_heartbeat.workspace.changes import Snapshot
from servo_heartbeat.workspace.factory import WorkspaceFactory
from servo_heartbeat.workspace.setup_script import SetupFailed
from servo_heartbeat.workspace.workspace import Workspace, programs_named_in

log = logging.getLogger(__name__)

# Changes a workspace before the oracle runs, or raises SetupFailed. It returns variables for the oracle.
Preparation = Callable[[Workspace], Mapping[str, str]]

_MAX_VIOLATIONS_SHOWN = 8
_MAX_RUNS_WITH_A_PATCH = 5  # for each flaky test to pass once
_MAX_SUSPECTS = 10  # More new failures than this are not taken for flakes.
_CONFIRMING_RUNS = 2  # of the new tests alone, if their failure could be a flake
_PROVEN_BY_NEW_TESTS = "The new tests fail on the base's code, and the oracle is green with the patch."
_HOW_TO_ADD_A_TEST = " Add one in the usual form, such as `def test_…`, `test(…)` or `it(…)`."
_NO_NEW_TEST = f"The oracle stays green, but the patch adds no test that shows the bug.{_HOW_TO_ADD_A_TEST}"
_FAILS_BY_CHANCE = (
    "Without the rest of the patch, its tests do not fail in every run, so they do not show the bug. "
    "Add a test that always fails without the fix."
)
_NEVER_RAN = "The oracle never ran the new tests in {}. Put them where the project keeps its tests."
_NEEDS_NEW_TEST_CODE = "The oracle is green, but without the new test code in {} these tests still fail: {}."
_ONLY_TEXT = "Apart from its tests, the patch changes only docs and comments, which no test can prove right."
_NAMED_IN_PROBLEM = "What the description of the problem names is not excused: {}."
_SETUP_IS_BLOCKED = "The patch cannot be judged: `setup` must run again for it, and was blocked from {}."
_SETUP_NEEDS_NETWORK = (
    "The patch cannot be judged: `setup` must run again for it, and fails with the network closed, "
    "also without the patch."
)
_RULES_ON_CHANGED_TESTS = (Rule.TEST_CHANGED, Rule.UNREADABLE)


class Verification(Struct, frozen=True):
    """Whether a patch is proven, and why."""

    ending: Ending  # if the attempt were to end here
    explanation: str
    verdict: Verdict = Verdict(OracleStatus.UNKNOWN)
    left_over: frozenset[str] = frozenset()  # ids of the findings that a proven patch does not fix
    review: Review = Review()  # what the rules say: violations, warnings and changed expectations
    is_undecided: bool = False  # A check could not run, for a reason outside the patch.
    blamed: frozenset[str] = frozenset()  # the files that are known to keep it from being proven
    job_output: str = ""  # of a replayed job of CI that does not pass with the patch

    @property
    def is_proven(self) -> bool:
        return self.ending is Ending.PROVEN

    @property
    def is_open_to_review(self) -> bool:
        """Whether the oracle accepts the patch but cannot prove it, and the patch takes no shortcut."""
        is_unprovable = self.ending is Ending.UNPROVABLE and not self.is_undecided
        return is_unprovable and self.verdict.is_green and not self.review.blocking

    @property
    def explanation_for_reviewer(self) -> str:
        """The explanation without the advice that is meant for the agent."""
        if self.explanation == _NO_NEW_TEST and self.review.changes_only_text:
            return "The patch changes only docs and comments, which no test can prove right."
        text = self.explanation.replace(_HOW_TO_ADD_A_TEST, "")
        for violation in self.review.violations:
            text = text.replace(format_violations((violation,)), describe_for_reviewer(violation))
        return text


NOTHING_CHANGED = Verification(Ending.BELOW_THRESHOLD, "Nothing was changed.")
TOO_LARGE = Verification(
    Ending.REJECTED, "too_large: the changes are too large to read. Remove generated files."
)


class _OracleRun(Struct, frozen=True):
    verdict: Verdict
    # The tests, conftest.py files and oracle that the run wrote to.
    rewritten: frozenset[str] = frozenset()


class Verifier:
    """Runs the oracle on one base commit, and decides whether patches on that commit are proven."""

    def __init__(
        self, workspaces: WorkspaceFactory, oracle: Oracle, config: Config, environment: Environment
    ) -> None:
        self._workspaces = workspaces
        self.oracle = oracle
        self._config = config
        self._environment = environment
        self.base_runs = BaseRuns(self.run_oracle, oracle.script, self._read_project_file)

    def using(self, workspaces: WorkspaceFactory) -> "Verifier":
        """Return a verifier with the same oracle and settings, for another commit."""
        return Verifier(workspaces, self.oracle, self._config, self._environment)

    def verify(
        self,
        patch: Patch,
        base: Verdict,
        *,
        needs_new_tests: bool,
        problem: str = "",
        other_checks: str = "",
        is_revert: bool = False,
    ) -> Verification:
        """Check the patch against the rules, run the oracle on it, and compare that with the base's run.

        With `needs_new_tests`, the patch must also add tests that fail without the rest of it.
        A failure that the text `problem` names is not excused. The files that the script `other_checks`
        uses are protected like the oracle's. With `is_revert`, a person may review what it does to tests.
        """
        if not patch:
            return NOTHING_CHANGED
        scripts = f"{self.oracle.script}\n{other_checks}"
        review = review_patch(patch, replace(self.rule_context(base, problem), oracle_text=scripts))
        review = as_revert(review) if is_revert else review
        if review.ending and review.ending is not Ending.UNPROVABLE:
            return Verification(review.ending, format_violations(review.violations), review=review)
        ending, explanation, after = self._run_until_decided(patch, base, problem, review)
        if why := self._why_setup_needs_network(after):
            return Verification(Ending.UNPROVABLE, why, after, review=review, is_undecided=True)
        if ending is Ending.PROVEN:
            if needs_new_tests:
                doubt = self._check_new_tests(patch, review, base, problem, after)
                explanation = _PROVEN_BY_NEW_TESTS
            else:
                doubt = self._check_repair(patch, review, base, problem, after)
            if doubt:
                ending, explanation = Ending.UNPROVABLE, doubt
        return Verification(ending, explanation, after, review=review)

    def rule_context(self, base: Verdict, problem: str = "") -> RuleContext:
        """Return what the rules need to know, including the files that the base's tests come from."""
        context = self._rule_context
        collected = collected_tests(base.tests, context.tracked)
        return replace(context, test_files=context.test_files | collected, problem=problem)

    def run_oracle(self, patch: Patch = (), *, force_setup: bool = False) -> Verdict:
        """Return the oracle's verdict on a clean checkout of the base with this patch."""
        return self._run(patch, force_setup=force_setup, watches_tests=False).verdict

    def run_experiment(
        self,
        patch: Patch,
        only_tests: Collection[str],
        prepare: Preparation | None = None,
        max_seconds: float = inf,
    ) -> Verdict:
        """Like `run_oracle`, but with only these tests if the runner allows that. It proves no patch."""

        def variables(workspace: Workspace) -> dict[str, str]:
            return {**(prepare(workspace) if prepare else {}), **selection_variables(only_tests)}

        return self._run(patch, watches_tests=False, prepare=variables, max_seconds=max_seconds).verdict

    def may_keep(self, patch: Patch) -> bool:
        """Return whether the patch is safe to save, even if it is not proven."""
        return not check_safety(patch, self._rule_context)

    def why_it_may_exit_early(self, patch: Patch) -> str | None:
        """Return why the patch could end a run early, for a run whose results would not show that."""
        if path := find_new_exit(patch, self._rule_context):
            return (
                f"`{path}` has a new exit call, which could end the test run early. "
                "The base has no complete list of tests to show that all of them still ran."
            )
        return None

    def _run(
        self,
        patch: Patch,
        *,
        force_setup: bool = False,
        watches_tests: bool = True,
        prepare: Preparation | None = None,
        max_seconds: float = inf,
    ) -> _OracleRun:
        """Run the oracle in a clean checkout. With `watches_tests`, also find the tests that it writes to."""
        timeout = self._config.oracle.timeout
        if max_seconds < (timeout or inf):
            timeout = max_seconds
        try:
            with self._workspaces.open(patch) as workspace:
                store = self._workspaces.patch_store
                start = Snapshot(workspace.checkout, store, self._watched_files) if watches_tests else None
                if force_setup or self._workspaces.needs_setup_again(patch):
                    self._workspaces.set_up(workspace)
                variables = prepare(workspace) if prepare else {}
                reports = workspace.temp / "reports"
                reports.mkdir(exist_ok=True)
                workspace.sandbox.make_writable(reports)
                started = time.time()
                finished = workspace.run(
                    ["env", f"./{ORACLE}"],  # env uses sh if the script has no #! line.
                    variables={**variables, **report_variables(workspace, reports)},
                    reads=tuple(programs_named_in(self.oracle.script)),
                    timeout=timeout,
                )
                rewritten = frozenset(start.touched() if start else ())
                verdict = read_verdict(
                    finished, reports, workspace.project, timeout, started, workspace.secrets.redact
                )
                return _OracleRun(replace(verdict, blocked_hosts=finished.blocked_hosts), rewritten)
        except SetupFailed as error:
            return _OracleRun(setup_verdict(error))

    @cached_property
    def _watched_files(self) -> frozenset[str]:
        """The tracked test code, each conftest.py that pytest may load, and the oracle."""
        context = self._rule_context
        tests = {path for path in context.tracked if language_of(path) and is_test_path(path, context)}
        samples = {path for path in tests if is_sample(path, context)}
        conftests = (f"{folder}/conftest.py".removeprefix("./") for folder in folders_of(context.tracked))
        return frozenset({*tests, *conftests, context.prefix + ORACLE} - samples)

    def _why_setup_needs_network(self, after: Verdict) -> str | None:
        """Return why `setup` failed because of the closed network, or None. On the base, it ran online."""
        if not (self._config.network and after.failed_in_setup):
            return None
        if after.blocked_hosts:
            return _SETUP_IS_BLOCKED.format(format_names(after.blocked_hosts))
        if self._workspaces.has_failed_setup:  # That failure is what the patch is meant to repair.
            return None
        return _SETUP_NEEDS_NETWORK if self._second_base_run.verdict.failed_in_setup else None

    def _excuses(self, base: Verdict, problem: str) -> Excuses:
        return self.base_runs.assess(base).excuses.without_named_in(problem)

    def _excused_base(self, base: Verdict, problem: str) -> Verdict:
        """Return the run on the base that a patch is compared with, without its excused failures."""
        return apply_excuses(self.base_runs.assess(base).verdict, self._excuses(base, problem))

    def _run_until_decided(
        self, patch: Patch, base: Verdict, problem: str, review: Review
    ) -> tuple[Ending, str, Verdict]:
        """Run the oracle on the patch until each flaky test has passed. All else must hold in every run."""
        runs: list[Verdict] = []
        while True:
            log.info("Running the oracle on the patch, in a clean checkout")
            run = self._run(patch)
            runs.append(run.verdict)
            if not review.violations:
                self.base_runs.find_flaky(base, _flake_suspects(self.base_runs.assess(base), run.verdict))
            excuses = self._excuses(base, problem)
            before = self._excused_base(base, problem)
            ending, explanation = self._decide(patch, before, run, excuses, review)
            if ending is Ending.PROVEN and (doubt := _doubt_about_flakes(runs, excuses)):
                if len(runs) < _MAX_RUNS_WITH_A_PATCH:
                    continue
                return Ending.BELOW_THRESHOLD, doubt, run.verdict
            return ending, explanation, apply_excuses(run.verdict, excuses)

    def _decide(
        self, patch: Patch, before: Verdict, run: _OracleRun, excuses: Excuses, review: Review
    ) -> tuple[Ending, str]:
        """Return the ending and its explanation. Any violations are of the `unprovable` kind."""
        after = apply_excuses(run.verdict, excuses)
        broken_rules = format_violations(review.violations)
        if not after.is_green:
            is_red = after.status is OracleStatus.RED
            sentences = (
                f"The oracle {'is red' if is_red else 'cannot run'} with the patch.",
                why_red(run.verdict, excuses) if is_red and (excuses.names or excuses.withheld) else None,
                _NAMED_IN_PROBLEM.format(format_names(excuses.withheld)) if excuses.withheld else None,
                newly_blocked(before, run.verdict),
                broken_rules,
            )
            return Ending.BELOW_THRESHOLD, " ".join(filter(None, sentences))
        failure = self.compare_runs(before, after)
        # A patch that visibly changes a test may change its name too. That is unprovable, but not tampering.
        changes_tests = any(violation.rule in _RULES_ON_CHANGED_TESTS for violation in review.violations)
        if failure and after.tests and changes_tests:
            broken_rules = f"{broken_rules} {failure.why}"  # The reviewer must know which tests are gone.
            failure = check_no_test_fails(before, after)
        if failure:
            return failure.ending, f"{failure.why} {broken_rules}".rstrip()
        if excuses.names and not has_passing_test(after, excuses):
            return Ending.UNPROVABLE, NO_PASSING_TEST
        if why := broken_rules or self._check_run(patch, review, before, run):
            return Ending.UNPROVABLE, f"The oracle is green, but that does not prove this patch. {why}"
        if not before.is_green:
            return Ending.PROVEN, "The oracle was red on the base, and is green with the patch."
        return Ending.PROVEN, "The oracle stays green with the patch."

    def compare_runs(self, before: Verdict, after: Verdict) -> Failure | None:
        """Compare the runs test by test, or by their totals if the base has no test report."""
        failure = compare_results(before, after)
        if failure and failure.ending is not Ending.BELOW_THRESHOLD and after.tests:
            stable = without_unstable_tests(before, self._second_base_run.verdict, after)
            failure = compare_results(stable, after)
        if failure or before.tests:
            return failure
        return compare_totals(before, after, self.oracle.script)

    def _check_run(self, patch: Patch, review: Review, before: Verdict, run: _OracleRun) -> str | None:
        """Return why a green run cannot be trusted, or None if it can."""
        if run.rewritten and (rewritten := run.rewritten - self._second_base_run.rewritten):
            return f"With the patch, setup or the tests themselves write to {format_names(rewritten)}."
        if detects_early_exit(before, run.verdict):
            return None
        if review.unparsed_tests:
            return (
                f"Heartbeat cannot parse {format_names(review.unparsed_tests)}, and no test report "
                "shows that its old tests still ran. Put the new tests in a new file."
            )
        return self.why_it_may_exit_early(patch)

    def _check_repair(
        self, patch: Patch, review: Review, base: Verdict, problem: str, after: Verdict
    ) -> str | None:
        """Return why a red base may have turned green for another reason than the fix, or None."""
        assessment = self.base_runs.assess(base)
        if assessment.is_green:
            return None
        # A flaky test may have failed twice on the base. If it passes now, the base counts as green.
        repaired = apply_excuses(assessment.verdict, assessment.excuses).failing_tests
        self.base_runs.find_flaky(base, repaired, max_runs=1)
        why = why_network_may_be_the_cause((base, *self.base_runs.reruns), after)
        return why or self._check_without_new_test_code(patch, review, self._excused_base(base, problem))

    def _check_without_new_test_code(self, patch: Patch, review: Review, before: Verdict) -> str | None:
        """Return why the base's failing tests pass only thanks to new test code, or None if they do not.

        The rules allow new test code, but any of it can change the state that an old test meets.
        """
        failed = {name for name in before.failing_tests if before.tests.get(name) is CaseResult.FAILED}
        fix = tuple(change for change in patch if change.path not in review.files_with_new_test_code)
        if not failed or fix == patch:
            return None
        if fix:
            log.info("Running the oracle on the patch without its new test code")
            results = self.run_oracle(fix).tests
            failed = {name for name in failed if results.get(name) is not CaseResult.PASSED}
        files = format_names(review.files_with_new_test_code)
        return _NEEDS_NEW_TEST_CODE.format(files, format_names(failed)) if failed else None

    def _check_new_tests(
        self, patch: Patch, review: Review, base: Verdict, problem: str, after: Verdict
    ) -> str | None:
        """Return why the patch's tests do not prove its fix, or None if they do."""
        tests = review.test_part
        if not tests:
            return _NO_NEW_TEST
        log.info("Running the new tests without the rest of the patch")
        excuses = self._excuses(base, problem)
        before = self._excused_base(base, problem)
        alone = after if tests == patch else apply_excuses(self.run_oracle(tests), excuses)
        if why := check_new_tests(before, alone, after):
            new_files = [change.path for change in tests if not change.before and language_of(change.path)]
            if new_files and ran_the_same_tests(before, after) and why == NEW_TESTS_PASS_ALONE:
                return _NEVER_RAN.format(format_names(new_files))
            return why
        if review.changes_only_text:
            return _ONLY_TEXT
        if why := why_network_may_be_the_cause((alone,), after, unrelated=base.blocked_hosts):
            return why
        return self._check_failure_is_no_flake(tests, base, before, alone)

    def _check_failure_is_no_flake(
        self, tests: Patch, base: Verdict, before: Verdict, alone: Verdict
    ) -> str | None:
        """Return why the run with only the new tests, `alone`, may have failed by chance, or None."""
        failing = alone.failing_tests - before.failing_tests
        if not failing:  # They did not compile, or the oracle names no tests.
            return None
        old = failing.intersection(before.tests)
        proof = (failing - old) | _may_be_changed_by(tests, old)
        flaky = self.base_runs.find_flaky(base, proof if proof <= old else (), max_runs=1)
        if not (proof := proof - flaky):
            return NEW_TESTS_PASS_ALONE
        # An old test may be flaky, and a new one may share the cause of a known flake.
        for _ in range(_CONFIRMING_RUNS if flaky or proof <= old else 0):
            log.info("Running the new tests alone again, to see that they always fail")
            if not (proof := proof & self.run_oracle(tests).failing_tests):
                return _FAILS_BY_CHANCE
        return None

    def _read_project_file(self, path: str) -> str:
        """Return the text of a file of the base, by its path in the project, or an empty string."""
        return self._rule_context.read(self._workspaces.base.prefix + path)

    @cached_property
    def _second_base_run(self) -> _OracleRun:
        """Run the oracle on the base again before a patch is blamed.

        The base may behave in the same way, and its saved verdict may come from another machine.
        """
        log.info("Running the oracle on the base again, to compare")
        return self._run((), force_setup=True)

    @cached_property
    def _rule_context(self) -> RuleContext:
        return read_rule_context(
            self._workspaces.patch_store,
            prefix=self._workspaces.base.prefix,
            protect=self._config.protect,
            oracle_text=self.oracle.script,
            secrets=self._environment.secrets,
        )


class BaseCommit(Struct, frozen=True):
    """The commit that a beat works on, with the oracle's verdict on it and the means to verify a patch."""

    workspaces: WorkspaceFactory
    verifier: Verifier
    verdict: Verdict  # of the first run, before any excuse
    parent: "BaseCommit | None" = None  # the beat's base, if this is a source's starting point on top of it

    @property
    def commit(self) -> str:
        """The beat's base, also for a starting point: its own commit exists only on this machine."""
        return (self.parent or self).workspaces.base.commit

    @property
    def assessment(self) -> BaseAssessment:
        """What all runs so far show. It changes when a test turns out to be flaky."""
        return self.verifier.base_runs.assess(self.verdict)

    @property
    def is_green(self) -> bool:
        """Whether the oracle passes, apart from what is excused."""
        return self.assessment.is_green

    def read_project_file(self, path: str) -> str:
        """Return the text of a file by its path in the project, or "". This needs no workspace."""
        if path == ORACLE:  # It may be untracked.
            return self.verifier.oracle.script
        revision = self.workspaces.base
        return revision.read(posixpath.normpath(revision.prefix + path))


def setup_verdict(error: SetupFailed) -> Verdict:
    """Return the verdict on a run whose checkout could not be prepared."""
    output = f"{error.output.rstrip()}\n[{error}.]".lstrip()
    return Verdict(OracleStatus.BROKEN, output, blocked_hosts=error.blocked_hosts, failed_in_setup=True)


def _flake_suspects(assessment: BaseAssessment, after: Verdict) -> frozenset[str]:
    """Return the base's tests that fail with a patch, if nothing else keeps it from passing."""
    before = apply_excuses(assessment.verdict, assessment.excuses)
    failing = apply_excuses(after, assessment.excuses).failing_tests
    if before.is_green:
        failing -= before.failing_tests  # The oracle tolerates these.
    elif before.failing_tests and before.failing_tests <= failing:
        return frozenset()  # The patch repairs nothing.
    ran = (CaseResult.PASSED, CaseResult.FAILED)
    have_run = all(before.tests.get(name) in ran and after.tests[name] in ran for name in failing)
    return failing if have_run and len(failing) <= _MAX_SUSPECTS else frozenset()


def _doubt_about_flakes(runs: Sequence[Verdict], excuses: Excuses) -> str | None:
    """Return why these runs with a patch do not yet show that it leaves the flaky tests as they were."""
    if failing := excuses.flaky.intersection(*(run.failing_tests for run in runs)):
        return f"These flaky tests failed in all {len(runs)} runs with the patch: {format_names(failing)}."
    doubts = [why_red(run, excuses, is_strict=True) for run in runs]
    return doubts[-1] if all(doubts) else None


def _may_be_changed_by(tests: Patch, names: frozenset[str]) -> frozenset[str]:
    """Return the existing tests that a changed test file names, or is named after.

    CTest, for one, reports a whole file as one test. Changed data may affect any test.
    """
    if any(language_of(change.path) is None for change in tests):
        return names
    text = "\n".join(f"{change.path} {decode(change.after.content)}" for change in tests if change.after)
    return frozenset(mentioned_in(text, names))


def format_violations(violations: Sequence[Violation]) -> str:
    shown = violations[:_MAX_VIOLATIONS_SHOWN]
    sentences = [f"{violation.rule} in `{violation.path}`: {violation.why}" for violation in shown]
    if len(violations) > len(shown):
        sentences.append(f"And {len(violations) - len(shown)} more.")
    return " ".join(sentences)
