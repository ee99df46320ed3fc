"""Every key of the config, and how its value is read."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from servo_heartbeat.config import values
from servo_heartbeat.records.settings import AgentKind, Isolation


class Value(Struct, frozen=True):
    parse: Callable[[str], object]


class Items(Struct, frozen=True):
    """A list of texts. `alone` makes one of a single text."""

    alone: Callable[[str], tuple[str, ...]] = lambda text: (text,)


class Section(Struct, frozen=True):
    keys: Mapping[str, "Shape"]
    required: tuple[str, ...] = ()


class Named(Struct, frozen=True):
    """Entries under names of the user's choice."""

    entry: Section


class Reserved(Struct, frozen=True):
    """A key of the contract that this release accepts but does not act on."""


Shape = Value | Items | Section | Named | Reserved

_TEXT = Value(values.words)
_PRICE = Value(values.price)

CONFIG = Section(
    {
        "budget": Section(
            {
                "cost_ceiling": Value(values.ceiling),
                "daily_ceiling": Value(values.ceiling),
                "max_candidates": Value(values.count),
                "max_iterations": Value(values.count),
            }
        ),
        "agent": Section(
            {
                "kind": Value(values.one_of(AgentKind)),
                "model": _TEXT,
                "command": Items(alone=lambda script: ("bash", "-c", script)),
                "timeout": Value(values.seconds),
            }
        ),
        "sandbox": Value(values.one_of(Isolation)),
        "expose": Items(),
        "pass_env": Items(),
        "setup": _TEXT,
        "issues": Section({"label": _TEXT, "require_label": Value(values.switch)}),
        "protect": Items(),
        "prices": Named(
            Section(
                {"input": _PRICE, "output": _PRICE, "cache_read": _PRICE, "cache_write": _PRICE},
                required=("input", "output"),
            )
        ),
        "watchers": Reserved(),
        "skills": Reserved(),
        "publish": Reserved(),
        "owner": Reserved(),
    }
)
