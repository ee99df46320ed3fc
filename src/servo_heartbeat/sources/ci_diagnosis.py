"""The part of a diagnosis that needs no experiment: what the logs and the earlier runs of CI show.

They also show flaky tests: those that failed on a commit on which CI then passed.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from msgspec.structs import replace

from servo_heartbeat.diagnosis.excerpt import JobLog
from servo_heartbeat.diagnosis.history import commits_between, summarize
from servo_heartbeat.diagnosis.reading import MAX_COMMITS, read_ci_failure, with_suspicion
from servo_heartbeat.diagnosis.versions import changes_between, versions_in
from servo_heartbeat.findings import (
    Cause,
    CommitSummary,
    Diagnosis,
    Finding,
    Observation,
    Status,
    VersionChange,
)
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.models import Job, Run, creation_order
from servo_heartbeat.sources.ci_history import RunHistory
from servo_heartbeat.sources.ci_logs import jobs_to_read, read_log
from servo_heartbeat.sources.source import Rerun
from servo_heartbeat.system.clock import now, timestamp
from servo_heartbeat.system.git import Git

_RUNS_ON_A_PAGE = 100
_MAX_RERUNS = 5
_MAX_RERUN_AGE = timedelta(days=7)


def with_diagnosis(
    github: GitHub, observation: Observation, known: Finding | None, history: RunHistory, target: Path
) -> Observation:
    """Add a first diagnosis to a red workflow, unless the known one is still about the same failure."""
    seen = observation.evidence
    earlier = earlier_diagnosis(observation, known)
    if known and earlier and _attempt_of(known) == _attempt_of(observation):
        return observation
    run = next((run for run in history.runs if run.id == seen.run_id), None)
    if run is None or seen.run_attempt is None:  # Its jobs could not be read, so the next beat tries again.
        return observation
    try:
        diagnosis = _diagnose(github, run, earlier, history, Git(target))
    except GitHubError:
        return observation
    return replace(observation, diagnosis=diagnosis)


def earlier_diagnosis(observation: Observation, known: Finding | None) -> Diagnosis | None:
    """Return the known finding's diagnosis, if the observation shows the same failure."""
    if known and known.status is not Status.RESOLVED and known.evidence_digest == observation.evidence_digest:
        return known.diagnosis
    return None


def green_reruns(history: RunHistory) -> tuple[Rerun, ...]:
    """Return the newest runs of the default branch that passed only in a later attempt."""
    workflows, oldest = {workflow.id for workflow in history.workflows}, now() - _MAX_RERUN_AGE
    reruns = (
        Rerun(run.id, run.head_sha)
        for run in sorted(history.runs, key=creation_order, reverse=True)
        if run.run_attempt > 1 and run.conclusion == "success" and run.last_active > oldest
        if run.workflow_id in workflows and history.tests_default_branch(run)
    )
    return tuple(dict.fromkeys(reruns))[:_MAX_RERUNS]


def read_reruns(
    github: GitHub, reruns: Iterable[Rerun], known: Collection[Rerun]
) -> tuple[list[Diagnosis], tuple[Rerun, ...]]:
    """Return the flakes that the new re-runs show, and the re-runs that no later beat needs to read."""
    flakes, finished = [], []
    for rerun in reruns:
        try:
            if rerun not in known:
                if not github.has_spare_request():
                    continue
                flakes += _flakes_of(github.remembering_jobs(), rerun)
        except GitHubError as error:
            if not error.is_lasting:
                continue
        finished.append(rerun)
    return flakes, tuple(finished)


def passed_since(failures: Iterable[Finding], green_commits: Collection[str]) -> Iterator[Diagnosis]:
    """Yield each unexplained failure that has ended because a run passed on the very same commit."""
    for seen in (finding.diagnosis for finding in failures if finding.diagnosis):
        is_unexplained = seen.cause is Cause.UNKNOWN and not (seen.outage or seen.version_changes)
        if is_unexplained and seen.commit in green_commits:
            yield replace(seen, failed_runs=seen.failed_runs or 1, total_runs=(seen.total_runs or 1) + 1)


def _attempt_of(seen: Finding | Observation) -> tuple[int | None, int | None]:
    return seen.evidence.run_id, seen.evidence.run_attempt


