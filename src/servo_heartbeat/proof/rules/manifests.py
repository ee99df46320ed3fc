"""Checks a manifest's settings for tests and linters, and warns of changed dependencies.

Each manifest is read into a set of `dotted.key=value` strings, and those that match the manifest's pattern
must be the same before and after the patch.
"""

import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator
from xml.etree import ElementTree

from msgspec import Struct

from servo_heartbeat.proof.rules.base import RuleContext, Violation, is_sample, text_of
from servo_heartbeat.proof.rules.lines import common_length
from servo_heartbeat.proof.rules.settings import changed_settings, disabling_setting
from servo_heartbeat.proof.rules.table import Rule, WarningCode
from servo_heartbeat.report import PatchWarning
from servo_heartbeat.system.git import Change, Patch
from servo_heartbeat.workspace.workspace import is_manifest

_Settings = frozenset[str]
_Reader = Callable[[str], _Settings]

_PARSE_ERRORS = (ValueError, configparser.Error, ElementTree.ParseError, RecursionError)
# A comment, a string, or any one character.
_BUILD_SCRIPT_TOKEN = re.compile(r"""//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[\s\S]""")
_PUNCTUATION = re.compile(r"""[\s"',\[\]{}]""")

_PYTHON_TOOLS = r"""(pytest|coverage|tox|nox|nosetests|ruff|mypy|pyright|basedpyright|ty|pylint|flake8
    |pycodestyle|pydocstyle|pep8|black|isort|bandit|codespell|importlinter|poe|taskipy)"""
_NODE_TOOLS = (
    r"(jest|vitest|mocha|ava|tap|tape|jasmine|chai|expect|c8|nyc|eslint|prettier|xo|standard|typescript)"
)
# The start of an npm version that installs something other than the registry's package of that name.
_NOT_FROM_REGISTRY = r"(file:|link:|portal:|npm:|git|https?:|\.|/)"
# A Python requirement such as `pytest @ file:fake`.
_TOOL_FROM_URL = rf".*\b{_PYTHON_TOOLS}\s*@"

_LINTER_KEY = re.compile(
    r"(?i)ruff|mypy|pyright|\bty\b|lint|flake8|codestyle|docstyle|pep8|black|isort|bandit|codespell|prettier"
    r"|\bxo\b|standard|checkstyle|detekt|spotless|spotbugs|\bpmd\b"
)

_MAX_DEPENDENCIES_SHOWN = 5
_LOCK_FILE = re.compile(r"(\.lock|-(lock|shrinkwrap)\.(json|ya?ml)|(^|/)go\.sum)$")
_DEPENDENCY = re.compile(
    r"""^[^=]*([dD]ependenc|requires?\b(?!-python)|\.deps=|overrides|resolutions|properties\.[\w.-]*version=)
    | ^=((require|replace)\ )?[\w.-]+\.\w+/\S+\ (v\d|=>) | ^=.*(_requires?\b|["'][\w.-]+\ ?[<>=~]=)""",
    re.VERBOSE,
)
_DEPENDENCY_KEY = re.compile(r"^[^=]*([dD]ependenc(ies|y)|requires?)\b")


class _Manifest(Struct, frozen=True):
    """How to read one kind of manifest."""

    read: _Reader
    protected: str  # a verbose pattern for the start of each setting of the tests or a linter


def check_manifests(patch: Patch, context: RuleContext) -> Iterator[Violation]:
    """Yield a violation for each manifest whose protected settings changed, or cannot be compared."""
    for change in patch:
        manifest = _manifest_named(posixpath.basename(change.path))
        if manifest and not is_sample(change.path, context):
            yield from _compare(change, manifest)


def warn_of_dependencies(patch: Patch, context: RuleContext) -> Iterator[PatchWarning]:
    """Yield a warning for each manifest whose dependencies change, or for a lock file that changes alone."""
    changes = [change for change in patch if is_manifest(change.path) and not is_sample(change.path, context)]
    warnings = {change.path: text for change in changes if (text := _describe_dependencies(change))}
    declared = {path: text for path, text in warnings.items() if not is_lock_file(path)}
    if not declared and any(not is_lock_file(change.path) for change in changes):
        return  # A release changes the project's own version in the manifest and in the lock file.
    for path, text in (declared or warnings).items():
        yield PatchWarning(WarningCode.DEPENDENCY_CHANGED, path, text)


def is_lock_file(path: str) -> bool:
    return bool(_LOCK_FILE.search(path))


def read_settings(name: str, text: str) -> _Settings | None:
    """Return every setting of the file with this name as `dotted.key=value`, or None if it does not parse."""
    if manifest := _manifest_named(name):
        return _parse(text, manifest.read)
    return _parse(text, _read_ini if name.endswith(".ini") else _read_lines)


def _parse(text: str, read: _Reader) -> _Settings | None:
    try:
        return read(text) if text.strip() else frozenset()
    except _PARSE_ERRORS:
        return None


