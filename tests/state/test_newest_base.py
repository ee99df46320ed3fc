"""A beat on an older commit than its state describes, as in a re-run of an older workflow run."""

import shutil

import pytest

from tests.standins.github.server import GitHubStandIn
from tests.support.project import BROKEN, CALCULATOR, FIX, FIXED, Project

pytestmark = pytest.mark.integration

RERUN = {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ATTEMPT": "2"}


@pytest.fixture(scope="module")
def after_a_beat(tmp_path_factory):
    """The branch `old` is green. `main` is red, and the state has a proven patch for it."""
    project = Project(tmp_path_factory.mktemp("beat") / "project", CALCULATOR | {"calc.py": FIXED})
    project.with_agent(FIX).commit()
    project.git("branch", "old")
    project.write({"calc.py": BROKEN}).commit()
    with GitHubStandIn() as hub:
        assert project.run("run", env=hub.environment()).attempt["status"] == "passed"
    return project.path


@pytest.fixture
def project(after_a_beat, tmp_path):
    return Project(shutil.copytree(after_a_beat, tmp_path / "project", symlinks=True))


@pytest.fixture
def remote(project, hub):
    return hub.host(project)


def fresh_runner(project, branch, *options):
    """Return a clone with the project's state, and with only this branch's history, as `main`."""
    path = project.path.parent / "runner"
    project.git("clone", "--quiet", "--no-local", "--single-branch", "-b", branch, *options, ".", path)
    clone = Project(path)
    clone.git("branch", "-M", "main")
    clone.git("remote", "remove", "origin")
    shutil.copytree(project.triage, clone.triage)
    return clone


def state_of(project):
    files = (file for file in project.triage.rglob("*") if file.is_file() and file.stem != "report")
    return {file.name: file.read_bytes() for file in files}


@pytest.mark.parametrize(
    ("options", "variables", "has_moved_on"),
    [(["--depth=1"], RERUN, True), (["--depth=1"], {}, False), ([], {}, True)],
)
def test_an_older_run_changes_and_publishes_nothing(project, hub, remote, options, variables, has_moved_on):
    project.run("publish", env=hub.environment())
    if has_moved_on:
        project.commit()
        remote.receive()
    clone, writes = fresh_runner(project, "old", *options), len(hub.writes)

    done = clone.run("run", env=hub.environment() | variables)
    published = clone.run("publish", env=hub.environment())

    assert (done.code, list(done.notices), state_of(clone)) == (0, ["base_behind"], state_of(project))
    assert (list(published.notices), len(hub.writes)) == (["nothing_to_publish"], writes)
    assert "This beat changed nothing" in (clone.triage / "report.md").read_text()


def test_the_report_of_an_earlier_release_gives_the_base_and_it_is_kept(project, hub, remote):
    clone = fresh_runner(project, "old")
    (clone.triage / "base.json").unlink()

    beats = [clone.run("run", env=hub.environment() | RERUN) for _ in range(2)]

    assert [list(done.notices) for done in beats] == [["base_behind"]] * 2


@pytest.mark.parametrize("is_forced_back", [False, True])
def test_a_beat_on_the_tip_goes_on_although_its_clone_lacks_the_states_base(
    project, hub, remote, is_forced_back
):
    project.write({"calc.py": FIXED}).commit()
    branch = "old" if is_forced_back else "main"
    remote.receive(f"+{branch}:main")
    clone = fresh_runner(project, branch, "--depth=1")

    done = clone.run("run", env=hub.environment() | RERUN)

    assert ("base_behind" in done.notices, clone.finding("oracle")["status"]) == (False, "resolved")


def test_a_branch_that_was_reset_on_this_machine_is_not_behind(green):
    green.commit()
    green.run("run")
    green.git("reset", "--quiet", "--hard", "HEAD~")

    assert green.run("run").json["base_commit"] == green.head
