"""Failing CI as a source."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct, field
from msgspec.structs import replace

from servo_heartbeat.diagnosis.reading import redacted
from servo_heartbeat.findings import (
    Evidence,
    Finding,
    Observation,
    SourceHealth,
    SourceKind,
    SourceResult,
    Status,
    digest,
)
from servo_heartbeat.github.access import NOT_ON_GITHUB
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.models import BRANCH_EVENTS, Run, newest_decisive
from servo_heartbeat.github.transport import QuotaShare
from servo_heartbeat.inbox.folder import DISCOVERY
from servo_heartbeat.proof.formatters import Script
from servo_heartbeat.proof.replay import Replay
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.sources.ci_checks import OtherSystems, is_from_other_system, read_other_systems
from servo_heartbeat.sources.ci_diagnosis import green_reruns, passed_since, read_reruns, with_diagnosis
from servo_heartbeat.sources.ci_history import RunHistory, WorkflowFiles, read_history
from servo_heartbeat.sources.ci_logs import with_failure_details
from servo_heartbeat.sources.ci_replay import CiReplays, verify_with_jobs
from servo_heartbeat.sources.ci_runs import RunReviews
from servo_heartbeat.sources.flaky import record_flakes
from servo_heartbeat.sources.red_base import RedBaseSource, red_base_findings
from servo_heartbeat.sources.source import (
    AgentContext,
    Candidate,
    ContextBlock,
    Discovery,
    Reproduction,
    SourceContext,
)
from servo_heartbeat.system.git import Patch

_THREADS = 10
_MAX_TEXT_LENGTH = 200
_REPLAY_TASK = """\
A job of the project's CI fails, and ./oracle.sh does not run it. Make it pass by fixing the cause.
The job's script is in the evidence, with what it printed here. Run it with `bash -e` to see the failure.
Your patch is accepted only if that script and ./oracle.sh both pass in a clean checkout that has the patch
and nothing else, and every test that runs today still runs. The rules protect the job's scripts and settings
as they protect those of ./oracle.sh."""

# The values of a CI finding's `actionable_reason`.
_ACTIONABLE = "ci_default_branch"
_OTHER_EVENT = "ci_non_actionable_event"
_OTHER_BRANCH = "ci_non_default_branch"
_BRANCH_UNKNOWN = "ci_default_branch_unknown"


class CiSource(RedBaseSource):
    """A workflow is a finding while its newest run that passed or failed is red.

    Its failed jobs are replayed on the base. Those that fail here too are checks beside the oracle.
    """

    kind = SourceKind.CI
    label = "CI"

    def read(self) -> Iterator[SourceResult]:
        saved = _saved_discovery(self.context)
        result, self.context.discovery = _read_from_context(self.context, saved)
        if result.health is SourceHealth.OK:
            self._record_flakes(result, saved)
        else:
            self.context.discovery = replace(self.context.discovery, reruns=saved.reruns)
        yield result

    def check_base(self, base: BaseCommit) -> None:
        red = red_base_findings(self.context.inbox.findings.values(), self.kind)
        if wanted := [finding for finding in red if not finding.is_closed]:
            self.context.replays = CiReplays(wanted, base, self.context)
        super().check_base(base)

    def reproduction(self, finding: Finding, base: BaseCommit) -> Reproduction:
        in_oracle, replays = super().reproduction(finding, base), self.context.replays
        return replays.reproduction(finding) if replays and not in_oracle.is_reproduced else in_oracle

    def confirm(self, candidate: Candidate) -> bool:
        return self.context.replays is None or self.context.replays.confirm(candidate.lead)

    def group(self, queued: Sequence[Finding]) -> list[Candidate]:
        """With a green oracle, the workflows have no failure in common, so each is a candidate."""
        if self.context.replays and self.context.replays.base.is_green:
            return [Candidate((finding,)) for finding in queued if self._failing_jobs(finding)]
        return super().group(queued)

    def agent_context(self, candidate: Candidate) -> AgentContext:
        """Put the replayed jobs before CI's logs."""
        usual, blocks = super().agent_context(candidate), []
        for job in self._failing_jobs(candidate.lead):
            blocks.append(ContextBlock("The script of a failing job", f"# Job: {job.job}\n{job.script}"))
            blocks.append(ContextBlock("What that script printed before any change", job.verdict.output))
        return replace(usual, blocks=[*blocks, *usual.blocks], task=_REPLAY_TASK) if blocks else usual

    @classmethod
    def commit_subject(cls, lead: Finding) -> str:
        return "Make the failing checks pass"

    @classmethod
    def pull_title(cls, lead: Finding, count: int) -> str:
        workflow = lead.evidence.workflow
        if is_from_other_system(lead):
            return f"Fix the failing checks of {workflow}"
        return f"Fix the failing workflow {workflow}" if workflow else super().pull_title(lead, count)

    def _record_flakes(self, result: SourceResult, saved: Discovery) -> None:
        """Record the tests that failed on a commit on which CI has since passed."""
        context, discovery = self.context, self.context.discovery
        still_red = result.undecided | {observation.finding_id for observation in result.observations}
        own = red_base_findings(context.inbox.findings.values(), self.kind)
        ended = (finding for finding in own if finding.finding_id not in still_red)
        flakes = list(passed_since(ended, discovery.green_commits))
        if context.github:
            github = context.github.limited(QuotaShare.CI)
            unseen, reruns = read_reruns(github, discovery.reruns, saved.reruns)
            flakes += (redacted(flake, context.environment.secrets) for flake in unseen)
            context.discovery = replace(discovery, reruns=reruns)
        for flake in flakes:
            record_flakes(flake, context.inbox)

    def _failing_jobs(self, finding: Finding) -> list[Replay]:
        return self.context.replays.failing(finding) if self.context.replays else []

    def _failing_scripts(self, lead: Finding, base: BaseCommit) -> list[Sequence[Script]]:
        scripts = super()._failing_scripts(lead, base)
        for job in self._failing_jobs(lead):
            if not job.verdict.failing_tests:
                steps = (step for step in job.steps if not step.runs_tests)
                scripts.append([Script(step.script, step.is_check) for step in steps])
        return scripts

    def _run_checks(self, lead: Finding, patch: Patch, base: BaseCommit) -> Verification:
        return verify_with_jobs(patch, self._failing_jobs(lead), base, self.context)


