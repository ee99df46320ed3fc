"""Finds what other runs have spent, or are spending, beyond what the restored ledger shows.

That money is charged in full, until a person waives the charge.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import takewhile

from msgspec import Struct, field

from servo_heartbeat.budget.ledger import LedgerEntry
from servo_heartbeat.config.environment import Runner
from servo_heartbeat.findings import digest
from servo_heartbeat.github.models import Artifact, Run
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.render.words import first_few
from servo_heartbeat.state.artifact import UnreadableArtifact, read_record
from servo_heartbeat.state.index import ArtifactIndex
from servo_heartbeat.state.manifest import CLAIM_FILE, Claim, StateManifest, attempt_key, claim_name
from servo_heartbeat.system.clock import now

_DAY = timedelta(hours=24)
_MAX_JOB_DURATION = timedelta(hours=6)  # A run may spend for this long after its claim.
_MAX_REQUESTS = 100
_MAX_RUNS_SHOWN = 10


class UnsavedSpend(Struct, frozen=True):
    """Money that another run may have spent without saving its ledger."""

    keys: tuple[str, ...]  # All are settled once this is charged. The first is the id of the ledger entry.
    run_id: str
    at: datetime
    usd: Decimal | None  # None if the amount is unknown
    is_running: bool = False  # The job may still spend, and may still save.


class ClaimSearch(Struct):
    """What the recent claims say."""

    unsaved: list[UnsavedSpend] = field(default_factory=list)
    # The keys of the artifacts that need no second look: settled claims, and those of others.
    irrelevant: list[str] = field(default_factory=list)
    is_complete: bool = True  # False if there were too many to read in one beat


def find_claims(index: ArtifactIndex, name: str, manifest: StateManifest) -> ClaimSearch:
    """Read each recent claim whose artifact the manifest does not list."""
    index.add_former_targets(manifest.former_targets)
    search, settled = ClaimSearch(), set(manifest.settled)
    oldest, max_requests = now() - _DAY - _MAX_JOB_DURATION, index.requests + _MAX_REQUESTS
    claims = index.list_named(claim_name(name))
    for artifact in takewhile(lambda artifact: artifact.created_at > oldest, claims):
        if _artifact_key(artifact) in settled:
            continue
        if index.is_foreign(artifact):
            search.irrelevant.append(_artifact_key(artifact))
            continue
        if index.requests >= max_requests:
            search.is_complete = False
            break
        run = index.runs.get(artifact.run_id)
        if run and (spend := _spend_of(artifact, run, index)) and spend.keys[0] not in settled:
            search.unsaved.append(spend)
        else:
            search.irrelevant.append(_artifact_key(artifact))
    return search


def find_hidden_attempts(
    index: ArtifactIndex, manifest: StateManifest, claimed: list[UnsavedSpend], runner: Runner
) -> Iterator[UnsavedSpend]:
    """Yield an unknown amount for each earlier attempt of a recent run that nothing else accounts for.

    A re-run hides the artifacts of the earlier attempts, including their claims.
    """
    known = {*manifest.settled, *(key for spend in claimed for key in spend.keys)}
    runs = index.runs.recent(manifest.workflows)
    latest_attempts = {str(run.id): (run.run_attempt, run.last_active) for run in runs}
    latest_attempts[runner.run_id or ""] = (runner.run_attempt, now())
    for run_id, (latest_attempt, at) in latest_attempts.items():
        keys = (attempt_key(run_id, attempt) for attempt in range(1, latest_attempt))
        if at > now() - _DAY:
            yield from (UnsavedSpend((key,), run_id, at, None) for key in keys if key not in known)


def waiver_id(run_id: str) -> str:
    """Return the id that a person skips to waive all that is charged for a run."""
    return digest(NoticeCode.CHARGED_IN_FULL, run_id)


def describe_charges(charges: Sequence[LedgerEntry]) -> str:
    """Return a warning with the total of these charges, which must not be empty, and how to waive them."""
    total = sum((charge.usd for charge in charges), Decimal(0))
    runs = list(dict.fromkeys(charge.run_id for charge in charges))
    subject = f"Run {runs[0]}" if len(runs) == 1 else f"Runs {first_few(runs, _MAX_RUNS_SHOWN)}"
    times = f", in {len(charges)} attempts" if len(charges) > len(runs) else ""
    until = max(charge.at for charge in charges) + _DAY
    waivers = ",".join(map(waiver_id, runs[:_MAX_RUNS_SHOWN]))
    return (
        f"{subject} may have spent money without saving a ledger{times}, so {total:.2f} USD counts toward "
        f"the daily ceiling, at most until {until:%F %R} UTC. If your provider billed no such amount, "
        f"waive it with a run that has `skip: {waivers}`."
    )


def _spend_of(artifact: Artifact, run: Run, index: ArtifactIndex) -> UnsavedSpend | None:
    """Return what a claim allows its job to spend, or None if it is for another target or repository."""
    at = min(max(artifact.created_at, run.last_active), now())
    try:
        claim = read_record(index.download(artifact), CLAIM_FILE, Claim)
    except UnreadableArtifact:
        return UnsavedSpend((_artifact_key(artifact),), str(run.id), at, None)
    index.note_subject([artifact.id], claim.subject)
    if not index.is_own(claim.subject):
        return None
    is_running = run.conclusion is None and claim.attempt == attempt_key(run.id, run.run_attempt)
    at = now() if is_running else at
    usd = claim.usd if claim.usd.is_finite() and claim.usd > 0 else None
    return UnsavedSpend((claim.id, _artifact_key(artifact), claim.attempt), str(run.id), at, usd, is_running)


def _artifact_key(artifact: Artifact) -> str:
    return f"artifact-{artifact.id}"
