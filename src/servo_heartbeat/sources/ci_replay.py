"""Decides which failed jobs of a red workflow to replay, and remembers what they do on the base."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.diagnosis.failing_tests import failing_tests
from servo_heartbeat.findings import Cause, Finding, digest
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.inbox.folder import REPLAYS
from servo_heartbeat.proof.replay import Replay, Replayer, Result, why_it_differs
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.report import Ending
from servo_heartbeat.sources.ci_checks import is_from_other_system
from servo_heartbeat.sources.ci_evidence import failing_in_ci, read_failures
from servo_heartbeat.sources.source import Reproduction, SourceContext
from servo_heartbeat.system.git import Git, Patch, split_nul
from servo_heartbeat.workflows.failures import FailedJob, find_failed_jobs
from servo_heartbeat.workflows.files import Repository
from servo_heartbeat.workflows.jobs import other_than_tests
from servo_heartbeat.workflows.shell import may_run_tests, statements, without_comments

_MAX_WORKFLOWS = 10
_MAX_JOBS_TRIED = 4  # of one workflow
_MAX_HOLD_DETAIL_LENGTH = 1500
_FLAKY_JOB = "The job both fails and passes here, so it can prove nothing."
_NOT_FOUND = "no workflow of the base runs a job of that name on pushes or pull requests"


class _WorkflowReplays(Struct, frozen=True):
    """The saved results of one red workflow's failed jobs."""

    key: str  # changes with anything that could change them
    run_id: str  # of the beat that ran the jobs
    replays: tuple[Replay, ...]


