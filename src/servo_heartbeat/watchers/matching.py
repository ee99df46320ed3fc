"""Recognises a known finding among a scan's hits, even after its code has moved or changed."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.findings import Finding, digest
from servo_heartbeat.watchers.pack import Hit
from servo_heartbeat.watchers.source_file import CodeLocation, SourceFile, short_digest

_NUMBER = re.compile(r"(?<![\w.-])\d+(?![\w-]|\.\d)")  # a line number or a length, but not a version


class Signature(Struct, frozen=True, array_like=True, gc=False):
    """What identifies a finding, without its line number. Stored by position: add new fields only at the end.

    The texts after `path` are digests. A field that is None is unknown, and matches nothing.
    """

    rule: str
    path: str  # empty for a finding about the whole project
    content: str  # the rule, the message and the statement; it is the finding's evidence digest
    message: str | None = None  # without its numbers
    statement: str | None = None
    before: str | None = None
    after: str | None = None
    scope: str | None = None
    is_import: bool = False
    is_on_first_line: bool = False
    exact_message: str | None = None  # with its numbers
    file_words: str | None = None  # the file without whitespace and punctuation


class Position(Struct, frozen=True, array_like=True, gc=False):
    """A finding's line in the last commit that was scanned. Stored by position."""

    line: int
    words: str | None = None  # a digest of that line alone, which tells the lines of a statement apart


class SignedHit(Struct, frozen=True, gc=False):
    """A hit with its signature, and the finding ids that comments at its line link to."""

    hit: Hit
    signature: Signature
    links: tuple[str, ...]
    position: Position | None = None  # None unless it is about a line of a tracked file


# Two signatures match if their keys are equal and hold no None.
MatchKey = Callable[[Signature], tuple[Hashable, ...]]

# The strictest key comes first, so that if one of two identical lines is fixed, its finding is left over.
BETWEEN_SAME_CODE: tuple[MatchKey, ...] = (
    lambda sig: (sig.path, sig.content, sig.scope, sig.before, sig.after, sig.exact_message),
    lambda sig: (sig.path, sig.content, sig.scope, sig.before, sig.after),
)
_WITH_A_NEIGHBOUR: tuple[MatchKey, ...] = (
    *BETWEEN_SAME_CODE,
    lambda sig: (sig.path, sig.content, sig.scope, sig.before),
    lambda sig: (sig.path, sig.content, sig.scope, sig.after),
)
_IN_RENAMED_SCOPE: MatchKey = attrgetter("path", "content", "before", "after")
IN_SAME_SCOPE: MatchKey = attrgetter("path", "content", "scope")
ANYWHERE_IN_FILE: MatchKey = attrgetter("path", "content")
NEAR_SAME_CODE = (*_WITH_A_NEIGHBOUR, _IN_RENAMED_SCOPE)
SAME_CODE_AND_SCOPE = (*_WITH_A_NEIGHBOUR, IN_SAME_SCOPE)
SAME_CODE = (*SAME_CODE_AND_SCOPE, _IN_RENAMED_SCOPE, ANYWHERE_IN_FILE)
# A hit on the first line may be about the whole file.
ON_FIRST_LINE: tuple[MatchKey, ...] = (
    lambda sig: (sig.path, sig.rule, sig.message, sig.is_on_first_line or None),
)
SAME_STATEMENT: MatchKey = attrgetter("path", "rule", "statement")
EDITED: tuple[MatchKey, ...] = (
    SAME_STATEMENT,  # The scanner's message changed.
    # The statement changed, but it has kept a neighbour.
    lambda sig: (sig.path, sig.rule, sig.message, sig.scope, sig.before, sig.after),
    lambda sig: (sig.path, sig.rule, sig.message, sig.scope, sig.before),
    lambda sig: (sig.path, sig.rule, sig.message, sig.scope, sig.after),
    # An import sorter may have split or joined the imports.
    lambda sig: (sig.path, sig.rule, sig.message, sig.scope, sig.is_import or None),
    *ON_FIRST_LINE,
)
# A formatter may split a line into several statements, but it does not change the file's words.
REFORMATTED: tuple[MatchKey, ...] = (lambda sig: (sig.path, sig.rule, sig.message, sig.file_words),)
IN_ANOTHER_FILE: tuple[MatchKey, ...] = (
    lambda sig: (sig.content, sig.scope, sig.before, sig.after),
    lambda sig: (sig.rule, sig.message, sig.file_words),
)
SAME_MESSAGE: tuple[MatchKey, ...] = (lambda sig: (sig.path, sig.rule, sig.message),)


