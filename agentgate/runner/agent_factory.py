"""Builds the agent that answers a project's cases, which may be a different one for each suite."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack

from agentgate.agents.base import Agent, AgentRequest, AgentResponse, MissingRecording
from agentgate.agents.process import ProcessContext
from agentgate.agents.settings import AgentContext, AgentSettings
from agentgate.config.project import Project
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.llm.client import ModelClient
from agentgate.records.case import Case
from agentgate.redact import Redactor

AgentBuilder = Callable[[AgentSettings], Agent]


def build_agent(
    project: Project,
    suites: Iterable[str],
    processes: ProcessContext,
    models: ModelClient,
    wrap: Callable[[AgentSettings, AgentBuilder], Agent] | None,
    redactor: Redactor,
    taped_keys: frozenset[str],
    other_redactors: Sequence[Redactor],
) -> Agent:
    """Return one agent, not yet started, for the cases of all these suites. Raises `UsageError`.

    Suites with equal settings share an agent. `wrap`, if there is one, is given each agent's settings and
    the function that builds it, and so can put it behind a proxy that observes its calls.
    """

    def build(settings: AgentSettings) -> Agent:
        folder = Folder(processes.folder)
        config_place = Place(str(project.file))
        return settings.build(
            AgentContext(
                processes,
                folder,
                config_place,
                models,
                project.config.embeddings,
                redactor,
                taped_keys,
                other_redactors,
            )
        )

    built: list[tuple[AgentSettings, Agent]] = []
    agents_by_suite = {}
    for suite in suites:
        settings = project.config.agent_for_suite(suite)
        agent = next((agent for other, agent in built if other == settings), None)
        if agent is None:
            agent = wrap(settings, build) if wrap else build(settings)
            built.append((settings, agent))
        agents_by_suite[suite] = agent
    if len(built) == 1:
        return built[0][1]
    return _SuiteRouter(agents_by_suite)


class _SuiteRouter(Agent):
    """Passes each request to the agent of its case's suite."""

    def __init__(self, agents_by_suite: Mapping[str, Agent]) -> None:
        self._agents_by_suite = agents_by_suite
        self._agents = list(dict.fromkeys(agents_by_suite.values()))

    async def start(self) -> None:
        for agent in self._agents:
            await agent.start()

    async def call(self, request: AgentRequest) -> AgentResponse:
        agent = self._agents_by_suite.get(request.case.suite)
        if agent is None:
            raise MissingRecording(f"this version has no suite `{request.case.suite}`")
        return await agent.call(request)

    def end_conversation(self, conversation_id: str) -> None:
        for agent in self._agents:
            agent.end_conversation(conversation_id)

    def route(self, case: Case) -> Agent:
        return self._agents_by_suite.get(case.suite, self)

    def plays_tapes(self, case: Case) -> bool:
        agent = self._agents_by_suite.get(case.suite)
        return agent is not None and agent.plays_tapes(case)

    def list_notes(self, cases: Iterable[Case]) -> list[str]:
        cases = list(cases)
        notes = []
        for agent in self._agents:
            # A suite that is not run has no agent here, and may share this one's recorded file.
            own_cases = (case for case in cases if self._agents_by_suite.get(case.suite, agent) is agent)
            notes += agent.list_notes(own_cases)
        return notes

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for agent in self._agents:
                stack.push_async_callback(agent.close)
