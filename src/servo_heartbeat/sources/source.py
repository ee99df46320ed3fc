"""The interface that every source of findings implements. CONTRIBUTING.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct, field

from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.settings import Config
from servo_heartbeat.diagnosis.history import CommitHistory
from servo_heartbeat.diagnosis.runs import Runs
from servo_heartbeat.findings import Finding, SourceKind, SourceResult
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.pulls import OwnPullRequest
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.notices import Notices
from servo_heartbeat.proof.excuses import Excuses
from servo_heartbeat.proof.oracle import untracked_copies
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.render import words
from servo_heartbeat.report import Ending
from servo_heartbeat.skills.topic import Topic
from servo_heartbeat.system.git import Patch
from servo_heartbeat.system.process import Finished
from servo_heartbeat.watchers.watcher import Watcher, load_watchers
from servo_heartbeat.workspace.base import BaseRevision, find_base
from servo_heartbeat.workspace.factory import WorkspaceFactory
from servo_heartbeat.workspace.workspace import Workspace

RunCommand = Callable[[Sequence[str]], Finished]

if TYPE_CHECKING:
    from servo_heartbeat.sources.ci_replay import CiReplays


class Rerun(Struct, frozen=True):
    """A run of CI that passed only in a later attempt."""

    run_id: int
    commit: str


class Discovery(Struct, frozen=True):
    """What discovery learned about the repository. It is saved, because `dispatch` can run on its own."""

    default_branch: str | None = None
    green_commits: tuple[str, ...] = ()  # where a default-branch workflow's newest result is green
    ci_known: bool = False  # whether any default-branch workflow's result was read, red or green
    own_pulls: tuple[OwnPullRequest, ...] = field(default=(), name="proposals")
    run_reviews: dict[str, str] = {}  # the real conclusions of runs whose jobs were read, see RunReviews
    reruns: tuple[Rerun, ...] = ()  # Those that are saved have been searched for flaky tests.
    has_own_issues: bool = False  # whether an issue that `publish` opened, such as the dashboard, is open


class SourceContext(ExitStack):
    """What sources work with during one beat. Closing it removes the beat's workspaces."""

    checked_base: BaseCommit  # set once the oracle has run on the base, which is before any attempt

    def __init__(
        self,
        inbox: Inbox,
        config: Config,
        environment: Environment,
        notices: Notices,
        run_id: str,
        github: GitHub | None = None,
        base_ref: str | None = None,
    ) -> None:
        """`github` is None for a repository that is not on GitHub. `base_ref` is the value of `--base`."""
        super().__init__()
        self.inbox, self.config, self.environment = inbox, config, environment
        self.notices, self.run_id, self.github = notices, run_id, github
        self.discovery = Discovery()
        self.base: BaseRevision | None = None  # set once it is found
        self.experiment_runs: Runs | None = None  # set by the first experiment; all share its time
        self.replays: CiReplays | None = None  # set once the base is checked, if CI is red
        self._base_ref = base_ref

    @cached_property
    def workspaces(self) -> WorkspaceFactory:
        """Find the base, or raise BaseNotFound. All users share one factory, so `setup` runs once."""
        target = self.inbox.folder.target
        base = find_base(target, self._base_ref, self.discovery.default_branch, self.notices)
        self.base = base
        extra_files = untracked_copies(target, base.commit)
        factory = WorkspaceFactory(base, extra_files, self.config, self.environment, self.notices)
        return self.enter_context(factory)

    @cached_property
    def history(self) -> CommitHistory:
        access = self.github.access if self.github else None
        return self.enter_context(CommitHistory(self.workspaces.base, access, self.environment))

    @cached_property
    def watchers(self) -> dict[str, Watcher]:
        return load_watchers(self.config.watchers)


class Candidate(Struct, frozen=True):
    """The findings that one patch is meant to fix."""

    findings: tuple[Finding, ...]

    @property
    def lead(self) -> Finding:
        """The finding whose id names the attempt's files and branch."""
        return self.findings[0]

    def without(self, finding_ids: Collection[str]) -> "Candidate":
        return Candidate(tuple(finding for finding in self.findings if finding.finding_id not in finding_ids))


class ContextBlock(Struct, frozen=True):
    """Untrusted text for the agent to read, under a heading that heartbeat wrote."""

    heading: str
    text: str


class AgentContext(Struct, frozen=True):
    """What a source tells the agent about a candidate."""

    candidate: Candidate  # the findings that the agent works on, which may be fewer than were planned
    blocks: Sequence[ContextBlock]
    topic: Topic = Topic()  # what skills are chosen for
    advice: str = ""  # trusted text that follows the task
    task: str | None = None  # in place of the source's usual task


class NoAgent(Enum):
    """Why a source does not let an agent work on a candidate."""

    DENIED = auto()  # It must not be worked on.
    POSTPONED = auto()  # That cannot be decided now, so it stays in the queue.


class FreeFix(Struct, frozen=True):
    """Commands or ready patches that may fix a candidate without a model."""

    candidate: Candidate
    commands: Sequence[tuple[str, ...]]
    # For each finding that they must fix: a digest that changes when running them again could do better.
    digests: dict[str, str]
    patches: Sequence[Patch] = ()  # in place of commands. The first that is accepted counts.
    is_divisible: bool = False  # Its changes to some files are of use without the others.


class Reproduction(Struct, frozen=True):
    """Whether a finding's failure shows on the base."""

    is_reproduced: bool
    is_certain: bool = True  # If not, something on this machine kept a check from running.
    why_not: str | None = None


