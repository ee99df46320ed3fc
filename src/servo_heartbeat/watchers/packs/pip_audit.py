"""pip-audit: known vulnerabilities in what requirements files and pyproject.toml resolve to."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from servo_heartbeat.watchers.pack import DAILY, Hit, Pack, Scan, Severity, scan_each
from servo_heartbeat.watchers.shell import Shell

_AUDIT = ("pip-audit", "--format=json", "--progress-spinner=off")
_PYPROJECT = "pyproject.toml"
_PROJECT = re.compile(r"^\[project\]", re.MULTILINE)


class _Vulnerability(Struct):
    id: str
    fix_versions: list[str]


class _Dependency(Struct):
    name: str
    version: str | None = None
    vulns: tuple[_Vulnerability, ...] = ()
    skip_reason: str | None = None


class _Report(Struct):
    dependencies: list[_Dependency]


def _scan(shell: Shell, files: Sequence[str]) -> Scan:
    def audit(path: str) -> list[Hit]:
        subject = ["."] if path == _PYPROJECT else ["--requirement", f"./{path}"]
        report, text = shell.run([*_AUDIT, *subject]).parsed(_Report), shell.read(path)
        return [hit for it in report.dependencies for hit in _hits(it, path, _line_of(it.name, text))]

    return scan_each([it for it in files if it != _PYPROJECT or _PROJECT.search(shell.read(it))], audit)


def _hits(dependency: _Dependency, path: str, line: int | None) -> Iterator[Hit]:
    name = dependency.name
    if dependency.skip_reason:  # As good as suppressed: a patch must not put a dependency out of its sight.
        yield Hit(rule="not-audited", message=f"`{name}` is not audited", path=path, suppressed=True)
    for advisory in {it.id: it for it in dependency.vulns}.values():
        fixes = " or ".join(advisory.fix_versions)
        yield Hit(
            rule=advisory.id,
            message=f"`{name}` has a known vulnerability",
            path=path,
            line=line,
            severity=Severity.HIGH,  # It reports none.
            hint=f"Upgrade {name} from {dependency.version} to {fixes}." if fixes else None,
            url=f"https://osv.dev/vulnerability/{advisory.id}",
            awaits_release=not fixes,
        )


def _line_of(name: str, text: str) -> int | None:
    """None for a dependency of a dependency."""
    spelled = "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", name)))
    found = re.search(rf"""(^|["']){spelled}(?![\w.-])""", text, re.IGNORECASE | re.MULTILINE)
    return text.count("\n", 0, found.start()) + 1 if found else None


PACK = Pack(
    program="pip-audit",
    domain="dependencies",
    guidance=(
        "Raise the dependency to the lowest version that mends it, and adapt the code if that needs it. "
        "Leave the other dependencies as they are."
    ),
    units=("*requirements*.txt", "**/requirements/*.txt", f"/{_PYPROJECT}"),
    settings=("*requirements*.txt", "**/requirements/*.txt", "*constraints*.txt"),  # They include each other.
    scan=_scan,
    interval=DAILY,
)
