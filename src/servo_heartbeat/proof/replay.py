"""Replays a failed job of CI from the base's own workflow file, as a check beside the oracle."""

import logging
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import StrEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.proof.comparison import (
    Failure,
    compare_results,
    compare_totals,
    detects_early_exit,
    newly_blocked,
    why_network_may_be_the_cause,
    without_unstable_tests,
)
from servo_heartbeat.proof.interpreters import wanted_interpreters, with_python_for_uv
from servo_heartbeat.proof.oracle import Verdict
from servo_heartbeat.proof.reports import read_reports, report_variables, selection_variables
from servo_heartbeat.proof.trial import Trial, TriedStep
from servo_heartbeat.proof.verifier import Preparation, Verifier, setup_verdict
from servo_heartbeat.render.escape import one_line, shorten
from servo_heartbeat.report import Ending, OracleStatus
from servo_heartbeat.system.git import Patch
from servo_heartbeat.workflows.commands import exports_for
from servo_heartbeat.workflows.failures import FailedJob
from servo_heartbeat.workflows.files import Repository
from servo_heartbeat.workflows.steps import Role
from servo_heartbeat.workspace.factory import WorkspaceFactory
from servo_heartbeat.workspace.setup_script import SetupFailed
from servo_heartbeat.workspace.workspace import Workspace

log = logging.getLogger(__name__)

_MAX_OUTPUT_CHARACTERS = 20_000
_PROVIDE_PIP = "python -m pip --version >/dev/null 2>&1 || python -m ensurepip --default-pip"
# The output goes to the log as well, because a long one is cut before it gets here.
_RUN_WITH_LOG = 'set -o pipefail; bash -e -c "$1" </dev/null 2>&1 | tee "$2"'


class Result(StrEnum):
    """What a job does on the base."""

    FAILS = auto()
    PASSES = auto()
    NOT_TAKEN = auto()  # Its files show that it is never replayed.
    CANNOT_RUN = auto()  # It was tried, and showed nothing about the code.


class ReplayStep(Struct, frozen=True):
    title: str
    script: str  # for `bash -e`, in the project's folder
    is_check: bool = False
    runs_tests: bool = False


class Replay(Struct, frozen=True):
    """A failed job of CI, and what it does here on the base."""

    job: str  # as GitHub shows it
    result: Result
    why: str = ""  # why it does not fail here as it does in CI
    steps: tuple[ReplayStep, ...] = ()
    verdict: Verdict = Verdict(OracleStatus.UNKNOWN)
    missing_interpreters: tuple[str, ...] = ()  # The machine's own were used in their place.

    @property
    def script(self) -> str:
        """All of its steps as one script, for the agent and for the rules."""
        return "\n".join(f"# {step.title}\n(\n{step.script}\n)" for step in self.steps)

    @property
    def explanation(self) -> str:
        """Why it is not a check, for a person."""
        verb = "passes here" if self.result is Result.PASSES else "cannot be replayed"
        reason = f": {self.why}" if self.why else ""
        sentence = f'The job "{self.job}" {verb}{reason}.'
        missing = " and ".join(self.missing_interpreters)
        return f"{sentence} It uses {missing}, which is not available here." if missing else sentence


class ReplayRun(Struct, frozen=True):
    """One run of a job's steps. Like CI, it stops at the first that fails."""

    verdict: Verdict
    failed_step: ReplayStep | None = None


