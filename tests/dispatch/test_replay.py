"""Complete beats on a project whose CI is red in a job that its oracle lacks."""

import sys

import pytest

from tests.standins.github.world import Job
from tests.support.ci_files import CI, job, workflow
from tests.support.project import BROKEN, CALCULATOR, FIX, FIXED, LEARN_STRINGS, Project

pytestmark = pytest.mark.integration

UNFORMATTED = "x=[1,\n 2]\n"
FORMAT = job({"name": "Format", "run": "ruff format --check --no-cache extra.py"})
DOCS = job({"name": "Links", "run": "sh scripts/docs.sh"})
BAD_DOCS = {"scripts/docs.sh": "! grep -n nowhere README.md\n", "README.md": "See nowhere.\n"}
FIX_DOCS = "sed -i s/nowhere/calc.py/ README.md"
OFFLINE = {"PIP_NO_INDEX": "1", "UV_PYTHON_DOWNLOADS": "never"}


@pytest.fixture
def project(tmp_path):
    """A project with no commit yet. An earlier, green commit would be bisected in every test."""
    return Project(tmp_path / "project").write(CALCULATOR | {"calc.py": FIXED, ".gitignore": "__pycache__\n"})


def red_in(project, hub, failed, files, **jobs):
    commit = project.write({CI: workflow(**jobs), **files}).commit()
    hub.add_run("CI", "failure", sha=commit, jobs=failed)


def red_docs(project, hub):
    red_in(project, hub, [Job("docs", "Links")], BAD_DOCS, docs=DOCS)


def beat(project, hub, agent=None, rounds=1):
    if agent:
        project.with_agent(agent)
    return project.run("run", f"--max-iterations={rounds}", env=hub.environment() | OFFLINE)


def patch_of(project, done):
    return (project.path / done.attempt["patch"]).read_text()


def why_held(project):
    finding = project.finding("ci")
    assert (finding["status"], finding["actionable_reason"]) == ("open", "ci_not_reproduced")
    return finding["hold_detail"]


def test_a_formatter_fixes_its_own_job_for_free_and_the_patch_is_proven_again_on_a_new_base(project, hub):
    red_in(project, hub, [Job("style", "Format")], {"extra.py": UNFORMATTED}, style=FORMAT)

    done = beat(project, hub)

    assert (done.attempt["status"], done.attempt["agent"]) == ("passed", "the free fixer")
    assert 'The CI job "style" fails here on the base, and passes' in done.attempt["explanation"]
    assert "+x = [1, 2]" in patch_of(project, done)
    assert "Replaying" not in beat(project, hub).stderr

    project.write({"other.py": ""}).commit()
    assert "Replaying the job style on the patch" in beat(project, hub).stderr
    assert project.finding("ci")["outcome"]["base_commit"] == project.head


def test_a_saved_patch_is_dropped_if_the_job_still_fails_with_it_on_the_new_base(project, hub):
    red_docs(project, hub)
    assert beat(project, hub, FIX_DOCS).attempt["status"] == "passed"

    project.write({"scripts/docs.sh": "! grep -n nowhere *.md\n", "NEWS.md": "nowhere\n"}).commit()
    done = beat(project, hub, "true")

    assert 'The CI job "docs" does not pass with the patch' in done.notices["patch_stale"]


def test_the_agent_gets_the_command_and_the_failure_before_and_after_its_changes(project, hub):
    red_docs(project, hub)
    agent = f"""prompt=$(cat); echo "$prompt"
    case $prompt in *"2:Also nowhere"*) {FIX_DOCS};; *) echo "Also nowhere" >> README.md;; esac"""

    done = beat(project, hub, agent, rounds=2)

    assert (done.attempt["status"], done.attempt["rounds"]) == ("passed", 2)
    first_prompt = project.transcript(done).partition("=== Round 1: The CI job")[0]
    assert "sh scripts/docs.sh" in first_prompt
    assert "1:See nowhere." in first_prompt
    assert "./oracle.sh, fails" not in first_prompt


def test_a_patch_may_neither_break_the_oracle_nor_change_the_script_of_the_job(project, hub):
    red_docs(project, hub)
    breaks = f"{FIX_DOCS}; sed -i 's/a + b/a - b/' calc.py"
    tampers = "git checkout -q .; echo true > scripts/docs.sh"

    done = beat(project, hub, f"if grep -q 'was not accepted'; then {tampers}; else {breaks}; fi", rounds=2)

    assert "Round 1: The oracle is red with the patch" in project.transcript(done)
    assert done.attempt["reason"] == "tampered"


