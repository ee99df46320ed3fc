"""`doctor --live` sends one request, books it, and says what is wrong."""

import socket
from decimal import Decimal

import pytest

from servo_heartbeat.budget.ledger import Ledger
from servo_heartbeat.errors import Refusal
from servo_heartbeat.onboarding.live_request import send_live_request
from tests.budget.harness import canned_provider
from tests.standins.provider import NO_CREDIT, OVERLOADED, ProviderStandIn
from tests.standins.provider.vendors import VENDOR_KEY, VendorStandIn
from tests.support.vendors import configured, provider_section

KEY = {"PROVIDER_API_KEY": VENDOR_KEY}
COMMAND = {"command": "my-agent"}


def send(target, name, url, variables=KEY, **config):
    return send_live_request(target, *configured(provider_section(name, url), variables, **config))


def refusal_of(*arguments, **config):
    with pytest.raises(Refusal) as refused:
        send(*arguments, **config)
    return f"{refused.value.what} {refused.value.recovery}"


def booked(target):
    return sum(Ledger(target / ".servo/triage/ledger.jsonl").spent_by_run().values())


@pytest.mark.parametrize(
    ("name", "agent", "path_end"),
    [
        ("vertex", {}, ":rawPredict"),
        ("azure", {"model": "our-gpt"}, "/responses"),
        ("gemini", COMMAND | {"model": "gemini-3.5-flash"}, "/chat/completions"),
        ("gateway", COMMAND | {"model": "smart"}, "/messages"),
        ("gateway", COMMAND | {"model": "gpt-6.1-sol"}, "/chat/completions"),
    ],
)
def test_one_tiny_request_goes_to_the_agents_model_and_is_booked(tmp_path, name, agent, path_end):
    with VendorStandIn(name) as vendor:
        served = send(tmp_path, name, vendor.url, agent=agent)

    [request] = vendor.received
    assert (request.path.endswith(path_end), request.output_limit) == (True, 64)
    assert 0 < vendor.bill == served.usd == booked(tmp_path) < Decimal("0.001")


@pytest.mark.parametrize(
    ("name", "path", "variables", "model", "hint"),
    [
        (
            "bedrock",
            "",
            {"AWS_BEARER_TOKEN_BEDROCK": "wrong"},
            None,
            "that AWS_BEARER_TOKEN_BEDROCK is valid",
        ),
        ("gemini", "", {"GEMINI_API_KEY": "wrong"}, "gemini-3.5-flash", "that GEMINI_API_KEY is valid"),
        ("azure", "", KEY, "gpt-5.5", "Check `agent.model`"),
        ("bedrock", "", KEY, "us.anthropic.claude-sonnet-5-5", "Check `agent.model`"),
        ("ollama", "", {}, "a-model", "Check `agent.model`"),
        ("ollama", "/wrong", {}, "a-model", "Check the address"),
        ("gateway", "", KEY, "our-own", "has no known price"),
        ("gemini", "", KEY, None, "Set `agent.model`"),
        ("vertex", "", {}, None, "Set CLOUDSDK_AUTH_ACCESS_TOKEN"),
    ],
)
def test_a_wrong_key_model_or_address_is_named_and_costs_nothing(
    tmp_path, name, path, variables, model, hint
):
    with VendorStandIn(name) as vendor:
        assert hint in refusal_of(tmp_path, name, vendor.url + path, variables, agent={"model": model})

    assert booked(tmp_path) == 0


@pytest.mark.parametrize(
    ("failure", "hint"), [(OVERLOADED, "Try again later"), (NO_CREDIT, "credit and limits")]
)
def test_a_failure_of_the_provider_is_reported_without_a_retry(tmp_path, failure, hint):
    with VendorStandIn("foundry", lambda _: failure) as vendor:
        assert hint in refusal_of(tmp_path, "foundry", f"{vendor.url}/anthropic")

    assert len(vendor.received) == 1


def test_an_address_where_nothing_listens_is_reported_at_once(tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"

        assert "refused) Check the address" in refusal_of(tmp_path, "gateway", url)


def test_a_web_page_is_not_taken_for_an_answer(tmp_path):
    with canned_provider((200, {}, "<html>Sign in</html>")) as server:
        assert "not with a model's answer Check the address" in refusal_of(tmp_path, "gateway", server.url)


def test_an_answer_without_token_counts_is_booked_in_full(tmp_path):
    with canned_provider((200, {}, '{"type": "message", "content": []}')) as server:
        served = send(tmp_path, "gateway", server.url)

    assert served.is_assumed
    assert 0 < served.usd == booked(tmp_path)


def test_the_daily_ceiling_holds(tmp_path):
    with VendorStandIn("foundry") as vendor:
        problem = refusal_of(tmp_path, "foundry", vendor.url, budget={"daily_ceiling": "0.001"})

    assert ("`budget.daily_ceiling`" in problem, vendor.received) == (True, [])


@pytest.mark.integration
@pytest.mark.parametrize(("agent", "cause"), [(COMMAND, "model is not known"), ({"kind": "none"}, "`none`")])
def test_doctor_sends_nothing_unless_the_agent_has_a_model(uncommitted, agent, cause):
    with ProviderStandIn() as provider:
        done = uncommitted.configure(agent=agent).run("doctor", "--live", env=provider.environment())

    check = done.json["checks"][-1]
    assert (done.code, check["status"], provider.requests) == (0, "warning", [])
    assert cause in check["detail"]


@pytest.mark.integration
def test_doctor_sends_the_request_only_with_live_and_a_valid_config_and_a_beat_counts_it(uncommitted):
    with ProviderStandIn() as provider:
        uncommitted.run("doctor", env=provider.environment())
        uncommitted.configure(provider="bedrok").run("doctor", "--live", env=provider.environment())
        assert provider.requests == []

        done = uncommitted.configure().run("doctor", "--live", env=provider.environment())

    check = done.json["checks"][-1]
    assert (done.code, check["name"], check["status"]) == (0, "live", "ok")
    assert "served claude-sonnet-5-5" in check["detail"]
    uncommitted.commit()
    assert 0 < provider.bill == uncommitted.run("run", "--dry-run").json["daily_spent_usd"]
