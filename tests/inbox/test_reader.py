import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servo_heartbeat.inbox.reader import parse_inbox
from servo_heartbeat.system.json_output import to_json_lines
from tests.support.findings import finding, servo_record

seeded = settings(derandomize=True, max_examples=100, deadline=None)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


def line(record):
    return json.dumps(record).encode() + b"\n"


@seeded
@given(st.sampled_from(sorted(servo_record().keys() - {"schema_version"})), VALUES, st.integers(2, 500))
def test_a_line_with_any_value_or_cut_anywhere_loads_or_is_set_aside_and_the_others_load(key, value, length):
    odd = line(servo_record("odd") | {key: value})[:length].rstrip() + b"\n"

    contents = parse_inbox(line(servo_record("first")) + odd + line(servo_record("last")))

    assert {"first", "last"} <= contents.findings.keys()
    assert len(contents.findings) + len(contents.damaged_lines) == 3


@seeded
@given(st.text())
def test_any_title_comes_back_as_it_was_from_one_line(title):
    saved = to_json_lines([finding(title=title)])

    assert len(saved.decode().splitlines()) == 1
    assert parse_inbox(saved).findings == {"a1": finding(title=title)}


def test_damage_is_reported_by_its_line_number():
    content = b"".join(line(servo_record(f"a{number}")) for number in range(9))

    assert parse_inbox(content + b"torn\n").damaged_lines == {10: b"torn"}


def test_a_byte_that_is_not_utf_8_does_not_change_how_other_lines_are_read():
    lines = [json.dumps(servo_record(name, title="Café"), ensure_ascii=False) + "\n" for name in ("a1", "a2")]

    contents = parse_inbox(lines[0].encode("cp1252") + lines[1].encode("utf-8"))

    assert [loaded.title for loaded in contents.findings.values()] == ["Café", "Café"]


@pytest.mark.parametrize(("indent", "separator"), [(2, "\n"), (None, ""), (None, "\r")])
def test_records_load_when_they_are_indented_or_have_no_lf_between_them(indent, separator):
    text = separator.join(json.dumps(servo_record(name), indent=indent) for name in ("a1", "a2"))

    contents = parse_inbox(text.encode())

    assert (list(contents.findings), contents.damaged_lines) == (["a1", "a2"], {})


def test_a_line_in_cp1252_loads():
    saved = json.dumps(servo_record(title="Café"), ensure_ascii=False).encode("cp1252")

    assert [loaded.title for loaded in parse_inbox(saved).findings.values()] == ["Café"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["no mark", "mark"])
@pytest.mark.parametrize("ids", [["a1"], ["a1", "a2"]])
def test_an_inbox_in_utf_16_loads_completely(encoding, mark, ids):
    text = to_json_lines([finding(finding_id=name, title="Café 上") for name in ids]).decode()

    contents = parse_inbox((mark + text).encode(encoding))

    assert {name: found.title for name, found in contents.findings.items()} == dict.fromkeys(ids, "Café 上")
    assert contents.damaged_lines == {}


@pytest.mark.parametrize("damaged", [b"torn \xc3", b"\0\0\0\0", b"\xff\xfe"])
def test_a_damaged_first_line_does_not_change_how_the_others_are_read(damaged):
    contents = parse_inbox(damaged + b"\n" + to_json_lines([finding(title="Café")]) + b"torn\n")

    assert (contents.findings["a1"].title, contents.damaged_lines) == ("Café", {1: damaged, 3: b"torn"})


@pytest.mark.integration
def test_status_on_a_clean_inbox_does_not_import_the_decoder(green):
    green.write({".servo/triage/inbox.jsonl": to_json_lines([finding(title="Café")])})

    done = green.run("status", env={"PYTHONPROFILEIMPORTTIME": "1"})

    assert (done.code, "msgspec" in done.stderr, "bs4" in done.stderr) == (0, True, False)
