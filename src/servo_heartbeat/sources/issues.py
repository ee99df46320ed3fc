"""Open issues as a source. Discovery estimates trust cheaply, and it is confirmed before an agent runs."""

from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.config.environment import GitHubAccess
from servo_heartbeat.config.settings import IssueSettings, settings_text
from servo_heartbeat.findings import (
    Evidence,
    Finding,
    Observation,
    SourceHealth,
    SourceKind,
    SourceResult,
    digest,
)
from servo_heartbeat.github.access import NOT_ON_GITHUB
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.markers import DashboardMarker, Marker, read_marker
from servo_heartbeat.github.models import Issue
from servo_heartbeat.github.pulls import Identity
from servo_heartbeat.github.transport import QuotaShare
from servo_heartbeat.github.writers import WRITER_ASSOCIATIONS
from servo_heartbeat.inbox.lifecycle import put_on_hold
from servo_heartbeat.notices import Notice, NoticeCode, NoticeLevel
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.render.issue_form import summarise_issue
from servo_heartbeat.skills.topic import Topic
from servo_heartbeat.sources.issue_sync import (
    IssueCursor,
    IssueSync,
    UncheckedAuthor,
    load_cursor,
    save_cursor,
)
from servo_heartbeat.sources.issue_triage import HAS_PULL_REQUEST, fixed_issues, is_bug, why_left_alone
from servo_heartbeat.sources.issue_trust import (
    CLOSED,
    DELETED,
    LABEL_MISSING,
    LABEL_UNCONFIRMED,
    OPEN,
    TRANSFERRED,
    UNTRUSTED,
    Confirmed,
    Denied,
    confirm_issue,
    issue_text_digest,
)
from servo_heartbeat.sources.source import AgentContext, Candidate, NoAgent, Source, SourceContext
from servo_heartbeat.system.git import Patch

MAX_AUTHOR_CHECKS = 5
_MAX_TITLE_LENGTH = 256
_MAX_DETAIL_LENGTH = 300
_CRITICAL_PRIORITY = 3
_BUG_PRIORITY = 2
# These reasons take extra requests to find out, so they are kept until the issue changes.
_CACHED_REASONS = (OPEN, UNTRUSTED, LABEL_UNCONFIRMED, CLOSED, TRANSFERRED, DELETED, HAS_PULL_REQUEST)


class IssuePolicy(Struct, frozen=True):
    """The settings that decide whether an issue is actionable, and its priority."""

    settings: IssueSettings
    critical_labels: frozenset[str]
    publisher: str | None = None

    @classmethod
    def of(cls, context: SourceContext) -> "IssuePolicy":
        return cls(
            context.config.issues, context.environment.critical_labels, context.config.publish.identity
        )

    def digest_at(self, access: GitHubAccess) -> str:
        """Return a digest of this policy and the repository. A saved cursor is valid only for the same."""
        labels = sorted(self.critical_labels)
        return digest(
            access.api_url, access.repository, settings_text(self.settings), self.publisher, *labels
        )


class IssueSource(Source):
    """Each open issue is a finding. It is actionable if someone with write access wrote or labelled it."""

    kind = SourceKind.ISSUE
    label = "Issues"
    task = """\
Resolve the issue below. The project's check, ./oracle.sh, passes today.
Your patch is accepted only if it adds a test that fails without the rest of the patch, and ./oracle.sh
passes in a clean checkout that has the complete patch. Put tests where the project keeps its own."""

    _can_ask_github = True  # After one failure, the other issues wait for the next beat too.

    def __init__(self, context: SourceContext) -> None:
        super().__init__(context)
        self._texts: dict[str, str] = {}  # of the issues that this beat has confirmed, by finding id

    def read(self) -> Iterator[SourceResult]:
        inbox, github = self.context.inbox, self.context.github
        if github is None:
            yield SourceResult(self.kind, health=SourceHealth.SKIPPED, cause=NOT_ON_GITHUB)
            return
        policy = IssuePolicy.of(self.context)
        policy_digest = policy.digest_at(github.access)
        cursor = load_cursor(inbox, policy_digest)
        yield read_issues(github, policy, inbox.findings, cursor, github.has_spare_request)
        save_cursor(cursor, inbox, policy_digest)

    def agent_context(self, candidate: Candidate) -> AgentContext | NoAgent:
        """Confirm that the issue can be trusted as it is now, and return its text."""
        context, finding = self.context, candidate.lead
        answer = self._confirm(finding) if self._can_ask_github else None
        if answer is None:
            return NoAgent.POSTPONED
        if isinstance(answer, Denied):
            context.inbox.put(put_on_hold(finding, answer.reason))
            text = f"{finding.finding_id} was not attempted. {answer.explanation}"
            context.notices.append(Notice(NoticeLevel.NOTICE, answer.reason, text))
            return NoAgent.DENIED
        as_confirmed = replace(finding, evidence_digest=answer.evidence_digest)
        return AgentContext(Candidate((as_confirmed,)), answer.blocks, Topic(self.problem(candidate)))

    def verify(self, candidate: Candidate, patch: Patch, base: BaseCommit) -> Verification:
        """Accept a patch that keeps the oracle green, and adds a test that fails without the fix."""
        return base.verifier.verify(
            patch, base.verdict, needs_new_tests=True, problem=self.problem(candidate)
        )

    def read_problem(self, candidate: Candidate) -> bool:
        return self._can_ask_github and self._confirm(candidate.lead) is not None

    def problem(self, candidate: Candidate) -> str:
        lead = candidate.lead
        return self._texts.get(lead.finding_id, f"{lead.title}\n{lead.detail}")

    @classmethod
    def commit_subject(cls, lead: Finding) -> str:
        return f"Address issue {lead.evidence.issue_number}"

    def _confirm(self, finding: Finding) -> Confirmed | Denied | None:
        """Return GitHub's answer, or None with a warning if it cannot be asked."""
        try:
            if self.context.github is None:
                raise GitHubError(NOT_ON_GITHUB)
            answer = confirm_issue(self.context.github, finding, self.context.config.issues)
        except GitHubError as error:
            text = f"Issues wait, because their authors' permissions are unknown. {error}"
            self.context.notices.add(NoticeCode.TRUST_UNCONFIRMED, text)
            self._can_ask_github = False
            return None
        if isinstance(answer, Confirmed):
            self._texts[finding.finding_id] = "\n".join(block.text for block in answer.blocks)
        return answer


