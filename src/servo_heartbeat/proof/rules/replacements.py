"""Finds what takes the place of a removed test or assertion, anywhere in a patch.

With a replacement, the test was renamed, moved or rewritten, and a person can judge that.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from servo_heartbeat.proof.rules import idioms
from servo_heartbeat.proof.rules.base import RuleContext, is_test_name
from servo_heartbeat.proof.rules.outline import Edit, Item, Role
from servo_heartbeat.proof.rules.suites import FileOutlines

_MIN_SHARED_WORDS = 0.5  # the share of a removed test's or assertion's words that its replacement must have
_MIN_SHARED_TITLE = 0.75  # the same for the words of a test's name, if the body is rewritten too


class NewTestCode(Struct, frozen=True):
    """What a patch adds to test code that can run."""

    test_names: frozenset[str]  # of the tests that are new in their file or suite
    asserting_titles: tuple[frozenset[str], ...]  # the words in the name of each new test that asserts
    test_words: tuple[Counter[str], ...]  # for each new or changed test, the words that it gains
    assertion_words: tuple[Counter[str], ...]  # the words of each new assertion
    asserting: frozenset[str]  # the names of the tests and helpers that gain an assertion
    helpers: frozenset[str]  # the names of all helpers that assert, new or not
    file_names: frozenset[str]  # of the new files

    def replaces_test(self, test: Item) -> bool:
        """Return whether a new test has this one's name, perhaps extended or reworded, or half its words."""
        title = _title_words(test.name)
        is_extended = len(title) > 1 and any(title <= _title_words(name) for name in self.test_names)
        needed = max(2, len(title) * _MIN_SHARED_TITLE)
        is_reworded = any(len(title & other) >= needed for other in self.asserting_titles)
        has_its_name = test.name in self.test_names or is_extended or is_reworded
        return has_its_name or _has_most_of(_words(test), self.test_words)

    def replaces_assertions(self, removed: Sequence[Item], edit: Edit) -> bool:
        """Return whether their test has a new assertion or helper, or each has a similar new one."""
        owner = next((owner.name for owner in reversed(edit.owners) if owner.name), "")
        called = {name for new in edit.added for name in re.findall(r"(\w+)!?\(", new.item.code)}
        has_new = owner in self.asserting or any(idioms.has_assertion(new.item) for new in edit.added)
        moved = (_has_most_of(_words_in(check.code), self.assertion_words) for check in removed)
        return has_new or not called.isdisjoint(self.helpers) or all(moved)

    def has_file_like(self, path: str) -> bool:
        """Return whether a new test file has this one's name, in any folder and any language."""
        return _stem(path) in self.file_names


def find_new_code(files: Mapping[str, FileOutlines], context: RuleContext) -> NewTestCode:
    """Return what the patch adds to these files, which are given by their paths."""
    names: set[str] = set()
    assertions: set[str] = set()
    asserting: set[str] = set()
    helpers: set[str] = set()
    words = []
    titles = []
    for path, outlines in files.items():
        old = dict(_named_items(outlines.before))
        # pytest collects only files with certain names, so a test that moves to another file may be lost.
        is_collected = is_test_name(path) or path in context.tracked or not path.endswith(".py")
        for place, item in _named_items(outlines.after):
            before = old.get(place, Item("", ""))
            checks = Counter(check.code for check in idioms.assertions(item))
            if checks and item.role is not Role.TEST:
                helpers.add(item.name)
            if gained := checks - Counter(check.code for check in idioms.assertions(before)):
                assertions.update(gained)
                asserting.add(item.name)
            if item.role is Role.TEST and is_collected and item.code != before.code:
                words.append(_words(item) - _words(before))
                if place not in old:
                    names.add(item.name)
                if checks and place not in old:
                    titles.append(_title_words(item.name))
    new_files = frozenset(_stem(path) for path in files if path not in context.tracked and is_test_name(path))
    return NewTestCode(
        test_names=frozenset(names),
        asserting_titles=tuple(titles),
        test_words=tuple(words),
        assertion_words=tuple(map(_words_in, assertions)),
        asserting=frozenset(asserting),
        helpers=frozenset(helpers),
        file_names=new_files,
    )


def _named_items(item: Item, owners: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Item]]:
    """Yield the file and each test, suite and helper that can run, with the names that lead to it."""
    is_uncollected_class = item.head.startswith("class ") and item.holds_tests and "Test" not in item.head
    if idioms.DISABLED_CASE.search(item.head) or idioms.ALWAYS_TRUE.search(item.head) or is_uncollected_class:
        return
    if item.name or not (owners or item.head):
        owners = (*owners, item.name)
        yield owners, item
    for part in item.parts:
        for inner in part.items:
            yield from _named_items(inner, owners)


def _words(test: Item) -> Counter[str]:
    body = "".join(part.code for part in test.parts).strip("{}") or test.head
    return _words_in(body)


def _title_words(name: str) -> frozenset[str]:
    return frozenset(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|\d+", name)) - {"test"}


def _words_in(code: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", code))


def _has_most_of(words: Counter[str], candidates: Sequence[Counter[str]]) -> bool:
    needed = max(1, words.total() * _MIN_SHARED_WORDS)
    return any((words & candidate).total() >= needed for candidate in candidates)


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]
