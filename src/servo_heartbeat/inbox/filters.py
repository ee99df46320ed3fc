"""Picks findings by source, watcher and rule."""

from collections.abc import Iterable
from difflib import get_close_matches

from msgspec import Struct

from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import Finding, SourceKind, matches_rule
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.render.words import first_few

_MAX_NAMES = 8


class FindingFilter(Struct, frozen=True):
    """What a finding must have. None allows anything, and case does not matter."""

    source: str | None = None
    watcher: str | None = None
    rule: str | None = None  # a pattern, as in a watcher's `select`

    def __post_init__(self) -> None:
        if self.source is not None and self.source.lower() not in list(SourceKind):
            hint = f"The sources are: {', '.join(SourceKind)}."
            raise Refusal(Reason.INVALID_INPUT, f"there is no source named {self.source!r}", hint)

    def apply(self, findings: Iterable[Finding]) -> list[Finding]:
        return [
            finding
            for finding in findings
            if (self.source is None or finding.source == self.source.lower())
            and self.allows(finding.evidence.watcher, finding.evidence.rule)
        ]

    def allows(self, watcher: str | None, rule: str | None) -> bool:
        if self.watcher is not None and (watcher is None or watcher.lower() != self.watcher.lower()):
            return False
        return self.rule is None or (rule is not None and matches_rule(rule, self.rule))

    def hint(self, findings: Iterable[Finding]) -> str:
        """Return a hint for a filter that matches nothing: the watchers or rules that do have findings."""
        evidence = [finding.evidence for finding in findings]
        watchers = sorted({item.watcher for item in evidence if item.watcher})
        if watchers and self.watcher is not None and self.watcher.lower() not in map(str.lower, watchers):
            return one_line(f"The watchers with findings are: {first_few(watchers, _MAX_NAMES)}.")
        rules = {item.rule.upper(): item.rule for item in evidence if item.rule}
        if not (self.rule and rules):
            return ""
        similar = get_close_matches(self.rule.upper(), rules, _MAX_NAMES, cutoff=0)
        return one_line(f"The nearest rules are: {', '.join(rules[name] for name in similar)}.")
