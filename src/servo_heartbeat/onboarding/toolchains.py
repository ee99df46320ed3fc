"""Detects a project's toolchains, also in subfolders. Holds the recipes for all but Python and JavaScript."""

import re
import shlex
from collections.abc import Callable

from msgspec.structs import replace

from servo_heartbeat.onboarding.node import node_recipe
from servo_heartbeat.onboarding.project import Check, ProjectFiles, Recipe, combine, stop_unless_log_has
from servo_heartbeat.onboarding.python import python_recipe

_MAX_SUBPROJECTS = 50  # of one toolchain
_MAX_SUBPROJECT_DEPTH = 3

_SAMPLE_FOLDER = re.compile(
    r"(^|/)(\.[^/]*|docs?|website|examples?|samples?|demos?|templates?|benchmarks?|third[_-]party"
    r"|(__)?(tests?|fixtures)(__)?|e2e|test[_-]?(data|fixtures))(/|$)"
)
_TEST_PATH = r"(?i)(?!.*testdata/).*(test|spec).*"
_IN_FOLDER = """\
# in_folder FOLDER COMMAND...: run a command in one of the repository's projects.
# shellcheck disable=SC2317,SC2329 # `need` and `check` call it.
in_folder() (cd "$1" && PATH=$PWD/.venv/bin:$PATH "${@:2}")"""

_PYTHON_MANIFEST = r"pyproject\.toml|setup\.py|requirements\.txt"
_GRADLE_MANIFEST = r"(build|settings)\.gradle(\.kts)?"
_PYTHON_ROOT = (
    r"setup\.py|requirements\.txt|tox\.(ini|toml)|noxfile\.py|pytest\.ini|conftest\.py|uv\.lock|poetry\.lock"
)

_IGNORE_BUILD_ERRORS = "|| true # Builds the dependencies once. The oracle reports compile errors."
_CMAKE_BUILD = "build/oracle"
_USES_CTEST = re.compile(r"^\s*(enable_testing\s*\(|include\s*\(\s*CTest\b)", re.IGNORECASE | re.MULTILINE)


def recipe_for(project: ProjectFiles) -> Recipe:
    """Combine the recipes of all the project's toolchains.

    Tests are looked for in this order, until some are found: the top folder's toolchains, CMake, the
    subprojects, make. Python subprojects are always added, or pytest in the top folder would run their tests.
    """
    is_one_python_project = project.find(_PYTHON_ROOT) or project.table("pyproject.toml", "project")
    python_folders = [] if is_one_python_project else _subproject_folders(project, _PYTHON_MANIFEST)
    top = project.without(python_folders)
    recipes = [toolchain(top) for toolchain in _TOOLCHAINS.values()]
    if not combine(recipes).has_tests:
        recipes.insert(0, _cmake_recipe(project))
    manifests = [_PYTHON_MANIFEST] if combine(recipes).has_tests else list(_TOOLCHAINS)
    for manifest in manifests:
        folders = python_folders if manifest == _PYTHON_MANIFEST else _subproject_folders(project, manifest)
        found = {folder: _TOOLCHAINS[manifest](project.within(folder)) for folder in folders}
        recipes += (_in_folder(recipe, folder) for folder, recipe in found.items() if recipe.has_tests)
    if not combine(recipes).has_tests:
        recipes.insert(0, _make_recipe(project))
    return combine(recipes)


def folders_with(manifest: str, project: ProjectFiles) -> list[str]:
    """Return the folders that have such a manifest, except test data, docs and examples. The top is ""."""
    paths = project.find(rf"([^/]+/){{0,{_MAX_SUBPROJECT_DEPTH}}}({manifest})")
    folders = {path.rpartition("/")[0] for path in paths}
    return sorted(folder for folder in folders if not _SAMPLE_FOLDER.search(folder))


def _subproject_folders(project: ProjectFiles, manifest: str) -> list[str]:
    """Return the outermost subfolders that have such a manifest, and tests."""
    folders: list[str] = []
    for folder in folders_with(manifest, project):
        if folder and not any(folder.startswith(f"{outer}/") for outer in folders):
            folders.append(folder)
    return [folder for folder in folders[:_MAX_SUBPROJECTS] if _has_test_files(project.within(folder))]


def _has_test_files(project: ProjectFiles) -> bool:
    """Return whether a file looks like a test. Go always has a test command, whether or not it has tests."""
    rust_files = map(project.text, project.find(r".*\.rs"))
    return bool(project.find(_TEST_PATH)) or any("#[test]" in text for text in rust_files)


def _in_folder(recipe: Recipe, folder: str) -> Recipe:
    label, quoted = re.sub(r"[^A-Za-z0-9_]+", "-", folder), shlex.quote(folder)
    checks = tuple(
        replace(
            check,
            name=f"{label}-{check.name}".strip("-"),
            command=f"in_folder {quoted} {check.command}",
            needs=f"in_folder {quoted} {check.needs}",
        )
        for check in recipe.checks
    )
    setup = ("\n  ".join(["(", f"cd {quoted}", *recipe.setup]) + "\n)",) if recipe.setup else ()
    return Recipe(checks, (*recipe.preamble, _IN_FOLDER), setup)


