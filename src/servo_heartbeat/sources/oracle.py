"""A red oracle as a source, for a red base that CI does not report. Also the alerts about the oracle."""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.diagnosis.excerpt import JobLog
from servo_heartbeat.diagnosis.failing_tests import failing_tests, first_release_tests
from servo_heartbeat.diagnosis.outages import only_network_error
from servo_heartbeat.diagnosis.reading import read_failure, with_tests
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import (
    LASTING_HOLDS,
    Diagnosis,
    Evidence,
    Finding,
    Observation,
    SourceKind,
    SourceResult,
    Status,
    digest,
    health_alert,
)
from servo_heartbeat.inbox.folder import BASELINE, LAST_GREEN
from servo_heartbeat.inbox.lifecycle import is_held
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.excuses import BaseAssessment, apply_excuses
from servo_heartbeat.proof.oracle import Verdict
from servo_heartbeat.proof.verifier import BaseCommit
from servo_heartbeat.sources.ci_logs import shortlist
from servo_heartbeat.sources.diagnosing import flaky_on_base, is_unfinished
from servo_heartbeat.sources.own_pulls import apply_pull_states_of
from servo_heartbeat.sources.red_base import RedBaseSource, red_base_findings
from servo_heartbeat.sources.source import Discovery, SourceContext
from servo_heartbeat.system.clock import now, timestamp

_FINDING_ID = digest("oracle")
_ALERTS = {
    NoticeCode.ORACLE_FLAKY: (
        "The oracle is flaky",
        "It was red and then green on the same commit, so it can prove nothing and nothing is spent. "
        "Fix the flaky check. The oracle runs on the next commit, or on this one if you reopen the alert.",
    ),
    NoticeCode.ORACLE_DISAGREES_WITH_CI: (
        "The oracle is red where CI is green",
        "The two environments differ, so nothing is spent. `heartbeat doctor` shows the oracle's output, "
        "and `setup` in .servo/heartbeat.yml can install what it lacks. "
        "If you fix the machine instead, reopen this alert.",
    ),
}
_ALERT_IDS = frozenset(digest("health", code) for code in _ALERTS)


class _LastGreen(Struct, frozen=True):
    """The last base on which the oracle was green, and when."""

    commit: str
    at: str


class OracleSource(RedBaseSource):
    kind = SourceKind.ORACLE
    label = "Oracle"

    def read(self) -> Iterator[SourceResult]:
        """Yield nothing, because discovery does not run the oracle. Dispatch calls `record_baseline`."""
        return iter(())

    def check_base(self, base: BaseCommit) -> None:
        inbox = self.context.inbox
        last_green = inbox.folder.load(LAST_GREEN, _LastGreen)
        if base.is_green and not (last_green and last_green.commit == base.commit):
            inbox.folder.save(LAST_GREEN, _LastGreen(base.commit, timestamp(now())))
        finding = inbox.findings.get(_FINDING_ID)
        if finding and finding.diagnosis is None and not base.is_green:
            inbox.put(replace(finding, diagnosis=_first_diagnosis(base, last_green)))
        super().check_base(base)

    @classmethod
    def pull_title(cls, lead: Finding, count: int) -> str:
        return "Fix the failing checks of oracle.sh"


def needs_verdict(findings: Iterable[Finding], discovery: Discovery) -> bool:
    """Return whether the beat needs the oracle's verdict on the base. An idle beat does not."""
    return not discovery.ci_known or any(map(_depends_on_verdict, findings))


def record_baseline(base: BaseCommit, context: SourceContext) -> bool:
    """Update the oracle's finding and alerts from its verdict. Return whether that verdict can be used."""
    inbox, assessment = context.inbox, base.assessment
    alert = _alert_code(assessment, base.commit, inbox.findings.values(), context.discovery)
    alerts = (_alert(alert, base.commit, assessment.obstacle),) if alert else ()
    inbox.update(SourceResult(SourceKind.HEALTH, alerts, scope=_ALERT_IDS))
    if context.config.network and not (alert or assessment.is_green or _ci_is_red(inbox.findings.values())):
        _refuse_if_network_is_the_cause(assessment.verdict, context)

    known = inbox.findings.get(_FINDING_ID)
    was_attempted = known is not None and known.attempts > 0
    if known is None or not was_attempted or base.workspaces.base.supersedes(known.evidence.commit_sha):
        # A finding that was attempted before CI turned red is still the same red base, so it stays.
        is_unreported = not (alert or _ci_is_red(inbox.findings.values()))
        is_finding = not assessment.is_green and (was_attempted or is_unreported)
        verdict = apply_excuses(assessment.verdict, assessment.excuses)
        observations = (_observation(verdict, base.commit, known),) if is_finding else ()
        inbox.update(SourceResult(SourceKind.ORACLE, observations))

    if alert is NoticeCode.ORACLE_FLAKY:  # No experiments follow, but the runs so far show the cause.
        for red in red_base_findings(inbox.findings.values()):
            if red.diagnosis and (flaky := flaky_on_base(red.diagnosis, base)):
                inbox.put(replace(red, diagnosis=flaky))

    apply_pull_states_of(_FINDING_ID, context)
    return alert is None


