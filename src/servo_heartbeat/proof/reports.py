"""Reads which tests ran, and how they ended, from the reports and logs of one run of the oracle."""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from servo_heartbeat.proof.formats import logs
from servo_heartbeat.proof.formats.cases import (
    Case,
    CaseResult,
    CorruptReport,
    Run,
    merge_by_name,
    number_duplicates,
)
from servo_heartbeat.proof.formats.report_files import parse_hook_report, parse_jest, parse_junit
from servo_heartbeat.system.ansi import strip_ansi
from servo_heartbeat.system.files import read_plain_file
from servo_heartbeat.workspace.changes import is_cache
from servo_heartbeat.workspace.workspace import Workspace

__all__ = ["CaseResult", "Reports", "read_reports", "report_variables", "selection_variables"]

log = logging.getLogger(__name__)

_REPORTS_VARIABLE = "HEARTBEAT_REPORTS"  # names the folder where the oracle may leave test reports
SELECTION_VARIABLE = "HEARTBEAT_ONLY_TESTS"  # one name on each line

_MAX_SELECTION_BYTES = 100_000  # Linux limits a variable to 128 KiB.
_MAX_REPORTS = 20_000  # Maven and Gradle write one for each class.
_MAX_REPORT_BYTES = 64 * 2**20

_NO_CHECK = ""
_CHECK_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_REPORT_NAME = re.compile(r".*\.(xml|log|tests|gotest)|jest\.json", re.DOTALL)
_BUILD_REPORT = re.compile(
    r"(.*/)?(target/(surefire|failsafe)-reports|build/test-results/[^/]+)/TEST-[^/]*\.xml"
)
# The folders that hold reports, by the build's output folder that they are in.
_REPORT_FOLDERS = {"target": ("surefire-reports", "failsafe-reports"), "build": ("test-results",)}

# The parts of a name that change from run to run: memory addresses, and the lines of Rust's doctests.
_UNSTABLE = re.compile(r"0x[0-9a-f]{6,}| \(line \d+\)")


class Reports(Struct, frozen=True):
    """What one run of the oracle reported about its tests."""

    tests: dict[str, CaseResult] = field(default_factory=dict)
    # The keys of `tests` that each check ran.
    by_check: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unreadable: tuple[str, ...] = ()  # the file names of corrupt or oversized reports
    stopped_early: bool = False  # a runner stopped before its last test


class _ReportFile(Struct, frozen=True):
    path: Path
    check: str
    # One run may be seen in files of several kinds. Two files of one kind are two runs.
    kind: str


def report_variables(workspace: Workspace, folder: Path) -> dict[str, str]:
    """Return the variables that make the oracle, and the test runners that it starts, report to `folder`.

    The hooks for Python need none of their own: they are on the workspace's PYTHONPATH.
    """
    imports = workspace.folder.resolve() / "imports"
    preload = json.dumps(str(imports / "heartbeat_reports.cjs"), ensure_ascii=False)
    options = {"NODE_OPTIONS": f"--require {preload}"}
    go_hook = imports / "heartbeat_go.sh"
    if os.access(go_hook, os.X_OK) and not re.search(r"\s", str(go_hook)):  # Go splits its flags at spaces.
        options["GOFLAGS"] = f"-exec={go_hook} -count=1"
    variables = {
        name: f"{value} {workspace.variables.get(name, '')}".rstrip() for name, value in options.items()
    }
    return {_REPORTS_VARIABLE: str(folder), **variables}


def selection_variables(tests: Iterable[str]) -> dict[str, str]:
    """Return the variable that makes a runner run only these tests, if its hook can select them."""
    names = "\n".join(sorted(tests)).replace("\0", "")
    return {SELECTION_VARIABLE: names} if 0 < len(names.encode()) <= _MAX_SELECTION_BYTES else {}


