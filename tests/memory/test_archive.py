import io
import stat
import zipfile

import pytest

from servo_heartbeat.memory import archive
from servo_heartbeat.memory.archive import Unreadable, unpack


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for member in members:
            file.writestr(member, "0" * 1000)
    return buffer.getvalue()


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


def test_plain_files_and_folders_open():
    assert unpack(zipped("inbox.jsonl", "patches/", "patches/a.patch")).keys() == {
        "inbox.jsonl",
        "patches/a.patch",
    }


@pytest.mark.parametrize(
    "members",
    [["../a"], ["/etc/a"], ["a/../../b"], ["a\\..\\b"], [".GIT/config"], ["a//b"], [link("a")], ["a", "a/b"]],
    ids=str,
)
def test_a_member_that_could_land_elsewhere_refuses_the_whole_archive(members):
    with pytest.raises(Unreadable, match="leads out"):
        unpack(zipped("inbox.jsonl", *members))


def test_a_small_archive_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(archive, "_MAX_UNPACKED_BYTES", 1999)

    with pytest.raises(Unreadable, match="too large"):
        unpack(zipped("a", "b"))
