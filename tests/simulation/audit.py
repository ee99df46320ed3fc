"""The checks of the simulation. They use the provider's bill and GitHub's records, not heartbeat's report."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal

from tests.simulation.repository import BEAT_CEILING, DAILY_CEILING

MAX_WAIT = timedelta(days=4)
MAX_PAID_ATTEMPTS = 3
MAX_IDLE_REQUESTS, MAX_REQUESTS = 30, 100
# The state may grow with the findings that it knows, but not with the number of beats.
MAX_STATE_BYTES, MAX_BYTES_PER_TASK = 120_000, 5_000


@dataclass
class Knowledge:
    """What one copy of the state knows, by task."""

    finished: set[str] = field(default_factory=set)  # It needs no more money.
    skipped: set[str] = field(default_factory=set)
    patches: dict[str, bytes] = field(default_factory=dict)


@dataclass
class Figures:
    beats: int = 0
    bill: Decimal = Decimal(0)
    highest_daily_bill: Decimal = Decimal(0)
    highest_beat_bill: Decimal = Decimal(0)
    findings: int = 0
    proven_patches: int = 0
    patches_that_never_reached_another_run: int = 0  # The runner vanished, or a re-run hid the only copy.
    longest_wait_hours: int = 0
    most_idle_requests: int = 0
    most_requests: int = 0
    largest_state_bytes: int = 0


class Audit:
    def __init__(self, repository):
        self.failures = defaultdict(list)  # by check
        self.figures = Figures()
        self._repository, self._hub, self._clock = repository, repository.hub, repository.clock
        self._saved = {}  # by artifact id
        self._on_runners = {}  # by job
        self._proven = set()
        self._paid_attempts = defaultdict(list)  # by task: the ids of the artifacts that record them

    def on_github(self):
        """Return all that the states on GitHub know together."""
        known = Knowledge()
        for artifact in self._hub.artifacts:
            if not artifact.expired and (saved := self._saved.get(artifact.id)):
                known.finished |= saved.finished
                known.skipped |= saved.skipped
                known.patches |= saved.patches
        return known

    def model_was_asked(self, job, task):
        task.first_turn_at = task.first_turn_at or self._clock.now()
        copies = [self.on_github(), *(known for other, known in self._on_runners.items() if other is not job)]
        if task.name not in job.paid_for and any(task.name in known.finished for known in copies):
            self._fail("bought twice", f"{task.name} was finished, and run {job.run.id} paid for it again")
        if task.name in job.known_at_start.skipped:  # A beat cannot know of a skip that is saved later.
            self._fail("lost", f"run {job.run.id} paid for {task.name}, which was skipped")
        job.paid_for.add(task.name)

    def step_ended(self, job, files):
        self._on_runners[job] = known = self._read(files)
        self._proven |= known.patches.keys()

    def state_was_saved(self, job, artifact, files):
        self._saved[artifact.id] = known = self._read(files)
        tasks = self._repository.tasks
        for name in (
            job.known_at_start.patches.keys() & self.on_github().patches.keys()
        ) - known.patches.keys():
            if tasks[name].is_open:
                self._fail("lost", f"run {job.run.id} saved a state without the patch for {name}")
        for name in job.must_keep - known.finished:
            self._fail("lost", f"run {job.run.id} paid for {name}, and did not keep the patch")
        existing = {each.id for each in self._hub.artifacts}
        for name in job.paid_for:
            self._paid_attempts[name].append(artifact.id)
            if len(existing.intersection(self._paid_attempts[name])) > MAX_PAID_ATTEMPTS:
                self._fail("bought twice", f"{name} was paid for in over {MAX_PAID_ATTEMPTS} saved beats")
        size = sum(map(len, files.values()))
        self.figures.largest_state_bytes = max(self.figures.largest_state_bytes, size)
        if size > MAX_STATE_BYTES + MAX_BYTES_PER_TASK * len(tasks):
            self._fail("state size", f"run {job.run.id} saved {size} bytes")

    def job_ended(self, job, code):
        figures = self.figures
        self._on_runners.pop(job, None)
        figures.beats += 1
        figures.highest_beat_bill = max(figures.highest_beat_bill, job.bill)
        figures.most_requests = max(figures.most_requests, len(job.requests))
        # The other target runs so seldom that it must list many pages of states that are not its own.
        is_idle = not job.has_claimed and "target" not in job.inputs
        if is_idle:
            figures.most_idle_requests = max(figures.most_idle_requests, len(job.requests))
        if len(job.requests) > (MAX_IDLE_REQUESTS if is_idle else MAX_REQUESTS):
            self._fail("requests", f"run {job.run.id} made {len(job.requests)} requests")
            print(*job.requests, sep="\n")
        if job.bill > BEAT_CEILING:
            self._fail("ceiling", f"run {job.run.id} was billed {job.bill} USD")
        if code and not job.may_fail:
            self._fail("red job", f"run {job.run.id} exited {code}")

    def hour_ended(self):
        """Count the patches of which GitHub itself has no copy, and check the pull requests."""
        tasks = self._repository.tasks
        gone = {name for name in self._proven - self.on_github().patches.keys() if tasks[name].is_open}
        self.figures.patches_that_never_reached_another_run += len(gone)
        self.figures.proven_patches += len(gone)
        self._proven -= gone
        for pull in self._hub.pulls:
            if pull.state == "closed" and (task := self._repository.task_of(pull)) and task.is_open:
                self._fail("lost", f"the pull request for {task.name} was closed")
                task.is_open = False

    def published(self, job, step):
        if step.code or "(not_published)" in step.log:
            self._fail("red job", f"run {job.run.id} could not publish: {step.annotations('warning')}")

    def waiting(self):
        """Return the open tasks that have had no turn."""
        return [task for task in self._repository.tasks.values() if task.is_open and not task.first_turn_at]

    def finish(self, provider):
        figures, tasks = self.figures, self._repository.tasks.values()
        figures.bill, figures.highest_daily_bill = (
            provider.bill,
            provider.highest_bill_in(timedelta(hours=24)),
        )
        figures.findings, figures.proven_patches = len(tasks), figures.proven_patches + len(self._proven)
        if figures.highest_daily_bill > DAILY_CEILING:
            self._fail("ceiling", f"{figures.highest_daily_bill} USD were billed in 24 hours")
        waits = {task.name: task.first_turn_at - task.opened_at for task in tasks if task.first_turn_at}
        figures.longest_wait_hours = max(waits.values(), default=timedelta()) // timedelta(hours=1)
        late = [name for name, wait in waits.items() if wait > MAX_WAIT]
        for name in (*late, *(task.name for task in self.waiting())):
            self._fail("turn", f"{name} had no turn within {MAX_WAIT.days} days")

    def _read(self, files):
        known = Knowledge()
        by_id = {task.finding_id: task for task in self._repository.tasks.values() if task.issue}
        for finding in map(json.loads, files.get("inbox.jsonl", b"").splitlines()):
            task = by_id.get(finding["finding_id"]) or self._red_build_of(finding)
            patch = files.get(f"patches/{finding['finding_id']}.patch")
            if task and finding["status"] == "skipped":
                known.skipped.add(task.name)
            elif task and finding["status"] in ("passed", "tried", "quarantined"):
                known.finished.add(task.name)
                if patch and finding["status"] == "passed":
                    known.patches[task.name] = patch
            elif task and patch and task.nature == "fills the disk":
                known.finished.add(task.name)  # It only needs to be verified.
        return known

    def _red_build_of(self, finding):
        red, attempted_at = self._repository.red, (finding["outcome"] or {}).get("dispatched_at")
        if red and attempted_at and finding["source"] in ("ci", "oracle"):
            return red if datetime.fromisoformat(attempted_at) > red.opened_at else None
        return None

    def _fail(self, check, text):
        self.failures[check].append(f"{self._clock.stamp()}: {text}")
        print(f"FAILED {check}: {text}")