class CiReplays:
    """The replays of the red workflows, on one base. A job that has a saved result is not run again."""

    def __init__(self, findings: Iterable[Finding], base: BaseCommit, context: SourceContext) -> None:
        self.base, self._context = base, context
        self.replayer = Replayer(base.workspaces, context.config.oracle.timeout)
        self._repository = cache(self._read_repository)
        self._saved = context.inbox.folder.load(REPLAYS, dict[str, _WorkflowReplays]) or {}
        wanted = {finding.finding_id: finding for finding in list(findings)[:_MAX_WORKFLOWS]}
        self._saved = {
            finding_id: saved
            for finding_id, saved in self._saved.items()
            if finding_id in wanted and saved.key == self._key(wanted[finding_id])
        }
        for finding_id, finding in wanted.items():
            if finding_id not in self._saved:
                self._save(finding, self._replay(finding))

    def of(self, finding: Finding) -> tuple[Replay, ...]:
        saved = self._saved.get(finding.finding_id)
        return saved.replays if saved else ()

    def failing(self, finding: Finding) -> list[Replay]:
        """Return the jobs that fail on the base. A patch for the finding must make them pass."""
        return [replay for replay in self.of(finding) if replay.result is Result.FAILS]

    def reproduction(self, finding: Finding) -> Reproduction:
        """Return whether one of the finding's jobs fails on the base, or else why not."""
        if self.failing(finding):
            is_flaky = self.base.is_green and finding.diagnosis and finding.diagnosis.cause is Cause.FLAKY
            return Reproduction(False, why_not=_FLAKY_JOB) if is_flaky else Reproduction(True)
        replays = self.of(finding)
        has_doubt = any(item.result is Result.CANNOT_RUN or item.missing_interpreters for item in replays)
        why_not = one_line(" ".join(item.explanation for item in replays), _MAX_HOLD_DETAIL_LENGTH)
        return Reproduction(False, not has_doubt, why_not or None)

    def confirm(self, finding: Finding) -> bool:
        """Return whether the failing jobs still fail. Those that an earlier beat ran are run again."""
        failing, confirm = self.failing(finding), self.replayer.confirm
        if failing and self._saved[finding.finding_id].run_id != self._context.run_id:
            self._save(finding, (confirm(item) if item in failing else item for item in self.of(finding)))
        return len(self.failing(finding)) == len(failing)

    def _key(self, finding: Finding) -> str:
        base, config = self.base, self._context.config
        settings = (config.setup, config.sandbox, config.expose, config.pass_env, config.oracle.timeout)
        oracle = (base.verifier.oracle.script, base.is_green)
        evidence = (finding.evidence_digest, finding.evidence.failures)
        return digest(base.commit, *evidence, *oracle, *settings, *config.network_in_digest)

    def _save(self, finding: Finding, replays: Iterable[Replay]) -> None:
        record = _WorkflowReplays(self._key(finding), self._context.run_id, tuple(replays))
        self._saved[finding.finding_id] = record
        self._context.inbox.folder.save(REPLAYS, self._saved)

    def _replay(self, finding: Finding) -> Iterator[Replay]:
        """Yield the result of each failed job. Of a matrix, one entry that fails here is enough."""
        if is_from_other_system(finding):
            why = "it runs in another CI system"
            yield from (Replay(name, Result.CANNOT_RUN, why) for name in finding.evidence.failures)
            return
        repository, evidence = self._repository(), finding.evidence
        jobs, unknown = find_failed_jobs(repository, evidence.workflow or "", evidence.failures)
        reproduced = set()
        tries_left = _MAX_JOBS_TRIED
        for job in jobs:
            kind = (job.plan.run.job_id, other_than_tests(job.plan.run), job.positions)
            if kind in reproduced or not (self.base.is_green or self._oracle_lacks(job)):
                continue
            if not (tries_left or job.left_out):
                yield Replay(job.title, Result.NOT_TAKEN, f"only {_MAX_JOBS_TRIED} jobs of a run are tried")
                continue
            if not job.left_out:
                tries_left -= 1
            replay = self._compared_with_ci(self.replayer.try_on_base(job, repository), finding)
            if replay.result is Result.FAILS:
                reproduced.add(kind)
            yield replay
        why = f"{_NOT_FOUND} ({repository.problems[0]})" if repository.problems else _NOT_FOUND
        for name in dict.fromkeys(failure.rpartition(" / ")[0] or failure for failure in unknown):
            yield Replay(name, Result.NOT_TAKEN, why)

    def _oracle_lacks(self, job: FailedJob) -> bool:
        """Return whether a job adds to a red oracle. Failed tests are taken to be the oracle's failure."""
        oracle = " ".join(without_comments(self.base.verifier.oracle.script).split())
        scripts = [step.command.script for step in job.suspects if step.command]
        runs_tests = any(may_run_tests(part) for script in scripts for part in statements(script))
        return not runs_tests and any(" ".join(script.split()) not in oracle for script in scripts)

    def _compared_with_ci(self, replay: Replay, finding: Finding) -> Replay:
        """Return the replay, as one that cannot run if its failing tests are not those of CI."""
        if not replay.verdict.failing_tests:
            return replay
        github, run_id = self._context.github, finding.evidence.run_id
        try:
            failures = read_failures(github.limited(), [run_id]) if github and run_id else []
        except GitHubError:
            failures = []
        names_tests = any(failing_tests(failure.log) for failure in failures)
        in_ci = failing_in_ci(replay.verdict, failures) if names_tests else None
        if why := why_it_differs(replay, in_ci, self.base.assessment.excuses.names):
            return replace(replay, result=Result.CANNOT_RUN, why=why, steps=())
        return replay

    def _read_repository(self) -> Repository:
        base = self.base.workspaces.base
        listing = Git(base.top).run("ls-tree", "-z", "--name-only", base.commit, "--", ".github/workflows/")
        branch = self._context.discovery.default_branch or ""
        return Repository(split_nul(listing), cache(base.read), branch, base.prefix)


def verify_with_jobs(
    patch: Patch, jobs: Sequence[Replay], base: BaseCommit, context: SourceContext, *, is_revert: bool = False
) -> Verification:
    """Run the oracle and then each job, also for a patch that is left to a person's review."""
    scripts = "\n".join(job.script for job in jobs)
    verification = base.verifier.verify(
        patch, base.verdict, needs_new_tests=False, other_checks=scripts, is_revert=is_revert
    )
    if not (context.replays and (verification.is_proven or verification.is_open_to_review)):
        return verification
    for job in jobs:
        failure, output = context.replays.replayer.check(job, patch, base.verifier)
        # A patch that visibly changes a test may change its name too.
        if failure and (verification.is_proven or failure.ending is Ending.BELOW_THRESHOLD):
            return replace(verification, ending=failure.ending, explanation=failure.why, job_output=output)
        passes = f'The CI job "{job.job}" fails here on the base, and passes with the patch.'
        result = failure.why if failure else passes
        verification = replace(verification, explanation=f"{verification.explanation} {result}")
    return verification
