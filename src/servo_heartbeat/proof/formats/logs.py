"""Parses what test runners print: unittest, Go, Cargo, CTest and TAP."""

import re
from collections.abc import Iterator

from servo_heartbeat.proof.formats.cases import Case, CaseResult, Run, merge_by_name, number_duplicates

_UNITTEST_START = re.compile(r"(test\w{0,300}) \(([\w.]+)\)(?:\n.*?)?? \.\.\. ")
_UNITTEST_FAILURE = re.compile(r"^={70}\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \(([\w.]+)\)", re.MULTILINE)
_UNITTEST_END = re.compile(r"^Ran \d+ tests? in ", re.MULTILINE)

_GO_EVENT = re.compile(
    r"(?:=== (?P<run>RUN) +|--- (?P<result>PASS|FAIL|SKIP): )(?P<test>\S+)"
    r"|^(?P<verdict>ok  |FAIL)\t(?P<package>\S+)(?P<unbuilt> \[(?:build|setup) failed\])?",
    re.MULTILINE,
)
_GO_RESULTS = {"PASS": CaseResult.PASSED, "SKIP": CaseResult.SKIPPED, "FAIL": CaseResult.FAILED}
_GO_STOP = re.compile(r"^(panic: |fatal error: |heartbeat: failfast$)", re.MULTILINE)

_CARGO_SUITE = re.compile(
    r"^ +(?:Running (?:unittests )?(?P<file>[^`\s]+) \(.*/(?P<crate>[^/\n]+)-\w+\)$"
    r"|Doc-tests (?P<documented>\S+)$"
    r"|Running `[^`\n]*?/deps/(?P<binary>\w+)-[0-9a-f]{16}['` ])",  # with --verbose
    re.MULTILINE,
)
_CARGO_TEST = re.compile(
    r"test (?:([\w:#]+)(?: - should panic)?|(\S+ - .{0,300}?) ?\(line \d+\)[\w -]*) \.\.\. (\w*)"
)
_CARGO_UNCOMPILED = re.compile(r"^error: could not compile `([^`\n]+)`", re.MULTILINE)
_CARGO_RESULTS = {"ok": CaseResult.PASSED, "ignored": CaseResult.SKIPPED, "FAILED": CaseResult.FAILED}

_CTEST_TEST = re.compile(
    r"^ *(\d{1,9})/(\d{1,9}) Test +#\d+: (.{1,500}?) \.*(?:\*\*\*| {3})(\w[\w ()]*?)(?::.*| +[\d.]+ sec)$",
    re.MULTILINE,
)
_CTEST_RESULTS = {
    "Passed": CaseResult.PASSED,
    "Skipped": CaseResult.SKIPPED,
    "Not Run (Disabled)": CaseResult.SKIPPED,
}

_TAP_START = re.compile(r"^(TAP version \d+|1\.\.\d+)\b", re.MULTILINE)
_TAP_PLAN = re.compile(r"^1\.\.(\d{1,9})\b", re.MULTILINE)
_TAP_BAIL = re.compile(r"^ *Bail out!", re.MULTILINE)
_TAP_POINT = re.compile(r"( *)(not )?ok\b(?: +(\d+))?(?: +-)?(?: +(.*))?")
_TAP_SUBTEST = re.compile(r"( *)# Subtest(?:: (.*))?")
_TAP_DIRECTIVE = re.compile(r"(?:^|\s)# *(skip|todo|time=)", re.IGNORECASE)
_MAX_TAP_DEPTH = 50

# Cargo and Maven leave out the remaining targets or modules after a failure, unless told otherwise.
_CARGO_FAILURE = re.compile(r"^error: test failed, to rerun", re.MULTILINE)
_CARGO_WENT_ON = re.compile(r"^error: \d+ targets? failed", re.MULTILINE)
_MAVEN_STOP = re.compile(
    r"^\[INFO\] .{1,200} SKIPPED$|^\[ERROR\] .{0,300}The forked VM terminated", re.MULTILINE
)


def shows_early_stop(text: str) -> bool:
    """Return whether a build tool says that it left tests out."""
    return bool(_MAVEN_STOP.search(text) or (_CARGO_FAILURE.search(text) and not _CARGO_WENT_ON.search(text)))


def parse_unittest(text: str) -> Run:
    """Return the tests in the output of `python -m unittest -v`."""
    results = merge_by_name(_unittest_cases(text))
    return Run(tuple(results.items()), stopped_early=bool(results) and not _UNITTEST_END.search(text))


def is_verbose_unittest(text: str) -> bool:
    return bool(_UNITTEST_START.search(text))


def _unittest_cases(text: str) -> Iterator[Case]:
    """Yield each test. One that failed is yielded twice."""
    has_ended = bool(_UNITTEST_END.search(text))
    parts = _UNITTEST_START.split(text)
    for method, owner, rest in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if owner.startswith("unittest.loader."):
            continue
        if rest.startswith(("skipped", "expected failure")):
            yield _unittest_name(method, owner), CaseResult.SKIPPED
        else:
            # A run that ended lists its failures at the end, and the worse result counts.
            has_passed = has_ended or rest.rstrip().endswith("ok")
            yield _unittest_name(method, owner), CaseResult.PASSED if has_passed else CaseResult.FAILED
    for method, owner in _UNITTEST_FAILURE.findall(text):
        if owner.startswith("unittest.loader."):
            yield method, CaseResult.UNLOADED
        elif method in ("setUpClass", "setUpModule"):
            yield owner, CaseResult.UNLOADED
        elif method.startswith("test"):
            yield _unittest_name(method, owner), CaseResult.FAILED


