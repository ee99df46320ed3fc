"""Lists the bots' red pull requests as findings. A beat in which none has changed makes two requests.

One request lists the open pull requests, and those that have changed are read in full. The other request
reads one list of checks again, because a check can end or be re-run without changing its pull request.
"""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct, field

from servo_heartbeat.findings import (
    Evidence,
    Finding,
    Observation,
    SourceHealth,
    SourceKind,
    SourceResult,
    Status,
    digest,
)
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.models import PullRequest
from servo_heartbeat.github.transport import QuotaShare
from servo_heartbeat.proof.oracle import ORACLE
from servo_heartbeat.sources.ci_checks import check_run_results, status_results
from servo_heartbeat.sources.ci_logs import shortlist
from servo_heartbeat.sources.issue_sync import CURSOR_FILE, IssueCursor
from servo_heartbeat.sources.pull_ci import newest_runs
from servo_heartbeat.sources.source import SourceContext
from servo_heartbeat.sources.update_pulls import (
    BOTS,
    UpdateReason,
    is_open_update,
    read_update,
    why_not_repaired,
)
from servo_heartbeat.system.files import read_plain_file

_SAVED_FILE = "updates.json"
_MAX_TEXT_LENGTH = 200
_MAX_ORACLE_BYTES = 2**20
# It takes a fetch or a run of the oracle to find these, so they are kept while `trust_basis` is the same.
_LASTING_REASONS = (
    UpdateReason.CONFLICTS,
    UpdateReason.NOT_REPRODUCED,
    UpdateReason.NEEDS_LOGINS,
    UpdateReason.CHANGES_OTHER_FILES,
)


class _Checks(Struct, frozen=True):
    """The checks in one of GitHub's lists that have passed or failed on a commit."""

    passed: dict[str, bool] = field(default_factory=dict)  # by name
    run_id: int | None = None  # of a workflow run that failed


class _KnownPull(Struct):
    """What was read about one pull request."""

    fingerprint: str
    checks: list[_Checks]  # one for each of `_READERS`
    turns: int = 0  # how many times one of those was read again
    reason: UpdateReason | None = None  # This and the next are read once it is red.
    versions: str | None = None

    @property
    def failures(self) -> list[str]:
        return sorted(name for each in self.checks for name, passed in each.passed.items() if not passed)

    def have_passed(self, names: Sequence[str]) -> bool:
        return all(any(each.passed.get(name) for each in self.checks) for name in names)


def update_id(number: int | None) -> str:
    return digest(SourceKind.UPDATE, number)


def read_updates(context: SourceContext) -> SourceResult | None:
    """Return the red updates, or None if there is nothing to report and no reason to ask GitHub."""
    if context.github is None:
        return None
    findings, config = context.inbox.findings, context.config
    own = {key: finding for key, finding in findings.items() if finding.source is SourceKind.UPDATE}
    # The list of issues has the pull requests too, so this much is known without a request.
    cursor = context.inbox.folder.load(CURSOR_FILE, IssueCursor) or IssueCursor()
    is_labelled = any(config.issues.label.casefold() in labels for labels in cursor.bot_pull_labels.values())
    is_in_doubt = not cursor.is_complete and any(each.status is not Status.RESOLVED for each in own.values())
    if not (config.dependency_updates or is_labelled or is_in_doubt):
        return SourceResult(SourceKind.UPDATE) if own else None
    github = context.github.limited(QuotaShare.UPDATES)
    try:
        default_branch = github.repository().default_branch
        listed, is_complete = github.recent_pull_requests("open")
    except GitHubError as error:
        return SourceResult(SourceKind.UPDATE, health=SourceHealth.SKIPPED, cause=str(error))
    pulls = [
        pull
        for pull in listed
        if is_open_update(pull, default_branch)
        and (config.dependency_updates or pull.has_label(config.issues.label))
    ]
    observations, cause = _UpdateReader(github, context).read(pulls)
    # An update that an incomplete list lacks may still be open, unless the list of issues rules that out.
    unlisted = {finding.evidence.issue_number for finding in own.values()} - {pull.number for pull in listed}
    may_be_open = (number for number in unlisted if number in cursor.open or not cursor.is_complete)
    undecided = frozenset(() if is_complete else map(update_id, may_be_open))
    health = SourceHealth.PARTIAL if cause else SourceHealth.OK
    return SourceResult(SourceKind.UPDATE, observations, health, cause, undecided)


