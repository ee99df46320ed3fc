"""How long heartbeat itself takes. `make bench` runs it; docs/performance.md has the figures.

python -m benchmarks.speed [NAME...]
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.standins.github.server import GitHubStandIn
from tests.support.findings import servo_record
from tests.support.image import PROJECT, build_image, podman
from tests.support.project import CALCULATOR, Project
from tests.support.runs import Runs
from tests.support.step import variables_for

REPEATS = 7


def timed(project, *arguments, **options):
    """Seconds on the wall, and the peak memory in MiB."""
    started = time.perf_counter()
    with project.start(*arguments, **options) as process:
        while process.stdout.read(2**16):  # Kept, it would count as the next child's memory.
            pass
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, process.stderr.read()
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def report(work, samples):
    seconds, memory = zip(*samples, strict=True)
    print(f"{work}: {statistics.median(seconds):.3f} s, {max(memory):.0f} MiB")


def with_records(folder, count):
    project = Project(folder / f"records-{count}", CALCULATOR)
    project.triage.mkdir()
    with (project.triage / "inbox.jsonl").open("w") as inbox:
        for number in range(count):
            status = ("open", "open", "tried", "skipped")[number % 4]
            record = servo_record(f"{number:016x}", title=f"Totals are wrong, case {number}", status=status)
            print(json.dumps(record), file=inbox)
    return project


def status(folder):
    for count in (100, 10_000, 100_000):
        project = with_records(folder, count)
        report(
            f"status --json, {count:,} records", [timed(project, "status", "--json") for _ in range(REPEATS)]
        )


def discover(folder):
    for count in (10_000, 100_000):
        project = with_records(folder / "discover", count)
        report(f"discover, {count:,} records", [timed(project, "discover", "--json") for _ in range(REPEATS)])


def idle(folder):
    """The whole action: restore, discover, dispatch with nothing to do, and upload."""
    with GitHubStandIn() as hub:
        origin = Project(folder / "origin", CALCULATOR)
        for number in range(100):
            hub.add_run(f"Workflow {number % 10}", "success", sha=origin.head)
        for number in range(5000):
            hub.add_issue(f"Totals are wrong, case {number}", "Steps. " * 40, author="stranger")
        runs = Runs(origin, hub, {"ANTHROPIC_API_KEY": "made-up-and-never-used"})
        hub.validates_replies = False  # The stand-in's own work is not what is measured.
        hub.delay, samples, requests = 0.1, [], []
        for _ in range(REPEATS + 1):
            with runs.job() as job:
                hub.requests.clear()
                env = variables_for(job.project) | job.variables
                samples.append(timed(job.project, program="heartbeat-action", env=env))
                requests.append(len(hub.requests))
                saved = json.loads((job.project.triage / "report.json").read_text())
                assert (saved["attempts"], saved["base_oracle"], saved["sources"]["issue"]) == (
                    [],
                    None,
                    "ok",
                )
        again, discoveries = [], []
        for _ in range(REPEATS):
            hub.requests.clear()
            discoveries.append(timed(job.project, "discover", "--json", env=hub.environment()))
            again.append(len(hub.requests))
    report(f"the first beat ({requests[0]} requests)", samples[:1])
    report(f"an idle beat (at most {max(requests[1:])} requests)", samples[1:])
    report(f"a second discover (at most {max(again)} requests)", discoveries)


def issues(folder):
    """The requests that a first read takes, beat by beat, and then those of an idle one."""
    for count in (5_000, 50_000):
        with GitHubStandIn() as hub:
            hub.validates_replies = False
            for number in range(1, count + 1):
                hub.add_issue(f"Totals are wrong, case {number}", "Steps. " * 40, number=number)
            project, requests, healths = Project(folder / f"issues-{count}", CALCULATOR), [], []
            while healths[-2:] != ["ok", "ok"]:
                hub.requests.clear()
                sample = timed(project, "discover", "--json", env=hub.environment())
                healths.append(json.loads((project.triage / "report.json").read_text())["sources"]["issue"])
                requests.append(len(hub.requests))
            with (project.triage / "inbox.jsonl").open() as inbox:
                assert sum('"source":"issue"' in line for line in inbox) == count
        report(f"{count:,} issues, read in {requests[:-1]} requests; then idle in {requests[-1]}", [sample])


def candidate(folder):
    """The difference between beats of one and of eleven candidates, each of which is proven."""
    files = {
        "oracle.sh": "#!/bin/sh\nfor test in tests/*.sh; do . $test || exit 1; done\n",
        "tests/none.sh": ":\n",
    }
    agent = "echo 'test -e fixed' > tests/test_fix.sh; touch fixed"
    seconds = {1: [], 11: []}
    with GitHubStandIn() as hub:
        for number in range(11):
            hub.add_issue(f"Case {number}")
        for repeat in range(REPEATS):
            for count, samples in seconds.items():
                project = Project(folder / f"candidates-{count}-{repeat}", CALCULATOR | files).with_agent(
                    agent
                )
                samples.append(
                    timed(project, "run", "--json", f"--max-candidates={count}", env=hub.environment())[0]
                )
                assert sum(finding["status"] == "passed" for finding in project.findings()) == count
    one, eleven = map(statistics.median, seconds.values())
    print(f"each candidate: {(eleven - one) / 10:.3f} s (a whole beat with one: {one:.3f} s)")


def image(folder):
    """Its size, and which of its layers are new after a change of the source."""
    context, changed = folder / "changed", "localhost/heartbeat-changed"
    shutil.copytree(PROJECT, context, ignore=shutil.ignore_patterns(".*"))
    shutil.copy(PROJECT / ".dockerignore", context)
    (context / "src/servo_heartbeat/changed.py").touch()
    tag = build_image().tag
    podman("build", "--layers", "--pull-never", f"--tag={changed}", context).check_returncode()
    before, after = json.loads(podman("image", "inspect", tag, changed).stdout)
    podman("image", "rm", changed)
    layers = after["RootFS"]["Layers"]
    new = [number for number, layer in enumerate(layers, 1) if layer not in before["RootFS"]["Layers"]]
    print(f"the image: {before['Size'] / 1e6:.0f} MB; a source change rebuilds layer {new} of {len(layers)}")


if __name__ == "__main__":
    every = {each.__name__: each for each in (status, discover, idle, issues, candidate, image)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or every:
            every[name](Path(scratch))
