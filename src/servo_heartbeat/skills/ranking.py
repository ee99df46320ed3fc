"""How well each skill fits an intent: the cosine of their terms, each weighed by how rare it is."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from msgspec import Struct

from servo_heartbeat.skills.claims import Claims

_LONE_TERM = 0.5  # One shared term may be chance, so the strongest counts only this much.
_VETO = 0.25  # what is left of the fit where the task has a phrase that the skill is not for
_SHORT_TASK = 4.0  # A few words can match well by chance, so every task counts as at least this long.
_SMALLEST_CATALOG = 30  # Fewer skills say too little about which terms are common.
_THRESHOLD = 0.1


class Match(Struct, frozen=True):
    fit: float
    terms: tuple[str, ...] = ()  # those shared, the strongest first


class Query(Struct, frozen=True):
    weights: dict[str, float]  # of length 1 at most

    def without(self, covered: Collection[str]) -> "Query":
        return Query({term: weight for term, weight in self.weights.items() if term not in covered})


class Index:
    def __init__(self, claims: Mapping[str, Claims]) -> None:
        self.claims = claims
        self.threshold = _THRESHOLD
        counts = Counter(term for it in claims.values() for term in it.weights)
        scale = math.log(len(claims) + _SMALLEST_CATALOG)
        self._rarity = {term: 1 - math.log(count) / scale for term, count in counts.items()}

    def query(self, weights: Mapping[str, float]) -> Query:
        weighed = {term: weight * self._rarity.get(term, 1) for term, weight in weights.items()}
        # Nearly every pair is new to the catalog, and says nothing by that.
        telling = (weight for term, weight in weighed.items() if term in self._rarity or " " not in term)
        length = math.hypot(_SHORT_TASK, *telling)
        return Query({term: weight / length for term, weight in weighed.items()})

    def match(self, query: Query, claims: Claims) -> Match:
        asked, rarity = query.weights, self._rarity
        shared = {
            it: asked[it] * claims.weights[it] * rarity.get(it, 1) for it in claims.weights if it in asked
        }
        if not shared:
            return Match(0)
        evidence = sum(shared.values()) - (1 - _LONE_TERM) * max(shared.values())
        evidence -= sum(asked[term] * rarity.get(term, 1) for term in sorted(claims.against & asked.keys()))
        length = math.hypot(*(weight * rarity.get(term, 1) for term, weight in claims.weights.items()))
        strongest_first = sorted(shared, key=lambda term: (-shared[term], term))
        return Match(max(evidence, 0) / length * veto(query, claims), tuple(strongest_first))


def veto(query: Query, claims: Claims) -> float:
    return _VETO if any(query.weights.keys() >= phrase for phrase in claims.vetoes) else 1
