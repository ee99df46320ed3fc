import re
import subprocess

import pytest
import yaml

from servo_heartbeat.config.load import read_document
from tests.support.programs import require
from tests.support.project import CALCULATOR, FIX, Project

pytestmark = pytest.mark.integration


FILES = ["oracle.sh", ".servo/install.json", ".servo/heartbeat.yml"]
WORKFLOW = ".github/workflows/heartbeat.yml"
BARE = {name: CALCULATOR[name] for name in ("calc.py", "test_calc.py")}


@pytest.fixture
def bare(tmp_path):
    return Project(tmp_path / "project", BARE)


def test_init_reports_red_checks_and_a_beat_works_before_its_files_are_committed(bare):
    done = bare.run("init")
    assert done.code == 0
    assert done.json["written"] == FILES
    assert done.json["checks"] == {"unittest": "below_threshold"}
    assert not (bare.path / ".github").exists()
    assert bare.configure(agent={"command": FIX}).run("run").attempt["status"] == "passed"


def test_the_view_names_the_files_and_the_red_checks_and_says_what_to_do(bare):
    shown = bare.call("init").stdout
    assert re.search(r"Wrote +oracle.sh", shown)
    assert re.search(r"red +unittest", shown)
    assert shown.index("-1 != 5") < shown.index("If it fails for you too, the project is red.")


def test_what_exists_is_kept_and_what_is_missing_is_written(green):
    done = green.run("init")
    assert (done.code, done.json["kept"], done.json["written"]) == (0, FILES[:2], FILES[2:])
    assert green.git("status", "--porcelain") == "?? .servo/heartbeat.yml"
    assert done.json["oracle"] == "pass"


def test_force_overwrites_the_files_and_runs_the_new_oracle(red):
    red.write({"oracle.sh": "#!/bin/sh\nexit 0\n"}).commit()
    done = red.run("init", "--force")
    assert (done.json["written"], done.json["oracle"]) == (FILES, "below_threshold")


def test_an_unknown_project_gets_an_oracle_that_never_passes(tmp_path):
    done = Project(tmp_path / "project", {"README": ""}).run("init")
    assert (done.code, done.json["oracle"]) == (0, "env_error")
    assert "Fill in" in done.json["output"]


def test_init_succeeds_without_a_commit_and_without_a_repository(tmp_path):
    project = Project(tmp_path / "project").write(BARE)
    (tmp_path / "plain").mkdir()
    for target in (project.path, tmp_path / "plain"):
        done = project.run("init", target)
        assert (done.code, done.json["written"], list(done.notices)) == (0, FILES, ["no_base"])


@pytest.mark.parametrize(("file", "expected"), [(".github/dependabot.yml", True), ("README", None)])
def test_updates_are_repaired_if_the_project_uses_a_bot(tmp_path, file, expected):
    project = Project(tmp_path / "project").write({file: ""})
    project.run("init")
    config = yaml.safe_load((project.path / FILES[2]).read_text())
    assert config.get("dependency_updates") is expected


def test_init_succeeds_with_an_invalid_config(bare):
    done = bare.configure(budgt=1).run("init")
    assert (done.code, done.json["oracle"], list(done.notices)) == (0, None, ["config_invalid"])


def test_init_warns_about_files_that_git_ignores(uncommitted):
    notice = uncommitted.write({".gitignore": ".servo/\n"}).run("init").notices["git_ignores"]
    assert ".servo/install.json, .servo/heartbeat.yml" in notice


def test_a_project_that_runs_check_manifest_is_told_to_exclude_heartbeats_files(uncommitted):
    uncommitted.write({"tox.ini": "[testenv:manifest]\ncommands = check-manifest\n"})
    assert "`prune .servo`" in uncommitted.run("init").notices["not_in_sdist"]
    assert "prune .servo" in uncommitted.run("doctor").stdout

    uncommitted.write({"MANIFEST.in": "exclude oracle.sh\nprune .servo\n"})
    assert "not_in_sdist" not in uncommitted.run("init").notices


