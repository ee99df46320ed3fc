"""Which states a beat continues from: over renames, from other workflows, and after a loss."""

import io
import json
import zipfile
from decimal import Decimal
from pathlib import Path

import pytest

from servo_heartbeat.config.environment import Runner
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.state.claims import find_claims
from servo_heartbeat.state.index import ArtifactIndex
from servo_heartbeat.state.manifest import Claim, StateManifest, StateOwner, claim_name, member_name
from servo_heartbeat.state.restore import find_states
from servo_heartbeat.system.clock import now
from servo_heartbeat.system.files import write_atomically
from servo_heartbeat.system.json_output import to_json
from tests.state.beats import CLAIM, STATE, alerts, report, uploaded
from tests.support.runs import WORKFLOW

pytestmark = pytest.mark.integration

OTHER_PATH = ".github/workflows/other.yml"
IDLE_REQUESTS = 30


def workflow_with(step):
    return f"on: workflow_dispatch\njobs:\n  beat:\n    steps:\n      - {step}\n"


RUNS_HEARTBEAT = workflow_with("uses: servo/heartbeat@v1")


def own(hub, target="."):
    return StateOwner(hub.repository, target, hosts_workflow=True)


def add_state(hub, run, manifest=None, name=STATE):
    manifest = manifest or StateManifest(own(hub), step="beat")
    return hub.add_artifact(run, name, {"memory.json": to_json(manifest)})


def add_beat(hub, workflow=WORKFLOW, **run):
    return hub.add_run(workflow, "success", **{"event": "schedule"} | run)


def new_index(hub, owner, workspace):
    """Return the index that a beat of WORKFLOW has."""
    runner = Runner(repository=hub.repository, workflow_path=".github/workflows/heartbeat.yml")
    return ArtifactIndex(GitHub(hub.access()), runner, owner, workspace)


def search(hub, owner=None, name=STATE, workspace=Path()):
    return find_states(new_index(hub, owner or own(hub), workspace), name)


def found_ids(hub, owner=None, workspace=Path()):
    return [state.artifact.id for state in search(hub, owner, workspace=workspace).states]


