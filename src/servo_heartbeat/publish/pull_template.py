"""Finds a repository's pull request template, and fills it in."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum

from servo_heartbeat.render.escape import plain, with_look_alikes
from servo_heartbeat.render.markdown import section
from servo_heartbeat.render.outline import Section, split_sections

MAX_TEMPLATE_BYTES = 16_000

# In GitHub's order. A folder of templates has no default, so only one for fixes is taken from it.
_PATHS = tuple(
    re.compile(rf"{folder}pull_request_template{name}(?:\.md|\.txt)?", re.IGNORECASE)
    for name in ("", r"/[^/]*(?:bug|fix|default)[^/]*")
    for folder in (r"\.github/", "", "docs/")
)
_BOX = re.compile(r"^([ \t>]*(?:[-*+]|\d+[.)])[ \t]+)\[[ xX]?\](?!\()", re.MULTILINE)
_ISSUE_PLACEHOLDER = re.compile(r"^[-*> \t]*(?:close|fix|resolve)\w*[:* ]*#.*$", re.IGNORECASE | re.MULTILINE)


class Part(StrEnum):
    """A part of a description that a template may have a place for. The value is its usual heading."""

    CAUSE = "Problem"
    CHANGE = "Change"
    ISSUES = "Issue"
    PROOF = "Proof"


_NOT_FOR_PROSE = re.compile(
    r"\b(?:types?|kind|checklist|breaking|release|changelog|user.facing|screenshots?|additional|other)\b"
)
_HEADINGS = {  # The first that matches decides.
    Part.PROOF: re.compile(r"\b(?:test(?:s|ed|ing)?|verif\w+|validat\w+)\b"),
    Part.ISSUES: re.compile(
        r"\b(?:(?:related|linked|which|relevant) (?:issue|ticket)|issue (?:n|l))|^issues?$"
    ),
    Part.CAUSE: re.compile(
        r"^(?!what this)(?:.*\b)?(?:motivation|purpose|problem|context|background|why|current)\b"
    ),
    Part.CHANGE: re.compile(r"\b(?:descri\w+|summary|solution|changes?|overview|what|new behaviou?r)\b"),
}


def find_template(paths: Iterable[str]) -> str | None:
    """Return the path of the template, among a repository's files."""
    named = sorted(path for path in paths if "pull_request_template" in path.lower())
    return next((path for pattern in _PATHS for path in named if pattern.fullmatch(path)), None)


def fill_template(
    template: str, parts: Mapping[Part, Sequence[str]], proof_heading: str = Part.PROOF
) -> list[str]:
    """Return the template's blocks with each part under the heading that asks for it.

    The cause and the change always come first. A part that no heading asks for gets one of its own. No box
    is ticked: what a box claims is free text, so heartbeat cannot know that it has checked just that.
    """
    unplaced = {part: blocks for part, blocks in parts.items() if blocks}
    first: list[str] = []
    rest: list[str] = []
    for each in split_sections(plain(template)):
        part = _part_for(each.title)
        answer = unplaced.pop(part, ()) if part else ()
        if answer and part in (Part.CAUSE, Part.CHANGE):
            first += _blocks(each, answer)
        else:
            rest += _blocks(each, answer)
    return [
        *section(Part.CAUSE, unplaced.get(Part.CAUSE, ())),
        *first,
        *section(Part.CHANGE, unplaced.get(Part.CHANGE, ())),
        *unplaced.get(Part.ISSUES, ()),
        *rest,
        *section(proof_heading, unplaced.get(Part.PROOF, ())),
    ]


def keep_ticks(body: str, earlier: str) -> str:
    """Return a new description with the ticks that a person made in the earlier one."""
    boxes = (line.rstrip() for line in earlier.splitlines() if _BOX.match(line))
    by_unticked = {_BOX.sub(r"\1[ ]", line): line for line in boxes}
    return "\n".join(by_unticked.get(line.rstrip(), line) for line in body.split("\n"))


def _part_for(heading: str) -> Part | None:
    words = " ".join(re.findall(r"[a-z]+", heading.lower()))
    if _NOT_FOR_PROSE.search(words):
        return None
    return next((part for part, pattern in _HEADINGS.items() if pattern.search(words)), None)


def _blocks(template: Section, answer: Sequence[str]) -> Iterator[str]:
    """Yield one section. An answer replaces its instructions, but not its boxes."""
    text = _BOX.sub(r"\1[ ]", _ISSUE_PLACEHOLDER.sub("", template.text)).strip()
    if answer:
        text = "\n".join(filter(_BOX.match, text.splitlines()))
    # A mention or an example such as "Fixes #1" must have no effect.
    yield from filter(None, (with_look_alikes(template.heading), *answer, with_look_alikes(text)))
