"""Where both commands start. Signals wait while the rest loads, or an early one would end it unreported."""

from importlib import import_module

from servo_heartbeat.system.signals import hold_signals


def heartbeat() -> None:
    _enter("cli")


def action() -> None:
    _enter("action")


def _enter(door: str) -> None:
    hold_signals()
    import_module(f"servo_heartbeat.{door}.main").main()


if __name__ == "__main__":
    heartbeat()
