"""Says which steps of a project's CI its oracle runs, and whether the workflows have changed since."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from servo_heartbeat.onboarding.project import ProjectFiles
from servo_heartbeat.render.words import plural
from servo_heartbeat.system.git import Git
from servo_heartbeat.workflows.files import WORKFLOW_PATH, Repository
from servo_heartbeat.workflows.jobs import Machine
from servo_heartbeat.workflows.plan import plan_jobs, workflows_digest
from servo_heartbeat.workflows.shell import without_comments
from servo_heartbeat.workflows.steps import JobPlan, PlannedStep
from servo_heartbeat.workspace.base import guess_default_branch

_ORIGIN = re.compile(r"^# From the CI workflows \(digest (\w+)\)(.*)", re.MULTILINE)
_LEFT_OUT = re.compile(r"^# Left out ([\w.-]+): (.*?)\.?\r?$", re.MULTILINE)
_CHECK = re.compile(r"^\s*check ([\w.-]+) ", re.MULTILINE)


class StepCoverage(Struct, frozen=True):
    """One step of CI that checks the code."""

    workflow: str
    job: str
    step: str
    covered: bool
    reason: str | None  # why it is not covered


class Coverage(Struct, frozen=True):
    """How an oracle's script compares with the project's CI."""

    steps: list[StepCoverage]
    machine: Machine  # what the oracle was tried with, if `init` wrote it from CI
    used_jobs: list[JobPlan]  # those that the oracle runs a step of, or would if their services were running
    new_digest: str | None  # set if the workflows have changed since `init` wrote the oracle


def read_ci_files(target: Path) -> Repository:
    """Return the CI files in the working tree of the target's repository."""
    git = Git(target)
    files = ProjectFiles(target / (git.text_or_none("rev-parse", "--show-cdup") or ""))
    current = git.text_or_none("branch", "--show-current") or "main"
    prefix = git.text_or_none("rev-parse", "--show-prefix") or ""
    branch = guess_default_branch(git, current) or current
    return Repository(files.find(WORKFLOW_PATH.pattern), files.text, branch, prefix)


def origin_comment(repository: Repository, machine: Machine) -> str:
    """Return the line of oracle.sh that `read_coverage` takes the digest and the machine from."""
    versions = {"Python": machine.python, "Node.js": machine.node}
    tried = " and ".join(f"{language} {version}" for language, version in versions.items() if version)
    origin = f"# From the CI workflows (digest {workflows_digest(repository)})"
    return f"{origin}, tried with {tried}." if tried else f"{origin}."


def left_out_comment(step: PlannedStep) -> str:
    return f"Left out {step.name}: {step.left_out}."


def read_coverage(repository: Repository, script: str) -> Coverage:
    """Compare CI with an oracle's script. A step is covered if the script has its name or its commands."""
    digest, tried_with = found.groups() if (found := _ORIGIN.search(script)) else (None, "")
    machine = Machine(_version("Python", tried_with), _version("Node.js", tried_with))
    check_names = set(_CHECK.findall(script))
    code = _words(without_comments(script))
    checks = [(plan, step) for plan in plan_jobs(repository, machine) for step in plan.checks]
    reasons = dict(_LEFT_OUT.findall(script))
    # Of several steps with the same command, the script gives the reason only for the first.
    reasons_by_command = {
        step.command.text: reasons[step.name] for _, step in checks if step.command and step.name in reasons
    }
    steps = []
    used = []
    for plan, step in checks:
        reason = reasons.get(step.name) or step.left_out
        is_covered = step.name in check_names or (not reason and _has_commands(code, step))
        if step.command and not reason:
            reason = reasons_by_command.get(step.command.text, "")
        why = None if is_covered else reason or "oracle.sh does not run it"
        steps.append(StepCoverage(plan.run.path, plan.run.title, step.title, is_covered, why))
        if (is_covered or (plan.run.job.services and not step.left_out)) and plan not in used:
            used.append(plan)
    current = workflows_digest(repository)
    return Coverage(steps, machine, used, current if digest not in (None, current) else None)


def describe_coverage(steps: Sequence[StepCoverage]) -> str:
    covered = sum(step.covered for step in steps)
    return f"The oracle covers {covered} of the {plural(len(steps), 'step')} with which CI checks the code."


def _has_commands(code: str, step: PlannedStep) -> bool:
    if not step.command:
        return False
    wanted = [step.command.script, *([] if step.command.folder == "." else [f"cd {step.command.folder}"])]
    return all(_words(text) in code for text in wanted)


def _words(text: str) -> str:
    """Return the text with one space around each word, so that `in` matches only whole words."""
    return f" {' '.join(text.split())} "


def _version(language: str, text: str) -> str:
    found = re.search(rf"{re.escape(language)} (\d+(?:\.\d+)?)", text)
    return found[1] if found else ""
