"""The `.agentgate` folder beside a config, where agentgate keeps what it stores between commands."""

from pathlib import Path

from agentgate.errors import AgentgateError
from agentgate.records.run_kind import RunKind
from agentgate.store.atomic_file import CompressedFile, write_file

STATE_FOLDER = ".agentgate"


class StateFolder:
    """The state folder of one config file, with the paths of its latest run and its local baseline."""

    def __init__(self, config: Path, kind: RunKind = "live") -> None:
        self.folder = config.parent / STATE_FOLDER
        self.latest = self.folder / "latest.json"
        # A replayed run is compared only with its own kind, so it must not replace the live baseline.
        if kind in ("replayed", "replayed-tools"):
            self.baseline = self.folder / f"baseline-{kind}.json"
        else:
            self.baseline = self.folder / "baseline.json"

    def prepare(self) -> None:
        """Create the folder, with a `.gitignore` that keeps all of it out of git."""
        gitignore = self.folder / ".gitignore"
        if not gitignore.exists():
            write_file(gitignore, b"*\n")

    def save_latest(self, data: bytes | CompressedFile) -> AgentgateError | None:
        """Save an encoded run as the latest one.

        An error is returned instead of raised, so that a run in a read-only checkout still gets its verdict.
        """
        try:
            self.prepare()
            write_file(self.latest, data)
        except AgentgateError as error:
            return error
        return None
