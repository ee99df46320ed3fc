import pytest

from tests.support.project import CALCULATOR, Project


@pytest.fixture
def uncommitted(tmp_path):
    """A project with no commit. `init` and `doctor` are faster on it, because they do not run the oracle."""
    return Project(tmp_path / "project").write(CALCULATOR)
