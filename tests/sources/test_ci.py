import random

import pytest
from msgspec.structs import replace

from servo_heartbeat.findings import Evidence, SourceHealth, digest
from servo_heartbeat.github import models
from servo_heartbeat.inbox.lifecycle import put_on_hold
from servo_heartbeat.sources import ci_history
from servo_heartbeat.sources.source import Discovery
from tests.standins.github.server import GitHubStandIn
from tests.standins.github.world import Job
from tests.support.ci_reader import CI_ON_MAIN, CiReader

ADD_FAILS = "FAILED tests/test_calc.py::test_add - assert 1 == 2"


@pytest.fixture
def hub():
    with GitHubStandIn() as hub:
        hub.page_size = 10
        yield hub


@pytest.fixture
def beats(hub):
    return CiReader(hub)


def test_five_red_runs_are_one_finding_in_servos_format(hub, beats):
    newest = [hub.add_run() for _ in range(5)][-1]
    (finding,) = beats.next().values()
    assert (finding.finding_id, finding.title) == (CI_ON_MAIN, "CI failure: CI on main")
    assert (finding.actionable_reason, finding.priority) == ("ci_default_branch", 2)
    assert finding.evidence.run_url.endswith(f"/runs/{newest.id}")
    assert finding.evidence.failures == ("test / Run tests",)
    assert beats.discovery == Discovery("main", (), ci_known=True)


def test_a_failure_since_fixed_is_no_finding_and_a_later_regression_is(hub, beats):
    hub.add_run()
    hub.add_run("CI", "success", sha="a" * 40)
    assert beats.red() == set()
    assert beats.discovery.green_commits == ("a" * 40,)
    hub.add_run()
    assert beats.red() == {"CI"}


@pytest.mark.parametrize("conclusion", ["timed_out", "startup_failure"])
def test_timeouts_and_startup_failures_count_as_failures(hub, beats, conclusion):
    hub.add_run("CI", conclusion, event="schedule")
    assert beats.red() == {"CI"}


@pytest.mark.parametrize("conclusion", ["cancelled", "skipped", "neutral", "action_required", "novel", None])
def test_a_run_that_neither_passed_nor_failed_does_not_open_or_resolve_a_finding(hub, beats, conclusion):
    hub.add_run()
    hub.add_run("CI", conclusion)
    hub.add_run("Docs", conclusion)
    assert beats.red() == {"CI"}
    assert beats.result.undecided == {digest("ci", "Docs", "main")}


@pytest.mark.parametrize("count", [3, 25])
def test_the_order_of_the_list_does_not_matter(hub, beats, count):
    hub.oldest_first, hub.validates_replies = True, False
    for _ in range(count):
        hub.add_run("CI", "success")
    hub.add_run()
    assert beats.red() == {"CI"}


@pytest.mark.parametrize(
    "noise",
    [
        {"branch": "topic", "event": "pull_request"},
        {"branch": "main", "event": "pull_request", "fork": True},
        {"workflow": "Busy", "conclusion": "success"},
    ],
)
def test_twenty_later_runs_do_not_hide_the_default_branchs_failure(hub, beats, noise):
    hub.validates_replies = False
    hub.add_run()
    for _ in range(20):
        hub.add_run(**noise)
    assert beats.red() == {"CI"}
    assert beats.result.health is SourceHealth.OK


OTHER_RUNS_ON_MAIN = [
    {"event": "pull_request", "fork": True},
    {"event": "push", "fork": True},
    {"event": "pull_request"},
    {"event": "workflow_dispatch"},
]


@pytest.mark.parametrize("other_run", OTHER_RUNS_ON_MAIN)
@pytest.mark.parametrize("conclusion", ["failure", "success"])
def test_a_run_that_does_not_test_main_itself_never_hides_or_resolves_its_failure(
    hub, beats, other_run, conclusion
):
    own = hub.add_run()
    hub.add_run("CI", conclusion, **other_run)
    assert beats.red() == {"CI"}
    assert beats.inbox[CI_ON_MAIN].evidence.run_id == own.id
    assert not beats.discovery.green_commits


@pytest.mark.parametrize("other_run", OTHER_RUNS_ON_MAIN)
def test_a_run_that_does_not_test_main_itself_is_never_actionable(hub, beats, other_run):
    hub.add_run("CI", "success")
    hub.add_run(**other_run)
    (listed,) = beats.next().values()
    assert not listed.actionable
    assert listed.finding_id != CI_ON_MAIN


