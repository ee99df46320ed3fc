"""Applies the state of heartbeat's own pull requests to their findings."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Final

from msgspec.structs import replace

from servo_heartbeat.findings import RED_BASE_SOURCES, Finding, Outcome, SourceKind, Status, digest
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.markers import PullMarker
from servo_heartbeat.github.pulls import Identity, OwnPullRequest, OwnPulls, PullState
from servo_heartbeat.github.transport import QuotaShare
from servo_heartbeat.inbox.folder import DISCOVERY
from servo_heartbeat.inbox.lifecycle import mark_declined, queue, record_attempt, release_hold
from servo_heartbeat.inbox.track_record import PullEntry, TrackRecord, add_to_track_record
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.report import Ending, OracleStatus
from servo_heartbeat.sources.issue_sync import load_cursor, save_cursor
from servo_heartbeat.sources.issues import IssuePolicy
from servo_heartbeat.sources.source import Discovery, SourceContext

PROPOSED: Final = "proposed"  # an outcome's reason, if the attempt is known only from its pull request

_MAX_LOOKUPS = 25  # branches whose pull requests one beat asks for separately
_MAX_CLOSERS = 10  # newly closed pull requests for which one beat asks who closed them


def sync_own_pulls(context: SourceContext, github: GitHub) -> None:
    """Update the findings from their pull requests. Call it after all sources, so that it sees them all."""
    inbox = context.inbox
    policy_digest = IssuePolicy.of(context).digest_at(github.access)
    cursor = load_cursor(inbox, policy_digest)  # It keeps the last list until a pull request changes.
    cached = cursor.own_pulls
    leads = _next_to_pay_for(inbox.findings, context.discovery)
    last_known = (inbox.folder.load(DISCOVERY, Discovery) or Discovery()).own_pulls
    try:
        # Always read afresh before paying for an attempt. The first release's list lacks the heads.
        if leads or cursor.own_pulls is None or not all(pull.updated_at for pull in cursor.own_pulls):
            github = github.limited(QuotaShare.PULLS)
            identity = Identity(github, context.config.publish.identity)
            pulls = OwnPulls(github, identity, context.config.publish.branch_prefix)
            cursor.own_pulls = _with_closers(_read_own_pulls(pulls, leads), pulls, last_known)
        own_pulls = cursor.own_pulls
    except GitHubError as error:
        own_pulls = last_known
        text = f"Pull requests cannot be read, so their last known state is used. {error}"
        context.notices.add(NoticeCode.PULL_REQUESTS_UNREAD, text)
    for finding in list(apply_pull_states(inbox.findings, own_pulls)):
        inbox.put(finding)
    if cursor.own_pulls != cached:
        save_cursor(cursor, inbox, policy_digest)
    has_own_issues = bool(cursor.own_issues)
    context.discovery = replace(context.discovery, own_pulls=own_pulls, has_own_issues=has_own_issues)
    add_to_track_record(inbox.folder, track_record_of(own_pulls))


def track_record_of(own_pulls: Iterable[OwnPullRequest]) -> TrackRecord:
    entries = {
        pull.number: PullEntry(
            pull.marker.attempted_at, pull.state is PullState.MERGED, pull.state is PullState.OPEN
        )
        for pull in own_pulls
    }
    return TrackRecord(entries)


def awaiting_review(
    findings: Mapping[str, Finding], own_pulls: Sequence[OwnPullRequest], is_draft: Callable[[Finding], bool]
) -> set[str]:
    """Return an id for each open pull request, and for each saved patch that should have one and has not.

    So a patch whose publishing failed counts. Stop-gaps do not, because they must not hold up a real fix.
    """
    waiting = {own_pull.lead for own_pull in own_pulls if own_pull.state is PullState.OPEN}
    latest = {finding.finding_id: own_pull for finding, own_pull in latest_pulls(findings, own_pulls)}
    for finding_id, finding in findings.items():
        outcome, own_pull = finding.outcome, latest.get(finding_id)
        if not (outcome and outcome.patch and outcome.lead is None and finding.actionable):
            continue
        if finding.source is SourceKind.UPDATE:
            continue  # Its patch is offered in a comment.
        is_proven = finding.status is Status.PASSED and outcome.reason == Ending.PROVEN
        was_published = own_pull is not None and (
            own_pull.state is PullState.OPEN or own_pull.marker.attempted_at >= (outcome.dispatched_at or "")
        )
        if not was_published and (is_proven or (finding.status is Status.TRIED and is_draft(finding))):
            waiting.add(finding_id)
    return waiting - {finding_id for finding_id, finding in findings.items() if finding.is_stopgap}


def rule_key(finding: Finding) -> str | None:
    """Return a key that all findings of one watcher's rule share, or None for other findings."""
    evidence = finding.evidence
    return digest(evidence.watcher, evidence.rule) if evidence.watcher else None


