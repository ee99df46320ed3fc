import math
import random
from decimal import Decimal

import pytest

from servo_heartbeat.config.environment import read_environment
from servo_heartbeat.errors import Refusal
from servo_heartbeat.fleet.models import Backlog, LastBeat, PlanRequest
from servo_heartbeat.fleet.plan import CENT, USEFUL_SHARE, count_slots, divide_ceiling, make_plan, rotate
from servo_heartbeat.fleet.views import plan_summary
from servo_heartbeat.state.manifest import member_name
from servo_heartbeat.system.clock import now
from servo_heartbeat.system.json_output import to_json
from servo_heartbeat.system.secrets import Secrets
from tests.standins.github.fleet import FleetStandIn
from tests.standins.github.routes import Answer
from tests.support.fleet import report_json

WORKFLOW = {"GITHUB_WORKFLOW_REF": "example-org/fleet/.github/workflows/fleet.yml@refs/heads/main"}
ONE_BUG = report_json(open_actionable=1, candidates=1)


@pytest.fixture
def hub(monkeypatch):
    with FleetStandIn() as hub:
        for name, value in (
            hub.environment() | {"GITHUB_ACTIONS": "true", "GITHUB_RUN_NUMBER": "1"} | WORKFLOW
        ).items():
            monkeypatch.setenv(name, value)
        yield hub


def plan(names="", *, org=None, topic=None, ceiling="10", daily=None):
    request = PlanRequest(lists=(names,), org=org, topic=topic, cost_ceiling=ceiling, daily_ceiling=daily)
    return make_plan(request, read_environment(Secrets()))


def save_report(hub, repository, report, **run):
    saved_by = hub.add_run("Fleet", "success", **{"event": "schedule"} | run)
    return hub.add_artifact(saved_by, member_name("servo-triage", repository), {"report.json": report})


def shares_of(fleet_plan):
    return {job.repository: str(job.cost_ceiling) for job in fleet_plan.matrix.include}


def left(waiting, obstacle=None):
    return Backlog(last_beat=LastBeat(now(), waiting, obstacle))


def test_the_money_goes_to_the_trusted_bug_and_not_to_strangers_issues_without_an_oracle(hub):
    popular = hub.add_member("acme/popular", open_issues_count=900)
    popular.add_run("CI", "failure")
    save_report(hub, "acme/popular", report_json(exit_code=2, reason="oracle_missing", open_actionable=1))
    for name, report in {"acme/bug": ONE_BUG, "acme/calm": report_json()}.items():
        hub.add_member(name)
        save_report(hub, name, report_json(open_actionable=9, candidates=3))
        save_report(hub, name, report)

    fleet_plan = plan(" ".join(hub.members), ceiling="1")

    assert shares_of(fleet_plan) == {"acme/bug": "0.98", "acme/calm": "0.01", "acme/popular": "0.01"}
    assert [notice.text.rpartition(": ")[2] for notice in fleet_plan.notices] == ["acme/calm."]
    assert "could attempt nothing (oracle_missing)" in plan_summary(fleet_plan)


@pytest.mark.parametrize(("failed_in", "work"), [("2020", 0), ("2090", 1)])
def test_red_ci_is_work_only_if_it_failed_after_the_last_beat(hub, failed_in, work):
    hub.add_member("acme/api").add_run("CI", "failure").updated_at = f"{failed_in}-01-01T00:00:00Z"
    save_report(hub, "acme/api", report_json())
    assert plan("acme/api").backlogs["acme/api"].work == work


@pytest.mark.parametrize(
    ("report", "run"),
    [
        (ONE_BUG, {"event": "pull_request", "fork": True}),
        (ONE_BUG, {"event": "push", "branch": "topic"}),
        (report_json(open_actionable=1, repository="acme/other"), {}),
        (report_json(open_actionable=1, message="x" * 2**22), {}),
        (report_json(open_actionable="many"), {}),
        (b"[" * 100_000, {}),
    ],
    ids=["a fork's", "a branch's", "another repository's", "huge", "damaged", "not JSON"],
)
def test_an_untrusted_or_unusable_report_counts_as_none(hub, report, run):
    hub.add_member("acme/api")
    save_report(hub, "acme/api", report, **run)
    fleet_plan = plan("acme/api")
    assert (fleet_plan.backlogs["acme/api"].last_beat, fleet_plan.notices) == (None, [])


