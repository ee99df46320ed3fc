import shutil
from unittest import mock

import pytest
from msgspec.structs import replace

from servo_heartbeat.config.settings import Command
from servo_heartbeat.findings import SourceKind, Status
from servo_heartbeat.github.markers import PullMarker, UpdateHead
from servo_heartbeat.github.pulls import OwnPullRequest, PullState
from servo_heartbeat.inbox.folder import DISCOVERY
from servo_heartbeat.report import Ending
from servo_heartbeat.sources.own_pulls import apply_pull_states, rule_key
from servo_heartbeat.sources.source import Discovery
from tests.render.samples import STAMP, attempted
from tests.support.project import FIX, LEARN_STRINGS
from tests.support.publishing import HostedRepo, alert, lint, notices, write_kinds

pytestmark = pytest.mark.integration


@pytest.fixture
def repo(green, hub):
    """Return a repository in which issue 1 has a pull request."""
    repo = HostedRepo(green, hub)
    hub.add_run("CI", "success", sha=green.head)
    hub.add_issue("It cannot add text")
    [finding] = discovered(repo)
    repo.save(repo.proven(finding)).publish()
    return repo


def discovered(repo, **options):
    repo.beat(Command.DISCOVER, **options)
    return repo.findings(SourceKind.ISSUE)


def status(repo, **options):
    return discovered(repo, **options)[0].status


def lose_state(repo):
    shutil.rmtree(repo.folder.path)


@pytest.mark.parametrize("red_workflows", [(), ("CI", "Nightly")], ids=["oracle", "ci"])
def test_a_red_base_with_an_open_pull_request_is_not_paid_for_again_with_all_state_lost(
    red, hub, red_workflows
):
    repo = HostedRepo(red, hub)
    repo.configure(agent={"kind": "command", "command": FIX})
    for workflow in red_workflows:
        hub.add_run(workflow, "failure", sha=red.head)
    assert len(repo.beat().attempts) == 1
    assert write_kinds(repo.publish()) == ["push", "open_pull_request"]
    lose_state(repo)

    assert (repo.beat().attempts, write_kinds(repo.publish())) == ([], [])

    red.git("pull", "--quiet", repo.remote.path, hub.pulls[0].head)
    for workflow in red_workflows:
        hub.add_run(workflow, "success", sha=red.head)
    assert (repo.beat().attempts, write_kinds(repo.publish())) == ([], ["comment", "close"])


def test_new_evidence_is_not_paid_for_while_the_pull_request_is_open_but_reopen_is_obeyed(repo, hub):
    hub.edit(hub.issues[1], body="More detail.")
    [finding] = discovered(repo)
    assert finding.status is Status.PASSED

    assert [status(repo, reopen=(finding.finding_id,)), status(repo)] == [Status.OPEN] * 2


def test_each_close_of_a_pull_request_skips_its_finding_once_and_reopening_it_undoes_that(repo, hub):
    statuses = []
    for state in ("closed", "open", "closed"):
        hub.pulls[0].state = state
        [finding] = discovered(repo)
        statuses.append(finding.status)
    assert statuses == [Status.SKIPPED, Status.PASSED, Status.SKIPPED]

    assert [status(repo, reopen=(finding.finding_id,)), status(repo)] == [Status.OPEN] * 2
    repo.save(repo.proven(*repo.findings(SourceKind.ISSUE), at=STAMP.replace("03-01", "03-02")))
    assert (write_kinds(repo.publish()), status(repo)) == (["open_pull_request"], Status.PASSED)


def test_an_old_declined_pull_request_is_found_in_three_requests_however_long_the_history(repo, hub):
    hub.close(hub.pulls[0])
    hub.page_size = 2
    counts = []
    for _ in range(2):
        for _ in range(5):
            hub.close(hub.add_pull_request("topic"))
        lose_state(repo)
        hub.requests.clear()
        assert status(repo) is Status.SKIPPED
        counts.append(sum("/pulls" in request.path for request in hub.requests))

    assert counts == [3, 3]


def test_no_other_closed_pull_request_skips_its_finding(repo, hub):
    [pull] = hub.pulls
    hub.close(pull)
    statuses = {}
    for change, value in {"merged": True, "fork": True, "author": "stranger"}.items():
        with mock.patch.object(pull, change, value):
            lose_state(repo)
            statuses[change] = status(repo)

    assert statuses == dict.fromkeys(statuses, Status.OPEN)
    lose_state(repo)
    assert status(repo) is Status.SKIPPED


def test_a_pull_request_that_heartbeat_withdrew_does_not_skip_its_finding(repo, hub):
    repo.save(replace(*repo.findings(SourceKind.ISSUE), status=Status.RESOLVED)).publish()
    lose_state(repo)

    assert (hub.pulls[0].state, status(repo)) == ("closed", Status.OPEN)


