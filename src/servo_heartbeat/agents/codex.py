"""Codex as an agent."""

import json
import re
from pathlib import Path

from msgspec import Struct

from servo_heartbeat.agents.agent import (
    Launch,
    Round,
    default_model,
    last_message,
    require_provider,
    summary_tail,
)
from servo_heartbeat.agents.install import CODEX, find_or_install
from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.providers import OPENAI, DialectName
from servo_heartbeat.notices import Notices

_DEFAULT_MODEL = "gpt-6.1-sol"

_FLAGS = ("exec", "--json", "--ephemeral", "--skip-git-repo-check", "--ignore-user-config", "--ignore-rules")
_SETTINGS: dict[str, str | int | bool] = {
    # Every request goes to the meter, and the round ends if the meter has stopped.
    "model_provider": "meter",
    "model_providers.meter.name": "meter",
    "model_providers.meter.env_key": OPENAI.key_variable,
    "model_providers.meter.wire_api": "responses",
    "model_providers.meter.request_max_retries": 1,
    "model_providers.meter.stream_max_retries": 1,
    "features.unbounded_connection_retries": False,
    "analytics.enabled": False,
    "check_for_update_on_startup": False,
    # Tokens of one model at its list price are the only cost.
    "web_search": "disabled",
    "features.image_generation": False,
    "features.fast_mode": False,
    "agents.enabled": False,
    # The meter reserves money for the entire context uncached, so keep the context small.
    "model_auto_compact_token_limit": 100_000,
    # Load none of the repository's instructions, skills, hooks or plugins.
    "project_doc_max_bytes": 0,
    "skills.include_instructions": False,
    "skills.bundled.enabled": False,
    "features.hooks": False,
    "features.plugins": False,
    "features.apps": False,
    # A login shell would reset the PATH that `setup` prepared.
    "allow_login_shell": False,
    "features.shell_snapshot": False,
    "sandbox_workspace_write.network_access": True,
}
_SKILL_MENTION = re.compile(r"\$([A-Za-z0-9_:-]{1,64})")
_MAX_SKILL_MENTIONS = 1400  # They go in one argument, which Linux limits to 128 KiB.


class _Item(Struct):
    type: str
    text: str = ""


class _Error(Struct):
    message: str


class _Event(Struct):
    """One line of the output of `codex exec --json`."""

    item: _Item | None = None
    error: _Error | None = None

    @property
    def text(self) -> str:
        if self.item and self.item.type == "agent_message":
            return self.item.text
        return self.error.message if self.error else ""


class Codex:
    """Runs Codex non-interactively, with none of the repository's agent settings."""

    name = "codex"
    dialect = DialectName.RESPONSES
    is_metered = True
    loads_skills = False  # Its loader would also list the repository's own skills.
    model: str | None
    _program: Path

    def __init__(self, model: str | None, environment: Environment, *, prefer_pinned: bool = False) -> None:
        self.model = model or default_model(self.dialect, _DEFAULT_MODEL, environment)
        self._prefer_pinned = prefer_pinned
        self._environment = environment

    def prepare(self, notices: Notices) -> None:
        require_provider(self, self._environment)
        self._program = find_or_install(CODEX, self._environment, notices, prefer_pinned=self._prefer_pinned)

    def launch(self, round: Round) -> Launch:
        settings = _SETTINGS | {
            "model_providers.meter.base_url": round.meter_variables["OPENAI_BASE_URL"],
            # Its own sandbox cannot start inside heartbeat's.
            "sandbox_mode": "danger-full-access" if round.sandboxed else "workspace-write",
        }
        # These values are spelled the same in JSON and in TOML.
        overrides = (f"--config={name}={json.dumps(value)}" for name, value in settings.items())
        argv = (
            str(self._program),
            *_FLAGS,
            f"--model={self.model}",
            *overrides,
            _disable_skills_flag(round.prompt),
            "-",
        )
        return Launch(argv, {OPENAI.key_variable: round.meter_variables[OPENAI.key_variable]})

    def summary(self, output: str) -> str:
        return summary_tail(last_message(output, _Event))


def _disable_skills_flag(prompt: str) -> str:
    """Return the flag that disables every skill that the prompt mentions.

    A `$name` anywhere in the prompt loads the skill of that name, and a skill can only be disabled by name.
    """
    names = list(dict.fromkeys(_SKILL_MENTION.findall(prompt)))[:_MAX_SKILL_MENTIONS]
    rules = ",".join(f'{{name="{name}",enabled=false}}' for name in names)
    return f"--config=skills.config=[{rules}]"
