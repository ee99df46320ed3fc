"""The entry point of publishing. It runs no project code, needs no model key, and saves no state."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from servo_heartbeat.config.environment import Environment, GitHubAccess, read_environment
from servo_heartbeat.config.load import load_config, load_contacts
from servo_heartbeat.config.settings import Config
from servo_heartbeat.errors import Reason, Refusal, as_refusal
from servo_heartbeat.findings import SourceHealth, SourceKind
from servo_heartbeat.github.access import HOW_TO_NAME_THE_REPOSITORY, find_access
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.models import Issue
from servo_heartbeat.github.pulls import Identity, OwnPullRequest
from servo_heartbeat.inbox.folder import TRIAGE, TriageFolder
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.publish.branches import BranchPusher
from servo_heartbeat.publish.conditions import find_conditions
from servo_heartbeat.publish.context import PublishContext, SavedResults
from servo_heartbeat.publish.dashboard import update_dashboard
from servo_heartbeat.publish.escalation import escalate
from servo_heartbeat.publish.github_tracker import ISSUES_ARE_OFF, GitHubTracker, list_own_issues
from servo_heartbeat.publish.pull_requests import PullRequestPublisher
from servo_heartbeat.publish.replies import publish_replies
from servo_heartbeat.publish.trackers import SyncRequest, sync_tracker
from servo_heartbeat.publish.writer import GitHubWriter, PublishResult
from servo_heartbeat.render.words import plural
from servo_heartbeat.system.secrets import Secrets
from servo_heartbeat.system.signals import Interrupted

log = logging.getLogger(__name__)


def run_publish(target: Path, secrets: Secrets, *, dry_run: bool, **variables: str) -> PublishResult:
    """Publish the target's saved results. This never raises: any error is in the result."""
    result = PublishResult(dry_run=dry_run)
    try:
        _publish(target, read_environment(secrets, **variables), result)
    except (Exception, Interrupted) as error:  # noqa: BLE001
        result.refuse(as_refusal(error))
    return result


def _publish(target: Path, environment: Environment, result: PublishResult) -> None:
    """Publish, and fill in `result` on the way, so that it lists the earlier writes even after a refusal."""
    folder = TriageFolder(target, environment.secrets)
    try:
        config = load_config(folder.target, {}, environment)
        saved = SavedResults.read(folder)
    except Refusal as refusal:
        result.refuse(refusal)
        _escalate_refused_beat(folder, environment, result)
        return
    context = _create_context(saved, config, environment, result)
    if reason := _reason_to_publish_nothing(saved):
        context.notices.add(NoticeCode.NOTHING_TO_PUBLISH, f"Nothing was published, because {reason}.")
        return
    if saved.damage:
        context.notices.add(NoticeCode.INBOX_DAMAGED, saved.damage)
    _check_token(context)
    log.info("Publishing to %s", context.access.repository)
    open_pulls = _publish_pull_requests(context)
    if open_pulls is not None:
        open_pulls = publish_replies(context, open_pulls)
    _publish_issues(context, open_pulls)


def _escalate_refused_beat(folder: TriageFolder, environment: Environment, result: PublishResult) -> None:
    """Tell the owner that the beat was refused, even though the config or the inbox cannot be loaded.

    What stops publishing has usually stopped the beat too, and nobody would notice otherwise.
    """
    saved = SavedResults.read_report_only(folder)
    if saved.report and saved.report.exit_code and not _reason_to_publish_nothing(saved):
        context = _create_context(saved, load_contacts(folder.target), environment, result)
        with context.report_failure_and_continue("tell the owner that the beat was refused"):
            escalate(context, list_own_issues(context.github, context.identity))


def _create_context(
    saved: SavedResults, config: Config, environment: Environment, result: PublishResult
) -> PublishContext:
    access = _require_access(saved.folder.target, environment)
    result.repository = access.repository
    github = GitHub(access)
    identity = Identity(github, config.publish.identity)
    writer = GitHubWriter(github, identity, environment.secrets, result)
    return PublishContext(saved, config, environment, access, github, identity, writer, result)


