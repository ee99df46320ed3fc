"""Watchers as a source: a scanner's findings, grouped by rule and proven by scanning again."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from servo_heartbeat.config.settings import settings_text
from servo_heartbeat.findings import (
    Finding,
    HoldReason,
    SourceHealth,
    SourceKind,
    SourceResult,
    Status,
    digest,
)
from servo_heartbeat.inbox.lifecycle import put_on_hold
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.rescan import Rescan, rescan
from servo_heartbeat.proof.rules.base import is_test_path
from servo_heartbeat.proof.suppression import watcher_files
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.render.words import first_few, plural
from servo_heartbeat.report import Ending
from servo_heartbeat.skills.topic import Topic
from servo_heartbeat.sources.source import (
    AgentContext,
    Candidate,
    ContextBlock,
    FreeFix,
    NoAgent,
    RunCommand,
    Source,
    SourceContext,
)
from servo_heartbeat.sources.watcher_fix import WatcherFix
from servo_heartbeat.sources.watcher_run import BaseScanTarget, WatcherRun, describe_failures, watcher_alert
from servo_heartbeat.system.files import remove_tree
from servo_heartbeat.system.git import Patch
from servo_heartbeat.watchers.cursor import WATCHERS_FOLDER, Cycle
from servo_heartbeat.watchers.shell import ScanFailed
from servo_heartbeat.watchers.watcher import Watcher
from servo_heartbeat.workspace.patch_store import Entry
from servo_heartbeat.workspace.workspace import Workspace

_MAX_FINDINGS_IN_A_PROMPT = 50
_MAX_RULES_NAMED = 3
_MAX_ERROR_CHARACTERS = 1000


class WatcherSource(Source):
    kind = SourceKind.WATCHER
    label = "Watchers"
    reads_base = True
    task = """\
