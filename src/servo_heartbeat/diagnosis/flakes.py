"""Measures how often tests fail on one commit, and how many passes show that a fix is not luck."""

from collections import Counter
from collections.abc import Callable
from math import comb

from msgspec import Struct, field

from servo_heartbeat.diagnosis.runs import KnownFailure, Runs, RunState

MAX_LUCK = 0.01
_MAX_PROVING_RUNS = 300
_FAILURES_FOR_A_RATE = 5  # With fewer, the rate is so uncertain that a proof takes far more runs.
_MAX_MEASURING_RUNS = 100
_MAX_RUNS_WITHOUT_A_FAILURE = 40


class Tally(Struct):
    """The results of repeated runs. Those that are unclear do not count."""

    failed: int = 0
    total: int = 0
    by_test: Counter[str] = field(default_factory=Counter)  # failures

    @property
    def is_mixed(self) -> bool:
        return 0 < self.failed < self.total


def repeat(runs: Runs, failure: KnownFailure, limit: int, is_enough: Callable[[Tally], bool]) -> Tally:
    """Run the failure's tests on the base up to `limit` times."""
    tally = Tally()
    for number in range(1, limit + 1):
        result = runs.run(failure, f"on the base, to see whether the result changes (run {number})")
        if result.state not in (RunState.FAILS, RunState.PASSES):
            break
        tally.total += 1
        tally.failed += result.state is RunState.FAILS
        tally.by_test.update(result.failing)
        if is_enough(tally):
            break
    return tally


def measure(runs: Runs, failure: KnownFailure) -> Tally:
    """Run a flaky test until its rate is known well enough for a proof, or it seems not to fail here."""

    def is_enough(tally: Tally) -> bool:
        is_all_alike = not tally.is_mixed and tally.total >= _MAX_RUNS_WITHOUT_A_FAILURE
        return is_all_alike or (tally.is_mixed and tally.failed >= _FAILURES_FOR_A_RATE)

    return repeat(runs, failure, _MAX_MEASURING_RUNS, is_enough)


def passes_needed(failed: int, total: int) -> int | None:
    """Return how many passes in a row put luck under MAX_LUCK, or None if that would take too many.

    Luck is the greater of two chances: that of so many passes at the observed rate, and Fisher's exact one
    that all failures fall before the patch if it changes nothing. The second allows for a small sample.
    """
    if not failed:
        return None
    for passes in range(1, _MAX_PROVING_RUNS + 1):
        at_observed_rate = (1 - failed / total) ** passes
        if max(at_observed_rate, comb(total, failed) / comb(total + passes, failed)) < MAX_LUCK:
            return passes
    return None
