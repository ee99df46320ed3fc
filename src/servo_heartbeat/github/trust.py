"""Who really stands behind an issue's text, by permissions and not by appearances."""

from datetime import datetime

from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.replies import Issue, User

# A relationship to the repository, which makes write access likely and proves nothing.
WRITER_ASSOCIATIONS = ("OWNER", "MEMBER", "COLLABORATOR")
MAX_COMMENTERS = 15
MAX_COMMENTS = 20

_LIKELIHOOD: dict[str | None, int] = {**dict.fromkeys(WRITER_ASSOCIATIONS, 2), "CONTRIBUTOR": 1}
_EDITED = "The issue was edited after it was labelled."


def can_write(github: GitHub, user: User | None) -> bool:
    return user is not None and github.can_write(user.login)


def doubt_about_label(github: GitHub, issue: Issue, label: str) -> str | None:
    """Why the label does not vouch for the issue's present text, or None if it does.

    Edits are looked up after `issue` was fetched, so none can slip in between.
    """
    events = github.issue_events(issue.number)
    labellings = (
        event
        for event in events
        if event.event == "labeled" and event.label and event.label.name.casefold() == label.casefold()
    )
    given = max(labellings, key=lambda event: (event.created_at, event.id), default=None)
    if given is None or not can_write(github, given.actor):
        return "The label was not given by someone with write access."
    # Times count whole seconds, so an edit in the label's own second may have come after it.
    if any(event.event == "renamed" and event.created_at >= given.created_at for event in events):
        return _EDITED
    return _doubt_about_body(github, issue, given.created_at)


def writers_comments(github: GitHub, number: int) -> list[str]:
    """The last comments by people with write access, oldest first."""
    try:
        comments = github.issue_comments(number)
    except GitHubError as error:
        if error.is_lasting:
            return []
        raise
    # Likely writers are checked first, so that a crowd of strangers cannot use up the checks.
    ranked = sorted(comments, key=lambda each: _LIKELIHOOD.get(each.author_association, 0), reverse=True)
    commenters = list(dict.fromkeys(comment.user for comment in ranked))[:MAX_COMMENTERS]
    writers = {user for user in commenters if can_write(github, user)}
    return [comment.body for comment in comments if comment.body and comment.user in writers][-MAX_COMMENTS:]


def _doubt_about_body(github: GitHub, issue: Issue, labelled_at: datetime) -> str | None:
    try:
        edited_at = github.issue_edited_at(issue.number)
    except GitHubError as error:
        if issue.updated_at <= labelled_at:
            return None
        if error.is_lasting:
            return "The issue changed after it was labelled, and GitHub does not say if its text did."
        raise
    return _EDITED if edited_at and edited_at >= labelled_at else None
