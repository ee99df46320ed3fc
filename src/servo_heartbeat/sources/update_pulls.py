"""Decides which pull requests are dependency updates that may be repaired, and reads what they change.

The beat and the publisher both ask here, so that the publisher does not have to trust the beat.
"""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from servo_heartbeat.config.settings import Config
from servo_heartbeat.findings import digest
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.markers import UpdateHead
from servo_heartbeat.github.models import PullCommit, PullFile, PullRequest
from servo_heartbeat.github.writers import labelling_by_writer
from servo_heartbeat.proof.rules.manifests import is_lock_file
from servo_heartbeat.system.git import FileMode, Git, Patch
from servo_heartbeat.workspace.patch_store import PatchStore
from servo_heartbeat.workspace.workspace import is_manifest

BOTS = {"dependabot[bot]": "Dependabot", "renovate[bot]": "Renovate"}

_GITHUB = "web-flow"  # the committer of what a bot commits through the API
_PAGE = 100  # Only one page of commits, and one of files, is read.


class UpdateReason(StrEnum):
    """An update's `actionable_reason`. Only the first lets it be repaired. render/words.py has the texts."""

    RED = "update_red"
    NOT_RED = "update_not_red"
    NOT_OPEN = "update_not_open"
    HAS_MOVED = "update_has_moved"
    HAS_OTHER_COMMITS = "update_has_other_commits"
    CHANGES_WORKFLOWS = "update_changes_workflows"
    CHANGES_OTHER_FILES = "update_changes_other_files"
    TOO_LARGE = "update_too_large"
    LABEL_UNCONFIRMED = "update_label_unconfirmed"
    CONFLICTS = "update_conflicts"
    NOT_REPRODUCED = "update_not_reproduced"
    NEEDS_LOGINS = "update_needs_logins"


class Update(Struct, frozen=True):
    """A bot's pull request, with the commits and the files that GitHub lists for it."""

    pull: PullRequest
    commits: list[PullCommit]
    files: list[PullFile]

    @property
    def obstacle(self) -> UpdateReason | None:
        """What in the commits or the files rules out a repair, if anything."""
        paths = [file.filename for file in self.files]
        if any(map(_is_workflow_or_action, paths)):
            return UpdateReason.CHANGES_WORKFLOWS
        if max(len(self.commits), len(paths)) >= _PAGE:
            return UpdateReason.TOO_LARGE
        if not self.commits or self.commits[-1].sha != self.pull.head.sha:
            return UpdateReason.HAS_MOVED
        if not all(map(self._is_by_the_bot, self.commits)):
            return UpdateReason.HAS_OTHER_COMMITS
        return None if paths and all(map(is_manifest, paths)) else UpdateReason.CHANGES_OTHER_FILES

    @property
    def versions(self) -> str:
        """A digest that changes when the bot moves on to other versions, but not when it only rebases.

        A rebase can change a lock file's diff, so that counts only if nothing else names the versions.
        """
        subjects = (commit.commit.message.partition("\n")[0] for commit in self.commits)
        files = [file for file in self.files if not is_lock_file(file.filename)] or self.files
        added = (line for file in files for line in file.patch.split("\n") if line.startswith("+"))
        return digest(*subjects, *added, *(file.sha for file in files if not file.patch))

    def _is_by_the_bot(self, commit: PullCommit) -> bool:
        """A commit that a person amends keeps its author, so the committer is checked too."""
        bot = self.pull.user and self.pull.user.login
        author, committer = (account and account.login for account in (commit.author, commit.committer))
        return len(commit.parents) == 1 and author == bot and committer in (bot, _GITHUB)


def is_open_update(pull: PullRequest, default_branch: str | None) -> bool:
    """Return whether a bot opened this pull request, from this repository to its default branch."""
    is_by_bot = pull.user is not None and pull.user.login in BOTS
    is_internal = pull.is_from(pull.head.ref) and pull.base.ref == default_branch
    return is_by_bot and is_internal and pull.state == "open"


def read_update(github: GitHub, pull: PullRequest) -> Update:
    return Update(pull, github.pull_commits(pull.number), github.pull_files(pull.number))


def why_not_repaired(github: GitHub, update: Update, config: Config) -> UpdateReason | None:
    """Return why the update must not be repaired, or None if it may be. The bots add labels too."""
    pull, label = update.pull, config.issues.label
    if not is_open_update(pull, github.repository().default_branch):
        return UpdateReason.NOT_OPEN
    if update.obstacle or config.dependency_updates:
        return update.obstacle
    if pull.has_label(label) and labelling_by_writer(github, github.issue_events(pull.number), label):
        return None
    return UpdateReason.LABEL_UNCONFIRMED


def is_head_approved(github: GitHub, update: Update, label: str) -> bool:
    """Return whether a writer added the label after the update got its present head."""
    if not update.pull.has_label(label):
        return False
    events = github.issue_events(update.pull.number)
    labelling = labelling_by_writer(github, events, label)
    pushed = [event.created_at for event in events if event.event == "head_ref_force_pushed"]
    committed = [commit.commit.committer and commit.commit.committer.date for commit in update.commits]
    # Times are exact only to the second, so a push in the label's own second may have come after it.
    return labelling is not None and all(time and time < labelling.created_at for time in pushed + committed)


def is_still_approved(github: GitHub, head: UpdateHead, label: str) -> bool:
    """Return whether the update still has this head, and a writer's label on it."""
    pull = github.pull_request(head.number)
    return pull.head.sha == head.commit and is_head_approved(github, read_update(github, pull), label)


def fetch_changes(update: Update, fetch_with_parents: Callable[[str, int], Git]) -> Patch | None:
    """Fetch the head, and return what the bot's commits change.

    Return None if git shows more than the changes to manifests and locks that GitHub has listed.
    """
    head, count = update.pull.head.sha, len(update.commits)
    git = fetch_with_parents(head, count)
    branched_at = git.text("rev-parse", "--verify", "--end-of-options", f"{head}~{count}")
    changes = PatchStore(git.folder / ".git", git.folder, branched_at).patch_to(head)
    is_plain = all(
        is_manifest(change.path)
        and change.after
        and change.after.mode in (FileMode.FILE, FileMode.EXECUTABLE)
        for change in changes
    )
    return changes if is_plain else None


def _is_workflow_or_action(path: str) -> bool:
    return path.startswith(".github/workflows/") or path.endswith(("action.yml", "action.yaml"))
