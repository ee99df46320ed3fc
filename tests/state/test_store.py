"""Saving and restoring state, through the action's entry point, on a fresh clone for every run."""

import json
import signal
from decimal import Decimal
from pathlib import Path

import pytest

from tests.state.beats import CALL_MODEL, CLAIM, STATE, TRIAGE_ONLY, alerts, only_the_claim, report, uploaded
from tests.support.findings import servo_record
from tests.support.project import FIXED, finish
from tests.support.runs import FIRST_STAGE, SECOND_STAGE, WORKFLOW, ago
from tests.support.step import variables_for

pytestmark = pytest.mark.integration


SKIPPED_INBOX = {"inbox.jsonl": json.dumps(servo_record("a869419978d675c7", source="ci", status="skipped"))}


def test_three_beats_on_three_fresh_clones_pay_for_a_finding_once(runs, provider):
    first = runs.beat()
    first_run, first_uploads = runs.last.run, uploaded(runs)
    second = runs.beat(event="workflow_dispatch")
    third = runs.beat()

    assert [step.outputs["dispatched"] for step in (first, second, third)] == ["1", "0", "0"]
    assert (len(provider.requests), report(runs)["daily_spent_usd"]) == (1, provider.bill)
    assert (first_uploads, uploaded(runs)) == ([CLAIM, STATE], [STATE])
    assert (first.annotations("warning"), "a first run" in first.summary) == ([], True)
    assert f"Restored from servo-triage of run {first_run.id}" in second.summary
    assert "patches/a869419978d675c7.patch" in runs.last.uploads.files(STATE)


def test_the_state_of_a_refused_beat_is_restored(runs):
    assert runs.beat({"skip": "a8694", "finding": "no-such-id"}).code == 2

    runs.beat({"mode": "discover"})

    assert runs.last.project.finding("ci")["status"] == "skipped"


def test_an_artifact_that_an_outsider_could_have_made_is_ignored(runs, hub):
    for run in (
        hub.add_run(WORKFLOW, "success", fork=True, event="push"),
        hub.add_run(WORKFLOW, "success", event="pull_request_target"),
        hub.add_run(WORKFLOW, "success", event="issue_comment"),
        hub.add_run(WORKFLOW, "success", branch="topic"),
        hub.add_run("Another", "success", event="schedule"),
    ):
        hub.add_artifact(run, STATE, SKIPPED_INBOX)
        hub.add_artifact(run, CLAIM, {"claim.json": "rubbish"})

    step = runs.beat()

    assert (step.outputs["passed"], step.annotations("warning"), alerts(runs)) == ("1", [], [])


def test_the_same_artifact_from_a_trusted_run_is_restored(runs, hub):
    hub.add_artifact(hub.add_run(WORKFLOW, "success", event="schedule"), STATE, SKIPPED_INBOX)

    assert runs.beat().outputs["dispatched"] == "0"


def test_lost_state_is_an_alert_that_blocks_spending_on_later_beats_until_it_is_skipped(runs, hub, provider):
    hub.add_run(WORKFLOW, "success", event="schedule")

    steps = [runs.beat(), runs.beat()]

    assert [(step.code, "the state that it saved is gone" in step.summary) for step in steps] == [
        (0, True)
    ] * 2
    assert (alerts(runs), provider.requests, uploaded(runs)) == (["store_loss"], [], [STATE])
    assert runs.beat({"skip": runs.last.project.finding("health")["finding_id"]}).outputs["passed"] == "1"


def test_a_loss_blocks_nothing_once_the_last_run_is_a_day_old(runs, hub):
    hub.add_run(WORKFLOW, "success", event="schedule").created_at = ago(hours=25)

    assert (runs.beat().outputs["passed"], alerts(runs)) == ("1", ["store_loss"])
    assert (runs.beat().annotations("warning"), alerts(runs)) == ([], [])


