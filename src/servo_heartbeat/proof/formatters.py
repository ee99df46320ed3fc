"""Turns the checks of formatters and pre-commit into commands that fix what those report.

The project's own commands are run, with their folders, options and wrappers. Only the options that make a
formatter check are changed: in the commands and, while they run, in the task files that they call.
"""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from servo_heartbeat.workflows.shell import without_comments

_MAX_FILES = 50  # that are looked for, for one set of commands
_MAX_FILE_BYTES = 100_000  # A file's text is passed as one argument of a command.


class _Formatter(Struct, frozen=True):
    """Regular expressions for a program and for its options that only check, and what replaces those."""

    program: str
    checking: str
    writing: str = ""


_FORMATTERS = (
    _Formatter(r"ruff(@\S+)? format|black|isort|mdformat|pyink", "--check(-only)?|--diff"),
    _Formatter(r"isort", "-c"),
    _Formatter(r"(cargo( \+\S+)?|deno|taplo|zig) fmt|rustfmt|stylua|mix format", "--check(-formatted)?"),
    _Formatter(r"(terraform|tofu) fmt", "--?check"),
    _Formatter(r"dotnet format", "--verify-no-changes"),
    _Formatter(r"(prettier|oxfmt)(@\S+)?", "--check|-c|--list-different|-l", " --write"),
    _Formatter(r"gofmt|gofumpt|goimports|shfmt", "-l|-d", " -w"),
    _Formatter(r"yapf|autopep8", "--diff|-d", " --in-place"),
    _Formatter(r"clang-format(-\d+)?", "--dry-run|-n", " -i"),
    _Formatter(r"biome", "(check|ci)(?! --write)", " check --write"),
    _Formatter(r"biome", "format(?! --write)", " format --write"),
    _Formatter(r"dprint", "check", " fmt"),
    _Formatter(r"mvnw?", "spotless:check", " spotless:apply"),
    _Formatter(r"gradlew?", "spotlessCheck", " spotlessApply"),
)
_REST_OF_COMMAND = r"(?![\w.-])(?:\\\n|[^\n;&|])*"
# These checks write their fixes already, and fail if that changed anything.
_WRITES_ITS_FIXES = re.compile(
    r"""\b(pre[-_]commit|prek)["', ]+run\b
    | \bgit\ (--no-pager\ )?(diff\b.*--(exit-code|quiet)|status\ --porcelain)""",
    re.VERBOSE,
)
_TASK_FILES = {
    r"npm|pnpm|yarn|bun|run-[sp]": ("package.json",),
    r"make": ("Makefile",),
    r"just": ("justfile", "Justfile"),
    r"tox": ("tox.ini", "tox.toml", "pyproject.toml"),
    r"nox": ("noxfile.py",),
    r"hatch|pdm|poe": ("pyproject.toml",),
}
_SHELL_SCRIPT = re.compile(r"[\w./-]+\.(?:sh|bash)\b|(?<![\w.])(?:\./|scripts?/)[\w./-]+")
_FOLDER = re.compile(r"(?:\bcd| -C) +([\w./-]+)")

_WRITE_FILE = 'git add --force -- "$1" && printf %s "$2" > "$1"'
_UNDO = "git checkout --quiet --"

# Formats each changed file with the first formatter that leaves its old text as it is. So only a formatter
# that the file already follows is used, and it touches only the change. Exits 1 if some file has none.
FORMAT_CHANGED_FILES = (
    "bash",
    "-c",
    r"""
format() {
  case $1:$file in
    black:*.py | black:*.pyi) grep -qsw black pyproject.toml .pre-commit-config.yaml &&
      black --quiet --stdin-filename "./$file" - ;;
    ruff:*.py | ruff:*.pyi) ruff format --no-cache --force-exclude --stdin-filename "./$file" ;;
    gofmt:*.go) gofmt ;;
    prettier:*) prettier --stdin-filepath "./$file" ;;
    biome:*) biome format --stdin-file-path "./$file" ;;
    *) false ;;
  esac 2>/dev/null
}
old=$(mktemp) new=$(mktemp) status=0
while IFS= read -r -d '' file; do
  git show "HEAD:./$file" >"$old"
  for tool in black ruff gofmt prettier biome; do
    format $tool <"$old" | cmp -s - "$old" && format $tool <"./$file" >"$new" && cat "$new" >"./$file" &&
      continue 2
  done
  status=1
done < <(git diff -z --name-only --relative --diff-filter=M HEAD)
exit $status""",
)
# After `formatter_commands`, which stage what was changed before them: undoes their changes to other files.
UNDO_OTHER_FILES = (
    "bash",
    "-c",
    "git diff -z --name-only --relative | grep -zvxFf <(git -c core.quotePath=false diff --cached "
    f"--name-only --relative) | xargs -0r {_UNDO}",
)


