"""Complete beats through a provider that the config chooses."""

import pytest

from tests.standins.provider import ProviderStandIn, say, shell
from tests.standins.provider.vendors import VENDOR_KEY, VendorStandIn
from tests.support.agent_programs import path_with
from tests.support.programs import require
from tests.support.project import BIN, FIX, PATH
from tests.support.vendors import KEY_VARIABLES, provider_section


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("name", "kind", "model"),
    [
        ("bedrock", "claude", None),
        ("bedrock", "codex", None),
        ("vertex", "claude", None),
        ("foundry", "claude", None),
        ("azure", "codex", "our-gpt"),
        ("ollama", "claude", "qwen3-coder"),
    ],
)
def test_a_real_agent_makes_a_proven_fix_writes_its_result_and_never_holds_a_key(red, name, kind, model):
    require("bwrap")
    declare = """echo '{"outcome": "fixed", "title": "Add"}' > $HEARTBEAT_RESULT"""
    script = [shell(f"{FIX}; {declare}; env"), say("Done.")]
    with VendorStandIn(name, script) as vendor, ProviderStandIn() as unchosen:
        red.configure(provider=provider_section(name, vendor.url), agent={"kind": kind, "model": model})
        variables = {KEY_VARIABLES[name]: VENDOR_KEY, "PATH": f"{BIN}:{path_with(kind)}"}
        done = red.run("run", env=unchosen.environment() | variables)

    assert (done.code, done.attempt["status"], unchosen.requests) == (0, "passed", [])
    assert done.attempt["agent_title"] == "Add"
    assert len(vendor.received) == len(vendor.charges) == 2
    assert done.json["spent_usd"] == (0 if name == "ollama" else vendor.bill)
    assert not {"agent_not_pinned", "meter_unused", "request_refused"} & done.notices.keys()
    conversation = vendor.requests[-1].text
    assert "HEARTBEAT_FINDING_ID=" in conversation
    assert VENDOR_KEY not in conversation


@pytest.mark.integration
@pytest.mark.parametrize(("model", "is_warned"), [("claude-sonnet-5-5", True), (None, False)])
def test_an_agent_with_a_model_that_works_without_the_meter_gets_a_warning(red, model, is_warned):
    command = f'test "$HEARTBEAT_MODEL" = "{model or ""}" && {FIX}'
    done = red.configure(agent={"command": command, "model": model}).run("run")

    assert (done.attempt["status"], "meter_unused" in done.notices) == ("passed", is_warned)


@pytest.mark.integration
def test_an_agent_that_fails_after_a_free_reply_has_started_and_another_version_gets_a_warning(red, tmp_path):
    (tmp_path / "bin").mkdir()
    (program := tmp_path / "bin/claude").write_text(
        """#!/usr/bin/env python3
import os, sys, urllib.request
if "--version" in sys.argv:
    print("9.0.0 (Claude Code)")
    sys.exit()
url, headers = os.environ["ANTHROPIC_BASE_URL"], {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
body = b'{"model": "qwen3-coder", "messages": []}'
urllib.request.urlopen(urllib.request.Request(url + "/v1/messages", body, headers)).read()
sys.exit(1)
"""
    )
    program.chmod(0o755)
    with VendorStandIn("ollama") as vendor:
        agent = {"kind": "claude", "model": "qwen3-coder"}
        red.configure(provider=provider_section("ollama", vendor.url), agent=agent)
        done = red.run("run", "--max-iterations", 1, env={"PATH": f"{program.parent}:{PATH}"})

    assert (done.code, done.attempt["status"], len(vendor.requests)) == (0, "tried", 1)
    assert "version 9.0.0" in done.notices["agent_not_pinned"]
