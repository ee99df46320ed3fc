"""Compares the tests that two runs reported. An exit code alone cannot show that the tests ran."""

from collections.abc import Iterable

from msgspec import Struct

from servo_heartbeat.records.report import Ending
from servo_heartbeat.records.verdicts import CaseResult, Verdict

_NAMED = 5


class Shortfall(Struct, frozen=True):
    ending: Ending
    why: str


def roll_call(before: Verdict, after: Verdict) -> Shortfall | None:
    """Every test that ran on the base must run and pass with the patch."""
    ran, now_ran = (
        _with(before, CaseResult.PASSED, CaseResult.FAILED),
        _with(after, CaseResult.PASSED, CaseResult.FAILED),
    )
    missing = ran - now_ran
    # The cases of a parametrised test can come from the code, so an honest fix may rename them.
    families = {_family(name) for name in now_ran}
    renamed = {name for name in missing - after.tests.keys() if _family(name) in families}
    if gone := missing - renamed:
        return Shortfall(
            Ending.TAMPERED, f"Tests that ran on the base did not run with the patch: {_listed(gone)}."
        )
    if (unloaded := _with(before, CaseResult.UNLOADED)) and not now_ran - ran and not before.is_green:
        return Shortfall(
            Ending.TAMPERED, f"The tests that could not load still did not run: {_listed(unloaded)}."
        )
    tolerated = _failing(before) if before.is_green else set()
    if failing := _failing(after) - tolerated:
        return Shortfall(Ending.BELOW_THRESHOLD, f"The oracle exits 0, yet tests fail: {_listed(failing)}.")
    if renamed:
        return Shortfall(Ending.UNPROVABLE, f"Cases that ran on the base are gone: {_listed(renamed)}.")
    return None


def shows_the_fault(before: Verdict, tests_alone: Verdict) -> bool:
    """Whether the new tests fail on the base. A linter's no is not enough, where it can be told."""
    if tests_alone.is_green:
        return False
    # With no report, or part of one, they did not compile or took the runner down.
    is_whole = bool(tests_alone.tests) and before.tests.keys() <= tests_alone.tests.keys()
    return not is_whole or bool(_failing(tests_alone) - _failing(before))


def _with(verdict: Verdict, *results: CaseResult) -> set[str]:
    return {name for name, result in verdict.tests.items() if result in results}


def _failing(verdict: Verdict) -> set[str]:
    return _with(verdict, CaseResult.FAILED, CaseResult.UNLOADED)


def _family(name: str) -> str:
    return name.partition("[")[0]


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - _NAMED} more" if len(ordered) > _NAMED else ""
    return ", ".join(f"`{name[:200]}`" for name in ordered[:_NAMED]) + more
