"""Reading files as people save them, and writing them so that a kill leaves the old or the new."""

import codecs
import errno
import os
import shutil
import stat
from pathlib import Path

_LEAST_FREE_BYTES = 2**20
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(content: bytes) -> str:
    """Text from any editor: UTF-8 or UTF-16, with or without a mark, else Windows' own code page."""
    marked = (name for mark, name in _BYTE_ORDER_MARKS if content.startswith(mark))
    try:
        text = content.decode(next(marked, None) or _unmarked_encoding(content))
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unmarked_encoding(content: bytes) -> str:
    if content[1:4:2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if content[0:4:2] == b"\0\0" else "utf-8"


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_plain_file(path: Path, limit: int) -> bytes | None:
    """A file that a child may have left: None if it is absent, too large, a link, a pipe or a device."""
    try:
        facts = path.lstat()
        if stat.S_ISREG(facts.st_mode) and facts.st_size <= limit:
            return path.read_bytes()
    except OSError:
        pass
    return None


def remove_tree(folder: Path) -> None:
    """Also removes what tools leave read-only, such as Go's module cache."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.is_dir() or folder.is_symlink():
        return
    folder.chmod(stat.S_IRWXU)
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            if not child.is_symlink():
                child.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def make_self_ignoring(folder: Path, within: Path) -> None:
    """Makes a folder that git passes over. A committed link must not lead heartbeat's writes elsewhere."""
    if not Path(os.path.realpath(folder)).is_relative_to(within):
        raise OSError(errno.ELOOP, "a link leads out of the target")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".gitignore").is_file():
        write_atomically(folder / ".gitignore", b"*\n")


def check_free_space(folder: Path) -> None:
    """After a child has failed, in words of its own that may not name the cause."""
    if folder.is_dir() and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def is_disk_full(said: str) -> bool:
    """By the words of an error, as one from git or another child has no number."""
    return any(os.strerror(number) in said for number in (errno.ENOSPC, errno.EDQUOT))
