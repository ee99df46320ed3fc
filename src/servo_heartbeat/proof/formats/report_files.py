"""Parses the files that test runners write: JUnit XML, jest's JSON, and the reports of heartbeat's hooks."""

import json
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import msgspec
from msgspec import Struct

from servo_heartbeat.proof.formats.cases import (
    Case,
    CaseResult,
    CorruptReport,
    Run,
    merge_by_name,
    number_duplicates,
)
from servo_heartbeat.proof.formats.logs import parse_tap
from servo_heartbeat.system.files import read_plain_file

_MAX_SCRIPT_BYTES = 2**20
_MAX_SUITE_DEPTH = 50

_SCRIPT_PATH = re.compile(r"[^\n\0]+\.[cm]?[jt]sx?")
_MOCHA_HOOK = re.compile(r'"(before|after) (all|each)" hook|Uncaught error outside test suite')
_JEST_RESULTS = {"passed": CaseResult.PASSED, "failed": CaseResult.FAILED}


class _JestTest(Struct, rename="camel"):
    full_name: str
    status: str


class _JestFile(Struct, rename="camel"):
    name: str
    status: str
    assertion_results: list[_JestTest]


class _JestRun(Struct, rename="camel"):
    test_results: list[_JestFile]


class _HookLine(Struct):
    """One line of JSON in the report of a hook."""

    context: str = ""  # on the first line
    name: str = ""  # of a test
    result: CaseResult | None = None
    tap: str = ""  # the output of a test that is a whole file
    complete: bool = False  # on the last line, which is missing if the runner crashed


def parse_junit(text: bytes, project: Path) -> Run:
    """Return the tests of a JUnit XML report, allowing for how each runner writes it."""
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise CorruptReport from error
    elements = list(root.iter("testcase"))
    suite_names = (suite.get("name") for suite in root.iter("testsuite"))
    cases: Iterable[Case]
    if root.tag == "testsuites" and not root.attrib and b"<!-- duration_ms " in text:
        cases = _node_cases(root, project)
    elif root.get("name") == "vitest tests":
        cases = _vitest_cases(elements)
    elif root.get("name") == "Mocha Tests":
        cases = _mocha_cases(elements)
    elif root.get("name") == "pytest tests" or "pytest" in suite_names:
        # Its names are unique, but it lists a test again if the teardown fails too.
        cases = merge_by_name((_name_of(case), _result_of(case)) for case in elements).items()
    else:
        cases = map(_plain_case, elements)
    return Run(tuple(number_duplicates(cases)))


def _plain_case(case: Element) -> Case:
    """Return a test. Maven and Gradle report a class that could not be set up as one more test."""
    owner, result = case.get("classname", ""), _result_of(case)
    name = case.get("name")
    is_named_like_class = name == owner and case.get("status") is None  # CTest's tests have a status.
    is_class = is_named_like_class or name in ("", "initializationError", "classMethod")
    if owner and is_class and result is CaseResult.FAILED:
        return owner, CaseResult.UNLOADED
    return _name_of(case), result


def _node_cases(root: Element, project: Path) -> Iterator[Case]:
    """Yield Node's tests. It reports a file as a test if the file fails to load or has no tests."""
    for element in root:
        name = element.get("name", "")
        file = project / name
        if not (_SCRIPT_PATH.fullmatch(name) and element.tag == "testcase" and os.path.isfile(file)):  # noqa: PTH113
            yield from _node_tests(element, ())
        elif _result_of(element) is CaseResult.FAILED:
            yield name, CaseResult.UNLOADED
        elif b"node:test" not in (read_plain_file(file, _MAX_SCRIPT_BYTES) or b""):
            yield name, CaseResult.PASSED  # a script of bare assertions


def _node_tests(element: Element, parents: tuple[str, ...]) -> Iterator[Case]:
    """Yield a suite and its tests. Node reports a suite as a test if it fails before its first subtest."""
    if element.tag in ("testcase", "testsuite") and len(parents) < _MAX_SUITE_DEPTH:
        names = (*parents, element.get("name", ""))
        is_skipped = element.find("skipped") is not None  # A `todo` may fail.
        yield " > ".join(names), CaseResult.SKIPPED if is_skipped else _result_of(element)
        for child in element:
            yield from _node_tests(child, names)


def _vitest_cases(cases: list[Element]) -> Iterator[Case]:
    """Yield Vitest's tests. It reports a file or a suite that fails to run as one more test."""
    names = [_name_of(case) for case in cases]
    sorted_names = sorted(names)
    for name, case in zip(names, cases, strict=True):
        result = _result_of(case)
        is_file = case.get("name") == case.get("classname")
        if result is CaseResult.FAILED and (is_file or _any_starts_with(f"{name} > ", sorted_names)):
            result = CaseResult.UNLOADED
        yield name, result


def _any_starts_with(prefix: str, sorted_names: list[str]) -> bool:
    index = bisect_left(sorted_names, prefix)
    return index < len(sorted_names) and sorted_names[index].startswith(prefix)


def _mocha_cases(cases: list[Element]) -> Iterator[Case]:
    """Yield Mocha's tests. It reports a failed hook as a test, in place of the tests that did not run."""
    for case in cases:
        if not (hook := _MOCHA_HOOK.match(case.get("name", ""))):
            yield _name_of(case), _result_of(case)
        elif hook[1] == "before":
            yield _name_of(case), CaseResult.UNLOADED


def _name_of(case: Element) -> str:
    return "::".join(filter(None, (case.get("classname"), case.get("name"))))


def _result_of(case: Element) -> CaseResult:
    if any(error.get("message") == "collection failure" for error in case.findall("error")):
        return CaseResult.UNLOADED
    outcomes = {child.tag for child in case}
    if outcomes & {"failure", "error"}:
        return CaseResult.FAILED
    return CaseResult.SKIPPED if "skipped" in outcomes else CaseResult.PASSED


def parse_jest(text: bytes) -> Run:
    """Return the tests in the output of `jest --json`."""
    try:
        run = msgspec.json.decode(text.decode(errors="replace"), type=_JestRun)
    except (msgspec.DecodeError, RecursionError) as error:
        raise CorruptReport from error
    cases: list[Case] = []
    for file in run.test_results:
        if file.status == "failed" and not file.assertion_results:
            cases.append((file.name, CaseResult.UNLOADED))
        for test in file.assertion_results:
            result = _JEST_RESULTS.get(test.status, CaseResult.SKIPPED)
            cases.append((f"{file.name}::{test.full_name}", result))
    return Run(tuple(number_duplicates(cases)))


def parse_hook_report(text: bytes) -> Run:
    """Return the tests that a hook from workspace/inside/imports reported from inside a runner."""
    whole_lines = text.split(b"\n")[:-1]  # A crash may cut the last line.
    try:
        # Unlike msgspec, json accepts half of a surrogate pair, which a test's name may hold.
        lines = msgspec.convert([json.loads(line) for line in whole_lines], list[_HookLine])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise CorruptReport from error
    cases: list[Case] = []
    stopped_early = not (lines and lines[-1].complete)
    for line in lines:
        if line.result:
            subtests = parse_tap(line.tap, only_subtests=True)
            cases.append((line.name, line.result))
            cases += ((f"{line.name}::{name}", result) for name, result in subtests.cases)
            stopped_early |= subtests.stopped_early
    encodable = ((name.encode(errors="replace").decode(), result) for name, result in cases)
    return Run(tuple(number_duplicates(encodable)), stopped_early, lines[0].context if lines else "")