def test_the_previous_state_is_restored_if_the_newest_is_damaged(runs, hub):
    hub.add_artifact(hub.add_run(WORKFLOW, "success", event="schedule"), STATE, SKIPPED_INBOX)
    hub.add_artifact(
        hub.add_run(WORKFLOW, "success", event="schedule"), STATE, {"../escape": "x", **SKIPPED_INBOX}
    )

    runs.beat()

    assert (alerts(runs), runs.last.project.finding("ci")["status"]) == (["store_loss"], "skipped")
    assert not (runs.last.project.path / ".servo/escape").exists()


def test_state_that_cannot_be_fetched_means_triage_only_and_harms_no_later_beat(runs, hub, provider):
    for status, hint in [(503, "HTTP 503"), (403, "Add `actions: read`")]:
        hub.fail("/actions/artifacts", status)

        step = runs.beat()

        assert (step.code, step.outputs["open-actionable"]) == (0, "1")
        assert (provider.requests, uploaded(runs)) == ([], [TRIAGE_ONLY])
        assert any(hint in warning for warning in step.annotations("warning"))
        hub.recover()
    assert (runs.beat().outputs["passed"], alerts(runs)) == ("1", [])


def test_a_claim_that_no_state_settles_is_charged_in_full_and_once(runs, provider):
    runs.beat({"cost-ceiling": "1.50"}, saves=only_the_claim)

    halted = runs.beat({"daily-ceiling": "1.50"})
    runs.beat({"agent": "none"})

    assert (halted.outputs["halted-by-budget"], len(provider.requests)) == ("true", 1)
    assert (report(runs)["daily_spent_usd"], alerts(runs)) == (Decimal("1.50"), [])


def test_a_claim_under_dispatch_covers_every_candidate(runs):
    with runs.job() as job:
        job.step({"mode": "discover"})
        paused = job.step({"mode": "dispatch", "cost-ceiling": "1"}, FIRST_STAGE)

    assert json.loads(Path(paused.outputs["claim-path"], "claim.json").read_text())["usd"] == 3


def test_a_claim_stops_counting_after_a_day(runs):
    with runs.job(saves=only_the_claim) as job:
        job.upload(job.step(env=FIRST_STAGE), "claim")
    job.run.conclusion, job.run.created_at = "failure", ago(hours=25)

    assert runs.beat({"daily-ceiling": "1"}).outputs["passed"] == "1"


def test_a_first_run_that_failed_without_claiming_is_no_loss_and_costs_nothing(runs, provider):
    runs.beat({"agent": "none"}, saves=only_the_claim)

    assert (runs.beat().outputs["passed"], alerts(runs)) == ("1", [])
    assert report(runs)["daily_spent_usd"] == provider.bill


def test_an_attempt_that_a_rerun_hid_is_charged_in_full_and_once(runs):
    runs.beat()
    runs.beat({"agent": "none"}, rerun=runs.last.run)
    runs.beat({"agent": "none"})

    assert report(runs)["daily_spent_usd"] == 2


def test_a_rerun_does_not_charge_an_attempt_that_later_state_already_covers(runs, provider):
    runs.beat()
    paid = runs.last.run
    runs.beat()
    runs.beat(rerun=paid)

    assert report(runs)["daily_spent_usd"] == provider.bill


def test_nothing_is_spent_where_the_claim_cannot_be_uploaded(runs, provider):
    with runs.job() as job:
        job.uploads.faults["CreateArtifact"] = [(403, {"msg": "insufficient usage"})]
        step = job.step()

    assert (step.code, provider.requests, job.project.finding("ci")["attempts"]) == (0, [], 0)
    assert "storage is full" in step.summary


