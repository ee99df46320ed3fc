"""The commands `demo`, `init` and `doctor`, and what they print in a terminal."""

import shlex
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from rich.console import Group

from servo_heartbeat.cli.beat import run_and_print_beat
from servo_heartbeat.cli.console import Console
from servo_heartbeat.config.action_name import DEFAULT_ACTION, parse_action_name
from servo_heartbeat.config.environment import read_environment
from servo_heartbeat.config.settings import Command, Invocation
from servo_heartbeat.inbox.folder import TriageFolder
from servo_heartbeat.onboarding.coverage import StepCoverage, describe_coverage
from servo_heartbeat.onboarding.demo import make_sample, without_credentials
from servo_heartbeat.onboarding.doctor import WHEN_RED, CheckStatus, DoctorResult, run_checks
from servo_heartbeat.onboarding.init import InitResult, Schedule, init_project
from servo_heartbeat.onboarding.network import NetworkChoice
from servo_heartbeat.onboarding.workflow import WORKFLOW
from servo_heartbeat.render.escape import shorten
from servo_heartbeat.render.terminal import Line, Verbatim
from servo_heartbeat.render.words import plural, usd
from servo_heartbeat.report import OracleStatus

_LABEL_WIDTH = 10
_MAX_OUTPUT_CHARACTERS = 3000
_CHECK_STYLES = {CheckStatus.OK: "green", CheckStatus.WARNING: "yellow", CheckStatus.FAILED: "red"}
_ORACLE_LINES = {
    OracleStatus.GREEN: Line("The oracle is green today.", "bold green"),
    OracleStatus.RED: Line("The oracle is red today.", "bold yellow"),
    OracleStatus.BROKEN: Line(
        "The oracle cannot run yet. Fix oracle.sh, or `setup` in .servo/heartbeat.yml.", "bold red"
    ),
}


def demo_command(arguments: Namespace, console: Console) -> int:
    sample = make_sample(arguments.folder)
    console.info(f"Created a small sample project with a bug in {sample}.")
    console.info(
        "Bisecting finds its commit and ruff fixes it, so no model is called and nothing is spent.\n"
    )
    environment = without_credentials(read_environment(console.secrets))
    exit_code = run_and_print_beat(Invocation(command=Command.RUN, target=sample), environment, console)
    console.info("Then try `heartbeat status`.")
    return exit_code


def init_command(arguments: Namespace, console: Console) -> int:
    target = _resolve_target(arguments, console)
    environment = read_environment(console.secrets)
    action = parse_action_name(arguments.action)
    result = init_project(
        target, environment, workflow=arguments.workflow, force=arguments.force, action=action
    )
    console.notify(result.notices)
    if console.as_json:
        console.print_json(result)
    else:
        console.print_view(Group(*_init_lines(result)))
        console.print_target_hint(arguments.target)
    return 0


def doctor_command(arguments: Namespace, console: Console) -> int:
    result = run_checks(
        _resolve_target(arguments, console), read_environment(console.secrets), live=arguments.live
    )
    if console.as_json:
        console.print_json(result)
    else:
        console.print_view(Group(*_doctor_lines(result)))
    return console.finish(result)


def _resolve_target(arguments: Namespace, console: Console) -> Path:
    """Return the target's absolute path, or raise a refusal if it is not a folder."""
    return TriageFolder(arguments.target, console.secrets).target


def _init_lines(result: InitResult) -> Iterator[Line]:
    for path in result.written:
        yield Verbatim(path, label=_label("Wrote"))
    for path in result.kept:
        yield Verbatim(f"{path} (--force overwrites it)", label=_label("Kept"))
    if result.setup:
        yield Verbatim(result.setup.strip(), label=_label("Setup"))
    if result.suggested_setup:
        yield Line("The new oracle needs this in the `setup` that was kept:", "yellow", _label("Add"))
        yield Verbatim(result.suggested_setup, label=_label(""))
    if result.network:
        yield _network_line(result.network)
    if result.ci_steps:
        yield Line()
        yield Line(describe_coverage(result.ci_steps), "bold")
        yield from _coverage_lines(result.ci_steps, indent=2)
    yield from _oracle_lines(result)
    yield from _workflow_lines(result)
    next_step = "`heartbeat doctor` checks the rest of the setup."
    if result.written:
        next_step = f"Review the files, run `git add {shlex.join(result.written)}` and commit. {next_step}"
    yield Line()
    yield Line(next_step, label=_label("Next"))


