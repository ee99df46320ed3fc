"""A finding as the inbox stores it, and an observation of one as a source reports it."""

import hashlib
import re
from decimal import Decimal
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Annotated, Final

from msgspec import Meta, Struct
from msgspec.structs import replace

SCHEMA_VERSION: Final = 3
MAX_PAID_ATTEMPTS: Final = 3
BRANCH_PREFIX: Final = "servo/heartbeat/"
MERGED: Final = "merged"  # an outcome's reason, once the base holds its patch
NOT_NEW: Final = "older_than_only_new"  # an `actionable_reason`, for what a watcher's `only_new` leaves alone


class SourceKind(StrEnum):
    """Where a finding comes from. Each kind has one class in the `sources` package."""

    CI = "ci"
    ISSUE = "issue"
    COMMIT = "commit"
    ORACLE = "oracle"
    WATCHER = "watcher"
    HEALTH = "health"
    FLAKY = "flaky"
    STOPGAP = "stopgap"
    UPDATE = "dependency_update"


# The sources whose findings all mean that the default branch is red.
RED_BASE_SOURCES: Final = (SourceKind.CI, SourceKind.ORACLE)


class Status(StrEnum):
    OPEN = "open"
    PASSED = "passed"  # A patch was proven.
    TRIED = "tried"  # It was attempted, but no patch was proven.
    QUARANTINED = "quarantined"  # The patch broke a rule.
    SKIPPED = "skipped"  # A person declined it.
    RESOLVED = "resolved"  # Its source no longer reports it.


class HoldReason(StrEnum):
    """Why dispatch put a finding on hold. It is stored as `actionable_reason`."""

    NOT_REPRODUCED = "ci_not_reproduced"  # This and the next are checked on every beat.
    SAME_RED_BASE = "covered_by_another_attempt"
    CHANGES_TESTS = "fix_changes_tests"
    CHANGES_SKIPPED = "fix_changes_skipped"


# These last until the finding's code changes, or it is reopened.
LASTING_HOLDS = frozenset({HoldReason.CHANGES_TESTS, HoldReason.CHANGES_SKIPPED})


