"""GitHub's replies, with only the fields that heartbeat uses. The names are those of GitHub's API."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

Timestamp = Annotated[datetime, Meta(tz=True)]

_FAILED_CONCLUSIONS = frozenset({"failure", "timed_out", "startup_failure"})

BRANCH_EVENTS = ("push", "schedule")  # They run the branch's own code, and no outsider can start them.
MANUAL_EVENT = "workflow_dispatch"
# Some bots are ordinary accounts, such as k8s-ci-robot and pytorchmergebot. Talbot is a person.
_BOT_LOGIN = re.compile(r".*(?:\[bot\]|[-_](?:ro)?bot|(?:merge|stale)bot)|bors(?:-.*)?", re.IGNORECASE)


class Repository(Struct, frozen=True):
    full_name: str | None = None
    default_branch: str | None = None
    has_issues: bool = True
    private: bool = False
    open_issues_count: int | None = None  # includes pull requests
    web_commit_signoff_required: bool = False


class RepositoryId(Struct, frozen=True):
    id: int | None = None


class Workflow(Struct, frozen=True):
    id: int
    name: str
    path: str
    state: str = "active"


class WorkflowPage(Struct, frozen=True):
    workflows: list[Workflow]


class Run(Struct, frozen=True):
    """A workflow run."""

    id: int
    workflow_id: int
    event: str
    created_at: Timestamp
    html_url: str
    head_sha: str
    path: str = ""
    name: str | None = None  # `run-name:` changes it, so it may not be the workflow's
    display_title: str | None = None
    head_branch: str | None = None
    conclusion: str | None = None
    run_attempt: int = 1
    updated_at: Timestamp | None = None
    repository: RepositoryId | None = None
    head_repository: RepositoryId | None = None  # null once a fork is deleted

    @property
    def has_failed(self) -> bool:
        return self.conclusion in _FAILED_CONCLUSIONS

    @property
    def is_decisive(self) -> bool:
        """Whether the run ended green or red, rather than cancelled, skipped or not at all."""
        return self.has_failed or self.conclusion == "success"

    @property
    def is_from_fork(self) -> bool:
        return self.head_repository != self.repository

    @property
    def has_run(self) -> bool:
        """Whether any job of the run can have started."""
        return self.conclusion not in ("skipped", "startup_failure", "action_required")

    @property
    def last_active(self) -> datetime:
        return self.updated_at or self.created_at

    @property
    def workflow_path(self) -> str:
        return self.path.partition("@")[0]


class RunPage(Struct, frozen=True):
    workflow_runs: list[Run]
    total_count: int = 0


class ArtifactRun(Struct, frozen=True):
    """The workflow run that uploaded an artifact."""

    id: int
    repository_id: int | None = None
    head_repository_id: int | None = None


class Artifact(Struct, frozen=True):
    id: int
    name: str
    created_at: Timestamp
    size_in_bytes: int = 0
    expired: bool = False
    workflow_run: ArtifactRun | None = None

    @property
    def run_id(self) -> int:
        return self.workflow_run.id if self.workflow_run else 0

    @property
    def is_from_own_run(self) -> bool:
        """Whether a run on one of this repository's branches uploaded it, and not a run on a fork's."""
        run = self.workflow_run
        return run is not None and run.head_repository_id == run.repository_id

    @property
    def creation_order(self) -> tuple[datetime, int]:
        """A sort key that puts the oldest artifact first."""
        return self.created_at, self.id


class ArtifactPage(Struct, frozen=True):
    artifacts: list[Artifact]


class Step(Struct, frozen=True):
    name: str
    conclusion: str | None = None
    started_at: Timestamp | None = None
    completed_at: Timestamp | None = None

    @property
    def has_failed(self) -> bool:
        return self.conclusion in _FAILED_CONCLUSIONS


class Job(Struct, frozen=True):
    id: int  # also the id of its check run
    name: str
    conclusion: str | None = None
    steps: tuple[Step, ...] = ()
    started_at: Timestamp | None = None
    completed_at: Timestamp | None = None

    @property
    def has_failed(self) -> bool:
        return self.conclusion in _FAILED_CONCLUSIONS

    @property
    def failures(self) -> list[str]:
        """Each failed step as "job / step", or the job's name if no step failed."""
        return [f"{self.name} / {step.name}" for step in self.steps if step.has_failed] or [self.name]

    @property
    def is_cancelled(self) -> bool:
        return self.conclusion == "cancelled"

    @property
    def failed_before_cancelling(self) -> bool:
        """Whether a step failed before the job was cancelled, as in a job that cancels its own run."""
        ended = (step for step in self.steps if step.has_failed or step.conclusion == "cancelled")
        first = next(ended, None)
        return self.is_cancelled and first is not None and first.has_failed

    @property
    def seconds(self) -> float:
        if not (self.started_at and self.completed_at):
            return 0
        return (self.completed_at - self.started_at).total_seconds()

    def started_after(self, other: "Job") -> bool:
        """Return whether this job began only once the other had ended, as one that `needs` it does."""
        if not (self.started_at and other.started_at and other.completed_at):
            return False
        return other.started_at < other.completed_at <= self.started_at