def test_init_does_not_write_through_a_symbolic_link(bare):
    (bare.path / ".servo").symlink_to(bare.home)
    assert bare.run("init").json["reason"] == "invalid_input"
    assert not list(bare.home.iterdir())


def test_a_missing_target_is_refused(bare):
    assert bare.run("init", "nowhere").json["reason"] == "target_missing"


def test_the_config_takes_an_appended_agent_section_and_every_commented_setting_is_valid(bare):
    bare.run("init")
    text = (bare.path / FILES[2]).read_text()
    appended = read_document(f"{text}agent:\n  kind: none\n")
    assert (appended["agent"], appended["prefer_pinned_agent"]) == ({"kind": "none"}, True)

    bare.write({FILES[2]: re.sub(r"(?m)^# (?= *[a-z_]+:)", "", text)})
    assert {"budget", "agent", "protect"} < yaml.safe_load((bare.path / FILES[2]).read_text()).keys()
    assert bare.run("discover").code == 0


def test_the_workflow_is_read_only_and_its_daily_cost_is_shown(uncommitted):
    shown = uncommitted.call("init", "--workflow").stdout
    workflow = yaml.safe_load((uncommitted.path / WORKFLOW).read_text())
    assert "at most 10.00 USD a day" in shown
    assert set(workflow["permissions"].values()) == {"read"}
    assert workflow["jobs"]["beat"]["steps"][0]["with"]["persist-credentials"] is False
    assert subprocess.run([require("actionlint")], cwd=uncommitted.path, check=False).returncode == 0


def test_a_workflow_that_is_kept_is_not_described_as_the_hourly_one(uncommitted):
    shown = uncommitted.write({WORKFLOW: "on: workflow_dispatch\n"}).call("init", "--workflow").stdout
    assert "Yours was kept" in shown
    assert "every hour" not in shown


def test_a_workflow_that_was_deleted_but_is_still_tracked_is_replaced_without_a_warning(uncommitted):
    uncommitted.write({WORKFLOW: "on: workflow_dispatch\n"}).git("add", WORKFLOW)
    (uncommitted.path / WORKFLOW).unlink()
    done = uncommitted.run("init", "--workflow")
    assert WORKFLOW in done.json["written"]
    assert "workflow_unreadable" not in done.notices


def test_the_cost_of_a_day_follows_the_config(uncommitted):
    done = uncommitted.configure(budget={"cost_ceiling": 0.25}).run("init", "--workflow")
    assert done.json["schedule"]["most_per_day_usd"] == 6


@pytest.mark.parametrize(
    ("provider", "text"),
    [
        (None, "secret ANTHROPIC_API_KEY or OPENAI_API_KEY is set"),
        ("openrouter", "secret PROVIDER_API_KEY is set"),
        ("ollama", "needs none"),
    ],
)
def test_init_names_the_secret_that_starts_the_spending(uncommitted, provider, text):
    assert text in " ".join(
        uncommitted.configure(provider=provider).call("init", "--workflow").stdout.split()
    )


def test_the_workflow_for_a_subfolder_is_written_at_the_repository_root(tmp_path):
    project = Project(tmp_path / "project", {f"api/{name}": text for name, text in BARE.items()})
    done = project.run("init", "api", "--workflow")
    assert done.json["checks"] == {"unittest": "below_threshold"}
    assert 'target: "api/"' in (project.path / WORKFLOW).read_text()


def test_init_warns_if_the_image_lacks_the_toolchain(tmp_path):
    done = Project(tmp_path / "project").write({"go.mod": ""}).run("init", "--workflow")
    assert "has no go" in done.notices["image_lacks_tool"]


def test_the_workflow_and_the_schema_name_the_given_action_and_init_says_who_gets_the_key(uncommitted):
    shown = " ".join(uncommitted.call("init", "--workflow", "--action", "ada/beat@main").stdout.split())

    assert "hands your key to ada/beat@main, so that must be a repository you control" in shown
    assert "uses: ada/beat@main " in (uncommitted.path / WORKFLOW).read_text()
    assert "/ada/beat/main/docs/" in (uncommitted.path / ".servo/heartbeat.yml").read_text()
