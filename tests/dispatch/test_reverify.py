"""Proving saved patches again on a new base: flakes, and the order beside new work."""

import pytest

from servo_heartbeat.config.settings import Command
from servo_heartbeat.findings import SourceKind, Status
from servo_heartbeat.sources.issues import IssueSource
from servo_heartbeat.system.signals import DeadlineReached
from tests.support.project import FIX
from tests.support.publishing import HostedRepo

pytestmark = pytest.mark.integration

REQUEST = "Add a module with a constant."
# For any issue: a module that is named after it, with a test.
ADD_MODULE = """name=m$HEARTBEAT_FINDING_ID; echo 'VALUE = 1' > $name.py
printf 'import unittest\\n\\n\\nclass T(unittest.TestCase):\\n    def test_it(self):\\n' > test_$name.py
printf '        import %s\\n\\n        self.assertEqual(%s.VALUE, 1)\\n' $name $name >> test_$name.py"""


def test_a_saved_patch_is_proven_again_on_a_new_base_until_it_no_longer_applies(red):
    attempt = red.with_agent(FIX).run("run").attempt
    moved = red.configure(agent={"kind": "none"}).write({"other.py": ""}).commit()

    done = red.run("run")

    assert (done.json["attempts"], red.finding("oracle")["status"]) == ([], "passed")
    assert red.run("show", attempt["finding_id"]).json["attempt"]["base_commit"] == moved
    assert red.git("rev-parse", f"{attempt['branch']}~") == moved

    red.write({"calc.py": "def add(x, y):\n    return x * y\n"}).commit()
    assert "It no longer applies" in red.run("run").notices["patch_stale"]
    assert (red.finding("oracle")["status"], (red.path / attempt["patch"]).exists()) == ("open", False)


def test_a_saved_patch_is_discarded_only_if_it_fails_twice(red):
    left = red.home / "flakes"
    oracle = (
        f"#!/bin/sh\npython3 -m unittest || exit 1\n! test -s {left} || {{ sed -i 1d {left}; exit 1; }}\n"
    )
    red.write({"oracle.sh": oracle}).with_agent(FIX, sandbox="none").commit()
    patch = red.path / red.run("run").attempt["patch"]
    red.configure(agent={"kind": "none"}, sandbox="none")

    def beat_with(flakes):
        red.commit()
        left.write_text("flake\n" * flakes)
        return "patch_stale" in red.run("run").notices, red.finding("oracle")["status"], patch.exists()

    assert beat_with(flakes=1) == (False, "passed", True)
    assert beat_with(flakes=2) == (True, "open", False)


@pytest.fixture
def repo(green, hub):
    """A repository with saved patches for the issues A, B and C."""
    repo = HostedRepo(green, hub)
    repo.configure(agent={"command": ADD_MODULE}, sandbox="none")
    for title in "ABC":
        hub.add_issue(title, REQUEST)
    green.commit()
    assert [attempt.status for attempt in repo.beat().attempts] == [Status.PASSED] * 3
    return repo


def beat_with_time_for(count, repo, monkeypatch):
    """Run a beat on a new base, whose deadline comes after `count` proofs. Return the titles of those."""
    titles, verify = [], IssueSource.verify

    def verify_until_the_deadline(source, candidate, *arguments):
        if len(titles) == count:
            raise DeadlineReached
        titles.append(candidate.lead.title)
        return verify(source, candidate, *arguments)

    repo.project.commit()
    with monkeypatch.context() as patched:
        patched.setattr(IssueSource, "verify", verify_until_the_deadline)
        repo.beat(Command.RUN)
    return titles


def test_saved_patches_take_turns_and_urgent_work_goes_first(repo, hub, monkeypatch):
    first, second, third = (beat_with_time_for(count, repo, monkeypatch) for count in (2, 1, 0))
    assert sorted(first + second) == ["A", "B", "C"]

    hub.add_issue("Plain", REQUEST)
    hub.add_issue("Critical", REQUEST, labels=["security"])

    # The patch that did not fit in the last beat has lost its turn.
    assert (third, beat_with_time_for(3, repo, monkeypatch)) == ([], ["Critical", first[1], "Plain"])
    assert {finding.status for finding in repo.findings(SourceKind.ISSUE)} == {Status.PASSED}


def test_a_finding_whose_patch_turns_out_stale_is_attempted_in_the_same_beat(green, hub):
    hub.add_issue("A", REQUEST)
    green.with_agent(f"{ADD_MODULE}; echo m$HEARTBEAT_FINDING_ID.py >> modules.txt").commit()
    green.with_agent(ADD_MODULE).run("run", env=hub.environment())
    must_be_listed = (
        'for file in m*.py; do test ! -e "$file" || grep -q "$file" modules.txt || exit 1; done\n'
    )
    green.git("checkout", "--", ".servo/heartbeat.yml")
    green.write(
        {"oracle.sh": f"#!/bin/sh\n{must_be_listed}python3 -m unittest\n", "modules.txt": ""}
    ).commit()

    done = green.run("run", env=hub.environment())

    assert ("patch_stale" in done.notices, done.attempt["status"]) == (True, "passed")
    assert done.json["planned"] == [done.attempt["finding_id"]]
