"""What earlier runs may have spent without saving it: open claims, and attempts that a re-run hid."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import takewhile

from msgspec import Struct

from servo_heartbeat.github.replies import Artifact
from servo_heartbeat.memory.archive import Unreadable, record_in
from servo_heartbeat.memory.lineage import CLAIM, Claim, Lineage, attempt_key
from servo_heartbeat.memory.names import claim_name
from servo_heartbeat.memory.recall import DAY, state_in
from servo_heartbeat.memory.shelf import Shelf
from servo_heartbeat.records.clock import now
from servo_heartbeat.records.settings import Runner

_LONGEST_JOB = timedelta(hours=6)  # A run may spend for this long after its claim.


class Debt(Struct, frozen=True):
    keys: tuple[str, ...]  # what is accounted for once it is charged; the first names it
    run_id: str
    at: datetime
    usd: Decimal | None  # None where nothing says how much


def debts(shelf: Shelf, name: str, lineage: Lineage, runner: Runner) -> list[Debt]:
    """Some are of nothing: a claim that is settled is listed once more, so that it is never fetched again."""
    claimed = list(_claims(shelf, name, lineage))
    known = {*lineage.accounted, *(key for debt in claimed for key in debt.keys)}
    return claimed + [debt for debt in _hidden_attempts(shelf, runner) if debt.keys[0] not in known]


def _claims(shelf: Shelf, name: str, lineage: Lineage) -> Iterator[Debt]:
    oldest = now() - DAY - _LONGEST_JOB
    for artifact in takewhile(lambda it: it.created_at > oldest, shelf.named(claim_name(name))):
        seen = f"artifact-{artifact.id}"
        if seen in lineage.accounted or not (run := shelf.run_of(artifact)):
            continue
        at = min(max(artifact.created_at, run.last_active), now())
        try:
            claim = record_in(shelf.open(artifact), CLAIM, Claim)
        except Unreadable:
            yield Debt((seen,), str(run.id), at, None)
            continue
        is_settled = claim.id in lineage.accounted or (
            claim.subject != lineage.subject and _is_settled_elsewhere(claim, artifact, shelf, name)
        )
        amount = claim.usd if claim.usd.is_finite() and claim.usd > 0 else None
        yield Debt((claim.id, seen, claim.attempt), str(run.id), at, Decimal(0) if is_settled else amount)


def _is_settled_elsewhere(claim: Claim, claimed: Artifact, shelf: Shelf, name: str) -> bool:
    """Another step of that run keeps a state of its own, with its own ledger."""
    for artifact in takewhile(lambda it: it.created_at >= claimed.created_at, shelf.named(name)):
        if artifact.run_id == claimed.run_id:
            with suppress(Unreadable):
                if (theirs := state_in(shelf, artifact).lineage) and claim.id in theirs.accounted:
                    return True
    return False


def _hidden_attempts(shelf: Shelf, runner: Runner) -> Iterator[Debt]:
    """Re-running a run hides its earlier attempts' artifacts, claims and all."""
    reruns = {str(run.id): (run.run_attempt, run.last_active) for run in shelf.recent_runs}
    reruns[runner.run_id or ""] = (runner.run_attempt, now())
    for run_id, (attempts, at) in reruns.items():
        if at > now() - DAY:
            yield from (Debt((attempt_key(run_id, it),), run_id, at, None) for it in range(1, attempts))
