import pytest

from tests.support.act import Act, loopback_only
from tests.support.image import build_image


@pytest.fixture(scope="session")
def image():
    return build_image()


@pytest.fixture
def network():
    with loopback_only():
        yield


@pytest.fixture
def act(image, network):
    with Act(image) as act:
        yield act
