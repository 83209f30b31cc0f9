import pytest

from tests.fakes.providers import FakeProviders
from tests.optimize.router import Desk


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def fake(project, desk):
    with FakeProviders(desk) as providers:
        project.env |= providers.env
        yield providers
