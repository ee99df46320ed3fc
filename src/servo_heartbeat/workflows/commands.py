"""A CI step's command, and how it is written in oracle.sh and in `setup`."""

import re
import shlex
from collections.abc import Iterable, Mapping

from msgspec import Struct, field

from servo_heartbeat.workflows.shell import Purpose, statements

# The variables that a value may refer to. Any other `$` in it is text.
_REFERENCE = re.compile(r"(\$\{(?:GITHUB_WORKSPACE|RUNNER_TEMP|HOME|PATH|VIRTUAL_ENV)\})")
_RUNNER_VARIABLE = re.compile(r"\b(?:GITHUB|RUNNER)_[A-Z_]+\b")
_RUNNER_DEFAULTS = {
    "GITHUB_WORKSPACE": "$(git rev-parse --show-toplevel)",
    "RUNNER_TEMP": "${TMPDIR:-/tmp}",
    "RUNNER_OS": "Linux",
    **{name: f"${{{name}:-/dev/null}}" for name in ("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH")},
    "GITHUB_STEP_SUMMARY": "/dev/null",
}
_READ_BY_SCRIPT = re.compile(r"\$\{?((?:GITHUB|RUNNER)_(?!ACTIONS\b|DEBUG\b)[A-Z_]+)")


class Command(Struct, frozen=True):
    """A script for `bash -e`, with its folder and its variables."""

    script: str
    folder: str = "."  # relative to the target
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The whole command as one script."""
        lines = [] if self.folder == "." else [f"cd {_quote(self.folder)}"]
        if self.variables:
            lines.append(f"export {_assignments(self.variables)}")
        return "\n".join([*lines, self.script])

    @property
    def in_oracle(self) -> str:
        """What follows `check NAME`: the command itself if that is enough, or else a here-document."""
        if self.folder == "." and [statement.is_simple for statement in statements(self.script)] == [True]:
            needs_env = self.variables or re.match(r"\w+=", self.script)
            words = ["env" if needs_env else "", _assignments(self.variables), self.script]
            return " ".join(filter(None, words))
        end = "END"
        while end in self.text.splitlines():
            end += "_"
        return f"<<'{end}'\n{self.text}\n{end}"

    @property
    def in_setup(self) -> str:
        """The command for `setup`, in a subshell if it could affect the lines after it."""
        parts = statements(self.text)
        changes_shell = any(part.purpose is Purpose.SHELL_STATE for part in parts)
        if not changes_shell and not re.search(r"\b(exit|cd|export|set)\b", self.text):
            return self.text
        if all(part.is_simple or part.text.startswith("export ") for part in parts):
            return f"({'; '.join(part.text for part in parts)})"
        return f"(\n{self.text}\n)"

    def without(self, names: Iterable[str]) -> "Command":
        """Return the command without some of its variables."""
        removed = set(names)
        kept = {name: value for name, value in self.variables.items() if name not in removed}
        return Command(self.script, self.folder, kept)


def exports_for(script: str, shared: Mapping[str, str]) -> list[str]:
    """Return the lines that give a script `CI`, the runner's variables that it names, and shared ones."""
    last = f"export {_assignments({'CI': 'true', **shared})}"
    named = set(_RUNNER_VARIABLE.findall(f"{script}\n{last}"))
    return [*(f'export {name}="{value}"' for name, value in _RUNNER_DEFAULTS.items() if name in named), last]


def shared_variables(commands: Iterable[Command]) -> dict[str, str]:
    """Return the variables that all the commands set to the same value."""
    first, *others = [command.variables for command in commands] or [{}]
    return {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}


def variable_only_on_github(command: Command) -> str | None:
    """Return a variable that the script reads and that only a run on GitHub has, such as GITHUB_SHA."""
    names = _READ_BY_SCRIPT.findall(command.script)
    return next((name for name in names if name not in {*_RUNNER_DEFAULTS, *command.variables}), None)


def _assignments(variables: Mapping[str, str]) -> str:
    return " ".join(f"{name}={_quote(value)}" for name, value in variables.items())


def _quote(value: str) -> str:
    parts = filter(None, _REFERENCE.split(value))
    return "".join(f'"{part}"' if _REFERENCE.fullmatch(part) else shlex.quote(part) for part in parts) or "''"
