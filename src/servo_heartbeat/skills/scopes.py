"""The rights that a skill asks for, under one name each however they are spelled."""

import re
from collections.abc import Iterable

DEFAULT_SCOPES = ("writes",)  # Editing its checkout is what an agent is for.

_SPELLINGS = {
    "network": r"net(work\w*)?|internet|https?|web\w*|fetch\w*|download\w*|remote|external",
    "writes": r"writ\w+|edit\w*|modif\w+|creat\w+|mutat\w+",
    "messaging": r"messag\w+|e?mail\w*|notif\w+|send\w*|chat",
    "deletion": r"delet\w+|remov\w+|destr\w+",
    "publication": r"publi[cs]\w+|deploy\w*|releas\w+|push\w*|upload\w*",
    "purchases": r"purchas\w+|pay\w*|buy\w*|billing|spend\w*",
}
_HARMLESS = re.compile(
    r"reads?|only|readonly|none|local|files?|filesystem|fs|repo\w*|workspace|code|docs|tests?"
)
_WORD = re.compile(r"[^\W_]+")
_OF_TOOLS = {"webfetch": "network", "websearch": "network", "write": "writes", "edit": "writes"}


def scopes_named(names: Iterable[str]) -> tuple[str, ...]:
    """A right that is not known stays under its own name, so that it is not allowed by default."""
    scopes = set()
    for name in names:
        words = _WORD.findall(name.lower())
        known = known_scopes([name])
        is_local = words and all(_HARMLESS.fullmatch(word) or known_scopes([word]) for word in words)
        # Writing is allowed by default, but `slack:write` is no write to the checkout.
        scopes |= known if is_local or known - set(DEFAULT_SCOPES) else {name.lower()}
    return tuple(sorted(scopes))


def known_scopes(texts: Iterable[str]) -> set[str]:
    words = {word for text in texts for word in _WORD.findall(text.lower())}
    return {scope for word in words for scope, pattern in _SPELLINGS.items() if re.fullmatch(pattern, word)}


def scopes_of_tools(allowed_tools: Iterable[str]) -> list[str]:
    tools = re.findall(r"\w+", re.sub(r"\([^()]*\)", " ", " ".join(allowed_tools).lower()))
    return [_OF_TOOLS[tool] for tool in tools if tool in _OF_TOOLS]
