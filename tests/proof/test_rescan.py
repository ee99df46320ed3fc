"""Proving the fix of a watcher's finding with real scanners, and detecting suppression."""

from contextlib import contextmanager

import pytest

from servo_heartbeat.proof.rescan import broken_files, rescan
from servo_heartbeat.report import Ending
from servo_heartbeat.system.git import Change
from servo_heartbeat.watchers.watcher import load_watchers
from servo_heartbeat.workspace.changes import Snapshot
from tests.proof.rules.samples import blob
from tests.support.watching import RUFF, SCANNER, Watched

CODE = "import os\nimport sys\nimport re  # noqa: F401\n\nx = None == 1\n"
FIXED = CODE.replace("import os\n", "")
SETTINGS = 'exclude = ["vendor"]\n' + RUFF["ruff.toml"] + 'per-file-ignores = {"lax.py" = ["F401"]}\n'


class ScannedProject:
    """A project whose watcher has found something, on which patches can be scanned."""

    def __init__(self, project, workspaces):
        self.project = project
        self.workspaces = workspaces
        self.watcher = load_watchers(project.config.watchers)["lint"]
        self.findings = [finding for finding in project.found() if finding.evidence.rule != "E711"]

    def rescan(self, files):
        """Scan with these texts, by path. None deletes a file."""

        def old(path):
            return (self.project.path / path).read_text() if (self.project.path / path).exists() else None

        patch = tuple(Change(path, blob(old(path)), blob(text)) for path, text in files.items())
        return rescan(self.watcher, self.findings, patch, self.workspaces, self.project.folder)


@contextmanager
def scanned_project(folder, files, watcher, later=None):
    """Run the watcher on the files, and then commit the files in `later`."""
    project = Watched(folder, pytest.MonkeyPatch(), files, watcher)
    project.cycle()
    if later:
        project.write(later).commit()
    with project.context() as context:
        yield ScannedProject(project, context.workspaces)


@pytest.fixture(scope="module")
def ruff(tmp_path_factory):
    files = {"ruff.toml": SETTINGS, "a.py": CODE, "vendor/b.py": "y = 1\n"}
    with scanned_project(tmp_path_factory.mktemp("ruff"), files, {"pack": "ruff"}) as project:
        yield project


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    files = {"tools.py": SCANNER, "fix.sh": "true\n", "src/a": "one BAD line\n", "notes": "\n"}
    watcher = {"command": "python3 tools.py", "fix": "./fix.sh"}
    with scanned_project(tmp_path_factory.mktemp("command"), files, watcher) as project:
        yield project


@pytest.mark.integration
def test_only_the_findings_that_are_gone_are_fixed(ruff):
    rescanned = ruff.rescan({"a.py": FIXED, "uses.py": "import os\n\nSEP = os.sep\n"})
    assert rescanned.failure is None
    assert rescanned.fixed == {finding.finding_id for finding in ruff.findings if "`os`" in finding.title}


@pytest.mark.integration
def test_the_free_fixer_fixes_only_its_rule_and_is_proven(ruff):
    with ruff.workspaces.open() as workspace:
        start = Snapshot(workspace.checkout, ruff.workspaces.patch_store)
        assert workspace.run(ruff.watcher.fix_argv(ruff.findings)).code == 0
        assert list(start.touched()) == ["a.py"]
        fixed_code = (workspace.project / "a.py").read_text()
    assert fixed_code == FIXED.replace("import sys\n", "")
    assert ruff.rescan({"a.py": fixed_code}).fixed == {finding.finding_id for finding in ruff.findings}
    unfixable = [finding for finding in ruff.project.found() if finding not in ruff.findings]
    assert ruff.watcher.fix_argv(unfixable) is None


@pytest.mark.integration
@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"a.py": "\n" + CODE}, "still shows"),
        ({"a.py": FIXED + "print(x)\n"}, "new findings: `T201"),
        ({"a.py": FIXED + "def (\n"}, "breaks the syntax of `a.py`"),
        ({"a.py": None, "c.py": CODE}, "still shows"),
    ],
)
def test_a_patch_that_fixes_nothing_or_breaks_something_is_not_proven(ruff, files, why):
    rescanned = ruff.rescan(files)
    assert (rescanned.fixed, rescanned.failure.ending) == (frozenset(), Ending.BELOW_THRESHOLD)
    assert why in rescanned.failure.why


