"""Reads a project's files, and defines the recipe from which `init` writes its oracle."""

import configparser
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from servo_heartbeat.system.files import decode, read_plain_file
from servo_heartbeat.system.git import Git, split_nul
from servo_heartbeat.system.process import ToolError

_MAX_FILE_BYTES = 2**20
_IGNORED_FOLDERS = frozenset({".git", ".servo", ".tox", ".nox", ".venv", "venv", "node_modules", "vendor"})
_TASK_FILES = (
    r"(GNUm|[Mm])akefile|[Jj]ustfile|tox\.(ini|toml)|noxfile\.py|\.pre-commit-config\.yaml|\.circleci/config\.yml"
    r"|\.(gitlab-ci|travis)\.yml|\.github/workflows/(?!heartbeat)[^/]+|scripts/(lint|check)[^/]*"
)


class Check(Struct, frozen=True):
    """One check in the generated oracle.sh."""

    name: str
    command: str
    needs: str  # a command that succeeds if the tool is installed, or empty
    follow_up: tuple[str, ...] = ()  # shell lines that run after the command
    is_test: bool = False
    source: str = ""  # the job of CI that it is taken from


class Recipe(Struct, frozen=True):
    """What one or more toolchains add to the oracle and to `setup`."""

    checks: tuple[Check, ...] = ()
    preamble: tuple[str, ...] = ()  # blocks of shell code that come before the checks
    setup: tuple[str, ...] = ()  # the lines of `setup` in the config
    comments: tuple[str, ...] = ()  # blocks that come after the checks

    @property
    def has_tests(self) -> bool:
        return any(check.is_test for check in self.checks)


class ProjectFiles:
    """Read-only access to a project's files. A missing or malformed file reads as empty."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def _paths(self) -> frozenset[str]:
        """Return the files that git does not ignore or, outside a repository, all files."""
        try:
            git = Git(self._root)
            listed = set(split_nul(git.run("ls-files", "-z", "-co", "--exclude-standard")))
            listed.difference_update(split_nul(git.run("ls-files", "-z", "--deleted")))
        except ToolError:
            listed = set()
        return frozenset(
            path for path in listed or self._walk() if _IGNORED_FOLDERS.isdisjoint(path.split("/"))
        )

    def find(self, pattern: str) -> list[str]:
        """Return the paths that fully match a regular expression, sorted."""
        return sorted(filter(re.compile(pattern).fullmatch, self._paths))

    def has(self, *paths: str) -> bool:
        """Return whether any of the paths exists."""
        return not self._paths.isdisjoint(paths)

    def text(self, path: str) -> str:
        return decode(read_plain_file(Path(os.path.realpath(self._root / path)), _MAX_FILE_BYTES) or b"")

    def without(self, folders: Iterable[str]) -> "ProjectFiles":
        """Return the project without the files in these folders."""
        rest, prefixes = ProjectFiles(self._root), tuple(f"{folder}/" for folder in folders)
        rest._paths = frozenset(path for path in self._paths if not path.startswith(prefixes))
        return rest

    def within(self, folder: str) -> "ProjectFiles":
        return ProjectFiles(self._root / folder)

    @property
    def has_task_files(self) -> bool:
        return bool(self.find(_TASK_FILES))

    def runs(self, command: str) -> bool:
        """Return whether the project's task files or workflows mention the command."""
        mention = re.compile(rf"(?<![\w.\[]){re.escape(command)}(?!\w)")  # not `.mypy_cache` or `[flake8]`
        return any(mention.search(self.text(path)) for path in self.find(_TASK_FILES))

    def paths_given_to(self, command: str) -> list[str]:
        """Return the paths that the project's task files pass to the command, if any.

        A project that lints only some folders does not expect the others to pass.
        """
        call = re.compile(rf"(?<![\w./-]){command}((?: +\w[\w./-]*)+) *$", re.MULTILINE)
        for task_file in self.find(_TASK_FILES):
            for arguments in call.findall(self.text(task_file)):
                paths: list[str] = arguments.split()
                if all(self.find(re.escape(path.rstrip("/")) + "(/.*)?") for path in paths):
                    return paths
        return []

    def table(self, path: str, *keys: str) -> dict[str, Any] | None:
        """Return the table or section at `keys` in a TOML, JSON or INI file, or None."""
        found: Any = None
        with suppress(ValueError, RecursionError):
            found = _parse(path, self.text(path))
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else None

    def _walk(self) -> Iterator[str]:
        for folder, children, names in os.walk(self._root):
            children[:] = set(children) - _IGNORED_FOLDERS
            yield from (Path(folder, name).relative_to(self._root).as_posix() for name in names)


def template(name: str) -> str:
    """Return the text of one of the files that `init` fills in."""
    return (Path(__file__).with_name("templates") / name).read_text()


def combine(recipes: Sequence[Recipe]) -> Recipe:
    """Return one recipe that does each thing of the given ones once."""
    checks: dict[str, Check] = {}
    for check in (check for recipe in recipes for check in recipe.checks):
        checks.setdefault(check.command, check)
    return Recipe(
        tuple(checks.values()),
        tuple(dict.fromkeys(paragraph for recipe in recipes for paragraph in recipe.preamble)),
        tuple(dict.fromkeys(command for recipe in recipes for command in recipe.setup)),
    )


def stop_if_log_has(pattern: str) -> str:
    """Return a shell line that stops the oracle if the log matches, which means that no tests ran."""
    return f"log_has '{pattern}' && stop \"no tests were found\""


def stop_unless_log_has(pattern: str) -> str:
    """Return a shell line that stops the oracle if the check passed with no sign that a test ran."""
    return f"log_has '{pattern}' || ((status)) || stop \"no tests were found\""


def ini_sections(text: str) -> dict[str, Any]:
    """Return the settings of an INI text by section, or nothing if it is malformed."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    return {name: dict(parser[name]) for name in parser.sections()}


def _parse(path: str, text: str) -> object:
    if path.endswith(".toml"):
        return tomllib.loads(text)
    return json.loads(text) if path.endswith(".json") else ini_sections(text)
