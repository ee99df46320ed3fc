"""Works out the oracle's checks and the `setup` commands for a JavaScript project."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from servo_heartbeat.onboarding.project import Check, ProjectFiles, Recipe, stop_if_log_has
from servo_heartbeat.workflows.shell import called_package_scripts
from servo_heartbeat.workflows.tools import install_commands

_STOP_IF_NO_TESTS = (
    stop_if_log_has(r"^[^ ]+ tests 0$|^(.\[[0-9]+m)*(Error: )?No test(s| files) found"),
    f"((status)) || {{ {stop_if_log_has('^ +0 passing')}; }}",
)
_DISABLE_WATCH_MODE = "export CI=${CI:-true} # Without this, some test runners wait for file changes."
_PNPM_BY_LOCK_VERSION = {"5": "7", "6": "8", "9": "10"}


def configures_eslint(project: ProjectFiles) -> bool:
    return bool(project.find(r"eslint\.config\.\w+|\.eslintrc(\.\w+)?"))


def node_recipe(project: ProjectFiles) -> Recipe:
    """Return the recipe for the scripts of package.json. It is empty if there are no tests or linters."""
    package = project.table("package.json") or {}
    scripts = _scripts(project, "package.json")
    manager = _package_manager(project, package)
    has_workspaces = bool(package.get("workspaces")) or project.has("pnpm-workspace.yaml")
    checks = list(_linter_checks(project, scripts, manager))
    needs = f"{manager} --version"
    if "test" in scripts or (has_workspaces and _has_tested_packages(project)):
        test = f"{manager} run test" if "test" in scripts else _test_all_workspaces(manager, project)
        checks.insert(0, Check(f"{manager}-test", test, needs, _STOP_IF_NO_TESTS, is_test=True))
    if not checks:
        return Recipe()
    if "build" in scripts and _needs_build(package, project):
        checks.insert(0, Check("build", f"{manager} run build", needs))
    setup = _install_manager(manager, project, package)
    if has_workspaces or package.get("dependencies") or package.get("devDependencies"):
        setup += (_install_command(manager, project),)
    return Recipe(tuple(checks), (_DISABLE_WATCH_MODE,), setup)


def _scripts(project: ProjectFiles, path: str) -> dict[str, str]:
    """Return a package's scripts, without the placeholder that `npm init` writes."""
    scripts = (project.table(path, "scripts") or {}).items()
    return {
        name: str(script) for name, script in scripts if script and "no test specified" not in str(script)
    }


def _has_tested_packages(project: ProjectFiles) -> bool:
    return any("test" in _scripts(project, path) for path in project.find(r".+/package\.json"))


def _test_all_workspaces(manager: str, project: ProjectFiles) -> str:
    if manager == "pnpm":
        return "pnpm --recursive --no-bail run test"
    if manager == "yarn" and project.has(".yarnrc.yml"):
        return "yarn workspaces foreach --all run test"
    return "npm run test --workspaces --if-present"  # Yarn 1 fails on a package that has no tests.


def _package_manager(project: ProjectFiles, package: Mapping[str, Any]) -> str:
    named = str(package.get("packageManager")).partition("@")[0]
    if named in ("npm", "pnpm", "yarn"):
        return named
    if project.has("pnpm-lock.yaml"):
        return "pnpm"
    return "yarn" if project.has("yarn.lock") and not project.has("package-lock.json") else "npm"


def _install_manager(manager: str, project: ProjectFiles, package: Mapping[str, Any]) -> tuple[str, ...]:
    if manager == "npm":
        return ()
    if "yarnPath:" in project.text(".yarnrc.yml"):  # Any Yarn starts the one that the project holds.
        return install_commands(manager)
    lock = re.match(r"lockfileVersion: \W?(\d+)", project.text("pnpm-lock.yaml"))
    version = _PNPM_BY_LOCK_VERSION.get(lock[1], "") if lock and manager == "pnpm" else ""
    return install_commands(manager, str(package.get("packageManager")), version)


def _install_command(manager: str, project: ProjectFiles) -> str:
    if manager == "pnpm":
        return "CI=true pnpm install"  # With CI set, pnpm follows the lock file and does not prompt.
    if manager == "yarn":
        return "yarn install --immutable" if project.has(".yarnrc.yml") else "yarn install --frozen-lockfile"
    is_locked = project.has("package-lock.json", "npm-shrinkwrap.json")
    return f"npm {'ci' if is_locked else 'install --no-package-lock'} --no-audit --no-fund"


def _linter_checks(project: ProjectFiles, scripts: Mapping[str, str], manager: str) -> Iterator[Check]:
    """Yield a check for the `lint` script or ESLint, unless the `test` script already runs it."""
    already_run = " ".join(scripts.get(name, "") for name in ("pretest", "test", "posttest"))
    if "lint" in scripts:
        changes_files = re.search(r"--(fix|write)\b", scripts["lint"])  # The oracle must not edit the code.
        if not changes_files and "lint" not in called_package_scripts(already_run):
            yield Check("lint", f"{manager} run lint", f"{manager} --version")
    elif _has_eslint(project) and "eslint" not in already_run and _may_run_eslint(project, scripts):
        eslint = "npx --no-install eslint" if manager == "npm" else f"{manager} eslint"
        yield Check("eslint", f"{eslint} .", f"{eslint} --version")


def _has_eslint(project: ProjectFiles) -> bool:
    is_installed = "eslint" in (project.table("package.json", "devDependencies") or {})
    return is_installed and configures_eslint(project)


def _may_run_eslint(project: ProjectFiles, scripts: Mapping[str, str]) -> bool:
    return not project.has_task_files or project.runs("eslint") or "eslint" in " ".join(scripts.values())


def _needs_build(package: Mapping[str, Any], project: ProjectFiles) -> bool:
    """Return whether the package's entry point is missing from git, and so has to be built."""
    main = posixpath.normpath(str(package.get("main", "")))
    return "main" in package and not project.has(main, f"{main}.js", posixpath.normpath(f"{main}/index.js"))
