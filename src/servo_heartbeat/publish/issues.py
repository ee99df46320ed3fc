"""What is published as issues: watchers' findings, messages to the owner, and the dashboard."""

from collections.abc import Sequence

from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.replies import Issue
from servo_heartbeat.publish.conditions import conditions
from servo_heartbeat.publish.desk import Desk
from servo_heartbeat.publish.escalation import Escalations
from servo_heartbeat.records.findings import TRACKER_DOWN, Health, Proposal, Source, Status
from servo_heartbeat.records.markers import DashboardMarker, marker_in
from servo_heartbeat.render.dashboard import DASHBOARD_TITLE, dashboard
from servo_heartbeat.render.words import counted
from servo_heartbeat.trackers.github_issues import ISSUES_ARE_OFF, GitHubIssues, own_issues
from servo_heartbeat.trackers.sync import Filing, sync


def publish_issues(desk: Desk, proposals: Sequence[Proposal] | None) -> None:
    """`proposals` are the open pull requests, or None where they could not be read."""
    settings = desk.config.publish
    if not desk.github.repository().has_issues:
        if settings.issues or settings.dashboard or conditions(desk.saved, desk.may_name):
            _alert(desk, ISSUES_ARE_OFF)
        return
    try:
        own = own_issues(desk.github, desk.identity)
    except GitHubError as error:
        _alert(desk, str(error))
        return
    escalate(desk, own)
    if settings.issues:
        _file_findings(desk, own)
    if settings.dashboard and proposals is not None:
        with desk.item("The dashboard"):
            _update_dashboard(desk, own, proposals)


def escalate(desk: Desk, own: Sequence[Issue]) -> None:
    with desk.item("What needs a decision"):
        Escalations(desk, own).publish(conditions(desk.saved, desk.may_name))


def _file_findings(desk: Desk, own: Sequence[Issue]) -> None:
    saved = desk.saved
    was_read = saved.is_whole and saved.report and saved.report.sources.get(Source.WATCHER) is Health.OK
    filing = Filing(
        findings=saved.findings,
        may_file=desk.may_name,
        wholly_read=frozenset(desk.config.watchers if was_read else ()),
        beat=saved.beat,
        most=desk.config.publish.max_issues,
    )
    synced = sync(GitHubIssues(own, desk.outbox), filing)
    for fault in dict.fromkeys(synced.faults):
        _alert(desk, fault)
    if synced.waiting:
        waiting = counted(synced.waiting, "finding waits", "findings wait")
        desk.publication.note("issues_wait", f"{waiting} for a later beat, by `publish.max_issues`.")


def _alert(desk: Desk, cause: str) -> None:
    desk.publication.warn(
        TRACKER_DOWN, f"Health alert: issues cannot be kept up to date. {cause} Nothing is lost."
    )


def _update_dashboard(desk: Desk, own: Sequence[Issue], proposals: Sequence[Proposal]) -> None:
    findings = desk.saved.findings.values()
    shown = list(filter(desk.may_name, findings))
    withheld = sum(
        not desk.may_name(it) and it.status not in (Status.RESOLVED, Status.SKIPPED) for it in findings
    )
    body = dashboard(shown, withheld, proposals, desk.saved.report, desk.form_url)
    boards = [issue for issue in own if marker_in(issue.body, DashboardMarker)]
    if board := next((issue for issue in boards if issue.state == "open"), None):
        desk.outbox.amend(board, body)
    elif boards:
        text = f"The dashboard, issue {boards[-1].number}, was closed. Reopen it to have it kept up to date."
        desk.publication.note("dashboard_closed", text)
    else:
        desk.outbox.open_issue(DASHBOARD_TITLE, body)
