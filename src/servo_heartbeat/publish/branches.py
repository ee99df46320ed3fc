"""Makes and pushes commits in a scratch repository. Nothing is checked out, and the target is only read."""

from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from servo_heartbeat.diagnosis.stopgaps import revert
from servo_heartbeat.github.access import remote_url, remote_variables
from servo_heartbeat.github.commits import is_own_commit, is_signed_copy, write_commit
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.oracle import oracle_text
from servo_heartbeat.proof.rules.base import RuleContext
from servo_heartbeat.proof.rules.context import read_rule_context
from servo_heartbeat.proof.rules.review import Review, as_revert, review_patch
from servo_heartbeat.proof.updates import with_update_rule
from servo_heartbeat.publish.context import PublishContext, PublishError, PushRefused
from servo_heartbeat.publish.conventions import Conventions, read_conventions
from servo_heartbeat.publish.pull_template import MAX_TEMPLATE_BYTES, find_template
from servo_heartbeat.publish.refused_pushes import UNSIGNED, explain_refusal
from servo_heartbeat.publish.writer import GitHubWriter, Write, WriteKind
from servo_heartbeat.system.files import decode
from servo_heartbeat.system.git import Blob, Change, FileMode, Git, Patch
from servo_heartbeat.system.process import ToolError
from servo_heartbeat.workspace.base import is_ancestor
from servo_heartbeat.workspace.patch_store import PatchStore

# Where the scratch repository keeps the default branch, and the pull request branch that it last fetched.
_DEFAULT_REF = "refs/remote/default"
_BRANCH_REF = "refs/remote/branch"
_SHALLOW_DEPTH = 100
_FULL_DEPTH = 2**31 - 1  # To git, this depth means all of the history.
_MAX_BINARY_FILES = 50  # in a signed commit, where each takes a request of its own


