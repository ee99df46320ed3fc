"""Scores each skill against a task, by its words and, with the optional model, by its meaning."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Protocol

from msgspec.structs import replace

from servo_heartbeat.skills.claims import claims_of, extended_metadata
from servo_heartbeat.skills.intent import Intent, intent_of
from servo_heartbeat.skills.models import SkillHistory, SkillScore
from servo_heartbeat.skills.skill import Skill
from servo_heartbeat.skills.term_index import TermIndex, TermMatch
from servo_heartbeat.skills.terms import is_pair, original_words, terms
from servo_heartbeat.skills.topic import Topic
from servo_heartbeat.skills.vocabulary import is_subject, subject_name

_INTERFACE_WEIGHT = 0.05
_COST_WEIGHT = 0.02
_LATENCY_WEIGHT = 0.02
_RISK_WEIGHT = 0.04
_HISTORY_WEIGHT = 0.2
_TYPICAL_TOKENS = 5000
_TYPICAL_MILLISECONDS = 300_000

_MIN_THRESHOLD = 0.14
# In a larger catalog, some skill fits better by chance. The skills at these ranks show how well, and a share
# of their mean fit is added to the threshold.
_CHANCE_RANKS = slice(5, 12)
_CHANCE_WEIGHT = 0.3
_SIMILARITY_WEIGHT = 0.35  # scales the model's cosine to the range of a fit by words
_NEUTRAL_SIMILARITY = 0.43  # A higher cosine adds to the fit, and a lower one subtracts from it.
_SHORT_TASK_DISCOUNT = 0.5  # on what is subtracted, as the model knows few rule ids and tools
_MAX_MATCHED_WORDS = 6


class SimilarityModel(Protocol):
    def similarities(self, text: str) -> Mapping[str, float]:
        """Return how similar the text is in meaning to each skill, by name."""


class Scorer:
    """Prepares a catalog once, to score any number of tasks against it."""

    def __init__(
        self, skills: Mapping[str, Skill], history: Mapping[str, SkillHistory], model: SimilarityModel | None
    ) -> None:
        self.skills = skills
        self.history = history
        self.model = model
        self._claims = {name: claims_of(skill) for name, skill in skills.items()}
        self._mentions = {mention for skill in skills.values() for mention in _mentions_of(skill)}

    def scores(self, topic: Topic, absent: Collection[str]) -> "Scores":
        """Score a task, as if the skills named in `absent` were not in the catalog."""
        present = {name: claims for name, claims in self._claims.items() if name not in absent}
        index = TermIndex(present) if absent else self._full_index
        return Scores(self, index, intent_of(topic, self._mentions))

    @cached_property
    def _full_index(self) -> TermIndex:
        return TermIndex(self._claims)


class Scores:
    """The scores of all skills for one task, and the `threshold` that a fit must reach."""

    def __init__(self, scorer: Scorer, index: TermIndex, intent: Intent) -> None:
        self.intent = intent
        self.method = "words and meaning" if scorer.model else "words"
        self._scorer = scorer
        self._index = index
        self._query = index.query(intent)
        self._similarities = scorer.model.similarities(intent.text) if scorer.model else {}
        self._matches = {name: index.match(self._query, claims) for name, claims in index.claims.items()}
        by_chance = sorted((match.fit for match in self._matches.values()), reverse=True)[_CHANCE_RANKS]
        rank_count = _CHANCE_RANKS.stop - _CHANCE_RANKS.start
        self.threshold = _MIN_THRESHOLD + _CHANCE_WEIGHT * sum(by_chance) / rank_count

    def ranked(self) -> list[SkillScore]:
        """Return the scores, the best first. Without a model, skills that do not fit at all are left out."""
        scores = (self._score(name, match) for name, match in self._matches.items())
        related = (score for score in scores if score.fit > 0 or self._similarities)
        return sorted(related, key=lambda score: (-score.score, score.name))

    def add_extended_metadata(self, skill: Skill) -> None:
        """Match the skill again with its extended metadata, and keep the better result."""
        if extended := extended_metadata(skill):
            match = self._index.match(self._query, claims_of(skill, extended))
            if match.fit > self._matches[skill.name].fit:
                self._matches[skill.name] = match

    def with_matched_words(self, score: SkillScore) -> SkillScore:
        """Return the score with `matched` filled in. That takes time, so `ranked` leaves it out."""
        return replace(score, matched=self._matched_words(score.name, self._matches[score.name]))

    def remaining_fit(self, name: str, chosen: Collection[str]) -> tuple[float, tuple[str, ...]]:
        """Return a skill's fit and matched words for the part of the task that no chosen skill covers."""
        covered = {term for other in chosen for term in self._matches[other].terms}
        match = self._index.match(self._query.without(covered), self._index.claims[name])
        return match.fit, self._matched_words(name, match)

    def _matched_words(self, name: str, match: TermMatch) -> tuple[str, ...]:
        """Return the shared words as the skill spells them, so that no untrusted text is passed on."""
        skill = self._scorer.skills[name]
        text = " ".join([skill.description, name, *skill.triggers, *extended_metadata(skill)])
        spelled = original_words(text)
        words = (
            subject_name(term) if is_subject(term) else spelled.get(term, term)
            for term in match.terms
            if not is_pair(term)
        )
        return tuple(dict.fromkeys(words))[:_MAX_MATCHED_WORDS]

    def _score(self, name: str, match: TermMatch) -> SkillScore:
        fit = match.fit
        if self._similarities:
            by_meaning = _SIMILARITY_WEIGHT * (self._similarities[name] - _NEUTRAL_SIMILARITY)
            # What speaks against the skill reduces a gain, but not a loss.
            weight = match.factor if by_meaning > 0 else 1 - _SHORT_TASK_DISCOUNT * self._query.brevity
            fit += weight * by_meaning
        history = self._scorer.history.get(name, SkillHistory())
        factor = _boost(self._scorer.skills[name], self._query.words, history)
        return SkillScore(name, round(fit * factor, 4), round(fit, 4))


