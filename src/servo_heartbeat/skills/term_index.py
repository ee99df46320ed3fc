"""Matches a task with one skill, in two ways that are added up.

The cosine of their words suits a long task and a large catalog. A short finding shares only a word or two
with the right skill, so there the clues count: a shared subject, a rare word or a phrase.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.skills.claims import Claims
from servo_heartbeat.skills.intent import Intent
from servo_heartbeat.skills.terms import is_pair
from servo_heartbeat.skills.vocabulary import LANGUAGES, is_subject, specificity, subject

_NAME_WEIGHT = 0.6  # The description has the weight 1.
_SHORT_NAME_DISCOUNT = 0.15  # for the shortest task, in which a word of the name is a clue as well
_PAIR_WEIGHT = 0.75  # A single word has the weight 1.
_STRONGEST_TERM_WEIGHT = 0.5  # One shared term may be chance, so the strongest one counts less.
_MIN_SUPPORT = 0.3  # of each shared term. The cosine counts in full once the support adds up to 1.
_DISCLAIMED_PHRASE_WEIGHT = 2.0  # A term that the description has once has the weight 1.
_EXTRA_LENGTH = 4.0  # added to the length of a task's vector, because a few terms can match well by chance
_EXTRA_SKILLS = 30  # added to the size of the catalog, as a small one shows little about which terms are rare
_SMALL_CATALOG = 80  # In a larger one, many skills share each clue, and only the cosine tells them apart.
_MIDDLE_LENGTH = 5.5  # of a task's vector, about 35 distinct words. The brevity there is 0.5.
_FADING_POWER = 8  # The higher it is, the faster the brevity falls around that length.

# What a clue adds to the fit of the shortest task, if it is...
_SUBJECT_CLUE = 0.21  # a subject in the skill's name
_PROPER_NAME_CLUE = 0.17  # a rare word that its description writes with a capital letter
_WORD_CLUE = 0.065  # any other rare word
_PAIR_CLUE = 0.016
_NEXT_CLUE_WEIGHT = 0.5  # Clues often repeat each other, so each counts less than the stronger one before it.
_MAX_CLUE_MENTIONS = 1.1  # A term has this weight if the task has it once, at its start.
_HEADLINE_WEIGHT = 0.7  # for the clues in a long task's headline, as the rest may be about more
_BROAD_SUBJECTS = LANGUAGES | {subject("lint")}  # Most findings have one, and are about something narrower.
_BROAD_SUBJECT_WEIGHT = 0.3
_BROAD_SKILL_WEIGHT = 0.7  # instead, if the skill is named after nothing else

# The share of the fit that remains if the task...
_OTHER_LANGUAGE_FACTOR = 0.2  # is in another programming language
_MISSING_SUBJECT_FACTOR = 0.6  # lacks a subject in the skill's name

Weights = Mapping[str, float]  # by term


class TermMatch(Struct, frozen=True):
    """How well one skill fits a task."""

    fit: float
    terms: tuple[str, ...]  # the shared ones, the strongest first
    factor: float  # 1, or less if the task is one that the skill is not for; already in `fit`


class Query(Struct, frozen=True):
    """A task's terms, scaled by their rarity in a catalog."""

    intent: Intent
    words: Weights  # a vector for the cosine
    clues: Weights  # words and subjects
    brevity: float  # near 1 for a few words and a small catalog, and near 0 for a long text or a large one

    def without(self, covered: Collection[str]) -> "Query":
        """Return the rest of the task, for a further skill. Clues alone do not justify one."""
        words = {term: weight for term, weight in self.words.items() if term not in covered}
        return replace(self, words=words, clues={})


