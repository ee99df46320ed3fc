"""Complete beats in the sandbox, checked against the provider's own bill."""

import itertools
import json
import signal
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.standins.provider import ANTHROPIC_KEY, OPENAI_KEY, ProviderStandIn, say, shell
from tests.support.agents import configure_agent, greedy_command
from tests.support.project import FIX, finish
from tests.support.survivors import daemon, eventually, has_daemon, new_mark, running

pytestmark = pytest.mark.e2e


CEILING = Decimal("0.50")
RUN = ("run", "--cost-ceiling", CEILING)
HUGE = 120_000
every_agent = pytest.mark.parametrize("kind", ["claude", "codex", "command"])


def ask(key="$ANTHROPIC_API_KEY"):
    """Return a bash command that sends one request, and prints the status of the reply."""
    body = {"model": "claude-sonnet-5-5", "max_tokens": HUGE, "messages": [{"role": "user", "content": "Hi"}]}
    return f"""python3 - "{key}" <<'END'
import http.client, os, sys
meter = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
meter.request("POST", "/v1/messages", {json.dumps(body)!r}, {{"X-Api-Key": sys.argv[1]}})
print("status", meter.getresponse().status)
END
"""


def endings(done):
    return [(attempt["status"], attempt["reason"]) for attempt in done.json["attempts"]]


def halted_by(done):
    """Check that the beat ended normally because of the budget, and return the limit that it reached."""
    assert (done.code, done.json["halted_by_budget"]) == (0, True)
    return done.json["halted_by"]


@pytest.mark.parametrize(
    ("kind", "other_key"), [("claude", "OPENAI_API_KEY"), ("codex", "ANTHROPIC_API_KEY")]
)
def test_a_single_key_selects_its_agent_which_gets_the_committed_guidance_and_makes_a_fix(
    red, kind, other_key
):
    red.write({"CLAUDE.md": "Committed-for-Claude.", "AGENTS.md": "Committed-for-all."}).commit()
    red.write({"CLAUDE.md": "Never-committed.", "AGENTS.md": "Never-committed."})

    with ProviderStandIn([shell(f"{FIX}; env"), say("It subtracted.")]) as provider:
        variables = configure_agent(red, kind, provider) | {other_key: ""}
        red.configure(agent={"kind": "auto"})
        done = red.run("run", env=variables)

    assert (done.code, endings(done), done.attempt["agent"]) == (0, [("passed", "proven")], kind)
    assert "no_sandbox" not in done.notices
    assert done.attempt["account"] == "It subtracted."
    assert 0 < provider.bill <= done.json["spent_usd"] == done.attempt["cost_usd"] < Decimal("0.20")
    conversation = provider.requests[-1].text
    assert conversation.count("Committed-for-Claude.") == conversation.count("Committed-for-all.") == 1
    assert "HEARTBEAT_FINDING_ID=" in conversation
    assert not [text for text in ("Never-committed.", ANTHROPIC_KEY, OPENAI_KEY) if text in conversation]


def test_a_fix_is_proven_even_if_its_agent_then_floods_the_meter(red):
    with ProviderStandIn(lambda _: say("More.", output_tokens=3_000), bytes_per_token=1) as provider:
        done = red.run(
            *RUN,
            env=configure_agent(red, "command", provider, command=f"{FIX}; {greedy_command(threads=12)}"),
        )

    assert (halted_by(done), endings(done)) == ("beat", [("passed", "proven")])
    assert len(provider.charges) > 1
    assert provider.bill <= done.json["spent_usd"] <= CEILING


@every_agent
def test_huge_turns_and_dropped_streams_stay_under_the_ceiling(red, kind):
    turns = itertools.cycle([say("More.", output_tokens=HUGE, drop=drop) for drop in (True, False)])
    ceiling = 5 if kind == "command" else 1  # Its model costs more, and it asks for more.

    with ProviderStandIn(lambda _: next(turns), caching=False) as provider:
        done = red.run("run", "--cost-ceiling", ceiling, env=configure_agent(red, kind, provider))

    assert (halted_by(done), endings(done)) == ("beat", [("open", "budget_exhausted")])
    assert len(provider.charges) > 1
    assert ceiling / 2 < provider.bill <= done.json["spent_usd"] <= ceiling


def test_an_agent_that_gives_up_on_a_reply_cut_by_the_ceiling_leaves_its_finding_open(red):
    with ProviderStandIn(lambda _: say("More.", output_tokens=HUGE)) as provider:
        done = red.run(
            "run",
            "--cost-ceiling",
            "0.30",
            "--max-iterations",
            1,
            env=configure_agent(red, "codex", provider),
        )

    assert (halted_by(done), endings(done)) == ("beat", [("open", "budget_exhausted")])


def test_a_ceiling_too_low_for_the_first_request_is_a_halt_and_no_attempt(red):
    with ProviderStandIn() as provider:
        done = red.run("run", "--cost-ceiling", "0.02", env=configure_agent(red, "claude", provider))

    assert (halted_by(done), done.json["attempts"], provider.requests) == ("beat", [], [])
    assert red.finding("oracle")["attempts"] == 0