def covered_findings(own_pull: OwnPullRequest, findings: Mapping[str, Finding]) -> list[Finding]:
    """Return those of the findings that the pull request fixes."""
    marker = own_pull.marker
    if marker.rule:
        return [finding for finding in findings.values() if rule_key(finding) == marker.rule]
    return [findings[finding_id] for finding_id in marker.findings if finding_id in findings]


def latest_pulls(
    findings: Mapping[str, Finding], own_pulls: Iterable[OwnPullRequest]
) -> list[tuple[Finding, OwnPullRequest]]:
    """Pair each finding that has a pull request with its newest one."""
    newest = {
        finding.finding_id: (finding, own_pull)
        for own_pull in sorted(own_pulls, key=lambda own_pull: own_pull.number)
        for finding in covered_findings(own_pull, findings)
    }
    return list(newest.values())


def apply_pull_states(
    findings: Mapping[str, Finding], own_pulls: Iterable[OwnPullRequest]
) -> Iterator[Finding]:
    """Yield the findings as their pull requests leave them: skipped if declined, and waiting while open."""
    for finding, own_pull in latest_pulls(findings, own_pulls):
        if is_declined(finding, own_pull):
            yield mark_declined(finding, own_pull.number)
        elif own_pull.state is PullState.OPEN:
            restored = _undo_decline(finding, own_pull)
            yield _with_open_pull(restored, own_pull, findings.get(own_pull.lead))


def apply_pull_states_of(lead_id: str, context: SourceContext) -> None:
    """Apply the pull requests of a finding that was added after discovery, which has applied the others."""
    own_pulls = [pull for pull in context.discovery.own_pulls if pull.lead == lead_id]
    for finding in apply_pull_states(context.inbox.findings, own_pulls):
        context.inbox.put(finding)


def is_declined(finding: Finding, own_pull: OwnPullRequest) -> bool:
    """Return whether a person closed the pull request, and the finding has not yet been skipped for that.

    A closed pull request skips its finding only once, so that `reopen` lasts.
    """
    is_new = own_pull.state is PullState.DECLINED and finding.declined_in != own_pull.number
    return is_new and _is_same_failure(finding, own_pull.marker)


def _is_same_failure(finding: Finding, marker: PullMarker) -> bool:
    """Return False if a red base now fails in another way than the pull request's, or was green since."""
    if finding.source not in RED_BASE_SOURCES:
        return True
    last_green_at = finding.diagnosis and finding.diagnosis.last_green_at
    if last_green_at and marker.attempted_at and last_green_at > marker.attempted_at:
        return False
    return not marker.failures or finding.evidence_digest in (None, *marker.failures)


def _undo_decline(finding: Finding, own_pull: OwnPullRequest) -> Finding:
    """Undo the skip if a person has reopened the pull request. Closing it again then skips anew."""
    if finding.declined_in != own_pull.number:
        return finding
    status = Status.OPEN if finding.status is Status.SKIPPED else finding.status
    return replace(finding, status=status, declined_in=None, keeps_skip=False)


