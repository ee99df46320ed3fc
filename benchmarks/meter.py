"""What the meter adds to a request's first byte, and how much of a ceiling it lets an agent spend.

Run: python -m benchmarks.meter
"""

import contextlib
import http.client
import itertools
import json
import multiprocessing
import statistics
import tempfile
import time
from decimal import Decimal
from pathlib import Path

from tests.budget.rig import MESSAGES, Conversation, Rig, body_for
from tests.standins.provider import ANTHROPIC_KEY, ProviderStandIn

CEILING = Decimal("2.00")
PAIRS = 200
SEEDS = range(5)
TURN_SIZES = ((500, 300), (1_500, 600), (1_500, 2_000), (4_000, 1_000))  # tokens of tool result, of output


def serve(pipe):
    with ProviderStandIn() as provider:
        pipe.send(provider.url)
        pipe.recv()


@contextlib.contextmanager
def provider_apart():
    """In a process of its own, so that it does not take turns with the meter's threads."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=serve, args=(theirs,))
    process.start()
    try:
        yield ours.recv()
    finally:
        ours.send("stop")
        process.join()


def first_byte_ms(url, key, content):
    started = time.perf_counter()
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request("POST", MESSAGES, content, {"x-api-key": key})
    reply = connection.getresponse()
    reply.read(1)
    elapsed = time.perf_counter() - started
    reply.read()
    connection.close()
    assert reply.status == 200
    return elapsed * 1000


def added_ms(kilobytes):
    """The same request in turn straight to the provider and through the meter, which fsyncs each time."""
    turns = [{"role": "user", "content": [{"type": "text", "text": "word " * 400}]}] * (kilobytes // 2)
    content = json.dumps(body_for(MESSAGES, messages=turns, stream=True)).encode()
    with (
        tempfile.TemporaryDirectory() as folder,
        provider_apart() as url,
        Rig(Path(folder), url, "1000", daily="1000") as rig,
    ):
        return statistics.median(
            first_byte_ms(rig.url, rig.key, content) - first_byte_ms(url, ANTHROPIC_KEY, content)
            for _ in range(PAIRS)
        )


def until_refused(conversation):
    with (
        tempfile.TemporaryDirectory() as folder,
        ProviderStandIn(conversation.script) as provider,
        Rig(Path(folder), provider.url, CEILING) as rig,
    ):
        conversation.go_on_until_refused(rig)
    assert rig.meter.halted_by
    return provider.bill / CEILING, len(provider.charges)


def main():
    for kilobytes in (20, 100, 500):
        print(f"first byte of a {kilobytes} KB request: {added_ms(kilobytes):+.1f} ms (median of {PAIRS})")
    for (result, output), compact_at in itertools.product(TURN_SIZES, (100_000, None)):
        runs = [until_refused(Conversation(MESSAGES, result, output, compact_at, seed)) for seed in SEEDS]
        shares, turns = zip(*runs, strict=True)
        print(
            f"{result} tokens in and {output} out a turn, compacting at {compact_at or 'no size'}: "
            f"{min(shares):.0%} to {max(shares):.0%} of {CEILING} spent, in {statistics.median(turns)} turns"
        )


if __name__ == "__main__":
    main()
