"""What `heartbeat init` achieves, unaided, on real projects. docs/testing.md has the figures.

python -m benchmarks.repositories [--fix] [--keep FOLDER] CHECKOUT...

Each checkout is copied, and its own code runs in the sandbox. With --fix, the copy goes back to the parent of
a recent bug fix that adds a test. After `init`, a command agent applies that fix for an issue, and a beat has
to prove it.
"""

import json
import os
import re
import subprocess
import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

import yaml

from tests.standins.github.server import GitHubStandIn
from tests.support.project import BIN

# A step that is left out for one of these reasons cannot run offline, or is not a check of the code.
NOT_OFFLINE = re.compile(r"GitHub|secret|cannot be reached|another repository|Docker|CodeQL")
NOT_A_CHECK = re.compile(r"publishes|rewrites files|^it changes files|lets it fail|whose result varies")
MACHINE_LACKS = re.compile(r"machine lacks|another version|services")
FIX_SUBJECT = re.compile(r"\b(fix|bug|regression|crash|raise)", re.IGNORECASE)
OTHER_SUBJECT = re.compile(
    r"\b(typos?|docs?|ci|tests?|lint|typ(es?|ing)|revert|bump|deps|windows)\b", re.IGNORECASE
)
TEST_FILE = re.compile(r"(^|[/_.])(tests?|spec)([/_.]|$)")
SOURCE_FILE = re.compile(r".*\.(py|c|h|[cm]?[jt]sx?|go|rs|java)")
DOCUMENT = re.compile(r".*\.(md|rst)")
COMMITS_SEARCHED = 300


def git(folder, *arguments):
    identity = ("-c", "user.name=Maintainer", "-c", "user.email=maintainer@example.org")
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.decode(errors="replace")


def heartbeat(folder, *arguments, variables=()):
    """Run the command with this machine's toolchains and registries, and with none of its keys."""
    environment = {name: value for name, value in os.environ.items() if not re.search("_KEY$|TOKEN", name)}
    command = [BIN / "heartbeat", *arguments, "--json"]
    done = subprocess.run(command, cwd=folder, env=environment | dict(variables), capture_output=True)
    folder.with_name(f"{folder.name}.{arguments[0]}.log").write_bytes(done.stdout + done.stderr)
    return json.loads(done.stdout)


def kind_of(step):
    if step["covered"]:
        return "covered"
    kinds = {"not a check": NOT_A_CHECK, "not offline": NOT_OFFLINE, "machine lacks": MACHINE_LACKS}
    return next((kind for kind, reasons in kinds.items() if reasons.search(step["reason"])), "missed")


def measure_init(folder, totals):
    result = heartbeat(folder, "init", "--force")
    kinds = Counter(map(kind_of, result["ci_steps"]))
    totals.update(kinds, green=result["oracle"] == "pass" and result["tests"] > 0)
    red = [name for name, status in result["checks"].items() if status != "pass"]
    return f"{result['oracle']}, {result['tests']} tests, steps {dict(kinds)}" + (
        f", red: {red}" if red else ""
    )


def newest_fix(folder):
    """Return the newest bug fix that only adds to the tests, and otherwise changes only source and docs."""
    for line in git(folder, "log", "--no-merges", f"-{COMMITS_SEARCHED}", "--format=%H %s").splitlines():
        commit, _, subject = line.partition(" ")
        if FIX_SUBJECT.search(subject) and not OTHER_SUBJECT.search(subject):
            rows = git(folder, "show", "--numstat", "--no-renames", "--format=", commit).splitlines()
            removed = {path: count for _, count, path in (row.split("\t") for row in rows)}
            tests = [path for path in removed if TEST_FILE.search(path)]
            others = [path for path in removed if path not in tests and not DOCUMENT.fullmatch(path)]
            only_adds = tests and all(removed[path] == "0" for path in tests)
            is_fix = others and all(map(SOURCE_FILE.fullmatch, others))
            if only_adds and is_fix:
                return commit, subject
    return None


def measure_fix(folder, totals):
    if not (found := newest_fix(folder)):
        return "no fitting commit"
    commit, subject = found
    patch = folder.with_name(f"{folder.name}.patch") / "fix.diff"
    patch.parent.mkdir()
    patch.write_text(git(folder, "show", "--format=", "--binary", commit))
    git(folder, "reset", "--quiet", "--hard", f"{commit}^")
    git(folder, "remote", "remove", "origin")
    oracle = heartbeat(folder, "init", "--force")["oracle"]
    config_file = folder / ".servo/heartbeat.yml"
    config = yaml.safe_load(config_file.read_text()) or {}
    config.pop("watchers", None)
    config |= {"agent": {"command": ["git", "apply", str(patch)]}, "expose": [str(patch.parent)]}
    config_file.write_text(yaml.safe_dump(config))
    git(folder, "add", "--force", "oracle.sh", ".servo")
    git(folder, "commit", "--quiet", "--no-verify", "--message", "Add the oracle")
    with GitHubStandIn(default_branch=git(folder, "branch", "--show-current").strip()) as hub:
        hub.add_issue(subject)
        report = heartbeat(folder, "run", "--max-iterations", "1", variables=hub.environment())
    endings = [f"{attempt['source']} {attempt['status']}" for attempt in report["attempts"]]
    totals.update(fixes=1, proven="issue passed" in endings)
    return f"{commit[:7]} {subject[:50]!r}: oracle {oracle}, {endings or report.get('reason')}"


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("--fix", action="store_true", help="prove a bug fix from each history")
    parser.add_argument("--keep", type=Path, help="keep the copies and the logs in this folder")
    arguments = parser.parse_args()
    totals = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for checkout in arguments.checkouts:
            folder = (arguments.keep or Path(scratch)).resolve() / checkout.name
            folder.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run(["cp", "-aT", checkout, folder], check=True)
            started = time.monotonic()
            outcome = (measure_fix if arguments.fix else measure_init)(folder, totals)
            print(f"{checkout.name} ({time.monotonic() - started:.0f} s): {outcome}", flush=True)
    if arguments.fix:
        print(f"Proven: {totals['proven']:d} of {totals['fixes']}")
    else:
        print(f"Green with tests: {totals['green']:d} of {len(arguments.checkouts)}")
        print(
            f"Covered: {totals['covered']} of {totals['covered'] + totals['missed']} steps that can run here"
        )
        print({kind: totals[kind] for kind in ("machine lacks", "not offline", "not a check")})


if __name__ == "__main__":
    main()
