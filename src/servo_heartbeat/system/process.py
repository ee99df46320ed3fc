"""Starting children. None inherits the environment, and none outlives its call."""

import math
import os
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Event

from msgspec import Struct

from servo_heartbeat.system.wardens import Warden

_HEAD_BYTES = 32 * 1024
_TAIL_BYTES = 96 * 1024
_STOP_POLL_SECONDS = 0.05
_STOP_GRACE_SECONDS = 2  # for a child to read the refusal that stopped it, and say its last words
_TOOL_SECONDS = 600


class User(Struct, frozen=True):
    uid: int
    gid: int


class Finished(Struct, frozen=True):
    code: int
    output: str  # stdout and stderr together; of a long one, the head and the tail
    timed_out: bool = False

    @property
    def never_started(self) -> bool:
        return self.code in (126, 127)


class ToolError(Exception):
    """A program that heartbeat itself uses, such as git, is missing or failed."""


def run(
    argv: Sequence[str],
    *,
    cwd: Path,
    variables: Mapping[str, str],
    stdin: bytes = b"",
    timeout: float = 0,
    stop: Event | None = None,
    user: User | None = None,
) -> Finished:
    """Runs a command that may do anything. Its whole process tree ends with it. A timeout of 0 is none."""
    pipe, its_end = os.pipe()
    with open(pipe, "rb"):  # noqa: PTH123
        with open(its_end, "wb"), tempfile.TemporaryFile() as source:  # noqa: PTH123
            source.write(stdin)
            source.seek(0)
            warden = Warden(source.fileno(), its_end, variables)
        try:
            warden.start(argv, cwd, variables, (user.uid, user.gid) if user else None)
            output, timed_out = _collect(pipe, timeout, stop or Event())
        finally:
            code = warden.dismiss()
    return Finished(code, output, timed_out)


def _collect(pipe: int, timeout: float, stop: Event) -> tuple[str, bool]:
    deadline = time.monotonic() + (timeout or math.inf)
    kept, dropped = bytearray(), 0
    while (now := time.monotonic()) < deadline:
        if stop.is_set():
            deadline = min(deadline, now + _STOP_GRACE_SECONDS)
        if not select.select([pipe], [], [], _STOP_POLL_SECONDS)[0]:
            continue
        if not (chunk := os.read(pipe, 65536)):
            break
        kept += chunk
        if (excess := len(kept) - _HEAD_BYTES - _TAIL_BYTES) > 0:
            del kept[_HEAD_BYTES : _HEAD_BYTES + excess]
            dropped += excess
    if dropped:
        kept[_HEAD_BYTES:_HEAD_BYTES] = f"\n[{dropped} bytes left out]\n".encode()
    return kept.decode(errors="replace"), now >= deadline and not stop.is_set()


def call(
    program: str,
    *arguments: str | Path,
    variables: Mapping[str, str],
    stdin: bytes = b"",
    timeout: float = _TOOL_SECONDS,
    fine: tuple[int, ...] = (0,),
    cwd: Path | None = None,
) -> bytes:
    """The whole stdout of a trusted tool."""
    found = shutil.which(program)
    if not found:
        raise ToolError(f"{program} is not installed")
    try:
        done = subprocess.run(
            [found, *arguments],
            env={"PATH": f"{Path(found).parent}{os.pathsep}{os.defpath}", **variables},
            cwd=cwd,
            input=stdin,
            capture_output=True,
            timeout=timeout,
            check=False,
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        raise ToolError(f"{program} did not finish: {error}") from error
    if done.returncode not in fine:
        raise ToolError(done.stderr.decode(errors="replace").strip() or f"{program} exited {done.returncode}")
    return done.stdout


def copy_tree(source: Path, destination: Path) -> None:
    """Keeps links, modes, times and owners, and is several times faster than shutil on a node_modules."""
    call("cp", "-a", source, destination, variables={})
