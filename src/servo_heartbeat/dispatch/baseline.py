"""The baseline: the oracle's verdict on the base commit, with CI's evidence on its failures.

It is saved for later beats. A red one is confirmed before money is spent.
"""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from servo_heartbeat.diagnosis.excerpt import errors_and_tail
from servo_heartbeat.diagnosis.history import HistoryUnavailable
from servo_heartbeat.dispatch.context import DispatchContext
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import digest
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.inbox.folder import BASELINE
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.comparison import format_names
from servo_heartbeat.proof.excuses import flaky_tests, names_failures
from servo_heartbeat.proof.oracle import Baseline, CiEvidence, Verdict, read_oracle
from servo_heartbeat.proof.verifier import BaseCommit, Verifier
from servo_heartbeat.report import OracleStatus
from servo_heartbeat.sources.ci_evidence import (
    ci_state,
    failing_in_ci,
    find_green_commit,
    read_checking_workflows,
    read_failures,
    red_runs,
)
from servo_heartbeat.sources.ci_history import WorkflowFiles
from servo_heartbeat.sources.oracle import needs_verdict, record_baseline
from servo_heartbeat.sources.red_base import is_broken_in_ci_too
from servo_heartbeat.workspace.base import BaseNotFound
from servo_heartbeat.workspace.factory import WorkspaceFactory
from servo_heartbeat.workspace.missing_parts import refusal_for_red_base

log = logging.getLogger(__name__)

_HINT_FOR_THE_IMAGE = (
    "The Docker action has Python, git and make, and none of the job's tools. Install what is missing with "
    "`setup` in .servo/heartbeat.yml, or use the composite action, which runs on the job's toolchain."
)


class _NoVerdict(Exception):
    """The oracle gives no verdict on the green commit. The message says why."""


def workspaces_if_needed(context: DispatchContext) -> WorkspaceFactory | None:
    """Return the base's workspace factory, or None if the beat is idle or there is no base."""
    is_asked_for = context.invocation.base or context.invocation.finding
    if not (is_asked_for or needs_verdict(context.inbox.findings.values(), context.discovery)):
        return None
    try:
        return context.sources.context.workspaces
    except BaseNotFound as error:
        text = f"Nothing can be attempted: {error}. {NoticeCode.NO_BASE.recovery}"
        context.notices.add(NoticeCode.NO_BASE, text)
        return None


def prepare_base(context: DispatchContext) -> BaseCommit | None:
    """Return the base with the oracle's verdict.

    Return None if the beat is idle, or if an alert or a notice says why the base cannot be used.
    """
    if not (workspaces := workspaces_if_needed(context)):
        return None
    config, folder, commit = context.config, context.inbox.folder, workspaces.base.commit
    oracle = read_oracle(folder.target, commit)
    verifier = Verifier(workspaces, oracle, config, context.environment)
    threshold = context.environment.variables.get("THRESHOLD")
    settings = (oracle.script, config.setup, config.sandbox, config.expose, config.pass_env, threshold)

    def key_of(commit: str) -> str:
        return digest(commit, *settings, *config.network_in_digest)

    saved = folder.load(BASELINE, Baseline)
    if saved and saved.key == key_of(commit) and _still_holds(saved, verifier, context):
        baseline = saved
    else:
        baseline = _new_baseline(key_of(commit), commit, verifier, context)
    base = BaseCommit(workspaces, verifier, baseline.verdict)
    context.progress.base_oracle = base.assessment.status
    if workspaces.network and not base.verdict.is_green:  # The verdict may be from an earlier beat.
        workspaces.network.report(base.verdict.blocked_hosts)
    try:
        _ask_ci(base, _known_verdicts(saved, key_of), context)
    except GitHubError as error:
        text = f"The oracle is red, and CI could not be asked whether it fails in the same way. {error}"
        context.notices.add(NoticeCode.CI_UNCONFIRMED, text)
        return None
    if verifier.base_runs.ci is not baseline.ci:
        folder.save(BASELINE, replace(baseline, ci=verifier.base_runs.ci))
    context.progress.base_oracle = base.assessment.status
    return base if record_baseline(base, context.sources.context) else None


