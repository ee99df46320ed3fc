"""Packages that tests fetch with pip and npm. They are kept outside the repository."""

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import require, unavailable
from tests.support.project import BIN

CACHE = Path(tempfile.gettempdir(), f"servo-heartbeat-test-packages-{os.getuid()}")
_REACHING = ("PIP_", "NPM_CONFIG_", "SSL_CERT_", "NODE_EXTRA_CA", "REQUESTS_CA", "HTTP_PROXY", "HTTPS_PROXY")


def toolchain(*programs):
    """The variables with which a child finds these programs, and the registries that this machine uses."""
    folders = [str(Path(require(program)).parent) for program in programs]
    variables = {name: value for name, value in os.environ.items() if name.upper().startswith(_REACHING)}
    variables["PATH"] = os.pathsep.join([str(BIN), *folders, os.defpath])
    if "cargo" in programs:
        variables["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    return variables


def source_archive(spec, sha256):
    """`name==version` is on PyPI, and `name@version` on npm."""
    if "==" in spec:
        only_source = ("--no-deps", "--no-binary", spec.partition("==")[0])
        command = [sys.executable, "-m", "pip", "download", *only_source, spec]
    else:
        command = [require("npm"), "pack", spec]
    with _fetched(sha256, command) as folder:
        [archive] = folder.glob("*gz")
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == sha256
    return archive


def node_modules(*specs):
    command = [require("npm"), "install", "--prefix=.", "--ignore-scripts", "--no-audit", *specs]
    with _fetched("+".join(specs), command) as folder:
        return folder / "node_modules"


@contextmanager
def _fetched(name, command):
    folder = CACHE / name
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".whole").exists():
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode:
                unavailable(f"{command[-1]} cannot be fetched: {done.stderr[-500:]}")
            (folder / ".whole").touch()
        yield folder
