import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servo_heartbeat.config.document import read_document
from servo_heartbeat.records.refusals import Refusal

PIECES = [
    *(
        "budget",
        "cost_ceiling",
        "agent",
        "command",
        "watchers",
        "prices",
        "protect",
        "owner",
        "<<",
        "2.50",
        "nan",
    ),
    *(
        ": ",
        "\n",
        "\n  ",
        "\n    ",
        "- ",
        "[",
        "]",
        "{",
        "}",
        ", ",
        "&a ",
        "*a",
        "? ",
        "|",
        "!!set ",
        "~",
        "'",
        "\t",
    ),
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=16).map("".join))
def test_any_text_is_a_config_or_a_refusal_that_names_the_file(text):
    try:
        assert isinstance(read_document(text), dict)
    except Refusal as refusal:
        assert ".servo/heartbeat.yml" in refusal.what  # noqa: PT017 (either ending is right)


def test_aliases_work_but_cannot_multiply():
    assert read_document("protect: &paths [a]\nexpose: *paths")["expose"] == ("a",)
    levels = "".join(f"  - &n{n + 1} [{', '.join([f'*n{n}'] * 9)}]\n" for n in range(40))
    wide = ", ".join(f"w{n}: *w" for n in range(5000))
    for bomb in (f"protect:\n  - &n0 x\n{levels}", f"watchers: {{w: &w {{paths: [{'a,' * 400}]}}, {wide}}}"):
        with pytest.raises(Refusal, match=r"not a single value|over 500 entries"):
            read_document(bomb)


def test_nesting_without_end_is_refused():
    with pytest.raises(Refusal, match="not YAML text"):
        read_document("[" * 5000)
