"""Gives each hit of a scan the id of the finding that it is. Git's line mapping decides where it can."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from operator import attrgetter

from servo_heartbeat.watchers.line_map import LineMap
from servo_heartbeat.watchers.matching import (
    ANYWHERE_IN_FILE,
    BETWEEN_SAME_CODE,
    EDITED,
    IN_ANOTHER_FILE,
    IN_SAME_SCOPE,
    NEAR_SAME_CODE,
    ON_FIRST_LINE,
    REFORMATTED,
    SAME_CODE,
    SAME_CODE_AND_SCOPE,
    SAME_STATEMENT,
    Matching,
    MatchKey,
    Position,
    Signature,
    SignedHit,
    renamed,
)

_MESSAGES: tuple[MatchKey, ...] = (
    lambda sig: (sig.path, sig.rule, sig.exact_message),
    lambda sig: (sig.path, sig.rule, sig.message),
)
_ON_UNCHANGED_LINE: tuple[MatchKey, ...] = (*_MESSAGES, lambda sig: (sig.path, sig.rule))
# For a line that moved within its statement, such as a parameter, or that git took for a new copy of it.
_BESIDE_SAME_CODE: tuple[MatchKey, ...] = (
    lambda sig: (sig.path, sig.rule, sig.message, sig.scope, sig.before),
    lambda sig: (sig.path, sig.rule, sig.message, sig.scope, sig.after),
)
_IN_SAME_FUNCTION: MatchKey = attrgetter("path", "rule", "message", "scope")
_IN_SAME_STATEMENT: MatchKey = attrgetter("path", "rule", "message", "statement", "scope", "before", "after")


class Tracker:
    """Matches the hits of a scan with the findings of the scan before it."""

    def __init__(
        self,
        hits: Sequence[SignedHit],
        known: Mapping[str, Signature],
        positions: Mapping[str, Position],
        line_maps: Mapping[str, LineMap],
    ) -> None:
        """`known` has the files' present paths. `line_maps` has only the files with a known history."""
        self._known, self._positions, self._line_maps = known, positions, line_maps
        self._hits, self._matching = hits, Matching(hits, positions)
        self._mapped = {key: sig for key, sig in known.items() if key in positions and sig.path in line_maps}

    def match(self, former: Mapping[str, Signature], files: Collection[str]) -> Matching:
        """Go from the surest evidence to the weakest. `former` are closed findings, which may return."""
        self._matching.follow_links({**former, **self._known})
        self._follow_unchanged_lines()
        self._follow_changed_lines()
        self._match_without_history(files)
        with self._matching.only(lambda signed: not signed.hit.fixable):  # A fixer fixes code, not a file.
            self._matching.recognise(self._known, ON_FIRST_LINE)
        self._matching.recognise(former, (*NEAR_SAME_CODE, IN_SAME_SCOPE))
        from_inbox = {key: sig for key, sig in former.items() if sig.scope is None}
        self._matching.recognise(from_inbox, (ANYWHERE_IN_FILE,))
        return self._matching

    def _follow_unchanged_lines(self) -> None:
        """Match each finding with the hit on its own line, unless git took one function for another.

        Git does that with lines that are alike, when functions change places.
        """
        matching = self._matching
        lines = {key: line for key in self._mapped if (line := self._new_line(key))}
        self._pair_on_lines(lines, [attrgetter("path", "rule", "exact_message", "scope")])
        left = {key: IN_SAME_SCOPE(sig) for key, sig in matching.left_of(self._mapped).items()}
        in_both = set(left.values()) & {IN_SAME_SCOPE(signed.signature) for signed in matching.unmatched}
        hit_lines = {
            (signed.signature.path, signed.hit.line, signed.signature.rule)
            for signed in matching.unmatched
            if IN_SAME_SCOPE(signed.signature) in in_both
        }
        swapped = {
            key
            for key, home in left.items()
            if home in in_both and (self._known[key].path, lines.get(key), self._known[key].rule) in hit_lines
        }
        self._pair_on_lines({key: line for key, line in lines.items() if key not in swapped})
        if swapped:
            in_doubt = {key: self._known[key] for key in left if left[key] in in_both}
            matching.recognise(in_doubt, SAME_CODE_AND_SCOPE)

    def _follow_changed_lines(self) -> None:
        """Match the findings whose line was edited or moved. A line that stayed is never taken for them."""
        matching = self._matching
        left = matching.left_of(self._mapped)
        changed = {key: sig for key, sig in left.items() if not self._new_line(key)}
        matching.recognise(changed, REFORMATTED)
        with matching.only(self._is_on_added_line):
            matching.recognise(left, BETWEEN_SAME_CODE)
            self._pair_on_edited_lines(changed, [IN_SAME_SCOPE])
            matching.recognise(changed, NEAR_SAME_CODE)
            self._pair_on_edited_lines(changed, _MESSAGES)
            matching.recognise(left, _BESIDE_SAME_CODE, needs_same_line=True)
            for match_key in (IN_SAME_SCOPE, ANYWHERE_IN_FILE):
                matching.recognise(self._unique(changed, match_key), (match_key,))
            matching.pair(changed, _IN_SAME_FUNCTION, self._old_region_and_words, self._new_region_and_words)
            alone = self._unique(left, _IN_SAME_FUNCTION)
            matching.recognise(alone, (_IN_SAME_FUNCTION,), needs_same_line=True)

    def _match_without_history(self, files: Collection[str]) -> None:
        """Match the other findings by their code and its neighbours."""
        matching = self._matching
        known = {key: sig for key, sig in self._known.items() if key not in self._mapped}
        matching.recognise(known, SAME_CODE)
        if in_deleted := {key: sig for key, sig in known.items() if sig.path and sig.path not in files}:
            # Git may have missed a rename. One finding that turns up elsewhere shows where its file went.
            matching.recognise(in_deleted, IN_ANOTHER_FILE)
            found = matching.found
            renames = {in_deleted[key].path: found[key].signature.path for key in found if key in in_deleted}
            known = renamed(known, renames)
            matching.recognise(known, SAME_CODE)
        matching.recognise(known, (*REFORMATTED, SAME_STATEMENT))
        # In a changed statement, the order of several like findings does not show which is which.
        old, new = _repeated(self._known.values()), _repeated(signed.signature for signed in self._hits)
        alone = {key: sig for key, sig in known.items() if _IN_SAME_STATEMENT(sig) not in old}
        for match_key in EDITED:
            matching.recognise(known, (match_key,), needs_same_line=True)
            with matching.only(lambda signed: _IN_SAME_STATEMENT(signed.signature) not in new):
                matching.recognise(alone, (match_key,))

    def _pair_on_lines(
        self, lines: Mapping[str, int], match_keys: Sequence[MatchKey] = _ON_UNCHANGED_LINE
    ) -> None:
        """Match each finding with a hit on the line that is given for it."""
        findings = {key: self._known[key] for key in lines}
        for match_key in match_keys:
            self._matching.pair(findings, match_key, lines.get, lambda signed: signed.hit.line)

    def _pair_on_edited_lines(self, changed: Mapping[str, Signature], match_keys: Sequence[MatchKey]) -> None:
        by_rank: defaultdict[int, dict[str, int]] = defaultdict(dict)
        hit_lines = {(s.signature.path, s.signature.rule, s.hit.line) for s in self._matching.unmatched}
        for key, sig in self._matching.left_of(changed).items():
            edits = self._line_maps[sig.path].edited_into(self._positions[key].line)
            for rank, line in enumerate(line for line in edits if (sig.path, sig.rule, line) in hit_lines):
                by_rank[rank][key] = line
        for lines in by_rank.values():
            self._pair_on_lines(lines, match_keys)

    def _unique(self, findings: Mapping[str, Signature], match_key: MatchKey) -> dict[str, Signature]:
        """Return the findings that share this key with no other. Only those cannot be mistaken."""
        counts: Counter[Hashable] = Counter(map(match_key, self._known.values()))
        return {key: sig for key, sig in findings.items() if counts[match_key(sig)] == 1}

    def _new_line(self, finding_id: str) -> int | None:
        return self._line_maps[self._known[finding_id].path].new_line(self._positions[finding_id].line)

    def _old_region_and_words(self, finding_id: str) -> Hashable:
        position = self._positions[finding_id]
        return self._line_maps[self._known[finding_id].path].old_region(position.line), position.words

    def _new_region_and_words(self, signed: SignedHit) -> Hashable:
        position, line_map = signed.position, self._line_maps[signed.signature.path]
        return position and (line_map.new_region(position.line), position.words)

    def _is_on_added_line(self, signed: SignedHit) -> bool:
        line_map = self._line_maps.get(signed.signature.path)
        return bool(line_map and signed.position and line_map.is_added(signed.position.line))


def _repeated(signatures: Iterable[Signature]) -> set[Hashable]:
    """Return the keys that several findings of one statement share."""
    counts = Counter(_IN_SAME_STATEMENT(sig) for sig in signatures if sig.statement)
    return {key for key, count in counts.items() if count > 1}
