"""Holds requests and replies to GitHub's OpenAPI description, and fills in what it requires."""

import json
import re
from functools import cache, reduce
from pathlib import Path

from jsonschema_rs import Draft4Validator

BLANKS = {"null": None, "string": "", "integer": 0, "number": 0, "boolean": False, "array": []}
BLANKS_BY_FORMAT = {"uri": "https://example.invalid/", "date-time": "2026-01-01T00:00:00Z"}


@cache
def description():
    return json.loads(Path(__file__).with_name("openapi.json").read_text())


def find_operation(method, path):
    """The operation's id and the path's parameters, or None."""
    for name, operation in description()["operations"].items():
        if method == operation["method"] and (match := _path_pattern(operation["path"]).fullmatch(path)):
            return name, match.groupdict()
    return None


@cache
def _path_pattern(template):
    pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template.replace(".", r"\."))
    return re.compile(pattern.replace("<path>[^/]", "<path>."))


def request_faults(name, parameters):
    operation = description()["operations"][name]
    declared = {each["name"]: each["schema"] for each in operation.get("parameters", ())}
    for key, text in parameters.items():
        if key not in declared:
            yield f"{name} has no parameter {key}"
        elif _faults(declared[key], text) and not (text.isdigit() and not _faults(declared[key], int(text))):
            yield f"{name} does not take {key}={text}"


def body_faults(name, body):
    schema = description()["operations"][name]["requestBody"]["content"]["application/json"]["schema"]
    closed = schema | {"additionalProperties": False} if "properties" in schema else schema  # else a choice
    return [f"{name} was sent {fault}" for fault in _faults(closed, body)]


def reply_faults(name, status, body):
    responses = description()["operations"][name]["responses"]
    if str(status) not in responses and status < 400:
        return [f"{name} never answers {status}"]
    # Any operation can fail, and the description lists only some of the ways.
    schema = _body_schema(name, status) or (_named("basic-error") if status >= 400 else {})
    return [f"{name} answered {fault}" for fault in _faults(schema, body)]


def complete_reply(name, status, body):
    schema = _body_schema(name, status)
    return _complete(schema, body) if schema else body


def complete(schema_name, fields):
    return _complete(_named(schema_name), fields)


def _complete(schema, given):
    """`given`, with a blank for every required field that it lacks, at any depth."""
    schema = _resolve(schema)
    if len(choices := schema.get("anyOf", schema.get("oneOf", ()))) == 2:  # nullable, or a name or a record
        return _complete(choices[1], given)
    if "allOf" in schema:
        return reduce(lambda fields, part: _complete(part, fields), schema["allOf"], given)
    if isinstance(given, list):
        return [_complete(schema.get("items", {}), each) for each in given]
    if not isinstance(given, dict):
        return given
    properties = schema.get("properties", {})
    missing = (key for key in schema.get("required", ()) if key not in given)
    blanks = {key: _blank(properties[key]) if key in properties else None for key in missing}
    return blanks | {key: _complete(properties.get(key, {}), value) for key, value in given.items()}


def _blank(schema):
    schema = _resolve(schema)
    if choices := schema.get("anyOf", schema.get("oneOf")):
        return _blank(choices[0])
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return _complete(schema, {})
    return BLANKS_BY_FORMAT.get(schema.get("format"), BLANKS[schema["type"]])


def _body_schema(name, status):
    response = description()["operations"][name]["responses"].get(str(status), {})
    return response.get("content", {}).get("application/json", {}).get("schema")


def _named(name):
    return {"$ref": f"#/schemas/{name}"}


def _resolve(schema):
    return description()["schemas"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _faults(schema, value):
    errors = _validator(json.dumps(schema)).iter_errors(value)
    return [f"{'.'.join(map(str, ['$', *error.instance_path]))}: {error.message[-200:]}" for error in errors]


@cache
def _validator(schema_text):
    schema = {"allOf": [json.loads(schema_text)], "schemas": description()["schemas"]}
    return Draft4Validator(schema, validate_formats=False)
