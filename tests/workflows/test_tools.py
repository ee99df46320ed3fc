"""The lines of `setup` that install a missing tool."""

import pytest

from servo_heartbeat.workflows.tools import install_commands
from tests.support.registries import toolchain

pytestmark = pytest.mark.integration

BREAK_PACKAGING = """
cd "$VIRTUAL_ENV"/lib/*/site-packages
mkdir -p packaging
echo 'raise ImportError' > packaging/__init__.py
"""


def test_pipx_still_works_after_the_project_has_replaced_one_of_its_dependencies(green):
    setup = "\n".join([*install_commands("pipx"), BREAK_PACKAGING, "pipx list"])

    done = green.configure(setup=setup).run("run", env=toolchain())

    assert done.json["base_oracle"] == "pass"
