"""`init` finds a framework's agent by reading the code."""

import pytest

from agentgate.scaffold.python_agents import find_python_agents

GRAPH = "import re\nfrom langgraph.graph import StateGraph\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"app.py": GRAPH + "b = StateGraph(dict)\ngraph = b.compile()\nword = re.compile('a')"},
            ["app:graph"],
        ),
        ({"app.py": GRAPH + "graph = StateGraph(dict).add_node(f).compile().with_config({})"}, ["app:graph"]),
        ({"src/bot.py": "import pydantic_ai as p\nbot: p.Agent = p.Agent[int, str]()"}, ["src/bot.py:bot"]),
        (
            {"a.py": "from agents import Agent\npart = Agent()\ndesk = Agent(handoffs=[part])"},
            ["a:desk", "a:part"],
        ),
        (
            {
                "a.py": "from agents import Agent\npart = Agent()",
                "b.py": "from agents import Agent\nfrom a import part\ndesk = Agent()",
            },
            ["b:desk", "a:part"],
        ),
        (
            {
                "shop/__init__.py": "",
                "shop/crew.py": "from crewai.project import CrewBase\n@CrewBase\nclass Shop: ...",
            },
            ["shop.crew:Shop"],
        ),
        ({"app.py": "from .agents import Agent\nagent = Agent()"}, []),
        ({"app.py": "from strands import Agent\ndef make():\n    agent = Agent()"}, []),
        ({"app.py": "from strands import Agent\nagent = Agent("}, []),
        ({"env/pyvenv.cfg": "", "env/lib/a.py": "from strands import Agent\nagent = Agent()"}, []),
    ],
)
def test_the_likeliest_agent_is_first(project, files, expected):
    for name, source in files.items():
        project.write(name, source)
    assert [target for target, _ in find_python_agents(project.folder)] == expected
