"""Evaluates the `${{ }}` expressions of GitHub Actions, where some values cannot be known."""

import json
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import tree_sitter_ghactions
from msgspec import Struct
from tree_sitter import Language, Node, Parser

_EXPRESSION = re.compile(r"\$\{\{(?:'[^']*'|[^'}])*\}\}")
_MAX_EXPRESSION_CHARACTERS = 2000
_MAX_DEPTH = 50
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\d{1,3})\}")
_CONSTANTS = {"true": True, "false": False, "null": None}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

Context = Mapping[str, Any]


class Unknown(Struct, frozen=True):
    """A value that only a real run has, such as a secret. Whatever is computed from it is unknown too."""

    name: str

    @property
    def is_secret(self) -> bool:
        return self.name.lower().startswith(("secrets", "github.token"))


class PartlyKnown(dict[str, Any]):
    """A context whose missing keys are unknown. In a plain mapping they are null."""

    def __init__(self, name: str, known: Mapping[str, Any]) -> None:
        super().__init__(known)
        self.name = name


def evaluate(template: Any, context: Context) -> Any:
    """Return a workflow's value with its expressions filled in. A lone expression keeps its type."""
    if isinstance(template, list):
        return [evaluate(item, context) for item in template]
    if isinstance(template, dict):
        return {key: evaluate(value, context) for key, value in template.items()}
    if not isinstance(template, str):
        return template
    if _EXPRESSION.fullmatch(template.strip()):
        return _evaluate_expression(template.strip(), context)
    values = [_evaluate_expression(source, context) for source in _EXPRESSION.findall(template)]
    texts = map(to_text, values)
    return _first_unknown(values) or _EXPRESSION.sub(lambda _: next(texts), template)


def evaluate_text(template: Any, context: Context) -> str | Unknown:
    value = evaluate(template, context)
    return value if isinstance(value, Unknown) else to_text(value)


def may_hold(condition: str | bool | None, context: Context) -> bool:
    """Return whether an `if` is true or unknown, in a run in which nothing has failed."""
    if not isinstance(condition, str):
        return condition is not False
    return bool(evaluate(condition if "${{" in condition else f"${{{{ {condition} }}}}", context))


def without_expressions(template: str, replacement: str = "") -> str:
    return _EXPRESSION.sub(replacement, template).strip()


def to_text(value: Any) -> str:
    """Return a value as GitHub writes it into a script. An unknown one is empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or isinstance(value, Unknown) else json.dumps(value, default=str)


def _evaluate_expression(source: str, context: Context) -> Any:
    if len(source) <= _MAX_EXPRESSION_CHARACTERS:
        root = Parser(Language(tree_sitter_ghactions.language())).parse(source.encode()).root_node
        if not root.has_error and root.named_child_count == 1:
            return _value_of(root.named_children[0], context, 0)
    return Unknown(" ".join(source[3:-2].split())[:80])


def _value_of(node: Node, context: Context, depth: int) -> Any:
    def value(child: Node) -> Any:
        return _value_of(child, context, depth + 1) if depth < _MAX_DEPTH else Unknown("a long expression")

    match node.type, node.named_children:
        case "identifier", _:
            return _property(PartlyKnown("", context), _text(node))
        case "dereference_expression", [owner, key]:
            return _property(value(owner), _text(key))
        case "subscript_expression", [owner, key]:
            return _property(value(owner), value(key))
        case "unary_expression", [operand]:
            return result if isinstance(result := value(operand), Unknown) else not result
        case "binary_expression", [left, right]:
            return _apply(_text(node.children[1]), value(left), value(right))
        case "function_call", [name, arguments]:
            return _call(_text(name), [value(argument) for argument in arguments.named_children])
        case "parenthesized_expression", [inner]:
            return value(inner)
    return _literal(node)


def _literal(node: Node) -> Any:
    if node.type == "string":
        return _text(node)[1:-1].replace("''", "'")
    if node.type == "number":
        return _to_number(_text(node))
    return _CONSTANTS.get(node.type, Unknown(_text(node)))


def _property(owner: Any, key: Any) -> Any:
    if isinstance(key, Unknown):
        return key
    name = to_text(key)
    if isinstance(owner, list):
        return owner[int(name)] if name.isdecimal() and int(name) < len(owner) else None
    if isinstance(owner, dict):
        for known, value in owner.items():
            if known.lower() == name.lower():
                return value
    return Unknown(f"{owner.name}.{name}".lstrip(".")) if isinstance(owner, Unknown | PartlyKnown) else None


def _apply(symbol: str, left: Any, right: Any) -> Any:
    if symbol == "&&":
        return left if not left or (isinstance(left, Unknown) and right) else right
    if symbol == "||":
        return right if not left or (isinstance(left, Unknown) and right) else left
    if unknown := _first_unknown([left, right]):
        return unknown
    if isinstance(left, str) and isinstance(right, str):
        return _COMPARISONS[symbol](left.lower(), right.lower())
    return _COMPARISONS[symbol](_to_number(left), _to_number(right))


def _call(name: str, arguments: list[Any]) -> Any:
    if unknown := _first_unknown(arguments):
        return unknown
    match name.lower(), arguments:
        case (("success" | "always" | "failure" | "cancelled") as status, []):
            return status in ("success", "always")
        case "contains", [list(items), wanted]:
            return any(_apply("==", item, wanted) for item in items)
        case "contains", [text, part]:
            return to_text(part).lower() in to_text(text).lower()
        case "startswith", [text, part]:
            return to_text(text).lower().startswith(to_text(part).lower())
        case "endswith", [text, part]:
            return to_text(text).lower().endswith(to_text(part).lower())
        case "format", [text, *values]:
            return _format(to_text(text), dict(enumerate(map(to_text, values))))
        case "join", [list(items), *separator]:
            return to_text(separator[0] if separator else ",").join(map(to_text, items))
        case "fromjson", [text]:
            return _from_json(to_text(text))
    return Unknown(f"{name}()")


def _format(text: str, values: Mapping[int, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(int(found[1]), "") if found[1] else found[0][0], text)


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return Unknown("fromJSON()")


def _to_number(value: Any) -> float:
    try:
        return float(value or 0)
    except (TypeError, ValueError):
        return math.nan


def _first_unknown(values: list[Any]) -> Unknown | None:
    """Return an unknown among the values, a secret if there is one."""
    unknowns = (value for value in values if isinstance(value, Unknown))
    return max(unknowns, key=lambda unknown: unknown.is_secret, default=None)


def _text(node: Node) -> str:
    return (node.text or b"").decode()