class Source(ABC):
    """One kind of finding: how it is found, what an agent is told about it, and what proves a fix."""

    kind: ClassVar[SourceKind]
    label: ClassVar[str]  # its name in summaries
    task: ClassVar[str]  # tells the agent what to do, and what `verify` will accept
    # Whether its findings mean that the base is red. No other finding is attempted on a red base.
    fixes_red_base: ClassVar[bool] = False
    # Whether it reads the base itself, so that a finding which it still shows was not fixed by a merge.
    reads_base: ClassVar[bool] = False

    def __init__(self, context: SourceContext) -> None:
        self.context = context

    @abstractmethod
    def read(self) -> Iterator[SourceResult]:
        """Yield what the source shows now. Each result is in the inbox when the generator resumes.

        A source that cannot be read yields a result with that health and cause. If it raises anything but a
        Refusal, it is skipped and reported as a bug.

        Read files from the base commit (`context.workspaces`), and set `reads_base`. Patches are proven on
        the base, so a finding from an uncommitted file would look fixed by any patch.

        Give each observation an `evidence_digest`, so that new evidence earns another attempt, and a
        `priority` from 0 to 3 (highest first). `Evidence.path` is relative to the target. The text for an
        `actionable_reason` is optional, and goes in render/words.py. A source's text counts as a
        contributor's unless the source is in `_FIRST_PARTY_SOURCES` in inbox/lifecycle.py.
        """

    def check_base(self, base: BaseCommit) -> None:  # noqa: B027 (it is optional)
        """Run the source's own checks on the base, if it has any. This follows the oracle's run."""

    def reproduction(self, finding: Finding, base: BaseCommit) -> Reproduction:
        """Return whether the base still has the problem. By default, only the source's next read can tell."""
        return Reproduction(is_reproduced=True)

    def confirm(self, candidate: Candidate) -> bool:
        """Return whether the source's own checks still fail. This is called before each attempt."""
        return True

    def group(self, queued: Sequence[Finding]) -> list[Candidate]:
        """Return this source's candidates among the queued findings of all sources: by default, one each."""
        return [Candidate((finding,)) for finding in queued if finding.source is self.kind]

    def starting_point(self, candidate: Candidate, base: BaseCommit) -> BaseCommit | None:
        """Return the commit that the candidate's patch starts from, or None if there can be no patch now.

        Fixers and agents work there, and `verify` gets it as its base. A source that starts anywhere but on
        the base sets `Evidence.start_commit`, so that a saved patch is verified again when that changes.
        """
        return base

    def free_fix(
        self, candidate: Candidate, planned: Sequence[Candidate], base: BaseCommit
    ) -> FreeFix | None:
        """Return the commands to try before an agent is paid. By default there are none."""
        return None

    def run_free_fix(self, fix: FreeFix, base: BaseCommit, workspace: Workspace, run: RunCommand) -> set[str]:
        """Make the fix in the workspace. `run` runs a command there, and adds it to the transcript.

        Return the ids of the findings whose fix was limited by a skip. No agent is paid for those.
        """
        for argv in fix.commands:
            run(argv)
        return set()

    def record_runs(self, base: BaseCommit) -> None:  # noqa: B027 (it is optional)
        """Record the findings that the beat's runs on the base have shown. This follows all attempts."""

    def last_resorts(self, base: BaseCommit) -> Iterator[FreeFix]:
        """Yield free fixes for what the beat's attempts have left unfixed. By default there are none."""
        return iter(())

    @abstractmethod
    def agent_context(self, candidate: Candidate) -> AgentContext | NoAgent:
        """Return what the agent must know. This is called just before money is spent on the candidate."""

    def read_problem(self, candidate: Candidate) -> bool:
        """Fetch what `problem` needs, for a saved patch. Return False if that is not possible now."""
        return True

    def problem(self, candidate: Candidate) -> str:
        """Return a person's description of the problem, if there is one. What it names is never excused."""
        return ""

    def excuses(self, candidate: Candidate, base: BaseCommit) -> Excuses:
        """Return the base's excuses that hold for this candidate."""
        return base.assessment.excuses.without_named_in(self.problem(candidate))

    @abstractmethod
    def verify(self, candidate: Candidate, patch: Patch, base: BaseCommit) -> Verification:
        """Decide whether the patch is proven to fix the candidate.

        There is no default, so that a new source cannot be proven by accident. Most sources first call
        `base.verifier.verify`, which checks the rules and runs the oracle, and then add their own check.
        `Change.path` is relative to the repository, so compare it with `prefix + Evidence.path`, where the
        prefix is `base.workspaces.base.prefix`.
        """

    @classmethod
    @abstractmethod
    def commit_subject(cls, lead: Finding) -> str:
        """Return the subject of the commit in the attempt's worktree.

        It must not quote the finding: on a push, foreign text could close an issue or mention someone.
        """

    @classmethod
    def attempt_title(cls, candidate: Candidate) -> str:
        """Return the heading of an attempt at these findings."""
        return candidate.lead.title

    @classmethod
    def pull_title(cls, lead: Finding, count: int) -> str:
        """Return the title of a pull request that fixes `count` findings. The caller escapes it."""
        return f"Fix: {words.title(lead)}"


class ListedSource(Source):
    """A source whose findings are only shown to a person. None is ever attempted or proven."""

    task = ""

    def group(self, queued: Sequence[Finding]) -> list[Candidate]:
        return []

    def agent_context(self, candidate: Candidate) -> NoAgent:
        return NoAgent.DENIED

    def verify(self, candidate: Candidate, patch: Patch, base: BaseCommit) -> Verification:
        return Verification(Ending.UNPROVABLE, f"No patch can fix a {self.kind} finding.")

    @classmethod
    def commit_subject(cls, lead: Finding) -> str:
        return f"Work on finding {lead.finding_id}"