class Evidence(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Where a finding was seen. Each source fills its own fields."""

    run_url: str | None = None
    workflow: str | None = None
    branch: str | None = None
    event: str | None = None
    run_id: int | None = None
    run_attempt: int | None = None
    failures: tuple[str, ...] = ()
    issue_number: int | None = None
    url: str | None = None
    # The state of the issue when its trust was checked. The result is reused until this changes.
    trust_basis: str | None = None
    commit_sha: str | None = None
    watcher: str | None = None
    rule: str | None = None
    path: str | None = None  # relative to the target
    line: int | None = None
    domain: str | None = None  # such as lint, security or dependencies
    fix_sketch: str | None = None
    fixable: bool | None = None  # by the scanner's own fixer; None if the scanner does not report that
    start_commit: str | None = None  # off the default branch; a patch comes on top of what it changes


class Outcome(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """How the last attempt ended. The first five fields are servo's."""

    run_id: str | None
    oracle_status: str
    oracle_composite: float | None
    cost_usd: Decimal | None
    dispatched_at: str | None
    reason: str | None = None
    explanation: str | None = None
    base_commit: str | None = None
    patch: str | None = None
    cut_short: bool = False  # by the budget, the provider, an error, a signal or a kill
    # The evidence digests of the other red workflows that this attempt also covered.
    covers: tuple[str, ...] = ()
    # If several findings were attempted together: the id under which the attempt's files are saved.
    lead: str | None = None
    checked_at: str | None = None  # when its proven patch was last due to be verified again
    start_commit: str | None = None  # that of the evidence, when the patch was last verified


class Cause(StrEnum):
    """Why the default branch is red."""

    COMMIT = "commit"
    DEPENDENCY = "dependency"
    FLAKY = "flaky"
    INFRASTRUCTURE = "infrastructure"
    UNKNOWN = "unknown"


class OutageKind(StrEnum):
    NETWORK = "network"
    RUNNER = "runner"
    QUOTA = "quota"
    CREDENTIALS = "credentials"


class Ecosystem(StrEnum):
    PYTHON = "python"
    NPM = "npm"


class Outage(Struct, frozen=True):
    """A failure of something that CI depends on, and the line of the log that reports it."""

    kind: OutageKind
    line: str


class CommitSummary(Struct, frozen=True):
    sha: str
    subject: str


class VersionChange(Struct, frozen=True):
    """A package with its version when the branch was last green, and its version now."""

    ecosystem: Ecosystem
    package: str
    good: str
    bad: str


class Diagnosis(Struct, frozen=True, omit_defaults=True):
    """What fails on the default branch, and why."""

    cause: Cause  # `unknown` until an experiment has shown another
    tests: tuple[str, ...]  # the first few
    excerpt: str
    last_green: str | None
    suspicion: Cause | None = None  # what the evidence suggests, while the cause is unknown
    test_count: int = 0
    commit: str | None = None  # where the failure was seen
    last_green_at: str | None = None
    commits: tuple[CommitSummary, ...] = ()  # the newest of those since `last_green`
    commit_count: int = 0  # of all those; 0 if the clone does not show it
    version_changes: tuple[VersionChange, ...] = ()
    outage: Outage | None = None
    culprit: str | None = None
    culprit_subject: str | None = None
    suspect: CommitSummary | None = None  # where bisecting ended, if it could not be confirmed
    package: str | None = None
    good_version: str | None = None
    bad_version: str | None = None
    failed_runs: int = 0  # of `total_runs`, if one commit both failed and passed
    total_runs: int = 0
    notes: tuple[str, ...] = ()  # what the experiments showed and ruled out
    bisect_runs: int = 0  # without those on commits that were skipped
    tested_on: str | None = None  # a digest of the failure that the experiments were about
    is_unfinished: bool = False  # The time ran out, and the next beat goes on.

    @property
    def rate(self) -> str | None:
        """How often a flaky test failed, in words."""
        if not self.total_runs:
            return None
        return f"{self.failed_runs} of {self.total_runs} runs on one commit failed"


# Names one request on a pull request, such as `review-12`. Markers hold it, so it can be no other text.
RequestKey = Annotated[str, Meta(pattern=r"^[a-z]+(-[0-9a-f]{1,20}){1,2}\Z")]


class FollowUpState(StrEnum):
    """How far a follow-up has come, in order."""

    WAITING = "waiting"
    STARTED = "started"
    HANDED_OVER = "handed_over"  # It gave no new patch, so a person must go on.
    DONE = "done"


class FollowUp(Struct, frozen=True, omit_defaults=True):
    """Further work on the patch of an open pull request, for red CI or a writer's request."""

    pull: int
    head: str  # the commit that it is for
    state: FollowUpState
    requests: tuple[RequestKey, ...] = ()
    earlier: tuple[RequestKey, ...] = ()  # the requests that were dealt with before these
    count: int = 0  # how many follow-ups were started on the pull request
    run_id: str | None = None  # of the beat that started it
    attempted_at: str | None = None  # of the new patch
    explanation: str = ""  # why it was handed over
    is_answered: bool = False  # A beat has seen the reply on GitHub.

    @property
    def handled(self) -> set[str]:
        """The requests that must start nothing more."""
        return {*self.earlier, *(() if self.state is FollowUpState.WAITING else self.requests)}

    def handed_over(self, why: str) -> "FollowUp":
        return replace(self, state=FollowUpState.HANDED_OVER, explanation=why)


class Finding(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """One line of the inbox. The first fifteen fields are servo's, in its order."""

    schema_version: int
    finding_id: str
    source: SourceKind
    provenance: str
    discovered_at: str
    status: Status
    attempts: int
    outcome: Outcome | None
    title: str
    detail: str
    evidence: Evidence
    last_seen_at: str
    actionable: bool
    actionable_reason: str
    priority: int
    evidence_digest: str | None = None
    # Attempts that do not count toward the limit: free ones, and those before it was resolved or reopened.
    forgiven_attempts: int = 0
    resolved_at: str | None = None
    # A digest of the input on which the free fixer last failed, so that it is not run on that input again.
    unfixed_on: str | None = None
    declined_in: int | None = None  # the closed pull request that it was last skipped for
    decided_at: str | None = None  # when a person last skipped or reopened it
    hold_detail: str | None = None  # more on why it is on hold, such as the step that cannot be replayed
    diagnosis: Diagnosis | None = None
    follow_up: FollowUp | None = None  # the last one on the open pull request that it leads
    keeps_skip: bool = False  # It has `declined_in`, but a person has also skipped it explicitly.
    status_before_skip: Status | None = None  # of an attempted finding, for undoing the skip of a rule

    @property
    def is_closed(self) -> bool:
        return self.status in (Status.RESOLVED, Status.SKIPPED)

    @property
    def awaits_follow_up(self) -> bool:
        return self._has_follow_up(FollowUpState.WAITING)

    @property
    def is_handed_over(self) -> bool:
        """Whether its pull request needs a person."""
        return self._has_follow_up(FollowUpState.HANDED_OVER)

    @property
    def is_declined(self) -> bool:
        """Whether it is skipped only for a closed pull request. That lasts as long as the failure."""
        return self.status is Status.SKIPPED and self.declined_in is not None and not self.keeps_skip

    @property
    def is_candidate(self) -> bool:
        """Whether a beat may work on it."""
        return self.actionable and self.status is Status.OPEN

    @property
    def is_context(self) -> bool:
        """Whether it is a recent commit, which is shown as context and is not a problem to fix."""
        return self.source is SourceKind.COMMIT

    @property
    def is_stopgap(self) -> bool:
        """Whether it holds a revert or a pin, which must not stand in the way of a real fix."""
        return self.source is SourceKind.STOPGAP

    @property
    def paid_attempts(self) -> int:
        return self.attempts - self.forgiven_attempts

    @property
    def attempts_left(self) -> int:
        return MAX_PAID_ATTEMPTS - self.paid_attempts

    def _has_follow_up(self, state: FollowUpState) -> bool:
        return self.follow_up is not None and self.follow_up.state is state and not self.is_closed


class Observation(Struct, frozen=True, kw_only=True, gc=False):
    """A finding as its source reports it now, without its history."""

    finding_id: str
    title: str
    detail: str
    evidence: Evidence
    actionable: bool
    actionable_reason: str
    priority: int = 0
    # Changes when the evidence does, but not on a re-run with the same result. None if it is not known.
    evidence_digest: str | None = None
    diagnosis: Diagnosis | None = None  # None keeps the known one, unless the evidence is new


class SourceHealth(StrEnum):
    """How much of a source could be read: all, some or none."""

    OK = "ok"
    PARTIAL = "partial"
    SKIPPED = "skipped"


class SourceResult(Struct, frozen=True):
    """What one source reports, and how much of it could be read."""

    source: SourceKind
    observations: tuple[Observation, ...] = ()
    health: SourceHealth = SourceHealth.OK
    cause: str | None = None
    # Ids that may or may not still be there, such as that of a workflow with only cancelled runs.
    undecided: frozenset[str] = frozenset()
    # The ids that this result covers, if the source gives several results. None means all of the source's.
    scope: frozenset[str] | None = None


def health_alert(
    finding_id: str, code: str, title: str, detail: str, evidence: Evidence | None = None
) -> Observation:
    """Return an alert about heartbeat itself. It is shown to a person, and never attempted."""
    return Observation(
        finding_id=finding_id,
        title=title,
        detail=detail,
        evidence=evidence or Evidence(),
        actionable=False,
        actionable_reason=code,
        priority=3,
    )


def matches_rule(rule: str, pattern: str) -> bool:
    """Return whether a pattern names a scanner's rule: in full, as a glob, or as a group such as UP or E5."""
    rule, pattern = rule.lower(), pattern.lower()
    is_group = re.fullmatch(r"[a-z]+\d{0,2}", pattern) and re.fullmatch(rf"{pattern}\d+", rule)
    return rule == pattern or bool(is_group) or fnmatchcase(rule, pattern)


def branch_name(finding_id: str, prefix: str = BRANCH_PREFIX) -> str:
    """Return the name of the branch that holds the finding's patch."""
    return f"{prefix}{finding_id}"


def digest(*parts: object) -> str:
    """Return a short hash of the parts, exactly as servo does. It is used for ids and evidence digests."""
    joined = "|".join(map(str, parts))
    return hashlib.sha256(joined.encode(errors="backslashreplace")).hexdigest()[:16]
