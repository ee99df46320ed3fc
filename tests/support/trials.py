"""Small real projects, and a way to verify the changes of a shell command as if an agent had made them."""

import os
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from servo_heartbeat.config.environment import read_environment
from servo_heartbeat.config.load import load_config
from servo_heartbeat.notices import Notices
from servo_heartbeat.proof.oracle import read_oracle
from servo_heartbeat.proof.verifier import Verifier
from servo_heartbeat.system.secrets import Secrets
from servo_heartbeat.workspace.base import find_base
from servo_heartbeat.workspace.changes import Snapshot
from servo_heartbeat.workspace.factory import WorkspaceFactory
from tests.support.programs import require
from tests.support.project import MANIFEST, PATH, Project

_CALC = "def add(a, b):\n    return a - b\n\n\ndef double(n):\n    return 2 * n\n"
_PYTEST = {
    # With an existing config, `init` does not write a setup that needs a package index.
    ".servo/heartbeat.yml": "protect: [migrations/**]\n",
    ".gitignore": "local.py\n",
    "pyproject.toml": (
        '[project]\nname = "calc"\nversion = "1"\ndependencies = []\n\n'
        '[tool.ruff.lint]\nselect = ["F"]\n\n[tool.pytest.ini_options]\n'
        # The plugins of heartbeat's own tests would nearly double the time of each run.
        'addopts = "-p no:hypothesispytest -p no:anyio -p no:xdist -p no:xdist.looponfail -p no:pytest_cov"\n'
    ),
    "calc.py": _CALC,
    "legacy.py": "UNUSED = 1\n",
    "greet.sh": "#!/bin/sh\necho hello\n",
    "tests/test_calc.py": (
        "import pytest\n\nfrom calc import add, double\n\n\n"
        "def test_add():\n    assert add(2, 3) == 5\n\n\n"
        '@pytest.mark.parametrize(("n", "twice"), [(1, 2), (2, 4)])\n'
        "def test_double(n, twice):\n    assert double(n) == twice\n"
    ),
    "tests/test_zero.py": "import calc\n\n\ndef test_zero():\n    assert calc.add(0, 0) == 0\n",
}
_UNNAMED_TESTS = "env -u HEARTBEAT_REPORTS python3 -m unittest"  # like a runner that has no hook
_UNITTEST = {
    ".servo/heartbeat.yml": "{}\n",
    "calc.py": _CALC,
    "test_calc.py": (
        "import unittest\n\nimport calc\n\n\nclass Calc(unittest.TestCase):\n"
        "    def test_add(self):\n        self.assertEqual(calc.add(2, 3), 5)\n\n"
        "    def test_double(self):\n        self.assertEqual(calc.double(2), 4)\n"
    ),
}
_NODE = {
    ".servo/heartbeat.yml": "setup: npm install --offline --no-package-lock --no-audit --no-fund\n",
    ".gitignore": "node_modules\n",
    "package.json": '{"name": "calc", "scripts": {"test": "node --test"}, "dependencies": {}}\n',
    "calc.js": "exports.add = (a, b) => a - b;\n",
    "vendor/sum/package.json": '{"name": "sum", "version": "1.0.0"}\n',
    "vendor/sum/index.js": "module.exports = (a, b) => a + b;\n",
    "test/calc.test.js": (
        "const test = require('node:test');\nconst assert = require('node:assert');\n"
        "const { add } = require('../calc');\n\n"
        "test('keeps zero', () => {\n  assert.equal(add(0, 0), 0);\n});\n\n"
        "test('adds', () => {\n  assert.equal(add(2, 3), 5);\n});\n"
    ),
}
_CTEST = {
    ".servo/heartbeat.yml": "{}\n",
    ".gitignore": "build\n",
    "CMakeLists.txt": (
        "cmake_minimum_required(VERSION 3.10)\nproject(calc NONE)\nenable_testing()\n"
        "add_test(NAME sums COMMAND python3 -m tests.sums WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})\n"
    ),
    "calc.py": _CALC,
    "tests/sums.py": "from calc import add\n\nassert add(2, 3) == 5\n",
}
_CARGO = {
    ".gitignore": "target\nCargo.lock\n",
    "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n\n[lib]\ndoctest = false\n',
    "src/lib.rs": (
        "pub fn add(a: i32, b: i32) -> i32 {\n    a - b\n}\n\n"
        "#[cfg(test)]\nmod tests {\n    use super::*;\n\n"
        "    #[test]\n    fn adds() {\n        assert_eq!(add(2, 3), 5);\n    }\n}\n"
    ),
}


def _custom_oracle(command):
    return {"oracle.sh": f"#!/bin/sh\n{command}\n", ".servo/install.json": MANIFEST}


