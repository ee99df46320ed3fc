from decimal import Decimal

import pytest

from servo_heartbeat.fleet.plan import make_plan
from servo_heartbeat.records.fleet import Order
from servo_heartbeat.records.refusals import Refusal
from servo_heartbeat.records.secrets import Secrets
from servo_heartbeat.system.environment import read_environment
from tests.standins.github.fleet import FleetStandIn


@pytest.fixture
def hub(monkeypatch):
    with FleetStandIn() as hub:
        for name, value in (hub.environment() | {"GITHUB_ACTIONS": "true", "GITHUB_RUN_NUMBER": "1"}).items():
            monkeypatch.setenv(name, value)
        yield hub


def plan(names="", *, org=None, topic=None, ceiling="10", daily=None):
    order = Order(lists=(names,), org=org, topic=topic, cost_ceiling=ceiling, daily_ceiling=daily)
    return make_plan(order, read_environment(Secrets()))


def test_more_goes_where_more_waits_and_the_unfit_are_named(hub):
    hub.add_member("acme/Calm")
    hub.add_member("acme/busy").add_issue()
    hub.add_member("acme/red").add_run("CI", "failure")
    hub.add_member("acme/old", archived=True)
    hub.add_member("acme/secret", private=True)

    made = plan(" ".join([*hub.members, "acme/gone"]))

    given = {job.repository: str(job.cost_ceiling) for job in made.matrix.include}
    assert given == {"acme/Calm": "1.44", "acme/busy": "2.38", "acme/red": "6.16"}
    assert [it.repository for it in made.left_out] == ["acme/gone", "acme/old", "acme/secret"]
    hub.private = True
    assert plan("acme/secret").matrix.include


def test_a_topic_is_read_from_every_page_and_those_without_a_seat_wait(hub):
    hub.page_size = 2
    for name in "abcde":
        hub.add_member(f"acme/{name}", topics=["beat"] * (name != "b"))

    made = plan(org="acme", topic="Beat", ceiling="1.20")

    assert [job.repository for job in made.matrix.include] == ["acme/d", "acme/e"]
    assert (made.waiting, len(hub.requests)) == (["acme/a", "acme/c"], 3 + 2)


def test_the_daily_parts_of_all_fit_the_daily_ceiling_and_cap_the_shares(hub):
    for name in "abc":
        hub.add_member(f"acme/{name}")

    jobs = plan(" ".join(hub.members), daily="2").matrix.include

    assert [(job.cost_ceiling, job.daily_ceiling) for job in jobs] == [(Decimal("0.66"),) * 2] * 3


def test_requests_are_bounded_however_long_the_list(hub):
    hub.fail("^/repos/", 404)

    made = plan(" ".join(f"acme/r{number}" for number in range(5000)))

    assert (len(hub.requests), len(made.left_out), len(made.waiting)) == (300, 300, 4700)


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ({}, "no repository is named"),
        ({"org": "acme"}, "topic is ''"),
        ({"org": "nobody", "topic": "beat"}, "no organisation nobody"),
        ({"names": "a/b", "ceiling": "0.10"}, "too little"),
        ({"names": "a/b a/c a/d", "daily": "1"}, "each of 3 repositories"),
    ],
)
def test_an_order_that_cannot_be_served_is_refused(hub, order, cause):
    with pytest.raises(Refusal, match=cause):
        plan(**order)
