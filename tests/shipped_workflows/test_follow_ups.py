"""From an issue to its merge under act: the reusable workflow's two jobs, on a fresh clone each time."""

import json
from decimal import Decimal

import pytest

from servo_heartbeat.inbox.track_record import TRACK_RECORD
from tests.shipped_workflows.files import load
from tests.shipped_workflows.test_state import ASK_THE_MODEL, PATH
from tests.shipped_workflows.ways import REUSABLE, workflow
from tests.standins.provider import ANTHROPIC_KEY, ProviderStandIn
from tests.support.project import LEARN_STRINGS, Project

pytestmark = pytest.mark.e2e

AGENT = f"""
prompt=$(cat); python3 ask.py
case $prompt in *"Say why"*) echo '# Forms send text.' >> calc.py;; *) {LEARN_STRINGS};; esac
case $prompt in *"no licence line"*) echo '# MIT' >> calc.py;; esac
"""


@pytest.mark.parametrize("way", [REUSABLE])
def test_an_issue_is_merged_after_a_review_red_ci_and_a_second_proof(workflows, hub, green, tmp_path, way):
    green.write({"ask.py": ASK_THE_MODEL}).with_agent(AGENT).commit()
    remote, document = hub.host(green), load("workflows/publish.yml")
    document["jobs"]["after"] = workflow(way)["jobs"]["after"]
    hub.add_workflow("Heartbeat", path=PATH)
    issue = hub.add_issue("add() should accept numbers as text")

    def beat():
        hub.add_run("CI", "success", sha=remote.tip("main"))
        run = hub.add_run("Heartbeat", None, sha=remote.tip("main"), event="schedule")
        clone = Project(tmp_path / f"clone-{run.id}")
        clone.git("pull", "--quiet", remote.path, "main")
        variables = {
            "CALLERS_ACT": "but remember",
            "ANTHROPIC_BASE_URL": provider.url,
            "GITHUB_SERVER_URL": hub.server_url,
            "GITHUB_RUN_ID": run.id,
            "GITHUB_WORKFLOW_REF": f"{hub.repository}/{PATH}@refs/heads/main",
        }
        secrets = {"ANTHROPIC_API_KEY": ANTHROPIC_KEY}
        done = workflows.run(clone, document, event="schedule", variables=variables, secrets=secrets)
        assert done.run.exit_code == 0
        run.conclusion = "success"
        for name in sorted(done.run.artifacts, reverse=True):  # the claim first
            hub.add_artifact(run, name, done.run.artifacts[name])
        return done

    with ProviderStandIn([]) as provider:
        first = beat()
        assert (first.outputs["passed"], "Published " in first.run.summary) == ("1", True)
        assert first.run.artifacts.keys() == {"servo-triage", "servo-triage.claim"}
        [pull] = hub.pulls
        hub.review(pull, "Say why in a comment.")
        head = remote.tip(pull.head)
        hub.add_run("CI", sha=head, branch=pull.head, event="pull_request", log="error: no licence line")

        assert beat().outputs["passed"] == "1"
        assert remote.git("show", f"{pull.head}:calc.py").endswith("int(b)\n# Forms send text.\n# MIT")
        remote.git("update-ref", "refs/heads/main", remote.tip(pull.head))
        hub.close(pull, merged=True), hub.close(issue)

        last = beat()

    assert (last.outputs["dispatched"], len(provider.requests), hub.pulls) == ("0", 2, [pull])
    assert ["proven again" in comment["body"] for comment in pull.comments] == [True]
    spent = json.loads(last.run.artifacts["servo-triage"][TRACK_RECORD], parse_float=Decimal)["spent"]
    assert sum(spent.values()) == provider.bill
    [dashboard] = [each for each in hub.issues.values() if each.title == "Heartbeat dashboard"]
    assert "1 pull request opened, 1 merged, 0 closed" in dashboard.body
    assert "USD per merged fix" in dashboard.body
