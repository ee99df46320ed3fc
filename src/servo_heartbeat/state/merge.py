"""Merges states that diverged, keeping every ledger line, proven patch and skip.

Two beats that start from the same state each save their own. Caches and reports come from the first state.
"""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

from msgspec.structs import replace

from servo_heartbeat.budget.ledger import EntryState, LedgerEntry, encode_lines, parse_line
from servo_heartbeat.errors import Refusal
from servo_heartbeat.findings import Finding, FollowUp, FollowUpState, Status
from servo_heartbeat.inbox.folder import (
    RULE_DECISIONS,
    TriageFolder,
    attempt_name,
    patch_name,
    trace_name,
    transcript_name,
)
from servo_heartbeat.inbox.lifecycle import mark_skipped, open_for_retry
from servo_heartbeat.inbox.reader import parse_inbox
from servo_heartbeat.inbox.skipped_rules import merge_rule_decisions
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.inbox.track_record import TRACK_RECORD, TrackRecord
from servo_heartbeat.state.manifest import StateManifest
from servo_heartbeat.state.restore import LEDGER_FILE, SavedState


def restore_merged(states: Sequence[SavedState], folder: TriageFolder) -> StateManifest:
    """Put the first state into the folder, add what the others know, and return the manifest of them all."""
    first, *others = states
    folder.replace_with(first.files)
    if others:
        folder.write(LEDGER_FILE, _merge_ledgers(states))
        inbox = Inbox(folder)
        for state in others:
            _merge_inbox(inbox, state)
            theirs = TrackRecord.parse(state.files.get(TRACK_RECORD))
            folder.save(TRACK_RECORD, theirs.merged_with(TrackRecord.load(folder)))
            merge_rule_decisions(inbox, state.files.get(RULE_DECISIONS, b""))
        inbox.save_changes()
    losses = [state.manifest.loss for state in states if state.manifest.loss]
    merged = StateManifest(
        first.manifest.subject, loss=max(losses, key=lambda loss: loss.until, default=None)
    )
    for state in reversed(states):
        merged.mark_settled(*state.manifest.settled)
        merged.add_workflows(*state.manifest.workflows, state.run.workflow_id)
    return merged


def merge_findings(ours: Finding, theirs: Finding) -> Finding:
    """Return one record with the better attempt of the two, the attempts used, and the later decision."""
    kept, other = (theirs, ours) if _has_better_history(theirs, ours) else (ours, theirs)
    merged = kept
    if _attempted_at(other) > (kept.decided_at or "") and _attempted_at(other) != _attempted_at(kept):
        attempts = max(kept.attempts, other.attempts)
        paid = max(kept.paid_attempts, other.paid_attempts)
        merged = replace(kept, attempts=attempts, forgiven_attempts=attempts - paid)
        merged = open_for_retry(merged) if merged.status is Status.OPEN else merged
    # Of two decisions at the same time, or at unknown times, a skip wins.
    decided = max(ours, theirs, key=lambda each: (each.decided_at or "", each.status is Status.SKIPPED))
    if decided.status is Status.SKIPPED:
        merged = mark_skipped(merged)
    elif merged.status is Status.SKIPPED:
        merged = replace(merged, status=decided.status, forgiven_attempts=merged.attempts)
    declined_in = max(ours.declined_in or 0, theirs.declined_in or 0) or None
    follow_up = max(filter(None, (ours.follow_up, theirs.follow_up)), key=_progress, default=None)
    keeps_skip = bool(declined_in) and decided.status is Status.SKIPPED and not decided.is_declined
    return replace(
        merged,
        decided_at=decided.decided_at,
        declined_in=declined_in,
        follow_up=follow_up,
        keeps_skip=keeps_skip,
    )


def _progress(follow_up: FollowUp) -> tuple[int, ...]:
    """Return a sort key that puts last the follow-up which has come furthest, so that none is paid twice."""
    stage = list(FollowUpState).index(follow_up.state)
    return follow_up.pull, follow_up.count, len(follow_up.handled), len(follow_up.earlier), stage


