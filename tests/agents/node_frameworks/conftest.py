import pytest

from tests.agents.node_frameworks.support import RefundModel
from tests.fakes.providers import FakeProviders


@pytest.fixture
def fake():
    with FakeProviders() as providers:
        providers.answer = RefundModel()
        yield providers
