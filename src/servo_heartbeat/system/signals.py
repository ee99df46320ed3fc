"""Signals become an exception, so that a cancelled beat unwinds, ends its children and saves."""

import signal
from types import FrameType

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(BaseException):
    """Not an Exception, so that nothing which handles errors swallows it."""


def raise_on_signals() -> None:
    for number in _ENDING:
        signal.signal(number, _interrupt)


def ignore_signals() -> None:
    """For the last steps. A runner that cancels a job sends a second signal, which must not cut the saving."""
    for number in _ENDING:
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to children.


def _interrupt(number: int, _: FrameType | None) -> None:
    ignore_signals()
    raise Interrupted(signal.Signals(number).name)
