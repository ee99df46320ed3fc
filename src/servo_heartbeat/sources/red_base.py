"""What the `ci` and `oracle` sources share: all their findings mean that the default branch is red.

One patch has to fix them all, so one finding leads every attempt, and the others are put on hold.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from servo_heartbeat.diagnosis import briefing
from servo_heartbeat.diagnosis.failing_tests import failing_tests
from servo_heartbeat.diagnosis.reading import same_tests
from servo_heartbeat.findings import (
    MAX_PAID_ATTEMPTS,
    RED_BASE_SOURCES,
    Cause,
    Finding,
    HoldReason,
    SourceKind,
    Status,
    digest,
)
from servo_heartbeat.inbox.lifecycle import is_held, put_on_hold, release_hold
from servo_heartbeat.proof.excuses import apply_excuses
from servo_heartbeat.proof.formatters import Script, formatter_commands
from servo_heartbeat.proof.oracle import ORACLE
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.report import Ending
from servo_heartbeat.skills.topic import Topic
from servo_heartbeat.sources.ci_checks import is_from_other_system
from servo_heartbeat.sources.ci_logs import failure_blocks
from servo_heartbeat.sources.diagnosing import diagnose, diagnosis_blocks, failure_here
from servo_heartbeat.sources.source import (
    AgentContext,
    Candidate,
    ContextBlock,
    FreeFix,
    Reproduction,
    Source,
)
from servo_heartbeat.sources.watchers import fix_commands, rescan_findings, with_rescans
from servo_heartbeat.system.git import Patch

_MAX_WORKFLOWS_SHOWN = 3
_ONLY_FLAKY = "The failing tests are flaky. They also pass without the patch, so they prove nothing."


class RedBaseSource(Source):
    """A source whose findings are fixed by turning the oracle green.

    A candidate is the lead followed by every queued watcher finding. What a linter reports may be why the
    base is red, and then its free fixer is enough.
    """

    fixes_red_base = True
    task = """\
The project's check, ./oracle.sh, fails. Make it pass by fixing the cause.
Your patch is accepted only if ./oracle.sh passes in a clean checkout that has the patch and nothing else,
and every test that runs today still runs."""

    def check_base(self, base: BaseCommit) -> None:
        diagnose(red_base_findings(self.context.inbox.findings.values(), self.kind), base, self.context)

    def reproduction(self, finding: Finding, base: BaseCommit) -> Reproduction:
        return Reproduction(is_reproduced=not (base.is_green or _is_only_flaky(finding, base)))

    def group(self, queued: Sequence[Finding]) -> list[Candidate]:
        lead = _lead(red_base_findings(queued))
        if lead is None or lead.source is not self.kind:
            return []
        return [Candidate((lead, *(finding for finding in queued if finding.source is SourceKind.WATCHER)))]

    def free_fix(
        self, candidate: Candidate, planned: Sequence[Candidate], base: BaseCommit
    ) -> FreeFix | None:
        commands = fix_commands(candidate.findings[1:], self.context)
        if not apply_excuses(base.assessment.verdict, base.assessment.excuses).failing_tests:
            for scripts in self._failing_scripts(candidate.lead, base):
                commands += formatter_commands(scripts, base.read_project_file)
        if not commands:
            return None
        return FreeFix(candidate, commands, {candidate.lead.finding_id: digest(base.commit, *commands)})

    def agent_context(self, candidate: Candidate) -> AgentContext:
        """Return the diagnosis, and the failing workflows with their logs, the lead's first."""
        lead, github, base = candidate.lead, self.context.github, self.context.checked_base
        workflows = red_base_findings(self.context.inbox.findings.values(), SourceKind.CI)
        workflows.sort(key=lambda finding: finding.finding_id != lead.finding_id)
        blocks: list[ContextBlock] = []
        if lead.diagnosis:
            failure = failure_here(lead, lead.diagnosis, base, self.context)
            blocks += diagnosis_blocks(lead.diagnosis, failure, base, self.context)
        for finding in workflows[:_MAX_WORKFLOWS_SHOWN]:
            blocks.append(ContextBlock("A failing workflow", f"{finding.title}\n{finding.detail}"))
            if _fails_alike_here(finding, base):  # The oracle's output has the same tracebacks.
                blocks.append(ContextBlock("Failing jobs and steps", "\n".join(finding.evidence.failures)))
            elif github:
                blocks += failure_blocks(github, finding.evidence)
        if lead.diagnosis is None:
            return AgentContext(Candidate((lead,)), blocks, Topic(base.verdict.output, is_log=True))
        topic, advice = briefing.topic(lead.diagnosis), briefing.advice(lead.diagnosis)
        return AgentContext(Candidate((lead,)), blocks, topic, advice)

    def verify(self, candidate: Candidate, patch: Patch, base: BaseCommit) -> Verification:
        """Accept a patch that turns the base green, unless it does so by silencing a scanner."""
        verification = self._run_checks(candidate.lead, patch, base)
        if verification.is_proven and not self.reproduction(candidate.lead, base).is_reproduced:
            return replace(verification, ending=Ending.UNPROVABLE, explanation=_ONLY_FLAKY)
        watched = candidate.findings[1:]
        if not (verification.is_proven and watched):
            return verification
        rescans = rescan_findings(watched, patch, base, self.context)
        for failure in (rescan.failure for rescan in rescans):
            if failure and failure.ending is Ending.TAMPERED:
                return replace(verification, ending=failure.ending, explanation=failure.why)
        return with_rescans(verification, watched, rescans)

    @classmethod
    def commit_subject(cls, lead: Finding) -> str:
        return "Make the oracle pass"

    def _run_checks(self, lead: Finding, patch: Patch, base: BaseCommit) -> Verification:
        return base.verifier.verify(patch, base.verdict, needs_new_tests=False)

    def _failing_scripts(self, lead: Finding, base: BaseCommit) -> list[Sequence[Script]]:
        """Return the scripts of each check that a patch must turn green."""
        return [] if base.is_green else [[Script(f"./{ORACLE}")]]


