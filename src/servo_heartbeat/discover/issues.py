"""Open issues as a source. Trust is only guessed here, cheaply; dispatch confirms it before it pays."""

from collections.abc import Mapping

from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.confirmation import (
    CLOSED,
    DELETED,
    LABEL_MISSING,
    LABEL_UNCONFIRMED,
    OPEN,
    TRANSFERRED,
    UNTRUSTED,
    dismissal_of,
    text_digest,
)
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.identity import Identity
from servo_heartbeat.github.replies import Issue
from servo_heartbeat.github.trust import WRITER_ASSOCIATIONS
from servo_heartbeat.records.findings import (
    Evidence,
    Finding,
    Health,
    Reading,
    Sighting,
    Source,
    digest,
)
from servo_heartbeat.records.markers import Marker, marker_in
from servo_heartbeat.records.settings import IssueSettings

MAX_AUTHOR_CHECKS = 5
_MAX_TITLE = 256
_MAX_DETAIL = 300
# What only a request about one issue can tell, and is therefore remembered.
_LEARNED = (OPEN, UNTRUSTED, LABEL_UNCONFIRMED, CLOSED, TRANSFERRED, DELETED)


def read_issues(
    github: GitHub,
    settings: IssueSettings,
    critical_labels: frozenset[str],
    known: Mapping[str, Finding],
    publisher: str | None = None,
) -> Reading:
    authors, identity = _AuthorChecks(github), Identity(github, publisher)
    sightings: dict[str, Sighting] = {}  # An issue that moves between pages is listed twice.
    try:
        for issue in github.open_issues() if _has_issues(github) else ():
            if _is_heartbeats(issue, identity):
                continue
            finding_id = digest("issue", issue.number)
            reason, basis = _judge(issue, settings, known.get(finding_id), authors)
            sightings[finding_id] = _sight(finding_id, issue, reason, basis, critical_labels)
    except GitHubError as error:
        health = Health.PARTIAL if sightings else Health.SKIPPED
        return Reading(Source.ISSUE, tuple(sightings.values()), health, str(error))
    return Reading(Source.ISSUE, tuple(sightings.values()))


class _AuthorChecks:
    """A few real permission checks a beat, as an organisation's private members show as CONTRIBUTOR."""

    def __init__(self, github: GitHub) -> None:
        self._github = github
        self._answers: dict[str, bool] = {}
        self._left = MAX_AUTHOR_CHECKS if github.has_token else 0

    def can_write(self, login: str) -> bool | None:
        """None where the question has to wait for a later beat."""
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
        return True  # The list of issues will tell, or fail with a cause of its own.


def _is_heartbeats(issue: Issue, identity: Identity) -> bool:
    """A writer's marker will do: the token that published may be one that the config does not name."""
    if marker_in(issue.body, Marker) is None:
        return False
    return issue.author_association in WRITER_ASSOCIATIONS or identity.is_own(issue.user)


def _judge(
    issue: Issue, settings: IssueSettings, known: Finding | None, authors: _AuthorChecks
) -> tuple[str, str | None]:
    """The actionable_reason, and the trust basis under which it may be remembered."""
    if dismissal := dismissal_of(issue):
        return dismissal, None
    basis = _trust_basis(issue, settings)
    if known and known.evidence.trust_basis == basis and known.actionable_reason in _LEARNED:
        return known.actionable_reason, basis
    if settings.label.casefold() in issue.label_names:
        return OPEN, basis
    if issue.author_association in WRITER_ASSOCIATIONS:
        return LABEL_MISSING if settings.require_label else OPEN, basis
    if issue.author_association != "CONTRIBUTOR" or issue.user is None or settings.require_label:
        return UNTRUSTED, None
    is_writer = authors.can_write(issue.user.login)
    if is_writer is None:
        return UNTRUSTED, None
    return OPEN if is_writer else UNTRUSTED, basis


def _trust_basis(issue: Issue, settings: IssueSettings) -> str:
    # Labels and text are in it because `updated_at` counts whole seconds.
    state = (issue.updated_at, issue.author_association, text_digest(issue), *sorted(issue.label_names))
    return digest(settings.label, settings.require_label, *state)


def _sight(
    finding_id: str, issue: Issue, reason: str, basis: str | None, critical_labels: frozenset[str]
) -> Sighting:
    actionable = reason == OPEN
    return Sighting(
        finding_id=finding_id,
        title=issue.title[:_MAX_TITLE],
        detail=" ".join((issue.body or "")[: 4 * _MAX_DETAIL].split())[:_MAX_DETAIL],
        evidence=Evidence(issue_number=issue.number, url=issue.html_url, trust_basis=basis),
        actionable=actionable,
        actionable_reason=reason,
        priority=3 if issue.label_names & critical_labels else int(actionable),
        evidence_digest=text_digest(issue),
    )
