"""The entry point: parse, run the verb, and turn whatever happens into exit code 0 or 2."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

from msgspec import Struct

from servo_heartbeat.cli.arguments import parse
from servo_heartbeat.cli.screen import Screen
from servo_heartbeat.inbox.folder import LockContended
from servo_heartbeat.records.report import LOCK_CONTENDED
from servo_heartbeat.system.environment import read_secrets
from servo_heartbeat.system.signals import Interrupted, exit_at_once, raise_on_signals

# Modules are imported when they are called for: `status` must not load what a beat needs, nor even logging.
_MODULES = {
    "beats": ("discover", "dispatch", "run", "demo"),
    "status": ("status",),
    "findings": ("show", "skip", "reopen"),
    "errands": ("init", "doctor"),
    "publishing": ("publish",),
    "watching": ("watch",),
    "routing": ("skills",),
    "fleet": ("fleet",),
}


class _Stopped(Struct):
    """The JSON document of a verb that did not get to print its own."""

    exit_code: int
    reason: str
    message: str
    recovery: str | None = None


def main() -> NoReturn:
    exit_at_once(run(sys.argv[1:]))


def run(words: Sequence[str]) -> int:
    screen = Screen(read_secrets(), as_json="--json" in words)
    try:
        raise_on_signals()
        arguments = parse(words)
        if arguments.verb != "status":
            _show_progress(screen)
        return _verb(arguments.verb)(arguments, screen)
    except LockContended as contended:
        stopped = _Stopped(0, LOCK_CONTENDED, f"heartbeat: {contended}", "Try again when it has ended.")
    except (Exception, Interrupted) as error:  # noqa: BLE001
        from servo_heartbeat.beat.trouble import as_refusal

        _show_progress(screen)
        refusal = as_refusal(error)
        stopped = _Stopped(2, refusal.reason, str(refusal), refusal.recovery)
    screen.tell(f"{stopped.message}\n{stopped.recovery}")
    if screen.as_json:
        screen.document(stopped)
    return stopped.exit_code


def _show_progress(screen: Screen) -> None:
    from servo_heartbeat.cli.progress import show_progress

    show_progress(screen)


def _verb(name: str) -> Callable[..., int]:
    module = next(module for module, verbs in _MODULES.items() if name in verbs)
    verb: Callable[..., int] = getattr(import_module(f"servo_heartbeat.cli.{module}"), name)
    return verb
