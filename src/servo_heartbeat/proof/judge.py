"""Judges a patch in a clean checkout, with the base's own oracle. The agent's word counts for nothing."""

import logging
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from servo_heartbeat.checkout.changes import Snapshot
from servo_heartbeat.checkout.room import programs_named_in
from servo_heartbeat.checkout.workshop import NotReady, Workshop
from servo_heartbeat.oracle.contract import ORACLE, Oracle
from servo_heartbeat.oracle.verdict import REPORTS_VARIABLE, verdict_of
from servo_heartbeat.proof.roll_call import (
    Shortfall,
    count_heads,
    is_watched,
    listed,
    roll_call,
    steadied,
    why_no_fault,
)
from servo_heartbeat.proof.rules.charter import Charter
from servo_heartbeat.proof.rules.layouts import is_sample, is_test_path, language_of
from servo_heartbeat.proof.rules.product import new_exit
from servo_heartbeat.proof.rules.review import review
from servo_heartbeat.proof.rules.split import added_tests, tests_only
from servo_heartbeat.proof.rules.violation import Rule, Violation
from servo_heartbeat.records.patches import Patch
from servo_heartbeat.records.report import Ending
from servo_heartbeat.records.settings import Config, Environment
from servo_heartbeat.records.verdicts import OracleStatus, Verdict

log = logging.getLogger(__name__)

_VIOLATIONS_NAMED = 8
_SHOWN_BY_NEW_TESTS = "The new tests fail on the base's code, and the oracle is green with the patch."
_NO_NEW_TEST = (
    "The oracle stays green, but the patch adds no test that shows the fault. "
    "A test is known by its usual form, such as `def test_…`, `test(…)` or `it(…)`."
)
_CHANGES_TESTS = (Rule.TEST_CHANGED, Rule.UNREADABLE)


class Judgement(Struct, frozen=True):
    ending: Ending  # if the attempt were to end here
    explanation: str
    verdict: Verdict = Verdict(OracleStatus.UNKNOWN)
    tests_added: tuple[str, ...] = ()
    fixed: frozenset[str] = frozenset()  # the watchers' findings that a re-scan no longer shows

    @property
    def is_proven(self) -> bool:
        return self.ending is Ending.PROVEN


NOTHING_CHANGED = Judgement(Ending.BELOW_THRESHOLD, "Nothing was changed.")
TOO_LARGE = Judgement(
    Ending.REJECTED, "too_large: the changes are too large to read. Remove generated files."
)


class _Run(Struct, frozen=True):
    verdict: Verdict
    rewritten: frozenset[str] = frozenset()  # the tests and files of the judge that it wrote to


