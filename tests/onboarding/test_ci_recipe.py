"""`init` on projects whose CI it can read."""

import re
import subprocess
import sys

import pytest
import yaml

from tests.support.ci_files import CI, job, workflow
from tests.support.programs import require
from tests.support.project import CALCULATOR, FIX, FIXED, Project
from tests.support.registries import python_packages

pytestmark = pytest.mark.integration

GREEN = {"calc.py": FIXED, "test_calc.py": CALCULATOR["test_calc.py"]}
UNITTEST = "python3 -m unittest"


def project_with(tmp_path, files=GREEN, **jobs):
    return Project(tmp_path / "project", {**files, CI: workflow(**jobs)})


def init_oracle(project):
    """Run `init` with a config to keep. That saves it from trying the watchers and the closed network."""
    return project.configure().run("init")


def named(name, script, **settings):
    return {"name": name, "run": script, **settings}


def left_out(done):
    return {step["step"]: step["reason"] for step in done.json["ci_steps"] if not step["covered"]}


def test_a_monorepo_gets_its_checks_from_the_root_and_a_fix_is_proven_by_them(tmp_path):
    files = {f"api/{name}": CALCULATOR[name] for name in GREEN}
    project = project_with(
        tmp_path,
        files,
        test=job(UNITTEST, defaults={"run": {"working-directory": "api"}}),
        lint=job("python3 -m py_compile api/calc.py"),
    )
    done = project.run("init")
    assert (done.json["checks"], done.json["tests"]) == (
        {"lint-python3": "pass", "test-unittest": "below_threshold"},
        1,
    )
    assert project.with_agent(f"cd api && {FIX}").run("run").attempt["status"] == "passed"


def test_a_step_that_cannot_run_here_is_a_comment_with_the_reason_and_costs_only_itself(tmp_path):
    project = project_with(
        tmp_path,
        tools=job(named("Missing", "no-such-linter ."), named("Edit", "sed -i 1d calc.py")),
        site=job(named("Install", "./absent.sh"), named("Site", "site-builder")),
        test=job(named("Offline", "python3 -c 'exit(\"Could not resolve host: example.org\")'"), UNITTEST),
    )
    done = project.run("init")
    assert (done.json["oracle"], list(done.json["checks"])) == ("pass", ["test-unittest"])
    reasons = left_out(done)
    assert "program that this machine lacks" in reasons["Missing"]
    assert "changes files that git tracks, such as calc.py" in reasons["Edit"]
    assert 'fails without the step "Install"' in reasons["Site"]
    assert "cannot be reached" in reasons["Offline"]
    assert "\n# check tools-missing no-such-linter .\n" in (project.path / "oracle.sh").read_text()


def test_tests_that_delete_tracked_files_run_in_a_copy(tmp_path):
    project = project_with(tmp_path, {**GREEN, "big.txt": ""}, test=job(f"rm big.txt\n{UNITTEST}"))
    done = init_oracle(project)
    assert (done.json["oracle"], done.json["tests"], left_out(done)) == ("pass", 1, {})
    assert subprocess.run(["./oracle.sh"], cwd=project.path, env=project.environment()).returncode == 0
    assert (project.path / "big.txt").exists()


def test_tox_skips_the_environments_of_pythons_that_are_missing(tmp_path):
    own = "py{}{}".format(*sys.version_info)
    settings = f"[tox]\nenvlist = py33, {own}\nskipsdist = true\n[testenv]\ncommands = python -m unittest\n"
    settings += (
        "list_dependencies_command = python --version\n"  # Installing pip would take most of the time.
    )
    tools = python_packages("tox==3.28.0")
    steps = (named("Install", f"ln -sf {tools}/tox ~/.local/bin"), "tox")
    test = job(*steps, env={"VIRTUALENV_NO_SEED": "1"})
    project = project_with(tmp_path, {**GREEN, "tox.ini": settings}, test=test)
    done = project.configure(expose=[str(tools.parent)]).run("init")
    assert (done.json["oracle"], done.json["tests"], left_out(done)) == ("pass", 1, {})


def test_running_the_oracle_by_hand_leaves_the_users_git_settings_alone(tmp_path):
    project = project_with(tmp_path, test=job(f"{UNITTEST}\ngit config --global user.name Robot"))
    init_oracle(project)
    variables = project.environment({"GIT_CONFIG_GLOBAL": str(tmp_path / "settings")})
    assert subprocess.run(["./oracle.sh"], cwd=project.path, env=variables).returncode == 0
    assert not (tmp_path / "settings").exists()


def test_what_a_step_exports_reaches_the_later_ones_in_any_checkout(tmp_path):
    export = (
        'echo "HERE=$PWD" >> $GITHUB_ENV\necho word=calc >> "$GITHUB_OUTPUT"\necho "$PWD/bin" >> $GITHUB_PATH'
    )
    files = {**GREEN, "bin/has.sh": '#!/bin/sh\ntest -f "$HERE/$1.py"\n'}
    steps = (named("Export", export, id="first"), "has.sh ${{ steps.first.outputs.word }}", UNITTEST)
    project = project_with(tmp_path, files, test=job(*steps))
    done = project.run("init")
    assert (done.json["oracle"], left_out(done), len(done.json["checks"])) == ("pass", {}, 2)
    assert subprocess.run(["./oracle.sh"], cwd=project.path, env=project.environment()).returncode == 0


