"""One test in a report: its name and its result."""

from collections import Counter
from collections.abc import Iterable, Iterator

from servo_heartbeat.records.verdicts import CaseResult

Case = tuple[str, CaseResult]


def numbered(cases: Iterable[Case]) -> Iterator[Case]:
    """For runners that let tests share a name, so that one cannot answer for another that is gone."""
    seen: Counter[str] = Counter()
    for name, result in sorted(cases, key=lambda case: case[1] is CaseResult.SKIPPED):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}", result
