import random
from decimal import Decimal

import pytest

from servo_heartbeat.fleet.shares import CENT, USEFUL_SHARE, in_turn, seats, shares
from servo_heartbeat.records.fleet import Backlog


def test_shares_are_whole_cents_that_grow_with_the_backlog_and_fit_the_ceiling():
    chance = random.Random(9)
    for _ in range(300):
        ceiling = CENT + Decimal(chance.randrange(10 ** chance.randint(1, 9))) / 10_000
        issues = sorted(chance.randrange(5000) for _ in range(chance.randint(1, seats(ceiling))))

        given = shares(ceiling, list(map(Backlog, issues)))

        assert ceiling - Decimal("0.01") * (len(given) + 1) < sum(given) <= ceiling
        assert (given, len(given) <= 256) == (sorted(given), True)
        least = USEFUL_SHARE if ceiling >= len(given) else CENT
        assert all(share >= least and share == round(share, 2) for share in given)


@pytest.mark.parametrize(("count", "seat_count"), [(7, 1), (7, 3), (8, 4), (600, 256)])
def test_everyone_is_served_in_any_full_round(count, seat_count):
    names = [f"acme/r{number}" for number in range(count)]
    for first in range(10):
        turns = range(first, first - (-count // seat_count))
        assert {it for turn in turns for it in in_turn(names, turn, seat_count)[:seat_count]} == set(names)
