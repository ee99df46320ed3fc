"""One base and one workshop for a whole beat, so that scanners and agents share one `setup`."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from servo_heartbeat.checkout.base import find_base
from servo_heartbeat.checkout.workshop import Workshop
from servo_heartbeat.records.report import Report
from servo_heartbeat.records.settings import Call, Config, Environment


class Site(ExitStack):
    def __init__(
        self,
        call: Call,
        extra: Callable[[Path, str], Mapping[str, bytes]],
        config: Config,
        environment: Environment,
        report: Report,
    ) -> None:
        """`extra` gives the files that a commit of the target lacks and every checkout needs."""
        super().__init__()
        self._call, self._extra = call, extra
        self._config, self._environment, self._report = config, environment, report
        self._workshop: Workshop | None = None

    def workshop(self, default_branch: str | None) -> Workshop:
        """Finds the base, or raises NoBase. Nothing is checked out until a room is asked for."""
        if self._workshop is None:
            target, report = self._call.target.resolve(), self._report
            base = find_base(target, self._call.base, default_branch, report)
            report.base_commit = base.commit
            workshop = Workshop(
                base, self._extra(target, base.commit), self._config, self._environment, report
            )
            self._workshop = self.enter_context(workshop)
        return self._workshop
