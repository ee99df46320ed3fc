from datetime import UTC, datetime
from itertools import islice, product
from string import ascii_lowercase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servo_heartbeat.diagnosis.excerpt import JobLog, log_excerpts


def log_of(*lines):
    return "\ufeff" + "".join(f"2026-01-01T00:00:00.1234567Z {line}\r\n" for line in lines)


def log_excerpt(log, limit, **known):
    return log_excerpts([JobLog(log, **known)], limit)[0]


def words(count):
    """Return different words, which do not count as repeats as numbers would."""
    return ["".join(letters) for letters in islice(product(ascii_lowercase, repeat=3), count)]


def test_the_failing_step_is_kept_without_timestamps_colours_or_other_steps():
    log = log_of(
        "##[group]Run pip install .",
        "installed",
        "##[group]Run pytest",
        "##[endgroup]",
        "10%\r100%",
        "\x1b[1;31mE   assert 1 == 2\x1b[0m\x00",
        "##[error]Process completed with exit code 1.",
        "Post job cleanup.",
    )
    assert log_excerpt(log, 1000).splitlines() == [
        "##[group]Run pytest",
        "100%",
        "E   assert 1 == 2",
        "##[error]Process completed with exit code 1.",
    ]


def test_a_long_step_keeps_its_command_its_ending_and_an_error_with_context():
    noise = [f"compiling unit {number}" for number in range(1000)]
    log = log_of("##[group]Run make", *noise, "calc.c:3: error: no x", "  x + 1", *noise, "##[error]exit 2")
    excerpt = log_excerpt(log, 2000)
    assert excerpt.startswith("##[group]Run make\n[...]\n")
    assert "compiling unit 999\ncalc.c:3: error: no x\n  x + 1\n" in excerpt
    assert excerpt.endswith("##[error]exit 2")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text() | st.sampled_from(["error", "##[error]", "##[group]Run x"])), st.integers(0, 300))
def test_any_log_fits_the_limit_and_holds_no_escape(lines, limit):
    excerpt = log_excerpt("\n".join(lines * 5), limit)
    assert len(excerpt.encode()) <= limit
    assert "\x1b" not in excerpt


@pytest.mark.parametrize(
    "noise",
    [
        "tests/test_a.py::test_{}_raises[ValueError] PASSED [ 10%]",
        "    ✓ throws an Error: {} failed (3 ms)",
        "test error::{}::fails ... ok",
        "=== RUN   TestError{0}\n    a_test.go:3: error: {0} FAILED\n--- PASS: TestError{0} (0.00s)",
        "src/{}.c:3:1: warning: ignoring the error of this call",
        "  12:3  warning  '{}' is an unused error  no-unused-vars",
        "12:00:01.123 ERROR worker {} - the connection failed",
        "\tat org.example.{}.ErrorHandler.fail(ErrorHandler.java:12)",
        "Error: retry 3 of 5",
    ],
)
def test_hundreds_of_harmless_lines_do_not_crowd_out_the_cause(noise):
    lines = [noise.format(word) for word in words(400)]
    cause = ["calc.ts(3,1): error TS2304: Cannot find name 'x'.", "  return x + 1"]
    log = log_of("##[group]Run make", *lines[:200], *cause, *lines[200:], "##[error]exit 2")
    assert "\n".join(cause) in log_excerpt(log, 2000)


def test_of_hundreds_of_errors_the_first_and_one_of_another_kind_are_kept():
    errors = [f"src/{word}.c:3:1: error: unknown type name" for word in words(400)]
    log = log_of(*errors[:200], "fatal: out of disk space", *errors[200:], "##[error]exit 2")
    assert {errors[0], "fatal: out of disk space"} <= set(log_excerpt(log, 2000).splitlines())


TWO_STEPS = """\
2026-01-01T00:00:01.1Z ##[group]Run optional-check
2026-01-01T00:00:02.1Z error: this may fail
2026-01-01T00:00:05.1Z ##[error]Process completed with exit code 1.
2026-01-01T00:00:05.2Z ##[group]Run make
2026-01-01T00:00:06.0Z {}
2026-01-01T00:00:07.0Z ##[group]Run a part that the script announces
2026-01-01T00:00:09.9Z ##[error]Process completed with exit code 2.
2026-01-01T00:00:10.0Z ##[group]Run upload
2026-01-01T00:00:11.0Z ##[error]No files were found
"""
SECOND_STEP = [(datetime(2026, 1, 1, 0, 0, 5, tzinfo=UTC), datetime(2026, 1, 1, 0, 0, 9, tzinfo=UTC))]


def test_the_times_of_the_failed_step_leave_out_the_errors_of_other_steps():
    assert log_excerpt(TWO_STEPS.format("error: no x"), 1000, periods=SECOND_STEP).splitlines() == [
        "##[group]Run make",
        "error: no x",
        "##[group]Run a part that the script announces",
        "##[error]Process completed with exit code 2.",
    ]


def test_a_step_that_reports_nothing_itself_gets_the_failures_before_it():
    assert "error: this may fail" in log_excerpt(TWO_STEPS.format("exit 2"), 1000, periods=SECOND_STEP)


def test_annotations_are_added_unless_the_log_has_them():
    annotations = ["exit 2", "calc.py:3: x is\n\x1b[1mundefined"]
    assert log_excerpt(log_of("##[error]exit 2"), 1000, annotations=annotations).splitlines() == [
        "##[error]exit 2",
        "Annotation: calc.py:3: x is undefined",
    ]


def test_a_short_log_leaves_its_share_to_others_and_a_repeated_failure_takes_none():
    long = log_of(*words(2000), "error: no x after 3 s", "##[error]exit 2")
    logs = [JobLog(long), JobLog(long.replace("3 s", "4 s")), JobLog(log_of("##[error]exit 1"))]
    first, repeated, short = log_excerpts(logs, 3000)
    assert (repeated, short) == ("", "##[error]exit 1")
    assert 2900 < len(first) < 3000 - len(short)
