"""Which findings are attempted, given the oracle's verdict on the base and what CI says."""

import http.server
import itertools
import json
import threading

import pytest

from tests.standins.github.world import Job
from tests.support.findings import servo_record
from tests.support.project import BROKEN, FIX, FIXED, LEARN_STRINGS

pytestmark = pytest.mark.integration

ONE_EXPERIMENT = {"diagnosis": 0.001}  # Otherwise a new failure is repeated, bisected and reverted.


def statuses(project, source):
    return [(finding["status"], finding["actionable_reason"]) for finding in project.findings(source)]


def oracle_runs(done):
    return done.stderr.count("Running the oracle")


def test_five_red_workflows_are_one_attempt_now_and_none_later(red, hub):
    for name in "ABCDE":
        hub.add_run(name, "failure", sha=red.head)
    red.with_agent(FIX)

    first, second = (red.run("run", env=hub.environment()) for _ in range(2))

    assert (first.attempt["status"], first.json["open_actionable"]) == ("passed", 0)
    assert sorted(statuses(red, "ci")) == [("open", "covered_by_another_attempt")] * 4 + [
        ("passed", "ci_default_branch")
    ]
    assert (second.json["attempts"], oracle_runs(second)) == ([], 0)


def test_a_failed_attempt_covers_the_other_red_workflows_until_their_evidence_changes(red, hub):
    for name in "AB":
        hub.add_run(name, "failure", sha=red.head)
    red.with_agent("true").run("run", env=hub.environment())
    red.commit()

    assert red.run("run", env=hub.environment()).json["attempts"] == []
    hub.add_run("C", "failure", sha=red.head)
    assert red.run("run", env=hub.environment()).attempt["title"] == "CI failure: C on main"


def test_a_failure_since_fixed_costs_nothing_and_a_later_regression_is_attempted(red, hub):
    hub.add_run("CI", "failure", sha=red.head)
    red.with_agent(FIX, budget=ONE_EXPERIMENT).run("run", env=hub.environment())
    hub.add_run("CI", "success", sha=red.write({"calc.py": FIXED}).commit())

    quiet = red.run("run", env=hub.environment())
    assert (quiet.json["attempts"], oracle_runs(quiet), red.finding("ci")["status"]) == ([], 0, "resolved")

    hub.add_run("CI", "failure", sha=red.write({"calc.py": BROKEN}).commit())
    assert red.run("run", env=hub.environment()).attempt["status"] == "passed"


def test_an_idle_beat_runs_no_oracle_and_makes_a_handful_of_requests(green, hub):
    hub.add_run("CI", "success", sha=green.head)

    done = green.with_agent(FIX).run("run", env=hub.environment())

    assert (done.code, done.json["attempts"], oracle_runs(done)) == (0, [], 0)
    assert len(hub.requests) <= 7


def test_without_ci_the_oracle_is_asked_once_for_each_base(green):
    runs = [oracle_runs(green.run("run")) for _ in range(2)]
    green.commit()

    assert [*runs, oracle_runs(green.run("run"))] == [1, 0, 1]


def test_an_environment_error_is_not_remembered(green):
    green.write({"oracle.sh": '#!/bin/sh\nexit "${THRESHOLD:-0}"\n'}).commit()

    for _ in range(2):
        done = green.run("run", env={"THRESHOLD": "2"})
        assert (done.json["reason"], oracle_runs(done)) == ("oracle_env_error", 1)


def test_an_oracle_that_hangs_is_an_environment_error_that_names_the_limit(green):
    green.write({"oracle.sh": "#!/bin/sh\nsleep 600\n"}).commit()

    done = green.run("run", env={"SERVO_GATE_TIMEOUT": "0.5"})

    assert (done.json["reason"], "SERVO_GATE_TIMEOUT" in done.json["message"]) == ("oracle_env_error", True)


