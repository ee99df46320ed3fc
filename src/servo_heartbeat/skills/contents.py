"""All the files of one skill, and their digest. What is digested is exactly what an agent is given."""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from servo_heartbeat.records.patches import Blob, Mode
from servo_heartbeat.skills.fields import Malformed

LITTER = (".git", ".DS_Store", "__pycache__")

_MOST_FILES = 2000
_MOST_BYTES = 32 * 2**20

Files = Mapping[str, Blob]


def read_files(folder: Path, fence: Path, ignored: frozenset[str]) -> Files:
    """Links are followed, as far as the fence."""
    files: dict[str, Blob] = {}
    room = _MOST_BYTES
    try:
        for count, (name, path) in enumerate(_walk(folder.resolve(), "", fence, ignored)):
            facts = path.stat()
            room -= facts.st_size
            if room < 0 or count >= _MOST_FILES:
                raise Malformed(f"it has over {_MOST_FILES:,} files or {_MOST_BYTES >> 20} MiB")
            if stat.S_ISREG(facts.st_mode):
                mode = Mode.EXECUTABLE if facts.st_mode & stat.S_IXUSR else Mode.FILE
                files[name] = Blob(mode, _as_git_keeps_it(path.read_bytes()))
    except OSError as error:
        raise Malformed(f"{Path(error.filename).name} cannot be read: {error.strerror}") from error
    return files


def digest_of(files: Files) -> str:
    whole = hashlib.sha256()
    for name, blob in sorted(files.items()):
        whole.update(b"%b %b\0%d\0" % (blob.mode.encode(), os.fsencode(name), len(blob.content)))
        whole.update(blob.content)
    return f"sha256:{whole.hexdigest()}"


def followed(link: Path, fence: Path) -> Path:
    destination = Path(os.path.realpath(link))
    if not destination.is_relative_to(fence):
        raise Malformed(f"the link {link.name} leads out of the repository")
    return destination


def _walk(folder: Path, prefix: str, fence: Path, ignored: frozenset[str]) -> Iterator[tuple[str, Path]]:
    if prefix.count("/") > 32:
        raise Malformed("its links lead in a circle")
    for entry in list(os.scandir(folder)):
        if entry.name in LITTER or entry.path in ignored:
            continue
        path = followed(Path(entry), fence) if entry.is_symlink() else Path(entry)
        yield prefix + entry.name, path
        if entry.is_dir():
            yield from _walk(path, f"{prefix}{entry.name}/", fence, ignored)


def _as_git_keeps_it(content: bytes) -> bytes:
    """Git may change the line ends of text between a person's disk and the commit."""
    return content if b"\0" in content else content.replace(b"\r\n", b"\n")
