"""One beat, from restoring the state to saving it. `run_beat` and `_dispatch` show every stage."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from secrets import token_hex

from msgspec import Struct, field
from msgspec.structs import replace

from servo_heartbeat.budget.ledger import Budget, Ledger
from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.load import load_config
from servo_heartbeat.config.provider_choice import with_provider
from servo_heartbeat.config.settings import Command, Invocation
from servo_heartbeat.diagnosis.excerpt import errors_and_tail
from servo_heartbeat.dispatch.baseline import prepare_base
from servo_heartbeat.dispatch.context import DispatchContext, DispatchProgress
from servo_heartbeat.dispatch.dispatcher import attempt_findings, plan_dry_run, settle_earlier_beats
from servo_heartbeat.dispatch.saved_patches import remove_resolved_worktrees
from servo_heartbeat.errors import Reason, Refusal, as_refusal
from servo_heartbeat.findings import Finding, SourceKind, Status
from servo_heartbeat.github.access import find_access
from servo_heartbeat.inbox.folder import DISCOVERY, REPORT, LockContended, TriageFolder, patch_name
from servo_heartbeat.inbox.store import Inbox, reopen, skip, write_inbox_page
from servo_heartbeat.inbox.track_record import TrackRecord, add_to_track_record
from servo_heartbeat.notices import Notice, NoticeCode, NoticeLevel, Notices
from servo_heartbeat.proof.oracle import require_oracle
from servo_heartbeat.publish.github_tracker import check_tracker
from servo_heartbeat.report import Limit, Report
from servo_heartbeat.sources.ci import read_ci_status
from servo_heartbeat.sources.follow_ups import read_requests
from servo_heartbeat.sources.own_pulls import sync_own_pulls
from servo_heartbeat.sources.registry import Sources
from servo_heartbeat.sources.source import Discovery, SourceContext
from servo_heartbeat.state.newest_base import BaseIsBehind, require_newest_base, save_newest_base
from servo_heartbeat.state.store import ClaimPending, StateStore
from servo_heartbeat.summary import beat_summary
from servo_heartbeat.system.clock import now, timestamp
from servo_heartbeat.system.secrets import Secrets
from servo_heartbeat.system.signals import DeadlineReached, Interrupted, ignore_signals, set_deadline
from servo_heartbeat.workspace.setup_script import SetupFailed

_MAX_SECONDS_FOR_SAVING = 180
_MAX_TIMER_SECONDS = 2**31
_MIN_TIMER_SECONDS = 0.001  # A timer of 0 would never fire.


class BeatResult(Struct):
    """The report of a beat, and what is needed to show it."""

    report: Report
    findings: list[Finding] = field(default_factory=list)
    diffs: dict[str, str] = field(default_factory=dict)  # of this beat's attempts, by finding id
    folder: TriageFolder | None = None  # set if this beat held the lock on it


def run_beat(
    invocation: Invocation, environment: Environment, store: StateStore, report: Report | None = None
) -> BeatResult:
    """Run one beat. This never raises: whatever ends the beat early is in the report."""
    beat = _Beat(invocation, environment.secrets, store, report or _new_report(invocation))
    with beat.reporting_errors(), beat.locking() as folder:
        with beat.reporting_errors():  # However this block ends, its results are saved.
            inbox = beat.restore(folder)
            beat.stop_if_behind(folder, environment)
            with beat.open_sources(inbox, environment) as sources:
                beat.discover(sources)
                beat.apply_skip_and_reopen(inbox)
                if invocation.command is not Command.DISCOVER:
                    with beat.open_dispatch(sources) as context:
                        _dispatch(context)
            ignore_signals()  # Only saving is left, and a signal must not cut that short.
        beat.report_and_save(folder)
    return beat.result


def _dispatch(context: DispatchContext) -> None:
    inbox, invocation = context.inbox, context.invocation
    require_oracle(inbox.folder.target)
    if context.store.triage_only:
        return
    settle_earlier_beats(context)
    chosen_id = inbox.find(invocation.finding).finding_id if invocation.finding else None
    if invocation.dry_run:
        plan_dry_run(chosen_id, context)
        return
    if base := prepare_base(context):  # Runs the oracle on the base, unless there is nothing to do.
        context.sources.check_base(base)  # Replays red CI, and diagnoses what fails.
        attempt_findings(base, chosen_id, context)  # Runs fixers and agents, and proves each patch.
    remove_resolved_worktrees(inbox)


def resume_beat(
    invocation: Invocation, environment: Environment, store: StateStore, report: Report
) -> BeatResult:
    """Continue a beat that paused for its claim to be uploaded. Its attempts and time so far count."""
    report.notices = [notice for notice in report.notices if notice.code != NoticeCode.AWAITS_CLAIM]
    return run_beat(replace(invocation, discovers=False, skip=(), reopen=()), environment, store, report)


def refuse_beat(invocation: Invocation, secrets: Secrets, store: StateStore, refusal: Refusal) -> BeatResult:
    """Report a beat that cannot start. The state is still restored and saved, so that it is not lost."""
    beat = _Beat(invocation, secrets, store, _new_report(invocation))
    with beat.reporting_errors(), beat.locking() as folder:
        with beat.reporting_errors():
            beat.restore(folder)
            raise refusal
        beat.report_and_save(folder)
    return beat.result


def new_run_id(started: datetime) -> str:
    return f"{started:%Y%m%dT%H%M%S}-{token_hex(4)}"


def _new_report(invocation: Invocation) -> Report:
    started = now()
    return Report(
        command=invocation.command,
        run_id=new_run_id(started),
        started_at=timestamp(started),
        dry_run=invocation.dry_run,
    )


class _Beat:
    """The stages of a beat. Each copies its results into the report, even if it is interrupted."""

    def __init__(self, invocation: Invocation, secrets: Secrets, store: StateStore, report: Report) -> None:
        self.result = BeatResult(report)
        self._invocation, self._secrets, self._store, self._report = invocation, secrets, store, report
        self._notices = Notices(report.notices)
        self._inbox: Inbox | None = None
        self._spending = TrackRecord()

    def restore(self, folder: TriageFolder) -> Inbox:
        """Bring the state of earlier beats into the folder, and open its inbox."""
        try:
            self._inbox = self._store.restore(folder, self._notices)
        finally:
            self._report.state = self._store.origin or self._report.state
        if self._inbox.damage:
            self._notices.add(NoticeCode.INBOX_DAMAGED, self._inbox.damage)
        return self._inbox

    def stop_if_behind(self, folder: TriageFolder, environment: Environment) -> None:
        """End the beat if its checkout is older than the state. Call this before reading the old config."""
        if not self._store.triage_only:
            discovery = folder.load(DISCOVERY, Discovery) or Discovery()
            require_newest_base(folder, self._invocation.base, discovery.default_branch, environment)

    @contextmanager
    def open_sources(self, inbox: Inbox, environment: Environment) -> Iterator[Sources]:
        """Load the config, start the beat's timer, and connect the sources to the repository."""
        report, target = self._report, inbox.folder.target
        config = load_config(target, self._invocation.overrides, environment)
        environment = with_provider(environment, config.provider)
        self._start_timer(config.budget.deadline)
        access = find_access(target, environment)
        report.repository = access.repository if access else None
        github = self._store.client(access) if access else None
        with SourceContext(
            inbox, config, environment, self._notices, report.run_id, github, self._invocation.base
        ) as context:
            try:
                yield Sources(context)
            finally:
                if context.base:
                    report.base_commit = context.base.commit
                    save_newest_base(context.base, inbox.folder)

    def discover(self, sources: Sources) -> None:
        """Read every source into the inbox.

        The `dispatch` command uses the last discovery instead. It still checks heartbeat's pull requests,
        because that discovery may have ended early, and no finding that has one may be paid for again.
        """
        context, report = sources.context, self._report
        folder = context.inbox.folder
        wants_discovery = self._invocation.discovers and self._invocation.command is not Command.DISPATCH
        if not (wants_discovery or self._store.triage_only):
            context.discovery = folder.load(DISCOVERY, Discovery) or read_ci_status(context)
            if context.github and self._invocation.discovers:  # A resumed beat has just done this.
                sync_own_pulls(context, context.github)
            return
        for result in sources.read():
            report.add_source(result)
        if context.github:
            sync_own_pulls(context, context.github)
            read_requests(context, context.github)
            settings = context.config.publish
            check_tracker(context.inbox, context.github, settings, report.started_at, dry_run=report.dry_run)
        folder.save(DISCOVERY, context.discovery)

    def apply_skip_and_reopen(self, inbox: Inbox) -> None:
        for prefix in self._invocation.skip:
            if not self._store.waive(prefix):
                skip(inbox, prefix)
        for prefix in self._invocation.reopen:
            reopen(inbox, prefix)

    @contextmanager
    def open_dispatch(self, sources: Sources) -> Iterator[DispatchContext]:
        """Open the budget and choose the agent. Afterwards, report what was attempted and spent."""
        report, budget = self._report, self._open_budget(sources.context)
        progress = DispatchProgress(report.attempts, report.planned, report.halted_by, report.base_oracle)
        context = DispatchContext(self._invocation, sources, budget, self._store, progress)
        report.has_agent = context.agent is not None
        try:
            context.inbox.save_changes()
            yield context
        except SetupFailed as error:  # The base is set up when it is first needed, which any step may cause.
            what = f"the base could not be set up, as {error}:\n{errors_and_tail(error.output.strip())}"
            raise Refusal(Reason.ORACLE_ENV_ERROR, what) from error
        finally:
            report.attempts, report.base_oracle = progress.attempts, progress.base_oracle
            report.planned, report.candidates = progress.planned, len(progress.planned)
            report.halted_by, report.halted_by_budget = progress.halted_by, progress.halted_by is not None
            report.spent_usd, report.daily_spent_usd = budget.spent, budget.spent_today
            report.assumed_usd, report.daily_assumed_usd = budget.assumed, budget.assumed_today
            self._spending = TrackRecord(spent=budget.ledger.spent_by_run())

    def report_and_save(self, folder: TriageFolder) -> None:
        if self._inbox:  # An inbox that could not be opened is left exactly as it is.
            self._summarize(self._inbox)
            self._inbox.save_changes()
            write_inbox_page(self._inbox)
            attempts = TrackRecord.of_attempts(self.result.findings)
            add_to_track_record(folder, attempts.merged_with(self._spending))
        folder.save(REPORT, self._report)
        page = beat_summary(self._report, self.result.findings, self.result.diffs, None)
        folder.write("report.md", page.encode())

    @contextmanager
    def locking(self) -> Iterator[TriageFolder]:
        folder = TriageFolder(self._invocation.target, self._secrets)
        with folder.locked():
            self.result.folder = folder
            yield folder

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Turn whatever ends the block early into a notice or a refusal in the report."""
        try:
            yield
        except LockContended as contended:
            self._report.reason = NoticeCode.LOCK_CONTENDED
            self._notices.add(NoticeCode.LOCK_CONTENDED, str(contended))
        except ClaimPending:
            ignore_signals()
            self._notices.add(NoticeCode.AWAITS_CLAIM, "The beat paused so that its claim can be uploaded.")
        except BaseIsBehind as behind:
            text = f"{behind} So this beat changed nothing. {NoticeCode.BASE_BEHIND.recovery}"
            self._notices.add(NoticeCode.BASE_BEHIND, text)
        except DeadlineReached:
            text = "The beat reached `budget.deadline`, so it stopped and saved. The rest stays open."
            self._notices.add(NoticeCode.DEADLINE, text)
        except (Exception, Interrupted) as error:  # noqa: BLE001
            self._report.refuse(as_refusal(error))

    def _start_timer(self, deadline: float) -> None:
        """Interrupt the beat early enough for its state to be saved before the deadline. 0 is no deadline."""
        if 0 < deadline < _MAX_TIMER_SECONDS:
            elapsed = (now() - datetime.fromisoformat(self._report.started_at)).total_seconds()
            for_saving = min(deadline / 10, _MAX_SECONDS_FOR_SAVING)
            set_deadline(max(deadline - for_saving - elapsed, _MIN_TIMER_SECONDS))

    def _open_budget(self, context: SourceContext) -> Budget:
        limits, ledger = context.config.budget, Ledger(context.inbox.folder.ledger)
        if ledger.damaged_lines:
            text = (
                f"Damaged lines in the ledger: {ledger.damaged_lines}. They do not count as spending. "
                "The next entry moves them to ledger.damaged."
            )
            self._notices.add(NoticeCode.LEDGER_DAMAGED, text)
        self._report.ceiling_usd, self._report.daily_ceiling_usd = limits.cost_ceiling, limits.daily_ceiling
        scope = Limit.BEAT if self._invocation.command is Command.RUN else Limit.CANDIDATE
        return Budget(ledger, self._report.run_id, limits.cost_ceiling, scope, limits.daily_ceiling)

    def _summarize(self, inbox: Inbox) -> None:
        """Add the inbox's counts and health alerts to the report, and load this beat's diffs."""
        findings = self.result.findings = list(inbox.findings.values())
        self._report.findings = len(findings)
        self._report.open_actionable = sum(finding.is_candidate for finding in findings)
        for finding in findings:
            if finding.source is SourceKind.HEALTH and finding.status is Status.OPEN:
                text = f"{finding.title}. {finding.detail}"
                self._notices.append(Notice(NoticeLevel.WARNING, finding.actionable_reason, text))
        for attempt in self._report.attempts:
            if attempt.patch and (diff := inbox.folder.read(patch_name(attempt.finding_id))):
                self.result.diffs[attempt.finding_id] = diff.decode(errors="replace")
