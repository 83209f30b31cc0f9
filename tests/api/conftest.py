import pytest

import agentgate
from tests.project import clean_environment, echo_cases


@pytest.fixture
def config(project):
    """A project of four cases that its agent passes. Creating the file `broken` makes it fail `c1`."""
    project.agent('return "wrong" if text == "c1" and os.path.exists("broken") else text')
    project.config(echo_cases(4))
    return project / "agentgate.yaml"


@pytest.fixture
def context():
    return agentgate.RunContext(clean_environment())
