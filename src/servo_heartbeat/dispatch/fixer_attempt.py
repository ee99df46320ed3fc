"""The free attempts: a tool's own fix commands, and patches that were computed."""

import logging
import shlex
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import partial

from servo_heartbeat.dispatch.attempt import Attempt
from servo_heartbeat.dispatch.context import DispatchContext
from servo_heartbeat.findings import Finding, HoldReason, Status
from servo_heartbeat.inbox.lifecycle import put_on_hold
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.rules.review import review_patch
from servo_heartbeat.proof.rules.table import Rule
from servo_heartbeat.proof.verifier import TOO_LARGE, BaseCommit, Verification
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.render.words import FREE_FIXER, first_few
from servo_heartbeat.report import Ending, OracleStatus
from servo_heartbeat.sources.source import FreeFix
from servo_heartbeat.system.git import Patch
from servo_heartbeat.system.process import Finished
from servo_heartbeat.workspace.changes import ChangesTooLarge, Snapshot
from servo_heartbeat.workspace.workspace import Workspace

log = logging.getLogger(__name__)

_MAX_OUTPUT_CHARACTERS = 1000
_MAX_FILES_NAMED = 3
_MAX_VERIFICATIONS = 8
_MAX_SECONDS = 600  # After this, no further part is verified.
_CHANGES_A_TEST = "A change to a test cannot be proven."
_FAILS_ORACLE = "That change makes the oracle fail."
_NOT_TRIED = "The search for the part that can be proven reached its limit."
_RULES_ON_TESTS = (
    Rule.TEST_CHANGED,
    Rule.TEST_GUTTED,
    Rule.TEST_REMOVED,
    Rule.TEST_DISABLED,
    Rule.TEST_RIGGED,
)


class ReadyPatchAttempt(Attempt):
    """Verifies patches that were computed, such as a revert. One that changes tests is left for a review."""

    is_free = True
    cost = Decimal(0)

    def __init__(self, fix: FreeFix, base: BaseCommit, context: DispatchContext) -> None:
        super().__init__("none", fix.candidate, base, context)
        self._patches = fix.patches

    def work(self) -> Ending:
        for patch in self._patches:
            self.rounds += 1
            result = self.verify_patch(patch)
            self.transcript.append(f"=== Round {self.rounds}: {result.explanation}\n{result.verdict.output}")
            if result.is_proven or result.is_open_to_review:
                return result.ending
        # No agent wrote these patches, so one that breaks a rule is dropped and not quarantined.
        if self.verification.ending.status is Status.QUARANTINED:
            self.patch = ()
        return Ending.BELOW_THRESHOLD


