"""The checks and limits that apply when an artifact is unpacked, and the files that are left out of it."""

import io
import stat
import tracemalloc
import zipfile

import pytest

from servo_heartbeat.findings import Status
from servo_heartbeat.inbox.folder import TriageFolder, patch_name, trace_name, transcript_name
from servo_heartbeat.state import artifact
from servo_heartbeat.state.artifact import UnreadableArtifact, could_be_restored, prune, unpack
from servo_heartbeat.system.secrets import Secrets
from tests.support.findings import finding, outcome


def zipped(*members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as file:
        for member in members:
            file.writestr(member, "0" * 1000)
    return buffer.getvalue()


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


def test_regular_files_and_folders_are_unpacked():
    assert unpack(zipped("inbox.jsonl", "patches/", "patches/a.patch")).keys() == {
        "inbox.jsonl",
        "patches/a.patch",
    }


@pytest.mark.parametrize(
    "members",
    [["../a"], ["/etc/a"], ["a/../../b"], ["a\\..\\b"], [".GIT/config"], ["a//b"], [link("a")], ["a", "a/b"]],
    ids=str,
)
def test_an_archive_is_refused_if_a_member_could_be_written_outside_its_folder(members):
    with pytest.raises(UnreadableArtifact, match="leads out"):
        unpack(zipped("inbox.jsonl", *members))


def test_a_name_too_long_to_be_written_is_refused():
    with pytest.raises(UnreadableArtifact, match="too long"):
        unpack(zipped("é" * 150))


@pytest.mark.parametrize(("limit", "value"), [("_MAX_UNPACKED_BYTES", 2000), ("_MAX_MEMBERS", 2)])
def test_an_archive_over_a_limit_is_refused_and_this_is_known_before_saving(monkeypatch, limit, value):
    monkeypatch.setattr(artifact, limit, value)
    files = unpack(zipped("a", "b"))

    with pytest.raises(UnreadableArtifact, match="over the limit of 100 MiB"):
        unpack(zipped("a", "b", "c"))
    assert (could_be_restored(files), could_be_restored(files | {"c": b"0"})) == (True, False)


def test_folders_count_toward_the_limit_too(monkeypatch):
    monkeypatch.setattr(artifact, "_MAX_MEMBERS", 2)

    with pytest.raises(UnreadableArtifact, match="over the limit"):
        unpack(zipped(*(f"{number}/" for number in range(5))))


def test_a_member_that_understates_its_size_is_not_inflated():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a", bytes(2**23))
        file.filelist[0].file_size = 10

    tracemalloc.start()
    try:
        with pytest.raises(UnreadableArtifact, match="damaged"):
            unpack(buffer.getvalue())
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_compression_method_without_a_size_limit_is_refused():
    with pytest.raises(UnreadableArtifact, match="deflate"):
        unpack(zipped("a", method=zipfile.ZIP_BZIP2))


def test_old_and_resolved_attempts_lose_their_files_but_a_proven_patch_stays(tmp_path):
    folder = TriageFolder(tmp_path, Secrets())
    statuses = {0: Status.PASSED, 119: Status.RESOLVED}
    findings = [
        finding(f"{n:03}", status=statuses.get(n, Status.TRIED), outcome=outcome(dispatched_at=f"{n:03}"))
        for n in range(120)
    ]
    for attempted in findings:
        folder.write(patch_name(attempted.finding_id), b"")
        folder.write(transcript_name(attempted.finding_id), b"")
        folder.write(trace_name(attempted.finding_id), b"")

    prune(folder, findings)

    assert sorted(int(file.stem) for file in folder.path.glob("transcripts/*")) == list(range(100, 119))
    assert sorted(int(file.stem) for file in folder.path.glob("traces/*")) == list(range(100, 119))
    assert sorted(int(file.stem) for file in folder.path.glob("patches/*")) == [0, *range(20, 119)]


def test_findings_that_share_a_patch_count_as_one_attempt_and_keep_it_until_all_are_resolved(tmp_path):
    folder = TriageFolder(tmp_path, Secrets())
    earlier = finding("earlier", status=Status.TRIED, outcome=outcome(dispatched_at="1"))
    lead = finding("lead", status=Status.RESOLVED, outcome=outcome(dispatched_at="2"))
    shared = outcome(dispatched_at="2", lead="lead")
    others = [finding(f"{n}", status=Status.PASSED, outcome=shared) for n in range(100)]
    names = [
        name_of(finding_id) for finding_id in ("earlier", "lead") for name_of in (patch_name, transcript_name)
    ]
    for name in names:
        folder.write(name, b"")

    prune(folder, [earlier, lead, *others])

    assert [name for name in names if folder.read(name) is None] == []
