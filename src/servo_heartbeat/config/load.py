"""A flag or input beats a variable, which beats the config file, which beats the default."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from servo_heartbeat.config.document import CONFIG_PATH, read_document
from servo_heartbeat.config.schema import CONFIG, Section, Value
from servo_heartbeat.config.values import BadValue
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.records.settings import OVERRIDES, AgentKind, Config, Environment
from servo_heartbeat.system.reading import read_text

_MAX_BYTES = 256 * 1024
_MISNAMED = re.compile(r"heartbeat\.ya?ml(\.txt)?", re.IGNORECASE)  # Notepad adds the .txt.


def load_config(target: Path, overrides: Mapping[str, str], environment: Environment) -> Config:
    document = read_document(_text_of(target / CONFIG_PATH))
    if environment.agent_timeout is not None:
        document.setdefault("agent", {})["timeout"] = environment.agent_timeout
    for flag, typed in overrides.items():
        _override(document, flag, typed)
    config = msgspec.convert(document, Config)
    if config.agent.kind is AgentKind.COMMAND and not config.agent.command:
        what = f"the agent's kind is `command`, but {CONFIG_PATH} has no agent.command"
        raise Refusal(Reason.CONFIG_INVALID, what, "Add `command: [my-agent, --yes]` under `agent:`.")
    return config


def _text_of(path: Path) -> str:
    try:
        return read_text(path, _MAX_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        # A ceiling in a file that is silently passed over would be the worst kind of surprise.
        for file in path.parent.glob("*"):
            if _MISNAMED.fullmatch(file.name):
                mend = f"Rename it to {CONFIG_PATH}."
                raise Refusal(Reason.CONFIG_INVALID, f"{file.name} is not read", mend) from None
        return ""
    except OSError as error:
        what = f"{CONFIG_PATH} cannot be read: {error.strerror}"
        raise Refusal(Reason.CONFIG_INVALID, what, "Check that it is the config, or remove it.") from error


def _override(document: dict[str, Any], flag: str, typed: str) -> None:
    parent, name = OVERRIDES[flag].split(".")
    section = CONFIG.keys[parent]
    assert isinstance(section, Section)
    shape = section.keys[name]
    assert isinstance(shape, Value)
    try:
        document.setdefault(parent, {})[name] = shape.parse(typed)
    except BadValue as mend:
        raise Refusal(Reason.INVALID_INPUT, f"{flag} is {typed!r}", str(mend)) from mend
