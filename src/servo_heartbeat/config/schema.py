"""Every key of the config, and how its value is read."""

from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from servo_heartbeat.config import values
from servo_heartbeat.records.settings import AgentKind, Isolation


class Value(Struct, frozen=True):
    parse: Callable[[str], object]


class Items(Struct, frozen=True):
    """A list of texts. `alone` makes one of a single text."""

    each: Value = Value(values.words)
    alone: Callable[[str], Iterable[str]] = values.listed


class Section(Struct, frozen=True):
    keys: Mapping[str, "Shape"]
    required: tuple[str, ...] = ()


class Named(Struct, frozen=True):
    """Entries under names of the user's choice."""

    entry: Section


Shape = Value | Items | Section | Named

_TEXT = Value(values.words)
_PRICE = Value(values.price)
_COUNT = Value(values.count)
_SECONDS = Value(values.seconds)
_SWITCH = Value(values.switch)
_COMMAND = Items(Value(values.argument), alone=lambda script: ("bash", "-c", script.strip()))
_GLOBS = Items(Value(values.glob))

CONFIG = Section(
    {
        "budget": Section(
            {
                "cost_ceiling": Value(values.ceiling),
                "daily_ceiling": Value(values.ceiling),
                "max_candidates": _COUNT,
                "max_iterations": _COUNT,
                "deadline": _SECONDS,
            }
        ),
        "agent": Section(
            {
                "kind": Value(values.one_of(AgentKind)),
                "model": _TEXT,
                "command": _COMMAND,
                "timeout": _SECONDS,
            }
        ),
        "sandbox": Value(values.one_of(Isolation)),
        "expose": Items(),
        "pass_env": Items(),
        "setup": _TEXT,
        "issues": Section({"label": _TEXT, "require_label": _SWITCH}),
        "protect": _GLOBS,
        "prices": Named(
            Section(
                {"input": _PRICE, "output": _PRICE, "cache_read": _PRICE, "cache_write": _PRICE},
                required=("input", "output"),
            )
        ),
        "watchers": Named(
            Section(
                {
                    "pack": _TEXT,
                    "command": _COMMAND,
                    "format": _TEXT,
                    "paths": _GLOBS,
                    "fix": _COMMAND,
                    "domain": _TEXT,
                    "interval": _SECONDS,
                    "timeout": _SECONDS,
                }
            )
        ),
        "skills": Section(
            {**dict.fromkeys(("roots", "pin", "exclude", "scopes", "sources"), Items()), "model": _TEXT}
        ),
        "publish": Section(
            {
                "pull_requests": _SWITCH,
                "issues": _SWITCH,
                "dashboard": _SWITCH,
                "max_open": _COUNT,
                "max_issues": _COUNT,
                "public_security_issues": _SWITCH,
                "remind_after": _SECONDS,
                "identity": _TEXT,
            }
        ),
        "owner": Items(alone=lambda names: names.replace(",", " ").split()),
    }
)