def _refuse_if_network_is_the_cause(verdict: Verdict, context: SourceContext) -> None:
    """Refuse if the closed network is all that makes the tests fail. No agent should be paid to hide that."""
    if verdict.failing_tests and (error := only_network_error(verdict.output)):
        context.inbox.folder.remove(BASELINE)  # An allowed host may only be down.
        raise Refusal(
            Reason.ORACLE_ENV_ERROR,
            f"the network is closed, and the base's tests fail only for lack of it:\n{error}",
            "Add the hosts that they need to `network.allow`, or leave those tests out of oracle.sh.",
        )


def _first_diagnosis(base: BaseCommit, last_green: _LastGreen | None) -> Diagnosis:
    verdict = apply_excuses(base.assessment.verdict, base.assessment.excuses)
    diagnosis = read_failure([JobLog(verdict.output)], base.commit)
    if verdict.tests:
        diagnosis = with_tests(diagnosis, verdict.failing_tests)
    if last_green:
        return replace(diagnosis, last_green=last_green.commit, last_green_at=last_green.at)
    ci = base.verifier.base_runs.ci
    return replace(diagnosis, last_green=ci.commit if ci else None)


def _depends_on_verdict(finding: Finding) -> bool:
    if finding.is_closed:
        return False
    has_patch = finding.status is Status.PASSED and bool(finding.outcome and finding.outcome.patch)
    is_about_oracle = finding.finding_id == _FINDING_ID or finding.finding_id in _ALERT_IDS
    has_work = finding.is_candidate or finding.awaits_follow_up
    awaits_base = is_held(finding) and finding.actionable_reason not in LASTING_HOLDS
    return has_work or awaits_base or has_patch or is_about_oracle or is_unfinished(finding)


def _alert_code(
    assessment: BaseAssessment, commit: str, findings: Collection[Finding], discovery: Discovery
) -> NoticeCode | None:
    if assessment.is_unreliable:
        return NoticeCode.ORACLE_FLAKY
    if assessment.fails_only_here:
        return NoticeCode.ORACLE_DISAGREES_WITH_CI
    if assessment.is_green or _ci_is_red(findings):
        return None
    # If CI cannot be read now, an earlier alert on this commit must not turn into a paid attempt.
    was_green_in_ci = any(
        finding.actionable_reason == NoticeCode.ORACLE_DISAGREES_WITH_CI
        and finding.evidence.commit_sha == commit
        for finding in findings
    )
    is_green_in_ci = commit in discovery.green_commits or was_green_in_ci
    return NoticeCode.ORACLE_DISAGREES_WITH_CI if is_green_in_ci else None


def _ci_is_red(findings: Iterable[Finding]) -> bool:
    return bool(red_base_findings(findings, SourceKind.CI))


def _alert(code: NoticeCode, commit: str, obstacle: str | None) -> Observation:
    title, detail = _ALERTS[code]
    if obstacle:
        detail = f"The failure cannot be excused. {obstacle} {detail}"
    return health_alert(digest("health", code), code, title, detail, Evidence(commit_sha=commit))


def _observation(verdict: Verdict, commit: str, known: Finding | None) -> Observation:
    failures = sorted(verdict.failing_tests or failing_tests(verdict.output))
    # The first release named fewer tests. Naming more of them is no new evidence.
    as_released = digest(_FINDING_ID, *sorted(verdict.failing_tests or first_release_tests(verdict.output)))
    is_unchanged = known is not None and known.evidence_digest == as_released
    return Observation(
        finding_id=_FINDING_ID,
        title="The oracle is red",
        detail=f"oracle.sh exits 1 on {commit[:12]}",
        evidence=Evidence(commit_sha=commit, failures=shortlist(failures)),
        actionable=True,
        actionable_reason="oracle_red",
        priority=2,
        evidence_digest=as_released if is_unchanged else digest(_FINDING_ID, *failures),
    )