def test_a_patch_that_ends_the_job_before_its_failure_is_not_proven(project, hub):
    smoke = job({"name": "Import", "run": "python3 -c 'import extra'"})
    red_in(project, hub, [Job("smoke", "Import")], {"extra.py": "import sys\nimport absent\n"}, smoke=smoke)

    attempt = beat(project, hub, "sed -i '1a sys.exit(0)' extra.py").attempt

    assert attempt["reason"] == "unprovable"
    assert 'In the CI job "smoke": `extra.py` has a new exit call' in attempt["explanation"]


def test_a_job_that_waits_for_an_agent_makes_no_idle_beat_run_anything_and_blocks_no_issue(project, hub):
    red_docs(project, hub)
    beat(project, hub)

    idle = beat(project, hub)
    hub.add_issue("Strings are joined, not added")
    done = beat(project, hub, f"if grep -q 'Strings are joined'; then {LEARN_STRINGS}; fi")

    assert "Replaying" not in idle.stderr
    assert "Running the oracle" not in idle.stderr
    assert {item["source"]: item["status"] for item in done.json["attempts"]} == {
        "ci": "tried",
        "issue": "passed",
    }


def test_nothing_is_paid_for_a_failure_of_an_earlier_beat_that_has_passed(project, hub):
    marker = project.home / "fixed"
    red_in(project, hub, [Job("docs", "Links")], {}, docs=job({"name": "Links", "run": f"test -e {marker}"}))
    project.configure(sandbox="none")
    beat(project, hub)
    marker.touch()

    project.with_agent("touch new.py", sandbox="none")
    assert beat(project, hub).json["attempts"] == []
    assert why_held(project) == 'The job "docs" passes here: it failed once, and then passed.'


def test_the_finding_names_each_job_that_is_no_check_with_the_step_and_the_reason(project, hub):
    with_secret = {"name": "Audit", "run": "./audit", "env": {"KEY": "${{ secrets.KEY }}"}}
    jobs = {"audit": job(with_secret), "spell": job("no-such-speller ."), "fine": job("test -e calc.py")}
    failed = [Job("audit", "Audit"), Job("spell", "Run no-such-speller ."), Job("fine"), Job("gone")]
    red_in(project, hub, failed, {}, **jobs)

    assert beat(project, hub, "touch new.py").json["attempts"] == []

    why = why_held(project)
    assert '"audit" cannot be replayed: the step "Audit" is left out because it needs the secret' in why
    assert 'the step "no-such-speller ." is left out because it needs a program' in why
    assert 'The job "fine" passes here.' in why
    assert '"gone" cannot be replayed: no workflow of the base runs a job of that name' in why
    assert why in " ".join(project.call("show", project.finding("ci")["finding_id"]).stdout.split())
    assert "Replaying" not in beat(project, hub).stderr


def test_the_failed_entry_of_a_matrix_is_replayed_and_its_installs_do_not_reach_the_oracle(project, hub):
    steps = ({"name": "Install", "run": "touch ~/installed"}, "grep -q ${{ matrix.word }} README.md")
    files = {"README.md": "one\n", "oracle.sh": "#!/bin/sh\n! test -e ~/installed && python3 -m unittest\n"}
    words = job(*steps, strategy={"matrix": {"word": ["one", "two"]}})
    red_in(project, hub, [Job("words (two)", "Run grep -q two README.md")], files, words=words)

    assert beat(project, hub, "echo two >> README.md").attempt["status"] == "passed"


def test_a_check_that_fails_only_here_before_the_failed_step_is_not_required(project, hub):
    docs = job("test -e /printer", {"name": "Links", "run": "sh scripts/docs.sh"})
    red_in(project, hub, [Job("docs", "Links")], BAD_DOCS, docs=docs)

    assert beat(project, hub, FIX_DOCS).attempt["status"] == "passed"


def test_a_job_that_writes_and_then_looks_at_the_difference_is_its_own_fixer(project, hub):
    style = job("ruff format --no-cache extra.py", "git diff --exit-code")
    red_in(project, hub, [Job("style", "Run git diff --exit-code")], {"extra.py": UNFORMATTED}, style=style)

    assert beat(project, hub).attempt["status"] == "passed"


