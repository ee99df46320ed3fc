"""Makes pytest and unittest report their tests to $HEARTBEAT_REPORTS, however they are started.

Pytest finds this plugin through the dist-info folder beside it, and sitecustomize.py starts the part for
unittest. It runs in the project's Python, from 3.8 on. proof/formats/report_files.py reads the report.

With $HEARTBEAT_ONLY_TESTS, they run only the tests that it names. A run that has none of those is unchanged.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False  # Importing typing would slow the start of every Python program.
if TYPE_CHECKING:
    from typing import Any

_VARIABLE = "HEARTBEAT_REPORTS"
_SELECTION = "HEARTBEAT_ONLY_TESTS"
_INTERRUPTED, _INTERNAL_ERROR = 2, 3  # exit codes of pytest


class _Report:
    """The report of one run. It hides the variable meanwhile, so a runner that a test starts has none."""

    def __init__(self, runner: str) -> None:
        from json import JSONEncoder

        # Tests may replace these functions.
        self._encode, self._write, self._getpid = JSONEncoder().encode, os.write, os.getpid
        self._pid = os.getpid()
        self._folder = os.environ[_VARIABLE]
        path = f"{self._folder}/{runner}-{time.time_ns()}-{self._pid}.tests"
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        del os.environ[_VARIABLE]
        self.add(context=f"{os.getcwd()} {sys.prefix}")

    def add(self, **line: object) -> None:
        if self._getpid() == self._pid:  # A test may fork.
            try:  # noqa: SIM105
                self._write(self._file, f"{self._encode(line)}\n".encode())
            except OSError:
                pass  # The report has no last line then, so the run counts as stopped.

    def close(self, is_complete: bool) -> None:
        self.add(complete=is_complete)
        os.environ[_VARIABLE] = self._folder


def _is_wanted() -> bool:
    return os.access(os.environ.get(_VARIABLE, ""), os.W_OK)


def _selected(tests: list[Any], name_of: Any) -> list[Any]:
    """Return the tests that the selection names, or whose module it names. Without any, return all."""
    wanted = set()
    for line in filter(None, os.environ.get(_SELECTION, "").split("\n")):
        # Heartbeat adds a number or the check's name to a name that several tests have.
        name = line.rpartition(" #")[0] if line.rpartition(" #")[2].isdigit() else line
        wanted |= {line, name, name.partition("::")[2]}
    modules = tuple(name + separator for name in wanted for separator in ("::", ".") if name)
    named = ((test, name_of(test)) for test in (tests if wanted else ()))
    return [test for test, name in named if name in wanted or name.startswith(modules)] or tests


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    prefix = getattr(config.option, "junitprefix", None)
    items[:] = _selected(items, lambda item: _pytest_name(item.nodeid, prefix))


def _pytest_name(nodeid: str, prefix: str | None) -> str:
    """Return the name that pytest's JUnit report gives a test."""
    address, bracket, parameters = nodeid.partition("[")
    file, *names = address.split("::")
    module = (file[: -len(".py")] if file.endswith(".py") else file).replace("/", ".")
    *owners, test = module, *names
    owner = ".".join(filter(None, (prefix, *owners)))
    return "::".join(filter(None, (owner, test + bracket + parameters)))


def pytest_configure(config: Any) -> None:
    if _is_wanted():
        config.pluginmanager.register(_PytestRecorder(config))