class BranchPusher:
    """Turns saved patches into branches on GitHub. It fetches only when it needs a commit."""

    def __init__(self, context: PublishContext, scratch: Path) -> None:
        self._context = context
        self._target = Git(context.saved.folder.target)
        self._scratch = scratch
        # Each patch is looked at several times, and both of these list every file of a commit.
        self._store = cache(lambda commit: PatchStore(scratch / ".git", scratch, commit))
        self._applied = cache(self._apply)

    @cached_property
    def conventions(self) -> Conventions:
        """How commits are written on the default branch."""
        required = self._context.github.repository().web_commit_signoff_required
        return read_conventions(
            self._git, self._tip, self._context.config.publish, requires_sign_off=required
        )

    @cached_property
    def template(self) -> str:
        """The default branch's pull request template. It is empty if there is none, or if it is too long."""
        store = self._store(self._tip)
        path = find_template(
            path for path, entry in store.entries.items() if entry.mode is not FileMode.SYMLINK
        )
        [blob] = store.blobs([store.entries.get(path or "")])
        return decode(blob.content) if blob and len(blob.content) <= MAX_TEMPLATE_BYTES else ""

    def review(self, base: str, diff: bytes, reverts: str | None = None) -> Review:
        """Check the patch against the rules. If it claims to revert a commit, it must do exactly that."""
        patch_store, patch = self._applied(base, diff)
        review = review_patch(patch, self._rule_context(base, patch_store))
        if reverts is None:
            return review
        is_fetched = self._is_on_default(f"{reverts}^")
        if not (is_fetched and patch == revert(self._git, self._scratch / ".git", reverts, base)):
            raise PublishError("The patch is not the revert of the commit that it names.")
        return as_revert(review)

    def review_repair(self, base: str, update: Patch, diff: bytes) -> tuple[Review, list[str], bytes]:
        """Check a patch that follows a dependency update. Also return its files, and the diff of both."""
        self._require_on_default(base)
        base_store = self._store(base)
        if not (changes := base_store.merged(update)):
            raise PublishError("The update does not apply to the patch's base commit.")
        start = base_store.commit(changes)
        patch_store = self._store(start)
        if not (patch := patch_store.applied(diff)):
            raise PublishError("The patch does not apply to the update.")
        rules = self._rule_context(start, patch_store)
        review = with_update_rule(review_patch(patch, rules), changes, patch, rules.prefix)
        return review, [change.path for change in patch], base_store.diff(patch_store.commit(patch))

    def fetch_with_parents(self, commit: str, count: int) -> Git:
        """Return the scratch repository with a commit of any branch, and at least `count` before it."""
        self._fetch(commit, count + _SHALLOW_DEPTH)  # A smaller depth would cut the default branch short.
        return self._git

    def commit(self, base: str, diff: bytes, message: str) -> str:
        """Commit the patch on `base`, and return the commit.

        The commit takes the base's date, so the same patch on the same base always gives the same commit.
        """
        patch_store, patch = self._applied(base, diff)
        message = self._context.environment.secrets.redact(message)
        tree = self._git.text("rev-parse", f"{patch_store.commit(patch)}^{{tree}}")
        return write_commit(self._git, tree, base, message, self._context.identity.commit_author)

    def precedes(self, base: str, other: str) -> bool:
        """Return whether both commits are on the default branch, and `base` is the older."""
        if base == other or not self._is_on_default(base):
            return False
        return self._is_in_fetched_history(other) and is_ancestor(self._git, base, other)

    def applies_to_tip(self, base: str, diff: bytes, *, reverse: bool = False) -> bool:
        """Return whether a patch that applies to `base` also applies to the default branch as it is now."""
        self._applied(base, diff)
        return bool(self._store(self._tip).applied(diff, reverse=reverse))

    def changed_paths(self, base: str, diff: bytes) -> list[str]:
        return [change.path for change in self._applied(base, diff)[1]]

    def is_free(self, branch: str) -> bool:
        """Return whether a push to the branch would overwrite no work of a person."""
        return not self._remote_tip(branch) or self._may_replace()

    def push(self, commit: str, branch: str) -> None:
        """Point the branch at the commit, or at a signed copy if the repository requires that.

        It never overwrites a person's work.
        """
        result, tip = self._context.result, self._remote_tip(branch)
        if tip == commit or (tip and is_signed_copy(self._git, _BRANCH_REF, commit)):
            return
        if tip and not self._may_replace():
            raise PublishError(f"A person has committed to {branch}, so heartbeat no longer updates it.")
        if not result.dry_run:
            self._push_as_required(commit, branch, tip)
        message = self._git.text("log", "-1", "--format=%B", commit)
        result.writes.append(Write(WriteKind.PUSH, branch, message))

    def _push_as_required(self, commit: str, branch: str, tip: str) -> None:
        if self._default_requires_signatures:
            signed = self._signed_copy(commit)
            self._force_push(signed or commit, branch, tip)
            if not signed:
                text = f"The commit on {branch} is not signed, so a rule may block its merge."
                self._context.notices.add(NoticeCode.UNSIGNED_COMMIT, text)
            return
        try:
            self._force_push(commit, branch, tip)
        except PushRefused as refusal:  # The rule may cover other branches, or be hidden from this token.
            if refusal.cause != UNSIGNED or not (signed := self._signed_copy(commit)):
                raise
            self._force_push(signed, branch, tip)

    def _signed_copy(self, commit: str) -> str | None:
        """Have GitHub make and sign the same commit, and fetch it. It does not sign for a person's token."""
        if self._context.github.viewer():
            return None
        patch = self._store(f"{commit}^").patch_to(commit)
        if signed := _create_signed_copy(self._context.writer, self._git, commit, patch):
            self._git.run("fetch", "--quiet", "--no-tags", self._url, signed)
        return signed

    def _remote_tip(self, branch: str) -> str:
        """Fetch the branch and return its commit, or "" if there is no such branch."""
        ref = f"refs/heads/{branch}"
        listed = (line.split() for line in self._git.text("ls-remote", self._url, ref).splitlines())
        if not any(name == ref for _, name in listed):
            return ""
        self._fetch(f"+{ref}:{_BRANCH_REF}", _SHALLOW_DEPTH)
        return self._git.text("rev-parse", _BRANCH_REF)

    def _apply(self, base: str, diff: bytes) -> tuple[PatchStore, Patch]:
        self._require_on_default(base)
        patch_store = self._store(base)
        if not (patch := patch_store.applied(diff)):
            raise PublishError("The patch does not apply to its base commit.")
        return patch_store, patch

    def _require_on_default(self, base: str) -> None:
        if self._is_on_default(base):
            return
        branch = self._context.default_branch
        fact = f"The patch's base commit, {base[:12]}, is not on {branch}."
        if is_ancestor(self._target, base, f"refs/heads/{branch}"):
            raise PublishError(f"{fact} Only this clone's {branch} has it, so push that first.")
        raise PublishError(
            f"{fact} A patch that was proven on another branch, as with `--base`, is not published. "
            f"Apply it yourself, or run a beat on {branch}."
        )

    def _force_push(self, commit: str, branch: str, expected_tip: str) -> None:
        ref = f"refs/heads/{branch}"
        try:
            self._git.run(
                "push", "--quiet", f"--force-with-lease={ref}:{expected_tip}", self._url, f"{commit}:{ref}"
            )
        except ToolError as error:
            if "(stale info)" in str(error):
                raise PublishError(f"Someone pushed to {branch} meanwhile, so it was left alone.") from error
            raise explain_refusal(branch, str(error)) from error

    def _may_replace(self) -> bool:
        """Return whether the fetched branch is merged, or is heartbeat's one commit on the default one."""
        if is_ancestor(self._git, _BRANCH_REF, self._tip):
            return True
        if not is_own_commit(self._git, _BRANCH_REF):
            return False
        return self._is_on_default(self._git.text("rev-parse", f"{_BRANCH_REF}^"))

    def _is_on_default(self, commit: str) -> bool:
        """Return whether the default branch has the commit, and fetch more history as needed."""
        for depth in (_SHALLOW_DEPTH, _FULL_DEPTH):
            if self._is_in_fetched_history(commit):
                return True
            self._fetch_default(depth)
        return self._is_in_fetched_history(commit)

    def _is_in_fetched_history(self, commit: str) -> bool:
        return is_ancestor(self._git, commit, _DEFAULT_REF)

    def _fetch_default(self, depth: int) -> None:
        self._fetch(f"+refs/heads/{self._context.default_branch}:{_DEFAULT_REF}", depth)

    def _fetch(self, refspec: str, depth: int) -> None:
        try:
            self._git.run("fetch", "--quiet", "--no-tags", f"--depth={depth}", self._url, refspec)
        except ToolError as error:  # A token without access to the contents is stopped here already.
            raise explain_refusal(self._context.access.repository or "", str(error)) from error

    def _rule_context(self, base: str, patch_store: PatchStore) -> RuleContext:
        prefix = self._target.text("rev-parse", "--show-prefix")
        return read_rule_context(
            patch_store,
            prefix=prefix,
            protect=self._context.config.protect,
            oracle_text=oracle_text(self._target.folder, self._git, base, prefix),
            secrets=self._context.environment.secrets,
        )

    @cached_property
    def _tip(self) -> str:
        """The newest commit of the default branch."""
        if not self._git.commit_of(_DEFAULT_REF):
            self._fetch_default(_SHALLOW_DEPTH)
        return self._git.text("rev-parse", _DEFAULT_REF)

    @cached_property
    def _default_requires_signatures(self) -> bool:
        """Whether a ruleset or a branch protection rule is known to require signed commits."""
        github, branch = self._context.github, self._context.default_branch
        for ask in (github.ruleset_requires_signatures, github.protection_requires_signatures):
            with suppress(GitHubError):  # Not every plan has them.
                if ask(branch):
                    return True
        return False

    @cached_property
    def _url(self) -> str:
        return remote_url(Path(self._target.text("rev-parse", "--show-toplevel")), self._context.access)

    @cached_property
    def _git(self) -> Git:
        """The scratch repository, which is created on first use."""
        git = Git(self._scratch, **remote_variables(self._context.access, self._context.environment))
        object_format = self._target.text("rev-parse", "--show-object-format")
        git.run("init", "--quiet", "--template=", f"--object-format={object_format}")
        return git


