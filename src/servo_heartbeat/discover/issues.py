"""Open issues as a source. Trust is guessed cheaply for all, and confirmed for one before it is paid for."""

from collections.abc import Mapping

from msgspec import Struct

from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError, NotFound
from servo_heartbeat.github.replies import Issue
from servo_heartbeat.github.trust import WRITER_ASSOCIATIONS, can_write, doubt_about_label, writers_comments
from servo_heartbeat.records.findings import (
    Evidence,
    Exhibit,
    Finding,
    Health,
    Reading,
    Sighting,
    Source,
    digest,
)
from servo_heartbeat.records.settings import IssueSettings

MAX_AUTHOR_CHECKS = 5
_MAX_TITLE = 256
_MAX_DETAIL = 300
_DISMISSIVE_LABELS = ("wontfix", "won't fix", "duplicate", "invalid", "question", "discussion")

_OPEN = "issue_open"
_UNTRUSTED = "issue_untrusted_author"
_LABEL_MISSING = "issue_label_missing"
_LABEL_UNCONFIRMED = "issue_label_unconfirmed"
_CLOSED = "issue_closed"
_TRANSFERRED = "issue_transferred"
_DELETED = "issue_deleted"
# What only a request about one issue can tell, and is therefore remembered.
_LEARNED = (_OPEN, _UNTRUSTED, _LABEL_UNCONFIRMED, _CLOSED, _TRANSFERRED, _DELETED)


class Confirmed(Struct, frozen=True):
    exhibits: list[Exhibit]
    evidence_digest: str


class Denied(Struct, frozen=True):
    reason: str  # the finding's new actionable_reason
    explanation: str  # a sentence for a person


def read_issues(
    github: GitHub, settings: IssueSettings, critical_labels: frozenset[str], known: Mapping[str, Finding]
) -> Reading:
    authors = _AuthorChecks(github)
    sightings: dict[str, Sighting] = {}  # An issue that moves between pages is listed twice.
    try:
        for issue in github.open_issues() if _has_issues(github) else ():
            finding_id = digest("issue", issue.number)
            reason, basis = _judge(issue, settings, known.get(finding_id), authors)
            sightings[finding_id] = _sight(finding_id, issue, reason, basis, critical_labels)
    except GitHubError as error:
        health = Health.PARTIAL if sightings else Health.SKIPPED
        return Reading(Source.ISSUE, tuple(sightings.values()), health, str(error))
    return Reading(Source.ISSUE, tuple(sightings.values()))


def confirm_issue(github: GitHub, finding: Finding, settings: IssueSettings) -> Confirmed | Denied:
    """Judges the issue as it is now, by real permissions. Raises GitHubError where it cannot tell."""
    number = finding.evidence.issue_number
    if number is None:
        return Denied(_DELETED, "The finding names no issue.")
    home = github.repository().full_name  # first, lest a hidden repository pass for a deleted issue
    try:
        issue = github.issue(number)
    except NotFound:
        return Denied(_DELETED, "The issue was deleted.")
    if issue.number != number or _lives_elsewhere(issue, home):
        return Denied(_TRANSFERRED, "The issue was moved to another repository.")
    if issue.state != "open":
        return Denied(_CLOSED, "The issue was closed.")
    if dismissal := _dismissal(issue):
        return Denied(dismissal, "The issue has a label that rules out work on it.")
    if denial := _distrust(github, issue, settings):
        return denial
    exhibits = [Exhibit("The issue's title", issue.title), Exhibit("The issue's body", issue.body or "")]
    exhibits += [
        Exhibit("A comment by someone with write access", each) for each in writers_comments(github, number)
    ]
    return Confirmed(exhibits, _text_digest(issue))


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


def _judge(
    issue: Issue, settings: IssueSettings, known: Finding | None, authors: _AuthorChecks
) -> tuple[str, str | None]:
    """The actionable_reason, and the trust basis under which it may be remembered."""
    if dismissal := _dismissal(issue):
        return dismissal, None
    basis = _trust_basis(issue, settings)
    if known and known.evidence.trust_basis == basis and known.actionable_reason in _LEARNED:
        return known.actionable_reason, basis
    if settings.label.casefold() in issue.label_names:
        return _OPEN, basis
    if issue.author_association in WRITER_ASSOCIATIONS:
        return _LABEL_MISSING if settings.require_label else _OPEN, basis
    if issue.author_association != "CONTRIBUTOR" or issue.user is None or settings.require_label:
        return _UNTRUSTED, None
    is_writer = authors.can_write(issue.user.login)
    if is_writer is None:
        return _UNTRUSTED, None
    return _OPEN if is_writer else _UNTRUSTED, basis


def _trust_basis(issue: Issue, settings: IssueSettings) -> str:
    # Labels and text are in it because `updated_at` counts whole seconds.
    state = (issue.updated_at, issue.author_association, _text_digest(issue), *sorted(issue.label_names))
    return digest(settings.label, settings.require_label, *state)


def _sight(
    finding_id: str, issue: Issue, reason: str, basis: str | None, critical_labels: frozenset[str]
) -> Sighting:
    actionable = reason == _OPEN
    return Sighting(
        finding_id=finding_id,
        title=issue.title[:_MAX_TITLE],
        detail=" ".join((issue.body or "")[: 4 * _MAX_DETAIL].split())[:_MAX_DETAIL],
        evidence=Evidence(issue_number=issue.number, url=issue.html_url, trust_basis=basis),
        actionable=actionable,
        actionable_reason=reason,
        priority=3 if issue.label_names & critical_labels else int(actionable),
        evidence_digest=_text_digest(issue),
    )


def _distrust(github: GitHub, issue: Issue, settings: IssueSettings) -> Denied | None:
    by_writer = can_write(github, issue.user)
    if by_writer and not settings.require_label:
        return None
    if settings.label.casefold() not in issue.label_names:
        if by_writer:
            return Denied(_LABEL_MISSING, f"The issue lacks the `{settings.label}` label.")
        return Denied(_UNTRUSTED, f"Its author has no write access, and it has no `{settings.label}` label.")
    if doubt := doubt_about_label(github, issue, settings.label):
        mend = f"Someone with write access can read it and give it the `{settings.label}` label anew."
        return Denied(_LABEL_UNCONFIRMED if by_writer else _UNTRUSTED, f"{doubt} {mend}")
    return None


def _lives_elsewhere(issue: Issue, home: str | None) -> bool:
    if home is None or issue.repository_url is None:
        return False
    return not issue.repository_url.casefold().endswith(f"/{home.casefold()}")


def _dismissal(issue: Issue) -> str | None:
    names = issue.label_names
    return next((f"issue_label_{label}" for label in _DISMISSIVE_LABELS if label in names), None)


def _text_digest(issue: Issue) -> str:
    return digest(issue.title, issue.body or "")
