"""Reads a failed run: its jobs and steps, the failing tests, and the relevant part of each log."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from servo_heartbeat.diagnosis.excerpt import JobLog, log_excerpts
from servo_heartbeat.diagnosis.failing_tests import failing_tests, first_release_tests
from servo_heartbeat.findings import Evidence, Finding, Observation, digest
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.models import Annotation, Job, with_cancelled_failures
from servo_heartbeat.sources.source import ContextBlock

_MAX_LOGS = 4  # read for one run
MAX_EXCERPT_BYTES = 10_000  # for all the logs of a run together
_MAX_FAILURES = 8
_MAX_NAME_LENGTH = 200

_SUMMARY_JOB = re.compile(
    r"\b(all|green|gate|required|results?|status|summary|success|conclusion|passed|done)\b", re.IGNORECASE
)
_MATRIX_VALUES = re.compile(r" \([^()]*\)")  # GitHub names an entry `test (ubuntu-latest, 3.12)`.
_JOB_AND_NUMBERS = re.compile(r"^.* / |\d+")
_RUN_URL = re.compile(r"/actions/runs/(\d{1,19})")


def failure_blocks(github: GitHub, evidence: Evidence) -> list[ContextBlock]:
    """Return the failing jobs and steps for the agent, with an excerpt of each log that can be read."""
    jobs = _read_failed_jobs(github, evidence)
    failures = shortlist(_failed_steps(jobs)) or evidence.failures
    blocks = [ContextBlock("Failing jobs and steps", "\n".join(failures))] if failures else []
    logs = [(job, read_log(github, job)) for job in jobs_to_read(jobs)]
    logs = [(job, log) for job, log in logs if log.text or log.annotations]
    excerpts = log_excerpts([log for _, log in logs], MAX_EXCERPT_BYTES)
    for (job, _), excerpt in zip(logs, excerpts, strict=True):
        if excerpt:
            text = f"Job: {job.name[:_MAX_NAME_LENGTH]}\n{excerpt}"
            blocks.append(ContextBlock("From the log of a failing job", text))
    return blocks


def with_failure_details(github: GitHub, observation: Observation, known: Finding | None) -> Observation:
    """Add the failing jobs, steps and tests to an observation.

    If they cannot be read, the known digest is kept, so that an outage does not look like a new failure.
    A log may be asked for twice, so `github` should come from `remembering_jobs`.
    """
    before = known.evidence if known else Evidence()
    evidence = replace(observation.evidence, failures=before.failures)
    evidence_digest = known.evidence_digest if known else None
    if evidence.run_id and (evidence.run_id, evidence.run_attempt) != (before.run_id, before.run_attempt):
        try:
            listed = sorted(github.jobs(evidence.run_id), key=lambda job: job.name)
            jobs = with_cancelled_failures(listed)
            with_new_steps = replace(evidence, failures=shortlist(_failed_steps(jobs)))
            if not _fails_alike(before.failures, jobs):
                evidence = with_new_steps
            digests = _digests(github, observation.finding_id, before.failures, listed)
            current = next(digests)  # The others may cost requests, and are read only if this one differs.
            if evidence_digest is None or (evidence_digest != current and evidence_digest not in digests):
                evidence, evidence_digest = with_new_steps, current
        except GitHubError as error:
            if not error.is_lasting:
                evidence = replace(evidence, run_attempt=None)  # so that the next beat reads it again
    return replace(observation, evidence=evidence, evidence_digest=evidence_digest)


def jobs_to_read(failed: Sequence[Job]) -> list[Job]:
    """Return the failed jobs whose logs to read: one of each matrix first, and summary jobs last.

    A summary job fails because another did. It starts after that one has ended, and its name often says so.
    """
    entries: Counter[str] = Counter()
    ranks = {}
    for job in failed:
        matrix = _MATRIX_VALUES.sub("", job.name)
        entries[matrix] += 1
        is_named_so = bool(_SUMMARY_JOB.search(matrix.replace("_", " ")))
        ranks[job.id] = (any(map(job.started_after, failed)), entries[matrix], is_named_so)
    return sorted(failed, key=lambda job: ranks[job.id])[:_MAX_LOGS]


def shortlist(failures: list[str]) -> tuple[str, ...]:
    """Return the first few names, shortened, to store in a finding."""
    return tuple(failure[:_MAX_NAME_LENGTH] for failure in failures[:_MAX_FAILURES])


def read_log(github: GitHub, job: Job) -> JobLog:
    """Return a job's log and annotations. Either may be missing: logs expire, and a token may lack access."""
    text, annotations = "", []
    with suppress(GitHubError):
        text = github.job_log(job.id)
    with suppress(GitHubError):
        annotations = github.annotations(job.id)
    failed = (step for step in job.steps if step.has_failed)
    return JobLog(
        text,
        [(step.started_at, step.completed_at) for step in failed if step.started_at and step.completed_at],
        [_describe(note) for note in annotations if note.annotation_level == "failure" and note.message],
    )


def _digests(github: GitHub, finding_id: str, earlier: Sequence[str], listed: list[Job]) -> Iterator[str]:
    """Yield the digest of a failed run, and then the others under which this failure may be stored.

    `earlier` are the failed steps of the known finding.
    """
    jobs = with_cancelled_failures(listed)
    read = jobs_to_read([job for job in jobs if job.has_failed])
    tests = sorted({test for job in read for test in failing_tests(github.job_log(job.id))})
    yield digest(finding_id, *_failed_steps(jobs), *tests)
    if _fails_alike(earlier, jobs):
        yield digest(finding_id, *earlier, *tests)

    # The first release read other logs, left out cancelled jobs, and named fewer tests.
    read = [job for job in listed if job.has_failed][:_MAX_LOGS]
    tests = sorted({test for job in read for test in first_release_tests(github.job_log(job.id))})
    yield digest(finding_id, *_failed_steps(listed), *tests)
    if _fails_alike(earlier, listed):
        yield digest(finding_id, *earlier, *tests)


def _failed_steps(jobs: list[Job]) -> list[str]:
    """Return the names of the failed jobs' failed steps, such as `test / Run tests`."""
    return [failure for job in jobs if job.has_failed for failure in job.failures]


def _fails_alike(earlier: Sequence[str], jobs: list[Job]) -> bool:
    """Return whether a run's jobs fail in the `earlier` steps, though perhaps in other entries of a matrix.

    Under `fail-fast`, chance decides which entry fails and which are cancelled.
    """
    cancelled = tuple(f"{job.name} / " for job in jobs if job.is_cancelled)
    # Entries with names of their own are recognised because the job that failed before is now cancelled.
    varying = _JOB_AND_NUMBERS if any(step.startswith(cancelled) for step in earlier) else _MATRIX_VALUES
    before, now = ({varying.sub("", step) for step in steps} for steps in (earlier, _failed_steps(jobs)))
    return before == now


def _read_failed_jobs(github: GitHub, evidence: Evidence) -> list[Job]:
    """Return the run's failed jobs, or none if they cannot be read."""
    in_url = _RUN_URL.search(evidence.run_url or "")  # servo's records have no run_id
    run_id = evidence.run_id or (int(in_url[1]) if in_url else None)
    try:
        return github.failed_jobs(run_id) if run_id else []
    except GitHubError:
        return []


def _describe(annotation: Annotation) -> str:
    has_file = annotation.path not in ("", ".github")  # GitHub's path for a message about the job itself
    place = f"{annotation.path}:{annotation.start_line or 1}: " if has_file else ""
    return f"{place}{annotation.message}"
