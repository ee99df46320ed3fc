"""Reading what a person brings, up to a limit. A failure is an OSError, with the cause in `strerror`."""

import errno
import os
import stat
from pathlib import Path
from typing import BinaryIO

from servo_heartbeat.system.files import decode


def open_file(path: os.PathLike[str], limit: int) -> BinaryIO:
    """For a file at a known place. It may be a link, but no pipe or device, which might never end."""
    try:
        facts = os.stat(path)  # noqa: PTH116 (making a Path of each entry slows a large catalog of skills)
    except FileNotFoundError:
        if Path(path).is_symlink():  # Taken for absent, it would be passed over in silence.
            raise OSError(errno.EINVAL, "it is a link that leads nowhere") from None
        raise
    if not stat.S_ISREG(facts.st_mode):
        raise OSError(errno.EINVAL, "it is not a file")
    _check_size(facts.st_size, limit)
    return open(path, "rb")  # noqa: PTH123


def read_text(path: os.PathLike[str], limit: int) -> str:
    with open_file(path, limit) as file:
        return decode(file.read())


def read_argument(path: Path, limit: int) -> str:
    """For a file that is named on the command line. It may be a pipe, as in `<(...)`."""
    with path.open("rb") as file:
        content = file.read(limit + 1)
    _check_size(len(content), limit)
    return decode(content)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        power = (limit.bit_length() - 1) // 10
        unit = ("bytes", "KiB", "MiB", "GiB")[power]
        raise OSError(errno.EFBIG, f"it is over {limit / 1024**power:g} {unit}")
