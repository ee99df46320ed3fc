"""Starts the experiments that explain a red base, once for each piece of evidence."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf

from msgspec.structs import replace

from servo_heartbeat.diagnosis import briefing
from servo_heartbeat.diagnosis.experiments import Experiments
from servo_heartbeat.diagnosis.history import HistoryUnavailable
from servo_heartbeat.diagnosis.reading import redacted, same_tests, with_tests, without_conclusions
from servo_heartbeat.diagnosis.runs import KnownFailure, Runs, error_types
from servo_heartbeat.errors import Refusal
from servo_heartbeat.findings import Cause, Diagnosis, Finding, Status, digest
from servo_heartbeat.inbox.folder import EXPERIMENTS
from servo_heartbeat.proof.checks import mentioned_in
from servo_heartbeat.proof.excuses import apply_excuses, flaky_tests
from servo_heartbeat.proof.reports import CaseResult
from servo_heartbeat.proof.verifier import BaseCommit
from servo_heartbeat.render.escape import shorten
from servo_heartbeat.sources.source import ContextBlock, SourceContext
from servo_heartbeat.system.signals import seconds_to_deadline
from servo_heartbeat.workspace.setup_script import SetupFailed

log = logging.getLogger(__name__)

_BUG = "Heartbeat has a bug in the experiments. Please report it with the traceback in the log."
_SHARE_OF_DEADLINE = 1 / 3  # The rest is for attempts.
_MAX_DIFF_CHARACTERS = 20_000
_MAX_RUNS_FOR_AN_EXCUSE = 6


def open_runs(base: BaseCommit, context: SourceContext) -> Runs:
    """Return the beat's runs. They go on from an earlier beat's only if a diagnosis is unfinished."""
    if context.experiment_runs is None:
        inbox, config = context.inbox, context.config
        if not any(map(is_unfinished, inbox.findings.values())):
            inbox.folder.remove(EXPERIMENTS)
        # A failure is the same on a later base. The rate of a flaky test is measured on one.
        commit = base.is_green and base.commit
        scope = digest(base.verifier.oracle.script, config.setup, commit, *config.network_in_digest)
        seconds = min(config.budget.diagnosis or inf, seconds_to_deadline() * _SHARE_OF_DEADLINE)
        context.experiment_runs = Runs(base, inbox.folder, scope, seconds, config.oracle.timeout)
    return context.experiment_runs


def is_unfinished(finding: Finding) -> bool:
    is_wanted = not (finding.is_closed or finding.status is Status.PASSED)
    return is_wanted and finding.diagnosis is not None and finding.diagnosis.is_unfinished


def diagnose(findings: Sequence[Finding], base: BaseCommit, context: SourceContext) -> None:
    """Update each finding's diagnosis."""
    for finding in findings:
        first = finding.diagnosis
        if first is None or finding.status in (Status.SKIPPED, Status.PASSED):
            continue
        failure = failure_here(finding, first, base, context)
        if not _is_reproduced(failure, base) and first.cause in (Cause.COMMIT, Cause.DEPENDENCY):
            continue  # It has been fixed, and CI has yet to say so.
        if first.is_unfinished or first.tested_on != _tested_on(first, failure, base):
            diagnosis = _experiment(finding, first, failure, base, context)
            if diagnosis.cause is Cause.FLAKY and not (base.is_green or failure.job):
                # With a pass of the whole oracle, the tests are excused and hold up nothing else.
                base.verifier.base_runs.find_flaky(base.verdict, failure.tests, _MAX_RUNS_FOR_AN_EXCUSE)
            failure = failure_here(finding, diagnosis, base, context)  # as the next beat will see it
            diagnosis = replace(diagnosis, tested_on=_tested_on(diagnosis, failure, base))
            context.inbox.put(replace(finding, diagnosis=redacted(diagnosis, context.environment.secrets)))
            context.inbox.save_changes()


def flaky_on_base(first: Diagnosis, base: BaseCommit) -> Diagnosis | None:
    """Return the diagnosis `flaky` if the oracle's own runs on the base have already shown that."""
    runs = (base.verdict, *base.verifier.base_runs.reruns)
    if first.tests and base.verdict.tests:
        tests = same_tests(first.tests, flaky_tests(runs))
        failed = sum(not run.failing_tests.isdisjoint(tests) for run in runs)
    else:
        failed = 0 if first.outage else sum(not run.is_green for run in runs)
    if not 0 < failed < len(runs):
        return None
    return replace(
        without_conclusions(first),
        cause=Cause.FLAKY,
        suspicion=None,
        failed_runs=failed,
        total_runs=len(runs),
        notes=("The base both fails and passes here.",),
    )