Fix the scanner's findings below. The project's check, ./oracle.sh, passes today.
Your patch is accepted only if a new scan no longer shows them and shows nothing new, nothing was silenced,
and ./oracle.sh still passes in a clean checkout that has the patch and nothing else."""

    def read(self) -> Iterator[SourceResult]:
        """Run a cycle of each watcher. Each saves its own findings, so the result only reports health."""
        context = self.context
        target = BaseScanTarget(lambda: context.workspaces)
        self._remove_unconfigured_watchers()
        runs = (
            WatcherRun(watcher, context.inbox, target, context.config)
            for watcher in context.watchers.values()
        )
        if cycles := [run.emit(run.scan(), context.run_id, {}) for run in runs]:
            yield _health_of(cycles)

    def group(self, queued: Sequence[Finding]) -> list[Candidate]:
        own = (finding for finding in queued if finding.source is self.kind)
        return [Candidate(group) for group in _by_rule(own)]

    def free_fix(
        self, candidate: Candidate, planned: Sequence[Candidate], base: BaseCommit
    ) -> FreeFix | None:
        watcher = _watcher_of(candidate.lead, self.context)
        if watcher is None:
            return None
        if watcher.settings.fix:
            # A `fix` from the config is not told a rule, so it runs once for all of the watcher's rules.
            findings = candidate.findings
            for other in planned:
                if other is not candidate and other.lead.evidence.watcher == watcher.name:
                    findings += other.findings
            candidate = Candidate(findings)
        if not (commands := fix_commands(candidate.findings, self.context)):
            return None
        fixer = self._fixer_digest(watcher, base)
        digests = {
            finding.finding_id: digest(finding.evidence_digest, fixer) for finding in candidate.findings
        }
        return FreeFix(candidate, commands, digests, is_divisible=True)

    def run_free_fix(self, fix: FreeFix, base: BaseCommit, workspace: Workspace, run: RunCommand) -> set[str]:
        watcher = self.context.watchers[fix.candidate.lead.evidence.watcher or ""]
        return WatcherFix(watcher, self.context.inbox, base, workspace, run).make(fix)

    def agent_context(self, candidate: Candidate) -> AgentContext | NoAgent:
        watcher = _watcher_of(candidate.lead, self.context)
        if watcher is None:
            return NoAgent.DENIED
        if not (findings := tuple(self._hold_those_in_tests(candidate))[:_MAX_FINDINGS_IN_A_PROMPT]):
            return NoAgent.DENIED
        listing = ContextBlock("The findings", "\n".join(map(_describe, findings)))
        return AgentContext(Candidate(findings), [listing], _topic(findings, watcher), watcher.guidance)

    def verify(self, candidate: Candidate, patch: Patch, base: BaseCommit) -> Verification:
        """Accept a patch that keeps the oracle green, if a new scan shows findings gone and none new."""
        verification = base.verifier.verify(patch, base.verdict, needs_new_tests=False)
        # A patch that is left to a review may become a draft, so it too must fix what the scanner found.
        if not (verification.is_proven or verification.is_open_to_review):
            return verification
        rescans = rescan_findings(candidate.findings, patch, base, self.context)
        if failure := next((result.failure for result in rescans if result.failure), None):
            # An environment fault would leave the finding open, to be paid for again on every beat.
            is_undecided = failure.ending is Ending.ENVIRONMENT_FAULT
            ending = Ending.UNPROVABLE if is_undecided else failure.ending
            blamed = frozenset(path for result in rescans for path in result.blamed)
            return replace(
                verification, ending=ending, explanation=failure.why, is_undecided=is_undecided, blamed=blamed
            )
        if not any(result.fixed for result in rescans):
            explanation = "The watcher is no longer in the config, so no scanner can check the patch."
            return replace(verification, ending=Ending.UNPROVABLE, explanation=explanation)
        return with_rescans(verification, candidate.findings, rescans)

    @classmethod
    def commit_subject(cls, lead: Finding) -> str:
        return f"Fix what the {lead.evidence.watcher} watcher found"

    @classmethod
    def attempt_title(cls, candidate: Candidate) -> str:
        findings = candidate.findings
        if len(findings) == 1:
            return candidate.lead.title
        rules = first_few(sorted({finding.evidence.rule or "" for finding in findings}), _MAX_RULES_NAMED)
        paths = {finding.evidence.path or "the project" for finding in findings}
        place = plural(len(paths), "file") if len(paths) > 1 else min(paths)
        return f"{candidate.lead.evidence.watcher} {rules}: {len(findings):,} findings in {place}"

    @classmethod
    def pull_title(cls, lead: Finding, count: int) -> str:
        if count == 1:
            return super().pull_title(lead, count)
        return f"Fix {count:,} findings of {lead.evidence.watcher} {lead.evidence.rule}"

    def _hold_those_in_tests(self, candidate: Candidate) -> Iterator[Finding]:
        """Yield the findings that an agent may be paid for. Its change to a test could not be proven."""
        base = self.context.checked_base
        rules = base.verifier.rule_context(base.verdict)
        for finding in candidate.findings:
            if (path := finding.evidence.path) and is_test_path(rules.prefix + path, rules):
                self.context.inbox.put(put_on_hold(finding, HoldReason.CHANGES_TESTS))
            elif finding.actionable:
                yield finding

    def _remove_unconfigured_watchers(self) -> None:
        """Resolve the findings and remove the folder of each watcher that has left the config."""
        inbox, names = self.context.inbox, self.context.watchers.keys()
        watched = (finding for finding in inbox.findings.values() if finding.evidence.watcher)
        orphans = [finding for finding in watched if finding.evidence.watcher not in names]
        for source in {finding.source for finding in orphans}:
            inbox.update(SourceResult(source, scope=frozenset(finding.finding_id for finding in orphans)))
        state = inbox.folder.path / WATCHERS_FOLDER
        for folder in () if state.is_symlink() else state.glob("*"):
            if folder.name not in names:
                remove_tree(folder)

    def _fixer_digest(self, watcher: Watcher, base: BaseCommit) -> str:
        """Return a digest of all that the fixer depends on: its settings, `setup`, and its scripts."""
        workspaces = base.workspaces
        paths = (workspaces.base.prefix + path for path in sorted(watcher_files(watcher)))
        scripts = (workspaces.patch_store.entries.get(path) for path in paths)
        texts = (script and _script_text(script) for script in scripts)
        config = self.context.config
        return digest(settings_text(watcher.settings), config.setup, *texts, *config.network_in_digest)


def fix_commands(findings: Iterable[Finding], context: SourceContext) -> list[tuple[str, ...]]:
    """Return the free fixers' commands for these watcher findings, without duplicates."""
    commands = []
    for group in _by_rule(findings):
        if watcher := _watcher_of(group[0], context):
            try:
                commands.append(watcher.fix_argv(group))
            except ScanFailed as error:
                _report_broken_fixer(watcher, error, context)
    return list(dict.fromkeys(filter(None, commands)))


