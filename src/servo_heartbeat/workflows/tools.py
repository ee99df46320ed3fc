"""Installs the tools that a CI runner has, or gets from a set-up action, and that this machine may lack."""

import re

_WITH_PIPX = ("tox", "nox", "poetry", "pdm", "hatch", "pipenv", "pre-commit", "prek")
_WITH_COREPACK = ("pnpm", "yarn")
_ALIASES = {"uvx": "uv", "pnpx": "pnpm"}
_TOOLS = frozenset({"uv", "pipx", "corepack", "bun", "golangci-lint", *_WITH_PIPX, *_WITH_COREPACK})
_VERSION = re.compile(r"\d[\w.-]*")
# In the project's environment, a pin such as that of `packaging` would break pipx before `setup` runs again.
_INSTALL_PIPX = (
    "{ python3 -m venv ~/.pipx && ~/.pipx/bin/pip install pipx && ln -s ~/.pipx/bin/pipx ~/.local/bin; }"
)

NPM_INSTALL = "npm install --global --prefix ~/.local"
COREPACK_ENABLE = "corepack enable --install-directory ~/.local/bin"


def tool_named(program: str) -> str | None:
    """Return the tool that provides a program, if `install_commands` knows it."""
    tool = _ALIASES.get(program, program)
    return tool if tool in _TOOLS else None


def install_commands(tool: str, package_manager: str | None = None, version: str = "") -> tuple[str, ...]:
    """Return the lines of `setup` that install a tool if it is missing.

    `package_manager` is the `packageManager` of package.json, and `version` is the one that CI asks for.
    Python tools get environments of their own, so that the project's pins cannot break them.
    """
    if tool == "uv":  # It depends on no other package.
        return (_if_missing(tool, "pip install uv"),)
    if tool == "pipx":
        return (_if_missing(tool, _INSTALL_PIPX),)
    if tool in _WITH_PIPX:
        return (*install_commands("pipx"), _if_missing(tool, f"pipx install {tool}"))
    if tool in _WITH_COREPACK and (package_manager or "").startswith(f"{tool}@"):
        return (*install_commands("corepack"), COREPACK_ENABLE)
    if tool == "golangci-lint":
        version = version if _VERSION.fullmatch(version.removeprefix("v")) else "latest"
        module = f"github.com/golangci/golangci-lint{'' if version.startswith('v1') else '/v2'}"
        install = f"GOBIN=~/.local/bin GOTOOLCHAIN=auto go install {module}/cmd/{tool}@{version}"
        return (_if_missing(tool, install),)
    if _VERSION.fullmatch(version):
        return (f"{NPM_INSTALL} {tool}@{version}",)
    return (_if_missing(tool, f"{NPM_INSTALL} {tool}"),)


def _if_missing(tool: str, command: str) -> str:
    return f"command -v {tool} >/dev/null || {command}"
