import copy
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from servo_heartbeat.findings import FollowUp, FollowUpState, Status
from servo_heartbeat.github import transport
from servo_heartbeat.publish.branches import BranchPusher
from servo_heartbeat.sources.slash_commands import Answer
from tests.support.publishing import alert, lint, new_file, notices, write_kinds
from tests.support.step import run_step
from tests.support.updates import UpdatedRepo

pytestmark = pytest.mark.integration


EVERYTHING = {"issues": True, "dashboard": True}


def state_of(repo):
    texts = [
        (issue.title, issue.body, issue.state, issue.labels, [comment["body"] for comment in issue.comments])
        for issue in repo.hub.issues.values()
    ]
    return texts, repo.remote.branches()


def pulls_in_every_stage(repo):
    repo.configure({"dashboard": True})
    closing = repo.proven(1)
    repo.save(closing, repo.proven(2)).publish()
    repo.save(replace(closing, status=Status.RESOLVED), repo.proven(2, new_file("anew")), repo.proven(3))
    return ["comment", "close", "push", "edit", "push", "open_pull_request", "edit"]


def signed_labelled_and_refused(repo):
    repo.configure({"labels": ["automated"]}, owner="@ada")
    repo.hub.requires_signatures = "ruleset"
    repo.remote.refuse_pushes("Not today.")
    repo.save(repo.proven(11)).publish()
    repo.remote.refuse_pushes(None)
    repo.save(repo.proven(11))
    return ["tree", "commit", "push", "open_pull_request", "label", "close"]


def commands_and_follow_ups(repo):
    repo.save(repo.proven(11), repo.proven(12)).publish()
    skipped, reviewed = sorted(repo.hub.pulls, key=lambda pull: "Closes #12" in pull.body)
    repo.hub.comment(skipped, "/heartbeat skip")
    request = f"comment-{skipped.comments[-1]['id']}"
    repo.folder.save("answers.json", [Answer(skipped.number, request, "Skipped.", closes=True)])
    head, later = repo.remote.tip(reviewed.head), "2030-01-01T00:00:00"
    follow_up = FollowUp(
        reviewed.number, head, FollowUpState.DONE, ("review-2",), count=1, attempted_at=later
    )
    repo.save(replace(repo.proven(12, new_file("anew"), at=later), follow_up=follow_up))
    return ["push", "edit", "close", "comment", "comment"]


def issues_in_every_stage(repo):
    repo.configure({**EVERYTHING, "pull_requests": False, "max_issues": 2}, owner="@ada")
    repo.save(lint(1), lint(2), alert("Stays"), alert("Clears")).publish()
    repo.save(lint(1), lint(2, status=Status.RESOLVED), alert("Stays"), alert("Clears")).publish()
    repo.hub.age(days=1)
    repo.save(
        lint(1, status=Status.RESOLVED), lint(2, priority=3), lint(3), lint(4), alert("Stays"), alert("New")
    )
    return ["close", "comment", "open_issue", "close", "reopen", "open_issue", "edit"]


@pytest.mark.parametrize(
    "prepare",
    [pulls_in_every_stage, commands_and_follow_ups, signed_labelled_and_refused, issues_in_every_stage],
)
def test_a_run_after_a_kill_at_any_write_reaches_the_same_state(repo, hub, monkeypatch, prepare):
    assert_converges(repo, prepare(repo), monkeypatch)


def test_repairs_of_dependency_updates_reach_the_same_state_after_a_kill(tmp_path, hub, monkeypatch):
    repo = UpdatedRepo(tmp_path / "project", hub)
    closed, labelled = repo.open_update(), repo.open_update("2.1")
    hub.label(closed, "heartbeat")
    repo.save(repo.repaired(closed)).publish()
    hub.close(closed)
    hub.label(labelled, "heartbeat")
    repo.save(repo.repaired(closed), repo.repaired(labelled))

    writes = ["comment", "close", "push", "open_pull_request", "edit", "comment"]
    assert_converges(repo, writes, monkeypatch)


def assert_converges(repo, writes, monkeypatch):
    """Publish again from the state after each write. That is all that a kill can leave behind."""
    hub, snapshots = repo.hub, []

    def with_snapshot(write):
        def wrapped(*arguments):
            result = write(*arguments)
            snapshots.append((copy.deepcopy(hub.issues), repo.remote.branches()))
            return result

        return wrapped

    shown = [write for write in writes if write not in ("tree", "commit")]  # Git objects are not listed.
    with monkeypatch.context() as patch:
        patch.setattr(transport.Transport, "write", with_snapshot(transport.Transport.write))
        patch.setattr(BranchPusher, "_force_push", with_snapshot(BranchPusher._force_push))
        assert sorted(write_kinds(repo.publish())) == sorted(shown)
    expected = state_of(repo)
    assert len(snapshots) == len(writes)

    for done, (issues, branches) in enumerate(snapshots, 1):
        hub.issues = issues
        for branch in repo.remote.branches():
            repo.remote.git("update-ref", f"refs/heads/{branch}", branches.get(branch, "0" * 40))
        assert len(write_kinds(repo.publish())) == min(len(shown), len(writes) - done)
        assert state_of(repo) == expected