def red_base_findings(findings: Iterable[Finding], source: SourceKind | None = None) -> list[Finding]:
    """Return the unresolved findings that say that the default branch is red: all, or those of one source."""
    sources = (source,) if source else RED_BASE_SOURCES
    return [
        finding
        for finding in findings
        if finding.source in sources
        and finding.status is not Status.RESOLVED
        and (finding.actionable or is_held(finding))
    ]


def covered_by(lead: Finding, findings: Iterable[Finding]) -> tuple[str, ...]:
    """Return the fingerprints of the other red-base findings, which an attempt at `lead` also stands for."""
    others = (finding for finding in red_base_findings(findings) if finding.finding_id != lead.finding_id)
    return tuple(map(_fingerprint, others))


def with_holds(
    findings: Iterable[Finding], base: BaseCommit, source_of: Callable[[Finding], Source]
) -> Iterator[Finding]:
    """Yield each open red-base finding, put on hold or released according to the base and the attempts."""
    red = red_base_findings(findings)
    waiting = [release_hold(finding) for finding in red if finding.status is Status.OPEN]
    lead = _lead(waiting)
    no_attempts_left = sum(finding.paid_attempts for finding in red) >= MAX_PAID_ATTEMPTS
    for finding in waiting:
        was_reopened = finding.attempts and not finding.paid_attempts
        if not (reproduction := source_of(finding).reproduction(finding, base)).is_reproduced:
            yield put_on_hold(finding, HoldReason.NOT_REPRODUCED, reproduction.why_not)
        elif base.is_green:  # Only its own jobs fail, so no other attempt stands for it.
            yield finding
        elif no_attempts_left and not was_reopened:
            yield put_on_hold(finding, HoldReason.SAME_RED_BASE)
        elif finding is lead and finding.outcome:
            yield finding
        elif any(_attempt_covers(other, finding, base.commit) for other in red):
            yield put_on_hold(finding, HoldReason.SAME_RED_BASE)
        else:
            yield finding


def is_broken_in_ci_too(findings: Iterable[Finding], base: BaseCommit) -> bool:
    """Return whether a commit or a release was shown to break tests both in CI and in this clone."""
    return any(
        finding.diagnosis.cause in (Cause.COMMIT, Cause.DEPENDENCY) and _fails_alike_here(finding, base)
        for finding in red_base_findings(findings, SourceKind.CI)
        if finding.diagnosis
    )


def _fails_alike_here(finding: Finding, base: BaseCommit) -> bool:
    """Return whether CI's log names tests, and all of them also fail in the oracle."""
    if finding.diagnosis is None:
        return False
    in_log = failing_tests(finding.diagnosis.excerpt)  # Experiments may have replaced the diagnosis's tests.
    here = base.assessment.verdict.failing_tests
    return bool(in_log) and all(same_tests([test], here) for test in {*in_log, *finding.diagnosis.tests})


def _is_only_flaky(finding: Finding, base: BaseCommit) -> bool:
    """Return whether experiments showed that all that fails is flaky. Any patch could then pass by luck."""
    diagnosis = finding.diagnosis
    if diagnosis is None or diagnosis.cause is not Cause.FLAKY:
        return False
    failing = apply_excuses(base.assessment.verdict, base.assessment.excuses).failing_tests
    if not failing:  # The oracle names no test, so the diagnosis must be about the checks as a whole.
        return not diagnosis.tests
    return failing.issubset(same_tests(diagnosis.tests, failing))


def _lead(findings: Iterable[Finding]) -> Finding | None:
    """Return the finding that has had the most attempts. Otherwise each red workflow would get three."""
    return max(findings, key=lambda finding: finding.attempts, default=None)


def _attempt_covers(other: Finding, finding: Finding, commit: str) -> bool:
    """Return whether the last attempt at `other` was also an attempt at `finding`."""
    if other.finding_id == finding.finding_id or other.outcome is None:
        return False
    if other.source is SourceKind.ORACLE and is_from_other_system(finding) and not finding.attempts:
        return True  # Its only check is the oracle, whose own finding opens again if the failure changes.
    return other.outcome.base_commit == commit or _fingerprint(finding) in other.outcome.covers


def _fingerprint(finding: Finding) -> str:
    return digest(finding.finding_id, finding.evidence_digest)
