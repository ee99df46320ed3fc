"""The closed network of one beat: what a command needs to use it, and which hosts it has blocked."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property

from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.hosts import Host
from servo_heartbeat.config.registries import REGISTRIES
from servo_heartbeat.config.settings import Config
from servo_heartbeat.network.policy import NetworkPolicy, read_policy
from servo_heartbeat.notices import NoticeCode, Notices

MAX_BLOCKED_HOSTS = 50  # the most that are reported; any others are blocked all the same

_PROXY_VARIABLE = re.compile(
    r"(HTTPS?|ALL|NO|PIP|YARN_HTTPS?|CARGO_HTTP)_PROXY|NPM_CONFIG_(HTTPS_|NO)?PROXY", re.IGNORECASE
)
_OWN_LOOPBACK = "localhost,127.0.0.1,::1,0.0.0.0"


class ClosedNetwork:
    """The network's policy, and the hosts that it has blocked. The config must have the key `network`."""

    def __init__(
        self,
        config: Config,
        environment: Environment,
        read_project_file: Callable[[str], str],
        notices: Notices,
    ) -> None:
        """`read_project_file` reads the unpatched base, so that no patch can name an index of its own."""
        assert config.network
        self.entries = config.network.allow
        self.recently_blocked: list[str] = []  # since an attempt cleared it
        self._setup = config.setup or ""
        self._environment, self._read_project_file, self._notices = environment, read_project_file, notices
        self._blocked: list[str] = []

    @cached_property
    def policy(self) -> NetworkPolicy:
        return read_policy(self.entries, self._environment, self._setup, self._read_project_file)

    def record(self, hosts: Iterable[Host]) -> tuple[str, ...]:
        """Note the hosts that were blocked for a command. Return them as entries of `network.allow`."""
        names = (self._environment.secrets.redact(host.as_entry()) for host in hosts)
        blocked = tuple(dict.fromkeys(names))
        self.report(blocked)
        return blocked

    def report(self, blocked: Collection[str]) -> None:
        """Name these hosts in the current attempt, and in the beat's notice."""
        for known in (self.recently_blocked, self._blocked):
            known[:] = list(dict.fromkeys((*known, *blocked)))[:MAX_BLOCKED_HOSTS]
        if blocked:
            self._notices.replace(NoticeCode.HOSTS_BLOCKED, self.describe(self._blocked))

    def line_allowing(self, hosts: Collection[str]) -> str:
        return allow_line(with_hosts(self.entries, hosts))

    def describe(self, blocked: Collection[str]) -> str:
        """Return two sentences that name the hosts, and the line that would allow them."""
        line = self.line_allowing(blocked)
        return f"The closed network blocked {', '.join(blocked)}. To allow that, use `{line}`."


def with_hosts(entries: Sequence[str], hosts: Collection[str]) -> tuple[str, ...]:
    """Return the entries that also allow these hosts. A registry's hosts become its short name."""
    short_names = {host: name for name, registry in REGISTRIES.items() for host in registry.hosts}
    return tuple(dict.fromkeys((*entries, *(short_names.get(host, host) for host in hosts))))


def allow_line(entries: Sequence[str]) -> str:
    """Return the config's `network` key with these entries, on one line."""
    items = (entry if re.fullmatch(r"[a-z0-9][\w.:-]*", entry) else json.dumps(entry) for entry in entries)
    return f"network: {{allow: [{', '.join(items)}]}}"


def with_proxy(variables: Mapping[str, str], port: int) -> dict[str, str]:
    """Return a command's variables with heartbeat's proxy in place of the machine's."""
    url = f"http://127.0.0.1:{port}"
    standard = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": _OWN_LOOPBACK}
    # Java ignores those variables. With JAVA_TOOL_OPTIONS, every Java program would print a line about it.
    java = [f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https")]
    java.append("-Daether.connector.http.useSystemProperties=true")
    return {
        **{name: value for name, value in variables.items() if not _PROXY_VARIABLE.fullmatch(name)},
        **standard,
        **{name.lower(): value for name, value in standard.items()},
        "YARN_HTTP_PROXY": url,
        "YARN_HTTPS_PROXY": url,
        "NODE_USE_ENV_PROXY": "1",
        **{
            name: " ".join([variables.get(name, ""), *java]).strip() for name in ("MAVEN_OPTS", "GRADLE_OPTS")
        },
    }