def test_a_dry_run_shows_all_that_the_real_one_writes_and_writes_nothing(repo, hub, green):
    repo.configure(EVERYTHING, owner="@ada")
    repo.save(repo.proven(), lint(1), alert())

    shown = green.call("publish", "--dry-run", env=hub.environment())

    assert (shown.code, hub.writes, list(repo.remote.branches())) == (0, [], ["main"])
    done = green.run("publish", env=hub.environment()).json
    assert (len(done["writes"]), done["escalations_sent"]) == (5, 1)
    for write in done["writes"][:-1]:  # The dashboard lists the pull request once it has a number.
        assert [line for line in write["body"].splitlines() if line not in shown.stdout] == []
    assert "Heartbeat dashboard" in shown.stdout


def test_the_action_publishes_with_a_summary_and_no_upload(repo, hub, green):
    hub.actions_may_propose = False
    repo.save(repo.proven())

    step = run_step(green, {"mode": "publish"}, hub.environment())

    assert (step.code, step.outputs) == (0, {"exit-code": "0", "reason": ""})
    assert "Allow GitHub Actions to create" in step.summary
    assert f"]({hub.server_url}/example-org/widget/compare/main...servo/heartbeat/" in step.summary
    assert len(step.annotations("warning")) == 1


@pytest.mark.parametrize(
    ("variables", "what"),
    [
        ({"GITHUB_TOKEN": ""}, "no token"),
        ({"GITHUB_REPOSITORY": ""}, "origin"),
        ({"GITHUB_TOKEN": "x"}, "read"),
    ],
)
def test_publish_refuses_without_a_valid_token_or_a_repository(repo, variables, what):
    done = repo.save(repo.proven()).publish(**variables)

    assert (done.exit_code, done.reason, what in done.message) == (2, "invalid_input", True)


def test_without_results_publish_gives_a_notice_and_makes_no_request(repo, hub):
    assert ("no results" in notices(repo.publish())["nothing_to_publish"], hub.requests) == (True, [])


@pytest.mark.parametrize(("login", "identity"), [("ada", None), ("fixer[bot]", "Fixer[bot]")])
def test_a_persons_token_and_an_apps_token_recognise_their_own_work(repo, hub, login, identity):
    hub.login = login
    repo.configure(EVERYTHING | ({"identity": identity} if identity else {}))

    first = repo.save(repo.proven(), lint(1)).publish(GITHUB_ACTIONS="true")

    assert (len(write_kinds(first)), write_kinds(repo.publish())) == (4, [])
    assert ("identity_unknown" in notices(first)) is (identity is None)


def test_an_app_that_the_config_does_not_name_is_refused_and_leaves_nothing_open(repo, hub):
    hub.login = "fixer[bot]"
    repo.configure(EVERYTHING)

    done = repo.save(lint(1), lint(2)).publish()

    assert (done.reason, 'identity: "fixer[bot]"' in done.recovery) == ("config_invalid", True)
    assert [issue.state for issue in repo.issues()] == ["closed"]


def test_writes_are_a_second_apart_except_on_loopback(repo, monkeypatch):
    waits = []
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=waits.append, monotonic=lambda: 5.0))
    repo.configure({"issues": True})
    repo.save(lint(1), lint(2)).publish()
    assert not any(waits)

    monkeypatch.setattr(transport, "is_loopback", lambda url: False)
    repo.save(lint(3), lint(4), lint(5)).publish()
    assert list(filter(None, waits)) == [1, 1]


@pytest.mark.parametrize("name", ["example-org/gadget", "new-owner/widget"])
def test_publishing_works_under_the_former_name_of_the_repository(repo, hub, name):
    repo.configure({"dashboard": True})
    former = {"GITHUB_REPOSITORY": hub.repository}
    hub.rename(name)

    done = repo.save(repo.proven()).publish(**former)

    assert (write_kinds(done), notices(done)) == (["push", "open_pull_request", "open_issue"], {})
    assert write_kinds(repo.publish(**former)) == []
    asked = {request.query["head"].partition(":")[0] for request in hub.requests if "head" in request.query}
    assert asked == {name.partition("/")[0]}
