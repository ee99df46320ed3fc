"""Checks the config's `provider` section, and joins it with the key from the environment."""

import re
from urllib.parse import urlsplit

from msgspec.structs import replace

from servo_heartbeat.config.environment import Environment, is_secure_url, read_key
from servo_heartbeat.config.providers import PROVIDER_KEY_VARIABLE, PROVIDERS, Provider, ProviderAccess
from servo_heartbeat.config.settings import AgentKind, Config, ProviderSettings
from servo_heartbeat.errors import Reason, Refusal

# With one of these set, Claude Code ignores the meter's address and calls the cloud itself.
_PROVIDER_BY_CLAUDE_SWITCH = {
    "CLAUDE_CODE_USE_BEDROCK": "bedrock",
    "CLAUDE_CODE_USE_MANTLE": "bedrock",
    "CLAUDE_CODE_USE_VERTEX": "vertex",
    "CLAUDE_CODE_USE_FOUNDRY": "foundry",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "gateway",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "gateway",
}
_SEE_DOCS = "docs/providers.md has an example."


def check_provider_choice(config: Config) -> None:
    """Refuse with `config_invalid` if the provider cannot be reached, or the agent could bypass the meter."""
    may_run_claude = config.agent.kind not in (AgentKind.CODEX, AgentKind.NONE)
    for name in config.pass_env:
        if may_run_claude and name in _PROVIDER_BY_CLAUDE_SWITCH:
            raise _invalid(
                f"`pass_env` has {name}, with which Claude Code bypasses the meter and the ceilings",
                f"Remove it, and set `provider: {_PROVIDER_BY_CLAUDE_SWITCH[name]}` instead. {_SEE_DOCS}",
            )
        if config.provider and name in PROVIDERS[config.provider.name].key_variables:
            raise _invalid(
                f"`pass_env` has {name}, which would give the provider's key to the agent",
                "Remove it. The meter reads the key without it.",
            )
    if config.provider:
        _check_settings(config.provider)


def with_provider(environment: Environment, settings: ProviderSettings | None) -> Environment:
    """Return the environment with only the provider that the config chooses, if it chooses one."""
    if settings is None:
        return environment
    provider, variables = PROVIDERS[settings.name], environment.variables
    base_url = settings.base_url or _usual_base_url(provider, settings, environment)
    names = [name for name in provider.key_variables if name in variables]
    if provider.is_local and urlsplit(base_url).scheme != "https":
        # Such a server seldom has a key, so the common one is probably another provider's.
        names = [name for name in names if name != PROVIDER_KEY_VARIABLE]
    key_source = next(iter(names), None)
    access = ProviderAccess(
        provider,
        base_url=base_url,
        key=read_key(variables, key_source) if key_source else None,
        key_source=key_source,
        has_usual_url=not (settings.base_url or provider.base_url_variable),
        region=settings.region or provider.default_region,
        project=settings.project,
        aliases=settings.aliases,
    )
    if access.key and not is_secure_url(access.base_url):
        raise _invalid(
            f"{key_source} is set, and a key is sent over plain http:// only to this machine",
            f"Give an https:// address in `provider.base_url`, or unset {key_source}.",
        )
    return replace(environment, providers=(access,))


def _usual_base_url(provider: Provider, settings: ProviderSettings, environment: Environment) -> str:
    for access in environment.providers:
        if access.provider is provider:  # A variable may have set its address.
            return access.base_url
    region = settings.region or provider.default_region or ""
    template = provider.base_url_by_region.get(region, provider.default_base_url)
    assert template  # `_check_settings` asks for a base URL if there is no usual one.
    return template.format(region=region, resource=settings.resource)


def _check_settings(settings: ProviderSettings) -> None:
    """Check that the section has what the provider's URLs name, and nothing that would be ignored."""
    provider = PROVIDERS[settings.name]
    if not (settings.base_url or provider.default_base_url):
        raise _invalid("provider.base_url is missing", f"Give the address of the {provider.title}.")
    if settings.base_url and not (provider.is_local or is_secure_url(settings.base_url)):
        raise _invalid(
            "provider.base_url is plain http://, which would show the key to the network",
            "Give an https:// address. Plain http:// is for loopback only.",
        )
    in_host = _placeholders(provider.default_base_url or "")
    in_paths = _placeholders("".join(route.path for route in provider.routes))
    needed = in_paths if settings.base_url else in_paths | in_host
    given = {"region": settings.region, "project": settings.project, "resource": settings.resource}
    for key, value in given.items():
        if value and key not in in_host | in_paths:
            raise _invalid(f"provider.{key} has no meaning for {settings.name}", f"Remove it. {_SEE_DOCS}")
        has_default = key == "region" and provider.default_region
        if key in needed and not (value or has_default):
            example = f"provider: {{name: {settings.name}, {key}: {key.upper()}}}"
            raise _invalid(f"provider.{key} is missing", f"Write `{example}`. {_SEE_DOCS}")


def _placeholders(template: str) -> set[str]:
    return set(re.findall(r"{(\w+)}", template))


def _invalid(problem: str, recovery: str) -> Refusal:
    return Refusal(Reason.CONFIG_INVALID, problem, recovery)
