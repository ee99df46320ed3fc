import pytest

from tests.support.publishing import Site


@pytest.fixture
def site(green, hub):
    return Site(green, hub)
