"""Parses one value as a person types it in the config, a flag or an action input.

Each kind of value has a parser, and a JSON Schema that accepts everything the parser does.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from enum import StrEnum
from typing import Any, TypeVar
from urllib.parse import urlsplit

from msgspec import Struct

from servo_heartbeat.config.hosts import InvalidHost, parse_entry

JsonSchema = dict[str, Any]
_Choice = TypeVar("_Choice", bound=StrEnum)

# The JSON Schema uses these three patterns too. It has no flag to ignore case, so they list both cases.
_AMOUNT = r"(?:[Uu][Ss])?\$?\s*\+?([0-9]{1,9}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})\s*(?:\$|[Uu][Ss][Dd])?"
_DURATION = r"([0-9]{1,9}(?:\.[0-9]+)?)\s*([SsMmHhDd]|[Mm][Ii][Nn])?"
_COUNT = r"\+?([0-9]{1,9})(\.0*)?"
_NOT_ZERO = r"(?=[^1-9]*[1-9])"

_SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BRANCH_PREFIX = r"[A-Za-z0-9](?:[A-Za-z0-9_-]|[./](?![./])){0,99}"
_TRUE_WORDS = ("true", "yes", "on", "1")
_FALSE_WORDS = ("false", "no", "off", "0")
_WINDOWS_SEPARATOR = re.compile(r"\\(?![\[\]()?#! ])")
_LIST_SEPARATOR = re.compile(r"\n|,(?![^\[\n]*\])")  # A comma inside a glob's [brackets] separates nothing.

# The reader takes every YAML scalar as text, so `label: 2024` and `command: [sleep, 5]` are valid.
_SCALARS = ["string", "number", "boolean"]
_LIST_SCHEMA = {"type": ["array", *_SCALARS], "items": {"type": [*_SCALARS, "null"]}}


class InvalidValue(Exception):
    """A value cannot be parsed. The message is a hint that says how to write it."""


def amount(text: str) -> Decimal:
    """Parse US dollars, such as `2.50`, `$2` or `2 USD`."""
    if match := re.fullmatch(_AMOUNT, text.strip()):
        return Decimal(match[1])
    # A comma is refused because it is ambiguous: 2,500 means 2.5 in some countries and 2500 in others.
    comma_hint = " with a point and no comma" if "," in text else ""
    raise InvalidValue(f"Write an amount of US dollars above zero{comma_hint}, such as 2.50.")


def ceiling(text: str) -> Decimal:
    """Parse US dollars above zero."""
    if dollars := amount(text):
        return dollars
    raise InvalidValue(
        "Write an amount above zero, such as 2.50. To spend nothing, use `discover` or a dry run."
    )


def count(text: str) -> int:
    """Parse a whole number of 1 or more."""
    match = re.fullmatch(_COUNT, text.strip())
    if not match or not int(match[1]):
        raise InvalidValue("Write a whole number of 1 or more, such as 3.")
    return int(match[1])


def count_or_zero(text: str) -> int:
    """Parse a whole number of 0 or more."""
    if match := re.fullmatch(_COUNT, text.strip()):
        return int(match[1])
    raise InvalidValue("Write a whole number of 0 or more, such as 3.")


def duration(text: str) -> float:
    """Parse a duration, such as `90`, `10m` or `1d`, into seconds."""
    if match := re.fullmatch(_DURATION, text.strip()):
        return float(match[1]) * _SECONDS_IN[(match[2] or "s").lower()]
    raise InvalidValue("Write a number of seconds, such as 1800, or 0 for no limit.")


def switch(text: str) -> bool:
    """Parse true or false, in any of their usual spellings."""
    word = text.strip().lower()
    if word not in _TRUE_WORDS + _FALSE_WORDS:
        raise InvalidValue("Write true or false.")
    return word in _TRUE_WORDS


def _auto_switch(text: str) -> bool | None:
    """Parse true or false, or `auto` as None."""
    try:
        return None if text.strip().lower() == "auto" else switch(text)
    except InvalidValue:
        raise InvalidValue("Write auto, true or false.") from None


def _branch_prefix(text: str) -> str:
    """Parse the start of a branch's name. One that ends in a letter or a digit gets a slash."""
    prefix = text.strip()
    if not re.fullmatch(_BRANCH_PREFIX, prefix) or prefix.startswith("refs/") or ".lock/" in f"{prefix}/":
        raise InvalidValue("Write the start of a branch's name, such as bot/, in at most 100 characters.")
    return f"{prefix}/" if prefix[-1].isalnum() else prefix


def one_of(choices: type[_Choice]) -> Callable[[str], _Choice]:
    """Return a parser for the values of an enum, in any letter case."""

    def parse(text: str) -> _Choice:
        try:
            return choices(text.strip().lower())
        except ValueError:
            raise InvalidValue(f"Write one of: {', '.join(choices)}.") from None

    return parse


def _argument(text: str) -> str:
    """Parse one argument of a command. Its spaces are kept. The newline that ends a YAML block is not."""
    if "\0" in text:
        raise InvalidValue("Remove the NUL character.")
    if text.lstrip().startswith(("\u201c", "\u201d", "\u2018", "\u2019")):
        raise InvalidValue("Use straight quotes, not curly ones.")
    return text.removesuffix("\n") or text


