"""Flaky tests as a source. A test becomes a finding once one commit has both failed and passed it."""

import logging
from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from servo_heartbeat.diagnosis import briefing
from servo_heartbeat.diagnosis.flakes import MAX_LUCK, Tally, measure, passes_needed
from servo_heartbeat.diagnosis.reading import name_words, same_tests, with_tests
from servo_heartbeat.diagnosis.runs import KnownFailure, OutOfTime, RunState
from servo_heartbeat.findings import (
    MERGED,
    Cause,
    Diagnosis,
    Evidence,
    Finding,
    Observation,
    SourceKind,
    SourceResult,
    Status,
    digest,
)
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.proof.checks import own_name
from servo_heartbeat.proof.excuses import flaky_tests
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.report import Ending
from servo_heartbeat.sources.diagnosing import diagnosis_blocks, open_runs
from servo_heartbeat.sources.red_base import red_base_findings
from servo_heartbeat.sources.source import AgentContext, Candidate, ContextBlock, NoAgent, Source
from servo_heartbeat.system.clock import now, timestamp
from servo_heartbeat.system.git import Patch

log = logging.getLogger(__name__)

_MAX_TESTS = 5  # If more fail together, they have one cause, and the first few stand for it.
_FORGET_AFTER = timedelta(days=30)
_ACTIONABLE, _TOO_RARE = "flaky_test", "flake_not_reproduced"


class FlakySource(Source):
    kind = SourceKind.FLAKY
    label = "Flaky tests"
    task = """\
A test is flaky: on one commit it sometimes fails and sometimes passes. Find out why, and remove the cause.
Do not retry, skip or weaken it. Your patch is accepted only if ./oracle.sh passes in a clean checkout that
has the patch and nothing else, and the test then passes many times in a row."""

    def read(self) -> Iterator[SourceResult]:
        """Yield nothing, because flakes are seen elsewhere. Resolve those that are fixed or long unseen."""
        inbox, expiry = self.context.inbox, timestamp(now() - _FORGET_AFTER)
        own = [finding for finding in inbox.findings.values() if finding.source is self.kind]
        for finding in own:
            was_reopened = finding.diagnosis is not None and finding.diagnosis.tested_on is None
            if was_reopened and not finding.actionable:
                inbox.put(replace(finding, actionable=True, actionable_reason=_ACTIONABLE))
        if over := frozenset(finding.finding_id for finding in own if _is_over(finding, expiry)):
            inbox.update(SourceResult(self.kind, scope=over))
        return iter(())

    def record_runs(self, base: BaseCommit) -> None:
        """Record the flakes that this beat's runs have shown. A later beat works on them."""
        inbox = self.context.inbox
        for finding in red_base_findings(inbox.findings.values()):
            if finding.diagnosis and finding.diagnosis.cause is Cause.FLAKY:
                record_flakes(finding.diagnosis, inbox)
        runs = (base.verdict, *base.verifier.base_runs.reruns)
        for test in sorted(flaky_tests(runs))[:_MAX_TESTS]:
            failed = [run for run in runs if test in run.failing_tests]
            seen = Diagnosis(Cause.FLAKY, (test,), failed[0].output_tail, None, commit=base.commit)
            record_flakes(replace(seen, failed_runs=len(failed), total_runs=len(runs)), inbox)

    def agent_context(self, candidate: Candidate) -> AgentContext | NoAgent:
        """Measure the test's rate first. If it hardly ever fails here, no fix could be proven."""
        lead, base = candidate.lead, self.context.checked_base
        if lead.diagnosis is None:
            return NoAgent.DENIED
        try:
            failure, tally = self._measure(lead, base)
        except OutOfTime:
            self.context.inbox.put(replace(lead, diagnosis=replace(lead.diagnosis, is_unfinished=True)))
            return NoAgent.POSTPONED
        diagnosis = replace(lead.diagnosis, is_unfinished=False, tested_on=digest(base.commit))
        if tally.is_mixed:
            diagnosis = replace(diagnosis, failed_runs=tally.failed, total_runs=tally.total)
        lead = replace(lead, diagnosis=diagnosis, detail=_detail(diagnosis))
        if _passes_needed(tally) is None:
            self.context.inbox.put(replace(lead, actionable=False, actionable_reason=_TOO_RARE))
            return NoAgent.DENIED
        self.context.inbox.put(lead)
        blocks = [
            *diagnosis_blocks(diagnosis, failure, base, self.context),
            ContextBlock("From a run in which it failed", diagnosis.excerpt),
        ]
        return AgentContext(Candidate((lead,)), blocks, briefing.topic(diagnosis))

    def problem(self, candidate: Candidate) -> str:
        diagnosis = candidate.lead.diagnosis
        return f"The flaky test {' '.join(diagnosis.tests)}" if diagnosis else ""

    def verify(self, candidate: Candidate, patch: Patch, base: BaseCommit) -> Verification:
        """Accept a patch after which the test passes too often for luck."""
        lead = candidate.lead
        verification = base.verifier.verify(
            patch, base.verdict, needs_new_tests=False, problem=self.problem(candidate)
        )
        if not (verification.is_proven or verification.is_open_to_review):
            return verification
        try:
            failure, tally = self._measure(lead, base)
        except OutOfTime:
            why = "There was no time left to measure how often the test fails without the patch."
            return replace(verification, ending=Ending.UNPROVABLE, explanation=why, is_undecided=True)
        if (needed := _passes_needed(tally)) is None:
            why = "Without the patch, the test does not fail often enough here for passes to prove anything."
            return replace(verification, ending=Ending.UNPROVABLE, explanation=why)
        log.info("Running the flaky test %d times with the patch", needed)
        for number in range(1, needed + 1):
            verdict = base.verifier.run_experiment(patch, failure.selection)
            if failure.judge(verdict).state is not RunState.PASSES:
                why = f"The test is still flaky: it did not pass in run {number} of {needed} with the patch."
                return replace(verification, ending=Ending.BELOW_THRESHOLD, explanation=why, verdict=verdict)
        why = (
            f"The test failed in {tally.failed} of {tally.total} runs on the base, and passed {needed} times "
            f"in a row with the patch. The chance of that by luck is under {MAX_LUCK:.0%}."
        )
        return replace(verification, explanation=f"{verification.explanation} {why}")

    @classmethod
    def commit_subject(cls, lead: Finding) -> str:
        return "Fix a flaky test"

    @classmethod
    def pull_title(cls, lead: Finding, count: int) -> str:
        tests = lead.diagnosis.tests if lead.diagnosis else ()
        return f"Fix the flaky test {own_name(tests[0])}" if tests else cls.commit_subject(lead)

    def _measure(self, finding: Finding, base: BaseCommit) -> tuple[KnownFailure, Tally]:
        """Return how often the test fails on the base: alone, or else among all the others."""
        names = finding.diagnosis.tests if finding.diagnosis else ()
        failure = KnownFailure(frozenset(same_tests(names, base.assessment.verdict.tests)))
        if not failure.tests:
            return failure, Tally()
        runs = open_runs(base, self.context)
        tally = measure(runs, failure)
        if not tally.is_mixed and (tally.failed or failure.tests & base.assessment.excuses.flaky):
            failure = replace(failure, runs_all_tests=True)
            tally = measure(runs, failure)
        return failure, tally


