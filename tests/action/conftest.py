import pytest

from tests.action.story import BASELINE, ECHO, Story


@pytest.fixture
def story(tmp_path):
    with Story(tmp_path) as told:
        yield told


@pytest.fixture(scope="session")
def echo_baseline(tmp_path_factory):
    """Measured once by a real push, for the stories that start from it."""
    with Story(tmp_path_factory.mktemp("echo")) as told:
        push = told.run(told.commit(ECHO))
        assert push.result == (0, "pass"), push.log
        return push.artifacts[BASELINE]["run.json"]


@pytest.fixture
def gated(story, echo_baseline):
    """A story whose main, at `story.main`, has the echo agent and a stored baseline."""
    story.main = story.commit(ECHO)
    story.baseline = story.store(story.main, echo_baseline)
    return story