def test_a_cancelled_run_saves_what_it_spent(runs, provider):
    runs.origin.with_agent(f"{CALL_MODEL}; {CALL_MODEL}; sleep 600", sandbox="none").commit()
    with runs.job() as job:
        process = job.project.start(
            program="heartbeat-action", env=variables_for(job.project) | job.variables
        )
        provider.wait_for(2)
        process.send_signal(signal.SIGINT)
        assert finish(process).code == 2

    runs.beat({"agent": "none"})

    assert provider.bill <= report(runs)["daily_spent_usd"] < Decimal("0.10")
    assert runs.last.project.finding("ci")["outcome"]["reason"] == "interrupted"


def test_two_steps_in_one_job_save_under_two_names_and_the_later_is_restored(runs, provider):
    with runs.job() as job:
        job.step({"mode": "discover"})
        assert job.step({"mode": "dispatch"}).outputs["passed"] == "1"
    assert uploaded(runs) == [STATE, CLAIM, f"{STATE}.2"]

    assert runs.beat().outputs["dispatched"] == "0"
    assert report(runs)["daily_spent_usd"] == provider.bill


def test_two_targets_under_one_name_each_keep_their_own_state(runs):
    runs.origin.write({"other/README": ""}).commit()
    for skip in ("a8694", ""):
        with runs.job() as job:
            job.step({"mode": "discover", "skip": skip})
            job.step({"mode": "discover", "target": "other"})

    assert job.project.finding("ci")["status"] == "skipped"
    assert "skipped" not in (job.project.path / "other/.servo/triage/inbox.jsonl").read_text()


@pytest.mark.parametrize(
    "run", [{"event": "workflow_dispatch", "branch": "topic"}, {"event": "issues"}], ids=str
)
def test_a_run_that_no_later_one_would_trust_only_triages(runs, provider, run):
    step = runs.beat(**run)

    assert (step.code, step.outputs["open-actionable"]) == (0, "1")
    assert (provider.requests, uploaded(runs)) == ([], [TRIAGE_ONLY])
    assert "This beat only triaged" in step.summary


@pytest.mark.parametrize(
    ("inputs", "env"), [({"restore-state": "false"}, {}), ({}, {"ACT": "true"})], ids=str
)
def test_nothing_is_restored_or_claimed_under_act_or_with_restore_state_off(runs, hub, inputs, env):
    hub.add_artifact(hub.add_run(WORKFLOW, "success", event="schedule"), STATE, SKIPPED_INBOX)

    with runs.job() as job:
        step = job.step(inputs, env)

    assert (step.outputs["passed"], uploaded(runs)) == ("1", [STATE])
    assert not [request for request in hub.requests if "artifacts" in request.path]


@pytest.mark.parametrize(("claimed", "passed"), [("true", "1"), ("false", "0")])
def test_the_composite_action_pauses_for_its_claim_and_spends_only_after_the_upload(
    runs, provider, claimed, passed
):
    with runs.job() as job:
        first = job.step(env=FIRST_STAGE)
        assert (first.outputs["claim-name"], first.summary, provider.requests) == (CLAIM, "", [])
        saved = Path(first.outputs["artifact-path"], "report.json")
        assert "awaits_claim" in saved.read_text()
        second = job.step(env=SECOND_STAGE | {"HEARTBEAT_CLAIMED": claimed})
        assert "awaits_claim" not in saved.read_text()
        another = job.step({"mode": "discover"}, FIRST_STAGE)

    assert (second.outputs["passed"], second.outputs["artifact-name"]) == (passed, STATE)
    assert another.outputs["artifact-name"] == f"{STATE}.2"


