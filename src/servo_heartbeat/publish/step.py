"""One pass of publishing. It runs nothing of the repository's, needs no model key, and saves no state."""

import logging
from pathlib import Path

from servo_heartbeat.config.load import load_config
from servo_heartbeat.github.access import find_access
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.identity import Identity
from servo_heartbeat.github.outbox import Outbox
from servo_heartbeat.inbox.folder import REPORT, TRIAGE, TriageFolder
from servo_heartbeat.publish.contacts import salvage_contacts
from servo_heartbeat.publish.desk import Desk
from servo_heartbeat.publish.issues import escalate, publish_issues
from servo_heartbeat.publish.pull_requests import PullRequests
from servo_heartbeat.publish.saved import Saved, read_saved
from servo_heartbeat.records.findings import Proposal
from servo_heartbeat.records.publication import Publication
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.records.report import Report
from servo_heartbeat.records.settings import Config, Environment, GitHubAccess
from servo_heartbeat.trackers.github_issues import own_issues

log = logging.getLogger(__name__)


def publish(target: Path, environment: Environment, publication: Publication) -> None:
    """Fills in `publication` as it goes, so that a refusal still tells of all that came before it."""
    folder = TriageFolder(target, environment.secrets)
    try:
        config, saved = load_config(folder.target, {}, environment), read_saved(folder)
    except Refusal as refusal:
        publication.refuse(refusal)
        _tell_of_refusal(folder, environment, publication)
        return
    desk = _desk(saved, config, environment, publication)
    if why := _why_nothing(desk.saved):
        publication.warn("nothing_to_publish", f"Nothing is published: {why}.")
        return
    if desk.saved.damage:
        publication.warn("inbox_damaged", desk.saved.damage)
    _check_token(desk)
    log.info("Publishing to %s", desk.access.repository)
    publish_issues(desk, _publish_pull_requests(desk))


def _tell_of_refusal(folder: TriageFolder, environment: Environment, publication: Publication) -> None:
    """What stops this pass has most likely stopped the beat, and the owner must hear of that all the same."""
    saved = Saved(folder, {}, folder.load(REPORT, Report), None)
    if saved.report and saved.report.exit_code and not _why_nothing(saved):
        desk = _desk(saved, salvage_contacts(folder.target), environment, publication)
        with desk.item("The beat's refusal"):
            escalate(desk, own_issues(desk.github, desk.identity))


def _desk(saved: Saved, config: Config, environment: Environment, publication: Publication) -> Desk:
    access = _access(saved.folder.target, environment)
    publication.repository, github = access.repository, GitHub(access)
    identity = Identity(github, config.publish.identity)
    outbox = Outbox(access, identity, environment.secrets, publication)
    return Desk(saved, config, environment, access, github, identity, outbox, publication)


def _access(target: Path, environment: Environment) -> GitHubAccess:
    access = find_access(target, environment)
    if access is None:
        what = "the target has no `origin` remote on GitHub to publish to"
        raise Refusal(Reason.INVALID_INPUT, what, "Add one, or set GITHUB_REPOSITORY to owner/name.")
    if not access.token:
        mend = "Set GITHUB_TOKEN to one that may write to the repository, or run `gh auth login`."
        raise Refusal(Reason.INVALID_INPUT, "there is no token to publish with", mend)
    return access


def _why_nothing(saved: Saved) -> str | None:
    if saved.report is None and not saved.findings:
        return f"{TRIAGE} holds no results. Run a beat first, or download its artifact there"
    if saved.has_notice("only_triages"):
        return "the beat only triaged, without the saved state"
    return None


def _check_token(desk: Desk) -> None:
    try:
        desk.github.repository()
        is_known = desk.identity.is_known_to_beats
    except GitHubError as error:
        raise Refusal(Reason.INVALID_INPUT, f"{desk.access.repository} cannot be read", str(error)) from error
    if desk.environment.runner and not is_known:
        mend = f'Set `identity: "{desk.identity.login}"` under `publish:` in the config.'
        desk.publication.warn(
            "identity_unknown", f"Beats will not know these pull requests as their own. {mend}"
        )


def _publish_pull_requests(desk: Desk) -> list[Proposal] | None:
    """Those that are open afterwards."""
    if not desk.config.publish.pull_requests:
        return []
    with desk.item("Any pull request"):
        pull_requests = PullRequests(desk)
        pull_requests.publish()
        return list(pull_requests.open.values())
    return None
