"""Splits a job's log into plain lines and into steps."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise

from msgspec import Struct

from servo_heartbeat.system.ansi import strip_ansi

MAX_LINE_LENGTH = 400
STEP_START = "##[group]Run "
RUNNER_ERROR = "##[error]"

_MAX_RAW_LINE_LENGTH = 1600
_TIMESTAMP = re.compile(r"\ufeff?(\d{4}-\d\d-\d\dT[\d:.]+)Z ?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SPELLED_COLOUR = re.compile(r"\^\[\[[\d;]*[mK]")  # as `gh run view --log` prints an escape sequence
# What a tool puts before each line of the program that it runs.
_PREFIX = re.compile(
    r"""(?:
        \#\#\[error\]
      | \#\d+\ \d+\.\d+\           # docker build
      | [\w.-]+\ +\|\              # docker compose
      | [@\w/.-]+[:\ ](?:test|build|lint|check)[\w:-]*:\   # turbo, pnpm
      | \[[\d:.TZ -]{8,}\]\ (?:\[(?!err|warn|fail)[a-z-]+\]\ )?   # a time, and the name of a stream
    )+""",
    re.VERBOSE,
)

Period = tuple[datetime, datetime]


class LogLine(Struct, frozen=True, gc=False):
    text: str
    second: str  # when it was printed, in ISO format; empty if the log does not say


def read_lines(log: str) -> list[LogLine]:
    """Return the log's lines without timestamps, colours, control characters or empty lines."""
    lines = []
    second = ""
    for raw in log.split("\n"):
        if stamp := _TIMESTAMP.match(raw):
            second = stamp[1][:19]
        # A progress bar redraws its line after each carriage return; only the last version is kept.
        final = raw[stamp.end() if stamp else 0 :].rstrip("\r").rpartition("\r")[2][:_MAX_RAW_LINE_LENGTH]
        text = _CONTROL.sub("", strip_ansi(_SPELLED_COLOUR.sub("", final))).rstrip()
        if text and text != "##[endgroup]":
            lines.append(LogLine(text, second))
    return lines


def short_lines(log: str) -> list[str]:
    """Return the text of each line, cut to MAX_LINE_LENGTH."""
    return [line.text[:MAX_LINE_LENGTH].rstrip() for line in read_lines(log)]


def without_prefix(text: str) -> str:
    """Return a line as the program printed it, without what a tool such as Docker put before it."""
    prefix = _PREFIX.match(text)
    return text[prefix.end() :] if prefix else text


def failing_steps(lines: Sequence[LogLine], periods: Sequence[Period] = ()) -> list[range]:
    """Return the line numbers of each failing step, from its command to its last error.

    `periods` says when GitHub ran the failed steps. Without it, each step that reports an error counts.
    """
    errors = [index for index, line in enumerate(lines) if line.text.startswith(RUNNER_ERROR)]
    starts = [index for index, line in enumerate(lines) if line.text.startswith(STEP_START)]
    if timed := [step for period in periods if (step := _step_during(period, lines, starts, errors))]:
        return timed
    found, error_set = [], set(errors)
    for start, end in pairwise([0, *starts, len(lines)]):
        if own_errors := error_set.intersection(range(start, end)):
            found.append(range(start, max(own_errors) + 1))
    return found or [range(len(lines))]


def failing_step_lines(log: str) -> list[str]:
    """Return the lines of the steps that report an error."""
    lines = read_lines(log)
    return [lines[index].text[:MAX_LINE_LENGTH] for step in failing_steps(lines) for index in step]


def _step_during(period: Period, lines: Sequence[LogLine], starts: list[int], errors: list[int]) -> range:
    """Return the lines of the step that ran then. GitHub gives whole seconds, which steps may share."""
    first, last = (f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S}" for moment in period)
    end = max((index for index in errors if first <= lines[index].second <= last), default=None)
    if end is None:
        return range(0)
    begun = (index for index in starts if index < end and lines[index].second <= first)
    start = max(begun, default=0)
    if lines[start].second < first:  # The command was printed a moment after the step began.
        start = next((index for index in starts if start < index < end), start)
    return range(start, end + 1)
