import pytest

from servo_heartbeat.github.client import GitHub
from servo_heartbeat.sources.ci import read_ci
from servo_heartbeat.sources.ci_history import WorkflowFiles

BOTH = ("push", "schedule")


@pytest.mark.parametrize(
    ("text", "events"),
    [
        ("on: push", ("push",)),
        ('"on": [pull_request, schedule]', ("schedule",)),
        ("on:\r\n  push:\r\n    branches: [main]\r\n  schedule: [{cron: 0 0 * * *}]\r\n", BOTH),
        ("on: issue_comment\njobs: {bot: {steps: [{run: git push}]}}", ()),
        ("on:", BOTH),
        ("on: [push", BOTH),
        ("- no mapping", BOTH),
        (None, BOTH),
    ],
)
def test_a_workflow_file_says_which_events_to_ask_for_and_in_doubt_it_is_all(tmp_path, text, events):
    if text is not None:
        (tmp_path / "ci.yml").write_text(text)

    assert WorkflowFiles(tmp_path).branch_events("ci.yml") == events


def test_a_red_push_behind_a_page_of_manual_runs_takes_one_request_and_a_bot_takes_none(hub, tmp_path):
    red = hub.add_run("Deploy", "failure")
    for _ in range(101):
        hub.add_run("Deploy", "success", event="workflow_dispatch")
        bot = hub.add_run("Bot", "success", event="issue_comment")
    for run, text in ((red, "on: [push, workflow_dispatch]"), (bot, "on: issue_comment")):
        (tmp_path / run.workflow.path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / run.workflow.path).write_text(text)

    result, _ = read_ci(GitHub(hub.access()), {}, WorkflowFiles(tmp_path), {})

    assert [(seen.evidence.run_id, seen.actionable) for seen in result.observations] == [(red.id, True)]
    assert sum("/workflows/" in request.path for request in hub.requests) == 1


@pytest.mark.parametrize(
    ("uses", "is_heartbeat"),
    [("servo/heartbeat@v1", True), ("ada/beat/composite@main", True), ("ada/beat-test@v1", False)],
)
def test_a_workflow_runs_heartbeat_under_its_default_name_or_that_of_the_copy(tmp_path, uses, is_heartbeat):
    (tmp_path / "nightly.yml").write_text(f"steps:\n  - uses: {uses}\n")
    assert WorkflowFiles(tmp_path, action_copy="ada/beat").runs_heartbeat("nightly.yml") is is_heartbeat
