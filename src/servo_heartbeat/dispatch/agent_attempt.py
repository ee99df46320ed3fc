"""An agent's attempt, in rounds: the agent works, its patch is verified, and it is told what was wrong."""

import logging
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from msgspec.structs import replace

from servo_heartbeat.agents.agent import Agent, Round
from servo_heartbeat.agents.result import RESULT_VARIABLE, AgentOutcome, InvalidResult, read_result
from servo_heartbeat.budget.meter import Meter
from servo_heartbeat.dispatch.attempt import Attempt
from servo_heartbeat.dispatch.context import DispatchContext
from servo_heartbeat.dispatch.prompt import Feedback, Task, build_prompt, read_guidance
from servo_heartbeat.dispatch.saved_patches import unfinished_patch
from servo_heartbeat.dispatch.skills import AttemptSkills
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import Status
from servo_heartbeat.inbox.folder import attempt_name
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.verifier import NOTHING_CHANGED, BaseCommit
from servo_heartbeat.render.escape import one_line, shorten
from servo_heartbeat.report import AttemptRecord, Ending
from servo_heartbeat.sources.source import AgentContext
from servo_heartbeat.system.git import Patch
from servo_heartbeat.system.process import Finished
from servo_heartbeat.workspace.changes import Snapshot
from servo_heartbeat.workspace.setup_script import SetupFailed
from servo_heartbeat.workspace.workspace import Workspace

log = logging.getLogger(__name__)

_MAX_IDLE_ROUNDS = 2  # rounds in a row that change nothing
_MAX_RESULT_CHARACTERS = 4000
_METER_UNUSED = (
    "The {agent} agent changed files, but sent the meter no request. If it called a model in another way, "
    "that cost is not booked, and no ceiling limits it."
)


