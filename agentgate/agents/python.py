"""An agent that is a Python function, run by the user's own interpreter."""

from pathlib import Path

from agentgate.agents.base import Answer, Workplace
from agentgate.agents.envelope import read_answer
from agentgate.agents.worker import Program, Workers
from agentgate.model.agents import PythonAgent
from agentgate.model.case import Case

_SCRIPT = Path(__file__).with_name("workers") / "python_worker.py"


class Python:
    def __init__(self, settings: PythonAgent, where: Workplace) -> None:
        install = (
            "the action's `setup` input" if where.in_container else "`agent.python` or an active virtualenv"
        )
        hint = f"`{settings.python}` imports it from the config's folder; {install} provides its packages."
        command = [settings.python, "-u", str(_SCRIPT)]
        self._workers = Workers(
            Program(command, settings.function, settings.env, settings.start_timeout, hint), where
        )
        self._timeout = settings.timeout

    async def start(self) -> None:
        await self._workers.start()

    async def call(self, case: Case) -> Answer:
        return read_answer(*await self._workers.call({"input": case.input}, self._timeout))

    async def close(self) -> None:
        await self._workers.close()
