"""Parses a host as a person writes it in `network.allow`, and as a program asks a proxy for it."""

import ipaddress
import re
from difflib import get_close_matches
from urllib.parse import urlsplit

from msgspec import Struct

from servo_heartbeat.config.registries import REGISTRIES

LOCALHOST = "localhost"
WEB_PORTS = {"http": 80, "https": 443}
MIN_LOCAL_PORT = 1024  # The sandbox has no privilege to listen on a lower one.

_NAME = re.compile(r"(?=.{1,253}$)(\*\.)?[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_LOCAL_NAMES = (LOCALHOST, "127.0.0.1", "::1", "0.0.0.0")
_HOW_TO_WRITE = (
    "Write a host such as example.com, *.example.com, example.com:8443 or localhost:5432, "
    f"or one of: {', '.join(REGISTRIES)}."
)


class InvalidHost(Exception):
    """The text is not a host. The message is a hint that says how to write it."""


class Host(Struct, frozen=True):
    """A name or an address, and a port. Without a port, it means ports 80 and 443."""

    name: str  # in lower case; it starts with `*.` if it stands for all names below a domain
    port: int | None = None

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def is_wildcard(self) -> bool:
        return self.name.startswith("*.")

    def covers(self, other: "Host") -> bool:
        has_name = other.name.endswith(self.name[1:]) if self.is_wildcard else other.name == self.name
        return has_name and other.port in ((self.port,) if self.port else WEB_PORTS.values())

    def as_entry(self) -> str:
        """Return the shortest entry that names this host."""
        needs_port = self.port not in WEB_PORTS.values() or "." not in self.name
        return str(self if needs_port else Host(self.name))


def parse_host(text: str) -> Host:
    """Return the host of a URL, or of `name:port`. Raise InvalidHost if it has none."""
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        name, port = (url.hostname or "").removesuffix("."), url.port
        name = str(ipaddress.IPv6Address(name)) if ":" in name else name.encode("idna").decode()
    except ValueError:
        raise InvalidHost(_HOW_TO_WRITE) from None
    if port == 0 or "%" in name or not (":" in name or _NAME.fullmatch(name)):
        raise InvalidHost(_HOW_TO_WRITE)
    return Host(LOCALHOST if name in _LOCAL_NAMES else name, port or WEB_PORTS.get(url.scheme))


def parse_entry(text: str) -> str:
    """Return an entry of `network.allow` in its usual form, or raise InvalidHost."""
    typed = text.strip().lower().rstrip("/")
    if typed in REGISTRIES:
        return typed
    if typed in ("*", "all", "any"):
        raise InvalidHost("To allow every host, remove the `network` key.")
    if typed.isdecimal():
        raise InvalidHost(f"For a service on this machine, write localhost:{typed[:5]}.")
    if re.search(r"[\s,]", typed):
        raise InvalidHost("Give each host an item of its own, as in [pypi, example.com].")
    host = parse_host(f"*{typed}" if typed.startswith(".") else typed)
    if host.name == LOCALHOST and (host.port or 0) < MIN_LOCAL_PORT:
        raise InvalidHost(
            f"Give the service's port, as in localhost:5432. It must be {MIN_LOCAL_PORT} or higher. "
            "A server that the tests start themselves needs no entry."
        )
    if "." not in host.name.removeprefix("*.") and (host.is_wildcard or not host.port):
        raise InvalidHost(f"{_similar_registry(host.name)}{_HOW_TO_WRITE}")
    if re.fullmatch(r"[\d.]+/\d+", typed):
        raise InvalidHost("A range of addresses cannot be allowed. List each address or name.")
    if re.search(r"[/?#@]", typed.split("://", 1)[-1]):
        raise InvalidHost(
            f"Only a whole host can be allowed, with no path or login. Write {host.as_entry()}."
        )
    return host.as_entry() if "://" in typed else str(host)


def _similar_registry(word: str) -> str:
    names = {typed: name for name, registry in REGISTRIES.items() for typed in (name, *registry.tools)}
    similar = get_close_matches(word, names, n=1)
    return f"Did you mean {names[similar[0]]}? " if similar else ""
