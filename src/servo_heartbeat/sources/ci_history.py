"""Reads enough of a repository's runs to know each workflow's last result on the default branch."""

import random
import re
from concurrent.futures import Executor
from pathlib import Path

import yaml
from msgspec import Struct, field

from servo_heartbeat.config.action_name import DEFAULT_ACTION
from servo_heartbeat.github.client import GitHub, RunList
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.models import BRANCH_EVENTS, MANUAL_EVENT, Run, Workflow, creation_order
from servo_heartbeat.system.files import decode, read_plain_file
from servo_heartbeat.system.yaml_nodes import YamlError, compose

MAX_SINGLE_READS = 100  # workflows that a beat asks about one by one
_MIN_FOR_SHARED_PAGE = 4  # With fewer workflows, it is not worth a request that may settle none of them.
_MAX_WORKFLOW_BYTES = 2**20
_USED_REPOSITORY = re.compile(r"""^[\s-]*uses:\s*["']?([\w-]+/[\w.-]+)[/@]""", re.MULTILINE)


class WorkflowFiles(Struct, frozen=True):
    """What the target's own copies of the workflow files say. Paths are as GitHub gives them."""

    target: Path
    running: str | None = None  # the workflow that this beat runs in, if it is the target's
    action_copy: str | None = None  # the repository that the running action was taken from

    def runs_heartbeat(self, path: str) -> bool:
        used = set(_USED_REPOSITORY.findall(self.text(path)))
        return path == self.running or not used.isdisjoint((DEFAULT_ACTION.repository, self.action_copy))

    def branch_events(self, path: str) -> tuple[str, ...]:
        """Return which of BRANCH_EVENTS can start the workflow: all of them if its file does not say."""
        if path.startswith("dynamic/"):  # GitHub's own workflows, such as Dependabot's, have no file.
            return ()
        triggers = _triggers(self.text(path))
        return tuple(event for event in BRANCH_EVENTS if event in triggers or not triggers)

    def text(self, path: str) -> str:
        return decode(read_plain_file(self.target / path, _MAX_WORKFLOW_BYTES) or b"")


class RunHistory(Struct):
    """The workflows and runs that one beat has read."""

    default_branch: str | None = None
    workflows: list[Workflow] = field(default_factory=list)  # the active ones
    runs: list[Run] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # why something may be missing

    def tests_default_branch(self, run: Run) -> bool:
        """Return whether the run tested the default branch itself, and not a fork's branch of that name."""
        return self._is_on_default_branch(run) and run.event in BRANCH_EVENTS

    def is_manual(self, run: Run) -> bool:
        """Return whether a person started the run on the default branch."""
        return self._is_on_default_branch(run) and run.event == MANUAL_EVENT

    def _is_on_default_branch(self, run: Run) -> bool:
        return bool(self.default_branch) and run.head_branch == self.default_branch and not run.is_from_fork


def read_history(github: GitHub, pool: Executor, files: WorkflowFiles) -> RunHistory:
    """Read the active workflows and their runs. Raise GitHubError only if no run at all can be read."""
    repository = pool.submit(github.repository)
    listed = pool.submit(github.workflows)
    recent = github.runs()
    history = RunHistory(runs=list(recent.runs))
    try:
        history.default_branch = repository.result().default_branch
    except GitHubError as error:
        history.gaps.append(str(error))
    try:
        workflows = listed.result()
    except GitHubError as error:
        workflows, are_names_certain = _workflows_from_runs(recent.runs)
        if not (recent.is_complete and are_names_certain):
            history.gaps.append(f"The workflows could not be listed. {error}")
    # Heartbeat's own workflows are left out, so that a failed beat does not become a finding to pay for.
    history.workflows = [
        workflow
        for workflow in workflows
        if workflow.state == "active" and not files.runs_heartbeat(workflow.path)
    ]
    if history.default_branch is None:
        history.gaps.append("The default branch is unknown.")
    else:
        _OlderRuns(github, pool, history, recent).add_to_history(history.default_branch, files)
    return history


def _triggers(workflow: str) -> list[object]:
    """Return the events under a workflow's `on` key, which holds one event, a list or a mapping."""
    try:
        root = compose(workflow)
    except YamlError:
        return []
    keys = root.value if isinstance(root, yaml.MappingNode) else []
    match next((value for key, value in keys if key.value == "on"), None):
        case yaml.ScalarNode(value=event) if event:
            return [event]
        case yaml.SequenceNode(value=events):
            return [event.value for event in events]
        case yaml.MappingNode(value=settings):
            return [event.value for event, _ in settings]
        case _:
            return []


