"""Where the state lives between beats: on disk, or in a workflow artifact."""

import logging
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Protocol
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.budget.ledger import Ledger
from servo_heartbeat.config.environment import CompositeStage, Environment, GitHubAccess, Runner
from servo_heartbeat.findings import (
    Observation,
    SourceKind,
    SourceResult,
    Status,
    digest,
    health_alert,
)
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.inbox.folder import TriageFolder
from servo_heartbeat.inbox.store import INBOX_LOSS_ID, Inbox
from servo_heartbeat.notices import Notice, NoticeCode, Notices
from servo_heartbeat.state.artifact import ArtifactError
from servo_heartbeat.state.claims import (
    ClaimSearch,
    describe_charges,
    find_claims,
    find_hidden_attempts,
    waiver_id,
)
from servo_heartbeat.state.index import ArtifactIndex
from servo_heartbeat.state.manifest import (
    MANIFEST_FILE,
    Claim,
    StateLoss,
    StateManifest,
    StateOwner,
    attempt_key,
    claim_name,
    triage_only_name,
)
from servo_heartbeat.state.merge import restore_merged
from servo_heartbeat.state.restore import SavedState, find_states
from servo_heartbeat.state.trust import TRUSTED_EVENTS
from servo_heartbeat.system.clock import now

log = logging.getLogger(__name__)

_DAY = timedelta(hours=24)


class ClaimPending(Exception):
    """The beat must save and stop. It is resumed after another step has uploaded its claim."""


class StateStore(Protocol):
    """Restores the state of earlier beats, and decides whether it is safe to spend.

    It has no method to save. The beat writes the triage folder, and action/uploads.py uploads that folder.
    """

    triage_only: bool  # True if later beats would not know what this beat did, so it must not spend
    origin: str | None = None  # where the state came from, as a sentence; set by `restore`

    def restore(self, folder: TriageFolder, notices: Notices) -> Inbox:
        """Bring the state into the folder, and open its inbox."""

    def client(self, access: GitHubAccess) -> GitHub:
        """Return the beat's GitHub client. It shares its request budget and its cache with `restore`."""

    def charge_unsaved_spend(self, ledger: Ledger, default_usd: Decimal) -> None:
        """Charge what earlier runs may have spent without saving. An unknown amount costs `default_usd`."""

    def waive(self, charge_id: str) -> bool:
        """Waive what is charged in full under this id. Return False if the id is not that of a charge."""

    def allows_spending(self) -> bool:
        """Return False, with the reason in the report, if it is already known that no claim can succeed."""

    def claim_budget(self, max_usd: Decimal) -> bool:
        """Return whether the beat may spend up to `max_usd`. If not, the report has the reason.

        Call this before each paid attempt. It may raise ClaimPending.
        """


class DiskStore(StateStore):
    """Keeps the state in the triage folder, which outlives the beat. Nothing needs to be restored."""

    triage_only = False

    def restore(self, folder: TriageFolder, notices: Notices) -> Inbox:
        return Inbox(folder)

    def client(self, access: GitHubAccess) -> GitHub:
        return GitHub(access)

    def charge_unsaved_spend(self, ledger: Ledger, default_usd: Decimal) -> None:
        return

    def waive(self, charge_id: str) -> bool:
        return False

    def allows_spending(self) -> bool:
        return True

    def claim_budget(self, max_usd: Decimal) -> bool:
        return True


class ArtifactOptions(Struct, frozen=True, kw_only=True):
    """How a step is configured to keep its state."""

    name: str
    subject: StateOwner
    workspace: Path
    restores: bool
    saves: bool