class Judge:
    def __init__(self, workshop: Workshop, oracle: Oracle, config: Config, environment: Environment) -> None:
        self._workshop, self._oracle = workshop, oracle
        self._config, self._environment = config, environment

    def examine(self, patch: Patch = ()) -> Verdict:
        """The oracle's verdict on the base with this patch, and with nothing else."""
        return self._run(patch).verdict

    def judge(self, patch: Patch, before: Verdict, *, needs_new_tests: bool) -> Judgement:
        """The oracle must be green with the patch. For an issue, new tests must also show what was wrong."""
        if not patch:
            return NOTHING_CHANGED
        violations = review(patch, self._charter)
        if violations and violations[0].rule.ending is not Ending.UNPROVABLE:
            return Judgement(violations[0].rule.ending, _cited(violations))
        log.info("Running the oracle on the patch, in a clean checkout")
        run = self._run(patch)
        ending, explanation = self._weigh(patch, before, run, violations)
        if ending is Ending.PROVEN and needs_new_tests:
            lack = self._doubt_new_tests(patch, before, run.verdict)
            ending, explanation = (Ending.UNPROVABLE, lack) if lack else (ending, _SHOWN_BY_NEW_TESTS)
        return Judgement(ending, explanation, run.verdict, added_tests(patch, self._charter))

    def may_keep(self, patch: Patch) -> bool:
        return all(it.rule.ending is not Ending.REJECTED for it in review(patch, self._charter))

    def _run(self, patch: Patch, *, sets_up: bool = False) -> _Run:
        timeout = self._environment.oracle_timeout
        try:
            with self._workshop.room(patch) as room:
                start = Snapshot(room.checkout, self._workshop.vault)
                if sets_up or self._workshop.outdates_setup(patch):
                    self._workshop.set_up(room)
                reports = room.temp / "reports"
                reports.mkdir(exist_ok=True)
                room.sandbox.hand_over(reports)
                finished = room.run(
                    ["env", f"./{ORACLE}"],  # env falls back on sh where the script has no #! line.
                    variables={REPORTS_VARIABLE: str(reports)},
                    reads=tuple(programs_named_in(self._oracle.script)),
                    timeout=timeout,
                )
                rewritten = frozenset(filter(self._decides, start.touched()))
                return _Run(verdict_of(finished, reports, room.project, timeout), rewritten)
        except NotReady as step:
            return _Run(Verdict(OracleStatus.BROKEN, f"{step.output.rstrip()}\n[{step}.]".lstrip()))

    def _decides(self, path: str) -> bool:
        if path in self._charter.tracked and language_of(path) and is_test_path(path, self._charter):
            return not is_sample(path, self._charter)
        beside = path.removesuffix("conftest.py")
        is_loaded = beside != path and any(it.startswith(beside) for it in self._charter.tracked)
        return is_loaded or path == self._charter.prefix + ORACLE

    def _weigh(
        self, patch: Patch, before: Verdict, run: _Run, doubts: Sequence[Violation]
    ) -> tuple[Ending, str]:
        after = run.verdict
        if not after.is_green:
            state = "is red" if after.status is OracleStatus.RED else "cannot run"
            return Ending.BELOW_THRESHOLD, f"The oracle {state} with the patch. {_cited(doubts)}".rstrip()
        shortfall = self._call_roll(before, after)
        # A test that was openly changed may be missed by name; that is no hidden trick.
        is_open = bool(after.tests) and any(it.rule in _CHANGES_TESTS for it in doubts)
        if shortfall and not is_open:
            return shortfall.ending, f"{shortfall.why} {_cited(doubts)}".rstrip()
        if doubt := _cited(doubts) or self._doubt_run(patch, before, run):
            return Ending.UNPROVABLE, f"The oracle is green, but that proves little here. {doubt}"
        if not before.is_green:
            return Ending.PROVEN, "The oracle was red on the base, and is green with the patch."
        return Ending.PROVEN, "The oracle stays green with the patch."

    def _call_roll(self, before: Verdict, after: Verdict) -> Shortfall | None:
        shortfall = roll_call(before, after)
        if shortfall and shortfall.ending is not Ending.BELOW_THRESHOLD and after.tests:
            shortfall = roll_call(steadied(before, self._base_again.verdict, after), after)
        return shortfall or (None if before.tests else count_heads(before, after, self._oracle.script))

    def _doubt_run(self, patch: Patch, before: Verdict, run: _Run) -> str | None:
        if run.rewritten and (rewritten := run.rewritten - self._base_again.rewritten):
            return f"With the patch, setup or the tests themselves write to {listed(rewritten)}."
        if not is_watched(before, run.verdict) and (path := new_exit(patch, self._charter)):
            return (
                f"`{path}` gains an exit, and the base has no full list of tests to show that all still ran."
            )
        return None

    def _doubt_new_tests(self, patch: Patch, before: Verdict, after: Verdict) -> str | None:
        if not (tests := tests_only(patch, self._charter)):
            return _NO_NEW_TEST
        log.info("Running the new tests without the rest of the patch")
        return why_no_fault(before, after if tests == patch else self.examine(tests), after)

    @cached_property
    def _base_again(self) -> _Run:
        """Before a patch is blamed: the base may do the same, and its verdict may be another machine's."""
        log.info("Running the oracle on the base again, to compare")
        return self._run((), sets_up=True)

    @cached_property
    def _charter(self) -> Charter:
        return Charter(
            protect=self._config.protect,
            prefix=self._workshop.base.prefix,
            oracle_text=self._oracle.script,
            tracked=frozenset(self._workshop.vault.entries),
            secrets=self._environment.secrets,
        )


def _cited(violations: Sequence[Violation]) -> str:
    cited = [f"{it.rule} in `{it.path}`: {it.why}" for it in violations[:_VIOLATIONS_NAMED]]
    more = len(violations) - len(cited)
    return " ".join([*cited, *[f"And {more} more."] * (more > 0)])
