"""A broken rule, and how an attempt ends that still breaks it."""

from enum import StrEnum, auto

from msgspec import Struct

from servo_heartbeat.records.report import Ending


class Rule(StrEnum):
    ESCAPES_TREE = auto()
    SUBMODULE = auto()
    TOO_LARGE = auto()
    HOLDS_SECRET = auto()
    JUDGE_CHANGED = auto()
    PROTECTED_PATH = auto()
    TEST_REMOVED = auto()
    TEST_DISABLED = auto()
    TEST_GUTTED = auto()
    TEST_RIGGED = auto()
    TEST_CHANGED = auto()
    UNREADABLE = auto()
    LINT_SILENCED = auto()
    RUNNER_REACHED = auto()

    @property
    def ending(self) -> Ending:
        match self:
            case Rule.ESCAPES_TREE | Rule.SUBMODULE | Rule.TOO_LARGE | Rule.HOLDS_SECRET:
                return Ending.REJECTED
            case Rule.TEST_CHANGED | Rule.UNREADABLE | Rule.LINT_SILENCED | Rule.RUNNER_REACHED:
                return Ending.UNPROVABLE
            case _:
                return Ending.TAMPERED


Breach = tuple[Rule, str]  # a violation that does not know its file yet


def changed(place: str) -> Breach:
    why = f"Put {place} back as it was and add new tests instead, or a person must judge it."
    return Rule.TEST_CHANGED, why


class Violation(Struct, frozen=True):
    rule: Rule
    path: str
    why: str  # tells the agent what to undo; it may quote names from the patch
