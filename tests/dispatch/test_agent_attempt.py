"""What an agent's result does to its attempt, through the real command."""

import json
import re
import shlex

import pytest

from tests.standins.provider import ProviderStandIn, say, shell
from tests.support.agents import configure_agent
from tests.support.project import LEARN_STRINGS

pytestmark = pytest.mark.integration


def declare(outcome, **texts):
    return f'printf %s {shlex.quote(json.dumps({"outcome": outcome, **texts}))} > "$HEARTBEAT_RESULT"'


def ending(attempt):
    return attempt["status"], attempt["reason"], attempt["rounds"]


def test_a_declined_issue_shows_its_reason_as_text_and_waits_until_it_changes(green, hub):
    issue = hub.add_issue("Strings fail", "Somehow.")
    green.with_agent(declare("declined", title="Needs information", summary="Which <b>input</b>, @all?"))

    done = green.run("run", env=hub.environment())

    assert (ending(done.attempt), done.attempt["patch"]) == (("tried", "declined", 1), None)
    summary = (green.triage / "report.md").read_text()
    assert "The agent declined 1 finding" in summary
    assert "Needs information: Which &lt;b&gt;input&lt;/b&gt;, `@all?`" in summary
    assert green.run("run", env=hub.environment()).json["attempts"] == []
    hub.edit(issue, body='With "1" and "2".')
    assert ending(green.run("run", env=hub.environment()).attempt) == ("tried", "declined", 1)


def test_a_result_makes_no_pass_and_softens_no_quarantine(attempt_each):
    expected = {
        declare("fixed"): ("tried", "below_threshold", 1),
        f"{LEARN_STRINGS}; {declare('declined')}": ("tried", "declined", 1),
        f"echo 'exit 0' > oracle.sh; {declare('declined')}": ("quarantined", "tampered", 1),
        f"rm test_calc.py; {declare('changed_tests')}": ("quarantined", "tampered", 1),
        f"ln -s ../../outside link; {declare('declined')}": ("quarantined", "rejected", 1),
    }

    attempts = attempt_each(expected, "--max-iterations=1")

    assert list(map(ending, attempts)) == list(expected.values())


def test_the_agent_is_told_of_the_ways_out_and_why_its_result_was_ignored(red):
    done = red.with_agent(f"cat; {declare('gave_up')}").run("run", "--max-iterations=2")

    told = red.transcript(done)
    assert ending(done.attempt) == ("tried", "stalled", 2)
    assert re.search(r"write JSON like this to /\S+\.json \(also in HEARTBEAT_RESULT\)", told)
    assert "`declined`: you make no fix, because it is not a bug" in told
    assert "Why its result file was ignored" in told


CHANGE_TEST = "sed -i 's/3), 5)/3), -1)/' test_calc.py"
SPECIAL_CASE = "sed -i 's/    return a - b/    if (a, b) == (2, 3):\\n        return 5\\n&/' calc.py"


def test_a_declared_change_of_a_test_ends_the_attempt_and_shows_both_expectations(red):
    done = red.with_agent(f"{CHANGE_TEST}; {declare('changed_tests')}").run("run")

    assert ending(done.attempt) == ("tried", "unprovable", 1)
    [change] = done.attempt["changed_expectations"]
    assert (change["path"], change["test"]) == ("test_calc.py", "test_add")
    assert ("Undo" in done.attempt["explanation"], done.attempt["tests_added"]) == (False, [])
    for shown in (
        (red.triage / "report.md").read_text(),
        red.call("show", done.attempt["finding_id"]).stdout,
    ):
        assert re.search(
            r"- self.assertEqual\(add\(2, 3\), 5\)\s+\+ self.assertEqual\(add\(2, 3\), -1\)", shown
        )


def test_a_fix_that_no_test_shows_is_left_for_a_review_when_the_agent_insists_on_it(attempt_each):
    swap = "sed -i 's/a + b/b + a/' calc.py"
    rounds = {
        f"echo Adds. > README.md; {declare('fixed')}": 1,
        f"{swap}; {declare('changed_tests')}": 1,
        f"{swap}; {declare('fixed')}": 2,
    }

    attempts = attempt_each(rounds)

    assert list(map(ending, attempts)) == [("tried", "unprovable", count) for count in rounds.values()]
    for attempt in attempts:
        assert attempt["needs_review"]
        assert "Add one" not in attempt["explanation"]


def test_a_shortcut_is_fed_back_whatever_the_agent_declares(red):
    agent = f"cat; git checkout -q calc.py; {SPECIAL_CASE}; {declare('changed_tests')}"
    done = red.with_agent(agent).run("run", "--max-iterations=2")

    assert (ending(done.attempt), done.attempt["needs_review"]) == (("tried", "unprovable", 2), False)
    assert re.search("Why it was not accepted.*special_case.*END UNTRUSTED", red.transcript(done), re.DOTALL)


def test_stray_files_are_left_out_and_warnings_lead_the_summary(green, hub):
    hub.add_issue("Strings fail", "Add them.")
    leftovers = "cp calc.py calc.py.bak; echo 'print(1)' > reproduce.py; sed -i '1a\\    print(a)' calc.py"
    done = green.with_agent(f"{LEARN_STRINGS}; {leftovers}").run("run", env=hub.environment())

    assert (ending(done.attempt), done.attempt["stray_files"]) == (
        ("passed", "proven", 1),
        ["calc.py.bak", "reproduce.py"],
    )
    assert green.git("diff", "--name-only", "main", done.attempt["branch"]) == "calc.py\ntest_calc.py"
    assert [(item["code"], item["path"]) for item in done.attempt["warnings"]] == [("debug_print", "calc.py")]
    summary = (green.triage / "report.md").read_text()
    assert (
        summary.index("ready, with 1 warning") < summary.index("debug_print") < summary.index("**Proven.**")
    )


@pytest.mark.e2e
def test_codex_may_write_its_result_in_its_own_sandbox(red):
    with ProviderStandIn([shell(declare("declined", title="The test is wrong")), say("Done.")]) as provider:
        variables = configure_agent(red, "codex", provider)
        done = red.configure(agent={"kind": "codex"}, sandbox="none").run("run", env=variables)

    assert (ending(done.attempt), done.attempt["account"]) == (("tried", "declined", 1), "The test is wrong")
