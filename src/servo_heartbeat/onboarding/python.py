"""Works out the oracle's checks and the `setup` commands for a Python project."""

import ast
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress

from servo_heartbeat.onboarding.project import Check, ProjectFiles, Recipe, combine
from servo_heartbeat.onboarding.python_linters import import_roots, linter_recipes
from servo_heartbeat.onboarding.task_runners import find_tasks
from servo_heartbeat.workflows.shell import mentions
from servo_heartbeat.workflows.tools import install_commands

_PYPROJECT = "pyproject.toml"

# The names of extras, dependency groups and requirements files, by what they are for.
_TEST_SET = re.compile(r"(^|[\W_])test(s|ing)?($|[\W_])")
_DEVELOPER_SET = re.compile(r"(^|[\W_])dev(el|elop|elopment)?($|[\W_])")
_LINTER_SET = re.compile(r"(^|[\W_])(lint(ing)?|typing|mypy)($|[\W_])")

_REQUIREMENTS = r"[^/]*requirements[^/]*\.txt|requirements/[^/]*\.txt|tests?/requirements\.txt"
_PLAIN_REQUIREMENT = re.compile(r"[A-Za-z][\w.\[\],<>=!~ -]*")
_PYTEST_PLUGIN_BY_OPTION = {
    "--cov": "pytest-cov",
    "--timeout": "pytest-timeout",
    "asyncio_mode": "pytest-asyncio",
}

_TEST_FILE = r"(.*/)?(test[^/]*|[^/]*_test)\.py"
_FOUND_BY_PYTEST = r"(.*/)?(test_[^/]*|[^/]*_test)\.py"
_PROJECT_FILE = r"pyproject\.toml|setup\.(py|cfg)|tox\.ini|Pipfile|[^/]*requirements[^/]*(/[^/]*)?\.txt"
_PYTEST_STYLE = re.compile(r"^(import pytest|from pytest|(async )?def test|class Test\w*(\(\))?:)", re.M)
_SAMPLE_FOLDER = re.compile(r"(^|/)(docs?|examples?|fixtures|testdata|third_party)/")

_USE_VIRTUALENV = """\
# Use the project's virtual environment, if it has one.
for venv in venv .venv; do
  [[ -x $venv/bin/python3 ]] && PATH=$PWD/$venv/bin:$PATH
done"""
_SOURCE_FIRST = """\
# Test this checkout's code, even if another copy is installed.
export PYTHONPATH=$PWD/src${PYTHONPATH:+:$PYTHONPATH}"""
_STOP_IF_NO_TESTS = '((status == 5)) && stop "no tests were found"'
_STOP_IF_NO_UNITTESTS = "log_has '^Ran 0 tests' && ! log_has '^FAILED' && stop \"no tests were found\""
_HAS_PYTEST = """python3 -c 'from importlib.metadata import version; version("pytest")'"""
_RUN_PYTEST = """\
# Like `python3 -m pytest`, except that a project file named pytest.py cannot replace pytest.
run_pytest='import os, sys
full_path = [os.getcwd(), *sys.path[1:]]
sys.path[:] = [path for path in full_path if path not in (os.getcwd(), os.path.abspath("src"))]
import pytest
sys.path[:] = full_path
sys.exit(pytest.main())'"""


def python_recipe(project: ProjectFiles) -> Recipe:
    """Return the recipe for the project's Python tests and linters. It is empty if there are none."""
    tests = [path for path in project.find(_TEST_FILE) if not _SAMPLE_FOLDER.search(path)]
    tasks = find_tasks(project)
    recipes = list(linter_recipes(project, tasks))
    if task := next((task for task in tasks if task.runs_project_tests), None):
        check = Check(
            task.program, task.command, f"{task.program} --version", (_STOP_IF_NO_TESTS,), is_test=True
        )
        recipes.insert(0, Recipe((check,), setup=task.setup))
    elif test_check := _test_check(project, tests):
        recipes.insert(0, Recipe((test_check,)))
    # A check with a `setup` has an environment of its own. The others run among the project's packages.
    direct = [check.name for recipe in recipes if not recipe.setup for check in recipe.checks]
    return combine([_project_environment(project, direct), *recipes] if direct else recipes)