def test_a_job_whose_setup_breaks_the_tests_is_left_out(tmp_path):
    project = project_with(
        tmp_path,
        test=job(f"test ! -e ~/other\n{UNITTEST}"),
        test_other=job(named("Install", "touch ~/other"), named("Other", "test -e ~/other && ./test.sh")),
        files={**GREEN, "test.sh": "#!/bin/sh\n"},
    )
    done = project.run("init")
    assert (done.json["oracle"], done.json["tests"]) == ("pass", 1)
    assert "not after the setup of the other jobs" in left_out(done)["Other"]


@pytest.mark.parametrize("other_jobs", [{}, {"lint": job("python3 -m py_compile calc.py")}])
def test_tests_that_pass_in_the_trial_and_then_fail_stay_in_the_oracle(tmp_path, other_jobs):
    only_in_trial = f"{UNITTEST}\ntest ! -e oracle.sh"
    done = project_with(tmp_path, test=job(only_in_trial), **other_jobs).run("init")
    assert (done.json["oracle"], left_out(done)) == ("below_threshold", {})


def test_tests_are_detected_if_ci_shows_none_and_a_check_that_is_simply_red_stays(tmp_path):
    outside = {"uses": "org/shared/.github/workflows/test.yml@v1"}
    jobs = {"lint": job("python3 -m py_compile calc.py"), "docs": job('grep -q \'"""\' calc.py')}
    done = project_with(tmp_path, test=outside, **jobs).run("init")
    assert done.json["checks"] == {"lint-python3": "pass", "docs-grep": "below_threshold", "unittest": "pass"}


def test_a_kept_config_is_told_what_the_new_oracle_needs(tmp_path):
    project = project_with(tmp_path, test=job(named("Install", "touch ~/ready"), UNITTEST))
    assert "touch ~/ready" in project.configure(protect=["docs/**"]).run("init").json["suggested_setup"]
    assert "touch" not in (project.path / ".servo/heartbeat.yml").read_text()


def test_doctor_lists_the_steps_and_notices_when_the_workflows_change(tmp_path):
    project = project_with(tmp_path, test=job(UNITTEST))
    init_oracle(project)
    project.write({CI: workflow(test=job(UNITTEST, "./lint"))}).commit()
    shown = " ".join(project.call("doctor").stdout.split())
    assert "covers 1 of the 2 steps" in shown
    assert "left out ci.yml > test > ./lint: oracle.sh does not run it." in shown
    assert "workflows have changed" in shown

    digest = re.search(r"set its digest to (\w+)", shown)[1]
    script = re.sub(r"digest \w+", f"digest {digest}", (project.path / "oracle.sh").read_text())
    [check] = [
        c for c in project.write({"oracle.sh": script}).run("doctor").json["checks"] if c["name"] == "ci"
    ]
    assert check["status"] == "ok"


def test_the_workflow_has_the_toolchains_packages_and_services_of_ci(tmp_path):
    service = {"image": "postgres:${{ matrix.pg }}", "ports": ["5432:5432"]}
    test = job(
        {"uses": "actions/setup-python@v5", "with": {"python-version": "3.x"}},
        {"uses": "actions/setup-go@v5", "with": {"go-version": "1.20"}},
        "sudo apt-get install -y gettext",
        UNITTEST,
        strategy={"matrix": {"pg": [16]}},
        services={"db": service, "private": {"image": "a", "env": {"KEY": "${{ secrets.KEY }}"}}},
    )
    test["steps"][0]["with"] = {"submodules": True, "fetch-depth": 0, "token": "${{ secrets.KEY }}"}
    project = project_with(tmp_path, test=test)
    init_oracle(project)
    project.run("init", "--workflow")
    path = project.path / ".github/workflows/heartbeat.yml"
    beat = yaml.safe_load(path.read_text())["jobs"]["beat"]
    checkout, python, go, packages, heartbeat = beat["steps"]
    assert checkout["with"] == {"fetch-depth": 0, "submodules": True, "persist-credentials": False}
    assert re.fullmatch(r"3\.\d+", python["with"]["python-version"])
    assert go == {"uses": "actions/setup-go@v5", "with": {"go-version": "1.20"}}
    assert packages["run"] == "sudo apt-get update\nsudo apt-get install -y gettext\n"
    assert heartbeat["uses"] == "servo/heartbeat/composite@v1"
    assert beat["services"] == {"db": {"image": "postgres:16", "ports": ["5432:5432"]}}
    assert subprocess.run([require("actionlint"), path], cwd=project.path, check=False).returncode == 0