class _UpdateReader:
    """Reads the checks of the open updates, and saves them for the next beat."""

    def __init__(self, github: GitHub, context: SourceContext) -> None:
        self._github, self._config, self._inbox = github, context.config, context.inbox
        self._known = self._inbox.folder.load(_SAVED_FILE, dict[int, _KnownPull]) or {}

    def read(self, pulls: Sequence[PullRequest]) -> tuple[tuple[Observation, ...], str | None]:
        """Return the observations, and why any are missing. The next beat goes on from there."""
        fingerprints = {pull.number: self._fingerprint(pull) for pull in pulls}
        self._known = {
            number: known
            for number, known in self._known.items()
            if known.fingerprint == fingerprints.get(number)
        }
        observations, cause = [], None
        try:
            self._read_one_list_again([pull for pull in pulls if pull.number in self._known])
            for pull in pulls:
                if pull.number not in self._known:
                    checks = _all_checks(self._github, pull.head.sha)
                    turns = min((each.turns for each in self._known.values()), default=0)
                    self._known[pull.number] = _KnownPull(fingerprints[pull.number], checks, turns)
                if observation := self._observe(pull, self._known[pull.number]):
                    observations.append(observation)
        except GitHubError as error:
            cause = str(error)
        self._inbox.folder.save(_SAVED_FILE, self._known)
        return tuple(observations), cause

    def _fingerprint(self, pull: PullRequest) -> str:
        """Return a digest that changes with the pull request, and with its red runs in the CI source."""
        listed = (each.evidence for each in self._inbox.findings.values() if each.source is SourceKind.CI)
        runs = sorted(f"{run.run_id}/{run.run_attempt}" for run in listed if run.branch == pull.head.ref)
        settings = (self._config.dependency_updates, self._config.issues.label)
        return digest(pull.head.sha, pull.updated_at, *settings, *runs)

    def _read_one_list_again(self, unchanged: Sequence[PullRequest]) -> None:
        """Read one list of checks of one pull request. They all take turns."""
        if pull := min(unchanged, key=lambda pull: self._known[pull.number].turns, default=None):
            known = self._known[pull.number]
            index = known.turns % len(_READERS)
            known.turns += 1
            known.checks[index] = _READERS[index](self._github, pull.head.sha)

    def _observe(self, pull: PullRequest, known: _KnownPull) -> Observation | None:
        """Return the pull request as a finding. It outlasts a rebase, until its failed checks pass."""
        finding = self._inbox.findings.get(update_id(pull.number))
        earlier = finding.evidence.failures if finding and finding.status is not Status.RESOLVED else ()
        if not known.failures and known.have_passed(earlier):
            return None
        if known.failures and known.reason in (None, UpdateReason.HAS_MOVED):
            update = read_update(self._github, pull)
            known.reason = why_not_repaired(self._github, update, self._config) or UpdateReason.RED
            known.versions = update.versions
        basis = self._basis(pull, finding)
        reason: str = known.reason if known.failures and known.reason else UpdateReason.NOT_RED
        is_unchanged = finding is not None and finding.evidence.trust_basis == basis
        if finding and is_unchanged and finding.actionable_reason in _LASTING_REASONS:
            reason = finding.actionable_reason
        bot = BOTS[pull.user.login if pull.user else ""]
        return Observation(
            finding_id=update_id(pull.number),
            title=pull.title[:_MAX_TEXT_LENGTH],
            detail=f"CI is red on {bot}'s pull request {pull.number}",
            evidence=Evidence(
                url=pull.html_url,
                issue_number=pull.number,
                start_commit=pull.head.sha,
                run_id=known.checks[0].run_id,
                failures=shortlist(known.failures) or earlier,
                trust_basis=basis,
            ),
            actionable=reason == UpdateReason.RED,
            actionable_reason=reason,
            priority=1 if reason == UpdateReason.RED else 0,
            evidence_digest=known.versions,
        )

    def _basis(self, pull: PullRequest, finding: Finding | None) -> str:
        """Return a digest of what could change the result of trying the update. `reopen` changes it too."""
        oracle = read_plain_file(self._inbox.folder.target / ORACLE, _MAX_ORACLE_BYTES)
        config = self._config
        settings = (config.setup, config.setup_env, finding and finding.decided_at, *config.network_in_digest)
        return digest(pull.head.sha, oracle, *settings)


def _all_checks(github: GitHub, head: str) -> list[_Checks]:
    """Return the result of each of `_READERS`. If a workflow is red, other systems add nothing."""
    workflows = _workflow_checks(github, head)
    is_red = workflows.run_id is not None
    return [workflows, *(_Checks() if is_red else read(github, head) for read in _READERS[1:])]


def _workflow_checks(github: GitHub, head: str) -> _Checks:
    newest = newest_runs(github, head)
    failed = [run for run in newest if run.has_failed]
    passed = {run.workflow_path[:_MAX_TEXT_LENGTH]: not run.has_failed for run in [*newest, *failed]}
    return _Checks(passed, failed[0].id if failed else None)


def _other_checks(read: Callable[[GitHub, str], dict[str, bool]], github: GitHub, head: str) -> _Checks:
    try:
        return _Checks(read(github, head))
    except GitHubError as error:
        if error.is_lasting:  # The permissions for other CI systems are optional.
            return _Checks()
        raise


_READERS: tuple[Callable[[GitHub, str], _Checks], ...] = (
    _workflow_checks,
    partial(_other_checks, check_run_results),
    partial(_other_checks, status_results),
)
