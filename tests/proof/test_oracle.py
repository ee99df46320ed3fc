"""Checking and reading the oracle and the manifest."""

import pytest

from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.proof.checks import CheckVerdict
from servo_heartbeat.proof.oracle import Verdict, check_manifest, check_oracle, oracle_text, read_oracle
from servo_heartbeat.report import OracleStatus
from servo_heartbeat.system.git import Git
from tests.support.project import MANIFEST


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_manifest_may_come_from_any_editor_and_is_still_checked(tmp_path, encoding):
    def check(text):
        (tmp_path / ".servo/install.json").write_text(text, encoding, newline="\r\n")
        check_manifest(tmp_path)

    (tmp_path / ".servo").mkdir()
    complete = '{\n\t"installed_tier": 0,\n\t"components": "prüfen ✓"\n}'
    causes = {
        complete[:-1]: "as JSON",
        complete.replace("components", "Components"): "no 'components'",
        "{}": "no 'installed_tier'",
    }

    check(complete)
    for text, cause in causes.items():
        with pytest.raises(Refusal, match=cause) as refusal:
            check(text)
        assert refusal.value.reason is Reason.MANIFEST_MALFORMED


@pytest.mark.integration
def test_the_manifest_and_the_oracle_have_a_size_limit(red):
    with pytest.raises(Refusal, match="over 1 MiB"):
        check_manifest(red.write({".servo/install.json": MANIFEST + " " * 2**20}).path)
    with pytest.raises(Refusal, match="over 1 MiB"):
        check_oracle(red.write({"oracle.sh": "#" * 2**20 + "\n"}).path)


@pytest.mark.integration
def test_the_text_of_the_oracle_is_the_committed_one_or_else_the_untracked_copy(red):
    red.write({"oracle.sh": "edited", "part/oracle.sh": "untracked"})

    def text_in(prefix):
        return oracle_text(red.path / prefix, Git(red.path), "HEAD", prefix)

    assert "unittest" in text_in("")
    assert (text_in("part/"), text_in("other/")) == ("untracked", "")


@pytest.mark.integration
def test_the_executable_bit_that_counts_is_the_committed_one(red):
    red.git("update-index", "--chmod=-x", "oracle.sh")
    red.git("commit", "--message=Lose the bit")

    with pytest.raises(Refusal) as refusal:
        read_oracle(red.path, red.head)

    assert refusal.value.reason is Reason.ORACLE_NOT_EXECUTABLE


def test_the_failure_tails_keep_the_end_of_each_failed_check_and_leave_out_those_that_passed():
    lint = "a.py:1: too long\n" * 50
    output = f"== tests\n== failures\nno module named x\n== lint\n{lint}== types\nfine\n"
    checks = {"tests": CheckVerdict(False), "lint": CheckVerdict(False), "types": CheckVerdict(True)}

    tails = Verdict(OracleStatus.RED, output, checks=checks).failure_tails

    assert tails.splitlines() == [
        *("== tests", "== failures", "no module named x", "== lint"),
        *["a.py:1: too long"] * 12,
    ]


def test_the_failure_tails_of_an_oracle_without_checks_are_the_end_of_its_output():
    assert Verdict(OracleStatus.RED, "== \n1 failed\n").failure_tails == "== \n1 failed"
