"""The `node` agent type: JavaScript or TypeScript that the user's own Node runs in worker processes."""

from typing import Annotated, ClassVar, Literal

from agentgate.agents.base import Agent
from agentgate.agents.settings import AgentContext, ProcessSettings
from agentgate.agents.worker_pool import WORKER_SCRIPTS, FunctionAgent, WorkerPool, WorkerProgram
from agentgate.records.spec import Name, Positive, doc, spec


@spec
class NodeSettings(ProcessSettings):
    """A JavaScript or TypeScript function that is called with each input, or a framework's agent."""

    type: Literal["node"]
    module: Annotated[Name, doc("file.js or file.js:export; else its export default, agent or run.")]
    node: Annotated[Name, doc("The program that runs it.")] = "node"
    start_timeout: Annotated[Positive, doc("Seconds that importing the agent may take.")] = 60

    has_workers: ClassVar[bool] = True

    def build(self, context: AgentContext) -> Agent:
        hint = f"`{self.node}` imports it from the config's folder."
        if context.processes.in_container:
            hint += " The action's `setup` input can run `npm ci`."
        command = [self.node, str(WORKER_SCRIPTS / "node_worker.mjs")]
        program = WorkerProgram(command, self.module, self.env, self.start_timeout, hint)
        return FunctionAgent(WorkerPool(program, context.processes), self.timeout)
