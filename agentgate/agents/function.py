"""An agent that is a Python or JavaScript function, run by the user's own interpreter."""

from collections.abc import Mapping
from pathlib import Path

from agentgate.agents.base import AgentRequest, AgentResponse, ProcessContext
from agentgate.agents.envelope import parse_response
from agentgate.agents.worker_pool import Program, WorkerPool
from agentgate.records.agents import NodeAgent, PythonAgent

_SCRIPTS = Path(__file__).with_name("workers")


def python_workers(
    function: str,
    python: str,
    environment: Mapping[str, str],
    where: ProcessContext,
    start_timeout: float = 60,
) -> WorkerPool:
    install = "the action's `setup` input" if where.in_container else "`agent.python` or an active virtualenv"
    hint = f"`{python}` imports it from the config's folder; {install} provides its packages."
    command = [python, "-u", str(_SCRIPTS / "python_worker.py")]
    return WorkerPool(Program(command, function, environment, start_timeout, hint), where)


class Function:
    def __init__(self, settings: PythonAgent | NodeAgent, where: ProcessContext) -> None:
        self._timeout = settings.timeout
        if isinstance(settings, PythonAgent):
            self._workers = python_workers(
                settings.function, settings.python, settings.env, where, settings.start_timeout
            )
            return
        install = " The action's `setup` input can run `npm ci`." if where.in_container else ""
        hint = f"`{settings.node}` imports it from the config's folder.{install}"
        command = [settings.node, str(_SCRIPTS / "node_worker.mjs")]
        self._workers = WorkerPool(
            Program(command, settings.module, settings.env, settings.start_timeout, hint), where
        )

    async def start(self) -> None:
        await self._workers.start()

    async def call(self, ask: AgentRequest) -> AgentResponse:
        request = {"input": ask.input, "history": ask.history() if ask.in_conversation else None}
        return parse_response(*await self._workers.call(request, ask.case.timeout or self._timeout))

    async def close(self) -> None:
        await self._workers.close()
