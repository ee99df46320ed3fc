import json
import re

import pytest

from tests.support.project import Project
from tests.support.watching import RUFF, Watched, counts

pytestmark = pytest.mark.integration


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project").configure(watchers={"lint": {"pack": "ruff"}})
    project.write(RUFF | {"a.py": "import os\n"}).commit()
    return project


def test_an_outside_agent_scans_advises_and_reports(project, tmp_path):
    scan = project.call("watch", "scan", "--id", "lint").json
    [entry] = scan["needs_triage"]
    assert (scan["head_commit"], scan["mode"], scan["scan_failures"]) == (project.head, "full", [])
    assert not project.triage.exists()

    sketches = tmp_path / "sketches.json"
    sketches.write_text(json.dumps({entry["fingerprint"]: "Drop it.", "f": "?"}))
    options = ("--fix-sketches", sketches, "--domain", "tidy", "--priority", "3")
    emitted = project.call("watch", "emit", "--id", "lint", *options).json
    assert (counts(emitted), emitted["unused_sketches"]) == ((1, 0, 0), ["f"])

    project.write({"a.py": "\n\nimport os\n"}).commit()
    assert project.run("discover").json["sources"]["watcher"] == "ok"
    finding = project.finding("watcher")
    kept = [finding["evidence"][key] for key in ("fix_sketch", "domain", "line")]
    assert (finding["finding_id"], finding["priority"]) == (entry["fingerprint"], 3)
    assert kept == ["Drop it.", "tidy", 3]

    line = project.call("watch", "report", "--id", "lint").stdout
    assert re.fullmatch(r"[\d-]{10}T[\d:]{8}Z lint: 0 new, 0 closed, 0 reopened, 1 open\n", line)
    folder = project.triage / "watchers/lint"
    assert entry["fingerprint"] in (folder / "report.md").read_text()
    assert [cycle["new"] for cycle in json.loads((folder / "report.json").read_text())["cycles"]] == [1, 0]


def test_an_unknown_watcher_is_refused_with_a_suggestion(project):
    done = project.run("watch", "emit", "--id", "lnt")
    assert (done.code, done.json["reason"]) == (2, "invalid_input")
    assert "Did you mean 'lint'?" in done.stderr


def test_init_turns_on_the_scanner_that_the_project_uses_and_doctor_runs_it(green):
    # The Makefile does not run ruff, so `setup` does not spend time on installing it.
    green.write(RUFF | {"Makefile": "", "eslint.config.js": "throw 1;\n", "a.py": "import os\n"}).commit()
    green.run("init")
    config = (green.path / ".servo/heartbeat.yml").read_text()
    suggested = "#   bandit: {pack: bandit}\n#   mypy: {pack: mypy}\n"
    assert config.endswith(f"\nwatchers:\n  ruff: {{pack: ruff}}\n{suggested}")
    [check] = [check for check in green.run("doctor").json["checks"] if check["name"] == "watchers"]
    assert (check["status"], check["detail"]) == ("ok", "ruff: 1 finding in 3 files.")


def test_a_report_leaves_out_a_skipped_finding_that_is_gone(tmp_path, monkeypatch):
    project = Watched(tmp_path, monkeypatch, RUFF | {"a.py": "import os\n"}, {"pack": "ruff"})
    project.cycle()
    project.run("skip", project.found()[0].finding_id)
    project.cycle({"a.py": ""})
    report = project.run("watch", "report", "--id", "lint").json
    assert (report["closed"], report["open"], report["findings"]) == (1, 0, [])
