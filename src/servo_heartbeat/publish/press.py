"""Makes and pushes commits in a scratch repository. Nothing is checked out, and the target is only read."""

from functools import cached_property
from pathlib import Path

from servo_heartbeat.checkout.vault import Vault
from servo_heartbeat.oracle.contract import oracle_text
from servo_heartbeat.proof.rules.charter import Charter
from servo_heartbeat.proof.rules.review import review
from servo_heartbeat.publish.desk import Desk, Unpublishable
from servo_heartbeat.publish.remote import remote_url, remote_variables
from servo_heartbeat.records.publication import Act, Write
from servo_heartbeat.system.git import AUTHOR, Git
from servo_heartbeat.system.process import ToolError

_DEFAULT, _THEIRS = "refs/remote/default", "refs/remote/branch"
_DEPTHS = (100, 2**31 - 1)  # The second is git's word for all of the history.


class Press:
    """Nothing is fetched until a commit is asked for."""

    def __init__(self, desk: Desk, scratch: Path) -> None:
        self._desk, self._target, self._scratch = desk, Git(desk.saved.folder.target), scratch

    def commit(self, base: str, diff: bytes, message: str) -> str:
        """The same patch on the same base always gives the same commit."""
        if not self._is_on_default(base):
            raise Unpublishable(
                f"Its base, {base[:12]}, is not on {self._desk.default_branch}. Push it first."
            )
        vault = Vault(self._scratch / ".git", self._scratch, base)
        if not (patch := vault.applied(diff)):
            raise Unpublishable("Its patch does not apply to its base.")
        if violations := review(patch, self._charter(base, vault)):
            raise Unpublishable(f"Its patch breaks the rule {violations[0].rule} at {violations[0].path}.")
        date = self._git.text("log", "-1", "--format=@%ct +0000", base)
        dated = Git(self._scratch, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        message = self._desk.environment.secrets.redact(message)
        return dated.text(
            "commit-tree", f"{vault.commit(patch)}^{{tree}}", "-p", base, stdin=message.encode()
        )

    def precedes(self, base: str, other: str) -> bool:
        """Whether the default branch went on from `base` to `other`."""
        is_known = base != other and self._is_on_default(base)
        return is_known and self._has_on_default(other) and self._is_ancestor(base, other)

    def push(self, commit: str, branch: str) -> None:
        ref, publication = f"refs/heads/{branch}", self._desk.publication
        listed = (line.split() for line in self._git.text("ls-remote", self._url, ref).splitlines())
        tip = next((tip for tip, name in listed if name == ref), "")
        if tip == commit:
            return
        if tip and not self._may_replace(ref):
            raise Unpublishable(f"A person has committed to {branch}, so it is left as it is.")
        if not publication.dry_run:
            self._send(f"--force-with-lease={ref}:{tip}", f"{commit}:{ref}")
        publication.writes.append(Write(Act.PUSH, branch, self._git.text("log", "-1", "--format=%B", commit)))

    def _send(self, lease: str, refspec: str) -> None:
        try:
            self._git.run("push", "--quiet", lease, self._url, refspec)
        except ToolError as error:
            mend = "Check that the token has `contents: write`, and that no rule keeps it from the branch."
            raise Unpublishable(f"The push failed. {mend} Git says: {error}") from error

    def _may_replace(self, ref: str) -> bool:
        """Only one commit of heartbeat's on top of the default branch, or a branch that was merged."""
        self._fetch(f"+{ref}:{_THEIRS}", _DEPTHS[0])
        if self._has_on_default(_THEIRS):
            return True
        author, committer, parents = self._git.text(
            "log", "-1", "--format=%an <%ae>%n%cn <%ce>%n%P", _THEIRS
        ).split("\n")
        return author == committer == AUTHOR and len(parents.split()) == 1 and self._is_on_default(parents)

    def _is_on_default(self, commit: str) -> bool:
        for depth in _DEPTHS:
            if self._has_on_default(commit):
                return True
            self._fetch(f"+refs/heads/{self._desk.default_branch}:{_DEFAULT}", depth)
        return self._has_on_default(commit)

    def _has_on_default(self, commit: str) -> bool:
        return self._is_ancestor(commit, _DEFAULT)

    def _is_ancestor(self, commit: str, of: str) -> bool:
        return self._git.ask("merge-base", "--is-ancestor", "--end-of-options", commit, of) is not None

    def _fetch(self, refspec: str, depth: int) -> None:
        self._git.run("fetch", "--quiet", "--no-tags", f"--depth={depth}", self._url, refspec)

    def _charter(self, base: str, vault: Vault) -> Charter:
        prefix = self._target.text("rev-parse", "--show-prefix")
        return Charter(
            protect=self._desk.config.protect,
            prefix=prefix,
            oracle_text=oracle_text(self._target.folder, self._git, base, prefix),
            tracked=frozenset(vault.entries),
            secrets=self._desk.environment.secrets,
        )

    @cached_property
    def _url(self) -> str:
        return remote_url(Path(self._target.text("rev-parse", "--show-toplevel")), self._desk.access)

    @cached_property
    def _git(self) -> Git:
        git = Git(self._scratch, **remote_variables(self._desk.access, self._desk.environment))
        hashes = self._target.text("rev-parse", "--show-object-format")
        git.run("init", "--quiet", "--template=", f"--object-format={hashes}")
        return git
