"""One watcher's report, as a line and as a page."""

from collections import Counter
from collections.abc import Sequence

from servo_heartbeat.records.findings import Finding
from servo_heartbeat.records.watching import Cycle
from servo_heartbeat.render.escape import code, inline
from servo_heartbeat.render.markdown import findings_table, page, section, table
from servo_heartbeat.render.words import moment

_ROWS = 100


def cycle_line(cycle: Cycle) -> str:
    counts = f"{cycle.new} new, {cycle.closed} closed, {cycle.reopened} reopened, {cycle.open} open"
    trouble = "; the scan had failures" if cycle.scan_failures else ""
    return f"{cycle.at[:19]}Z {cycle.watcher}: {counts}{trouble}"


def watcher_page(cycles: Sequence[Cycle], findings: Sequence[Finding]) -> str:
    last = cycles[-1]
    failures = ((code(it.path or "(all)"), inline(it.message, 600)) for it in last.scan_failures)
    rules = Counter(finding.evidence.rule or "" for finding in findings).most_common(_ROWS)
    history = (
        (inline(moment(it.at)), code((it.head_commit or "none")[:7]), it.mode, *_counts(it))
        for it in reversed(cycles)
    )
    return page(
        [
            f"## Watcher {code(last.watcher)}",
            inline(cycle_line(last)),
            *section("Scan failures", table(("File", "Cause"), failures)),
            *section("By rule", table(("Rule", "Findings"), ((code(it), f"{n:,}") for it, n in rules))),
            *section("Findings", findings_table(findings, _ROWS)),
            *section("Cycles", table(("When", "Commit", "Scan", "New", "Closed", "Reopened"), history)),
        ]
    )


def _counts(cycle: Cycle) -> list[str]:
    return [f"{count:,}" for count in (cycle.new, cycle.closed, cycle.reopened)]
