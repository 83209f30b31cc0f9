"""The `mock` agent type: like `recorded`, but the rows are in the config and came with the cases."""

from typing import Annotated, ClassVar, Literal

from agentgate.agents.base import Agent
from agentgate.agents.recorded import RecordedAgent
from agentgate.agents.settings import AgentContext, AgentSettings
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.records.run_kind import RunKind
from agentgate.records.spec import JsonValue, doc, spec


@spec
class MockSettings(AgentSettings):
    """Canned answers that came with the cases. They test the cases and say nothing about an agent."""

    type: Literal["mock"]
    rows: Annotated[tuple[JsonValue, ...], doc("Rows like those of a `recorded` agent's file.")]

    kind: ClassVar[RunKind] = "mock"

    def build(self, context: AgentContext) -> Agent:
        return self._load(context.config_place)

    def check_files(self, folder: Folder, config_place: Place) -> None:
        self._load(config_place)

    def _load(self, config_place: Place) -> Agent:
        rows = ((row, config_place) for row in self.rows)
        return RecordedAgent(rows, missing_message="there is no mock answer for this case")
