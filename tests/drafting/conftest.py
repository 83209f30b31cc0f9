import pytest

from tests.drafting.support import writer
from tests.fakes.providers import FakeProviders


@pytest.fixture
def fake(project):
    with FakeProviders(writer) as providers:
        project.env |= providers.env
        yield providers