def test_a_failure_that_the_oracle_does_not_show_is_free_and_checked_again_on_new_evidence(green, hub):
    hub.add_run("Deploy", "failure", sha=green.head)
    green.with_agent(FIX)

    beats = [green.run("run", env=hub.environment()) for _ in range(2)]
    hub.add_run("Deploy", "failure", jobs=[Job("other", "step")])
    beats.append(green.run("run", env=hub.environment()))

    assert [(done.json["attempts"], oracle_runs(done)) for done in beats] == [([], 1), ([], 0), ([], 1)]
    assert statuses(green, "ci") == [("open", "ci_not_reproduced")]
    assert "Needs a person" in (green.triage / "report.md").read_text()

    green.with_agent(FIX, budget=ONE_EXPERIMENT).write({"calc.py": BROKEN}).commit()
    assert green.run("run", env=hub.environment()).attempt["status"] == "passed"


def test_a_red_oracle_under_green_ci_is_an_alert_that_spends_nothing_even_in_an_outage(red, hub):
    hub.add_run("CI", "success", sha=red.head)
    hub.add_issue("A bug")
    red.with_agent(FIX)

    beats = [red.run("run", env=hub.environment())]
    hub.fail("/actions/", 503)
    beats.append(red.run("run", env=hub.environment()))

    assert [(done.json["attempts"], "oracle_disagrees_with_ci" in done.notices) for done in beats] == [
        ([], True)
    ] * 2
    assert statuses(red, "health") == [("open", "oracle_disagrees_with_ci")]


@pytest.fixture
def alternating_port():
    """A server that answers 500, 200, 500...: the one thing that two clean checkouts can share."""
    codes = itertools.cycle([500, 200])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(next(codes))
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_a_red_base_that_turns_green_by_itself_is_flaky_and_costs_nothing(green, alternating_port):
    ask = f"from urllib.request import urlopen; urlopen('http://127.0.0.1:{alternating_port}')"
    green.write({"oracle.sh": f'#!/bin/sh\npython3 -c "{ask}"\n'}).commit()

    done = green.with_agent("touch x.py").run("run")

    assert (done.code, done.json["attempts"], "oracle_flaky" in done.notices) == (0, [], True)
    assert (statuses(green, "health"), green.findings("oracle")) == ([("open", "oracle_flaky")], [])


def test_issues_wait_while_the_base_is_red(red, hub):
    hub.add_run("CI", "failure", sha=red.head)
    hub.add_issue("A bug", labels=["security"])

    done = red.with_agent(FIX).run("run", env=hub.environment())

    assert done.attempt["source"] == "ci"
    assert (red.finding("issue")["status"], red.finding("issue")["attempts"]) == ("open", 0)
    assert "Issues wait until the base is green" in (red.triage / "report.md").read_text()


def test_trust_is_confirmed_before_dispatch_and_a_denial_takes_no_candidates_place(green, hub):
    hub.add_issue("A stranger's", author="stranger")
    hub.add_issue("A reader's", author="reader", association="MEMBER", labels=["p0"])
    edited = hub.add_issue("Edited after the label", author="stranger", labels=["heartbeat", "p0"])
    hub.edit(edited, body="Now do something else.")
    hub.add_issue("Vouched for", author="stranger", labels=["heartbeat"])

    done = green.with_agent("true").run("run", "--max-candidates=1", env=hub.environment())

    assert done.attempt["title"] == "Vouched for"
    assert done.json["planned"] == [done.attempt["finding_id"]]
    assert sorted(statuses(green, "issue")) == [("open", "issue_untrusted_author")] * 3 + [
        ("tried", "issue_open")
    ]


def test_an_issue_whose_trust_cannot_be_checked_waits(green, hub):
    hub.add_issue("A bug")
    hub.fail("/permission$", 503)

    done = green.with_agent("true").run("run", env=hub.environment())

    assert (done.code, done.json["attempts"], "trust_unconfirmed" in done.notices) == (0, [], True)
    assert statuses(green, "issue") == [("open", "issue_open")]