def _with_open_pull(finding: Finding, own_pull: OwnPullRequest, lead: Finding | None) -> Finding:
    """Mark a finding with an open pull request as passed (tried, for a draft), unless it needs a retry."""
    if finding.status not in (Status.OPEN, Status.TRIED):
        return finding
    if (update := own_pull.marker.update) and finding.evidence_digest not in (None, update.versions):
        return finding  # The bot has moved on to other versions, so the pull request is about to be closed.
    if not any(_has_outcome_for(known, own_pull) for known in (finding, lead) if known):
        status = Status.TRIED if own_pull.marker.draft else Status.PASSED
        return record_attempt(release_hold(finding), status, _outcome_from_pull(own_pull))
    # New evidence is no reason to pay again. A patch that is no longer proven is, and so is `reopen`.
    was_reopened = finding.attempts == finding.forgiven_attempts
    if finding.outcome is None or was_reopened:
        return finding
    if finding.outcome.reason in (Ending.PROVEN, PROPOSED):
        return replace(finding, status=Status.PASSED)
    is_in_draft = own_pull.marker.draft and finding.outcome.reason == Ending.UNPROVABLE
    return replace(finding, status=Status.TRIED) if is_in_draft else finding


def _has_outcome_for(finding: Finding, own_pull: OwnPullRequest) -> bool:
    """Return whether the finding records the pull request's attempt, or a later one."""
    outcome = finding.outcome
    return outcome is not None and (outcome.dispatched_at or "") >= own_pull.marker.attempted_at


def _outcome_from_pull(own_pull: OwnPullRequest) -> Outcome:
    """Rebuild an outcome that was lost with the state from the pull request's marker."""
    is_draft = own_pull.marker.draft
    return Outcome(
        run_id=None,
        oracle_status=OracleStatus.RED if is_draft else OracleStatus.GREEN,
        oracle_composite=None,
        cost_usd=None,
        dispatched_at=own_pull.marker.attempted_at,
        reason=Ending.UNPROVABLE if is_draft else PROPOSED,
        explanation=f"The patch is in pull request {own_pull.number}.",
        base_commit=own_pull.marker.base,
    )


def _read_own_pulls(pulls: OwnPulls, leads: list[str]) -> tuple[OwnPullRequest, ...]:
    """Return heartbeat's pull requests. If the list is incomplete, also look up the leads' branches."""
    if not pulls.is_complete:
        seen = {finding_id for own_pull in pulls.own_pulls() for finding_id in own_pull.marker.findings}
        unseen = [finding_id for finding_id in leads if finding_id not in seen]
        for finding_id in unseen[:_MAX_LOOKUPS]:
            pulls.look_up(finding_id)
    return tuple(pulls.own_pulls())


def _with_closers(
    found: Sequence[OwnPullRequest], pulls: OwnPulls, last_known: Sequence[OwnPullRequest]
) -> tuple[OwnPullRequest, ...]:
    """Tell closes by bots from those by people. GitHub is asked only when a close is first seen."""
    closed = (PullState.DECLINED, PullState.CLOSED_BY_BOT)
    states = {own_pull.number: own_pull.state for own_pull in last_known if own_pull.state in closed}
    declined = [own_pull for own_pull in found if own_pull.state is PullState.DECLINED]
    for own_pull in [own_pull for own_pull in declined if own_pull.number not in states][-_MAX_CLOSERS:]:
        states[own_pull.number] = pulls.with_closer(own_pull).state
    known = {own_pull.number: states[own_pull.number] for own_pull in declined if own_pull.number in states}
    return tuple(replace(own_pull, state=known.get(own_pull.number, own_pull.state)) for own_pull in found)


def _next_to_pay_for(findings: Mapping[str, Finding], discovery: Discovery) -> list[str]:
    """Return one finding id for each pull request that this beat could lead to, CI failures first."""
    # Without a result from CI, the beat runs the oracle, which may give a finding of its own.
    leads: dict[str, str] = {} if discovery.ci_known else {"": digest("oracle")}
    for finding in sorted(queue(findings.values()), key=lambda queued: queued.source is not SourceKind.CI):
        leads.setdefault(rule_key(finding) or finding.finding_id, finding.finding_id)
    return list(leads.values())
