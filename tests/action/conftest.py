import pytest

from tests.action.scenario import BASELINE, ECHO, Scenario


@pytest.fixture
def scenario(tmp_path):
    with Scenario(tmp_path) as scenario:
        yield scenario


@pytest.fixture(scope="session")
def echo_baseline(tmp_path_factory):
    """The echo agent's baseline file, measured once by a real push and shared by all tests."""
    with Scenario(tmp_path_factory.mktemp("echo")) as scenario:
        push = scenario.run(scenario.commit(ECHO))
        assert push.result == (0, "pass"), push.log
        return push.artifacts[BASELINE]["run.json"]


@pytest.fixture
def gated(scenario, echo_baseline):
    """A scenario whose main, at `scenario.main`, has the echo agent and a stored baseline."""
    scenario.main = scenario.commit(ECHO)
    scenario.baseline = scenario.store(scenario.main, echo_baseline)
    return scenario
