"""OpenAI's two dialects: the Responses API and the Chat Completions API."""

from typing import Any

import msgspec

from servo_heartbeat.budget.dialect import (
    CACHE_CONTROL,
    Caching,
    Dialect,
    Json,
    Request,
    Schema,
    SchemaError,
    Usage,
    anything,
    asks_for_long_cache,
    by_type,
    forbidden,
    get_count,
    get_object,
    get_objects,
    get_reported_usd,
    get_text,
    is_count,
    list_of,
    one_of,
    outline,
    read_model,
    read_positive_int,
    record,
    text_or_list_of,
    tokenless,
)
from servo_heartbeat.budget.images import Image, read_image
from servo_heartbeat.config.providers import Provider

_HOST = "api.openai.com"
_MAX_IMAGE_TOKENS = 50_000  # More than any of OpenAI's models counts for one image.

_RESPONSES_DEFAULT_OUTPUT_TOKENS = 32_768
_RESPONSES_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_RESPONSES_PRELIMINARY_EVENTS = (
    "response.created",
    "response.queued",
    "response.in_progress",
    "response.metadata",
    "keepalive",
    "ping",
)

# The Chat API rejects a limit above the model's own. This is the limit of gpt-4o.
_CHAT_DEFAULT_OUTPUT_TOKENS = 16_384
_CHAT_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")


def _inline_image(url: Any) -> Image:
    if not (isinstance(url, str) and url.startswith("data:image/")):
        raise SchemaError("is not an inline image")
    return read_image(url.partition(";base64,")[2] or url)


_CACHE_OPTIONS = tokenless(record("mode", ttl=one_of("30m", "12h")))


def _part(**fields: Schema) -> Schema:
    """Return the schema of a content part that may be marked for caching. Only `fields` are restricted."""
    return record(
        others=anything,
        required=None,
        prompt_cache_breakpoint=_CACHE_OPTIONS,
        cache_control=CACHE_CONTROL,
        **fields,
    )


def _reasoning_item(item: Json) -> Any:
    """Allow reasoning that the request itself holds, encrypted or as plain text."""
    if item.get("id") and not any(map(item.get, ("encrypted_content", "content", "summary"))):
        raise SchemaError("has neither text nor `encrypted_content`")
    return _RESPONSES_REASONING(item)


