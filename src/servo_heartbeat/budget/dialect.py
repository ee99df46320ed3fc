"""The interface to a model API (a dialect), and the schemas that check its requests.

A schema is an allow-list: it rejects every field and value that is not known to have a bounded cost. It
returns an outline, which is the value reduced to what the model reads. The size of the outline bounds the
number of tokens, and two requests of one conversation have outlines that start the same way.
"""

import hashlib
import re
from collections.abc import Callable
from decimal import Decimal
from enum import Enum, auto
from typing import Any, Protocol

import msgspec
from msgspec import Struct

_LONG_TTL_PATTERN = re.compile(rb'"ttl":"(?!5m"|30m")\d+[a-z]"')
_MAX_REPORTED_USD = 10**6

Json = dict[str, Any]
Schema = Callable[[Any], Any]  # Returns the outline of a value, or raises SchemaError.


class UnboundedRequest(Exception):
    """A request whose cost has no known bound. The message includes the fix."""


class SchemaError(Exception):
    """A value that its schema does not allow. Each enclosing schema adds its step to the front of `path`."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""


class Usage(Struct, frozen=True, kw_only=True):
    """Token counts, split by price. Each token is counted in exactly one field."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    long_cache_write: int = 0
    output: int = 0
    is_regional: bool = False
    splits_cache_writes: bool = True  # If not, `cache_write` may include long-lived writes.
    reported_usd: Decimal = Decimal(0)  # what a gateway says that it has billed

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.long_cache_write


class Caching(Enum):
    """The most expensive kind of cache write that the provider may bill for a prompt."""

    NONE = auto()
    WRITE = auto()
    LONG_WRITE = auto()


class Pdf(Struct, frozen=True):
    """Stands for a PDF in an outline, because its size in bytes does not bound its tokens."""

    digest: str

    @classmethod
    def of(cls, data: Any) -> "Pdf":
        return cls(hashlib.sha256(str(data).encode()).hexdigest())


class Request(Struct, frozen=True, kw_only=True):
    """Everything that affects the cost of a request. `settings` and `turns` are outlines."""

    model: str
    settings: Json
    turns: list[Any]
    image_tokens: int  # the most that one image can take
    output_tokens: int  # the most that one answer may take
    answers: int = 1
    caching: Caching
    is_regional: bool | None  # None if a setting of the provider account decides


class Dialect(Protocol):
    """What the meter needs to know about one model API."""

    revises_usage: bool = False  # whether a stream may report more usage until it says `[DONE]`

    def read_request(self, body: Json, host: str) -> Request:
        """Return what affects the cost. Raise UnboundedRequest for anything without a known bound."""

    def limit_output(self, body: Json, host: str, output_tokens: int) -> Json:
        """Return the body to forward, with each answer limited to `output_tokens`."""

    def is_preliminary(self, event: Json) -> bool:
        """Return whether an event of a stream is known to come without any output of the model."""

    def output_pieces(self, event: Json) -> list[str]:
        """Return the new output that an event of a stream has: for each answer, its text, if not empty."""

    def finished_answers(self, event: Json) -> int:
        """Return how many answers an event ends. Only a dialect that `revises_usage` needs to say."""
        return 0

    def opening_usage(self, event: Json) -> Usage | None:
        """Return the usage so far, if `event` opens a stream and reports it."""
        return None

    def final_usage(self, opening: Json, event: Json) -> Usage | None:
        """Return the request's total usage if `event` reports it, or else None.

        `event` is one event of a stream, or a complete reply. `opening` is the event that had an
        `opening_usage`, and is empty if there is none.
        """


# Schemas


def outline(body: Json, schema: Schema) -> Json:
    """Check a request body and return its outline, or raise UnboundedRequest."""
    try:
        checked: Json = schema(body)
    except SchemaError as error:
        raise UnboundedRequest(
            f"`{error.path.lstrip('.')}` {error.problem}, so the request's cost has no bound; "
            "turn that feature off in the agent, or send the content inline as text"
        ) from None
    return checked


def anything(value: Any) -> Any:
    """Allow any value, and keep all of it in the outline."""
    return value


def forbidden(_: Any) -> None:
    """Allow no value."""
    raise SchemaError("is set")


def one_of(*allowed: object) -> Schema:
    """Return a schema that allows only these values."""

    def check(value: Any) -> Any:
        if value not in allowed:
            raise SchemaError(f"is {value!r:.60}")
        return value

    return check


def tokenless(schema: Schema = anything) -> Schema:
    """Return a schema for a field that the model never reads. It is checked, but left out of the outline.

    Such a field may therefore differ between the requests of one conversation.
    """

    def check(value: Any) -> None:
        schema(value)

    return check


