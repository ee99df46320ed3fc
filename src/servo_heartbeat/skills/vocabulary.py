"""What the router knows without a catalog: which words are common, and which are signs of a subject.

A catalog of twenty skills cannot show that `test` is a common word and `Playwright` is not, nor that `TS2322`
has to do with TypeScript. The English word frequencies of symspellpy and `vocabulary.yaml` say so.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.resources import files
from itertools import islice

import yaml

from servo_heartbeat.skills.terms import stems

_MARK = "#"  # starts a term that is a subject, such as `#security`
_TOKEN = re.compile(r"\.?[^\W_]+(?:\+\+|\+1|#)?")
_MAX_WORDS_IN_SIGN = 3
_FREQUENCIES = "frequency_dictionary_en_82_765.txt"  # a word and its count a line, the most common first
_RANKED_WORDS = 30_000  # Any other word is rare.
_MIDDLE_RANK = 4000  # The word at this rank has the specificity 0.5.
_EVERYDAY_SPECIFICITY = 0.1


class _Signs:
    """The table of subjects, indexed by sign."""

    def __init__(self, signs_by_subject: dict[str, str]) -> None:
        self._table = signs_by_subject
        self.by_words: dict[tuple[str, ...], set[str]] = defaultdict(set)
        self.by_pattern: dict[re.Pattern[str], set[str]] = defaultdict(set)
        for name in signs_by_subject:
            for sign in self._of(name):
                if sign.startswith("/"):
                    self.by_pattern[re.compile(sign.strip("/"))].add(subject(name))
                else:
                    first, *rest = _TOKEN.findall(sign)
                    self.by_words[(first, *(word.lstrip(".") for word in rest))].add(subject(name))
        self.first_words = {words[0].lower() for words in self.by_words if len(words) > 1}

    def _of(self, name: str) -> Iterator[str]:
        for sign in self._table[name].split(", "):
            yield from self._of(sign[1:]) if sign.startswith("$") else [sign]


def subject(name: str) -> str:
    """Return the term for a subject of the table."""
    return _MARK + name.replace(" ", "-")


def subject_name(term: str) -> str:
    return term.removeprefix(_MARK).replace("-", " ")


def is_subject(term: str) -> bool:
    return term.startswith(_MARK)


def subjects_in(text: str) -> set[str]:
    """Return the subjects that the text has a sign of. `SQL injection` is one sign, and not also `SQL`."""
    tokens = _TOKEN.findall(text)
    words = [token.lstrip(".") for token in tokens]
    found: set[str] = set()
    end_of_phrase = 0
    for index, token in enumerate(tokens):
        if words[index].lower() in _SIGNS.first_words:
            for end in range(index + 2, min(index + _MAX_WORDS_IN_SIGN, len(words)) + 1):
                if of_phrase := _look_up(*words[index:end]):
                    found |= of_phrase
                    end_of_phrase = end
        of_token = _subjects_of_token(token)
        found |= of_token & LANGUAGES if index < end_of_phrase else of_token
    return found


def subjects_of_name(name: str) -> set[str]:
    """Return the subjects in a skill's name. It is in lower case, and `go` there means the language."""
    return subjects_in(name) | subjects_in(name.title()) | LANGUAGES & set(map(subject, name.split("-")))


@lru_cache(maxsize=65_536)
def specificity(stem: str) -> float:
    """Return how telling a shared word is: 1 for a rare one, and near 0 for a common one."""
    subjects = _subjects_of_token(f".{stem}")
    if stem in _EVERYDAY or (subjects and subjects <= LANGUAGES):  # `python` and `py` are everyday words too.
        return _EVERYDAY_SPECIFICITY
    rank = _english_ranks().get(stem)
    return 1 if rank is None else rank / (rank + _MIDDLE_RANK)


@cache
def _english_ranks() -> dict[str, int]:
    """Return each stem's place among English words, by its most common form."""
    with files("symspellpy").joinpath(_FREQUENCIES).open(encoding="utf-8-sig") as file:
        words = [line.partition(" ")[0] for line in islice(file, _RANKED_WORDS)]
    return {stem: rank for rank, stem in reversed(list(enumerate(stems(words))))}


@lru_cache(maxsize=65_536)
def _subjects_of_token(token: str) -> frozenset[str]:
    word = token.lstrip(".")
    by_pattern = (subjects for pattern, subjects in _SIGNS.by_pattern.items() if pattern.fullmatch(word))
    return frozenset().union(_look_up(token), _look_up(word), *by_pattern)


def _look_up(*words: str) -> set[str]:
    spellings = (words, tuple(map(str.lower, words)))
    singulars = ((*spelling[:-1], spelling[-1].removesuffix("s")) for spelling in spellings)
    return {found for key in (*spellings, *singulars) for found in _SIGNS.by_words.get(key, ())}


_TABLE = yaml.safe_load(files(__package__).joinpath("vocabulary.yaml").read_text(encoding="utf-8"))
_SIGNS = _Signs(_TABLE["languages"] | _TABLE["subjects"])
_EVERYDAY = frozenset(stems(_TABLE["everyday"].split()))
LANGUAGES = frozenset(map(subject, _TABLE["languages"]))
