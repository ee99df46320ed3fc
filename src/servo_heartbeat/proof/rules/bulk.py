"""A patch is small enough to read, and holds no secret."""

from collections import Counter
from collections.abc import Iterator
from typing import Final

from servo_heartbeat.proof.rules.charter import Charter
from servo_heartbeat.proof.rules.texts import content_of
from servo_heartbeat.proof.rules.violation import Rule, Violation
from servo_heartbeat.records.patches import Change, Patch

MAX_FILES: Final = 500
MAX_BYTES: Final = 2 * 1024 * 1024


def check_size(patch: Patch) -> Iterator[Violation]:
    if len(patch) > MAX_FILES:
        folders = Counter(change.path.partition("/")[0] for change in patch)
        why = f"Change at most {MAX_FILES} files, not {len(patch)}; leave generated files out."
        yield Violation(Rule.TOO_LARGE, folders.most_common(1)[0][0], why)
        return
    sizes = Counter({change.path: _changed_bytes(change) for change in patch})
    if sizes.total() > MAX_BYTES:
        why = f"Change at most {MAX_BYTES:,} bytes, not {sizes.total():,}; leave generated files out."
        yield Violation(Rule.TOO_LARGE, sizes.most_common(1)[0][0], why)


def check_secrets(patch: Patch, charter: Charter) -> Iterator[Violation]:
    for change in patch:
        path = charter.secrets.redact(change.path)
        if path != change.path or charter.secrets.appear_in(content_of(change.after)):
            yield Violation(Rule.HOLDS_SECRET, path, "Take the key or token out of this file.")


def _changed_bytes(change: Change) -> int:
    before, after = (Counter(content_of(blob).splitlines(True)) for blob in (change.before, change.after))
    return sum(len(line) * count for line, count in ((before - after) + (after - before)).items())
