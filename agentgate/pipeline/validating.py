"""Finding what is wrong with a project's agents without starting one, and without any key."""

from agentgate.agents.prompt import Prompter, tools_of
from agentgate.agents.recorded import Recorded
from agentgate.errors import Place
from agentgate.load.files import Folder
from agentgate.model.agents import Asking, MockAgent, PromptAgent, RecordedAgent
from agentgate.model.case import Project


def check_agents(project: Project) -> None:
    """Read every file that an agent's settings name. Raises `UsageError`."""
    folder, config = Folder(project.file.parent), Place(str(project.file))
    for agent in {id(agent): agent for agent in project.config.agents}.values():
        if isinstance(agent, RecordedAgent | MockAgent):
            Recorded(agent, folder, config)
        if isinstance(agent, Asking):
            Prompter(agent, folder, config)
        if isinstance(agent, PromptAgent):
            tools_of(agent, folder, config)
