"""The `Source` interface: a new source needs its own module and a line in the registry, and nothing else."""

import json
import re
from pathlib import Path

import pytest

from servo_heartbeat import dispatch
from servo_heartbeat.findings import RED_BASE_SOURCES, SourceKind
from servo_heartbeat.sources.registry import SOURCES
from servo_heartbeat.sources.source import Source
from tests.support.project import CALCULATOR, FIXED, LEARN_STRINGS, Project

# A source of TODO files, which takes the place of the commit source.
WITH_A_NEW_SOURCE = """
from servo_heartbeat.findings import Evidence, Observation, SourceKind, SourceResult, digest
from servo_heartbeat.sources.source import AgentContext, ContextBlock, Source


class TodoSource(Source):
    kind, label, task = SourceKind.COMMIT, "Todo files", "Do what the file says, then delete it."

    def read(self):
        files = sorted(self.context.inbox.folder.target.glob("*.todo"))
        yield SourceResult(self.kind, tuple(map(self.observe, files)))

    def observe(self, file):
        return Observation(
            finding_id=digest("todo", file.name),
            title=file.name,
            detail=file.read_text(),
            evidence=Evidence(path=file.name),
            actionable=True,
            actionable_reason="todo_file",
        )

    def agent_context(self, candidate):
        return AgentContext(candidate, [ContextBlock("The file", candidate.lead.detail)])

    def verify(self, candidate, patch, base):
        return base.verifier.verify(patch, base.verdict, needs_new_tests=False)

    @classmethod
    def commit_subject(cls, lead):
        return "Finish a todo file"
"""
REGISTER = """
from servo_heartbeat.sources.registry import SOURCES

SOURCES[TodoSource.kind] = TodoSource
"""


def run_with_new_source(project, script=WITH_A_NEW_SOURCE, target=".", env=None):
    hook = project.home / "hook.py"
    hook.write_text(script + REGISTER)
    return project.run("run", target, env={"STEP_HOOK": str(hook), **(env or {})})


def test_every_kind_of_finding_has_a_source():
    assert set(SOURCES) == set(SourceKind)
    for_red_base = {kind for kind, source in SOURCES.items() if source.fixes_red_base}
    assert for_red_base == {*RED_BASE_SOURCES, SourceKind.STOPGAP}


def test_a_source_without_verify_cannot_be_created():
    class Unverified(Source):
        read = agent_context = commit_subject = None

    with pytest.raises(TypeError, match="verify"):
        Unverified(context=None)


def test_dispatch_never_asks_which_kind_a_source_is():
    files = sorted(Path(dispatch.__file__).parent.glob("*.py"))
    words = ("SourceKind", "RED_BASE_SOURCES")

    assert len(files) > 1
    assert [file.name for file in files if any(word in file.read_text() for word in words)] == []


@pytest.mark.integration
def test_a_beat_reads_attempts_verifies_commits_and_labels_a_new_source(green):
    green.write({"a.todo": "Greet the world."}).commit()
    green.with_agent("cat; echo hello > greeting.txt; rm a.todo")

    done = run_with_new_source(green)

    assert (done.attempt["status"], done.attempt["title"]) == ("passed", "a.todo")
    assert "Do what the file says, then delete it." in green.transcript(done)
    assert "Greet the world." in green.transcript(done)
    assert green.git("log", "-1", "--format=%s", done.attempt["branch"]) == "Finish a todo file"
    assert "Todo files" in (green.triage / "report.md").read_text()


def with_read_that_runs(statement):
    return WITH_A_NEW_SOURCE.replace("def read(self):", f"def read(self):\n        {statement}")


def documented_source():
    """Return the source from CONTRIBUTING.md, in the place of the commit source."""
    page = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text()
    return re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace("Kind.TODO", "Kind.COMMIT")


@pytest.mark.integration
def test_a_source_with_a_bug_is_skipped_and_the_beat_continues(red):
    red.with_agent("sed -i s/-/+/ calc.py")
    script = with_read_that_runs("raise KeyError('made-up-' + 'model-key')")

    done = run_with_new_source(red, script, env={"OPENAI_API_KEY": "made-up-model-key"})

    assert (done.code, done.health("commit"), done.attempt["status"]) == (0, ["skipped"], "passed")
    assert re.fullmatch(
        r"Heartbeat has a bug .* KeyError: '\[redacted]'", done.json["source_causes"]["commit"]
    )
    assert "Traceback" in done.stderr
    assert "made-up-model-key" not in done.stderr


@pytest.mark.integration
@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        (
            "from servo_heartbeat.errors import Refusal, Reason; raise Refusal(Reason.CONFIG_INVALID, '')",
            "config_invalid",
        ),
        ("raise OSError(28, 'No space left on device')", "triage_dir_unwritable"),
        ("import signal; signal.raise_signal(signal.SIGTERM)", "interrupted"),
    ],
)
def test_a_refusal_a_full_disk_or_a_signal_in_a_source_ends_the_beat(green, statement, reason):
    done = run_with_new_source(green, with_read_that_runs(statement))

    assert (done.code, done.json["reason"]) == (2, reason)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("prefix", "last_step", "status"), [("sub/", "rm a.todo", "passed"), ("", "true", "tried")]
)
def test_the_documented_source_reads_the_base_and_needs_the_file_deleted(tmp_path, prefix, last_step, status):
    """A green oracle is not a pass unless the source verifies the patch."""
    config = {"agent": {"command": f"{LEARN_STRINGS}; {last_step}"}, "budget": {"max_iterations": 1}}
    files = CALCULATOR | {
        "calc.py": FIXED,
        "a.todo": "Add strings.",
        ".servo/heartbeat.yml": json.dumps(config),
    }
    project = Project(tmp_path / "project", {prefix + name: text for name, text in files.items()})
    project.write({f"{prefix}uncommitted.todo": "Not on the base."})

    attempt = run_with_new_source(project, documented_source(), prefix or ".").attempt

    assert (attempt["title"], attempt["status"], attempt["oracle_after"]) == ("a.todo", status, "pass")
