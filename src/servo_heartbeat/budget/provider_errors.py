"""Classifies the errors that a provider reports, in an HTTP status or inside a reply."""

import re
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto

from msgspec import Struct

from servo_heartbeat.budget.dialect import Json, get_object, get_objects, parse_json
from servo_heartbeat.system import clock

_ACCOUNT_STATUSES = (401, 402, 403, 404)
# Providers also report account errors as a bad request, as a rate limit, or inside a stream.
_ACCOUNT_PATTERN = re.compile(
    r"insufficient_quota|billing_(error|hard_limit|not_active)|credit[ _]balance|API usage limits"
    r"|spend_limit_(reached|exceeded)|usage_not_included|model_not_found|invalid_api_key"
    r"|authentication_error|permission_error|organization has been disabled|data_residency_mismatch"
    # A wrong key at Gemini, and a wrong model at Bedrock, OpenRouter and LiteLLM
    r"|API key not valid|pass a valid API key|model identifier is invalid|not a valid model ID"
    r"|Invalid model name"
)
_SAFETY_PATTERN = re.compile(
    r"(cyber|bio)_policy|_policy_violation|content[ _]filter|invalid_prompt|flagged for possible"
)
_SAFETY_STOP_REASONS = ("refusal", "content_filter")
_REQUEST_PATTERN = re.compile(r"invalid_|unsupported_|image_|_too_large|context_length_exceeded")
_MAX_MESSAGE_LENGTH = 400

_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_WAIT_PATTERN = re.compile(rf"(?:try again in|retry after) ((?:{_NUMBER} ?[a-z]+ ?)+)")
_WAIT_PART_PATTERN = re.compile(rf"({_NUMBER}) ?(ms|milli|s|m|h)")
_SECONDS_BY_UNIT = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


class ErrorKind(Enum):
    """What it takes to get past an error of the provider."""

    REQUEST = auto()  # The agent may fix it, for example by shortening its prompt.
    TRANSIENT = auto()  # A retry may succeed.
    SAFETY = auto()  # A safety filter refuses this task. Other tasks are not affected.
    ACCOUNT = auto()  # Only a person can fix it.


class ProviderError(Struct, frozen=True):
    """An error that the provider reported."""

    kind: ErrorKind
    message: str
    retry_after: float = 0  # the seconds that the provider asks to wait


def error_from_status(status: int, headers: Mapping[str, str], content: bytes) -> ProviderError:
    """Classify a reply whose HTTP status is not a success."""
    if 300 <= status < 400:
        message = f"HTTP {status}: a redirect, which is not followed; check the base URL"
        return ProviderError(ErrorKind.ACCOUNT, message)
    text = content.decode(errors="replace")
    message = f"HTTP {status}: {_shorten(get_object(parse_json(content), 'error').get('message') or text)}"
    if _SAFETY_PATTERN.search(text):
        return ProviderError(ErrorKind.SAFETY, message)
    if status in _ACCOUNT_STATUSES or _ACCOUNT_PATTERN.search(text):
        return ProviderError(ErrorKind.ACCOUNT, message)
    if status in (408, 429) or status >= 500:
        wait = max(_wait_in_headers(headers), _wait_in_message(message))
        return ProviderError(ErrorKind.TRANSIENT, message, wait)
    return ProviderError(ErrorKind.REQUEST, message)


def error_from_event(event: Json) -> ProviderError | None:
    """Classify the error in one event of a stream, or in a complete reply. Return None if it has none."""
    error = get_object(event, "error") or get_object(get_object(event, "response"), "error")
    if not error and event.get("type") != "error":
        return None
    error = error or event
    message = _shorten(error.get("message") or error)
    if _SAFETY_PATTERN.search(str(error)):
        return ProviderError(ErrorKind.SAFETY, message)
    if _ACCOUNT_PATTERN.search(str(error)):
        return ProviderError(ErrorKind.ACCOUNT, message)
    wait = _wait_in_message(message)
    if not wait and _REQUEST_PATTERN.search(f"{error.get('type')} {error.get('code')}"):
        return ProviderError(ErrorKind.REQUEST, message)
    return ProviderError(ErrorKind.TRANSIENT, message, wait)


def safety_stop(event: Json) -> ProviderError | None:
    """Return an error if a safety filter ended the reply. Each API reports that as its reason to stop."""
    reasons = [
        (get_object(event, "delta") or event).get("stop_reason"),
        get_object(get_object(event, "response") or event, "incomplete_details").get("reason"),
        *(choice.get("finish_reason") for choice in get_objects(event, "choices")),
    ]
    for reason in reasons:
        if reason in _SAFETY_STOP_REASONS:
            return ProviderError(ErrorKind.SAFETY, f"the reply was stopped with the reason `{reason}`")
    return None


def _wait_in_headers(headers: Mapping[str, str]) -> float:
    milliseconds, value = headers.get("Retry-After-Ms", ""), headers.get("Retry-After", "")
    if re.fullmatch(_NUMBER, milliseconds):
        return float(milliseconds) / 1000
    if re.fullmatch(_NUMBER, value):
        return float(value)
    try:
        date = parsedate_tz(value)
        return mktime_tz(date) - clock.now().timestamp() if date else 0
    except (ValueError, OverflowError):
        return 0


def _wait_in_message(message: str) -> float:
    """Return the seconds in a phrase such as "try again in 1m14.5s". A stream states them only there."""
    phrase = _WAIT_PATTERN.search(message.lower())
    parts = _WAIT_PART_PATTERN.findall(phrase[1]) if phrase else []
    return sum(float(number) * _SECONDS_BY_UNIT[unit] for number, unit in parts)


def _shorten(message: object) -> str:
    return " ".join(str(message).split())[:_MAX_MESSAGE_LENGTH] or "no message"
