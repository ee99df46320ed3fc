"""A warden runs one command, and ends every process that it started when it exits or when heartbeat does.

It is a process of its own because a killed heartbeat can clean up nothing: its line, a socket that only
heartbeat holds, closes however heartbeat ends. The command comes over that line, and the exit code goes back.

This program forks a warden for each line that it is sent on stdin, since a Python of its own would take
longer to start than many commands take to run. It uses the standard library alone.
"""

import ctypes
import marshal
import os
import select
import signal
import socket
import sys
import warnings  # noqa: F401 (execvpe needs it, and by then another user may not be able to read it)

_NEVER_STARTED = 126
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38


def main(door: socket.socket) -> None:
    os.dup2(1, 2)  # Until now, stderr was the first command's output.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the wardens.
    while files := socket.recv_fds(door, 1, 3)[1]:
        if os.fork() == 0:
            try:
                _guard(*files)
            finally:
                os._exit(_NEVER_STARTED)  # This is also the way out for a command that could not be started.
        for file in files:
            os.close(file)


def _guard(line: int, source: int, output: int) -> None:
    for file, standard in ((source, 0), (output, 1), (output, 2)):  # The first takes the door's place.
        os.dup2(file, standard)
    for file in (line, source, output):
        os.set_inheritable(file, False)
    with open(line, "rb", closefd=False) as orders:
        order = marshal.load(orders)
    # Orphans now come here rather than to init, so neither a double fork nor setsid hides one.
    _set_process_flag(_PR_SET_CHILD_SUBREAPER)
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    child = os.fork()
    if child == 0:
        _become(*order)
    try:
        code = _wait(child, line, woken)
    finally:
        _end_descendants(child)
    os.write(line, bytes([code]))


def _become(
    command: list[bytes], variables: dict[bytes, bytes], folder: bytes, user: tuple[int, int] | None
) -> None:
    try:
        os.setsid()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        if user:
            uid, gid = user
            _set_process_flag(_PR_SET_NO_NEW_PRIVS)
            os.setgroups([])
            os.setgid(gid)
            os.setuid(uid)
        os.chdir(folder)
        os.execvpe(command[0], command, variables)
    except (OSError, ValueError) as error:
        print(f"{os.fsdecode(command[0])}: {getattr(error, 'strerror', error)}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else _NEVER_STARTED)  # as a shell would


def _wait(child: int, line: int, woken: int) -> int:
    while line not in select.select([line, woken], [], [])[0]:
        os.read(woken, 4096)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return 128 + signal.SIGKILL


def _end_descendants(child: int) -> None:
    _kill(-child)
    while killed := list(filter(_kill, _children())):
        for pid in killed:
            os.waitpid(pid, 0)


def _children() -> list[int]:
    """Empty without /proc, as on macOS: there, only the command's process group is ended."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    except (OSError, AttributeError):
        return []
    return [pid for pid in pids if _parent_of(pid) == os.getpid()]


def _parent_of(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def _kill(pid: int) -> bool:
    """False for another user's, such as a server that `sudo` started. To wait for it would be for ever."""
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return False
    return True


def _set_process_flag(flag: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(flag, 1, 0, 0, 0)


if __name__ == "__main__":
    main(socket.socket(fileno=0))
