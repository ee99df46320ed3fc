"""Decides what a workflow's runs say about the default branch, where their conclusions alone mislead."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from msgspec.structs import replace

from servo_heartbeat.findings import Evidence
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.models import (
    MANUAL_EVENT,
    Job,
    Run,
    Workflow,
    creation_order,
    has_own_failure,
    newest_decisive,
)
from servo_heartbeat.sources.ci_evidence import role_of
from servo_heartbeat.sources.ci_history import RunHistory, WorkflowFiles

_MAX_GREEN_RUNS_READ = 5  # of one workflow, in one beat
_MAX_CANCELLED_JOBS_READ = 3  # of one run
_DEFAULT_TIMEOUT_MINUTES = 360
_SECONDS_TO_STOP = 90  # from a job's time limit to its end

# From the annotations of a cancelled job.
_TIMED_OUT = "exceeded the maximum execution time"
_SUPERSEDED = "higher priority waiting request"
_TIMEOUT_MINUTES = re.compile(r"^\s*timeout-minutes:\s*(\d{1,5})\b", re.MULTILINE)


class RunReviews:
    """Finds each workflow's last real result.

    An attempt of a run never changes once it has ended, so what its jobs showed is kept between beats.
    """

    def __init__(
        self, github: GitHub, history: RunHistory, files: WorkflowFiles, saved: Mapping[str, str]
    ) -> None:
        self._github, self._history, self._files, self._saved = github, history, files, saved
        self._tip = cache(github.branch_tip)
        self.conclusions: dict[str, str] = {}  # those that this beat used, to be saved

    def manual_runs(self, workflow: Workflow, red: Evidence | None) -> list[Run]:
        """Return the runs started by hand that count. `red` is the workflow's known failure.

        Such a run may have unusual inputs, so it counts only in place of a missing push run: if it is red
        on the tip, or if it follows such a failure.
        """
        history = self._history
        runs = [run for run in history.runs if run.workflow_id == workflow.id]
        own = [run for run in runs if history.tests_default_branch(run)]
        pushed = {run.head_sha for run in own if run.event == "push" and run.conclusion != "cancelled"}
        manual = [run for run in runs if history.is_manual(run) and run.head_sha not in pushed]
        if red and red.event == MANUAL_EVENT and red.run_id:
            return [run for run in manual if run.id >= red.run_id]
        newest = newest_decisive([*own, *manual])
        if not (newest and newest in manual and newest.has_failed):
            return []
        checks_code = own or role_of(workflow, self._files.text(workflow.path))  # A release does not.
        return [newest] if checks_code and newest.head_sha == self._tip(newest.head_branch or "") else []

    def last_result(self, workflow: Workflow, runs: Sequence[Run], red: Evidence | None) -> Run | None:
        """Return the newest run that really passed or failed, with that as its conclusion."""
        ordered = sorted({run.id: run for run in runs}.values(), key=creation_order, reverse=True)
        last_ended = next((run for run in ordered if run.conclusion not in (None, "skipped")), None)
        red_id = red.run_id if red else None
        reads_left = _MAX_GREEN_RUNS_READ
        for position, run in enumerate(ordered):
            key, conclusion = f"{run.id}.{run.run_attempt}", run.conclusion
            if conclusion == "cancelled" and (run is last_ended or run.id == red_id):
                is_overtaken = any(newer.created_at <= run.last_active for newer in ordered[:position])
                review = partial(self._why_cancelled, workflow, run, is_overtaken=is_overtaken)
                conclusion = self._remembered(key, review) or conclusion
            elif conclusion == "success" and red and red_id and red.failures and run.id > red_id:
                key = f"{key} after {red_id}"
                if key not in self._saved:
                    if not reads_left:
                        return None
                    reads_left -= 1
                conclusion = self._remembered(key, partial(self._after_failure, run, red)) or conclusion
            if (reviewed := replace(run, conclusion=conclusion)).is_decisive:
                return reviewed
        return None

    def _remembered(self, key: str, review: Callable[[], str]) -> str | None:
        """Return the saved conclusion or a new one, or None if the run's jobs are gone."""
        try:
            self.conclusions[key] = self._saved.get(key) or review()
        except GitHubError as error:
            if not error.is_lasting:
                raise
        return self.conclusions.get(key)

    def _why_cancelled(self, workflow: Workflow, run: Run, *, is_overtaken: bool) -> str:
        """Return `timed_out`, `failure` if a job failed first, or else `cancelled`."""
        jobs = self._github.jobs(run.id)
        cancelled = sorted((job for job in jobs if job.is_cancelled), key=lambda job: -job.seconds)
        try:
            read = (self._github.annotations(job.id) for job in cancelled[:_MAX_CANCELLED_JOBS_READ])
            messages = " ".join(note.message or "" for notes in read for note in notes)
            has_timed_out = _TIMED_OUT in messages
        except GitHubError as error:
            if not error.is_lasting:
                raise
            messages, text = "", self._files.text(workflow.path)
            has_timed_out = not is_overtaken and any(_ran_to_its_limit(job, text) for job in cancelled)
        if has_timed_out:
            return "timed_out"
        is_superseded = is_overtaken or _SUPERSEDED in messages
        return "failure" if has_own_failure(jobs) and not is_superseded else "cancelled"

    def _after_failure(self, green: Run, red: Evidence) -> str:
        """Return `skipped` if a green run left out what had failed, or else `success`."""
        jobs = self._github.jobs(green.id)
        skipped = [_was_skipped(failure, jobs) for failure in red.failures]
        if any(skipped) and not all(skipped) and red.run_id:
            # A job or step that only reacts to a failure is skipped in every green run.
            failed = self._github.failed_jobs(red.run_id)
            causes = (job.failures[0] for job in failed if not any(map(job.started_after, failed)))
            skipped = [_was_skipped(cause, jobs) for cause in causes]
        return "skipped" if any(skipped) else "success"


def _was_skipped(failure: str, jobs: Sequence[Job]) -> bool:
    """Return whether a run skipped the job or the step that a failure such as `test / Run tests` names."""
    ran = (job for job in jobs if job.conclusion != "skipped")
    if own := [job for job in ran if f"{failure} / ".startswith(f"{job.name} / ")]:
        steps = [step for job in own for step in job.steps if f"{job.name} / {step.name}" == failure]
        return bool(steps) and all(step.conclusion == "skipped" for step in steps)
    return any(_could_name(job.name, failure) for job in jobs if job.conclusion == "skipped")


def _could_name(skipped_job: str, failure: str) -> bool:
    """GitHub does not expand a skipped job: its name lacks the matrix's values, or has expressions."""
    start, has_expression, _ = skipped_job.partition("${{")
    return f"{failure} / ".startswith(start if has_expression else (f"{start} / ", f"{start} ("))


def _ran_to_its_limit(job: Job, workflow: str) -> bool:
    """Return whether a job ended at a time limit of its workflow. It is for a token without `checks`."""
    limits = [_DEFAULT_TIMEOUT_MINUTES, *map(int, _TIMEOUT_MINUTES.findall(workflow))]
    return any(0 <= job.seconds - 60 * minutes <= _SECONDS_TO_STOP for minutes in limits)