class Matching:
    """Pairs the hits of a scan with finding ids, one to one. Each step considers only what is left."""

    def __init__(self, hits: Sequence[SignedHit], positions: Mapping[str, Position]) -> None:
        self._hits = hits
        self._positions = positions
        self._unmatched = dict(enumerate(hits))
        self._index_by_id: dict[str, int] = {}

    @property
    def found(self) -> dict[str, SignedHit]:
        """The matched hits by finding id, in the order of the hits."""
        finding_ids = sorted(self._index_by_id, key=self._index_by_id.__getitem__)
        return {finding_id: self._hits[self._index_by_id[finding_id]] for finding_id in finding_ids}

    @property
    def unmatched(self) -> list[SignedHit]:
        return list(self._unmatched.values())

    def left_of(self, known: Mapping[str, Signature]) -> dict[str, Signature]:
        """Return those of the findings that have no hit yet."""
        return {finding_id: sig for finding_id, sig in known.items() if finding_id not in self._index_by_id}

    @contextmanager
    def only(self, is_wanted: Callable[[SignedHit], bool]) -> Iterator[None]:
        """Within this block, leave the other hits unmatched."""
        others = {index: signed for index, signed in self._unmatched.items() if not is_wanted(signed)}
        self._unmatched = {index: signed for index, signed in self._unmatched.items() if index not in others}
        yield
        self._unmatched = dict(sorted((self._unmatched | others).items()))

    def follow_links(self, known: Mapping[str, Signature]) -> None:
        """Match each hit whose `heartbeat:finding` comment names a known finding of the same rule."""
        for index, signed in list(self._unmatched.items()):
            for finding_id in signed.links:
                is_free = finding_id in known and finding_id not in self._index_by_id
                if is_free and known[finding_id].rule == signed.signature.rule:
                    self._assign(finding_id, index)
                    break

    def recognise(
        self, known: Mapping[str, Signature], match_keys: Iterable[MatchKey], *, needs_same_line: bool = False
    ) -> None:
        """Match hits with known findings, trying the keys in order. Lines with the same words go first."""
        for match_key in match_keys:
            self.pair(known, match_key, self._words_of_finding, _words_of_hit)
            if not needs_same_line:
                self.pair(known, match_key, lambda _: True, lambda _: True)

    def pair(
        self,
        known: Mapping[str, Signature],
        match_key: MatchKey,
        place_of_finding: Callable[[str], Hashable],
        place_of_hit: Callable[[SignedHit], Hashable],
    ) -> None:
        """Match findings with hits that have the same key and the same place, in the order of their lines."""
        if not self._unmatched:
            return
        ids_by_key: dict[Hashable, deque[str]] = defaultdict(deque)
        for finding_id, signature in self.left_of(known).items():
            if None not in (key := (*match_key(signature), place_of_finding(finding_id))):
                ids_by_key[key].append(finding_id)
        if not ids_by_key:
            return
        for index, signed in list(self._unmatched.items()):
            if finding_ids := ids_by_key.get((*match_key(signed.signature), place_of_hit(signed))):
                self._assign(finding_ids.popleft(), index)

    def assign_new_ids(self, watcher: str, taken: Container[str]) -> None:
        """Give each unmatched hit a new id. Ids are not random, so `watch scan` and `watch emit` agree."""
        duplicates: dict[tuple[str, str], int] = defaultdict(int)
        for index, signed in list(self._unmatched.items()):
            key = signed.signature.path, signed.signature.content
            while True:
                finding_id = digest("watcher", watcher, *key, duplicates[key])
                if finding_id not in taken and finding_id not in self._index_by_id:
                    break
                duplicates[key] += 1
            self._assign(finding_id, index)

    def _words_of_finding(self, finding_id: str) -> str | None:
        position = self._positions.get(finding_id)
        return position.words if position else None

    def _assign(self, finding_id: str, index: int) -> None:
        self._index_by_id[finding_id] = index
        del self._unmatched[index]


def sign_hits(hits: Sequence[Hit], tracked: Collection[str], read: Callable[[str], str]) -> list[SignedHit]:
    """Return the hits with their signatures, sorted by path and line.

    Only files in `tracked` are read, because a scanner can name any path.
    """
    signed: list[SignedHit] = []
    digest_of = cache(short_digest)
    path, source = None, None
    for hit in sorted(hits, key=lambda hit: (hit.path or "", hit.line or 0)):
        if hit.path != path:
            path = hit.path
            source = SourceFile(path, read(path)) if path and path in tracked else None
        location, position = CodeLocation(), None
        if source and hit.line and not hit.is_of_file:
            location = source.locate(hit.line)
            position = Position(hit.line, digest_of(source.words_on(hit.line)))
        message = digest_of(_NUMBER.sub("", hit.message))
        statement = digest_of(location.statement) if location.statement else None
        signature = Signature(
            rule=hit.rule,
            path=path or "",
            content=digest(hit.rule, message, statement),
            message=message,
            statement=statement,
            before=digest_of(location.before),
            after=digest_of(location.after),
            scope=digest_of(location.scope),
            is_import=location.statement.startswith(("import", "from")),
            is_on_first_line=hit.line == 1,
            exact_message=digest_of(hit.message),
            file_words=source.words_digest if source else None,
        )
        signed.append(SignedHit(hit, signature, location.links, position))
    return signed


def signature_of(finding: Finding) -> Signature:
    """Return the part of a finding's signature that the inbox holds."""
    return Signature(finding.evidence.rule or "", finding.evidence.path or "", finding.evidence_digest or "")


def renamed(signatures: Mapping[str, Signature], renames: Mapping[str, str]) -> dict[str, Signature]:
    """Return the signatures with new paths. `renames` maps an old path to the new one."""
    return {
        finding_id: replace(sig, path=renames[sig.path]) if sig.path in renames else sig
        for finding_id, sig in signatures.items()
    }


def _words_of_hit(signed: SignedHit) -> str | None:
    return signed.position.words if signed.position else None
