"""Chooses the `network` section of the config that `init` writes, and tries it."""

import logging
import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.hosts import LOCALHOST, MIN_LOCAL_PORT
from servo_heartbeat.config.registries import REGISTRIES
from servo_heartbeat.config.settings import Config, NetworkSettings
from servo_heartbeat.network.closed import allow_line, with_hosts
from servo_heartbeat.notices import Notices
from servo_heartbeat.onboarding.coverage import Coverage
from servo_heartbeat.onboarding.project import ProjectFiles
from servo_heartbeat.onboarding.toolchains import folders_with
from servo_heartbeat.onboarding.workflow import known_services
from servo_heartbeat.proof.oracle import Oracle, Verdict
from servo_heartbeat.proof.verifier import Verifier
from servo_heartbeat.report import OracleStatus
from servo_heartbeat.workspace.base import BaseRevision
from servo_heartbeat.workspace.factory import WorkspaceFactory

log = logging.getLogger(__name__)

_MAX_TRIALS = 3  # One host may redirect to the next.
_BEST_FIRST = (OracleStatus.GREEN, OracleStatus.RED, OracleStatus.BROKEN, OracleStatus.UNKNOWN)
_PUBLISHED_PORT = re.compile(r"(?:[\d.]+:)?(\d{1,5}):\d+(?:/tcp)?")
_NOT_PUBLIC = (".internal", ".local", ".localdomain", ".localhost", ".invalid")
_COMMENT = """
# The agent and patched code reach only the model and these: registries, hosts, or localhost:PORT.
# Without this key the network is open. It needs bubblewrap, so a workflow must use the composite action.
"""


class NetworkChoice(Struct, frozen=True):
    """What the project needs, and whether the network can be closed to all else."""

    allow: tuple[str, ...]
    why_open: str | None = None

    def config_text(self) -> str:
        if self.why_open:
            return f"{_COMMENT}# It is left open, because {self.why_open}.\n# {allow_line(self.allow)}\n"
        return f"{_COMMENT}{allow_line(self.allow)}\n"


def needed_entries(project: ProjectFiles, setup: str | None, coverage: Coverage) -> tuple[str, ...]:
    """Return the registries of the project's own manifests and of `setup`, and the ports of CI's services."""
    registries = (
        name
        for name, registry in REGISTRIES.items()
        if folders_with(registry.manifests, project) or (name == "pypi" and "pip install" in (setup or ""))
    )
    return tuple(dict.fromkeys((*registries, *_service_ports(coverage))))


def try_closed_network(
    allow: tuple[str, ...],
    when_open: Verdict,
    oracle: Oracle,
    base: BaseRevision,
    config: Config,
    environment: Environment,
) -> NetworkChoice:
    """Run `setup` again and the oracle, as for a patch. While they do worse, allow what was blocked."""
    tried = allow
    for _ in range(_MAX_TRIALS):
        log.info("Running setup and the oracle with the network closed")
        closed = replace(config, network=NetworkSettings(tried))
        with WorkspaceFactory(base, oracle.untracked, closed, environment, Notices()) as workspaces:
            verdict = Verifier(workspaces, oracle, closed, environment).run_oracle(force_setup=True)
        if not _is_worse(verdict, when_open):
            return NetworkChoice(tried)
        wider = with_hosts(tried, [host for host in verdict.blocked_hosts if _is_public(host)])
        if wider == tried:
            break
        tried = wider
    step = "`setup`" if verdict.failed_in_setup else "the oracle"
    return NetworkChoice(allow, f"{step} did worse with it closed")


def _is_public(host: str) -> bool:
    """Return whether `init` may allow a blocked host unasked.

    A person must choose an address, a port or a private name, such as that of a cloud's metadata service.
    """
    return bool(re.fullmatch(r"[\w.-]+\.[a-z][\w-]*", host)) and not host.endswith(_NOT_PUBLIC)


def _is_worse(closed: Verdict, when_open: Verdict) -> bool:
    def failures(verdict: Verdict) -> frozenset[str]:
        return verdict.failing_tests | {name for name, check in verdict.checks.items() if not check.passed}

    has_worse_status = _BEST_FIRST.index(closed.status) > _BEST_FIRST.index(when_open.status)
    return has_worse_status or bool(failures(closed) - failures(when_open))


def _service_ports(coverage: Coverage) -> Iterator[str]:
    for service in known_services(coverage.used_jobs).values():
        ports = service.get("ports") if isinstance(service, dict) else None
        for port in ports if isinstance(ports, list) else ():
            if (found := _PUBLISHED_PORT.fullmatch(str(port))) and MIN_LOCAL_PORT <= int(found[1]) < 2**16:
                yield f"{LOCALHOST}:{int(found[1])}"