def _manifest_named(name: str) -> _Manifest | None:
    return _REQUIREMENTS if re.fullmatch(r".*requirements.*\.txt", name) else _MANIFESTS.get(name)


def _describe_dependencies(change: Change) -> str | None:
    """Return which dependencies the change adds and removes, or None if it changes none."""
    name = posixpath.basename(change.path)
    if is_lock_file(name):
        return "The locked versions change."
    old, new = _dependencies(name, text_of(change.before)), _dependencies(name, text_of(change.after))
    parts = [
        f"{label}: {', '.join(f'`{item[:80]}`' for item in sorted(items)[:_MAX_DEPENDENCIES_SHOWN])}."
        for label, items in (("Now", new - old), ("Before", old - new))
        if items
    ]
    return " ".join(["The dependencies change.", *parts]) if parts else None


def _dependencies(name: str, text: str) -> set[str]:
    """Return the entries of the manifest with this name that declare a dependency."""
    is_list = name.endswith((".txt", ".in")) or name in ("Gemfile", "Pipfile")
    entries = {
        _DEPENDENCY_KEY.sub("", setting.partition(" #")[0]).strip("=. ")
        for setting in read_settings(name, text) or ()
        if (is_list or _DEPENDENCY.search(setting)) and not setting.startswith("=#")
    }
    return entries - {""}


def _compare(change: Change, manifest: _Manifest) -> Iterator[Violation]:
    before, after = text_of(change.before), text_of(change.after)
    old = _protected_settings(before, manifest)
    new = _protected_settings(after, manifest)
    if new is None:
        why = "Fix this manifest's syntax: it does not parse, so its settings cannot be read."
        yield Violation(Rule.UNREADABLE, change.path, why)
    elif old is None:
        if not _is_only_syntax_fix(before, after, manifest):
            why = "Fix only this manifest's syntax: it did not parse, so its settings cannot be compared."
            yield Violation(Rule.UNREADABLE, change.path, why)
    elif old != new:
        removed = [setting for setting in sorted(old - new) if not _is_lint(setting)]
        added = [setting for setting in sorted(new - old) if not _is_lint(setting)]
        culprit = disabling_setting(removed, added)
        key, _, value = (culprit or min(old ^ new)).partition("=")
        name = f"`{(key or value)[:80]}`"
        if culprit:
            why = f"Undo the change to {name}: it keeps checks from running or from failing."
            yield Violation(Rule.JUDGE_CHANGED, change.path, why)
        else:
            yield changed_settings(change.path, name)


def _is_lint(setting: str) -> bool:
    """Return whether the setting is a linter's own, and does not say which program is installed or run."""
    key = setting.partition("=")[0]
    return bool(_LINTER_KEY.search(key)) and not re.search("scripts|sources|tox|testenv|ependencies", key)


def _protected_settings(text: str, manifest: _Manifest) -> _Settings | None:
    """Return the settings that may not change, or None if the text does not parse."""
    settings = _parse(text, manifest.read)
    if settings is None:
        return None
    return frozenset(setting for setting in settings if re.match(manifest.protected, setting, re.VERBOSE))


def _is_only_syntax_fix(broken: str, fixed: str, manifest: _Manifest) -> bool:
    """Return whether only punctuation differs, or only one range of lines that has no protected setting."""
    if _PUNCTUATION.sub("", broken) == _PUNCTUATION.sub("", fixed):
        return True
    old, new = broken.splitlines(), fixed.splitlines()
    start = common_length(old, new)
    end = common_length(old[start:][::-1], new[start:][::-1])
    dropped = old[start : len(old) - end]
    head, tail = new[:start], new[len(new) - end :]
    expected = _protected_settings(fixed, manifest)
    if _protected_settings("\n".join(head + tail), manifest) != expected:
        return False
    # Put each dropped line back on its own. It must break the file, or leave the protected settings alone.
    restored = ("\n".join([*head, line, *tail]) for line in dropped)
    return all(_protected_settings(text, manifest) in (None, expected) for text in restored)


def _read_toml(text: str) -> _Settings:
    return frozenset(_flatten(tomllib.loads(text), ()))


def _read_json(text: str) -> _Settings:
    return frozenset(_flatten(json.loads(text), ()))


def _flatten(value: object, keys: tuple[str, ...]) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _flatten(inner, (*keys, key))
    elif isinstance(value, list) and value:
        for inner in value:
            # A table in a list is identified by its name, as with Cargo's [[test]].
            name = (str(inner["name"]),) if isinstance(inner, dict) and "name" in inner else ()
            yield from _flatten(inner, (*keys, *name))
    else:
        yield f"{'.'.join(keys)}={value}"


def _read_ini(text: str) -> _Settings:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return frozenset(
        f"{section}.{key}={' '.join(value.split())}"
        for section in parser
        for key, value in parser[section].items()
    )


