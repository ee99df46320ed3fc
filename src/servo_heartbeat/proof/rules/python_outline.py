"""Outlines Python."""

import ast
import warnings
from collections.abc import Iterator

from servo_heartbeat.proof.rules.outline import Item, Kind, Part, Role, masked, plain

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_BLOCKS = ("body", "handlers", "orelse", "finalbody")


def outline_python(source: bytes) -> tuple[Item, ...] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _items(_Plain().visit(ast.parse(source)).body, Kind.SUITE)
    except (SyntaxError, ValueError):
        return None


class _Plain(ast.NodeTransformer):
    """Drops what a linter may ask to change and no run can tell."""

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, bytes):
            return ast.Constant(node.value.hex().encode())
        return ast.Constant(masked(node.value)) if isinstance(node.value, str) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        self.generic_visit(node)
        return node.values[0] if [type(value) for value in node.values] == [ast.Constant] else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        self.generic_visit(node)
        return ast.Assign([node.target], node.value, lineno=node.lineno) if node.value else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if isinstance(last := node.comparators[-1], ast.Constant) and last.value is None:
            node.ops[-1] = {ast.Eq: ast.Is(), ast.NotEq: ast.IsNot()}.get(type(node.ops[-1]), node.ops[-1])
        return node


def _items(nodes: list[ast.AST], within: Kind) -> tuple[Item, ...]:
    items: list[Item] = []
    for node in nodes:
        match node:
            case ast.Import() | ast.ImportFrom():
                items += _imports(node)
            case ast.Expr(ast.Constant(str(text))) if masked(">>>") in text:
                items.append(Item(code := f"assert'{text}'", code))  # a doctest
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                items.append(_item(node, within))
    return tuple(items)


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[Item]:
    origin = f"from {'.' * node.level}{node.module or ''} " if isinstance(node, ast.ImportFrom) else ""
    for alias in node.names:
        code = plain(f"{origin}import {alias.name}")
        name = alias.asname or alias.name
        yield Item(code, f"{code} as {name}", Role.IMPORT, binds=frozenset({name}))


def _item(node: ast.AST, within: Kind) -> Item:
    """Takes the node apart as it goes, until only its head is left."""
    marks = tuple(_item(mark, Kind.BLOCK) for mark in getattr(node, "decorator_list", ()))
    parts = (*_take_parameters(node), *_take_blocks(node, within))
    tables = _Tables()
    if not isinstance(node, ast.Assert):
        node = tables.visit(node)
    head, parts = plain(ast.unparse(node)), (*tables.found, *parts)
    inner = "".join(f"{{{';'.join(item.code for item in part.items)}}}" for part in parts)
    code = "".join(f"@{mark.code};" for mark in marks) + head + inner
    if isinstance(node, _Function | ast.ClassDef):
        is_test = isinstance(node, _Function) and within is Kind.SUITE and node.name.startswith("test")
        role = Role.TEST if is_test and not any("fixture" in mark.head for mark in marks) else Role.DEFINITION
        return Item(head, code, role, node.name, frozenset({node.name}), marks, parts)
    names = (name for name in ast.walk(node) if isinstance(name, ast.Name))
    is_binding = isinstance(node, ast.Assign | ast.AugAssign | ast.Delete)
    binds = frozenset(name.id for name in names if is_binding and not isinstance(name.ctx, ast.Load))
    return Item(head, code, binds=binds, parts=parts)


def _take_parameters(node: ast.AST) -> Iterator[Part]:
    if isinstance(node, ast.ClassDef):
        node.decorator_list = []
        node.bases = [base for base in node.bases if ast.unparse(base) != "object"]
    elif isinstance(node, _Function):
        words = filter(None, plain(ast.unparse(node.args)).split(","))
        node.args, node.returns, node.decorator_list = ast.arguments([], [], None, [], [], None, []), None, []
        yield Part(Kind.PARAMETERS, tuple(Item(word, word) for word in words))


def _take_blocks(node: ast.AST, within: Kind) -> Iterator[Part]:
    kind = Kind.FUNCTION if isinstance(node, _Function) else Kind.BLOCK
    if isinstance(node, ast.ClassDef) or (within is Kind.SUITE and kind is Kind.BLOCK):
        kind = Kind.SUITE
    for field in _BLOCKS:
        if isinstance(nodes := getattr(node, field, None), list):
            setattr(node, field, [])
            yield Part(kind, _items(nodes, kind))


class _Tables(ast.NodeTransformer):
    """Empties the outermost literals of a statement, and keeps their rows."""

    def __init__(self) -> None:
        self.found: list[Part] = []

    def visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.List(rows, ast.Load()) | ast.Tuple(rows, ast.Load()) | ast.Set(rows):
                codes = [ast.unparse(row) for row in rows]
                emptied: ast.AST = ast.Name(f"<{type(node).__name__}>", ast.Load())
            case ast.Dict(keys, values):
                codes = [
                    ast.unparse(ast.Dict([key], [value])) for key, value in zip(keys, values, strict=True)
                ]
                emptied = ast.Dict([], [])
            case _:
                return self.generic_visit(node)
        self.found.append(Part(Kind.ROWS, tuple(Item(code, code) for code in map(plain, codes))))
        return emptied
