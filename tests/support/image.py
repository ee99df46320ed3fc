"""The real image, built from the real Dockerfile with podman."""

import fcntl
import functools
import os
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.programs import require, unavailable

PROJECT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "heartbeat-tests")

# act's name for the image of `uses: servo/heartbeat@v1`, which it builds only if there is none.
_TAG = "localhost/act-servo-heartbeat-v1-dockeraction"
_TEST_RUN = os.environ.get("PYTEST_XDIST_TESTRUNUID") or uuid.uuid4().hex


@dataclass(frozen=True)
class Image:
    tag: str

    def run(self, *command, mounts=None, variables=None, workdir=None, user="root"):
        """Runs `command`, or else the entry point, on the caller's network. `mounts` is {outside: inside}."""
        name = f"heartbeat-test-{uuid.uuid4().hex}"
        options = [f"--name={name}", f"--user={user}", "--pull=never", "--http-proxy=false"]
        options += [f"--volume={outside}:{inside}" for outside, inside in (mounts or {}).items()]
        options += [f"--env={key}={value}" for key, value in (variables or {}).items()]
        options += [f"--workdir={workdir}"] if workdir else []
        options += [f"--entrypoint={command[0]}"] if command else []
        try:
            return podman("run", *options, self.tag, *command[1:])
        finally:
            podman("rm", "--force", "--time=0", name)


def podman(*arguments, timeout=300):
    return subprocess.run(
        [require("podman"), *arguments],
        env=podman_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def podman_environment():
    return {**os.environ, "CONTAINERS_CONF": str(PROJECT / ".ci/containers.conf")}


@functools.cache
def build_image():
    """Builds once in a test run, however many workers ask. Podman keeps the layers between runs."""
    base = (PROJECT / "Dockerfile").read_text().split("FROM ")[1].split()[0]
    if podman("image", "exists", base).returncode:
        unavailable(f"podman does not have {base}: run .ci/base-image")
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "image-built-by").open("a+") as built_by:
        fcntl.flock(built_by, fcntl.LOCK_EX)
        built_by.seek(0)
        if built_by.read() != _TEST_RUN:
            build = podman("build", "--layers", "--pull-never", f"--tag={_TAG}", PROJECT, timeout=900)
            if build.returncode:
                pytest.fail(f"The image does not build:\n{build.stdout}{build.stderr}")
            built_by.truncate(0)
            built_by.write(_TEST_RUN)
    return Image(_TAG)
