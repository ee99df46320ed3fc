"""A scanner's own fix command: tried before any model, with the same isolation and proof, and no key."""

import logging
import shlex
from decimal import Decimal
from functools import cached_property

from servo_heartbeat.checkout.changes import Snapshot
from servo_heartbeat.dispatch.candidates import Candidate, by_rule
from servo_heartbeat.dispatch.shift import Bench, Shift
from servo_heartbeat.dispatch.work import Work
from servo_heartbeat.records.findings import Finding, Source, Status, digest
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
        lead, current = self.candidate.lead, self.shift.inbox.findings
        must_mend = (current[it.finding_id] for it in self.candidate.findings if it.source is lead.source)
        return bool(self._commands) and any(
            it.status is Status.OPEN and it.unfixed_on != self.stamp(it) for it in must_mend
        )

    def stamp(self, finding: Finding) -> str:
        """Changes when the same fixers could do better on this finding."""
        if finding.source is not Source.WATCHER:
            return digest(self.bench.commit, *self._commands)
        return digest(finding.evidence_digest, self._tools)

    @cached_property
    def _tools(self) -> str:
        """What the watcher's fixer is made of: its entry in the config, its scripts, and `setup`."""
        from servo_heartbeat.proof.hiding import own_files  # Most beats have no watcher.

        workshop, watcher = (
            self.bench.workshop,
            self.shift.watchers[self.candidate.lead.evidence.watcher or ""],
        )
        scripts = (workshop.vault.entries.get(workshop.base.prefix + it) for it in sorted(own_files(watcher)))
        return digest(watcher.settings, self.shift.config.setup, *scripts)

    def do(self) -> Ending:
        workshop, self.rounds = self.bench.workshop, 1
        log.info("Running the free fixer")
        with workshop.room() as room:
            start = Snapshot(room.checkout, workshop.vault)
            for argv in self._commands:
                shown = one_line(shlex.join(argv), _ACCOUNT_CHARACTERS)
                finished = room.run(argv, timeout=self.shift.config.agent.timeout)
                self.account = finished.output.strip()[-_ACCOUNT_CHARACTERS:]
                self.transcript.append(f"=== {shown} exited {finished.code}\n{finished.output}")
                if finished.never_started:
                    self.shift.report.warn("fixer_missing", f"A fixer could not start: {self.account}")
            self._judge_changes(start)
        return self.judgement.ending