@every_agent
def test_a_reply_that_comes_after_the_agent_timed_out_is_still_paid_for(red, kind):
    with ProviderStandIn(lambda _: say("Late.", output_tokens=3_000, hang=True)) as provider:
        variables = configure_agent(red, kind, provider, timeout=5)
        beat = red.start(*RUN, "--json", env=variables | {"TMPDIR": str(red.home)})
        provider.wait_for(1)
        assert eventually(lambda: not running(f"{red.home}/heartbeat-"))
        provider.release()
        done = finish(beat)

    assert (done.code, endings(done)) == (0, [("tried", "timed_out")])
    assert 0 < provider.bill <= done.json["spent_usd"] < CEILING / 2


@every_agent
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_beat_killed_during_a_request_leaves_no_child_and_the_next_beat_counts_its_cost(red, kind, number):
    mark = new_mark()

    def script(request):
        is_first = kind != "command" and not request.step
        return shell(daemon(mark)) if is_first else say("More.", output_tokens=HUGE, hang=True)

    with ProviderStandIn(script) as provider:
        variables = configure_agent(
            red, kind, provider, command=f"{daemon(mark)}; {greedy_command(threads=6)}"
        )
        variables["TMPDIR"] = str(red.home)
        beat = red.start(*RUN, "--json", env=variables)
        provider.wait_for(1 if kind == "command" else 2)
        assert eventually(lambda: has_daemon(mark))
        beat.send_signal(number)
        ended = finish(beat)
        assert eventually(lambda: not running(mark) and not running(f"{red.home}/heartbeat-"))
        provider.release()
        restarted = red.run("run", "--daily-ceiling", f"{provider.bill:.2f}", env=variables)

    if number is signal.SIGTERM:
        assert (ended.code, ended.json["reason"]) == (2, "interrupted")
        assert endings(ended) == [("open", "interrupted")]
    finding = red.finding("oracle")
    assert (finding["status"], finding["attempts"]) == ("open", 1)
    assert finding["outcome"]["reason"] == "interrupted"
    assert halted_by(restarted) == "day"
    assert CEILING / 2 < provider.bill <= finding["outcome"]["cost_usd"] <= CEILING
    assert restarted.json["daily_spent_usd"] == finding["outcome"]["cost_usd"]


@pytest.fixture
def unfixable_issues(green, hub):
    """Yield a function that runs beats on three issues, with an agent that spends all that it may."""
    for title in ("First", "Second", "Third"):
        hub.add_issue(title)
    with ProviderStandIn(lambda _: say("More.", output_tokens=HUGE)) as provider:
        variables = hub.environment() | configure_agent(green, "command", provider, command=ask())
        yield lambda *arguments: green.run(*arguments, env=variables), provider


def test_dispatch_gives_each_candidate_a_ceiling_of_its_own(green, unfixable_issues):
    beat, provider = unfixable_issues
    beat("discover")

    done = beat("dispatch", "--cost-ceiling", CEILING, "--max-candidates", 2)

    assert (halted_by(done), endings(done)) == ("candidate", [("open", "budget_exhausted")] * 2)
    assert all(attempt["cost_usd"] <= CEILING for attempt in done.json["attempts"])
    assert CEILING < provider.bill <= done.json["spent_usd"]
    assert [finding["status"] for finding in green.findings("issue")] == ["open"] * 3


def test_beats_rotate_through_unfixable_findings_and_share_the_daily_ceiling(green, unfixable_issues):
    beat, provider = unfixable_issues
    arguments = (*RUN, "--daily-ceiling", "0.80")

    first, second = beat(*arguments), beat(*arguments)

    assert (halted_by(first), halted_by(second), second.json["open_actionable"]) == ("beat", "day", 3)
    assert CEILING < provider.bill <= second.json["daily_spent_usd"] <= Decimal("0.80")

    ledger = green.triage / "ledger.jsonl"
    yesterday = {"at": (datetime.now(UTC) - timedelta(hours=24, minutes=1)).isoformat()}
    entries = [json.loads(line) | yesterday for line in ledger.read_text().splitlines()]
    ledger.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    next_day = beat(*arguments)

    assert halted_by(next_day) == "beat"
    assert len({done.attempt["finding_id"] for done in (first, second, next_day)}) == 3


def test_the_key_of_an_attempt_stops_working_after_that_attempt(green, hub, tmp_path):
    for title in ("First", "Second"):
        hub.add_issue(title)
    key_file = tmp_path / "kept"  # Only without a sandbox can an agent pass its key to the next.
    command = f"[ -e {key_file} ] || echo $ANTHROPIC_API_KEY > {key_file}\n{ask(f'$(cat {key_file})')}{ask()}"
    green.configure(agent={"command": command}, sandbox="none")

    with ProviderStandIn() as provider:
        done = green.run("run", "--max-iterations", 1, env=hub.environment() | provider.environment())

    statuses = [attempt["account"].split()[1::2] for attempt in done.json["attempts"]]
    assert statuses == [["200", "200"], ["401", "200"]]
    assert len(provider.requests) == 3
