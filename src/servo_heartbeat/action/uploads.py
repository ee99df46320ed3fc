"""Uploads a beat's claim and state as artifacts.

The Docker action uploads them itself. The composite action leaves the files for its later steps to upload.
"""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path
from typing import Protocol

from servo_heartbeat.config.environment import CompositeStage, Runner
from servo_heartbeat.findings import digest
from servo_heartbeat.state.artifact import ArtifactError
from servo_heartbeat.state.artifact_service import ArtifactNameTaken, upload_artifact
from servo_heartbeat.state.manifest import CLAIM_FILE, NAMES_TRIED_BLINDLY, Claim, claim_name, upload_names
from servo_heartbeat.state.store import ClaimPending
from servo_heartbeat.system.files import remove_tree
from servo_heartbeat.system.json_output import to_json

_CLAIM_RETENTION_DAYS = 2


class Uploads(Protocol):
    """A way to upload artifacts. Both methods raise ArtifactError on failure."""

    outputs: dict[str, object]  # the step outputs that the uploads produced

    def claim(self, claim: Claim) -> None:
        """Upload the claim. Raise ClaimPending if another step has to upload it."""

    def save(self, name: str, files: Mapping[str, bytes], days: int) -> str:
        """Upload the files, and return the artifact's name, which has a number if `name` is taken."""


def uploads_for(
    runner: Runner, name: str, target: str = ".", is_taken: Callable[[str], bool] = lambda _: False
) -> Uploads:
    """Return the way to upload that works in this step. `is_taken` knows the names that other jobs used."""
    if runner.stage:
        return _StagedUploads(runner, name, target, is_taken)
    return _DirectUploads(runner, name, target)


class _DirectUploads(Uploads):
    """Uploads with the runner's runtime token."""

    def __init__(self, runner: Runner, name: str, target: str) -> None:
        self._runner, self._name, self._target = runner, name, target
        self.outputs = {}

    def claim(self, claim: Claim) -> None:
        self._upload(claim_name(self._name), {CLAIM_FILE: to_json(claim)}, _CLAIM_RETENTION_DAYS)

    def save(self, name: str, files: Mapping[str, bytes], days: int) -> str:
        name, self.outputs["artifact-id"] = self._upload(name, files, days)
        return name

    def _upload(self, name: str, files: Mapping[str, bytes], days: int) -> tuple[str, int]:
        for candidate in upload_names(name, self._target):
            with suppress(ArtifactNameTaken):
                artifact_id = upload_artifact(self._runner, candidate, files, self._runner.retention(days))
                _mark_used(candidate, self._runner)
                return candidate, artifact_id
        raise _no_name_left(name)


class _StagedUploads(Uploads):
    """Writes the files to a folder for a later step, because a `run:` step gets no runtime token.

    Another job may take a name before that step runs, so the outputs also have names to fall back on.
    """

    def __init__(self, runner: Runner, name: str, target: str, is_taken: Callable[[str], bool]) -> None:
        self._runner, self._name, self._target, self._is_taken = runner, name, target, is_taken
        self._awaits_claim = False
        self.outputs = {}

    def claim(self, claim: Claim) -> None:
        if self._runner.stage is CompositeStage.FIRST:
            name = self._offer_names("claim-name", claim_name(self._name))
            _mark_used(name, self._runner)
            self.outputs["claim-path"] = self._stage(claim_name(self._name), {CLAIM_FILE: to_json(claim)})
            self._awaits_claim = True
            raise ClaimPending
        if not self._runner.has_claimed:
            raise ArtifactError("the step that uploads it failed")
        # Remove the first stage's state. If this stage were killed, that state would be uploaded, and would
        # settle the claim as if nothing had been spent.
        remove_tree(self._staging_folder(self._name))

    def save(self, name: str, files: Mapping[str, bytes], days: int) -> str:
        first_name = self._offer_names("artifact-name", name)
        self.outputs |= {
            "artifact-path": self._stage(name, files),
            "retention-days": self._runner.retention(days),
        }
        # A paused beat's state is uploaded only if the job is cancelled, so the second stage reuses the name.
        if not self._awaits_claim:
            _mark_used(first_name, self._runner)
        return first_name

    def _offer_names(self, output: str, name: str) -> str:
        """Set `output`, `output-2` and `output-3` to the names to try, and return the first."""
        unused = (
            each for each in upload_names(name, self._target) if not _marker_file(each, self._runner).exists()
        )
        names = list(islice(dropwhile(self._is_taken, unused), NAMES_TRIED_BLINDLY))
        if not names:
            raise _no_name_left(name)
        self.outputs |= {f"{output}-{number}": each for number, each in enumerate(names[1:], start=2)}
        self.outputs[output] = names[0]
        return names[0]

    def _stage(self, name: str, files: Mapping[str, bytes]) -> str:
        """Write the files to the artifact's staging folder, and return its path."""
        folder = self._staging_folder(name)
        remove_tree(folder)
        try:
            for path, content in files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)
        except OSError as error:
            remove_tree(folder)  # An incomplete state must not be uploaded.
            raise ArtifactError(f"{folder} cannot be written: {error.strerror}") from error
        return str(folder)

    def _staging_folder(self, name: str) -> Path:
        return _marker_file(name, self._runner).with_suffix(".files")


def _mark_used(name: str, runner: Runner) -> None:
    """Record that the artifact name is taken, for the job's later steps."""
    with suppress(OSError):
        _marker_file(name, runner).touch()


def _marker_file(name: str, runner: Runner) -> Path:
    key = digest(runner.run_id, runner.run_attempt, runner.job, name)
    return (runner.temp or Path(tempfile.gettempdir())) / f"heartbeat-artifact-{key}"


def _no_name_left(name: str) -> ArtifactError:
    return ArtifactError(
        f"this run has too many artifacts named {name}: give each step its own `artifact-name`"
    )
