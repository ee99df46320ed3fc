"""Makes a first diagnosis from logs alone. It states no cause, only a suspicion."""

import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from servo_heartbeat.diagnosis.excerpt import JobLog, log_excerpts
from servo_heartbeat.diagnosis.failing_tests import failing_tests
from servo_heartbeat.diagnosis.outages import find_outage
from servo_heartbeat.findings import Cause, Diagnosis
from servo_heartbeat.proof.checks import mentioned_in
from servo_heartbeat.system.secrets import Secrets

MAX_COMMITS = 20
_MAX_EXCERPT_BYTES = 4000
_MAX_TESTS = 50
_MAX_NAME_LENGTH = 300


def read_failure(logs: Sequence[JobLog], commit: str | None) -> Diagnosis:
    """Return the failing tests and the excerpt of these logs."""
    excerpt = "\n".join(filter(None, log_excerpts(logs, _MAX_EXCERPT_BYTES)))
    diagnosis = Diagnosis(Cause.UNKNOWN, (), excerpt, None, commit=commit)
    return with_tests(diagnosis, {test for log in logs for test in failing_tests(log.text)})


def read_ci_failure(logs: Sequence[JobLog], commit: str) -> Diagnosis:
    """Like `read_failure`, with the outage that the logs show, if any."""
    diagnosis = read_failure(logs, commit)
    outages = (find_outage(log.text, log.annotations, names_tests=bool(diagnosis.tests)) for log in logs)
    return with_suspicion(replace(diagnosis, outage=next(filter(None, outages), None)))


def with_tests(diagnosis: Diagnosis, tests: Collection[str]) -> Diagnosis:
    """Return the diagnosis with the first of these names, and their number."""
    names = tuple(name[:_MAX_NAME_LENGTH] for name in sorted(tests)[:_MAX_TESTS])
    return replace(diagnosis, tests=names, test_count=len(tests))


def same_tests(in_log: Collection[str], in_report: Collection[str]) -> list[str]:
    """Return the names in a test report that mean the tests which a log names in its own way."""
    found, mentioned = [], mentioned_in("\n".join(in_log), in_report)
    for name in in_log:
        words = frozenset(name_words(name))
        similar = {other: frozenset(name_words(other)) for other in mentioned_in(name, mentioned)}
        # A log may add the file's folders to a name, or leave out its module.
        exact = [other for other, own in similar.items() if own == words]
        found += exact or [other for other, own in similar.items() if own <= words or words <= own]
    return list(dict.fromkeys(found))


def name_words(test: str) -> list[str]:
    """Return the words of a test's name, which are the same in pytest's log and in its report."""
    return [word for word in re.findall(r"\w+", test) if word != "py"]


def without_conclusions(diagnosis: Diagnosis) -> Diagnosis:
    """Return the diagnosis as it was before any experiment."""
    first = replace(
        diagnosis,
        cause=Cause.UNKNOWN,
        culprit=None,
        culprit_subject=None,
        suspect=None,
        package=None,
        good_version=None,
        bad_version=None,
        notes=(),
        bisect_runs=0,
        is_unfinished=False,
    )
    return with_suspicion(first)


def redacted(diagnosis: Diagnosis, secrets: Secrets) -> Diagnosis:
    """Remove secrets from the foreign text, before a view cuts or wraps it."""
    redact, outage, suspect = secrets.redact, diagnosis.outage, diagnosis.suspect
    return replace(
        diagnosis,
        tests=tuple(map(redact, diagnosis.tests)),
        excerpt=redact(diagnosis.excerpt),
        commits=tuple(replace(commit, subject=redact(commit.subject)) for commit in diagnosis.commits),
        outage=outage and replace(outage, line=redact(outage.line)),
        suspect=suspect and replace(suspect, subject=redact(suspect.subject)),
        culprit_subject=diagnosis.culprit_subject and redact(diagnosis.culprit_subject),
        notes=tuple(map(redact, diagnosis.notes)),
    )


def with_suspicion(diagnosis: Diagnosis) -> Diagnosis:
    """Return the diagnosis with the cause that its evidence suggests, if any."""
    has_new_commits = diagnosis.last_green not in (None, diagnosis.commit)
    names_package = any(change.package in diagnosis.excerpt.lower() for change in diagnosis.version_changes)
    suspicion = None
    if diagnosis.outage:
        suspicion = Cause.INFRASTRUCTURE
    elif diagnosis.version_changes and (names_package or not has_new_commits):
        suspicion = Cause.DEPENDENCY
    elif diagnosis.total_runs:
        suspicion = Cause.FLAKY
    elif has_new_commits:
        suspicion = Cause.COMMIT
    return replace(diagnosis, suspicion=suspicion)