def test_unreadable_pull_requests_name_the_permission_and_keep_their_last_known_state(repo, hub):
    discovered(repo)
    hub.add_issue("Another")
    hub.fail("/pulls", 403)

    report = repo.beat(Command.DISCOVER)

    assert "`pull-requests: read`" in notices(report)["pull_requests_unread"]
    assert (report.open_actionable, len(repo.folder.load(DISCOVERY, Discovery).own_pulls)) == (1, 1)


def test_spending_stops_at_max_open_counting_this_beats_patches(repo, hub):
    hub.add_issue("Second")
    hub.add_issue("Third")
    repo.configure({"max_open": 2}, agent={"kind": "command", "command": LEARN_STRINGS})

    report = repo.beat()

    assert [attempt.status for attempt in report.attempts] == [Status.PASSED]
    assert "max_open" in notices(report)


@pytest.mark.parametrize("login", ["github-actions[bot]", "maintainer"])
def test_heartbeats_own_issues_are_not_findings_but_another_users_copy_is(green, hub, login):
    repo, hub.login = HostedRepo(green, hub), login
    repo.configure({"issues": True, "dashboard": True}, owner="ada")
    assert write_kinds(repo.save(lint(1), alert()).publish()) == ["open_issue"] * 3
    hub.add_issue("A copy", repo.issues()[-1].body, author="stranger")
    hub.login = "github-actions[bot]"

    assert [finding.title for finding in discovered(repo)] == ["A copy"]


@pytest.mark.parametrize(
    ("state", "becomes"), [(PullState.OPEN, Status.PASSED), (PullState.DECLINED, Status.SKIPPED)]
)
def test_a_pull_request_applies_to_all_findings_of_its_group(state, becomes):
    group = [lint(1), lint(2), lint(3), lint(4, evidence={"rule": "E1"})]
    findings = {finding.finding_id: finding for finding in group}
    listed = PullMarker(tuple(findings)[:2], STAMP, "0" * 40, "0")

    for marker, count in ((listed, 2), (replace(listed, rule=rule_key(lint(1))), 3)):
        changed = apply_pull_states(findings, [OwnPullRequest(1, state, marker)])
        assert [finding.status for finding in changed] == [becomes] * count


def test_a_rules_free_fix_is_one_pull_request_and_is_not_made_again_with_all_state_lost(green, hub):
    green.write(
        {"a.py": "import os\n", "b.py": "import re\n", "ruff.toml": 'lint.select = ["F401"]\n'}
    ).commit()
    repo = HostedRepo(green, hub)
    repo.configure(watchers={"lint": {"pack": "ruff"}})
    assert [attempt.findings for attempt in repo.beat().attempts] == [2]
    assert write_kinds(repo.publish()) == ["push", "open_pull_request"]
    lose_state(repo)

    assert repo.beat().attempts == []
    assert [finding.status for finding in repo.findings(SourceKind.WATCHER)] == [Status.PASSED] * 2


def test_dispatch_does_not_pay_again_after_a_discovery_that_never_reached_the_pull_requests(repo, hub):
    lose_state(repo)
    hub.fail("/pulls", 503)
    assert status(repo) is Status.OPEN
    hub.recover()
    repo.project.with_agent(LEARN_STRINGS)

    done = repo.project.run("dispatch", env=hub.environment())

    assert (done.json["attempts"], repo.project.finding("issue")["status"]) == ([], "passed")


def test_a_close_by_a_bot_is_no_refusal_and_is_looked_up_once(repo, hub):
    [pull] = hub.pulls
    for closer in ("stale[bot]", "k8s-ci-robot"):
        hub.close(pull, by=closer)
        hub.requests.clear()

        assert [status(repo), status(repo)] == [Status.PASSED] * 2
        assert sum(request.path.endswith(f"/issues/{pull.number}") for request in hub.requests) == 1
        pull.state = "open"
        discovered(repo)


def test_patches_that_could_not_be_pushed_count_toward_max_open(green, hub):
    repo = HostedRepo(green, hub)
    repo.configure({"dashboard": True, "max_open": 2}, agent={"kind": "command", "command": LEARN_STRINGS})
    repo.remote.refuse_pushes("Not today.")
    hub.add_run("CI", "success", sha=green.head)
    for _ in range(2):
        hub.add_issue()
    repo.save(*map(repo.proven, discovered(repo))).publish()
    hub.add_issue("One more")

    report = repo.beat()

    assert (hub.pulls, report.attempts, "max_open" in notices(report)) == ([], [], True)


@pytest.mark.parametrize(("versions", "becomes"), [("v2", Status.TRIED), ("v3", Status.OPEN)])
def test_an_open_draft_holds_back_an_update_only_while_that_has_the_same_versions(versions, becomes):
    update = attempted(1, Ending.UNPROVABLE, status=Status.OPEN, evidence_digest=versions)
    marker = PullMarker((update.finding_id,), STAMP, "base", "0", draft=True, update=UpdateHead(1, "a", "v2"))

    [changed] = apply_pull_states({update.finding_id: update}, [OwnPullRequest(2, PullState.OPEN, marker)])

    assert changed.status is becomes
