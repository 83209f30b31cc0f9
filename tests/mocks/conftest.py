import pytest

from tests.fakes.providers.server import FakeProviders


@pytest.fixture
def fake(project):
    with FakeProviders() as providers:
        project.env |= providers.env
        yield providers
