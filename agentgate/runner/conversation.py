"""`Conversation` is a trial in progress: its turns so far, and the workspace and worker that it holds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agentgate.agents.base import AgentRequest, AgentResponse, EnvironmentFailed
from agentgate.llm.tapes.taping import TapeMaker, TapePlayer
from agentgate.records.case import Case
from agentgate.records.environment import EndState

if TYPE_CHECKING:
    from agentgate.runner.environments import Environments, Workspace
    from agentgate.runner.simulated_user import UserSession


@dataclass(slots=True)
class Conversation:
    """The turns of one trial so far, and the id under which they were sent."""

    id: str
    case: Case
    """With a simulated user, its turns are that user's messages so far."""
    responses: list[AgentResponse]
    tape_maker: TapeMaker | None = None
    user: "UserSession | None" = None
    restarts: int = 0
    workspace: "Workspace | None" = None
    environment_failure: EnvironmentFailed | None = None
    on_end: list[Callable[[], None]] = field(default_factory=list)

    async def begin_turn(self) -> bool:
        """Return whether the user has more to say. Raises `UserOutage` or `TapeDiverged`."""
        if self.user is None:
            return len(self.responses) < len(self.case.turns)
        goes_on = await self.user.speak(self.responses)
        self.case = self.user.case
        return goes_on

    def build_request(self, taping: TapeMaker | TapePlayer | None) -> AgentRequest:
        """Return the request for the next turn."""
        path = self.workspace.path if self.workspace else None
        if path and taping:
            taping.use_workspace(str(path), self.id)
        return AgentRequest(
            self.case, self.id, self.responses, taping=taping, workspace=path, on_trial_end=self.on_end
        )

    def release_worker(self) -> None:
        """Let the process that had this trial's turns serve other trials."""
        while self.on_end:
            self.on_end.pop()()

    async def set_up(self, own: "Environments | None", head: "Environments | None") -> None:
        """Give the trial a fresh workspace. Raises `EnvironmentFailed`.

        The base runs its `own` copy of an unchanged environment, whose steps may use code that has changed.
        """
        assert self.case.environment is not None
        assert head is not None
        environments = own if own and own.has(self.case.environment) else head
        self.workspace = await environments.set_up(self.case, self.id)

    async def read_end_state(self, head: "Environments | None") -> EndState | None:
        """Return what the agent left, if the case has an environment. Raises `EnvironmentFailed`."""
        if self.workspace is None:
            return None
        assert self.case.environment is not None
        assert head is not None
        return await self.workspace.owner.read_end_state(self.workspace, self.case.environment, head)

    async def tear_down(self) -> None:
        """Raises `EnvironmentFailed`. An interrupted trial's workspace is torn down when the run ends."""
        workspace, self.workspace = self.workspace, None
        if workspace:
            await workspace.owner.tear_down(workspace)
