"""In a container heartbeat is root, and a file of root's in the workspace breaks the runner's next checkout."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from servo_heartbeat.system.process import ToolError, call


def give_back(target: Path, folders: Iterable[Path]) -> None:
    """Gives what root wrote in these folders to the target's owner."""
    owner = target.stat()
    if os.geteuid() != 0 or owner.st_uid == 0:
        return
    for folder in folders:
        with suppress(ToolError):  # It may not exist.
            call("chown", "-hR", "--from=0", f"{owner.st_uid}:{owner.st_gid}", folder, variables={})
