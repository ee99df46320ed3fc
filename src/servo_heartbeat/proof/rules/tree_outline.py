"""Builds the outline of a JavaScript, TypeScript, Go, Rust, Java or Kotlin file, with tree-sitter."""

import re
from collections.abc import Callable, Iterable, Iterator

import tree_sitter_go
import tree_sitter_java
import tree_sitter_kotlin
import tree_sitter_rust
import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

from servo_heartbeat.proof.rules.outline import Item, Part, PartKind, Role, hex_encode, normalize

# By file suffix. All other files are JavaScript or TSX.
_GRAMMARS = {
    ".go": tree_sitter_go.language,
    ".java": tree_sitter_java.language,
    ".kt": tree_sitter_kotlin.language,
    ".rs": tree_sitter_rust.language,
    **dict.fromkeys((".ts", ".mts", ".cts"), tree_sitter_typescript.language_typescript),
}

# The types of syntax nodes, from all of the grammars.
_STRING_TYPE = re.compile(r"string|template_string|regex|text_block|.*(string|char|character|rune)_literal")
_FUNCTION_TYPE = re.compile("function|method|constructor|func_literal|lambda|closure")
_NAME_TYPES = ("identifier", "shorthand_property_identifier_pattern")
_SUITE_TYPES = {"class_body", "declaration_list"}
_BLOCK_TYPES = {"block", "statement_block", "constructor_body", "lambda_literal"}
_LIST_TYPES = {
    "array",
    "array_expression",
    "array_initializer",
    "element_value_array_initializer",
    "literal_value",
}
_MARK_TYPES = {"annotation", "marker_annotation", "decorator"}
_WRAPPER_TYPES = {
    "const_declaration",
    "export_statement",
    "expression_statement",
    "field_declaration",
    "lexical_declaration",
    "local_variable_declaration",
    "property_declaration",
    "type_declaration",
    "var_declaration",
    "variable_declaration",
}
# For each type of assignment, the field that holds its target.
_TARGET_FIELDS = {
    "assignment": "left",
    "assignment_expression": "left",
    "assignment_statement": "left",
    "short_var_declaration": "left",
    "let_declaration": "pattern",
}

_QUOTED = re.compile(r"""(["'`])(.*)\1""", re.DOTALL)
_CLOSING_BRACKETS = (")", "]", "}")
_LIST_CALL = re.compile(r"((Stream|List|Set)\.of|Arrays\.asList|listOf|arrayOf|vec!)[(\[]")
_TEST_CALL = re.compile(
    r"(\w{0,2}t\.|Deno\.)?[xf]?(it|test|specify)(\.(?!before|after|describe|use|extend)\w+)*[(`\"]|\w+\.Run\("
)
_SUITE_CALL = re.compile(r"(test\.)?[xf]?(describe|context|suite)\b")
_GO_TEST = re.compile(r"func(\(.*?\)| )(Test(?!Main\()|Fuzz|Example|Benchmark)")
_TEST_MARK = re.compile(
    r"(#\[|@)([\w:.]*(::|\.))?(\w*[tT]est|test_case|TestFactory|TestTemplate|quickcheck)\b"
)
_GO_DIRECTIVE = re.compile(r"//(go:build| \+build) ")


def outline_tree(source: bytes, suffix: str) -> tuple[Item, ...] | None:
    """Return the file's top-level items, or None if it does not parse."""
    grammar = _GRAMMARS.get(suffix, tree_sitter_typescript.language_tsx)
    root = Parser(Language(grammar())).parse(source + b"\n").root_node
    return None if root.has_error else tuple(_items(root))


def _items(parent: Node) -> Iterator[Item]:
    attributes: list[Item] = []  # In Rust they come before their item, and are not inside it.
    for node in parent.named_children:
        if node.type == "statement_list":
            yield from _items(node)
        elif _is_comment(node):
            yield from _meaningful_comment(node)
        elif node.type == "attribute_item":
            attributes.append(_item(node, ()))
        elif node.type != "empty_statement":
            yield from list(_imports(node)) or [_item(node, tuple(attributes))]
            attributes = []


def _meaningful_comment(node: Node) -> Iterator[Item]:
    """Yield an item if Go reads the comment: a build constraint, or the output that an example must print."""
    text = _source_of(node)
    function = node.parent
    while function and function.type != "function_declaration":
        function = function.parent
    if _GO_DIRECTIVE.match(text):
        code = normalize(text)
        yield Item(code, code)
    elif function and _source_of(function).startswith("func Example"):
        body = _source_of(function).encode()[: node.end_byte - function.start_byte]
        if re.search(rb"(?i)//\s*(unordered )?output:", body):
            code = f'assert("{hex_encode(text)}")'
            yield Item(code, code)