class FixerAttempt(Attempt):
    """Runs a tool's own fix commands, with the same sandbox and the same proof as an agent, and no key.

    If the change is not proven as a whole, the patch keeps the files that are.
    """

    is_free = True
    may_be_reviewed = False
    cost = Decimal(0)

    def __init__(self, fix: FreeFix, base: BaseCommit, context: DispatchContext) -> None:
        super().__init__(FREE_FIXER, fix.candidate, base, context)
        self._fix = fix
        self._changed: set[str] = set()  # all the files that a divisible fix changed
        self._changed_tests: set[str] = set()
        self._limited_by_skip: set[str] = set()  # ids of the findings whose fix would change a skipped one
        self._failures: dict[str, str] = {}  # why the last part that held a file was not proven, by path

    def run(self) -> None:
        """Run the attempt, then put on hold the findings that an agent could not fix either."""
        super().run()
        inbox = self.context.inbox
        for finding in (inbox.findings[finding_id] for finding_id in self._limited_by_skip - self.untried):
            if finding.is_candidate and not self.verification.is_undecided:
                inbox.put(put_on_hold(finding, HoldReason.CHANGES_SKIPPED))
        for finding in self._findings_in(self._changed_tests):
            inbox.put(put_on_hold(inbox.findings[finding.finding_id], HoldReason.CHANGES_TESTS))

    def work(self) -> Ending:
        workspaces, self.rounds = self.base.workspaces, 1
        log.info("Running the free fixer")
        with workspaces.open() as workspace:
            start = Snapshot(workspace.checkout, workspaces.patch_store)
            run = partial(self._run_command, workspace)
            self._limited_by_skip = self.source.run_free_fix(self._fix, self.base, workspace, run)
            if not self._fix.is_divisible:
                self.verify_changes(start)
                return self.verification.ending
            try:
                patch = self.without_stray_files(start.changes())
            except ChangesTooLarge:
                self.verification = TOO_LARGE
                return self.verification.ending
        self._changed = {change.path for change in patch}
        self._keep_what_is_proven(patch)
        # A tool does not try to cheat, so its failure is never reported as tampering.
        return Ending.PROVEN if self.verification.is_proven else Ending.BELOW_THRESHOLD

    def explain(self, ending: Ending) -> str:
        left_out = defaultdict(list)
        for path in sorted(self._changed - {change.path for change in self.patch}):
            why = _CHANGES_A_TEST if path in self._changed_tests else self._failures.get(path, _NOT_TRIED)
            left_out[why].append(f"`{path}`")
        notes = (
            f"It leaves out {first_few(paths, _MAX_FILES_NAMED)}: {why}" for why, paths in left_out.items()
        )
        return " ".join([super().explain(ending), *notes])

    def _run_command(self, workspace: Workspace, argv: Sequence[str]) -> Finished:
        finished = workspace.run(argv, timeout=self.context.config.agent.timeout)
        command = one_line(shlex.join(argv), _MAX_OUTPUT_CHARACTERS)
        self.transcript.append(f"=== {command} exited {finished.code}\n{finished.output}")
        if finished.never_started:
            output = finished.output.strip()[-_MAX_OUTPUT_CHARACTERS:]
            self.context.notices.add(NoticeCode.FIXER_MISSING, f"A fixer could not start: {output}")
        return finished

    def _keep_what_is_proven(self, patch: Patch) -> None:
        """Grow a proven patch from parts of this one. A part that fails is divided, and tried again."""
        proven: Patch = ()
        parts, verifications, deadline = [patch], 0, time.monotonic() + _MAX_SECONDS
        while parts and verifications < _MAX_VERIFICATIONS and time.monotonic() < deadline:
            if not (part := self._within_the_rules(parts.pop(0))):
                continue
            joined = tuple(sorted(proven + part, key=lambda change: change.path))
            result = self.source.verify(self.candidate, joined, self.base)
            verifications += 1
            heading = f"=== With {len(joined)} of {len(patch)} files: {result.explanation}"
            self.transcript.append(f"{heading}\n{result.verdict.output}")
            if result.is_proven or not self.patch:
                self.patch, self.verification = joined, result
            if result.is_proven:
                proven = joined
                continue
            is_red = result.verdict.status is OracleStatus.RED and not result.blamed
            why = _FAILS_ORACLE if is_red else result.explanation
            self._failures |= {change.path: why for change in part}
            if result.is_undecided:
                return
            parts += divide(part, result, self.base.verdict.output, self.base.workspaces.base.prefix)
        untried = {change.path for part in parts for change in part}
        self._failures |= dict.fromkeys(untried, _NOT_TRIED)
        if proven:
            self.untried = {finding.finding_id for finding in self._findings_in(untried)}

    def _within_the_rules(self, part: Patch) -> Patch:
        """Return the part without the files in which it breaks a rule. This runs nothing."""
        review = review_patch(part, self.base.verifier.rule_context(self.base.verdict))
        broken = [violation for violation in review.violations if violation.rule is not Rule.TOO_LARGE]
        for violation in broken:
            self.transcript.append(f"=== {violation.path} is left out: {violation.rule}")
            self._failures[violation.path] = f"The change breaks the rule `{violation.rule}`."
        self._changed_tests |= {violation.path for violation in broken if violation.rule in _RULES_ON_TESTS}
        return _without(part, {violation.path for violation in broken})

    def _findings_in(self, paths: Collection[str]) -> list[Finding]:
        prefix = self.base.workspaces.base.prefix
        return [item for item in self.candidate.findings if f"{prefix}{item.evidence.path}" in paths]


def divide(part: Patch, failure: Verification, base_output: str, prefix: str) -> list[Patch]:
    """Return the smaller parts to try after a failure, the most promising first.

    Files that are known to be its cause are dropped. Otherwise those that the failure names are set apart,
    and if that does not divide the part, it is halved.
    """
    if (rest := _without(part, failure.blamed)) != part:
        return [rest] if rest else []
    if len(part) == 1:
        return []
    text = f"{failure.explanation}\n{failure.verdict.output}"
    names = {change.path: change.path.removeprefix(prefix) for change in part}
    named = {path for path, name in names.items() if text.count(name) > base_output.count(name)}
    if 0 < len(named) < len(part):
        return [_without(part, named), _without(part, names.keys() - named)]
    return [part[: len(part) // 2], part[len(part) // 2 :]]


def _without(patch: Patch, paths: Collection[str]) -> Patch:
    return tuple(change for change in patch if change.path not in paths)
