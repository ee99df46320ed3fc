"""Who is served, and with how much. Money is counted in whole cents, so rounding can only go down."""

from collections.abc import Sequence
from decimal import Decimal
from math import isqrt

from servo_heartbeat.records.fleet import MATRIX_LIMIT, Backlog

# An attempt that its ceiling cuts short still uses up one of a finding's three.
LEAST_SHARE = Decimal("0.50")
_CENT = Decimal("0.01")
_IDLE_WEIGHT = 10  # as much as one issue: scanners find work that no sign shows
_RED_WEIGHT = 50


def seats(ceiling: Decimal) -> int:
    return min(int(ceiling // LEAST_SHARE), MATRIX_LIMIT)


def in_turn(names: Sequence[str], turn: int, seat_count: int) -> list[str]:
    """The names from where this turn starts. Each turn starts after the last one's seats."""
    ring = sorted(names, key=str.lower)
    start = turn * seat_count % len(ring) if len(ring) > seat_count else 0
    return ring[start:] + ring[:start]


def shares(ceiling: Decimal, backlogs: Sequence[Backlog]) -> list[Decimal]:
    """The least useful share for each, and the rest by weight. There must be a seat for each."""
    weights = list(map(_weight, backlogs))
    spare, total = int((ceiling - LEAST_SHARE * len(weights)) // _CENT), sum(weights)
    return [LEAST_SHARE + spare * weight // total * _CENT for weight in weights]


def even_part(amount: Decimal, among: int) -> Decimal:
    return int(amount // _CENT) // among * _CENT


def _weight(backlog: Backlog) -> int:
    """By the square root, as a beat attempts only a few issues however many there are."""
    return _IDLE_WEIGHT + isqrt(100 * max(backlog.open_issues, 0)) + _RED_WEIGHT * backlog.is_red
