import re

import pytest

from tests.support.programs import require
from tests.support.project import CALCULATOR, PATH, Project

pytestmark = pytest.mark.integration


KEY = {"ANTHROPIC_API_KEY": "made-up-key-0123456789", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}


def checks(done):
    return {check["name"]: check for check in done.json["checks"]}


def names_with_status(done, status):
    return {name for name, check in checks(done).items() if check["status"] == status}


def modification_times(project):
    return {path: path.stat().st_mtime_ns for path in project.path.rglob("*")}


def test_a_ready_project_is_all_ok_and_nothing_is_written_or_installed(green, hub):
    require("bwrap")
    before = modification_times(green)
    done = green.run("doctor", env=hub.environment() | KEY)
    assert (done.code, names_with_status(done, "ok")) == (0, set(checks(done)))
    assert "Ran 1 test" in checks(done)["oracle"]["output"]
    assert {request.path.rpartition("/")[2] for request in hub.requests} == {"runs", "issues"}
    assert modification_times(green) == before
    assert not list(green.home.iterdir())
    assert KEY["ANTHROPIC_API_KEY"] not in done.stdout


def test_no_token_no_key_no_sandbox_and_a_red_oracle_are_warnings(red):
    done = red.configure(sandbox="none").run("doctor")
    assert (done.code, names_with_status(done, "warning")) == (
        0,
        {"token", "key", "agent", "sandbox", "oracle"},
    )
    assert all(checks(done)[name]["mend"] for name in names_with_status(done, "warning"))
    assert "Adding::test_add`" in checks(done)["oracle"]["detail"]


def test_a_permission_that_the_token_lacks_is_named(uncommitted, hub):
    hub.fail("/issues", 403)
    done = uncommitted.run("doctor", env=hub.environment())
    assert (done.code, checks(done)["token"]["status"]) == (0, "warning")
    assert "issues: read" in checks(done)["token"]["mend"]


def test_all_checks_run_and_the_first_failure_is_the_refusal(green):
    green.configure(budgt=1).write({".servo/install.json": "[]"})
    green.write({".servo/triage/inbox.jsonl": '{"schema_version": 99}\n'})
    done = green.run("doctor")
    assert (done.code, names_with_status(done, "failed")) == (2, {"config", "manifest", "inbox"})
    assert checks(done)["oracle"]["status"] == "ok"
    assert "(config_invalid)\n" in done.stderr


@pytest.mark.parametrize(
    ("files", "reason", "expected_text"),
    [
        ({"oracle.sh": "#!/bin/sh\r\ntrue\r\n"}, "oracle_env_error", "CRLF"),
        ({"oracle.sh": "#!/bin/sh\nno-such-tool\n"}, "oracle_env_error", "no-such-tool"),
        ({".servo/heartbeat.yml": "setup: echo oh dear; false"}, "oracle_env_error", "oh dear"),
        ({".servo/triage": ""}, "triage_dir_unwritable", ".servo/triage"),
    ],
)
def test_doctor_fails_for_the_same_reason_as_a_beat(green, files, reason, expected_text):
    green.write(files).commit()
    done = green.run("doctor")
    assert (done.code, done.json["reason"], green.run("run").json["reason"]) == (2, reason, reason)
    assert expected_text in done.stderr


def test_an_oracle_that_is_not_executable_is_reported(green):
    (green.path / "oracle.sh").chmod(0o644)
    done = green.call("doctor")
    assert done.code == 2
    assert "oracle.sh is not executable" in done.stdout
    assert "chmod +x" in done.stderr


@pytest.mark.parametrize(
    ("script", "expected_text"),
    [("#!/bin/sh\nexit 1\n", "uncommitted changes"), (CALCULATOR["oracle.sh"].replace("\n", "\r\n"), "CRLF")],
)
def test_a_working_copy_that_differs_is_a_warning(green, script, expected_text):
    check = checks(green.write({"oracle.sh": script}).run("doctor"))["oracle"]
    assert check["status"] == "warning"
    assert "green" in check["detail"]
    assert expected_text in check["detail"]


@pytest.mark.parametrize(
    ("agent", "status", "expected_text"),
    [
        ({"model": "claude-of-my-own"}, "failed", "no known price"),
        ({"kind": "codex"}, "failed", "OPENAI_API_KEY"),
        ({"command": ["no-such-agent"]}, "warning", "not found"),
        ({"command": "true"}, "ok", "bash -c true"),
        ({"kind": "none"}, "ok", "only listed"),
    ],
)
def test_the_agent_is_checked_without_starting_it(uncommitted, agent, status, expected_text):
    check = checks(uncommitted.configure(agent=agent).run("doctor", env=KEY))["agent"]
    assert check["status"] == status
    assert expected_text in check["detail"]


@pytest.mark.parametrize(("prefer_pinned", "status"), [(False, "warning"), (True, "ok")])
def test_another_version_on_the_path_is_a_warning_unless_the_pin_is_preferred(
    tmp_path, prefer_pinned, status
):
    (tmp_path / "claude").write_text("#!/bin/sh\necho '9.0.0 (Claude Code)'\n")
    (tmp_path / "claude").chmod(0o755)
    project = Project(tmp_path / "project").configure(prefer_pinned_agent=prefer_pinned)

    check = checks(project.run("doctor", env=KEY | {"PATH": f"{tmp_path}:{PATH}"}))["agent"]

    assert (check["status"], "9.0.0" in check["detail"]) == (status, not prefer_pinned)


def test_without_a_commit_neither_oracle_nor_watchers_are_run(uncommitted):
    done = uncommitted.configure(watchers={"lint": {"pack": "ruff"}}).run("doctor")
    assert done.code == 0
    assert "git" in names_with_status(done, "warning")
    assert {checks(done)[name]["mend"] for name in ("oracle", "watchers")} == {"See the git check."}


def test_a_selection_that_leaves_out_every_finding_is_shown(green):
    green.write({"one.py": "import os\n"}).commit()
    done = green.configure(watchers={"lint": {"pack": "ruff", "select": ["ALL"]}}).run("doctor")
    assert re.fullmatch(r"lint: 0 findings .* `ignore` leave out \d+\.", checks(done)["watchers"]["detail"])


def test_recent_commits_are_not_counted_as_findings(green, hub):
    hub.add_issue("A bug")
    green.run("discover", env=hub.environment())
    assert green.finding("commit")

    assert checks(green.run("doctor"))["inbox"]["detail"] == "The inbox holds 1 finding."


@pytest.mark.parametrize(
    "command", ["python3 -m py_compile calc.py", "python3 -m unittest -k absent || true"]
)
def test_an_oracle_that_runs_no_test_is_a_failure(green, command):
    green.write({"oracle.sh": f"#!/bin/sh\n# Runs the tests.\n{command}\n"}).commit()
    done = green.run("doctor")
    assert (done.code, done.json["reason"]) == (2, "oracle_runs_no_test")