class TermIndex:
    """Knows how rare each term is in a catalog, and matches tasks with skills much like TF-IDF."""

    def __init__(self, claims: Mapping[str, Claims]) -> None:
        self.claims = claims
        skills_per_term: Counter[str] = Counter()
        for skill_claims in claims.values():
            skills_per_term.update({*skill_claims.description, *skill_claims.name, *skill_claims.subjects})
        # A word that only one skill has gets the rarity 1 in any catalog, so one threshold suits all sizes.
        scale = math.log(len(claims) + _EXTRA_SKILLS)
        self._rarity = {
            term: (1 - math.log(count) / scale) * (_PAIR_WEIGHT if is_pair(term) else 1)
            for term, count in skills_per_term.items()
        }

    def query(self, intent: Intent) -> Query:
        """Prepare a task. A long one mentions many things in passing, so its clues are in its headline."""
        words, length = self._vector(intent.weights)
        brevity = self._brevity(length)
        clues = _fade(intent.weights, brevity)
        _, headline_length = self._vector(intent.headline)
        for term, weight in _fade(intent.headline, self._brevity(headline_length)).items():
            clues[term] = max(clues[term], _HEADLINE_WEIGHT * weight)
        divisor = math.hypot(_EXTRA_LENGTH, length)
        return Query(intent, {term: weight / divisor for term, weight in words.items()}, clues, brevity)

    def match(self, query: Query, claims: Claims) -> TermMatch:
        """Score one skill's description, name and subjects, and reduce that for what speaks against it."""
        in_description, description_length = self._overlap(query.words, claims.description)
        in_name, name_length = self._overlap(query.words, claims.name)
        words = in_name | in_description
        shared = [*words, *(term for term in claims.subjects if term in query.clues)]
        factor = _mismatch_factor(query.intent, claims)
        if not shared:
            return TermMatch(0, (), factor)

        discount = (1 - _STRONGEST_TERM_WEIGHT) * max(in_description.values(), default=0)
        name_weight = _NAME_WEIGHT * (1 - _SHORT_NAME_DISCOUNT * query.brevity)
        cosine = (sum(in_description.values()) - discount) / description_length
        cosine += name_weight * sum(in_name.values()) / name_length
        if penalty := _disclaimer_penalty(query.words, claims) / description_length:
            factor *= 1 - penalty / max(cosine, penalty)

        # A few common words are often shared by chance.
        support = math.fsum(_MIN_SUPPORT + (0 if is_pair(term) else specificity(term)) for term in words)
        clues = {term: query.clues.get(term, 0) * self._clue_weight(term, claims) for term in shared}
        strongest = sorted(shared, key=lambda term: (-clues[term], -words.get(term, 0), term))
        by_clues = math.fsum(clues[term] * _NEXT_CLUE_WEIGHT**place for place, term in enumerate(strongest))
        fit = (cosine * min(support, 1) + by_clues) * factor
        if not query.intent.weights.keys() >= claims.named_subjects - LANGUAGES:
            fit *= _MISSING_SUBJECT_FACTOR  # It is not in `factor`, as the task may have it in other words.
        return TermMatch(fit, tuple(strongest), factor)

    def _vector(self, weights: Weights) -> tuple[Weights, float]:
        """Return the words, scaled by their rarity, and the length of that vector."""
        rarity = self._rarity.get
        words = {term: weight * rarity(term, 1) for term, weight in weights.items() if not is_subject(term)}
        # Nearly every pair is unknown to the catalog, so unknown pairs do not count toward the length.
        counted = (weight for term, weight in words.items() if term in self._rarity or not is_pair(term))
        return words, math.hypot(*counted)

    def _brevity(self, length: float) -> float:
        by_catalog = (_SMALL_CATALOG / max(len(self.claims), _SMALL_CATALOG)) ** 2
        return by_catalog / (1 + (length / _MIDDLE_LENGTH) ** _FADING_POWER)

    def _clue_weight(self, term: str, claims: Claims) -> float:
        """Return the weight of a term that the task shares with the skill."""
        is_named = term in claims.named_subjects
        rarity = 1 if is_named else self._rarity.get(term, 1)
        if is_pair(term):
            return _PAIR_CLUE * rarity
        if not is_subject(term):
            weight = _PROPER_NAME_CLUE if term in claims.proper_names else _WORD_CLUE
            return weight * specificity(term) * rarity
        weight = _SUBJECT_CLUE * claims.subjects[term] * rarity
        if term not in _BROAD_SUBJECTS:
            return weight
        return weight * (_BROAD_SKILL_WEIGHT if is_named and len(claims.name) == 1 else _BROAD_SUBJECT_WEIGHT)

    def _overlap(self, query: Weights, field: Weights) -> tuple[dict[str, float], float]:
        """Return the score of each shared term, and the field's length to divide it by."""
        rarity = self._rarity.get
        shared = {
            term: query[term] * weight * rarity(term, 1) for term, weight in field.items() if term in query
        }
        if not shared:
            return shared, 1
        return shared, math.hypot(*[weight * rarity(term, 1) for term, weight in field.items()])


def _fade(weights: Weights, brevity: float) -> dict[str, float]:
    """Return how much each term counts as a clue in a text of this brevity."""
    return {term: min(weight, _MAX_CLUE_MENTIONS) * brevity for term, weight in weights.items()}


def _mismatch_factor(intent: Intent, claims: Claims) -> float:
    """Return 1, or less if the skill is for another kind of task."""
    present = intent.weights.keys()
    if intent.sole_subject and intent.sole_subject not in claims.subjects:
        return 0
    if any(present >= trigger for trigger in claims.negative_triggers):
        return 0
    if intent.shows_language and claims.languages and present.isdisjoint(claims.languages):
        return _OTHER_LANGUAGE_FACTOR
    return 1


def _disclaimer_penalty(query: Weights, claims: Claims) -> float:
    """Sum the task's terms that only a disclaimer has. They count more if the task has the entire phrase."""
    weights: dict[str, float] = {}
    for phrase in claims.disclaimers:
        weight = _DISCLAIMED_PHRASE_WEIGHT if query.keys() >= phrase else 1
        for term in query.keys() & (phrase - claims.description.keys() - claims.name.keys()):
            weights[term] = max(weights.get(term, 0), weight)
    return math.fsum(query[term] * weight for term, weight in weights.items())
