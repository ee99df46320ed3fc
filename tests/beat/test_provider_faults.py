"""What a fault of the provider or of the account does to a beat, and to the finding that met it."""

import shlex
import sys

import pytest

from tests.standins.provider import (
    BAD_KEY,
    NO_CREDIT,
    OVERLOADED,
    RATE_LIMITED,
    SAFETY_FILTER,
    ProviderStandIn,
    say,
    shell,
)
from tests.support.agents import configure_agent
from tests.support.project import FIX

pytestmark = pytest.mark.e2e

LONG_OUTAGE = OVERLOADED.after(3600)
MODEL_CLIENT = """
import json, os, urllib.request
turns = [{"role": "user", "content": "Hi"}]
body = {"model": "claude-sonnet-5-5", "max_tokens": 4096, "stream": True, "messages": turns}
url, key = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", os.environ["ANTHROPIC_API_KEY"]
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": key})).read()
"""
CALL_MODEL = shlex.join([sys.executable, "-ISc", MODEL_CLIENT])


def with_command(project, provider, command, **settings):
    return configure_agent(project, "command", provider, command=command, **settings)


def assert_stopped_with(message, done, project):
    assert (done.code, done.json["reason"]) == (2, "agent_unavailable")
    assert message in done.json["message"]
    assert done.json["message"] in done.stderr
    actionable = [finding for finding in project.findings() if finding["actionable"]]
    states = {(finding["status"], finding["attempts"], finding["outcome"]) for finding in actionable}
    assert states == {("open", 0, None)}


@pytest.mark.parametrize(
    ("kind", "failure"),
    [("claude", BAD_KEY), ("codex", NO_CREDIT), ("codex", LONG_OUTAGE)],
    ids=["rejected key", "no credit", "outage"],
)
def test_the_beat_stops_with_the_providers_message(red, kind, failure):
    with ProviderStandIn(lambda _: failure) as provider:
        done = red.run("run", env=configure_agent(red, kind, provider))

    assert_stopped_with(failure.message, done, red)
    assert len(provider.requests) == 1
    assert (done.json["spent_usd"], done.json["attempts"]) == (0, [])


def test_an_agent_that_ignores_refusals_is_stopped_and_no_other_finding_is_tried(green, hub):
    for title in ("First", "Second"):
        hub.add_issue(title)

    with ProviderStandIn(lambda _: BAD_KEY) as provider:
        done = green.run("run", env=hub.environment() | configure_agent(green, "command", provider))

    assert_stopped_with(BAD_KEY.message, done, green)
    assert done.stderr.count("Working on") == 1
    assert len(provider.requests) <= 6  # one for each of its threads


def test_credit_that_runs_out_midway_is_reported_with_its_cost_and_the_next_beat_tries_again(red):
    with ProviderStandIn([shell("ls"), NO_CREDIT, shell(FIX)]) as provider:
        variables = configure_agent(red, "claude", provider)
        stopped = red.run("run", env=variables)
        assert (stopped.code, NO_CREDIT.message in stopped.json["message"]) == (2, True)
        assert (stopped.attempt["status"], red.finding("oracle")["attempts"]) == ("open", 1)
        assert 0 < provider.bill <= stopped.json["spent_usd"]

        assert red.run("run", env=variables).attempt["status"] == "passed"


def test_an_unpriced_model_is_refused_before_any_request(red):
    with ProviderStandIn() as provider:
        done = red.run("run", env=configure_agent(red, "claude", provider, model="our-own-model"))

    assert_stopped_with("our-own-model", done, red)
    assert "prices" in done.json["message"]
    assert provider.requests == []


def test_a_paid_attempt_that_an_outage_cuts_short_counts_and_waits_behind_the_others(green, hub):
    for title in ("First", "Second"):
        hub.add_issue(title)

    with ProviderStandIn([say("One."), LONG_OUTAGE] * 2) as provider:
        variables = hub.environment() | with_command(green, provider, f"{CALL_MODEL}; {CALL_MODEL}")
        beats = [green.run("run", env=variables) for _ in range(2)]

    assert [(done.code, done.attempt["reason"]) for done in beats] == [(2, "environment_fault")] * 2
    assert [(issue["status"], issue["attempts"]) for issue in green.findings("issue")] == [("open", 1)] * 2


