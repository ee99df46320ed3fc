"""The Docker action, the composite and the reusable workflow under act."""

import json
import re

import pytest

from tests.shipped_workflows.files import DOCKER as ACTION
from tests.shipped_workflows.files import STEPS
from tests.shipped_workflows.ways import COMPOSITE, DOCKER, REUSABLE, workflow
from tests.support.project import FIX

pytestmark = pytest.mark.e2e


# With the beats of this folder and of tests/image, each way meets both events with both exit codes.
@pytest.mark.parametrize("way", [REUSABLE])
def test_a_beat_proves_a_fix_with_the_callers_toolchain_and_hands_back_its_outputs(
    workflows, hub, red, tmp_path, way
):
    tools = tmp_path / "toolchain/bin"
    prepare = f'mkdir -p {tools}\nln -s "$(type -P python3)" {tools}/snake\necho {tools} >>"$GITHUB_PATH"'
    red.write({"oracle.sh": "#!/bin/sh\nsnake -m unittest\n"})
    inputs = {"prepare": prepare, "node-version": "22", "go-version": "1.25", "retention-days": "3"}
    hub.add_run("CI", "failure", sha=red.with_agent(FIX).commit())

    beat = workflows.run(red, workflow(way, inputs), event="workflow_dispatch")

    assert beat.run.exit_code == 0
    assert beat.outputs.pop("artifact-id").isdigit()
    assert beat.outputs == {
        "exit-code": "0",
        "reason": "",
        "open-actionable": "0",
        "dispatched": "1",
        "passed": "1",
        "spent-usd": "0",
        "halted-by-budget": "false",
        "report": ".servo/triage/report.json",
        "matrix": "",
    }
    [attempt] = beat.report()["attempts"]
    artifact = beat.run.artifacts["servo-triage"]
    assert {".gitignore", "inbox.jsonl", f"patches/{attempt['finding_id']}.patch"} <= artifact.keys()
    assert "uploaded servo-triage for 3 days" in beat.run.log
    assert re.findall("^asked for (.*)", beat.run.log, re.MULTILINE) == ["3.13", "22", "1.25"]


@pytest.mark.parametrize(
    ("way", "event", "fails"),
    [
        (DOCKER, "schedule", True),
        (COMPOSITE, "schedule", True),
        (COMPOSITE, "workflow_dispatch", False),
        (REUSABLE, "schedule", False),
        (REUSABLE, "workflow_dispatch", True),
    ],
)
def test_a_refusal_reaches_the_caller_and_what_was_found_is_saved(workflows, hub, red, way, event, fails):
    (red.path / "oracle.sh").unlink()
    hub.add_run("CI", "failure", sha=red.commit())

    beat = workflows.run(red, workflow(way, {} if fails else {"fail-on-refusal": "false"}), event=event)

    assert bool(beat.run.exit_code) is fails
    assert beat.outputs.keys() == ACTION["outputs"].keys()
    assert (beat.outputs["exit-code"], beat.outputs["reason"]) == ("2", "oracle_missing")
    assert beat.outputs["artifact-id"].isdigit()
    assert beat.report()["message"] in beat.run.summary
    inbox = beat.run.artifacts["servo-triage"]["inbox.jsonl"].splitlines()
    assert "ci" in {json.loads(line)["source"] for line in inbox}


@pytest.mark.parametrize("way", [COMPOSITE])
def test_the_form_reaches_the_beat_and_no_artifact_server_is_only_a_warning(workflows, hub, red, way):
    hub.add_run("CI", "failure", sha=red.with_agent(FIX).commit())
    form = {"dry-run": "true", "cost-ceiling": "0.37"}

    beat = workflows.run(red, workflow(way), inputs=form, artifact_server=False)

    assert beat.run.exit_code == 0
    assert [beat.outputs[name] for name in ("open-actionable", "dispatched", "artifact-id")] == ["1", "0", ""]
    assert "0.37" in beat.run.summary
    assert "::warning::The artifact was not saved" in beat.run.log


@pytest.mark.parametrize("way", [COMPOSITE])
def test_two_steps_of_one_job_each_save_an_artifact(workflows, red, way):
    document = workflow(way, {"mode": "discover"})
    steps = document["jobs"]["beat"]["steps"]
    steps.insert(1, steps[1] | {"id": "earlier"})

    beat = workflows.run(red, document)

    assert beat.run.artifacts.keys() == {"servo-triage", "servo-triage.2"}
    assert "Installing heartbeat" not in beat.run.log
    assert "Main Set up the sandbox" not in beat.run.log


@pytest.mark.parametrize("way", [COMPOSITE])
def test_a_job_whose_artifact_name_is_taken_saves_under_the_next(workflows, green, way):
    document = workflow(way, {"mode": "discover"})

    other_job = {"uses": STEPS["save"]["uses"], "with": {"name": "servo-triage", "path": "calc.py"}}
    document["jobs"]["beat"]["steps"].insert(1, other_job)

    beat = workflows.run(green, document, event="schedule")

    assert (beat.run.exit_code, beat.outputs["artifact-id"].isdigit()) == (0, True)
    assert beat.run.artifacts["servo-triage"].keys() == {"calc.py"}
    assert "inbox.jsonl" in beat.run.artifacts["servo-triage.2"]
    assert "the state was saved as servo-triage.2" in beat.run.log