def proven_rate(history: SkillHistory) -> float:
    """Return the share of proven attempts. It starts at one half, as if one of two had been proven."""
    return (history.proven + 1) / (max(history.attempts, history.proven, 0) + 2)


def _mentions_of(skill: Skill) -> Iterator[str]:
    """Yield the ways in which a text can name the skill, such as `/name`.

    The bare name is left out if it is also a topic: a single word, or a term that the description uses.
    """
    for name in map(str.lower, {skill.name, skill.id, skill.folder.name}):
        yield from (f"${name}", f"/{name}", f"@{name}")
        if re.search("[-_]", name) and name not in skill.description.lower():
            yield name


def _boost(skill: Skill, task_terms: Collection[str], history: SkillHistory) -> float:
    """Return a factor near 1. It favours matching inputs and outputs, low cost and risk, and past success."""
    ports = [f"{port.name}, {port.type}" for port in (*skill.inputs, *skill.outputs)]
    matching_ports = sum(any(term in task_terms for term in terms(port)) for port in ports)
    return (
        1
        + _INTERFACE_WEIGHT * matching_ports / max(len(ports), 1)
        - _COST_WEIGHT * _saturate(skill.execution.tokens, _TYPICAL_TOKENS)
        - _LATENCY_WEIGHT * _saturate(skill.execution.timeout_ms or 0, _TYPICAL_MILLISECONDS)
        - _RISK_WEIGHT * _saturate(len(skill.scopes), 1)
        + _HISTORY_WEIGHT * (proven_rate(history) - 0.5)
    )


def _saturate(amount: int, typical: int) -> float:
    """Map an amount to the range from 0 to 1, with the typical amount at one half."""
    return amount / (amount + typical)
