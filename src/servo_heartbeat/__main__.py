"""Where both commands start. Signals wait while the rest loads, or an early one would end it unreported."""

import gc
from importlib import import_module

from servo_heartbeat.system.signals import hold_signals


def heartbeat() -> None:
    _enter("cli")


def action() -> None:
    _enter("action")


def _enter(door: str) -> None:
    hold_signals()
    gc.set_threshold(200_000)  # Records hold no cycles, and the default would scan each of them many times.
    import_module(f"servo_heartbeat.{door}.main").main()


if __name__ == "__main__":
    heartbeat()
