"""Makes the recipe for the oracle from the steps of a project's CI that can run here."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.onboarding.coverage import left_out_comment, origin_comment
from servo_heartbeat.onboarding.project import Check, Recipe
from servo_heartbeat.proof.oracle import Verdict
from servo_heartbeat.proof.trial import Trial, TriedJob, TriedStep
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.report import OracleStatus
from servo_heartbeat.workflows.commands import Command, exports_for, shared_variables
from servo_heartbeat.workflows.files import Repository
from servo_heartbeat.workflows.steps import PlannedStep, Role
from servo_heartbeat.workspace.workspace import Workspace

_MAX_COMMENTED_LINES = 12
_MAX_HEADING_CHARACTERS = 500
_OWN_GIT_CONFIG = """\
# A check changes git's settings, so it gets a copy of yours.
cp ~/.gitconfig "$scratch/gitconfig" 2>/dev/null; export GIT_CONFIG_GLOBAL=$scratch/gitconfig"""
_CONFLICT = "it passes in its own job, but not after the setup of the other jobs"


class TriedCI(Struct, frozen=True):
    """The jobs of a project's CI after their trial."""

    jobs: Sequence[TriedJob]
    origin: str  # the comment that says which workflows these are, and what they were tried with
    python_setup: Sequence[str]

    def recipe(self, detected: Recipe) -> Recipe:
        """Return CI's recipe. `detected` adds its tests if CI ran none, and all else if no check is left."""
        checks = [(job, tried) for job in self.jobs for tried in job.steps if _is_kept_check(tried)]
        shared = shared_variables(_command(tried) for _, tried in checks)
        own = tuple(_check(job, tried, shared) for job, tried in checks)
        exports = exports_for("\n".join(check.command for check in own), shared)
        if any("git config --global" in check.command for check in own):
            exports.append(_OWN_GIT_CONFIG)
        recipe = Recipe(
            checks=own,
            preamble=("\n".join([self.origin, *exports]) if own else self.origin,),
            setup=self._setup(),
            comments=tuple(_left_out_comments(self.jobs)),
        )
        if recipe.has_tests:
            return recipe
        taken = {text for check in own for text in (check.name, check.command)}
        wanted = (check for check in detected.checks if check.is_test or not own)
        return Recipe(
            checks=(*own, *(check for check in wanted if taken.isdisjoint((check.name, check.command)))),
            preamble=(*recipe.preamble, *detected.preamble),
            setup=(*recipe.setup, *(line for line in detected.setup if line not in recipe.setup)),
            comments=recipe.comments,
        )

    def without_conflicts(self, verdict: Verdict) -> "TriedCI | None":
        """Leave out what fails only when all jobs share a checkout, or return None if nothing does.

        Tests come first: if all of them fail, or if `setup` does, the jobs with another setup are left out.
        Some tests always stay, so a flaky test shows as a red oracle.
        """
        if sum(any(map(_is_kept_check, job.steps)) for job in self.jobs) < 2:
            return None
        passed = [tried for job in self.jobs for tried in job.steps if _is_kept_check(tried) and tried.passed]
        failed = {name for name, check in verdict.checks.items() if not check.passed}
        lost = {tried.step.name for tried in passed} & failed
        tests = {tried.step.name for tried in passed if tried.ran_tests}
        if tests and (verdict.status is OracleStatus.BROKEN or tests <= lost):
            lost = self._checks_with_other_setup() or lost - tests
        return replace(self, jobs=[_without(job, lost) for job in self.jobs]) if lost else None

    def _checks_with_other_setup(self) -> set[str]:
        """Return the checks of the jobs that install something which the test jobs do not."""

        def installs(job: TriedJob) -> set[str]:
            return {_command(tried).script for tried in _setup_of(job) if not tried.step.left_out}

        test_jobs = (job for job in self.jobs if any(tried.ran_tests for tried in job.steps))
        for_tests = {script for job in test_jobs for script in installs(job)}
        others = (job for job in self.jobs if installs(job) - for_tests)
        return {tried.step.name for job in others for tried in job.steps if _is_kept_check(tried)}

    def _setup(self) -> tuple[str, ...]:
        needed = [tried for job in self.jobs for tried in _setup_of(job)]
        kept = [tried for tried in needed if not tried.step.left_out]
        shared = shared_variables(_command(tried) for tried in kept if tried.step.role is Role.SETUP)
        lines = (
            _comment(f"Left out: {tried.step.title}: {tried.step.left_out}.", tried.step)
            if tried.step.left_out
            else _command(tried).without(shared).in_setup
            for tried in needed
        )
        script = list(dict.fromkeys(lines))
        return (*self.python_setup, *(exports_for("\n".join(script), shared) if kept else ()), *script)


def try_ci(workspace: Workspace, repository: Repository, timeout: float) -> TriedCI:
    trial = Trial(workspace, repository, timeout)
    python_setup = trial.use_python(trial.machine.python)
    return TriedCI(trial.try_all(), origin_comment(repository, trial.machine), python_setup)


def _is_kept_check(tried: TriedStep) -> bool:
    return tried.step.role is Role.CHECK and not tried.step.left_out


def _command(tried: TriedStep) -> Command:
    assert tried.step.command  # A step without one is left out.
    return tried.step.command


def _check(job: TriedJob, tried: TriedStep, shared: Collection[str]) -> Check:
    command = _command(tried).without(shared).in_oracle
    return Check(tried.step.name, command, needs="", is_test=tried.ran_tests, source=job.plan.run.source)


def _setup_of(job: TriedJob) -> list[TriedStep]:
    """Return the setup steps that come before a kept check of the job."""
    last = max((at for at, tried in enumerate(job.steps) if _is_kept_check(tried)), default=0)
    return [tried for tried in job.steps[:last] if tried.step.prepares and tried.step.command]


def _without(job: TriedJob, names: Collection[str]) -> TriedJob:
    steps = [
        TriedStep(replace(tried.step, left_out=_CONFLICT)) if tried.step.name in names else tried
        for tried in job.steps
    ]
    return TriedJob(job.plan, steps)


def _left_out_comments(jobs: Sequence[TriedJob]) -> Iterator[str]:
    """Yield a comment for each check that is left out, unless another job runs the same command."""
    seen = {_command(tried).text for job in jobs for tried in job.steps if _is_kept_check(tried)}
    for step in (tried.step for job in jobs for tried in job.steps):
        if step.role is Role.CHECK and step.left_out and not (step.command and step.command.text in seen):
            yield _comment(left_out_comment(step), step)
            seen |= {step.command.text} if step.command else set()


def _comment(heading: str, step: PlannedStep) -> str:
    """Return a heading and, if the step is short and was safe to try, the step as it would be written."""
    text = ""
    if step.command and step.was_tried:
        is_check = step.role is Role.CHECK
        text = f"check {step.name} {step.command.in_oracle}" if is_check else step.command.in_setup
    lines = text.split("\n") if 0 < len(text.splitlines()) <= _MAX_COMMENTED_LINES else []
    return "\n".join(f"# {line}" for line in [one_line(heading, _MAX_HEADING_CHARACTERS), *lines])