def test_both_actions_give_the_same_outputs_and_artifact_where_a_free_fix_comes_before_the_claim(runs, hub):
    # Ruff fixes the first watcher's rule in part, and leaves the second's to the agent. The third must wait.
    files = {
        "a/a.py": "import os\n",
        "a/__init__.py": "import os\n",
        "b/b.py": "print()\n",
        "c/c.py": "import os\n",
    }
    runs.origin.write({"calc.py": FIXED, "ruff.toml": 'lint.select = ["F", "T"]\n', **files})
    watchers = {name: {"pack": "ruff", "paths": f"{name}/**"} for name in "abc"}
    runs.origin.with_agent(f"{CALL_MODEL} && echo > b/b.py", sandbox="none", watchers=watchers)
    hub.add_run("CI", "success", sha=runs.origin.commit())
    inputs = {"max-candidates": "2"}

    with runs.job(saves=lambda _: False) as job:
        docker = job.step(inputs)
    docker_files = job.uploads.files(STATE)
    docker_report = report(runs)
    with runs.job() as job:
        job.step(inputs, FIRST_STAGE)
        (job.project.triage / "link").symlink_to(job.project.path / "calc.py")
        hub.requests.clear()
        composite = job.step(inputs, SECOND_STAGE)

    assert [attempt["agent"] for attempt in docker_report["attempts"]] == ["the free fixer", "command"]
    del docker.outputs["artifact-id"]
    assert {name: composite.outputs[name] for name in docker.outputs} == docker.outputs
    for key in ("candidates", "attempts", "sources", "notices"):
        assert report(runs)[key] == docker_report[key]
    upload_folder = Path(composite.outputs["artifact-path"])
    composite_files = {
        str(path.relative_to(upload_folder)) for path in upload_folder.rglob("*") if path.is_file()
    }
    assert composite_files == docker_files.keys()
    assert "Proven earlier" not in composite.summary
    assert not [request for request in hub.requests if request.path.endswith(("/issues", "/pulls", "/zip"))]


def test_the_second_stage_does_not_attempt_findings_that_a_fixer_left_unfixed(runs, hub):
    files = {
        "a/a.py": "import os\n",
        "a/left.py": "import sys\n",
        "a/w.py": "x = 1 \n",
        "b/b.py": "print()\n",
    }
    runs.origin.write({"calc.py": FIXED, "ruff.toml": 'lint.select = ["F", "T", "W"]\n', **files})
    watchers = {name: {"pack": "ruff", "paths": f"{name}/**"} for name in "ab"}
    watchers["a"]["fix"] = "echo 'z = 1' > a/a.py; echo 'x = 1' > a/w.py"
    runs.origin.with_agent(f"{CALL_MODEL} && echo > b/b.py", sandbox="none", watchers=watchers)
    hub.add_run("CI", "success", sha=runs.origin.commit())

    with runs.job() as job:
        job.step(env=FIRST_STAGE)
        job.step(env=SECOND_STAGE)

    assert [attempt["agent"] for attempt in report(runs)["attempts"]] == ["the free fixer", "command"]


def test_a_second_stage_that_is_killed_leaves_no_state_that_would_settle_its_claim(runs, provider):
    runs.origin.with_agent(f"{CALL_MODEL}; sleep 600", sandbox="none").commit()
    with runs.job() as job:
        first = job.step(env=FIRST_STAGE)
        variables = variables_for(job.project) | job.variables | SECOND_STAGE
        process = job.project.start(program="heartbeat-action", env=variables)
        provider.wait_for(1)
        process.kill()
        finish(process)

    assert not Path(first.outputs["artifact-path"]).exists()


def test_the_first_stage_counts_toward_the_deadline_and_time_is_reserved_for_saving(runs, provider):
    with runs.job() as job:
        job.step(env=FIRST_STAGE)
        report_file = job.project.triage / "report.json"
        report_file.write_text(
            json.dumps(json.loads(report_file.read_text()) | {"started_at": ago(hours=48 / 60)})
        )
        second = job.step(env=SECOND_STAGE)

    assert (second.code, "ran out of time" in second.summary, provider.requests) == (0, True, [])
    assert second.outputs["artifact-name"] == STATE


def test_a_run_with_restore_state_off_does_not_replace_the_saved_state(runs, provider):
    runs.beat()
    runs.beat({"mode": "discover", "restore-state": "false"})

    assert (runs.beat().outputs["dispatched"], alerts(runs), len(provider.requests)) == ("0", [], 1)
