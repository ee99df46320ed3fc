"""How well a skill's words fit an intent: cosines over its description and its name, by rarity of terms."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import repeat
from operator import mul

from msgspec import Struct

from servo_heartbeat.skills.claims import Claims
from servo_heartbeat.skills.words import is_pair

_NAME = 0.6  # against the description
_PAIR = 0.75  # against a word
_LONE_TERM = 0.5  # One shared term may be chance, so the strongest counts only this much.
_DISCLAIMED = 2.0  # against a term that the description has once
_VETOED = 0.25  # what is left of the fit where the task has a negative trigger
_SHORT_TASK = 4.0  # A few words can match well by chance, so every task counts as at least this long.
_FEW_SKILLS = 30  # Fewer say little about which terms are common.


class Match(Struct, frozen=True):
    fit: float
    terms: tuple[str, ...] = ()  # those shared, the strongest first
    kept: float = 1  # the share of any fit that is left by what the skill is not for


class Query(Struct, frozen=True):
    weights: dict[str, float]

    def without(self, covered: Collection[str]) -> "Query":
        return Query({term: weight for term, weight in self.weights.items() if term not in covered})


class Index:
    def __init__(self, claims: Mapping[str, Claims]) -> None:
        self.claims = claims
        counts: Counter[str] = Counter()
        for each in claims.values():
            counts.update(each.said.keys() | each.name.keys())
        # A term of one skill weighs 1 in a catalog of any size, so that one threshold serves them all.
        scale = math.log(len(claims) + _FEW_SKILLS)
        self._rarity = {
            term: (1 - math.log(count) / scale) * (_PAIR if is_pair(term) else 1)
            for term, count in counts.items()
        }

    def query(self, weights: Mapping[str, float]) -> Query:
        weighed = {term: weight * self._rarity.get(term, 1) for term, weight in weights.items()}
        # Nearly every pair is new to the catalog, and says nothing by that.
        telling = (weight for term, weight in weighed.items() if term in self._rarity or not is_pair(term))
        length = math.hypot(_SHORT_TASK, *telling)
        return Query({term: weight / length for term, weight in weighed.items()})

    def match(self, query: Query, claims: Claims) -> Match:
        asked = query.weights
        said, length = self._shared(asked, claims.said)
        named, name_length = self._shared(asked, claims.name)
        fit = (sum(said.values()) - (1 - _LONE_TERM) * max(said.values(), default=0)) / length
        fit += _NAME * sum(named.values()) / name_length
        against = _disclaimed(asked, claims) / length
        kept = 1 - against / max(fit, against) if against else 1
        if any(asked.keys() >= trigger for trigger in claims.negative_triggers):
            kept *= _VETOED
        shared = named | said
        return Match(fit * kept, tuple(sorted(shared, key=lambda term: (-shared[term], term))), kept)

    def _shared(
        self, asked: Mapping[str, float], field: Mapping[str, float]
    ) -> tuple[dict[str, float], float]:
        """What each shared term gives, and the length of the field: each word more thins out the others."""
        rarity = self._rarity.get
        shared = {
            term: asked[term] * weight * rarity(term, 1) for term, weight in field.items() if term in asked
        }
        return shared, math.hypot(*map(mul, field.values(), map(rarity, field, repeat(1)))) if shared else 1


def _disclaimed(asked: Mapping[str, float], claims: Claims) -> float:
    """A word counts against a skill if only a disclaimer has it, and doubly if the task has that phrase."""
    weights: dict[str, float] = {}
    for phrase in claims.disclaimers:
        weight = _DISCLAIMED if asked.keys() >= phrase else 1
        for term in asked.keys() & phrase - claims.said.keys() - claims.name.keys():
            weights[term] = max(weights.get(term, 0), weight)
    return math.fsum(asked[term] * weight for term, weight in weights.items())