class Script(Struct, frozen=True):
    """A script for `bash -e` that runs in the project's folder."""

    text: str
    is_check: bool = True  # If not, it installs, and its changes to tracked files are no part of a fix.


def writing_form(text: str) -> str:
    """Return a script or a task file in which each formatter writes its changes."""
    for formatter in _FORMATTERS:
        text = _with_writing_options(text, formatter)
    return text


def formatter_commands(scripts: Sequence[Script], read: Callable[[str], str]) -> list[tuple[str, ...]]:
    """Return commands that run the scripts in their writing form, or none if they run no formatter.

    `read` returns the text of a file by its path in the project, or an empty string.
    """
    checks = "\n".join(script.text for script in scripts if script.is_check)
    files = _called_files(checks, read)
    code = without_comments("\n".join([checks, *files.values()]))
    if writing_form(code) == code and not _WRITES_ITS_FIXES.search(code):
        return []
    changed = {path: new for path, text in files.items() if (new := writing_form(text)) != text}
    first_check = next(index for index, script in enumerate(scripts) if script.is_check)
    return [
        _bash("git add --update", *map(_call, scripts[:first_check]), f"{_UNDO} :/"),
        *(("sh", "-c", _WRITE_FILE, "sh", path, text) for path, text in changed.items()),
        _bash(
            *map(_call, scripts[first_check:]),
            *(f"{_UNDO} {shlex.quote(path)}" for path in changed),
            "git clean --force --quiet -d :/",  # A formatter adds no file, but its wrapper may.
        ),
    ]


def _with_writing_options(text: str, formatter: _Formatter) -> str:
    call = re.compile(rf"(?<![\w.-])(?:{formatter.program}){_REST_OF_COMMAND}")
    option = re.compile(rf"[ \t](?:{formatter.checking})(?![\w=:-])")
    return call.sub(lambda found: option.sub(formatter.writing, found[0]), text)


def _called_files(script: str, read: Callable[[str], str]) -> dict[str, str]:
    """Return the text of the task files and shell scripts that a script may call, at any depth."""
    texts: dict[str, str] = {}
    pending = [script]
    while pending:
        for path in _paths_named_in(without_comments(pending.pop())):
            if path not in texts and len(texts) < _MAX_FILES:
                text = read(path)
                is_usable = len(text.encode(errors="replace")) <= _MAX_FILE_BYTES and "\0" not in text
                is_task = path.endswith((".sh", ".bash")) or text.startswith("#!") or _is_task_file(path)
                texts[path] = text if is_usable and is_task else ""
                pending.append(texts[path])
    return {path: text for path, text in texts.items() if text}


def _paths_named_in(code: str) -> Iterator[str]:
    names = _SHELL_SCRIPT.findall(code)
    for runner, files in _TASK_FILES.items():
        if re.search(rf"(?<![\w./-])({runner})(?![\w./-])", code):
            names += files
    for folder in dict.fromkeys([".", *_FOLDER.findall(code)]):
        paths = (posixpath.normpath(posixpath.join(folder, name)) for name in names)
        yield from (path for path in paths if not path.startswith("/"))


def _is_task_file(path: str) -> bool:
    return any(posixpath.basename(path) in files for files in _TASK_FILES.values())


def _call(script: Script) -> str:
    return shlex.join(["bash", "-e", "-c", writing_form(script.text) if script.is_check else script.text])


def _bash(*lines: str) -> tuple[str, ...]:
    return ("bash", "-c", "\n".join(lines))
