"""Puts a diagnosis into words. The results quote foreign text, so the caller must escape them."""

from collections.abc import Iterable, Iterator

from servo_heartbeat.findings import RED_BASE_SOURCES, Cause, Diagnosis, Finding
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.render.words import first_few, plural

MAX_LENGTH = 400  # No sentence is longer.
_MAX_SUBJECT_LENGTH = 80
_MAX_LISTED = 5


def sentence(diagnosis: Diagnosis) -> str:
    """Return what fails and why, such as `3 tests fail since a1b2c3d (Round prices down)`."""
    return one_line(_sentence(diagnosis), MAX_LENGTH)


def leading_sentence(findings: Iterable[Finding]) -> str | None:
    """Return the best explanation of why the default branch is red, or None if it is not."""
    return next((sentence(diagnosis) for _, diagnosis in explained(findings)), None)


def explained(findings: Iterable[Finding]) -> list[tuple[Finding, Diagnosis]]:
    """Return the current failures of the default branch with their diagnoses, the most useful first."""
    pairs = [
        (finding, finding.diagnosis)
        for finding in findings
        if finding.diagnosis and finding.source in RED_BASE_SOURCES and not finding.is_closed
    ]
    return sorted(pairs, key=lambda pair: _rank(pair[1]))


def details(diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each fact that supports the sentence."""
    if diagnosis.tests:
        more = diagnosis.test_count - min(len(diagnosis.tests), _MAX_LISTED)
        names = ", ".join(f"`{name}`" for name in diagnosis.tests[:_MAX_LISTED])
        yield "Tests", f"{names} and {more:,} more" if more > 0 else names
    if diagnosis.last_green:
        since = f", {plural(diagnosis.commit_count, 'commit')} earlier" if diagnosis.commit_count else ""
        yield "Last green", f"{diagnosis.last_green[:7]}{since}"
    if diagnosis.cause is Cause.UNKNOWN and diagnosis.commits:
        commits = [_commit(commit.sha, commit.subject) for commit in diagnosis.commits]
        yield "Since then", first_few(commits, _MAX_LISTED)
    if diagnosis.cause in (Cause.UNKNOWN, Cause.DEPENDENCY) and not diagnosis.package:
        changes = [f"{item.package} {item.good} → {item.bad}" for item in diagnosis.version_changes]
        if changes:
            yield "New versions", first_few(changes, _MAX_LISTED)
    if diagnosis.outage and diagnosis.cause in (Cause.UNKNOWN, Cause.INFRASTRUCTURE):
        yield "The log says", diagnosis.outage.line
    if diagnosis.notes:
        yield "Experiments", " ".join(diagnosis.notes)


def _sentence(diagnosis: Diagnosis) -> str:
    count = diagnosis.test_count
    fail = plural(count, "test fails", "tests fail") if count else "The checks fail"
    match diagnosis.cause:
        case Cause.COMMIT:
            return f"{fail} since {_commit(diagnosis.culprit or '', diagnosis.culprit_subject)}"
        case Cause.DEPENDENCY if diagnosis.package:
            release = f"{diagnosis.package} {diagnosis.bad_version}"
            return f"{fail} since the release of {release} ({diagnosis.good_version} works)"
        case Cause.DEPENDENCY:
            return f"{fail} since new releases of {_packages(diagnosis)}"
        case Cause.FLAKY:
            subject = plural(count, "test is", "tests are") if count else "The checks are"
            return f"{subject} flaky: {diagnosis.rate or 'the same commit both fails and passes'}"
        case Cause.INFRASTRUCTURE if diagnosis.outage:
            return f"CI had a {diagnosis.outage.kind} failure that does not reproduce, so re-run it"
    return f"{fail}, {_suspicion(diagnosis)}"


def _suspicion(diagnosis: Diagnosis) -> str:
    match diagnosis.suspicion:
        case Cause.INFRASTRUCTURE if diagnosis.outage:
            suspect = f"a {diagnosis.outage.kind} failure"
        case Cause.FLAKY:
            suspect = "flakiness, since CI also passed on this commit"
        case Cause.DEPENDENCY if diagnosis.version_changes:
            suspect = f"a new release of {_packages(diagnosis)}"
        case Cause.COMMIT if len(diagnosis.commits) == diagnosis.commit_count == 1 or diagnosis.suspect:
            commit = diagnosis.suspect or diagnosis.commits[0]
            suspect = _commit(commit.sha, commit.subject)
        case Cause.COMMIT if diagnosis.last_green:
            suspect = f"a commit after {diagnosis.last_green[:7]}"
        case _:
            return "and the cause is not known"
    return f"and the suspicion is {suspect}"


def _packages(diagnosis: Diagnosis) -> str:
    return first_few([change.package for change in diagnosis.version_changes], 3)


def _commit(sha: str, subject: str | None) -> str:
    return f"{sha[:7]} ({one_line(subject, _MAX_SUBJECT_LENGTH)})" if subject else sha[:7]


def _rank(diagnosis: Diagnosis) -> tuple[bool, bool, int]:
    """Put a real break before one that a re-run may fix, and a shown cause before a suspicion."""
    may_pass = diagnosis.cause in (Cause.FLAKY, Cause.INFRASTRUCTURE)
    return may_pass, diagnosis.cause is Cause.UNKNOWN, -diagnosis.test_count
