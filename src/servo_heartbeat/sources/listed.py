"""The sources that are only listed: recent commits, and alerts about heartbeat's own health."""

from collections.abc import Iterator

from servo_heartbeat.findings import Evidence, Observation, SourceHealth, SourceKind, SourceResult, digest
from servo_heartbeat.sources.source import ListedSource
from servo_heartbeat.system.git import Git
from servo_heartbeat.system.process import ToolError

_RECENT_COMMITS = 20
_MAX_TITLE = 256


class CommitSource(ListedSource):
    """Recent commits, as context for a person."""

    kind = SourceKind.COMMIT
    label = "Commits"

    def read(self) -> Iterator[SourceResult]:
        git = Git(self.context.inbox.folder.target)
        try:
            log = git.run("log", f"-{_RECENT_COMMITS}", "-z", "--no-show-signature", "--format=%H %s")
        except ToolError as error:
            cause = str(error).removeprefix("fatal: ")
            yield SourceResult(self.kind, health=SourceHealth.SKIPPED, cause=cause)
            return
        entries = (entry.partition(" ") for entry in log.decode(errors="replace").split("\0") if entry)
        yield SourceResult(self.kind, tuple(_commit(sha, subject) for sha, _, subject in entries))


class HealthSource(ListedSource):
    """Alerts about heartbeat itself. The code that meets a problem puts its alert in the inbox."""

    kind = SourceKind.HEALTH
    label = "Health"

    def read(self) -> Iterator[SourceResult]:
        return iter(())


def _commit(sha: str, subject: str) -> Observation:
    return Observation(
        finding_id=digest("commit", sha),
        title=subject[:_MAX_TITLE],
        detail=f"commit {sha[:12]}",
        evidence=Evidence(commit_sha=sha),
        actionable=False,
        actionable_reason="commit_context_only",
    )
