"""Where skills are searched for, in the working tree and in a commit."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from servo_heartbeat.render.words import first_few
from servo_heartbeat.system.git import Blob, FileMode, Git, split_nul

LOCK_FILE = ".servo/skills.lock"

_PROJECT_ROOTS = (".claude/skills", ".agents/skills", ".github/skills", ".hermes/skills")
_HOME_ROOTS = (*_PROJECT_ROOTS, ".codex/skills", ".copilot/skills")
_MAX_LINK_CHAIN = 8


class Root(Struct, frozen=True):
    """A folder that is searched for skills."""

    path: Path
    label: str  # the path as it is shown to people
    in_project: bool
    is_configured: bool = False


class SkillTree(Struct, frozen=True):
    """The project's files: the working tree, or a folder with the skills of one commit."""

    top: Path  # the root of the repository, which no link may lead out of
    target: Path
    ignored: frozenset[str] = frozenset()  # the absolute paths that git ignores


def skill_roots(target: Path, top: Path, configured: Sequence[str], home: Path) -> Iterator[Root]:
    """Yield the roots in order of precedence: the project's, the configured ones, and then the user's."""
    for name in _PROJECT_ROOTS:
        yield Root(target / name, name, in_project=True)
    for name in configured:
        path = Path(os.path.normpath(home / name[2:] if name.startswith("~/") else target / name))
        yield Root(path, name.rstrip("/"), in_project=path.is_relative_to(top), is_configured=True)
    for name in _HOME_ROOTS:
        yield Root(home / name, f"~/{name}", in_project=False)


def working_tree(target: Path, configured: Sequence[str], home: Path) -> tuple[SkillTree, str | None]:
    """Return the working tree, and a notice if a beat would see other skills, as it reads a commit."""
    top = Git(target).text_or_none("rev-parse", "--show-toplevel")
    if top is None:
        return SkillTree(target, target), "This is no git repository. A beat reads skills from a commit."
    roots = [root.path for root in skill_roots(target, Path(top), configured, home) if root.in_project]
    skill_paths = _with_link_targets(map(str, (*roots, target / LOCK_FILE)), top)
    if not skill_paths:
        return SkillTree(Path(top), target), None
    options = ("--porcelain", "-z", "--no-renames", "--ignored=matching", "--untracked-files=all")
    git = Git(Path(top), GIT_LITERAL_PATHSPECS="1")
    output = git.text_or_none("status", *options, "--", *skill_paths) or ""
    statuses = {f"{top}/{line[3:]}".rstrip("/"): line[:2] for line in split_nul(os.fsencode(output))}
    ignored = frozenset(path for path, status in statuses.items() if status == "!!")
    uncommitted = [path for path in statuses if path not in ignored or _hides_a_skill(path, skill_paths)]
    return SkillTree(Path(top), target, ignored), _uncommitted_notice(uncommitted, target)


def extract_paths(
    wanted: Iterable[str], paths: Collection[str], read: Callable[[list[str]], list[Blob | None]], top: Path
) -> None:
    """Write a commit's files under the `wanted` paths into `top`, along with the targets of their links.

    `paths` lists every file of the commit, and `read` returns the blobs of some of them.
    """
    links: dict[str, str] = {}
    written: set[str] = set()
    for _ in range(_MAX_LINK_CHAIN):
        wanted = {_follow_link(links, path) for path in wanted}
        batch = [path for path in related_paths(wanted, paths) if path not in written]
        if not batch:
            break
        written.update(batch)
        for path, blob in zip(batch, read(batch), strict=True):
            if blob and blob.mode is FileMode.SYMLINK:
                links[path] = os.fsdecode(blob.content)
                wanted.add(path)
            elif blob and blob.mode is not FileMode.SUBMODULE:
                write_blob(top / path, blob)
    # Links are created last, so that no file or folder is written through one.
    for path in links:
        (top / path).parent.mkdir(parents=True, exist_ok=True)
    for path, destination in links.items():
        (top / path).symlink_to(destination)


def related_paths(wanted: Collection[str], paths: Collection[str]) -> list[str]:
    """Return the paths at or under a wanted one, and those above one, which can only be links."""
    folders = tuple("" if path == "." else f"{path}/" for path in wanted)
    parents = {str(parent) for path in wanted for parent in Path(path).parents}
    return [path for path in paths if f"{path}/".startswith(folders) or path in parents]


def write_blob(file: Path, blob: Blob) -> None:
    """Write a regular file with its mode, and create its folders."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(blob.content)
    file.chmod(0o755 if blob.mode is FileMode.EXECUTABLE else 0o644)


def _with_link_targets(paths: Iterable[str], top: str) -> list[str]:
    """Return the real paths of these paths and of the links under them, if they are in the repository."""
    real_paths: list[str] = []
    pending = [(path, True) for path in paths if os.path.lexists(path)]
    while pending:
        path, must_resolve = pending.pop()
        if must_resolve:
            path = os.path.realpath(path)
            if path in real_paths or not f"{path}/".startswith(f"{top}/"):
                continue
            real_paths.append(path)
        with suppress(OSError):
            entries = [entry for entry in os.scandir(path) if entry.is_symlink() or entry.is_dir()]
            pending += [(entry.path, entry.is_symlink()) for entry in entries]
    return real_paths


def _hides_a_skill(ignored: str, skill_paths: Iterable[str]) -> bool:
    if Path(ignored, "SKILL.md").exists():
        return True
    return any(Path(path).is_relative_to(ignored) for path in skill_paths)


def _uncommitted_notice(paths: Sequence[str], target: Path) -> str | None:
    if not paths:
        return None
    shown = first_few([os.path.relpath(path, target) for path in paths], 1)
    return f"Not committed yet: {shown}. A beat reads skills and their lock from the base commit."


def _follow_link(links: dict[str, str], path: str) -> str:
    """Return where the path leads if it is one of the links or is under one. Otherwise return it as it is."""
    for link, destination in links.items():
        if f"{path}/".startswith(f"{link}/"):
            target = posixpath.join(posixpath.dirname(link), destination)
            return posixpath.normpath(target + path.removeprefix(link))
    return path
