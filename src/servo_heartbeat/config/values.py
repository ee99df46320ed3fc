"""One value as a person types it, in the config, a flag or an input. Each error says how to write it."""

import re
from collections.abc import Callable
from decimal import Decimal
from enum import StrEnum
from typing import TypeVar

_Choice = TypeVar("_Choice", bound=StrEnum)
_AMOUNT = re.compile(
    r"(?:US)?\$?\s*\+?([0-9]{1,9}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})\s*(?:\$|USD)?", re.IGNORECASE
)
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*(s|m|min|h|d)?", re.IGNORECASE)
_SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_WINDOWS_SEPARATOR = re.compile(r"\\(?![\[\]()?#! ])")
_SEPARATOR = re.compile(r"\n|,(?![^\[\n]*\])")  # A comma in a glob's [brackets] is one of its characters.


class BadValue(Exception):
    """Its message is the mend."""


def price(text: str) -> Decimal:
    if match := _AMOUNT.fullmatch(text.strip()):
        return Decimal(match[1])
    # A comma is not guessed at: 2,500 is two and a half dollars to some, and a thousand times that to others.
    hint = " with a point and no comma" if "," in text else ""
    raise BadValue(f"Write an amount of US dollars above zero{hint}, such as 2.50.")


def ceiling(text: str) -> Decimal:
    if amount := price(text):
        return amount
    raise BadValue("Write an amount above zero, such as 2.50. To spend nothing, use `discover` or a dry run.")


def count(text: str) -> int:
    match = re.fullmatch(r"\+?([0-9]{1,9})(\.0*)?", text.strip())
    if not match or not int(match[1]):
        raise BadValue("Write a whole number of 1 or more, such as 3.")
    return int(match[1])


def seconds(text: str) -> float:
    if match := _DURATION.fullmatch(text.strip()):
        return float(match[1]) * _SECONDS_IN[(match[2] or "s").lower()]
    raise BadValue("Write a number of seconds, such as 1800, or 0 for no limit.")


def switch(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise BadValue("Write true or false.")
    return word in ("true", "yes", "on", "1")


def one_of(choices: type[_Choice]) -> Callable[[str], _Choice]:
    def parse(text: str) -> _Choice:
        try:
            return choices(text.strip().lower())
        except ValueError:
            raise BadValue(f"Write one of: {', '.join(choices)}.") from None

    return parse


def argument(text: str) -> str:
    """As it is, since a space may be all that it says. Only the line end of a YAML block goes."""
    if "\0" in text:
        raise BadValue("Take the NUL character out.")
    if text.lstrip().startswith(("\u201c", "\u201d", "\u2018", "\u2019")):
        raise BadValue("Use straight quotes, not curly ones.")
    return text.removesuffix("\n") or text


def words(text: str) -> str:
    return argument(text).strip()


def listed(text: str) -> list[str]:
    return [item for item in _SEPARATOR.split(text) if item.strip()]


def glob(text: str) -> str:
    """As in .gitignore. What people mean and git would match with nothing is respelled or refused."""
    from pathspec import GitIgnoreSpec  # Most configs have no glob.

    typed = words(text)
    negation, body = ("!", typed[1:]) if typed.startswith("!") else ("", typed)
    body = "*" if body in (".", "./") else re.sub(r"^\./", "/", body)
    if _WINDOWS_SEPARATOR.search(body):
        raise BadValue("Write / between folders.")
    if "{" in body and ("," in body or "}" not in body):
        raise BadValue("Braces are not expanded. List each glob by itself.")
    try:
        GitIgnoreSpec.from_lines([body, negation + body])
    except (ValueError, re.error):
        mend = (
            "Write a glob as in .gitignore, such as migrations/**. A bracket in a name needs a \\ before it."
        )
        raise BadValue(mend) from None
    return negation + body
