"""Works out how to undo a fixer's change to the hits that must stay, and to as little else as possible."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from servo_heartbeat.watchers.line_map import Hunk, LineMap
from servo_heartbeat.watchers.pack import Hit
from servo_heartbeat.watchers.source_file import split_statements

_NAME = re.compile(r"\w+(?:\.\w+)*")
_TOKEN = re.compile(r"\w+|\S")
_MAX_LINES_TO_DIVIDE = 300  # in one hunk; a longer one is restored whole


class Restore(NamedTuple):
    """Old lines to put in the place of new ones."""

    old: range
    new: range
    edits: dict[int, str | None]  # old lines that come back with a shorter text; None means not at all


def plan_restores(line_map: LineMap, kept: Sequence[Hit], unwanted: Sequence[Hit]) -> Iterator[Restore]:
    """Yield, in order, what to put back in one file so that the `kept` hits stay.

    What the fixer deleted for an `unwanted` hit stays deleted. Lines are the base's, and an unwanted hit may
    have none.
    """
    last = None
    for line in sorted({hit.line for hit in kept if hit.line}):
        if not (hunk := line_map.hunk_at(line)):
            continue
        if len(hunk.old) == len(hunk.new):
            index = hunk.old.index(line)
            one_line = Hunk(line, [hunk.removed[index]], hunk.new[index], [hunk.added[index]])
            yield _restore(one_line, kept, unwanted)
        elif hunk is not last:
            yield _restore(hunk, kept, unwanted)
        last = hunk


def _restore(hunk: Hunk, kept: Sequence[Hit], unwanted: Sequence[Hit]) -> Restore:
    """Restore a hunk, except for the statements and list items that only unwanted hits are about."""
    lines: dict[int, str | None] = dict(zip(hunk.old, hunk.removed, strict=True))
    original, fixed = lines.copy(), _TOKEN.findall("\n".join(hunk.added))

    def cut(edits: dict[int, str | None]) -> None:
        """Make a cut only if the fixer made it too: its version must still be a part of what is left."""
        tokens = iter(_TOKEN.findall("\n".join(filter(None, (lines | edits).values()))))
        if all(token in tokens for token in fixed):
            lines.update(edits)

    text = "".join(f"{line}\n" for line in hunk.removed)
    if len(lines) > _MAX_LINES_TO_DIVIDE or "\ufffd" in text:  # A line that is not UTF-8 cannot be rewritten.
        return Restore(hunk.old, hunk.new, {})
    kept = [hit for hit in kept if hit.line in lines]
    rules = {hit.rule for hit in kept}
    names = _names(hit for hit in unwanted if hit.rule in rules) - _names(kept)
    unwanted_rows = {hit.line for hit in unwanted}
    for statement in split_statements(kept[0].path or "", text):
        rows = hunk.old[statement.first_line - 1 : statement.last_line]
        found = [name for name in _NAME.findall(statement.code) if name in names]
        if not any(hit.line in rows for hit in kept) and (found or not unwanted_rows.isdisjoint(rows)):
            cut(dict.fromkeys(rows))
        for row, name in product(rows, found):
            if (line := lines[row]) and (shorter := _without_item(line, name)) != line:
                cut({row: shorter if shorter.strip() else None})
    return Restore(hunk.old, hunk.new, {row: line for row, line in lines.items() if line != original[row]})


def _names(hits: Iterable[Hit]) -> set[str]:
    """Return the names in the hits' messages. `typing.List` also gives `List`."""
    dotted = (name.split(".") for hit in hits for name in _NAME.findall(hit.message))
    return {".".join(parts[start:]) for parts in dotted for start in range(len(parts))}


def _without_item(line: str, name: str) -> str:
    """Remove a name, with any alias, from a list that is separated by commas."""
    item = rf"(?<![\w.])(?<! as ){re.escape(name)}(?: as \w+)?(?![\w.])"
    return re.sub(rf"{item}, *|, *{item}(?!,)|^\s*{item}$", "", line, count=1)
