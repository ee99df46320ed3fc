"""Where heartbeat's action is published. This is the only module that names the default."""

import re

from msgspec import Struct

from servo_heartbeat.errors import Reason, Refusal

_NAME = re.compile(r"([A-Za-z0-9][\w-]{0,38}/(?!\.+(?:@|$))[\w.-]{1,100})(?:@(\w[\w./+-]{0,254}))?", re.ASCII)


class ActionName(Struct, frozen=True):
    """A repository that holds heartbeat, and a tag, branch or commit of it."""

    repository: str
    ref: str

    def __str__(self) -> str:
        return f"{self.repository}@{self.ref}"

    @property
    def composite(self) -> str:
        return f"{self.repository}/composite@{self.ref}"

    @property
    def docs_url(self) -> str:
        return f"https://github.com/{self.repository}/blob/{self.ref}/docs"

    @property
    def schema_url(self) -> str:
        """The address of the config's JSON Schema."""
        return f"https://raw.githubusercontent.com/{self.repository}/{self.ref}/docs/heartbeat.schema.json"


DEFAULT_ACTION = ActionName("servo/heartbeat", "v1")


def parse_action_name(text: str) -> ActionName:
    """Parse `OWNER/NAME@REF`, or raise a refusal. Without `@REF`, the default action's ref is used."""
    if not (match := _NAME.fullmatch(text)):
        hint = "Give the repository that holds your copy of heartbeat, as in `--action YOU/heartbeat@main`."
        raise Refusal(Reason.INVALID_INPUT, f"--action is {text[:200]!r}, and not OWNER/NAME@REF", hint)
    return ActionName(match[1], match[2] or DEFAULT_ACTION.ref)
