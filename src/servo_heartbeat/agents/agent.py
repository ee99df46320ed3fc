"""The interface between dispatch and an agent. The agent describes its command, and dispatch runs it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec import Struct

from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.providers import DialectName, ProviderAccess, access_for
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.notices import Notices

NO_ATTEMPT_COUNTED = "No attempt was counted."
_MAX_SUMMARY_LENGTH = 4000


class Round(Struct, frozen=True):
    """One fresh run of the program in the attempt's checkout."""

    prompt: str
    home: Path  # The agent may run as another user, so heartbeat writes nothing here.
    meter_variables: Mapping[str, str]  # Anthropic's and OpenAI's URL and key variables, set for the meter
    sandboxed: bool
    skills: Path | None = None  # a plugin that holds the chosen skills, and nothing else


class Launch(Struct, frozen=True):
    """The process to start. It gets the round's prompt on stdin."""

    argv: tuple[str, ...]
    variables: Mapping[str, str]  # on top of the allow-listed environment
    # What the sandbox must let it read, beside argv[0] and the siblings of its bin/ folder.
    reads: tuple[Path, ...] = ()


class Agent(Protocol):
    """A program that edits a checkout to fix a finding."""

    name: str
    model: str | None
    is_metered: bool  # whether it always calls a model. A command may do its work without one.
    loads_skills: bool  # whether it takes `Round.skills`. Other agents get the skills in the prompt.

    @property
    def dialect(self) -> DialectName | None:
        """The dialect that a provider must speak for this agent. None for a command, which may use any."""

    def prepare(self, notices: Notices) -> None:
        """Find or install the program, or refuse with `agent_unavailable`. Call this before `launch`."""

    def launch(self, round: Round) -> Launch:
        """Return the command and the variables for one round."""

    def summary(self, output: str) -> str:
        """Return the agent's final message from its output, whose middle may be missing. Never raises."""


class Event(Protocol):
    """One line of an agent's JSON output."""

    @property
    def text(self) -> str:
        """What the agent says in this line. It is empty for tool calls and the like."""


def last_message(output: str, event_type: type[Event]) -> str:
    """Return the text of the last event that has any, or else the output itself."""
    decoder = msgspec.json.Decoder(event_type)
    # Not splitlines(), which also splits at separators that JSON leaves unescaped.
    for line in reversed(output.split("\n")):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            if text := decoder.decode(line).text:
                return text
    return output


def summary_tail(text: str) -> str:
    """Return the text, or only its end if it is too long for a summary."""
    text = text.strip()
    return text if len(text) <= _MAX_SUMMARY_LENGTH else "…" + text[1 - _MAX_SUMMARY_LENGTH :]


def default_model(dialect: DialectName, usual: str, environment: Environment) -> str | None:
    """Return the provider's name for an agent's usual model. A local server has no usual model."""
    access = access_for(dialect, environment.providers)
    if access and access.provider.is_local:
        return None
    route = access.provider.route(dialect) if access else None
    return (route and route.default_model) or usual


def require_provider(agent: Agent, environment: Environment) -> ProviderAccess:
    """Return the provider of a built-in agent. Refuse with `agent_unavailable` if it cannot be used."""
    access = access_for(agent.dialect, environment.providers) if agent.dialect else None
    if access is None:
        titles = " or ".join(access.provider.title for access in environment.providers)
        problem = f"the {agent.name} agent needs the {agent.dialect} API, which {titles} does not serve"
        recovery = "Set `agent.kind` to auto, or set `agent.command`."
    elif not access.is_usable:
        problem = f"the {agent.name} agent needs {access.key_variable}, which is not set"
        recovery = f"Set {access.key_variable}, or in a workflow the `{access.provider.key_input}` input."
    elif not agent.model:
        problem = f"{access.provider.title} has no default model"
        recovery = "Set `agent.model` to a model that the server has."
    else:
        return access
    raise Refusal(Reason.AGENT_UNAVAILABLE, problem, f"{recovery} {NO_ATTEMPT_COUNTED}")
