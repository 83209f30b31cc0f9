import pytest

from tests.fakes.providers import FakeProviders
from tests.ports import free_port
from tests.project import Project


@pytest.fixture
def fake():
    with FakeProviders() as providers:
        yield providers


@pytest.fixture
def project(tmp_path):
    """Every provider's real address is https, and so leads to a closed port of this machine."""
    project = Project(tmp_path / "project")
    project.env["HTTPS_PROXY"] = f"http://127.0.0.1:{free_port()}"
    return project
