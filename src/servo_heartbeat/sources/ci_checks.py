"""Reads what other CI systems report on the default branch's tip, as commit statuses and check runs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import islice
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from servo_heartbeat.diagnosis.excerpt import JobLog
from servo_heartbeat.diagnosis.reading import read_ci_failure
from servo_heartbeat.findings import Evidence, Finding, Observation, SourceKind, Status, digest
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.models import CheckRun, CommitStatus
from servo_heartbeat.sources.ci_diagnosis import earlier_diagnosis
from servo_heartbeat.system.clock import now, timestamp

_STATUS, _CHECK_RUN = "status", "check_run"  # the `event` of such a finding
_ACTIONS_APP = "github-actions"
_MAX_PAGES = 3  # of each list
_MAX_SYSTEMS = 20
_MAX_FAILURES = 8
_MAX_TEXT_LENGTH = 200
_KEEP_UNREPORTED_FOR = timedelta(days=14)  # A system that was switched off never turns green.
# These systems judge coverage, policy or a deployment, so they do not say that the code is broken.
_NOT_A_BUILD = re.compile(
    r"codecov|coverage|coveralls|sonar|snyk|\b(cla|dco)\b|licen[cs]e|deploy|vercel|netlify|renovate",
    re.IGNORECASE,
)
_HAS_PASSED = {"success": True, "failure": False, "error": False, "timed_out": False}

_Page = TypeVar("_Page")


class _Check(Struct, frozen=True):
    """A commit status or a check run."""

    event: str
    system: str
    name: str
    passed: bool | None  # None if it has neither passed nor failed
    commit: str
    text: str
    url: str | None
    report: str  # all that it says, which stands in for a log

    @property
    def is_build(self) -> bool:
        return not _NOT_A_BUILD.search(self.system)


class OtherSystems(Struct):
    """What other CI systems say. Each red system is one finding."""

    red: list[Observation] = field(default_factory=list)
    undecided: set[str] = field(default_factory=set)
    gaps: list[str] = field(default_factory=list)  # why something may be missing


def is_from_other_system(finding: Finding) -> bool:
    evidence = finding.evidence
    is_check = evidence.event in (_STATUS, _CHECK_RUN) and not evidence.run_url
    return finding.source is SourceKind.CI and is_check


def read_other_systems(github: GitHub, branch: str, known: Mapping[str, Finding]) -> OtherSystems:
    """Return the red systems. A known one stays until each check that failed has passed."""
    found = OtherSystems()
    by_id: dict[str, list[_Check]] = {}
    for read in (_read_statuses, _read_check_runs):
        try:
            for check in read(github, branch):
                if check.is_build:
                    by_id.setdefault(digest("ci", "other system", check.system), []).append(check)
        except GitHubError as error:
            if not error.is_lasting:  # The permissions are optional, so their lack is not reported.
                found.gaps.append(str(error))
    expiry = timestamp(now() - _KEEP_UNREPORTED_FOR)
    for finding_id, finding in known.items():
        passed = {check.name for check in by_id.get(finding_id, ()) if check.passed}
        is_waiting = finding.status is not Status.RESOLVED and finding.last_seen_at > expiry
        if is_waiting and not passed.issuperset(finding.evidence.failures):
            found.undecided.add(finding_id)
    for finding_id, checks in sorted(by_id.items()):
        red = sorted((check for check in checks if check.passed is False), key=lambda check: check.name)
        # While some checks still run, the list of failures is not final, and must not look like a new one.
        is_final = finding_id not in known or not _awaits_any(known[finding_id].evidence.failures, checks)
        if red and len(found.red) < _MAX_SYSTEMS:
            seen = _observation(finding_id, branch, red, None if is_final else known[finding_id])
            found.red.append(_with_diagnosis(seen, red, known.get(finding_id)))
            found.undecided.discard(finding_id)
    return found


def status_results(github: GitHub, commit: str) -> dict[str, bool]:
    """Return whether each build that has ended with a commit status has passed, by name."""
    return _results(_read_statuses(github, commit))


def check_run_results(github: GitHub, commit: str) -> dict[str, bool]:
    """Like `status_results`, for the check runs of systems other than Actions."""
    return _results(_read_check_runs(github, commit))


def _results(checks: Iterable[_Check]) -> dict[str, bool]:
    decided = (check for check in checks if check.is_build and check.passed is not None)
    return {check.name: bool(check.passed) for check in decided}


def _awaits_any(names: Iterable[str], checks: list[_Check]) -> bool:
    decided = {check.name for check in checks if check.passed is not None}
    return not decided.issuperset(names)


def _observation(finding_id: str, branch: str, red: list[_Check], earlier: Finding | None) -> Observation:
    """Return a system's failure. With `earlier`, that finding's failures and digest are kept."""
    first, names = red[0], [check.name for check in red]
    return Observation(
        finding_id=finding_id,
        title=f"CI failure: {first.system} on {branch[:_MAX_TEXT_LENGTH]}",
        detail=f"{first.name}: {first.text or 'failed'}",
        evidence=Evidence(
            url=first.url if first.url and first.url.startswith(("https://", "http://")) else None,
            workflow=first.system,
            branch=branch[:_MAX_TEXT_LENGTH],
            event=first.event,
            commit_sha=first.commit,
            failures=earlier.evidence.failures if earlier else tuple(names[:_MAX_FAILURES]),
        ),
        actionable=True,
        actionable_reason="ci_default_branch",
        priority=2,
        evidence_digest=earlier.evidence_digest if earlier else digest(finding_id, *names),
    )


def _with_diagnosis(seen: Observation, red: list[_Check], known: Finding | None) -> Observation:
    """Add a first diagnosis, unless the known one is about the same failure. Experiments find the rest."""
    first = read_ci_failure([JobLog(check.report) for check in red[:_MAX_FAILURES]], red[0].commit)
    earlier = earlier_diagnosis(seen, known)
    if earlier and bool(earlier.outage) == bool(first.outage):
        return replace(seen, diagnosis=replace(earlier, commit=first.commit))
    return replace(seen, diagnosis=first)


def _read_statuses(github: GitHub, branch: str) -> Iterator[_Check]:
    for page in _while_affordable(github, github.status_pages(branch)):
        yield from (_from_status(status, page.sha) for status in page.statuses)


def _read_check_runs(github: GitHub, branch: str) -> Iterator[_Check]:
    """Yield the newest check run of each name. The jobs of Actions are left to their workflow runs."""
    newest: dict[tuple[str, str], CheckRun] = {}
    for page in _while_affordable(github, github.check_run_pages(branch)):
        for run in page.check_runs:
            if run.app and run.app.slug != _ACTIONS_APP:
                key = (run.app.name, run.name)
                newest[key] = max(run, newest.get(key, run), key=lambda each: each.id)
    for (system, name), run in newest.items():
        passed = _HAS_PASSED.get(run.conclusion or "")
        parts = list(filter(None, (run.output.title, run.output.summary, run.output.text)))
        text, report = _cut(next(iter(parts), None)), "\n".join(parts)
        yield _Check(_CHECK_RUN, _cut(system), _cut(name), passed, run.head_sha, text, run.html_url, report)


def _from_status(status: CommitStatus, commit: str) -> _Check:
    system = status.context.partition(": ")[0]  # as in `ci/circleci: test`
    passed = _HAS_PASSED.get(status.state)
    name, text = _cut(status.context), _cut(status.description)
    return _Check(_STATUS, _cut(system), name, passed, commit, text, status.target_url, text)


def _while_affordable(github: GitHub, pages: Iterator[_Page]) -> Iterator[_Page]:
    """Yield the first page, and further ones while an idle beat can afford them."""
    for page in islice(pages, _MAX_PAGES):
        yield page
        if not github.has_spare_request():
            return


def _cut(text: str | None) -> str:
    return (text or "")[:_MAX_TEXT_LENGTH]