class Replayer:
    """Runs jobs on one base commit. Each run has a fresh workspace, so its installs affect no other."""

    def __init__(self, workspaces: WorkspaceFactory, timeout: float) -> None:
        self._workspaces = workspaces
        self._timeout = timeout

    def try_on_base(self, job: FailedJob, repository: Repository) -> Replay:
        """Try the job's steps as `init` would. If it fails where it did in CI, run it again to be sure."""
        if job.left_out:
            return Replay(job.title, Result.NOT_TAKEN, job.left_out)
        log.info("Replaying the job %s on the base", one_line(job.title))
        with self._workspaces.open() as workspace:
            preparations, missing = self._prepare(job, workspace)
            trial = Trial(workspace, repository, self._timeout, undoes_changes=False)
            run = job.plan.run if missing else with_python_for_uv(job.plan.run)
            tried = trial.try_job(replace(job.plan, run=run)).steps
        replay = Replay(job.title, Result.PASSES, missing_interpreters=missing)
        suspects = [step for step in tried if job.may_have_failed_in(step.step)]
        failing = next((step for step in suspects if not (step.passed or step.step.left_out)), None)
        if failing is None:
            why = job.why_not_run(step.step for step in suspects)
            was_tried = any(step.step.left_out and step.step.was_tried for step in suspects)
            result = Result.CANNOT_RUN if was_tried else Result.NOT_TAKEN
            return replace(replay, result=result, why=why) if why else replay
        replay = replace(replay, steps=(*preparations, *map(_to_replay, _needed_steps(tried, failing))))
        return self.confirm(replay)

    def confirm(self, replay: Replay) -> Replay:
        """Run a job that has failed on the base again, and return it with the new result."""
        log.info("Replaying the job %s on the base again, to confirm that it fails", one_line(replay.job))
        run = self.run(replay)
        if run.verdict.status is OracleStatus.RED:
            return replace(replay, result=Result.FAILS, verdict=run.verdict)
        if run.verdict.is_green:
            return replace(replay, result=Result.PASSES, why="it failed once, and then passed", steps=())
        return replace(replay, result=Result.CANNOT_RUN, why=_what_failed(run), steps=())

    def check(self, replay: Replay, patch: Patch, verifier: Verifier) -> tuple[Failure | None, str]:
        """Return why the job does not pass with the patch, if it does not, and the job's output."""
        log.info("Replaying the job %s on the patch, in a clean checkout", one_line(replay.job))
        run = self.run(replay, patch)
        before, after = replay.verdict, run.verdict
        if not after.is_green:
            why = f'The CI job "{replay.job}" does not pass with the patch: {_what_failed(run)}.'
            if blocked := newly_blocked(before, after):
                why = f"{why} {blocked}"
            return Failure(Ending.BELOW_THRESHOLD, why), after.output
        failure = compare_results(before, after) if before.tests else compare_totals(before, after, "")
        if failure and failure.ending is not Ending.BELOW_THRESHOLD and after.tests:
            failure = compare_results(without_unstable_tests(before, self.run(replay).verdict, after), after)
        if not failure:
            doubt = None if detects_early_exit(before, after) else verifier.why_it_may_exit_early(patch)
            doubt = doubt or why_network_may_be_the_cause((before,), after)
            failure = Failure(Ending.UNPROVABLE, doubt) if doubt else None
        if failure:
            failure = replace(failure, why=f'In the CI job "{replay.job}": {failure.why}')
        return failure, after.output

    def run(
        self,
        replay: Replay,
        patch: Patch = (),
        only_tests: Collection[str] = (),
        prepare: Preparation | None = None,
    ) -> ReplayRun:
        """Run the job's steps in a clean checkout with this patch. The rest is for experiments."""
        try:
            with self._workspaces.open(patch) as workspace:
                if self._workspaces.needs_setup_again(patch):
                    self._workspaces.set_up(workspace)
                variables = {**(prepare(workspace) if prepare else {}), **selection_variables(only_tests)}
                return self._run_steps(replay.steps, workspace, variables)
        except SetupFailed as error:
            if not (patch or prepare):
                raise
            return ReplayRun(setup_verdict(error))

    def _prepare(self, job: FailedJob, workspace: Workspace) -> tuple[list[ReplayStep], tuple[str, ...]]:
        """Set up what a runner would. Return the steps that do so, and the interpreters that are missing."""
        steps, missing = [], []
        interpreters = wanted_interpreters(job.plan.run)
        scripts = (step.command.script for step in job.plan.steps if step.command)
        needs_pip = interpreters or any(re.search(r"\bpip", script) for script in scripts)
        if needs_pip and not workspace.run(["bash", "-c", _PROVIDE_PIP], timeout=self._timeout).code:
            steps.append(ReplayStep("Provide pip", _PROVIDE_PIP))
        for interpreter in interpreters:
            if workspace.run(["bash", "-e", "-c", interpreter.script], timeout=self._timeout).code:
                missing.append(interpreter.name)
            else:
                steps.append(ReplayStep(f"Use {interpreter.name}", interpreter.script))
        return steps, tuple(missing)

    def _run_steps(
        self, steps: Sequence[ReplayStep], workspace: Workspace, variables: Mapping[str, str]
    ) -> ReplayRun:
        reports, started = workspace.temp / "reports", time.time()
        # The folders are made before any step runs, because a step could put a link in a folder's place.
        for number in range(len(steps)):
            (reports / f"step-{number}").mkdir(parents=True)
        workspace.sandbox.make_writable(reports)
        status, failed_step, outputs = OracleStatus.GREEN, None, []
        blocked: list[str] = []
        for number, step in enumerate(steps):
            folder = reports / f"step-{number}"
            finished = workspace.run(
                ["bash", "-c", _RUN_WITH_LOG, "bash", step.script, f"{folder}.log"],
                variables={**variables, **(report_variables(workspace, folder) if step.is_check else {})},
                timeout=self._timeout,
            )
            blocked += (host for host in finished.blocked_hosts if host not in blocked)
            if step.is_check or finished.code:
                outputs.append(f"== {step.title}\n{finished.output.rstrip()}")
            if finished.timed_out:
                outputs.append(f"[It was ended after {self._timeout:g} s. `oracle.timeout` sets the limit.]")
            if finished.code:
                is_red = step.is_check and not (finished.timed_out or finished.never_started)
                status, failed_step = OracleStatus.RED if is_red else OracleStatus.BROKEN, step
                break
        tests = read_reports(reports, workspace.project, started=started).tests
        output = shorten("\n".join(outputs), _MAX_OUTPUT_CHARACTERS)
        return ReplayRun(Verdict(status, output, tests=tests, blocked_hosts=tuple(blocked)), failed_step)


