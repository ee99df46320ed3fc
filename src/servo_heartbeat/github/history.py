"""Enough of a repository's runs to know how each workflow stands, in few requests."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor

from msgspec import Struct, field

from servo_heartbeat.github.client import GitHub, RunList
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.replies import Run, Workflow

BRANCH_EVENTS = ("push", "schedule")  # the events that run a branch's own tip, and that no outsider starts
MAX_SINGLE_READS = 50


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


def read_history(github: GitHub, pool: Executor, is_wanted: Callable[[Workflow], bool]) -> History:
    """Raises GitHubError only if no run at all can be read."""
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
        _read_older_runs(github, pool, history, history.default_branch, recent)
    return history


def _workflows_behind(runs: list[Run]) -> tuple[list[Workflow], bool]:
    """The workflows that these runs came from, and whether each one's runs agree on its name."""
    names: dict[tuple[int, str], set[str]] = {}
    for run in runs:
        path = run.path.partition("@")[0]
        names.setdefault((run.workflow_id, path), set()).update([run.name] if run.name else [])
    workflows = [
        Workflow(workflow_id, min(seen) if len(seen) == 1 else path, path)
        for (workflow_id, path), seen in names.items()
    ]
    return workflows, all(len(seen) == 1 for seen in names.values())


def _read_older_runs(github: GitHub, pool: Executor, history: History, branch: str, recent: RunList) -> None:
    """Narrows step by step, as busy branches and workflows push quiet ones off a page."""
    # GitHub's own workflows, such as Dependabot's, have no file and run on no push or schedule.
    with_file = [each for each in history.workflows if not each.path.startswith("dynamic/")]
    unsettled = _unsettled(with_file, recent, history)
    if unsettled and any(run.head_branch != branch for run in recent.runs):  # or it is the same page again
        try:
            on_branch = github.runs(branch=branch)
        except GitHubError as error:
            history.gaps.append(str(error))
            return
        history.runs += on_branch.runs
        unsettled = _unsettled(unsettled, on_branch, history)
    if len(unsettled) > MAX_SINGLE_READS:
        history.gaps.append(f"Only {MAX_SINGLE_READS} of {len(unsettled)} rarely run workflows were read.")
    reads = [pool.submit(_runs_of, github, each, branch, history) for each in unsettled[:MAX_SINGLE_READS]]
    for read in reads:
        try:
            history.runs += read.result()
        except GitHubError as error:
            history.gaps.append(str(error))


def _runs_of(github: GitHub, workflow: Workflow, branch: str, history: History) -> list[Run]:
    found = github.runs(workflow.id, branch=branch)
    if not _unsettled([workflow], found, history):
        return found.runs
    by_event = (github.runs(workflow.id, branch=branch, event=event) for event in BRANCH_EVENTS)
    return [run for each in by_event for run in each.runs]


def _unsettled(workflows: list[Workflow], found: RunList, history: History) -> list[Workflow]:
    """Those whose newest decisive run on the default branch may lie outside what was found."""
    if found.is_whole:
        return []
    if not found.holds_newest:
        return workflows
    settled = {
        run.workflow_id for run in found.runs if run.is_decisive and history.speaks_for_default_branch(run)
    }
    return [workflow for workflow in workflows if workflow.id not in settled]
