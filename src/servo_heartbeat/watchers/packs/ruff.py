"""Ruff, the Python linter."""

from collections.abc import Sequence

from msgspec import Struct

from servo_heartbeat.watchers.pack import Hit, Pack, Scan, Severity
from servo_heartbeat.watchers.shell import Shell, batches

_CHECK = ("ruff", "check", "--no-cache", "--no-fix-only", "--no-unsafe-fixes")
_UNREADABLE = (None, "invalid-syntax", "E902", "E999")
_LIKELY_BUGS = ("F5", "F6", "F7", "F82", "PLE")


class _Place(Struct, gc=False):
    row: int
    column: int


class _Fix(Struct, gc=False):
    applicability: str
    message: str | None = None


class _Diagnostic(Struct, gc=False):
    code: str | None
    message: str
    filename: str
    location: _Place | None = None
    end_location: _Place | None = None
    cell: int | None = None
    fix: _Fix | None = None
    url: str | None = None


def _scan(shell: Shell, files: Sequence[str]) -> Scan:
    # Ruff checks any file that it is handed, so it is first asked which it would choose.
    chosen = shell.run([*_CHECK, "--show-files", "."], fine=(0,)).stdout.split("\n")
    scan = Scan(scanned=set(map(shell.relative, chosen)).intersection(files))
    for batch in batches(sorted(scan.scanned)):
        printed = shell.run([*_CHECK, "--no-fix", "--force-exclude", "--output-format=json", *batch])
        for diagnostic in printed.parsed(list[_Diagnostic]):
            path = shell.relative(diagnostic.filename)
            if diagnostic.code in _UNREADABLE:
                scan.failures.setdefault(path, diagnostic.message)
            else:
                scan.hits.append(_hit(diagnostic, path))
    return scan


def _hit(diagnostic: _Diagnostic, path: str) -> Hit:
    rule, fix, place = diagnostic.code or "", diagnostic.fix, diagnostic.location
    is_security = rule[:1] == "S" and rule[1:].isdigit()
    return Hit(
        rule=rule,
        message=diagnostic.message,
        path=path,
        line=place.row if place and diagnostic.cell is None else None,  # A notebook's rows are its cell's.
        is_of_file=diagnostic.end_location == _Place(1, 1),
        severity=Severity.MEDIUM if is_security or rule.startswith(_LIKELY_BUGS) else Severity.LOW,
        hint=fix.message if fix else None,
        url=diagnostic.url,
        fixable=fix is not None and fix.applicability == "safe",
    )


def _fix(rule: str, files: Sequence[str]) -> Sequence[str]:
    # Not --select: with other rules off, every noqa comment for them would look unused.
    return (*_CHECK, "--fix", f"--fixable={rule}", "--force-exclude", "--exit-zero", "--quiet", *files)


PACK = Pack(
    program="ruff",
    domain="lint",
    guidance=(
        "Make the smallest change that satisfies the rule and keeps behaviour. `ruff rule CODE` explains it. "
        "An import that looks unused may be a re-export, or be there for its side effect."
    ),
    units=("*.py", "*.pyi", "*.pyw", "*.ipynb", "pyproject.toml"),
    settings=("*.toml", ".gitignore", ".ignore", "*requirements*.txt", "*.lock"),
    scan=_scan,
    fix=_fix,
    assertion_rules=("S101",),
)
