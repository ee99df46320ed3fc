"""One cycle of one watcher: scan the base, update the inbox, and advance the watcher's cursor."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from servo_heartbeat.config.settings import Config, settings_text
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import (
    NOT_NEW,
    Evidence,
    Finding,
    Observation,
    SourceKind,
    SourceResult,
    digest,
    health_alert,
)
from servo_heartbeat.inbox.skipped_rules import apply_skipped_rules
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.oracle import oracle_text
from servo_heartbeat.proof.rules.base import RuleContext, is_test_path
from servo_heartbeat.proof.rules.protected_files import check_protected_files
from servo_heartbeat.proof.suppression import watcher_files
from servo_heartbeat.system.clock import now, timestamp
from servo_heartbeat.system.git import Blob, Change, FileMode, Git
from servo_heartbeat.system.json_output import to_json
from servo_heartbeat.system.process import ToolError
from servo_heartbeat.system.secrets import Secrets
from servo_heartbeat.watchers.cursor import (
    CYCLES_FILE,
    Advice,
    Cycle,
    ScanFailure,
    WatcherCursor,
    watcher_file,
)
from servo_heartbeat.watchers.matching import SignedHit
from servo_heartbeat.watchers.pack import Hit
from servo_heartbeat.watchers.scan_diff import NO_LONGER_SCANNED, GitTree, ScanDiff, scan_changes
from servo_heartbeat.watchers.shell import ScanFailed
from servo_heartbeat.watchers.watcher import Watcher
from servo_heartbeat.workspace.base import BaseNotFound
from servo_heartbeat.workspace.factory import WorkspaceFactory
from servo_heartbeat.workspace.setup_script import SetupFailed
from servo_heartbeat.workspace.workspace import Workspace

_MAX_TITLE = 160
_MAX_FAILURES_NAMED = 5
_MAX_FAILURES_KEPT = 50
_MAX_CYCLES_KEPT = 30
_MAX_SETUP_OUTPUT = 300


class BaseScanTarget:
    """Gives watchers the base commit and checkouts of it. Whatever prevents that is raised as ScanFailed."""

    def __init__(self, get_workspaces: Callable[[], WorkspaceFactory]) -> None:
        """`get_workspaces` may raise BaseNotFound. It is not called until a watcher needs the base."""
        self.get_workspaces = get_workspaces
        self._tree: GitTree | None = None
        self._failure: ScanFailed | None = None  # A setup that failed is not run again for the next watcher.

    def tree(self) -> GitTree:
        if self._tree is None:
            try:
                base = self.get_workspaces().base
            except BaseNotFound as error:
                raise ScanFailed(f"There is no commit to scan: {error}.") from error
            self._tree = GitTree(base.top, base.prefix, base.commit)
        return self._tree

    @contextmanager
    def checkout(self) -> Iterator[Workspace]:
        if self._failure:
            raise self._failure
        try:
            with self.get_workspaces().open() as workspace:
                yield workspace
        except (SetupFailed, ToolError, Refusal) as error:
            no_checkout = (Reason.SANDBOX_UNAVAILABLE, Reason.CHECKOUT_INCOMPLETE)
            if isinstance(error, Refusal) and error.reason not in no_checkout:
                raise
            self._failure = ScanFailed(f"No checkout could be prepared: {_describe_error(error)}")
            raise self._failure from error


class WatcherRun:
    """One watcher on one inbox. `scan` writes nothing, and `emit` stores what it found."""

    def __init__(self, watcher: Watcher, inbox: Inbox, target: BaseScanTarget, config: Config) -> None:
        self._watcher, self._inbox, self._target, self._config = watcher, inbox, target, config
        self._cursor = inbox.folder.load(watcher_file(watcher.name), WatcherCursor) or WatcherCursor()

    def scan(self) -> ScanDiff:
        watcher, config = self._watcher, self._config
        settings_digest = digest(
            settings_text(watcher.settings), config.setup, config.protect, *config.network_in_digest
        )
        findings = watcher_findings(watcher.name, self._inbox)
        return scan_changes(watcher, self._cursor, findings, self._target, settings_digest, now())

    def observations(self, diff: ScanDiff, finding_ids: Collection[str]) -> list[Observation]:
        """Return these findings as observations. One that no provable patch could fix is not actionable."""
        if not finding_ids:
            return []
        tracked = self._target.tree().files
        hits = {finding_id: diff.seen[finding_id] for finding_id in finding_ids}
        protected, tests = self._protected_and_test_files({signed.hit.path for signed in hits.values()})
        older = set(diff.cursor.older or ())

        def why_left_alone(finding_id: str, hit: Hit) -> str | None:
            if finding_id in older:
                return NOT_NEW
            if hit.path and hit.path not in tracked:
                return "not_in_repository"
            if hit.path in protected or (hit.path in tests and not self._watcher.may_fix_in_a_test(hit)):
                return "fix_is_in_the_judge"
            return "no_fix_released" if hit.awaits_release else None

        return [
            to_observation(finding_id, signed, self._watcher, why_left_alone(finding_id, signed.hit))
            for finding_id, signed in hits.items()
        ]

    def emit(self, diff: ScanDiff, run_id: str, advice: Mapping[str, Advice]) -> Cycle:
        """Update the inbox, the watcher's alert and its cursor, and return the record of this cycle."""
        name, inbox = self._watcher.name, self._inbox
        cursor = replace(diff.cursor, advice={**diff.cursor.advice, **advice})
        gone = frozenset(watcher_findings(name, inbox).keys() - cursor.signatures.keys())
        inbox.update(SourceResult(SourceKind.WATCHER, tuple(self.observations(diff, diff.seen)), scope=gone))
        self._apply_cursor(cursor, diff.unwatched)
        apply_skipped_rules(inbox, [*diff.new, *diff.reopened])
        alerts = (_scan_alert(name, diff.failures),) if diff.failures else ()
        inbox.update(SourceResult(SourceKind.HEALTH, alerts, scope=frozenset({_alert_id(name)})))
        inbox.save_changes()  # First, because a cursor that is ahead of the inbox would hide findings.
        if cursor != self._cursor:
            inbox.folder.write(watcher_file(name), to_json(cursor))
        return self._save_cycle(diff, run_id)

    def _protected_and_test_files(self, paths: set[str | None]) -> tuple[set[str], set[str]]:
        """Return which of these files no patch may change, and which are tests."""
        target, tree = self._inbox.folder.target, self._target.tree()
        prefix = self._target.get_workspaces().base.prefix
        oracle = oracle_text(target, Git(target), tree.commit, prefix)
        tracked = frozenset(prefix + path for path in tree.files)
        rules = RuleContext(self._config.protect, prefix, oracle, tracked, Secrets())
        files = tree.files.intersection(paths)
        any_file = Blob(FileMode.FILE, b"")
        patch = tuple(Change(prefix + path, any_file, any_file) for path in files)
        protected = {violation.path.removeprefix(prefix) for violation in check_protected_files(patch, rules)}
        tests = {path for path in files if is_test_path(prefix + path, rules)}
        return protected | watcher_files(self._watcher), tests

    def _apply_cursor(self, cursor: WatcherCursor, unwatched: Collection[str]) -> None:
        """Give each finding what only the cursor knows: its file's new name, and advice from `watch emit`."""
        for finding_id, finding in watcher_findings(self._watcher.name, self._inbox).items():
            signature = cursor.signatures.get(finding_id)
            if signature and signature.path != (finding.evidence.path or ""):
                finding = replace(finding, evidence=replace(finding.evidence, path=signature.path))
            if finding_id in unwatched:
                finding = replace(finding, actionable=False, actionable_reason=NO_LONGER_SCANNED)
            if advice := cursor.advice.get(finding_id):
                finding = _with_advice(finding, advice)
            self._inbox.put(finding)

    def _save_cycle(self, diff: ScanDiff, run_id: str) -> Cycle:
        folder, name = self._inbox.folder, self._watcher.name
        cycle = Cycle(
            run_id=run_id,
            watcher=name,
            at=timestamp(now()),
            head_commit=diff.head_commit,
            mode=diff.mode,
            files_scanned=diff.files_scanned,
            new=len(diff.new),
            closed=len(diff.closed),
            reopened=len(diff.reopened),
            open=len(diff.cursor.signatures),
            scan_failures=tuple(diff.failures[:_MAX_FAILURES_KEPT]),
        )
        earlier = folder.load(watcher_file(name, CYCLES_FILE), list[Cycle]) or []
        folder.save(watcher_file(name, CYCLES_FILE), [*earlier, cycle][-_MAX_CYCLES_KEPT:])
        return cycle


