"""Enough of a repository's runs to know how each workflow stands, in few requests."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor

from msgspec import Struct, field

from servo_heartbeat.github.client import GitHub, RunList
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.replies import Run, Workflow
from servo_heartbeat.github.trails import Trail, Trails

BRANCH_EVENTS = ("push", "schedule")  # the events that run a branch's own tip, and that no outsider starts
MAX_SINGLE_READS = 50
_FEW = 10  # Only for more workflows than this is it worth a page that may settle none of them.


class History(Struct):
    default_branch: str | None = None
    workflows: list[Workflow] = field(default_factory=list)  # the active ones
    runs: list[Run] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # why something may be missing

    def speaks_for_default_branch(self, run: Run) -> bool:
        """A fork's branch, or a pull request's, can have the same name."""
        on_branch = self.default_branch is not None and run.head_branch == self.default_branch
        return on_branch and run.event in BRANCH_EVENTS and not run.is_from_fork


def newest_decisive(runs: Iterable[Run]) -> Run | None:
    # By creation, so that re-running an old commit says nothing about a newer one.
    decisive = (run for run in runs if run.is_decisive)
    return max(decisive, key=lambda run: (run.created_at, run.id), default=None)


def read_history(
    github: GitHub, pool: Executor, is_wanted: Callable[[Workflow], bool], trails: Trails
) -> History:
    """Lays the trails anew. Raises GitHubError only if no run at all can be read."""
    repository, listed = pool.submit(github.repository), pool.submit(github.workflows)
    recent = github.runs()
    history = History(runs=list(recent.runs))
    try:
        history.default_branch = repository.result().default_branch
    except GitHubError as error:
        history.gaps.append(str(error))
    try:
        workflows = listed.result()
    except GitHubError as error:
        workflows, are_names_sure = _workflows_behind(recent.runs)
        if not (recent.is_whole and are_names_sure):
            history.gaps.append(f"The workflows could not be listed. {error}")
    history.workflows = [each for each in workflows if each.state == "active" and is_wanted(each)]
    if history.default_branch is None:
        history.gaps.append("The default branch is unknown.")
    else:
        _OlderRuns(github, history, history.default_branch, recent, trails).read(pool)
    return history


def _workflows_behind(runs: list[Run]) -> tuple[list[Workflow], bool]:
    """The workflows that these runs came from, and whether each one's runs agree on its name."""
    names: dict[tuple[int, str], set[str]] = {}
    for run in runs:
        names.setdefault((run.workflow_id, run.workflow_path), set()).update([run.name] if run.name else [])
    workflows = [
        Workflow(workflow_id, min(seen) if len(seen) == 1 else path, path)
        for (workflow_id, path), seen in names.items()
    ]
    return workflows, all(len(seen) == 1 for seen in names.values())


class _OlderRuns:
    """Busy branches and workflows push quiet ones off the first page. Each then costs about one request."""

    def __init__(
        self, github: GitHub, history: History, branch: str, recent: RunList, trails: Trails
    ) -> None:
        self._github, self._history, self._branch, self._recent = github, history, branch, recent
        self._trails = trails
        if trails.subject != (subject := f"{github.access.api_url} {github.access.repository} {branch}"):
            trails.subject, trails.by_workflow = subject, {}

    def read(self, pool: Executor) -> None:
        history, trails = self._history, self._trails
        laid: dict[int, Trail] = {}
        reads = {each: pool.submit(self._runs_of, each) for each in self._to_read()}
        for workflow_id, read in reads.items():
            try:
                runs, trail = read.result()
            except GitHubError as error:
                history.gaps.append(str(error))
            else:
                history.runs += runs
                laid |= {workflow_id: trail} if trail else {}
        trails.by_workflow = laid
        trails.laid_at = max((run.created_at for run in self._recent.runs), default=None)

    def _to_read(self) -> list[int]:
        history, trails = self._history, self._trails
        # GitHub's own workflows, such as Dependabot's, have no file and run on no push or schedule.
        with_file = [each.id for each in history.workflows if not each.path.startswith("dynamic/")]
        unsettled = self._unsettled(with_file, self._recent)
        free = [each for each in unsettled if trails.through(self._recent, each) == Trail()]
        costly = self._narrowed([each for each in unsettled if each not in free])
        costly.sort(key=lambda each: (each < trails.resume_at, each))
        if len(costly) > MAX_SINGLE_READS:
            trails.resume_at = costly[MAX_SINGLE_READS]
            history.gaps.append(
                f"Only {MAX_SINGLE_READS} of {len(costly)} quiet workflows were read. The next beat goes on."
            )
        return free + costly[:MAX_SINGLE_READS]

    def _narrowed(self, unsettled: list[int]) -> list[int]:
        is_same_page = all(run.head_branch == self._branch for run in self._recent.runs)
        if len(unsettled) <= _FEW or is_same_page:
            return unsettled
        try:
            on_branch = self._github.runs(branch=self._branch)
        except GitHubError as error:
            self._history.gaps.append(str(error))
            return []
        self._history.runs += on_branch.runs
        return self._unsettled(unsettled, on_branch)

    def _runs_of(self, workflow_id: int) -> tuple[list[Run], Trail | None]:
        found = self._recent
        if not self._trails.through(found, workflow_id):
            found = self._github.runs(workflow_id, branch=self._branch)
            if not self._unsettled([workflow_id], found):
                return found.runs, None if found.runs else Trail()
        trail = self._trails.through(found, workflow_id) or Trail(BRANCH_EVENTS)
        runs = self._own(workflow_id, found) + self._on_events(workflow_id, trail.events)
        if not trail.leads_to(newest_decisive(runs)):
            runs += self._on_events(workflow_id, (it for it in BRANCH_EVENTS if it not in trail.events))
        return runs, _trail_of(runs)

    def _on_events(self, workflow_id: int, events: Iterable[str]) -> list[Run]:
        lists = (self._github.runs(workflow_id, branch=self._branch, event=event) for event in events)
        return [run for found in lists for run in self._own(workflow_id, found)]

    def _own(self, workflow_id: int, found: RunList) -> list[Run]:
        runs = (run for run in found.runs if run.workflow_id == workflow_id)
        return list(filter(self._history.speaks_for_default_branch, runs))

    def _unsettled(self, workflow_ids: list[int], found: RunList) -> list[int]:
        """Those whose newest decisive run on the default branch may lie outside what was found."""
        if found.is_whole:
            return []
        if not found.holds_newest:
            return workflow_ids
        return [each for each in workflow_ids if not newest_decisive(self._own(each, found))]


def _trail_of(runs: list[Run]) -> Trail:
    decisive = newest_decisive(runs)
    events = {run.event for run in runs if not decisive or run.created_at >= decisive.created_at}
    return Trail(tuple(sorted(events)), decisive.created_at if decisive else None)
