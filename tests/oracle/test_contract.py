import pytest

from servo_heartbeat.oracle.contract import check_manifest, check_oracle, oracle_of, oracle_text
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.system.git import Git
from tests.support.project import MANIFEST


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_manifest_may_come_from_any_editor_and_is_still_checked(red, encoding):
    check_manifest(red.write({".servo/install.json": MANIFEST.replace("\n", "\r\n").encode(encoding)}).path)

    with pytest.raises(Refusal, match="no 'components'"):
        check_manifest(red.write({".servo/install.json": '{"installed_tier": 0}'.encode(encoding)}).path)


def test_the_manifest_and_the_oracle_have_a_size_limit(red):
    with pytest.raises(Refusal, match="over 1 MiB"):
        check_manifest(red.write({".servo/install.json": MANIFEST + " " * 2**20}).path)
    with pytest.raises(Refusal, match="over 1 MiB"):
        check_oracle(red.write({"oracle.sh": "#" * 2**20 + "\n"}).path)


def test_the_text_of_the_oracle_is_the_committed_one_and_else_the_untracked(red):
    red.write({"oracle.sh": "edited", "part/oracle.sh": "untracked"})

    def text_in(prefix):
        return oracle_text(red.path / prefix, Git(red.path), "HEAD", prefix)

    assert "unittest" in text_in("")
    assert (text_in("part/"), text_in("other/")) == ("untracked", "")


def test_the_run_bit_that_counts_is_the_committed_one(red):
    red.git("update-index", "--chmod=-x", "oracle.sh")
    red.git("commit", "--message=Lose the bit")

    with pytest.raises(Refusal) as refusal:
        oracle_of(red.path, red.head)

    assert refusal.value.reason is Reason.ORACLE_NOT_EXECUTABLE
