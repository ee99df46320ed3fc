from math import ceil, log2

import pytest

from servo_heartbeat.diagnosis.experiments import bisect
from servo_heartbeat.diagnosis.runs import RunResult, RunState
from servo_heartbeat.system.git import Git
from tests.support.project import Project

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("bisect") / "project")
    return Git(project.path), [project.commit(f"Commit {number}") for number in range(12)]


def search(history, culprit, skipped=()):
    git, commits = history

    def test(commit):
        position = commits.index(commit)
        if position in skipped:
            return RunResult(RunState.UNCLEAR)
        return RunResult(RunState.FAILS if position >= culprit else RunState.PASSES)

    found = bisect(git, commits[0], commits[-1], test)
    return sorted(map(commits.index, found.suspects)), found.runs


def test_every_culprit_is_found_by_halving(history):
    for culprit in range(1, 12):
        suspects, runs = search(history, culprit)
        assert (suspects, runs <= ceil(log2(11))) == ([culprit], True)


def test_skipped_commits_stay_suspects_only_if_they_come_just_before_the_failure(history):
    assert search(history, 7, skipped={5})[0] == [7]
    assert search(history, 7, skipped={5, 6})[0] == [5, 6, 7]