def fails_check_manifest(project: ProjectFiles) -> bool:
    """Return whether the project runs check-manifest, and no rule covers heartbeat's files.

    That tool wants every tracked file in the sdist. A trial does not show it while the files are untracked.
    """
    if not project.runs("check-manifest"):
        return False
    files = ("MANIFEST.in", "pyproject.toml", "setup.cfg", "setup.py", "tox.ini")
    settings = "\n".join(map(project.text, files))
    packs_every_file = re.search(r"setuptools[-_]scm|hatchling", settings)
    return not (packs_every_file or ".servo" in settings)


def _project_environment(project: ProjectFiles, checks: list[str]) -> Recipe:
    """Return the preamble and `setup` for the checks that run among the project's own packages."""
    preamble = [_USE_VIRTUALENV]
    if project.find(r"src/.*\.py") and not project.has("src/__init__.py"):
        preamble.append(_SOURCE_FIRST)
    if "pytest" in checks:
        preamble.append(_RUN_PYTEST)
    tools = [name for name in checks if name not in ("unittest", "django")]
    return Recipe(preamble=tuple(preamble), setup=_setup_commands(project, tools))


def _test_check(project: ProjectFiles, tests: list[str]) -> Check | None:
    """Return the check that runs the tests: with Django or unittest if that is enough, or else pytest."""
    if _is_pytest_configured(project):
        return _pytest_check([])
    if tests and "django" in project.text("manage.py") and not _mentions_pytest(project):
        command = "python3 manage.py test --noinput"
        return Check("django", command, "python3 -m django --version", (_STOP_IF_NO_UNITTESTS,), is_test=True)
    texts = {path: project.text(path) for path in tests}
    tests = [path for path, text in texts.items() if _PYTEST_STYLE.search(text) or "unittest" in text]
    if not tests:
        return None
    folders = {path.rpartition("/")[0] for path in tests}
    roots = {_discovery_root(folder, project) for folder in folders}
    needs_pytest_discovery = len(roots) > 1 or not project.find(r"(.*/)?test[^/]*\.py")
    has_pytest_style = any(_PYTEST_STYLE.search(texts[path]) for path in tests)
    if has_pytest_style or needs_pytest_discovery or _mentions_pytest(project):
        return _pytest_check([] if project.find(_FOUND_BY_PYTEST) else tests)
    root = roots.pop()
    command = "python3 -m unittest discover -v" + (f" -s {shlex.quote(root)}" if root else "")
    return Check("unittest", command, "python3 --version", (_STOP_IF_NO_UNITTESTS,), is_test=True)


def _mentions_pytest(project: ProjectFiles) -> bool:
    return any("pytest" in project.text(path) for path in project.find(_PROJECT_FILE))


def _is_pytest_configured(project: ProjectFiles) -> bool:
    if project.has("pytest.ini", "pytest.toml", "conftest.py", "tests/conftest.py"):
        return True
    sections = ((_PYPROJECT, "tool", "pytest"), ("setup.cfg", "tool:pytest"), ("tox.ini", "pytest"))
    return any(project.table(*section) is not None for section in sections)


def _discovery_root(folder: str, project: ProjectFiles) -> str:
    """Return the nearest folder that is not a package, where unittest's discovery must start."""
    while folder and project.has(f"{folder}/__init__.py"):
        folder = folder.rpartition("/")[0]
    return folder


def _pytest_check(files: list[str]) -> Check:
    command = 'python3 -c "$run_pytest" --continue-on-collection-errors'
    follow_up = (
        _STOP_IF_NO_TESTS,
        "((status == 4)) && log_has 'unrecognized arguments|required plugins' "
        '&& stop "a pytest plugin is missing"',
    )
    command = " ".join([command, *map(shlex.quote, files)])
    return Check("pytest", command, _HAS_PYTEST, follow_up, is_test=True)


