"""The proof of a repair: green on the base, red with the update, and green with the update and the patch."""

import logging
import posixpath
import shlex
from collections.abc import Collection

from msgspec.structs import replace

from servo_heartbeat.proof.excuses import apply_excuses, why_red
from servo_heartbeat.proof.oracle import CiEvidence
from servo_heartbeat.proof.rules.review import Review
from servo_heartbeat.proof.rules.updates import check_update_is_kept
from servo_heartbeat.proof.verifier import BaseCommit, Verification, format_violations
from servo_heartbeat.report import Ending, OracleStatus
from servo_heartbeat.system.git import Patch
from servo_heartbeat.workspace.factory import WorkspaceFactory

log = logging.getLogger(__name__)

_RED_RUNS = 2
_PROVEN = "The oracle is green on the base, red with the update, and green with the update and this patch."
_NPM = "npm install --package-lock-only --ignore-scripts --no-audit --no-fund"
# By manifest and lock file: the command that makes them agree, and keeps the other locked versions.
_LOCK_COMMANDS = {
    "package.json": {
        "package-lock.json": _NPM,
        "npm-shrinkwrap.json": _NPM,
        "pnpm-lock.yaml": "pnpm install --lockfile-only --no-frozen-lockfile --ignore-scripts",
        "yarn.lock": "YARN_ENABLE_IMMUTABLE_INSTALLS=false yarn install",
        "bun.lock": "bun install --lockfile-only",
    },
    "pyproject.toml": {
        "uv.lock": "uv lock",
        "poetry.lock": "poetry lock --no-update || poetry lock",  # Poetry 2 has made that option the default.
        "pdm.lock": "pdm lock --update-reuse",
    },
    "Cargo.toml": {"Cargo.lock": "cargo update --workspace"},
    "go.mod": {"go.sum": "go mod tidy"},
    "Gemfile": {"Gemfile.lock": "bundle lock"},
}


def broken_by_update(base: BaseCommit, workspaces: WorkspaceFactory) -> BaseCommit | None:
    """Return the base with the update as a starting point, or None if the oracle can pass on it.

    `workspaces` has the update. The base is green, so it also counts as a failure if `setup` or the oracle
    cannot run with the update.
    """
    verifier, runs = base.verifier.using(workspaces), []
    for _ in range(_RED_RUNS):
        log.info("Running the oracle on the base with the update")
        run = verifier.run_oracle()
        if not why_red(run, base.assessment.excuses):
            return None
        runs.append(replace(run, status=OracleStatus.RED))
    # What fails on the base as well is excused, as it would be after a commit that CI passed.
    verifier.base_runs.use(tuple(runs[1:]), CiEvidence("", base.commit, base.assessment.verdict))
    start = BaseCommit(workspaces, verifier, runs[0], parent=base)
    return None if start.is_green else start


def verify_repair(update: Patch, patch: Patch, start: BaseCommit) -> Verification:
    """Decide whether the patch repairs the update. `start` is the result of `broken_by_update`."""
    assert start.parent
    base = start.parent
    if start.workspaces.has_failed_setup:  # No test ran with the update, so the base's runs take their place.
        verifier = base.verifier.using(start.workspaces)
        verifier.base_runs = base.verifier.base_runs
        verification = verifier.verify(patch, base.verdict, needs_new_tests=False)
    else:
        verification = start.verifier.verify(patch, start.verdict, needs_new_tests=False)
    if verification.ending in (Ending.TAMPERED, Ending.REJECTED):
        return verification
    review = with_update_rule(verification.review, update, patch, start.workspaces.base.prefix)
    if review != verification.review:
        why = format_violations(review.violations)
        return replace(verification, ending=Ending.UNPROVABLE, explanation=why, review=review)
    if not verification.is_proven:
        return verification
    # The update may have kept tests from loading. Only the base shows which tests there are.
    before = apply_excuses(base.assessment.verdict, base.assessment.excuses)
    if failure := base.verifier.compare_runs(before, verification.verdict):
        ending = Ending.UNPROVABLE if failure.ending is Ending.UNPROVABLE else Ending.BELOW_THRESHOLD
        return replace(verification, ending=ending, explanation=failure.why)
    return replace(verification, explanation=_PROVEN)


def with_update_rule(review: Review, update: Patch, patch: Patch, prefix: str) -> Review:
    """Return the review with a violation for each file in which the patch undoes some of the update."""
    return replace(review, violations=(*review.violations, *check_update_is_kept(update, patch, prefix)))


def lock_scripts(changed: Collection[str], tracked: Collection[str], prefix: str) -> dict[str, str]:
    """Return the script that refreshes each lock file of the changed manifests, by the lock file's path.

    The scripts run in the folder `prefix`. A workspace's lock file is in a folder above its manifests.
    """
    scripts: dict[str, str] = {}
    for path in changed:
        folder, manifest = posixpath.split(path)
        commands = _LOCK_COMMANDS.get(manifest, {})
        while folder and not any(posixpath.join(folder, name) in tracked for name in commands):
            folder = posixpath.dirname(folder)
        relative = shlex.quote("./" + posixpath.relpath(f"/{folder}", f"/{prefix}"))
        for name, command in commands.items():
            if (lock := posixpath.join(folder, name)) in tracked:
                scripts[lock] = f"cd {relative} && {command}"
    return scripts