def failure_here(
    finding: Finding, diagnosis: Diagnosis, base: BaseCommit, context: SourceContext
) -> KnownFailure:
    """Return what to look for: the oracle's failure, or that of a job which the oracle lacks."""
    jobs = context.replays.failing(finding) if context.replays else []
    if jobs and (base.is_green or not diagnosis.tests):
        verdict = jobs[0].verdict
        return KnownFailure(verdict.failing_tests, errors=error_types(verdict.output), job=jobs[0])
    return _failure_of_oracle(diagnosis, finding.evidence.failures, base)


def _failure_of_oracle(diagnosis: Diagnosis, steps: Sequence[str], base: BaseCommit) -> KnownFailure:
    """Return the part of the base's failure that the finding is about, or all of it if that is not clear.

    On a green base, return those of the finding's tests that run here.
    """
    excuses = base.assessment.excuses
    verdict = apply_excuses(base.assessment.verdict, excuses)
    if base.is_green:
        passing = (name for name, result in verdict.tests.items() if result is CaseResult.PASSED)
        return KnownFailure(frozenset(same_tests(diagnosis.tests, list(passing))) - excuses.tests)
    failed_checks = {name for name, check in verdict.checks.items() if not check.passed} - excuses.checks
    linters = (name for name in failed_checks if not verdict.checks[name].runs_tests)
    named_linters = [] if diagnosis.tests else mentioned_in(" ".join(steps).lower(), linters)
    tests = same_tests(diagnosis.tests, verdict.failing_tests) or verdict.failing_tests
    failure = KnownFailure(errors=error_types(verdict.output), excused=excuses.tests | excuses.flaky)
    if tests and not named_linters:
        return replace(failure, tests=frozenset(tests))
    return replace(failure, checks=frozenset(named_linters or failed_checks))


def diagnosis_blocks(
    diagnosis: Diagnosis, failure: KnownFailure, base: BaseCommit, context: SourceContext
) -> Iterator[ContextBlock]:
    """Yield what the agent is told: the cause, the culprit's diff, and how to run only these tests."""
    yield ContextBlock("The diagnosis, from logs and experiments", briefing.describe(diagnosis))
    if diagnosis.culprit:
        with suppress(HistoryUnavailable):
            context.history.reach(diagnosis.culprit)
            diff = context.environment.secrets.redact(context.history.diff(diagnosis.culprit))
            yield ContextBlock("The commit that broke it", shorten(diff, _MAX_DIFF_CHARACTERS))
    scripts = f"{base.verifier.oracle.script}\n{base.read_project_file('package.json')}"
    command = briefing.command_for(failure.tests, base.workspaces.patch_store.entries, scripts)
    if command and not failure.job:
        yield ContextBlock("A command that runs only the failing tests", command)


def _experiment(
    finding: Finding, first: Diagnosis, failure: KnownFailure, base: BaseCommit, context: SourceContext
) -> Diagnosis:
    is_reproduced = _is_reproduced(failure, base)
    if not is_reproduced and (flaky := flaky_on_base(first, base)):
        return flaky
    runs = open_runs(base, context)
    # If the beat is cut off now, the next one keeps the results so far.
    context.inbox.put(replace(finding, diagnosis=replace(first, is_unfinished=True)))
    context.inbox.save_changes()
    if failure.tests and not first.tests and is_reproduced:
        first = with_tests(first, failure.tests)
    experiments = Experiments(first, runs, context.history, context.config.setup or "")
    try:
        return experiments.explain(failure, is_reproduced=is_reproduced)
    except (Refusal, SetupFailed, OSError):
        raise
    except Exception:  # A fix does not depend on a diagnosis, so the beat goes on.
        log.exception("Unexpected error in the experiments")
        return replace(first, notes=(_BUG,), is_unfinished=False)


def _is_reproduced(failure: KnownFailure, base: BaseCommit) -> bool:
    return failure.job is not None or not base.is_green


def _tested_on(diagnosis: Diagnosis, failure: KnownFailure, base: BaseCommit) -> str:
    """Return a digest that changes when experiments could show something new."""
    if not _is_reproduced(failure, base):
        return digest("green")
    # A test that was flaky may be simply broken on a later commit.
    return digest("red", failure.key, base.commit if diagnosis.cause is Cause.FLAKY else "")
