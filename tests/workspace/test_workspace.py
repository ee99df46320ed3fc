"""Complete beats in which a fix is proven only if the oracle tests the code in its own workspace."""

import subprocess
import sys

import pytest

from tests.support.programs import require
from tests.support.project import BROKEN, CALCULATOR, FIX, MANIFEST, Project
from tests.support.registries import toolchain

pytestmark = pytest.mark.integration


FIX_FILE = "sed -i 's/a - b/a + b/' "
PYPROJECT = """\
[build-system]
requires = ["setuptools>=77"]
build-backend = "setuptools.build_meta"
[project]
name = "calc"
version = "1"
"""
# Setuptools writes a .pth file for a src layout, and a finder if a folder and its package differ in name.
LAYOUTS = {
    "pth": ("src/calc/__init__.py", ""),
    "finder": ("lib/__init__.py", '[tool.setuptools]\npackages = ["calc"]\npackage-dir = {calc = "lib"}\n'),
}


@pytest.fixture(params=["auto", "none"])
def sandbox(request):
    if request.param == "auto":
        require("bwrap")
    return request.param


def python_project(folder, layout):
    source, settings = LAYOUTS[layout]
    files = {
        source: BROKEN,
        "pyproject.toml": PYPROJECT + settings,
        ".gitignore": ".venv\n*.egg-info\nbuild\n",
        "tests/test_calc.py": CALCULATOR["test_calc.py"],
        "oracle.sh": "#!/bin/sh\npython3 -m unittest discover -s tests\n",
        ".servo/install.json": MANIFEST,
    }
    return Project(folder / "project", files), source


def run_and_assert_proven(project, env=None, **config):
    done = project.configure(**config).run("run", env=env)
    assert (done.attempt["oracle_before"], done.attempt["status"]) == ("below_threshold", "passed")
    return done


@pytest.fixture(scope="module", params=["outside pth", "outside finder", "own pth", "own finder"])
def editable(request, tmp_path_factory):
    place, layout = request.param.split()
    folder = tmp_path_factory.mktemp("editable")
    project, source = python_project(folder, layout)
    venv = project.path / ".venv" if place == "own" else folder / "outside"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--editable", project.path], check=True)
    assert bool(list(venv.glob("lib/*/site-packages/*_finder.py"))) == (layout == "finder")
    return project, source, {"PATH": f"{venv / 'bin'}:/usr/bin:/bin"} if place == "outside" else {}


def test_an_editable_install_is_redirected_from_the_target_to_the_checkout(editable, sandbox):
    project, source, env = editable
    subprocess.run(["rm", "-rf", project.triage], check=True)
    run_and_assert_proven(project, env, sandbox=sandbox, agent={"command": FIX_FILE + source})
    assert (project.path / source).read_text() == BROKEN


def test_an_installed_copy_is_installed_again_for_the_patch(tmp_path):
    project, source = python_project(tmp_path, "pth")
    done = run_and_assert_proven(
        project, toolchain(), setup="pip install .", agent={"command": FIX_FILE + source}
    )
    assert done.stderr.count("Running setup") == 2


def test_the_packages_of_the_outside_python_stay_out_of_an_isolated_build(tmp_path):
    backend = "import sys\nfrom importlib.util import find_spec\n"
    backend += "sys.exit('The build sees pytest: %s' % bool(find_spec('pytest')))\n"
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project = Project(tmp_path / "project", CALCULATOR | {"backend.py": backend, "pyproject.toml": settings})

    done = project.configure(setup="python3 -c 'import pytest'; pip install --no-index .").run("run")

    assert "The build sees pytest: False" in done.json["message"]


def test_a_failed_setup_shows_an_error_that_is_far_from_the_end(green):
    green.configure(setup="seq 99; echo 'ValueError: the cause'; seq 200; exit 1")

    assert "ValueError: the cause" in green.run("run").json["message"]


def test_any_other_setup_runs_once_however_many_rounds_there_are(red, sandbox):
    red.write({"oracle.sh": "#!/bin/sh\ntest -e ~/tool || exit 2\npython3 -m unittest\n"}).commit()
    in_two_rounds = f"if grep -q tried calc.py; then {FIX}; else echo '# tried' >> calc.py; fi"
    done = run_and_assert_proven(red, sandbox=sandbox, setup="touch ~/tool", agent={"command": in_two_rounds})
    assert (done.attempt["rounds"], done.stderr.count("Running setup")) == (2, 1)


def test_node_modules_are_copied_and_a_workspace_link_stays_in_the_checkout(tmp_path, sandbox):
    files = {
        "package.json": "{}",
        ".gitignore": "node_modules\n",
        "packages/calc/index.js": "module.exports = (a, b) => a - b;\n",
        "test.js": "require('assert').equal(require('calc')(2, 3), require('five'));\n",
        "node_modules/five/index.js": "module.exports = 5;\n",
        "oracle.sh": "#!/bin/sh\nnode test.js\n",
        ".servo/install.json": MANIFEST,
    }
    project = Project(tmp_path / "project", files)
    (project.path / "node_modules/calc").symlink_to("../packages/calc")
    command = f"{FIX_FILE} packages/calc/index.js && rm -r node_modules/five"
    run_and_assert_proven(project, toolchain("node"), sandbox=sandbox, agent={"command": command})
    assert (project.path / "node_modules/five/index.js").exists()


def test_a_submodule_is_checked_out(red, tmp_path, sandbox):
    library = Project(tmp_path / "library", {"numbers.py": "ZERO = 0\n"})
    red.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", library.path, "library")
    red.write(
        {"calc.py": "from library.numbers import ZERO\n" + BROKEN.replace("a - b", "a - b + ZERO")}
    ).commit()
    run_and_assert_proven(red, sandbox=sandbox, agent={"command": FIX})


def test_a_tool_that_setup_puts_in_the_home_is_found_first_and_its_colours_are_removed(green):
    green.write({"oracle.sh": "#!/bin/sh\nuname\n"}).commit()
    setup = r"""printf '%s\n' '#!/bin/sh' 'printf "\033[31mmine\033[0m"; exit 3' > ~/.local/bin/uname"""
    green.configure(setup=f"{setup}; chmod +x ~/.local/bin/uname")

    assert "\nmine\n" in green.run("run").json["message"]


def test_bytecode_that_setup_cached_does_not_hide_a_patch(red):
    compile_unchecked = "python3 -m compileall --invalidation-mode unchecked-hash calc.py"
    run_and_assert_proven(red, setup=compile_unchecked, agent={"command": FIX})


def test_a_time_out_says_how_to_raise_the_limit_that_the_config_set(green):
    green.write({"oracle.sh": "#!/bin/sh\nsleep 600\n"}).commit()

    message = green.configure(oracle={"timeout": 0.2}).run("run").json["message"]

    assert "after 0.2 s. To allow more, raise `oracle.timeout`" in message


def test_tests_are_named_though_python_ignores_pythonpath(red):
    red.write({"oracle.sh": "#!/bin/sh\npython3 -E -m unittest\n"}).commit()
    run_and_assert_proven(red, agent={"command": FIX})
    assert "test_calc.Adding::" in (red.triage / "baseline.json").read_text()