def read_issues(
    github: GitHub,
    policy: IssuePolicy,
    known: Mapping[str, Finding],
    cursor: IssueCursor,
    can_spare_request: Callable[[], bool],
) -> SourceResult:
    """Read the issues and update the cursor. An open issue that is not listed again keeps its finding."""
    github = github.limited(QuotaShare.ISSUES)
    if not _has_issues(github):
        cursor.require_full_scan()
        return SourceResult(SourceKind.ISSUE)
    classifier = _Classifier(github, policy, known, cursor)
    try:
        IssueSync(github, cursor, classifier.add).run(can_spare_request)
    except GitHubError as error:
        cursor.own_pulls = None
        classifier.apply_pull_requests()
        health = SourceHealth.PARTIAL if classifier.listed else SourceHealth.SKIPPED
        return SourceResult(SourceKind.ISSUE, tuple(classifier.observations.values()), health, str(error))
    classifier.check_waiting_authors()
    classifier.apply_pull_requests()
    observations = tuple(
        observation for number, observation in classifier.observations.items() if number in cursor.open
    )
    unlisted = frozenset(digest("issue", number) for number in cursor.open.keys() - classifier.listed)
    return SourceResult(SourceKind.ISSUE, observations, undecided=unlisted)


class _Classifier:
    """Turns each listed issue into an observation, and decides whether it is actionable."""

    def __init__(
        self, github: GitHub, policy: IssuePolicy, known: Mapping[str, Finding], cursor: IssueCursor
    ) -> None:
        self._repository = github.name
        self._policy = policy
        self._known = known
        self._cursor = cursor
        self._authors = _AuthorChecks(github)
        self._identity = Identity(github, policy.publisher)
        self.listed: set[int] = set()
        self.observations: dict[int, Observation] = {}

    def add(self, issue: Issue) -> None:
        self.listed.add(issue.number)
        cursor = self._cursor
        cursor.forget_details(issue.number)
        is_pull_request = issue.pull_request is not None
        if is_pull_request and cursor.has_changed(issue) and self._may_be_own_pull_request(issue):
            cursor.own_pulls = None
        if issue.state != "open":
            return
        if is_pull_request:
            if numbers := fixed_issues(issue, self._repository):
                cursor.fixes[issue.number] = numbers
        elif _is_own_issue(issue, self._identity):
            cursor.own_issues.add(issue.number)
            if read_marker(issue.body, DashboardMarker):
                cursor.dashboard = issue.number
        else:
            if self._policy.settings.label.casefold() in issue.label_names:
                cursor.labelled.add(issue.number)
            finding_id = digest("issue", issue.number)
            reason, basis = self._classify(issue, self._known.get(finding_id))
            self.observations[issue.number] = _observation_of(
                finding_id, issue, reason, basis, self._policy.critical_labels
            )

    def apply_pull_requests(self) -> None:
        """Hold back each issue while someone's pull request for it is open.

        That pull request does not change the issue, so this also covers issues that were not listed.
        """
        cursor = self._cursor
        taken = {number for numbers in cursor.fixes.values() for number in numbers}
        held = (each for each in self._known.values() if each.actionable_reason == HAS_PULL_REQUEST)
        numbers = (taken | {each.evidence.issue_number or 0 for each in held}) & cursor.open.keys()
        # Whether a label overrides the pull request depends on who added it, which `confirm_issue` checks.
        for number in numbers - (taken & cursor.labelled):
            known = self._known.get(digest("issue", number))
            seen = self.observations.get(number) or (_as_observation(known) if known else None)
            reason, opposite = (HAS_PULL_REQUEST, OPEN) if number in taken else (OPEN, HAS_PULL_REQUEST)
            if seen and seen.actionable_reason == opposite:
                self.observations[number] = replace(seen, actionable=reason == OPEN, actionable_reason=reason)

    def check_waiting_authors(self) -> None:
        """Check the authors that earlier beats had no request left for."""
        for number, waiting in list(self._cursor.unchecked.items()):
            is_writer = self._authors.can_write(waiting.login)
            if is_writer is not None and (known := self._known.get(digest("issue", number))):
                self.observations[number] = _with_checked_author(known, waiting, is_writer)
                del self._cursor.unchecked[number]

    def _may_be_own_pull_request(self, pull: Issue) -> bool:
        return (
            any(own_pull.number == pull.number for own_pull in self._cursor.own_pulls or ())
            or read_marker(pull.body, Marker) is not None
            or (pull.user is not None and self._identity.is_named(pull.user.login))
        )

    def _classify(self, issue: Issue, known: Finding | None) -> tuple[str, str | None]:
        """Return the `actionable_reason`, and the trust basis for which it stays valid, if any."""
        settings = self._policy.settings
        if reason := why_left_alone(issue, settings.label):
            return reason, None
        basis = _trust_basis(issue, settings)
        if known and known.evidence.trust_basis == basis and known.actionable_reason in _CACHED_REASONS:
            return known.actionable_reason, basis
        if settings.label.casefold() in issue.label_names:
            return OPEN, basis
        if issue.author_association in WRITER_ASSOCIATIONS:
            return LABEL_MISSING if settings.require_label else OPEN, basis
        if issue.author_association != "CONTRIBUTOR" or issue.user is None or settings.require_label:
            return UNTRUSTED, None
        is_writer = self._authors.can_write(issue.user.login)
        if is_writer is None:
            self._cursor.unchecked[issue.number] = UncheckedAuthor(issue.user.login, basis, is_bug(issue))
            return UNTRUSTED, None
        return OPEN if is_writer else UNTRUSTED, basis