def _item(node: Node, attributes: tuple[Item, ...]) -> Item:
    marks = list(attributes)
    parts: list[Part] = []
    is_suite = bool(_SUITE_CALL.match(_source_of(node)))

    def extract(inner: Node) -> str | None:
        """Collect a mark or a part, and return what replaces it in the head."""
        if inner != node and inner.type in _MARK_TYPES:
            marks.append(_item(inner, ()))
            return ""
        if rows := _rows(inner):
            parts.append(Part(PartKind.ROWS, tuple(Item(code, code) for code in map(_code_of, rows))))
        elif inner.type == "field_declaration_list":
            parts.append(Part(PartKind.FIELDS, tuple(_items(inner))))
        elif inner.type in _SUITE_TYPES | _BLOCK_TYPES:
            kind = PartKind.SUITE if is_suite or inner.type in _SUITE_TYPES else _kind_of_block(inner)
            parts.append(Part(kind, tuple(_items(inner))))
        else:
            return None
        return "{}"

    head = normalize(" ".join(_tokens(node, extract)))
    code = "".join(f"{mark.code};" for mark in marks) + head + "".join(part.code for part in parts)
    is_test_call = bool(_TEST_CALL.match(head.removeprefix("await "))) and ("{}" in head or "=>" in head)
    is_suite_call = is_suite and any(part.kind is PartKind.SUITE for part in parts)  # not `suite.Equal(a, b)`
    name = _title_of(node) if is_test_call or is_suite_call else _declared_name(node)
    role = Role.DEFINITION if name else Role.STATEMENT
    if is_test_call or _GO_TEST.match(head) or any(_TEST_MARK.match(mark.head) for mark in marks):
        role = Role.TEST
    span = (min([node.start_byte, *(mark.span[0] for mark in attributes)]), node.end_byte)
    return Item(head, code, role, name, frozenset(_bound_names(node)), tuple(marks), tuple(parts), span)


def _rows(node: Node) -> list[Iterable[Node]]:
    """Return the rows of a list literal. Each is a list of nodes, because a macro's row is several tokens."""
    is_arguments = node.type in ("argument_list", "value_arguments", "token_tree")
    is_list_call = is_arguments and node.parent and _LIST_CALL.match(_source_of(node.parent))
    if not (node.type in _LIST_TYPES or is_list_call):
        return []
    rows: list[list[Node]] = [[]]
    for child in node.children[1:-1]:
        if child.type == ",":
            rows.append([])
        elif not _is_comment(child):
            rows[-1].append(child)
    return [row for row in rows if row]


def _kind_of_block(block: Node) -> PartKind:
    return PartKind.FUNCTION if block.parent and _FUNCTION_TYPE.search(block.parent.type) else PartKind.BLOCK


def _title_of(node: Node) -> str:
    """Return the title in a call such as `it("adds", ...)`, or the code that computes it."""
    arguments = list(_first_arguments(node))
    if title := next(filter(_is_string, arguments), None):
        return _unquoted(title)
    computed = [argument for argument in arguments if not _FUNCTION_TYPE.search(argument.type)]
    return " ".join(_source_of(computed[-1]).split()) if computed else ""


def _first_arguments(node: Node) -> Iterator[Node]:
    """Yield the first argument of each call in a chain such as `it.each(rows)("adds", ...)`."""
    for child in node.named_children:
        if child.type in ("arguments", "argument_list"):
            yield from child.named_children[:1]
        else:
            yield from _first_arguments(child)


def _declared_name(node: Node) -> str:
    if not node.type.endswith(("_declaration", "_item", "_definition")):
        return ""
    name = node.child_by_field_name("name")
    return _source_of(name).strip("`") if name else ""


def _bound_names(node: Node) -> Iterator[str]:
    """Yield the names that a statement declares or assigns."""
    if node.type in _WRAPPER_TYPES:
        for child in node.named_children:
            is_kotlin_name = node.type == "variable_declaration" and child.type == "identifier"
            yield from [_source_of(child)] if is_kotlin_name else _bound_names(child)
    elif node.type == "type_spec":
        yield _source_of(node.named_children[0])
    elif node.type != "method_invocation":
        target = node.child_by_field_name(_TARGET_FIELDS.get(node.type, "name"))
        if target and not any(sign in _source_of(target) for sign in (".", "[")):
            yield from (_source_of(inner) for inner in _walk(target) if inner.type in _NAME_TYPES)


