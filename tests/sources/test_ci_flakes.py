import pytest

from servo_heartbeat.github.client import GitHub
from servo_heartbeat.sources.ci_diagnosis import passed_since, read_reruns
from tests.support.ci_reader import CiReader

FAILED = "FAILED test_a.py::test_b - KeyError: 'rates'"
COMMIT = "b" * 40


def read(hub, known=()):
    reader = CiReader(hub)
    reader.next()
    return read_reruns(GitHub(hub.access()), reader.discovery.reruns, known)


def test_a_test_that_passes_in_a_rerun_is_flaky_and_the_run_is_read_once(hub):
    hub.pass_rerun(hub.add_run(log=FAILED))

    [flake], known = read(hub)

    assert (flake.tests, flake.rate) == (("test_a.py::test_b",), "1 of 2 runs on one commit failed")
    assert read(hub, known) == ([], known)


@pytest.mark.parametrize(
    "run",
    [
        {"log": f"E   OSError: Network is unreachable\n{FAILED}"},
        {"log": f"Successfully installed rates-2.0\n{FAILED}"},
        {"log": FAILED, "branch": "topic"},
    ],
)
def test_an_outage_other_versions_or_another_branch_show_no_flake(hub, run):
    hub.pass_rerun(rerun := hub.add_run(**run))
    rerun.jobs[0].log = "Successfully installed rates-2.1"

    assert read(hub)[0] == []


def test_a_rerun_that_cannot_be_read_now_is_left_for_the_next_beat(hub):
    hub.pass_rerun(hub.add_run(log=FAILED))
    hub.fail("/jobs", 503)

    assert read(hub) == ([], ())


@pytest.mark.parametrize(("green", "flakes"), [(COMMIT, 1), ("c" * 40, 0)])
def test_a_failure_is_a_flake_if_a_later_run_passes_on_its_commit(hub, green, flakes):
    hub.add_run(sha=COMMIT, log=FAILED)

    assert len(list(passed_since(CiReader(hub).next().values(), [green]))) == flakes


@pytest.mark.integration
def test_a_rerun_that_passed_between_two_beats_gives_a_flaky_finding(green, hub):
    hub.pass_rerun(hub.add_run(sha=green.head, log=FAILED))

    green.run("discover", env=hub.environment())

    assert (green.findings("ci"), green.finding("flaky")["title"]) == ([], "Flaky test: test_a.py::test_b")
