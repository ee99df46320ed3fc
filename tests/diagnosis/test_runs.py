import pytest

from servo_heartbeat.diagnosis.runs import KnownFailure
from servo_heartbeat.proof.oracle import Verdict
from servo_heartbeat.proof.reports import CaseResult
from servo_heartbeat.report import OracleStatus

GREEN, RED, BROKEN = OracleStatus.GREEN, OracleStatus.RED, OracleStatus.BROKEN


@pytest.mark.parametrize(
    ("status", "tests", "output", "state"),
    [
        (RED, {"a::x": "failed"}, "KeyError", "fails"),
        (RED, {"a::x": "passed", "a::other": "failed"}, "", "passes"),
        (GREEN, {"a::other": "passed"}, "", "absent"),
        (RED, {"a::renamed": "failed"}, "KeyError", "unclear"),
        (RED, {"a": "unloaded"}, "", "unclear"),
        (RED, {"a::x": "failed"}, "NameError", "unclear"),
        (RED, {}, "the linter failed first", "unclear"),
        (BROKEN, {}, "", "unclear"),
    ],
)
def test_a_run_counts_only_if_it_shows_what_the_failing_test_does(status, tests, output, state):
    verdict = Verdict(status, output, tests={name: CaseResult(result) for name, result in tests.items()})

    assert KnownFailure(frozenset({"a::x"}), errors=frozenset({"KeyError"})).judge(verdict).state == state


def test_a_module_that_did_not_load_passes_once_its_tests_do():
    assert (
        KnownFailure(frozenset({"a"})).judge(Verdict(GREEN, tests={"a::x": CaseResult.PASSED})).state
        == "passes"
    )