def test_other_failures_are_listed_with_servos_ids_and_reasons(hub, beats):
    hub.add_run(branch="topic")
    hub.add_run(branch="feature", event="pull_request")
    hub.add_run(branch=None, event="release", name=None)
    hub.add_run("Deploy", event="workflow_dispatch")
    hub.add_run(branch="fixed")
    hub.add_run("CI", "success", branch="fixed")
    listed = {key: (finding.actionable_reason, finding.priority) for key, finding in beats.next().items()}
    assert listed == {
        digest("ci", "CI", "topic"): ("ci_non_default_branch", 0),
        digest("ci", "CI", "feature"): ("ci_non_actionable_event", 0),
        digest("ci", "CI", ""): ("ci_non_actionable_event", 0),
        digest("ci", "Deploy", "main"): ("ci_non_actionable_event", 0),
    }
    assert len(hub.requests) == 5
    assert not beats.discovery.ci_known


def test_a_run_name_does_not_change_the_finding(hub, beats):
    hub.add_run(name="Build of abc123 by someone")
    assert list(beats.next()) == [CI_ON_MAIN]


def test_own_disabled_and_deleted_workflows_have_no_finding(hub, beats):
    hub.add_run("Heartbeat")
    hub.add_run("Off").workflow.state = "disabled_manually"
    hub.add_run("Gone")
    del hub.workflows["Gone"]
    assert beats.next() == {}


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize("older", ["success", "failure"])
def test_a_run_older_than_the_known_failure_changes_nothing(hub, beats, older, is_listed):
    hub.add_run("CI", older, log=ADD_FAILS)
    red = hub.add_run()
    before = beats.next()
    red.conclusion, red.attempt = None, 2
    if not is_listed:
        hub.runs.remove(red)
    assert beats.next() == before


def test_a_held_finding_outlives_its_runs(hub, beats):
    hub.add_run()
    beats.inbox = {CI_ON_MAIN: put_on_hold(beats.next()[CI_ON_MAIN], "ci_not_reproduced")}
    hub.runs.clear()
    assert CI_ON_MAIN in beats.next()


@pytest.mark.parametrize(("busy_runs", "requests"), [(0, 5), (10, 14)])
def test_an_idle_beat_with_ten_workflows_needs_few_requests(hub, beats, busy_runs, requests):
    for number in range(10):
        hub.add_run(f"W{number}", "success" if number else "failure")
    for _ in range(busy_runs):
        hub.add_run("W9", "success")
    beats.next()
    assert beats.red() == {"W0"}
    assert len(hub.requests) == requests


def fill_page(hub, workflow, event="workflow_dispatch", **run):
    """Add enough green runs to push all earlier ones off the first page."""
    for _ in range(hub.page_size + 1):
        hub.add_run(workflow, "success", event=event, **run)


def test_a_failure_is_found_behind_a_page_of_runs_on_other_events(hub, beats):
    hub.validates_replies = False
    for workflow, event in (("Weekly", "schedule"), ("Deploy", "push"), ("Quiet", "push")):
        hub.add_run(workflow, event=event)
    for workflow in ("Weekly", "Deploy", "Labeller"):
        fill_page(hub, workflow)
    fill_page(hub, "Review", "pull_request", branch="topic")
    beats.next()
    # One shared page, one request for each of the five workflows, and two more for three of them.
    assert (beats.red(), len(hub.requests)) == ({"Weekly", "Deploy", "Quiet"}, 5 + 1 + 5 + 2 * 3)


def test_an_empty_reply_for_a_workflows_runs_is_not_remembered(hub, beats):
    hub.validates_replies = False
    hub.add_run()
    fill_page(hub, "Busy", "push")
    hub.fail(r"/workflows/\d+/runs", 200, body={"total_count": 0, "workflow_runs": []})
    assert beats.red() == set()
    hub.recover()
    assert beats.red() == {"CI"}


def test_an_old_failure_is_not_reported_while_the_runs_of_another_event_cannot_be_read(hub, beats):
    hub.add_run()
    hub.add_run("CI", "success", event="schedule")
    fill_page(hub, "CI")
    hub.fail("event=schedule", 503)
    assert (beats.red(), beats.result.health) == (set(), SourceHealth.PARTIAL)


