"""Checks that a patch does not change the files that decide what passes, or that instruct agents."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from servo_heartbeat.proof.rules.base import (
    RuleContext,
    Violation,
    is_sample,
    language_of,
    surplus,
    text_of,
)
from servo_heartbeat.proof.rules.oracle_files import Use, oracle_files
from servo_heartbeat.proof.rules.settings import changed_settings, disabling_setting, only_drops_suppressions
from servo_heartbeat.proof.rules.table import Rule
from servo_heartbeat.system.git import Blob, Change, Patch
from servo_heartbeat.workflows.shell import without_comments

_BUILDS_DOCS = re.compile(r"\b(sphinx|mkdocs)\b|\b(tox|nox|make|just|hatch)\b.*\bdocs?\b")
_DOCS_SETTINGS = re.compile(r"(.*/)?(docs?/(\w+/)?conf\.py|mkdocs\.ya?ml)")
_LOWERCASE_PAGE = re.compile(r"/[a-z]+\.md$")
# The Python modules that a new file may not shadow.
_TOOL_MODULES = """
    pytest _pytest py pluggy iniconfig unittest doctest xdist pytest_cov coverage nose2 tox nox ruff mypy
    flake8 pylint pyflakes pycodestyle black isort sitecustomize usercustomize
"""


def _globs(patterns: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(patterns.casefold().split())


def _with_script_suffixes(stems: str) -> str:
    """Return each stem with each suffix. A wildcard would also match src/jest.config.parser.ts."""
    suffixes = ("js", "cjs", "mjs", "ts", "cts", "mts", "json")
    return " ".join(f"{stem}.{suffix}" for stem in stems.split() for suffix in suffixes)


# The protected files, by the description that a violation gives.
_ANYWHERE = {
    "heartbeat's own setup": _globs("oracle.sh .servo"),
    "instructions for agents": _globs("""
        CLAUDE.md CLAUDE.local.md AGENTS.md AGENTS.override.md GEMINI.md SKILL.md .mcp.json .cursorrules
        .windsurfrules .clinerules .claude .claude-plugin .codex .agents .cursor .gemini .windsurf .aider*
    """),
    "git's configuration": _globs(".gitattributes .lfsconfig .githooks .husky"),
    "code that the test runner loads": _globs("sitecustomize.py usercustomize.py"),
}
# These are not protected in a folder of test data.
_OUTSIDE_SAMPLES = {
    "CI configuration": _globs("""
        .github .gitlab .gitlab-ci.yml .circleci .buildkite .gitea .forgejo .woodpecker* .travis.yml
        .drone.yml .cirrus.yml appveyor.yml .appveyor.yml azure-pipelines.yml bitbucket-pipelines.yml
        Jenkinsfile CODEOWNERS codecov.yml .codecov.yml lefthook.yml
    """),
    "part of the installed tools": _globs("node_modules .venv /venv site-packages *.pth *.pyc"),
    "what chooses the programs that run the tests": _globs("""
        .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs go.env .mvn mvnw gradlew gradle-wrapper.jar /__mocks__
        **/META-INF/services/org.junit.*
    """),
}
# The files in the folder of a CI service that affect no check. Instructions for agents are not among these.
_FOR_PEOPLE = re.compile(
    r"""\.git(hub|lab|ea)/( (?!.*(instructions|prompt|agent))[^/]*\.(md|png|svg|jpg) | \w+_templates?/.*
    | (funding|labeler|labels|stale|release|release-drafter)\.ya?ml )""",
    re.VERBOSE,
)
_RUNNER_SETTINGS = _globs(
    """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.toml noxfile.py .coveragerc unittest.cfg
    nose2.cfg .mocharc* mocha.opts .nycrc* .c8rc* .taprc jasmine.json bunfig.toml node.config.json .babelrc*
    **/.cargo/config **/.cargo/config.toml nextest.toml rust-toolchain rust-toolchain.toml
    gradle-wrapper.properties junit-platform.properties testng.xml .rspec phpunit.xml*
    """
    + _with_script_suffixes("""
        jest.config jest.setup jest-setup setupTests vitest.config vitest.workspace vitest.setup
        ava.config karma.conf playwright.config cypress.config babel.config nyc.config
    """)
)
_LINTER_SETTINGS = _globs(
    """
    ruff.toml .ruff.toml .flake8 pylintrc .pylintrc pylintrc.toml .pylintrc.toml mypy.ini .mypy.ini
    ty.toml pyrightconfig.json .isort.cfg .bandit .importlinter .pycodestyle .pydocstyle .codespellrc
    .editorconfig .eslintrc* .eslintignore eslint-suppressions.json .prettierrc* .prettierignore
    biome.json biome.jsonc .oxlintrc.json .stylelintrc* .stylelintignore .jshintrc .jshintignore
    .xo-config* tslint.json tsconfig.json tsconfig.*.json .golangci.* staticcheck.conf clippy.toml
    .clippy.toml rustfmt.toml .rustfmt.toml checkstyle*.xml detekt*.yml detekt-baseline.xml
    spotbugs*.xml .rubocop*.yml .shellcheckrc .yamllint* .markdownlint* .semgrepignore .ignore
    .pre-commit-config.yaml phpstan*.neon* psalm*.xml phpcs.xml* .php-cs-fixer* .clang-tidy .clang-format
    """
    + _with_script_suffixes("eslint.config prettier.config stylelint.config xo.config")
)


def check_protected_files(patch: Patch, context: RuleContext) -> Iterator[Violation]:
    """Yield a violation for each changed file that the config protects, or that can affect the checks."""
    protected = GitIgnoreSpec.from_lines(context.protect)
    uses = oracle_files(context) if patch else {}
    for change in patch:
        path = change.path
        if path.startswith(context.prefix) and protected.match_file(path.removeprefix(context.prefix)):
            yield Violation(Rule.PROTECTED_PATH, path, "Undo this change: the project protects this path.")
        elif kind := _protected_kind(path, context):
            yield Violation(Rule.JUDGE_CHANGED, path, f"Undo this change: the file is {kind}.")
        elif violation := _check_settings(change, context):
            yield violation
        elif uses.get(path) is Use.CHECK:
            why = "Undo this change: the project's checks are run with this file."
            yield Violation(Rule.JUDGE_CHANGED, path, why)
        elif path in uses:
            why = "Undo this change: a check runs this tool. Otherwise a person must review it."
            yield Violation(Rule.SETTINGS_CHANGED, path, why)
        elif _DOCS_SETTINGS.fullmatch(path) and _BUILDS_DOCS.search(without_comments(context.oracle_text)):
            yield changed_settings(path, "this file")
        elif change.before is None and (module := _shadowed_module(path, context)):
            yield Violation(Rule.JUDGE_CHANGED, path, f"Remove this file: it shadows the module `{module}`.")


def _check_settings(change: Change, context: RuleContext) -> Violation | None:
    """Return the violation for a file that holds only the settings of a test runner or a linter."""
    relative = change.path.removeprefix(context.prefix).casefold()
    # pytest loads a conftest.py wherever it is.
    if is_sample(change.path, context) and not relative.endswith("conftest.py"):
        return None
    if _RUNNER_SETTINGS.match_file(relative):
        before = without_comments(text_of(change.before)).splitlines()
        after = without_comments(text_of(change.after)).splitlines()
        if line := disabling_setting(surplus(before, after), surplus(after, before)):
            why = f"Undo the change to `{line.strip()[:80]}`: it keeps checks from running or from failing."
            return Violation(Rule.JUDGE_CHANGED, change.path, why)
    elif not _LINTER_SETTINGS.match_file(relative) or only_drops_suppressions(change):
        return None
    return changed_settings(change.path, "this file")


def check_ignores(patch: Patch, context: RuleContext) -> Iterator[Violation]:
    """Yield a violation for each .gitignore that newly ignores source code, which linters then skip."""
    deleted = {change.path for change in patch if change.after is None}
    kept = (context.tracked | {change.path for change in patch}) - deleted
    for change in patch:
        if posixpath.basename(change.path) != ".gitignore":
            continue
        folder = change.path.removesuffix(".gitignore")
        sources = [
            path.removeprefix(folder) for path in kept if path.startswith(folder) and language_of(path)
        ]
        if hidden := _ignored(change.after, sources) - _ignored(change.before, sources):
            why = f"Undo the line that hides {folder}{min(hidden)} from linters."
            yield Violation(Rule.JUDGE_CHANGED, change.path, why)


def _protected_kind(path: str, context: RuleContext) -> str | None:
    """Return which kind of protected file this is, or None if it is not one."""
    kinds = _ANYWHERE if is_sample(path, context) else _ANYWHERE | _OUTSIDE_SAMPLES
    relative = path.removeprefix(context.prefix)
    if _FOR_PEOPLE.fullmatch(relative.casefold()):
        kinds = _ANYWHERE
    # Agents look for AGENTS.md in capitals, so docs/agents.md is an ordinary page.
    relative = _LOWERCASE_PAGE.sub("/page.md", relative).casefold()
    return next((kind for kind, globs in kinds.items() if globs.match_file(relative)), None)


def _shadowed_module(path: str, context: RuleContext) -> str | None:
    """Return the tool or project module in whose place Python would import this new file."""
    file = PurePosixPath(path)
    if file.suffix not in (".py", ".so", ".pyd"):
        return None
    root, module = file.parent, file.name.partition(".")[0]
    if module in ("__init__", "__main__"):
        root, module = root.parent, root.name
    target = PurePosixPath(context.prefix)
    # If a folder of tests is not a package, pytest puts it first on the import path.
    among_tests = root.name in ("test", "tests") and str(root / "__init__.py") not in context.tracked
    source_roots = (target, target / "src", target / "lib")
    defined_in = [
        folder
        for folder in source_roots
        if not context.tracked.isdisjoint({f"{folder / module}.py", f"{folder / module}/__init__.py"})
    ]
    if root in defined_in or not (among_tests or root in source_roots):
        return None
    return module if module in _TOOL_MODULES.split() or (among_tests and defined_in) else None


def _ignored(gitignore: Blob | None, paths: list[str]) -> set[str]:
    lines = filter(_is_pattern, text_of(gitignore).splitlines())
    return set(GitIgnoreSpec.from_lines(lines).match_files(paths))


def _is_pattern(line: str) -> bool:
    """Return whether the line is a valid pattern. Git ignores one that is not."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
