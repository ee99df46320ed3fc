"""Verifies saved patches again when the base moves, and reopens the findings of those that no longer work."""

import logging
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict, replace

from servo_heartbeat.dispatch.baseline import run_oracle_on_base
from servo_heartbeat.dispatch.context import DispatchContext
from servo_heartbeat.dispatch.saved_patches import outcome_for, save_patch
from servo_heartbeat.findings import MERGED, Finding, Outcome, Status
from servo_heartbeat.inbox.folder import attempt_name, patch_name
from servo_heartbeat.inbox.lifecycle import open_for_retry
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.report import AttemptRecord, Ending, OracleStatus
from servo_heartbeat.sources.source import Candidate
from servo_heartbeat.system.clock import now, timestamp
from servo_heartbeat.system.git import Patch
from servo_heartbeat.workspace.patch_files import (
    has_redacted_lines,
    is_merged,
    needs_repair,
    read_patch_file,
)

log = logging.getLogger(__name__)

_STALE = "stale"  # an outcome's reason, once its patch is no longer proven


class ReverifyQueue:
    """The proven patches whose base has changed or whose file needs repair. Verifying costs only time."""

    def __init__(self, base: BaseCommit, context: DispatchContext) -> None:
        due = (patch for patch in _proven_patches(base, context) if patch.needs_verifying())
        self._waiting = sorted(due, key=lambda patch: patch.waits_since)
        self._is_first_turn = True
        self.has_reopened_findings = False  # since the planning

    def verify_before_planning(self, chosen_id: str | None) -> None:
        """Verify the patches that decide what there is to attempt. `chosen_id` is from `--finding`."""
        urgent = [patch for patch in self._waiting if chosen_id in patch.finding_ids or not patch.can_wait()]
        for patch in urgent:
            self._verify(patch)

    def verify_next(self, count: int | None = None) -> None:
        """Verify this many patches, or all, starting with the one that has waited longest."""
        for patch in self._waiting[:count]:
            if self._is_first_turn:
                patch.move_to_back()  # now, so that one which is too slow for any beat blocks no other
            self._is_first_turn = False
            self._verify(patch)
            self.has_reopened_findings |= patch.has_open_finding()

    def _verify(self, patch: "_EarlierPatch") -> None:
        self._waiting.remove(patch)
        if patch.can_be_verified() and (start := patch.starting_point()):
            patch.verify(start)
            patch.move_to_back()