def test_the_report_of_a_job_that_was_run_again_is_the_last_one(hub):
    hub.add_member("acme/api")
    save_report(hub, "acme/api", report_json(exit_code=2, reason="oracle_env_error"))
    save_report(hub, "acme/api", ONE_BUG).name += ".2"
    assert plan("acme/api").backlogs["acme/api"].work == 1


def test_reports_that_the_token_cannot_read_are_a_warning(hub):
    hub.add_member("acme/api")
    hub.fail("/actions/artifacts", 403)
    fleet_plan = plan("acme/api")
    assert (shares_of(fleet_plan), fleet_plan.notices[0].code) == ({"acme/api": "10.00"}, "reports_unread")


def test_known_work_outweighs_any_repository_without_a_report_and_that_outweighs_an_idle_one():
    backlogs = [left(3, "max_open"), left(0), Backlog(), Backlog(5000, is_red=True), left(1), left(4)]
    shares = divide_ceiling(Decimal(20), backlogs, turn=0)
    assert shares == sorted(set(shares))
    assert shares[0] == CENT
    assert shares[1] >= USEFUL_SHARE
    assert divide_ceiling(Decimal(20), backlogs[:1], turn=0) == [CENT]


def test_one_bug_gets_its_turn_beside_long_queues():
    backlogs = [left(5)] * 9 + [left(1)]
    assert max(divide_ceiling(Decimal(3), backlogs, turn)[-1] for turn in range(3)) >= USEFUL_SHARE


def test_without_reports_a_larger_backlog_gets_a_larger_share_and_unusable_repositories_are_left_out(hub):
    hub.add_member("acme/Calm")
    hub.add_member("acme/busy").add_issue()
    hub.add_member("acme/red").add_run("CI", "failure")
    hub.add_member("acme/old", archived=True)
    hub.add_member("acme/secret", private=True)

    fleet_plan = plan(" ".join([*hub.members, "acme/gone"]))

    assert shares_of(fleet_plan) == {"acme/Calm": "2.46", "acme/busy": "3.11", "acme/red": "4.41"}
    assert not fleet_plan.notices
    assert [excluded.repository for excluded in fleet_plan.left_out] == [
        "acme/gone",
        "acme/old",
        "acme/secret",
    ]
    hub.private = True
    assert plan("acme/secret").matrix.include


def test_a_low_ceiling_names_the_unfunded_and_underfunded_repositories(hub):
    hub.add_member("acme/calm")
    hub.add_member("acme/busier").add_issue()
    hub.add_member("acme/busy").add_issue()
    hub.add_member("acme/red").add_run("CI", "failure")

    fleet_plan = plan(" ".join(hub.members), ceiling="1")

    assert [str(job.cost_ceiling) for job in fleet_plan.matrix.include] == ["0.31", "0.31", "0.01", "0.35"]
    assert {notice.code: notice.text.rpartition(": ")[2] for notice in fleet_plan.notices} == {
        "unfunded": "acme/calm.",
        "thin_shares": "acme/busier, acme/busy, acme/red.",
    }


def test_a_full_matrix_has_all_its_ci_read_and_the_rest_wait(hub):
    names = [f"acme/r{number:03}" for number in range(300)]
    record = {"default_branch": "main", "private": True}
    answers = {f"/repos/{name}": Answer(200, record | {"full_name": name}) for name in names}
    hub.before = lambda request: answers.get(request.path)
    hub.fail("/actions/runs", 200, body={"total_count": 0, "workflow_runs": []})
    hub.private = True

    fleet_plan = plan(" ".join(names))

    assert (len(fleet_plan.matrix.include), len(fleet_plan.waiting), fleet_plan.left_out) == (256, 44, [])
    assert {backlog.is_red for backlog in fleet_plan.backlogs.values()} == {False}


def test_ci_that_cannot_be_read_is_not_shown_as_green(hub):
    hub.add_member("acme/api")
    hub.fail("/actions/runs", 403)

    assert "CI not read" in plan_summary(plan("acme/api"))


def test_a_renamed_repository_listed_under_both_names_gets_one_job(hub):
    hub.members["acme/was"] = hub.add_member("acme/Is")

    [job] = plan("acme/was acme/is", daily="20").matrix.include

    assert (job.repository, job.daily_ceiling) == ("acme/Is", 20)