class _AuthorChecks:
    """Checks a few authors' permissions each beat: private organisation members show as CONTRIBUTOR."""

    def __init__(self, github: GitHub) -> None:
        self._github = github
        self._answers: dict[str, bool] = {}
        self._left = MAX_AUTHOR_CHECKS if github.has_token else 0

    def can_write(self, login: str) -> bool | None:
        """Return whether the user has write access, or None if the check has to wait for a later beat."""
        if login not in self._answers and self._left:
            self._left -= 1
            try:
                self._answers[login] = self._github.can_write(login)
            except GitHubError:
                self._left = 0
        return self._answers.get(login)


def _has_issues(github: GitHub) -> bool:
    try:
        return github.repository().has_issues
    except GitHubError:
        return True  # The list of issues will show it, or fail with a cause of its own.


def _is_own_issue(issue: Issue, identity: Identity) -> bool:
    """Return whether heartbeat opened this issue.

    A marker from any writer counts, because the config may not name the account that published it.
    """
    if read_marker(issue.body, Marker) is None:
        return False
    return issue.author_association in WRITER_ASSOCIATIONS or identity.is_own(issue.user)


def _trust_basis(issue: Issue, settings: IssueSettings) -> str:
    """Return a digest of all that trust depends on. `updated_at` alone misses edits within a second."""
    facts = (issue.updated_at, issue.author_association, issue_text_digest(issue), *sorted(issue.label_names))
    return digest(settings.label, settings.require_label, *facts)


def _observation_of(
    finding_id: str, issue: Issue, reason: str, basis: str | None, critical_labels: frozenset[str]
) -> Observation:
    priority = _usual_priority(is_bug(issue)) if reason in (OPEN, HAS_PULL_REQUEST) else 0
    return Observation(
        finding_id=finding_id,
        title=issue.title[:_MAX_TITLE_LENGTH],
        detail=summarise_issue(issue.body or "", _MAX_DETAIL_LENGTH),
        evidence=Evidence(issue_number=issue.number, url=issue.html_url, trust_basis=basis),
        actionable=reason == OPEN,
        actionable_reason=reason,
        priority=_CRITICAL_PRIORITY if issue.label_names & critical_labels else priority,
        evidence_digest=issue_text_digest(issue),
    )


def _as_observation(known: Finding) -> Observation:
    return Observation(
        finding_id=known.finding_id,
        title=known.title,
        detail=known.detail,
        evidence=known.evidence,
        actionable=known.actionable,
        actionable_reason=known.actionable_reason,
        priority=known.priority,
    )


def _with_checked_author(known: Finding, author: UncheckedAuthor, is_writer: bool) -> Observation:
    """Return a known finding as an observation, now that its author's permission has been checked."""
    return replace(
        _as_observation(known),
        evidence=replace(known.evidence, trust_basis=author.trust_basis),
        actionable=is_writer,
        actionable_reason=OPEN if is_writer else UNTRUSTED,
        priority=max(known.priority, _usual_priority(author.is_bug) if is_writer else 0),
    )


def _usual_priority(is_for_bug: bool) -> int:
    return _BUG_PRIORITY if is_for_bug else 1
