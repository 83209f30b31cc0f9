"""The base classes for the `agent` section of the config.

Each agent type subclasses `AgentSettings`. Its fields are the section's keys, its `build` method makes the
running agent, and its traits tell the rest of agentgate how to treat it, so that no other module needs to
know the concrete types.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from agentgate.agents.base import Agent
from agentgate.canonical import Json
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.record import record
from agentgate.records.run_kind import RunKind
from agentgate.records.spec import Positive, Text, doc, spec
from agentgate.redact import Redactor
from agentgate.secret_values import find_secrets

if TYPE_CHECKING:
    # Reading a config needs the settings, and should not wait for these to load.
    from agentgate.agents.process import ProcessContext
    from agentgate.llm.client import ModelClient
    from agentgate.llm.types import ToolSpec


@record
class AgentContext:
    """What a run gives to the agents that it builds."""

    processes: "ProcessContext"
    """Where, and with which environment variables, the agent's processes run."""
    folder: Folder
    """The config's folder, to which the file names in the settings are relative."""
    config_place: Place
    """The config file, for errors about the settings."""
    models: "ModelClient"
    """The run's client for model providers. The run closes it."""
    embedding_model: str | None = None
    redactor: Redactor = dataclasses.field(default_factory=Redactor)
    """Knows the run's secrets, none of which may reach a tape."""
    taped_keys: frozenset[str] = frozenset()
    """The key variables that may be missing, because the trials that need them may be played from tapes."""
    other_redactors: Sequence[Redactor] = ()
    """Those that mask the log and recordings."""

    def add_secrets(self, secrets: Iterable[str]) -> None:
        """Mask values that the agent only learns while it runs, such as a token, everywhere from now on."""
        secrets = list(secrets)
        for redactor in (self.redactor, *self.other_redactors):
            redactor.add_secrets(secrets)


@spec
class AgentSettings:
    """The settings of one agent. The default traits describe a live agent that agentgate does not start."""

    if TYPE_CHECKING:
        # Each type declares this field itself, as a `Literal` of its registered name.
        type: str

    kind: ClassVar[RunKind] = "live"
    """Whether the responses are made during the run, or were made before it."""
    is_server: ClassVar[bool] = False
    """Whether one process serves all trials at once. Otherwise a process serves one trial at a time."""
    has_workers: ClassVar[bool] = False
    """Whether its processes are long-lived workers, which `Agent.start` replaces when they have ended."""
    runs_tools: ClassVar[bool] = True
    """Whether tools are really run. A bare model only asks for them."""
    supports_conversations: ClassVar[bool] = True
    """Whether a case may have several turns."""

    def build(self, context: AgentContext) -> Agent:
        """Return the agent, not yet started. Raises `UsageError` for a mistake in the user's files."""
        raise NotImplementedError

    def check_files(self, folder: Folder, config_place: Place) -> None:
        """Read the files that the settings name, without a process or a key. Raises `UsageError`."""

    @property
    def starts_process(self) -> bool:
        """Whether agentgate starts the agent's process, and so can choose its folder and observe it."""
        return False

    @property
    def gets_conversation_id(self) -> bool:
        """Whether the agent is told a trial's conversation id, and so may remember what was sent under it."""
        return False

    @property
    def supports_history(self) -> bool:
        """Whether a case may have messages that come before its input."""
        return True

    @property
    def sends_attachments(self) -> bool:
        """Whether its requests have a place for a case's attachments."""
        return True

    @property
    def takes_mocks(self) -> bool:
        """Whether agentgate can answer its tools from a case's mocks."""
        return self.starts_process

    @property
    def is_external_server(self) -> bool:
        """Whether it is a server that someone else has started."""
        return self.is_server and not self.starts_process

    @property
    def python_interpreter(self) -> str | None:
        """The Python that runs the agent, which then runs the user's checkers too."""
        return None

    @property
    def prompt_file(self) -> str | None:
        """The file that holds the system prompt."""
        return None

    @property
    def reply_schema(self) -> Json:
        """The JSON Schema that the agent's output is asked to follow, or None."""
        return None

    @property
    def main_model(self) -> str | None:
        """The one model that answers, if `with_model` can replace it."""
        return None

    def with_model(self, model: str) -> Self:
        """Return the settings with another `main_model`, or unchanged if they have none."""
        return self

    def with_other_port(self, choose_port: Callable[[int], int]) -> Self:
        """Return settings with which a second copy can run beside this one.

        `choose_port` is given each port that the agent listens on, and returns a free one.
        """
        return self

    def list_files(self) -> list[str]:
        """Return the data files that the settings name. A run records their digests."""
        return []

    def list_called_models(self) -> list[str]:
        """Return the models, as provider:model, that agentgate calls for this agent and needs keys for."""
        return []

    def list_named_models(self) -> list[str]:
        """Return every model that the settings name, whoever calls it. A run records them."""
        return self.list_called_models()

    def list_implied_checks(self) -> list[Json]:
        """Return the checks, written as in a config, that apply to every case of this agent."""
        return []

    def find_secret_values(self) -> Iterator[str]:
        """Yield the values in the settings that must be redacted wherever they appear."""
        return iter(())

    def list_sent_values(self) -> Json:
        """Return the settings in which agentgate may show the agent a key, which a replay must not change."""
        return None

    def read_tools(self, folder: Folder, config_place: Place) -> "list[ToolSpec]":
        """Return the tools that the settings declare. Raises `UsageError`."""
        return []


@spec
class ProcessSettings(AgentSettings):
    """The settings of an agent that is the user's own program.

    Its processes must be given `env`, through which agentgate also observes, records and replays them.
    """

    timeout: Annotated[Positive, doc("Seconds that one call may take.")] = 60
    env: Annotated[dict[str, Text], doc("More environment variables for the agent's process.")] = (
        dataclasses.field(default_factory=dict)
    )

    @property
    def starts_process(self) -> bool:
        return True

    def find_secret_values(self) -> Iterator[str]:
        yield from find_secrets(self.env)
