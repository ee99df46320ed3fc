"""Decides which hosts are allowed, and whether the machine's own proxy leads to them."""

import base64
import ipaddress
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.hosts import LOCALHOST, MIN_LOCAL_PORT, Host, InvalidHost, parse_host
from servo_heartbeat.config.registries import REGISTRIES, Registry
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.system.files import decode, read_plain_file

_MAX_SETTINGS_BYTES = 2**20
_COMMENT = re.compile(r"(^|\s)[#;].*|<!--(?s:.*?)-->")
_URL = re.compile(r"""https?\\?://[^\s"'<>,|)]+""")  # A .properties file has a backslash before the colon.
_FILE_VARIABLES = {"pypi": "PIP_CONFIG_FILE", "npm": "NPM_CONFIG_USERCONFIG"}


class UpstreamProxy(Struct, frozen=True):
    """The proxy through which this machine reaches other hosts."""

    host: Host
    uses_tls: bool
    authorization: str  # the value of the Proxy-Authorization header, or empty

    def __repr__(self) -> str:
        return f"UpstreamProxy({self.host})"


class NetworkPolicy(Struct, frozen=True):
    """What the entries of `network.allow` mean on this machine."""

    allowed: tuple[Host, ...]
    proxies: Mapping[str, UpstreamProxy]  # by scheme
    unproxied: tuple[str, ...] = ()  # the items of NO_PROXY

    @property
    def local_ports(self) -> set[int]:
        ports = (host.port or 0 for host in self.allowed if host.name == LOCALHOST)
        return {port for port in ports if port >= MIN_LOCAL_PORT}

    def allows(self, host: Host) -> bool:
        return any(allowed.covers(host) for allowed in self.allowed)

    def allows_address(self, host: Host, address: str) -> bool:
        """Return whether an allowed host may have this address.

        Anyone may own a name below a wildcard, and point it at this machine or at a cloud's metadata service.
        """
        if any(allowed.covers(host) and not allowed.is_wildcard for allowed in self.allowed):
            return True
        parsed = ipaddress.ip_address(address)
        parsed = getattr(parsed, "ipv4_mapped", None) or parsed
        return not (parsed.is_loopback or parsed.is_link_local or parsed.is_unspecified)

    def proxy_for(self, scheme: str, host: Host) -> UpstreamProxy | None:
        is_direct = host.name == LOCALHOST or any(_is_exempt(host, item) for item in self.unproxied)
        return None if is_direct else self.proxies.get(scheme)


def read_policy(
    entries: Sequence[str], environment: Environment, setup: str, read_project_file: Callable[[str], str]
) -> NetworkPolicy:
    """Expand the short names, and read the machine's proxies. `read_project_file` must read the base."""

    def read(path: str) -> str:
        if not path.startswith(("/", "~/")):
            return read_project_file(path)
        file = os.path.realpath(environment.home / path.removeprefix("~/"))
        return decode(read_plain_file(Path(file), _MAX_SETTINGS_BYTES) or b"")

    variables = environment.variables
    allowed: list[Host] = []
    for entry in entries:
        if registry := REGISTRIES.get(entry):
            files = filter(None, (*registry.files, variables.get(_FILE_VARIABLES.get(entry, ""))))
            allowed += _registry_hosts(registry, variables, [setup, *map(read, files)])
        else:
            allowed.append(parse_host(entry))
    needs_proxy = any(host.name != LOCALHOST for host in allowed)
    unproxied = (variables.get("no_proxy") or variables.get("NO_PROXY", "")).lower().replace(",", " ")
    proxies = dict(_read_proxies(variables)) if needs_proxy else {}
    return NetworkPolicy(tuple(dict.fromkeys(allowed)), proxies, tuple(unproxied.split()))


def _registry_hosts(registry: Registry, variables: Mapping[str, str], texts: Sequence[str]) -> Iterator[Host]:
    """Yield the configured indexes, and also the public hosts, which lock files and redirects may name."""
    yield from map(Host, registry.hosts)
    settings = [value for name, value in variables.items() if re.fullmatch(registry.variables, name, re.I)]
    for text in texts:
        settings += (found[0] for found in re.finditer(registry.setting, _COMMENT.sub("", text), re.I))
    for url in _URL.findall("\n".join(settings)):
        with suppress(InvalidHost):  # It may hold a variable.
            yield parse_host(url.replace("\\", ""))


def _read_proxies(variables: Mapping[str, str]) -> Iterator[tuple[str, UpstreamProxy]]:
    for scheme in ("http", "https"):
        names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
        if name := next((name for name in names if name in variables), None):
            yield scheme, _parse_proxy(name, variables[name].strip())


def _parse_proxy(variable: str, text: str) -> UpstreamProxy:
    url = text if "://" in text else f"http://{text}"
    with suppress(InvalidHost):
        host, parts = parse_host(url), urlsplit(url)
        if parts.scheme in ("http", "https"):
            login = unquote(f"{parts.username}:{parts.password or ''}").encode(errors="surrogateescape")
            authorization = f"Basic {base64.b64encode(login).decode()}" if parts.username else ""
            return UpstreamProxy(host, parts.scheme == "https", authorization)
    raise Refusal(  # The value is not shown, because it may hold a login.
        Reason.INVALID_INPUT,
        f"{variable} is not the address of an HTTP proxy, and `network` can use no other kind",
        "Set HTTP_PROXY and HTTPS_PROXY to an http:// or https:// address, or remove the key `network`.",
    )


def _is_exempt(host: Host, item: str) -> bool:
    """Return whether an item of NO_PROXY covers the host: `*`, a range of addresses, or a domain."""
    with suppress(ValueError):
        return ipaddress.ip_address(host.name) in ipaddress.ip_network(item, strict=False)
    domain = item.lstrip("*.")
    return item == "*" or any(f".{name}".endswith(f".{domain}") for name in (host, replace(host, port=None)))