class AgentAttempt(Attempt):
    """A paid attempt. All its rounds share one workspace and one meter."""

    is_free = False

    def __init__(
        self, agent_context: AgentContext, agent: Agent, base: BaseCommit, context: DispatchContext
    ) -> None:
        super().__init__(agent.name, agent_context.candidate, base, context)
        self._agent = agent
        self._task = Task(
            instructions=f"{agent_context.task or self.source.task}\n{agent_context.advice}",
            blocks=agent_context.blocks,
            base_verdict=base.assessment.verdict,
            guidance=read_guidance(base.workspaces),
            protect=context.config.protect,
            network=context.config.network,
        )
        self._allowance = context.budget.allowance(self.candidate.lead.finding_id)
        self._skills = AttemptSkills(agent_context, base, context)
        self.was_disrupted = False  # whether rate limits or overloads ended it; an outage is a refusal
        self._provider_message = ""
        self._idle_rounds = 0
        self._declared: AgentOutcome | None = None  # in the last round's result file
        self._result_error = ""

    @property
    def cost(self) -> Decimal:
        return self._allowance.spent

    def work(self) -> Ending:
        context, workspaces = self.context, self.base.workspaces
        meter = Meter(self._allowance, context.environment.providers, context.config.prices)
        with workspaces.open() as workspace, self.watch_changes(workspace) as start, meter:
            self._resume(workspace, start)
            if self.verification.is_proven:
                return Ending.PROVEN
            self._skills.route(workspace)
            resumed_patch = self.patch
            while True:
                patch_before = self.patch
                finished = self._run_agent(workspace, meter)
                has_changed = self.verify_changes(start)
                self._idle_rounds = 0 if has_changed or meter.disruption else self._idle_rounds + 1
                self.halted_by = meter.halted_by
                self.refusal = meter.fault or self._failure_to_start(finished, meter, patch_before)
                if ending := self._ending(finished, meter):
                    break
                self._skills.adapt(self.verification, has_changed=has_changed)
            self._report_provider_problems(ending, meter)
            if self._agent.model and self.patch != resumed_patch and not meter.was_called:
                context.notices.add(NoticeCode.METER_UNUSED, _METER_UNUSED.format(agent=self._agent.name))
        return ending

    def with_details(self, record: AttemptRecord) -> AttemptRecord:
        return self._skills.record(record)

    def explain(self, ending: Ending) -> str:
        if ending is Ending.DECLINED:
            reason = ": ".join(part.removesuffix(".") for part in self.summary.split("\n\n", 1))
            return f"Its reason, which is not verified: {reason}" if reason else "It gave no reason."
        if ending in (Ending.REFUSED_BY_PROVIDER, Ending.ENVIRONMENT_FAULT) and self._provider_message:
            return f"The provider said: {self._provider_message}"
        return super().explain(ending)

    def _resume(self, workspace: Workspace, start: Snapshot) -> None:
        """Start from the changes of an attempt that was cut short, so they are not paid for again."""
        if patch := unfinished_patch(self.candidate.lead, self.base, self.context):
            log.info("Continuing from the changes of the last attempt")
            lead, folder = self.candidate.lead, self.context.inbox.folder
            if earlier := folder.load(attempt_name(lead.finding_id), AttemptRecord):
                self.summary, self.agent_title = earlier.summary, earlier.agent_title or ""
            with suppress(SetupFailed):
                self.base.workspaces.apply(patch, workspace)
            self.verify_changes(start)

    def _report_provider_problems(self, ending: Ending, meter: Meter) -> None:
        notices = self.context.notices
        self._provider_message = meter.blocked or meter.disruption or ""
        self.was_disrupted = ending is Ending.ENVIRONMENT_FAULT and not self.refusal
        if self.was_disrupted:
            notices.add(NoticeCode.PROVIDER_DISRUPTED, f"The provider's last error: {meter.disruption}")
        if meter.unbounded and not self.refusal:
            notices.add(NoticeCode.REQUEST_REFUSED, f"The meter refused a request: {meter.unbounded}")

    def _run_agent(self, workspace: Workspace, meter: Meter) -> Finished:
        """Run the agent's program once, and wait until its spending is final."""
        self.rounds += 1
        config, agent = self.context.config, self._agent
        log.info("Round %d of %d: running %s", self.rounds, config.budget.max_iterations, agent.name)
        feedback = None
        if self.rounds > 1 or self.verification is not NOTHING_CHANGED:
            feedback = Feedback(self.verification, self.summary, self.stray_files, self._result_error)
        skills = self._skills.write_into(workspace)
        excused = self.source.excuses(self.candidate, self.base).names
        task = replace(self._task, excused=excused)
        # Codex's own sandbox lets it write in TMPDIR. A new name keeps an earlier round's result out.
        result_file = workspace.temp / f"heartbeat-result-{self.rounds}.json"
        prompt = build_prompt(task, feedback, skills, result_file, has_loader=agent.loads_skills)
        plugin = skills.folder if skills else None
        launch = agent.launch(
            Round(prompt, workspace.home, meter.variables, workspace.sandbox.isolates, plugin)
        )
        finished = workspace.run(
            launch.argv,
            variables={
                **launch.variables,
                "HEARTBEAT_FINDING_ID": self.candidate.lead.finding_id,
                "HEARTBEAT_BUDGET_USD": f"{self._allowance.left:f}",
                RESULT_VARIABLE: str(result_file),
            },
            reads=(Path(launch.argv[0]), *launch.reads),
            stdin=self.context.environment.secrets.redact(prompt).encode(errors="replace"),
            timeout=config.agent.timeout,
            stop=meter.stopped,
            local_ports=[meter.port],
        )
        meter.drain()
        self.summary = agent.summary(finished.output)
        self.transcript.append(
            f"=== Round {self.rounds}: the agent exited {finished.code}\n{finished.output}"
        )
        self._read_result(result_file)
        return finished

    def _read_result(self, file: Path) -> None:
        """Note what the agent declared. A file that cannot be used counts as none, and the agent is told."""
        secrets = self.context.environment.secrets
        self._declared, self._result_error, self.agent_title = None, "", ""
        try:
            result = read_result(file)
        except InvalidResult as error:
            self._result_error = one_line(secrets.redact(f"{RESULT_VARIABLE} was ignored: {error}."), 400)
            log.warning("%s", self._result_error)
            self.transcript.append(f"=== Round {self.rounds}: {self._result_error}")
            return
        if result:
            self._declared = result.outcome
            self.agent_title = replace(result, summary=None).text(secrets)
            self.summary = shorten(result.text(secrets), _MAX_RESULT_CHARACTERS) or self.summary
            self.transcript.append(f"=== Round {self.rounds}: the agent declared {result.outcome}")

    def _failure_to_start(self, finished: Finished, meter: Meter, patch_before: Patch) -> Refusal | None:
        """Return a refusal if the agent failed before it changed or spent anything. It would do so again."""
        if not finished.code or self.rounds > 1 or self.patch != patch_before or self.cost:
            return None
        if meter.stopped.is_set() or meter.disruption or meter.has_served_for_free:
            return None
        # A command may be a fixer that exits 1 when it finds nothing to fix, so its exit code is not enough.
        is_broken = finished.never_started or meter.unbounded or self._agent.is_metered
        if not is_broken or finished.timed_out:
            return None
        why = meter.unbounded or self.summary or f"it exited {finished.code}"
        return Refusal(Reason.AGENT_UNAVAILABLE, f"the agent could not start: {why}")

    def _asks_for_review(self) -> bool:
        """Return whether the agent wants to keep a patch that the oracle accepts but cannot prove."""
        review = self.verification.review
        if not self.verification.is_open_to_review:
            return False
        if self._declared is AgentOutcome.FIXED:
            # Except for docs, the agent is told what is missing, and must then leave the patch as it is.
            is_docs_fix = review.changes_only_text and not (review.violations or review.test_part)
            return is_docs_fix or self._idle_rounds > 0
        return self._declared is AgentOutcome.CHANGED_TESTS

    def _ending(self, finished: Finished, meter: Meter) -> Ending | None:
        """Return how the attempt ends after this round, or None if it goes on."""
        is_quarantined = self.verification.ending.status is Status.QUARANTINED
        if self._declared is AgentOutcome.DECLINED:
            return self.verification.ending if is_quarantined else Ending.DECLINED
        if self.verification.is_proven:
            return Ending.PROVEN
        if self._asks_for_review():
            return Ending.UNPROVABLE
        if self.refusal:
            return Ending.ENVIRONMENT_FAULT
        if meter.blocked:
            return self.verification.ending if is_quarantined else Ending.REFUSED_BY_PROVIDER
        if self.halted_by:
            return Ending.BUDGET_EXHAUSTED
        ending = self._why_rounds_stop(finished)
        if meter.disruption and (ending or meter.stopped.is_set()):
            return Ending.ENVIRONMENT_FAULT
        return ending

    def _why_rounds_stop(self, finished: Finished) -> Ending | None:
        """Return the ending if no further round is allowed or useful."""
        if finished.timed_out:
            stop = Ending.TIMED_OUT
        elif self._was_flake():
            stop = Ending.UNPROVABLE
        elif self._idle_rounds >= _MAX_IDLE_ROUNDS:
            stop = Ending.STALLED
        elif self.rounds >= self.context.config.budget.max_iterations:
            stop = Ending.BELOW_THRESHOLD
        else:
            return None
        # What is wrong with the patch tells a person more than why the rounds stopped.
        return stop if self.verification.ending is Ending.BELOW_THRESHOLD else self.verification.ending
