"""The list of sources, and what a beat does with all of them together: read them, and plan the work."""

import logging
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from servo_heartbeat.diagnosis.reading import redacted
from servo_heartbeat.errors import Refusal
from servo_heartbeat.findings import Finding, SourceHealth, SourceKind, SourceResult
from servo_heartbeat.inbox.lifecycle import queue
from servo_heartbeat.proof.verifier import BaseCommit
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.sources.ci import CiSource
from servo_heartbeat.sources.dependency_updates import DependencyUpdateSource
from servo_heartbeat.sources.flaky import FlakySource
from servo_heartbeat.sources.issues import IssueSource
from servo_heartbeat.sources.listed import CommitSource, HealthSource
from servo_heartbeat.sources.oracle import OracleSource
from servo_heartbeat.sources.source import Candidate, FreeFix, Source, SourceContext
from servo_heartbeat.sources.stopgaps import StopgapSource
from servo_heartbeat.sources.watchers import WatcherSource
from servo_heartbeat.system.files import is_disk_full
from servo_heartbeat.system.secrets import Secrets

log = logging.getLogger(__name__)

_MAX_ERROR_CHARACTERS = 500
_BUG = "Heartbeat has a bug in this source. Please report it with the traceback in the log."

# They are read in this order. CI comes first, because it finds out which branch is the default.
SOURCES: dict[SourceKind, type[Source]] = {
    source.kind: source
    for source in (
        CiSource,
        IssueSource,
        DependencyUpdateSource,
        CommitSource,
        OracleSource,
        WatcherSource,
        HealthSource,
        FlakySource,
        StopgapSource,
    )
}


class Sources:
    """One instance of each source, for one beat."""

    def __init__(self, context: SourceContext) -> None:
        self.context = context
        self._by_kind = {kind: source(context) for kind, source in SOURCES.items()}

    def of(self, finding: Finding) -> Source:
        return self._by_kind[finding.source]

    def read(self) -> Iterator[SourceResult]:
        """Read each source into the inbox, and yield its result as soon as it is there."""
        log.info("Looking for findings")
        for source in self._by_kind.values():
            for result in self._read_one(source):
                self.context.inbox.update(_redacted(result, self.context.environment.secrets))
                yield result

    def check_base(self, base: BaseCommit) -> None:
        self.context.checked_base = base
        for source in self._by_kind.values():
            source.check_base(base)

    def record_runs(self, base: BaseCommit) -> None:
        for source in self._by_kind.values():
            source.record_runs(base)

    def last_resorts(self, base: BaseCommit) -> Iterator[FreeFix]:
        for source in self._by_kind.values():
            yield from source.last_resorts(base)

    def plan(self, findings: Iterable[Finding], *, is_base_red: bool | None) -> list[Candidate]:
        """Return the candidates in the order in which to attempt them.

        If the base is red, only candidates that fix it are returned, because no other patch can be proven
        until the oracle is green. If that is not known, the base is red if a finding says so.
        """
        queued = queue(findings)
        candidates = [candidate for source in self._by_kind.values() for candidate in source.group(queued)]
        for_red_base = [candidate for candidate in candidates if self.of(candidate.lead).fixes_red_base]
        if is_base_red or (is_base_red is None and for_red_base):
            return for_red_base
        position = {finding.finding_id: index for index, finding in enumerate(queued)}
        return sorted(candidates, key=lambda candidate: position[candidate.lead.finding_id])

    def _read_one(self, source: Source) -> Iterator[SourceResult]:
        """Yield a source's results. If it has a bug, report it as skipped, so that the beat continues."""
        try:
            yield from source.read()
        except Exception as error:
            if isinstance(error, Refusal) or is_disk_full(str(error)):
                raise
            log.exception("Unexpected error in the %s source", source.kind)
            problem = self.context.environment.secrets.redact(f"{type(error).__name__}: {error}")
            cause = f"{_BUG} {one_line(problem, _MAX_ERROR_CHARACTERS)}"
            yield SourceResult(source.kind, health=SourceHealth.SKIPPED, cause=cause)


def _redacted(result: SourceResult, secrets: Secrets) -> SourceResult:
    """Remove secrets now, because a view that later cuts or wraps a title could leave half of one."""
    observations = (
        replace(
            observation,
            title=secrets.redact(observation.title),
            detail=secrets.redact(observation.detail),
            diagnosis=observation.diagnosis and redacted(observation.diagnosis, secrets),
        )
        for observation in result.observations
    )
    return replace(result, observations=tuple(observations))
