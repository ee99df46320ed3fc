"""Reads the environment variables. No other module does.

The records define `__repr__` so that a log or a traceback never shows a key.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from servo_heartbeat.config import values
from servo_heartbeat.config.providers import DEFAULT_PROVIDERS, PROVIDERS, Provider, ProviderAccess
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.system.secrets import Secrets

_DEFAULT_CRITICAL_LABELS = "security,critical,data-loss,dataloss,vulnerability,p0"
_KNOWN_SECRET_VARIABLES = (
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
    *(name for provider in PROVIDERS.values() for name in provider.key_variables),
)
_SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|API.KEY|ACCESS.KEY|PRIVATE.KEY)$")
_MIN_GUESSED_SECRET_LENGTH = 16  # A short password, such as "postgres", would redact ordinary text.
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_FILE_COMMANDS = ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")
_PRIVATE_PATH_VARIABLES = (
    *_FILE_COMMANDS,
    "GITHUB_WORKSPACE",
    "GITHUB_EVENT_PATH",
    "RUNNER_TEMP",
    "DOCKER_HOST",
    "GH_CONFIG_DIR",
    "SSH_AUTH_SOCK",
    "XDG_RUNTIME_DIR",
)


class GitHubAccess(Struct, frozen=True):
    """The addresses, repository and token with which to reach GitHub."""

    api_url: str = "https://api.github.com"
    server_url: str = "https://github.com"
    repository: str | None = None
    token: str | None = None

    def __repr__(self) -> str:
        return f"GitHubAccess({self.api_url!r}, {self.repository!r})"


class CompositeStage(StrEnum):
    """A stage of the composite action, which pauses the beat so that another step can upload its claim."""

    FIRST = "first"
    SECOND = "second"


class Runner(Struct, frozen=True, kw_only=True):
    """The GitHub Actions job that heartbeat runs in."""

    repository: str | None = None  # the workflow's repository, which stores the artifacts
    run_id: str | None = None
    run_attempt: int = 1
    job: str | None = None
    event: str | None = None
    ref: str | None = None
    temp: Path | None = None
    workflow_path: str | None = None  # such as .github/workflows/heartbeat.yml
    action_repository: str | None = None  # the one that the running action was taken from
    summary_file: Path | None = None
    results_url: str | None = None
    runtime_token: str | None = None
    max_retention_days: int | None = None  # from the repository's settings
    under_act: bool = False
    stage: CompositeStage | None = None  # set only in the composite action
    has_claimed: bool = False  # whether the composite action has uploaded the claim

    def is_in(self, repository: str | None) -> bool:
        """Return whether the workflow runs in this repository. Assume so if either name is unknown."""
        return not (repository and self.repository) or repository.lower() == self.repository.lower()

    def retention(self, days: int) -> int:
        """Return how long to keep an artifact: `days`, or the repository's limit if that is lower."""
        return min(days, self.max_retention_days or days)

    def __repr__(self) -> str:
        return f"Runner({self.run_id!r})"


class Environment(Struct, frozen=True, kw_only=True):
    """Everything that heartbeat takes from environment variables."""

    github: GitHubAccess
    providers: tuple[ProviderAccess, ...]  # the default ones, until `with_provider` applies the config
    runner: Runner | None
    secrets: Secrets
    home: Path
    cache: Path  # where agent programs are installed
    private_paths: tuple[Path, ...]  # paths named by variables, which no child process may reach
    sandbox_user: str | None  # set in the image
    critical_labels: frozenset[str]  # case-folded
    oracle_timeout: float | None  # These two override the config.
    agent_timeout: float | None
    variables: Mapping[str, str]  # all that have a value; a child process gets only an allow-list of them
    empty_variables: frozenset[str] = frozenset()  # These count as unset, except for a child.

    def __repr__(self) -> str:
        return "Environment(...)"


def read_environment(secrets: Secrets, **overrides: str) -> Environment:
    """Read and validate the environment. An empty variable counts as unset.

    `overrides` holds the variables that the action's inputs replace.
    """
    variables = _non_empty_variables() | {name: value for name, value in overrides.items() if value}
    home = Path(variables.get("HOME") or Path.home())
    cache_home = Path(variables.get("XDG_CACHE_HOME", home / ".cache"))
    labels = variables.get("SERVO_HEARTBEAT_CRITICAL_LABELS", _DEFAULT_CRITICAL_LABELS).split(",")
    return Environment(
        github=GitHubAccess(
            api_url=_read_url(variables, "GITHUB_API_URL", GitHubAccess().api_url),
            server_url=variables.get("GITHUB_SERVER_URL", GitHubAccess().server_url).rstrip("/"),
            repository=_read_repository(variables),
            token=read_key(variables, "GITHUB_TOKEN") or read_key(variables, "GH_TOKEN"),
        ),
        providers=tuple(_read_provider_access(variables, provider) for provider in DEFAULT_PROVIDERS),
        runner=read_runner(),
        secrets=secrets,
        home=home,
        cache=Path(variables.get("HEARTBEAT_CACHE", cache_home / "servo-heartbeat")),
        private_paths=tuple(_private_paths(variables)),
        sandbox_user=variables.get("HEARTBEAT_SANDBOX_USER"),
        critical_labels=frozenset(label.strip().casefold() for label in labels if label.strip()),
        oracle_timeout=_read_seconds(variables, "SERVO_GATE_TIMEOUT"),
        agent_timeout=_read_seconds(variables, "SERVO_CLAUDE_TIMEOUT"),
        variables=variables,
        empty_variables=frozenset(os.environ.keys() - variables.keys()),
    )


