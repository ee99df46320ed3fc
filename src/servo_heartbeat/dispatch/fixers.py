"""A scanner's own fix command: tried before any model, with the same isolation and proof, and no key."""

import logging
import shlex
from decimal import Decimal
from pathlib import Path

from servo_heartbeat.checkout.changes import Snapshot
from servo_heartbeat.dispatch.candidates import Candidate, by_rule
from servo_heartbeat.dispatch.shift import Bench, Shift
from servo_heartbeat.dispatch.work import Work
from servo_heartbeat.records.findings import Finding, Source, digest
from servo_heartbeat.records.report import Ending
from servo_heartbeat.render.escape import one_line

log = logging.getLogger(__name__)

_ACCOUNT_CHARACTERS = 1000


class Fixers(Work):
    is_free = True
    cost = Decimal(0)

    def __init__(self, candidate: Candidate, bench: Bench, shift: Shift) -> None:
        super().__init__("the free fixer", candidate, bench, shift)
        commands = (
            watcher.fix_argv(group)
            for group in by_rule(candidate.watched)
            if (watcher := shift.watchers.get(group[0].evidence.watcher or ""))
        )
        self._commands = list(dict.fromkeys(filter(None, commands)))

    @property
    def is_worth_trying(self) -> bool:
        must_mend = (
            self.candidate.watched if self.candidate.lead.source is Source.WATCHER else [self.candidate.lead]
        )
        return bool(self._commands) and any(it.unfixed_on != self.stamp(it) for it in must_mend)

    def stamp(self, finding: Finding) -> str:
        """Changes when the same fixers could do better on this finding."""
        if finding.source is not Source.WATCHER:
            return digest(self.bench.commit, *self._commands)
        return digest(finding.evidence_digest, self.shift.config.watchers.get(finding.evidence.watcher or ""))

    def do(self) -> Ending:
        workshop, self.rounds = self.bench.workshop, 1
        log.info("Running the free fixer")
        with workshop.room() as room:
            start = Snapshot(room.checkout, workshop.vault)
            for argv in self._commands:
                shown = one_line(shlex.join(argv), _ACCOUNT_CHARACTERS)
                finished = room.run(argv, reads=[Path(argv[0])], timeout=self.shift.config.agent.timeout)
                self.account = finished.output.strip()[-_ACCOUNT_CHARACTERS:]
                self.transcript.append(f"=== {shown} exited {finished.code}\n{finished.output}")
                if finished.never_started:
                    self.shift.report.warn("fixer_missing", f"A fixer could not start: {self.account}")
            self._judge_changes(start)
        return self.judgement.ending
