"""Loads the config file, applies the overrides, and explains any mistake with its line and a hint."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
import yaml

from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.provider_choice import check_provider_choice
from servo_heartbeat.config.schema import CONFIG, NamedEntries, Section, Shape, key_for_flag
from servo_heartbeat.config.settings import OVERRIDES, AgentKind, Config
from servo_heartbeat.config.values import InvalidValue, ValueKind
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.system.files import decode, read_plain_file, read_text
from servo_heartbeat.system.yaml_nodes import YamlError, compose

CONFIG_PATH = ".servo/heartbeat.yml"

_MAX_CONFIG_BYTES = 256 * 1024
_MAX_BROKEN_CONFIG_BYTES = 2**20  # Being too large may be what is wrong with it.
_MAX_SHOWN_CHARACTERS = 200  # of a value that an error quotes

_SYNTAX_HINT = "Fix the YAML. Indent with spaces, and quote a value that starts with * or @ or contains ': '."

_MISNAMED_FILE = re.compile(r"heartbeat\.ya?ml(\.txt)?", re.IGNORECASE)  # Notepad adds the .txt.
_IDENTITY_LINE = re.compile(r"""^[^#\n]*?\b(identity: +["']?[\w@\[\]-]+["']?)""", re.MULTILINE)
_CONTACT_SECTION = re.compile(r"^(?:owner|publish) *:.*(?:\n(?:[ \t#-].*|$))*", re.MULTILINE)


def load_config(target: Path, overrides: Mapping[str, str], environment: Environment) -> Config:
    """Return the config of the target."""
    return parse_config(_read_file(target / CONFIG_PATH), overrides, environment)


def parse_config(source: str, overrides: Mapping[str, str], environment: Environment) -> Config:
    """Return the config that a file with this text gives.

    A flag or an action input overrides a variable, which overrides the file, which overrides the default.
    """
    document = read_document(source)
    for section, timeout in (("agent", environment.agent_timeout), ("oracle", environment.oracle_timeout)):
        if timeout is not None:
            document.setdefault(section, {})["timeout"] = timeout
    for flag, text in overrides.items():
        _apply_override(document, flag, text)
    config = msgspec.convert(document, Config)
    if config.agent.kind is AgentKind.COMMAND and not config.agent.command:
        problem = f"the agent's kind is `command`, but {CONFIG_PATH} has no agent.command"
        raise Refusal(Reason.CONFIG_INVALID, problem, "Add `command: [my-agent, --yes]` under `agent:`.")
    check_provider_choice(config)
    return config


def load_contacts(target: Path) -> Config:
    """Return a config with only `owner` and `publish`, read from a file that may be invalid.

    This lets `publish` notify the owner of a broken config. Each section is used if it is valid by itself.
    From an invalid `publish` section, only `identity` is used.
    """
    path = target / CONFIG_PATH
    contents = (read_plain_file(file, _MAX_BROKEN_CONFIG_BYTES) for file in (path, path.with_suffix(".yaml")))
    text = decode(next(filter(None, contents), b""))
    identities = [f"publish:\n {line}" for line in _IDENTITY_LINE.findall(text)]
    document: dict[str, object] = {}
    for fragment in (*identities, *_CONTACT_SECTION.findall(text)):
        with suppress(Refusal):
            document |= read_document(fragment)
    return msgspec.convert(document, Config)


def read_document(text: str) -> dict[str, Any]:
    """Return the keys that the text sets, with parsed values. Refuse with `config_invalid` on an error."""
    try:
        root = compose(text)
    except YamlError as error:
        raise _refusal(error.line_index, str(error), _SYNTAX_HINT) from error
    return {} if root is None or _is_empty(root) else _read_section(root, CONFIG, "")


def _read_file(path: Path) -> str:
    """Return the text of the config file, or an empty string if there is none."""
    try:
        return read_text(path, _MAX_CONFIG_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        # Refuse a misnamed file. Ignoring it would silently ignore the spending limits in it.
        for file in path.parent.glob("*"):
            if _MISNAMED_FILE.fullmatch(file.name):
                hint = f"Rename it to {CONFIG_PATH}."
                problem = f"{file.name} is not read, because its name is wrong"
                raise Refusal(Reason.CONFIG_INVALID, problem, hint) from None
        return ""
    except OSError as error:
        problem = f"{CONFIG_PATH} cannot be read: {error.strerror}"
        raise Refusal(Reason.CONFIG_INVALID, problem, "Check that it is the config, or remove it.") from error


def _apply_override(document: dict[str, Any], flag: str, text: str) -> None:
    """Set the key that the flag overrides, parsing the value as it would be parsed in the file."""
    section, name = OVERRIDES[flag].split(".")
    kind = key_for_flag(flag).shape
    assert isinstance(kind, ValueKind)
    try:
        document.setdefault(section, {})[name] = kind.parse(text)
    except InvalidValue as hint:
        raise Refusal(Reason.INVALID_INPUT, f"{flag} cannot be {text!r}", str(hint)) from hint


def _read_section(node: yaml.Node, section: Section, prefix: str) -> dict[str, Any]:
    found = {}
    for key, value in _pairs(node, prefix.removesuffix(".") or "the file", _list_keys(section)):
        if key.value not in section.keys:
            raise _refusal_at(key, f"unknown key {prefix + key.value!r}", _did_you_mean(key.value, section))
        if not _is_empty(value):
            found[key.value] = _read_key(value, section.keys[key.value].shape, prefix + key.value)
    for required in section.required:
        if required not in found:
            hint = f"Give {' and '.join(section.required)}."
            raise _refusal_at(node, f"{prefix}{required} is missing", hint)
    return found


def _read_key(node: yaml.Node, shape: Shape, name: str) -> object:
    """Read the value of one key. `name` is the key's full name, such as `budget.deadline`."""
    match shape:
        case ValueKind():
            return _read_value(node, shape, name)
        case Section(short_key=str(key)) if isinstance(node, yaml.ScalarNode):
            return {key: _read_key(node, shape.keys[key].shape, name)}
        case Section():
            return _read_section(node, shape, f"{name}.")
        case NamedEntries(entry):
            pairs = _pairs(node, name, "Each key is a name of your choice.")
            return {key.value: _read_key(value, entry, f"{name}.{key.value}") for key, value in pairs}


def _read_value(node: yaml.Node, kind: ValueKind, name: str) -> object:
    if kind.split and isinstance(node, yaml.SequenceNode):
        item_kind = ValueKind(kind.parse, kind.schema["items"])
        return tuple(_read_value(item, item_kind, name) for item in node.value if not _is_bare_dash(item))
    text = _scalar(node, name)
    try:
        return tuple(map(kind.parse, kind.split(text))) if kind.split else kind.parse(text)
    except InvalidValue as hint:
        raise _refusal_at(node, f"{name} cannot be {text[:_MAX_SHOWN_CHARACTERS]!r}", str(hint)) from hint


def _pairs(node: yaml.Node, name: str, keys_hint: str) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    """Yield the keys and values of a mapping. Refuse a repeated key, which YAML would silently overwrite."""
    if not isinstance(node, yaml.MappingNode):
        hint = f"Write `key: value` lines, with a space after the colon. {keys_hint}"
        raise _refusal_at(node, f"{name} is not a set of keys", hint)
    seen = set()
    for key, value in node.value:
        if _scalar(key, "a key") in seen:
            raise _refusal_at(key, f"{key.value!r} is given twice", "Keep one of the two, or join them.")
        if key.value == "<<":
            hint = "Write the keys out, or alias a whole value."
            raise _refusal_at(key, "merge keys (<<) are not supported", hint)
        seen.add(key.value)
        yield key, value


def _scalar(node: yaml.Node, name: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        hint = "Write one value, in quotes if it contains brackets or ': '. For several lines, use `|`."
        raise _refusal_at(node, f"{name} is not a single value", hint)
    return str(node.value)


def _is_empty(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null" or node.value == "")


def _is_bare_dash(item: yaml.Node) -> bool:
    """Return whether a list item is a dash with nothing after it. A quoted empty string is a real item."""
    return isinstance(item, yaml.ScalarNode) and not (item.value or item.style)


def _did_you_mean(unknown: str, section: Section) -> str:
    """Return the hint for an unknown key: the section that it belongs in, or the most similar key."""
    if unknown.isdigit():  # YAML reads `{cost_ceiling: 2,50}` as two keys, and the second is `50`.
        return "Write numbers with a point and no comma, such as 2.50."
    normalized = unknown.lower().replace("-", "_")
    for parent, key in CONFIG.keys.items():
        if isinstance(key.shape, Section) and key.shape is not section and normalized in key.shape.keys:
            return f"Did you mean {normalized!r}, indented under {parent!r}?"
    if normalized.endswith(("api_key", "token")):
        return "Keep secrets out of this file. Set a variable instead: docs/providers.md names each."
    nearest = get_close_matches(normalized, section.keys, n=1, cutoff=0)[0]
    return f"Did you mean {nearest!r}? {_list_keys(section)}"


def _list_keys(section: Section) -> str:
    return f"The keys here are: {', '.join(section.keys)}."


def _refusal_at(node: yaml.Node, problem: str, hint: str) -> Refusal:
    return _refusal(node.start_mark.line, problem, hint)


def _refusal(line_index: int, problem: str, hint: str) -> Refusal:
    return Refusal(Reason.CONFIG_INVALID, f"{CONFIG_PATH}, line {line_index + 1}: {problem}", hint)