# These choose among tokens, label a request or shape its reply. Some exist only at other makers' servers.
_FIELDS_WITHOUT_COST = (
    *("temperature", "top_p", "top_k", "top_a", "min_p", "typical_p", "seed"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"),
    *("metadata", "user", "safety_identifier", "session_id", "prompt_cache_key", "prompt_cache_retention"),
    *("store", "stream", "stream_options", "top_logprobs", "usage", "include_reasoning"),
)
# Reasoning is output, so the output limit bounds it.
_REASONING = record(
    *("context", "effort", "summary", "generate_summary", "enabled", "exclude", "max_tokens"),
    mode=one_of("standard"),
)
_SHARED_FIELDS: dict[str, Schema] = {
    "model": anything,
    "parallel_tool_calls": anything,
    "tool_choice": anything,
    "service_tier": one_of("auto", "default", "flex"),
    "prompt_cache_options": _CACHE_OPTIONS,
    "cache_control": CACHE_CONTROL,
    "reasoning": _REASONING,
    "chat_template_kwargs": anything,
    **dict.fromkeys(_FIELDS_WITHOUT_COST, tokenless()),
}
_FUNCTION_TOOLS = list_of(by_type(function=anything, custom=anything))

_RESPONSES_TOOLS = list_of(
    by_type(
        function=anything,
        custom=anything,
        local_shell=anything,
        apply_patch=anything,
        namespace=record(others=anything, tools=_FUNCTION_TOOLS),
        tool_search=record(others=anything, required="execution", execution=one_of("client")),
    )
)
_RESPONSES_CONTENT = text_or_list_of(
    by_type(
        input_text=_part(),
        output_text=_part(),
        refusal=_part(),
        input_image=_part(image_url=_inline_image, file_id=forbidden),
    )
)
_RESPONSES_REASONING = record(
    others=anything, content=text_or_list_of(by_type(reasoning_text=anything, text=anything))
)
_RESPONSES_TOOL_OUTPUT = record(others=anything, output=_RESPONSES_CONTENT)
_RESPONSES_TOOL_LIST = record(others=anything, tools=_RESPONSES_TOOLS)
_RESPONSES_ITEM = by_type(
    "message",
    # An item with only an id refers to content of unknown size that the provider has stored.
    message=record(others=anything, required="role", content=_RESPONSES_CONTENT),
    reasoning=_reasoning_item,
    function_call=anything,
    function_call_output=_RESPONSES_TOOL_OUTPUT,
    custom_tool_call=anything,
    custom_tool_call_output=_RESPONSES_TOOL_OUTPUT,
    local_shell_call=anything,
    local_shell_call_output=_RESPONSES_TOOL_OUTPUT,
    apply_patch_call=anything,
    apply_patch_call_output=_RESPONSES_TOOL_OUTPUT,
    tool_search_call=anything,
    tool_search_output=_RESPONSES_TOOL_LIST,
    additional_tools=_RESPONSES_TOOL_LIST,
)
_RESPONSES_BODY = record(
    "text",
    others=forbidden,
    required=None,
    instructions=_RESPONSES_CONTENT,
    input=text_or_list_of(_RESPONSES_ITEM),
    tools=_RESPONSES_TOOLS,
    background=one_of(False),
    truncation=one_of("disabled"),
    client_metadata=tokenless(),
    include=tokenless(),
    max_output_tokens=tokenless(),
    max_tool_calls=tokenless(),
    **_SHARED_FIELDS,
)

_CHAT_CONTENT_PART = by_type(
    text=_part(),
    refusal=_part(),
    image_url=_part(image_url=record("detail", url=_inline_image)),
)
_CHAT_BODY = record(
    "function_call",
    "functions",
    "reasoning_effort",
    "response_format",
    "think",
    "thinking",
    "verbosity",
    others=forbidden,
    required=None,
    messages=list_of(_part(content=text_or_list_of(_CHAT_CONTENT_PART), audio=forbidden)),
    tools=_FUNCTION_TOOLS,
    modalities=one_of(["text"]),
    extra_body=record(google=record("thinking_config")),
    max_tokens=tokenless(),
    max_completion_tokens=tokenless(),
    n=tokenless(),
    logit_bias=tokenless(),
    logprobs=tokenless(),
    stop=tokenless(),
    **_SHARED_FIELDS,
)


class ResponsesDialect(Dialect):
    """The Responses API."""

    def read_request(self, body: Json, host: str) -> Request:
        settings = outline(body, _RESPONSES_BODY)
        return Request(
            model=read_model(body),
            turns=settings.pop("input", []),
            settings=settings,
            image_tokens=_MAX_IMAGE_TOKENS,
            output_tokens=read_positive_int(body, "max_output_tokens", _RESPONSES_DEFAULT_OUTPUT_TOKENS),
            caching=_read_caching(body),
            is_regional=_is_regional(host),
        )

    def limit_output(self, body: Json, host: str, output_tokens: int) -> Json:
        limited = _pin_service_tier(body, host) | {"max_output_tokens": output_tokens}
        if isinstance(body.get("input"), list):
            limited["input"] = [_without_stored_reasoning(item, host) for item in body["input"]]
        return limited

    def is_preliminary(self, event: Json) -> bool:
        return event.get("type") in _RESPONSES_PRELIMINARY_EVENTS

    def output_pieces(self, event: Json) -> list[str]:
        text = get_text(event, "delta")
        return [text] if text else []

    def final_usage(self, opening: Json, event: Json) -> Usage | None:
        reply = get_object(event, "response") if event.get("type") in _RESPONSES_FINAL_EVENTS else event
        return _read_usage(reply, "input_tokens", "output_tokens")


class ChatDialect(Dialect):
    """The Chat Completions API."""

    revises_usage = True

    def read_request(self, body: Json, host: str) -> Request:
        settings = outline(body, _CHAT_BODY)
        limits = [read_positive_int(body, name, _CHAT_DEFAULT_OUTPUT_TOKENS) for name in _limit_fields(body)]
        return Request(
            model=read_model(body),
            turns=settings.pop("messages", []),
            settings=settings,
            image_tokens=_MAX_IMAGE_TOKENS,
            output_tokens=min(limits),
            answers=read_positive_int(body, "n", 1),
            caching=_read_caching(body),
            is_regional=_is_regional(host),
        )

    def limit_output(self, body: Json, host: str, output_tokens: int) -> Json:
        limited = _pin_service_tier(body, host) | dict.fromkeys(_limit_fields(body), output_tokens)
        if body.get("stream"):
            limited["stream_options"] = get_object(body, "stream_options") | {"include_usage": True}
        return limited

    def is_preliminary(self, event: Json) -> bool:
        choices = event.get("choices")
        if not isinstance(choices, list) or event.get("usage"):
            return False
        return all(isinstance(choice, dict) and _is_empty_choice(choice) for choice in choices)

    def output_pieces(self, event: Json) -> list[str]:
        texts = (_delta_text(get_object(choice, "delta")) for choice in get_objects(event, "choices"))
        return [text for text in texts if text]

    def finished_answers(self, event: Json) -> int:
        return sum(bool(choice.get("finish_reason")) for choice in get_objects(event, "choices"))

    def final_usage(self, opening: Json, event: Json) -> Usage | None:
        # Some servers put a running count in every chunk, so a count beside more output is not the last.
        choices = get_objects(event, "choices")
        is_last = all(choice.get("finish_reason") or _is_empty_choice(choice) for choice in choices)
        return _read_usage(event, "prompt_tokens", "completion_tokens") if is_last else None


def may_need_older_limit(provider: Provider, host: str) -> bool:
    """Return whether the server may obey only `max_tokens` in a Chat request."""
    return provider.chat_limit_field != "max_completion_tokens" and not _is_openai(host)


def with_older_limit(body: Json) -> Json | None:
    """Return a Chat request with its limit also as `max_tokens`, or None if it needs no such field.

    Ollama and some other servers ignore `max_completion_tokens` without an error.
    """
    limit = body.get("max_completion_tokens")
    return body | {"max_tokens": limit} if limit and not body.get("max_tokens") else None


def rejects_older_limit(error: bytes) -> bool:
    """Return whether an error says that the server takes only `max_completion_tokens`, as OpenAI's does."""
    return b"max_tokens" in error and (b"max_completion_tokens" in error or b"unsupported_parameter" in error)


def _without_stored_reasoning(item: Json, host: str) -> Json:
    """Remove an id by which the provider could load reasoning of unknown size.

    A server that shows its reasoning as `content` reads it from there, and may require the id.
    """
    is_inline = item.get("encrypted_content") or (item.get("content") and not _is_openai(host))
    if item.get("type") != "reasoning" or is_inline:
        return item
    return {name: value for name, value in item.items() if name != "id"}


def _delta_text(delta: Json) -> str:
    calls = get_objects(delta, "tool_calls")
    arguments = "".join(get_text(get_object(call, "function"), "arguments") for call in calls)
    return (
        get_text(delta, "reasoning_content", "reasoning") + get_text(delta, "content", "refusal") + arguments
    )


def _is_empty_choice(choice: Json) -> bool:
    has_output = any(value for name, value in get_object(choice, "delta").items() if name != "role")
    return not (has_output or choice.get("finish_reason"))


def _read_caching(body: Json) -> Caching:
    """Return the kind of cache write to expect. OpenAI writes to its cache without being asked."""
    return Caching.LONG_WRITE if asks_for_long_cache(msgspec.json.encode(body)) else Caching.WRITE


def _is_openai(host: str) -> bool:
    return host == _HOST or _is_regional(host)


def _is_regional(host: str) -> bool:
    return host.endswith(f".{_HOST}")


def _pin_service_tier(body: Json, host: str) -> Json:
    """Ask for the tier that has the list price, unless the request has chosen one.

    The account's default tier may cost more. Only OpenAI's own hosts are sure to accept the field.
    """
    is_unset = body.get("service_tier") in (None, "auto")
    return body | {"service_tier": "default"} if is_unset and _is_openai(host) else body


def _read_usage(reply: Json, prompt_field: str, output_field: str) -> Usage | None:
    """Read a reply's token counts. The two APIs differ only in the names of these two fields."""
    usage = get_object(reply, "usage")
    if not (is_count(usage.get(prompt_field)) and is_count(usage.get(output_field))):
        return None
    details = get_object(usage, f"{prompt_field}_details")
    cache_read = get_count(details, "cached_tokens")
    cache_write = get_count(details, "cache_write_tokens") or get_count(usage, "cache_creation_input_tokens")
    cache_writes = get_object(details, "cache_write_tokens_details")
    long_cache_write = get_count(cache_writes, "ttl_12h_tokens")
    return Usage(
        input=max(usage[prompt_field] - cache_read - cache_write, 0),
        cache_read=cache_read,
        cache_write=max(cache_write - long_cache_write, 0),
        long_cache_write=long_cache_write,
        # Gemini counts its thinking only in the total, and bills it as output.
        output=max(usage[output_field], get_count(usage, "total_tokens") - usage[prompt_field]),
        splits_cache_writes=bool(cache_writes),
        reported_usd=get_reported_usd(usage),
    )


def _limit_fields(body: Json) -> list[str]:
    """Return the output limit fields that a Chat request sets, or the newer field if it sets none."""
    return [name for name in _CHAT_LIMIT_FIELDS if body.get(name) is not None] or ["max_completion_tokens"]
