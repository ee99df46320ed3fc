"""Whatever stops a beat, the next opens the state, and neither a finding nor a cent is lost."""

import json
import random
import shutil
import signal
import subprocess
import sys
from decimal import Decimal

import pytest

from servo_heartbeat.budget.ledger import Ledger
from servo_heartbeat.inbox.folder import TriageFolder
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.system.clock import now
from servo_heartbeat.system.secrets import Secrets
from tests.standins.provider import ProviderStandIn, say
from tests.support import killer
from tests.support.findings import servo_record
from tests.support.programs import require
from tests.support.project import BIN, MANIFEST, Project
from tests.support.survivors import daemon, eventually, new_mark, running

pytestmark = pytest.mark.integration


SEED, POINTS = 20, 200
MARK = new_mark()
BODY = json.dumps(
    {"model": "claude-sonnet-5-5", "max_tokens": 4096, "messages": [{"role": "user", "content": "Hi"}]}
)
AGENT = f"""#!/usr/bin/env bash
exec 3<>/dev/tcp/127.0.0.1/${{ANTHROPIC_BASE_URL##*:}}
printf 'POST /v1/messages HTTP/1.0\\r\\nx-api-key: %s\\r\\nContent-Length: {len(BODY)}\\r\\n\\r\\n%s' \\
  "$ANTHROPIC_API_KEY" '{BODY}' >&3
read -r <&3
: > fixed
{daemon(MARK)}
"""
FILES = {
    "agent.sh": AGENT,
    "oracle.sh": "#!/bin/sh\ntest -e fixed\n",
    ".servo/install.json": MANIFEST,
}
# Without a python3 on the PATH no virtual environment is made, which halves a beat.
TOOLS = ("git", "sh", "bash", "env", "cp", "rm", "chmod", "mkdir", "sleep", "setsid")


@pytest.fixture
def provider():
    with ProviderStandIn(lambda _: say("Fixed.", output_tokens=1000)) as provider:
        yield provider


@pytest.fixture
def project(tmp_path):
    prices = {"claude-sonnet-5-5": {"input": 2, "output": 10}}
    project = Project(tmp_path / "project", FILES).with_agent(["./agent.sh"], sandbox="none", prices=prices)
    records = (servo_record(f"{number:016x}", status="skipped") for number in range(200))
    return project.write({".servo/triage/inbox.jsonl": "".join(json.dumps(each) + "\n" for each in records)})


@pytest.fixture
def variables(project, provider, tmp_path):
    for name in ("tools", "temp"):
        (tmp_path / name).mkdir()
    for tool in TOOLS:
        (tmp_path / "tools" / tool).symlink_to(shutil.which(tool, path="/usr/bin:/bin"))
    places = {"PATH": str(tmp_path / "tools"), "TMPDIR": str(tmp_path / "temp")}
    return project.environment(provider.environment() | places)


def assert_nothing_lost(folder, billed):
    triage = TriageFolder(folder, Secrets())
    inbox = Inbox(triage)
    assert inbox.damage is None
    assert sum(finding.status == "skipped" for finding in inbox.findings.values()) == 200
    assert Ledger(triage.ledger).spent_since(now().replace(year=2000)) >= billed
    for finding in inbox.findings.values():
        assert finding.status != "passed" or b"fixed" in (folder / finding.outcome.patch).read_bytes()
    return inbox


def test_a_beat_killed_at_any_of_two_hundred_points_leaves_a_state_that_the_next_can_use(
    project, provider, variables, tmp_path
):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, killer.__file__], env=variables, text=True, **pipes) as beats:

        def beat(point, folder, *arguments):
            print(point, folder, *arguments, "--json", file=beats.stdin, flush=True)
            return tuple(map(int, beats.stdout.readline().split()))

        def copy(name):
            return shutil.copytree(project.path, tmp_path / f"copy-{name}", symlinks=True)

        _, every_point = beat(0, copy("whole"), "run")
        for number, point in enumerate(random.Random(SEED).sample(range(1, every_point - 5), POINTS)):
            folder, billed_before = copy(point), provider.bill

            assert beat(point, folder, "run")[0] == -signal.SIGKILL, point
            is_dry_run = number % 10 > 0  # A complete beat takes five times as long.
            assert beat(0, folder, "run", *(["--dry-run"] if is_dry_run else []))[0] == 0, point

            inbox = assert_nothing_lost(folder, provider.bill - billed_before)
            assert is_dry_run or any(finding.status == "passed" for finding in inbox.findings.values()), point
        beats.stdin.close()

    assert eventually(lambda: not running(MARK) and not running(variables["TMPDIR"]))


@pytest.mark.parametrize("full", [".servo/triage", "../temp"], ids=["state", "temp"])
def test_a_disk_that_fills_up_is_exit_0_or_2_and_loses_nothing(project, provider, variables, tmp_path, full):
    """The folder is a real file system, with a little more space each time."""
    used = (project.triage / "inbox.jsonl").stat().st_size // 1024 + 4 if full != "../temp" else 0
    script = (
        'cp -a "$1" ../before && mount -t tmpfs -o "size=$2k" tmpfs "$1" &&\n'
        'cp -a ../before/. "$1" || exit 99\n'
        'PATH=$4 "$3" run --json; code=$?; cp -a "$1" ../after; exit $code'
    )
    reasons = set()
    for space in (4, 64, 96, 128, 160, 256, 4096):
        folder, billed_before = tmp_path / f"space-{space}/project", provider.bill
        shutil.copytree(project.path, folder)
        (folder.parent / "temp").mkdir()
        command = [require("unshare"), "-rm", "sh", "-c", script, "sh", full, str(used + space)]
        env = variables | {"PATH": "/usr/bin:/bin", "TMPDIR": str(folder.parent / "temp")}

        done = subprocess.run(
            [*command, BIN / "heartbeat", variables["PATH"]], cwd=folder, env=env, capture_output=True
        )

        assert done.returncode in (0, 2), done.stderr
        reasons.add(json.loads(done.stdout)["reason"])
        shutil.copytree(folder.parent / "after", folder / full, dirs_exist_ok=True)
        inbox = assert_nothing_lost(folder, provider.bill - billed_before)
        assert not [
            finding for finding in inbox.findings.values() if finding.status in ("tried", "quarantined")
        ]

    assert reasons == {"triage_dir_unwritable", None}
    assert provider.bill > Decimal(0)
