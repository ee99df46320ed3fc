"""The action's entry point on the host. tests/image runs it in its container, through act."""

import pytest
import yaml

from tests.standins.artifacts import ArtifactsStandIn
from tests.support.image import PROJECT
from tests.support.project import FIX
from tests.support.step import run_step

pytestmark = pytest.mark.integration


ACTION = yaml.safe_load((PROJECT / "action.yml").read_text())


@pytest.fixture
def artifacts():
    with ArtifactsStandIn() as artifacts:
        yield artifacts


@pytest.fixture
def fixable(red):
    return red.with_agent(FIX, sandbox="none")


def test_a_beat_leaves_every_output_a_summary_and_the_artifact(fixable, hub, artifacts):
    hub.add_run("CI", "failure")
    env = hub.environment() | artifacts.environment() | {"GITHUB_TOKEN": ""}

    step = run_step(fixable, {"github-token": hub.token, "artifact-name": "mine"}, env)

    assert step.outputs.keys() == ACTION["outputs"].keys()
    assert {name: value for name, value in step.outputs.items() if value} == {
        "exit-code": "0",
        "open-actionable": "0",
        "dispatched": "1",
        "passed": "1",
        "spent-usd": "0",
        "halted-by-budget": "false",
        "report": ".servo/triage/report.json",
        "artifact-id": str(artifacts.finalized["mine"]),
    }
    assert "gh run download 4242 --name mine" in step.summary
    assert step.log.startswith(f"::add-mask::{hub.token}\n")


def test_empty_inputs_do_not_override_the_config_or_the_defaults(red):
    red.configure(budget={"cost_ceiling": 0.75}, sandbox="none")

    step = run_step(red, dict.fromkeys(ACTION["inputs"], ""))

    assert step.code == 0
    assert "of 0.75 USD" in step.summary


def test_skipped_sources_and_a_missing_artifact_server_are_warnings(red):
    step = run_step(red, {"mode": "discover"})

    ci, issues, artifact = step.annotations("warning")
    assert (step.code, step.annotations("error")) == (0, [])
    assert "ci source is skipped" in ci
    assert "issue source" in issues
    assert "not saved" in artifact
    assert artifact.endswith(" (artifact_not_saved)")


def test_a_budget_halt_is_a_notice_and_a_success(fixable):
    step = run_step(fixable, {"cost-ceiling": "0.001"})

    assert (step.code, step.outputs["halted-by-budget"]) == (0, "true")
    assert any("beat ceiling halted" in notice for notice in step.annotations("notice"))


def test_skip_and_reopen_take_several_ids_and_apply_before_dispatch(fixable, hub):
    hub.add_run("CI", "failure")
    hub.add_issue("A bug", number=7)

    step = run_step(fixable, {"skip": "a8694, 36843"}, hub.environment())
    assert (step.outputs["dispatched"], fixable.finding("issue")["status"]) == ("0", "skipped")
    assert run_step(fixable, {"reopen": "a8694"}, hub.environment()).outputs["passed"] == "1"


@pytest.mark.parametrize(
    ("inputs", "fail_on_refusal", "code"),
    [
        ({"mode": "dance"}, "false", 0),
        ({"dry-run": "perhaps"}, "", 2),
        ({"cost-ceiling": "2,50"}, "", 2),
        ({"repository": "no-owner"}, "false", 0),
    ],
    ids=str,
)
def test_a_bad_input_is_a_refusal_with_its_summary_outputs_and_artifact(
    red, artifacts, inputs, fail_on_refusal, code
):
    step = run_step(red, inputs | {"fail-on-refusal": fail_on_refusal}, artifacts.environment())

    [error] = step.annotations("error")
    [value] = inputs.values()
    assert (step.code, step.outputs["exit-code"], step.outputs["reason"]) == (code, "2", "invalid_input")
    assert value in error
    assert value in step.summary
    assert [name.removesuffix(".triage-only") for name in artifacts.finalized] == ["servo-triage"]


def test_foreign_text_cannot_become_a_workflow_command(green, hub):
    hub.add_issue("Title\n::error::boom ##[error]bang")

    step = run_step(green.with_agent("echo ::error::mine", sandbox="none"), env=hub.environment())

    assert "boom" in step.log
    assert step.annotations("error") == []
    assert "##[" not in step.log


def test_a_huge_retention_and_deadline_are_accepted(green, artifacts):
    green.configure(budget={"deadline": "999999999d"})

    step = run_step(green, {"mode": "discover", "retention-days": "999999999"}, artifacts.environment())

    assert (step.code, list(artifacts.finalized)) == (0, ["servo-triage"])


def test_a_name_that_github_forbids_is_refused_before_the_beat(green, artifacts):
    step = run_step(green, {"artifact-name": "a/b"}, artifacts.environment())

    assert (step.outputs["reason"], list(artifacts.finalized)) == ("invalid_input", ["servo-triage"])
