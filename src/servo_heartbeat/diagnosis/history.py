"""The commits before the base. What the clone lacks is fetched into a scratch repository."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from servo_heartbeat.config.environment import Environment, GitHubAccess
from servo_heartbeat.findings import CommitSummary
from servo_heartbeat.github.access import origin_url, remote_url, remote_variables
from servo_heartbeat.proof.oracle import MANIFEST, ORACLE
from servo_heartbeat.system.files import decode, remove_tree, scratch_folder
from servo_heartbeat.system.git import Change, FileMode, Git, Patch
from servo_heartbeat.system.process import ToolError
from servo_heartbeat.workspace.base import BaseRevision, is_ancestor
from servo_heartbeat.workspace.patch_store import PatchStore

COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_DEPTHS = (70, 1100)  # of the first fetch, and of the second
_MAX_CHANGED_FILES = 5000  # between the base and another commit
_MAX_SUBJECT_LENGTH = 200
_HOW_TO_FETCH = "Fetch it, as with `fetch-depth: 0`."

_Value = TypeVar("_Value")


class HistoryUnavailable(Exception):
    """A commit cannot be used. The message says why."""


class CommitHistory(ExitStack):
    """Reads the target's repository, and never changes it. Closing this removes what was fetched."""

    def __init__(self, base: BaseRevision, access: GitHubAccess | None, environment: Environment) -> None:
        super().__init__()
        self._base, self._access, self._environment = base, access, environment
        self.git, self._git_dir = Git(base.top, GIT_NO_LAZY_FETCH="1"), base.git_dir
        self._fetched: Git | None = None
        self._depths = list(_DEPTHS)

    def reach(self, commit: str) -> None:
        """Make the history from this commit to the base available."""
        if not COMMIT_ID.fullmatch(commit):
            raise HistoryUnavailable("The commit's id is damaged.")
        while not self._has_path_from(commit):
            if not (self._is_shallow() and self.deepen()):
                where = f"is not among the base's last {_DEPTHS[-1]:,} commits, or could not be fetched"
                raise HistoryUnavailable(f"{commit[:7]} {where}.")

    def ancestors(self, count: int) -> list[str]:
        """Return up to this many commits on the first-parent line before the base, the newest first."""

        def listed() -> list[str]:
            options = ("--first-parent", "--skip=1", f"--max-count={count}")
            return self.git.text("rev-list", *options, self._base.commit).split()

        if len(listed()) < count and self._is_shallow() and self._fetched is None:
            self.deepen()
        return listed()

    def parents(self, commit: str) -> list[str]:
        return self.git.text("log", "-1", "--format=%P", commit).split()

    def summary(self, commit: str) -> CommitSummary:
        return summarize(commit, self.git.text("log", "-1", "--format=%s", commit))

    def diff(self, commit: str) -> str:
        """Return the commit's message, and its changes from its first parent."""
        plain = ("--no-ext-diff", "--no-textconv", "--no-color")
        options = ("--format=%H%n%B", "--first-parent", "--patch", *plain)
        return decode(self.with_files(lambda git, _: git.run("log", "-1", *options, commit)))

    def date(self, commit: str) -> str:
        return self.git.text("log", "-1", "--format=%cI", commit)

    def with_files(self, read: Callable[[Git, Path], _Value]) -> _Value:
        """Call `read` with the repository and its git folder. A partial clone's files are fetched first."""
        while True:
            try:
                return read(self.git, self._git_dir)
            except ToolError as error:
                if not self.deepen():
                    raise HistoryUnavailable(f"This clone lacks the history. {_HOW_TO_FETCH}") from error

    def patch_to(self, commit: str, store: PatchStore) -> Patch:
        """Return the patch that turns the base into the commit, apart from the oracle and submodules."""

        def read(git: Git, git_dir: Path) -> Patch:
            return self._changes(store, PatchStore(git_dir, git.folder, commit))

        try:
            return read(self.git, self._git_dir)
        except ToolError:  # A shallow clone lacks the commit, and a partial one its files.
            try:
                with ExitStack() as cleanup:
                    git = self._new_repository(cleanup)
                    self._fetch(git, commit, 1)
                    return read(git, git.folder / ".git")
            except ToolError as error:
                text = f"{commit[:12]} is not in this clone and could not be fetched. {_HOW_TO_FETCH}"
                raise HistoryUnavailable(text) from error

    def fetch_with_parents(self, commit: str, count: int = 1) -> Git:
        """Return a scratch repository with a commit of any branch, and `count` before it. Raise ToolError."""
        git = self._new_repository(self)
        self._fetch(git, commit, count + 1)
        return git

    def deepen(self) -> bool:
        """Fetch more of the base's history, and read that from now on. Return whether it was possible."""
        if not self._depths:
            return False
        try:
            self._fetched = self._fetched or self._new_repository(self)
            self._fetch(self._fetched, self._base.commit, self._depths.pop(0))
        except ToolError:
            self._depths.clear()
            return False
        self.git, self._git_dir = self._fetched, self._fetched.folder / ".git"
        return True

    def _changes(self, store: PatchStore, other: PatchStore) -> Patch:
        ours, theirs, prefix = store.entries, other.entries, self._base.prefix
        changed = dict(ours.items() ^ theirs.items())
        paths = sorted(
            path
            for path, entry in changed.items()
            if entry.mode is not FileMode.SUBMODULE and path not in (prefix + ORACLE, prefix + MANIFEST)
        )
        if len(paths) > _MAX_CHANGED_FILES:
            raise HistoryUnavailable(f"Over {_MAX_CHANGED_FILES:,} files have changed since that commit.")
        before = store.blobs([ours.get(path) for path in paths])
        return tuple(map(Change, paths, before, other.blobs([theirs.get(path) for path in paths])))

    def _has_path_from(self, commit: str) -> bool:
        if not is_ancestor(self.git, commit, self._base.commit):
            return False
        # A merged branch may be cut off although the main line is complete.
        roots = self.git.text("rev-list", "--max-parents=0", self._base.commit, f"^{commit}")
        return not (roots and self._is_shallow())

    def _is_shallow(self) -> bool:
        return self.git.text("rev-parse", "--is-shallow-repository") == "true"

    def _new_repository(self, cleanup: ExitStack) -> Git:
        folder = cleanup.enter_context(scratch_folder())
        cleanup.callback(remove_tree, folder)
        git = Git(folder, **(remote_variables(self._access, self._environment) if self._access else {}))
        object_format = Git(self._base.top).text("rev-parse", "--show-object-format")
        git.run("init", "--quiet", "--template=", f"--object-format={object_format}")
        return git

    def _fetch(self, git: Git, commit: str, depth: int) -> None:
        url = remote_url(self._base.top, self._access) if self._access else _local_origin(self._base.top)
        git.run("fetch", "--quiet", "--no-tags", f"--depth={depth}", "--end-of-options", url, commit)


def commits_between(git: Git, older: str, newer: str, limit: int) -> tuple[tuple[CommitSummary, ...], int]:
    """Return the newest commits after `older` up to `newer` and their total, if the clone has them all."""
    are_ids = COMMIT_ID.fullmatch(older) and COMMIT_ID.fullmatch(newer)
    if not (are_ids and git.folder.is_dir() and is_ancestor(git, older, newer)):
        return (), 0
    lines = git.text("log", "--format=%H %s", f"{older}..{newer}").split("\n")
    parts = [line.partition(" ") for line in lines if line]
    return tuple(summarize(sha, subject) for sha, _, subject in parts[:limit]), len(parts)


def summarize(sha: str, message: str) -> CommitSummary:
    """Return a commit's id with the start of its subject."""
    return CommitSummary(sha, message.partition("\n")[0][:_MAX_SUBJECT_LENGTH])


def _local_origin(top: Path) -> str:
    """Return `origin` if it is a folder. A repository that is not on GitHub has no other known remote."""
    origin = origin_url(top).removeprefix("file://")
    if not (origin and (top / origin).is_dir()):
        raise ToolError("there is no remote to fetch from")
    return str(top / origin)
