"""Runs heartbeat's commands as forks of a process that has imported them, so that each starts quickly.

As a program it reads a line of JSON, `[argv, folder, variables, stdout, stderr]`, and answers with the exit
code. The variable STEP_HOOK may name a Python file that runs first in the command's process.
"""

import atexit
import gc
import json
import os
import pkgutil
import runpy
import select
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib import import_module, metadata
from pathlib import Path

import coverage

TIMEOUT_SECONDS = 300

_LIBRARIES = ("bs4", "genai_prices.data", "genai_prices.data_snapshot", "pathspec", "rich.console")
_NOT_IMPORTED = ("servo_heartbeat.skills.embeddings",)  # It needs an extra.
_idle_servers = defaultdict(list)  # by network namespace, because some tests enter their own


def run_forked(argv, folder, variables):
    """Run an entry point such as `heartbeat`, and return the exit code, stdout and stderr."""
    idle = _idle_servers[Path("/proc/thread-self/ns/net").readlink()]
    try:
        server = idle.pop()
    except IndexError:  # A test may run a command while another is running.
        server = _start_server()
    with tempfile.TemporaryDirectory() as logs:
        streams = Path(logs, "stdout"), Path(logs, "stderr")
        print(json.dumps([argv, folder, variables, *streams], default=str), file=server.stdin, flush=True)
        if not select.select([server.stdout], [], [], TIMEOUT_SECONDS)[0]:
            server.kill()
            raise subprocess.TimeoutExpired(argv, TIMEOUT_SECONDS)
        code = int(server.stdout.readline())
        idle.append(server)
        return code, *(stream.read_text(encoding="utf-8") for stream in streams)


def coverage_variables():
    """Return the variable with which `make test` measures a child's coverage, if it is set."""
    return {name: value for name, value in os.environ.items() if name == "COVERAGE_PROCESS_CONFIG"}


def _start_server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen(
        [sys.executable, "-I", __file__], env=coverage_variables(), encoding="utf-8", **pipes
    )
    atexit.register(_stop_server, server)
    return server


def _stop_server(server):
    server.stdin.close()
    server.wait()
    server.stdout.close()


def import_everything():
    """Import all of heartbeat and its libraries, so that no fork has to."""
    import servo_heartbeat

    modules = [module.name for module in pkgutil.walk_packages(servo_heartbeat.__path__, "servo_heartbeat.")]
    for module in (*modules, *_LIBRARIES):
        if module not in _NOT_IMPORTED:
            import_module(module)
    if measurement := coverage.Coverage.current():
        measurement.save()  # Otherwise each fork saves the lines of these imports again.
    gc.freeze()  # Otherwise each collection in a fork copies the whole heap.


def _serve():
    import_everything()
    programs = metadata.distribution("servo-heartbeat").entry_points.select(group="console_scripts")
    entry_points = {program.name: program.load() for program in programs}
    for line in sys.stdin:
        if not (pid := os.fork()):
            _set_up_process(*json.loads(line))
            entry_points[sys.argv[0]]()
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def _set_up_process(argv, folder, variables, stdout, stderr):
    sys.argv = list(map(str, argv))
    os.chdir(folder)
    os.environ.update(variables)
    tempfile.tempdir = None  # It may have been chosen before TMPDIR was set.
    for descriptor, (path, mode) in enumerate([(os.devnull, "r"), (stdout, "w"), (stderr, "w")]):
        with Path(path).open(mode) as file:
            os.dup2(file.fileno(), descriptor)
    if "STEP_HOOK" in variables:
        runpy.run_path(variables["STEP_HOOK"])


if __name__ == "__main__":
    _serve()
