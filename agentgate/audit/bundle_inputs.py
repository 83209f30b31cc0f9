"""A run's config and cases for a bundle: exactly as they were read, but for the secrets in them."""

import re
from collections.abc import Callable, Iterable
from typing import Literal
from urllib.parse import quote

from agentgate.audit.provenance import ZIP, text_in
from agentgate.canonical import sha256
from agentgate.errors import UsageError
from agentgate.record import record
from agentgate.records.provenance import InputFile
from agentgate.records.run import Run
from agentgate.redact import MASK, Redactor

Versions = Callable[[InputFile], Iterable[bytes]]
"""What a file holds now, and may have held before."""
Copy = Literal["exact", "masked", "withheld", "hash only"]


@record
class Input:
    file: InputFile
    copy: Copy
    data: bytes | None = None

    @property
    def member(self) -> str:
        """No name may lead out of the folder that the bundle is unpacked into, on any system."""
        path = re.sub(r'[%\\:*?"<>|\x00-\x1f]', lambda found: quote(found[0]), self.file.path)
        return "inputs/" + "/".join("%2E" * len(p) if not p.strip(".") else p for p in path.split("/") if p)


def collect_inputs(run: Run, versions: Versions, mask: Redactor) -> list[Input]:
    """Raises `UsageError` for a file that can no longer be had as it was."""
    if not run.files or run.environment is None:
        raise UsageError("this run does not say which files it read", hint="Run it again, and export that.")
    return [_input(run, file, versions, mask) for file in run.files]


def _input(run: Run, file: InputFile, versions: Versions, mask: Redactor) -> Input:
    if file.role == "agent":
        return Input(file, "hash only")
    data = next((data for data in versions(file) if sha256(data) == file.sha256), None)
    if data is None:
        raise UsageError(
            f"`{file.path}` is missing, or has changed since the run {run.id} read it",
            hint="Restore it, name the run's config with `--config`, or run again and export that run.",
        )
    text = text_in(data)
    spans = sorted([*file.secrets, *mask.spans(text)])
    if not spans:
        return Input(file, "exact", data)
    if data.startswith(ZIP):
        return Input(file, "withheld")
    return Input(file, "masked", _without(text, spans).encode())


def _without(text: str, spans: Iterable[tuple[int, int]]) -> str:
    parts, done = [], 0
    for start, end in spans:
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]