def _go_recipe(project: ProjectFiles) -> Recipe:
    if not project.has("go.mod"):
        return Recipe()
    follow_up = (stop_unless_log_has("=== RUN"),)
    checks = [Check("go-test", "go test -v -count=1 ./...", "go version", follow_up, is_test=True)]
    if project.find(r"\.golangci\.(ya?ml|toml|json)"):
        checks.append(Check("golangci-lint", "golangci-lint run", "golangci-lint --version"))
    elif project.runs("go vet"):
        checks.append(Check("go-vet", "go vet ./...", "go version"))
    return Recipe(tuple(checks), setup=("go mod download", f"go test -run='^$' ./... {_IGNORE_BUILD_ERRORS}"))


def _rust_recipe(project: ProjectFiles) -> Recipe:
    if not project.has("Cargo.toml"):
        return Recipe()
    scope = "" if project.table("Cargo.toml", "workspace") is None else " --workspace"
    command = f"cargo test{scope} --no-fail-fast"
    follow_up = (stop_unless_log_has("^running [1-9]"),)
    checks = [Check("cargo-test", command, "cargo --version", follow_up, is_test=True)]
    has_lints = "lints.clippy" in project.text("Cargo.toml")
    if has_lints or project.has("clippy.toml", ".clippy.toml") or project.runs("cargo clippy"):
        strict = " -- -D warnings" if project.runs("-D warnings") or project.runs("-Dwarnings") else ""
        checks.append(Check("clippy", f"cargo clippy{scope}{strict}", "cargo clippy --version"))
    return Recipe(tuple(checks), setup=("cargo fetch", f"cargo test{scope} --no-run {_IGNORE_BUILD_ERRORS}"))


def _maven_recipe(project: ProjectFiles) -> Recipe:
    if not project.has("pom.xml"):
        return Recipe()
    program = "./mvnw" if project.has("mvnw") else "mvn"
    # Java takes the home folder from the system, not from $HOME, and in the sandbox the two differ.
    maven = f'{program} --batch-mode -Dmaven.repo.local="$HOME/.m2/repository"'
    follow_up = (stop_unless_log_has("Tests run: [1-9]"),)
    check = Check("maven", f"{maven} --fail-at-end test", f"{program} --version", follow_up, is_test=True)
    return Recipe((check,), setup=(f"{maven} --quiet -DskipTests test {_IGNORE_BUILD_ERRORS}",))


def _gradle_recipe(project: ProjectFiles) -> Recipe:
    if project.has("pom.xml") or not project.find(_GRADLE_MANIFEST):
        return Recipe()
    program = "./gradlew" if project.has("gradlew") else "gradle"
    gradle = f'{program} --no-daemon --gradle-user-home "$HOME/.gradle"'  # for the same reason as in Maven
    check = Check("gradle", f"{gradle} --continue test", f"{gradle} --version", is_test=True)
    return Recipe((check,), setup=(f"{gradle} testClasses {_IGNORE_BUILD_ERRORS}",))


def _cmake_recipe(project: ProjectFiles) -> Recipe:
    if not _USES_CTEST.search(project.text("CMakeLists.txt")):
        return Recipe()
    build = f"cmake -B {_CMAKE_BUILD} && cmake --build {_CMAKE_BUILD} --parallel 4"
    command = shlex.join(["sh", "-c", f"{build} && ctest --test-dir {_CMAKE_BUILD} --output-on-failure"])
    follow_up = (stop_unless_log_has("Test +#[0-9]"),)
    return Recipe((Check("ctest", command, "cmake --version", follow_up, is_test=True),))


def _make_recipe(project: ProjectFiles) -> Recipe:
    rules = "\n".join(map(project.text, project.find("(GNUm|[Mm])akefile")))
    for goal in ("test", "check"):
        if re.search(rf"^([\w-]+ +)*{goal}( +[\w-]+)* *:(?!:?=)", rules, re.MULTILINE):
            follow_up = (
                "log_has '^make.*Error 127$' && stop \"a program that make runs is missing\"",
                f"log_has '^make: (Nothing to be done|.{goal}. is up to date)' && stop \"make ran no tests\"",
            )
            check = Check(f"make-{goal}", f"make {goal}", "make --version", follow_up, is_test=True)
            return Recipe((check,))
    return Recipe()


# By the pattern of the file that marks a project's folder.
_TOOLCHAINS: dict[str, Callable[[ProjectFiles], Recipe]] = {
    _PYTHON_MANIFEST: python_recipe,
    r"package\.json": node_recipe,
    r"go\.mod": _go_recipe,
    r"Cargo\.toml": _rust_recipe,
    r"pom\.xml": _maven_recipe,
    _GRADLE_MANIFEST: _gradle_recipe,
}
