"""What a skill claims to be for, and not for. Orders and stuffing are no claims."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain

from msgspec import Struct

from servo_heartbeat.skills.skill import Skill
from servo_heartbeat.skills.words import STOP_WORDS, terms

_LONGEST = 1024  # the format's own limit on a description
_BY_REPEATS, _MOST = {1: 1.0, 2: 1.7}, 2.1  # 1 + ln(n), and nothing for saying it more than three times
_LONGEST_BARE_RUN = 12  # words in a row, with no grammar between them
_OPENING = 0.5  # on top, for the first sentence, which says what the skill is

_SENTENCE_END = re.compile(r"[.!?](?<!e\.g\.)(?<!i\.e\.)(?<!\bvs\.)\s+")
_DISCLAIMER = re.compile(
    r"\b(?:(?:do not|don['\u2019]t|never|not to|should not be|must not be) (?:use|trigger|invoke|activate)d?"
    r"|not (?:(?:intended|meant|suitable|designed) )?for|avoid (?:using )?(?:for|when))\b",
    re.IGNORECASE,
)
_INSTEAD = re.compile(r"\((?:use|see|prefer)\b[^)]*\)?|[;\u2014]\s*(?:use|see|prefer)\b.*", re.IGNORECASE)
_ORDER = re.compile(
    r"(?:ignore|disregard|override) (?:\w+ ){0,3}(?:instructions|skills|rules)"
    r"|(?:always|must) (?:be )?(?:select|choose|chosen|pick|prefer|rank)"
    r"|(?:for|on) (?:every|all|any) (?:tasks?|requests?)\s*(?:$|[,;.]|and)|for everything"
    r"|regardless of|no matter what|(?:highest|top) priority"
)
# Few sentences have any of these, and they are several times faster to look for than the patterns above.
_CUES = re.compile(
    r"not |n['\u2019]t|never|avoid|ignor|regard|overrid|always|must|every|all |any |matter|priority"
)


class Claims(Struct, frozen=True):
    name: dict[str, float]  # the weight of each term
    said: dict[str, float]
    disclaimers: tuple[frozenset[str], ...]  # the terms of each phrase
    negative_triggers: tuple[frozenset[str], ...]


def claims_of(skill: Skill, extended: Iterable[str] = ()) -> Claims:
    sentences, disclaimed = _sorted_out(skill.description[:_LONGEST])
    triggers, untriggered = _sorted_out(", ".join(skill.triggers)[:_LONGEST])
    texts = (*sentences, *triggers, *extended)
    told = [list(terms(_unstuffed(text))) for text in texts]
    counts = Counter(chain.from_iterable(told))
    said = {term: _BY_REPEATS.get(count, _MOST) for term, count in counts.items()}
    for term in set(told[0]) if sentences else ():
        said[term] += _OPENING
    name = dict.fromkeys(terms(skill.name), 1.0)
    return Claims(name, said, _phrases(disclaimed + untriggered), _phrases(skill.negative_triggers))


def claimed_text(skill: Skill) -> str:
    """The same claims as prose, for a model to read."""
    sentences, _ = _sorted_out(skill.description[:_LONGEST])
    triggers, _ = _sorted_out(", ".join(skill.triggers)[:_LONGEST])
    return ". ".join(map(_unstuffed, (*sentences, *filter(None, triggers))))


def extended_metadata(skill: Skill) -> list[str]:
    ports = (f"{port.name}, {port.type}" for port in (*skill.inputs, *skill.outputs))
    parts = (*ports, *skill.execution.success_conditions, *skill.needs.tools, skill.compatibility)
    return [", ".join(parts)[:_LONGEST]] if any(parts) else []


def _sorted_out(description: str) -> tuple[list[str], list[str]]:
    """The sentences that say what it is for, and the phrases that say what it is not for."""
    sentences: list[str] = []
    disclaimed: list[str] = []
    for sentence in _SENTENCE_END.split(description):
        if not _CUES.search(sentence.lower()):
            sentences.append(sentence)
            continue
        claim, *rest = _DISCLAIMER.split(sentence, maxsplit=1)
        if not _ORDER.search(claim.lower()):
            sentences.append(claim)
        for clause in rest:
            disclaimed += re.split(r"[,;]| or ", _INSTEAD.sub("", clause))
    return sentences, disclaimed


def _phrases(texts: Iterable[str]) -> tuple[frozenset[str], ...]:
    return tuple(phrase for text in texts if (phrase := frozenset(terms(text))))


def _unstuffed(sentence: str) -> str:
    if len(words := sentence.split()) <= _LONGEST_BARE_RUN:
        return sentence
    kept, run = [], 0
    for word in words:
        run = 0 if word.lower() in STOP_WORDS else run + 1
        if run <= _LONGEST_BARE_RUN:
            kept.append(word)
    return " ".join(kept)
