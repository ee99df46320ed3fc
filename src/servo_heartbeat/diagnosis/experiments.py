"""Decides which experiments to make on a failure, in which order, and what their results show."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.diagnosis.dependencies import Changes, Packages, narrow
from servo_heartbeat.diagnosis.flakes import Tally, repeat
from servo_heartbeat.diagnosis.history import CommitHistory, HistoryUnavailable, commits_between
from servo_heartbeat.diagnosis.reading import (
    MAX_COMMITS,
    same_tests,
    with_suspicion,
    with_tests,
    without_conclusions,
)
from servo_heartbeat.diagnosis.runs import KnownFailure, OutOfTime, RunResult, Runs, RunState
from servo_heartbeat.diagnosis.stopgaps import revert_on_base
from servo_heartbeat.findings import Cause, Diagnosis, digest
from servo_heartbeat.proof.oracle import ORACLE
from servo_heartbeat.render.words import first_few, plural
from servo_heartbeat.system.git import Git, Patch
from servo_heartbeat.system.process import ToolError
from servo_heartbeat.workspace.base import is_ancestor

# The base has failed twice. With five more failures, and two passes before anything is blamed, a flaky test
# gets that far in under 1% of cases, whatever its rate.
_RUNS_BEFORE_BLAME = 5
_RUNS_TO_PROVOKE_A_FLAKE = 30
_STEPS_BACK = (1, 2, 4, 8, 16, 32, 64)  # to look for a green commit, if none is known
_MAX_SUSPECTS_REVERTED = 5
_BASE_RUNS = 2  # that found it red
_MAX_SKIPS = 16  # while bisecting


class Bisection(Struct, frozen=True):
    suspects: tuple[str, ...]  # the oldest commit that fails, and the skipped ones that may fail before it
    failing: tuple[str, ...]  # the tests that fail on that commit; empty if it is `bad`, which is not run
    runs: int  # without those on skipped commits


def bisect(git: Git, good: str, bad: str, test: Callable[[str], RunResult]) -> Bisection:
    """Find the first commit that fails. Git chooses each one to test, but the repository is not changed."""
    excluded, runs = [f"^{good}"], 0
    skipped: set[str] = set()
    failing: tuple[str, ...] = ()
    while True:
        lines = git.text("rev-list", "--bisect-all", bad, *excluded).splitlines()
        earlier = [sha for line in lines if (sha := line.split()[0]) != bad]  # the best to test first
        commit = next((commit for commit in earlier if commit not in skipped), None)
        if commit is None or len(skipped) >= _MAX_SKIPS:
            return Bisection((bad, *earlier), failing, runs)
        result = test(commit)
        if result.state is RunState.UNCLEAR:
            skipped.add(commit)
            continue
        runs += 1
        if result.state is RunState.FAILS:
            bad, failing = commit, result.failing
        else:
            excluded.append(f"^{commit}")


class Experiments:
    """Tests a first diagnosis on the base. It calls no model."""

    def __init__(self, first: Diagnosis, runs: Runs, history: CommitHistory, setup: str) -> None:
        self._diagnosis = without_conclusions(first)
        self._runs, self._history, self._base = runs, history, runs.base
        self._packages = Packages(runs, setup)

    def explain(self, failure: KnownFailure, *, is_reproduced: bool) -> Diagnosis:
        """Return the diagnosis after the experiments, or after those for which there was time."""
        first = self._diagnosis
        try:
            if is_reproduced:
                self._explain_red_base(failure)
            else:
                self._explain_green_base(failure)
        except OutOfTime:
            self._note("The time for experiments ran out, and the next beat goes on.")
            self._update(is_unfinished=True)
            # The next beat must not take a commit from the search for one that CI has passed.
            self._update(last_green=first.last_green, commits=first.commits, commit_count=first.commit_count)
        except (HistoryUnavailable, ToolError) as error:
            self._note(f"The earlier commits cannot be tested. {error}")
        return self._diagnosis

    def _explain_green_base(self, failure: KnownFailure) -> None:
        """Explain a failure of CI that does not happen here. `failure` has its tests that run here."""
        known, tally = self._diagnosis, Tally()
        if failure.tests and not known.outage:
            tally = repeat(self._runs, failure, _RUNS_TO_PROVOKE_A_FLAKE, lambda tally: tally.is_mixed)
        if tally.is_mixed:
            self._conclude_flaky(tally)
            return
        runs = f", in {plural(tally.total, 'run')} of the tests" if tally.total and not tally.failed else ""
        self._note(f"It does not fail here{runs}.")
        if known.outage:
            self._conclude(Cause.INFRASTRUCTURE)
        elif known.commit != self._base.commit:
            self._note("A later commit may have fixed it.")
        elif known.total_runs and known.tests and not known.version_changes:
            self._note("CI both passed and failed on this commit.")
            self._conclude(Cause.FLAKY)

    def _explain_red_base(self, failure: KnownFailure) -> None:
        self._update(outage=None, failed_runs=0, total_runs=0)
        self._diagnosis = with_suspicion(self._diagnosis)
        green = self._diagnosis.last_green
        if green is None:
            self._explain_without_green(failure)
        elif steady := self._steady_part(failure):
            self._compare_with_green(steady, green, was_searched=False)

    def _explain_without_green(self, failure: KnownFailure) -> None:
        """Search for a green commit. If there is none, try earlier versions on the base."""
        if green := self._search_green(failure):
            if steady := self._steady_part(failure):
                self._compare_with_green(steady, green, was_searched=True)
            return
        self._note("No earlier commit is known to pass.")
        changes = (
            self._packages.from_logs(self._diagnosis.version_changes)
            or self._packages.since(self._history.date(self._base.commit))
            or self._packages.one_release_back()
        )
        if changes and (steady := self._steady_part(failure)):
            self._blame_release(steady, self._base.commit, changes)

    def _compare_with_green(self, failure: KnownFailure, green: str, *, was_searched: bool) -> None:
        try:
            result = RunResult(RunState.FAILS) if green == self._base.commit else self._run_on(green, failure)
        except HistoryUnavailable as error:
            self._note(str(error))
            result = RunResult(RunState.UNCLEAR)
        state, others = result.state, replace(failure, tests=failure.tests.difference(result.failing))
        if result.failing and others.tests and self._run_on(green, others).state is RunState.PASSES:
            tests_fail = plural(len(result.failing), "other test fails", "other tests fail")
            self._note(f"{tests_fail} on both commits.")
            self._find_culprit(others, green, was_searched=was_searched)
        elif state.is_good:
            self._find_culprit(failure, green, was_searched=was_searched, is_new=state is RunState.ABSENT)
        elif state is RunState.UNCLEAR:
            self._note(f"The last green commit, {green[:7]}, cannot be judged today.")
            if not was_searched:
                self._explain_without_green(failure)
        elif not self._try_earlier_versions(failure, green):
            self._retry_with_all_tests(failure, green)

    def _steady_part(self, failure: KnownFailure) -> KnownFailure | None:
        """Return what fails in every run. If nothing does, the diagnosis is complete."""
        checks = self._base.verdict.checks
        if failure.checks and not any(checks[name].runs_tests for name in failure.checks):
            return failure  # A linter is not flaky.
        runs_all = not failure.selection

        def has_passed(tally: Tally) -> bool:
            return tally.is_mixed or (runs_all and not tally.failed)

        tally = repeat(self._runs, failure, _RUNS_BEFORE_BLAME, has_passed)
        steady = frozenset(name for name in failure.tests if tally.by_test[name] == tally.total)
        if not tally.total and runs_all:
            self._note("The failure could not be repeated.")
        elif 0 < tally.failed == tally.total and (steady or not failure.tests):
            self._note(f"All {tally.total + _BASE_RUNS} runs failed, so the failure is not flaky.")
            return replace(failure, tests=steady)
        elif tally.failed or runs_all:
            tally.by_test.update(dict.fromkeys(failure.tests, _BASE_RUNS))
            tally.failed += _BASE_RUNS
            tally.total += _BASE_RUNS
            self._conclude_flaky(tally)
        else:
            self._note(f"The tests {'pass when they' if tally.total else 'cannot'} run alone.")
            self._explain_red_base(replace(failure, runs_all_tests=True))
        return None

    def _search_green(self, failure: KnownFailure) -> str | None:
        """Return a recent commit that does not have the failure."""
        ancestors = self._history.ancestors(_STEPS_BACK[-1])
        if not ancestors:
            return None
        commits = dict.fromkeys(ancestors[min(steps, len(ancestors)) - 1] for steps in _STEPS_BACK)
        return next((commit for commit in commits if self._run_on(commit, failure).state.is_good), None)

    def _find_culprit(
        self, failure: KnownFailure, green: str, *, was_searched: bool, is_new: bool = False
    ) -> None:
        """Bisect from the green commit. `is_new` says that the failing tests do not exist there."""
        history, base = self._history, self._base.commit
        try:
            history.reach(green)
        except HistoryUnavailable:  # A force push may have replaced it.
            if was_searched or not (other := self._search_green(failure)):
                raise
            self._compare_with_green(failure, other, was_searched=True)
            return
        commits, count = commits_between(history.git, green, base, MAX_COMMITS)
        self._update(last_green=green, commits=commits, commit_count=count, suspicion=Cause.COMMIT)
        self._note(f"It passes today on {green[:7]}.")
        tip = self._runs.tip  # An earlier beat began with this one.
        if tip == green or not (is_ancestor(history.git, green, tip) and is_ancestor(history.git, tip, base)):
            tip = base
        found = bisect(history.git, green, tip, partial(self._run_on, failure=failure))
        runs = found.runs + 2  # with the run on `green`, and the one that confirms
        self._update(bisect_runs=runs)
        later = failure.tests.difference(found.failing or failure.tests)
        if found.failing:
            failure = replace(failure, tests=frozenset(found.failing))
        if is_new:  # They may have failed under another name, which only a run of all tests shows.
            failure = replace(failure, runs_all_tests=True)
        culprit = self._confirm(found.suspects, failure)
        if culprit is None:
            suspects = first_few([commit[:7] for commit in found.suspects], _MAX_SUSPECTS_REVERTED)
            self._note(f"Bisecting ends at {suspects}, but that could not be confirmed.")
            self._update(suspect=history.summary(found.suspects[0]) if len(found.suspects) == 1 else None)
        elif not (was_searched and self._may_be_a_release(failure, culprit)):
            self._name_tests(failure.tests)
            self._note(f"Bisecting {plural(count, 'commit')} took {plural(runs, 'run')}.")
            if later:
                self._note(f"{plural(len(later), 'other test')} did not yet fail on that commit.")
            if revert_on_base(culprit, self._base, history) is None:
                self._note("Its revert conflicts with later commits, so there is no stop-gap.")
            self._conclude(Cause.COMMIT, culprit=culprit, culprit_subject=history.summary(culprit).subject)

    def _confirm(self, suspects: Sequence[str], failure: KnownFailure) -> str | None:
        """Return the suspect without which the base passes. This exposes a break that was already fixed."""
        if len(suspects) > _MAX_SUSPECTS_REVERTED:
            return None
        for commit in suspects:
            patch, state = revert_on_base(commit, self._base, self._history), RunState.UNCLEAR
            if patch is not None:
                what = f"without {commit[:12]}"
                state = self._runs.run(failure, what, partial(self._without_oracle, patch)).state
            if len(suspects) == 1 and state is RunState.UNCLEAR:  # Later commits build on it.
                state = self._run_on(self._history.parents(commit)[0], failure, " again").state
            if state is RunState.PASSES or (state.is_good and len(suspects) == 1):
                return commit
        return None

    def _may_be_a_release(self, failure: KnownFailure, culprit: str) -> bool:
        """Check a commit that may have been green in its day, and only began to use what broke later."""
        changes = self._packages.since(self._history.date(culprit))
        if changes and self._blame_release(failure, culprit, changes):
            return True
        if not self._packages.has_failed_lookup:
            return False
        diff = self._history.diff(culprit).lower().replace("_", "-")
        if not any(package in diff for package in self._packages.declared):
            return False
        self._note(
            f"Bisecting ends at {culprit[:7]}, but a later release of a package that it uses may be why."
        )
        self._update(suspect=self._history.summary(culprit))
        return True

    def _try_earlier_versions(self, failure: KnownFailure, green: str) -> bool:
        self._update(suspicion=Cause.DEPENDENCY if self._diagnosis.version_changes else None)
        self._note(f"The last green commit, {green[:7]}, fails today's checks too.")
        tried = []
        for changes in self._earlier_versions():
            if changes and changes not in tried:
                tried.append(changes)
                if self._blame_release(failure, green, changes):
                    return True
        self._note(
            "Earlier versions of its packages do not help." if tried else "No package is known to be new."
        )
        return False

    def _earlier_versions(self) -> Iterator[Changes]:
        """Yield sets of versions that may be those of the last green run, the most certain first."""
        yield self._packages.from_logs(self._diagnosis.version_changes)
        dated = self._packages.since(date) if (date := self._diagnosis.last_green_at) else ()
        yield dated
        if not dated:
            yield self._packages.one_release_back()

    def _blame_release(self, failure: KnownFailure, commit: str, changes: Changes) -> bool:
        """Conclude that a release is the cause, if the commit passes with the earlier versions."""

        def passes_with(some: Changes, remark: str = "") -> bool:
            names = first_few([f"{change.package} {change.good}" for change in some], 2)
            what = f"on {commit[:12]} with {names} ({digest(*some)[:6]}){remark}"
            install = partial(self._packages.install, some)
            return self._runs.run(failure, what, partial(self._patch_to, commit), install).state.is_good

        if not passes_with(changes):
            return False
        needed = narrow(changes, passes_with)
        if not passes_with(needed, " again"):
            return False
        self._note(f"It passes with {first_few([f'{item.package} {item.good}' for item in needed], 5)}.")
        self._name_tests(failure.tests)
        self._conclude(Cause.DEPENDENCY, version_changes=needed)
        if len(needed) == 1:
            self._update(package=needed[0].package, good_version=needed[0].good, bad_version=needed[0].bad)
        return True

    def _retry_with_all_tests(self, failure: KnownFailure, green: str) -> None:
        """Start again if the tests failed on the green commit only because they need the others."""
        among_all = replace(failure, runs_all_tests=True)
        if failure.selection and green != self._base.commit and self._run_on(green, among_all).state.is_good:
            self._update(notes=("The tests fail when they run alone.",))
            self._explain_red_base(among_all)

    def _run_on(self, commit: str, failure: KnownFailure, remark: str = "") -> RunResult:
        return self._runs.run(failure, f"on {commit[:12]}{remark}", partial(self._patch_to, commit))

    def _patch_to(self, commit: str) -> Patch:
        return self._history.patch_to(commit, self._base.workspaces.patch_store)

    def _without_oracle(self, patch: Patch) -> Patch:
        return tuple(change for change in patch if change.path != self._base.workspaces.base.prefix + ORACLE)

    def _conclude_flaky(self, tally: Tally) -> None:
        self._name_tests(frozenset(name for name, count in tally.by_test.items() if count < tally.total))
        self._note("The base both fails and passes here.")
        self._conclude(Cause.FLAKY, failed_runs=tally.failed, total_runs=tally.total)

    def _name_tests(self, tests: frozenset[str]) -> None:
        """Keep only the tests that the cause explains, in CI's spelling if it names them all."""
        known = self._diagnosis
        in_ci = [name for name in known.tests if same_tests([name], tests)]
        if tests:
            self._diagnosis = with_tests(known, in_ci if len(in_ci) == len(tests) else tests)

    def _conclude(self, cause: Cause, **facts: object) -> None:
        self._update(cause=cause, suspicion=None, **facts)

    def _note(self, text: str) -> None:
        if text not in self._diagnosis.notes:
            self._update(notes=(*self._diagnosis.notes, text))

    def _update(self, **changes: object) -> None:
        self._diagnosis = replace(self._diagnosis, **changes)