def _unittest_name(method: str, owner: str) -> str:
    """Return `module.Class::method`. Since Python 3.11, `owner` ends with the method too."""
    return f"{owner.removesuffix(f'.{method}')}::{method}"


def parse_go_test(text: str, *, is_verbose: bool = True) -> Run:
    """Return the tests in the output of `go test -v`, which names each package after listing its tests.

    A subtest is named like a parametrized case: `package::Test[subtest]`. Unless the output is known to be
    verbose, a package that fails with no test listed may still have run some.
    """
    cases: list[Case] = []
    tests: dict[str, CaseResult | None] = {}
    stopped_early = False
    start = 0
    for event in _GO_EVENT.finditer(text):
        if event["run"] or event["test"] in tests:
            if tests.get(event["test"]) is not CaseResult.FAILED:  # -count repeats a test.
                tests[event["test"]] = _GO_RESULTS.get(event["result"])
        elif package := event["package"]:
            has_failed = event["verdict"] == "FAIL"
            if has_failed and not tests and (is_verbose or event["unbuilt"]):
                cases.append((package, CaseResult.UNLOADED))
            if None in tests.values() or (has_failed and _GO_STOP.search(text, start, event.start())):
                stopped_early = True
            for name, result in tests.items():
                test, _, case = name.partition("/")
                full_name = f"{package}::{test}[{case}]" if case else f"{package}::{test}"
                cases.append((full_name, result or CaseResult.FAILED))
            tests, start = {}, event.end()
    return Run(tuple(number_duplicates(cases)), stopped_early or (is_verbose and bool(tests)), context="go")


def parse_cargo_test(text: str) -> Run:
    """Return the tests in the output of `cargo test`."""
    suites = list(_CARGO_SUITE.finditer(text))
    cases: list[Case] = []
    stopped_early = False
    for suite, following in zip(suites, [*suites[1:], None], strict=False):
        target = suite["file"] or (suite["documented"] and "Doc-tests")
        prefix = "::".join(filter(None, (suite["crate"] or suite["documented"] or suite["binary"], target)))
        output = text[suite.end() : following.start() if following else None]
        default = CaseResult.PASSED if "test result: ok." in output else CaseResult.FAILED
        stopped_early |= "\nrunning " in output and "test result: " not in output
        for test, doctest, outcome in _CARGO_TEST.findall(output):
            cases.append((f"{prefix}::{test or doctest}", _CARGO_RESULTS.get(outcome, default)))
    return Run(tuple(number_duplicates(cases)), stopped_early)


def parse_cargo_errors(text: str) -> Run:
    """Return the crates that did not compile. Those that clippy or `cargo check` rejects are left out."""
    crates = () if re.search(r"^ +Checking \S+ v\d", text, re.MULTILINE) else _CARGO_UNCOMPILED.findall(text)
    return Run(tuple((crate, CaseResult.UNLOADED) for crate in dict.fromkeys(crates)))


def parse_ctest(text: str) -> Run:
    """Return the tests in the output of `ctest`."""
    lines = _CTEST_TEST.findall(text)
    cases = ((name, _CTEST_RESULTS.get(outcome, CaseResult.FAILED)) for _, _, name, outcome in lines)
    started = sum(number == "1" for number, *_ in lines)
    ended = sum(number == total for number, total, *_ in lines)
    return Run(tuple(number_duplicates(cases)), stopped_early=ended < started)


def parse_tap(text: str, *, only_subtests: bool = False) -> Run:
    """Return the tests in TAP output.

    Where there are subtests, the other points are assertions. Their names change when they fail.
    """
    if not _TAP_START.search(text):
        return Run()
    only_subtests = only_subtests or "# Subtest" in text
    cases: list[Case] = []
    subtests: list[tuple[int, str]] = []  # the indent and the name of those that are open
    points = 0
    for line in _without_yaml_blocks(text):
        if (subtest := _TAP_SUBTEST.fullmatch(line)) and len(subtests) < _MAX_TAP_DEPTH:
            subtests.append((len(subtest[1]), subtest[2] or ""))
        elif point := _TAP_POINT.fullmatch(line):
            indent, failure, number, description = point.groups("")
            title, directive, *_ = *_TAP_DIRECTIVE.split(description, maxsplit=1), ""
            result = CaseResult.FAILED if failure else CaseResult.PASSED
            if directive.lower() in ("skip", "todo"):
                result = CaseResult.SKIPPED
            points += not indent
            subtests = [entry for entry in subtests if entry[0] <= len(indent)]
            if subtests and subtests[-1][0] == len(indent):
                cases.append((" > ".join(name for _, name in subtests), result))
                subtests.pop()
            elif not only_subtests and not indent:
                cases.append((title.strip() or f"test {number or points}", result))
    plans = _TAP_PLAN.findall(text)
    is_cut_short = points > 0 and (not plans or points < sum(map(int, plans)))
    return Run(tuple(number_duplicates(cases)), is_cut_short or bool(_TAP_BAIL.search(text)))


def _without_yaml_blocks(text: str) -> Iterator[str]:
    """Yield the lines of TAP output, except the details of a failure, which may quote anything."""
    indent = None
    for line in text.splitlines():
        if indent is not None and (line.startswith(indent) or not line):
            indent = None if line == f"{indent}..." else indent
        elif line.startswith(" ") and line.strip() == "---":
            indent = line.partition("-")[0]
        else:
            indent = None
            yield line
