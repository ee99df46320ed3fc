"""Works out which linters a Python project runs, and runs each as the project does."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from servo_heartbeat.onboarding.project import Check, ProjectFiles, Recipe
from servo_heartbeat.onboarding.task_runners import Task
from servo_heartbeat.workflows.tools import install_commands

_LINTERS = ("ruff", "flake8", "mypy")
_RUFF_CHECK = ("ruff", "check", "--no-fix")
_EDITS_FILES = re.compile(r"--fix\b|\b(ruff format|black|isort)\b(?!.*--(check|diff))")

_HOOK_IDS = {"ruff": ("ruff", "ruff-check"), "flake8": ("flake8",), "mypy": ("mypy",)}
_DEFAULT_HOOK_ARGUMENTS = {"mypy": ["--ignore-missing-imports", "--scripts-are-modules"]}
_FROZEN_REVISION = re.compile(r"rev: \S+ +# frozen: (\S+)")


class _Hook(Struct):
    id: str
    args: list[str] | None = None
    additional_dependencies: list[str] = []
    files: str = ""
    exclude: str = "^$"
    pass_filenames: bool = True
    stages: list[str] = []


class _HookRepository(Struct):
    repo: str
    rev: str = ""
    hooks: list[_Hook] = []


class _PreCommitConfig(Struct):
    repos: list[_HookRepository] = []
    files: str = ""
    exclude: str = "^$"


def linter_recipes(project: ProjectFiles, tasks: Sequence[Task]) -> Iterator[Recipe]:
    """Yield a recipe for each linter. One with no `setup` needs the linter among the project's packages."""
    config = _pre_commit_config(project)
    for linter in _LINTERS:
        recipe = (
            _from_task(linter, tasks)
            or _from_hook(linter, config, project)
            or _from_settings(linter, project)
        )
        if recipe:
            yield recipe


def configures_ruff(project: ProjectFiles) -> bool:
    return (
        project.has("ruff.toml", ".ruff.toml") or project.table("pyproject.toml", "tool", "ruff") is not None
    )


def import_roots(project: ProjectFiles) -> list[str]:
    """Return the paths of the project's own packages or, if it has none, of its modules."""
    if project.find(r"src/.*\.py"):
        return ["src"]
    packages = [path.partition("/")[0] for path in project.find(r"(?!tests?/|docs?/)\w+/__init__\.py")]
    return packages or project.find(r"(?!test|setup\.|conftest\.|noxfile\.)\w+\.py")


def _from_task(linter: str, tasks: Sequence[Task]) -> Recipe | None:
    """Return the recipe for the task of tox or nox that runs the linter. An oracle must not edit the code."""
    call = re.compile(rf"(^\s*|-m +| run +){linter}(\s|$)", re.MULTILINE)
    for task in tasks:
        if call.search(task.script) and not _EDITS_FILES.search(task.script):
            return Recipe((Check(linter, task.command, f"{task.program} --version"),), setup=task.setup)
    return None


def _pre_commit_config(project: ProjectFiles) -> _PreCommitConfig:
    text = _FROZEN_REVISION.sub(r"rev: \1", project.text(".pre-commit-config.yaml"))
    try:
        return msgspec.convert(yaml.load(text, yaml.BaseLoader), _PreCommitConfig, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError):
        return _PreCommitConfig()


def _from_hook(linter: str, config: _PreCommitConfig, project: ProjectFiles) -> Recipe | None:
    """Return the recipe for the linter's pre-commit hook: its version, its packages, its flags and its files.

    Like the hook, it has an environment of its own. pre-commit itself would clone every hook's repository.
    """
    for repository in config.repos:
        for hook in repository.hooks:
            if repository.repo == "local" or hook.id not in _HOOK_IDS[linter] or hook.stages == ["manual"]:
                continue
            paths = _hook_paths(hook, config, project) if hook.pass_filenames else []
            if hook.pass_filenames and not paths:
                continue
            version = re.fullmatch(r"v?(\d+\.[\d.]+)", repository.rev)
            requirement = f"{linter}=={version[1]}" if version else linter
            packages = [word for package in hook.additional_dependencies for word in ("--with", package)]
            arguments = _DEFAULT_HOOK_ARGUMENTS.get(linter, []) if hook.args is None else hook.args
            if linter == "ruff":
                flags = (flag for flag in arguments if not re.fullmatch(r"--[a-z-]*fix[a-z-]*", flag))
                arguments = [*_RUFF_CHECK[1:], "--force-exclude", *flags]
            run = ["uvx", "--from", requirement, *packages, linter]
            check = Check(linter, shlex.join([*run, *arguments, *paths]), shlex.join([*run, "--version"]))
            install = shlex.join(["uv", "tool", "install", requirement, *packages])
            return Recipe((check,), setup=(*install_commands("uv"), install))
    return None


def _hook_paths(hook: _Hook, config: _PreCommitConfig, project: ProjectFiles) -> list[str]:
    """Return the hook's files. A folder stands for its files if the hook gets all of them."""
    files = project.find(r".*\.pyi?")
    try:
        chosen = {
            file
            for file in files
            if all(
                re.search(rule.files, file) and not re.search(rule.exclude, file) for rule in (config, hook)
            )
        }
    except re.error:
        return []
    mixed = {folder for file in files if file not in chosen for folder in PurePosixPath(file).parents}
    paths = set()
    for file in map(PurePosixPath, chosen):
        below_root = [*reversed(file.parents[:-1]), file]
        paths.add(str(next(path for path in below_root if path not in mixed)))
    return sorted(f"./{path}" if path.startswith("-") else path for path in paths)


def _from_settings(linter: str, project: ProjectFiles) -> Recipe | None:
    """Return the recipe for a configured linter, unless the project's task files show that it is not run."""
    if project.has_task_files and not project.runs(linter):
        return None
    command = {"ruff": _ruff_command, "flake8": _flake8_command, "mypy": _mypy_command}[linter](project)
    return Recipe((Check(linter, shlex.join(command), f"{linter} --version"),)) if command else None


def _ruff_command(project: ProjectFiles) -> list[str]:
    return [*_RUFF_CHECK, *project.paths_given_to("ruff check")] if configures_ruff(project) else []


def _flake8_command(project: ProjectFiles) -> list[str]:
    settings = _first_section(project, "flake8", ".flake8", "setup.cfg", "tox.ini")
    if settings is None:
        return []
    has_excludes = "extend-exclude" in settings or "extend_exclude" in settings
    # A project's own `exclude` replaces flake8's default, which has the folders that tox and nox fill.
    excludes = [] if has_excludes else ["--extend-exclude=.venv,venv,.tox,.nox,.eggs,.servo,build"]
    return ["flake8", *(project.paths_given_to("flake8") or excludes)]


def _mypy_command(project: ProjectFiles) -> list[str]:
    settings = _first_section(project, "mypy", "mypy.ini", ".mypy.ini", "setup.cfg")
    if settings is None:
        settings = project.table("pyproject.toml", "tool", "mypy")
    if settings is None:
        return []
    names_its_files = settings.keys() & {"files", "packages", "modules"}
    roots = [] if names_its_files else import_roots(project) or ["."]
    return ["mypy", *(project.paths_given_to("mypy") or roots)]


def _first_section(project: ProjectFiles, name: str, *files: str) -> dict[str, Any] | None:
    """Return the named section from the first of the files that has it."""
    return next((section for file in files if (section := project.table(file, name)) is not None), None)
