"""Complete beats on a project with a test or a linter that fails only here, or with a flaky test."""

import shlex

import pytest

from servo_heartbeat.onboarding.init import oracle_script
from servo_heartbeat.onboarding.project import Check, Recipe
from tests.standins.github.world import Job
from tests.support.project import BROKEN, FIX, FIXED, MANIFEST, Project

pytestmark = pytest.mark.integration


def module_with(**tests):
    """Return a module whose tests have these names and statements. unittest starts far faster than pytest."""
    methods = "".join(f"\n    def {name}(self):\n        {body}\n" for name, body in tests.items())
    return f"import os\nimport unittest\n\nfrom calc import add\n\n\nclass T(unittest.TestCase):{methods}"


def add_test(assertion):
    return f"printf %s {shlex.quote(module_with(test_text=f'assert {assertion}'))} > test_text.py"


UNITTEST = "python -m unittest"
HERE = "test_machine.T::test_needs_a_printer"
FLAKY = "test_flaky.T::test_sometimes"
FILES = {
    ".servo/install.json": MANIFEST,
    ".gitignore": "__pycache__\n",
    "oracle.sh": f"#!/bin/sh\nset -e\n{UNITTEST}\n",
    "calc.py": FIXED,
    "test_calc.py": module_with(test_add="assert add(2, 3) == 5", test_zero="assert add(0, 0) == 0"),
    "test_machine.py": module_with(test_needs_a_printer="assert os.path.exists('/printer')"),
}
RESOLVE = "sed -i 's/a + b/int(a) + int(b)/' calc.py; " + add_test('add("1", "2") == 3')
IDLE_CHANGE = "echo '# nothing' >> calc.py; " + add_test("add(1, 2) == 3")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", FILES)


def beat(project, hub, agent, rounds=1, **config):
    project.with_agent(agent, sandbox="none", **config)
    return project.run("run", f"--max-iterations={rounds}", env=hub.environment())


def with_issue(project, hub, body=""):
    hub.add_run("CI", "success", sha=project.head)
    hub.add_issue("Strings are joined, not added", body)


def broken_after_green(project, hub, log="FAIL: test_add (test_calc.T.test_add)"):
    hub.add_run("CI", "success", sha=project.head)
    hub.add_run("CI", "failure", sha=project.write({"calc.py": BROKEN}).commit(), log=log)


def with_flaky_test(project, results):
    """Replace the machine's test with one that passes (+) or fails (-) in this order. The last repeats."""
    count = project.home / "count"
    statements = (
        f"with open('{count}', 'a') as file:\n            run = file.tell()\n            file.write('.')\n"
        f"        assert '{results}'[min(run, {len(results) - 1})] == '+'"
    )
    project.write({"test_machine.py": "", "test_flaky.py": module_with(test_sometimes=statements)}).commit()


def test_a_test_that_fails_only_here_is_excused_and_named_from_the_prompt_to_the_pull_request(project, hub):
    project.with_agent(f"cat > {project.home}/prompt; {RESOLVE}", sandbox="none").commit()
    hub.host(project)
    with_issue(project, hub)

    done = project.run("run", env=hub.environment())

    assert (done.attempt["status"], done.attempt["excused"]) == ("passed", [HERE])
    assert project.run("publish", env=hub.environment()).code == 0
    shown = project.call("show", done.attempt["finding_id"]).stdout
    pages = [(project.home / "prompt").read_text(), (project.triage / "report.md").read_text(), shown]
    assert all(HERE in page for page in [*pages, hub.pulls[0].body, done.notices["failures_excused"]])
    assert "passes when it exits 0" not in pages[0]

    hub.requests.clear()
    idle = project.run("run", env=hub.environment())
    assert "Running the oracle" not in idle.stderr
    assert not any("/jobs" in request.path for request in hub.requests)

    hub.add_run("CI", None, sha=project.write({"other.py": ""}).commit())
    moved = project.run("run", env=hub.environment())
    attempt = project.run("show", done.attempt["finding_id"]).json["attempt"]
    assert (moved.json["attempts"], attempt["base_commit"], attempt["excused"]) == ([], project.head, [HERE])


def test_a_real_break_is_repaired_beside_an_excused_test_even_in_a_shallow_clone(project, hub, tmp_path):
    broken_after_green(project, hub)
    project.git("clone", "--quiet", "--depth=1", f"file://{project.path}", tmp_path / "shallow")

    done = beat(Project(tmp_path / "shallow"), hub, FIX)

    assert (done.attempt["status"], done.attempt["excused"]) == ("passed", [HERE])
    assert done.stderr.count("the last commit that CI passed") == 1


def test_a_test_that_ci_fails_on_now_is_not_excused(project, hub):
    broken_after_green(project, hub, log="FAIL: test_needs_a_printer (test_machine.T.test_needs_a_printer)")

    attempt = beat(project, hub, FIX, budget={"diagnosis": 0.001}).attempt  # so that nothing is bisected

    assert (attempt["status"], attempt["excused"]) == ("tried", [])


