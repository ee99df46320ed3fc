"""A small temp folder is found before money is spent. If it fills up later, the paid patch is kept."""

import subprocess

import pytest

from tests.support.programs import require
from tests.support.project import BIN, MANIFEST, Done, Project

pytestmark = pytest.mark.integration

MIB = 2**20
FIX = "echo yes > fixed"
FILL = "cat /dev/zero > big"
MOUNT_AND_RUN = 'mount -t tmpfs -o "size=$1m" tmpfs "$TMPDIR" && shift && exec "$@"'


def project_with(tmp_path, oracle, agent, dependencies=0):
    files = {
        "oracle.sh": f"#!/bin/sh\n{oracle}\ntest -s fixed\n",
        ".gitignore": "big\nnode_modules\n",
        ".servo/install.json": MANIFEST,
        "node_modules/library": bytes(dependencies),
    }
    return Project(tmp_path / "project", files).with_agent(agent, sandbox="none")


def run_with_temp_folder(project, mebibytes, command="run"):
    """Run heartbeat with a real file system of this size as its temp folder."""
    temp = project.path.with_name("temp")
    temp.mkdir(exist_ok=True)
    mounted = [require("unshare"), "-rm", "sh", "-c", MOUNT_AND_RUN, "sh", str(mebibytes)]
    done = subprocess.run(
        [*mounted, BIN / "heartbeat", command, "--json"],
        cwd=project.path,
        env=project.environment({"TMPDIR": str(temp)}),
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    return Done(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize(
    ("oracle", "dependencies", "size"),
    [("", 8 * MIB, 21), (f"head -c {8 * MIB} /dev/zero > big", 0, 14)],
    ids=["the copies", "the oracle's output"],
)
def test_no_agent_starts_unless_its_workspace_and_the_proofs_both_fit(tmp_path, oracle, dependencies, size):
    project = project_with(tmp_path, oracle, FIX, dependencies)

    beat = run_with_temp_folder(project, size).json

    assert (beat["reason"], beat["attempts"]) == ("triage_dir_unwritable", [])
    assert project.finding("oracle")["attempts"] == 0
    needed = int(beat["message"].partition("need about ")[2].split()[0])
    assert run_with_temp_folder(project, needed).attempt["status"] == "passed"


def test_doctor_says_that_the_temp_folder_is_too_small(tmp_path):
    doctor = run_with_temp_folder(project_with(tmp_path, "", FIX, 8 * MIB), 21, "doctor").json

    assert (doctor["reason"], "TMPDIR" in doctor["recovery"]) == ("triage_dir_unwritable", True)


@pytest.mark.parametrize(
    ("oracle", "agent"),
    [
        ("", f"{FIX}; {FILL}"),
        ("", f"{FIX}; {FILL}; true"),
        (f"if test -s fixed; then head -c {16 * MIB} /dev/zero > big || {{ rm big; exit 1; }}; fi", FIX),
    ],
    ids=["the agent fails", "the agent succeeds", "the proof cleans up"],
)
def test_a_patch_is_kept_when_the_disk_fills_and_is_later_proven_with_no_agent(tmp_path, oracle, agent):
    project = project_with(tmp_path, oracle, f"echo I added a file.; {agent}")

    full = run_with_temp_folder(project, 8)

    assert (full.json["reason"], full.attempt["status"]) == ("triage_dir_unwritable", "open")
    assert "+yes" in (project.path / full.attempt["patch"]).read_text()
    later = project.with_agent("false", sandbox="none").run("run").attempt
    assert (later["status"], later.get("account")) == ("passed", full.attempt.get("account"))
