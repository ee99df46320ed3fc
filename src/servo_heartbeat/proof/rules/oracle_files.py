"""Finds the scripts, task files and settings that oracle.sh uses, directly or through other scripts.

The script is read as plain words, so a command counts wherever it stands: after `check NAME` or a variable,
in a here-document or a function, or in the argument of `bash -c`.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from servo_heartbeat.proof.rules.base import RuleContext, is_test_path, language_of
from servo_heartbeat.proof.script_order import package_script, tox_commands
from servo_heartbeat.workflows.shell import make_recipes, without_comments

_MAX_SCRIPTS_FOLLOWED = 100

_CHECK_NAME = re.compile(r"""^(\s*check\s+)("[^"\n]*"|'[^'\n]*'|\S+)""", re.MULTILINE)
_ASSIGNMENT = re.compile(
    r"""\b(\w+)=(?:"([\w ./-]{1,200})"|'([\w ./-]{1,200})'|([\w./-]{1,200})(?![^\s;]))"""
)
_SPACED_VALUE = re.compile(r"""(?<![\w-])\w+=("[^"\n(`]* [^"\n(`]*"|'[^'\n]* [^'\n]*')""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^{}]*))?\})")
_UNKNOWN_FOLDER = re.compile(r"(\$\([^()]*\)|\$\{[^}]*\}|\$\w+)/")
_COMMAND_SEPARATOR = re.compile(r"[\n;&|()`{}]")
_KEYWORD = re.compile(r"if|then|else|elif|do|!|time|env|exec|check|_|\w+=.*")
# What follows one of these words is read, and not run.
_READS_FILES = re.compile(
    r"""shellcheck|shfmt|checkbashisms|chmod|echo|printf|grep|cat|cp|git|ruff|mypy|pyright|flake8|pyflakes
    |pylint|black|isort|bandit|codespell|py_compile|compileall|eslint|prettier|tsc|rubocop""",
    re.VERBOSE,
)
_SYNTAX_CHECK = re.compile(r"\b(ba|z|da)?sh -n\b|\bnode (--check|-c)\b")
_INTERPRETER = re.compile(
    r"(ba|z|da)?sh|source|\.|python[\d.]*|\$PYTHON|node|tsx|ts-node|ruby|perl|php|run|exec"
)
_CONFIG_FLAG = re.compile(r"-c|--(config|config-file|rcfile|project|require|import|setup)")
_CHECK_SCRIPT_NAME = re.compile(
    r"(^|[/_.-])(run_?)?(tests?|checks?|lint|ci|verify|validate|oracle|judge|score|grade|smoke|all"
    r"|format|fmt|style|docs?)([/_.-]|$)"
)
_TOOL_FOLDERS = ("scripts/", "script/", "tools/", "ci/", "hack/")
_RUNS_CHECKS = re.compile(
    r"""\b(pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|ruff|mypy|flake8|eslint)\b
    | \b(go|cargo|npm|pnpm|yarn|node|make|dotnet|mvn|gradlew?)\ (run\ |--)?test\b""",
    re.VERBOSE,
)
_MANIFESTS = ("pyproject.toml", "setup.cfg", "tox.ini", "package.json")  # `check_manifests` covers these
_TASK_FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile",),
    "invoke": ("tasks.py",),
}
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all")


class Use(Enum):
    """What a file is to the oracle."""

    CHECK = auto()  # It runs or configures checks.
    TOOL = auto()  # It is one of the project's tools, such as a generator, and may check something too.


def oracle_files(context: RuleContext) -> dict[str, Use]:
    """Return the files that the oracle uses, by path. Tests and the program under test are not among them."""
    found: dict[str, Use] = {}
    scripts = [(context.oracle_text, context.prefix)]
    for index, (script, start) in enumerate(scripts):  # The list grows as scripts are followed.
        folders = {context.prefix, start}
        for words in _commands(script):
            pairs = list(zip(["", *words], words, strict=False))
            folders |= {posixpath.join(start, word) for flag, word in pairs if flag in ("cd", "-C", "pushd")}
            for folder in sorted(folders):
                named = dict(_named_files(pairs, folder, context, is_oracle=index == 0))
                tasks = dict.fromkeys(_task_files(pairs, folder, context), Use.CHECK)
                found |= {
                    path: use for path, use in (named | tasks).items() if found.get(path) is not Use.CHECK
                }
                shell_scripts = (context.read(path) for path in named if not language_of(path))
                for text in (*shell_scripts, *_tasks_run(words, folder, context)):
                    if text and (text, folder) not in scripts and len(scripts) <= _MAX_SCRIPTS_FOLLOWED:
                        scripts.append((text, folder))
    return found


def _commands(script: str) -> Iterator[list[str]]:
    """Yield the words of each command from its program on, without quotes and with known variables put in."""
    script = _CHECK_NAME.sub(r"\1_", without_comments(script.replace("\\\n", " ")))
    values = {name: "".join(value) for name, *value in _ASSIGNMENT.findall(script)}
    script = _VARIABLE.sub(lambda found: values.get(found[1] or found[2], found[3] or found[0]), script)
    script = _UNKNOWN_FOLDER.sub("./", re.sub("[\"']", "", _SPACED_VALUE.sub("_=_", script)))
    for command in _COMMAND_SEPARATOR.split(script):
        words = command.split()
        while words and _KEYWORD.fullmatch(words[0]):
            del words[0]
        if words and not _SYNTAX_CHECK.search(command):
            yield " ".join(words).replace("=", " ").split()


def _named_files(
    pairs: Sequence[tuple[str, str]], folder: str, context: RuleContext, *, is_oracle: bool
) -> Iterator[tuple[str, Use]]:
    """Yield the scripts that a command runs, and the settings that it names.

    `pairs` are the command's words, each with the word before it.
    """
    is_only_read = has_interpreter = False
    for flag, word in pairs:
        module = word.replace(".", "/")
        names = (f"{module}.py", f"{module}/__main__.py") if flag == "-m" else (word,)
        for path in (_within(folder, name) for name in names):
            if path not in context.tracked or path.endswith(_MANIFESTS):
                continue
            is_run = not flag or has_interpreter or word.startswith("./") or word.endswith(".sh")
            if _CONFIG_FLAG.fullmatch(flag) or (is_oracle and flag in ("source", ".")):
                yield path, Use.CHECK
            elif is_run and not is_only_read and (use := _use_of_script(path, context)):
                yield path, use
        is_only_read |= bool(_READS_FILES.fullmatch(posixpath.basename(word)))
        if _INTERPRETER.fullmatch(posixpath.basename(word)):
            has_interpreter = True
        elif not (flag.startswith("-") or word.startswith("-")):  # An option or its value may come between.
            has_interpreter = False


def _use_of_script(path: str, context: RuleContext) -> Use | None:
    """Return what a script that the oracle runs is to it, or None for a test or the program under test."""
    relative = path.removeprefix(context.prefix)
    is_tool, has_check_name = relative.startswith(_TOOL_FOLDERS), bool(_CHECK_SCRIPT_NAME.search(relative))
    if not language_of(path):
        runs_checks = has_check_name or is_tool or _RUNS_CHECKS.search(without_comments(context.read(path)))
        return Use.CHECK if runs_checks else None
    if is_test_path(path, context):
        return Use.CHECK if posixpath.basename(path).startswith("run") else None
    if has_check_name and (is_tool or "/" not in relative):
        return Use.CHECK
    return Use.TOOL if is_tool else None


def _task_files(pairs: Sequence[tuple[str, str]], folder: str, context: RuleContext) -> Iterator[str]:
    """Yield the files of the command's task runner, even absent ones: a new GNUmakefile would come first."""
    for _, word in pairs:
        if _READS_FILES.fullmatch(word):
            return
        yield from (_within(folder, name) for name in _TASK_FILES.get(word, ()))
        if word == "make":
            yield from (path for path in context.tracked if path.endswith(".mk"))
            yield from (_within(folder, name) for flag, name in pairs if flag == "-f")


def _tasks_run(words: list[str], folder: str, context: RuleContext) -> Iterator[str | None]:
    """Yield the shell code of the package scripts, make rules and tox commands that a command runs."""
    if any(word in _PACKAGE_MANAGERS for word in words):
        manifest = context.read(_within(folder, "package.json"))
        yield from (package_script(manifest, word) for word in words)
    if "make" in words:
        yield make_recipes(context.read(_within(folder, "Makefile")), words)
    if "tox" in words:
        yield tox_commands(context.read(_within(folder, "tox.ini")))


def _within(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))
