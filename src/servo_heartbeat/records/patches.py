"""A patch: what an agent changed, file by file."""

from enum import StrEnum

from msgspec import Struct


class Mode(StrEnum):
    """Git's kinds of tree entry."""

    FILE = "100644"
    EXECUTABLE = "100755"
    SYMLINK = "120000"
    SUBMODULE = "160000"


class Blob(Struct, frozen=True):
    mode: Mode
    content: bytes  # for a symlink, where it points


class Change(Struct, frozen=True):
    path: str  # from the repository's root, with forward slashes
    before: Blob | None  # None for a new file
    after: Blob | None  # None for a deleted one


Patch = tuple[Change, ...]
