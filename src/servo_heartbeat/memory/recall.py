"""Finds the newest state that can be trusted, and tells a first run from a loss."""

from datetime import datetime, timedelta
from itertools import islice

from msgspec import Struct

from servo_heartbeat.github.replies import Artifact, Run
from servo_heartbeat.memory.archive import Unreadable, record_in
from servo_heartbeat.memory.lineage import LINEAGE, Lineage, Loss, Subject
from servo_heartbeat.memory.names import claim_name, triage_only_name
from servo_heartbeat.memory.shelf import Shelf

DAY = timedelta(hours=24)
_MOST_TRIED = 20
_MOST_LISTED = 200


class State(Struct, frozen=True):
    artifact: Artifact
    files: dict[str, bytes]
    lineage: Lineage | None  # None in state that the command line wrote


class Recall(Struct, frozen=True):
    state: State | None
    loss: Loss | None


def recall(shelf: Shelf, name: str, subject: Subject) -> Recall:
    readable: list[State] = []
    damage: tuple[str, datetime] | None = None
    for artifact in islice(filter(shelf.run_of, shelf.named(name)), _MOST_TRIED):
        # Look no further back than the newest run that has something to go on from.
        if (best := _best(readable, subject, shelf)) and best.artifact.run_id != artifact.run_id:
            break
        try:
            readable.append(state := state_in(shelf, artifact))
        except Unreadable as why:
            damage = damage or (f"The state that run {artifact.run_id} saved {why}.", artifact.created_at)
            continue
        if _is_of(state, subject):
            break
    best = _best(readable, subject, shelf)
    if damage:
        cause, saved_at = damage
        ends = [saved_at, *(run.last_active for run in _could_have_spent(shelf, name))]
        return Recall(best, Loss(cause, max(ends) + DAY))
    return Recall(best, None if readable else _vanished(shelf, name))


def state_in(shelf: Shelf, artifact: Artifact) -> State:
    files = shelf.open(artifact)
    if LINEAGE not in files and "inbox.jsonl" in files:
        return State(artifact, files, None)
    return State(artifact, files, record_in(files, LINEAGE, Lineage))


def _is_of(state: State, subject: Subject) -> bool:
    return state.lineage is None or state.lineage.subject == subject


def _best(states: list[State], subject: Subject, shelf: Shelf) -> State | None:
    """The subject's own state, or else its repository's from an earlier run: a target may be renamed."""
    own = (state for state in states if _is_of(state, subject))
    related = (
        state
        for state in states
        if state.lineage
        and state.lineage.subject.repository == subject.repository
        and not shelf.is_this_run(state.artifact.run_id)
    )
    return next(own, None) or next(related, None)


def _vanished(shelf: Shelf, name: str) -> Loss | None:
    """There is no state. That is a loss if a run has ended that should have left some."""
    ended = [run for run in _could_have_spent(shelf, name) if run.conclusion in ("success", "failure")]
    # A run that failed between its claim and its saving is charged in full, so nothing about it is unknown.
    claimed = _runs_with(shelf, claim_name(name)) if ended else set()
    if not (silent := [run for run in ended if run.conclusion == "success" or run.id not in claimed]):
        return None
    last = max(silent, key=lambda run: run.last_active)
    return Loss(f"Run {last.id} has ended, but no state of this workflow is left.", last.last_active + DAY)


def _could_have_spent(shelf: Shelf, name: str) -> list[Run]:
    earlier = [run for run in shelf.recent_runs if not shelf.is_this_run(run.id) and run.has_run]
    only_triaged = _runs_with(shelf, triage_only_name(name)) if earlier else set()
    return [run for run in earlier if run.id not in only_triaged]


def _runs_with(shelf: Shelf, name: str) -> set[int]:
    return {artifact.run_id for artifact in islice(shelf.named(name), _MOST_LISTED)}