def confirm_baseline(base: BaseCommit, context: DispatchContext) -> bool:
    """Return whether the baseline still holds. Call this before each attempt.

    A failure from an earlier beat may have had a temporary cause. Any patch would then seem to fix it,
    or be excused for causing it again.
    """
    if base.verdict.is_green:
        return True
    folder = context.inbox.folder
    refusal = refusal_for_red_base(base.workspaces.missing_parts, base.verdict.output)
    if refusal and not (base.is_green or is_broken_in_ci_too(context.inbox.findings.values(), base)):
        folder.remove(BASELINE)  # Otherwise it would still be used after the missing part is fetched.
        raise refusal
    saved = folder.load(BASELINE, Baseline)
    if saved is None:  # An earlier call found the oracle green, and removed it.
        return False
    if saved.run_id == context.run_id:
        return True
    log.info("The base was red in an earlier beat. Running the oracle again to confirm that")
    was_green = base.is_green
    base.verifier.base_runs.add(base.verdict, run_oracle_on_base(base.verifier, context))
    if base.is_green != was_green:
        folder.remove(BASELINE)
        text = "The oracle's result on this commit has changed since an earlier beat."
        context.notices.add(NoticeCode.ORACLE_FLAKY, f"{text} The next beat checks it again.")
        return False
    folder.save(BASELINE, replace(saved, run_id=context.run_id, reruns=base.verifier.base_runs.reruns))
    return True


def record_excuses(base: BaseCommit, context: DispatchContext) -> None:
    """Say what is excused, and save the runs on the base that verifying patches has added."""
    folder, reruns = context.inbox.folder, base.verifier.base_runs.reruns
    if names := base.assessment.excuses.names:
        text = f"These fail only here or are flaky, and do not count against a patch: {format_names(names)}."
        context.notices.add(NoticeCode.FAILURES_EXCUSED, text)
    # A red oracle that names no failure gets no notice here. If that stops the work, an alert says so.
    if (obstacle := base.assessment.obstacle) and (base.verdict.is_green or names_failures(base.verdict)):
        text = f"A failure that may be flaky, or happen only here, cannot be excused. {obstacle}"
        context.notices.add(NoticeCode.NOT_EXCUSED, text)
    saved = folder.load(BASELINE, Baseline)
    if saved is None or flaky_tests((base.verdict, *reruns)) <= flaky_tests((base.verdict, *saved.reruns)):
        return  # No further test has turned out to be flaky.
    if saved.run_id == context.run_id:
        folder.save(BASELINE, replace(saved, reruns=reruns))
    else:  # The machine may have changed since the first run, so the next beat starts again.
        folder.remove(BASELINE)


def run_oracle_on_base(verifier: Verifier, context: DispatchContext) -> Verdict:
    """Return the oracle's verdict on the base, or refuse the beat if the oracle cannot give one."""
    verdict = verifier.run_oracle()
    if verdict.status is OracleStatus.BROKEN:
        hint = _HINT_FOR_THE_IMAGE if context.environment.sandbox_user else None
        what = f"the oracle could not check the base:\n{errors_and_tail(verdict.output)}"
        raise Refusal(Reason.ORACLE_ENV_ERROR, what, hint)
    return verdict


def _still_holds(saved: Baseline, verifier: Verifier, context: DispatchContext) -> bool:
    """Give the verifier the saved evidence, and return whether it can be used without a new run."""
    if not (saved.verdict.is_green or saved.reruns):  # An earlier release saved too little to excuse.
        return False
    verifier.base_runs.use(saved.reruns, saved.ci)
    # A commit can turn red with no change of its own, through a dependency or the date.
    is_newly_red = _reported_red(context) not in ("", saved.reported_red)
    assessment = verifier.base_runs.assess(saved.verdict)
    return not (is_newly_red and assessment.is_green and not assessment.is_unreliable)


def _reported_red(context: DispatchContext) -> str:
    """Return a digest of the queued findings that say that the base is red, or "" if there are none."""
    queued = (finding for finding in context.inbox.findings.values() if finding.is_candidate)
    reports = sorted(
        digest(finding.evidence_digest, finding.evidence.run_id, finding.evidence.run_attempt)
        for finding in queued
        if context.sources.of(finding).fixes_red_base
    )
    return digest(*reports) if reports else ""


