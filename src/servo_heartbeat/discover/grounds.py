"""Where watchers look: the beat's base, and rooms in its workshop. What prevents that is a scan failure."""

from collections.abc import Iterator
from contextlib import contextmanager

from servo_heartbeat.checkout.base import NoBase
from servo_heartbeat.checkout.room import Room
from servo_heartbeat.checkout.site import Site
from servo_heartbeat.checkout.workshop import NotReady, Workshop
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.system.process import ToolError
from servo_heartbeat.watchers.shell import ScanFailed
from servo_heartbeat.watchers.tree import Tree

_LAST_WORDS = 300


class SiteGrounds:
    def __init__(self, site: Site, default_branch: str | None) -> None:
        self._site, self._default_branch = site, default_branch
        self._tree: Tree | None = None
        self._failure: ScanFailed | None = None  # A setup that failed is not run again for the next watcher.

    @property
    def workshop(self) -> Workshop:
        return self._site.workshop(self._default_branch)

    def tree(self) -> Tree:
        if self._tree is None:
            try:
                base = self.workshop.base
            except NoBase as why:
                raise ScanFailed(f"There is no commit to scan: {why}.") from why
            self._tree = Tree(base.top, base.prefix, base.commit)
        return self._tree

    @contextmanager
    def checkout(self) -> Iterator[Room]:
        if self._failure:
            raise self._failure
        try:
            with self.workshop.room() as room:
                yield room
        except (NotReady, ToolError, Refusal) as error:
            if isinstance(error, Refusal) and error.reason is not Reason.SANDBOX_UNAVAILABLE:
                raise
            self._failure = ScanFailed(f"No checkout could be prepared: {_cause(error)}")
            raise self._failure from error


def _cause(error: NotReady | ToolError | Refusal) -> str:
    if isinstance(error, NotReady):
        return f"{error}. {error.output.strip()[-_LAST_WORDS:]}".strip()
    return f"{error.what}. {error.recovery}" if isinstance(error, Refusal) else str(error)
