"""Reads a job step by step: which steps prepare the checkout, which check it, and which are left out."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from servo_heartbeat.workflows import actions, shell
from servo_heartbeat.workflows.commands import Command, variable_only_on_github
from servo_heartbeat.workflows.expressions import (
    PartlyKnown,
    Unknown,
    evaluate,
    evaluate_text,
    to_text,
    without_expressions,
)
from servo_heartbeat.workflows.files import Repository, RunDefaults, Step, UnreadableFile
from servo_heartbeat.workflows.jobs import JobRun, condition_holds, variables_of
from servo_heartbeat.workflows.shell import Purpose, Statement
from servo_heartbeat.workflows.tools import install_commands, tool_named

_MAX_STEPS = 500  # of one job, with those of its composite actions
_MAX_SCRIPT_CHARACTERS = 20_000
_MAX_NAME_WORDS = 3
_MAX_WORD_CHARACTERS = 20
_MAX_TITLE_CHARACTERS = 60
_MAX_SCRIPT_DEPTH = 4  # of package scripts that call each other

_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_FOR_THE_RUNNER_ONLY = ("UV_PYTHON_PREFERENCE", "UV_MANAGED_PYTHON", "UV_SYSTEM_PYTHON", "UV_CACHE_DIR")
_SETUP_TITLE = re.compile(r"\W*(install|set ?up|bootstrap)\b", re.IGNORECASE)
_FILLER_WORDS = ("a", "an", "and", "for", "in", "of", "on", "run", "running", "the", "to", "with")
_LOCAL_SCRIPT = re.compile(r"(?<!\S)[\w./-]+\.(?:sh|bash)\b|^[ \t]*[\w.-]+/[\w./-]+", re.MULTILINE)
_MAKE_ARGUMENTS = re.compile(r"(?<![\w-])make ([^\n;&|]*)")


class Role(Enum):
    TOOL = auto()  # not a step of CI: it installs a tool that the runner has
    SETUP = auto()
    CHECK = auto()
    EXPORT = auto()  # It only computes values for later steps.


class PlannedStep(Struct, frozen=True, kw_only=True):
    """A step of CI, or the part of one that installs or that checks."""

    title: str
    role: Role
    command: Command | None = None  # None if it cannot be written as a script
    name: str = ""  # of a check in the oracle
    left_out: str = ""  # the reason
    was_tried: bool = False
    position: int | None = None  # among the job's own steps, of this one or of the action that it is part of

    @property
    def prepares(self) -> bool:
        return self.role in (Role.TOOL, Role.SETUP)


class Exports(Struct, frozen=True):
    """What a step wrote to GITHUB_OUTPUT, GITHUB_ENV and GITHUB_PATH."""

    outputs: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    paths: Sequence[str] = ()


class Toolchain(Struct, frozen=True):
    """An action that installs a language or a tool on the runner."""

    uses: str
    inputs: Mapping[str, str]


class JobPlan(Struct, kw_only=True):
    """A job's steps, and what it needs of the runner."""

    run: JobRun
    name: str  # the start of its checks' names
    steps: list[PlannedStep] = field(default_factory=list)
    checkout: dict[str, str] | None = None  # the inputs of its checkout, if it has one
    toolchains: list[Toolchain] = field(default_factory=list)
    system_commands: list[str] = field(default_factory=list)

    @property
    def checks(self) -> list[PlannedStep]:
        return [step for step in self.steps if step.role is Role.CHECK]


# Runs a step. Returns what it exported, or None if it is not taken after all.
StepRunner = Callable[[PlannedStep], Exports | None]


def read_job(
    repository: Repository, run: JobRun, name: str, run_step: StepRunner = lambda _: Exports()
) -> JobPlan:
    """Return the job's plan. `run_step` gets each step in turn, since later ones may use what it exports."""
    plan = JobPlan(run=run, name=name)
    reader = _JobReader(repository, plan, run_step)
    reader.read_steps(run.job.steps, _Scope(run.context))
    if reader.left_out and (plan.checks or run.job.uses) and all(step.left_out for step in plan.checks):
        plan.steps = [PlannedStep(title="all steps", role=Role.CHECK, name=name, left_out=reader.left_out)]
    return plan