def why_it_differs(replay: Replay, failing_in_ci: Collection[str] | None, excused: Collection[str]) -> str:
    """Return why the tests that fail in a replay may not be CI's failure, or an empty string.

    `failing_in_ci` holds those of them that CI's log names. It is None if the log names no test at all.
    """
    failing = replay.verdict.failing_tests
    others = failing.intersection(excused) if failing_in_ci is None else failing.difference(failing_in_ci)
    if others:
        return f"tests fail here that CI does not fail on, such as `{one_line(min(others))}`"
    if failing and failing_in_ci is None and replay.missing_interpreters:
        return "its tests fail here, but nothing shows that CI fails on the same ones"
    return ""


def _needed_steps(tried: Sequence[TriedStep], failing: TriedStep) -> Iterator[TriedStep]:
    """Yield the steps that must pass with a patch.

    A check that fails before CI's failure fails only here. CI never reached the later ones, so they count,
    apart from failing tests: only the oracle can tell which of those are excused.
    """
    is_later = False
    for step in tried:
        if step.passed or step is failing or (is_later and not (step.step.left_out or step.ran_tests)):
            yield step
        is_later |= step is failing


def _to_replay(tried: TriedStep) -> ReplayStep:
    step = tried.step
    assert step.command  # A step without one is left out.
    script = "\n".join([*exports_for(step.command.text, {}), step.command.text])
    return ReplayStep(step.title, script, step.role is Role.CHECK, tried.ran_tests)


def _what_failed(run: ReplayRun) -> str:
    if run.failed_step is None:
        return "`setup` fails"
    verb = "fails" if run.verdict.status is OracleStatus.RED else "cannot run"
    return f'the step "{run.failed_step.title}" {verb}'