def test_red_ci_is_not_reproduced_if_all_that_fails_here_is_excused(project, hub):
    hub.add_run("CI", "success", sha=project.head)
    hub.add_run("CI", "failure", sha=project.commit(), jobs=[Job("windows", log="FAILED t.py::test_paths")])

    first, second = (beat(project, hub, FIX) for _ in range(2))

    assert (first.json["attempts"], project.finding("ci")["actionable_reason"]) == ([], "ci_not_reproduced")
    assert "Running the oracle" not in second.stderr


def test_nothing_is_paid_for_while_ci_cannot_be_asked_about_a_red_base(project, hub):
    broken_after_green(project, hub)
    hub.fail("/jobs", 503)

    done = beat(project, hub, FIX)

    assert (done.json["attempts"], "ci_unconfirmed" in done.notices) == ([], True)


def test_a_test_that_the_issue_names_must_pass(project, hub):
    with_issue(project, hub, "More text. " * 50 + "That is why `test_needs_a_printer` fails.")

    attempt = beat(project, hub, RESOLVE).attempt

    assert (attempt["reason"], attempt["excused"]) == ("below_threshold", [])
    assert attempt["oracle_before"] == "below_threshold"
    assert f"is not excused: `{HERE}`" in attempt["explanation"]


@pytest.mark.parametrize(
    ("script", "hint"),
    [
        (f"{UNITTEST} || exit 1\nruff check", "`ruff check` runs after the tests"),
        ("test -e /printer", "names no failing test"),
    ],
)
def test_where_nothing_can_be_excused_the_beat_says_why_and_spends_nothing(project, hub, script, hint):
    project.write({"oracle.sh": f"#!/bin/sh\n{script}\n"}).commit()
    with_issue(project, hub)

    done = beat(project, hub, RESOLVE)

    assert done.json["attempts"] == []
    assert hint in done.notices["oracle_disagrees_with_ci"]


def test_a_run_that_skipped_its_tests_and_a_labeler_excuse_nothing(project, hub):
    hub.add_run("CI", "success", sha=project.head, jobs=[Job(conclusion="skipped")])
    hub.add_run("Labeler", "success", sha=project.head)
    hub.add_issue()

    done = beat(project, hub, RESOLVE)

    assert (done.json["attempts"], done.json["base_oracle"]) == ([], "below_threshold")


def test_an_excused_linter_may_show_its_old_failure_on_another_line_but_no_new_one(project, hub):
    checks = (
        Check("unittest", UNITTEST, "true", is_test=True),
        Check("ruff", "ruff check --no-cache --select F calc.py", "true"),
    )
    project.write({"oracle.sh": oracle_script(Recipe(checks)), "calc.py": f"import os\n{FIXED}"}).commit()
    with_issue(project, hub)
    first_round = f"{RESOLVE}; sed -i '1i import sys' calc.py"
    agent = f"if [ -e test_text.py ]; then sed -i 's/import sys/# moved/' calc.py; else {first_round}; fi"

    done = beat(project, hub, agent, rounds=2)

    assert "Round 1: The oracle is red with the patch. `ruff` shows a new failure" in project.transcript(done)
    assert (done.attempt["status"], done.attempt["excused"]) == ("passed", ["ruff", HERE])


@pytest.mark.parametrize(
    ("results", "agent", "ending", "excused"),
    [
        pytest.param("-+--+", RESOLVE, "proven", [FLAKY], id="known, and passes in the third run"),
        pytest.param("-+-", RESOLVE, "below_threshold", [FLAKY], id="known, and never passes"),
        pytest.param("+-+-+", RESOLVE, "proven", [FLAKY], id="first met with the patch"),
        pytest.param("+-+", RESOLVE, "below_threshold", [], id="never fails on the base"),
        pytest.param("++-+", IDLE_CHANGE, "unprovable", [], id="fails beside new tests that show nothing"),
    ],
)
def test_a_flaky_test_must_pass_once_and_proves_nothing(project, hub, results, agent, ending, excused):
    with_flaky_test(project, results)
    with_issue(project, hub)

    attempt = beat(project, hub, agent).attempt

    assert (attempt["reason"], attempt["excused"]) == (ending, excused)


def test_a_flaky_test_that_failed_twice_on_the_base_proves_no_repair(project, hub):
    with_flaky_test(project, "--+")

    done = beat(project, hub, "echo '# nothing' >> calc.py", rounds=3)

    assert (done.attempt["reason"], done.attempt["rounds"]) == ("unprovable", 1)
    project.configure(agent={"kind": "none"}, sandbox="none")  # For an agent, the flake is run 80 times.
    assert project.run("run", env=hub.environment()).json["base_oracle"] == "pass"