def _imports(node: Node) -> Iterator[Item]:
    """Yield one item for each imported name, so that extending or sorting an import changes no other item."""
    for origin, name in _imported(node):
        code = f'import"{hex_encode(origin)}"'
        span = (node.start_byte, node.end_byte)
        yield Item(code, f"{code}{name}", Role.IMPORT, binds=frozenset({name}), span=span)


def _imported(node: Node) -> Iterator[tuple[str, str]]:
    """Yield the origin and the local name of everything that the node imports."""
    match node.type:
        case "import_statement" if source := node.child_by_field_name("source"):
            for clause in node.named_children[:-1]:
                yield from _javascript_imports(clause, _unquoted(source))
        case "lexical_declaration" | "variable_declaration" if node.named_child_count == 1:
            name, value = (node.named_children[0].child_by_field_name(field) for field in ("name", "value"))
            if name and value and (origin := _code_of([value])).startswith("require("):
                yield from _javascript_imports(name, origin)
        case "use_declaration" if argument := node.child_by_field_name("argument"):
            yield from _rust_imports(argument, "")
        case "import_declaration" if specs := [inner for inner in _walk(node) if inner.type == "import_spec"]:
            for spec in specs:
                path, alias = _unquoted(spec.named_children[-1]), spec.child_by_field_name("name")
                yield path, _source_of(alias) if alias else path.rpartition("/")[2]
        case "import_declaration" | "import":
            path = _code_of([node])
            yield path, path.replace(" ", ".").rpartition(".")[2]


def _javascript_imports(node: Node, origin: str) -> Iterator[tuple[str, str]]:
    if node.type in ("import_specifier", "pair_pattern"):
        yield f"{origin} {_code_of(node.named_children[:1])}", _code_of(node.named_children[-1:])
    elif node.type in _NAME_TYPES:
        yield f"{origin} {_source_of(node)}", _source_of(node)
    else:
        for child in node.named_children:
            yield from _javascript_imports(child, origin)


def _rust_imports(node: Node, prefix: str) -> Iterator[tuple[str, str]]:
    children = [child for child in node.named_children if not _is_comment(child)]
    if node.type == "scoped_use_list":
        yield from _rust_imports(children[-1], f"{prefix}{_code_of(children[:-1])}::")
    elif node.type == "use_list":
        for child in children:
            yield from _rust_imports(child, prefix)
    else:
        path = (prefix + _code_of([node])).removesuffix("::self")
        yield path, path.replace(" ", "::").rpartition("::")[2]


def _code_of(nodes: Iterable[Node]) -> str:
    """Return the normalized code of the nodes."""
    return normalize(" ".join(token for node in nodes for token in _tokens(node, lambda _: None)))


def _tokens(node: Node, replace: Callable[[Node], str | None]) -> Iterator[str]:
    """Yield a node's tokens. `replace` may give the text for a node, or None to keep the node.

    What formatters disagree on is left out: semicolons, trailing commas, the style of quotes, and the
    brackets in `(x) => x`.
    """
    if _is_comment(node) or node.type in (";", "type_annotation"):
        return
    if (replacement := replace(node)) is not None:
        yield replacement
    elif _is_string(node) and _is_key(node) and _unquoted(node).isidentifier():
        yield _unquoted(node)
    elif _is_string(node):
        yield f'"{hex_encode(_unquoted(node))}"'
    elif node.child_count == 0:
        yield "const" if _is_javascript_let_or_var(node) else _source_of(node)
    else:
        tokens = [token for child in node.children for token in _tokens(child, replace)]
        if len(tokens) > 1 and tokens[-2] == "," and tokens[-1] in _CLOSING_BRACKETS:
            del tokens[-2]
        is_lone_parameter = len(tokens) == 3 and node.next_sibling and node.next_sibling.type == "=>"
        yield from tokens[1:2] if is_lone_parameter and node.type == "formal_parameters" else tokens


def _is_key(node: Node) -> bool:
    return node.parent is not None and node.parent.type == "pair" and node.prev_sibling is None


def _is_javascript_let_or_var(node: Node) -> bool:
    if node.type not in ("let", "var") or node.parent is None:
        return False
    return node.parent.type in ("lexical_declaration", "variable_declaration")


def _source_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace").replace("\r\n", "\n")


def _unquoted(node: Node) -> str:
    text = _source_of(node)
    return re.sub(r"""\\(["'])""", r"\1", found[2]) if (found := _QUOTED.fullmatch(text)) else text


def _is_comment(node: Node) -> bool:
    return node.type.endswith("comment")


def _is_string(node: Node) -> bool:
    return node.is_named and bool(_STRING_TYPE.fullmatch(node.type))


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.named_children:
        yield from _walk(child)