def watcher_findings(watcher: str, inbox: Inbox) -> dict[str, Finding]:
    return {
        finding_id: finding
        for finding_id, finding in inbox.findings.items()
        if finding.source is SourceKind.WATCHER and finding.evidence.watcher == watcher
    }


def to_observation(
    finding_id: str, signed: SignedHit, watcher: Watcher, why_unfixable: str | None
) -> Observation:
    hit = signed.hit
    place = f"{hit.path}:{hit.line}" if hit.path and hit.line else hit.path
    return Observation(
        finding_id=finding_id,
        title=f"{hit.rule}: {hit.message[:_MAX_TITLE]}" + (f" ({hit.path})" if hit.path else ""),
        detail=f"{place}: {hit.message}" if place else hit.message,
        evidence=Evidence(
            watcher=watcher.name,
            rule=hit.rule,
            path=hit.path,
            line=hit.line,
            url=hit.url,
            domain=watcher.domain,
            fix_sketch=hit.hint,
            fixable=hit.fixable,
        ),
        actionable=why_unfixable is None,
        actionable_reason=why_unfixable or "watcher_finding",
        priority=int(hit.severity),
        evidence_digest=signed.signature.content,
    )


def _alert_id(watcher: str) -> str:
    """Return the id of the watcher's one health alert."""
    return digest("health", NoticeCode.WATCHER_FAILED, watcher)


