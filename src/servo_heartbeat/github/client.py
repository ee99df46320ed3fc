"""The client that reads one repository on GitHub."""

import base64
import threading
from collections.abc import Callable, Iterator
from copy import copy
from datetime import datetime
from functools import cache
from typing import Generic, TypeVar
from urllib.parse import quote, urlsplit

from msgspec import Struct, field

from servo_heartbeat.config.environment import GitHubAccess
from servo_heartbeat.github.errors import Forbidden, GitHubError, NotFound
from servo_heartbeat.github.models import (
    Account,
    Annotation,
    Artifact,
    ArtifactPage,
    BranchRule,
    BranchTip,
    CheckRunPage,
    Comment,
    Comparison,
    FileContent,
    Issue,
    IssueEvent,
    Job,
    JobPage,
    LastEditReply,
    Permission,
    ProtectionReply,
    PullCommit,
    PullFile,
    PullRequest,
    Repository,
    Review,
    ReviewComment,
    Run,
    RunPage,
    StatusPage,
    Workflow,
    WorkflowPage,
    with_cancelled_failures,
)
from servo_heartbeat.github.transport import (
    Quota,
    QuotaShare,
    Reply,
    RequestLimit,
    Transport,
    download,
    download_tail,
)

LOG_TAIL_BYTES = 2 * 2**20
_MAX_PAGES = 10
_MAX_ISSUE_PAGES = 200
_LAST_EDIT_QUERY = """
query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt } }
}"""
# REST shows this only to an administrator.
_PROTECTION_QUERY = """
query($owner: String!, $name: String!, $ref: String!) {
  repository(owner: $owner, name: $name) { ref(qualifiedName: $ref) { refUpdateRule { requiresSignatures } } }
}"""

_MAX_ARTIFACT_PAGES = 100
_MIN_ARTIFACTS_TO_TRUST_ORDER = 20

# The workflow permissions that the requests need, for error messages.
_ACTIONS = "actions: read"
_CHECKS = "checks: read"
_CONTENTS = "contents: read"
_ISSUES = "issues: read"
_PULLS = "pull-requests: read"
_STATUSES = "statuses: read"

_CANNOT_SEE_PERMISSIONS = (
    "GitHub does not show this token who has write access (HTTP 403). Use the GITHUB_TOKEN of a workflow in "
    "that repository, the token of an App installed there, or a token whose owner can push to it."
)

_Value = TypeVar("_Value")


class RunList(Struct, frozen=True):
    """Some or all of the workflow runs that match a query."""

    runs: list[Run]
    is_complete: bool  # False if GitHub has more runs

    @property
    def holds_newest(self) -> bool:
        """Return whether the newest runs are here. GitHub promises no order, so the order is checked."""
        times = [run.created_at for run in self.runs]
        return self.is_complete or times == sorted(times, reverse=True)


class _Cached(Struct, Generic[_Value]):
    """Caches one value, so that several threads make one request. A failure is not cached."""

    value: _Value | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def get(self, fetch: Callable[[], _Value]) -> _Value:
        with self.lock:
            if self.value is None:
                self.value = fetch()
            return self.value


