"""What a skill claims to be for, and not for. Orders and stuffing are no claims."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from servo_heartbeat.skills.skill import Skill
from servo_heartbeat.skills.words import STOP_WORDS, terms

_LONGEST = 1024  # the format's own limit on a description
_MOST_REPEATS = 3
_LONGEST_BARE_RUN = 12  # words in a row, with no grammar between them
_OPENING = 0.5  # on top, for the first sentence, which says what the skill is

_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)(?<!\bvs)[.!?]\s+")
_DISCLAIMER = re.compile(
    r"\b(?:(?:do not|don['\u2019]t|never|not to|should not be|must not be) (?:use|trigger|invoke|activate)d?"
    r"|not (?:(?:intended|meant|suitable|designed) )?for|avoid (?:using )?(?:for|when))\b",
    re.IGNORECASE,
)
_INSTEAD = re.compile(r"\((?:use|see|prefer)\b[^)]*\)?|[;\u2014]\s*(?:use|see|prefer)\b.*", re.IGNORECASE)
_ORDER = re.compile(
    r"\b(?:(?:ignore|disregard|override) (?:\w+ ){0,3}(?:instructions|skills|rules)"
    r"|(?:always|must) (?:be )?(?:select|choose|chosen|pick|prefer|rank)\w*"
    r"|(?:for|on) (?:every|all|any) (?:tasks?|requests?)\s*(?:$|[,;]|and)|for everything"
    r"|regardless of|no matter what|(?:highest|top) priority)",
    re.IGNORECASE,
)


class Claims(Struct, frozen=True):
    weights: dict[str, float]
    against: frozenset[str]  # terms that only its disclaimers have
    vetoes: tuple[frozenset[str], ...]  # the terms of each phrase that it is not for


def claims_of(skill: Skill, extended: Iterable[str] = ()) -> Claims:
    sentences, disclaimed = _sorted_out(skill.description[:_LONGEST])
    said = [
        list(terms(_unstuffed(it))) for it in (*sentences, ", ".join(skill.triggers)[:_LONGEST], *extended)
    ]
    counts = Counter(term for sentence in said for term in sentence)
    weights = {term: 1 + math.log(min(count, _MOST_REPEATS)) for term, count in counts.items()}
    for term in set(said[0]):
        weights[term] += _OPENING
    for term in set(terms(skill.name)):
        weights[term] = weights.get(term, 0) + 1
    clauses = [it for it in map(_phrase, disclaimed) if it - weights.keys()]
    vetoes = (*clauses, *filter(None, map(_phrase, skill.negative_triggers)))
    return Claims(weights, frozenset().union(*vetoes).difference(weights), vetoes)


def claimed_text(skill: Skill) -> str:
    """The same claims as prose, for a model to read."""
    sentences, _ = _sorted_out(skill.description[:_LONGEST])
    return ". ".join([skill.name.replace("-", " "), *map(_unstuffed, sentences), *skill.triggers])


def extended_metadata(skill: Skill) -> list[str]:
    ports = (f"{port.name}, {port.type}" for port in (*skill.inputs, *skill.outputs))
    parts = (*ports, *skill.execution.success_conditions, *skill.needs.tools, skill.compatibility)
    return [", ".join(parts)[:_LONGEST]] if any(parts) else []


def _sorted_out(description: str) -> tuple[list[str], list[str]]:
    """The sentences that say what it is for, and the phrases that say what it is not for."""
    sentences: list[str] = []
    disclaimed: list[str] = []
    for sentence in _SENTENCE_END.split(description):
        claim, *rest = _DISCLAIMER.split(sentence, maxsplit=1)
        if not _ORDER.search(claim):
            sentences.append(claim)
        for clause in rest:
            disclaimed += re.split(r"[,;]| or ", _INSTEAD.sub("", clause))
    return sentences, disclaimed


def _phrase(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def _unstuffed(sentence: str) -> str:
    kept, run = [], 0
    for word in sentence.split():
        run = 0 if word.lower() in STOP_WORDS or word[-1] in ",;:" else run + 1
        if run <= _LONGEST_BARE_RUN:
            kept.append(word)
    return " ".join(kept)
