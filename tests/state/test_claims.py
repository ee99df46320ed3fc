"""Beats that overlap, jobs that share a run, and charges for runs that saved no ledger."""

import re
from contextlib import ExitStack

import pytest

from tests.standins.provider.vendors import VENDOR_KEY, VendorStandIn
from tests.state.beats import CALL_MODEL, CLAIM, STATE, alerts, notices, only_the_claim, report, uploaded
from tests.support.project import BROKEN, FIX, FIXED
from tests.support.runs import FIRST_STAGE, SECOND_STAGE, Runs

pytestmark = pytest.mark.integration

RUNS_HEARTBEAT = "on: push\njobs:\n  beat:\n    uses: servo/heartbeat/.github/workflows/heartbeat.yml@v1\n"


def test_a_running_jobs_claim_counts_until_its_state_replaces_it(runs, provider):
    runs.origin.write({".github/workflows/other.yml": RUNS_HEARTBEAT}).commit()
    with runs.job(workflow="Other") as running:
        running.upload(running.step({"cost-ceiling": "0.90"}, FIRST_STAGE), "claim")

        assert runs.beat().outputs["dispatched"] == "0"
        assert (f"{report(runs)['daily_spent_usd']:.2f}", list(notices(runs))[-1]) == ("0.90", "other_beat")

        running.upload(running.step({"cost-ceiling": "0.90"}, SECOND_STAGE), "artifact")

    assert (runs.beat().outputs["dispatched"], len(provider.requests)) == ("0", 1)
    assert (report(runs)["daily_spent_usd"], "charged_in_full" in notices(runs)) == (provider.bill, False)
    assert runs.last.project.finding("ci")["status"] == "passed"


def test_a_beat_that_knows_of_a_running_claim_prepares_no_candidate(runs, hub):
    hub.add_run("CI", "success", sha=runs.origin.write({"calc.py": FIXED}).commit())
    hub.add_issue("A bug", number=7)

    def was_issue_read():
        return any("/issues/7" in request.path for request in hub.requests)

    with runs.job() as running:
        running.upload(running.step(env=FIRST_STAGE), "claim")
        assert was_issue_read()
        hub.requests.clear()
        runs.beat()

    assert ("other_beat" in notices(runs), was_issue_read()) == (True, False)


def test_the_key_input_of_a_chosen_provider_pays_and_the_beat_claims_its_budget_first(runs, hub):
    with VendorStandIn("foundry") as vendor:
        config = {"sandbox": "none", "provider": {"name": "foundry", "base_url": vendor.url}}
        hub.add_run("CI", "failure", sha=runs.origin.with_agent(f"{CALL_MODEL} && {FIX}", **config).commit())
        keyless = Runs(runs.origin, hub, {})

        assert keyless.beat({"provider-api-key": VENDOR_KEY}).outputs["passed"] == "1"

    assert uploaded(keyless) == [CLAIM, STATE]
    assert 0 < report(keyless)["spent_usd"] == vendor.bill


def test_a_beat_that_claims_after_another_has_finished_does_not_pay_again(runs, provider):
    with runs.job() as slow:
        paused = slow.step(env=FIRST_STAGE)
        assert runs.beat().outputs["passed"] == "1"
        slow.upload(paused, "claim")
        resumed = slow.step(env=SECOND_STAGE)
        slow.upload(resumed, "artifact")

    assert (resumed.outputs["dispatched"], "other_beat" in resumed.summary) == ("0", True)
    assert (runs.beat().outputs["dispatched"], report(runs)["daily_spent_usd"]) == ("0", provider.bill)


def test_a_claim_that_arrived_only_under_its_third_name_is_charged_before_any_spending(runs, hub, provider):
    runs.beat(saves=only_the_claim)
    hub.artifacts[-1].name = f"{CLAIM}.3"

    assert (runs.beat().outputs["dispatched"], report(runs)["daily_spent_usd"]) == ("0", 2)
    assert runs.beat().outputs["dispatched"] == "1"


def test_nothing_is_spent_if_other_claims_cannot_be_checked(runs, hub, provider):
    with runs.job() as job:
        job.upload(job.step(env=FIRST_STAGE), "claim")
        hub.fail("/actions/artifacts", 503)
        step = job.step(env=SECOND_STAGE)

    assert (step.code, provider.requests, "claim_failed" in notices(runs)) == (0, [], True)


