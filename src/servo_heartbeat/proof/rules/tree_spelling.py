"""Writes a syntax tree in the outline's plain spelling."""

import re
from collections.abc import Callable, Iterable, Iterator

from tree_sitter import Node

from servo_heartbeat.proof.rules.outline import masked, plain

_STRING = re.compile(r"string|template_string|regex|text_block|.*(string|char|character|rune)_literal")
_QUOTED = re.compile(r"""(["'`])(.*)\1""", re.DOTALL)
_CLOSERS = (")", "]", "}")
_SAME_WORDS = {"let": "const", "var": "const"}


def source_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace").replace("\r\n", "\n")


def is_comment(node: Node) -> bool:
    return node.type.endswith("comment")


def is_string(node: Node) -> bool:
    return node.is_named and bool(_STRING.fullmatch(node.type))


def unquoted(node: Node) -> str:
    text = source_of(node)
    return re.sub(r"""\\(["'])""", r"\1", found[2]) if (found := _QUOTED.fullmatch(text)) else text


def spell(nodes: Iterable[Node]) -> str:
    return plain(" ".join(token for node in nodes for token in tokens(node, lambda _: None)))


def tokens(node: Node, replace: Callable[[Node], str | None]) -> Iterator[str]:
    """Leaves out what formatters differ on: semicolons, last commas, quotes, the brackets of `(x) => x`."""
    if is_comment(node) or node.type in (";", "type_annotation"):
        return
    if (replacement := replace(node)) is not None:
        yield replacement
    elif is_string(node) and _is_key(node) and unquoted(node).isidentifier():
        yield unquoted(node)
    elif is_string(node):
        yield f'"{masked(unquoted(node))}"'
    elif node.child_count == 0:
        yield _SAME_WORDS.get(node.type, source_of(node)) if _declares_in_script(node) else source_of(node)
    else:
        words = [word for child in node.children for word in tokens(child, replace)]
        if len(words) > 1 and words[-2] == "," and words[-1] in _CLOSERS:
            del words[-2]
        is_lone_parameter = len(words) == 3 and node.next_sibling and node.next_sibling.type == "=>"
        yield from words[1:2] if is_lone_parameter and node.type == "formal_parameters" else words


def _is_key(node: Node) -> bool:
    return node.parent is not None and node.parent.type == "pair" and node.prev_sibling is None


def _declares_in_script(node: Node) -> bool:
    if node.type not in _SAME_WORDS or node.parent is None:
        return False
    return node.parent.type in ("lexical_declaration", "variable_declaration")
