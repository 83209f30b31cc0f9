import pytest

from tests.fakes.providers import FakeProviders
from tests.optimize.router import RouterModels


@pytest.fixture
def models():
    return RouterModels()


@pytest.fixture
def fake(project, models):
    with FakeProviders(models) as providers:
        project.env |= providers.env
        yield providers