def _new_baseline(key: str, commit: str, verifier: Verifier, context: DispatchContext) -> Baseline:
    log.info("Running the oracle on the base")
    verdict = run_oracle_on_base(verifier, context)
    reruns: tuple[Verdict, ...] = ()
    if not verdict.is_green:
        log.info("The base is red. Running the oracle again to confirm that")
        reruns = (run_oracle_on_base(verifier, context),)
    is_flaky = any(run.is_green for run in reruns)
    baseline = Baseline(
        key, verdict, is_flaky, context.run_id, reruns, commit=commit, reported_red=_reported_red(context)
    )
    context.inbox.folder.save(BASELINE, baseline)
    verifier.base_runs.use(reruns, None)
    return baseline


def _known_verdicts(saved: Baseline | None, key_of: Callable[[str], str]) -> dict[str, Verdict]:
    """Return the verdicts that the saved baseline has, by commit, if the oracle and settings are the same."""
    if saved is None or saved.key != key_of(saved.commit):
        return {}
    known = {saved.commit: min((saved.verdict, *saved.reruns), key=lambda run: len(run.failing_tests))}
    if saved.ci and saved.ci.commit and saved.ci.verdict:
        known[saved.ci.commit] = saved.ci.verdict
    return known


def _ask_ci(base: BaseCommit, known: dict[str, Verdict], context: DispatchContext) -> None:
    """Bring CI's evidence up to date, if there is a failure to excuse. An outage keeps the saved one."""
    runs, github = base.verifier.base_runs, context.sources.context.github
    is_current = runs.ci is not None and runs.ci.state == ci_state(context.sources.context)
    has_failure = not base.verdict.is_green and names_failures(base.verdict)
    if github and context.discovery.ci_known and has_failure and not is_current:
        runs.use(runs.reruns, _read_evidence(base, known, github.limited(), context))


def _read_evidence(
    base: BaseCommit, known: dict[str, Verdict], github: GitHub, context: DispatchContext
) -> CiEvidence:
    """Return CI's evidence on the base's failures. `known` has the saved verdicts on other commits.

    Raise GitHubError if a later beat may be able to read what this one cannot.
    """
    files = WorkflowFiles(base.workspaces.base.top)
    state = ci_state(context.sources.context)
    try:
        workflows = read_checking_workflows(github, context.discovery.default_branch or "", files)
        runs = (run for workflow in workflows for run in workflow.runs)
        if any(run.conclusion is None and run.head_sha == base.commit for run in runs):
            state = ""  # CI is still running, so the next beat asks again.
        commit = find_green_commit(github, workflows, base.commit)
        if commit is None:
            return CiEvidence(state)
        failures = read_failures(github, red_runs(workflows, context.inbox.findings.values()))
        failing_now = tuple(sorted(failing_in_ci(base.verdict, failures)))
        if commit != base.commit:
            verdict = known.get(commit) or _run_oracle_on(commit, base, context)
            return CiEvidence(state, commit, verdict, failing_now)
        if failures and not any(failure.log.strip() for failure in failures):
            raise _NoVerdict("CI passed and later failed on this commit, and its log does not say on what.")
        return CiEvidence(state, commit, None, failing_now)
    except GitHubError as error:
        if not error.is_lasting:
            raise
        return CiEvidence(state, obstacle=f"CI's jobs or logs cannot be read. {error}")
    except _NoVerdict as error:
        return CiEvidence(state, obstacle=str(error))


def _run_oracle_on(commit: str, base: BaseCommit, context: DispatchContext) -> Verdict:
    """Run the base's oracle on another commit's files. They are given as a patch, to reuse the setup."""
    log.info("Running the oracle on %s, the last commit that CI passed", commit[:12])
    try:
        patch = context.sources.context.history.patch_to(commit, base.workspaces.patch_store)
    except HistoryUnavailable as error:
        raise _NoVerdict(f"The last commit that CI passed cannot be used. {error}") from error
    verdict = base.verifier.run_oracle(patch)
    if verdict.status is OracleStatus.BROKEN:
        what = f"The last commit that CI passed, {commit[:12]},"
        raise _NoVerdict(f"{what} cannot be checked with today's `setup` and oracle.")
    return verdict
