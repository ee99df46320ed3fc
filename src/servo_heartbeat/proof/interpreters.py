"""Gives a workspace the Python and the Node.js that a job of CI sets up, if they are available."""

import re

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.workflows.actions import tool_of
from servo_heartbeat.workflows.jobs import JobRun
from servo_heartbeat.workflows.tools import install_commands

_TOOL_CACHE = "/opt/hostedtoolcache"  # where GitHub's runners keep several versions of each language
_PYTHON_VERSION = re.compile(r"(pypy)?-?(3\.\d{1,2})(?:\.[\dx]+)?(t?)(?:-[\w.]+)?")
_NODE_VERSION = re.compile(r"v?(\d{1,3})(?:\.[\dx]+)*")

# Each script changes nothing unless it finds the interpreter.
_USE_PYTHON = """\
is_wanted() {{ "$1" -I -c 'import sys
sys.exit("%s %d.%d" % (sys.implementation.name, *sys.version_info[:2]) != "{identity}"
         or ("t" in sys.abiflags) != {is_free_threaded})' 2>/dev/null; }}
find_python() {{
  for python in {program} {{{cache}/*,"${{PYENV_ROOT:-}}"/versions}}/*{version}*/{{,*/}}bin/{program}; do
    if is_wanted "$python" && "$python" -I -c 'import ensurepip' 2>/dev/null; then return; fi
  done
  return 1
}}
if is_wanted python; then exit; fi
find_python || {{ {install_uv} && uv python install {request} && find_python; }} || exit
"$python" -m venv --clear "$VIRTUAL_ENV"
[ "$VIRTUAL_ENV" -ef .venv ] || rm -rf .venv"""
_USE_NODE = """\
if node --version | grep -q '^v{major}\\.'; then exit; fi
for node in {cache}/node/{major}.*/*/bin/node; do
  if [ -x "$node" ]; then exec ln -sf "${{node%/node}}"/* ~/.local/bin; fi
done
exit 1"""


class Interpreter(Struct, frozen=True):
    """A version of a language, and the script that makes it the workspace's own, or else fails."""

    name: str  # such as Python 3.9
    script: str


def with_python_for_uv(run: JobRun) -> JobRun:
    """Return the run with the variable that uv's action sets for its Python. It overrides .python-version."""
    names_python = any(
        tool_of(step.uses) == "uv" and "python-version" in step.inputs for step in run.job.steps
    )
    if not (names_python and isinstance(run.job.env, dict)):
        return run
    found = _PYTHON_VERSION.fullmatch(run.wanted_version("python"))
    variables = {"UV_PYTHON": "".join(filter(None, found.groups()))} if found else {}
    return replace(run, job=replace(run.job, env={**variables, **run.job.env}))


def wanted_interpreters(run: JobRun) -> list[Interpreter]:
    """Return the interpreters that the job names. With a version such as `3.x` or `lts/*`, any will do."""
    wanted = []
    if found := _PYTHON_VERSION.fullmatch(run.wanted_version("python")):
        pypy, version, threading = found.groups()
        script = _USE_PYTHON.format(
            identity=f"{pypy or 'cpython'} {version}",
            is_free_threaded=bool(threading),
            program=f"{pypy or 'python'}{version}{threading}",
            version=version,
            request=f"{pypy or 'cpython'}@{version}{threading}",
            cache=_TOOL_CACHE,
            install_uv=" && ".join(f"{{ {line}; }}" for line in install_commands("uv")),
        )
        wanted.append(Interpreter(f"{'PyPy' if pypy else 'Python'} {version}{threading}", script))
    if found := _NODE_VERSION.fullmatch(run.wanted_version("node")):
        wanted.append(Interpreter(f"Node.js {found[1]}", _USE_NODE.format(major=found[1], cache=_TOOL_CACHE)))
    return wanted