@pytest.mark.parametrize("shared_from", [1, 10])
def test_the_newest_result_is_found_whatever_runs_and_reruns_happen(hub, beats, monkeypatch, shared_from):
    monkeypatch.setattr(ci_history, "_MIN_FOR_SHARED_PAGE", shared_from)
    rng = random.Random(2)
    hub.page_size = 8
    hub.validates_replies = False
    for _ in range(12):
        workflow, conclusion = rng.choice("AB"), rng.choice(["success", "failure", "cancelled", None])
        own = [run for run in hub.runs if run.event in models.BRANCH_EVENTS]
        if own and rng.random() < 0.5:
            rng.choice(own[-2:]).conclusion = conclusion  # a re-run
        else:
            hub.add_run(workflow, conclusion, event=rng.choice(models.BRANCH_EVENTS), jobs=[])
        if rng.random() < 0.7:
            fill_page(hub, rng.choice([workflow, "Other"]))
        decisive = {
            run.workflow.name: run.conclusion
            for run in hub.runs
            if run.event in models.BRANCH_EVENTS and run.conclusion in ("success", "failure")
        }
        beats.inbox = {}
        assert beats.red() == {name for name, conclusion in decisive.items() if conclusion == "failure"}


def test_an_older_failure_counts_again_when_the_rerun_of_a_later_success_is_cancelled(hub, beats):
    hub.add_run(event="schedule")
    green = hub.add_run("CI", "success")
    fill_page(hub, "CI")
    assert beats.red() == set()
    green.conclusion, green.attempt = "cancelled", 2
    assert beats.red() == {"CI"}


def test_workflows_that_a_beat_had_no_request_for_are_read_by_later_beats(hub, beats, monkeypatch):
    monkeypatch.setattr(ci_history, "MAX_SINGLE_READS", 2)
    for workflow in "ABC":
        hub.add_run(workflow, jobs=[])
    fill_page(hub, "Busy", "push")
    assert (len(beats.red()), beats.result.health) == (2, SourceHealth.PARTIAL)
    assert any(beats.red() == {"A", "B", "C"} for _ in range(40))


def test_many_workflows_share_a_page_of_the_default_branchs_runs(hub, beats):
    hub.page_size = 20
    for number in range(12):
        hub.add_run(f"W{number}", "success")
    fill_page(hub, "W0", "pull_request", branch="topic")
    beats.next()
    assert (len(hub.requests), beats.discovery.ci_known) == (6, True)


@pytest.mark.parametrize(
    ("pattern", "health"),
    [
        ("", SourceHealth.SKIPPED),
        ("/widget$", SourceHealth.PARTIAL),
        (r"/workflows/\d+/runs", SourceHealth.PARTIAL),
    ],
)
def test_an_outage_is_reported_and_loses_nothing(hub, beats, pattern, health):
    hub.add_run()
    for _ in range(10):
        hub.add_run("Busy", "success")
    before = beats.next()
    hub.fail(pattern, 503)
    assert beats.next() == before
    assert beats.result.health is health
    assert "HTTP 503" in beats.result.cause


def test_without_the_default_branch_nothing_is_actionable_and_nothing_is_demoted(hub, beats):
    hub.add_run()
    before = beats.next()[CI_ON_MAIN]
    hub.add_run("Docs")
    hub.fail("/widget$", 500)
    assert beats.next()[CI_ON_MAIN] == before
    assert beats.inbox[digest("ci", "Docs", "main")].actionable_reason == "ci_default_branch_unknown"


@pytest.mark.parametrize(("count", "health"), [(2, SourceHealth.OK), (11, SourceHealth.PARTIAL)])
def test_without_a_list_of_workflows_they_are_taken_from_the_runs(hub, beats, count, health):
    hub.add_run("Heartbeat")
    for _ in range(count):
        hub.add_run()
    hub.fail("/workflows$", 404)
    assert beats.red() == {"CI"}
    assert beats.result.health is health


def test_a_rerun_with_the_same_failures_is_not_new_evidence(hub, beats):
    hub.add_run(log=f"{ADD_FAILS}\n1 failed in 0.31s")
    first = beats.digest()
    hub.add_run(sha="b" * 40, log=f"{ADD_FAILS}0\n1 failed in 0.52s")
    assert first is not None
    assert beats.digest() == first


@pytest.mark.parametrize(
    "change", [{"name": "lint"}, {"step": "Install"}, {"log": "FAILED tests/test_calc.py::test_sub"}]
)
def test_another_job_step_or_test_is_new_evidence_even_in_the_same_run(hub, beats, change):
    run = hub.add_run(log=ADD_FAILS)
    first = beats.digest()
    run.attempt = 2
    vars(run.jobs[0]).update(change)
    assert beats.digest() != first


