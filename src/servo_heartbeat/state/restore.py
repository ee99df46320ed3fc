"""Finds the trusted states to continue from, and notices when one was lost."""

from collections.abc import Collection
from datetime import datetime, timedelta

from msgspec import Struct

from servo_heartbeat.budget.ledger import parse_line
from servo_heartbeat.github.models import Artifact, Run
from servo_heartbeat.state.artifact import UnreadableArtifact, read_record
from servo_heartbeat.state.index import ArtifactIndex
from servo_heartbeat.state.manifest import (
    MANIFEST_FILE,
    Examined,
    StateLoss,
    StateManifest,
    attempt_key,
    claim_name,
    is_member_name,
    triage_only_name,
)

LEDGER_FILE = "ledger.jsonl"

_DAY = timedelta(hours=24)
_BEAT_EVENTS = ("schedule", "workflow_dispatch")
_LISTING_DELAY = timedelta(hours=12)  # Far longer than an upload can take to appear in a list.
_MAX_REQUESTS = 60
_MAX_REQUESTS_FOR_OTHER_RUNS = 30  # After this many, only this workflow's recent runs are looked at.
_MAX_FRUITLESS_REQUESTS = 6  # once a state is found; the next beat continues
# A target that has just been renamed saved one of the newest states. Older ones are of targets that are gone.
_MAX_FOREIGN_STATES = 2


class SavedState(Struct, frozen=True):
    """The contents of one state artifact."""

    artifact: Artifact
    run: Run
    files: dict[str, bytes]
    manifest: StateManifest


class StateSearch(Struct, frozen=True):
    """The states to merge, the one to start from first, and any loss."""

    states: list[SavedState]
    examined: Examined  # the artifacts that no later beat needs to read, once these states are merged
    loss: StateLoss | None


def find_states(index: ArtifactIndex, name: str) -> StateSearch:
    """Find the owner's newest readable state, and every other that it does not include."""
    search = _Search(index)
    for artifact in index.list_named(name):
        if search.is_before_examined(artifact) and not search.lacks_own_state:
            break
        search.consider(artifact)
    states = sorted(search.states, key=_lacks_history) or _state_of_moved_target(search.foreign, index)
    for state in states:
        index.add_former_targets([state.manifest.subject.target, *state.manifest.former_targets])
    loss = _damage(search, states, index, name) or _missing_state(search, states, index, name)
    return StateSearch(states, search.examined(), loss)


class _Search:
    """Sorts artifacts, newest first, and reads only those that no state so far includes."""

    def __init__(self, index: ArtifactIndex) -> None:
        self.listed: list[Artifact] = []
        self.states: list[SavedState] = []
        self.foreign: list[SavedState] = []  # of other targets and repositories, until a state is found
        self.damaged: list[tuple[Artifact, str]] = []
        self._index = index
        self._examined_before: datetime | None = None
        self._examined_ids: set[int] = set()
        self._postponed_ids: set[int] = set()
        self._settled: set[str] = set()
        self._included_attempts: set[str] = set()
        self._unrecognised: set[int] = set()
        self._fruitless_requests = 0
        self._foreign_count = 0  # whether they were read or passed over

    @property
    def lacks_own_state(self) -> bool:
        """Whether the states so far have passed over this workflow's artifacts, as they did not trust it."""
        own = self._index.runs.own_workflow_id
        return own in self._unrecognised and all(state.run.workflow_id != own for state in self.states)

    def is_before_examined(self, artifact: Artifact) -> bool:
        """Return whether the artifact is older than the time up to which the states include everything."""
        return self._examined_before is not None and artifact.created_at < self._examined_before

    def consider(self, artifact: Artifact) -> None:
        self.listed.append(artifact)
        if self._is_included(artifact) or (artifact.expired and (self.states or self.damaged)):
            return
        if self._index.is_foreign(artifact):
            self._foreign_count += 1
            return
        if not self._can_afford(artifact):
            if self.states:
                self._postponed_ids.add(artifact.id)
            return
        had_state, requests, settled = bool(self.states), self._index.requests, len(self._settled)
        self._read(artifact)
        if had_state and len(self._settled) == settled:
            self._fruitless_requests += self._index.requests - requests

    def examined(self) -> Examined:
        before = self._examined_before
        if self.listed and not self._postponed_ids:
            before = max(filter(None, [before, self.listed[0].created_at - _LISTING_DELAY]))
        recent = (artifact for artifact in self.listed if not before or artifact.created_at >= before)
        ids = sorted({artifact.id for artifact in recent} - self._postponed_ids)
        unrecognised = self._unrecognised | self._index.runs.unrecognised
        if not self._postponed_ids:
            unrecognised -= {self._index.runs.own_workflow_id}
        return Examined(before, ids, sorted(unrecognised))

    def _is_included(self, artifact: Artifact) -> bool:
        if self.lacks_own_state and self._index.runs.is_listed(artifact.run_id):
            return False
        return (
            artifact.id in self._examined_ids
            or self.is_before_examined(artifact)
            or attempt_key(artifact.run_id, 1) in self._included_attempts
        )

    def _can_afford(self, artifact: Artifact) -> bool:
        is_listed = self._index.runs.is_listed(artifact.run_id)
        limit = _MAX_REQUESTS if is_listed else _MAX_REQUESTS_FOR_OTHER_RUNS
        return self._index.requests < limit and self._fruitless_requests < _MAX_FRUITLESS_REQUESTS

    def _read(self, artifact: Artifact) -> None:
        if not (run := self._index.runs.get(artifact.run_id)):
            return
        try:
            state = _read_state(self._index, artifact, run)
        except UnreadableArtifact as error:
            self.damaged.append((artifact, f"The state that run {run.id} saved {error}."))
            return
        if _was_renamed_back(state.manifest, self._index):
            self._index.add_former_targets([state.manifest.subject.target])
        if self._index.is_own(state.manifest.subject):
            self._add(state)
            return
        self._foreign_count += 1
        if not self.states and self._foreign_count <= _MAX_FOREIGN_STATES:
            self.foreign.append(state)

    def _add(self, state: SavedState) -> None:
        manifest = state.manifest
        if manifest.folder_id and any(
            other.manifest.folder_id == manifest.folder_id for other in self.states
        ):
            return  # A later step of the same job continued from it.
        self.states.append(state)
        self._settled.update(manifest.settled)
        if examined := manifest.examined:
            self._examined_ids.update(examined.ids)
            self._unrecognised.update(examined.unrecognised)
            self._examined_before = max(filter(None, [self._examined_before, examined.before]), default=None)
        else:
            self._included_attempts |= _attempts_included_in(state)