def slug(text: str) -> str:
    """Return the first words of a text in a form that can be part of a file name."""
    words = (word for word in re.findall(r"[a-z0-9]+", text.lower()) if word not in _FILLER_WORDS)
    return "-".join(word[:_MAX_WORD_CHARACTERS] for word in islice(words, _MAX_NAME_WORDS))


class _Scope(Struct, frozen=True):
    """The job itself, or one use of a composite action."""

    context: Mapping[str, Any]
    actions: tuple[str, ...] = ()  # the folders of the composite actions that led here
    results: dict[str, Any] = field(default_factory=dict)  # the `steps` context


class _JobReader:
    """Fills in a job's plan, and keeps what earlier steps have installed and exported."""

    def __init__(self, repository: Repository, plan: JobPlan, run_step: StepRunner) -> None:
        self.plan = plan
        self._repository = repository
        self._run_step = run_step
        self.left_out = plan.run.left_out  # the reason to leave out every step from now on
        self._exported: dict[str, str] = {}
        self._installs = ""  # the scripts of the setup steps that were taken
        self._tool_versions: dict[str, str] = {}
        self._steps_read = 0
        self._position = 0
        self._job_text = "\n".join(to_text(step.run) for step in plan.run.job.steps)

    def read_steps(self, steps: Sequence[Step], scope: _Scope) -> None:
        for position, step in enumerate(steps):
            self._steps_read += 1
            self._position = self._position if scope.actions else position
            if self._steps_read > _MAX_STEPS:
                self.left_out = f"its job has over {_MAX_STEPS} steps"
                if scope.actions:
                    return
            context = {**scope.context, "steps": scope.results, "env": scope.context["env"] | self._exported}
            context["env"] |= variables_of(step.env, context)
            if condition_holds(step.condition, context):
                outputs = self._read_step(step, context, scope)
                scope.results[step.id] = {"outputs": outputs, "outcome": "success", "conclusion": "success"}
            else:
                scope.results[step.id] = {"outcome": "skipped", "conclusion": "skipped"}

    def _read_step(
        self, step: Step, context: Mapping[str, Any], scope: _Scope
    ) -> Mapping[str, Any] | Unknown:
        """Add a step to the plan, and return its outputs."""
        if not step.uses:
            return self._read_script(step, evaluate_text(step.run, context), context, scope)
        inputs = evaluate(step.inputs, context)
        if step.uses.startswith("./"):
            return self._read_local_action(step, inputs, context, scope)
        if actions.is_checkout(step.uses):
            self._read_checkout(inputs)
            return {}
        if actions.is_toolchain(step.uses):
            self.plan.toolchains.append(Toolchain(step.uses, actions.toolchain_inputs(inputs)))
        if tool := actions.tool_of(step.uses):
            self._tool_versions[tool] = to_text(inputs.get("version"))
        script = actions.script_of(step.uses, inputs)
        if script is None:
            role = Role.CHECK if actions.may_check(step.uses) else Role.SETUP
            reason = actions.why_left_out(step.uses)
            self._add(step, PlannedStep(title=_title(step), role=role, left_out=reason))
            return _unknown_outputs(step)
        folder = to_text(inputs.get("working-directory")) or "."
        self._read_script(replace(step, shell="bash", working_directory=folder), script, context, scope)
        return {} if actions.is_cache(step.uses) else _unknown_outputs(step)

    def _read_checkout(self, inputs: Mapping[str, Any]) -> None:
        named = inputs.get("repository")
        is_own = not named or (isinstance(named, Unknown) and named.name.startswith("github."))
        if not is_own:
            self.left_out = self.left_out or "its job checks out another repository"
        elif self.plan.checkout is None:
            known = {name: value for name, value in inputs.items() if not isinstance(value, Unknown)}
            self.plan.checkout = {name: to_text(value) for name, value in known.items()}

    def _read_local_action(
        self, step: Step, inputs: Mapping[str, Any], context: Mapping[str, Any], scope: _Scope
    ) -> Mapping[str, Any] | Unknown:
        folder = self._from_repository_root(step.uses)
        try:
            action = self._repository.action(folder)
            if action.runs.using != "composite" or folder in scope.actions:
                raise UnreadableFile(f"{folder} is not a composite action, or it uses itself")
        except UnreadableFile as error:
            self._add(step, PlannedStep(title=_title(step), role=Role.CHECK, left_out=str(error)))
            return _unknown_outputs(step)
        defaults = {name: evaluate(declared.default, context) for name, declared in action.inputs.items()}
        given = {**defaults, **inputs}.items()
        texts = {name: value if isinstance(value, Unknown) else to_text(value) for name, value in given}
        github = PartlyKnown(
            "github", {**context["github"], "action_path": f"${{GITHUB_WORKSPACE}}/{folder}"}
        )
        inner = _Scope({**context, "inputs": texts, "github": github}, (*scope.actions, folder))
        self.read_steps(action.runs.steps, inner)
        results = {**inner.context, "steps": inner.results}
        return {name: evaluate(output.value, results) for name, output in action.outputs.items()}

    def _read_script(
        self, step: Step, script: str | Unknown, context: Mapping[str, Any], scope: _Scope
    ) -> Mapping[str, Any] | Unknown:
        # The defaults of a job do not reach into composite actions.
        defaults = RunDefaults() if scope.actions else self.plan.run.run_defaults()
        folder = evaluate_text(step.working_directory or defaults.working_directory, context)
        interpreter = to_text(evaluate_text(step.shell or defaults.shell, context))
        unknown = next((value for value in (script, folder) if isinstance(value, Unknown)), None)
        # With a value missing, the script as it is written still shows what the step is for.
        written = to_text(step.run) or actions.action_name(step.uses)
        text = script if isinstance(script, str) else without_expressions(written, "VALUE")
        parts = shell.statements(shell.to_bash(text[:_MAX_SCRIPT_CHARACTERS], interpreter))
        command = Command(text, self._from_target(to_text(folder)), self._variables(context["env"]))
        reason = (
            self.left_out
            or (_needs(unknown) if unknown else "")
            or self._why_not_run(step, command, parts, context, interpreter)
        )
        if not reason:
            self.plan.system_commands += [line for part in parts for line in shell.system_commands(part)]
        if any(line.startswith("git clone") for part in parts for line in part.commands):
            self.left_out = self.left_out or "its job clones another repository"
            reason = self.left_out
        outputs: dict[str, str] = {}
        for role, kept in self._split(step, parts):
            part_script = "\n".join(part.text for part in kept)
            if "|" in part_script.replace("||", "") and shell.has_pipefail(interpreter):
                part_script = f"set -o pipefail\n{part_script}"
            part_command = None if unknown else replace(command, script=part_script)
            planned = PlannedStep(title=_title(step), role=role, command=part_command, left_out=reason)
            if part_command and not reason:
                self._add_tools(step, kept)
            outputs |= self._add(step, planned).outputs
        return _unknown_outputs(step) if reason else outputs

    def _why_not_run(
        self,
        step: Step,
        command: Command,
        parts: Sequence[Statement],
        context: Mapping[str, Any],
        interpreter: str,
    ) -> str:
        """Return why a step's script is never taken, or an empty string."""
        lines = [line for part in parts for line in part.commands]
        if any(map(shell.publishes, lines)) or any(map(shell.text_publishes, self._called_scripts(command))):
            return "it publishes, deploys or pushes"
        of_job = self.plan.run.context["env"]
        for name, value in context["env"].items():
            if not isinstance(value, Unknown):
                continue
            # It is given to this step, or to the composite action that the step is part of.
            is_own = name not in of_job or (isinstance(step.env, dict) and name in step.env)
            if shell.mentions(command.script, name) or (is_own and value.is_secret):
                return _needs(value)
        if variable := variable_only_on_github(command):
            return f"it reads {variable}, which only a run on GitHub has"
        if self.plan.run.may_fail or evaluate(step.continue_on_error, context) in (True, "true"):
            return "CI lets it fail"
        if len(command.script) > _MAX_SCRIPT_CHARACTERS:
            return f"its script has over {_MAX_SCRIPT_CHARACTERS} characters"
        if why := self._why_not_in_sandbox(command, parts, interpreter):
            return why
        if any(shell.only_rewrites(line, self._job_text) for line in lines):
            return "it rewrites files, and CI does not check the result"
        return ""

    def _why_not_in_sandbox(self, command: Command, parts: Sequence[Statement], interpreter: str) -> str:
        """Return what the script needs that the sandbox never has, or an empty string."""
        if not shell.is_supported(interpreter):
            return f"it needs the shell {interpreter.split()[0]}"
        if any(re.match(r"docker(-compose)? ", line) for part in parts for line in part.commands):
            return "it needs Docker, which the sandbox does not have"
        if any(map(shell.tests_as_root, parts)):
            return "it needs root, which the sandbox does not give"
        if posixpath.normpath(self._repository.prefix + command.folder).startswith(".."):
            return "it runs outside the checkout"
        return ""

    def _split(self, step: Step, parts: Sequence[Statement]) -> Iterator[tuple[Role, list[Statement]]]:
        """Yield the statements that install, then those that check. Those that only print are dropped."""
        kept = [
            part
            for part in parts
            if part.purpose not in (Purpose.INFORMATION, Purpose.SYSTEM)
            or shell.writes_for_later_steps(part.text)
        ]
        purposes = [part.purpose for part in kept]
        first_work = purposes.index(Purpose.WORK) if Purpose.WORK in purposes else len(kept)
        installs = max((at + 1 for at in range(first_work) if purposes[at] is Purpose.INSTALL), default=0)
        follows_a_check = any(check.command for check in self.plan.checks)
        is_action = actions.always_checks(step.uses)  # It may be named "Set up golangci-lint".
        is_named_setup = _SETUP_TITLE.match(to_text(step.name)) and not (is_action or follows_a_check)
        if any(map(shell.tests_as_root, parts)):
            yield Role.CHECK, list(parts)
        elif Purpose.WORK not in purposes and not installs:
            if any(shell.writes_for_later_steps(part.text) for part in kept):
                yield Role.EXPORT, kept
        elif Purpose.WORK not in purposes or (is_named_setup and not any(map(shell.may_run_tests, kept))):
            yield Role.SETUP, kept
        else:
            if installs:
                yield Role.SETUP, kept[:installs]
            state = [part for part in kept[:installs] if part.purpose is Purpose.SHELL_STATE]
            yield Role.CHECK, [*state, *kept[installs:]]

    def _add_tools(self, step: Step, parts: Sequence[Statement]) -> None:
        """Add setup steps for the tools that these statements call and that no earlier step installed."""
        seen = self._installs
        for line in (line for part in parts for line in part.commands):
            tool = tool_named(line.partition(" ")[0])
            comes_with_corepack = tool in ("pnpm", "yarn") and "corepack enable" in seen
            if tool and not shell.mentions(seen, tool) and not comes_with_corepack:
                manager = to_text(self._package(".").get("packageManager"))
                for script in install_commands(tool, manager, self._tool_versions.get(tool, "")):
                    install = PlannedStep(title=f"Install {tool}", role=Role.TOOL, command=Command(script))
                    self._add(step, install)
            seen += f"\n{line}"

    def _add(self, step: Step, planned: PlannedStep) -> Exports:
        """Add a step to the plan, hand it to `run_step`, and return what it exports."""
        planned = replace(planned, position=self._position)
        if planned.role is Role.CHECK:
            planned = replace(planned, name=self._check_name(step, planned))
        self.plan.steps.append(planned)
        if (exports := self._run_step(planned)) is None or not planned.command or planned.left_out:
            return Exports()
        if planned.prepares:
            self._installs += f"\n{planned.command.script}"
        self._exported |= exports.variables
        for path in exports.paths:
            self._exported["PATH"] = f"{path}:{self._exported.get('PATH', '${PATH}')}"
        return exports

    def _check_name(self, step: Step, planned: PlannedStep) -> str:
        """Return a distinct name such as `lint-ruff`, which does not repeat the job's name."""
        script = planned.command.script if planned.command else ""
        named = without_expressions(to_text(step.name))
        program = posixpath.basename(planned.title.partition(" ")[0]).partition(".")[0]
        word = slug(named) or slug(shell.check_program(script)) or slug(program)
        job = self.plan.name
        if word.rstrip("s") in job:
            name = job
        elif word.startswith(job):
            name = word
        else:
            name = f"{job}-{word}"
        taken = {check.name for check in self.plan.checks}
        numbered = (f"{name}-{number}" for number in range(2, len(taken) + 2))
        return next(candidate for candidate in (name, *numbered) if candidate not in taken)

    def _variables(self, env: Mapping[str, str | Unknown]) -> dict[str, str]:
        known = {name: value for name, value in env.items() if isinstance(value, str)}
        variables = {
            name: value
            for name, value in known.items()
            if _VARIABLE_NAME.fullmatch(name) and name not in _FOR_THE_RUNNER_ONLY
        }
        # Only on GitHub do these plugins choose the environments for the job's Python.
        return {**variables, "GITHUB_ACTIONS": "true"} if "tox-gh" in self._installs else variables

    def _called_scripts(self, command: Command) -> Iterator[str]:
        """Yield the text of the package scripts, make rules and scripts that a command calls."""
        scripts = self._package(command.folder).get("scripts")
        texts = {command.script}
        for _ in range(_MAX_SCRIPT_DEPTH):
            joined = "\n".join(texts)
            called = shell.called_package_scripts(joined)
            names = (f"{when}{name}" for name in called for when in ("pre", "", "post"))
            texts = {to_text(scripts.get(name)) for name in names if isinstance(scripts, dict)}
            texts |= {self._read(f"{command.folder}/{path}") for path in set(_LOCAL_SCRIPT.findall(joined))}
            if goals := " ".join(_MAKE_ARGUMENTS.findall(joined)).split():
                texts.add(shell.make_recipes(self._read(f"{command.folder}/Makefile"), goals) or "")
            texts = set(map(shell.without_comments, texts))
            yield from texts

    def _package(self, folder: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(package := json.loads(self._read(f"{folder}/package.json")), dict):
                return package
        return {}

    def _read(self, path: str) -> str:
        """Return the text of a file, by its path from the target."""
        return self._repository.read(posixpath.normpath(posixpath.join(self._repository.prefix, path)))

    def _from_repository_root(self, path: str) -> str:
        """Make a path in the runner's workspace relative to the checkout, which may be a subfolder of it."""
        if path.startswith("${GITHUB_WORKSPACE}"):
            path = path.removeprefix("${GITHUB_WORKSPACE}").lstrip("/")
        return _relative(path, (self.plan.checkout or {}).get("path", ""))

    def _from_target(self, path: str) -> str:
        return _relative(self._from_repository_root(path), self._repository.prefix)


def _relative(path: str, start: str) -> str:
    """Return the path as seen from `start`, unless it is absolute or starts with a variable."""
    return path if path.startswith(("/", "$")) else posixpath.relpath(f"/top/{path}", f"/top/{start}")


def _title(step: Step) -> str:
    """Return the step's name or, like GitHub, its action or the first line of its script."""
    first_line = to_text(step.run).strip().partition("\n")[0]
    words = without_expressions(to_text(step.name) or first_line).split()
    title = " ".join(words) or actions.action_name(step.uses)
    return title if len(title) <= _MAX_TITLE_CHARACTERS else f"{title[: _MAX_TITLE_CHARACTERS - 1]}…"


def _unknown_outputs(step: Step) -> Unknown:
    return Unknown(f"steps.{step.id}.outputs")


def _needs(value: Unknown) -> str:
    return f"it needs the secret {value.name}" if value.is_secret else f"it needs {value.name} from GitHub"
