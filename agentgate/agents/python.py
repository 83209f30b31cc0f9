"""The `python` agent type: a function that the user's own interpreter runs in worker processes."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from agentgate.agents.base import Agent
from agentgate.agents.process import ProcessContext
from agentgate.agents.settings import AgentContext, ProcessSettings
from agentgate.agents.worker_pool import WORKER_SCRIPTS, FunctionAgent, WorkerPool, WorkerProgram
from agentgate.records.spec import FunctionName, Name, Positive, doc, spec


@spec
class PythonSettings(ProcessSettings):
    """A Python function that is called with each input."""

    type: Literal["python"]
    function: Annotated[
        FunctionName,
        doc("module:name or file.py:name of a function, sync or async, or of a framework's agent."),
    ]
    python: Annotated[Name, doc("The interpreter that has the agent's packages.")] = "python3"
    start_timeout: Annotated[Positive, doc("Seconds that importing the agent may take.")] = 60

    has_workers: ClassVar[bool] = True

    @property
    def python_interpreter(self) -> str:
        return self.python

    def build(self, context: AgentContext) -> Agent:
        pool = make_python_pool(self.function, self.python, self.env, context.processes, self.start_timeout)
        return FunctionAgent(pool, self.timeout)


def make_python_pool(
    function: str,
    interpreter: str,
    variables: Mapping[str, str],
    processes: ProcessContext,
    start_timeout: float = 60,
) -> WorkerPool:
    """Return a pool of workers that call a Python function, which may be an agent or a checker."""
    if processes.in_container:
        package_source = "the action's `setup` input"
    else:
        package_source = "`agent.python` or an active virtualenv"
    hint = f"`{interpreter}` imports it from the config's folder; {package_source} provides its packages."
    command = [interpreter, "-u", str(WORKER_SCRIPTS / "python_worker.py")]
    return WorkerPool(WorkerProgram(command, function, variables, start_timeout, hint), processes)
