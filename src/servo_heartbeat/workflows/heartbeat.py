"""Tells whether a workflow runs heartbeat."""

import re
from itertools import islice

from servo_heartbeat.config.action_name import DEFAULT_ACTION
from servo_heartbeat.workflows.actions import action_name
from servo_heartbeat.workflows.files import WORKFLOW_PATH, Repository, UnreadableFile

_MODES_WITHOUT_BEAT = ("publish", "fleet-plan", "fleet-report")
_MAX_FILES = 5  # the workflow, and the local workflows and actions that it calls


def runs_heartbeat(repository: Repository, path: str, copy: str | None = None) -> bool:
    """Return whether a job or a step uses heartbeat, directly or through the repository's own files.

    `copy` is the `owner/name` of another repository that holds heartbeat's action.
    """
    names = {name.lower() for name in (DEFAULT_ACTION.repository, copy) if name}
    paths = [path]
    for file in islice(paths, _MAX_FILES):  # The list grows meanwhile.
        for uses in _used_by(repository, file):
            if "/".join(action_name(uses).split("/")[:2]) in names:
                return True
            if uses.startswith("./") and uses[2:] not in paths:
                paths.append(uses[2:])
    return False


def uses_docker_action(repository: Repository, copy: str | None = None) -> bool:
    """Return whether a workflow runs a beat with the Docker action. A fork keeps the action's name."""
    jobs = (job for workflow in repository.workflows.values() for job in workflow.jobs.values())
    steps = (step for job in jobs for step in job.steps if step.inputs.get("mode") not in _MODES_WITHOUT_BEAT)
    used = (action_name(step.uses) for step in steps)
    own_name = DEFAULT_ACTION.repository.partition("/")[2]
    return any(re.fullmatch(rf"[\w-]+/{own_name}", name) or (copy and name == copy.lower()) for name in used)


def _used_by(repository: Repository, path: str) -> list[str]:
    """Return every `uses` of a workflow file, or of the action in a folder."""
    try:
        if not WORKFLOW_PATH.fullmatch(path):
            return [step.uses for step in repository.action(path or ".").runs.steps]
        jobs = repository.workflow(path).jobs.values()
        return [*(job.uses for job in jobs), *(step.uses for job in jobs for step in job.steps)]
    except UnreadableFile:
        return []