def _workflow_lines(result: InitResult) -> Iterator[Line]:
    if any(path.endswith(WORKFLOW) for path in result.kept):
        hint = "Yours was kept. To get the hourly one, delete it and run this again."
        yield Line()
        yield Line(hint, "yellow", _label("Workflow"))
    elif result.schedule:
        yield Line()
        yield from _schedule_lines(result.schedule)
    if any(path.endswith(WORKFLOW) for path in result.written):
        warning = f"The workflow hands your key to {result.action}, so that must be a repository you control."
        if result.action == str(DEFAULT_ACTION):
            warning += " To name your own copy of heartbeat, edit its `uses:` line, or use --action."
        yield Line(warning, "yellow", _label("Action"))


def _network_line(network: NetworkChoice) -> Line:
    if network.why_open:
        return Line(f"Open, because {network.why_open}. See the config.", "yellow", _label("Network"))
    return Line(f"Closed, except for {', '.join(['the model', *network.allow])}.", label=_label("Network"))


def _oracle_lines(result: InitResult) -> Iterator[Line]:
    if not result.oracle:
        return
    yield Line()
    yield _ORACLE_LINES[result.oracle]
    for name, status in result.checks.items():
        colour = "green" if status is OracleStatus.GREEN else "red"
        yield Line(name, colour, _label(f"  {colour}"))
    if result.tests:
        yield Line(f"It reports {plural(result.tests, 'test')} by name.")
    if result.oracle is not OracleStatus.GREEN:
        yield Line()
        yield _program_output(result.output, indent=2)
    if result.oracle is OracleStatus.RED:
        yield Line()
        for index, advice in enumerate(WHEN_RED):
            yield Line(advice, label=_label("" if index else "To do"))


def _schedule_lines(schedule: Schedule) -> Iterator[Line]:
    """Describe what the scheduled workflow may spend and do, and how to stop it."""
    limits = schedule.limits
    secrets = " or ".join(schedule.key_secrets)
    daily_cost = usd(schedule.most_per_day_usd)
    yield Line(f"The workflow runs a beat every hour. It can cost at most {daily_cost} a day.", "bold")
    facts = {
        "Ceilings": (
            f"{usd(limits.cost_ceiling)} a beat and {usd(limits.daily_ceiling)} in any 24 hours, for the "
            "model. GitHub bills runner minutes separately. An idle beat calls no model."
        ),
        "Work": (
            f"At most {plural(limits.max_candidates, 'finding')} a beat, "
            f"with {plural(limits.max_iterations, 'round')} for each."
        ),
        "Access": "It only reads the repository. Patches are saved in the run's artifact for you to review.",
        "Key": (
            f"It spends nothing until the secret {secrets} is set."
            if secrets
            else "The provider needs none, so the agent works from the first beat."
        ),
        "Stop": "`gh workflow disable heartbeat.yml`",
    }
    for label, text in facts.items():
        yield Line(text, label=_label(label))


def _doctor_lines(result: DoctorResult) -> Iterator[Line]:
    indent = 2 * _LABEL_WIDTH
    for check in result.checks:
        yield Line(check.detail, _CHECK_STYLES[check.status], _label(check.status) + _label(check.name))
        if check.output:
            yield _program_output(check.output, indent)
        yield from _coverage_lines(check.steps, indent)
        if check.hint:
            yield Line(check.hint, label=" " * indent)
    statuses = [check.status for check in result.checks]
    failures = statuses.count(CheckStatus.FAILED)
    warnings = statuses.count(CheckStatus.WARNING)
    verdict = "A beat cannot work yet" if result.exit_code else "A beat can run"
    yield Line()
    yield Line(f"{verdict}: {failures} failed, {plural(warnings, 'warning')}.", "bold")


def _coverage_lines(steps: Sequence[StepCoverage], indent: int) -> Iterator[Line]:
    for step in sorted(steps, key=lambda step: not step.covered):
        where = f"{PurePosixPath(step.workflow).name} > {step.job} > {step.step}"
        if step.covered:
            yield Line(where, "green", " " * indent + _label("covered"))
        else:
            yield Line(f"{where}: {step.reason}.", "yellow", " " * indent + _label("left out"))


def _program_output(text: str, indent: int) -> Line:
    return Verbatim(shorten(text, _MAX_OUTPUT_CHARACTERS), "dim", " " * indent)


def _label(text: str) -> str:
    return text.ljust(_LABEL_WIDTH)