def _read_state(index: ArtifactIndex, artifact: Artifact, run: Run) -> SavedState:
    files = index.download(artifact)
    if MANIFEST_FILE not in files and "inbox.jsonl" in files:  # The command line wrote it.
        return SavedState(artifact, run, files, StateManifest(index.owner, step="command line"))
    manifest = read_record(files, MANIFEST_FILE, StateManifest)
    index.note_subject([artifact.id, *manifest.own_artifacts], manifest.subject)
    return SavedState(artifact, run, files, manifest)


def _attempts_included_in(state: SavedState) -> set[str]:
    """Return the run attempts that a state of an earlier release descends from.

    Its manifest lists no artifacts, only the attempts that it accounts for. It did not restore the state of a
    run that it charged in full, and may not have restored that of another job of its own run.
    """
    entries = filter(None, map(parse_line, state.files.get(LEDGER_FILE, b"").splitlines()))
    runs = [state.run.id, *(entry.run_id for entry in entries if entry.is_charge)]
    return set(state.manifest.settled) - {attempt_key(run_id, 1) for run_id in runs}


def _lacks_history(state: SavedState) -> bool:
    """Return whether the state was saved with `restore-state: false`, and so lacks all earlier state."""
    return not state.manifest.step


def _state_of_moved_target(foreign: list[SavedState], index: ArtifactIndex) -> list[SavedState]:
    """Return this workflow's state of a target that is no project any more, as after a rename."""
    return [
        state
        for state in foreign
        if index.runs.own_workflow_id in (state.run.workflow_id, *state.manifest.workflows)
        and not index.runs.is_this_run(state.run.id)
        and not index.is_project(state.manifest.subject.target)
        and index.is_own_repository(state.manifest.subject)
    ][:1]


def _was_renamed_back(manifest: StateManifest, index: ArtifactIndex) -> bool:
    """Return whether the state continues the owner's, under a path that is gone again."""
    folder = index.workspace / manifest.subject.target
    return index.owner.target in manifest.former_targets and not folder.exists()


def _damage(search: _Search, states: list[SavedState], index: ArtifactIndex, name: str) -> StateLoss | None:
    """Return a loss if a state that is not included in another could not be read."""
    if not search.damaged:
        return None
    newest, cause = search.damaged[0]
    if states:
        claimed = _ids_of_runs_with(index, claim_name(name))
        times = [artifact.created_at for artifact, _ in search.damaged if artifact.run_id in claimed]
    else:
        runs = _runs_that_may_have_spent(index.runs.recent(), index, name, has_state=False)
        times = [newest.created_at, *(run.last_active for run in runs)]
    return StateLoss(cause, max(times) + _DAY if times else newest.created_at)


def _missing_state(
    search: _Search, states: list[SavedState], index: ArtifactIndex, name: str
) -> StateLoss | None:
    """Return a loss if a run succeeded after the newest state was saved, but has no state itself.

    A failed run is ignored: it may have ended before the beat, and if it spent money it left a claim.
    """
    newest = max((state.artifact.created_at for state in states or search.foreign), default=None)
    saved = {artifact.run_id for artifact in search.listed}
    runs = [run for run in index.runs.recent() if run.conclusion == "success" and run.id not in saved]
    if newest:
        # On other events, the workflow may run only jobs that are not heartbeat's.
        runs = [run for run in runs if run.created_at > newest and run.event in _BEAT_EVENTS]
    if not (lost := _runs_that_may_have_spent(runs, index, name, has_state=bool(newest))):
        return None
    last = max(lost, key=lambda run: run.last_active)
    return StateLoss(
        f"Run {last.id} succeeded, but the state that it saved is gone.", last.last_active + _DAY
    )


def _runs_that_may_have_spent(
    runs: Collection[Run], index: ArtifactIndex, name: str, *, has_state: bool
) -> list[Run]:
    """Return the runs that claimed. If no state at all is left, the claims may have been deleted too."""
    earlier = [run for run in runs if not index.runs.is_this_run(run.id) and run.has_run]
    if not earlier:
        return []
    # In a fleet, a run may have had no job for this repository. Only a claim shows that it had one.
    if has_state or is_member_name(name) or not index.owner.hosts_workflow:
        claimed = _ids_of_runs_with(index, claim_name(name))
        return [run for run in earlier if run.id in claimed]
    only_triaged = _ids_of_runs_with(index, triage_only_name(name))
    return [run for run in earlier if run.id not in only_triaged]


def _ids_of_runs_with(index: ArtifactIndex, name: str) -> set[int]:
    return {artifact.run_id for artifact in index.list_named(name) if not index.is_foreign(artifact)}