class ArtifactStore(StateStore):
    """Keeps the state in a workflow artifact, because each run starts on a fresh runner.

    If the newest state cannot be restored, or later runs would not trust this one, the beat only triages. Its
    state is then saved under a name that is never restored.
    """

    triage_only = True
    upload_claim: Callable[[Claim], None]  # set by the action; may raise ArtifactError or ClaimPending
    _inbox: Inbox
    _ledger: Ledger
    _notices: Notices

    def __init__(self, options: ArtifactOptions, runner: Runner, environment: Environment) -> None:
        self._options = options
        self._runner = runner
        self._github = GitHub(replace(environment.github, repository=runner.repository))
        self._restores = options.restores and not runner.under_act and bool(runner.repository)
        self._must_claim = self._restores and options.saves
        self._manifest = StateManifest(options.subject)
        self._claims = ClaimSearch()

    @property
    def artifact_name(self) -> str:
        return triage_only_name(self._options.name) if self.triage_only else self._options.name

    def restore(self, folder: TriageFolder, notices: Notices) -> Inbox:
        self._notices = notices
        is_second_stage = self._runner.stage is CompositeStage.SECOND
        if is_second_stage and (manifest := self._load_manifest_of_this_job(folder)):
            self._manifest = manifest  # The first stage has already restored the state from GitHub.
            self.triage_only = False
        elif reason := self._try_restore(folder):
            text = f"{reason} So this beat only triages, and later beats will not restore its state."
            notices.add(NoticeCode.ONLY_TRIAGES, text)
        else:
            self.triage_only = False
            folder.save(MANIFEST_FILE, self._manifest)
        self._inbox = Inbox(folder)
        self._update_loss_alert()
        return self._inbox

    def client(self, access: GitHubAccess) -> GitHub:
        return self._github.at(access)

    def charge_unsaved_spend(self, ledger: Ledger, default_usd: Decimal) -> None:
        self._ledger = ledger
        for spend in self._claims.unsaved:
            ledger.charge(
                spend.keys[0], spend.at, spend.run_id, default_usd if spend.usd is None else spend.usd
            )
            if not spend.is_running:  # Otherwise the next beat looks again, and charges it as of its end.
                self._manifest.mark_settled(*spend.keys)
        self._inbox.folder.save(MANIFEST_FILE, self._manifest)
        settled = set(self._manifest.settled)
        if charges := [charge for charge in ledger.charges_since(now() - _DAY) if charge.id in settled]:
            self._notices.replace(NoticeCode.CHARGED_IN_FULL, describe_charges(charges))

    def waive(self, charge_id: str) -> bool:
        ledger, charge_id = Ledger(self._inbox.folder.ledger), charge_id.lower()
        charged = [
            charge
            for charge in ledger.charges_since(now() - 2 * _DAY)
            if waiver_id(charge.run_id) == charge_id
        ]
        pending = [
            spend
            for spend in self._claims.unsaved
            if waiver_id(spend.run_id) == charge_id and not spend.is_running
        ]
        if not (charged or pending):
            return False
        for charge in charged:
            ledger.charge(charge.id, charge.at, charge.run_id, Decimal(0))
        for spend in pending:
            self._claims.unsaved.remove(spend)
            self._manifest.mark_settled(*spend.keys)
        self._inbox.folder.save(MANIFEST_FILE, self._manifest)
        return True

    def allows_spending(self) -> bool:
        if (loss := self._manifest.loss) and loss.until > now() and not self._is_alert_skipped(loss):
            return False
        if obstacle := _obstacle_in(self._claims):
            self._notices.append(obstacle)
            return False
        return True

    def claim_budget(self, max_usd: Decimal) -> bool:
        if not self.allows_spending():
            return False
        if not (self._must_claim and max_usd):
            return True
        claim = Claim(f"claim-{uuid4().hex}", self._options.subject, self._attempt_key, max_usd)
        # Any state that is saved from now on includes the ledger, so it settles the claim.
        self._manifest.mark_settled(claim.id)
        self._inbox.folder.save(MANIFEST_FILE, self._manifest)
        if obstacle := self._upload_and_check(claim):
            self._notices.append(obstacle)
            return False
        self._must_claim = False
        return True

    def is_name_taken(self, name: str) -> bool:
        """Return whether GitHub lists an artifact of this name for this run. False if it cannot say."""
        try:
            return self._restores and self._new_index().is_taken(name)
        except GitHubError:
            return False

    def _upload_and_check(self, claim: Claim) -> Notice | None:
        """Upload the claim, and return why it does not allow spending, or None if it does.

        Each beat looks for other claims after it has uploaded its own. So of two that overlap, at least one
        sees the other.
        """
        try:
            self.upload_claim(claim)
            index = self._new_index()
            index.prefetch(claim_name(self._options.name))
            claims = find_claims(index, self._options.name, self._manifest)
        except ArtifactError as error:
            text = f"Nothing is spent, because the claim on the ceiling could not be uploaded: {error}."
            return Notice.of(NoticeCode.CLAIM_FAILED, f"{text} `restore-state: false` needs no claim.")
        except GitHubError as error:
            text = f"Nothing is spent, because the claims of other runs could not be read. {error}"
            return Notice.of(NoticeCode.CLAIM_FAILED, text)
        self._claims = claims
        self._manifest.mark_settled(*claims.irrelevant)
        self._manifest.add_own_artifacts(index.own_artifact_ids())
        self.charge_unsaved_spend(self._ledger, claim.usd)
        # Even if such a beat has ended by now, this one did not restore what it did.
        return _other_beat(claims.unsaved[0].run_id) if claims.unsaved else _obstacle_in(claims)

    def _new_index(self) -> ArtifactIndex:
        return ArtifactIndex(self._github, self._runner, self._options.subject, self._options.workspace)

    @property
    def _attempt_key(self) -> str:
        return attempt_key(self._runner.run_id, self._runner.run_attempt)

    @property
    def _step_key(self) -> str:
        return f"{self._attempt_key}-{self._runner.job}-{self._options.name}"

    def _load_manifest_of_this_job(self, folder: TriageFolder) -> StateManifest | None:
        """Return the folder's manifest if an earlier step of this job has already restored the state."""
        manifest = folder.load(MANIFEST_FILE, StateManifest)
        return manifest if manifest and manifest.step == self._step_key else None

    def _try_restore(self, folder: TriageFolder) -> str | None:
        """Restore the state if that is enabled. Return the reason why this beat may only triage, or None."""
        try:
            self.origin = self._restore_from_github(folder) if self._restores else self._explain_no_restore()
            return self._why_untrusted()
        except GitHubError as error:
            self.origin = "It could not be fetched."
            return f"The saved state cannot be fetched right now. {error}"

    def _explain_no_restore(self) -> str:
        reason = "act has no real state" if self._runner.under_act else "`restore-state` is off"
        return f"None was restored: {reason}."

    def _why_untrusted(self) -> str | None:
        """Return why later runs would not trust this run's state, or None if they would."""
        runner = self._runner
        if self._restores and runner.event not in (*TRUSTED_EVENTS, None):
            return f"Outsiders can start a run on the event {runner.event}."
        if runner.under_act or not runner.ref or not runner.repository or runner.event == "schedule":
            return None
        default_branch = self._github.repository().default_branch
        if runner.ref == f"refs/heads/{default_branch}":
            return None
        return f"This run is on {runner.ref}, not on the default branch {default_branch}."

    def _restore_from_github(self, folder: TriageFolder) -> str:
        """Restore the state, find any unsaved spending, and return where the state came from."""
        options, index = self._options, self._new_index()
        index.prefetch(options.name)
        index.prefetch(claim_name(options.name), 1)  # Only a beat that is about to spend needs them all.
        manifest = self._load_manifest_of_this_job(folder) or self._download_state(folder, index)
        self._manifest = manifest
        claims = self._claims = find_claims(index, options.name, manifest)
        claims.unsaved += list(find_hidden_attempts(index, manifest, claims.unsaved, self._runner))
        manifest.mark_settled(*claims.irrelevant)
        manifest.add_own_artifacts(index.own_artifact_ids())
        if options.saves:
            manifest.mark_settled(self._attempt_key)
        else:
            text = "`upload-artifact` is off, so later beats will not know what this beat did."
            self._notices.add(NoticeCode.NOT_SAVED, text)
        return manifest.origin

    def _download_state(self, folder: TriageFolder, index: ArtifactIndex) -> StateManifest:
        """Put the saved state into the folder, and return the manifest to continue with."""
        log.info("Looking for the saved state")
        found = find_states(index, self._options.name)
        manifest = restore_merged(found.states, folder) if found.states else StateManifest(index.owner)
        earlier_loss = manifest.loss if manifest.loss and manifest.loss.until > now() else None
        # A workflow that never saves has nothing to lose.
        losses = filter(None, [earlier_loss, found.loss if self._options.saves else None])
        loss = max(losses, key=lambda each: each.until, default=None)
        return replace(
            manifest,
            subject=index.owner,
            step=self._step_key,
            origin=_describe_origin(found.states, loss),
            loss=loss,
            examined=found.examined,
            former_targets=sorted(index.former_targets - {index.owner.target}),
            folder_id=uuid4().hex,
        )

    def _update_loss_alert(self) -> None:
        """Raise the health alert for lost state, or resolve it once the loss is over."""
        if self.triage_only and not self._manifest.step:
            return  # Nothing was read, so nothing is resolved.
        alerts = (_loss_alert(self._manifest.loss),) if self._manifest.loss else ()
        known_alerts = frozenset(
            finding_id
            for finding_id, finding in self._inbox.findings.items()
            if finding.actionable_reason == NoticeCode.STORE_LOSS and finding_id != INBOX_LOSS_ID
        )
        if alerts or known_alerts:
            self._inbox.update(SourceResult(SourceKind.HEALTH, alerts, scope=known_alerts))

    def _is_alert_skipped(self, loss: StateLoss) -> bool:
        return self._inbox.findings[_loss_alert(loss).finding_id].status is Status.SKIPPED


