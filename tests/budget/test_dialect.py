"""What is refused because its cost has no bound."""

import pytest

from servo_heartbeat.budget import chat, responses
from tests.budget.rig import CHAT, MESSAGES, RESPONSES, body_for

URL = "https://example.invalid/a"
URL_IMAGE = {"type": "image", "source": {"type": "url", "url": URL}}


def saying(block):
    return {"text": [block]}


UNBOUNDED = [
    (MESSAGES, {"model": "our-own"}, "`prices:`"),
    (MESSAGES, {"model": ["claude-sonnet-5-5"]}, "`model`"),
    (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "`tools[0]`"),
    (MESSAGES, {"mcp_servers": [{"url": URL}]}, "`mcp_servers`"),
    (MESSAGES, {"container": "c"}, "`container`"),
    (MESSAGES, {"speed": "fast"}, "`speed`"),
    (MESSAGES, {"a_new_feature": True}, "`a_new_feature`"),
    (MESSAGES, {"context_management": {"edits": [{"type": "compact_20260112"}]}}, "edits[0]`"),
    (MESSAGES, {"cache_control": {"type": "ephemeral", "ttl": "24h"}}, "ttl`"),
    (MESSAGES, saying(URL_IMAGE), "`messages[0].content[0].source`"),
    (MESSAGES, saying({"type": "tool_result", "content": [URL_IMAGE]}), "content[0].content[0].source`"),
    (MESSAGES, saying({"type": "document", "source": {"type": "base64", "data": "JVBE"}}), "source`"),
    (MESSAGES, saying({"type": "document", "source": {"type": "file", "file_id": "f"}}), "source`"),
    (MESSAGES, {"messages": "Mend it."}, "not a list"),
    *((MESSAGES, {"max_tokens": bad}, "`max_tokens`") for bad in (-1, 0, 1.5, "9", True, 10**30)),
    (RESPONSES, {"previous_response_id": "r"}, "`previous_response_id`"),
    (RESPONSES, {"conversation": "c"}, "`conversation`"),
    (RESPONSES, {"prompt": {"id": "p"}}, "`prompt`"),
    (RESPONSES, {"background": True}, "`background`"),
    (RESPONSES, {"service_tier": "priority"}, "`service_tier`"),
    (RESPONSES, {"reasoning": {"mode": "pro"}}, "`reasoning.mode`"),
    (RESPONSES, {"context_management": [{"type": "compaction"}]}, "`context_management`"),
    (RESPONSES, {"tools": [{"type": "code_interpreter"}]}, "`tools[0]`"),
    (RESPONSES, {"tools": [{"type": "tool_search"}]}, "`execution`"),
    (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}, "tools[0]`"),
    (RESPONSES, {"input": [{"type": "item_reference", "id": "i"}]}, "`input[0]`"),
    (RESPONSES, {"input": [{"id": "i"}]}, "`input[0]`"),
    (RESPONSES, {"input": [{"type": "reasoning", "id": "r", "summary": []}]}, "`encrypted_content`"),
    (RESPONSES, saying({"type": "input_file", "file_id": "f"}), "'input_file'"),
    (RESPONSES, saying({"type": "input_image", "image_url": URL}), "not an inline image"),
    (RESPONSES, saying({"type": "input_image", "file_id": "f"}), "file_id`"),
    (RESPONSES, {"max_output_tokens": -5}, "`max_output_tokens`"),
    (CHAT, {"web_search_options": {}}, "`web_search_options`"),
    (CHAT, {"modalities": ["text", "audio"]}, "`modalities`"),
    (CHAT, {"prediction": {"type": "content", "content": "x"}}, "`prediction`"),
    (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "a"}}]}, "audio`"),
    (CHAT, saying({"type": "input_audio"}), "'input_audio'"),
    (CHAT, saying({"type": "image_url", "image_url": {"url": URL}}), "not an inline image"),
    (CHAT, {"n": 0}, "`n`"),
    (CHAT, {"max_tokens": 10, "max_completion_tokens": "many"}, "`max_completion_tokens`"),
]


@pytest.mark.parametrize(("api", "fields", "named"), UNBOUNDED)
def test_what_has_no_bound_is_refused_by_name_and_the_beat_goes_on(metered, api, fields, named):
    rig, provider = metered()
    reply = rig.ask(api, **fields)
    assert (reply.status_code, provider.requests) == (400, [])
    assert named in rig.meter.unbounded
    assert rig.meter.unbounded in reply.json()["error"]["message"]
    assert rig.ask(api).ok


def test_another_endpoint_is_refused(metered):
    rig, provider = metered()
    assert rig.post("/v1/messages/batches", "{}").status_code == 400
    assert ("/v1/messages/batches" in rig.meter.unbounded, provider.requests) == (True, [])


@pytest.mark.parametrize(("api", "dialect"), [(RESPONSES, responses), (CHAT, chat)])
def test_openais_own_hosts_are_held_to_the_tier_and_region_that_were_priced(api, dialect):
    body = body_for(api)
    assert dialect.limit(body, "api.openai.com", 9)["service_tier"] == "default"
    assert "service_tier" not in dialect.limit(body, "gateway.invalid", 9)
    assert dialect.read(body, "eu.api.openai.com").is_regional
    assert not dialect.read(body, "api.openai.com").is_regional
