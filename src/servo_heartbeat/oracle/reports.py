"""Reads which tests ran, and how they ended, from the reports that the oracle left."""

import re
from collections.abc import Iterable
from pathlib import Path

from servo_heartbeat.oracle import native
from servo_heartbeat.oracle.cases import Case
from servo_heartbeat.oracle.junit import junit
from servo_heartbeat.records.verdicts import CaseResult
from servo_heartbeat.system.files import read_plain_file

_MAX_REPORTS = 2000
_MAX_REPORT_BYTES = 64 * 2**20
_NATIVE = {
    "unittest.log": native.unittest,
    "go-test.log": native.go_test,
    "cargo-test.log": native.cargo_test,
    "jest.json": native.jest,
}
_UNSTEADY = re.compile(r"0x[0-9a-f]{6,}| \(line \d+\)")  # addresses, and the lines of Rust's doctests
_WORST_FIRST = (CaseResult.UNLOADED, CaseResult.FAILED, CaseResult.PASSED, CaseResult.SKIPPED)


def read_reports(folder: Path, project: Path) -> dict[str, CaseResult]:
    """`project` is where the tests ran. It differs from beat to beat, so no name keeps it."""
    results: dict[str, CaseResult] = {}
    for file in [] if folder.is_symlink() else sorted(folder.glob("*"))[:_MAX_REPORTS]:
        for raw_name, result in _cases_in(file, project):
            name = _UNSTEADY.sub("", raw_name.replace(f"{project}/", "").replace(str(project), "."))
            results[name] = min(result, results.get(name, result), key=_WORST_FIRST.index)
    return results


def _cases_in(file: Path, project: Path) -> Iterable[Case]:
    if file.suffix == ".xml":
        return junit(_content_of(file), project)
    if read := _NATIVE.get(file.name):
        return read(_content_of(file).decode(errors="replace"))
    return ()


def _content_of(file: Path) -> bytes:
    return read_plain_file(file, _MAX_REPORT_BYTES) or b""