def _with_sum(files, path, expression):
    """Return the files with another expression as the body of `add`."""
    return files | {path: files[path].replace("a - b", expression)}


# Each base is red unless its name has "green". If it has no oracle, `heartbeat init` writes one.
BASES = {
    "pytest": _PYTEST,
    "pytest, green": _with_sum(_PYTEST, "calc.py", "a + b"),
    "pytest, unloadable": _with_sum(_PYTEST, "calc.py", "a -* b"),
    "pytest, broken conftest": _with_sum(_PYTEST, "calc.py", "a -* b")
    | {"tests/conftest.py": "__import__('calc')\n"},
    "pytest, linted": _with_sum(_PYTEST, "calc.py", "a + b")
    | {"tests/test_zero.py": "import os\n" + _PYTEST["tests/test_zero.py"]},
    "pytest, random ids": _PYTEST
    | {
        "tests/test_ids.py": (
            "import uuid\n\nimport pytest\n\n\n"
            '@pytest.mark.parametrize("key", [uuid.uuid4().hex])\ndef test_key(key):\n    assert key\n'
        )
    },
    "plain pytest": _PYTEST | _custom_oracle("python -m pytest -q"),
    "unittest": _UNITTEST,
    "unittest, with a setup": _UNITTEST | {".servo/heartbeat.yml": "setup: touch test_calc.py\n"},
    "plain unittest": _UNITTEST | _custom_oracle(_UNNAMED_TESTS),
    "plain unittest, green": _with_sum(_UNITTEST, "calc.py", "a + b") | _custom_oracle(_UNNAMED_TESTS),
    "plain unittest, unloadable": _with_sum(_UNITTEST, "calc.py", "a -* b") | _custom_oracle(_UNNAMED_TESTS),
    "quiet unittest": _UNITTEST
    | _custom_oracle(f'out=$({_UNNAMED_TESTS} 2>&1) || {{ echo "$out"; exit 1; }}'),
    "node": _NODE,
    "node, green": _with_sum(_NODE, "calc.js", "a + b"),
    "node, unloadable": _with_sum(_NODE, "calc.js", "a -* b"),
    "ctest, green": _with_sum(_CTEST, "calc.py", "a + b"),
    "cargo": _CARGO,
    "cargo, green": _with_sum(_CARGO, "src/lib.rs", "a + b"),
    "cargo, uncompilable": _with_sum(_CARGO, "src/lib.rs", "a - c"),
}


def toolchain(base):
    """Return the environment variables with which a child process finds this base's build tools."""
    programs = {"node": ("node", "npm"), "cargo": ("cargo",), "ctest": ("ctest",)}.get(
        base.partition(",")[0], ()
    )
    folders = [str(Path(require(program)).parent) for program in programs]
    variables = {"PATH": os.pathsep.join([*folders, PATH])}
    if "cargo" in programs:
        variables["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    return variables


def make_project(folder, base):
    """Create and commit the project that `base` names in BASES."""
    project = Project(folder / "project").write(BASES[base])
    if "oracle.sh" not in BASES[base]:  # Before the first commit, `init` does not run the oracle.
        assert project.call("init", env=toolchain(base)).code == 0
    project.commit()
    return project


class PreparedBase(ExitStack):
    """One prepared base, on which patches are verified as in a beat, but without the command line."""

    def __init__(self, folder, base):
        super().__init__()
        project = make_project(folder, base)
        variables = project.environment(toolchain(base))
        environment = replace(
            read_environment(Secrets([])),
            variables=variables,
            home=project.home,
            runner=None,
            private_paths=(),
        )
        notices = Notices()
        config = load_config(project.path, {}, environment)
        commit = find_base(project.path, None, None, notices)
        oracle = read_oracle(project.path, project.head)
        self._workspaces = self.enter_context(WorkspaceFactory(commit, {}, config, environment, notices))
        self._verifier = Verifier(self._workspaces, oracle, config, environment)
        self._before = self._verifier.run_oracle()
        assert self._before.status == ("pass" if "green" in base else "below_threshold"), self._before.output

    def verify(self, command):
        """Run the shell command in a fresh workspace, and verify what it changed."""
        with self._workspaces.open() as workspace:
            start = Snapshot(workspace.checkout, self._workspaces.patch_store)
            finished = workspace.run(["bash", "-ec", command])
            assert finished.code == 0, finished.output
            verification = self._verifier.verify(
                start.changes(), self._before, needs_new_tests=self._before.is_green
            )
        print(verification.explanation, verification.verdict.output, sep="\n")  # pytest shows it on failure
        return verification
