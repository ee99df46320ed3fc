"""Views of the inbox: its groups, inbox.md, and the document that `status --json` prints.

Recent commits are context, so no total for a person includes them. The JSON does, as servo's did.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

from servo_heartbeat.findings import MERGED, SCHEMA_VERSION, Finding, HoldReason, SourceKind, Status
from servo_heartbeat.inbox.lifecycle import queue
from servo_heartbeat.inbox.track_record import Totals
from servo_heartbeat.render import words
from servo_heartbeat.render.escape import code, inline
from servo_heartbeat.render.markdown import findings_table, omitted_note, page, table

_MAX_ROWS = 100


class FindingGroups(Struct):
    """The findings, grouped by what should happen to them next. Each is in exactly one group."""

    queued: list[Finding]  # in dispatch order
    commits: list[Finding]  # the newest first
    proven: list[Finding] = []  # with a patch that is not merged yet
    for_a_person: list[Finding] = []
    followers: list[Finding] = []  # attempted with a lead finding, which is in one of the two groups above
    not_actionable: list[Finding] = []
    closed: list[Finding] = []  # merged, skipped or resolved

    def with_titles(self) -> list[tuple[str, list[Finding]]]:
        """Return the title and findings of each group but the commits, most urgent first. None is empty."""
        groups = {
            "Proven, ready to apply": self.proven,
            "Needs a person": self.for_a_person,
            "Attempted together with one above": self.followers,
            "Queue": self.queued,
            "Listed, not worked on": self.not_actionable,
            "Closed": self.closed,
        }
        return [(title, findings) for title, findings in groups.items() if findings]


class Counts(Struct, frozen=True):
    by_status: dict[Status, int]
    by_source: dict[SourceKind, int]
    actionable: int  # in any status
    open_actionable: int


class StatusEntry(Struct, frozen=True, gc=False):
    finding_id: str
    source: SourceKind
    title: str
    last_seen_at: str
    actionable_reason: str


class StatusDocument(Struct, frozen=True, omit_defaults=True):
    """What `status --json` prints. It starts with servo's keys, in servo's order."""

    schema_version: int
    total: int
    counts: Counts
    open_actionable_candidates: list[StatusEntry]  # in the inbox's order, as servo lists them
    track_record: Totals | None = None  # once there is a pull request


def without_context(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings that count in a total for a person, which are all but the recent commits."""
    return [finding for finding in findings if not finding.is_context]


def saved_patch(finding: Finding) -> str | None:
    """Return the path of the last attempt's patch, relative to the target."""
    return finding.outcome.patch if finding.outcome else None


def group_findings(findings: Sequence[Finding]) -> FindingGroups:
    problems = without_context(findings)
    commits = [finding for finding in findings if finding.is_context]
    # The sort is stable, so the commits that one beat found stay in git's order.
    commits.sort(key=lambda commit: commit.discovered_at, reverse=True)
    groups = FindingGroups(queue(problems), commits)
    for finding in problems:
        if not finding.is_candidate:
            _choose_group(finding, groups).append(finding)
    # Alerts about heartbeat itself come first, so that a long list of old attempts cannot hide them.
    groups.for_a_person.sort(key=lambda finding: (finding.source is not SourceKind.HEALTH, -finding.priority))
    return groups


def count_findings(findings: Sequence[Finding]) -> Counts:
    return Counts(
        by_status=dict(Counter(finding.status for finding in findings)),
        by_source=dict(Counter(finding.source for finding in findings)),
        actionable=sum(finding.actionable for finding in findings),
        open_actionable=sum(finding.is_candidate for finding in findings),
    )


def status_document(findings: Sequence[Finding], totals: Totals | None = None) -> StatusDocument:
    candidates = [
        StatusEntry(
            finding.finding_id, finding.source, finding.title, finding.last_seen_at, finding.actionable_reason
        )
        for finding in findings
        if finding.is_candidate
    ]
    return StatusDocument(SCHEMA_VERSION, len(findings), count_findings(findings), candidates, totals)


def inbox_page(findings: Sequence[Finding]) -> str:
    """Return the text of inbox.md."""
    groups = group_findings(findings)
    blocks = ["# Heartbeat inbox", _introduction(len(findings) - len(groups.commits))]
    for title, members in groups.with_titles():
        blocks.append(f"## {title} ({len(members):,})")
        if members is groups.proven:
            blocks += findings_table(members, _MAX_ROWS, "To apply", _quoted_apply_command)
        else:
            blocks += findings_table(members, _MAX_ROWS)
    return page([*blocks, *_commits_section(groups.commits)])


def _choose_group(finding: Finding, groups: FindingGroups) -> list[Finding]:
    """Return the group of a finding that is neither queued nor a commit."""
    if finding.is_handed_over:
        return groups.for_a_person
    outcome = finding.outcome
    is_ready = finding.status is Status.PASSED and outcome and outcome.patch and outcome.reason != MERGED
    if is_ready or finding.status in (Status.TRIED, Status.QUARANTINED):
        if outcome and outcome.lead:
            return groups.followers
        return groups.proven if is_ready else groups.for_a_person
    if finding.status is not Status.OPEN:
        return groups.closed
    if finding.source is SourceKind.HEALTH or finding.actionable_reason == HoldReason.NOT_REPRODUCED:
        return groups.for_a_person
    return groups.not_actionable


def _introduction(total: int) -> str:
    if not total:
        return "No findings."
    return (
        f"{words.plural(total, 'finding')}. Use `heartbeat show ID` to see one, and `heartbeat skip ID` or "
        "`heartbeat reopen ID` to change its status. Every beat rewrites this page from `inbox.jsonl`."
    )


def _quoted_apply_command(finding: Finding) -> str:
    return f"`{words.apply_command(saved_patch(finding) or '')}`"


def _commits_section(commits: Sequence[Finding]) -> list[str]:
    if not commits:
        return []
    rows = [(code(words.short_sha(commit)), inline(words.title(commit))) for commit in commits[:_MAX_ROWS]]
    return [
        f"## {words.RECENT_COMMITS} ({len(commits):,})",
        *table(("Commit", "Subject"), rows),
        *omitted_note(len(commits) - _MAX_ROWS, "inbox.jsonl"),
    ]
