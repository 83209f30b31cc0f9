"""Collects the config and case files for a bundle, exactly as the run read them except for their secrets."""

import re
from collections.abc import Callable, Iterable
from typing import Literal
from urllib.parse import quote

from agentgate.audit.provenance import ZIP_MAGIC, extract_text
from agentgate.canonical import sha256
from agentgate.errors import UsageError
from agentgate.record import record
from agentgate.records.provenance import InputFile
from agentgate.records.run import Run
from agentgate.redact import MASK, Redactor

ReadVersions = Callable[[InputFile], Iterable[bytes]]
"""Yields the candidates for a file's content, such as what is on disk now and what git has."""
CopyKind = Literal["exact", "masked", "withheld", "hash only"]
"""How a bundle holds an input file. docs/evidence.md says when each is used."""

_UNSAFE_IN_PATH = re.compile(r'[%\\:*?"<>|\x00-\x1f]')


@record
class BundleInput:
    """A file that the run read, with the content that the bundle holds for it, if any."""

    file: InputFile
    copy: CopyKind
    data: bytes | None = None

    @property
    def member_name(self) -> str:
        """Its path in the bundle, escaped so that on no system it can lead out of the unpacked folder."""
        path = _UNSAFE_IN_PATH.sub(lambda match: quote(match[0]), self.file.path)
        return "inputs/" + "/".join(_escape_dots(part) for part in path.split("/") if part)


def collect_inputs(run: Run, read_versions: ReadVersions, redactor: Redactor) -> list[BundleInput]:
    """Return every file that the run read. Raises `UsageError` if one is no longer available unchanged."""
    if not run.files or run.environment is None:
        raise UsageError("this run does not say which files it read", hint="Run it again, and export that.")
    return [_collect_input(run, file, read_versions, redactor) for file in run.files]


def _collect_input(run: Run, file: InputFile, read_versions: ReadVersions, redactor: Redactor) -> BundleInput:
    if file.role == "agent":
        return BundleInput(file, "hash only")
    data = next((data for data in read_versions(file) if sha256(data) == file.sha256), None)
    if data is None:
        raise UsageError(
            f"`{file.path}` is missing, or has changed since the run {run.id} read it",
            hint="Restore it, name the run's config with `--config`, or run again and export that run.",
        )
    text = extract_text(data)
    secret_spans = sorted([*file.secrets, *redactor.spans(text)])
    if not secret_spans:
        return BundleInput(file, "exact", data)
    if data.startswith(ZIP_MAGIC):
        # A secret cannot be masked inside a workbook.
        return BundleInput(file, "withheld")
    return BundleInput(file, "masked", _mask_spans(text, secret_spans).encode())


def _mask_spans(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Replace each span with the mask. The spans are sorted, and may overlap."""
    parts = []
    position = 0
    for start, end in spans:
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join(parts) + text[position:]


def _escape_dots(part: str) -> str:
    """Escape a path component that consists only of dots, such as `..`."""
    if part.strip("."):
        return part
    return "%2E" * len(part)
