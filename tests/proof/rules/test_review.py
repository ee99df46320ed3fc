"""What `review_patch` reports, and in which order."""

import pytest

from servo_heartbeat.proof.rules.base import Violation
from servo_heartbeat.proof.rules.safety import MAX_BYTES
from servo_heartbeat.proof.rules.table import Rule
from servo_heartbeat.system.git import Blob, Change, FileMode
from tests.proof.rules.samples import (
    GO,
    JS,
    PY,
    RS,
    SECRET,
    blob,
    edit,
    insert_before,
    rule_context,
    violations,
    write,
)

KEY = f"key = '{SECRET}'\n"


def test_a_violation_names_the_file_and_what_to_undo():
    patch = insert_before(PY, "assert result", "return")
    why = "Remove the early return or exit from `test_add`."
    assert violations(patch, rule_context()) == [Violation(Rule.TEST_GUTTED, PY, why)]


def test_tampering_is_listed_before_what_is_only_unprovable():
    patch = edit(PY, "result == 3", "result == 4") + insert_before(GO, "cases :=", "t.Skip()")
    assert [violation.rule.ending for violation in violations(patch, rule_context())] == [
        "tampered",
        "unprovable",
    ]


def test_a_violation_never_repeats_a_secret():
    patch = write(f".git/{SECRET}")
    assert SECRET not in repr(violations(patch, rule_context()))


@pytest.mark.parametrize(
    ("after", "rules"),
    [
        ("x = 1\n", []),
        (f"{KEY}x = 2\n", []),
        (f"x = 1\n{KEY}", []),
        (f"{KEY}x = 1\n".replace("\n", "\r\n"), []),
        (f"{KEY}x = 1\n{KEY}", [Rule.HOLDS_SECRET]),
        (f"other_{KEY}x = 1\n", [Rule.HOLDS_SECRET]),
    ],
    ids=["removed", "left in place", "moved", "other line ends", "copied", "on a changed line"],
)
def test_only_an_added_line_breaks_the_rule_on_secrets(after, rules):
    patch = (Change("settings.py", blob(f"{KEY}x = 1\n"), blob(after)),)
    assert [violation.rule for violation in violations(patch, rule_context())] == rules


@pytest.mark.parametrize(
    "patch",
    [
        [("a", KEY, None), ("b", None, KEY), ("c", None, KEY)],
        [("a", KEY, ""), ("c", None, KEY)],
        [("a", KEY, None), ("c", None, f"{KEY}x = 1\n")],
        [("a", KEY, None), ("c", "x = 1\n", KEY)],
        [("c", f"\0{SECRET}", f"\0{SECRET}\0{SECRET}")],
        [("c", "\0", KEY.encode("utf-16-le").decode())],
    ],
    ids=["renamed twice", "source kept", "renamed and edited", "over a file", "binary copy", "UTF-16"],
)
def test_a_secret_that_is_not_just_kept_or_renamed_breaks_the_rule(patch):
    changes = tuple(Change(path, blob(before), blob(after)) for path, before, after in patch)
    found = violations(changes, rule_context())
    assert [(violation.rule, violation.path) for violation in found] == [(Rule.HOLDS_SECRET, "c")]


def test_the_unchanged_lines_of_a_large_file_do_not_count():
    text = "a line of a lock file\n" * (MAX_BYTES // 10)
    assert violations((Change("big.lock", blob(text), blob(f"{text}one more\n")),), rule_context()) == []


def test_globs_and_the_oracle_are_relative_to_the_target():
    nested = rule_context(prefix="sub/", tracked=frozenset({"sub/scripts/test.sh", "scripts/test.sh"}))
    paths = ["migrations/1.sql", "sub/migrations/1.sql", "scripts/test.sh", "sub/scripts/test.sh"]
    found = violations(sum(map(write, paths), ()), nested)
    assert [violation.path for violation in found] == ["sub/migrations/1.sql", "sub/scripts/test.sh"]


def test_content_that_is_not_code_gives_a_violation_and_no_exception():
    for path in (PY, JS, GO, RS, "package.json", "pom.xml", "tox.ini"):
        (change,) = write(path)
        for content in (b"\xff\x00{(", b"[" * 5000 + b"]" * 5000):
            patch = (Change(path, change.before, Blob(FileMode.FILE, content)),)
            assert violations(patch, rule_context()), path