def _has_better_history(one: Finding, other: Finding) -> bool:
    """Prefer a proven patch, unless the evidence changed or a person reopened it. Else prefer the later.

    A patch that is no longer proven is found out for free, while one that is dropped is paid for again.
    """
    if _attempted_at(one) == _attempted_at(other) and bool(one.resolved_at) != bool(other.resolved_at):
        return (one.resolved_at or one.last_seen_at) > (other.resolved_at or other.last_seen_at)
    if one.evidence_digest == other.evidence_digest and _is_proven(one) != _is_proven(other):
        proven, unproven = (one, other) if _is_proven(one) else (other, one)
        if _reopened_at(unproven) <= _last_event(proven):
            return proven is one
    return _last_event(one) > _last_event(other)


def _is_proven(finding: Finding) -> bool:
    return finding.status is Status.PASSED and bool(finding.outcome and finding.outcome.patch)


def _attempted_at(finding: Finding) -> str:
    return (finding.outcome and finding.outcome.dispatched_at) or ""


def _reopened_at(finding: Finding) -> str:
    return "" if finding.status is Status.SKIPPED else finding.decided_at or ""


def _last_event(finding: Finding) -> str:
    """Return when it was last attempted or reopened. A skip changes only the status, so it does not count."""
    return max(_attempted_at(finding), _reopened_at(finding))


def _merge_inbox(inbox: Inbox, state: SavedState) -> None:
    findings: dict[str, Finding] = {}
    with suppress(Refusal):  # An inbox of an unknown schema adds nothing.
        findings = parse_inbox(state.files.get("inbox.jsonl", b"")).findings
    for finding_id, theirs in findings.items():
        ours = inbox.findings.get(finding_id)
        if not (theirs.attempts or theirs.decided_at or theirs.status is Status.SKIPPED):
            continue  # Discovery finds it again, if it is still there.
        merged = merge_findings(ours, theirs) if ours else theirs
        inbox.put(merged)
        if merged.outcome and not (ours and ours.outcome == merged.outcome):
            _copy_attempt(merged.outcome.lead or finding_id, state, inbox, is_lead=not merged.outcome.lead)


def _copy_attempt(saved_as: str, state: SavedState, inbox: Inbox, *, is_lead: bool) -> None:
    """Copy an attempt's files. A finding that only followed it does not replace its lead's own files."""
    folder = inbox.folder
    if not is_lead and folder.read(attempt_name(saved_as)):
        return
    for name in (name_of(saved_as) for name_of in (patch_name, attempt_name, transcript_name, trace_name)):
        if name in state.files:
            folder.write(name, state.files[name])
        else:
            folder.remove(name)


def _merge_ledgers(states: Sequence[SavedState]) -> bytes:
    """Return one line for each request and charge, followed by the damaged lines.

    A charge in full is cancelled if another state accounts for that run without one: it has the real cost.
    """
    entries: dict[str, LedgerEntry] = {}
    damaged: dict[bytes, None] = {}
    really_settled: set[str] = set()
    for state in states:
        own: dict[str, LedgerEntry] = {}
        for line in filter(bytes.strip, state.files.get(LEDGER_FILE, b"").splitlines()):
            if entry := parse_line(line):
                own[entry.id] = entry
            else:
                damaged[line + b"\n"] = None
        really_settled |= set(state.manifest.settled) - {key for key, entry in own.items() if entry.is_charge}
        for key, entry in own.items():
            entries[key] = max(entries.get(key, entry), entry, key=_finality)
    for key in really_settled & entries.keys():
        entries[key] = replace(entries[key], usd=Decimal(0))
    return encode_lines(sorted(entries.values(), key=lambda entry: entry.at)) + b"".join(damaged)


def _finality(entry: LedgerEntry) -> tuple[object, ...]:
    return entry.state is EntryState.SETTLED, entry.at, entry.usd
