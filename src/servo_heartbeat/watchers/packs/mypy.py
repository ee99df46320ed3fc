"""Mypy, the type checker for Python. Its text output is read, because only recent versions print JSON."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from servo_heartbeat.watchers.pack import Hit, Pack, Scan, Severity
from servo_heartbeat.watchers.shell import Printed, Shell, batches

_MYPY = (
    *("mypy", "--cache-dir=/dev/null", "--no-pretty", "--no-color-output", "--no-error-summary"),
    *("--show-error-codes", "--hide-error-context", "--show-column-numbers", "--soft-error-limit=-1"),
)
_EXIT_STOPPED_EARLY = 2
_MESSAGE = re.compile(
    r"^(?P<path>.+?):(?P<line>\d+)(?::\d+)*: (?P<kind>error|note): (?P<text>.*?)(?:  \[(?P<code>[\w-]+)\])?$",
    re.MULTILINE,
)
_LIKELY_BUGS = ("name-defined", "attr-defined", "call-arg", "used-before-def", "unused-coroutine")


def _scan(shell: Shell, files: Sequence[str]) -> Scan:
    if not files:
        return Scan()
    printed = _run(shell, files)
    hits: list[Hit] = []
    for message in _MESSAGE.finditer(printed.stdout):
        path, line = shell.relative(message["path"]), int(message["line"])
        if message["kind"] == "error":
            rule = message["code"] or "misc"
            severity = Severity.MEDIUM if rule in _LIKELY_BUGS else Severity.LOW
            hits.append(Hit(rule=rule, message=message["text"], path=path, line=line, severity=severity))
        elif hits and (hits[-1].path, hits[-1].line) == (path, line):
            hits[-1] = replace(hits[-1], hint=f"{hits[-1].hint or ''} {message['text']}")
    if printed.code and not hits:
        raise printed.failure(f"exited {printed.code} and reported no error in a file")
    return Scan(hits, set(_without_stubbed_modules(files)))


def _without_stubbed_modules(files: Sequence[str]) -> list[str]:
    """Return the files that mypy reads. It skips a module that has a stub beside it."""
    stubbed = {path.removesuffix("i") for path in files if path.endswith(".pyi")}
    return [path for path in files if path not in stubbed]


def _run(shell: Shell, files: Sequence[str]) -> Printed:
    """Check what mypy's settings name, or else the project. If its modules clash, check the watched files."""
    printed = shell.run(_MYPY, fine=(0, 1, _EXIT_STOPPED_EARLY))
    if "Missing target" in printed.stderr:
        printed = shell.run([*_MYPY, "."], fine=(0, 1, _EXIT_STOPPED_EARLY))
        paths, *more = batches(_without_stubbed_modules(files))
        if printed.code == _EXIT_STOPPED_EARLY and not more:
            printed = shell.run([*_MYPY, *paths], fine=(0, 1, _EXIT_STOPPED_EARLY))
    if printed.code == _EXIT_STOPPED_EARLY:
        cause = printed.stdout.strip().partition("\n")[0]
        raise printed.failure(
            f"stopped early; fix this, or narrow its `files` or the watcher's `paths`: {cause}"
        )
    return printed


PACK = Pack(
    program="mypy",
    domain="types",
    guidance=(
        "Fix the code, or correct the annotation that is wrong. Do not remove an annotation, and do not "
        "use `Any`, `cast`, `# type: ignore` or `@no_type_check` to make the error go away."
    ),
    units=("*.py", "*.pyi"),
    settings=("mypy.ini", ".mypy.ini", "pyproject.toml", "setup.cfg", "*requirements*.txt", "*.lock"),
    scan=_scan,
    file_by_file=False,
)
