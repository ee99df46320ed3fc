"""The wire from the agent."""

import gzip
import json
import zlib

import pytest

from tests.budget.rig import CHAT, MESSAGES, Rig, body_for

CONTENT = json.dumps(body_for(MESSAGES)).encode()


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        (lambda: gzip.compress(CONTENT), "gzip"),
        (lambda: zlib.compress(CONTENT), "deflate"),
        (lambda: iter([CONTENT[:9], CONTENT[9:]]), "identity"),
    ],
    ids=["gzip", "deflate", "chunked"],
)
def test_a_compressed_or_chunked_body_is_read(metered, data, encoding):
    rig, provider = metered()
    assert rig.post(MESSAGES, data(), {"content-encoding": encoding}).ok
    assert provider.requests[0].body == body_for(MESSAGES)


@pytest.mark.parametrize(
    ("data", "encoding", "mend"),
    [
        (lambda: b"{", "identity", "send JSON"),
        (lambda: b"[]", "identity", "send JSON"),
        (lambda: b'{"a":"\xff"}', "identity", "send JSON"),
        (lambda: b'{"max_tokens":NaN}', "identity", "send JSON"),
        (lambda: b'{"a":' + b"[" * 100_000, "identity", "send JSON"),
        (lambda: CONTENT, "gzip", "send JSON"),
        (lambda: CONTENT, "zstd", "turn compression off"),
        (lambda: gzip.compress(b" " * 2**26, 1), "gzip", "send less"),
    ],
)
def test_a_body_that_cannot_be_read_is_refused_with_its_mend(metered, data, encoding, mend):
    rig, provider = metered()
    reply = rig.post(MESSAGES, data(), {"content-encoding": encoding})
    assert (reply.status_code, provider.requests) == (400, [])
    assert mend in reply.text


@pytest.mark.parametrize(("length", "mend"), [(2**26, "send less"), (-1, "valid HTTP")])
def test_a_body_is_refused_by_its_announced_length(metered, length, mend):
    rig, _ = metered()
    assert mend in rig.post(MESSAGES, None, {"content-length": str(length)}).text


def test_of_duplicate_keys_the_provider_sees_only_the_one_that_was_checked(metered):
    rig, provider = metered()
    rig.post(MESSAGES, b'{"model":"claude-opus-5-5","speed":"fast","speed":null,' + CONTENT[1:])
    assert "opus" not in provider.requests[0].text
    assert "fast" not in provider.requests[0].text


def test_a_stream_of_chat_reports_its_usage_even_if_the_agent_says_no(metered):
    rig, provider = metered()
    rig.ask(CHAT, stream=True, stream_options={"include_usage": False})
    assert rig.spent == provider.bill


def test_a_key_serves_only_its_own_attempt(metered, tmp_path):
    rig, provider = metered()
    with Rig(tmp_path, provider.url) as earlier:
        pass
    for key in (earlier.key, "", "schlüssel"):
        assert rig.post(MESSAGES, CONTENT, {"x-api-key": key}).status_code == 401
    assert (provider.requests, rig.meter.unbounded) == ([], None)
