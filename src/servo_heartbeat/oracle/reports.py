"""Reads which tests ran, and how they ended, from the reports that the oracle left."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from servo_heartbeat.records.verdicts import CaseResult
from servo_heartbeat.system.files import read_plain_file

_MAX_REPORTS = 2000
_MAX_REPORT_BYTES = 64 * 2**20
_UNSTEADY = re.compile(r"0x[0-9a-f]{6,}| \(line \d+\)")  # addresses, and the lines of Rust's doctests
_WORST_FIRST = (CaseResult.UNLOADED, CaseResult.FAILED, CaseResult.PASSED, CaseResult.SKIPPED)


def read_reports(folder: Path) -> dict[str, CaseResult]:
    results: dict[str, CaseResult] = {}
    for file in [] if folder.is_symlink() else sorted(folder.glob("*.xml"))[:_MAX_REPORTS]:
        for raw_name, result in _junit(read_plain_file(file, _MAX_REPORT_BYTES) or b""):
            name = _UNSTEADY.sub("", raw_name)
            results[name] = min(result, results.get(name, result), key=_WORST_FIRST.index)
    return results


def _junit(content: bytes) -> Iterator[tuple[str, CaseResult]]:
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError):
        return  # The runner died while it wrote. Its tests count as not run.
    for case in root.iter("testcase"):
        yield "::".join(filter(None, (case.get("classname"), case.get("name")))), _result_of(case)


def _result_of(case: ElementTree.Element) -> CaseResult:
    if any(error.get("message") == "collection failure" for error in case.iter("error")):
        return CaseResult.UNLOADED
    outcomes = {child.tag for child in case}
    if outcomes & {"failure", "error"}:
        return CaseResult.FAILED
    return CaseResult.SKIPPED if "skipped" in outcomes else CaseResult.PASSED
