"""Temp folders for checkouts. One that a kill leaves behind is removed by the next beat."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from servo_heartbeat.system.files import remove_tree

SCRATCH_PREFIX = "heartbeat-scratch-"
_YOUNG_SECONDS = 60  # Another beat may be between making its folder and locking it.


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """The caller removes it. Until then, a lock tells other beats that it is in use."""
    for folder in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError), _locked(folder) as facts:
            if facts.st_uid == os.geteuid() and facts.st_mtime < time.time() - _YOUNG_SECONDS:
                remove_tree(folder)
    folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX)).resolve()
    with _locked(folder, wait=True):
        yield folder


@contextmanager
def _locked(folder: Path, *, wait: bool = False) -> Iterator[os.stat_result]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield os.fstat(descriptor)
    finally:
        os.close(descriptor)
