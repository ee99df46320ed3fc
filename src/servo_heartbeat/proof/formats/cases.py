"""The results that every parser returns."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum

from msgspec import Struct


class CaseResult(StrEnum):
    """How one test ended."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    UNLOADED = "unloaded"  # for a file or suite whose tests could not be loaded

    @property
    def is_failure(self) -> bool:
        return self in (CaseResult.FAILED, CaseResult.UNLOADED)


Case = tuple[str, CaseResult]  # a test's name and its result

_WORST_FIRST = (CaseResult.UNLOADED, CaseResult.FAILED, CaseResult.PASSED, CaseResult.SKIPPED)


class Run(Struct, frozen=True):
    """The tests in one report or log. Each has a name of its own."""

    cases: tuple[Case, ...] = ()
    stopped_early: bool = False
    # Where the tests ran, if that is known. In two runs with the same context, one name means one test.
    context: str = ""


class CorruptReport(Exception):
    """A report is not in the format that its name promises."""


def merge_by_name(cases: Iterable[Case]) -> dict[str, CaseResult]:
    """Return one result for each name, the worst. This is for a test that is reported more than once."""
    results: dict[str, CaseResult] = {}
    for name, result in cases:
        results[name] = min(result, results.get(name, result), key=_WORST_FIRST.index)
    return results


def number_duplicates(cases: Iterable[Case]) -> Iterator[Case]:
    """Number the tests that share a name, so that the loss of one of them is noticed."""
    seen: Counter[str] = Counter()
    for name, result in sorted(cases, key=lambda case: case[1] is CaseResult.SKIPPED):
        numbered = name
        while seen[numbered]:  # Another test may already be called "name #2".
            seen[name] += 1
            numbered = f"{name} #{seen[name]}"
        seen[numbered] += 1
        yield numbered, result