def _read_xml(text: str) -> _Settings:
    return frozenset(_flatten_xml(ElementTree.fromstring(text), ()))


def _flatten_xml(element: ElementTree.Element, keys: tuple[str, ...]) -> Iterator[str]:
    tag = element.tag.rpartition("}")[2]
    keys = (*keys, element.findtext("{*}artifactId", tag) if tag == "plugin" else tag)
    if len(element) == 0:
        yield f"{'.'.join(keys)}={(element.text or '').strip()}"
    for child in element:
        yield from _flatten_xml(child, keys)


def _read_lines(text: str) -> _Settings:
    """Read a file that has no structure. Each line is a value with an empty key."""
    return frozenset(f"={line.strip()}" for line in text.splitlines())


def _read_build_script(text: str) -> _Settings:
    """Read each statement as a value. Its key is made of the headers of the blocks around it."""
    blocks: list[str] = []
    settings = set()
    statement = ""
    for token in _BUILD_SCRIPT_TOKEN.findall(text + "\n"):
        if token not in ("{", "}", ";", "\n"):
            statement += "" if token.startswith(("//", "/*")) else token
            continue
        code, statement = " ".join(statement.replace("'", '"').split()).rstrip(","), ""
        if token == "{":
            blocks.append(code)
        elif code:
            settings.add(f"{'.'.join(blocks)}={code}")
        if token == "}":
            del blocks[-1:]
    return frozenset(settings)


_INI = _Manifest(_read_ini, rf"(tool:)?{_PYTHON_TOOLS}\b | aliases\.test | .*\.pytest11= | {_TOOL_FROM_URL}")
_GRADLE = _Manifest(
    _read_build_script,
    r"""(?!(.*\.)?(dependencies|repositories|plugins)[.=])
    .*(\b(test|check|\w+Test|Test|testing|testOptions|checkstyle|detekt|ktlint|spotless|pmd|spotbugs|lint
    |jacoco\w*)\b
    |ignoreFailures|excludedTaskNames|Werror|allWarningsAsErrors)""",
)
_REQUIREMENTS = _Manifest(_read_lines, rf"{_TOOL_FROM_URL} | =(-e\s+)?\.\S*/{_PYTHON_TOOLS}/?$")
_MANIFESTS = {
    "pyproject.toml": _Manifest(
        _read_toml,
        rf"""tool\.{_PYTHON_TOOLS}\b | tool\.(pdm|rye|hatch\.envs\.[^.]+)\.scripts | tool\.pixi\.tasks
        | [^=]*\.pytest11\. | [^=]*\.{_PYTHON_TOOLS}\.(path|git|url|workspace)= | {_TOOL_FROM_URL}""",
    ),
    "setup.cfg": _INI,
    "tox.ini": _Manifest(_read_ini, rf"(?![^=]*\.(deps|extras|description)=) | {_TOOL_FROM_URL}"),
    "entry_points.txt": _Manifest(_read_ini, r"pytest11\."),
    "setup.py": _Manifest(_read_lines, r".*(pytest11|test_suite)"),
    "package.json": _Manifest(
        _read_json,
        rf"""(scripts|eslintConfig|eslintIgnore|babel|{_NODE_TOOLS})[.=] | workspaces=!
        | [^=]*\.{_NODE_TOOLS}={_NOT_FROM_REGISTRY} | bin\.({_NODE_TOOLS}|node|tsc)=""",
    ),
    "composer.json": _Manifest(_read_json, r"scripts[.=]"),
    "Cargo.toml": _Manifest(
        _read_toml,
        r"""(workspace\.)?lints\. | profile\.[^=]*(debug-assertions|overflow-checks|panic)= | profile\.test\.
        | package\.autotests= | (lib|bin|example|test)\.[^=]*\b(test|doctest|harness)=
        | test\.[^=]*(path|required-features)=
        | workspace\.(default-members|exclude)=""",
    ),
    "pom.xml": _Manifest(
        _read_xml,
        r"""(?![^=]*\.(version|dependencies\..*)=)[^=]*(surefire|failsafe|checkstyle|spotbugs|pmd|spotless
        |jacoco|(properties|compiler-plugin)\.[^=]*[sS]kip|testFailureIgnore|maven\.test|test(Source|Output)Directory|testExcludes|testIncludes
        |properties\.(test|groups|excludedGroups|argLine)=)""",
    ),
    "go.mod": _Manifest(_read_lines, r".*(testify|gomega|ginkgo|go-cmp|gotest\.tools).*=>"),
    "build.gradle": _GRADLE,
    "build.gradle.kts": _GRADLE,
    "settings.gradle": _GRADLE,
    "settings.gradle.kts": _GRADLE,
    **{
        f"vite.config.{suffix}": _Manifest(_read_build_script, r"(.*\W)?test\s*:")
        for suffix in ("js", "mjs", "cjs", "ts", "mts", "cts")
    },
}
