"""Claude Code as an agent."""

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
from servo_heartbeat.agents.install import CLAUDE, find_or_install
from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.providers import DialectName
from servo_heartbeat.notices import Notices

_DEFAULT_MODEL = "claude-sonnet-5-5"

_TOOLS = "Bash,Read,Edit,Write"  # These all run locally, so tokens are the only cost.
_FLAGS = (
    *("--print", "--output-format", "stream-json", "--verbose", "--no-session-persistence"),
    # Keeps out the repository's settings, hooks, env, skills, MCP servers and CLAUDE.md. --bare does not.
    *("--setting-sources", "", "--strict-mcp-config"),
    *("--permission-mode", "dontAsk"),  # bypassPermissions is refused for root.
)
# Hide Claude Code's bundled skills, and run no command or hook when a chosen skill is loaded.
_SKILL_SETTINGS = '{"disableBundledSkills":true,"disableSkillShellExecution":true,"disableAllHooks":true}'
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # Otherwise an @path in discovered text loads that file.
    "CLAUDE_CODE_MAX_RETRIES": "2",  # By default, it retries a stopped meter for three minutes.
    # The meter reserves money for the entire context uncached and for the full output limit. Keep both small.
    "CLAUDE_CODE_AUTO_COMPACT_WINDOW": "133000",
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "32000",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
}
# Unless these are set, Claude Code uses other models for side tasks, which may have no price or cost more.
_MODEL_VARIABLES = (
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)


class _Block(Struct):
    text: str = ""


class _Message(Struct):
    content: tuple[_Block, ...] = ()


class _Event(Struct):
    """One line of Claude Code's `stream-json` output."""

    type: str
    result: str = ""
    message: _Message | None = None

    @property
    def text(self) -> str:
        if self.type == "assistant" and self.message:
            return "".join(block.text for block in self.message.content)
        return self.result


class Claude:
    """Runs Claude Code non-interactively, with none of the repository's agent settings."""

    name = "claude"
    dialect = DialectName.MESSAGES
    is_metered = True
    loads_skills = True
    model: str | None
    _program: Path
    _takes_betas: bool

    def __init__(self, model: str | None, environment: Environment, *, prefer_pinned: bool = False) -> None:
        self.model = model or default_model(self.dialect, _DEFAULT_MODEL, environment)
        self._prefer_pinned = prefer_pinned
        self._environment = environment

    def prepare(self, notices: Notices) -> None:
        self._takes_betas = require_provider(self, self._environment).provider.takes_betas
        self._program = find_or_install(CLAUDE, self._environment, notices, prefer_pinned=self._prefer_pinned)

    def launch(self, round: Round) -> Launch:
        assert self.model
        # Claude Code reads these two, whichever provider the meter forwards to.
        names = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")
        meter_variables = {name: round.meter_variables[name] for name in names}
        betas = {} if self._takes_betas else {"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"}
        return Launch(
            (str(self._program), f"--model={self.model}", *_FLAGS, *_tool_and_skill_flags(round.skills)),
            _VARIABLES | dict.fromkeys(_MODEL_VARIABLES, self.model) | betas | meter_variables,
        )

    def summary(self, output: str) -> str:
        return summary_tail(last_message(output, _Event))


def _tool_and_skill_flags(plugin: Path | None) -> tuple[str, ...]:
    if plugin is None:
        return ("--disable-slash-commands", "--tools", _TOOLS, "--allowedTools", _TOOLS)
    tools = f"{_TOOLS},Skill"
    skill_flags = (f"--plugin-dir={plugin}", "--settings", _SKILL_SETTINGS)
    return (*skill_flags, "--tools", tools, "--allowedTools", tools)
