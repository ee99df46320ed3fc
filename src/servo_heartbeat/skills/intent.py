"""Reduces a topic to weighted terms. Names of skills are removed, so that the text cannot pick one."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from msgspec import Struct

from servo_heartbeat.skills.terms import is_pair, terms
from servo_heartbeat.skills.topic import Topic
from servo_heartbeat.skills.vocabulary import LANGUAGES, is_subject, subject, subjects_in
from servo_heartbeat.system.ansi import strip_ansi

_MAX_TASK_CHARACTERS = 100_000  # from the start of the text, and as many from its end
_MAX_LINE_CHARACTERS = 2000
_OPENING_WORDS = 30  # Early words count more, as they usually give the topic. The bonus halves here.
_MAX_REPEATS = 12
_CODE_WEIGHT = 0.3  # A line of prose has the weight 1.
_PATH_WEIGHT = 0.5  # A path says where a fault is, and not what it is.
_BACKGROUND_WEIGHT = 0.1  # for an issue's list of versions, and a log's lines that are far from any error
_LINES_AROUND = 3
_HEADLINE_ERRORS = 3  # A log has no title, so this many of its errors stand for one.
_MAX_NAMES = 20  # of files, and of tools
_MAX_SUMMARY_CHARACTERS = 300

_NOISE = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]*Z? ?|https?://\S+|\b[0-9a-f]{12,}\b"
    r"|(?<![\w./-])[\w./-]*/(?:(?:site|dist)-packages|runner/work/[\w.-]+/[\w.-]+)/|\boracle\.sh\b"
    r"|^== \S+$|^oracle: (?:\S+ passed$|composite=.*)?"  # what a generated oracle prints around its checks
    r"|^\s*at .{0,200}\(node:.*"  # a stack frame inside Node.js
    r"|^\s*[-*] \[[ xX]\] I .*"  # the checkboxes of an issue template
)
_COMMENT = re.compile(r"<!--.{0,2000}?-->", re.DOTALL)
_LOG_LINE = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:|##?\[|\[(?:INFO|DEBUG|WARN\w*|ERROR)\]|[=_-]{10}|npm (?:ERR|error|warn)"
    r"|\s*(?:Collecting|Downloading|Downloaded|Installing|Compiling|Requirement already|ok |PASS |\u2713)"
    r"|.*(?: PASSED| \.\.\. ok|\[ *\d+%\])"
)
# What a test runner or a CI job prints whatever has failed: its header, its exit code and its totals.
_BANNER = re.compile(
    r"=+ [\w ]+ =+$|platform \w+ -- |(?:rootdir|cachedir|configfile|plugins|shell|Complete job name): "
    r"|\W*(?:error\W+)?(?:Process completed|Command failed) with exit code"
    r"|.*\.\.\.(?:Passed|(?:\(no files to check\))?Skipped)$"  # a hook of pre-commit
)
_TOTALS = """
    assertions checks deselected error errors examples failed failing failure failures files ignored in ms of
    ok passed passing pending ran result run runs s skipped skips suites test tests total warning warnings
    xfailed xpassed