def _describe_origin(states: list[SavedState], loss: StateLoss | None) -> str:
    if not states:
        return "It was lost." if loss else "None yet: a first run."
    artifact = states[0].artifact
    origin = f"Restored from {artifact.name} of run {artifact.run_id}, saved {artifact.created_at:%F %R} UTC."
    others = ", ".join(f"{state.artifact.name} of run {state.run.id}" for state in states[1:])
    return f"{origin} Merged with {others}." if others else origin


def _obstacle_in(claims: ClaimSearch) -> Notice | None:
    """Return why the claims of other runs keep this beat from spending, or None."""
    if running := next((spend for spend in claims.unsaved if spend.is_running), None):
        return _other_beat(running.run_id)
    if claims.is_complete:
        return None
    text = "Nothing is spent, because there are too many new claims to read. The next beat will continue."
    return Notice.of(NoticeCode.CLAIM_FAILED, text)


def _other_beat(run_id: str) -> Notice:
    text = f"A beat of run {run_id} has claimed the ceiling, and may be working on the same findings."
    return Notice.of(NoticeCode.OTHER_BEAT, f"{text} So this beat pays for nothing.")


def _loss_alert(loss: StateLoss) -> Observation:
    finding_id = digest("health", NoticeCode.STORE_LOSS, loss.until)
    detail = f"{loss.cause} Earlier attempts may be made again."
    if loss.until > now():
        detail += f" Nothing is spent until {loss.until:%F %R} UTC, unless you run with `skip: {finding_id}`."
    return health_alert(finding_id, NoticeCode.STORE_LOSS, "The saved state was lost", detail)
