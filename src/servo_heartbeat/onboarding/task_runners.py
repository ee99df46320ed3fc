"""Reads which tasks a Python project gives to tox or nox. None of the project's code is run."""

import ast
import re
import shlex
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

from servo_heartbeat.onboarding.project import ProjectFiles, ini_sections
from servo_heartbeat.workflows.tools import install_commands, tool_named

_MAX_ENVIRONMENTS = 1000
_MAX_BRACE_GROUPS = 10  # in one name

_RUNS_TESTS = re.compile(
    r"^(?!\s*(flake8|ruff|mypy|black|isort|pylint)\b).*\b(py\.?test|unittest|(run_?)?tests?|nose(2|tests)|trial)\b",
    re.MULTILINE,
)
_PYTHON_FACTOR = re.compile(r"py[\d.]*(-[\d.]+)?|3\.?\d+")
_LIST_ITEM = re.compile(r"(?:\{[^{}]*\}|[^\s,{}])+")
_BRACES = re.compile(r"\{([^{}]*)\}")
_TEST_SESSIONS = ("tests", "test", "unit", "unit_tests", "pytest")


class Task(Struct, frozen=True):
    """An environment of tox, or a session of nox."""

    program: str
    command: str
    setup: tuple[str, ...]  # installs the program, and builds the task's environment
    script: str  # what the task runs, as plain words
    runs_project_tests: bool = False


def find_tasks(project: ProjectFiles) -> list[Task]:
    return [*_tox_tasks(project), *_nox_tasks(project)]


def _tox_tasks(project: ProjectFiles) -> Iterator[Task]:
    names, defaults, environments = _tox_settings(project)
    test_name = _test_environment(names)
    if not _RUNS_TESTS.search(_words(defaults.get("commands"))):
        test_name = next((name for name in _TEST_SESSIONS if name in environments), "")
    for name in dict.fromkeys(filter(None, [test_name, *environments])):
        own = environments.get(name, {})
        if name == test_name or "commands" in own:
            settings = defaults | own
            command = shlex.join(["tox", "-e", name])
            setup = (*_install_tox(settings), f"{command} --notest")
            yield Task("tox", command, setup, _words(settings.get("commands")), name == test_name)


def _tox_settings(project: ProjectFiles) -> tuple[str, dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the text of the list of environments, their default settings, and each one's own."""
    toml = project.table("pyproject.toml", "tool", "tox") or project.table("tox.toml") or {}
    ini = project.table("tox.ini") or ini_sections(str(toml.get("legacy_tox_ini", "")))
    if project.table("setup.cfg", "tox:tox") is not None:
        ini = ini or project.table("setup.cfg") or {}
    if any(name.startswith("testenv") for name in ini):
        core = ini.get("tox") or ini.get("tox:tox") or {}
        own = {
            name.removeprefix("testenv:"): ini[name] for name in ini if re.fullmatch(r"testenv:[\w.-]+", name)
        }
        return core.get("env_list") or core.get("envlist", ""), ini.get("testenv", {}), own
    own = {name: _table(settings) for name, settings in _table(toml.get("env")).items()}
    return _words(toml.get("env_list")), _table(toml.get("env_run_base")), own


def _test_environment(listed: str) -> str:
    """Return the environment for this Python, such as `py-django52`. `py` is whichever Python runs tox."""
    names = (name for item in _LIST_ITEM.findall(listed) for name in _expand(item))
    factors = [name.split("-") for name in islice(names, _MAX_ENVIRONMENTS)]
    for_python = [name for name in factors if any(map(_PYTHON_FACTOR.fullmatch, name))]
    version = f"3{sys.version_info.minor}"
    fitting = [name for name in for_python if version in (re.sub(r"^py|\.", "", factor) for factor in name)]
    chosen = next(iter(fitting or for_python), [])
    return "-".join(["py", *(factor for factor in chosen if factor and not _PYTHON_FACTOR.fullmatch(factor))])


def _expand(name: str) -> Iterator[str]:
    """Expand the braces in a name such as `py{311,312}`. A range such as `{310-314}` gives its two ends."""
    if not (group := _BRACES.search(name)):
        yield name
    elif name.count("{") <= _MAX_BRACE_GROUPS:
        for choice in re.split(r",|(?<=\d)-(?=\d)", group[1]):
            yield from _expand(name[: group.start()] + choice.strip() + name[group.end() :])


def _install_tox(settings: dict[str, Any]) -> Iterator[str]:
    if _words(settings.get("runner")).startswith("uv-"):
        yield from (*install_commands("uv"), "uv tool install tox --with tox-uv")
    else:
        yield from install_commands("tox")
    externals = _words([settings.get("allowlist_externals"), settings.get("whitelist_externals")])
    for tool in filter(None, map(tool_named, re.findall(r"[\w-]+", externals))):
        yield from install_commands(tool)


def _nox_tasks(project: ProjectFiles) -> Iterator[Task]:
    sessions = dict(_nox_sessions(project.text("noxfile.py")))
    test_name = next((name for name in _TEST_SESSIONS if name in sessions), None)
    for name, script in sessions.items():
        command = shlex.join(["nox", "--reuse-existing-virtualenvs", "--force-python", "python3", "-s", name])
        setup = (*install_commands("nox"), f"{command} --install-only")
        yield Task("nox", command, setup, script, name == test_name)


def _nox_sessions(source: str) -> Iterator[tuple[str, str]]:
    """Yield the name of each session, and the literal arguments of its `run` calls."""
    try:
        functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, ValueError, RecursionError):
        return
    for function in functions:
        decorators = "\n".join(map(ast.unparse, function.decorator_list))
        if re.search(r"^(\w+\.)?session\b", decorators, re.MULTILINE):
            named = re.search(r"\bname='([^']+)'", decorators)
            calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
            runs = (
                call.args
                for call in calls
                if isinstance(call.func, ast.Attribute) and call.func.attr == "run"
            )
            commands = [[word.value for word in run if isinstance(word, ast.Constant)] for run in runs]
            yield named[1] if named else function.name, _words(commands)


def _words(value: object) -> str:
    """Return the text in a setting. Each inner list, which is one command, starts a line."""
    if isinstance(value, list):
        return "".join(("\n" if isinstance(item, list) else " ") + _words(item) for item in value).strip()
    if isinstance(value, dict):
        return _words(value.get("default"))
    return value if isinstance(value, str) else ""


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
