"""Chooses the files of an artifact, packs them, and unpacks them safely."""

import io
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from servo_heartbeat.findings import Finding, Status
from servo_heartbeat.inbox.folder import TriageFolder, attempt_name, patch_name, trace_name, transcript_name
from servo_heartbeat.system.files import file_names_in

MAX_ARCHIVE_BYTES = 100 * 2**20
SIZE_LIMIT_MESSAGE = "is over the limit of 100 MiB packed, 500 MiB unpacked or 20,000 files"
_MAX_UNPACKED_BYTES = 500 * 2**20
_MAX_MEMBERS = 20_000
_MAX_NAME_BYTES = 200
_DIRECTORY_ENTRY_SIGNATURE = b"PK\x01\x02"
# With any other method, zipfile cannot limit the size of the decompressed data.
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_SAFE_PATH_PART = re.compile(r"(?!\.\.?$|\.git$)[^\0-\x1f\\:]+", re.IGNORECASE)
_EXCLUDED_SUFFIXES = (".lock", ".tmp")
_MAX_TRANSCRIPTS = 20
_MAX_UNPROVEN_PATCHES = 100

_Record = TypeVar("_Record")


class UnreadableArtifact(Exception):
    """An artifact that cannot be restored. The message ends the sentence "The artifact ..."."""


class ArtifactError(Exception):
    """The artifact was not saved. The message is the cause, and contains no token or signed URL."""


def prune(folder: TriageFolder, findings: Iterable[Finding]) -> None:
    """Delete the files of old and resolved attempts. A proven patch stays until its findings are resolved.

    The deleted files are still in the artifact of the run that made them.
    """
    for rank, (saved_as, statuses) in enumerate(_statuses_by_attempt(findings).items()):
        is_resolved = statuses == {Status.RESOLVED}
        if is_resolved or rank >= _MAX_TRANSCRIPTS:
            folder.remove(transcript_name(saved_as))
            folder.remove(trace_name(saved_as))
        if is_resolved or (rank >= _MAX_UNPROVEN_PATCHES and Status.PASSED not in statuses):
            folder.remove(patch_name(saved_as))
            folder.remove(attempt_name(saved_as))


def files_to_save(folder: Path) -> dict[str, bytes]:
    """Return the files for a folder's artifact. Raise ArtifactError if it is empty or unreadable."""
    if folder.is_symlink():
        raise ArtifactError(f"{folder} is a link, not a folder")
    try:
        files = read_regular_files(folder)
    except OSError as error:
        raise ArtifactError(f"{folder} cannot be archived: {error}") from error
    if not files:
        raise ArtifactError(f"{folder} holds no file to save")
    return files


def read_regular_files(folder: Path) -> dict[str, bytes]:
    """Return a folder's regular files by name, except for locks, temporary files and unsafe names.

    One unsafe name would make `unpack` reject the entire artifact.
    """
    files = {}
    for name in sorted(file_names_in(folder, _MAX_NAME_BYTES)):
        path = folder / name
        is_regular = stat.S_ISREG(path.lstat().st_mode)
        if is_regular and _is_safe_name(name) and not name.endswith(_EXCLUDED_SUFFIXES):
            files[name] = path.read_bytes()
    return files


def could_be_restored(files: Mapping[str, bytes]) -> bool:
    """Return whether an artifact of these files would be within the size limits for restoring."""
    sizes = [len(content) for content in files.values()]
    is_surely_small = sum(sizes) < MAX_ARCHIVE_BYTES // 2
    return _are_within_limits(sizes) and (is_surely_small or len(pack(files)) <= MAX_ARCHIVE_BYTES)


def pack(files: Mapping[str, bytes]) -> bytes:
    """Return the files as a zip archive."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def unpack(content: bytes, is_wanted: Callable[[zipfile.ZipInfo], bool] = lambda _: True) -> dict[str, bytes]:
    """Return an archive's wanted files by name. Raise UnreadableArtifact if it is unsafe or damaged."""
    # Check this first, because zipfile reads the archive's entire directory, however long it is.
    if content.count(_DIRECTORY_ENTRY_SIGNATURE) > 2 * _MAX_MEMBERS:
        raise UnreadableArtifact(SIZE_LIMIT_MESSAGE)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            _check_members(members)
            # Without a size, `read` would decompress all the data before it applies the stated size.
            wanted = filter(is_wanted, members)
            return {member.filename: archive.open(member).read(member.file_size) for member in wanted}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, IndexError) as error:
        raise UnreadableArtifact("is damaged") from error


def read_record(files: dict[str, bytes], name: str, record_type: type[_Record]) -> _Record:
    """Decode one JSON file of an artifact. Raise UnreadableArtifact if it is missing or invalid."""
    try:
        return msgspec.json.decode(files.get(name, b""), type=record_type)
    except (ValueError, RecursionError) as error:
        raise UnreadableArtifact(f"has no readable {name}") from error


def _statuses_by_attempt(findings: Iterable[Finding]) -> dict[str, set[Status]]:
    """Map the id under which each attempt is saved to the statuses of its findings, newest first."""
    dated = (
        (outcome.dispatched_at or "", outcome.lead or finding.finding_id, finding.status)
        for finding in findings
        if (outcome := finding.outcome)
    )
    attempts: dict[str, set[Status]] = {}
    for _, saved_as, status in sorted(dated, reverse=True):
        attempts.setdefault(saved_as, set()).add(status)
    return attempts


def _check_members(members: list[zipfile.ZipInfo]) -> None:
    if not _are_within_limits([member.file_size for member in members]):
        raise UnreadableArtifact(SIZE_LIMIT_MESSAGE)
    names = {member.filename for member in members}
    for member in members:
        name = member.filename
        is_link = stat.S_ISLNK(member.external_attr >> 16)
        if is_link or not _is_safe_name(name) or _has_file_as_parent(name, names):
            raise UnreadableArtifact("holds a link, or a name that is too long or leads out of its folder")
        if member.compress_type not in _COMPRESSION_METHODS:
            raise UnreadableArtifact("is not compressed with deflate")


def _are_within_limits(sizes: Collection[int]) -> bool:
    return len(sizes) <= _MAX_MEMBERS and sum(sizes) <= _MAX_UNPACKED_BYTES


def _is_safe_name(name: str) -> bool:
    is_short = name.isprintable() and len(name.encode()) <= _MAX_NAME_BYTES
    return is_short and all(map(_SAFE_PATH_PART.fullmatch, name.split("/")))


def _has_file_as_parent(name: str, names: Collection[str]) -> bool:
    return any(name[:end] in names for end, character in enumerate(name) if character == "/")