def _workflows_from_runs(runs: list[Run]) -> tuple[list[Workflow], bool]:
    """Return the workflows that these runs came from, and whether each one's runs agree on its name."""
    names: dict[tuple[int, str], set[str]] = {}
    for run in runs:
        seen = names.setdefault((run.workflow_id, run.workflow_path), set())
        if run.name:
            seen.add(run.name)
    workflows = [
        Workflow(workflow_id, min(seen) if len(seen) == 1 else path, path)
        for (workflow_id, path), seen in names.items()
    ]
    return workflows, all(len(seen) == 1 for seen in names.values())


class _OlderRuns:
    """Finds the runs of quiet workflows: those whose last result is not on the first page of all runs.

    A workflow is *settled* once its newest decisive run on the default branch is known, or known not to
    exist. Nothing is kept between beats, because a re-run can change any result.
    """

    def __init__(self, github: GitHub, pool: Executor, history: RunHistory, recent: RunList) -> None:
        self._github = github
        self._pool = pool
        self._history = history
        self._recent = recent
        self._runs: list[Run] = []
        self._unread: set[int] = set()  # workflows for which a request failed or was not made

    def add_to_history(self, branch: str, files: WorkflowFiles) -> None:
        """Read the quiet workflows' runs on the default branch. Each usually takes one request."""
        paths = {workflow.id: workflow.path for workflow in self._history.workflows}
        quiet = self._unsettled(list(paths), self._recent)
        events = {workflow_id: files.branch_events(paths[workflow_id]) for workflow_id in quiet}
        # GitHub filters by one event only. For a workflow with several, first try a list of all its runs.
        # That fails to settle it only if runs on other events fill the page.
        with_one = [workflow_id for workflow_id in quiet if len(events[workflow_id]) == 1]
        with_several = [workflow_id for workflow_id in quiet if len(events[workflow_id]) > 1]
        pending = with_one + self._read(with_several, branch=branch)
        for event in BRANCH_EVENTS:
            with_event = [workflow_id for workflow_id in pending if event in events[workflow_id]]
            self._read(with_event, branch=branch, event=event)
        # With only some of a workflow's runs, an old result could be taken for the newest.
        self._history.runs += [run for run in self._runs if run.workflow_id not in self._unread]

    def _read(self, workflow_ids: list[int], **filters: str) -> list[int]:
        """Read these workflows' runs that match the filters, and return the workflows still unsettled."""
        if len(workflow_ids) >= _MIN_FOR_SHARED_PAGE:
            workflow_ids = self._read_shared_page(workflow_ids, filters)
        requests = {
            workflow_id: self._pool.submit(self._github.runs, workflow_id, **filters)
            for workflow_id in self._within_limit(workflow_ids)
        }
        unsettled = []
        for workflow_id, request in requests.items():
            try:
                found = request.result()
            except GitHubError as error:
                self._skip([workflow_id], str(error))
            else:
                self._runs += found.runs
                unsettled += self._unsettled([workflow_id], found)
        return unsettled

    def _read_shared_page(self, workflow_ids: list[int], filters: dict[str, str]) -> list[int]:
        """Read one page of all workflows' matching runs, and return the workflows still unsettled."""
        if all(filters == {"branch": run.head_branch} for run in self._recent.runs):
            return workflow_ids  # It would be the first page again.
        try:
            found = self._github.runs(None, **filters)
        except GitHubError as error:
            self._skip(workflow_ids, str(error))
            return []
        self._runs += found.runs
        return self._unsettled(workflow_ids, found)

    def _within_limit(self, workflow_ids: list[int]) -> list[int]:
        """Return as many as one beat may read, in random order so that no workflow is always left out."""
        shuffled = random.sample(workflow_ids, len(workflow_ids))
        if len(shuffled) > MAX_SINGLE_READS:
            self._skip(
                shuffled[MAX_SINGLE_READS:],
                f"Only {MAX_SINGLE_READS} of {len(shuffled)} quiet workflows were read. Each beat picks "
                "them at random. Disable unused workflows so that all are read.",
            )
        return shuffled[:MAX_SINGLE_READS]

    def _skip(self, workflow_ids: list[int], reason: str) -> None:
        self._unread.update(workflow_ids)
        self._history.gaps.append(reason)

    def _unsettled(self, workflow_ids: list[int], found: RunList) -> list[int]:
        """Return the workflows whose newest decisive run may be on a later page than `found`."""
        if found.is_complete:
            return []
        if not (found.runs and found.holds_newest):
            return workflow_ids
        oldest = min(map(creation_order, found.runs))
        settled = {
            run.workflow_id
            for run in self._recent.runs + self._runs
            if run.is_decisive and self._history.tests_default_branch(run) and creation_order(run) >= oldest
        }
        return [workflow_id for workflow_id in workflow_ids if workflow_id not in settled]
