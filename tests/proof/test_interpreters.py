import os
import subprocess
import sys

import pytest

from servo_heartbeat.proof.interpreters import wanted_interpreters, with_python_for_uv
from tests.support.ci_files import CI, job, plans, workflow


def wanted(language, version):
    setup = {"uses": f"actions/setup-{language}@v5", "with": {f"{language}-version": version}}
    [plan] = plans({CI: workflow(test=job(setup, "make test"))})
    return wanted_interpreters(plan.run)


@pytest.mark.parametrize(
    ("language", "version", "names"),
    [
        ("python", "3.10", ["Python 3.10"]),
        ("python", "3.9.18", ["Python 3.9"]),
        ("python", "3.15-dev", ["Python 3.15"]),
        ("python", "3.13t", ["Python 3.13t"]),
        ("python", "pypy-3.10", ["PyPy 3.10"]),
        ("python", "3.x", []),
        ("python", "3.9;reboot", []),
        ("node", "18.x", ["Node.js 18"]),
        ("node", "lts/*", []),
    ],
)
def test_only_an_exact_version_asks_for_an_interpreter(language, version, names):
    assert [interpreter.name for interpreter in wanted(language, version)] == names


@pytest.mark.parametrize(
    ("action", "python"), [("astral-sh/setup-uv", "3.9"), ("actions/setup-python", None)]
)
def test_only_the_action_of_uv_chooses_the_python_of_uv(action, python):
    setup = {"uses": f"{action}@v5", "with": {"python-version": "3.9.2"}}
    [plan] = plans({CI: workflow(test=job(setup, "uv run pytest"))})

    assert with_python_for_uv(plan.run).context["env"].get("UV_PYTHON") == python


@pytest.mark.integration
def test_a_python_of_pyenv_replaces_the_environment_of_another_version(tmp_path):
    version = f"3.{sys.version_info.minor}"
    folder, venv = tmp_path / f"pyenv/versions/{version}.0/bin", tmp_path / "venv"
    for place in (folder, venv / "bin"):
        place.mkdir(parents=True)
    for name in ("python", f"python{version}"):
        (venv / "bin" / name).symlink_to("/bin/false")
    # Installing pip takes seconds, and is not what this test is about.
    script = f'#!/bin/sh\n[ "$2" = venv ] && set -- "$@" --without-pip\nexec "{sys.executable}" "$@"\n'
    (folder / f"python{version}").write_text(script)
    (folder / f"python{version}").chmod(0o755)
    path = f"{venv}/bin:{os.defpath}"
    variables = {"PATH": path, "VIRTUAL_ENV": str(venv), "PYENV_ROOT": str(tmp_path / "pyenv")}
    [interpreter] = wanted("python", version)

    subprocess.run(["bash", "-e", "-c", interpreter.script], cwd=tmp_path, env=variables, check=True)

    assert f"Python {version}." in subprocess.check_output([venv / "bin/python", "-V"], text=True)