class _PytestRecorder:
    """Records pytest's tests under the names that its JUnit report gives them."""

    def __init__(self, config: Any) -> None:
        self._prefix = getattr(config.option, "junitprefix", None)
        self._report = _Report("pytest")
        self._running: dict[str, str] = {}
        self._finished = 0
        self._is_complete = True

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._add(report.nodeid, "unloaded" if report.failed else "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._running[report.nodeid] = "failed"
        elif self._running.get(report.nodeid) != "failed" and (
            report.skipped or (report.passed and report.when == "call")
        ):
            self._running[report.nodeid] = report.outcome

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid in self._running:
            self._finished += 1
            self._add(nodeid, self._running.pop(nodeid))

    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        for nodeid in list(self._running):  # Their xdist worker crashed.
            self.pytest_runtest_logfinish(nodeid)
        is_cut_short = session.testsfailed and self._finished < max(session.testscollected, 1)
        self._is_complete = not is_cut_short and exitstatus not in (_INTERRUPTED, _INTERNAL_ERROR)

    def pytest_unconfigure(self) -> None:
        self._report.close(self._is_complete)

    def _add(self, nodeid: str, result: str) -> None:
        self._report.add(name=_pytest_name(nodeid, self._prefix), result=result)


def watch_for_unittest() -> None:
    if _VARIABLE in os.environ or _SELECTION in os.environ:
        sys.meta_path.insert(0, _UnittestFinder())


class _UnittestFinder:
    """Changes unittest's runner when it is imported. Most programs never import it."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "unittest.runner":
            return None
        from importlib.machinery import PathFinder

        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        spec: Any = PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                del spec.loader.exec_module
                execute(module)
                _record_runs(module.TextTestRunner)

            spec.loader.exec_module = exec_module
        return spec


def _record_runs(runner_class: Any) -> None:
    run = runner_class.run

    def recorded_run(self: Any, test: Any) -> Any:
        if _SELECTION in os.environ:
            test = _selected_suite(test)
        if not _is_wanted():
            return run(self, test)
        total = test.countTestCases() if hasattr(test, "countTestCases") else 0
        recorder = _UnittestRecorder()
        make_result = self._makeResult
        self._makeResult = lambda: recorder.watch(make_result())
        is_complete = False
        try:
            result = run(self, test)
            recorder.record(None)
            is_complete = not (result.shouldStop and result.testsRun < total)
            return result
        finally:
            del self._makeResult
            recorder.report.close(is_complete)

    runner_class.run = recorded_run


def _selected_suite(suite: Any) -> Any:
    from unittest import TestSuite

    def cases_in(test: Any) -> list[Any]:
        return [case for inner in test for case in cases_in(inner)] if isinstance(test, TestSuite) else [test]

    cases = cases_in(suite)
    selected = _selected(cases, _unittest_name)
    if len(selected) == len(cases):
        return suite
    # A module that was not imported may hold more of the tests, so its failure must show.
    return TestSuite([case for case in cases if _is_unloaded(case) and case not in selected] + selected)


def _is_unloaded(test: Any) -> bool:
    """Return whether the test stands for a module that was not imported."""
    return type(test).__module__ == "unittest.loader"


def _unittest_name(test: Any) -> str:
    method: str = getattr(test, "_testMethodName", "")
    if _is_unloaded(test) or not hasattr(test, "id"):
        return method
    owner, found, rest = test.id().rpartition(f".{method}")
    return f"{owner}::{method}{rest}" if found else str(rest)


class _UnittestRecorder:
    """Records unittest's tests under the names that its verbose output gives them."""

    def __init__(self) -> None:
        self.report = _Report("unittest")
        self._result: Any = None
        self._counts: dict[str, int] = {}

    def watch(self, result: Any) -> Any:
        self._result = result
        stop_test = result.stopTest

        def recorded_stop_test(test: Any) -> None:
            stop_test(test)
            self.record(test)

        result.stopTest = recorded_stop_test
        return result

    def record(self, test: Any) -> None:
        """Record the test that has just ended, if any, and the classes and modules that failed before it."""
        skipped = self._new_in("skipped") + self._new_in("expectedFailures")
        result = "skipped" if any(item is test for item in skipped) else "passed"
        for item in self._new_in("errors") + self._new_in("failures") + self._new_in("unexpectedSuccesses"):
            if type(item).__name__ != "_ErrorHolder":
                result = "failed"
            elif item.id().startswith("setUp"):  # "setUpClass (module.Class)"
                self.report.add(name=item.id().partition("(")[2].rstrip(")"), result="unloaded")
        if test is None:
            return
        if not _is_unloaded(test):
            self.report.add(name=_unittest_name(test), result=result)
        elif result == "failed":
            self.report.add(name=_unittest_name(test), result="unloaded")

    def _new_in(self, attribute: str) -> list[Any]:
        """Return the tests that were added to one of the result's lists since the last call."""
        items = getattr(self._result, attribute, [])
        new = items[self._counts.get(attribute, 0) :]
        self._counts[attribute] = len(items)
        return [item[0] if isinstance(item, tuple) else item for item in new]
