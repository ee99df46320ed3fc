"""Reads YAML against the schema. It walks the parser's nodes, which know their lines and run nothing."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

import yaml

from servo_heartbeat.config.schema import CONFIG, Items, Named, Section, Shape, Value
from servo_heartbeat.config.values import BadValue, words
from servo_heartbeat.records.refusals import Reason, Refusal

CONFIG_PATH = ".servo/heartbeat.yml"
_MOST_ENTRIES = 500
_SYNTAX_MEND = "Mend the YAML. Indent with spaces, and quote a value that starts with * or @ or holds ': '."


def read_document(text: str) -> dict[str, Any]:
    try:
        root = yaml.compose(text.replace("\u00a0", " "), Loader=yaml.SafeLoader)  # as pasted from a web page
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        what = "there is a tab" if "'\\t'" in str(error.problem) else f"{error.problem}"
        raise _refusal(mark.line if mark else 0, what, _SYNTAX_MEND) from error
    except (yaml.YAMLError, RecursionError) as error:
        what = f"{CONFIG_PATH} is not YAML text: {str(error).splitlines()[0]}"
        raise Refusal(Reason.CONFIG_INVALID, what, "Save it as plain text in UTF-8.") from error
    return {} if root is None or _is_null(root) else _section(root, CONFIG, "")


def _read(node: yaml.Node, shape: Shape, name: str) -> object:
    # With aliases, a small file could hold one long list under every key of another.
    if isinstance(node, yaml.CollectionNode) and len(node.value) > _MOST_ENTRIES:
        raise _at(
            node, f"{name} has over {_MOST_ENTRIES} entries", "Shorten it. A glob can stand for many paths."
        )
    try:
        match shape:
            case Value(parse):
                return parse(_scalar(node, name))
            case Items() if isinstance(node, yaml.SequenceNode):
                return tuple(words(_scalar(item, name)) for item in node.value)
            case Items(alone):
                return alone(words(_scalar(node, name)))
            case Section():
                return _section(node, shape, f"{name}.")
            case Named(entry):
                return {key.value: _read(it, entry, f"{name}.{key.value}") for key, it in _pairs(node, name)}
    except BadValue as mend:
        shown = repr(node.value) if isinstance(node, yaml.ScalarNode) else "not usable"
        raise _at(node, f"{name} is {shown}", str(mend)) from mend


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
        seen.add(key.value)
        yield key, value


def _scalar(node: yaml.Node, name: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        mend = "Write one value, in quotes if it holds brackets or ': '. For several lines, use `|`."
        raise _at(node, f"{name} is not a single value", mend)
    return str(node.value)


def _is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null" or node.value == "")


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
