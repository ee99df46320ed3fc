"""The verbs that run a beat."""

from argparse import Namespace

from servo_heartbeat.beat.beat import beat
from servo_heartbeat.cli.screen import Screen
from servo_heartbeat.demo.sample import make_sample, without_accounts
from servo_heartbeat.memory.protocol import Disk
from servo_heartbeat.records.settings import OVERRIDES, Call, Environment, Verb
from servo_heartbeat.render.groups import saved_patch
from servo_heartbeat.system.environment import read_environment


def discover(arguments: Namespace, screen: Screen) -> int:
    call = Call(verb=Verb.DISCOVER, target=arguments.target)
    return _beat(call, read_environment(screen.secrets), screen)


def run(arguments: Namespace, screen: Screen) -> int:
    typed = vars(arguments)
    call = Call(
        verb=Verb(arguments.verb),
        target=arguments.target,
        overrides={name: typed[key] for name, key in OVERRIDES.items() if typed[key] is not None},
        finding=arguments.finding,
        base=arguments.base,
        dry_run=arguments.dry_run,
        skills=tuple(arguments.skill),
    )
    return _beat(call, read_environment(screen.secrets), screen)


dispatch = run


def demo(arguments: Namespace, screen: Screen) -> int:
    sample = make_sample(arguments.folder)
    screen.tell(
        f"Made a small shop with a bug in {sample}.\nRuff watches it, and fixes for free what it can.\n"
    )
    environment = without_accounts(read_environment(screen.secrets))
    exit_code = _beat(Call(verb=Verb.RUN, target=sample), environment, screen)
    screen.tell("Then try `heartbeat status`.")
    return exit_code


def _beat(call: Call, environment: Environment, screen: Screen) -> int:
    result = beat(call, environment, Disk())
    report = result.report
    screen.notify(report.notices)
    if screen.as_json:
        for source, cause in report.source_causes.items():
            screen.warn(f"source {source} is {report.sources[source]}: {cause}")
        screen.document(report)
    elif report.sources or report.attempts or not report.exit_code:
        from servo_heartbeat.render.terminal import beat_view  # loads rich

        screen.line("")
        screen.view(beat_view(report, result.findings, result.diffs))
        if any(map(saved_patch, result.findings)):
            screen.locate(call.target)
    return screen.conclude(report)
