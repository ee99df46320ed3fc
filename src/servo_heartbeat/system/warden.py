"""Runs one command, and ends every process that it started when it exits or when heartbeat does.

    python -I -S warden.py LIFELINE_FD UID:GID|- FOLDER COMMAND...

It is a process of its own because a killed heartbeat can clean up nothing: the lifeline, a pipe that only
heartbeat writes to, closes however heartbeat ends. It imports little, as it starts before every child.
"""

import _signal as signal  # type: ignore[import-not-found]  # Its wrapper would double the time to start.
import os
import select
import sys

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38


def main(lifeline: int, user: str, folder: str, command: list[str]) -> int:
    # Orphans now come here rather than to init, so neither a double fork nor setsid hides one.
    _set_process_flag(_PR_SET_CHILD_SUBREAPER)
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    os.set_inheritable(lifeline, False)
    signal.set_wakeup_fd(waker)
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    child = os.fork()
    if child == 0:
        _become(command, user, folder)
    try:
        return _wait(child, lifeline, woken)
    finally:
        _end_descendants(child)


def _become(command: list[str], user: str, folder: str) -> None:
    try:
        os.setsid()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        if user != "-":
            uid, gid = map(int, user.split(":"))
            _set_process_flag(_PR_SET_NO_NEW_PRIVS)
            os.setgroups([])
            os.setgid(gid)
            os.setuid(uid)
        os.chdir(folder)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)  # as a shell would


def _wait(child: int, lifeline: int, woken: int) -> int:
    while lifeline not in select.select([lifeline, woken], [], [])[0]:
        os.read(woken, 4096)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return 128 + int(signal.SIGKILL)


def _end_descendants(child: int) -> None:
    _kill(-child)
    while adopted := _children():
        for pid in adopted:
            _kill(pid)
        for pid in adopted:
            os.waitpid(pid, 0)


def _children() -> list[int]:
    """Empty without /proc, as on macOS: there, only the command's process group is ended."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208
    except (OSError, AttributeError):
        return []
    return [pid for pid in pids if _parent_of(pid) == os.getpid()]


def _parent_of(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:  # noqa: PTH123
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def _kill(pid: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, signal.SIGKILL)
    except OSError:
        pass


def _set_process_flag(flag: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(flag, 1, 0, 0, 0)


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:]))