class JobPage(Struct, frozen=True):
    jobs: list[Job]


class Annotation(Struct, frozen=True):
    """A message on a check run: an error that a step reported, or why the runner stopped the job."""

    path: str = ""
    start_line: int | None = None
    annotation_level: str | None = None
    message: str | None = None


class App(Struct, frozen=True):
    name: str = ""
    slug: str | None = None


class CheckOutput(Struct, frozen=True):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class CheckRun(Struct, frozen=True):
    id: int
    name: str
    head_sha: str
    conclusion: str | None = None
    html_url: str | None = None
    app: App | None = None
    output: CheckOutput = CheckOutput()


class CheckRunPage(Struct, frozen=True):
    check_runs: list[CheckRun]


class CommitStatus(Struct, frozen=True):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class StatusPage(Struct, frozen=True):
    """The newest status of each context on one commit."""

    sha: str
    statuses: list[CommitStatus]


class CommitMessage(Struct, frozen=True):
    message: str = ""


class Commit(Struct, frozen=True):
    sha: str
    commit: CommitMessage


class Comparison(Struct, frozen=True):
    """The commits that one commit has and another lacks."""

    commits: list[Commit]  # up to 250, with the newest last
    total_commits: int


class User(Struct, frozen=True):
    login: str
    type: str = "User"

    @property
    def is_bot(self) -> bool:
        return self.type == "Bot" or _BOT_LOGIN.fullmatch(self.login) is not None


class Account(Struct, frozen=True):
    """The owner of a token."""

    login: str
    id: int


class Label(Struct, frozen=True):
    name: str = ""


class IssueType(Struct, frozen=True):
    name: str


class SubIssues(Struct, frozen=True):
    total: int = 0


class Issue(Struct, frozen=True):
    number: int
    title: str
    html_url: str
    updated_at: Timestamp
    state: str = "open"
    body: str | None = None
    user: User | None = None
    author_association: str | None = None
    labels: tuple[Label | str, ...] = ()
    repository_url: str | None = None
    pull_request: object = None  # set if this is a pull request
    created_at: Timestamp | None = None
    assignees: tuple[User, ...] | None = None
    type: IssueType | None = None
    sub_issues_summary: SubIssues | None = None
    closed_by: User | None = None  # not in lists

    @property
    def label_names(self) -> frozenset[str]:
        """The labels' names, case-folded because GitHub ignores their case."""
        names = (label if isinstance(label, str) else label.name for label in self.labels)
        return frozenset(name.casefold() for name in names)


class IssueEvent(Struct, frozen=True):
    id: int
    event: str
    created_at: Timestamp
    actor: User | None = None
    label: Label | None = None


class Comment(Struct, frozen=True):
    body: str | None = None
    user: User | None = None
    author_association: str | None = None
    created_at: Timestamp | None = None
    id: int = 0


class Review(Struct, frozen=True):
    id: int
    state: str
    body: str | None = None
    user: User | None = None
    author_association: str | None = None
    commit_id: str | None = None
    submitted_at: Timestamp | None = None  # missing while it is pending


class ReviewComment(Comment, frozen=True):
    """A comment on a line or a file of a pull request. Each is part of a review."""

    pull_request_review_id: int | None = None
    path: str = ""
    line: int | None = None  # null once the line has changed
    original_line: int | None = None


class Branch(Struct, frozen=True):
    """The head or the base of a pull request."""

    ref: str
    repo: RepositoryId | None = None  # null once a fork is deleted
    sha: str = ""


class PullRequest(Struct, frozen=True):
    number: int
    title: str
    html_url: str
    state: str
    head: Branch
    base: Branch
    body: str | None = None
    user: User | None = None
    updated_at: Timestamp | None = None
    closed_at: Timestamp | None = None
    merged_at: Timestamp | None = None
    draft: bool = False
    labels: tuple[Label, ...] = ()

    def has_label(self, name: str) -> bool:
        return any(label.name.casefold() == name.casefold() for label in self.labels)

    def is_from(self, branch: str) -> bool:
        """Return whether the head is this repository's branch, and not a fork's of the same name."""
        return self.head.ref == branch and self.head.repo == self.base.repo