def _text(text: str) -> str:
    return _argument(text).strip()


def _identifier(text: str) -> str:
    """Parse a cloud's region, project or resource. In a URL's path, only lower case is valid."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}", text.strip()):
        return text.strip().lower()
    raise InvalidValue("Write only the name or number: up to 63 letters, digits and dashes.")


def url(text: str) -> str:
    """Parse an HTTP or HTTPS address."""
    with suppress(ValueError):
        parts = urlsplit(text.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text.strip().rstrip("/")
    raise InvalidValue("Write an address that starts with https:// or http://.")


def _glob(text: str) -> str:
    """Parse a .gitignore pattern. A common mistake that would match nothing is corrected or refused."""
    from pathspec import GitIgnoreSpec  # Imported late, because most configs have no glob.

    typed = _text(text)
    negation, body = ("!", typed[1:]) if typed.startswith("!") else ("", typed)
    body = "*" if body in (".", "./") else re.sub(r"^\./", "/", body)
    if _WINDOWS_SEPARATOR.search(body):
        raise InvalidValue("Write / between folders.")
    if "{" in body and ("," in body or "}" not in body):
        raise InvalidValue("Braces are not expanded. List each glob by itself.")
    try:
        GitIgnoreSpec.from_lines([body, negation + body])
    except (ValueError, re.error):
        raise InvalidValue(
            "Write a glob as in .gitignore, such as migrations/**. A bracket in a name needs a \\ before it."
        ) from None
    return negation + body


def _host(text: str) -> str:
    try:
        return parse_entry(_text(text))
    except InvalidHost as hint:
        raise InvalidValue(str(hint)) from None


def _split_list(text: str) -> list[str]:
    return [item for item in _LIST_SEPARATOR.split(text) if item.strip()]


def _split_names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _bash_command(script: str) -> list[str]:
    return ["bash", "-c", script.strip()]


class ValueKind(Struct, frozen=True):
    """One kind of value: how to parse it, and what an editor should accept for it."""

    parse: Callable[[str], object]  # for a list, this parses one item
    schema: JsonSchema  # of a value that is not empty
    split: Callable[[str], Iterable[str]] | None = None  # set for a list: turns one string into the items
    metavar: str = "NAME"  # the placeholder for the value in a flag's help


def _anchored(pattern: str) -> str:
    """Return a JSON Schema pattern that matches `pattern` with spaces around it, or an empty string."""
    return rf"^(?:\s*(?:{pattern})\s*)?$"


def _any_case(words: Iterable[str]) -> str:
    """Return a pattern that matches any of the words, in any letter case."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0].upper()}{letter[0]}]", "|".join(words))


def _number_schema(number_type: str, pattern: str, **bounds: int) -> JsonSchema:
    return {"type": [number_type, "string"], "pattern": _anchored(pattern), **bounds}


def choice_kind(choices: type[StrEnum]) -> ValueKind:
    """Return the kind of a key whose type is an enum. Editors offer the examples as completions."""
    words = [choice.value for choice in choices]
    schema = {"type": ["string"], "pattern": _anchored(_any_case(words)), "examples": words}
    return ValueKind(one_of(choices), schema, metavar="KIND")


_SWITCH_SCHEMA = {
    "type": ["boolean", "integer", "string"],
    "pattern": _anchored(_any_case(_TRUE_WORDS + _FALSE_WORDS)),
    "minimum": 0,
    "maximum": 1,
}

# The names are those that the aliases of the settings structs use, such as `Duration`.
KINDS = {
    "text": ValueKind(_text, {"type": _SCALARS}),
    "identifier": ValueKind(_identifier, {"type": _SCALARS}),
    "url": ValueKind(url, {"type": ["string"]}),
    "switch": ValueKind(switch, _SWITCH_SCHEMA, metavar="BOOL"),
    "auto_switch": ValueKind(
        _auto_switch,
        _SWITCH_SCHEMA | {"pattern": _anchored(_any_case(("auto", *_TRUE_WORDS, *_FALSE_WORDS)))},
    ),
    "branch_prefix": ValueKind(_branch_prefix, {"type": _SCALARS, "pattern": _anchored(_BRANCH_PREFIX)}),
    "count": ValueKind(count, _number_schema("integer", _NOT_ZERO + _COUNT, minimum=1), metavar="N"),
    "count_or_zero": ValueKind(count_or_zero, _number_schema("integer", _COUNT, minimum=0), metavar="N"),
    "duration": ValueKind(duration, _number_schema("number", _DURATION, minimum=0), metavar="TIME"),
    "amount": ValueKind(amount, _number_schema("number", _AMOUNT, minimum=0), metavar="USD"),
    "ceiling": ValueKind(
        ceiling, _number_schema("number", _NOT_ZERO + _AMOUNT, exclusiveMinimum=0), metavar="USD"
    ),
    "texts": ValueKind(_text, _LIST_SCHEMA, _split_list),
    "names": ValueKind(_text, _LIST_SCHEMA, _split_names),
    "globs": ValueKind(_glob, _LIST_SCHEMA, _split_list),
    "hosts": ValueKind(_host, _LIST_SCHEMA, _split_names),
    "command": ValueKind(_argument, _LIST_SCHEMA, _bash_command),
}