def _require_access(target: Path, environment: Environment) -> GitHubAccess:
    access = find_access(target, environment)
    if access is None:
        message = "the target has no `origin` remote on GitHub to publish to"
        raise Refusal(Reason.INVALID_INPUT, message, HOW_TO_NAME_THE_REPOSITORY)
    if not access.token:
        hint = "Set GITHUB_TOKEN to a token that may write to the repository, or run `gh auth login`."
        raise Refusal(Reason.INVALID_INPUT, "there is no token to publish with", hint)
    return access


def _reason_to_publish_nothing(saved: SavedResults) -> str | None:
    if saved.report is None and not saved.findings:
        return f"{TRIAGE} holds no results. Run a beat first, or download its artifact there"
    if saved.has_notice(NoticeCode.ONLY_TRIAGES):
        return "the beat ran without its saved state. See the beat's notices for the cause"
    if saved.has_notice(NoticeCode.BASE_BEHIND):
        return "the beat ran on an out-of-date commit. Start a new run"
    return None


def _check_token(context: PublishContext) -> None:
    """Refuse a token that cannot read the repository, and warn if beats would not recognise its login."""
    try:
        context.github.repository()
        is_known_to_beats = context.identity.is_known_to_beats
    except GitHubError as error:
        message = f"{context.access.repository} cannot be read"
        raise Refusal(Reason.INVALID_INPUT, message, str(error)) from error
    if context.environment.runner and not is_known_to_beats:
        context.notices.add(
            NoticeCode.IDENTITY_UNKNOWN,
            "Beats will not recognise this token's pull requests as heartbeat's own. "
            f'Set `identity: "{context.identity.login}"` under `publish:` in the config.',
        )


def _publish_pull_requests(context: PublishContext) -> list[OwnPullRequest] | None:
    """Publish the pull requests. Return those that are now open, or None if they could not be read."""
    if not context.config.publish.pull_requests:
        return []
    with (
        context.report_failure_and_continue("publish any pull request"),
        TemporaryDirectory(prefix="heartbeat-publish-") as scratch,
    ):
        return PullRequestPublisher(context, BranchPusher(context, Path(scratch))).publish()
    return None


def _publish_issues(context: PublishContext, open_pulls: Sequence[OwnPullRequest] | None) -> None:
    """Publish the messages to the owner, the watchers' findings and the dashboard.

    `open_pulls` is None if the pull requests could not be read.
    """
    settings = context.config.publish
    if not context.github.repository().has_issues:
        if settings.issues or settings.dashboard or find_conditions(context.saved, context.may_disclose):
            _warn_tracker_down(context, ISSUES_ARE_OFF)
        return
    try:
        own_issues = list_own_issues(context.github, context.identity)
    except GitHubError as error:
        _warn_tracker_down(context, str(error))
        return
    escalate(context, own_issues)
    if settings.issues:
        _file_findings(context, own_issues)
    if settings.dashboard and open_pulls is not None:
        with context.report_failure_and_continue("update the dashboard"):
            update_dashboard(context, own_issues, open_pulls)


def _file_findings(context: PublishContext, own_issues: Sequence[Issue]) -> None:
    saved = context.saved
    watcher_health = saved.report.sources.get(SourceKind.WATCHER) if saved.report else None
    is_scan_complete = saved.is_complete and watcher_health is SourceHealth.OK
    request = SyncRequest(
        findings=saved.findings,
        may_file=context.may_disclose,
        complete_watchers=frozenset(context.config.watchers if is_scan_complete else ()),
        beat_time=saved.beat_time,
        max_opened=context.config.publish.max_issues,
    )
    synced = sync_tracker(GitHubTracker(own_issues, context.writer), request)
    for fault in synced.faults:
        _warn_tracker_down(context, fault)
    if synced.waiting:
        waiting = plural(synced.waiting, "finding waits", "findings wait")
        text = f"{waiting} to be filed by a later beat, because `publish.max_issues` is reached."
        context.notices.add(NoticeCode.ISSUES_WAIT, text)


def _warn_tracker_down(context: PublishContext, cause: str) -> None:
    text = f"GitHub's issues cannot be kept up to date. {cause} Nothing is lost: a later run catches up."
    context.notices.add(NoticeCode.TRACKER_DOWN, text)
