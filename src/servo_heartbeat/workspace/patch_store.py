"""Heartbeat's own copy of the base, which no child can reach. Patches become commits and diffs here."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.system.files import remove_tree
from servo_heartbeat.system.git import (
    AUTHOR,
    Blob,
    Change,
    FileMode,
    Git,
    Patch,
    folders_of,
    join_nul,
    quote_path,
    split_nul,
)
from servo_heartbeat.system.process import ToolError, run_tool

_SCRATCH_REF = "refs/heartbeat/patch"
# The store is temporary, so its packs need neither unpacking nor syncing.
_FAST_IMPORT = (
    *("-c", "fastimport.unpackLimit=0", "-c", "core.fsync=none"),
    *("fast-import", "--quiet", "--force", "--date-format=now"),
)


class Entry(Struct, frozen=True):
    """A file or a submodule in a git tree."""

    mode: FileMode
    object_id: str


class _Conflict(Exception):
    """The base has changed the same lines."""


class PatchStore:
    """A private git repository that holds the base commit and the patches on top of it."""

    def __init__(self, git_dir: Path, pristine: Path, commit: str) -> None:
        """`pristine` is a checkout that no agent has touched. Its ignore files and attributes apply."""
        self._git_dir = git_dir
        self._base = commit
        self._git = Git(pristine, GIT_DIR=git_dir, GIT_WORK_TREE=pristine)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """The base's files and submodules, by path."""
        return self._entries_of(self._base)

    @cached_property
    def folders(self) -> frozenset[str]:
        """Every folder of the base, at any depth."""
        return frozenset(folders_of(self.entries))

    def blobs(self, entries: Sequence[Entry | None]) -> list[Blob | None]:
        """Read the blob of each entry with one git call. None stays None."""
        files = [entry.object_id for entry in entries if entry and entry.mode is not FileMode.SUBMODULE]
        stream = BytesIO(self._git.run("cat-file", "--batch", stdin="\n".join(files).encode()))

        def next_blob(entry: Entry) -> Blob:
            if entry.mode is FileMode.SUBMODULE:
                return Blob(entry.mode, entry.object_id.encode())
            size = stream.readline().split()[-1]
            if size == b"missing":
                raise ToolError(f"this clone lacks the object {entry.object_id}")
            return Blob(entry.mode, stream.read(int(size) + 1)[:-1])

        return [next_blob(entry) if entry else None for entry in entries]

    def paths_with(self, texts: Iterable[str]) -> list[str]:
        """Return the base's text files that contain any of the texts. Of each, only the first line counts."""
        lines = {line for text in texts if (line := text.partition("\n")[0])}
        if not lines:
            return []
        command = ("grep", "--no-color", "-I", "-l", "-z", "-F", "-f", "-", self._base)
        output = self._git.run(*command, stdin=os.fsencode("\n".join(lines)), ok_codes=(0, 1))
        return [name.removeprefix(f"{self._base}:") for name in split_nul(output)]

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """Return those of the paths that the base's ignore files match."""
        # Without the ./ a name that starts with a colon would be pathspec magic.
        stdin = join_nul(f"./{path}" for path in paths)
        output = self._git.run(
            "check-ignore", "--no-index", "--stdin", "-z", stdin=stdin, ok_codes=(0, 1, 128)
        )
        return {path.removeprefix("./") for path in split_nul(output)}

    def content(self, object_id: str) -> bytes:
        """Return a blob's bytes. The id of all zeros, which a diff gives an absent file, has none."""
        return self._git.run("cat-file", "blob", object_id) if object_id.strip("0") else b""

    def entry_named_in(self, section: bytes) -> Entry | None:
        """Return the base's entry for the file that one section of a diff changes."""
        listing = self._git.run("apply", "--numstat", "-z", stdin=section, ok_codes=(0, 1, 128))
        return self.entries.get(os.fsdecode(listing).removesuffix("\0").split("\t", 2)[-1])

    def as_committed(self, patch: Patch) -> Patch:
        """Convert working files to the blobs that `git add` would store: encoding, line ends and `$Id$`.

        No filter runs, because the store's configuration defines none.
        """
        files = [change for change in patch if change.after and change.after.mode is not FileMode.SYMLINK]
        if not files:
            return patch
        folder = Path(tempfile.mkdtemp(dir=self._git_dir))
        try:
            # Git reads the base's attributes from the index. A patch that changes them is never proven.
            git = Git(folder, GIT_DIR=self._git_dir, GIT_WORK_TREE=folder)
            self._reset_index()
            paths = join_nul(change.path for change in files)
            attributes = git.run("check-attr", "--stdin", "-z", "working-tree-encoding", stdin=paths)
            converted = {
                change.path: self._as_added(git, change)
                for change, encoding in zip(files, attributes.split(b"\0")[2::3], strict=True)
                if encoding != b"unspecified" or _may_be_converted(change)
            }
        finally:
            remove_tree(folder)
        return tuple(converted.get(change.path, change) for change in patch)

    def commit(self, patch: Patch, message: str = "") -> str:
        """Commit the patch on top of the base, and return the commit's SHA."""
        stream = [
            f"commit {_SCRATCH_REF}\nmark :1\ncommitter {AUTHOR} now\n".encode(),
            _data_command(message.encode()),
            f"from {self._base}\n".encode(),
        ]
        # Deletions come first, because a file may replace a folder.
        for change in sorted(patch, key=lambda change: change.after is not None):
            if change.after is None:
                stream.append(f"D {quote_path(change.path)}\n".encode())
            else:
                header = f"M {change.after.mode} inline {quote_path(change.path)}\n"
                stream += [header.encode(), _data_command(change.after.content)]
        stream.append(b"\nget-mark :1\n")
        return self._git.text(*_FAST_IMPORT, stdin=b"".join(stream))

    def diff(self, commit: str, *options: str) -> bytes:
        """Return the diff from the base to the commit, in the form that `git apply` takes."""
        command = ("diff-tree", "-p", "--binary", *options, self._base, commit)
        return self._git.run("-c", "core.quotePath=false", *command)

    def applied(self, diff: bytes, *, reverse: bool = False) -> Patch | None:
        """Apply a diff to the base and return the resulting patch, or None if it does not apply."""
        self._reset_index()
        try:
            self._git.run("apply", "--cached", *(["--reverse"] if reverse else []), stdin=diff)
        except ToolError:
            return None
        return self.patch_to(self._git.text("write-tree"))

    def merged(self, patch: Patch) -> Patch | None:
        """Return a patch on another commit as one on the base, or None if their changes conflict."""
        current = self.blobs([self.entries.get(change.path) for change in patch])
        try:
            changes = [
                Change(change.path, blob, _merge(blob, change))
                for change, blob in zip(patch, current, strict=True)
            ]
        except _Conflict:
            return None
        return tuple(change for change in changes if change.before != change.after)

    def patch_to(self, tree: str) -> Patch:
        """Return the patch that turns the base into this tree or commit."""
        before = self.entries
        after = self._entries_of(tree)
        paths = sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
        old_blobs = self.blobs([before.get(path) for path in paths])
        new_blobs = self.blobs([after.get(path) for path in paths])
        return tuple(map(Change, paths, old_blobs, new_blobs))

    def pack(self, commit: str) -> bytes:
        """Return a git pack of the objects that the commit adds to the base."""
        revisions = f"{commit}\n^{self._base}\n"
        return self._git.run("pack-objects", "--revs", "--stdout", stdin=revisions.encode())

    def paths_in(self, commit: str) -> tuple[set[str], set[str]]:
        """Return the paths that a commit has, and those among them that differ from the base."""
        fields = split_nul(self._git.run("diff-tree", "-r", "-z", "--name-status", self._base, commit))
        statuses = dict(zip(fields[1::2], fields[::2], strict=True))
        changed = {path for path, status in statuses.items() if status != "D"}
        return (self.entries.keys() - statuses.keys()) | changed, changed

    def write_out(self, commit: str, paths: Iterable[str], folder: Path) -> bytes:
        """Write these files of the commit into the folder, and return an index file for the whole commit."""
        git = Git(folder, GIT_DIR=self._git_dir, GIT_WORK_TREE=folder)
        git.run("read-tree", commit)
        git.run("checkout-index", "--force", "-z", "--stdin", stdin=join_nul(sorted(paths)))
        return (self._git_dir / "index").read_bytes()

    def _reset_index(self) -> None:
        (self._git_dir / "index").write_bytes(self._base_index)

    @cached_property
    def _base_index(self) -> bytes:
        """The index file for the base. In a large project, writing it is much faster than `read-tree`."""
        self._git.run("read-tree", self._base)
        return (self._git_dir / "index").read_bytes()

    def _as_added(self, git: Git, change: Change) -> Change:
        """Return the change as git stores it. If git refuses, as for a wrong encoding, return it as it is."""
        assert change.after
        file = git.folder / change.path
        with suppress(ToolError, OSError):
            # Path.mkdir fails on a thousand nested folders.
            run_tool("mkdir", "-p", file.parent, variables={})
            file.write_bytes(change.after.content)
            git.run("update-index", "--add", "--replace", "--", change.path)
            return replace(change, after=replace(change.after, content=self.content(f":0:{change.path}")))
        return change

    def _entries_of(self, tree: str) -> dict[str, Entry]:
        entries = {}
        for line in split_nul(self._git.run("ls-tree", "-r", "-z", tree)):
            metadata, _, path = line.partition("\t")
            mode, _, object_id = metadata.split()
            entries[path] = Entry(FileMode(mode), object_id)
        return entries


def _merge(current: Blob | None, change: Change) -> Blob | None:
    """Return the current file with the change made to it, by a three-way merge."""
    before, after = change.before, change.after
    if any(blob and blob.mode is FileMode.SUBMODULE for blob in (current, before, after)):
        raise _Conflict
    if current in (before, after):
        return after
    if not (current and before and after) or FileMode.SYMLINK in (current.mode, before.mode, after.mode):
        raise _Conflict
    with tempfile.TemporaryDirectory(prefix="heartbeat-") as folder:
        files = {"current": current, "before": before, "after": after}
        for name, blob in files.items():
            Path(folder, name).write_bytes(blob.content)
        try:
            merged = Git(Path(folder)).run("merge-file", "--stdout", *files)
        except ToolError as error:
            raise _Conflict from error
    return Blob(after.mode if current.mode is before.mode else current.mode, merged)


def _may_be_converted(change: Change) -> bool:
    """Return whether the file has an expanded `$Id$`, or CRLF line ends that its blob did not have."""
    before, after = (blob.content if blob else b"" for blob in (change.before, change.after))
    return b"$Id:" in after or (b"\r\n" in after and b"\r\n" not in before)


def _data_command(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)
