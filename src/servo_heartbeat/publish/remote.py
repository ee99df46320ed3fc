"""Where branches are pushed, and how git is let in there."""

import base64
import re
from pathlib import Path

from servo_heartbeat.records.settings import Environment, GitHubAccess
from servo_heartbeat.system.environment import is_private_line
from servo_heartbeat.system.git import Git

_NETWORK = re.compile(
    r"HOME|SSH_AUTH_SOCK|GIT_SSL_CA(INFO|PATH)|SSL_CERT_(FILE|DIR)|(?i:(https?|all|no)_proxy)"
)
_OVER_SSH = re.compile(r"(?:ssh://)?[\w.-]+@\w[\w.-]*(?::\d+/|:/?|/)(?P<name>.+?)(?:\.git)?/?")


def remote_url(top: Path, access: GitHubAccess) -> str:
    origin = Git(top).ask("remote", "get-url", "origin") or ""
    if origin and (folder := top / origin.removeprefix("file://")).is_dir():
        return str(folder)
    over_ssh = _OVER_SSH.fullmatch(origin)
    if over_ssh and "github" in origin and over_ssh["name"].lower() == (access.repository or "").lower():
        return origin
    return f"{_server(access)}/{access.repository}"


def remote_variables(access: GitHubAccess, environment: Environment) -> dict[str, str]:
    """The token is in no argument and no file, and git sends it to GitHub's own server alone."""
    variables = {name: value for name, value in environment.variables.items() if _NETWORK.fullmatch(name)}
    if not is_private_line(_server(access)):
        return variables
    login = base64.b64encode(f"x-access-token:{access.token}".encode()).decode()
    return variables | {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"http.{_server(access)}/.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Basic {login}",
    }


def _server(access: GitHubAccess) -> str:
    """Where only the API's address was given, its token and its code must not go to github.com."""
    public = GitHubAccess()
    if access.server_url == public.server_url and access.api_url != public.api_url:
        return access.api_url.rstrip("/").removesuffix("/api/v3")
    return access.server_url
