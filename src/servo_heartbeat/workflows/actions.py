"""What other people's actions do, as far as the oracle is concerned."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from servo_heartbeat.workflows.expressions import Unknown, to_text

# These install a language or a tool on the runner. The workflow that `init` writes repeats them.
_TOOLCHAIN = re.compile(
    r"""actions/setup-\w+ | dtolnay/rust-toolchain | actions-rs/toolchain
    | actions-rust-lang/setup-rust-toolchain | ruby/setup-ruby | shivammathur/setup-php | denoland/setup-deno
    | erlef/setup-beam | shogo82148/actions-setup-perl | extractions/setup-just | arduino/setup-task
    | taiki-e/install-action | lukka/get-cmake | jwlawson/actions-setup-cmake | haskell-actions/setup""",
    re.VERBOSE,
)
# The other inputs of such an action restore caches, log in to registries or run the project's code.
_TOOLCHAIN_INPUT = re.compile(
    r".*version(-file)?|distribution|toolchain|components|targets?|tools?|extensions|allow-prereleases|override"
)
# These install a tool that `setup` installs too, when a step first calls it.
_TOOL_BY_ACTION = {
    "astral-sh/setup-uv": "uv",
    "hynek/setup-cached-uv": "uv",
    "pdm-project/setup-pdm": "pdm",
    "snok/install-poetry": "poetry",
    "abatilo/actions-poetry": "poetry",
    "pypa/hatch": "hatch",
    "wntrblm/nox": "nox",
    "pnpm/action-setup": "pnpm",
    "oven-sh/setup-bun": "bun",
    "golangci/golangci-lint-action": "golangci-lint",
}
_WITHOUT_EFFECT = re.compile(
    r"""actions/(cache|upload-)[\w/-]* | step-security/harden-runner | swatinem/rust-cache | re-actors/.*
    | gradle/(actions/.*|wrapper-validation-action) | dorny/.* | .*/(codecov|coveralls|sccache|ccache).*
    | coverallsapp/.* | codecov/.* | .*/changed-files""",
    re.VERBOSE,
)
_PREPARING = re.compile(
    r"setup|install|download|cache|login|token|comment|label|script|upload|checks-action|status|notif"
)
_PUBLISHING = re.compile(r"publish|deploy|release|push|commit-action|auto-commit|autofix|pull-request|pages")


class ActionCommand(Struct, frozen=True):
    """The shell command that an action runs. `{name}` stands for an input, which has a default here."""

    script: str
    defaults: Mapping[str, str] = {}


_COMMANDS = {
    "pre-commit/action": ActionCommand("pre-commit run {extra_args}", {"extra_args": "--all-files"}),
    "pre-commit-ci/lite-action": ActionCommand(""),
    "tox-dev/action-pre-commit-uv": ActionCommand(
        "pre-commit run {extra_args}", {"extra_args": "--all-files"}
    ),
    "j178/prek-action": ActionCommand("prek run {extra-args}", {"extra-args": "--all-files"}),
    "astral-sh/ruff-action": ActionCommand(
        "uvx ruff@{version} {args} {src}", {"version": "latest", "args": "check", "src": "."}
    ),
    "psf/black": ActionCommand("uvx black {options} {src}", {"options": "--check --diff", "src": "."}),
    "golangci/golangci-lint-action": ActionCommand("golangci-lint run {args}", {"args": ""}),
    "actions-rs/cargo": ActionCommand("cargo {command} {args}", {"command": "", "args": ""}),
    "bahmutov/npm-install": ActionCommand("{install-command}", {"install-command": "npm install"}),
    "ramsey/composer-install": ActionCommand("composer install"),
    "nick-fields/retry": ActionCommand("{command}", {"command": ""}),
}


def action_name(uses: str) -> str:
    return uses.partition("@")[0].lower()


def is_toolchain(uses: str) -> bool:
    return bool(_TOOLCHAIN.fullmatch(action_name(uses)))


def toolchain_inputs(inputs: Mapping[str, Any]) -> dict[str, str]:
    """Return the inputs of a toolchain's action that say what to install."""
    texts = {name: to_text(value) for name, value in inputs.items()}
    return {name: value for name, value in texts.items() if value and _TOOLCHAIN_INPUT.fullmatch(name)}


def tool_of(uses: str) -> str | None:
    """Return the tool that the action installs, if `setup` can install it too."""
    return _TOOL_BY_ACTION.get(action_name(uses))


def language_version(language: str, uses: str, inputs: Mapping[str, Any]) -> str:
    """Return the version of a language that a step sets up. Of several, the last is the default."""
    versions = to_text(inputs.get(f"{language}-version")).split()
    return versions[-1] if uses and versions else ""


def script_of(uses: str, inputs: Mapping[str, Any]) -> str | Unknown | None:
    """Return the script that does what the action does to the checkout, or None if that is not known."""
    name = action_name(uses)
    if name == "pnpm/action-setup" and inputs.get("run_install") not in (None, False, "false"):
        return "pnpm install"
    if name == "ruby/setup-ruby" and inputs.get("bundler-cache") in (True, "true"):
        return "bundle config set --local path vendor/bundle && bundle install"
    if name == "awalsh128/cache-apt-pkgs-action":
        return f"sudo apt-get install {' '.join(to_text(inputs.get('packages')).split())}"
    if command := _COMMANDS.get(name):
        values = {key: inputs.get(key) or default for key, default in command.defaults.items()}
        unknown = next((value for value in values.values() if isinstance(value, Unknown)), None)
        return unknown or command.script.format_map(values).strip()
    return "" if is_toolchain(uses) or tool_of(uses) or _WITHOUT_EFFECT.fullmatch(name) else None


def always_checks(uses: str) -> bool:
    """Return whether the action runs a linter, whatever its step is named."""
    return action_name(uses) in _COMMANDS and bool(re.search(r"lint|ruff|black|pre-commit|prek", uses))


def is_checkout(uses: str) -> bool:
    return "checkout" in action_name(uses)


def is_cache(uses: str) -> bool:
    return action_name(uses).startswith("actions/cache")


def commits_fixes(uses: str) -> bool:
    return bool(re.search(r"autofix-ci/|auto-commit|add-and-commit|create-pull-request", action_name(uses)))


def may_check(uses: str) -> bool:
    """Return whether an action that is not known here may be a check, judged by its name."""
    return not _PUBLISHING.search(action_name(uses)) and not _PREPARING.search(action_name(uses))


def why_left_out(uses: str) -> str:
    if _PUBLISHING.search(action_name(uses)):
        return "it publishes, deploys or pushes"
    return f"it is the action {action_name(uses)}, which runs only on GitHub"
