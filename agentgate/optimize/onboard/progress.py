"""What an onboarding has paid for so far."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.text import read_bytes
from agentgate.store.atomic_file import write_file
from agentgate.store.state import STATE_FOLDER, StateFolder

FORMAT = "agentgate-onboarding"
VERSION = 1


@dataclass(slots=True)
class OnboardingProgress:
    drafted_from: str = ""
    """The digest of the prompt that the cases were written for."""
    drafts: list[dict[str, Json]] = field(default_factory=list)
    """Those that are not yet in a file."""
    file: str = ""
    """The case file, from the config's folder."""
    file_digest: str = ""
    """As it was written. With another, someone has edited it."""
    measured_with: str = ""
    """The digest of the prompts that the stored trials ran with."""
    baseline_of: str = ""
    """The id of the run that measured the baseline."""
    baseline: str = ""
    """Its name in the history, once it is tagged."""
    tag: str = ""


class ProgressStore:
    """One for each config in a folder."""

    def __init__(self, config: Path) -> None:
        self._state = StateFolder(config)
        self.folder = config.parent / STATE_FOLDER / "onboard" / config.stem
        self._path = self.folder / "progress.json"
        self.progress = self._read() if self._path.exists() else OnboardingProgress()

    def save(self) -> None:
        fields = TypeAdapter(OnboardingProgress).dump_python(self.progress)
        self.write(self._path, json.dumps({"format": FORMAT, "version": VERSION, **fields}).encode())

    def write(self, path: Path, data: bytes) -> None:
        self._state.prepare()
        # It gets a copy of the config, which may be readable by its owner alone.
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        write_file(path, data)

    def _read(self) -> OnboardingProgress:
        place = Place(str(self._path))
        try:
            stored = json.loads(read_bytes(self._path, place.file))
            if stored["format"] == FORMAT and stored["version"] > VERSION:
                raise UsageError("a newer agentgate wrote it", place=place, hint="Upgrade agentgate.")
            return TypeAdapter(OnboardingProgress).validate_python(stored)
        except (ValueError, KeyError, TypeError, ValidationError):
            raise UsageError("it is damaged", place=place, hint="Delete it to start again.") from None