def rescan_findings(
    findings: Sequence[Finding], patch: Patch, base: BaseCommit, context: SourceContext
) -> list[Rescan]:
    """Scan the patched checkout with each configured watcher that reported one of the findings."""
    return [
        rescan(watcher, own, patch, base.workspaces, context.inbox.folder)
        for name, watcher in context.watchers.items()
        if (own := [finding for finding in findings if finding.evidence.watcher == name])
    ]


def with_rescans(
    verification: Verification, findings: Iterable[Finding], rescans: Iterable[Rescan]
) -> Verification:
    """Add to a proof which of the findings are gone, and which are left over."""
    fixed = {finding_id for result in rescans for finding_id in result.fixed}
    gone = f"A re-scan shows {plural(len(fixed), 'finding')} gone, and nothing new." if fixed else ""
    return replace(
        verification,
        explanation=f"{verification.explanation} {gone}".rstrip(),
        left_over=frozenset(finding.finding_id for finding in findings) - fixed,
    )


def _watcher_of(finding: Finding, context: SourceContext) -> Watcher | None:
    """Return the finding's watcher, or None if it has left the config."""
    return context.watchers.get(finding.evidence.watcher or "")


def _by_rule(findings: Iterable[Finding]) -> list[tuple[Finding, ...]]:
    groups: dict[tuple[str | None, str | None], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.evidence.watcher, finding.evidence.rule), []).append(finding)
    return [tuple(group) for group in groups.values()]


def _script_text(script: Entry) -> str:
    """Return the text that stands for a script in a stored digest. It must not change."""
    return f"Entry(mode=<Mode.{script.mode.name}: '{script.mode}'>, object_id='{script.object_id}')"


def _health_of(cycles: Sequence[Cycle]) -> SourceResult:
    failed = [cycle for cycle in cycles if cycle.scan_failures]
    if not failed:
        return SourceResult(SourceKind.WATCHER, scope=frozenset())
    none_could_scan = sum(cycle.scan_failures[0].path is None for cycle in failed) == len(cycles)
    return SourceResult(
        SourceKind.WATCHER,
        health=SourceHealth.SKIPPED if none_could_scan else SourceHealth.PARTIAL,
        cause=" ".join(f"{cycle.watcher}: {describe_failures(cycle.scan_failures[:1])}" for cycle in failed),
    )


def _report_broken_fixer(watcher: Watcher, error: ScanFailed, context: SourceContext) -> None:
    """Warn, and raise the watcher's alert unless one about its scan is open. Its next scan resolves it."""
    cause = one_line(context.environment.secrets.redact(str(error)), _MAX_ERROR_CHARACTERS)
    alert = watcher_alert(watcher.name, "cannot run its fixer", cause)
    context.notices.add(NoticeCode.FIXER_MISSING, f"{alert.title}. {cause}")
    existing = context.inbox.findings.get(alert.finding_id)
    if existing is None or existing.status is Status.RESOLVED:
        context.inbox.update(SourceResult(SourceKind.HEALTH, (alert,), scope=frozenset()))


def _topic(findings: Sequence[Finding], watcher: Watcher) -> Topic:
    """Return the topic of findings that share a rule."""
    lead = findings[0]
    return Topic(
        text=f"{lead.detail}\n{lead.evidence.fix_sketch or ''}",
        domain=lead.evidence.domain or "",
        rule=lead.evidence.rule or "",
        files=tuple(dict.fromkeys(filter(None, (finding.evidence.path for finding in findings)))),
        tools=(watcher.pack.program or watcher.name,),
    )


def _describe(finding: Finding) -> str:
    evidence = finding.evidence
    place = ":".join(str(part) for part in (evidence.path, evidence.line) if part)
    sketch = f"\n  A possible fix: {evidence.fix_sketch}" if evidence.fix_sketch else ""
    return f"{place} [{evidence.rule}] {finding.title}\n  {finding.detail}{sketch}".lstrip()