def read_reports(folder: Path, project: Path, *, output: str = "", started: float | None = None) -> Reports:
    """Read the reports of one run of the oracle.

    Check NAME's output is in `NAME.log` and its reports are in `NAME/`. Other reports belong to no check.
    `project` is where the tests ran. It differs from beat to beat, so it is removed from the names.
    `started` is the `time.time()` of the oracle's start: Maven's and Gradle's reports in the project are read
    only if they are newer. The oracle's `output` can show an early stop. It gives no names, because it may be
    cut, and a script may print a runner's output only on failure.
    """
    files = list(_files_in(folder))
    if started is not None:
        files += _build_reports(project, started, _check_start_times(folder))
    if len(files) > _MAX_REPORTS:
        log.warning("Of %d test reports, only the first %d are read.", len(files), _MAX_REPORTS)
    runs: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))  # by check and kind
    unreadable = []
    # Logs come last, because what is read from one depends on the reports that were found.
    for file in sorted(files[:_MAX_REPORTS], key=lambda file: (file.kind == ".log", file.path)):
        found = _reported(runs[file.check], runs[_NO_CHECK]) if file.kind == ".log" else []
        try:
            runs[file.check][file.kind] += _read_file(file.path, project, found)
        except CorruptReport:
            unreadable.append(str(file.path.relative_to(project if file.kind == "build" else folder)))
            why = f"it is corrupt, is not a regular file, or is over {_MAX_REPORT_BYTES // 2**20} MiB"
            log.warning("The test report %r is not read: %s.", unreadable[-1], why)
    tests, by_check = _name_across_checks({check: _combine(kinds, project) for check, kinds in runs.items()})
    stops = (run.stopped_early for kinds in runs.values() for of_kind in kinds.values() for run in of_kind)
    stopped_early = any(stops) or len(files) > _MAX_REPORTS or logs.shows_early_stop(strip_ansi(output))
    return Reports(tests, by_check, tuple(unreadable), stopped_early)


def _files_in(folder: Path) -> Iterator[_ReportFile]:
    """Yield the reports and logs in the folder, and in the folder of each check."""
    for entry in _list_folder(folder):
        is_folder = os.path.isdir(entry) and not entry.is_symlink()  # noqa: PTH112 (never raises)
        if is_folder and _CHECK_NAME.fullmatch(entry.name):
            check, paths = entry.name, _list_folder(entry)
        elif entry.suffix == ".log" and _CHECK_NAME.fullmatch(entry.stem):
            check, paths = entry.stem, [entry]
        else:
            check, paths = _NO_CHECK, [entry]
        yield from (
            _ReportFile(path, check, path.suffix) for path in paths if _REPORT_NAME.fullmatch(path.name)
        )


def _list_folder(folder: Path) -> list[Path]:
    """Return a folder's entries, sorted. The oracle may have removed it, locked it or made it a link."""
    try:
        return [] if folder.is_symlink() else sorted(folder.iterdir())
    except OSError:
        return []


def _check_start_times(folder: Path) -> dict[str, float]:
    """Return when each check's folder was last changed, which for Maven and Gradle is when it was made."""
    times = {}
    for entry in _list_folder(folder):
        with suppress(OSError):
            if _CHECK_NAME.fullmatch(entry.name) and entry.is_dir():
                times[entry.name] = entry.lstat().st_mtime
    return times


def _build_reports(project: Path, started: float, checks: Mapping[str, float]) -> Iterator[_ReportFile]:
    """Yield the reports that Maven and Gradle wrote in the project since `started`."""
    pending = [] if project.is_symlink() else [str(project)]  # Paths would be slow in a large project.
    while pending:
        folder = pending.pop()
        name = "" if folder == str(project) else folder.rpartition("/")[2]
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if _may_hold_build_reports(entry.name, name):
                        pending.append(entry.path)
                elif entry.name.startswith("TEST-") and _BUILD_REPORT.fullmatch(entry.path):
                    metadata = entry.stat(follow_symlinks=False)
                    # The mtime can be set to any time. The ctime also changes with a mere chmod.
                    if (written := min(metadata.st_mtime, metadata.st_ctime)) >= started:
                        earlier = (check for check in checks if checks[check] <= written)
                        check = max(earlier, key=checks.__getitem__, default=_NO_CHECK)
                        yield _ReportFile(Path(entry.path), check, "build")


def _may_hold_build_reports(name: str, parent_name: str) -> bool:
    """Return whether to search a folder. Reports in `src`, or elsewhere in a build, are data for tests."""
    if report_folders := _REPORT_FOLDERS.get(parent_name):
        return name in report_folders
    return name != "src" and not is_cache(name)


