"""From the config to an agent. Each kind is imported only when it is used."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack

from agentgate.agents.base import Agent, AgentRequest, AgentResponse, NotRecorded, ProcessContext
from agentgate.config.project import Project
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.llm.client import ModelClient
from agentgate.net.aiohttp_loader import load_aiohttp
from agentgate.records import agents

Build = Callable[[agents.AgentSettings], Agent]


def build_agent(
    project: Project,
    suites: Iterable[str],
    where: ProcessContext,
    models: ModelClient,
    watch: Callable[[agents.AgentSettings, Build], Agent],
) -> Agent:
    """What answers the cases of these suites, not yet started. Raises `UsageError`."""
    built: list[tuple[agents.AgentSettings, Agent]] = []
    by_suite = {}
    for suite in suites:
        settings = project.config.agent_for_suite(suite)
        agent = next((agent for other, agent in built if other == settings), None)
        if agent is None:
            agent = watch(settings, lambda changed: _build(changed, project, where, models))
            built.append((settings, agent))
        by_suite[suite] = agent
    return built[0][1] if len(built) == 1 else _BySuite(by_suite)


def _build(
    settings: agents.AgentSettings, project: Project, where: ProcessContext, models: ModelClient
) -> Agent:
    folder, config = Folder(where.folder), Place(str(project.file))
    match settings:
        case agents.HttpAgent():
            load_aiohttp()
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

            return Recorded(settings, folder, config)
        case agents.PromptAgent():
            from agentgate.agents.prompt import PromptedModel

            return PromptedModel(settings, folder, config, models)
        case agents.ConsensusAgent():
            from agentgate.agents.consensus import Consensus

            return Consensus(settings, project.config.embeddings, folder, config, models)


class _BySuite:
    def __init__(self, by_suite: Mapping[str, Agent]) -> None:
        self._by_suite = by_suite
        self._agents = list(dict.fromkeys(by_suite.values()))

    async def start(self) -> None:
        for agent in self._agents:
            await agent.start()

    async def call(self, ask: AgentRequest) -> AgentResponse:
        agent = self._by_suite.get(ask.case.suite)
        if agent is None:
            raise NotRecorded(f"this version has no suite `{ask.case.suite}`")
        return await agent.call(ask)

    async def close(self) -> None:
        async with AsyncExitStack() as closing:
            for agent in self._agents:
                closing.push_async_callback(agent.close)
