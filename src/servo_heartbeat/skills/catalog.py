"""Finds the skills, reads their files, and records approvals in `.servo/skills.lock`."""

import hashlib
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.skills.locations import LOCK_FILE, Root, SkillTree
from servo_heartbeat.skills.metadata import Fields, Malformed, parse_fields, split_front_matter
from servo_heartbeat.skills.models import Approval, SkippedFile
from servo_heartbeat.skills.skill import MANIFEST_FILE, POLICY_FILE, SKILL_FILE, Skill, build_skill
from servo_heartbeat.system.files import read_text, write_atomically
from servo_heartbeat.system.git import Blob, FileMode
from servo_heartbeat.system.json_output import to_json

_MAX_SKILL_FILES = 2000
_MAX_SKILL_BYTES = 32 * 2**20
_MAX_SKILL_DEPTH = 32  # folders inside one skill
_MAX_METADATA_BYTES = 2**20
_MAX_LOCK_BYTES = 16 * 2**20  # about 50,000 skills
_MAX_SEARCH_DEPTH = 6
_MAX_FOLDERS_WITHOUT_SKILL = 2000  # under one root

_NOT_PART_OF_A_SKILL = (".git", ".DS_Store", "__pycache__")
_NOT_SEARCHED = (*_NOT_PART_OF_A_SKILL, "node_modules", ".venv", ".servo")
_MISNAMED_SKILL_FILE = re.compile(r"skill\.md(\.txt)?", re.IGNORECASE)

Files = Mapping[str, Blob]  # by path inside the skill's folder
_Entries = dict[str, os.DirEntry[str]]


class _LockFile(msgspec.Struct, frozen=True):
    version: Literal[1]
    skills: dict[str, Approval]


class _PendingFolder(NamedTuple):
    path: str
    label: str  # the path as it is shown to people
    depth: int
    may_be_link: bool
    is_in_skill: bool