def _create_signed_copy(writer: GitHubWriter, git: Git, commit: str, patch: Patch) -> str | None:
    """Create a commit through GitHub's API, with the same parent, files and message. No branch points to it.

    `patch` is what the commit changes. Return the new commit's id, or None if GitHub did not sign it.
    """
    binary_files = sum(_as_text(change.after) is None for change in patch if change.after)
    if binary_files > _MAX_BINARY_FILES:
        raise PublishError(f"A signed commit can hold at most {_MAX_BINARY_FILES} binary or empty files.")
    tree, parent, message = git.text("log", "-1", "--format=%T%n%P%n%B", commit).split("\n", 2)
    entries = [_tree_entry(writer, change) for change in patch]
    if writer.create_tree(git.text("rev-parse", f"{parent}^{{tree}}"), entries) != tree:
        raise PublishError("The files that GitHub stored for the signed commit are not those of the patch.")
    created = writer.create_commit(tree, parent, message)
    return created.sha if created.verification.verified else None


def _tree_entry(writer: GitHubWriter, change: Change) -> dict[str, str | None]:
    mode = change.after.mode if change.after else FileMode.FILE
    entry = {"path": change.path, "type": "blob", "mode": mode.value}
    if change.after is None:
        return {**entry, "sha": None}
    if (text := _as_text(change.after)) is not None:
        return {**entry, "content": text}
    return {**entry, "sha": writer.create_blob(change.after.content)}


def _as_text(blob: Blob) -> str | None:
    """Return the content if the request for a tree can carry it."""
    with suppress(UnicodeDecodeError):
        if blob.content and b"\0" not in blob.content:
            return blob.content.decode()
    return None
