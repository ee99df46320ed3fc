"""Where CI really ran and passed, and what it fails on now."""

from datetime import UTC, datetime, timedelta

import pytest

from servo_heartbeat.github.models import Job, Run, Step, Workflow
from servo_heartbeat.proof.checks import CheckVerdict
from servo_heartbeat.proof.oracle import Verdict
from servo_heartbeat.proof.reports import CaseResult
from servo_heartbeat.report import OracleStatus
from servo_heartbeat.sources.ci_evidence import (
    CheckingWorkflow,
    JobFailure,
    WorkflowRole,
    failing_in_ci,
    has_run_its_tests,
    passed_commits,
    role_of,
)

CONCLUSIONS = {"+": "success", "-": "failure", "?": None, "~": "skipped"}
START = datetime(2026, 1, 1, tzinfo=UTC)


def workflow(results, role=WorkflowRole.TESTS, *, event="push", has_path_filter=False):
    """In `+1 -2 ?3 ~4`, commit 1 passed, 2 failed, 3 is running and 4 was skipped."""
    runs = [
        Run(int(commit), 1, event, START + timedelta(int(commit)), "", commit, conclusion=CONCLUSIONS[sign])
        for sign, commit in results.split()
    ]
    return CheckingWorkflow(role, has_path_filter, runs)


@pytest.mark.parametrize(
    ("name", "text", "role"),
    [
        ("CI", "", WorkflowRole.TESTS),
        ("Nightly", "run: uv run pytest", WorkflowRole.TESTS),
        ("Test and deploy", "run: ./all", WorkflowRole.TESTS),
        ("Checks", "runs-on: ubuntu-latest\nrun: ruff check", WorkflowRole.LINT),
        ("CodeQL", "run: make test", None),
        ("Triage", "runs-on: ubuntu-latest # no tests\nuses: actions/labeler@v5", None),
    ],
)
def test_a_workflow_is_known_by_its_name_and_its_steps(name, text, role):
    assert role_of(Workflow(1, name, ".github/workflows/x.yml"), text) is role


@pytest.mark.parametrize(
    ("workflows", "commits"),
    [
        ([workflow("+1 +2 +3")], "231"),
        ([workflow("+1 -2")], "1"),
        ([workflow("+1 ?2"), workflow("+1 +2", WorkflowRole.LINT)], "1"),
        ([workflow("+1 +2"), workflow("+1 -2", WorkflowRole.LINT)], "1"),
        ([workflow("+1 +2"), workflow("+1 ~2")], "1"),
        ([workflow("+1 +2"), workflow("+1")], "1"),
        ([workflow("+1 +2"), workflow("+1", has_path_filter=True)], "21"),
        ([workflow("+1 +2"), workflow("-1", has_path_filter=True)], ""),
        ([workflow("+2"), workflow("-2", event="schedule")], "2"),
        ([workflow("+2", WorkflowRole.LINT)], ""),
    ],
)
def test_a_commit_has_passed_if_its_tests_did_and_no_check_is_red_pending_or_missing(workflows, commits):
    assert "".join(commit for commit, _ in passed_commits(workflows, base="2")) == commits


@pytest.mark.parametrize(
    ("jobs", "has_run"),
    [
        ([Job(1, "build", "success"), Job(2, "deploy", "skipped")], True),
        ([Job(1, "linux", "success", (Step("Run pytest", "success"),)), Job(2, "test-arm", "skipped")], True),
        ([], False),
        ([Job(1, "ci", "success", (Step("Test", "skipped"), Step("Upload test results", "success")))], False),
        ([Job(1, "build", "skipped")], False),
        ([Job(1, "changes", "success"), Job(2, "test", "skipped")], False),
        ([Job(1, "test", "success", (Step("Checkout", "success"), Step("Run tests", "skipped")))], False),
        (
            [Job(1, "test", "skipped"), Job(2, "all tests passed", "success", (Step("Decide", "success"),))],
            False,
        ),
        ([Job(1, "linux", "skipped"), Job(2, "changes", "success", (Step("Filter", "success"),))], False),
    ],
)
def test_a_green_run_counts_only_if_its_tests_ran(jobs, has_run):
    assert has_run_its_tests(jobs) is has_run


@pytest.mark.parametrize(
    ("step", "log", "named"),
    [
        ("Run", "", set()),
        ("Run", "t/x.py::test_b PASSED\nFAILED t/x.py::test_a[2] - oops", {"t.x::test_a[1]"}),
        ("Run", "ERROR t/x.py - ImportError", {"t.x::test_a[1]", "t.x::test_b"}),
        ("Run", "  ✓ test_a\n  1) Suite\n       adds numbers:", {"Suite::adds numbers"}),
        ("Run Ruff", "", {"ruff"}),
        ("Run", "a.py:9:1: F401 os is unused", {"ruff"}),
    ],
)
def test_ci_names_tests_by_its_log_and_checks_by_their_step_or_messages(step, log, named):
    tests = dict.fromkeys(("t.x::test_a[1]", "t.x::test_b", "Suite::adds numbers"), CaseResult.FAILED)
    checks = {"ruff": CheckVerdict(passed=False, messages={"a.py:#:#: F401 os is unused": 1})}
    verdict = Verdict(OracleStatus.RED, tests=tests, checks=checks)

    assert failing_in_ci(verdict, [JobFailure([f"job / {step}"], log)]) == named


@pytest.mark.parametrize(
    ("step", "named"), [("Lint (3.13) / Run tox", {"lint-run-tox"}), ("Tests (3.13) / Run tox", set())]
)
def test_a_check_that_is_named_after_a_job_and_a_step_matches_that_step(step, named):
    verdict = Verdict(OracleStatus.RED, checks={"lint-run-tox": CheckVerdict(passed=False)})

    assert failing_in_ci(verdict, [JobFailure([step], "")]) == named
