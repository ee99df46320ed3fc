"""Every write to GitHub's API, and the result that lists them."""

import base64
from collections.abc import Mapping, Sequence
from enum import StrEnum
from urllib.parse import quote

from msgspec import Struct, field

from servo_heartbeat.errors import ExitStatus, Reason, Refusal
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.models import Comment, CreatedObject, Issue, PullRequest
from servo_heartbeat.github.pulls import Identity
from servo_heartbeat.github.transport import Reply, Transport
from servo_heartbeat.notices import Notice
from servo_heartbeat.system.secrets import Secrets

_CONTENTS_PERMISSION = "contents: write"
_ISSUES_PERMISSION = "issues: write"
_PULLS_PERMISSION = "pull-requests: write"


class WriteKind(StrEnum):
    PUSH = "push"
    OPEN_PULL_REQUEST = "open_pull_request"
    OPEN_ISSUE = "open_issue"
    EDIT = "edit"
    CLOSE = "close"
    REOPEN = "reopen"
    COMMENT = "comment"
    LABEL = "label"


class Write(Struct, frozen=True):
    """One change on GitHub. For a push, the title is the branch and the body is the commit message."""

    kind: WriteKind = field(name="act")
    title: str
    body: str
    url: str | None = None


class PublishResult(ExitStatus, kw_only=True):
    """What one run of `publish` did. `publish --json` prints it."""

    dry_run: bool = False
    repository: str | None = None
    writes: list[Write] = field(default_factory=list)
    # By branch: where a person can open the pull request that Actions was not allowed to.
    compare_links: dict[str, str] = field(default_factory=dict)
    escalations_sent: int = 0  # messages to the owner that were read back from GitHub
    notices: list[Notice] = field(default_factory=list)


class GitHubWriter:
    """Redacts, sends and records each write. Every method raises GitHubError on failure.

    A dry run only records. A method that creates something then returns None.
    """

    def __init__(self, github: GitHub, identity: Identity, secrets: Secrets, result: PublishResult) -> None:
        self._github = github
        self._transport = Transport(github.access)
        self._identity = identity
        self._secrets = secrets
        self._result = result

    def open_pull_request(
        self, title: str, body: str, head: str, base: str, *, is_draft: bool
    ) -> PullRequest | None:
        fields = {"title": title, "body": body, "head": head, "base": base, "draft": is_draft}
        reply = self._send("POST", "/pulls", _PULLS_PERMISSION, fields)
        pull = reply.decode(PullRequest) if reply else None
        self._record(WriteKind.OPEN_PULL_REQUEST, title, body, pull)
        if pull and not self._identity.is_own(pull.user):
            raise self._wrong_author_refusal(pull)
        return pull

    def open_issue(self, title: str, body: str) -> Issue | None:
        reply = self._send("POST", "/issues", _ISSUES_PERMISSION, {"title": title, "body": body})
        issue = reply.decode(Issue) if reply else None
        self._record(WriteKind.OPEN_ISSUE, title, body, issue)
        if issue and not self._identity.is_own(issue.user):
            # Later runs would not recognise the issue, so each of them would open another.
            body = "Heartbeat closed this issue, because `publish.identity` does not name its author."
            self.edit(issue, body, is_open=False)
            raise self._wrong_author_refusal(issue)
        return issue

    def edit(
        self, item: Issue | PullRequest, body: str, *, is_open: bool = True, title: str | None = None
    ) -> None:
        """Set the body, the state and optionally the title. Do nothing if they would not change.

        It takes one request, so that the marker in the body always agrees with the state.
        """
        fields = {"body": body}
        if title:
            fields["title"] = title
        kind = WriteKind.EDIT
        if is_open != (item.state == "open"):
            fields["state"] = "open" if is_open else "closed"
            kind = WriteKind.REOPEN if is_open else WriteKind.CLOSE
        elif title in (None, item.title) and self.has_text(item, body):
            return
        collection = "issues" if isinstance(item, Issue) else "pulls"
        self._send("PATCH", f"/{collection}/{item.number}", _permission_for(item), fields)
        self._record(kind, title or item.title, body, item)

    def comment(self, item: Issue | PullRequest, body: str) -> Comment | None:
        reply = self._send("POST", f"/issues/{item.number}/comments", _permission_for(item), {"body": body})
        self._record(WriteKind.COMMENT, item.title, body, item)
        return reply.decode(Comment) if reply else None

    def edit_comment(self, item: Issue | PullRequest, comment: Comment, body: str) -> None:
        """Replace the text of one of heartbeat's comments. Do nothing if it would not change."""
        if not self.has_text(comment, body):
            self._send("PATCH", f"/issues/comments/{comment.id}", _permission_for(item), {"body": body})
            self._record(WriteKind.EDIT, item.title, body, item)

    def has_text(self, post: Issue | PullRequest | Comment, body: str) -> bool:
        """Return whether writing `body` would leave the post as it is."""
        return _lines(self._secrets.redact(body)) == _lines(post.body or "")

    def add_labels(self, pull: PullRequest, labels: Sequence[str]) -> None:
        """Add labels to a pull request. GitHub creates those that the repository lacks."""
        self._send("POST", f"/issues/{pull.number}/labels", _PULLS_PERMISSION, {"labels": labels})
        self._record(WriteKind.LABEL, pull.title, ", ".join(labels), pull)

    def create_blob(self, content: bytes) -> str:
        encoded = base64.b64encode(content).decode()
        return self._create("blobs", {"content": encoded, "encoding": "base64"}).sha

    def create_tree(self, base_tree: str, entries: Sequence[Mapping[str, str | None]]) -> str:
        return self._create("trees", {"base_tree": base_tree, "tree": entries}).sha

    def create_commit(self, tree: str, parent: str, message: str) -> CreatedObject:
        """Create a commit. It names no author, because GitHub signs it only then."""
        return self._create("commits", {"tree": tree, "parents": [parent], "message": message})

    def _create(self, collection: str, fields: Mapping[str, object]) -> CreatedObject:
        """Store a git object exactly as it is. It is not recorded, since nothing shows it before a push."""
        assert not self._result.dry_run
        url = self._url(f"/git/{collection}")
        return self._transport.write("POST", url, _CONTENTS_PERMISSION, fields).decode(CreatedObject)

    def _url(self, path: str) -> str:
        return f"/repos/{quote(self._github.current_name())}{path}"  # A former name is only redirected.

    def _send(self, method: str, path: str, permission: str, fields: Mapping[str, object]) -> Reply | None:
        if self._result.dry_run:
            return None
        redacted = {
            name: self._secrets.redact(value) if isinstance(value, str) else value
            for name, value in fields.items()
        }
        return self._transport.write(method, self._url(path), permission, redacted)

    def _record(self, kind: WriteKind, title: str, body: str, item: Issue | PullRequest | None) -> None:
        self._result.writes.append(Write(kind, title, body, item.html_url if item else None))

    def _wrong_author_refusal(self, item: Issue | PullRequest) -> Refusal:
        login = item.user.login if item.user else "nobody"
        message = f"the token writes as {login}, but heartbeat expected {self._identity.login}"
        hint = f'Set `identity: "{login}"` under `publish:` in the config.'
        return Refusal(Reason.CONFIG_INVALID, message, hint)


def _permission_for(item: Issue | PullRequest) -> str:
    return _ISSUES_PERMISSION if isinstance(item, Issue) else _PULLS_PERMISSION


def _lines(text: str) -> list[str]:
    """Split a body for comparison. GitHub trims it, and editing it in a browser changes its line endings."""
    return text.strip().splitlines()