class Catalog:
    """The skills under some roots, and their approvals. What cannot be read is listed in `problems`."""

    def __init__(self, tree: SkillTree, roots: Iterable[Root]) -> None:
        self.skills: dict[str, Skill] = {}
        self.personal: set[str] = set()  # the names of the skills from outside the project
        self.approvals: dict[str, Approval] = {}
        self.problems: list[SkippedFile] = []
        self._tree = tree
        self._visited: set[str] = set()
        try:
            self.approvals = read_lock(tree)
        except Malformed as error:
            hint = "No skill is approved until you restore it, or remove it and approve again"
            self._skip(LOCK_FILE, f"{error}. {hint}")
        for root in roots:
            for folder, label, entries in self._skill_folders(root):
                self._add(folder, label, entries, root)

    def find(self, name: str) -> Skill | None:
        """Return the skill with this name, or else the first with this id or folder name."""
        if name in self.skills:
            return self.skills[name]
        return next((skill for skill in self.skills.values() if skill.is_named(name)), None)

    def hint_for(self, unknown_name: str) -> str:
        similar = get_close_matches(unknown_name, self.skills, n=1)
        return f"Did you mean {similar[0]}?" if similar else "Run `heartbeat skills list` to see the names."

    def files(self, skill: Skill) -> Files:
        """Read a skill's files from disk, except those that git ignores. Raises Malformed."""
        # Routing reads the metadata files even if git ignores them, so an approval must cover them.
        metadata = {str(skill.folder / name) for name in (SKILL_FILE, MANIFEST_FILE, POLICY_FILE)}
        ignored = self._tree.ignored
        if ignored & metadata:  # The set can be large, so it is copied only when needed.
            ignored -= metadata
        return _read_files(skill.folder, self._boundary(skill.name not in self.personal), ignored)

    def _skill_folders(self, root: Root) -> Iterator[tuple[str, str, _Entries]]:
        """Search a root breadth first. Yield the path, label and entries of each folder with a SKILL.md."""
        if not os.path.isdir(root.path):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
            if root.is_configured:
                self._skip(root.label, "this root from the config is not a folder")
            return
        boundary = self._boundary(root.in_project)
        pending = deque([_PendingFolder(str(root.path), root.label, 0, may_be_link=True, is_in_skill=False)])
        folders_without_skill = 0
        while pending:
            folder, label, depth, may_be_link, is_in_skill = pending.popleft()
            try:
                folder = str(_resolve_link(Path(folder), boundary)) if may_be_link else folder
                entries = self._list_once(folder)
            except Malformed as error:
                self._skip(label, str(error))
                continue
            if SKILL_FILE in entries:
                is_in_skill = True
                yield folder, label, entries
            elif not is_in_skill and (misnamed := _misnamed_skill_file(entries)):
                self._skip(f"{label}/{misnamed}", f"it must be named {SKILL_FILE}")
            elif not is_in_skill:
                folders_without_skill += 1
                if folders_without_skill > _MAX_FOLDERS_WITHOUT_SKILL:
                    self._skip(root.label, f"the search stopped after {_MAX_FOLDERS_WITHOUT_SKILL:,} folders")
                    return
            if depth < _MAX_SEARCH_DEPTH:
                pending += (
                    _PendingFolder(entry.path, f"{label}/{name}", depth + 1, entry.is_symlink(), is_in_skill)
                    for name, entry in entries.items()
                    if name not in _NOT_SEARCHED and os.path.isdir(entry)  # noqa: PTH112
                )

    def _list_once(self, folder: str) -> _Entries:
        """Return a folder's entries, or none on a second visit. One root is often a link to another."""
        if folder in self._visited:
            return {}
        self._visited.add(folder)
        try:
            return dict(sorted((entry.name, entry) for entry in os.scandir(folder)))
        except OSError as error:
            raise Malformed(f"it cannot be read: {error.strerror}") from error

    def _add(self, folder: str, label: str, entries: _Entries, root: Root) -> None:
        boundary = self._boundary(root.in_project)
        manifest = policy = Fields()
        current_file = SKILL_FILE  # the file that an error is reported for
        try:
            if not label.isprintable():
                raise Malformed("its folder's name cannot be printed")
            text = _read_metadata(entries[SKILL_FILE], boundary)
            front_matter = parse_fields(split_front_matter(text)[0], first_line=2)
            if MANIFEST_FILE in entries:
                current_file = MANIFEST_FILE
                manifest = parse_fields(_read_metadata(entries[MANIFEST_FILE], boundary))
            if "agents" in entries and os.path.lexists(policy_file := Path(folder, POLICY_FILE)):
                current_file = POLICY_FILE
                policy = parse_fields(_read_metadata(_resolve_link(policy_file, boundary), boundary))
            current_file = SKILL_FILE
            skill = build_skill(Path(folder), label, len(text), front_matter, manifest, policy)
        except Malformed as error:
            self._skip(f"{label}/{current_file}", str(error))
            return
        if earlier := self.skills.get(skill.name):
            self._skip(label, f"{earlier.path} has the same name, {skill.name}, and comes first")
            return
        self.skills[skill.name] = skill
        if not root.in_project:
            self.personal.add(skill.name)

    def _boundary(self, is_in_project: bool) -> Path:
        """Return the folder that a skill's links must stay in. A personal skill may link anywhere."""
        return self._tree.top if is_in_project else Path("/")

    def _skip(self, path: str, detail: str) -> None:
        self.problems.append(SkippedFile(os.fsencode(path).decode(errors="replace"), detail))


def approve(names: Iterable[str] | None, catalog: Catalog, tree: SkillTree) -> list[Skill]:
    """Record the current files of some skills in the lock, and return those skills.

    If one of `names` cannot be approved, none is. With None, every skill that can be read is approved.
    """
    try:
        approvals = read_lock(tree)
    except Malformed as error:
        problem = f"{LOCK_FILE} cannot be updated, because {error}"
        hint = "Restore it from git, or remove it and approve each skill again. It was not changed."
        raise Refusal(Reason.INVALID_INPUT, problem, hint) from error
    skills = catalog.skills.values() if names is None else [_require_skill(name, catalog) for name in names]
    approved = []
    for skill in skills:
        try:
            approvals[skill.name] = approval_of(skill, catalog.files(skill))
            approved.append(skill)
        except Malformed as error:
            if names is not None:
                problem = f"{skill.path} cannot be approved: {error}"
                raise Refusal(Reason.INVALID_INPUT, problem, "Fix it. Nothing was approved.") from error
            catalog.problems.append(SkippedFile(skill.path, str(error)))
    if approved:
        _write_lock(tree.target, approvals)
        catalog.approvals = approvals
    return approved


def approval_of(skill: Skill, files: Files) -> Approval:
    """Return the entry that the lock would hold for a skill with these files."""
    manifest = _digest_files({MANIFEST_FILE: files[MANIFEST_FILE]}) if MANIFEST_FILE in files else None
    return Approval(skill.id, skill.publisher, skill.version, _digest_files(files), manifest, skill.scopes)


