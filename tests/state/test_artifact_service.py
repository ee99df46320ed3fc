"""Uploading an artifact to a stand-in for GitHub's artifact service."""

import os
import random
import traceback
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from servo_heartbeat.config.environment import Runner
from servo_heartbeat.state import artifact_service
from servo_heartbeat.state.artifact import ArtifactError, files_to_save
from servo_heartbeat.state.artifact_service import ArtifactNameTaken, upload_artifact
from tests.standins.artifacts import SIGNATURE, ArtifactsStandIn, runtime_token

STEPS = ["CreateArtifact", "block", "blocklist", "FinalizeArtifact"]


@pytest.fixture
def server():
    with ArtifactsStandIn() as server:
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that the upload would have slept."""
    waits = []
    monkeypatch.setattr(artifact_service, "time", SimpleNamespace(sleep=waits.append))
    return waits


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / ".servo/triage"
    folder.mkdir(parents=True)
    (folder / "inbox.jsonl").write_text("{}\n")
    return folder


def test_the_files_are_at_the_root_of_the_archive_hidden_ones_too(server, folder):
    (folder / ".gitignore").write_text("*\n")
    (folder / "patches").mkdir()
    (folder / "patches/é.patch").write_bytes(b"\0\xff")

    artifact_id = upload_artifact(server.runner(), "servo-triage", files_to_save(folder), 14)

    assert artifact_id == server.finalized["servo-triage"]
    assert server.files("servo-triage") == {
        ".gitignore": b"*\n",
        "inbox.jsonl": b"{}\n",
        "patches/é.patch": b"\0\xff",
    }


def test_links_pipes_locks_temporary_files_and_unsafe_names_are_left_out(server, folder, tmp_path):
    (tmp_path / "private").write_text("not for the artifact")
    (folder / "file-link").symlink_to(tmp_path / "private")
    (folder / "folder-link").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    (folder / ".inbox.lock").touch()
    (folder / "notes: 12.txt").touch()
    (folder / ".inbox.jsonl.k2f9.tmp").touch()

    upload_artifact(server.runner(), "state", files_to_save(folder), 14)

    assert list(server.files("state")) == ["inbox.jsonl"]


def test_a_folder_that_is_a_link_is_not_followed(server, folder, tmp_path):
    (tmp_path / "link").symlink_to(folder)
    with pytest.raises(ArtifactError, match="is a link"):
        upload_artifact(server.runner(), "state", files_to_save(tmp_path / "link"), 14)


def test_a_missing_folder_makes_no_empty_artifact(server, tmp_path):
    with pytest.raises(ArtifactError, match="holds no file"):
        upload_artifact(server.runner(), "state", files_to_save(tmp_path / "missing"), 14)
    assert not server.created


def test_an_archive_of_several_blocks_arrives_complete(server, folder):
    noise = random.Random(1).randbytes(9 * 1024 * 1024)
    (folder / "noise").write_bytes(noise)
    upload_artifact(server.runner(), "state", files_to_save(folder), 14)
    assert server.files("state")["noise"] == noise


def test_retention_sets_the_expiry(server, folder):
    upload_artifact(server.runner(), "short", files_to_save(folder), 3)

    left = datetime.fromisoformat(server.created["short"]["expires_at"]) - datetime.now(UTC)
    assert round(left / timedelta(days=1)) == 3


def test_a_name_that_is_taken_raises_its_own_error(server, folder):
    upload_artifact(server.runner(), "state", files_to_save(folder), 14)
    with pytest.raises(ArtifactNameTaken, match="already has an artifact named state"):
        upload_artifact(server.runner(), "state", files_to_save(folder), 14)


def test_under_act_the_error_for_a_missing_server_names_the_flag_that_starts_it(folder):
    with pytest.raises(ArtifactError, match="--artifact-server-path"):
        upload_artifact(Runner(under_act=True), "state", files_to_save(folder), 14)


@pytest.mark.parametrize(
    "token", ["plain", "a.b.c", runtime_token("Other"), runtime_token("Actions.Results:1")]
)
def test_a_token_that_names_no_job_is_refused(server, folder, token):
    with pytest.raises(ArtifactError, match="gives no access"):
        upload_artifact(replace(server.runner(), runtime_token=token), "state", files_to_save(folder), 14)


def test_a_transient_fault_at_every_step_is_retried(server, folder):
    faults = [(503, {}), server.DROP, (500, {}), (429, {})]
    server.faults = {step: [fault] for step, fault in zip(STEPS, faults, strict=True)}

    upload_artifact(server.runner(), "state", files_to_save(folder), 14)

    assert not any(server.faults.values())
    assert server.files("state") == {"inbox.jsonl": b"{}\n"}


def test_an_upload_is_tried_five_times_as_in_githubs_toolkit(server, folder, waits):
    server.faults = {"CreateArtifact": [(503, {})] * 4}

    upload_artifact(server.runner(), "state", files_to_save(folder), 14)

    assert (waits, list(server.finalized)) == ([3, 4.5, 6.75, 10.125], ["state"])


@pytest.mark.parametrize(
    ("step", "answer", "cause"),
    [
        ("CreateArtifact", (403, {"msg": "insufficient usage to create artifact"}), "storage is full"),
        ("CreateArtifact", (200, {"ok": False, "signed_upload_url": ""}), "declined CreateArtifact"),
        ("CreateArtifact", (200, "<html>"), "cannot be read"),
        ("block", (403, {}), "answered 403: Forbidden"),
        ("blocklist", (503, {}), "answered 503"),
        ("FinalizeArtifact", (404, {"msg": "artifact not found"}), "answered 404: artifact not found"),
    ],
)
def test_a_persistent_fault_is_reported_with_its_cause(server, folder, step, answer, cause):
    server.faults = {step: [answer] * 5}
    with pytest.raises(ArtifactError, match=cause):
        upload_artifact(server.runner(), "state", files_to_save(folder), 14)


def test_a_silent_server_times_out_without_showing_the_signed_url(server, folder, monkeypatch):
    monkeypatch.setattr(artifact_service, "_TIMEOUT_SECONDS", 0.2)
    server.faults = {"block": [server.HANG] * 5}

    with pytest.raises(ArtifactError, match="did not answer") as failure:
        upload_artifact(server.runner(), "state", files_to_save(folder), 14)

    assert SIGNATURE not in "".join(traceback.format_exception(failure.value))


def test_an_upload_has_a_time_limit_over_all_of_its_requests(server, folder, monkeypatch):
    monkeypatch.setattr(artifact_service, "_MAX_UPLOAD_SECONDS", 0.1)
    server.faults = {"block": [server.HANG]}

    with pytest.raises(ArtifactError, match="took over"):
        upload_artifact(server.runner(), "state", files_to_save(folder), 14)