def read_ci_status(context: SourceContext) -> Discovery:
    """Return the state of CI without changing the inbox, for a dispatch that runs without discovery."""
    return _read_from_context(context, _saved_discovery(context))[1]


def _saved_discovery(context: SourceContext) -> Discovery:
    return context.inbox.folder.load(DISCOVERY, Discovery) or Discovery()


def _read_from_context(context: SourceContext, saved: Discovery) -> tuple[SourceResult, Discovery]:
    if context.github is None:
        return SourceResult(SourceKind.CI, health=SourceHealth.SKIPPED, cause=NOT_ON_GITHUB), Discovery()
    runner, repository = context.environment.runner, context.environment.github.repository
    running = runner.workflow_path if runner and runner.is_in(repository) else None
    files = WorkflowFiles(context.inbox.folder.target, running, runner.action_repository if runner else None)
    return read_ci(context.github, context.inbox.findings, files, saved.run_reviews)


def read_ci(
    github: GitHub,
    known: Mapping[str, Finding],
    files: WorkflowFiles,
    reviewed: Mapping[str, str],
) -> tuple[SourceResult, Discovery]:
    """Return the failing workflows and other CI systems, and the state of CI on the default branch.

    `reviewed` is the last discovery's `run_reviews`.
    """
    github = github.limited(QuotaShare.CI)
    elsewhere = {key: finding for key, finding in known.items() if is_from_other_system(finding)}
    # From here on, `known` has only the failures of the default branch's workflows.
    known = {
        key: finding
        for key, finding in known.items()
        if _is_default_branch_failure(finding) and key not in elsewhere
    }
    # Restoring the state can take most of an idle beat's requests, as after a rename. The next beat has them.
    can_read_others = github.has_spare_request()
    pool = ThreadPoolExecutor(_THREADS)
    try:
        history = read_history(github, pool, files)
        branch = history.default_branch
        unread = OtherSystems(undecided=set(elsewhere))
        others = read_other_systems(github, branch, elsewhere) if branch and can_read_others else unread
        reviews = RunReviews(github, history, files, reviewed)
        results = _default_branch_results(history, known, reviews)
        red = results.red.values()

        def describe(seen: Observation) -> Observation:
            reader, earlier = github.remembering_jobs(), known.get(seen.finding_id)
            detailed = with_failure_details(reader, seen, earlier)
            return with_diagnosis(reader, detailed, earlier, history, files.target)

        failures = list(pool.map(describe, red))
    except GitHubError as error:
        return SourceResult(SourceKind.CI, health=SourceHealth.SKIPPED, cause=str(error)), Discovery()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # After a signal, do not wait for a slow reply.
    gaps = [*history.gaps, *results.gaps, *others.gaps]
    result = SourceResult(
        SourceKind.CI,
        observations=(*failures, *others.red, *_other_failures(history, known, results.run_by_hand)),
        health=SourceHealth.PARTIAL if gaps else SourceHealth.OK,
        cause=" ".join(dict.fromkeys(gaps)) or None,
        undecided=frozenset((results.undecided - results.red.keys()) | others.undecided),
    )
    green_commits = tuple(sorted(results.green_commits))
    ci_known = bool(red or others.red or green_commits)
    return result, Discovery(
        branch, green_commits, ci_known, run_reviews=reviews.conclusions, reruns=green_reruns(history)
    )


def _is_default_branch_failure(finding: Finding) -> bool:
    only_listed = finding.actionable_reason in (_OTHER_EVENT, _OTHER_BRANCH, _BRANCH_UNKNOWN)
    return finding.source is SourceKind.CI and not only_listed