def watcher_alert(watcher: str, problem: str, detail: str) -> Observation:
    title = f"The watcher {watcher} {problem}"
    return health_alert(
        _alert_id(watcher), NoticeCode.WATCHER_FAILED, title, detail, Evidence(watcher=watcher)
    )


def describe_failures(failures: Sequence[ScanFailure]) -> str:
    """Return the first few failures as sentences."""
    named, others = failures[:_MAX_FAILURES_NAMED], len(failures) - _MAX_FAILURES_NAMED
    texts = (f"{failure.path}: {failure.message}" if failure.path else failure.message for failure in named)
    return " ".join(f"{text.rstrip('.')}." for text in texts) + (f" And {others} more." if others > 0 else "")


def _scan_alert(watcher: str, failures: Sequence[ScanFailure]) -> Observation:
    cause = describe_failures(failures)
    if failures[0].path is None:
        return watcher_alert(watcher, "cannot scan", f"{cause} No finding is closed until it can.")
    detail = f"{cause} No finding in those files is closed until it can."
    return watcher_alert(watcher, "cannot read every file", detail)


def _with_advice(finding: Finding, advice: Advice) -> Finding:
    evidence = finding.evidence
    return replace(
        finding,
        priority=finding.priority if advice.priority is None else advice.priority,
        evidence=replace(
            evidence, fix_sketch=advice.sketch or evidence.fix_sketch, domain=advice.domain or evidence.domain
        ),
    )


def _describe_error(error: SetupFailed | ToolError | Refusal) -> str:
    if isinstance(error, SetupFailed):
        return f"{error}. {error.output.strip()[-_MAX_SETUP_OUTPUT:]}".strip()
    return f"{error.what}. {error.recovery}" if isinstance(error, Refusal) else str(error)
