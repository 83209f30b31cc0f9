import pytest

from tests.fakes.providers import FakeProviders


@pytest.fixture
def fake():
    with FakeProviders() as providers:
        yield providers