class _WorkflowResults(Struct):
    """What the workflows say about the default branch."""

    red: dict[str, Observation] = field(default_factory=dict)  # by id
    green_commits: set[str] = field(default_factory=set)
    undecided: set[str] = field(default_factory=set)  # the ids of those that are neither red nor green
    run_by_hand: set[int] = field(default_factory=set)  # the workflows whose manual runs count
    gaps: list[str] = field(default_factory=list)  # why something may be missing


def _default_branch_results(
    history: RunHistory, known: Mapping[str, Finding], reviews: RunReviews
) -> _WorkflowResults:
    results = _WorkflowResults()
    own_runs = [run for run in history.runs if history.tests_default_branch(run)]
    for workflow in history.workflows:
        finding_id = _default_branch_id(workflow.name, history.default_branch, known)
        finding = known.get(finding_id)
        failure = finding.evidence if finding and not finding.is_closed else None
        try:
            manual = reviews.manual_runs(workflow, failure)
            runs = [*(run for run in own_runs if run.workflow_id == workflow.id), *manual]
            run = reviews.last_result(workflow, runs, failure)
        except GitHubError as error:
            results.gaps.append(str(error))
            continue
        if manual:
            results.run_by_hand.add(workflow.id)
        if run is None:
            if runs or finding:
                results.undecided.add(finding_id)
        elif _predates(run, finding, runs):
            results.undecided.add(finding_id)
        elif run.has_failed:
            # Two workflows of one name share an id. The first that is red is reported.
            results.red.setdefault(finding_id, _observation_of(finding_id, workflow.name, run, _ACTIONABLE))
        else:
            results.green_commits.add(run.head_sha)
    return results


def _default_branch_id(workflow: str, branch: str | None, known: Mapping[str, Finding]) -> str:
    """Return the id of a workflow's failure. It keeps its id until it is resolved, even over a rename."""
    unresolved = (finding for finding in known.values() if finding.status is not Status.RESOLVED)
    ongoing = (finding for finding in unresolved if finding.evidence.workflow == workflow)
    finding = max(ongoing, key=lambda each: (each.status is Status.PASSED, each.attempts), default=None)
    return finding.finding_id if finding else digest("ci", workflow, branch)


def _predates(run: Run, finding: Finding | None, runs: list[Run]) -> bool:
    """Return whether the run is older than the known failure, and so must not change the finding.

    Such a run looks like the newest while the failure is being re-run, or in an out-of-date list.
    """
    if finding is None or finding.status is Status.RESOLVED or finding.evidence.run_id is None:
        return False
    red_id = finding.evidence.run_id
    red = next((other for other in runs if other.id == red_id), None)
    return run.id < red_id if red is None else (run.created_at, run.id) < (red.created_at, red.id)


def _other_failures(
    history: RunHistory, known: Mapping[str, Finding], run_by_hand: set[int]
) -> Iterator[Observation]:
    """Yield the failures on other branches and events, which are listed and never worked on."""
    names = {workflow.id: workflow.name for workflow in history.workflows}
    counted = {run.workflow_id for run in history.runs if history.tests_default_branch(run)} | run_by_hand
    # These ids belong to the failures of the default branch.
    taken = {digest("ci", names[each], history.default_branch) for each in counted & names.keys()}
    taken |= known.keys()
    by_id: dict[str, list[Run]] = {}
    for run in history.runs:
        is_counted_manual = history.is_manual(run) and run.workflow_id in run_by_hand
        if run.workflow_id not in names or history.tests_default_branch(run) or is_counted_manual:
            continue
        finding_id = digest("ci", names[run.workflow_id], run.head_branch or "")
        is_pull_request = run.is_from_fork or run.event.startswith("pull_request")
        if finding_id in taken or (is_pull_request and run.head_branch == history.default_branch):
            # It only shares a name with the default branch, so it must not share its finding.
            finding_id = digest(finding_id, run.event)
        by_id.setdefault(finding_id, []).append(run)
    for finding_id, runs in by_id.items():
        if (newest := newest_decisive(runs)) and newest.has_failed:
            reason = _why_not_actionable(newest, history)
            yield _observation_of(finding_id, names[newest.workflow_id], newest, reason)


def _why_not_actionable(run: Run, history: RunHistory) -> str:
    if run.event not in BRANCH_EVENTS:
        return _OTHER_EVENT
    return _OTHER_BRANCH if history.default_branch else _BRANCH_UNKNOWN


def _observation_of(finding_id: str, workflow: str, run: Run, reason: str) -> Observation:
    workflow = workflow[:_MAX_TEXT_LENGTH]
    branch = (run.head_branch or "")[:_MAX_TEXT_LENGTH]
    return Observation(
        finding_id=finding_id,
        title=f"CI failure: {workflow} on {branch or 'an unknown branch'}",
        detail=f"{(run.display_title or run.head_sha)[:_MAX_TEXT_LENGTH]} ({run.conclusion})",
        evidence=Evidence(
            run_url=run.html_url,
            workflow=workflow,
            branch=branch,
            event=run.event,
            run_id=run.id,
            run_attempt=run.run_attempt,
        ),
        actionable=reason == _ACTIONABLE,
        actionable_reason=reason,
        priority=2 if reason == _ACTIONABLE else 0,
    )
