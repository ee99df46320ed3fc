"""Writes the hourly workflow, with the toolchains, system packages and services that the oracle needs."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import Any

import yaml

from servo_heartbeat.config.action_name import ActionName
from servo_heartbeat.onboarding.coverage import Coverage
from servo_heartbeat.onboarding.project import template
from servo_heartbeat.workflows.actions import action_name
from servo_heartbeat.workflows.expressions import Unknown, evaluate
from servo_heartbeat.workflows.shell import without_comments
from servo_heartbeat.workflows.steps import JobPlan, Toolchain

WORKFLOW = ".github/workflows/heartbeat.yml"

_SETUP_PYTHON = "actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405"  # v6.2.0
_CHECKOUT_INPUTS = {"fetch-depth": ("0",), "lfs": ("true",), "submodules": ("true", "recursive")}
_LIST_INPUTS = ("components", "target", "targets", "tool", "tools", "extensions")
_NOT_IN_IMAGE = re.compile(r"(?<![\w./-])(npm|npx|pnpm|yarn|go|cargo|cmake|mvn|mvnw|gradlew?)(?![\w/-])")


def workflow_text(
    prefix: str, oracle: str, coverage: Coverage, action: ActionName, *, closes_network: bool = False
) -> str:
    """Return the workflow for an oracle's script. `prefix` is the target's path within its repository."""
    jobs = coverage.used_jobs
    steps = list(_preparing_steps(coverage))
    services = known_services(jobs)
    checkout = {"fetch-depth": 50, **_checkout_inputs(jobs), "persist-credentials": False}
    parts = {
        "target": json.dumps(prefix) if prefix else ".",
        "action": action.composite if closes_network or needs_composite(oracle, coverage) else str(action),
        "services": _block({"services": services} if services else None, 4),
        "checkout": _block(checkout, 10),
        "steps": _block(steps, 6),
    }
    return re.sub(
        r"# @(\w+)@\n|@(target|action)@", lambda found: parts[found[1] or found[2]], template("workflow.yml")
    )


def needs_composite(oracle: str, coverage: Coverage) -> bool:
    """Return whether the oracle needs more than the image has. It cannot use what other steps install."""
    return bool(
        any(_preparing_steps(coverage))
        or known_services(coverage.used_jobs)
        or tools_missing_from_image(oracle)
    )


def tools_missing_from_image(oracle: str) -> list[str]:
    return sorted(set(_NOT_IN_IMAGE.findall(without_comments(oracle))))


def _preparing_steps(coverage: Coverage) -> Iterator[dict[str, Any]]:
    toolchains = _merged([tool for job in coverage.used_jobs for tool in job.toolchains])
    # The oracle's commands may name this version, as in `tox -e py312`.
    if coverage.machine.python and any(job.run.wanted_version("python") for job in coverage.used_jobs):
        pythons = [tool for tool in toolchains if action_name(tool.uses) == action_name(_SETUP_PYTHON)]
        uses = pythons[-1].uses if pythons else _SETUP_PYTHON
        python = Toolchain(uses, {"python-version": coverage.machine.python})
        toolchains = [python, *(tool for tool in toolchains if tool not in pythons)]
    for tool in toolchains:
        yield {"uses": tool.uses, **({"with": dict(tool.inputs)} if tool.inputs else {})}
    commands = list(dict.fromkeys(line for job in coverage.used_jobs for line in job.system_commands))
    if any(line.startswith("sudo apt") for line in commands):
        commands = [
            "sudo apt-get update",
            *(line for line in commands if not re.match(r"sudo apt\S* update", line)),
        ]
    if commands:
        yield {"name": "Install what CI installs", "run": "\n".join(commands) + "\n"}


def _merged(toolchains: Sequence[Toolchain]) -> list[Toolchain]:
    """Return one step for each version of a toolchain, with the components and tools of all its jobs.

    The last step of a language sets the default, so the version that most jobs use comes last.
    For Go it is the newest, which builds all that an older one does, and the linters too.
    """
    by_version: dict[tuple[str, ...], list[Toolchain]] = {}
    for tool in toolchains:
        version = (f"{name}={value}" for name, value in tool.inputs.items() if name not in _LIST_INPUTS)
        key = (tool.uses, *sorted(version))
        by_version[key] = [*by_version.pop(key, []), tool]  # In a tie, the later job wins: it runs the tests.
    merged = []
    for same in sorted(by_version.values(), key=lambda same: (_go_version(same[0]), len(same))):
        lists = {
            name: ",".join(dict.fromkeys(item for tool in same for item in _items(tool.inputs.get(name, ""))))
            for name in _LIST_INPUTS
        }
        inputs = {name: value for name, value in {**same[0].inputs, **lists}.items() if value}
        merged.append(Toolchain(same[0].uses, inputs))
    return merged


def _go_version(tool: Toolchain) -> tuple[float, ...]:
    """Return the version of Go that a step names. One such as `stable` or `1.x` is the newest."""
    if not (version := tool.inputs.get("go-version")):
        return ()
    found = re.search(r"(\d{1,4})\.(\d{1,4})", version)
    return tuple(map(int, found.groups())) if found else (math.inf,)


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _checkout_inputs(jobs: Sequence[JobPlan]) -> dict[str, Any]:
    given = ((name, value) for job in jobs for name, value in (job.checkout or {}).items())
    return {name: yaml.safe_load(value) for name, value in given if value in _CHECKOUT_INPUTS.get(name, ())}


def known_services(jobs: Sequence[JobPlan]) -> dict[str, Any]:
    """Return the jobs' services, except those that need a secret or another value from GitHub."""
    evaluated = (evaluate(job.run.job.services, job.run.context) for job in jobs)
    return {
        name: service for services in evaluated for name, service in services.items() if _is_known(service)
    }


def _is_known(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_known, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, Unknown) and "${{" not in str(value)


class _Dumper(yaml.SafeDumper):
    """Writes a script as a block of lines."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _block(data: Any, spaces: int) -> str:
    return indent(yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=200), " " * spaces) if data else ""
