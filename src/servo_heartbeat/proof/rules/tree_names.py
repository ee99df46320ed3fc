"""The names that a statement defines or imports."""

from collections.abc import Iterator

from tree_sitter import Node

from servo_heartbeat.proof.rules.outline import Item, Role, masked
from servo_heartbeat.proof.rules.tree_spelling import is_comment, is_string, source_of, spell, unquoted

_NAMES = ("identifier", "shorthand_property_identifier_pattern")
_WRAPPERS = {
    "export_statement",
    "expression_statement",
    "field_declaration",
    "lexical_declaration",
    "local_variable_declaration",
    "property_declaration",
    "var_declaration",
    "variable_declaration",
}
_TARGET_FIELDS = {
    "assignment": "left",
    "assignment_expression": "left",
    "assignment_statement": "left",
    "short_var_declaration": "left",
    "let_declaration": "pattern",
}


def name_of(node: Node, *, by_title: bool) -> str:
    if by_title:
        calls = (inner for inner in _walk(node) if inner.type in ("arguments", "argument_list"))
        firsts = (first for call in calls for first in call.named_children[:1])
        return next((unquoted(first) for first in firsts if is_string(first)), "")
    name = (
        node.child_by_field_name("name")
        if node.type.endswith(("_declaration", "_item", "_definition"))
        else None
    )
    return source_of(name).strip("`") if name else ""


def bound_names(node: Node) -> Iterator[str]:
    if node.type in _WRAPPERS:
        for child in node.named_children:
            is_kotlin_name = node.type == "variable_declaration" and child.type == "identifier"
            yield from [source_of(child)] if is_kotlin_name else bound_names(child)
    elif node.type != "method_invocation":
        target = node.child_by_field_name(_TARGET_FIELDS.get(node.type, "name"))
        if target and not any(sign in source_of(target) for sign in (".", "[")):
            yield from (source_of(inner) for inner in _walk(target) if inner.type in _NAMES)


def imports(node: Node) -> Iterator[Item]:
    """One item for each name, so that extending or sorting a list of them changes nothing else."""
    for origin, name in _imported(node):
        code = f'import"{masked(origin)}"'
        span = (node.start_byte, node.end_byte)
        yield Item(code, f"{code}{name}", Role.IMPORT, binds=frozenset({name}), span=span)


def _imported(node: Node) -> Iterator[tuple[str, str]]:
    match node.type:
        case "import_statement" if source := node.child_by_field_name("source"):
            for clause in node.named_children[:-1]:
                yield from _script_names(clause, unquoted(source))
        case "lexical_declaration" | "variable_declaration" if node.named_child_count == 1:
            name, value = (node.named_children[0].child_by_field_name(field) for field in ("name", "value"))
            if name and value and (origin := spell([value])).startswith("require("):
                yield from _script_names(name, origin)
        case "use_declaration" if argument := node.child_by_field_name("argument"):
            yield from _rust_names(argument, "")
        case "import_declaration" if specs := [inner for inner in _walk(node) if inner.type == "import_spec"]:
            for spec in specs:
                path, alias = unquoted(spec.named_children[-1]), spec.child_by_field_name("name")
                yield path, source_of(alias) if alias else path.rpartition("/")[2]
        case "import_declaration" | "import":
            path = spell([node])
            yield path, path.replace(" ", ".").rpartition(".")[2]


def _script_names(node: Node, origin: str) -> Iterator[tuple[str, str]]:
    if node.type in ("import_specifier", "pair_pattern"):
        yield f"{origin} {spell(node.named_children[:1])}", spell(node.named_children[-1:])
    elif node.type in _NAMES:
        yield f"{origin} {source_of(node)}", source_of(node)
    else:
        for child in node.named_children:
            yield from _script_names(child, origin)


def _rust_names(node: Node, stem: str) -> Iterator[tuple[str, str]]:
    children = [child for child in node.named_children if not is_comment(child)]
    if node.type == "scoped_use_list":
        yield from _rust_names(children[-1], f"{stem}{spell(children[:-1])}::")
    elif node.type == "use_list":
        for child in children:
            yield from _rust_names(child, stem)
    else:
        path = (stem + spell([node])).removesuffix("::self")
        yield path, path.replace(" ", "::").rpartition("::")[2]


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.named_children:
        yield from _walk(child)
