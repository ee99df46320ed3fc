"""Reads the result of each check from the oracle's final block, and what a failed check complains about."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from msgspec import Struct

from servo_heartbeat.proof.reports import Reports
from servo_heartbeat.proof.totals import parse_summary
from servo_heartbeat.system.ansi import strip_ansi

_MAX_CHECKS = 200
_MAX_MESSAGES = 5000  # different ones, from one check
_MAX_LINE_LENGTH = 500

# It is not anchored, because the last check's output may end without a line break.
_RESULT = re.compile(r"oracle: ([^/\0]{1,100}?) (passed|failed)$")
_LAST_LINE = "oracle: composite="
_TEST_OUTPUT = re.compile(r"^(=== RUN |--- FAIL: |TAP version |not ok \d|<testsuite )", re.MULTILINE)

# A line of source code that a linter quotes, or the marks under it.
_QUOTED_CODE = re.compile(r"\s*(>\s*)?\d*\s*[|│┃]|[\s^~=_*-]*$")
_ERROR_TOTAL = re.compile(r"\b(\d{1,9}) (?:error|problem|issue|violation|offense|failure)s?\b", re.IGNORECASE)
# What differs from run to run, and its replacement: temporary names, dates and ids, durations, numbers.
_CHANGING_PARTS = (
    (re.compile(r"(?<![\w.])/tmp/[^\s/:'\"]+"), "/tmp/_"),
    (re.compile(r"\d{4}-\d\d-\d\d[T ][\d:._-]+Z?|\b(0x[0-9a-f]+|[0-9a-f]{7,})\b"), "#"),
    (re.compile(r"(?<![\w.])(\d+(\.\d+)? ?(ms|s|m|µs|sec|seconds?)\b ?|\d+m(?=\d))+"), "# "),
    (re.compile(r"(?<![A-Za-z_\d])\d+(\.\d+)?"), "#"),  # but not the digits of a code such as E501
    (re.compile(r"(# (?:\w+ )?\w+?)s\b"), r"\1"),  # "1 error" and "2 errors"
    (re.compile(r"(# \w+?)s\b"), r"\1"),
    (re.compile(r"[=_*-]{3,}|\s+"), " "),
)
# How a run of tests fails for a reason other than a failed test.
_OTHER_FAILURE = re.compile(
    r"""(?i: coverage\b.*(not\ (met|reached)|does\ not\ meet|less\ than|below|too\ low|failure)
           | threshold\b.*not\ met | segmentation\ fault | core\ dumped | out\ of\ memory )
    | ^\s*(INTERNALERROR|Fatal\ Python\ error|FATAL\b|fatal\ error:|panic:|Aborted|Killed|Bail\ out!)
    | Unhandled\ (Error|Rejection) | Uncaught\ Exception | WARNING:\ DATA\ RACE | \bSIG(SEGV|ABRT|KILL|BUS)\b
    | ^\s*\S+:\ (FAIL\ code|exit\ -?[1-9]) | Session\ \S+\ failed | ^make.*\*\*\* | ^error(\[\w+\])?:
    | ^FAIL\t | ^\S+:\d+(:\d+)?:\ (error|[A-Z]+\d+)\b | snapshots?\ (obsolete|unused)
    | ^ERROR:\ tearDown | (?:"|&quot;)after\ (all|each) | Uncaught\ error | Test\ suite\ failed\ to\ run
    | ^(FAIL|ERROR):\ \w+\ \([\w.]+\)\ [\[(] | ^SUBFAIL  # Subtests have no names of their own in a report.
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"\w+")


class CheckVerdict(Struct, frozen=True, omit_defaults=True):
    """The result of one check in one run of the oracle."""

    passed: bool
    tests: tuple[str, ...] = ()  # the keys of `Verdict.tests` that are known to be this check's
    runs_tests: bool = False  # even if it does not name them
    # For a failed check: how often it printed each message. None if its output is missing or too long.
    messages: dict[str, int] | None = None


def read_checks(
    output: str, reports: Reports, read_log: Callable[[str], str | None]
) -> dict[str, CheckVerdict]:
    """Return the checks of the oracle's final block. `read_log` returns a check's output, if it was kept."""
    results = _final_block(output)
    owned = {test for tests in reports.by_check.values() for test in tests}
    unowned = [test for test, result in reports.tests.items() if result.is_failure and test not in owned]
    checks = {}
    for name, outcomes in results.items():
        log, tests = read_log(name), reports.by_check.get(name, ())
        text = strip_ansi(log or "")
        runs_tests = bool(tests or parse_summary(text) or _TEST_OUTPUT.search(text))
        if all(outcomes):
            checks[name] = CheckVerdict(passed=True, tests=tests, runs_tests=runs_tests)
            continue
        if runs_tests and not tests:
            tests = tuple(mentioned_in(text, unowned))
        # Two checks of one name share a log, which holds only the second one's output.
        is_complete = log is not None and len(outcomes) == 1
        messages = read_messages(text, runs_tests=runs_tests) if is_complete else None
        checks[name] = CheckVerdict(passed=False, tests=tests, runs_tests=runs_tests, messages=messages)
    return checks


def read_messages(output: str, *, runs_tests: bool) -> dict[str, int] | None:
    """Count the lines of a failed check, without what changes from run to run. None if there are too many.

    Failed tests are compared by name, so of a test run only the lines about other failures are kept.
    """
    counts: Counter[str] = Counter()
    for full_line in strip_ansi(output).split("\n"):
        line = full_line.rstrip().rpartition("\r")[2][:_MAX_LINE_LENGTH]
        is_kept = _OTHER_FAILURE.search(line) if runs_tests else not _QUOTED_CODE.match(line)
        if is_kept:
            # "Found 3 errors" counts three times, so that the total may fall but not rise.
            total = _ERROR_TOTAL.search(line)
            counts[_normalize(line)] += int(total[1]) if total else 1
        if len(counts) > _MAX_MESSAGES:
            return None
    return dict(counts)


def _normalize(line: str) -> str:
    """Return the line without line numbers, totals, times and temporary names."""
    for pattern, replacement in _CHANGING_PARTS:
        line = pattern.sub(replacement, line)
    return line.strip()


def mentioned_in(text: str, tests: Iterable[str]) -> list[str]:
    """Return the tests whose own name, without module or parameters, is in the text word for word."""
    words = f" {' '.join(_WORD.findall(text))} "
    own_names = ((test, " ".join(_WORD.findall(own_name(test)))) for test in tests)
    return [test for test, name in own_names if name and f" {name} " in words]


def own_name(test: str) -> str:
    """Return a test's name without its file, module, suite, parameters or the number of a duplicate."""
    without_number = re.sub(r" #\d+$", "", test)
    return re.split(r"::| > ", without_number.partition("[")[0] or without_number)[-1]


def _final_block(output: str) -> dict[str, list[bool]]:
    """Return whether each check passed. Tests can print anything, so only the output's end counts."""
    *earlier, last = strip_ansi(output).rstrip().split("\n")
    if not last.startswith(_LAST_LINE):
        return {}
    found: list[tuple[str, bool]] = []
    for line in map(str.rstrip, reversed(earlier)):
        if result := _RESULT.search(line[-_MAX_LINE_LENGTH:]):
            found.append((result[1], result[2] == "passed"))
        if not result or result[0] != line:  # The block starts here.
            break
    if len(found) > _MAX_CHECKS:
        return {}
    results: dict[str, list[bool]] = {}
    for name, passed in reversed(found):
        results.setdefault(name, []).append(passed)
    return results