def record_flakes(seen: Diagnosis, inbox: Inbox) -> None:
    """Give each flaky test a finding, or note that a known one was seen again."""
    for test in seen.tests[:_MAX_TESTS]:
        own = [finding for finding in inbox.findings.values() if finding.source is SourceKind.FLAKY]
        known = next((item for item in own if item.diagnosis and _is_about(item.diagnosis, test)), None)
        if known and known.evidence.commit_sha == seen.commit:
            continue
        if known and known.status is not Status.RESOLVED:
            inbox.put(replace(known, last_seen_at=timestamp(now())))
            continue
        diagnosis = with_tests(Diagnosis(Cause.FLAKY, (), seen.excerpt, None, commit=seen.commit), [test])
        diagnosis = replace(diagnosis, failed_runs=seen.failed_runs, total_runs=seen.total_runs)
        observation = Observation(
            finding_id=known.finding_id if known else digest("flaky", *name_words(test)),
            title=f"Flaky test: {test}",
            detail=_detail(diagnosis),
            evidence=Evidence(commit_sha=seen.commit),
            actionable=True,
            actionable_reason=_ACTIONABLE,
            priority=1,
            diagnosis=diagnosis,
        )
        inbox.update(SourceResult(SourceKind.FLAKY, (observation,), scope=frozenset()))


def _is_about(diagnosis: Diagnosis, test: str) -> bool:
    return bool(same_tests(diagnosis.tests, [test]) or same_tests([test], diagnosis.tests))


def _detail(diagnosis: Diagnosis) -> str:
    return diagnosis.rate or "One commit both failed and passed it"


def _passes_needed(tally: Tally) -> int | None:
    return passes_needed(tally.failed, tally.total) if tally.is_mixed else None


def _is_over(finding: Finding, expiry: str) -> bool:
    if finding.status is Status.PASSED:
        return finding.outcome is not None and finding.outcome.reason == MERGED
    return finding.last_seen_at < expiry
