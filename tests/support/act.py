"""Runs workflows through act, with this project as `servo/heartbeat@v1` and no way off the machine."""

import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.image import PROJECT, podman, podman_environment
from tests.support.programs import require, unavailable

_CLONE_NEWNET = 0x40000000


@contextlib.contextmanager
def loopback_only():
    """Gives this thread, and the threads and children that it starts, a network with loopback alone.

    Start the stand-ins inside, and fetch what is needed before.
    """
    ip = require("ip")
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as outside:
        if libc.unshare(_CLONE_NEWNET):
            unavailable(f"a private network needs root: {os.strerror(ctypes.get_errno())}")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


@dataclass(frozen=True)
class WorkflowRun:
    exit_code: int
    log: str
    outputs: dict[str, dict[str, str]]  # by step id
    summary: str
    artifacts: dict[str, dict[str, bytes]]  # by name, then by path


class Act:
    """act with a container engine of its own. Enter it inside `loopback_only`."""

    def __init__(self, image):
        self._image = image
        self._program = require("act")

    def __enter__(self):
        podman("volume", "create", "act-toolcache")  # Or two first runs would race to make it.
        with contextlib.ExitStack() as stack:
            # Not under pytest's folder, since a socket's path must be short.
            self._home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="act-")))
            self._engine = stack.enter_context(_engine(self._home / "podman.sock"))
            self._action = _copy_project(self._home / "action")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def run(self, repository, workflow, *, event="workflow_dispatch", variables=None, secrets=None):
        """Runs the text `workflow` with `repository` as its workspace, where its changes stay."""
        folder = Path(tempfile.mkdtemp(dir=self._home))
        # act names containers after the workflow, so two tests at once need two names.
        lines = [line for line in workflow.splitlines() if not line.startswith("name:")]
        (folder / "heartbeat.yml").write_text("\n".join([f"name: {self._home.name}", *lines, ""]))
        command = [self._program, event, "--json", "--bind", "--rm", "--pull=false", "--rebuild=false"]
        command += [
            f"--workflows={folder / 'heartbeat.yml'}",
            f"--platform=ubuntu-latest={self._image.tag}",
            f"--local-repository=servo/heartbeat@v1={self._action}",
            f"--artifact-server-path={folder / 'artifacts'}",
            "--artifact-server-addr=127.0.0.1",
            "--no-cache-server",
            "--container-daemon-socket=-",
            *(f"--env={name}={value}" for name, value in (variables or {}).items()),
            # Without a token of its own, act would ask `gh` for the user's.
            *(f"--secret={n}={v}" for n, v in {"GITHUB_TOKEN": "made-up-token", **(secrets or {})}.items()),
        ]
        done = subprocess.run(
            command,
            cwd=repository,
            env={"PATH": os.defpath, "HOME": str(self._home), "DOCKER_HOST": self._engine},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        return _read_run(done, folder / "artifacts")


@contextlib.contextmanager
def _engine(socket):
    address = f"unix://{socket}"
    command = [require("podman"), "system", "service", "--time=0", address]
    with subprocess.Popen(command, env=podman_environment(), stdin=subprocess.DEVNULL) as service:
        try:
            deadline = time.monotonic() + 60
            while not socket.exists():
                assert service.poll() is None, "podman's service ended"
                assert time.monotonic() < deadline, "podman's service did not start"
                time.sleep(0.05)
            yield address
        finally:
            service.terminate()


def _copy_project(destination):
    """act reads the whole of a local action, so it gets one without .venv, .git and caches."""
    litter = shutil.ignore_patterns(".venv", ".git", ".*_cache", ".hypothesis", "__pycache__", "tests")
    return shutil.copytree(PROJECT, destination, ignore=litter)


def _read_run(done, artifacts):
    events = [json.loads(line) if line.startswith("{") else {"msg": line} for line in done.stdout.split("\n")]
    outputs = {}
    for event in events:
        if event.get("command") == "set-output":
            outputs.setdefault(event["stepID"][-1], {})[event["name"]] = event["arg"]
    return WorkflowRun(
        exit_code=done.returncode,
        log="\n".join(event["msg"].rstrip("\n") for event in events),
        outputs=outputs,
        summary="".join(event["content"] for event in events if event.get("command") == "summary"),
        artifacts={path.stem: _unzip(path) for path in artifacts.rglob("*.zip")},
    )


def _unzip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
