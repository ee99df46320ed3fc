"""What CI says about failures that are seen here: where it last passed, and what it fails on now."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice

from msgspec import Struct

from servo_heartbeat.diagnosis.failing_tests import failing_tests
from servo_heartbeat.diagnosis.log_lines import failing_step_lines
from servo_heartbeat.findings import Finding, SourceKind, digest
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.models import Job, Run, Workflow, creation_order, newest_decisive
from servo_heartbeat.proof.checks import mentioned_in, read_messages
from servo_heartbeat.proof.oracle import Verdict
from servo_heartbeat.sources.ci_history import RunHistory, WorkflowFiles
from servo_heartbeat.sources.red_base import red_base_findings
from servo_heartbeat.sources.source import SourceContext

_MAX_WORKFLOWS = 12
_MAX_COMMITS = 3  # whose jobs are read
_MAX_LOGS = 12
_MIN_MESSAGE_LENGTH = 20  # A shorter line could be in any log.

_TESTS = re.compile(
    r"(?<![a-z])(py|unit|c|vi|nex)?test(s|ing)?(?![a-z])|\b([tn]ox|jest|mocha|rspec|phpunit|oracle\.sh)\b",
    re.IGNORECASE,
)
_LINT = re.compile(
    r"lint|pre-commit|\b(ruff|flake8|mypy|pyright|black|prettier|clippy|fmt|tsc)\b", re.IGNORECASE
)
_UNRELATED_NAME = re.compile(
    r"label|codeql|stale|scorecard|greet|welcome|depend|release|publish|deploy|pages|\bdocs?\b|^dynamic/",
    re.IGNORECASE,
)
_GENERAL_NAME = re.compile(
    r"\b(ci|main|build|checks?|verify|python|node|go|rust|java|linux)\b", re.IGNORECASE
)
_BOOKKEEPING_JOB = re.compile(
    r"change|filter|skip|detect|matrix|plan\b|prepare|set.?up|pass|green|success|required|status|result",
    re.IGNORECASE,
)
_BOOKKEEPING_STEP = re.compile(
    r"(install|set.?up|prepare|cache|restore|download|upload|publish|report|post|skip)\b", re.IGNORECASE
)
_PATH_FILTER = re.compile(r"\bpaths(-ignore)?:")
_COMMENT = re.compile(r"(^|\s)#.*")
_SHOWS_A_PASS = re.compile(r"\b(PASS(ED)?|Passed|SKIP(PED)?|ok)\b|[✓✔√]")


class WorkflowRole(Enum):
    """What a workflow checks."""

    TESTS = auto()
    LINT = auto()


class CheckingWorkflow(Struct, frozen=True):
    """A workflow that tests or lints the code, with its recent runs on the default branch."""

    role: WorkflowRole
    has_path_filter: bool
    runs: Sequence[Run]


class JobFailure(Struct, frozen=True):
    """The failed steps of one job, and its log."""

    steps: Sequence[str]  # as "job / step"
    log: str


def ci_state(context: SourceContext) -> str:
    """Return a digest of what discovery saw of CI. Saved evidence is used while this stays the same."""
    red = red_base_findings(context.inbox.findings.values(), SourceKind.CI)
    failures = sorted(f"{finding.finding_id} {finding.evidence_digest}" for finding in red)
    return digest(*context.discovery.green_commits, *failures)


def role_of(workflow: Workflow, text: str) -> WorkflowRole | None:
    """Return what a workflow checks, by its name and the text of its file. None if it checks no code."""
    name = f"{workflow.path.removeprefix('.github/workflows/')} {workflow.name}"
    code = _COMMENT.sub("", text)
    if _TESTS.search(name):
        return WorkflowRole.TESTS
    if _UNRELATED_NAME.search(name):
        return None
    if _TESTS.search(code):
        return WorkflowRole.TESTS
    if _LINT.search(f"{name} {code}"):
        return WorkflowRole.LINT
    runs_something = not code or "run:" in code or "/workflows/" in code
    return WorkflowRole.TESTS if runs_something and _GENERAL_NAME.search(name) else None


def read_checking_workflows(github: GitHub, branch: str, files: WorkflowFiles) -> list[CheckingWorkflow]:
    """Return the workflows that check the default branch. With too many to read, return none."""
    chosen = [
        (workflow, role)
        for workflow in github.workflows()
        if workflow.state == "active"
        and files.branch_events(workflow.path)
        and not files.runs_heartbeat(workflow.path)
        and (role := role_of(workflow, files.text(workflow.path)))
    ]
    if len(chosen) > _MAX_WORKFLOWS:
        return []
    history = RunHistory(branch)
    return [
        CheckingWorkflow(
            role,
            bool(_PATH_FILTER.search(files.text(workflow.path))),
            list(filter(history.tests_default_branch, github.runs(workflow.id, branch=branch).runs)),
        )
        for workflow, role in chosen
    ]


def find_green_commit(github: GitHub, workflows: Sequence[CheckingWorkflow], base: str) -> str | None:
    """Return the base if CI really ran and passed on it, or else the newest commit where it did."""
    for commit, runs in islice(passed_commits(workflows, base), _MAX_COMMITS):
        if all(has_run_its_tests(github.jobs(run.id)) for run in runs):
            return commit
    return None


def passed_commits(workflows: Sequence[CheckingWorkflow], base: str) -> Iterator[tuple[str, list[Run]]]:
    """Yield each commit that every workflow passed, with its runs of tests: the base, then the newest."""
    testing = (workflow for workflow in workflows if workflow.role is WorkflowRole.TESTS)
    passed = [run for workflow in testing for run in workflow.runs if run.conclusion == "success"]
    passed.sort(key=creation_order, reverse=True)
    by_commit: dict[str, dict[int, Run]] = {base: {}}
    for run in passed:
        by_commit.setdefault(run.head_sha, {}).setdefault(run.workflow_id, run)
    for commit, by_workflow in by_commit.items():
        runs = list(by_workflow.values())
        if runs and all(_has_passed(workflow, runs[0]) for workflow in workflows):
            yield commit, runs


def has_run_its_tests(jobs: Sequence[Job]) -> bool:
    """Return whether a green run did its work. It is green too if a condition skipped the tests."""
    named = (step for job in jobs for step in job.steps if _TESTS.search(step.name))
    if steps := [step for step in named if not _BOOKKEEPING_STEP.match(step.name)]:
        return any(step.conclusion == "success" for step in steps)
    # A job that only looks for changes, or collects the others' results, passes when those are skipped.
    working = [job for job in jobs if not _BOOKKEEPING_JOB.search(job.name)] or jobs
    test_jobs = [job for job in working if _TESTS.search(job.name)]
    return any(job.conclusion == "success" for job in test_jobs or working)


def red_runs(workflows: Sequence[CheckingWorkflow], findings: Iterable[Finding]) -> set[int]:
    """Return the id of the last run of each workflow that is red now, by its conclusion or by a finding."""
    newest = (newest_decisive(workflow.runs) for workflow in workflows)
    reported = {finding.evidence.run_id for finding in red_base_findings(findings)}
    known = {run.id for workflow in workflows for run in workflow.runs if run.id in reported}
    return known | {run.id for run in newest if run and run.has_failed}


def read_failures(github: GitHub, run_ids: Collection[int]) -> list[JobFailure]:
    """Return the failed jobs of these runs. Of a large matrix, only some logs are read."""
    jobs = [job for run_id in sorted(run_ids) for job in github.failed_jobs(run_id)]
    one_of_each = {job.name.partition(" (")[0]: job.id for job in reversed(jobs)}.values()
    with_log = list(dict.fromkeys([*one_of_each, *(job.id for job in jobs)]))[:_MAX_LOGS]
    return [JobFailure(job.failures, github.job_log(job.id) if job.id in with_log else "") for job in jobs]


def failing_in_ci(verdict: Verdict, failures: Sequence[JobFailure]) -> set[str]:
    """Return the tests and checks that fail in the verdict and that CI may fail on too.

    CI's logs spell names differently from test reports, so a doubtful match counts.
    """
    named: set[str] = set()
    for failure in failures:
        lines = failing_step_lines(failure.log)
        listed = failing_tests(failure.log)
        text = "\n".join(listed or (line for line in lines if not _SHOWS_A_PASS.search(line)))
        named.update(mentioned_in(text, verdict.failing_tests))
        # A file that does not load in CI stands for all its tests, and the other way round.
        files = [name.removesuffix(".py").replace("/", ".") for name in listed if name.endswith(".py")]
        named.update(test for test in verdict.failing_tests if any(file in test for file in files))
        printed = read_messages("\n".join(lines), runs_tests=False) or {}
        steps = _words(" ".join([*failure.steps, *lines[:1]]))  # The first line is the step's command.
        for name, check in verdict.checks.items():
            messages = (message for message in check.messages or () if len(message) >= _MIN_MESSAGE_LENGTH)
            is_named = _words(name) <= steps or any(map(printed.get, messages))
            if is_named and not (check.passed or check.runs_tests):
                named.add(name)
    return named


def _words(name: str) -> set[str]:
    """Return a name's words, so that the check `lint-run-ruff` matches the step `Lint (3.13) / Run ruff`."""
    return set(re.findall(r"[a-z][a-z\d]*", name.casefold()))


def _has_passed(workflow: CheckingWorkflow, other: Run) -> bool:
    """Return whether a workflow passed on the commit of another's run, or had no reason to run on it."""
    on_commit = [run for run in workflow.runs if run.head_sha == other.head_sha]
    if any(run.conclusion == "success" for run in on_commit):
        return True
    if any(run.event == "push" for run in on_commit):
        return False
    earlier = [run for run in workflow.runs if run.event == "push" and run.created_at <= other.created_at]
    last = newest_decisive(earlier)
    return not earlier or (workflow.has_path_filter and last is not None and not last.has_failed)
