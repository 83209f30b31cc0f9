import pytest

from tests.fakes.providers import FakeProviders
from tests.generate.support import writer


@pytest.fixture
def fake(project):
    with FakeProviders(writer) as providers:
        project.env |= providers.env
        yield providers