def read_runner() -> Runner | None:
    """Return the GitHub Actions job that this process runs in, or None outside GitHub Actions."""
    variables = _non_empty_variables()
    if variables.get("GITHUB_ACTIONS") != "true":
        return None
    workflow = re.search(r"\.github/workflows/[^@]+", variables.get("GITHUB_WORKFLOW_REF", ""))
    paths = {
        name: Path(variables[name]) for name in ("GITHUB_STEP_SUMMARY", "RUNNER_TEMP") if name in variables
    }
    numbers = {name: int(value) for name, value in variables.items() if re.fullmatch(r"[0-9]{1,9}", value)}
    return Runner(
        repository=variables.get("GITHUB_REPOSITORY"),
        run_id=variables.get("GITHUB_RUN_ID"),
        run_attempt=numbers.get("GITHUB_RUN_ATTEMPT", 1),
        job=variables.get("GITHUB_JOB"),
        event=variables.get("GITHUB_EVENT_NAME"),
        ref=variables.get("GITHUB_REF"),
        temp=paths.get("RUNNER_TEMP"),
        max_retention_days=numbers.get("GITHUB_RETENTION_DAYS"),
        stage=next((stage for stage in CompositeStage if stage == variables.get("HEARTBEAT_STAGE")), None),
        has_claimed=variables.get("HEARTBEAT_CLAIMED") == "true",
        workflow_path=workflow[0] if workflow else None,
        action_repository=variables.get("GITHUB_ACTION_REPOSITORY"),
        summary_file=paths.get("GITHUB_STEP_SUMMARY"),
        results_url=variables.get("ACTIONS_RESULTS_URL"),
        runtime_token=variables.get("ACTIONS_RUNTIME_TOKEN"),
        under_act=variables.get("ACT") == "true",
    )


def read_secrets() -> Secrets:
    """Collect the values to redact.

    This is separate from `read_environment`, because a refusal from there must be redacted too.
    """
    return Secrets(value.strip() for name, value in _non_empty_variables().items() if _is_secret(name, value))


def is_loopback(url: str) -> bool:
    return bool(_LOOPBACK.fullmatch(urlsplit(url).hostname or ""))


def proxy_settings(url: str) -> dict[str, str]:
    """Return `proxies` for requests. Loopback skips a proxy, which cannot reach it and would see the key."""
    return {"no_proxy": urlsplit(url).hostname or ""} if is_loopback(url) else {}


def is_secure_url(url: str) -> bool:
    """Return whether a key may be sent to the URL: over HTTPS, or over HTTP to this machine."""
    scheme = urlsplit(url).scheme
    return scheme == "https" or (scheme == "http" and is_loopback(url))


def _non_empty_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if value.strip()}


def _is_secret(name: str, value: str) -> bool:
    """Return whether a variable is a known secret, or looks like one by its name and length."""
    if name.removeprefix("INPUT_").replace("-", "_") in _KNOWN_SECRET_VARIABLES:
        return True
    is_path = value.startswith("/")
    return bool(_SECRET_NAME.search(name)) and len(value) >= _MIN_GUESSED_SECRET_LENGTH and not is_path


def _read_provider_access(variables: Mapping[str, str], provider: Provider) -> ProviderAccess:
    assert provider.base_url_variable
    assert provider.default_base_url
    base_url = _read_url(variables, provider.base_url_variable, provider.default_base_url)
    return ProviderAccess(provider, base_url, read_key(variables, provider.key_variable))


def read_key(variables: Mapping[str, str], name: str) -> str | None:
    """Return the key in a variable, or None if it is unset. Refuse one that cannot be sent in a header."""
    key = variables.get(name, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise _invalid(
            f"{name} contains a space or an invalid character", "Paste the key again, with nothing else."
        )
    return key or None


def _read_url(variables: Mapping[str, str], name: str, default: str) -> str:
    url = variables.get(name, default).strip().rstrip("/")
    with suppress(values.InvalidValue):
        if is_secure_url(values.url(url)):
            return url
    raise _invalid(
        f"{name} cannot be {url!r}", "Give an https:// address. Plain http:// is for loopback only."
    )


def _read_repository(variables: Mapping[str, str]) -> str | None:
    name = variables.get("GITHUB_REPOSITORY", "").strip()
    if name and not re.fullmatch(r"[\w-]+/[\w.-]+", name):
        raise _invalid(f"the repository is given as {name!r}", "Write it as owner/name.")
    return name or None


def _read_seconds(variables: Mapping[str, str], name: str) -> float | None:
    if name not in variables:
        return None
    with suppress(ValueError):
        if 0 <= (seconds := float(variables[name])) < math.inf:
            return seconds
    raise _invalid(f"{name} cannot be {variables[name]!r}", "Give a number of seconds, or 0 for no limit.")


def _private_paths(variables: Mapping[str, str]) -> Iterator[Path]:
    for name in _PRIVATE_PATH_VARIABLES:
        if (path := Path(variables.get(name, "").removeprefix("unix://"))).is_absolute():
            yield path
    if "RUNNER_TEMP" in variables:  # A self-hosted runner keeps its credentials two folders up.
        yield from Path(variables["RUNNER_TEMP"]).parent.parent.glob(".credentials*")


def _invalid(problem: str, recovery: str) -> Refusal:
    return Refusal(Reason.INVALID_INPUT, problem, recovery)
