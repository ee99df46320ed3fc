"""The commands `discover`, `dispatch` and `run`.

Views are imported only where they are printed, so that an idle beat with `--json` does not load rich.
"""

from argparse import Namespace

from servo_heartbeat.beat import run_beat
from servo_heartbeat.cli.console import Console
from servo_heartbeat.config.environment import Environment, read_environment
from servo_heartbeat.config.settings import OVERRIDES, Command, Invocation
from servo_heartbeat.inbox.views import saved_patch
from servo_heartbeat.state.store import DiskStore


def discover_command(arguments: Namespace, console: Console) -> int:
    invocation = Invocation(command=Command.DISCOVER, target=arguments.target)
    return run_and_print_beat(invocation, read_environment(console.secrets), console)


def run_command(arguments: Namespace, console: Console) -> int:
    """Run `dispatch` or `run`, which take the same arguments."""
    values = vars(arguments)
    invocation = Invocation(
        command=Command(arguments.command),
        target=arguments.target,
        overrides={flag: values[key] for flag, key in OVERRIDES.items() if values[key] is not None},
        finding=arguments.finding,
        base=arguments.base,
        dry_run=arguments.dry_run,
        skills=tuple(arguments.skill),
    )
    return run_and_print_beat(invocation, read_environment(console.secrets), console)


def run_and_print_beat(invocation: Invocation, environment: Environment, console: Console) -> int:
    """Run one beat with its state on disk, print its report, and return the exit code."""
    beat = run_beat(invocation, environment, DiskStore())
    report = beat.report
    console.notify(report.notices)
    if console.as_json:
        for source, cause in report.source_causes.items():
            console.warn(f"source {source} is {report.sources[source]}: {cause}")
        console.print_json(report)
    elif report.sources or report.attempts or not report.exit_code:
        from servo_heartbeat.cli.beat_view import beat_view

        console.print_line("")
        console.print_view(beat_view(report, beat.findings, beat.diffs))
        if any(map(saved_patch, beat.findings)):
            console.print_target_hint(invocation.target)
    return console.finish(report)
