"""Opens a downloaded artifact. Nothing of it is written until all of it has been checked."""

import io
import re
import stat
import zipfile
import zlib
from typing import TypeVar

import msgspec

MAX_ARCHIVE_BYTES = 100 * 2**20
_MAX_UNPACKED_BYTES = 500 * 2**20
_MAX_MEMBERS = 20_000
_PART = re.compile(r"(?!\.\.?$|\.git$)[^\0-\x1f\\:]{1,200}", re.IGNORECASE)

_Record = TypeVar("_Record")


class Unreadable(Exception):
    """Its message ends the sentence "The artifact ..."."""


def unpack(content: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            _check(members)
            return {member.filename: archive.read(member) for member in members}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise Unreadable("is damaged") from error


def record_in(files: dict[str, bytes], name: str, kind: type[_Record]) -> _Record:
    try:
        return msgspec.json.decode(files.get(name, b""), type=kind)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"has no readable {name}") from error


def _check(members: list[zipfile.ZipInfo]) -> None:
    # zipfile reads no more of a member than its stated size, so the sum is a real bound.
    if len(members) > _MAX_MEMBERS or sum(member.file_size for member in members) > _MAX_UNPACKED_BYTES:
        raise Unreadable("is too large")
    names = {member.filename for member in members}
    for member in members:
        parts = member.filename.split("/")
        is_in_a_file = any("/".join(parts[:depth]) in names for depth in range(1, len(parts)))
        if stat.S_ISLNK(member.external_attr >> 16) or is_in_a_file or not all(map(_PART.fullmatch, parts)):
            raise Unreadable("holds a link, or a name that leads out of its folder")
