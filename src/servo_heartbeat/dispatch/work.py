"""How far an attempt has come, kept up as it goes so that it can be recorded whatever ends it."""

from abc import ABC, abstractmethod
from decimal import Decimal

from servo_heartbeat.checkout.changes import Snapshot, TooLarge
from servo_heartbeat.dispatch.candidates import Candidate
from servo_heartbeat.dispatch.judging import judge_for
from servo_heartbeat.dispatch.shift import Bench, Shift
from servo_heartbeat.proof.judge import NOTHING_CHANGED, TOO_LARGE, Judgement
from servo_heartbeat.records.patches import Patch
from servo_heartbeat.records.refusals import Refusal
from servo_heartbeat.records.report import Attempt, Ending, Limit

_NOT_JUDGED = Judgement(Ending.INTERRUPTED, "The patch was not judged.")


class Work(ABC):
    is_free: bool  # A free attempt uses up none of a finding's own, and leaves it open if it fails.

    def __init__(self, worker: str, candidate: Candidate, bench: Bench, shift: Shift) -> None:
        self.worker, self.candidate, self.bench, self.shift = worker, candidate, bench, shift
        self.rounds = 0
        self.patch: Patch = ()
        self.judgement = NOTHING_CHANGED
        self.account = ""
        self.transcript: list[str] = []
        self.halted_by: Limit | None = None
        self.fault: Refusal | None = None

    @property
    @abstractmethod
    def cost(self) -> Decimal: ...

    @abstractmethod
    def do(self) -> Ending: ...

    def account_for(self, record: Attempt) -> Attempt:
        """Adds what only this kind of work knows."""
        return record

    def _judge_changes(self, start: Snapshot) -> bool:
        """Whether there was anything new to judge."""
        earlier = self.judgement
        try:
            patch = start.changes()
        except TooLarge:
            self.patch, self.judgement = (), TOO_LARGE
        else:
            if patch != self.patch or not patch:
                self.patch, self.judgement = patch, _NOT_JUDGED  # which is how a signal would leave it
                self.judgement = judge_for(self.candidate, patch, self.bench, self.shift)
        is_new = self.judgement is not earlier
        said = self.judgement.verdict.output if is_new else ""
        self.transcript.append(f"=== Round {self.rounds}: {self.judgement.explanation}\n{said}")
        return is_new
