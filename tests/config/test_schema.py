"""The JSON Schema must flag a typo, and must never flag a config that loads."""

import json
import re
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema_rs import Draft7Validator, meta

from servo_heartbeat.config.load import read_document
from servo_heartbeat.config.schema import json_schema
from servo_heartbeat.config.settings import Config
from servo_heartbeat.errors import Refusal

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/heartbeat.schema.json").read_text())
EDITOR = Draft7Validator(SCHEMA)
ONE_KEY_OF_EACH_KIND = [
    "budget:\n  cost_ceiling: {}",
    "budget:\n  max_candidates: {}",
    "budget:\n  deadline: {}",
    "prices:\n  own:\n    output: 1\n    input: {}",
    "issues:\n  require_label: {}",
    "agent:\n  kind: {}",
    "agent:\n  command: {}",
    "setup: {}",
    "expose: {}",
    "protect: {}",
    "owner: {}",
    "network:\n  allow: {}",
    "publish: {}",
    "watchers: {}",
]
VALUE_PIECES = [*"0125.$+- ,", "US", "usd", "m", "MIN", "h", "Yes", "off", "Codex", "null", "a", "[]", "{}"]


def loads(text):
    try:
        msgspec.convert(read_document(text), Config)
    except Refusal:
        return False
    return True


def editor_errors(text):
    return [error.message for error in EDITOR.iter_errors(yaml.safe_load(text))]


def test_the_committed_schema_is_current():
    assert json_schema() == SCHEMA, "Run `make schema`."


def test_the_schema_is_a_valid_json_schema():
    assert meta.is_valid(SCHEMA)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "budget:\nagent: ''\nwatchers:\nsetup:\nprotect:",
        "budget: {cost_ceiling: , deadline: '', max_candidates: ~}",
        "budget: {cost_ceiling: $2, daily_ceiling: US$ 10.5, max_candidates: '4', max_iterations: 2.0}",
        "budget: {cost_ceiling: 0.5, daily_ceiling: 10 usd, deadline: 0}",
        "agent: {kind: Claude, timeout: 10m, model: 5}",
        "agent: {command: ./fix.sh --all, timeout: 1.5 H}",
        "agent: {command: [sleep, 5, true, '']}",
        "protect: migrations/**, db\nexpose: [~/fixtures]\npass_env:\n- A\n-\nowner: '@kim @some/team'",
        "issues: {label: 2024, require_label: 'Yes'}\npublish: {issues: 1, dashboard: off, remind_after: 1d}",
        "prices: {own: {input: 0, output: $0.30, cache_read: }}",
        "watchers: {lint: {pack: ruff, paths: src/**, interval: 12h}, own: {command: [scan], fix: fix .}}",
        "skills: {roots: skills, scopes: [], model: none}\nsandbox: none",
    ],
)
def test_an_editor_accepts_a_config_as_people_type_it(text):
    assert loads(text)
    assert editor_errors(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "buget: {}",
        "budget: {cost_celing: 1}",
        "cost_ceiling: 1",
        "budget: 2",
        "budget: small",
        "- a list",
        "budget: {cost_ceiling: 0}",
        "budget: {cost_ceiling: $0.00}",
        "budget: {cost_ceiling: '2,50'}",
        "budget: {cost_ceiling: true}",
        "budget: {max_candidates: 0}",
        "budget: {max_candidates: 1.5}",
        "budget: {deadline: -1}",
        "agent: {timeout: 10 weeks}",
        "agent: {kind: cluade}",
        "agent: {command: {run: x}}",
        "sandbox: off",
        "setup: [a, b]",
        "protect: [[a]]",
        "publish: {issues: maybe}",
        "publish: {issues: 2}",
        "prices: {own: {input: 1}}",
        "prices: {own: {input: 1, output: }}",
        "prices: {own: {input: 1, output: ''}}",
        "watchers: {lint: }",
        "watchers: {lint: {pak: ruff}}",
    ],
)
def test_an_editor_flags_a_mistake_that_heartbeat_refuses(text):
    assert not loads(text)
    assert editor_errors(text)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    key=st.sampled_from(ONE_KEY_OF_EACH_KIND),
    value=st.lists(st.sampled_from(VALUE_PIECES), max_size=4).map("".join),
    quote=st.sampled_from(["", "'"]),
)
def test_an_editor_never_flags_a_config_that_loads(key, value, quote):
    text = key.format(quote + value + quote)

    assert not loads(text) or editor_errors(text) == []


def test_the_schema_gives_descriptions_and_defaults():
    deadline = SCHEMA["properties"]["budget"]["properties"]["deadline"]

    assert (deadline["description"], deadline["default"]) == (
        "The time limit for a whole beat; 0 is no limit",
        3000,
    )


@pytest.mark.integration
def test_the_config_that_init_writes_names_the_schema_and_fits_it_with_its_examples(green):
    green.run("init")
    text = (green.path / ".servo/heartbeat.yml").read_text()
    with_examples = re.sub(r"^# (?= *[a-z_]+:)", "", text, flags=re.MULTILINE)

    assert text.startswith(f"# yaml-language-server: $schema={SCHEMA['$id']}\n")
    assert editor_errors(text) == editor_errors(with_examples) == []
    assert {"budget", "agent", "issues", "protect"} <= set(read_document(with_examples))
