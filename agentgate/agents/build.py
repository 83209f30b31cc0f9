"""From the config to an agent. Each kind is imported only when it is used."""

from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack

from agentgate.agents.base import Agent, Answer, Ask, NotRecorded, Workplace
from agentgate.errors import Place, UsageError
from agentgate.load.files import Folder
from agentgate.model import agents
from agentgate.model.case import Project


def build_agent(project: Project, suites: Iterable[str], where: Workplace) -> Agent:
    """What answers the cases of these suites, not yet started. Raises `UsageError`."""
    built: list[tuple[agents.AgentSettings, Agent]] = []
    by_suite = {}
    for suite in suites:
        settings = project.config.agent_of(suite)
        agent = next((agent for other, agent in built if other == settings), None)
        if agent is None:
            agent = _build(settings, where, Place(str(project.file)))
            built.append((settings, agent))
        by_suite[suite] = agent
    return built[0][1] if len(built) == 1 else _BySuite(by_suite)


def _build(settings: agents.AgentSettings, where: Workplace, config: Place) -> Agent:
    match settings:
        case agents.HttpAgent():
            from agentgate.agents.http import Http

            return Http(settings, where)
        case agents.CommandAgent():
            from agentgate.agents.command import Command

            return Command(settings, where)
        case agents.PythonAgent() | agents.NodeAgent():
            from agentgate.agents.function import Function

            return Function(settings, where)
        case agents.RecordedAgent() | agents.MockAgent():
            from agentgate.agents.recorded import Recorded

            return Recorded(settings, Folder(where.folder), config)
        case agents.PromptAgent() | agents.ConsensusAgent():
            message = f"a `{settings.type}` agent needs a model, which this version cannot call"
            raise UsageError(message, place=config, hint="Choose other suites with `--suite`.")


class _BySuite:
    def __init__(self, by_suite: Mapping[str, Agent]) -> None:
        self._by_suite = by_suite
        self._agents = list(dict.fromkeys(by_suite.values()))

    async def start(self) -> None:
        for agent in self._agents:
            await agent.start()

    async def call(self, ask: Ask) -> Answer:
        agent = self._by_suite.get(ask.case.suite)
        if agent is None:
            raise NotRecorded(f"this version has no suite `{ask.case.suite}`")
        return await agent.call(ask)

    async def close(self) -> None:
        async with AsyncExitStack() as closing:
            for agent in self._agents:
                closing.push_async_callback(agent.close)
