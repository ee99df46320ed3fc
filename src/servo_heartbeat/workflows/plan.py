"""Chooses the jobs of a project's CI that check its code, and the Python to run them with."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from servo_heartbeat.findings import digest
from servo_heartbeat.workflows.files import Repository, Step, UnreadableFile
from servo_heartbeat.workflows.jobs import JobRun, Machine, choose_runs, linux_jobs, other_than_tests
from servo_heartbeat.workflows.shell import may_run_tests, mentions, statements
from servo_heartbeat.workflows.steps import JobPlan, read_job, slug

_GENERAL_NAMES = ("main", "build", "ci", "run", "job", "")
_DIGEST_CHARACTERS = 8


def plan_jobs(repository: Repository, machine: Machine) -> list[JobPlan]:
    """Return the jobs that check the target. Those that seem to run tests are last, so their installs win."""
    plans: list[JobPlan] = []
    runs = [run for runs in linux_jobs(repository) for run in choose_runs(runs, machine)]
    for run, name in zip(runs, _job_names(runs), strict=True):
        plan = read_job(repository, run, name)
        if checks_code(plan, repository.prefix):
            plans.append(plan)
    return sorted(plans, key=_may_run_tests)


def checks_code(plan: JobPlan, prefix: str) -> bool:
    """Return whether a job checks out the code and checks the target, without publishing it."""
    has_code = plan.checkout is not None or bool(plan.run.job.uses)
    return has_code and not plan.run.publishes and _checks_target(plan, prefix)


def choose_python(repository: Repository, available: Sequence[str]) -> str:
    """Return the first available Python that CI's tests use, or else the first of all."""
    jobs = ({run.wanted_version("python") for run in runs} - {""} for runs in linux_jobs(repository))
    wanted = max(jobs, key=len, default=set())  # The tests have the widest matrix.
    default = available[0] if available else ""
    return next((version for version in available if version in wanted), default)


def workflows_digest(repository: Repository) -> str:
    """Return a digest of what the Linux jobs do. The names of steps and versions of actions do not count."""
    steps = [step for runs in linux_jobs(repository) for step in _with_local_actions(repository, runs[0])]
    parts = (
        (step.run, step.uses.partition("@")[0], step.condition, step.env, step.shell, step.working_directory)
        for step in steps
    )
    texts = (msgspec.json.encode(part, order="sorted").decode() for part in parts)
    return digest(*texts)[:_DIGEST_CHARACTERS]


def _with_local_actions(repository: Repository, run: JobRun) -> Iterator[Step]:
    """Yield the settings of the workflow and the job as steps, then the steps and those of local actions."""
    yield Step(env=run.workflow.env)
    yield Step(env=run.job.env, uses=run.job.uses, working_directory=run.run_defaults().working_directory)
    for step in run.job.steps:
        yield step
        if step.uses.startswith("./"):
            with suppress(UnreadableFile):
                yield from repository.action(step.uses).runs.steps


def _job_names(runs: Sequence[JobRun]) -> Iterator[str]:
    """Yield a distinct name for each run: its job's id or, where that says little, its workflow's name."""
    taken: Counter[str] = Counter()
    for run in runs:
        job = slug(run.job_id.rpartition("/")[2])
        workflow = slug(posixpath.splitext(posixpath.basename(run.path))[0])
        is_general = job in _GENERAL_NAMES and workflow not in _GENERAL_NAMES
        words = dict.fromkeys([workflow if is_general else job, *other_than_tests(run)])
        name = slug(" ".join(words)) or "ci"
        if name in taken:
            name = f"{workflow}-{name}"
        taken[name] += 1
        yield name if taken[name] == 1 else f"{name}{taken[name]}"


def _checks_target(plan: JobPlan, prefix: str) -> bool:
    """Return whether the job has a check. For a target in a subfolder, one must run there or name it."""
    if not prefix:
        return bool(plan.checks)
    target = prefix.rstrip("/")
    commands = (step.command for step in plan.checks if step.command)
    return any(
        not command.folder.startswith("..") or mentions(command.script, target) for command in commands
    )


def _may_run_tests(plan: JobPlan) -> bool:
    if other_than_tests(plan.run, with_job_id=True):
        return False
    scripts = (step.command.script for step in plan.checks if step.command)
    return any(may_run_tests(part) for script in scripts for part in statements(script))
