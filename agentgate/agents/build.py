"""From the `agent` section to an agent. Each kind is imported only when it is used."""

from agentgate.agents.base import Agent, Workplace
from agentgate.errors import Place
from agentgate.load.files import Folder
from agentgate.model.agents import AgentSettings, CommandAgent, HttpAgent, PythonAgent, RecordedAgent


def build_agent(settings: AgentSettings, where: Workplace, config: Place) -> Agent:
    """An agent that has not been started. Raises `UsageError`."""
    match settings:
        case HttpAgent():
            from agentgate.agents.http import Http

            return Http(settings, where)
        case CommandAgent():
            from agentgate.agents.command import Command

            return Command(settings, where)
        case PythonAgent():
            from agentgate.agents.python import Python

            return Python(settings, where)
        case RecordedAgent():
            from agentgate.agents.recorded import Recorded

            return Recorded(settings, Folder(where.folder), config)