@pytest.mark.parametrize(
    ("names", "others"),
    [
        (["test (3.11)", "test (3.12)", "test (3.13)"], "success"),
        (["Linux", "macOS", "Windows"], "cancelled"),
    ],
)
def test_another_matrix_entry_that_fails_first_is_not_new_evidence(hub, beats, names, others):
    def digest_after(failing, log):
        jobs = [Job(name, log=log, conclusion="failure" if name == failing else others) for name in names]
        hub.add_run(jobs=jobs)
        return beats.digest()

    [first] = {digest_after(name, ADD_FAILS) for name in names}
    assert digest_after(names[1], "FAILED tests/test_calc.py::test_sub") != first


@pytest.mark.parametrize("pattern", ["/jobs$", "/logs$"])
def test_what_cannot_be_read_is_no_new_evidence_and_is_read_later(hub, beats, pattern):
    hub.add_run(log=ADD_FAILS)
    first = beats.digest()
    hub.add_run(log="FAILED tests/test_calc.py::test_sub")
    hub.fail(pattern, 500)
    assert beats.digest() == first
    assert beats.result.health is SourceHealth.OK
    hub.recover()
    assert beats.digest() != first


def test_an_expired_log_is_asked_for_once(hub, beats):
    hub.add_run(log=None)
    assert beats.digest() is None
    beats.next()
    assert len(hub.requests) == 5


def test_the_agent_gets_the_failing_steps_and_their_logs_within_bounds(hub, beats):
    log = f"{'noise ' * 20}\n" * 150 + ADD_FAILS  # One alone is over the bound.
    failing = [Job(f"test {number}", log=log) for number in range(9)]
    hub.add_run(jobs=[Job("docs", conclusion="success", log="fine"), *failing])
    text = beats.blocks(beats.next()[CI_ON_MAIN])
    assert "test 0 / Run tests" in text
    assert ADD_FAILS in text
    assert "docs" not in text
    assert len(text.encode()) < 12_000


def test_a_finding_saved_by_servo_gets_logs_too(hub, beats):
    hub.add_run(log=ADD_FAILS)
    finding = beats.next()[CI_ON_MAIN]
    assert ADD_FAILS in beats.blocks(replace(finding, evidence=Evidence(run_url=finding.evidence.run_url)))
    assert beats.blocks(replace(finding, evidence=Evidence())) == ""


@pytest.mark.parametrize("pattern", ["/jobs$", "/logs$"])
def test_without_logs_the_agent_gets_the_names_of_the_failing_steps(hub, beats, pattern):
    hub.add_run(log=ADD_FAILS)
    finding = beats.next()[CI_ON_MAIN]
    hub.fail(pattern, 500)
    assert beats.blocks(finding) == "test / Run tests"


def test_summary_jobs_and_a_large_matrix_do_not_crowd_out_another_failure(hub, beats):
    summaries = [Job(f"after {name}", log="##[error]exit 1", seconds=(31, 33)) for name in "abcd"]
    matrix = [Job(f"build ({number})", log="error: no compiler") for number in range(5)]
    hub.add_run(jobs=[*summaries, *matrix, Job("unit", log=ADD_FAILS)])
    text = beats.blocks(beats.next()[CI_ON_MAIN])
    assert (text.count(ADD_FAILS), text.count("no compiler"), text.count("exit 1")) == (1, 1, 0)


def test_annotations_stand_in_for_a_lost_log_and_are_optional(hub, beats):
    notes = [
        {"message": "x is undefined", "path": "calc.py", "start_line": 3},
        {"message": "Node 16 is deprecated", "annotation_level": "warning"},
    ]
    hub.add_run(jobs=[Job(log=None, annotations=notes)])
    finding = beats.next()[CI_ON_MAIN]
    assert beats.blocks(finding) == "test / Run tests\nJob: test\nAnnotation: calc.py:3: x is undefined"
    hub.lacks = {"checks"}
    assert beats.blocks(finding) == "test / Run tests"


def test_naming_tests_that_the_first_release_did_not_name_is_no_new_evidence(hub, beats):
    hub.add_run(log="1 failing\n1) adds:")
    stored = digest(CI_ON_MAIN, "test / Run tests")
    assert beats.digest() != stored
    beats.inbox[CI_ON_MAIN] = replace(beats.inbox[CI_ON_MAIN], evidence_digest=stored)
    hub.add_run(log="1 failing\n1) adds:")
    assert beats.digest() == stored