def _diagnose(
    github: GitHub, red: Run, earlier: Diagnosis | None, history: RunHistory, git: Git
) -> Diagnosis:
    jobs = jobs_to_read(_unless_gone(lambda: github.failed_jobs(red.id)))
    logs = [read_log(github, job) for job in jobs]
    diagnosis = read_ci_failure(logs, red.head_sha)
    runs = _earlier_runs(github, red, history, may_read_more=earlier is None)
    green = next((run for run in runs if run.conclusion == "success"), None)
    if earlier and bool(earlier.outage) == bool(diagnosis.outage):
        # Experiments may have replaced the last green commit, but not the time of its run.
        has_been_green_since = green is not None and timestamp(green.created_at) != earlier.last_green_at
        if not has_been_green_since:
            return replace(earlier, commit=red.head_sha)
    on_commit = [run for run in (red, *runs) if run.head_sha == red.head_sha and run.is_decisive]
    if (failures := sum(run.conclusion != "success" for run in on_commit)) < len(on_commit):
        diagnosis = replace(diagnosis, failed_runs=failures, total_runs=len(on_commit))
    if green:
        commits, count = _commits_between(github, git, green.head_sha, red.head_sha)
        diagnosis = replace(
            diagnosis,
            last_green=green.head_sha,
            last_green_at=timestamp(green.created_at),
            commits=commits or _pushed_since(green, (red, *runs)),
            commit_count=count,
            version_changes=_version_changes(github, green.id, jobs, logs),
        )
    return with_suspicion(diagnosis)


def _earlier_runs(github: GitHub, red: Run, history: RunHistory, *, may_read_more: bool) -> list[Run]:
    """Return the workflow's runs on the default branch before this one, the newest first."""

    def before(runs: Sequence[Run]) -> list[Run]:
        of_workflow = (run for run in runs if run.workflow_id == red.workflow_id)
        own = filter(history.tests_default_branch, of_workflow)
        older = {run.id: run for run in own if creation_order(run) < creation_order(red)}
        return sorted(older.values(), key=creation_order, reverse=True)

    runs = before(history.runs)
    has_green = any(run.conclusion == "success" for run in runs)
    # A run from beyond the first page came with its workflow's earlier ones.
    is_on_full_page = len(history.runs) >= _RUNS_ON_A_PAGE and red in history.runs[:_RUNS_ON_A_PAGE]
    if may_read_more and is_on_full_page and not has_green:
        with suppress(GitHubError):
            return before(github.runs(red.workflow_id, branch=history.default_branch or "").runs)
    return runs


def _commits_between(github: GitHub, git: Git, green: str, red: str) -> tuple[tuple[CommitSummary, ...], int]:
    """Return the newest commits since the green one, and their total. GitHub has those that a clone lacks."""
    commits, count = commits_between(git, green, red, MAX_COMMITS)
    if not commits and green != red:
        with suppress(GitHubError):
            comparison = github.compare(green, red)
            newest = comparison.commits[::-1][:MAX_COMMITS]
            commits = tuple(summarize(item.sha, item.commit.message) for item in newest)
            count = comparison.total_commits
    return commits, count


def _pushed_since(green: Run, runs: Sequence[Run]) -> tuple[CommitSummary, ...]:
    """Return the last commit of each push, for when the commits cannot be listed."""
    newer = (run for run in runs if creation_order(run) > creation_order(green))
    titles = {
        run.head_sha: run.display_title or ""
        for run in newer
        if run.event == "push" and run.head_sha != green.head_sha
    }
    return tuple(summarize(sha, title) for sha, title in titles.items())[:MAX_COMMITS]


def _flakes_of(github: GitHub, rerun: Rerun) -> list[Diagnosis]:
    """Return what failed in an earlier attempt, unless an outage or other versions explain that."""
    jobs = github.jobs(rerun.run_id, filter="all")
    passed = {job.name for job in jobs if job.conclusion == "success"}
    failed = [job for job in jobs if job.has_failed and job.name in passed]
    chosen = jobs_to_read(failed)[:1]
    logs = [read_log(github, job) for job in chosen]
    seen = read_ci_failure(logs, rerun.commit)
    if not seen.tests or seen.outage or _version_changes(github, rerun.run_id, chosen, logs):
        return []
    failures = sum(job.name == chosen[0].name for job in failed)
    return [replace(seen, failed_runs=failures, total_runs=failures + 1)]


def _version_changes(
    github: GitHub, green_run_id: int, jobs: Sequence[Job], logs: Sequence[JobLog]
) -> tuple[VersionChange, ...]:
    """Compare the versions in a failed job's log with those of the same job in the green run."""
    for job, log in zip(jobs, logs, strict=True):
        if bad := versions_in(log.text):
            passed = _unless_gone(lambda: github.jobs(green_run_id))
            same = next((other for other in passed if other.name == job.name), None)
            return changes_between(versions_in(read_log(github, same).text), bad) if same else ()
    return ()


def _unless_gone(read: Callable[[], list[Job]]) -> list[Job]:
    try:
        return read()
    except GitHubError as error:
        if error.is_lasting:
            return []
        raise
