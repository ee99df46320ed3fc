"""What is known about the base without any patch: further runs of the oracle, and CI's results."""

import logging
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache
from typing import TYPE_CHECKING

from servo_heartbeat.proof.excuses import BaseAssessment, assess_base, flaky_tests
from servo_heartbeat.proof.oracle import CiEvidence, Verdict
from servo_heartbeat.report import OracleStatus

if TYPE_CHECKING:
    from servo_heartbeat.proof.script_order import ScriptFacts

log = logging.getLogger(__name__)

_MAX_RUNS_FOR_A_TEST = 3
_MAX_RUNS_FOR_FLAKES = 6  # in one beat
_MAX_SAVED_RUNS = 10


class BaseRuns:
    """Collects the evidence that excuses come from. Methods take the verdict of the base's first run."""

    def __init__(
        self, run_oracle: Callable[[], Verdict], script: str, read_file: Callable[[str], str]
    ) -> None:
        self._run_oracle = run_oracle
        self._script = script
        self._read_file = read_file
        self._facts_of = cache(self._read_facts)
        self._assessed: tuple[Verdict, BaseAssessment] | None = None
        self._runs_for_test: Counter[str] = Counter()
        self._runs_left = _MAX_RUNS_FOR_FLAKES
        self.reruns: tuple[Verdict, ...] = ()
        self.ci: CiEvidence | None = None

    def use(self, reruns: tuple[Verdict, ...], ci: CiEvidence | None) -> None:
        """Replace all the evidence."""
        self.reruns, self.ci, self._assessed = reruns, ci, None

    def add(self, first: Verdict, rerun: Verdict) -> None:
        """Keep a further run on the base, if it is the second or shows something new."""
        is_known = any(_failures(run) == _failures(rerun) for run in (first, *self.reruns))
        is_wanted = not self.reruns or (not is_known and len(self.reruns) < _MAX_SAVED_RUNS)
        if is_wanted and rerun.status is not OracleStatus.BROKEN:
            self.use((*self.reruns, rerun), self.ci)

    def assess(self, first: Verdict) -> BaseAssessment:
        """Return what the evidence shows. The result is kept until the evidence changes."""
        if self._assessed is None or self._assessed[0] is not first:
            self._assessed = first, assess_base((first, *self.reruns), self.ci, self._facts_of)
        return self._assessed[1]

    def find_flaky(
        self, first: Verdict, suspects: Collection[str], max_runs: int = _MAX_RUNS_FOR_A_TEST
    ) -> frozenset[str]:
        """Run the base again, within limits, until the suspects prove flaky. Return all flaky tests."""
        while True:
            flaky = flaky_tests((first, *self.reruns))
            unchecked = [
                test for test in suspects if test not in flaky and self._runs_for_test[test] < max_runs
            ]
            if not (unchecked and self._runs_left):
                return flaky
            log.info("Running the oracle on the base again, to see whether a test is flaky")
            self._runs_left -= 1
            self._runs_for_test.update(unchecked)
            self.add(first, self._run_oracle())

    def _read_facts(self, check: str | None) -> "ScriptFacts":
        from servo_heartbeat.proof.script_order import read_facts  # A green base needs no shell parser.

        return read_facts(self._script, self._read_file, check)


def _failures(verdict: Verdict) -> tuple[object, ...]:
    failed_checks = {name for name, check in verdict.checks.items() if not check.passed}
    return verdict.status, verdict.failing_tests, failed_checks
