"""The list of agent types, by the value of `agent.type` in the config.

To add a type, write its module and add one line here. A module is imported only when a config uses it.
"""

from typing import TYPE_CHECKING

from agentgate.agents.settings import AgentSettings
from agentgate.records.spec import TypeRegistry, tagged_union

AGENT_TYPES: TypeRegistry[AgentSettings] = TypeRegistry(
    {
        "http": "agentgate.agents.http:HttpSettings",
        "command": "agentgate.agents.command:CommandSettings",
        "python": "agentgate.agents.python:PythonSettings",
        "node": "agentgate.agents.node:NodeSettings",
        "prompt": "agentgate.agents.prompt:PromptSettings",
        "consensus": "agentgate.agents.consensus:ConsensusSettings",
        "recorded": "agentgate.agents.recorded:RecordedSettings",
        "mock": "agentgate.agents.mock:MockSettings",
    }
)

# The annotation for a config field that holds the settings of any registered type.
if TYPE_CHECKING:
    AnyAgentSettings = AgentSettings
else:
    AnyAgentSettings = tagged_union(AGENT_TYPES, lambda keys: keys.get("type"), "agent type")