def _setup_commands(project: ProjectFiles, tools: list[str]) -> tuple[str, ...]:
    """Return the commands that install the project and `tools` with uv, Poetry, Pipenv or pip."""
    has_linters = bool(set(tools) - {"pytest"})
    tools = tools + (_pytest_plugins(project) if "pytest" in tools else [])
    extras = _extras(project)
    groups = project.table(_PYPROJECT, "dependency-groups") or {}
    wanted_extras = _choose_dependency_sets(extras, has_linters)
    wanted_groups = _choose_dependency_sets(groups, has_linters)
    files = _choose_dependency_sets(project.find(_REQUIREMENTS), has_linters)
    declared = [extras[name] for name in wanted_extras] + [groups[name] for name in wanted_groups]
    if project.has("uv.lock"):
        flags = _repeat_flag("--extra", wanted_extras) + _repeat_flag("--group", wanted_groups)
        if project.table(_PYPROJECT, "tool", "uv", "workspace") is not None:
            flags.append("--all-packages")
        sync = shlex.join(["uv", "sync", "--frozen", *flags])
        undeclared = _undeclared_tools(tools, str([declared, groups.get("dev")]))
        return (*install_commands("uv"), sync, *_command_if_any("uv pip install --python .venv", undeclared))
    # A lock file also names packages that are not installed. So pip gets every tool, and adds the missing.
    if project.has("poetry.lock") or project.table(_PYPROJECT, "tool", "poetry", "dependencies"):
        install = shlex.join(["poetry", "install", *_repeat_flag("--extras", wanted_extras)])
        return (*install_commands("poetry"), install, *_command_if_any("pip install", tools))
    if project.has("Pipfile"):
        return (*install_commands("pipenv"), "pipenv install --dev", *_command_if_any("pip install", tools))
    from_tox = [] if declared or files else _tox_dependencies(project)
    files = [*filter(project.has, ["requirements.txt"]), *files]
    arguments = [
        *_project_requirements(project, wanted_extras, extras),
        *_repeat_flag("--group", wanted_groups),
        *_repeat_flag("-r", files),
        *from_tox,
        *_undeclared_tools(tools, str([declared, from_tox, *map(project.text, files)])),
    ]
    new_pip = ["pip>=25.1"] if wanted_groups else []  # the first version with --group
    return (*_command_if_any("pip install", new_pip), *_command_if_any("pip install", arguments))


def _extras(project: ProjectFiles) -> dict[str, object]:
    return (
        project.table(_PYPROJECT, "project", "optional-dependencies")
        or project.table(_PYPROJECT, "tool", "poetry", "extras")
        or project.table("setup.cfg", "options.extras_require")
        or _extras_in_script(project.text("setup.py"))
    )


def _extras_in_script(script: str) -> dict[str, object]:
    """Read `extras_require` from the text of setup.py, without running it."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(script)):
            match node:
                case ast.keyword("extras_require", ast.Dict(keys, values)):
                    pairs = zip(keys, map(ast.unparse, values), strict=True)
                    return {str(key.value): value for key, value in pairs if isinstance(key, ast.Constant)}
    return {}


def _choose_dependency_sets(names: Iterable[str], has_linters: bool) -> list[str]:
    """Choose the extras, groups or requirements files that the checks need.

    A set for tests is preferred, because a set for developers often holds much more than the tests need.
    """
    for_tests = sorted(filter(_TEST_SET.search, names), key=len)
    chosen = (for_tests or sorted(filter(_DEVELOPER_SET.search, names), key=len))[:1]
    return chosen + [name for name in names if has_linters and _LINTER_SET.search(name)]


def _project_requirements(
    project: ProjectFiles, wanted: list[str], extras: Mapping[str, object]
) -> list[str]:
    """Return the pip arguments that install the project, or only its dependencies if pip cannot build it."""
    metadata = project.table(_PYPROJECT, "project") or {}
    package = re.sub(r"\W", "_", str(metadata.get("name"))).lower()
    has_build = project.has("setup.py") or project.table(_PYPROJECT, "build-system")
    if has_build or (metadata and import_roots(project) in (["src"], [package])):
        return ["-e", f".[{','.join(wanted)}]" if wanted else "."]
    declared = [metadata.get("dependencies"), *(extras[name] for name in wanted)]
    return [str(requirement) for group in declared if isinstance(group, list) for requirement in group]


def _tox_dependencies(project: ProjectFiles) -> list[str]:
    lines = (project.table("tox.ini", "testenv") or {}).get("deps", "").splitlines()
    return [line.strip() for line in lines if _PLAIN_REQUIREMENT.fullmatch(line.strip())]


def _pytest_plugins(project: ProjectFiles) -> list[str]:
    settings = "".join(map(project.text, (_PYPROJECT, "pytest.ini", "setup.cfg", "tox.ini")))
    return [plugin for option, plugin in _PYTEST_PLUGIN_BY_OPTION.items() if option in settings]


def _undeclared_tools(tools: list[str], declared: str) -> list[str]:
    """Return the tools that the text of the declared dependencies does not name."""
    return [tool for tool in tools if not mentions(declared, tool)]


def _command_if_any(program: str, arguments: list[str]) -> list[str]:
    return [f"{program} {shlex.join(arguments)}"] if arguments else []


def _repeat_flag(flag: str, values: list[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]
