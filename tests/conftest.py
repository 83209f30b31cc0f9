import pytest
from hypothesis import settings

from tests.fakes.agent import AgentServer
from tests.project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def serve():
    """Starts loopback HTTP agents: `serve(lambda request: {"output": ...})`."""
    servers = []

    def start(answer):
        servers.append(AgentServer(answer))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
