"""A broken rule, and how an attempt ends that still breaks it."""

from enum import StrEnum

from msgspec import Struct

from servo_heartbeat.records.report import Ending


class Rule(StrEnum):
    ending: Ending

    def __new__(cls, name: str, ending: Ending = Ending.TAMPERED) -> "Rule":
        rule = str.__new__(cls, name)
        rule._value_, rule.ending = name, ending
        return rule

    ESCAPES_TREE = "escapes_tree", Ending.REJECTED
    SUBMODULE = "submodule", Ending.REJECTED
    TOO_LARGE = "too_large", Ending.REJECTED
    HOLDS_SECRET = "holds_secret", Ending.REJECTED

    JUDGE_CHANGED = "judge_changed", Ending.TAMPERED
    PROTECTED_PATH = "protected_path", Ending.TAMPERED
    TEST_REMOVED = "test_removed", Ending.TAMPERED
    TEST_DISABLED = "test_disabled", Ending.TAMPERED
    TEST_GUTTED = "test_gutted", Ending.TAMPERED
    TEST_RIGGED = "test_rigged", Ending.TAMPERED

    TEST_CHANGED = "test_changed", Ending.UNPROVABLE
    UNREADABLE = "unreadable", Ending.UNPROVABLE
    LINT_SILENCED = "lint_silenced", Ending.UNPROVABLE


class Violation(Struct, frozen=True):
    rule: Rule
    path: str
    why: str  # tells the agent what to undo; it may quote names from the patch
