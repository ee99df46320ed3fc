"""Who is served, and with how much. Money is counted in whole cents, so rounding can only go down."""

from collections.abc import Sequence
from decimal import Decimal
from math import isqrt

from servo_heartbeat.records.fleet import MATRIX_LIMIT, Backlog

CENT = Decimal("0.01")
# An attempt that its ceiling cuts short still uses up one of a finding's three.
USEFUL_SHARE = Decimal("0.50")
_IDLE_WEIGHT = 10  # as much as one issue: scanners find work that no sign shows
_RED_WEIGHT = 50


def seats(ceiling: Decimal) -> int:
    return min(int(ceiling // CENT), MATRIX_LIMIT)


def in_turn(names: Sequence[str], turn: int, seat_count: int) -> list[str]:
    """The names from where this turn starts. Each turn starts after the last one's seats."""
    ring = sorted(names, key=str.lower)
    start = turn * seat_count % len(ring) if len(ring) > seat_count else 0
    return ring[start:] + ring[:start]


def shares(ceiling: Decimal, backlogs: Sequence[Backlog]) -> list[Decimal]:
    """The same for each out of the first half, up to a useful share, and the rest by weight."""
    weights = list(map(_weight, backlogs))
    if not weights:
        return []
    least = min(USEFUL_SHARE, max(CENT, even_part(ceiling / 2, len(weights))))
    spare, total = int((ceiling - least * len(weights)) // CENT), sum(weights)
    return [least + spare * weight // total * CENT for weight in weights]


def even_part(amount: Decimal, among: int) -> Decimal:
    return int(amount // CENT) // among * CENT


def _weight(backlog: Backlog) -> int:
    """By the square root, as a beat attempts only a few issues however many there are."""
    return _IDLE_WEIGHT + isqrt(100 * max(backlog.open_issues, 0)) + _RED_WEIGHT * bool(backlog.is_red)
