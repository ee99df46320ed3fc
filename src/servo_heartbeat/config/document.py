"""Reads YAML against the schema. Each refusal has its line."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

import yaml

from servo_heartbeat.config.schema import CONFIG, Items, Named, Section, Shape, Value
from servo_heartbeat.config.values import BadValue
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.system.yaml_nodes import BadYaml, compose

CONFIG_PATH = ".servo/heartbeat.yml"
_SHOWN = 200  # characters of a value
_SYNTAX_MEND = "Mend the YAML. Indent with spaces, and quote a value that starts with * or @ or holds ': '."


def read_document(text: str) -> dict[str, Any]:
    try:
        root = compose(text)
    except BadYaml as fault:
        raise _refusal(fault.line_index, str(fault), _SYNTAX_MEND) from fault
    return {} if root is None or _is_null(root) else _section(root, CONFIG, "")


def _read(node: yaml.Node, shape: Shape, name: str) -> object:
    try:
        match shape:
            case Value(parse):
                return parse(_scalar(node, name))
            case Items(each) if isinstance(node, yaml.SequenceNode):
                return tuple(_read(item, each, name) for item in node.value if not _is_bare_dash(item))
            case Items(each, alone):
                return tuple(map(each.parse, alone(_scalar(node, name))))
            case Section():
                return _section(node, shape, f"{name}.")
            case Named(entry):
                return {key.value: _read(it, entry, f"{name}.{key.value}") for key, it in _pairs(node, name)}
    except BadValue as mend:
        raise _at(node, f"{name} is {node.value[:_SHOWN]!r}", str(mend)) from mend


def _section(node: yaml.Node, section: Section, prefix: str) -> dict[str, Any]:
    found = {}
    for key, value in _pairs(node, prefix.removesuffix(".") or "the file"):
        if key.value not in section.keys:
            raise _at(key, f"unknown key {prefix + key.value!r}", _nearest(key.value, section))
        if not _is_null(value):
            found[key.value] = _read(value, section.keys[key.value], prefix + key.value)
    for required in section.required:
        if required not in found:
            raise _at(node, f"{prefix}{required} is missing", f"Give {' and '.join(section.required)}.")
    return found


def _pairs(node: yaml.Node, name: str) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode):
        raise _at(
            node, f"{name} is not a set of keys", "Write `key: value` lines, with a space after the colon."
        )
    seen = set()
    for key, value in node.value:
        if _scalar(key, "a key") in seen:
            raise _at(key, f"{key.value!r} is given twice", "Keep one of the two, or join them.")
        if key.value == "<<":
            raise _at(key, "merge keys (<<) are not read", "Write the keys out, or alias a whole value.")
        seen.add(key.value)
        yield key, value


def _scalar(node: yaml.Node, name: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        mend = "Write one value, in quotes if it holds brackets or ': '. For several lines, use `|`."
        raise _at(node, f"{name} is not a single value", mend)
    return str(node.value)


def _is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null" or node.value == "")


def _is_bare_dash(item: yaml.Node) -> bool:
    return isinstance(item, yaml.ScalarNode) and not (item.value or item.style)


def _nearest(unknown: str, section: Section) -> str:
    if unknown.isdigit():
        return "Write numbers with a point and no comma, such as 2.50."
    spelled = unknown.lower().replace("-", "_")
    for parent, shape in CONFIG.keys.items():
        if isinstance(shape, Section) and shape is not section and spelled in shape.keys:
            return f"Did you mean {spelled!r}, indented under {parent!r}?"
    nearest = get_close_matches(spelled, section.keys, n=1, cutoff=0)[0]
    return f"Did you mean {nearest!r}? The keys here are: {', '.join(section.keys)}."


def _at(node: yaml.Node, what: str, mend: str) -> Refusal:
    return _refusal(node.start_mark.line, what, mend)


def _refusal(line_index: int, what: str, mend: str) -> Refusal:
    return Refusal(Reason.CONFIG_INVALID, f"{CONFIG_PATH}, line {line_index + 1}: {what}", mend)