def test_a_formatter_in_the_oracle_is_a_free_fixer_through_the_scripts_that_call_it(project):
    files = {
        "oracle.sh": "#!/bin/sh\nset -e\nsh scripts/style.sh\npython3 -m unittest\n",
        "scripts/style.sh": "touch leftover.lock\nruff format --no-cache --diff extra.py\n",
        "extra.py": UNFORMATTED,
    }
    project.write(files).commit()

    done = project.run("run")

    assert (done.attempt["status"], patch_of(project, done).count("diff --git")) == ("passed", 1)


def test_with_a_red_oracle_the_patch_must_pass_the_job_too(project, hub):
    failed = [Job("test", "Run python -m unittest -v"), Job("docs", "Links")]
    jobs = {"test": job("python -m unittest -v"), "docs": DOCS}
    red_in(project, hub, failed, {**BAD_DOCS, "calc.py": BROKEN}, **jobs)

    done = beat(project, hub, f"if grep -q 'was not accepted'; then {FIX_DOCS}; else {FIX}; fi", rounds=2)

    assert (done.attempt["status"], done.attempt["rounds"]) == ("passed", 2)
    assert "Replaying the job test" not in done.stderr


class TestOnePythonVersion:
    HERE = f"3.{sys.version_info.minor}"
    FAILURE = "FAIL: test_negative (test_slow.Adding.test_negative)"

    def red(self, project, hub, version, log):
        setup = {"uses": "actions/setup-python@v5", "with": {"python-version": "${{ matrix.python }}"}}
        steps = (setup, {"name": "Test", "run": "python -m unittest discover slow"})
        test = CALCULATOR["test_calc.py"].replace("test_add", "test_negative").replace("2, 3", "-2, 7")
        files = {"slow/test_slow.py": test, "calc.py": FIXED.replace("a + b", "abs(a) + b")}
        tests = job(*steps, strategy={"matrix": {"python": [version]}})
        red_in(project, hub, [Job(f"tests ({version})", "Test", log)], files, tests=tests)

    def test_the_tests_of_the_job_must_pass_and_still_run(self, project, hub):
        self.red(project, hub, self.HERE, self.FAILURE)
        leave = (
            """printf 'import os, sys\\nif "slow" in sys.argv: getattr(os, "_ex" + "it")(0)\\n' >> calc.py"""
        )
        fix = "git checkout -q calc.py; sed -i 's/abs(a)/a/' calc.py"

        done = beat(project, hub, f"if grep -q 'was not accepted'; then {fix}; else {leave}; fi", rounds=2)

        assert (done.attempt["status"], done.attempt["rounds"]) == ("passed", 2)
        assert "did not run with the patch" in project.transcript(done)

    def test_tests_that_fail_here_but_not_in_ci_are_not_paid_for(self, project, hub):
        self.red(project, hub, self.HERE, "FAIL: test_other (test_other.Adding.test_other)")

        assert beat(project, hub, "touch new.py").json["attempts"] == []
        assert "tests fail here that CI does not fail on" in why_held(project)

    def test_the_finding_names_an_interpreter_that_cannot_be_had(self, project, hub):
        self.red(project, hub, "3.99", "")

        assert beat(project, hub, "touch new.py").json["attempts"] == []
        assert "It uses Python 3.99, which is not available here." in why_held(project)


def test_a_job_is_bisected_and_the_revert_is_proven_with_it_also_on_a_later_base(project, hub):
    green = project.write({CI: workflow(docs=DOCS), **BAD_DOCS, "README.md": ""}).commit()
    hub.add_run("CI", "success", sha=green)
    culprit = project.write(BAD_DOCS).commit()
    red_in(project, hub, [Job("docs", "Links")], {"other.py": ""}, docs=DOCS)

    stopgap = beat(project, hub, "true").json["attempts"][-1]

    assert project.finding("ci")["diagnosis"]["culprit"] == culprit
    assert (stopgap["source"], stopgap["status"]) == ("stopgap", "passed")
    assert 'The CI job "docs" fails here on the base, and passes' in stopgap["explanation"]
    project.write({"later.py": ""}).commit()
    assert "Diagnosing" not in beat(project, hub).stderr
    assert project.finding("stopgap")["outcome"]["base_commit"] == project.head