class GitHub:
    """Reads one repository. Every request may raise GitHubError. Several threads can share a client."""

    def __init__(self, access: GitHubAccess, quota: Quota | None = None) -> None:
        self.access = access
        self.has_token = bool(access.token)
        self._limit = RequestLimit(quota or Quota())
        self._transport = Transport(access, self._limit)
        self._repository: _Cached[Repository] = _Cached()
        self._workflows: _Cached[list[Workflow]] = _Cached()
        self._can_write: dict[str, bool] = {}
        self.viewer = cache(self._fetch_viewer)

    @property
    def name(self) -> str:
        """The repository's current name once that is known, which saves a redirect on every request."""
        repository = self._repository.value
        return (repository and repository.full_name) or self.access.repository or ""

    @property
    def _root(self) -> str:
        return f"/repos/{quote(self.name)}"

    def limited(self, share: QuotaShare | None = None) -> "GitHub":
        """Return a client for one source, which shares the cached replies. Its time limit starts now."""
        other = copy(self)
        other._limit = RequestLimit(self._limit.quota, share, is_timed=True)
        other._transport = self._transport.under(other._limit)
        return other

    def remembering_jobs(self) -> "GitHub":
        """Return a client that reads each run's jobs and each job's log only once."""
        other = copy(self)
        vars(other).update(jobs=cache(self.jobs), job_log=cache(self.job_log))
        return other

    def at(self, access: GitHubAccess) -> "GitHub":
        """Return a client for this repository and token that uses the same request budget."""
        return self if access == self.access else GitHub(access, self._limit.quota)

    def has_spare_request(self) -> bool:
        """Return whether an idle beat can afford an optional request."""
        return self._limit.quota.has_spare

    def repository(self) -> Repository:
        """Return the repository's details. They are fetched once."""
        return self._repository.get(self.fetch_repository)

    def current_name(self) -> str:
        """Return `owner/name`. It differs from the given one if the repository was renamed or transferred."""
        return self.repository().full_name or self.name

    def fetch_repository(self) -> Repository:
        """Fetch the repository's details, bypassing the cache."""
        return self._transport.get(self._root, _CONTENTS).decode(Repository)

    def can_write(self, login: str) -> bool:
        """Return whether the user has write access to the repository."""
        if login not in self._can_write:
            path = f"{self._root}/collaborators/{quote(login, safe='')}/permission"
            try:
                level = self._transport.get(path, _CONTENTS).decode(Permission).permission
            except NotFound:  # a deleted account, or an app
                level = "none"
            except Forbidden as error:
                if self.has_token:
                    raise Forbidden(_CANNOT_SEE_PERMISSIONS) from error
                raise
            self._can_write[login] = level in ("admin", "maintain", "write")
        return self._can_write[login]

    def current_branch_name(self, branch: str) -> str | None:
        """Return a branch's name, which differs if it was renamed, or None if there is no such branch."""
        try:
            return self._branch(branch).name
        except NotFound:
            return None

    def branch_tip(self, branch: str) -> str:
        return self._branch(branch).commit.sha

    def compare(self, older: str, newer: str) -> Comparison:
        path = f"{self._root}/compare/{quote(older)}...{quote(newer)}"
        return self._transport.get(path, _CONTENTS).decode(Comparison)

    def ruleset_requires_signatures(self, branch: str) -> bool:
        pages = self._pages(f"/rules/branches/{quote(branch, safe='')}", _CONTENTS)
        return any(
            rule.type == "required_signatures" for page in pages for rule in page.decode(list[BranchRule])
        )

    def protection_requires_signatures(self, branch: str) -> bool:
        reply = self._query(_PROTECTION_QUERY, _CONTENTS, ref=f"refs/heads/{branch}")
        return reply.decode(ProtectionReply).requires_signatures

    def status_pages(self, branch: str) -> Iterator[StatusPage]:
        """Yield the commit statuses of a branch's tip, fetching each page on demand."""
        pages = self._pages(f"/commits/{quote(branch, safe='')}/status", _STATUSES)
        return (page.decode(StatusPage) for page in pages)

    def check_run_pages(self, branch: str) -> Iterator[CheckRunPage]:
        """Yield the check runs of a branch's tip, fetching each page on demand."""
        pages = self._pages(f"/commits/{quote(branch, safe='')}/check-runs", _CHECKS)
        return (page.decode(CheckRunPage) for page in pages)

    def file_text(self, path: str, commit: str) -> str:
        """Return the text of a file at a commit, or "" if it is missing, a folder or over 1 MB."""
        try:
            reply = self._transport.get(f"{self._root}/contents/{quote(path)}?ref={quote(commit)}", _CONTENTS)
            is_file = reply.body.lstrip().startswith("{")
            return base64.b64decode(reply.decode(FileContent).content).decode() if is_file else ""
        except (NotFound, ValueError):
            return ""

    def workflows(self) -> list[Workflow]:
        return self._workflows.get(self._list_workflows)

    def runs(self, workflow_id: int | None = None, **filters: str) -> RunList:
        """Return one page of runs. For a single workflow, read more pages while they are out of order."""
        path = "/actions/runs" if workflow_id is None else f"/actions/workflows/{workflow_id}/runs"
        found = RunList([], is_complete=False)
        for reply in self._pages(path, _ACTIONS, filters):
            page = reply.decode(RunPage)
            runs = found.runs + page.workflow_runs
            found = RunList(runs, is_complete=reply.next_url is None and len(runs) >= page.total_count)
            if workflow_id is None or found.holds_newest:
                break
        return found

    def run(self, run_id: int) -> Run:
        return self._transport.get(f"{self._root}/actions/runs/{run_id}", _ACTIONS).decode(Run)

    def artifacts(self, name: str) -> Iterator[Artifact]:
        """Yield the artifacts of this name, newest first. Pages that are out of order are all read first."""
        pending: list[Artifact] = []
        for reply in self._pages("/actions/artifacts", _ACTIONS, {"name": name}, _MAX_ARTIFACT_PAGES):
            pending += reply.decode(ArtifactPage).artifacts
            times = [artifact.created_at for artifact in pending]
            is_newest_first = times == sorted(times, reverse=True)
            if reply.next_url is None or (is_newest_first and len(pending) >= _MIN_ARTIFACTS_TO_TRUST_ORDER):
                yield from sorted(pending, key=lambda artifact: artifact.creation_order, reverse=True)
                pending = []

    def download_artifact(self, artifact_id: int, max_bytes: int) -> bytes:
        """Return the artifact's zip file. Raise TooLarge if it is over `max_bytes`."""
        reply = self._transport.get_redirect(f"{self._root}/actions/artifacts/{artifact_id}/zip", _ACTIONS)
        return download(reply.headers.get("location", ""), max_bytes, self._limit)

    def jobs(self, run_id: int, **filters: str) -> list[Job]:
        """Return the jobs of the run's latest attempt, or with `filter="all"` those of every attempt."""
        pages = self._pages(f"/actions/runs/{run_id}/jobs", _ACTIONS, filters)
        return [job for page in pages for job in page.decode(JobPage).jobs]

    def failed_jobs(self, run_id: int) -> list[Job]:
        """Return the failed jobs of a red run's latest attempt, sorted by name."""
        jobs = with_cancelled_failures(self.jobs(run_id))
        return sorted((job for job in jobs if job.has_failed), key=lambda job: job.name)

    def annotations(self, job_id: int) -> list[Annotation]:
        """Return a job's first 100 annotations."""
        return next(self._pages(f"/check-runs/{job_id}/annotations", _CHECKS)).decode(list[Annotation])

    def job_log(self, job_id: int) -> str:
        """Return the end of the log, which is where a job fails."""
        reply = self._transport.get_redirect(f"{self._root}/actions/jobs/{job_id}/logs", _ACTIONS)
        if "location" not in reply.headers:  # A proxy has followed the redirect.
            return reply.body[-LOG_TAIL_BYTES:]
        tail = download_tail(reply.headers["location"], LOG_TAIL_BYTES, self._limit)
        return tail.decode(errors="replace")

    def issue_page(self, query: str) -> tuple[list[Issue], str | None]:
        """Return one page of issues and pull requests, and the next page's query if there is one."""
        reply = self._transport.get(f"{self._root}/issues?{query}", _ISSUES)
        link = self._transport.page_after(reply)
        return reply.decode(list[Issue]), link and urlsplit(link).query

    def issues_by(self, login: str) -> list[Issue]:
        """Return the open and closed issues that the user created, without pull requests."""
        pages = self._pages("/issues", _ISSUES, {"state": "all", "creator": login}, _MAX_ISSUE_PAGES)
        return [issue for page in pages for issue in page.decode(list[Issue]) if issue.pull_request is None]

    def issue(self, number: int) -> Issue:
        """Return one issue. For a transferred issue, GitHub returns the one in the new repository."""
        return self._transport.get(f"{self._root}/issues/{number}", _ISSUES).decode(Issue)

    def issue_events(self, number: int) -> list[IssueEvent]:
        pages = self._pages(f"/issues/{number}/events", _ISSUES)
        return [event for page in pages for event in page.decode(list[IssueEvent])]

    def issue_comments(self, number: int) -> list[Comment]:
        pages = self._pages(f"/issues/{number}/comments", _ISSUES)
        return [comment for page in pages for comment in page.decode(list[Comment])]

    def issue_edited_at(self, number: int) -> datetime | None:
        """Return when the body was last edited, or None if it never was."""
        reply = self._query(_LAST_EDIT_QUERY, _ISSUES, number=number).decode(LastEditReply)
        issue = reply.data and reply.data.repository and reply.data.repository.issue
        if reply.errors or not issue:
            raise GitHubError(
                f"GitHub returned no edit time for issue {number}. Check that the token has `{_ISSUES}`."
            )
        return issue.last_edited_at

    def pull_request(self, number: int) -> PullRequest:
        return self._transport.get(f"{self._root}/pulls/{number}", _PULLS).decode(PullRequest)

    def pull_commits(self, number: int) -> list[PullCommit]:
        """Return the first 100 commits of a pull request, oldest first."""
        return next(self._pages(f"/pulls/{number}/commits", _PULLS)).decode(list[PullCommit])

    def pull_files(self, number: int) -> list[PullFile]:
        """Return the first 100 files that a pull request changes."""
        return next(self._pages(f"/pulls/{number}/files", _PULLS)).decode(list[PullFile])

    def reviews(self, number: int) -> list[Review]:
        pages = self._pages(f"/pulls/{number}/reviews", _PULLS)
        return [review for page in pages for review in page.decode(list[Review])]

    def review_comments(self, number: int) -> list[ReviewComment]:
        pages = self._pages(f"/pulls/{number}/comments", _PULLS)
        return [comment for page in pages for comment in page.decode(list[ReviewComment])]

    def recent_pull_requests(self, state: str = "all") -> tuple[list[PullRequest], bool]:
        """Return the 100 most recently updated pull requests, and whether those are all."""
        page = next(self._pages("/pulls", _PULLS, {"state": state, "sort": "updated", "direction": "desc"}))
        return page.decode(list[PullRequest]), page.next_url is None

    def open_pull_requests(self) -> list[PullRequest]:
        return self._pull_requests({"state": "open"})

    def pull_requests_from(self, branch: str) -> list[PullRequest]:
        """Return the open and closed pull requests from a branch of this repository."""
        owner = self.current_name().partition("/")[0]
        return self._pull_requests({"state": "all", "head": f"{owner}:{branch}"})

    def _branch(self, branch: str) -> BranchTip:
        return self._transport.get(f"{self._root}/branches/{quote(branch)}", _CONTENTS).decode(BranchTip)

    def _query(self, query: str, permission: str, **variables: object) -> Reply:
        owner, _, name = self.name.partition("/")
        return self._transport.query(query, {"owner": owner, "name": name, **variables}, permission)

    def _list_workflows(self) -> list[Workflow]:
        pages = self._pages("/actions/workflows", _ACTIONS)
        return [workflow for page in pages for workflow in page.decode(WorkflowPage).workflows]

    def _pull_requests(self, filters: dict[str, str]) -> list[PullRequest]:
        pages = self._pages("/pulls", _PULLS, filters, _MAX_ISSUE_PAGES)
        return [pull for page in pages for pull in page.decode(list[PullRequest])]

    def _fetch_viewer(self) -> Account | None:
        """Return the token's account. GitHub gives it only for a person's token."""
        try:
            return self._transport.get("/user", _CONTENTS).decode(Account) if self.has_token else None
        except (Forbidden, NotFound):
            return None

    def _pages(
        self, path: str, permission: str, filters: dict[str, str] | None = None, max_pages: int = _MAX_PAGES
    ) -> Iterator[Reply]:
        query = {**(filters or {}), "per_page": 100}
        return self._transport.pages(self._root + path, permission, query, max_pages)
