"""Fixtures that connect a `GitHubApi` to the fake GitHub."""

import pytest

from agentgate.github.api import GitHubApi
from tests.fakes.github.hub import FakeGitHub
from tests.fakes.github.state import BOT, PERMISSIONS


@pytest.fixture
def hub(tmp_path):
    with FakeGitHub(tmp_path) as fake:
        yield fake


@pytest.fixture
def waits():
    return []


@pytest.fixture
def connect(hub, waits):
    opened = []

    def open_api(permissions=PERMISSIONS, login=BOT):
        token = hub.token(permissions, login=login)
        opened.append(GitHubApi(hub.state.repository, token, api_url=hub.state.api_url, sleep=waits.append))
        return opened[-1]

    yield open_api
    for api in opened:
        api.close()


@pytest.fixture
def api(connect):
    return connect()


@pytest.fixture
def pull(hub):
    base = hub.commit(files=["evals/my gate.yaml"])
    return hub.pull(hub.commit(base, hub.commit(base)))
