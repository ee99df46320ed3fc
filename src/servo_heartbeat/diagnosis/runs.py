"""Runs the oracle or a job of CI for experiments, and says whether a run shows a given failure.

Each result is saved. Experiments that run out of time start again in the next beat, get the results so far
without a run, and so go on where they stopped.
"""

import logging
import re
import time
from collections.abc import Callable
from enum import StrEnum
from math import inf

from msgspec import Struct, field

from servo_heartbeat.findings import digest
from servo_heartbeat.inbox.folder import EXPERIMENTS, TriageFolder
from servo_heartbeat.proof.oracle import Verdict
from servo_heartbeat.proof.replay import Replay, Replayer
from servo_heartbeat.proof.reports import CaseResult
from servo_heartbeat.proof.verifier import BaseCommit, Preparation
from servo_heartbeat.report import OracleStatus
from servo_heartbeat.system.git import Patch
from servo_heartbeat.system.signals import seconds_to_deadline

log = logging.getLogger(__name__)

_MAX_SELECTED_TESTS = 200
_ERROR_TYPE = re.compile(r"\b[A-Z]\w{0,60}(?:Error|Exception)\b")


class RunState(StrEnum):
    """What one run says about a failure."""

    FAILS = "fails"
    PASSES = "passes"
    ABSENT = "absent"  # The failing tests do not exist, and the others pass.
    UNCLEAR = "unclear"  # The oracle cannot run, stops before the tests, or fails in another way.

    @property
    def is_good(self) -> bool:
        return self in (RunState.PASSES, RunState.ABSENT)


class RunResult(Struct, frozen=True):
    state: RunState
    failing: tuple[str, ...] = ()  # those of the failure's tests


class KnownFailure(Struct, frozen=True):
    """What to look for in a run: these tests, or else these checks, or else a red result."""

    tests: frozenset[str] = frozenset()
    checks: frozenset[str] = frozenset()
    errors: frozenset[str] = frozenset()  # the types of exception that it shows
    excused: frozenset[str] = frozenset()
    runs_all_tests: bool = False  # for tests that behave differently when they run alone
    job: Replay | None = None  # to run in place of the oracle

    @property
    def key(self) -> str:
        job = [self.job.job] if self.job else []
        return digest(*sorted(self.tests), *sorted(self.checks), self.runs_all_tests, *job)

    @property
    def selection(self) -> frozenset[str]:
        """The only tests to run. It is empty if all must run."""
        return frozenset() if self.runs_all_tests or len(self.tests) > _MAX_SELECTED_TESTS else self.tests

    def judge(self, verdict: Verdict) -> RunResult:
        if verdict.status is OracleStatus.BROKEN:
            return RunResult(RunState.UNCLEAR)
        state = self._state_of_tests(verdict) if self.tests else self._state_of_checks(verdict)
        errors = error_types(verdict.output)
        if state is RunState.FAILS and errors and self.errors and errors.isdisjoint(self.errors):
            return RunResult(RunState.UNCLEAR)
        return RunResult(state, tuple(sorted(self.tests & verdict.failing_tests)))

    def _state_of_tests(self, verdict: Verdict) -> RunState:
        if self.tests & verdict.failing_tests:
            return RunState.FAILS
        others = verdict.failing_tests - self.excused
        # The failure may be a module that does not load. It passes if any of its tests does.
        modules = tuple(f"{name}{separator}" for name in self.tests for separator in ("::", "."))
        passed = [name for name, result in verdict.tests.items() if result is CaseResult.PASSED]
        if self.tests.issubset(passed):
            return RunState.PASSES
        if verdict.stopped_early or any(verdict.tests[name] is CaseResult.UNLOADED for name in others):
            return RunState.UNCLEAR
        if any(name in self.tests or name.startswith(modules) for name in passed):
            return RunState.PASSES
        rest_passes = verdict.is_green or (verdict.failing_tests and not others)
        return RunState.ABSENT if rest_passes else RunState.UNCLEAR

    def _state_of_checks(self, verdict: Verdict) -> RunState:
        if not self.checks:
            return RunState.PASSES if verdict.is_green else RunState.FAILS
        if not self.checks.issubset(verdict.checks):
            return RunState.UNCLEAR
        return RunState.PASSES if all(verdict.checks[name].passed for name in self.checks) else RunState.FAILS


class OutOfTime(Exception):
    """This beat's time for experiments is used up."""


class _Saved(Struct):
    """The results of the experiments that are under way."""

    scope: str  # changes with anything that could change them
    tip: str  # the base when they began
    results: dict[str, RunResult] = field(default_factory=dict)
    answers: dict[str, str] = field(default_factory=dict)


class Runs:
    """The experiments' runs in one beat."""

    def __init__(
        self, base: BaseCommit, folder: TriageFolder, scope: str, seconds: float, timeout: float
    ) -> None:
        """No run starts after `seconds`, except the first, so that every beat makes progress.

        `timeout` is the limit for each step of a job.
        """
        self.base, self._folder, self._timeout = base, folder, timeout
        saved = folder.load(EXPERIMENTS, _Saved)
        self._saved = saved if saved and saved.scope == scope else _Saved(scope, base.commit)
        self._seconds_left, self._has_run = seconds, False

    @property
    def tip(self) -> str:
        return self._saved.tip

    def run(
        self,
        failure: KnownFailure,
        what: str,
        patch: Callable[[], Patch] = tuple,
        prepare: Preparation | None = None,
    ) -> RunResult:
        """Return the result on the base with a patch. `what` describes the run, and identifies it."""
        key = digest(failure.key, what)
        if key not in self._saved.results:
            check = "job" if failure.job else "oracle"
            started = self._start(f"running the {'failing tests' if failure.selection else check} {what}")
            limit = seconds_to_deadline() / 2  # A commit that hangs must not use up every beat.
            if failure.job:
                replayer = Replayer(self.base.workspaces, min(self._timeout or inf, limit))
                verdict = replayer.run(failure.job, patch(), failure.selection, prepare).verdict
            else:
                verdict = self.base.verifier.run_experiment(patch(), failure.selection, prepare, limit)
            if self._has_run and time.monotonic() - started >= limit:
                raise OutOfTime  # As the next beat's first run, it gets more time.
            self._saved.results[key] = failure.judge(verdict)
            self._finish(started)
        return self._saved.results[key]

    def ask(self, what: str, answer: Callable[[], str]) -> str:
        """Return the answer to a slow question, such as which versions are installed."""
        if what not in self._saved.answers:
            started = self._start(f"looking up {what}")
            self._saved.answers[what] = answer()
            self._finish(started)
        return self._saved.answers[what]

    def _start(self, action: str) -> float:
        if self._has_run and self._seconds_left <= 0:
            raise OutOfTime
        log.info("Diagnosing: %s", action)
        return time.monotonic()

    def _finish(self, started: float) -> None:
        self._seconds_left -= time.monotonic() - started
        self._has_run = True
        self._folder.save(EXPERIMENTS, self._saved)


def error_types(output: str) -> frozenset[str]:
    return frozenset(_ERROR_TYPE.findall(output))
