"""requirements.lock, which the image and `make` install from. Where one of these fails, run `make lock`."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.image import PROJECT

LOCK = (PROJECT / "requirements.lock").read_text()
ENTRIES = [line for line in LOCK.replace("\\\n", "").splitlines() if not line.startswith("#")]


def test_every_requirement_of_the_project_is_pinned_within_its_range():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    wanted = map(Requirement, project["project"]["dependencies"] + project["build-system"]["requires"])
    pins = [entry.split()[0].split("==") for entry in ENTRIES]

    unmet = []
    for requirement in wanted:
        versions = [version for name, version in pins if name == canonicalize_name(requirement.name)]
        if not versions or not all(version in requirement.specifier for version in versions):
            unmet.append(str(requirement))
    assert unmet == []


def test_the_lock_holds_only_exact_hashed_pins_and_no_address_or_path():
    pin = re.compile(r"[a-z0-9-]+==[\w.]+( ; .+?)?( +--hash=sha256:[0-9a-f]{64})+")
    assert [entry for entry in ENTRIES if not pin.fullmatch(entry)] == []
    assert "/" not in LOCK
