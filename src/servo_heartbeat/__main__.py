"""Where both commands start. Signals wait while the rest loads, or an early one would end it unreported."""

import gc
import sys
from importlib import import_module

from servo_heartbeat.system.signals import hold_signals


def heartbeat() -> None:
    _enter("cli")


def action() -> None:
    _enter("action")


def _enter(door: str) -> None:
    hold_signals()
    gc.set_threshold(200_000)  # Records hold no cycles, and the default would scan each of them many times.
    _load_msgspec()
    import_module(f"servo_heartbeat.{door}.main").main()


def _load_msgspec() -> None:
    """Without the backports that it would take if it found them: they are a seventh of `status`'s time."""
    if "typing_extensions" in sys.modules:
        return
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    try:
        import_module("msgspec")
    finally:
        del sys.modules["typing_extensions"]


if __name__ == "__main__":
    heartbeat()
