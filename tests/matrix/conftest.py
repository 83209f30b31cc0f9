import pytest

from tests.fakes.providers import FakeProviders

pytest.register_assert_rewrite("tests.matrix.columns")


@pytest.fixture
def fake():
    with FakeProviders() as providers:
        yield providers
