import json
import shutil
from copy import copy
from functools import partial

import pytest
from msgspec.structs import replace

from servo_heartbeat.findings import SourceHealth, SourceKind
from servo_heartbeat.watchers.packs import ruff
from servo_heartbeat.workspace.factory import WorkspaceFactory
from tests.support.project import BIN
from tests.support.watching import RUFF, SCANNER, Watched, counts

pytestmark = pytest.mark.integration


TWO_FINDINGS = RUFF | {"a.py": "import os\n", "b.py": "import sys\n"}
CLEAN = """echo '{"runs": [{"results": []}]}'"""


@pytest.fixture
def watched(tmp_path, monkeypatch):
    return partial(Watched, tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def scanned_once(tmp_path_factory):
    project = Watched(tmp_path_factory.mktemp("scanned"), pytest.MonkeyPatch, TWO_FINDINGS, {"pack": "ruff"})
    first = project.cycle()
    assert (first["mode"], counts(first)) == ("full", (2, 0, 0))
    return project


@pytest.fixture
def project(scanned_once, tmp_path):
    """Return a copy of the project that has had its first scan."""
    project = copy(scanned_once)
    project.path = shutil.copytree(scanned_once.path, tmp_path / "project")
    project.triage = project.path / ".servo/triage"
    return project


def test_only_what_changed_is_scanned_and_a_finding_that_comes_back_keeps_its_id(project):
    before = project.places()
    fixed = project.cycle({"a.py": "x = 1\n"})
    assert (fixed["mode"], fixed["files_scanned"], counts(fixed)) == ("incremental", 1, (0, 1, 0))
    assert counts(project.cycle({"a.py": "import os\n"})) == (0, 0, 1)
    assert project.places() == before
    assert project.report.sources == {SourceKind.WATCHER: SourceHealth.OK}


def test_nothing_starts_unless_a_file_of_the_scanner_changed(project, monkeypatch, caplog):
    caplog.set_level("INFO", "servo_heartbeat")
    monkeypatch.delattr(WorkspaceFactory, "open")
    assert counts(project.cycle()) == (0, 0, 0)
    assert counts(project.cycle({"README.md": "Hello"})) == (0, 0, 0)
    project.git("rm", "a.py")
    assert counts(project.cycle({})) == (0, 1, 0)
    assert "Running the watcher" not in caplog.text


def test_a_renamed_file_keeps_its_findings_and_their_evidence(project):
    before = {finding.finding_id: finding.evidence_digest for finding in project.found()}
    project.git("mv", "--", "a.py", "-ä b.py")
    assert counts(project.cycle({"b.py": "# Hello\n\nimport sys\n"})) == (0, 0, 0)
    assert {finding.finding_id: finding.evidence_digest for finding in project.found()} == before
    assert set(project.places().values()) == {("-ä b.py", 1), ("b.py", 3)}


def test_a_file_that_cannot_be_parsed_closes_nothing_and_raises_an_alert_until_it_can(project):
    assert counts(project.cycle({"a.py": "def (\n", "b.py": ""})) == (0, 1, 0)
    project.cycle()
    [alert] = project.alerts()
    assert (alert.priority, alert.detail[:5]) == (3, "a.py:")
    assert project.report.sources[SourceKind.WATCHER] is SourceHealth.PARTIAL
    assert counts(project.cycle({"a.py": ""})) == (0, 1, 0)
    assert not project.alerts()


def test_new_settings_mean_a_full_scan_and_an_excluded_file_is_held_not_closed(project):
    excluded = project.cycle({"ruff.toml": 'exclude = ["a.py"]\n' + RUFF["ruff.toml"]})
    assert (excluded["mode"], counts(excluded)) == ("full", (0, 0, 0))
    assert counts(project.cycle({"a.py": "import os\nimport re\n"})) == (0, 0, 0)
    reasons = {
        finding.evidence.path: finding.actionable_reason
        for finding in project.found()
        if not finding.actionable
    }
    assert reasons == {"a.py": "no_longer_scanned"}


def test_a_new_version_of_the_scanner_means_a_full_scan(project):
    newer = f'#!/bin/sh\n[ "$1" = --version ] && echo ruff 99 || exec {BIN}/ruff "$@"\n'
    project.write({"node_modules/.bin/ruff": newer, "a.py": "\nimport os\n"})
    (project.path / "node_modules/.bin/ruff").chmod(0o755)
    assert project.cycle({})["mode"] == "full"


@pytest.mark.parametrize("lost", ["inbox.jsonl", "watchers/lint/cursor.json"])
def test_inbox_and_cursor_restore_each_other_with_the_same_ids(project, lost):
    project.git("mv", "a.py", "c.py")
    project.cycle({})
    before = project.places()
    (project.triage / lost).unlink()
    assert project.cycle()["mode"] == "full"
    assert project.places() == before


def test_a_cursor_that_the_clone_lacks_means_a_full_scan_that_still_follows_a_rename(project):
    before = set(project.places())
    shutil.rmtree(project.path / ".git")
    project.git("init", "--quiet", "--initial-branch=main")
    (project.path / "a.py").rename(project.path / "c.py")
    cycle = project.cycle({})
    assert (cycle["mode"], counts(cycle), set(project.places())) == ("full", (0, 0, 0), before)


def test_a_watcher_that_leaves_the_config_takes_its_findings_and_state(project):
    project.configure()
    assert project.cycle() is None
    assert not project.found()


def test_an_interval_scans_an_unchanged_commit_again(watched):
    project = watched(TWO_FINDINGS, {"pack": "ruff", "interval": 0})
    assert [project.cycle()["files_scanned"] for _ in range(2)] == [2, 2]


def test_a_finding_in_a_protected_file_is_listed_and_not_worked_on(watched):
    files = TWO_FINDINGS | {"conftest.py": "import os\n", "docs/c.py": "import os\n"}
    project = watched(files, {"pack": "ruff", "paths": ["!docs/"]}, protect=["b.py"])
    project.cycle()
    reasons = {finding.evidence.path: finding.actionable_reason for finding in project.found()}
    protected = "fix_is_in_the_judge"
    assert reasons == {"a.py": "watcher_finding", "b.py": protected, "conftest.py": protected}


def test_a_scanner_that_fails_closes_nothing_and_its_alert_ends_when_it_works(watched):
    project = watched({"scan.sh": SCANNER, "src/a": "BAD\n"}, {"command": "./scan.sh"})
    assert counts(project.cycle()) == (1, 0, 0)
    faults = {
        "no-such-scanner": "could not start",
        f"{CLEAN}; exit 2": "exited 2",
        "echo rubbish": "no report that can be read",
        "exit 1": "printed nothing",
        f"{CLEAN}; sleep 60": "did not finish",
    }
    for script, cause in faults.items():
        if "sleep" in script:
            project.configure(watchers={"lint": {"command": "./scan.sh", "timeout": 0.2}})
        assert counts(project.cycle({"scan.sh": script})) == (0, 0, 0)
        assert cause in project.alerts()[0].detail
        assert project.report.sources[SourceKind.WATCHER] is SourceHealth.SKIPPED
    project.configure(watchers={"lint": {"command": "./scan.sh"}})
    assert counts(project.cycle({"scan.sh": CLEAN})) == (0, 1, 0)
    assert not project.alerts()


def test_a_failing_setup_and_a_missing_base_are_scan_failures(watched):
    project = watched(TWO_FINDINGS, {"pack": "ruff"}, setup="echo no index; exit 7")
    assert "setup exited 7. no index" in project.cycle()["scan_failures"][0]["message"]
    project.git("update-ref", "-d", "HEAD")
    assert "no commit" in project.cycle()["scan_failures"][0]["message"]


def test_a_scanner_cannot_change_the_target_and_its_text_is_limited_and_redacted(watched):
    token = "ghp_0123456789abcdef"
    scanner = SCANNER.replace('"Bad"', f'"x" * 590 + "{token}" + "y" * 9000')
    watcher = {"command": "touch src/a.new; ./scan.sh"}
    project = watched({"scan.sh": scanner, "src/a": "BAD\n"}, watcher, env={"GITHUB_TOKEN": token})
    project.cycle()
    assert project.found()[0].detail == "src/a:1: " + "x" * 590 + "[redacted]"
    assert not project.git("status", "--porcelain")


def test_a_target_inside_a_repository_has_paths_of_its_own(watched):
    project = watched(RUFF | {"app/a.py": "import os\n", "b.py": "import os\n"}, {"pack": "ruff"})
    project.git("mv", ".servo", "app")
    project.commit()
    project.path /= "app"
    project.triage = project.path / ".servo/triage"
    project.cycle()
    assert list(project.places().values()) == [("a.py", 1)]
    assert counts(project.cycle({"../ruff.toml": '[lint]\nselect = ["E711"]\n'})) == (0, 1, 0)


def test_a_scan_that_fails_with_the_cursor_lost_closes_nothing(project):
    before = project.places()
    (project.triage / "watchers/lint/cursor.json").unlink()
    assert (project.cycle({"ruff.toml": "["})["open"], project.places()) == (2, before)
    assert (counts(project.cycle(RUFF)), project.places()) == ((0, 0, 0), before)


def test_of_findings_that_differ_only_in_a_number_the_fixed_one_closes(watched):
    def sarif(*ports):
        results = [{"message": {"text": f"Port {port} is open"}} for port in ports]
        return {"found.sarif": json.dumps({"runs": [{"results": results}]})}

    project = watched(sarif(22, 80), {"command": "cat found.sarif"})
    project.cycle()
    [kept] = [finding.finding_id for finding in project.found() if "80" in finding.title]
    assert (counts(project.cycle(sarif(80))), list(project.places())) == ((0, 1, 0), [kept])


def test_a_pack_that_cannot_parse_its_scanners_output_is_a_scan_failure(project, monkeypatch):
    monkeypatch.setattr(ruff, "PACK", replace(ruff.PACK, scan=lambda *_: json.loads("rubbish")))
    assert counts(project.cycle({"a.py": ""})) == (0, 0, 0)
    assert "JSONDecodeError" in project.alerts()[0].detail


@pytest.mark.parametrize("name", ["a.py", "renamed.py"])
def test_findings_survive_a_formatter_that_splits_their_lines(watched, name):
    project = watched(RUFF | {"a.py": "def f(a):\n if a == None: print(1); print(2)\n"}, {"pack": "ruff"})
    assert counts(project.cycle()) == (3, 0, 0)
    (project.path / "a.py").unlink()
    formatted = "def f(a):\n    if a == None:\n        print(1)\n        print(2)\n"
    assert counts(project.cycle({name: formatted})) == (0, 0, 0)
