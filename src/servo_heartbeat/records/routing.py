"""What the config says of skills."""

from msgspec import Struct


class SkillSettings(Struct, frozen=True):
    roots: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    scopes: tuple[str, ...] | None = None  # the most that a skill may ask for; None is the default set
    sources: tuple[str, ...] = ()  # where a person may be told to get a missing skill
