"""The entry point: parse the arguments, run the command, and turn every result into exit code 0 or 2."""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import NoReturn

from servo_heartbeat.cli.arguments import parse_arguments
from servo_heartbeat.cli.console import Console, show_progress
from servo_heartbeat.config.environment import read_secrets
from servo_heartbeat.errors import ExitStatus, as_refusal
from servo_heartbeat.inbox.folder import LockContended
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.system.signals import Interrupted, exit_at_once, raise_on_signals


def main() -> NoReturn:
    exit_at_once(run(sys.argv[1:]))


def run(argv: Sequence[str]) -> int:
    """Run the command that `argv` names, and return the exit code."""
    console = Console(read_secrets(), as_json="--json" in argv)
    show_progress(console)
    try:
        raise_on_signals()
        arguments = parse_arguments(argv)
        command = _import_command(arguments.command)
        return command(arguments, console)
    except LockContended as error:
        status = ExitStatus(
            reason=NoticeCode.LOCK_CONTENDED,
            message=f"heartbeat: {error}",
            recovery=NoticeCode.LOCK_CONTENDED.recovery,
        )
    except (Exception, Interrupted) as error:  # noqa: BLE001
        status = ExitStatus()
        status.refuse(as_refusal(error))
    if console.as_json:
        console.print_json(status)  # The command stopped before it printed its own document.
    return console.finish(status)


def _import_command(name: str) -> Callable[[Namespace, Console], int]:  # noqa: C901
    """Import only the command that was asked for, so that `status` does not load what a beat needs."""
    match name:
        case "demo":
            from servo_heartbeat.cli.onboarding import demo_command as command
        case "init":
            from servo_heartbeat.cli.onboarding import init_command as command
        case "doctor":
            from servo_heartbeat.cli.onboarding import doctor_command as command
        case "discover":
            from servo_heartbeat.cli.beat import discover_command as command
        case "dispatch" | "run":
            from servo_heartbeat.cli.beat import run_command as command
        case "publish":
            from servo_heartbeat.cli.publish import publish_command as command
        case "verify":
            from servo_heartbeat.cli.verify import verify_command as command
        case "fleet":
            from servo_heartbeat.cli.fleet import fleet_command as command
        case "status":
            from servo_heartbeat.cli.inbox import status_command as command
        case "show":
            from servo_heartbeat.cli.inbox import show_command as command
        case "skip":
            from servo_heartbeat.cli.inbox import skip_command as command
        case "reopen":
            from servo_heartbeat.cli.inbox import reopen_command as command
        case "watch":
            from servo_heartbeat.cli.watch import watch_command as command
        case "skills":
            from servo_heartbeat.cli.skills import skills_command as command
        case _:
            raise NotImplementedError(f"the command {name!r} has no function")
    return command
