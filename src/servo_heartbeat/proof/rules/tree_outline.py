"""Outlines JavaScript, TypeScript, Go, Rust, Java and Kotlin, whose grammars name most things alike."""

import re
from collections.abc import Iterable, Iterator

import tree_sitter_go
import tree_sitter_java
import tree_sitter_kotlin
import tree_sitter_rust
import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

from servo_heartbeat.proof.rules.outline import Item, Kind, Part, Role, plain
from servo_heartbeat.proof.rules.tree_names import bound_names, imports, name_of
from servo_heartbeat.proof.rules.tree_spelling import is_comment, source_of, spell, tokens

_GRAMMARS = {
    ".go": tree_sitter_go.language,
    ".java": tree_sitter_java.language,
    ".kt": tree_sitter_kotlin.language,
    ".rs": tree_sitter_rust.language,
    **dict.fromkeys((".ts", ".mts", ".cts"), tree_sitter_typescript.language_typescript),
}
_SUITES = {"class_body", "declaration_list"}
_BLOCKS = {"block", "statement_block", "constructor_body", "lambda_literal"}
_ROWS = {"array", "array_expression", "array_initializer", "element_value_array_initializer", "literal_value"}
_MARKS = {"annotation", "marker_annotation", "decorator"}
_FUNCTION = re.compile("function|method|constructor|func_literal|lambda|closure")
_ROW_CALL = re.compile(r"((Stream|List|Set)\.of|Arrays\.asList|listOf|arrayOf|vec!)[(\[]")
_CASE = re.compile(
    r"(\w{0,2}t\.|Deno\.)?[xf]?(it|test|specify)(\.(?!before|after|describe|use|extend)\w+)*[(`\"]|\w+\.Run\("
)
_GROUP = re.compile(r"(test\.)?[xf]?(describe|context|suite)\b")
_GO_TEST = re.compile(r"func(\(.*?\)| )(Test(?!Main\()|Fuzz|Example|Benchmark)")
_TEST_MARK = re.compile(
    r"(#\[|@)([\w:.]*(::|\.))?(\w*[tT]est|test_case|TestFactory|TestTemplate|quickcheck)\b"
)
_GO_DIRECTIVE = re.compile(r"//(go:build| \+build) ")


def outline_tree(source: bytes, suffix: str) -> tuple[Item, ...]:
    grammar = _GRAMMARS.get(suffix, tree_sitter_typescript.language_tsx)
    return tuple(_items(Parser(Language(grammar())).parse(source).root_node))


def _items(holder: Node) -> Iterator[Item]:
    attributes: list[Item] = []  # In Rust they stand before their item, not inside it.
    for node in holder.named_children:
        if node.type == "statement_list":
            yield from _items(node)
        elif is_comment(node):
            yield from _meaningful_comment(node)
        elif node.type == "attribute_item":
            attributes.append(_item(node, ()))
        elif node.type != "empty_statement":
            yield from list(imports(node)) or [_item(node, tuple(attributes))]
            attributes = []


def _meaningful_comment(node: Node) -> Iterator[Item]:
    """Go reads build constraints from comments, and what an example must print."""
    text = source_of(node)
    owner = node.parent
    while owner and owner.type != "function_declaration":
        owner = owner.parent
    if _GO_DIRECTIVE.match(text):
        yield Item(code := plain(text), code)
    elif owner and source_of(owner).startswith("func Example"):
        body = source_of(owner).encode()[: node.end_byte - owner.start_byte]
        if re.search(rb"(?i)//\s*(unordered )?output:", body):
            yield Item(code := f'assert("{text.encode().hex()}")', code)


def _item(node: Node, attributes: tuple[Item, ...]) -> Item:
    marks, parts = list(attributes), list[Part]()
    is_group = bool(_GROUP.match(source_of(node)))

    def hollow(inner: Node) -> str | None:
        if inner != node and inner.type in _MARKS:
            marks.append(_item(inner, ()))
            return ""
        if rows := _rows(inner):
            parts.append(Part(Kind.ROWS, tuple(Item(code, code) for code in map(spell, rows))))
        elif inner.type in _SUITES | _BLOCKS:
            kind = Kind.SUITE if is_group or inner.type in _SUITES else _kind_of_block(inner)
            parts.append(Part(kind, tuple(_items(inner))))
        else:
            return None
        return "{}"

    head = plain(" ".join(tokens(node, hollow)))
    inner = "".join(f"{{{';'.join(item.code for item in part.items)}}}" for part in parts)
    code = "".join(f"{mark.code};" for mark in marks) + head + inner
    is_case = bool(_CASE.match(head.removeprefix("await "))) and ("{}" in head or "=>" in head)
    name = name_of(node, by_title=is_case or is_group)
    role = Role.DEFINITION if name else Role.STATEMENT
    if is_case or _GO_TEST.match(head) or any(_TEST_MARK.match(mark.head) for mark in marks):
        role = Role.TEST
    span = (min([node.start_byte, *(mark.span[0] for mark in attributes)]), node.end_byte)
    return Item(head, code, role, name, frozenset(bound_names(node)), tuple(marks), tuple(parts), span)


def _kind_of_block(block: Node) -> Kind:
    return Kind.FUNCTION if block.parent and _FUNCTION.search(block.parent.type) else Kind.BLOCK


def _rows(node: Node) -> list[Iterable[Node]]:
    """The rows of a list literal, each as its nodes, since a macro's row is a run of tokens."""
    is_argument = node.type in ("argument_list", "value_arguments", "token_tree")
    if not (node.type in _ROWS or (is_argument and node.parent and _ROW_CALL.match(source_of(node.parent)))):
        return []
    rows: list[list[Node]] = [[]]
    for child in node.children[1:-1]:
        if child.type == ",":
            rows.append([])
        elif not is_comment(child):
            rows[-1].append(child)
    return [row for row in rows if row]
