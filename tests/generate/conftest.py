import pytest

from tests.fakes.providers import FakeProviders
from tests.generate.support import write_cases


@pytest.fixture
def fake(project):
    with FakeProviders(write_cases) as providers:
        project.env |= providers.env
        yield providers
