"""Uploading the claim and the state: by itself in the container, and by other steps in the composite."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from servo_heartbeat.memory.artifact import ArtifactError, ArtifactNameTaken, upload_artifact
from servo_heartbeat.memory.lineage import CLAIM, Claim
from servo_heartbeat.memory.names import claim_name, numbered
from servo_heartbeat.records.encoding import to_json
from servo_heartbeat.records.findings import digest
from servo_heartbeat.records.settings import Runner, Stage

_CLAIM_DAYS = 2


class Uploads(Protocol):
    outputs: dict[str, object]
    awaits_claim: bool  # The beat has stopped for a step to upload its claim, and will be run again.

    def claim(self, claim: Claim) -> bool:
        """Whether the claim is up."""

    def save(self, name: str, folder: Path, days: int) -> str:
        """The name that the state gets."""


def uploads_for(runner: Runner, name: str) -> Uploads:
    return _ByOtherSteps(runner, name) if runner.stage else _ByItself(runner, name)


class _ByItself(Uploads):
    awaits_claim = False

    def __init__(self, runner: Runner, name: str) -> None:
        self._runner, self._name = runner, name
        self.outputs = {}

    def claim(self, claim: Claim) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, CLAIM).write_bytes(to_json(claim))
            self._upload(claim_name(self._name), Path(folder), _CLAIM_DAYS)
        return True

    def save(self, name: str, folder: Path, days: int) -> str:
        name, self.outputs["artifact-id"] = self._upload(name, folder, days)
        return name

    def _upload(self, name: str, folder: Path, days: int) -> tuple[str, int]:
        for each in numbered(name):
            with suppress(ArtifactNameTaken):
                artifact_id = upload_artifact(self._runner, each, folder, self._runner.retention(days))
                _take(each, self._runner)
                return each, artifact_id
        raise _no_name_left(name)


class _ByOtherSteps(Uploads):
    """A composite's `run:` steps get no runtime token, so they can only say what is to be uploaded."""

    awaits_claim = False

    def __init__(self, runner: Runner, name: str) -> None:
        self._runner, self._name = runner, name
        self.outputs = {}

    def claim(self, claim: Claim) -> bool:
        if self._runner.stage is Stage.SECOND:
            if not self._runner.has_claimed:
                raise ArtifactError("the step that uploads it failed")
            return True
        file = Path(tempfile.mkdtemp(prefix="heartbeat-claim-", dir=self._runner.temp), CLAIM)
        file.write_bytes(to_json(claim))
        name = _take(self._free(claim_name(self._name)), self._runner)
        self.outputs |= {"claim-name": name, "claim-path": str(file)}
        self.awaits_claim = True
        return False

    def save(self, name: str, folder: Path, days: int) -> str:
        # While the claim is awaited this is only for a cancelled job. The second stage takes the name.
        name = self._free(name) if self.awaits_claim else _take(self._free(name), self._runner)
        days = self._runner.retention(days)
        self.outputs |= {"artifact-name": name, "artifact-path": str(folder), "retention-days": days}
        return name

    def _free(self, name: str) -> str:
        for each in numbered(name):
            if not _marker(each, self._runner).exists():
                return each
        raise _no_name_left(name)


def _take(name: str, runner: Runner) -> str:
    """Tells the job's later steps that the name is used."""
    with suppress(OSError):
        _marker(name, runner).touch()
    return name


def _marker(name: str, runner: Runner) -> Path:
    key = digest(runner.run_id, runner.run_attempt, runner.job, name)
    return (runner.temp or Path(tempfile.gettempdir())) / f"heartbeat-artifact-{key}"


def _no_name_left(name: str) -> ArtifactError:
    return ArtifactError(
        f"this run has too many artifacts named {name}: give each step its own `artifact-name`"
    )
