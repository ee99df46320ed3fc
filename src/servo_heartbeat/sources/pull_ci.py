"""Reads CI's result on the head of a pull request."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from servo_heartbeat.diagnosis.failing_tests import failing_tests
from servo_heartbeat.diagnosis.outages import find_outage
from servo_heartbeat.findings import Evidence, Outage, digest
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.models import Run, newest_decisive
from servo_heartbeat.sources.ci_checks import read_other_systems
from servo_heartbeat.sources.ci_logs import failure_blocks, jobs_to_read, read_log
from servo_heartbeat.sources.source import ContextBlock

_EVENTS = ("pull_request", "push")  # Runs on other events, such as a labeller's, do not test the patch.
_MAX_FAILURES_READ = 3


class CiFailure(Struct, frozen=True):
    """A red workflow, or another CI system that reports a failure."""

    key: str  # changes with each re-run
    evidence: Evidence
    detail: str = ""


def newest_runs(github: GitHub, commit: str) -> list[Run]:
    """Return each workflow's newest run on the commit that has passed or failed. This takes one request."""
    by_workflow: dict[tuple[int, str], list[Run]] = {}
    for run in github.runs(head_sha=commit).runs:
        if run.head_sha == commit and run.event in _EVENTS and not run.is_from_fork:
            by_workflow.setdefault((run.workflow_id, run.event), []).append(run)
    return list(filter(None, map(newest_decisive, by_workflow.values())))


def red_workflows(github: GitHub, commit: str) -> list[CiFailure]:
    """Return the workflows whose newest run on the commit is red."""
    return [_as_failure(github, run) for run in newest_runs(github, commit) if run.has_failed]


def red_systems(github: GitHub, commit: str) -> list[CiFailure]:
    """Return the other CI systems that report a failure on the commit. This takes two requests."""
    return [
        CiFailure(f"check-{digest(commit, seen.finding_id)}", seen.evidence, seen.detail)
        for seen in read_other_systems(github, commit, {}).red
    ]


def outage_in(github: GitHub, failures: Sequence[CiFailure]) -> Outage | None:
    """Return an outage if each of the failures comes from one. No patch can fix those."""
    outages = [_outage_of(github, failure.evidence.run_id) for failure in failures[:_MAX_FAILURES_READ]]
    return outages[0] if outages and all(outages) else None


def describe_failures(github: GitHub, failures: Sequence[CiFailure]) -> list[ContextBlock]:
    """Return the first few failures for the agent, with excerpts of their logs."""
    blocks = []
    for failure in failures[:_MAX_FAILURES_READ]:
        text = f"{failure.evidence.workflow}\n{failure.detail}"
        blocks.append(ContextBlock("CI that fails on the pull request", text))
        blocks += failure_blocks(github, failure.evidence)
    return blocks


def _as_failure(github: GitHub, run: Run) -> CiFailure:
    names = {workflow.id: workflow.name for workflow in github.workflows()}
    evidence = Evidence(workflow=names.get(run.workflow_id) or run.workflow_path, run_id=run.id)
    return CiFailure(f"run-{run.id}-{run.run_attempt}", evidence)


def _outage_of(github: GitHub, run_id: int | None) -> Outage | None:
    if not run_id:
        return None
    outages = []
    with suppress(GitHubError):
        for job in jobs_to_read(github.failed_jobs(run_id)):
            log = read_log(github, job)
            outages.append(find_outage(log.text, log.annotations, names_tests=bool(failing_tests(log.text))))
    return outages[0] if outages and all(outages) else None