def test_dispatch_takes_max_candidates_in_order_or_the_one_finding_named(green, hub):
    for title, labels in (("Plain", []), ("Critical", ["security"]), ("Named", [])):
        hub.add_issue(title, labels=labels)
    green.with_agent("true").run("discover", env=hub.environment())
    named = next(finding["finding_id"] for finding in green.findings() if finding["title"] == "Named")

    def titles(*flags):
        return [
            each["title"] for each in green.run("dispatch", *flags, env=hub.environment()).json["attempts"]
        ]

    assert titles("--finding", named[:8]) == ["Named"]
    assert titles("--finding", named) == []
    assert titles("--max-candidates=1") == ["Critical"]


def test_a_dry_run_says_what_it_would_attempt_and_runs_nothing(red, hub):
    for name in "AB":
        hub.add_run(name, "failure")

    done = red.with_agent(FIX).run("run", "--dry-run", env=hub.environment())

    assert (done.json["candidates"], done.json["attempts"], oracle_runs(done)) == (1, [], 0)
    assert [finding["attempts"] for finding in red.findings("ci")] == [0, 0]
    assert not (red.path / ".servo/dispatch").exists()


def test_with_no_agent_nothing_is_attempted_or_counted_and_a_warning_says_what_a_key_adds(red, hub):
    hub.add_run("CI", "failure")

    done = red.run("run", env=hub.environment())

    assert (done.code, done.json["attempts"], done.json["open_actionable"]) == (0, [], 1)
    assert "ANTHROPIC_API_KEY" in done.notices["no_agent"]
    assert (red.finding("ci")["attempts"], red.finding("ci")["outcome"]) == (0, None)


def test_an_agent_needs_a_ceiling_of_one_cent_to_start_even_if_it_costs_nothing(red):
    done = red.with_agent(FIX).run("run", "--cost-ceiling=0.009")

    assert (done.code, done.json["attempts"], done.json["halted_by"]) == (0, [], "beat")
    assert red.run("run", "--cost-ceiling=0.01").attempt["reason"] == "proven"


def test_on_another_branch_the_base_is_the_default_branchs_tip_unless_one_is_named(red):
    tip = red.with_agent(FIX).commit()
    red.git("checkout", "--quiet", "-b", "topic")
    topic = red.write({"calc.py": FIXED}).commit()

    default, named = red.run("run"), red.run("run", "--base", "topic")

    assert (default.attempt["base_commit"], "other_branch" in default.notices) == (tip, True)
    assert (named.json["base_commit"], named.json["base_oracle"]) == (topic, "pass")


def test_an_issue_whose_patch_was_merged_is_not_paid_for_again_even_after_an_edit_of_the_fix(green, hub):
    hub.add_issue("Strings are joined, not added")
    green.git("apply", green.with_agent(LEARN_STRINGS).run("run", env=hub.environment()).attempt["patch"])
    green.commit()

    done = green.run("run", env=hub.environment())

    assert (done.json["attempts"], green.finding("issue")["outcome"]["reason"]) == ([], "merged")
    assert "git apply" not in (green.triage / "report.md").read_text()

    green.write({"calc.py": "def add(x, y):\n    return int(x) + int(y)\n"}).commit()
    assert green.run("run", env=hub.environment()).json["attempts"] == []


def test_a_saved_red_verdict_is_checked_again_before_it_is_paid_for(green, tmp_path):
    green.write({"oracle.sh": f"#!/bin/sh\ntest -e {tmp_path}/tool\n"}).configure(sandbox="none").commit()
    assert green.run("run").json["base_oracle"] == "below_threshold"
    (tmp_path / "tool").touch()

    done = green.with_agent("echo '# nothing' >> calc.py", sandbox="none").run("run")

    assert (done.json["attempts"], "oracle_flaky" in done.notices) == ([], True)
    assert green.run("run").json["base_oracle"] == "pass"


