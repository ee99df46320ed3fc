"""Finds the target's repository and a token, where the environment names none."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from servo_heartbeat.records.settings import Environment, GitHubAccess
from servo_heartbeat.system.git import Git
from servo_heartbeat.system.process import ToolError, call

_REMOTE = re.compile(
    r"(?:\w+://)?(?:[^/@]+@)?(?P<host>[\w.-]+)(?::\d+/|:/?|/)(?P<name>[\w-]+/[\w.-]+?)(?:\.git)?/?", re.ASCII
)
_GH_NEEDS = (
    "HOME",
    "PATH",
    "GH_CONFIG_DIR",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
)
_GH_SECONDS = 10


def find_access(target: Path, environment: Environment) -> GitHubAccess | None:
    """None for a repository that is not on GitHub."""
    access = environment.github
    repository = access.repository or _origin(target, access)
    if not repository:
        return None
    return replace(with_token(environment), repository=repository)


def with_token(environment: Environment) -> GitHubAccess:
    token = environment.github.token or _login_of_gh(environment)
    environment.secrets.add(token)
    return replace(environment.github, token=token)


def _origin(target: Path, access: GitHubAccess) -> str | None:
    remote = _REMOTE.fullmatch(Git(target).ask("remote", "get-url", "origin") or "")
    if not remote:
        return None
    # A namesake on another forge is not this repository. SSH aliases such as github-work are.
    host = remote["host"].lower()
    is_github = "github" in host or any(
        host == urlsplit(it).hostname for it in (access.server_url, access.api_url)
    )
    return remote["name"] if is_github else None


def _login_of_gh(environment: Environment) -> str | None:
    host = urlsplit(environment.github.server_url).hostname or ""
    variables = {name: environment.variables[name] for name in _GH_NEEDS if name in environment.variables}
    try:
        answer = call("gh", "auth", "token", "--hostname", host, variables=variables, timeout=_GH_SECONDS)
    except ToolError:
        return None
    return answer.decode(errors="replace").strip() or None
