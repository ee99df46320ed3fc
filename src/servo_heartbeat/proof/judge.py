"""Judges a patch in a clean checkout, with the base's own oracle. The agent's word counts for nothing."""

import logging
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from servo_heartbeat.checkout.room import programs_named_in
from servo_heartbeat.checkout.workshop import NotReady, Workshop
from servo_heartbeat.oracle.contract import ORACLE, Oracle
from servo_heartbeat.oracle.verdict import REPORTS_VARIABLE, verdict_of
from servo_heartbeat.proof.roll_call import roll_call, shows_the_fault
from servo_heartbeat.proof.rules.charter import Charter
from servo_heartbeat.proof.rules.review import review
from servo_heartbeat.proof.rules.split import added_tests, tests_only
from servo_heartbeat.proof.rules.violation import Violation
from servo_heartbeat.records.patches import Patch
from servo_heartbeat.records.report import Ending
from servo_heartbeat.records.settings import Config, Environment
from servo_heartbeat.records.verdicts import OracleStatus, Verdict

log = logging.getLogger(__name__)

_VIOLATIONS_NAMED = 8


class Judgement(Struct, frozen=True):
    ending: Ending  # if the attempt were to end here
    explanation: str
    verdict: Verdict = Verdict(OracleStatus.UNKNOWN)
    tests_added: tuple[str, ...] = ()

    @property
    def is_proven(self) -> bool:
        return self.ending is Ending.PROVEN


NOTHING_CHANGED = Judgement(Ending.BELOW_THRESHOLD, "Nothing was changed.")
TOO_LARGE = Judgement(
    Ending.REJECTED, "too_large: the changes are too large to read. Remove generated files."
)


class Judge:
    def __init__(self, workshop: Workshop, oracle: Oracle, config: Config, environment: Environment) -> None:
        self._workshop, self._oracle = workshop, oracle
        self._config, self._environment = config, environment

    def examine(self, patch: Patch = ()) -> Verdict:
        """The oracle's verdict on the base with this patch, and with nothing else."""
        timeout = self._environment.oracle_timeout
        try:
            with self._workshop.room(patch) as room:
                reports = room.temp / "reports"
                reports.mkdir(exist_ok=True)
                room.sandbox.hand_over(reports)
                finished = room.run(
                    ["env", f"./{ORACLE}"],  # env falls back on sh where the script has no #! line.
                    variables={REPORTS_VARIABLE: str(reports)},
                    reads=tuple(programs_named_in(self._oracle.script)),
                    timeout=timeout,
                )
                return verdict_of(finished, reports, room.project, timeout)
        except NotReady as step:
            return Verdict(OracleStatus.BROKEN, f"{step.output.rstrip()}\n[{step}.]".lstrip())

    def judge(self, patch: Patch, before: Verdict) -> Judgement:
        """On a red base the oracle must turn green. On a green one, new tests must show what was wrong."""
        if not patch:
            return NOTHING_CHANGED
        violations = review(patch, self._charter)
        if violations and violations[0].rule.ending is not Ending.UNPROVABLE:
            return Judgement(violations[0].rule.ending, _cited(violations))
        log.info("Running the oracle on the patch, in a clean checkout")
        after = self.examine(patch)
        ending, explanation = self._weigh(patch, before, after, violations)
        return Judgement(ending, explanation, after, added_tests(patch, self._charter))

    def _weigh(
        self, patch: Patch, before: Verdict, after: Verdict, doubts: Sequence[Violation]
    ) -> tuple[Ending, str]:
        if not after.is_green:
            state = "is red" if after.status is OracleStatus.RED else "cannot run"
            return Ending.BELOW_THRESHOLD, f"The oracle {state} with the patch. {_cited(doubts)}".rstrip()
        shortfall = roll_call(before, after)
        # A test that was openly changed may be missed by name; that is no hidden trick.
        if doubts and not (shortfall and before.tests and not after.tests):
            return Ending.UNPROVABLE, f"The oracle is green, but that proves little here. {_cited(doubts)}"
        if shortfall:
            return shortfall.ending, shortfall.why
        if not before.is_green:
            return Ending.PROVEN, "The oracle was red on the base, and is green with the patch."
        return self._weigh_new_tests(patch, before)

    def _weigh_new_tests(self, patch: Patch, before: Verdict) -> tuple[Ending, str]:
        if not (tests := tests_only(patch, self._charter)):
            return (
                Ending.UNPROVABLE,
                "The oracle stays green, but the patch adds no test that shows the fault.",
            )
        log.info("Running the new tests without the rest of the patch")
        if tests == patch or not shows_the_fault(before, self.examine(tests)):
            return (
                Ending.UNPROVABLE,
                "The new tests pass without the rest of the patch, so they show no fault.",
            )
        return Ending.PROVEN, "The new tests fail on the base's code, and the oracle is green with the patch."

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
