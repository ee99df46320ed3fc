"""The newest base that the state describes, and whether a beat is behind it.

A re-run of an older workflow run checks out its old commit, but restores the newest state. There a finding
could look fixed and a patch stale, only because their code does not exist yet.
"""

import os
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from servo_heartbeat.config.environment import Environment
from servo_heartbeat.github.access import find_access, remote_url, remote_variables
from servo_heartbeat.inbox.folder import NEWEST_BASE, REPORT, TriageFolder
from servo_heartbeat.notices import Notices
from servo_heartbeat.report import Report
from servo_heartbeat.system.git import Git
from servo_heartbeat.workspace.base import (
    BaseNotFound,
    BaseRevision,
    find_base,
    guess_default_branch,
    is_ancestor,
)


class NewestBase(Struct, frozen=True):
    commit: str


class BaseIsBehind(Exception):
    """The beat must change nothing. The message names both commits."""


def load_newest_base(folder: TriageFolder) -> str | None:
    """Return the commit, or None if no beat has needed a base. Older releases have it only in the report."""
    if saved := folder.load(NEWEST_BASE, NewestBase):
        return saved.commit
    report = folder.load(REPORT, Report)
    return report.base_commit if report else None


def save_newest_base(base: BaseRevision, folder: TriageFolder) -> None:
    """Record a beat's base, unless it is an older commit that was chosen with --base."""
    newest = load_newest_base(folder) or base.commit
    is_older = base.is_explicit and is_ancestor(Git(base.top), base.commit, newest)
    folder.save(NEWEST_BASE, NewestBase(newest if is_older else base.commit))


def require_newest_base(
    folder: TriageFolder, revision: str | None, default_branch: str | None, environment: Environment
) -> None:
    """Raise BaseIsBehind if the state describes a later commit than the one that this beat would use."""
    if not (newest := load_newest_base(folder)):
        return
    try:
        base = find_base(folder.target, revision, default_branch, Notices([]))
    except BaseNotFound:
        return
    is_rerun = environment.runner is not None and environment.runner.run_attempt > 1
    if base.commit == newest or (base.is_explicit and not is_rerun):
        return
    branch = default_branch or guess_default_branch(Git(base.top), "")
    if _is_behind(base, newest, branch, partial(_remote_tip, base, environment), is_rerun=is_rerun):
        folder.save(NEWEST_BASE, NewestBase(newest))  # This beat's report replaces the one that had it.
        raise BaseIsBehind(f"The base is {base.commit[:12]}, but an earlier beat worked on {newest[:12]}.")


def _is_behind(
    base: BaseRevision,
    newest: str,
    branch: str | None,
    read_tip: Callable[[], str | None],
    *,
    is_rerun: bool,
) -> bool:
    """Tell an old checkout from rewritten or shallow history, in which `newest` is no ancestor either."""
    git = Git(base.top)
    if is_ancestor(git, newest, base.commit):
        return False
    is_older = is_ancestor(git, base.commit, newest)
    if is_older and is_ancestor(git, newest, f"refs/heads/{branch}"):
        return True
    if git.commit_of(newest) and not (is_older or is_rerun):
        return False
    tip = read_tip()
    if tip == base.commit:
        return False
    if is_rerun or tip == newest:
        return True
    # A clone with all of its history lacks both commits only if both came after it.
    is_complete = git.text("rev-parse", "--is-shallow-repository") == "false"
    return bool(tip and is_complete and not git.commit_of(tip) and not git.commit_of(newest))


def _remote_tip(base: BaseRevision, environment: Environment) -> str | None:
    """Return the newest commit of the default branch on GitHub, or None if that cannot be read."""
    if not (access := find_access(base.top, environment)):
        return None
    # Without the repository, so that its settings neither redirect the request nor add a second login.
    git = Git(base.top, GIT_DIR=os.devnull, **remote_variables(access, environment))
    listed = git.text_or_none("ls-remote", "--end-of-options", remote_url(base.top, access), "HEAD") or ""
    lines = (line.partition("\t") for line in listed.splitlines())
    return next((commit for commit, _, name in lines if name == "HEAD"), None)
