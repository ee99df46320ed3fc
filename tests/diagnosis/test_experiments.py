"""Complete beats that explain a red base."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.standins.github.world import Job
from tests.support.packages import add_wheel, npm_registry
from tests.support.programs import require
from tests.support.project import BROKEN, CALCULATOR, FIX, FIXED, PATH, Project

pytestmark = pytest.mark.integration

FAILED = "FAIL: test_add (test_calc.Adding.test_add)\nAssertionError: -1 != 5\n"
A_TEST = "import unittest\n\n{}\n\n\nclass Test(unittest.TestCase):\n    def test_{}(self):\n        {}\n"
# A steady failure is as steady after one more run as after five. The flaky test has the real number.
FEWER_REPEATS = "from servo_heartbeat.diagnosis import experiments\nexperiments._RUNS_BEFORE_BLAME = 1"


@pytest.fixture
def project(tmp_path):
    files = CALCULATOR | {"calc.py": FIXED, ".gitignore": "__pycache__\n"}
    project = Project(tmp_path / "project").write(files).configure(sandbox="none")
    project.commit("Begin")
    return project


def add_notes(project, count):
    for number in range(count):
        project.write({f"note-{project.head}": "text"}).commit(f"Add note {number}")


def break_after_green(project, hub, files=None, before=1, after=1, log=FAILED):
    hub.add_run("CI", "success", sha=project.head)
    add_notes(project, before)
    culprit = project.write(files or {"calc.py": BROKEN}).commit("Round prices down")
    add_notes(project, after)
    hub.add_run("CI", "failure", sha=project.head, log=log)
    return culprit


def beat(project, hub, hook=FEWER_REPEATS, **variables):
    (project.home / "hook.py").write_text(hook)
    done = project.run("run", env=hub.environment() | {"STEP_HOOK": f"{project.home}/hook.py"} | variables)
    assert done.code == 0
    return done


def diagnosis(project, source="ci"):
    return project.finding(source)["diagnosis"]


def test_a_shallow_clone_is_bisected_and_the_revert_is_a_stopgap_until_the_real_fix(project, hub, tmp_path):
    counter = f"open('{project.home}/other', 'a').write('.')"
    project.write({"test_other.py": A_TEST.format("", "other", counter)}).commit()
    green, culprit = project.head, break_after_green(project, hub, before=1, after=2)
    hub.host(project)
    project.git("clone", "--quiet", "--depth=1", f"file://{project.path}", tmp_path / "shallow")
    shallow = Project(tmp_path / "shallow")
    shallow.git("remote", "remove", "origin")

    done = beat(shallow, hub)

    found, finding = diagnosis(shallow), shallow.finding("ci")
    assert (found["cause"], found["culprit"], found["last_green"]) == ("commit", culprit, green)
    assert found["bisect_runs"] <= 2 + 2
    assert len((project.home / "other").read_text()) <= 5  # Only the base, CI's commit and the proof run it.
    assert (done.attempt["source"], done.attempt["status"]) == ("stopgap", "passed")
    assert done.json["spent_usd"] == 0
    assert (finding["status"], finding["attempts"]) == ("open", 0)
    assert shallow.git("rev-list", "--count", "HEAD") == "1"

    assert shallow.run("publish", env=hub.environment()).code == 0
    [pull] = hub.pulls
    dashboard = next(issue for issue in hub.issues.values() if "dashboard" in issue.title)
    shown = shallow.call("show", finding["finding_id"]).stdout
    pages = [(shallow.triage / "report.md").read_text(), shown, pull.body, dashboard.body]
    leads = [next(line for line in page.splitlines() if line and "<!--" not in line) for page in pages]
    assert {lead.replace("`", "").strip("#* ") for lead in leads} == {
        f"1 test fails since {culprit[:7]} (Round prices down)"
    }
    assert pull.title.startswith("Stop-gap: revert")
    assert "### Problem\n\n- Tests: " in pull.body

    assert "Diagnosing" not in beat(shallow, hub).stderr

    shallow.with_agent(f"cat > {project.home}/prompt; {FIX}", sandbox="none", publish={"max_open": 1})
    assert (beat(shallow, hub).attempt["source"], shallow.finding("ci")["status"]) == ("ci", "passed")
    prompt = (project.home / "prompt").read_text()
    assert "+    return a - b" in prompt
    assert "HEARTBEAT_ONLY_TESTS=test_calc.Adding::test_add ./oracle.sh" in prompt
    assert prompt.count("AssertionError") == 1
    shallow.run("publish", env=hub.environment())
    assert len(hub.pulls) == 2

    hub.add_run("CI", "success", sha=project.head)
    shallow.run("discover", env=hub.environment())
    assert shallow.finding("stopgap")["status"] == "resolved"


def test_a_revert_that_takes_back_a_test_is_only_a_draft_and_publishing_recomputes_it(project, hub):
    project.configure(sandbox="none", publish={"drafts": True}).commit()
    new_test = {"test_new.py": A_TEST.format("from calc import add", "new", "assert add('1', 1) == 2")}
    break_after_green(project, hub, new_test, before=0, log="ERROR: test_new (test_new.Test.test_new)")
    hub.host(project)

    attempt = beat(project, hub).attempt

    assert (attempt["reason"], attempt["needs_review"]) == ("unprovable", True)
    file = project.path / attempt["patch"]
    revert = file.read_text()
    project.git("rm", "--quiet", "test_new.py", "test_calc.py")
    file.write_text(project.git("diff", "--cached") + "\n")
    forged = project.run("publish", env=hub.environment())
    assert (hub.pulls, "is not the revert" in forged.notices["not_published"]) == ([], True)
    file.write_text(revert)
    project.run("publish", env=hub.environment())
    assert [pull.draft for pull in hub.pulls] == [True]


def test_experiments_go_on_in_the_next_beat_and_a_revert_that_conflicts_is_no_stopgap(project, hub):
    hub.add_run("CI", "success", sha=project.configure(sandbox="none", budget={"diagnosis": 0.001}).commit())
    culprit = project.write({"calc.py": BROKEN}).commit()
    project.write({"calc.py": BROKEN.replace("a - b", "(a - b)")}).commit()
    hub.add_run("CI", "failure", sha=project.head, log=FAILED)

    first = beat(project, hub)
    assert (diagnosis(project)["cause"], diagnosis(project)["is_unfinished"]) == ("unknown", True)
    second = beat(project.configure(sandbox="none"), hub)

    runs = [line for line in (first.stderr + second.stderr).splitlines() if "Diagnosing" in line]
    assert len(runs) == len(set(runs))
    assert (diagnosis(project)["culprit"], second.json["attempts"]) == (culprit, [])
    assert "Its revert conflicts" in (project.triage / "report.md").read_text()


def test_for_another_ci_system_a_green_commit_is_searched_and_an_unclear_one_skipped(project, hub):
    add_notes(project, 1)
    project.write({"calc.py": "def add(:\n"}).commit()
    project.write({"calc.py": FIXED}).commit()
    culprit = project.write({"calc.py": BROKEN}).commit()
    add_notes(project, 2)
    hub.tip = project.head
    hub.add_check("ci/circleci: test")

    beat(project, hub)

    assert diagnosis(project)["culprit"] == culprit


@pytest.mark.parametrize("green_is", ["replaced", "gone", "unclear"])
def test_another_green_commit_is_searched_if_that_of_ci_cannot_be_used(project, hub, green_is):
    project.write({"calc.py": "def add(:\n" if green_is == "unclear" else FIXED}).commit()
    hub.add_run("CI", "success", sha="a" * 40 if green_is == "gone" else project.head)
    if green_is == "replaced":
        project.git("reset", "--quiet", "--hard", "HEAD^")
    green = project.write({"calc.py": FIXED}).commit("Pass")
    culprit = project.write({"calc.py": BROKEN}).commit()
    hub.add_run("CI", "failure", sha=culprit, log=FAILED)

    beat(project, hub)
    hub.add_run("CI", "failure", sha=culprit, log=FAILED)
    project.run("discover", env=hub.environment())

    assert (diagnosis(project).get("culprit"), diagnosis(project)["last_green"]) == (culprit, green)


def test_a_commit_is_blamed_only_for_the_tests_that_it_broke(project, hub):
    test = A_TEST.format("import rate", "rate", "assert rate.RATE == 1")
    hub.add_run("CI", "success", sha=project.write({"rate.py": "RATE = 1", "test_rate.py": test}).commit())
    first = project.write({"calc.py": BROKEN}).commit()
    project.write({"rate.py": "RATE = 20"}).commit()
    hub.add_run("CI", "failure", sha=project.head, log=f"{FAILED}FAIL: test_rate (test_rate.Test.test_rate)")

    beat(project, hub)

    found = diagnosis(project)
    assert (found["culprit"], found["tests"]) == (first, ["test_add (test_calc.Adding.test_add)"])
    assert found["notes"][-1] == "1 other test did not yet fail on that commit."
    assert "Diagnosing" not in beat(project, hub).stderr


def test_missing_tags_hold_up_nothing_if_a_commit_broke_the_same_tests_in_ci(project, hub, tmp_path):
    project.write({"oracle.sh": "#!/bin/sh\necho version; git describe\npython3 -m unittest\n"}).commit()
    break_after_green(project, hub, before=0, after=0)
    project.git("clone", "--quiet", "--depth=2", f"file://{project.path}", tmp_path / "shallow")

    done = beat(Project(tmp_path / "shallow"), hub)

    assert ("not_fetched" in done.notices, done.attempt["status"]) == (True, "passed")


def test_an_oracle_that_names_no_test_can_still_be_shown_to_be_flaky(project, hub):
    project.write({"oracle.sh": f"#!/bin/sh\n! mkdir {project.home}/once\n"}).commit()
    hub.add_run("CI", "failure", sha=project.head)

    assert (beat(project, hub).json["attempts"], diagnosis(project)["cause"]) == ([], "flaky")


def test_an_outage_that_does_not_reproduce_costs_nothing(project, hub):
    project.with_agent(FIX, sandbox="none").commit()
    run = hub.add_run("CI", "failure", sha=project.head, log="fatal: Could not resolve host: example.org")

    done = beat(project, hub)

    assert (diagnosis(project)["cause"], done.json["attempts"]) == ("infrastructure", [])
    assert f"/runs/{run.id})" in (project.triage / "report.md").read_text().partition("Re-run it: ")[2]


def test_a_flaky_test_blames_no_commit_and_its_fix_needs_many_passes(project, hub):
    luck = f"with open('{project.home}/count', 'a') as file:\n    fail = file.tell() % 4 < 3\n"
    luck += "    file.write('.')\n"
    project.write(
        {"luck.py": luck, "test_luck.py": A_TEST.format("import luck", "luck", "assert not luck.fail")}
    )
    agent = "if grep -q 'still flaky'; then echo 'fail = 0' > luck.py; else echo >> luck.py; fi"
    project.with_agent(agent, sandbox="none", budget={"max_iterations": 2}).commit()
    break_after_green(project, hub, {"README": "text"}, log="FAIL: test_luck (test_luck.Test.test_luck)")

    assert beat(project, hub, hook="").json["attempts"] == []
    assert (diagnosis(project)["cause"], diagnosis(project, "flaky")["failed_runs"] > 0) == ("flaky", True)

    attempt = beat(project, hub).attempt
    assert (attempt["source"], attempt["status"], attempt["rounds"]) == ("flaky", "passed", 2)


def test_a_release_is_narrowed_to_one_package_and_pinned(project, hub):
    index = project.home / "index"
    for version, value in (("1.0", 1), ("2.0", 2)):
        add_wheel(index, "madeup_rates", version, f"RATE = {value}\n")
        add_wheel(index, "madeup_other", version, "")
    test = A_TEST.format("import madeup_rates", "rate", "assert madeup_rates.RATE == 1")
    project.write({"test_rate.py": test, "requirements.txt": "madeup-other\nmadeup_rates>=1  # prices\n"})
    project.configure(
        sandbox="none", setup=f"pip install -q --no-index -f {index} -r requirements.txt"
    ).commit()
    installed = "Successfully installed madeup_other-{0} madeup_rates-{0}\n"
    hub.add_run(
        "CI", "success", sha=project.head, jobs=[Job(log=installed.format("1.0"), conclusion="success")]
    )
    add_notes(project, 1)
    log = installed.format("2.0") + "FAIL: test_rate (test_rate.Test.test_rate)"
    hub.add_run("CI", "failure", sha=project.head, log=log)

    attempt = beat(project, hub).attempt

    found = diagnosis(project)
    facts = [found[key] for key in ("cause", "package", "good_version", "bad_version")]
    assert (facts, attempt["status"]) == (["dependency", "madeup-rates", "1.0", "2.0"], "passed")
    assert "+madeup_rates>=1,!=2.0  # prices\n" in (project.path / attempt["patch"]).read_text()


def test_an_indirect_npm_release_is_found_by_the_date_of_the_last_green_run(project, hub):
    path = f"{PATH}:{Path(require('npm')).parent}"
    old, new = "2020-01-01T00:00:00Z", datetime.now(UTC).isoformat()
    shop = ("module.exports = require('madeup-rates')", {"madeup-rates": "^1.0.0"})
    releases = [
        ("madeup-shop", "1.0.0", old, *shop),
        ("madeup-shop", "1.1.0", new, *shop),
        ("madeup-rates", "1.0.0", old, "module.exports = 1", {}),
        ("madeup-rates", "1.1.0", new, "module.exports = 2", {}),
    ]
    files = {
        "package.json": '{"dependencies": {"madeup-shop": "^1.0.0"}}\n',
        "oracle.sh": "#!/bin/sh\nnode -e 'process.exit(require(\"madeup-shop\") - 1)'\n",
        ".gitignore": "node_modules\npackage-lock.json\n",
    }
    with npm_registry(releases) as url:
        setup = f"export npm_config_registry={url}\nnpm install --no-audit --no-fund"
        project.write(files).configure(sandbox="none", setup=setup).commit()
        hub.add_run("CI", "success", sha=project.head)
        hub.add_run("CI", "failure", sha=project.head, event="schedule", log="Error: it exited 1")

        attempt = beat(project, hub, PATH=path).attempt

    assert (diagnosis(project)["package"], attempt["status"]) == ("madeup-rates", "passed")
    assert '"overrides": {"madeup-rates": "<1.1.0"}' in (project.path / attempt["patch"]).read_text()