def test_the_changes_of_an_attempt_that_is_cut_short_outlast_a_free_failure_and_are_continued(red):
    first_half = "sed -i 's/a - b/a * b/' calc.py"
    second_half = "sed -i 's/a \\* b/a + b/' calc.py"
    command = f"{CALL_MODEL} && {{ {second_half}; {first_half}; {CALL_MODEL}; }}"

    with ProviderStandIn([say("One."), LONG_OUTAGE, BAD_KEY]) as provider:
        variables = with_command(red, provider, command)
        stopped = red.run("run", env=variables)
        assert "+    return a * b" in (red.path / stopped.attempt["patch"]).read_text()
        assert red.run("run", env=variables).code == 2
        finished = red.run("run", env=variables)

    assert (finished.attempt["status"], finished.attempt["rounds"]) == ("passed", 1)
    assert red.finding("oracle")["attempts"] == 2


def test_changes_are_continued_after_a_lost_reply_has_used_up_the_ceiling(red):
    first_half, second_half = "sed -i 's/a - b/a * b/' calc.py", "sed -i 's/a \\* b/a + b/' calc.py"
    command = f"{second_half}; {first_half}; {CALL_MODEL}; {CALL_MODEL}"

    with ProviderStandIn([say("Lost.", drop=True), say("One."), say("Two.")]) as provider:
        variables = with_command(red, provider, command)
        stopped = red.run("run", "--cost-ceiling=0.05", env=variables)
        finished = red.run("run", env=variables)

    assert stopped.attempt["reason"] == "budget_exhausted"
    assert (finished.attempt["status"], finished.attempt["rounds"]) == ("passed", 1)


def test_a_rate_limit_that_outlasts_the_deadline_is_a_warning_and_uses_no_attempt(green, hub):
    for title in ("First", "Second"):
        hub.add_issue(title)

    with ProviderStandIn([RATE_LIMITED.after(290)]) as provider:
        variables = hub.environment() | with_command(green, provider, CALL_MODEL)
        green.with_agent(CALL_MODEL, budget={"deadline": 280})
        done = green.run("run", env=variables)

    assert (done.code, "provider_disrupted" in done.notices, len(provider.requests)) == (0, True, 1)
    assert [(issue["status"], issue["attempts"]) for issue in green.findings("issue")] == [("open", 0)] * 2


def test_a_round_that_times_out_while_the_meter_waits_leaves_the_finding_open(red):
    with ProviderStandIn([RATE_LIMITED.after(200)]) as provider:
        done = red.run("run", env=with_command(red, provider, CALL_MODEL, timeout=4))

    assert (done.code, "provider_disrupted" in done.notices) == (0, True)
    assert "Waiting 200 s" in done.stderr
    assert (red.finding("oracle")["status"], red.finding("oracle")["attempts"]) == ("open", 0)


@pytest.mark.parametrize(
    ("kind", "refusal"), [("codex", SAFETY_FILTER.before_content()), ("claude", say("No.", refuse=True))]
)
def test_a_safety_filter_ends_one_attempt_and_is_not_paid_for_again(green, hub, kind, refusal):
    for title in ("Write an exploit", "Second"):
        hub.add_issue(title)

    with ProviderStandIn(
        lambda request: refusal if "an exploit" in request.text else say("Done.")
    ) as provider:
        variables = hub.environment() | configure_agent(green, kind, provider)
        first, second = (green.run("run", "--max-iterations=2", env=variables) for _ in range(2))

    endings = {
        (attempt["status"], attempt["reason"], attempt["rounds"]) for attempt in first.json["attempts"]
    }
    assert endings == {("tried", "refused_by_provider", 1), ("tried", "stalled", 2)}
    assert (first.code, second.code, second.json["attempts"]) == (0, 0, [])
    assert sum("an exploit" in request.text for request in provider.requests) == 1


def test_assumed_spending_is_shown_apart_from_billed_spending(red):
    with ProviderStandIn([say("One.", output_tokens=2000), say("Lost.", drop=True)]) as provider:
        done = red.run("run", env=with_command(red, provider, f"{CALL_MODEL}; {CALL_MODEL}; {FIX}"))

    assert done.json["spent_usd"] - done.json["assumed_usd"] == provider.charges[0].cost
    assert done.json["daily_assumed_usd"] == done.json["assumed_usd"] > 0
    assert "(0.02 USD billed, 0.04 USD assumed)" in (red.triage / "report.md").read_text()
