"""The rules that reject a patch as unsafe to keep: secrets, paths out of the tree, submodules and size."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Final

from servo_heartbeat.proof.rules.base import RuleContext, Violation, content_of, text_of
from servo_heartbeat.proof.rules.table import Rule
from servo_heartbeat.system.git import Blob, Change, FileMode, Patch
from servo_heartbeat.system.secrets import Secrets

MAX_FILES: Final = 500
MAX_BYTES: Final = 2 * 1024 * 1024
_MAX_LINKS_FOLLOWED = 40  # the same limit as in Linux

_SEPARATOR = re.compile(r"[/\\]")
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")
# These two also match the short names that Windows gives to the same files.
_GIT = re.compile(r"\.git|git~\d")
_GITMODULES = re.compile(r"\.gitmodules|gitmod~\d")


def check_safety(patch: Patch, context: RuleContext) -> tuple[Violation, ...]:
    """Return the violations that make a patch unsafe to keep."""
    # Secrets are reported alone, because the other checks would repeat a secret that is in a path.
    return tuple(check_secrets(patch, context)) or (*_check_paths(patch, context), *_check_size(patch))


def check_secrets(patch: Patch, context: RuleContext) -> Iterator[Violation]:
    """Report each added secret, and each one in a path, because a saved patch must spell out its paths."""
    renamed = _renamed_paths(patch)
    for change in patch:
        path = context.secrets.redact(change.path)
        if path != change.path or (change.path not in renamed and _adds_secret(change, context.secrets)):
            yield Violation(Rule.HOLDS_SECRET, path, "Take the key or token out of this file.")


def _renamed_paths(patch: Patch) -> set[str]:
    """Return the new paths that git shows as exact renames. It uses each deleted file for only one."""
    deleted = Counter(_rename_key(change.before) for change in patch if change.before and not change.after)
    renamed = set()
    for change in patch:
        if change.after and not change.before and deleted[key := _rename_key(change.after)]:
            deleted[key] -= 1
            renamed.add(change.path)
    return renamed


def _rename_key(blob: Blob) -> tuple[bool, bytes]:
    return blob.mode is FileMode.SYMLINK, blob.content


def _adds_secret(change: Change, secrets: Secrets) -> bool:
    """Return whether a line with a secret is new. One that moved, or only has a new line end, is not."""
    if not (change.after and secrets.appear_in(change.after.content)):
        return False
    is_link = change.after.mode is FileMode.SYMLINK
    if not change.before or _has_mode(change.before, FileMode.SYMLINK) != is_link:
        return True  # To git, a link in place of a file is a new file, and so is the reverse.
    if b"\0" in change.after.content:  # A binary file has no lines, so count its secrets.
        return bool(secrets.count_in(change.after.content) - secrets.count_in(change.before.content))
    before, after = (
        Counter(line.rstrip(b"\r") for line in blob.content.split(b"\n"))
        for blob in (change.before, change.after)
    )
    added = after - before
    return any(line.rstrip(b"\r") in added for line in secrets.redacted_lines(change.after.content))


def _check_paths(patch: Patch, context: RuleContext) -> Iterator[Violation]:
    """Yield a violation for each submodule, and each path or symlink that leaves the tree or enters .git."""
    links = {
        _normalize_path(change.path): text_of(change.after)
        for change in patch
        if _has_mode(change.after, FileMode.SYMLINK)
    }
    untouched = context.tracked - {change.path for change in patch}
    base_files = frozenset(map(_normalize_path, untouched)) if links else frozenset()
    for change in patch:
        parts = _SEPARATOR.split(change.path)
        if _ABSOLUTE.match(change.path) or ".." in parts or any(_is_named(_GIT, part) for part in parts):
            why = "Remove this path: it is outside the tree or inside .git."
            yield Violation(Rule.ESCAPES_TREE, change.path, why)
        elif _has_mode(change.before, FileMode.SUBMODULE) or _has_mode(change.after, FileMode.SUBMODULE):
            why = "Undo this change: a patch may not add, move or remove a submodule or a nested repository."
            yield Violation(Rule.SUBMODULE, change.path, why)
        elif _is_named(_GITMODULES, parts[-1]):
            why = "Undo this change: a patch may not change submodules."
            yield Violation(Rule.SUBMODULE, change.path, why)
        elif _has_mode(change.after, FileMode.SYMLINK) and not _stays_inside(change.path, links, base_files):
            why = "Remove this symlink: it does not lead to a place inside the tree."
            yield Violation(Rule.ESCAPES_TREE, change.path, why)


def _stays_inside(path: str, links: Mapping[str, str], base_files: frozenset[str]) -> bool:
    """Return whether the path stays in the tree when it is resolved through the patch's symlinks."""
    resolved: list[str] = []
    remaining = path.split("/")
    links_followed = 0
    while remaining:
        part = remaining.pop(0)
        current = _normalize_path("/".join([*resolved, part]))
        if part == "..":
            if not resolved:
                return False
            resolved.pop()
        elif current in links:
            links_followed += 1
            if links_followed > _MAX_LINKS_FOLLOWED or _ABSOLUTE.match(links[current]):
                return False
            remaining = _SEPARATOR.split(links[current]) + remaining
        # A tracked file that is used as a folder must be a symlink in the base, which may lead anywhere.
        elif _is_named(_GIT, part) or (current in base_files and ".." in remaining):
            return False
        elif part not in ("", "."):
            resolved.append(part)
    return True


def _has_mode(blob: Blob | None, mode: FileMode) -> bool:
    return blob is not None and blob.mode is mode


def _is_named(name: re.Pattern[str], part: str) -> bool:
    """Return whether a path part has this name. Windows ignores `:stream`, and trailing dots and spaces."""
    return bool(name.fullmatch(_normalize_path(part).partition(":")[0].rstrip(". ")))


def _normalize_path(path: str) -> str:
    """Return the path as macOS compares it: without case and without invisible characters."""
    letters = unicodedata.normalize("NFKC", path)
    return "".join(letter for letter in letters if unicodedata.category(letter) != "Cf").casefold()


def _check_size(patch: Patch) -> Iterator[Violation]:
    if len(patch) > MAX_FILES:
        folders = Counter(change.path.partition("/")[0] for change in patch)
        why = f"Change at most {MAX_FILES} files, not {len(patch)}; leave generated files out."
        yield Violation(Rule.TOO_LARGE, folders.most_common(1)[0][0], why)
        return
    sizes = Counter({change.path: _changed_bytes(change) for change in patch})
    if sizes.total() > MAX_BYTES:
        why = f"Change at most {MAX_BYTES:,} bytes, not {sizes.total():,}; leave generated files out."
        yield Violation(Rule.TOO_LARGE, sizes.most_common(1)[0][0], why)


def _changed_bytes(change: Change) -> int:
    before, after = (Counter(content_of(blob).splitlines(True)) for blob in (change.before, change.after))
    return sum(len(line) * count for line, count in ((before - after) + (after - before)).items())
