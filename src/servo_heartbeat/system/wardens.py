"""Heartbeat's end of the line to a warden. warden.py is the other end."""

import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock

NEVER_STARTED = 126

_PROGRAM = (sys.executable, "-I", "-S", Path(__file__).with_name("warden.py"))
_PYTHON_NEEDS = ("LD_LIBRARY_PATH",)


class Warden:
    def __init__(self, source: int, output: int, variables: Mapping[str, str]) -> None:
        """Its command will read `source` and write to `output`."""
        self._line, its_end = socket.socketpair()
        with its_end:
            _head.send(its_end.fileno(), source, output, variables)

    def start(
        self, argv: Sequence[str], cwd: Path, variables: Mapping[str, str], user: tuple[int, int] | None
    ) -> None:
        encoded = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        with suppress(ConnectionError):  # `dismiss` tells of a warden that is gone.
            self._line.sendall(marshal.dumps(([*map(os.fsencode, argv)], encoded, os.fsencode(cwd), user)))

    def dismiss(self) -> int:
        """The command's exit code, once nothing that it started is left."""
        with self._line, suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
            if code := self._line.recv(1):
                return code[0]
        return NEVER_STARTED  # Without its warden's word, a command's failure is no verdict.


class _HeadWarden:
    """The process that forks the wardens. It starts when it is needed, and ends when its door closes."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._door: socket.socket | None = None

    def send(self, line: int, source: int, output: int, variables: Mapping[str, str]) -> None:
        with self._lock:
            if self._door is None or self._process.poll() is not None:
                self._door = self._start(output, variables)
            with suppress(ConnectionError):  # `dismiss` tells of a warden that never came.
                socket.send_fds(self._door, [b"."], [line, source, output])

    def _start(self, output: int, variables: Mapping[str, str]) -> socket.socket:
        door, its_end = socket.socketpair()
        with its_end:
            self._process = subprocess.Popen(
                _PROGRAM,
                cwd="/",
                env={name: variables[name] for name in _PYTHON_NEEDS if name in variables},
                stdin=its_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=output,  # If it cannot start, the command that waits for it shows why.
                start_new_session=True,
            )
        return door


_head = _HeadWarden()
