"""Text as terms: stems of words, of the parts of compounds, and of neighbouring pairs."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from unicodedata import normalize

from Stemmer import Stemmer

_FUNCTION_WORDS = """
    a about above across after again against all along already also always am among an and another any
    anything are as at be because been before being below between both but by can cannot could d did didn do
    does doesn doing don done down during e each eg either else etc even ever every everything few for from
    further g had has have having he her here him his how however i ie if in into is isn it its itself just ll
    m many may me might more most much must my neither never no nor not nothing now of off on once one only
    onto or other our out over own per please re s same shall she should since so some something still such t
    than that the their them then there these they this those though through thus to too under until up upon
    us ve very via vs was we were what when whenever where whether which while who whom whose why will with
    within without won would yet you your
"""
# Nearly every description says these of itself.
_SELF_TALK = (
    "ask asked asks help helps include includes including need needs skill skills use used uses using"
)
STOP_WORDS = frozenset(f"{_FUNCTION_WORDS} {_SELF_TALK}".split())

_TOKEN = re.compile(r"[^\W_]+(?:\+\+|#)?|[,;:()\n|]|\.(?!\w)")
_DOTNET = re.compile(r"\.(?<!\w\.)net\b", re.IGNORECASE)
_PART = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|\d+")
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]+")  # Chinese and Japanese
_stem = Stemmer("english", 0).stemWord


def terms(text: str) -> Iterator[str]:
    """A pair has a space in it."""
    previous = ""
    for token in _TOKEN.findall(_DOTNET.sub("dotnet", normalize("NFKC", text))):
        whole, parts = _stems(token)
        if whole:
            yield whole
        for part in parts:
            if part and previous:
                yield f"{previous} {part}"
            if previous := "" if part.isdigit() else part:  # A number tells only after a word: "python 3".
                yield part


def spelled(stems: Iterable[str], text: str) -> tuple[str, ...]:
    """The words of the text that have these stems, for a person to read."""
    words: dict[str, str] = {}
    for token in reversed(_TOKEN.findall(text)):
        whole, parts = _stems(token)
        words |= dict.fromkeys((whole, *parts), token.lower())
    return tuple(dict.fromkeys(words.get(stem, stem) for stem in stems if not is_pair(stem)))


def is_pair(term: str) -> bool:
    return " " in term


@lru_cache(maxsize=65_536)
def _stems(token: str) -> tuple[str, tuple[str, ...]]:
    """The compound, if it is one, and its parts. An empty part breaks a phrase."""
    if not token.isascii():
        runs = _UNSPACED.findall(token)
        parts = [run[at : at + 2] for run in runs for at in range(max(len(run) - 1, 1))]
        return "", tuple(map(_stemmed, parts + _UNSPACED.sub(" ", token).split()))
    parts = _PART.findall(token) if token.isalnum() else []
    if len(parts) > 1:
        return _stemmed(token), tuple(map(_stemmed, parts))
    return "", (_stemmed(token) if token[0].isalnum() else "",)


def _stemmed(word: str) -> str:
    word = word.lower()
    return "" if word in STOP_WORDS or (len(word) == 1 and not word.isdigit()) else str(_stem(word))
