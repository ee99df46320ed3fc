"""Finds the job, the matrix entry and the steps that GitHub's names for a failure stand for."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from servo_heartbeat.workflows.expressions import evaluate_text, to_text
from servo_heartbeat.workflows.files import Repository, Step
from servo_heartbeat.workflows.jobs import JobRun, is_linux, job_runs
from servo_heartbeat.workflows.plan import checks_code
from servo_heartbeat.workflows.steps import JobPlan, PlannedStep, Role, read_job

_SEPARATOR = " / "  # between a job's name and its step's
_RUNNER_STEPS = ("Set up job", "Initialize containers", "Stop containers", "Complete job", "Post ")


class FailedJob(Struct, frozen=True):
    """A job of the workflow file that failed in CI."""

    plan: JobPlan
    step_names: tuple[str, ...]  # of its failed steps on GitHub
    positions: frozenset[int]  # of those steps in the job; empty if the file has no step of such a name
    checks_code: bool

    @property
    def title(self) -> str:
        return self.plan.run.title

    @property
    def suspects(self) -> list[PlannedStep]:
        """The steps that may be the ones that failed."""
        return list(filter(self.may_have_failed_in, self.plan.steps))

    @property
    def left_out(self) -> str:
        """Why it is never replayed, or an empty string."""
        run = self.plan.run
        if not is_linux(run):
            return f"it runs on {run.runner}"
        if run.left_out:
            return run.left_out
        step_name = next(iter(self.step_names), "")
        if not self.suspects and (self.positions or step_name.startswith(_RUNNER_STEPS)):
            others = self.why_not_run(step for step in self.plan.steps if step.position is None)
            return others or f'it failed in the step "{step_name}", which does not check the code'
        if all(step.left_out for step in self.suspects) and (why := self.why_not_run(self.suspects)):
            return why
        if not any(step.role is Role.CHECK for step in self.suspects) and self.positions:
            return f'it failed in the step "{step_name}", which only installs'
        return "" if self.checks_code else "it does not check out and check this project's code"

    def may_have_failed_in(self, step: PlannedStep) -> bool:
        if self.positions:
            return step.position in self.positions
        return step.role is Role.CHECK and not any(name.startswith(_RUNNER_STEPS) for name in self.step_names)

    @staticmethod
    def why_not_run(steps: Iterable[PlannedStep]) -> str:
        """Return which of the steps is left out and why, or an empty string. A check comes first."""
        left_out = sorted((step for step in steps if step.left_out), key=lambda step: step.prepares)
        return next((f'the step "{step.title}" is left out because {step.left_out}' for step in left_out), "")


def find_failed_jobs(
    repository: Repository, workflow: str, failures: Sequence[str]
) -> tuple[list[FailedJob], list[str]]:
    """Return the jobs that the failures name, and the failures that name none.

    `workflow` is the name on GitHub. A failure is `job / step`, or only the job's name.
    Only jobs that run on pushes or pull requests are found.
    """
    runs: dict[str, JobRun] = {}
    for run in _runs_of(repository, workflow):
        runs.setdefault(run.title, run)
    steps_by_job: dict[str, list[str]] = {}
    unknown = []
    for failure in failures:
        titles = (title for title in runs if f"{failure}{_SEPARATOR}".startswith(f"{title}{_SEPARATOR}"))
        if title := max(titles, key=len, default=None):
            steps_by_job.setdefault(title, []).append(failure[len(title) + len(_SEPARATOR) :])
        else:
            unknown.append(failure)
    return [_failed_job(repository, runs[title], names) for title, names in steps_by_job.items()], unknown


def _runs_of(repository: Repository, name: str) -> Iterator[JobRun]:
    """Yield the runs of the workflows with this name. If none has it, it may have been renamed: try all."""
    workflows = repository.workflows
    named = [path for path, workflow in workflows.items() if (to_text(workflow.name) or path) == name]
    for path in named or workflows:
        yield from job_runs(repository, path, workflows[path].events(repository.branch))


def _failed_job(repository: Repository, run: JobRun, step_names: Sequence[str]) -> FailedJob:
    names = tuple(filter(None, step_names))
    positions = (index for index, step in enumerate(run.job.steps) if _name_on_github(step, run) in names)
    plan = read_job(repository, run, "replay")
    return FailedJob(plan, names, frozenset(positions), checks_code(plan, repository.prefix))


def _name_on_github(step: Step, run: JobRun) -> str | None:
    unnamed = f"Run {step.uses or to_text(step.run).strip()}".partition("\n")[0]
    name = evaluate_text(step.name or unnamed, run.context)
    return name.strip() if isinstance(name, str) else None