class _EarlierPatch:
    """A patch that an earlier beat proved, with the findings that it is for."""

    def __init__(
        self,
        saved_as: str,
        outcome: Outcome,
        candidate: Candidate,
        base: BaseCommit,
        context: DispatchContext,
    ) -> None:
        self._saved_as, self._outcome, self._candidate = saved_as, outcome, candidate
        self._base, self._context, self._folder = base, context, context.inbox.folder
        self._source = context.sources.of(candidate.lead)
        self.finding_ids = [finding.finding_id for finding in candidate.findings]

    @property
    def waits_since(self) -> str:
        return self._outcome.checked_at or self._outcome.dispatched_at or ""

    def can_wait(self) -> bool:
        """Return False if it no longer applies, or if an attempt might repeat it or replace its files."""
        owner = self._context.inbox.findings.get(self._saved_as)
        if self._source.fixes_red_base or (owner and owner.is_candidate):
            return False
        return bool(read_patch_file(self._base.workspaces.patch_store, self._read_file()))

    def has_open_finding(self) -> bool:
        return any(self._context.inbox.findings[finding_id].is_candidate for finding_id in self.finding_ids)

    def move_to_back(self) -> None:
        """Put the patch last in the next beat's queue, and save the inbox."""
        inbox, checked_at = self._context.inbox, timestamp(now())
        for finding in (inbox.findings[finding_id] for finding_id in self.finding_ids):
            if finding.status is Status.PASSED and finding.outcome:
                inbox.put(replace(finding, outcome=replace(finding.outcome, checked_at=checked_at)))
        inbox.save_changes()

    def needs_verifying(self) -> bool:
        """Return whether its base has moved, its finding was reopened, or its file needs repair."""
        base, outcome = self._base, self._outcome
        if not self._source.fixes_red_base and (outcome.reason == MERGED or not base.is_green):
            return False
        lead = self._candidate.lead
        has_moved = (outcome.base_commit, outcome.start_commit) != (base.commit, lead.evidence.start_commit)
        if has_moved or lead.status is Status.OPEN:
            return base.workspaces.base.supersedes(outcome.base_commit)
        diff = self._read_file()  # Asking for the store runs `setup`, which an idle beat should not.
        return has_redacted_lines(diff) and needs_repair(base.workspaces.patch_store, diff)

    def can_be_verified(self) -> bool:
        """Return False if the patch must wait for a later beat.

        It waits if the check that proved it cannot run on this base. It also waits if the base has excuses
        and the finding's text cannot be read, because a test that the text names must not be excused.
        """
        lead = self._candidate.lead
        if lead.status is Status.PASSED and not self._source.reproduction(lead, self._base).is_certain:
            return False
        return not self._base.assessment.excuses.names or self._source.read_problem(self._candidate)

    def starting_point(self) -> BaseCommit | None:
        return self._source.starting_point(self._candidate, self._base)

    def verify(self, start: BaseCommit) -> None:
        """Save the patch again for this base, mark it as merged, leave it for later, or discard it."""
        log.info("Verifying the patch for %s again", self._saved_as)
        self._base = start
        base, source, candidate = self._base, self._source, self._candidate
        store, content = base.workspaces.patch_store, self._read_file()
        patch = read_patch_file(store, content)
        is_gone = not source.reproduction(candidate.lead, base).is_reproduced
        may_be_fixed_by_merge = is_gone if source.fixes_red_base else base.is_green and not source.reads_base
        if not patch and may_be_fixed_by_merge and is_merged(store, content):
            self._mark_passed(candidate, reason=MERGED, explanation="The base has this patch.")
        elif not patch:
            self._discard("It no longer applies.")
        elif is_gone:
            self._discard("The oracle is green without it, and no job of CI fails here.")
        elif (verification := self._verify_and_confirm(patch)).is_proven:
            self._reopen("It fixes only other findings of this rule.")
            self._save_again(candidate.without(verification.left_over), patch, verification)
        elif verification.is_undecided:
            log.warning("It is kept, and a later beat tries again. %s", one_line(verification.explanation))
        else:
            if verification.verdict.status is OracleStatus.BROKEN:
                # This refuses the beat if the oracle is broken without the patch too.
                run_oracle_on_base((base.parent or base).verifier, self._context)
            self._discard(verification.explanation)

    def _verify_and_confirm(self, patch: Patch) -> Verification:
        """Verify the patch, and once more if a run fails, so that one flaky run does not discard it."""
        first = self._source.verify(self._candidate, patch, self._base)
        if first.is_proven or first.is_undecided or first.verdict.status is OracleStatus.UNKNOWN:
            return first
        if not self._source.read_problem(self._candidate):  # A rule may object only for lack of that text.
            return replace(first, is_undecided=True)
        log.info("The patch for %s is not proven. Verifying it once more to confirm that", self._saved_as)
        return self._source.verify(self._candidate, patch, self._base)

    def _read_file(self) -> bytes:
        return self._folder.read(patch_name(self._saved_as)) or b""

    def _save_again(self, fixed: Candidate, patch: Patch, verification: Verification) -> None:
        lead, record = fixed.lead, self._folder.load(attempt_name(self._saved_as), AttemptRecord)
        saved = save_patch(lead, patch, Ending.PROVEN, self._base, self._context)
        self._mark_passed(
            fixed, reason=Ending.PROVEN, explanation=verification.explanation, patch=saved.patch
        )
        if record:
            updated = replace(
                record,
                finding_id=lead.finding_id,
                title=self._source.attempt_title(fixed),
                conflicts_with=(),
                findings=len(fixed.findings),
                base_commit=self._base.commit,
                excused=tuple(map(one_line, self._source.excuses(fixed, self._base).names)),
                warnings=verification.review.warnings,
                **asdict(saved),
            )
            self._folder.save(attempt_name(lead.finding_id), updated)

    def _mark_passed(self, fixed: Candidate, **changes: object) -> None:
        start_commit = fixed.lead.evidence.start_commit
        outcome = replace(self._outcome, base_commit=self._base.commit, start_commit=start_commit, **changes)
        for finding in fixed.findings:
            own_outcome = outcome_for(finding, outcome, fixed.lead)
            self._context.inbox.put(replace(finding, status=Status.PASSED, outcome=own_outcome))

    def _discard(self, why: str) -> None:
        self._reopen(why)
        text = f"The patch for {self._saved_as} is not proven on the new base. {why}"
        self._context.notices.add(NoticeCode.PATCH_STALE, text)
        for name in (patch_name(self._saved_as), attempt_name(self._saved_as)):
            self._folder.remove(name)

    def _reopen(self, why: str) -> None:
        stale = replace(
            self._outcome,
            oracle_status=OracleStatus.RED,
            reason=_STALE,
            explanation=f"The saved patch is not proven on the new base. {why}",
            patch=None,
            covers=(),
            lead=None,
        )
        for finding in self._candidate.findings:
            self._context.inbox.put(open_for_retry(replace(finding, outcome=stale)))


def _proven_patches(base: BaseCommit, context: DispatchContext) -> Iterator[_EarlierPatch]:
    attempts: dict[tuple[str, str | None], list[tuple[Finding, Outcome]]] = {}
    for finding, outcome in _findings_with_proven_patch(context.inbox.findings.values(), context):
        key = (outcome.lead or finding.finding_id, outcome.dispatched_at)
        attempts.setdefault(key, []).append((finding, outcome))
    for (saved_as, _), members in attempts.items():
        # The lead goes first, if it is still in the inbox.
        members.sort(key=lambda member: member[0].finding_id != saved_as)
        findings, outcomes = zip(*members, strict=True)
        yield _EarlierPatch(saved_as, outcomes[0], Candidate(findings), base, context)


def _findings_with_proven_patch(
    findings: Iterable[Finding], context: DispatchContext
) -> Iterator[tuple[Finding, Outcome]]:
    for finding in findings:
        outcome = finding.outcome
        if not (outcome and outcome.patch):
            continue
        # New evidence reopens a red base or a dependency update, but the saved patch may still work.
        was_reopened = finding.is_candidate and finding.paid_attempts > 0 and outcome.reason == Ending.PROVEN
        may_still_work = context.sources.of(finding).fixes_red_base or outcome.start_commit
        if finding.status is Status.PASSED or (was_reopened and may_still_work):
            yield finding, outcome
