"""A loaded project (a config with all its cases), and the options that it was loaded with."""

from pathlib import Path
from typing import Literal

from agentgate.config.settings import Config
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.provenance import LoadedFile
from agentgate.records.run_kind import RunKind

_REPLAY_FLAGS = {"replayed": "--replay", "replayed-tools": "--replay-tools"}


@record
class LoadOptions:
    """The caller's choices that affect how a project's files are loaded."""

    goldens_may_be_missing: bool = False
    """Golden files are about to be written, so a check may name one that does not exist."""
    cases_may_be_missing: bool = False
    """Cases are about to be written, so a suite may be empty or name a file that does not exist."""
    model: str | None = None
    """Replaces the model of every `prompt` agent."""
    mock: bool = False
    """Answer AgentCarousel's cases from their mocks."""
    only_validating: bool = False
    """Nothing will be called, so AgentCarousel's fixtures need neither a model nor mocks."""
    replay: Literal["replayed", "replayed-tools"] | None = None
    """Which of the agent's calls are answered from recordings, if any."""

    @property
    def flags(self) -> tuple[str, ...]:
        """The command-line flags that select the same agent again."""
        flags = []
        if self.model:
            flags += ["--model", self.model]
        if self.mock:
            flags += ["--execution-mode", "mock"]
        if self.replay:
            flags.append(_REPLAY_FLAGS[self.replay])
        return tuple(flags)


@record
class Project:
    """A validated config with all its cases, as `datasets.project.load_project` returns it."""

    file: Path
    """The config file. Paths in the config are relative to its folder."""
    config: Config
    cases: list[Case]
    secrets: tuple[str, ...] = ()
    """Values that the config marks or uses as credentials, and that must be redacted."""
    notes: tuple[str, ...] = ()
    """Remarks for the user on how the files were understood, above all those of another tool."""
    loaded_from: Path = Path()
    """The file or folder that was loaded. With `options`, it loads the same project again."""
    options: LoadOptions = LoadOptions()
    files: tuple[LoadedFile, ...] = ()
    """The content of each file that was read, for the run's provenance."""

    @property
    def kind(self) -> RunKind:
        """Where the replies come from: a live agent, a replay, recorded answers or mocks."""
        return self.options.replay or self.config.kind

    @property
    def root(self) -> Path:
        """The absolute path of the config's folder."""
        return self.file.resolve().parent
