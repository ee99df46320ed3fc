"""Stop-gaps: the revert or the pin that turns a red base green until the real fix comes.

Each is a finding of its own, with its own patch and pull request. So it uses up no attempt of the failure,
and declining it declines nothing else.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from servo_heartbeat.diagnosis.history import HistoryUnavailable
from servo_heartbeat.diagnosis.stopgaps import stopgap_id, stopgap_patches
from servo_heartbeat.findings import (
    Diagnosis,
    Evidence,
    Finding,
    Observation,
    SourceKind,
    SourceResult,
    Status,
    digest,
)
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.report import Ending
from servo_heartbeat.sources.ci_replay import verify_with_jobs
from servo_heartbeat.sources.own_pulls import apply_pull_states_of
from servo_heartbeat.sources.red_base import red_base_findings
from servo_heartbeat.sources.source import Candidate, FreeFix, NoAgent, Reproduction, Source
from servo_heartbeat.system.git import Patch

_DETAIL = "This only turns the branch green until the real fix comes."
_OUT_OF_DATE = "It is no longer the exact revert of its commit."


class StopgapSource(Source):
    kind = SourceKind.STOPGAP
    label = "Stop-gaps"
    task = ""
    fixes_red_base = True

    def read(self) -> Iterator[SourceResult]:
        """Yield nothing, because only dispatch finds stop-gaps."""
        self._resolve_unneeded()
        return iter(())

    def check_base(self, base: BaseCommit) -> None:
        self._resolve_unneeded()

    def reproduction(self, finding: Finding, base: BaseCommit) -> Reproduction:
        if not (base.is_green and self.context.replays):
            return Reproduction(is_reproduced=not base.is_green)
        in_jobs = [self.context.replays.reproduction(red) for red in self._failures(finding.finding_id)]
        return Reproduction(
            any(item.is_reproduced for item in in_jobs), all(item.is_certain for item in in_jobs)
        )

    def confirm(self, candidate: Candidate) -> bool:
        replays = self.context.replays
        return replays is None or all(map(replays.confirm, self._failures(candidate.lead.finding_id)))

    def group(self, queued: Sequence[Finding]) -> list[Candidate]:
        return []

    def agent_context(self, candidate: Candidate) -> NoAgent:
        return NoAgent.DENIED

    def last_resorts(self, base: BaseCommit) -> Iterator[FreeFix]:
        """Yield a stop-gap for each known cause, unless a real fix is proven."""
        inbox, config = self.context.inbox, self.context.config
        attempt = digest(base.commit, config.setup, base.verifier.oracle.script, *config.network_in_digest)
        for finding_id, diagnosis in self._causes(base).items():
            known = inbox.findings.get(finding_id)
            if known and (known.status not in (Status.OPEN, Status.RESOLVED) or known.unfixed_on == attempt):
                continue
            try:
                patches = stopgap_patches(diagnosis, base, self.context.history)
            except HistoryUnavailable:
                continue
            if patches:
                finding = self._record(finding_id, diagnosis)
                yield FreeFix(Candidate((finding,)), (), {finding_id: attempt}, patches)

    def verify(self, candidate: Candidate, patch: Patch, base: BaseCommit) -> Verification:
        """Accept a patch that turns the base green. Only a true revert may take tests back for a review."""
        lead, replays = candidate.lead, self.context.replays
        revert = lead.diagnosis if lead.diagnosis and lead.diagnosis.culprit else None
        try:
            if revert and patch not in stopgap_patches(revert, base, self.context.history):
                return Verification(Ending.BELOW_THRESHOLD, _OUT_OF_DATE)
        except HistoryUnavailable as error:
            return Verification(Ending.UNPROVABLE, str(error), is_undecided=True)
        failures = self._failures(lead.finding_id)
        jobs = [job for failure in failures for job in replays.failing(failure)] if replays else []
        return verify_with_jobs(patch, jobs, base, self.context, is_revert=revert is not None)

    @classmethod
    def commit_subject(cls, lead: Finding) -> str:
        is_revert = lead.diagnosis is not None and lead.diagnosis.culprit
        action = "revert the commit" if is_revert else "keep out the release"
        return f"Stop-gap: {action} that broke the checks"

    @classmethod
    def pull_title(cls, lead: Finding, count: int) -> str:
        return _title(lead.diagnosis) if lead.diagnosis else cls.commit_subject(lead)

    def _causes(self, base: BaseCommit) -> dict[str, Diagnosis]:
        """Return the diagnoses that have a stop-gap and no proven fix, by the stop-gap's id."""
        red, replays = red_base_findings(self.context.inbox.findings.values()), self.context.replays
        if base.is_green:  # Each workflow then fails in jobs of its own, and needs a fix of its own.
            red = [finding for finding in red if replays and replays.failing(finding)]
        elif any(finding.status is Status.PASSED for finding in red):
            return {}
        unfixed = (finding for finding in red if finding.status not in (Status.SKIPPED, Status.PASSED))
        diagnoses = (finding.diagnosis for finding in unfixed if finding.diagnosis)
        return {finding_id: diagnosis for diagnosis in diagnoses if (finding_id := stopgap_id(diagnosis))}

    def _failures(self, finding_id: str) -> list[Finding]:
        """Return the findings whose cause this stop-gap removes."""
        red = red_base_findings(self.context.inbox.findings.values())
        return [item for item in red if item.diagnosis and stopgap_id(item.diagnosis) == finding_id]

    def _record(self, finding_id: str, diagnosis: Diagnosis) -> Finding:
        """Put the stop-gap into the inbox. If the state was lost, its pull request gives its status."""
        inbox = self.context.inbox
        observation = Observation(
            finding_id=finding_id,
            title=_title(diagnosis),
            detail=_DETAIL,
            evidence=Evidence(commit_sha=diagnosis.culprit),
            actionable=False,
            actionable_reason="stopgap",
            priority=2,
            diagnosis=replace(diagnosis, excerpt=""),
        )
        inbox.update(SourceResult(self.kind, (observation,), scope=frozenset()))
        apply_pull_states_of(finding_id, self.context)
        return inbox.findings[finding_id]

    def _resolve_unneeded(self) -> None:
        """Resolve the stop-gaps once the branch is green. Until then, verifying them again decides."""
        inbox = self.context.inbox
        has_any = any(finding.is_stopgap for finding in inbox.findings.values())
        if has_any and not red_base_findings(inbox.findings.values()):
            inbox.update(SourceResult(self.kind))


def _title(diagnosis: Diagnosis) -> str:
    if diagnosis.culprit:
        return f"Stop-gap: revert {diagnosis.culprit[:7]} ({diagnosis.culprit_subject})"
    return f"Stop-gap: pin {diagnosis.package} to keep out {diagnosis.bad_version}"