def _read_file(path: Path, project: Path, found: list[Run]) -> list[Run]:
    content = read_plain_file(path, _MAX_REPORT_BYTES)
    if content is None:
        raise CorruptReport
    match path.suffix:
        case ".xml":
            return [parse_junit(content, project)]
        case ".json":
            return [parse_jest(content)]
        case ".tests":
            return [parse_hook_report(content)]
        case ".gotest":
            return [logs.parse_go_test(content.decode(errors="replace"))]
    return _read_log(path.name, strip_ansi(content.decode(errors="replace")), found)


def _read_log(name: str, text: str, found: list[Run]) -> list[Run]:
    """Return the runs in a log. `found` has the runs in its check's reports.

    Three file names promise a format. Any other log is recognised by its content.
    """
    ctest = logs.parse_ctest(text)
    reported = {test for run in found for test, _ in run.cases}
    if any(f"{test}::{test}" in reported for test, _ in ctest.cases):  # as CTest's JUnit report names it
        ctest = Run(stopped_early=ctest.stopped_early)
    cargo = logs.parse_cargo_test(text)
    go = logs.parse_go_test(text, is_verbose=name == "go-test.log" and not reported)
    runs = [ctest, cargo, go, Run(stopped_early=logs.shows_early_stop(text))]
    # Other runners print these formats too, under other names, or quote them when a test fails.
    is_unknown = not found and not any(run.cases for run in runs)
    if name == "unittest.log" or (is_unknown and logs.is_verbose_unittest(text)):
        runs.append(logs.parse_unittest(text))
    elif is_unknown or (name == "cargo-test.log" and not cargo.cases):
        runs += [logs.parse_tap(text), logs.parse_cargo_errors(text)]
    return runs


def _reported(*checks: Mapping[str, list[Run]]) -> list[Run]:
    """Return the runs of these checks that come from reports, and not from logs."""
    return [run for kinds in checks for kind, runs in kinds.items() if kind != ".log" for run in runs]


def _combine(kinds: Mapping[str, list[Run]], project: Path) -> dict[str, CaseResult]:
    """Return the tests of one check. A name that several runs have is numbered, unless one repeats another.

    Runs may be parallel, so the numbers follow the results and not the order: passes come first.
    """
    roots = "|".join(re.escape(str(root)) for root in (project.resolve(), project))
    root = re.compile(rf"^(?:{roots})::|(?:{roots})(?:/|(?P<itself>))")
    cases: list[Case] = []
    for runs in kinds.values():
        named = [(_stable_name(name, root), result) for name, result in _without_repeats(runs)]
        cases += number_duplicates(sorted(named, key=lambda case: case[1] is not CaseResult.PASSED))
    return merge_by_name(cases)


def _without_repeats(runs: list[Run]) -> Iterator[Case]:
    """Yield a test once for each context. Otherwise, with `pytest || pytest`, a fix would lose tests."""
    by_context: dict[str | int, list[Case]] = defaultdict(list)
    for index, run in enumerate(runs):
        by_context[run.context or index] += run.cases
    for cases in by_context.values():
        yield from merge_by_name(cases).items()


def _stable_name(name: str, root: re.Pattern[str]) -> str:
    """Return the name without the project's path, and without the parts that change from run to run."""
    return _UNSTABLE.sub("", root.sub(lambda match: "" if match["itself"] is None else ".", name))


def _name_across_checks(
    results: Mapping[str, dict[str, CaseResult]],
) -> tuple[dict[str, CaseResult], dict[str, tuple[str, ...]]]:
    """Return all tests, and the names of each check's.

    Of the checks that share a test, the first in the alphabet keeps the plain name. So that name is there
    whichever of them ran. A report of no known check may be one more view of a check's run.
    """
    tests: dict[str, CaseResult] = {}
    by_check = {}
    for check in sorted(results.keys() - {_NO_CHECK}):
        named = {
            f"{check}::{name}" if name in tests else name: result for name, result in results[check].items()
        }
        tests |= named
        if named:
            by_check[check] = tuple(named)
    return merge_by_name([*tests.items(), *results.get(_NO_CHECK, {}).items()]), by_check