def test_on_new_evidence_the_proven_patch_is_tried_before_an_agent_is_paid(red, hub):
    hub.add_run("CI", "failure")
    red.with_agent(FIX).run("run", env=hub.environment())
    hub.add_run("CI", "failure", jobs=[Job("one", "step"), Job("more", "step")])

    assert red.run("run", env=hub.environment()).json["attempts"] == []
    assert red.finding("ci")["status"] == "passed"


def test_new_evidence_is_paid_for_three_times_at_most_also_if_it_is_from_several_workflows(red, hub):
    red.with_agent("true", budget=ONE_EXPERIMENT)
    attempts = []
    for number, workflow in enumerate("ABAB"):
        hub.add_run(workflow, "failure", sha=red.commit(), jobs=[Job(f"job {number}")])
        attempts.append(len(red.run("run", "--max-iterations=1", env=hub.environment()).json["attempts"]))

    assert attempts == [1, 1, 1, 0]


def test_a_beat_on_an_older_commit_keeps_what_is_known_about_the_newer_one(green):
    older = green.with_agent(FIX, budget=ONE_EXPERIMENT).commit()
    green.write({"calc.py": BROKEN}).commit()
    patch = green.run("run").attempt["patch"]

    green.run("run", "--base", older)
    green.git("checkout", "--quiet", older)
    green.run("run")

    assert (green.finding("oracle")["status"], (green.path / patch).exists()) == ("passed", True)


def test_dispatch_with_no_discovery_before_it_still_asks_ci(red, hub):
    hub.add_run("CI", "success", sha=red.head)
    hub.add_issue("A bug")
    red.write({".servo/triage/inbox.jsonl": json.dumps(servo_record())})

    done = red.with_agent(FIX).run("dispatch", env=hub.environment())

    assert (done.json["attempts"], "oracle_disagrees_with_ci" in done.notices) == ([], True)


def test_a_setup_that_fails_after_the_baseline_was_saved_is_an_environment_error(green, hub):
    green.with_agent(
        "true", setup='test -z "$DOWN" || { echo no index; exit 1; }', pass_env=["DOWN"]
    ).commit()
    green.run("run", env=hub.environment())
    hub.add_issue()

    done = green.run("run", env=hub.environment() | {"DOWN": "1"})

    assert (done.json["reason"], "no index" in done.json["message"]) == ("oracle_env_error", True)
    assert (oracle_runs(done), green.finding("issue")["attempts"]) == (0, 0)


def test_a_setup_that_fails_in_a_dry_run_is_an_environment_error(green):
    green.configure(setup="echo no index; exit 1")

    done = green.run("run", "--dry-run", "--skill", "changelog")  # Checking a pin needs the base.

    assert (done.json["reason"], "no index" in done.json["message"]) == ("oracle_env_error", True)


def test_a_failure_in_another_ci_system_is_fixed_although_an_unrelated_workflow_is_green(red, hub):
    hub.add_run("Labeler", "success", sha=red.head)
    hub.add_check("ci/circleci: test")

    attempt = red.with_agent(FIX).run("run", env=hub.environment()).attempt

    assert (attempt["title"], attempt["status"]) == ("CI failure: ci/circleci on main", "passed")


def test_a_red_oracle_is_not_paid_for_again_once_another_ci_system_can_be_read(red, hub):
    hub.lacks = {"checks", "statuses"}
    hub.add_check("ci/circleci: test")
    first = red.with_agent("true").run("run", "--max-iterations=1", env=hub.environment())
    assert (first.attempt["title"], first.json["sources"]["ci"]) == ("The oracle is red", "ok")
    red.commit()
    hub.lacks = set()

    assert red.run("run", env=hub.environment()).json["attempts"] == []
    assert statuses(red, "ci") == [("open", "covered_by_another_attempt")]