def test_a_public_workflow_does_not_name_the_private_repositories_that_a_topic_finds(hub):
    hub.add_member("acme/merger", private=True, topics=["beat"])

    fleet_plan = plan(org="acme", topic="beat")

    assert (len(fleet_plan.left_out), fleet_plan.notices[0].code) == (1, "empty_fleet")
    assert b"merger" not in to_json(fleet_plan)


def test_a_token_that_reads_nothing_fails_the_plan(hub):
    hub.fail("", 401)

    with pytest.raises(Refusal, match="no repository can get a job") as refused:
        plan("acme/api acme/web")
    assert "rejected the token" in refused.value.recovery


def test_a_topic_is_read_from_every_page_and_repositories_without_a_slot_wait(hub):
    hub.page_size = 2
    for name in "abcde":
        hub.add_member(f"acme/{name}", topics=[] if name == "b" else ["beat"])

    fleet_plan = plan(org="acme", topic="Beat", ceiling="0.02")

    assert [job.repository for job in fleet_plan.matrix.include] == ["acme/d", "acme/e"]
    assert (fleet_plan.waiting, len(hub.requests)) == (["acme/a", "acme/c"], 3 + 2 * 2)


def test_the_daily_ceiling_is_divided_among_active_repositories_and_caps_their_shares(hub):
    for name in "abc":
        hub.add_member(f"acme/{name}")
    hub.add_member("acme/old", archived=True)

    jobs = plan(" ".join(hub.members), daily="2").matrix.include

    assert [(job.cost_ceiling, job.daily_ceiling) for job in jobs] == [(Decimal("0.66"),) * 2] * 3


def test_requests_are_bounded_however_long_the_list(hub):
    hub.fail("^/repos/", 404)

    with pytest.raises(Refusal, match="no repository can get a job"):
        plan(" ".join(f"acme/r{number}" for number in range(5000)))

    assert len(hub.requests) == 300


@pytest.mark.parametrize(
    ("request_fields", "cause"),
    [
        ({}, "no repository is named"),
        ({"org": "acme"}, "topic is ''"),
        ({"org": "nobody", "topic": "beat"}, "no organisation nobody"),
        ({"names": "a/b", "ceiling": "0.001"}, "too little"),
        ({"names": "example-org/fleet a/c a/d", "daily": "0.02"}, "each of 3 repositories"),
    ],
)
def test_an_invalid_request_is_refused(hub, request_fields, cause):
    with pytest.raises(Refusal, match=cause):
        plan(**request_fields)


def test_shares_are_whole_cents_that_grow_with_the_backlog_and_fit_the_ceiling():
    rng = random.Random(9)
    for _ in range(300):
        ceiling = CENT + Decimal(rng.randrange(10 ** rng.randint(1, 9))) / 10_000
        waiting = sorted(rng.choices(range(1, 6), k=rng.randint(1, count_slots(ceiling))))

        shares = divide_ceiling(ceiling, list(map(left, waiting)), turn=rng.randrange(100))

        assert ceiling - Decimal("0.01") * (len(shares) + 1) < sum(shares) <= ceiling
        funded = [share for share in shares if share >= USEFUL_SHARE]
        assert funded == sorted(funded)
        assert len(shares) <= 256
        minimum = USEFUL_SHARE if ceiling >= Decimal("0.70") * max(len(shares), 3) else CENT
        assert all(share >= minimum and share == round(share, 2) for share in shares)


@pytest.mark.parametrize("count", [20, 50, 256])
def test_a_large_fleet_gets_no_uselessly_small_share_and_equal_backlogs_take_turns(count):
    plans = [divide_ceiling(Decimal(10), [Backlog(1)] * count, turn) for turn in range(count // 10)]

    assert all(share == CENT or share >= USEFUL_SHARE for shares in plans for share in shares)
    assert all(max(repository_shares) >= USEFUL_SHARE for repository_shares in zip(*plans, strict=True))


@pytest.mark.parametrize(("count", "slot_count"), [(7, 1), (7, 3), (8, 4), (600, 256)])
def test_every_repository_gets_a_slot_in_any_full_rotation(count, slot_count):
    names = [f"acme/r{number}" for number in range(count)]
    for first in range(10):
        turns = range(first, first + math.ceil(count / slot_count))
        assert {name for turn in turns for name in rotate(names, turn, slot_count)[:slot_count]} == set(names)