@pytest.mark.integration
@pytest.mark.parametrize(
    "files",
    [
        {"a.py": CODE.replace("import os", "import os as o  # NOQA")},
        {"a.py": "# ruff: noqa: F401\n" + CODE},
        {"a.py": "import os  # noqa: F401\nimport sys\n\nx = None == 1\n"},
        {"a.py": FIXED, "ruff.toml": SETTINGS.replace('"E711"', '"E712"')},
        {"a.py": FIXED, ".gitignore": "a.py\n"},
        {"a.py": FIXED, "vendor/b.py": "import os\ny = 1\n"},
        {"a.py": FIXED, "lax.py": "import os\n"},
        {"a.py": None, "a.txt": CODE},
    ],
)
def test_suppressing_a_finding_is_tampering(ruff, files):
    rescanned = ruff.rescan(files)
    assert (rescanned.fixed, rescanned.failure.ending) == (frozenset(), Ending.TAMPERED)


@pytest.mark.integration
@pytest.mark.parametrize(
    "files",
    [
        {"src/a": "one BAD line hush\n"},
        {"src/a": "", "notes": "one BAD line\n"},
        {"tools.py": SCANNER.replace('"BAD"', '"WORSE"')},
        {"src/a": "", "fix.sh": "false\n"},
    ],
)
def test_suppressing_the_finding_of_a_command_is_tampering(command, files):
    assert command.rescan(files).failure.ending is Ending.TAMPERED


@pytest.mark.integration
def test_a_commands_finding_is_fixed_and_its_fixer_gets_no_arguments(command):
    assert len(command.rescan({"src/a": "one good line\n"}).fixed) == 1
    assert command.watcher.fix_argv(command.findings)[-3:] == ("bash", "-c", "./fix.sh")


@pytest.mark.integration
def test_a_fixture_beside_the_fix_is_not_suppression(ruff):
    assert ruff.rescan({"a.py": FIXED, "conftest.py": "LIMIT = 1\n"}).failure is None


@pytest.mark.integration
def test_a_file_that_the_scanner_only_warns_about_without_a_location_is_not_fixed(tmp_path):
    # The warning is what semgrep 1.190 prints for a file that it cannot parse.
    notes = (
        '[{"level": "warning", "message": {"text": f"Syntax error at line {path}:2:"}} for path in broken]'
    )
    scanner = SCANNER.replace(
        "print(", 'broken = [path for path in glob.glob("src/*") if "@@@" in open(path).read()]\nprint('
    ).replace(": results}", f': results, "invocations": [{{"toolExecutionNotifications": {notes}}}]}}')
    files = {"tools.py": scanner, "src/a": "one BAD line\n", "src/b": "BAD @@@\n"}
    with scanned_project(tmp_path, files, {"command": "python3 tools.py"}) as project:
        assert "now warns about `src/a`" in project.rescan({"src/a": "one B@@@D line\n"}).failure.why
        assert len(project.rescan({"src/b": "good @@@\n"}).fixed) == 1


@pytest.mark.integration
def test_findings_that_the_base_no_longer_shows_cannot_be_proven_fixed(tmp_path):
    files = RUFF | {"a.py": CODE}
    with scanned_project(tmp_path, files, {"pack": "ruff"}, later={"a.py": "x = 1\n"}) as project:
        assert project.rescan({"a.py": "x = 2\n"}).failure.ending is Ending.UNPROVABLE


@pytest.mark.parametrize(
    ("path", "good", "bad"),
    [
        ("a.py", "eval(x)\n", "eval(x\n"),
        ("a.ts", "eval(x);\n", "eval(x;\n"),
        ("a.go", "package a\nfunc f() {}\n", "package a\nfunc f() {\n"),
        ("a.rb", "eval(x) # (\n", "eval(x\n"),
        ("a.json", "{}", "{"),
        ("a.toml", "a = 1", "a ="),
        ("a.yml", "a: [1]", "a: [1"),
        ("a.sh", "if true; then :; fi", "if true; then :"),
    ],
)
def test_a_file_is_broken_only_if_it_parsed_before_the_patch(path, good, bad):
    def broken(before, after):
        return broken_files((Change(path, blob(before), blob(after)),))

    assert broken(good, bad) == [path]
    assert broken(bad, good) == broken(bad, f"\n{bad}") == broken(good, None) == []