class CommitId(Struct, frozen=True):
    sha: str


class BranchTip(Struct, frozen=True):
    name: str
    commit: CommitId


class CommitAccount(Struct, frozen=True):
    """The account that GitHub credits for an address in a commit."""

    login: str = ""


class GitUser(Struct, frozen=True):
    date: Timestamp | None = None


class GitCommit(Struct, frozen=True):
    message: str
    committer: GitUser | None = None


class PullCommit(Struct, frozen=True):
    sha: str
    commit: GitCommit
    parents: tuple[CommitId, ...]
    author: CommitAccount | None = None
    committer: CommitAccount | None = None


class PullFile(Struct, frozen=True):
    filename: str
    patch: str = ""  # missing for a large or binary file
    sha: str | None = None  # of its new content


class Signature(Struct, frozen=True):
    verified: bool = False


class CreatedObject(Struct, frozen=True):
    """A blob, a tree or a commit that was made through the API."""

    sha: Annotated[str, Meta(pattern=r"^[0-9a-f]{40,64}\Z")]
    verification: Signature = Signature()


class BranchRule(Struct, frozen=True):
    type: str


class FileContent(Struct, frozen=True):
    content: str = ""  # in Base64; empty for a file over 1 MB


class Permission(Struct, frozen=True):
    permission: str


class _EditedIssue(Struct, frozen=True):
    last_edited_at: Timestamp | None = field(name="lastEditedAt")


class _EditedRepository(Struct, frozen=True):
    issue: _EditedIssue | None


class _EditedData(Struct, frozen=True):
    repository: _EditedRepository | None


class LastEditReply(Struct, frozen=True):
    """The reply to the query for an issue's last edit. GraphQL reports failure as HTTP 200 with `errors`."""

    data: _EditedData | None = None
    errors: tuple[object, ...] = ()


class _Protection(Struct, frozen=True, rename="camel"):
    requires_signatures: bool = False


class _ProtectedRef(Struct, frozen=True, rename="camel"):
    ref_update_rule: _Protection | None = None


class _ProtectedRepository(Struct, frozen=True):
    ref: _ProtectedRef | None = None


class _ProtectionData(Struct, frozen=True):
    repository: _ProtectedRepository | None = None


class ProtectionReply(Struct, frozen=True):
    """The reply to the query for a branch's protection rule."""

    data: _ProtectionData | None = None

    @property
    def requires_signatures(self) -> bool:
        ref = self.data and self.data.repository and self.data.repository.ref
        return bool(ref and ref.ref_update_rule and ref.ref_update_rule.requires_signatures)


def newest_decisive(runs: Iterable[Run]) -> Run | None:
    """Return the last run that ended green or red. A re-run of an old commit does not count as newer."""
    decisive = (run for run in runs if run.is_decisive)
    return max(decisive, key=creation_order, default=None)


def has_own_failure(jobs: Sequence[Job]) -> bool:
    """Return whether a job failed by itself, and not because a job that it needs was cancelled."""
    return _has_independent_failure(jobs) or any(job.failed_before_cancelling for job in jobs)


def with_cancelled_failures(jobs: Sequence[Job]) -> list[Job]:
    """Return a red run's jobs. If the cause is a job that ended as cancelled, it is marked as failed."""
    cancelled = [job for job in jobs if job.is_cancelled]
    if not cancelled or _has_independent_failure(jobs):
        return list(jobs)
    if any(job.failed_before_cancelling for job in jobs):
        return [replace(job, conclusion="failure") if job.failed_before_cancelling else job for job in jobs]
    longest = max(cancelled, key=lambda job: job.seconds)
    steps = (
        replace(step, conclusion="timed_out") if step.conclusion == "cancelled" else step
        for step in longest.steps
    )
    timed_out = replace(longest, conclusion="timed_out", steps=tuple(steps))
    return [timed_out if job is longest else job for job in jobs]


def creation_order(run: Run) -> tuple[datetime, int]:
    """Return a sort key that puts the oldest run first."""
    return run.created_at, run.id


def _has_independent_failure(jobs: Sequence[Job]) -> bool:
    """Return whether a job ended as failed, other than one that waited for a cancelled job."""
    cancelled = [job for job in jobs if job.is_cancelled]
    return any(job.has_failed and not any(map(job.started_after, cancelled)) for job in jobs)