def test_a_job_that_vanishes_after_it_was_seen_running_is_charged_once(runs):
    with runs.job(saves=only_the_claim) as vanishing:
        vanishing.step()
        runs.beat()

    assert (runs.beat({"agent": "none"}).code, report(runs)["daily_spent_usd"]) == (0, 2)
    assert "2.00 USD" in notices(runs)["charged_in_full"]


def test_a_matrix_of_composite_jobs_that_race_for_names_saves_each_target(runs, hub, provider):
    targets = ["a", "b", "c", "d"]
    shared = ("oracle.sh", "ask.py", ".servo/install.json", ".servo/heartbeat.yml")
    for target in targets:
        files = {name: (runs.origin.path / name).read_text() for name in shared} | {"calc.py": BROKEN}
        runs.origin.write({f"{target}/{name}": text for name, text in files.items()})
    hub.add_run("CI", "failure", sha=runs.origin.commit())

    with ExitStack() as stack:
        first = stack.enter_context(runs.job())
        jobs = [first, *(stack.enter_context(runs.job(run=first.run)) for _ in targets[1:])]
        for kind, stage in (("claim", FIRST_STAGE), ("artifact", SECOND_STAGE)):
            steps = [job.step({"target": target}, stage) for job, target in zip(jobs, targets, strict=True)]
            names = [job.upload(step, kind) for job, step in zip(jobs, steps, strict=True)]
    assert (names[:2], len(set(names) - {None})) == ([STATE, f"{STATE}.2"], 4)
    assert [step.outputs["passed"] for step in steps] == ["1"] * 4

    for target in ("d", "a"):  # one with a name of its own, and one with the shared name
        hub.requests.clear()
        with runs.job() as job:
            step = job.composite({"target": target, "daily-ceiling": "1"})
        assert (step.outputs["dispatched"], step.outputs["open-actionable"]) == ("0", "0")
        assert ("charged_in_full" in step.log, len(hub.requests) <= 30) == (False, True)
    assert len(provider.requests) == 4


def test_composite_jobs_of_one_run_and_one_target_are_each_saved_and_merged(runs, hub, provider):
    hub.add_issue("A bug", number=7)
    with ExitStack() as stack:
        paying = stack.enter_context(runs.job())
        skipping, *idle = (stack.enter_context(runs.job(run=paying.run)) for _ in range(3))
        paying.upload(paying.step(env=FIRST_STAGE), "claim")
        skipped = skipping.step({"mode": "discover", "skip": "36843"}, FIRST_STAGE)
        for job in idle:
            job.composite({"mode": "discover"})
        skipping.upload(skipped, "artifact")
        paying.upload(paying.step(env=SECOND_STAGE), "artifact")
    assert [each.name for each in hub.artifacts] == [CLAIM, STATE, *(f"{STATE}.{n}" for n in (2, 3, 4))]

    assert (runs.beat().outputs["dispatched"], report(runs)["daily_spent_usd"]) == ("0", provider.bill)
    assert [runs.last.project.finding(kind)["status"] for kind in ("ci", "issue")] == ["passed", "skipped"]


@pytest.mark.parametrize("last_rerun_saves", [True, False])
def test_five_reruns_show_their_true_total_and_can_be_waived(runs, last_rerun_saves):
    runs.beat({"agent": "none"}, saves=lambda _: False)
    run = runs.last.run
    run.attempt = 5
    runs.beat({"agent": "none"}, rerun=run, saves=lambda _: last_rerun_saves)
    warning = notices(runs)["charged_in_full"]
    assert (report(runs)["daily_spent_usd"], "5 attempts, so 10.00 USD" in warning) == (10, True)

    waived = runs.beat({"skip": re.search(r"`skip: (\w+)`", warning)[1]})
    runs.beat()

    assert (waived.code, waived.outputs["passed"], alerts(runs)) == (0, "1", [])
    assert (report(runs)["daily_spent_usd"] < 1, "charged_in_full" in notices(runs)) == (True, False)


def test_a_rerun_of_another_workflow_that_shares_the_state_is_charged(runs):
    runs.origin.write({".github/workflows/other.yml": RUNS_HEARTBEAT}).commit()
    runs.beat({"mode": "discover"}, workflow="Other")
    runs.beat({"mode": "discover"}, workflow="Other")
    runs.beat({"agent": "none"}, rerun=runs.last.run, saves=lambda _: False)

    runs.beat({"agent": "none"})

    assert report(runs)["daily_spent_usd"] == 2