"""
_WORDS_OF_TOTALS = frozenset(_TOTALS.split())
_LETTERS = re.compile(r"[^\W\d_]+")
_PATH = re.compile(r"\w[/\\][\w@.-]+[/\\.]\w|\w::test|^\(?test_\w")  # or the name of a test
_HEADING = re.compile(r"#+ .{1,60}|\*\*.{1,60}\*\*:?|\w[\w ]{1,30}:")
_ENVIRONMENT = re.compile(r"\b(?:environment|versions?|system info\w*|platform)\b", re.IGNORECASE)
# A typo in a page about Terraform, or a dead link to a PDF, needs no skill for Terraform or for PDFs.
_SOLE_SUBJECTS = {
    "proofreading": re.compile(r"\b(?:typos?|misspel\w+|spelling (?:error|mistake)s?)\b", re.IGNORECASE),
    "links": re.compile(
        r"^(?=.*\b(?:hyper)?links?\b)"
        r".*\b(?:dead|broken|404s?|outdated|stale|nowhere|no longer (?:work|exist)s?)\b"
        r"|\blink (?:\S+ ){0,6}(?:is (?:wrong|incorrect|gone)|points to|does(?:n't| not) (?:work|open|exist))"
        r"|\b(?:wrong|incorrect) (?:\w+ )?link\b"
        r"|\b(?:dead|broken|outdated|stale) (?:\w+ )?urls?\b|\burls? (?:\S+ ){0,6}(?:is|are) dead\b",
        re.IGNORECASE,
    ),
    "lint": re.compile(
        r"\b(?:unused (?:import|variable)|but (?:unused|never used)|line too long|trailing (?:white)?space)",
        re.IGNORECASE,
    ),
}
_ERROR = re.compile(
    r"error|exception|fail(?!ed: 0)|fatal|panic|cannot|could not|not found|denied|timed? ?out|vulnerab"
    r"|^E  |\bERR\b|:\d+:\d+|[\u2715\u2717\u25cf]",
    re.IGNORECASE,
)
_SUCCESS = re.compile(r" PASSED\b| \.\.\. ok$|^\s*(?:ok |PASS |\u2713)|^Download(?:ing|ed) \S+(?: \(.*\))?$")
# An instruction to use a skill, with the skill's name.
_USE_SKILL = re.compile(
    r"\b(?:use|using|load|invoke|run|apply|activate|select|choose|pick|pin|with)\b[^.!?\n]{0,60}?\bskills?\b"
    r"(?: (?:named|called))?(?::? [`'\"]?\w+(?:-\w+)+|: \S+| [`'\"]\w+)?|\bskills?\s*[:=]\s*\S+",
    re.IGNORECASE,
)
_MENTION = re.compile(r"""(?:(?<![^\s`'"(*])[$/@])?\w[\w-]*""")
_USE_NAME = re.compile(r"""\b(?:use|load|invoke|run|apply|activate) [`'"*]*(\w+(?:-\w+)+)""", re.IGNORECASE)
_SENTENCE_START = re.compile(r"(?<=[.!?] )")
_ABOUT_SKILLS = re.compile(r"\bskills?\b", re.IGNORECASE)


class Intent(Struct, frozen=True):
    """What a task is about."""

    text: str  # its prose, or the errors of a log
    weights: dict[str, float]  # by term, and by subject
    headline: dict[str, float]  # the same for only its title, domain, rule and tools
    sole_subject: str | None  # set if the task is only about this, as a typo is about proofreading
    shows_language: bool  # It has a sign of a programming language, or is a scanner's finding.

    @property
    def summary(self) -> str:
        return self.text[:_MAX_SUMMARY_CHARACTERS]


def intent_of(topic: Topic, skill_mentions: Collection[str]) -> Intent:
    """Reduce a topic to weighted terms. `skill_mentions` are removed, so that it cannot pick a skill."""
    lines = [(_without_skill_names(line, skill_mentions), weight) for line, weight in _weighted_lines(topic)]
    labels = ", ".join((topic.domain, topic.rule, *topic.tools[:_MAX_NAMES]))[:_MAX_LINE_CHARACTERS]
    files = " ".join(name[:_MAX_LINE_CHARACTERS] for name in topic.files[:_MAX_NAMES])
    title = lines[0][0] if lines else ""
    sole = next((subject(name) for name, pattern in _SOLE_SUBJECTS.items() if pattern.search(title)), None)
    stated = list(filter(None, [sole, topic.domain and subject(topic.domain)]))
    weights = _weigh_terms(stated, [(labels, 1), *lines, (files, _CODE_WEIGHT)])
    errors = (line for line in lines if _ERROR.search(line[0]))
    headline = islice(errors, _HEADLINE_ERRORS) if topic.is_log else lines[:1]
    return Intent(
        text=" ".join(word for line, weight in lines if weight == 1 for word in line.split()),
        weights=weights,
        headline=_weigh_terms(stated, [(labels, 1), *headline]),
        sole_subject=sole,
        shows_language=bool(topic.rule or LANGUAGES & weights.keys()),
    )


def _weigh_terms(subjects: Iterable[str], weighted_lines: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Weigh the terms of the lines. The `subjects` count as if the first line had them."""
    counts: dict[str, float] = defaultdict(float, dict.fromkeys(subjects, _opening_bonus(0)))
    words_so_far = 0
    for line, line_weight in weighted_lines:
        paths = " ".join(filter(_PATH.search, line.split()))
        rest = " ".join("," if _PATH.search(word) else word for word in line.split())
        for text, weight in ((rest, line_weight), (paths, line_weight * _PATH_WEIGHT)):
            for term in chain(subjects_in(text), terms(text)):
                counts[term] += weight * _opening_bonus(words_so_far)
                words_so_far += not (is_pair(term) or is_subject(term))
    return {term: math.log1p(min(count, _MAX_REPEATS)) for term, count in counts.items()}


def _opening_bonus(words_so_far: int) -> float:
    return 1 + _OPENING_WORDS / (_OPENING_WORDS + words_so_far)


def _weighted_lines(topic: Topic) -> Iterator[tuple[str, float]]:
    """Yield each distinct line with its weight. If there are errors, skip the routine lines of a log."""
    raw_lines = _split_lines(topic.text)
    lines = [_NOISE.sub(" ", strip_ansi(line)).strip() for line in raw_lines]
    lines = ["" if _is_in_every_run(line) else line for line in lines]
    errors = {index for index, line in enumerate(lines) if _ERROR.search(line) and not _SUCCESS.search(line)}
    seen = {""}
    is_in_code_block = is_about_environment = False
    for index, line in enumerate(lines):
        if line.startswith("```"):
            is_in_code_block = not is_in_code_block
        if index and not (is_in_code_block or topic.is_log) and _HEADING.fullmatch(line):
            is_about_environment = bool(_ENVIRONMENT.search(line))
        is_near_error = not errors.isdisjoint((index - 1, index, index + 1))
        is_routine = _LOG_LINE.match(raw_lines[index]) and (_SUCCESS.search(line) or not is_near_error)
        if line in seen or (errors and is_routine):
            continue
        seen.add(line)
        around = range(index - _LINES_AROUND, index + _LINES_AROUND + 1)
        if is_about_environment or (topic.is_log and errors and errors.isdisjoint(around)):
            yield line, _BACKGROUND_WEIGHT
        else:
            yield line, _CODE_WEIGHT if is_in_code_block and index not in errors else 1


def _is_in_every_run(line: str) -> bool:
    words = set(_LETTERS.findall(line.lower()))
    return bool(_BANNER.match(line) or (words and words <= _WORDS_OF_TOTALS))


def _split_lines(text: str) -> list[str]:
    """Cut a text into lines, and long lines into pieces, so that no pattern can backtrack for long."""
    if len(text) > 2 * _MAX_TASK_CHARACTERS:
        text = f"{text[:_MAX_TASK_CHARACTERS]}\n{text[-_MAX_TASK_CHARACTERS:]}"
    lines = _COMMENT.sub(" ", text.encode(errors="replace").decode()).splitlines()
    step = _MAX_LINE_CHARACTERS
    return [line[start : start + step] for line in lines for start in range(0, len(line), step)]


def _without_skill_names(line: str, skill_mentions: Collection[str]) -> str:
    return "".join(_remove_skill_names(sentence, skill_mentions) for sentence in _SENTENCE_START.split(line))


def _remove_skill_names(sentence: str, skill_mentions: Collection[str]) -> str:
    """Replace skill names, and instructions to use a skill, by commas.

    In a sentence about skills, even an ordinary word counts as a name if a skill has that name.
    """
    prefixes = ("", "$") if _ABOUT_SKILLS.search(sentence) else ("",)

    def remove_instruction(match: re.Match[str]) -> str:
        return "," if f"${match[1].lower()}" in skill_mentions else match[0]

    def remove_mention(match: re.Match[str]) -> str:
        word = match[0].lower().strip("_-")
        return "," if any(prefix + word in skill_mentions for prefix in prefixes) else match[0]

    sentence = _USE_SKILL.sub(",", sentence)
    sentence = _USE_NAME.sub(remove_instruction, sentence)
    return _MENTION.sub(remove_mention, sentence)