def read_lock(tree: SkillTree) -> dict[str, Approval]:
    """Return the approvals by skill name, or none if there is no lock. Raises Malformed."""
    try:
        text = read_text(_resolve_link(tree.target / LOCK_FILE, tree.top), _MAX_LOCK_BYTES)
        return msgspec.json.decode(text, type=_LockFile, strict=False).skills
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise Malformed(f"it cannot be read: {error.strerror}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise Malformed(f"it is not a lock file: {error}") from error


def _misnamed_skill_file(names: Iterable[str]) -> str | None:
    return next(filter(_MISNAMED_SKILL_FILE.fullmatch, names), None)


def _require_skill(name: str, catalog: Catalog) -> Skill:
    if skill := catalog.find(name):
        return skill
    hint = catalog.hint_for(name)
    raise Refusal(Reason.INVALID_INPUT, f"no skill is named {name!r}", f"{hint} Nothing was approved.")


def _write_lock(target: Path, approvals: Mapping[str, Approval]) -> None:
    path = target / LOCK_FILE
    hint = "Make .servo a real, writable folder."
    if not Path(os.path.realpath(path.parent)).is_relative_to(target):
        raise Refusal(Reason.INVALID_INPUT, ".servo is a link that leads out of the target", hint)
    try:
        lock = _LockFile(version=1, skills=dict(sorted(approvals.items())))
        write_atomically(path, msgspec.json.format(to_json(lock)) + b"\n")
    except OSError as error:
        problem = f"{LOCK_FILE} cannot be written: {error.strerror}"
        raise Refusal(Reason.INVALID_INPUT, problem, hint) from error


def _digest_files(files: Files) -> str:
    hasher = hashlib.sha256()
    for name, blob in sorted(files.items()):
        hasher.update(b"%b %b\0%d\0" % (blob.mode.encode(), os.fsencode(name), len(blob.content)))
        hasher.update(blob.content)
    return f"sha256:{hasher.hexdigest()}"


def _read_metadata(file: os.DirEntry[str] | Path, boundary: Path) -> str:
    try:
        path = _resolve_link(Path(file), boundary) if file.is_symlink() else file
        return read_text(path, _MAX_METADATA_BYTES)
    except OSError as error:
        raise Malformed(f"it cannot be read: {error.strerror}") from error


def _read_files(folder: Path, boundary: Path, ignored: frozenset[str]) -> Files:
    """Read every regular file under a folder. Links are followed, and must stay inside `boundary`."""
    files: dict[str, Blob] = {}
    total_bytes = 0
    try:
        for count, (name, path) in enumerate(_walk(folder.resolve(), "", boundary, ignored), start=1):
            status = path.stat()
            total_bytes += status.st_size
            if total_bytes > _MAX_SKILL_BYTES or count > _MAX_SKILL_FILES:
                raise Malformed(f"it has over {_MAX_SKILL_FILES:,} files or {_MAX_SKILL_BYTES // 2**20} MiB")
            if stat.S_ISREG(status.st_mode):
                mode = FileMode.EXECUTABLE if status.st_mode & stat.S_IXUSR else FileMode.FILE
                files[name] = Blob(mode, _normalise_line_endings(path.read_bytes()))
    except OSError as error:
        raise Malformed(f"{Path(error.filename).name} cannot be read: {error.strerror}") from error
    return files


def _walk(folder: Path, prefix: str, boundary: Path, ignored: frozenset[str]) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the real path of every file and folder under `folder`."""
    if prefix.count("/") > _MAX_SKILL_DEPTH:
        raise Malformed(f"its links form a loop, or it is over {_MAX_SKILL_DEPTH} folders deep")
    for entry in list(os.scandir(folder)):
        if entry.name in _NOT_PART_OF_A_SKILL or entry.path in ignored:
            continue
        path = _resolve_link(Path(entry), boundary) if entry.is_symlink() else Path(entry)
        yield prefix + entry.name, path
        if entry.is_dir():
            yield from _walk(path, f"{prefix}{entry.name}/", boundary, ignored)


def _resolve_link(link: Path, boundary: Path) -> Path:
    destination = Path(os.path.realpath(link))
    if not destination.is_relative_to(boundary):
        raise Malformed(f"the link {link.name} leads out of the repository")
    return destination


def _normalise_line_endings(content: bytes) -> bytes:
    """Convert CRLF to LF in text. Git may do the same in a commit, and that must not undo an approval."""
    return content if b"\0" in content else content.replace(b"\r\n", b"\n")
