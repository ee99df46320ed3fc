"""One attempt at one candidate. It is recorded before it starts, and again however it ends."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import ClassVar

from msgspec.structs import replace

from servo_heartbeat.dispatch.context import DispatchContext
from servo_heartbeat.dispatch.saved_patches import SavedPatch, outcome_for, save_patch, unfinished_outcome
from servo_heartbeat.errors import Refusal
from servo_heartbeat.findings import Finding, Outcome, Status
from servo_heartbeat.inbox.folder import TRIAGE, attempt_name, transcript_name
from servo_heartbeat.inbox.lifecycle import record_attempt
from servo_heartbeat.proof.excuses import apply_excuses
from servo_heartbeat.proof.rules.stray import stray_files
from servo_heartbeat.proof.verifier import NOTHING_CHANGED, TOO_LARGE, BaseCommit, Verification
from servo_heartbeat.render.escape import one_line, plain, shorten
from servo_heartbeat.report import AttemptRecord, Ending, Limit, OracleStatus
from servo_heartbeat.sources.red_base import covered_by
from servo_heartbeat.sources.source import Candidate
from servo_heartbeat.system.clock import now, timestamp
from servo_heartbeat.system.files import is_disk_full
from servo_heartbeat.system.git import Patch
from servo_heartbeat.system.process import ToolError
from servo_heartbeat.system.signals import DeadlineReached, Interrupted
from servo_heartbeat.workspace.changes import ChangesTooLarge, Snapshot
from servo_heartbeat.workspace.workspace import Workspace

log = logging.getLogger(__name__)

_MAX_TRANSCRIPT_CHARACTERS = 200_000
_MAX_EXPLANATION_CHARACTERS = 1500
_MAX_STRAY_FILES_LISTED = 100
_NOT_VERIFIED = Verification(Ending.INTERRUPTED, "The patch was not verified.")
_WHY_IT_STOPPED = {
    Ending.STALLED: "Two rounds in a row changed nothing.",
    Ending.TIMED_OUT: "The agent ran out of time; `agent.timeout` sets the limit.",
    Ending.BUDGET_EXHAUSTED: "The money ran out.",
    Ending.INTERRUPTED: "The beat ended before the attempt did.",
    Ending.ENVIRONMENT_FAULT: "The agent or its provider failed.",
}
_LEFT_OVER = "The patch fixes other findings of this rule, but not this one."


class Attempt(ABC):
    """An attempt in progress. A subclass does the work, and keeps these attributes up to date as it goes."""

    is_free: ClassVar[bool]  # A free attempt is not counted, and leaves the finding open if it fails.
    is_counted: ClassVar[bool] = True  # whether it uses one of the finding's paid attempts, if it is not free
    may_be_reviewed: ClassVar[bool] = True  # whether an `unprovable` patch is left for a person

    def __init__(self, worker: str, candidate: Candidate, base: BaseCommit, context: DispatchContext) -> None:
        self.worker, self.candidate, self.base, self.context = worker, candidate, base, context
        self.source = context.sources.of(candidate.lead)
        self.rounds = 0
        self.patch: Patch = ()
        self.stray_files: tuple[str, ...] = ()  # left out of the patch
        self.verification = NOTHING_CHANGED
        self.summary = ""  # the end of what the agent said
        self.agent_title = ""  # from the agent's result
        self.transcript: list[str] = []
        self.untried: set[str] = set()  # the ids of findings that a free fix had no time for
        self.halted_by: Limit | None = None
        self.refusal: Refusal | None = None  # ends the beat once the attempt is recorded

    @property
    @abstractmethod
    def cost(self) -> Decimal: ...

    @abstractmethod
    def work(self) -> Ending:
        """Change the code in a workspace, call `verify_changes`, and return how the attempt ended."""

    def with_details(self, record: AttemptRecord) -> AttemptRecord:
        """Return the record with what only this kind of attempt knows."""
        return record

    def explain(self, ending: Ending) -> str:
        """Return why the attempt ended in this way, for a person."""
        if self._needs_review(ending):
            return self.verification.explanation_for_reviewer
        why_it_stopped = _WHY_IT_STOPPED.get(ending, "")
        if ending is Ending.STALLED and self.verification == NOTHING_CHANGED:
            return why_it_stopped
        return f"{why_it_stopped} {self.verification.explanation}"

    def run(self) -> None:
        """Do the work, save its patch, and record the result in the inbox."""
        lead = self.candidate.lead
        log.info("Working on %s: %s", lead.finding_id, self.source.attempt_title(self.candidate))
        started = self._record_start()
        if network := self.base.workspaces.network:
            network.recently_blocked.clear()
        covered, ending, saved = self.candidate, Ending.INTERRUPTED, SavedPatch()
        try:
            result = self.work()
            if self._has_result(result):
                covered = self.candidate.without(self.verification.left_over)
            if self.patch or self._status(result) is not Status.OPEN:
                patch = () if self.verification.ending is Ending.REJECTED else self.patch
                saved = self._save_patch(covered.lead, patch, result)
            ending = result  # only now, so that a patch which was not saved is never reported as proven
        except (Exception, Interrupted) as error:
            if is_disk_full(str(error)):
                self.base.workspaces.free_space()
            if self.patch and self.base.verifier.may_keep(self.patch):
                saved = self._save_patch(covered.lead, self.patch, ending)
            raise
        finally:
            self._record_end(covered, self._to_record(covered, ending, saved), started)
        if self.refusal:
            raise self.refusal

    def verify_changes(self, start: Snapshot) -> bool:
        """Have the candidate's source verify the changes since `start`. Return whether they were new."""
        earlier = self.verification
        try:
            patch = self.without_stray_files(start.changes())
        except ChangesTooLarge:
            self.patch, self.stray_files, self.verification = (), (), TOO_LARGE
        else:
            if patch != self.patch or not patch:
                self.verify_patch(patch)
        is_new = self.verification is not earlier
        outputs = (self.verification.verdict.output, self.verification.job_output) if is_new else ()
        output = "\n".join(filter(None, outputs))
        self.transcript.append(f"=== Round {self.rounds}: {self.verification.explanation}\n{output}")
        return is_new

    def verify_patch(self, patch: Patch) -> Verification:
        """Make this the attempt's patch, and verify it."""
        self.patch, self.verification = patch, _NOT_VERIFIED  # in case a signal or an error comes now
        self.verification = self._verify(patch)
        return self.verification

    def _verify(self, patch: Patch) -> Verification:
        return self.source.verify(self.candidate, patch, self.base)

    def _save_patch(self, lead: Finding, patch: Patch, ending: Ending) -> SavedPatch:
        return save_patch(lead, patch, ending, self.base, self.context)

    def without_stray_files(self, changes: Patch) -> Patch:
        """Return the changes without scratch scripts, logs and the like, and note which those were."""
        problem = self.source.problem(self.candidate)
        stray = set(stray_files(changes, self.base.verifier.rule_context(self.base.verdict, problem)))
        listed = sorted(stray)[:_MAX_STRAY_FILES_LISTED]
        self.stray_files = tuple(one_line(self.context.environment.secrets.redact(path)) for path in listed)
        return tuple(change for change in changes if change.path not in stray)

    def _needs_review(self, ending: Ending) -> bool:
        """Return whether the attempt leaves a patch for a person to judge."""
        is_reviewable = ending is Ending.UNPROVABLE and self.verification.is_open_to_review
        return is_reviewable and self.may_be_reviewed and not self._was_flake()

    def _was_flake(self) -> bool:
        """Return whether the failure has turned out to be a flake, so that nothing is left to fix."""
        return not self.source.reproduction(self.candidate.lead, self.base).is_reproduced

    @contextmanager
    def watch_changes(self, workspace: Workspace) -> Iterator[Snapshot]:
        """Yield a snapshot of the workspace. After an error or the deadline, its changes become the patch.

        Other signals leave no time to read the changes.
        """
        workspaces = self.base.workspaces
        start = Snapshot(workspace.checkout, workspaces.patch_store)
        try:
            yield start
        except (Exception, DeadlineReached) as error:
            if not isinstance(error, DeadlineReached):
                workspaces.free_space()  # The disk may be full.
            with suppress(ChangesTooLarge, OSError, ToolError):
                if (patch := self.without_stray_files(start.changes())) and patch != self.patch:
                    self.patch, self.verification = patch, _NOT_VERIFIED
            raise

    def _has_result(self, ending: Ending) -> bool:
        """Return whether the attempt leaves a patch that is proven, or that a person can review."""
        return ending is Ending.PROVEN or self._needs_review(ending)

    def _status(self, ending: Ending) -> Status:
        return ending.status if self._has_result(ending) or not self.is_free else Status.OPEN

    def _record_start(self) -> Outcome:
        """Save a paid attempt as interrupted, in case of a kill. The next beat then adds its cost."""
        inbox, lead = self.context.inbox, self.candidate.lead
        unfinished = unfinished_outcome(lead)
        outcome = Outcome(
            run_id=self.context.run_id,
            oracle_status=OracleStatus.UNKNOWN,
            oracle_composite=None,
            cost_usd=None,
            dispatched_at=timestamp(now()),
            reason=Ending.INTERRUPTED,
            base_commit=self.base.commit,
            start_commit=lead.evidence.start_commit,
            patch=unfinished.patch if unfinished and not unfinished.lead else None,  # It outlasts a kill.
            cut_short=True,
            covers=() if self.base.is_green else covered_by(lead, inbox.findings.values()),
        )
        if not self.is_free:
            self._save_start(outcome)
        return outcome

    def _save_start(self, outcome: Outcome) -> None:
        inbox, lead = self.context.inbox, self.candidate.lead
        for finding in self.candidate.findings:
            inbox.put(record_attempt(finding, Status.OPEN, outcome_for(finding, outcome, lead)))
        inbox.save_changes()

    def _record_end(self, covered: Candidate, record: AttemptRecord, started: Outcome) -> None:
        """Update the findings and save the record. `covered` holds the findings that the record is about."""
        inbox, progress = self.context.inbox, self.context.progress
        progress.halted_by = self.halted_by or progress.halted_by
        had_no_effect = record.status is Status.OPEN and not record.cost_usd and not record.patch
        # An interruption is recorded, unless that would replace the record of a patch to continue from.
        is_discarded = had_no_effect and (record.reason is not Ending.INTERRUPTED or bool(started.patch))
        is_free_fault = record.reason is Ending.ENVIRONMENT_FAULT and not record.cost_usd
        outcome = self._to_outcome(record, started)
        left_over = replace(
            started,
            cost_usd=record.cost_usd,
            reason=Ending.BELOW_THRESHOLD,
            explanation=_LEFT_OVER,
            patch=None,
            cut_short=False,
        )
        covered_ids = {finding.finding_id for finding in covered.findings}
        for finding in self.candidate.findings:
            if is_discarded or is_free_fault:
                inbox.put(finding)  # as it was before the attempt
            elif finding.finding_id in covered_ids:
                own_outcome = outcome_for(finding, outcome, covered.lead)
                is_forgiven = self.is_free or not self.is_counted
                inbox.put(record_attempt(finding, record.status, own_outcome, free=is_forgiven))
            elif not self.is_free:
                inbox.put(record_attempt(finding, Status.OPEN, left_over))
        if not is_discarded:
            self._save(self.with_details(replace(record, status=inbox.findings[record.finding_id].status)))
        inbox.save_changes()

    def _save(self, record: AttemptRecord) -> None:
        """Save the record and the transcript. They replace those of any earlier attempt at the finding."""
        self.context.inbox.folder.save(attempt_name(record.finding_id), record)
        self._report(record)

    def _report(self, record: AttemptRecord) -> None:
        """Put the record in the beat's report, and save the transcript."""
        folder, progress = self.context.inbox.folder, self.context.progress
        others = (attempt for attempt in progress.attempts if attempt.finding_id != record.finding_id)
        progress.attempts = [*others, record]
        transcript = shorten(plain("\n".join(self.transcript)), _MAX_TRANSCRIPT_CHARACTERS)
        folder.write(transcript_name(record.finding_id), transcript.encode())

    def _to_record(self, covered: Candidate, ending: Ending, saved: SavedPatch) -> AttemptRecord:
        lead, verification = covered.lead, self.verification
        excuses = self.source.excuses(covered, self.base)
        before = apply_excuses(self.base.assessment.verdict, excuses).status
        network = self.base.workspaces.network
        blocked = tuple(network.recently_blocked) if network else ()
        return AttemptRecord(
            finding_id=lead.finding_id,
            status=self._status(ending),
            reason=ending,
            cost_usd=self.cost,
            patch=saved.patch,
            worktree=saved.worktree,
            branch=saved.branch,
            source=lead.source,
            title=self.source.attempt_title(covered),
            explanation=one_line(self.explain(ending), _MAX_EXPLANATION_CHARACTERS),
            base_commit=self.base.commit,
            agent=self.worker,
            rounds=self.rounds,
            oracle_before=before,
            oracle_after=verification.verdict.status if self.patch else before,
            tests_added=tuple(map(one_line, verification.review.tests_added)),
            excused=tuple(map(one_line, excuses.names)),
            needs_review=self._needs_review(ending),
            warnings=verification.review.warnings,
            changed_expectations=verification.review.changed_expectations,
            stray_files=self.stray_files,
            blocked_hosts=blocked,
            allow_line=network.line_allowing(blocked) if network and blocked else None,
            findings=len(covered.findings),
            summary=plain(self.summary),
            agent_title=one_line(self.agent_title) or None,
            transcript=f"{TRIAGE}/{transcript_name(lead.finding_id)}",
        )

    def _to_outcome(self, record: AttemptRecord, started: Outcome) -> Outcome:
        # servo reads a green status as a pass, so a green oracle that proves nothing is stored as red.
        if record.status is Status.PASSED:
            oracle_status = OracleStatus.GREEN
        else:
            oracle_status = OracleStatus.UNKNOWN if record.reason is Ending.INTERRUPTED else OracleStatus.RED
        return replace(
            started,
            oracle_status=oracle_status,
            oracle_composite=self.verification.verdict.composite,
            cost_usd=record.cost_usd,
            reason=record.reason,
            explanation=record.explanation,
            patch=record.patch,
            cut_short=record.reason.status is Status.OPEN,
        )