def files_of(artifact):
    with zipfile.ZipFile(io.BytesIO(artifact.archive)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def as_released(files, accounted=()):
    """Return a state or a claim as the release ab1753f wrote it, with more keys that it accounts for."""
    name = "claim.json" if "claim.json" in files else "memory.json"
    record = json.loads(files[name])
    record["subject"].pop("hosts_workflow", None)
    if name == "memory.json":
        record = {key: record[key] for key in ("subject", "step", "origin", "loss", "accounted")}
        record["accounted"] += accounted
    return files | {name: json.dumps(record)}


def downgrade_artifacts(hub):
    artifacts, hub.artifacts = hub.artifacts, []
    for artifact in artifacts:
        hub.add_artifact(artifact.run, artifact.name, as_released(files_of(artifact)))


def assert_remembers(runs, provider, step):
    """Check that the beat paid for nothing, and knows the patch and the cost of the one before."""
    assert (step.outputs["dispatched"], len(provider.requests), alerts(runs)) == ("0", 1, [])
    assert report(runs)["daily_spent_usd"] == provider.bill
    assert "patches/a869419978d675c7.patch" in runs.last.uploads.files(STATE)


@pytest.mark.parametrize(
    ("repository", "name"),
    [("acme/api", "own-name"), ("example-org/widget", member_name("servo-triage", "example-org/widget"))],
)
def test_a_run_without_state_for_a_repository_is_a_loss_only_if_it_has_a_claim(hub, repository, name):
    owner = StateOwner(repository, ".", hosts_workflow=repository == hub.repository)

    def has_state_and_loss():
        found = search(hub, owner, name)
        return bool(found.states), bool(found.loss)

    add_beat(hub)
    assert has_state_and_loss() == (False, False)
    add_state(hub, add_beat(hub), StateManifest(owner, step="beat"), name)
    add_beat(hub)
    assert has_state_and_loss() == (True, False)
    hub.add_artifact(add_beat(hub), claim_name(name), {"claim.json": "{}"})
    assert has_state_and_loss() == (True, True)


def test_a_renamed_repository_keeps_the_state_of_an_earlier_release(runs, hub, provider):
    runs.beat()
    downgrade_artifacts(hub)
    hub.rename("new-org/gadget")

    assert_remembers(runs, provider, runs.beat())


def test_a_renamed_repository_keeps_its_state(hub):
    saved = add_state(hub, add_beat(hub))
    hub.rename("new-org/gadget")

    assert found_ids(hub) == [saved.id]


@pytest.mark.parametrize("saved_under_former_name", [False, True])
def test_a_repository_input_with_the_former_name_means_the_same_state(hub, saved_under_former_name):
    former = StateOwner(hub.repository, ".", hosts_workflow=False)
    hub.rename("new-org/gadget")
    present = StateOwner(hub.repository, ".", hosts_workflow=True)
    subject, owner = (former, present) if saved_under_former_name else (present, former)

    index = ArtifactIndex(GitHub(hub.access()), Runner(repository=hub.repository), owner, Path())

    assert index.is_own(subject)
    assert not index.is_own(StateOwner("acme/api", ".", hosts_workflow=False))


def test_the_state_of_another_repository_is_not_taken_for_a_renamed_one(hub):
    add_state(hub, add_beat(hub))

    assert found_ids(hub, StateOwner("acme/api", ".", hosts_workflow=False)) == []


@pytest.mark.parametrize("ci_has_run", [False, True])
def test_a_renamed_default_branch_keeps_its_state_and_its_red_finding(runs, hub, provider, ci_has_run):
    runs.beat()
    hub.rename_default_branch("trunk")
    runs.origin.git("branch", "--move", "trunk")
    if ci_has_run:
        hub.add_run("CI", "failure", sha=runs.origin.head)

    assert_remembers(runs, provider, runs.beat())


@pytest.mark.parametrize("events", [["schedule"], ["workflow_dispatch"], ["schedule", "push"]], ids=str)
def test_a_run_on_the_default_branch_of_its_time_stays_trusted(hub, events):
    *_, last = [add_beat(hub, event=event) for event in events]
    saved = add_state(hub, last)
    hub.rename_default_branch("trunk")

    assert found_ids(hub) == [saved.id]


def test_a_former_default_branch_is_not_trusted_after_the_rename(hub):
    add_beat(hub)
    hub.rename_default_branch("trunk")
    saved = add_state(hub, add_beat(hub))
    add_state(hub, add_beat(hub, event="push", branch="main"))

    assert found_ids(hub) == [saved.id]


@pytest.mark.parametrize("is_in_checkout", [True, False])
def test_a_second_workflow_shares_the_state(hub, red, is_in_checkout):
    if is_in_checkout:
        sha = red.write({OTHER_PATH: RUNS_HEARTBEAT}).commit()
    else:
        sha = "1" * 40
        hub.files[sha, OTHER_PATH] = RUNS_HEARTBEAT
    saved = add_state(hub, add_beat(hub, "Other", sha=sha))

    assert found_ids(hub, workspace=red.path) == [saved.id]


@pytest.mark.parametrize(
    ("text", "run"),
    [
        (workflow_with("uses: actions/upload-artifact@v7"), {}),
        (workflow_with("run: |\n          uses: servo/heartbeat@v1"), {}),
        (RUNS_HEARTBEAT, {"event": "pull_request_target"}),
        (RUNS_HEARTBEAT, {"event": "push", "branch": "topic"}),
        (RUNS_HEARTBEAT, {"event": "push", "fork": True}),
    ],
)
def test_another_workflow_is_trusted_only_if_it_ran_heartbeat_at_that_commit(hub, red, text, run):
    then = red.write({OTHER_PATH: text}).commit()
    trusted = add_state(hub, add_beat(hub, "Other", sha=red.write({OTHER_PATH: RUNS_HEARTBEAT}).commit()))
    add_state(hub, add_beat(hub, "Other", sha=then, **run))

    assert found_ids(hub, workspace=red.path) == [trusted.id]


@pytest.mark.parametrize("has_lineage", [True, False])
def test_a_workflow_that_is_renamed_after_400_beats_goes_on_in_few_requests(runs, hub, provider, has_lineage):
    runs.origin.write({OTHER_PATH: RUNS_HEARTBEAT}).commit()
    runs.beat(workflow="Other")
    files, accounted = files_of(hub.artifacts[-1]), []
    for number in range(400):
        run = hub.add_run("Other", "success", event="schedule", sha=f"{number + 1:040x}")
        hub.files[run.sha, OTHER_PATH] = RUNS_HEARTBEAT
        accounted += [f"run-{run.id}-1"] * has_lineage
        hub.add_artifact(run, STATE, as_released(files, accounted))
    del hub.workflows["Other"]
    hub.validates_replies = False

    for _ in range(2):
        hub.requests.clear()
        assert_remembers(runs, provider, runs.beat())
        assert len(hub.requests) <= IDLE_REQUESTS


def test_400_artifacts_of_a_workflow_that_is_not_trusted_are_looked_at_once_and_not_all(runs, hub):
    for number in range(400):
        hub.add_artifact(hub.add_run("Other", "success", sha=f"{number + 1:040x}"), STATE, {"a": "b"})
    hub.validates_replies = False

    assert (runs.beat().outputs["passed"], len(hub.requests) < 70) == ("1", True)
    hub.requests.clear()
    assert (runs.beat().outputs["dispatched"], len(hub.requests) <= IDLE_REQUESTS) == ("0", True)


def test_a_workflow_that_does_not_recognise_this_one_cannot_hide_its_state(runs, provider):
    runs.origin.write({OTHER_PATH: RUNS_HEARTBEAT}).commit()  # This workflow's own file is not there.
    runs.beat()
    runs.beat({"mode": "discover"}, workflow="Other")
    assert runs.last.project.finding("ci")["status"] == "open"

    assert_remembers(runs, provider, runs.beat())


def test_released_states_of_two_workflows_are_merged_once(runs, hub, provider):
    runs.origin.write({OTHER_PATH: RUNS_HEARTBEAT}).commit()
    hub.add_issue("A bug", number=7)
    runs.beat(workflow="Other")
    hidden, hub.artifacts = hub.artifacts, []
    runs.beat({"mode": "discover", "skip": "36843"})
    hub.artifacts = hidden + hub.artifacts
    downgrade_artifacts(hub)

    first = runs.beat()
    second = runs.beat()

    assert_remembers(runs, provider, second)
    assert runs.last.project.finding("issue")["status"] == "skipped"
    assert ["Merged with" in step.summary for step in (first, second)] == [True, False]


def test_a_rare_target_finds_its_state_without_reading_those_of_a_frequent_one(runs, hub):
    runs.origin.write({"docs/oracle.sh": ""}).commit()
    runs.beat({"mode": "discover", "target": "docs", "skip": "a8694"})
    runs.beat()
    runs.beat({"mode": "discover"})
    rare, _claim, _earlier, newest = hub.artifacts
    hub.requests.clear()

    runs.beat({"mode": "discover", "target": "docs"})

    downloads = [
        int(request.path.split("/")[-2]) for request in hub.requests if request.path.endswith("/zip")
    ]
    assert downloads == [newest.id, rare.id]
    assert "skipped" in (runs.last.project.path / "docs/.servo/triage/inbox.jsonl").read_text()


def test_a_weekly_target_is_restored_from_behind_a_week_of_hourly_states(hub):
    weekly = add_state(hub, add_beat(hub), StateManifest(own(hub, "docs"), step="beat"))
    hourly = StateManifest(own(hub), step="beat")
    for _ in range(7 * 24):
        hourly.add_own_artifacts([add_state(hub, add_beat(hub), hourly).id])
    hub.validates_replies = False

    found = search(hub, own(hub, "docs"))

    assert ([state.artifact.id for state in found.states], found.loss) == ([weekly.id], None)
    assert len(hub.requests) <= 15


def test_a_renamed_target_keeps_its_state_and_a_new_one_beside_it_starts_empty(runs):
    runs.origin.write({"a/oracle.sh": "", "b/oracle.sh": ""}).commit()
    runs.beat({"mode": "discover", "target": "a", "skip": "a8694"})
    runs.origin.git("mv", "a", "moved")
    runs.origin.commit()

    def is_skipped_in(target):
        runs.beat({"mode": "discover", "target": target})
        return "skipped" in (runs.last.project.path / target / ".servo/triage/inbox.jsonl").read_text()

    assert is_skipped_in("moved")
    runs.origin.write({"a/oracle.sh": ""}).commit()
    assert not is_skipped_in("b")


def test_a_renamed_target_keeps_the_state_that_a_second_workflow_saved_last(hub, tmp_path):
    hub.files["1" * 40, OTHER_PATH] = RUNS_HEARTBEAT
    manifest = StateManifest(own(hub, "a"), step="beat")
    manifest.add_own_artifacts([add_state(hub, add_beat(hub), manifest).id])
    manifest.add_workflows(hub.workflows[WORKFLOW].id)
    newest = add_state(hub, add_beat(hub, "Other", sha="1" * 40), manifest)

    assert found_ids(hub, own(hub, "moved"), tmp_path) == [newest.id]


def test_a_target_that_is_renamed_back_continues_from_its_newest_state(runs):
    runs.origin.write({"a/oracle.sh": ""}).commit()
    runs.beat({"mode": "discover", "target": "a"})
    for old, new, inputs in (("a", "b", {"skip": "a8694"}), ("b", "a", {})):
        runs.origin.git("mv", old, new)
        runs.origin.commit()
        runs.beat({"mode": "discover", "target": new} | inputs)

    assert "skipped" in (runs.last.project.path / "a/.servo/triage/inbox.jsonl").read_text()


@pytest.mark.parametrize("is_another_project_there", [False, True])
def test_an_open_claim_of_a_targets_former_path_still_counts(hub, tmp_path, is_another_project_there):
    manifest = StateManifest(own(hub, "moved"), step="beat", former_targets=["a"])
    add_state(hub, add_beat(hub), manifest)
    claim = Claim("claim-1", own(hub, "a"), "run-1-1", Decimal(2))
    hub.add_artifact(
        hub.add_run(WORKFLOW, "failure", event="schedule"), CLAIM, {"claim.json": to_json(claim)}
    )
    if is_another_project_there:
        write_atomically(tmp_path / "a/oracle.sh", b"")
    index = new_index(hub, own(hub, "moved"), tmp_path)

    find_states(index, STATE)

    unsaved = [spend.usd for spend in find_claims(index, STATE, manifest).unsaved]
    assert unsaved == ([] if is_another_project_there else [2])


def test_the_claim_of_another_target_does_not_make_a_loss_block_this_ones_spending(hub):
    other = StateManifest(own(hub, "docs"), step="beat")
    add_state(hub, add_beat(hub))
    run = add_beat(hub)
    hub.add_artifact(run, STATE, {"memory.json": "damaged"})
    other.add_own_artifacts([hub.add_artifact(run, CLAIM, {"claim.json": "{}"}).id])
    add_state(hub, add_beat(hub), other)

    assert search(hub).loss.until <= now()


def test_an_idle_beat_whose_upload_fails_blocks_nothing(runs, hub):
    add_state(hub, add_beat(hub))
    with runs.job() as job:
        job.uploads.faults["CreateArtifact"] = [(403, {"msg": "insufficient usage"})]
        job.step({"mode": "discover"})
    assert (job.run.conclusion, uploaded(runs)) == ("success", [])

    assert (runs.beat().outputs["passed"], alerts(runs), uploaded(runs)) == ("1", [], [CLAIM, STATE])


@pytest.mark.parametrize("has_claimed", [False, True])
def test_a_damaged_state_is_a_loss_that_blocks_spending_only_if_its_run_claimed(hub, has_claimed):
    add_state(hub, add_beat(hub))
    run = add_beat(hub)
    if has_claimed:
        hub.add_artifact(run, CLAIM, {"claim.json": "{}"})
    add_state(hub, run).archive = b"damaged"

    assert (search(hub).loss.until > now()) is has_claimed


@pytest.mark.parametrize(
    ("damage", "cause"), [({"expired": True}, "has expired"), ({"archive": b"PK"}, "is damaged")], ids=str
)
def test_an_only_state_that_cannot_be_read_is_a_loss_that_blocks_spending(hub, damage, cause):
    vars(add_state(hub, add_beat(hub))).update(damage)

    loss = search(hub).loss

    assert (cause in loss.cause, loss.until > now()) == (True, True)


def test_losing_only_the_newest_state_is_a_loss_too_if_its_run_claimed(hub):
    add_state(hub, add_beat(hub))
    hub.add_artifact(add_beat(hub), CLAIM, {"claim.json": "{}"})

    assert search(hub).loss.until > now()


def test_the_newest_state_comes_first_in_any_listing_order_even_if_its_run_failed(hub):
    add_state(hub, add_beat(hub))
    newest = add_state(hub, hub.add_run(WORKFLOW, "failure", event="schedule"))
    hub.oldest_first, hub.page_size = True, 1

    assert found_ids(hub)[0] == newest.id
