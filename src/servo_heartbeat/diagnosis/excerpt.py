"""Chooses the lines of a failed job's log that say why it failed.

Each line that reports a failure gets a score, and passes some of it on to the lines around it. Scores fall
for what is repeated, and in the middle of a long series. The best lines are kept, in their order.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from math import log2

from msgspec import Struct

from servo_heartbeat.diagnosis.failing_tests import failing_test_on, failing_tests_in
from servo_heartbeat.diagnosis.log_lines import (
    MAX_LINE_LENGTH,
    RUNNER_ERROR,
    STEP_START,
    Period,
    failing_steps,
    read_lines,
    without_prefix,
)
from servo_heartbeat.proof.oracle import tail_of

_MAX_BYTES_BEFORE_TAIL = 1500
_GAP = "[...]"
_JOB_NAME = "Complete job name: "
_MAX_ERROR_LENGTH = 800  # An error's cause is often at the end of a long line.
_MAX_NAMES_SOUGHT = 50
_MIN_NAME_LENGTH = 6  # A shorter one could be in any line.

# Scores are compared with those of _Kind. A cost is paid each time that a count doubles.
_ALWAYS = 1000
_END_OF_STEP = 92
_COST_OF_REPEATING = 22  # a line that differs from an earlier one only in its numbers
_COST_OF_SIMILAR = 5  # a line that begins with the same words as others
_COST_OF_MIDDLE = 3  # of the distance from the first or last line of a kind
_COST_AFTER, _COST_BEFORE = 7, 11  # of the distance from a failure
_COST_OF_FRAME = 12  # of the depth in a stack trace
_COST_OF_LENGTH = 8  # of a line's length, above _USUAL_LENGTH
_USUAL_LENGTH = 160
_LINES_AFTER, _LINES_BEFORE = 60, 25
_MAX_WITH_CONTEXT = 300  # Far fewer failures than this fit in an excerpt.


class _Kind(IntEnum):
    """What a line says. The value is its score."""

    ROUTINE = -40  # a pass or progress, whatever words it has
    WARNING = -20
    OTHER = 0
    MENTION = 62  # has a word such as "error"
    FAILURE = 90  # has the form of a tool's own report
    FAILING_TEST = 96


_ROUTINE = re.compile(
    r"""
      ^(?:\[\w+\]\ +)?(?:
          [✓✔√○↓] | ok\b | PASS(?:ED)?\b | Passed\ | SKIP(?:PED)?\b | X(?:FAIL|PASS)\b | \(pass\)
        | ---\ (?:PASS|SKIP) | ===\ (?:RUN|PAUSE|CONT|NAME) | \[\ *(?:OK|RUN)\ *\] | \#\ Subtest:
        | (?:Download(?:ing|ed)|Compiling|Checking|Collecting|Unpacking|Requirement\ already|Progress)\b
        | go:\ downloading | >\ Task\ \S+(?:\ (?!FAILED)[A-Z-]+)?$ )
    | (?:\.\.\.\ ?(?:ok|Passed|Skipped)|\ (?:PASSED|SKIPPED|XFAIL|XPASS))(?:\ +\[\ *\d+%\]|\ \(.*\))?$
    | \.\.\.\ (?:ignored|skipped|expected\ failure) | \]\ (?:PASSED|SKIPPED|XFAIL)\ | \ [.sx]+\ +\[\ *\d+%\]$
    | Failures:\ 0,\ Errors:\ 0
    """,
    re.VERBOSE,
)
_WARNING = re.compile(
    r"^\W*(?:\w+\ )?(?i:warn(?:ing)?)\b|[:\]\d]\ +(?:warning|WARN(?:ING)?)\b|[a-z]Warning:|^w:\ "
)
_FAILURE = re.compile(
    r"""
      ^\W{0,3}(?i:error|fatal|panic|failure|failed|fail)(?:\[\w+\]|\ [A-Z]+\d+)?(?:[:!\]]|$)
    | ^(?:error|ERROR|FAIL|FAILED|Failed\ to|npm\ (?:ERR!|error)|E\ \ |e:|Caused\ by:|Traceback\ \(most)
    | ^[●✕✖✗✘❌\u2a2f\u00d7] | ^(?:[\w$]+\.)*\w*(?:Error|Exception|Failure)(?:\ \[\w+\])?(?::|$)
    | [\d)]:?\ +(?:-\ )?(?:fatal\ )?(?i:error)\b(?:\ ?\[?[A-Z]+\d+\]?)?: | ^\d+:\d+\ +error\ {2}
    | ^\S+\.\w+:\d+:\d+:\ (?!note|help|info)
    | \b(?:FAILED|FAILURES?)\b | \.\.\.Failed$ | \bpanicked\ at\b | \*\*\*\ \[ | ^\*\ What\ went\ wrong
    | \b[1-9]\d*\ (?:failed|failing|errors?)\b | ^(?:Expected|Received|Actual|Got)\b.{0,12}:
    | :\ (?:command\ )?not\ found$ | Segmentation\ fault | undefined\ reference | DATA\ RACE
    """,
    re.VERBOSE,
)
_MENTION = re.compile(
    r"""(?<![\w/.-])(?:
        errors?|fail(?:s|ed|ures?|ing)?|fatal|panic|assert(?:ion)?|timed\ out|denied|refused|killed|aborted
      | cannot|can't|could\ not|couldn't|unable\ to|not\ found|no\ such|no\ space|out\ of\ memory
      | exit(?:ed|ing)?\ (?:with\ )?(?:code|status):?\ [1-9]\d*
    )(?![\w/-]|\.\w) | (?:error|exception):""",
    re.VERBOSE | re.IGNORECASE,
)
# What the code under test logs as it runs. Passing tests log errors too.
_LOGGED = re.compile(
    r"\W?(?:[\d/-]{8,10}[ T])?\d\d:\d\d:\d\d|(?:ERROR|WARNING|INFO|DEBUG)(?::[\w.]+:| +\S+:\S+:\d)"
)
_FRAME = re.compile(r"(?:\[\w+\]\s+)?(?:at \S.*[\d)]$|\.\.\. \d+ (?:more|common)|\d+: +(?:0x|\S+::))")
_GO_EVENT = re.compile(r"\s*(?:=== (?:RUN|CONT|NAME) +(\S+)|--- (PASS|SKIP|FAIL): (\S+))")
_NUMBER = re.compile(r"\b[\da-f]{7,}\b|\d+")
_WORD = re.compile(r"(?<!\S)\W*[A-Za-z]+\W*(?!\S)")
_LAST_PART = re.compile(r"([\w-]+)(?:\[.*\]|\(.*\)| \(.*\))?$")


class JobLog(Struct, frozen=True):
    """What is known of one failed job."""

    text: str
    periods: Sequence[Period] = ()  # when its failed steps ran
    annotations: Sequence[str] = ()  # its failures, as GitHub lists them


def log_excerpts(logs: Sequence[JobLog], limit: int) -> list[str]:
    """Return an excerpt of each log, in at most `limit` bytes together.

    A short log leaves its share to the others. A log that fails as an earlier one does gets "".
    """
    distinct: dict[frozenset[str], tuple[int, _ScoredLog]] = {}
    for position, log in enumerate(logs):
        scored = _ScoredLog(log)
        distinct.setdefault(scored.failures or frozenset({str(position)}), (position, scored))
    excerpts = [""] * len(logs)
    for done, (position, scored) in enumerate(sorted(distinct.values(), key=lambda item: item[1].size)):
        excerpts[position] = scored.excerpt(limit // (len(distinct) - done))
        limit -= _size(excerpts[position])
    return excerpts


def errors_and_tail(output: str) -> str:
    """Return the end of a failed command's output, after the earlier lines that may say why it failed.

    An installer such as pip ends with general advice, long after the cause.
    """
    output = "\n".join(output.splitlines())
    tail = tail_of(output)
    if not (earlier := output.removesuffix(tail).strip()):
        return tail
    return f"{_ScoredLog(JobLog(earlier)).excerpt(_MAX_BYTES_BEFORE_TAIL)}\n{tail}"


class _ScoredLog:
    """The lines of one log that may be shown, each with its score."""

    def __init__(self, log: JobLog) -> None:
        lines = read_lines(log.text)
        self._texts = [line.text for line in lines]
        self._kinds: dict[int, _Kind] = {}
        self._scores: dict[int, float] = {}
        steps = failing_steps(lines, log.periods)
        for step in steps:
            self._score_step(step)
        reports = [self._texts[index] for index, kind in self._kinds.items() if kind >= _Kind.FAILURE]
        self.failures = frozenset[str]()  # Two logs that have the same ones fail in the same way.
        if all(report.startswith(RUNNER_ERROR) for report in reports):
            self._add_earlier_failures(range(steps[0].start))
        else:
            self.failures = frozenset(map(_shape, [*reports, *log.annotations]))
        for index, text in enumerate(self._texts[: steps[0].start]):
            if text.startswith(_JOB_NAME):
                self._scores[index] = _Kind.FAILURE
        self._add_annotations(log.annotations)
        self.size = sum(_size(self._shown(index)) for index in self._scores)

    def excerpt(self, limit: int) -> str:
        """Return the best lines that fit in `limit` bytes, with a mark where lines are left out."""
        kept: set[int] = set()
        bytes_left = limit
        for index in sorted(self._scores, key=lambda index: (-self._scores[index], -index)):
            # A line adds a gap if it has no kept neighbour, and closes one if it has two.
            new_gaps = 1 - (index - 1 in kept) - (index + 1 in kept)
            cost = _size(self._shown(index)) + new_gaps * _size(_GAP)
            if cost <= bytes_left:
                kept.add(index)
                bytes_left -= cost
            elif self._scores[index] < _Kind.FAILURE:
                break
        first = min(kept, default=0)
        return "\n".join(
            self._shown(index) if index == first or index - 1 in kept else f"{_GAP}\n{self._shown(index)}"
            for index in sorted(kept)
        )

    def _shown(self, index: int) -> str:
        is_error = self._kinds.get(index, _Kind.OTHER) >= _Kind.FAILURE
        return self._texts[index][: _MAX_ERROR_LENGTH if is_error else MAX_LINE_LENGTH]

    def _score_step(self, step: range) -> None:
        if not step:
            return
        self._classify(step)
        sources = self._failure_scores(step) | {step[-1]: float(_END_OF_STEP)}
        self._scores.update(self._with_context(sources, step))
        self._scores[step[-1]] = _ALWAYS
        if self._texts[step[0]].startswith(STEP_START):
            self._scores[step[0]] = _ALWAYS

    def _add_earlier_failures(self, earlier: range) -> None:
        """Add the failures before a step that reports none, since it may only check an earlier result."""
        self._classify(earlier)
        sources = self._failure_scores(earlier)
        sources = {index: score for index, score in sources.items() if self._kinds[index] >= _Kind.FAILURE}
        for index, score in self._with_context(sources, earlier).items():
            if score > _Kind.MENTION:
                self._scores[index] = score - _COST_OF_REPEATING

    def _add_annotations(self, annotations: Iterable[str]) -> None:
        """Add the annotations that the log lacks after its end. They may give a file, or a timeout."""
        printed = {self._texts[index].removeprefix(RUNNER_ERROR) for index in self._scores}
        new = (note for note in dict.fromkeys(annotations) if note not in printed)
        for number, note in enumerate(new, start=1):
            if text := " ".join(line.text.strip() for line in read_lines(note)):
                index = len(self._texts)
                self._texts.append(f"Annotation: {text}")
                self._kinds[index] = _Kind.FAILURE
                self._scores[index] = _Kind.FAILING_TEST - _COST_AFTER * log2(number)

    def _classify(self, part: range) -> None:
        texts = [self._texts[index][:MAX_LINE_LENGTH] for index in part]
        names = _name_pattern(failing_tests_in(texts))
        self._kinds.update(zip(part, (_kind_of(text, names) for text in texts), strict=True))
        self._kinds.update((part[offset], _Kind.ROUTINE) for offset in _output_of_passing_tests(texts))

    def _failure_scores(self, part: range) -> dict[int, float]:
        """Return the score of each line that reports or mentions a failure."""
        by_kind: dict[_Kind, list[int]] = defaultdict(list)
        for index in part:
            if self._kinds[index] > _Kind.OTHER:
                by_kind[self._kinds[index]].append(index)
        scores = {}
        for kind, indexes in by_kind.items():
            repeats = _occurrences(_shape(self._texts[index]) for index in indexes)
            distinct = [index for index, count in zip(indexes, repeats, strict=True) if count == 1]
            # The first failure often causes the others, and the last ones sum up.
            middle = {index: min(rank + 1, len(distinct) - rank) for rank, index in enumerate(distinct)}
            is_test = kind is _Kind.FAILING_TEST  # One test's heading is much like another's.
            similar = _occurrences("" if is_test else _first_words(self._texts[index]) for index in indexes)
            for index, repeat, similarity in zip(indexes, repeats, similar, strict=True):
                scores[index] = (
                    kind
                    - _COST_OF_REPEATING * log2(repeat)
                    - _COST_OF_SIMILAR * log2(similarity)
                    - _COST_OF_MIDDLE * log2(middle.get(index, 1))
                )
        return scores

    def _with_context(self, sources: dict[int, float], part: range) -> dict[int, float]:
        """Return the score of each line: its own, or what the best failure near it passes on."""
        near = dict.fromkeys(part, 0.0)
        for source in sorted(sources, key=sources.__getitem__, reverse=True)[:_MAX_WITH_CONTEXT]:
            after = range(source + 1, min(source + _LINES_AFTER + 1, part.stop))
            before = range(source - 1, max(source - _LINES_BEFORE, part.start) - 1, -1)
            # The end of a step has the lines that lead up to it in place of those that follow.
            cost_before = _COST_AFTER if source == part[-1] else _COST_BEFORE
            for indexes, cost in ((after, _COST_AFTER), (before, cost_before)):
                for distance, index in enumerate(indexes, start=2):
                    near[index] = max(near[index], sources[source] - cost * log2(distance))
        scores = {}
        depth = 0
        seen: Counter[str] = Counter()
        for index in part:
            text = self._texts[index]
            depth = depth + 1 if _FRAME.match(text.lstrip()) else 0
            score = near[index] + min(self._kinds[index], 0) - _COST_OF_FRAME * log2(max(depth, 1))
            if near[index] > _Kind.MENTION - _COST_OF_REPEATING:
                seen[shape := _shape(text)] += 1
                score -= _COST_AFTER * log2(seen[shape])
            score -= _COST_OF_LENGTH * log2(max(len(self._shown(index)) / _USUAL_LENGTH, 1))
            scores[index] = max(score, sources.get(index, score))
        return scores


def _kind_of(line: str, failing_names: re.Pattern[str] | None) -> _Kind:
    text = without_prefix(line).strip()
    if failing_test_on(text):
        return _Kind.FAILING_TEST
    if line.startswith(RUNNER_ERROR):
        return _Kind.FAILURE
    if _ROUTINE.search(text):
        return _Kind.ROUTINE
    if _FRAME.match(text):
        return _Kind.OTHER
    failure, warning = _FAILURE.search(text), _WARNING.search(text)
    if warning and not (failure and failure.end() <= warning.start()):
        return _Kind.WARNING
    if failure or (failing_names and failing_names.search(text)):
        return _Kind.MENTION if _LOGGED.match(text) else _Kind.FAILURE
    return _Kind.MENTION if _MENTION.search(text) else _Kind.OTHER


def _output_of_passing_tests(texts: Sequence[str]) -> list[int]:
    """Return the lines that `go test -v` indents under a test that passes in the end."""
    output: dict[str, list[int]] = defaultdict(list)
    passed, test = [], ""
    for index, text in enumerate(texts):
        if event := _GO_EVENT.match(text):
            test = event[1] or ""
            lines = output.pop(event[3], []) if event[3] else []
            if event[2] != "FAIL":
                passed += lines
        elif test and text.startswith(" "):
            output[test].append(index)
    return passed


def _name_pattern(tests: Iterable[str]) -> re.Pattern[str] | None:
    """Return a pattern for the lines that name one of these tests, such as the heading of its traceback."""
    # Of a name such as `tests/test_a.py::test_add[1]`, other lines have only the function.
    parts = (
        last[1] if " " not in test.partition("[")[0] and (last := _LAST_PART.search(test)) else test
        for test in sorted(tests)[:_MAX_NAMES_SOUGHT]
    )
    names = [re.escape(part) for part in parts if len(part) >= _MIN_NAME_LENGTH]
    return re.compile(rf"(?<![\w/])(?:{'|'.join(names)})(?![\w/])") if names else None


def _shape(text: str) -> str:
    """Return what stays the same when a line is printed again with other numbers."""
    return _NUMBER.sub("0", text[:MAX_LINE_LENGTH].strip())


def _first_words(text: str) -> str:
    """Return a line's first three plain words, which leaves out paths and qualified names."""
    return " ".join(word.strip() for word in _WORD.findall(text[:_USUAL_LENGTH])[:3])


def _occurrences(keys: Iterable[str]) -> list[int]:
    """Return how often each key has occurred so far, counting itself."""
    seen: Counter[str] = Counter()
    counts = []
    for key in keys:
        seen[key] += 1
        counts.append(seen[key])
    return counts


def _size(line: str) -> int:
    """Return the line's size in bytes, with its newline."""
    return len(line.encode(errors="replace")) + 1
