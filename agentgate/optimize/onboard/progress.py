"""Saves how far `pipeline onboard` got, so that running it again pays for nothing twice."""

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
    """The content of `progress.json`. The field names are its keys."""

    drafted_from: str = ""
    """The digest of the prompt that the cases were drafted for."""
    drafts: list[dict[str, Json]] = field(default_factory=list)
    """Drafted cases that are not yet in the case file."""
    file: str = ""
    """The path of the case file, relative to the config's folder."""
    file_digest: str = ""
    """The digest of the case file as it was written. A different digest means that someone edited it."""
    measured_with: str = ""
    """The digest of the prompts that the stored trials ran with."""
    baseline_of: str = ""
    """The id of the run that measured the baseline."""
    baseline: str = ""
    """The baseline's id in the history, once it is tagged."""
    tag: str = ""


class ProgressStore:
    """The folder that holds one config's onboarding progress, and backups of the files it replaced."""

    def __init__(self, config: Path) -> None:
        """Load any saved progress. Raises `UsageError` if it is damaged or from a newer version."""
        self._state = StateFolder(config)
        self.folder = config.parent / STATE_FOLDER / "onboard" / config.stem
        self._path = self.folder / "progress.json"
        self.progress = self._load()

    def save(self) -> None:
        fields = TypeAdapter(OnboardingProgress).dump_python(self.progress)
        self.write(self._path, json.dumps({"format": FORMAT, "version": VERSION, **fields}).encode())

    def write(self, path: Path, data: bytes) -> None:
        """Write a file in `folder`, creating the folder if necessary."""
        self._state.prepare()
        # The folder is private because it gets a copy of the config, which may be private too.
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        write_file(path, data)

    def _load(self) -> OnboardingProgress:
        if not self._path.exists():
            return OnboardingProgress()
        place = Place(str(self._path))
        try:
            stored = json.loads(read_bytes(self._path, place.file))
            if stored["format"] == FORMAT and stored["version"] > VERSION:
                raise UsageError("a newer agentgate wrote it", place=place, hint="Upgrade agentgate.")
            return TypeAdapter(OnboardingProgress).validate_python(stored)
        except (ValueError, KeyError, TypeError, ValidationError):
            raise UsageError("it is damaged", place=place, hint="Delete it to start again.") from None
