"""An agent's attempt at a follow-up. It starts from the published patch, which stays if the attempt fails."""

from decimal import Decimal

from msgspec.structs import replace

from servo_heartbeat.agents.agent import Agent
from servo_heartbeat.dispatch.agent_attempt import AgentAttempt
from servo_heartbeat.dispatch.context import DispatchContext
from servo_heartbeat.dispatch.saved_patches import SavedPatch
from servo_heartbeat.findings import Finding, FollowUp, FollowUpState, Outcome, Status
from servo_heartbeat.inbox.folder import attempt_name
from servo_heartbeat.proof.verifier import NOTHING_CHANGED, BaseCommit, Verification
from servo_heartbeat.render import words
from servo_heartbeat.report import AttemptRecord, Ending
from servo_heartbeat.sources.follow_up_task import FollowUpTask
from servo_heartbeat.sources.source import Candidate
from servo_heartbeat.system.git import Patch
from servo_heartbeat.workspace.changes import Snapshot
from servo_heartbeat.workspace.workspace import Workspace

_KEPT = "Pull request {number} keeps its patch. For another follow-up, comment `/heartbeat retry` there."


class FollowUpAttempt(AgentAttempt):
    is_counted = False  # `publish.max_follow_ups` is its limit.

    def __init__(self, task: FollowUpTask, agent: Agent, base: BaseCommit, context: DispatchContext) -> None:
        super().__init__(task.agent_context, agent, base, context)
        self._published, self._is_draft = task.published, task.is_draft
        self._follow_up = replace(
            task.follow_up, state=FollowUpState.STARTED, count=task.follow_up.count + 1, run_id=context.run_id
        )

    def with_details(self, record: AttemptRecord) -> AttemptRecord:
        """The pull request keeps its title if the agent gives no new one."""
        earlier = self.context.inbox.folder.load(attempt_name(self.candidate.lead.finding_id), AttemptRecord)
        title = record.agent_title or (earlier.agent_title if earlier else None)
        return super().with_details(replace(record, agent_title=title))

    def _resume(self, workspace: Workspace, start: Snapshot) -> None:
        if self._published:
            self.base.workspaces.apply(self._published, workspace)
            self.patch = self._published = self.without_stray_files(start.changes())

    def _verify(self, patch: Patch) -> Verification:
        """Treat the published patch as no change: it is proven, but does not do what was requested."""
        return NOTHING_CHANGED if patch == self._published else super()._verify(patch)

    def _needs_review(self, ending: Ending) -> bool:
        """Only a draft may get a patch that is not proven."""
        return self._is_draft and self.context.config.publish.drafts and super()._needs_review(ending)

    def _save_patch(self, lead: Finding, patch: Patch, ending: Ending) -> SavedPatch:
        return super()._save_patch(lead, patch, ending) if self._has_result(ending) else SavedPatch()

    def _save_start(self, outcome: Outcome) -> None:
        self.context.inbox.put(replace(self.candidate.lead, follow_up=self._follow_up))
        self.context.inbox.save_changes()

    def _record_end(self, covered: Candidate, record: AttemptRecord, started: Outcome) -> None:
        lead, *others = self.candidate.findings
        if self._has_result(record.reason):
            done = replace(self._follow_up, state=FollowUpState.DONE, attempted_at=started.dispatched_at)
            self.candidate = Candidate((replace(lead, follow_up=done), *others))
            super()._record_end(covered, record, started)
            return
        progress, inbox = self.context.progress, self.context.inbox
        progress.halted_by = self.halted_by or progress.halted_by
        ended = after_failure(self._follow_up, record.reason, record.cost_usd, record.explanation)
        inbox.put(replace(lead, follow_up=ended))
        if ended.state is FollowUpState.HANDED_OVER:
            explanation = f"{record.explanation} {_KEPT.format(number=ended.pull)}"
            self._report(self.with_details(replace(record, explanation=explanation)))
        inbox.save_changes()


def after_failure(started: FollowUp, ending: Ending, cost: Decimal, explanation: str = "") -> FollowUp:
    """Hand the pull request to a person. A follow-up that was cut short at no cost waits again instead."""
    if ending.status is Status.OPEN and not cost:
        return replace(started, state=FollowUpState.WAITING, count=started.count - 1, run_id=None)
    why = f"The follow-up cost {words.usd(cost)} and gave no new patch. {words.ENDINGS[ending]}."
    return started.handed_over(f"{why} {explanation}".rstrip())


def end_killed_follow_ups(context: DispatchContext) -> None:
    """End each follow-up that was killed before it could record its result, by what the ledger shows."""
    for finding in list(context.inbox.findings.values()):
        if (follow_up := finding.follow_up) and follow_up.state is FollowUpState.STARTED:
            cost = context.budget.ledger.spent_on(follow_up.run_id or "", finding.finding_id)
            context.inbox.put(replace(finding, follow_up=after_failure(follow_up, Ending.INTERRUPTED, cost)))
