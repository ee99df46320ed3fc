import os
import shutil

import pytest


def unavailable(why):
    """Skips the test, except in CI, where everything must be there."""
    if os.environ.get("CI") == "true":
        pytest.fail(why)
    pytest.skip(why)


def require(program):
    return shutil.which(program) or unavailable(f"{program} is not installed")