def record(
    *unchecked: str, others: Schema = forbidden, required: str | None = None, **fields: Schema
) -> Schema:
    """Return a schema for an object. A field that is null counts as absent.

    The `unchecked` fields may have any value, each of `fields` has its own schema, and `others` applies to
    all the rest. The `required` field must be present and not empty.
    """
    schemas = dict.fromkeys(unchecked, anything) | fields

    def check(value: Any) -> Json:
        if not isinstance(value, dict):
            raise SchemaError("is not an object")
        if required and not value.get(required):
            raise SchemaError(f"has no `{required}`")
        checked = {}
        for name, field in value.items():
            if field is None:
                continue
            kept = _check_child(name, schemas.get(name, others), field)
            if kept is not None:
                checked[name] = kept
        return checked

    return check


def by_type(default_type: str | None = None, /, **schemas: Schema) -> Schema:
    """Return a schema for an object whose `type` field selects one of `schemas`."""

    def check(value: Any) -> Any:
        if not isinstance(value, dict):
            raise SchemaError("is not an object")
        type_name = value.get("type") or default_type
        if not isinstance(type_name, str) or type_name not in schemas:
            raise SchemaError(f"has the type {type_name!r:.60}")
        return schemas[type_name](value)

    return check


def list_of(schema: Schema) -> Schema:
    """Return a schema for a list whose items all have `schema`."""

    def check(value: Any) -> list[Any]:
        if not isinstance(value, list):
            raise SchemaError("is not a list")
        return [_check_child(index, schema, item) for index, item in enumerate(value)]

    return check


def text_or_list_of(schema: Schema) -> Schema:
    """Return a schema for a string or a list of blocks.

    Agents turn a string into a list of one block to mark it for caching, so both forms get the same outline.
    """
    blocks = list_of(schema)
    return lambda value: [{"type": "text", "text": value}] if isinstance(value, str) else blocks(value)


def _check_child(key: str | int, schema: Schema, value: Any) -> Any:
    try:
        return schema(value)
    except SchemaError as error:
        step = f"[{key}]" if isinstance(key, int) else f".{key:.60}"
        error.path = step + error.path
        raise


CACHE_CONTROL = tokenless(record("type", "scope", ttl=one_of("5m", "1h")))


# Reading single fields


def parse_json(content: bytes) -> Json:
    """Parse a JSON object from the provider. Return an empty one for anything else."""
    try:
        return msgspec.json.decode(content, type=Json)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return {}


def asks_for_long_cache(encoded_body: bytes) -> bool:
    """Return whether any part of a request asks for a cache that lives longer than the default.

    Quotes inside a text are escaped, so only real keys match. A false match only raises the bound.
    """
    return _LONG_TTL_PATTERN.search(encoded_body) is not None


def read_model(body: Json) -> str:
    """Return the model that a request names, or raise UnboundedRequest."""
    model = body.get("model")
    if not isinstance(model, str) or not model:
        raise UnboundedRequest("the request names no `model`; set `agent.model`, or name one in the agent")
    return model


def read_positive_int(body: Json, name: str, default: int) -> int:
    """Return a request's integer field, or `default` if it is absent. Raise UnboundedRequest if invalid."""
    value = body.get(name)
    if value is None:
        return default
    if type(value) is not int or not 0 < value < 10**9:
        raise UnboundedRequest(
            f"`{name}` is {value!r:.60}; make it an integer above zero and below a billion"
        )
    return value


def get_object(parent: Json, name: str) -> Json:
    """Return the object under `name`, or an empty one."""
    value = parent.get(name)
    return value if isinstance(value, dict) else {}


def get_objects(parent: Json, name: str) -> list[Json]:
    """Return the objects in the list under `name`."""
    value = parent.get(name)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def get_text(parent: Json, *names: str) -> str:
    """Return the first text that is not empty under one of `names`, or an empty one."""
    return next((value for value in map(parent.get, names) if value and isinstance(value, str)), "")


def get_reported_usd(usage: Json) -> Decimal:
    """Return the cost that OpenRouter and LiteLLM add to the usage, or 0 if it is absent or invalid."""
    cost = usage.get("cost")
    is_valid = isinstance(cost, int | float) and 0 < cost < _MAX_REPORTED_USD
    return Decimal(f"{cost:.12g}") if is_valid else Decimal(0)  # More digits would be rounding errors.


def get_count(parent: Json, name: str) -> int:
    """Return the token count under `name`, or 0 if it is absent or invalid."""
    return parent[name] if is_count(parent.get(name)) else 0


def is_count(value: object) -> bool:
    return type(value) is int and value >= 0
