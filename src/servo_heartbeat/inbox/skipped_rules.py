"""A person's decision to skip a whole rule of a watcher. It also holds for the rule's later findings."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import Finding, HoldReason, Status
from servo_heartbeat.inbox.filters import FindingFilter
from servo_heartbeat.inbox.folder import RULE_DECISIONS, TriageFolder
from servo_heartbeat.inbox.lifecycle import is_held, mark_reopened, mark_skipped, release_hold, undo_skip
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.system.clock import now, timestamp

_RuleKey = tuple[str | None, str | None]  # the watcher and the rule


class RuleDecision(Struct, frozen=True):
    """The last decision on one rule. A reopening is kept too, for merging with a diverged state."""

    watcher: str
    rule: str
    is_skipped: bool
    at: str

    @property
    def key(self) -> _RuleKey:
        return self.watcher, self.rule


class RuleChange(Struct, frozen=True):
    """What `skip --rule` or `reopen --rule` did."""

    rules: list[RuleDecision]
    findings: list[str]  # the ids of those that changed


def skipped_rules(folder: TriageFolder) -> list[RuleDecision]:
    return [decision for decision in _load(folder) if decision.is_skipped]


def skip_rule(inbox: Inbox, pattern: str, watcher: str | None) -> RuleChange:
    """Skip the rules that match the pattern, and all their findings."""
    earlier = _skipped_at(inbox.folder)
    decisions = _decide(inbox, FindingFilter(watcher=watcher, rule=pattern), is_skipped=True)
    # A repeated skip keeps its time, because `reopen_rule` finds its findings by that time.
    decisions = [replace(item, at=earlier.get(item.key, item.at)) for item in decisions]
    return _apply(inbox, decisions, mark_skipped, lambda finding: finding.status is not Status.SKIPPED)


def reopen_rule(inbox: Inbox, pattern: str, watcher: str | None) -> RuleChange:
    """Undo the skips of the rules that match. A finding that was skipped by itself stays so.

    If none of them is skipped, reopen their findings that are held or not proven.
    """
    earlier = _skipped_at(inbox.folder)
    decisions = _decide(inbox, FindingFilter(watcher=watcher, rule=pattern), is_skipped=False)
    if not (skipped := [item for item in decisions if item.key in earlier]):
        return _apply(inbox, decisions, mark_reopened, _is_held_or_unproven)
    watchers = {decision.watcher for decision in skipped}
    for finding in list(inbox.findings.values()):
        is_held_by_skip = finding.actionable_reason == HoldReason.CHANGES_SKIPPED
        if is_held_by_skip and finding.evidence.watcher in watchers:
            inbox.put(replace(release_hold(finding), unfixed_on=None))
    return _apply(inbox, skipped, undo_skip, lambda item: _is_skipped_at(item, earlier[_rule_of(item)]))


def apply_skipped_rules(inbox: Inbox, finding_ids: Iterable[str]) -> None:
    """Skip those of these new findings whose rule is skipped."""
    skipped_at = _skipped_at(inbox.folder)
    for finding in (inbox.findings[finding_id] for finding_id in finding_ids):
        if at := skipped_at.get(_rule_of(finding)):
            inbox.put(replace(mark_skipped(finding), decided_at=at))


def merge_rule_decisions(inbox: Inbox, stored: bytes) -> None:
    """Add the decisions of a diverged state. The later one on a rule wins, for the findings of both."""
    decisions = _load(inbox.folder)
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        decisions += msgspec.json.decode(stored, type=list[RuleDecision])
    if not decisions:
        return
    decisions.sort(key=lambda decision: decision.at)
    _save(inbox.folder, decisions)
    last = {item.key: item for item in decisions}
    skips = {(item.key, item.at) for item in decisions if item.is_skipped}
    for finding in list(inbox.findings.values()):
        decision = last.get(_rule_of(finding))
        if not decision or finding.status is Status.RESOLVED or (finding.decided_at or "") >= decision.at:
            continue
        if finding.status is Status.SKIPPED:
            is_due = (_rule_of(finding), finding.decided_at) in skips  # and not skipped by itself
        else:
            is_due = decision.is_skipped
        if is_due:
            change = mark_skipped if decision.is_skipped else undo_skip
            inbox.put(replace(change(finding), decided_at=decision.at))


def _is_skipped_at(finding: Finding, at: str) -> bool:
    return finding.status is Status.SKIPPED and finding.decided_at == at


def _is_held_or_unproven(finding: Finding) -> bool:
    is_unproven = finding.status in (Status.TRIED, Status.QUARANTINED)
    return is_unproven or (finding.status is Status.OPEN and is_held(finding))


def _decide(inbox: Inbox, wanted: FindingFilter, *, is_skipped: bool) -> list[RuleDecision]:
    """Return a decision for each known rule that the filter allows. Raise a refusal if there is none."""
    known = {*map(_rule_of, inbox.findings.values()), *_skipped_at(inbox.folder)}
    rules = sorted((name, rule) for name, rule in known if name and rule and wanted.allows(name, rule))
    if not rules:
        hint = wanted.hint(inbox.findings.values()) or "Run `heartbeat discover` first."
        raise Refusal(Reason.INVALID_INPUT, f"no finding has the rule {wanted.rule!r}", hint)
    at = timestamp(now())
    return [RuleDecision(watcher, rule, is_skipped, at) for watcher, rule in rules]


def _apply(
    inbox: Inbox,
    decisions: list[RuleDecision],
    change: Callable[[Finding], Finding],
    is_due: Callable[[Finding], bool],
) -> RuleChange:
    times = {decision.key: decision.at for decision in decisions}
    of_rules = (finding for finding in inbox.findings.values() if _rule_of(finding) in times)
    due = [finding for finding in of_rules if finding.status is not Status.RESOLVED and is_due(finding)]
    for finding in due:
        inbox.put(replace(change(finding), decided_at=times[_rule_of(finding)]))
    _save(inbox.folder, [*_load(inbox.folder), *decisions])
    return RuleChange(decisions, [finding.finding_id for finding in due])


def _rule_of(finding: Finding) -> _RuleKey:
    return finding.evidence.watcher, finding.evidence.rule


def _skipped_at(folder: TriageFolder) -> dict[_RuleKey, str]:
    return {decision.key: decision.at for decision in skipped_rules(folder)}


def _load(folder: TriageFolder) -> list[RuleDecision]:
    return folder.load(RULE_DECISIONS, list[RuleDecision]) or []


def _save(folder: TriageFolder, decisions: Iterable[RuleDecision]) -> None:
    """Save the last decision on each rule."""
    folder.save(RULE_DECISIONS, list({item.key: item for item in decisions}.values()))
