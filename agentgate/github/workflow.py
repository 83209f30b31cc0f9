"""The runner's side: its log commands, and its files for outputs and the job summary."""

import re
import secrets
from collections import Counter
from pathlib import Path
from typing import Literal, TextIO

from agentgate.github.errors import GitHubError
from agentgate.github.text import truncate_utf8
from agentgate.record import record

AnnotationLevel = Literal["error", "warning"]

MAX_SUMMARY_BYTES = 1024 * 1024
MAX_ANNOTATIONS_PER_LEVEL = 10
_MAX_MESSAGE_BYTES = 4096


@record
class Annotation:
    """`file` is relative to the repository's root."""

    level: AnnotationLevel
    message: str
    file: str | None = None
    line: int | None = None
    title: str | None = None


class WorkflowCommands:
    """Writes to the step's log and files. A file that is None is skipped."""

    def __init__(self, stream: TextIO, *, output: Path | None = None, summary: Path | None = None) -> None:
        self._stream = stream
        self._output = output
        self._summary = summary
        self._annotations: Counter[AnnotationLevel] = Counter()

    def set_output(self, name: str, value: str) -> None:
        delimiter = f"agentgate_{secrets.token_hex(16)}"
        _append(self._output, f"{name}<<{delimiter}\n{value}\n{delimiter}\n")

    def add_summary(self, markdown: str) -> None:
        """Append as much as fits, because the runner discards an oversized summary whole."""
        used = self._summary.stat().st_size if self._summary and self._summary.exists() else 0
        if text := truncate_utf8(markdown, MAX_SUMMARY_BYTES - used - 1):
            _append(self._summary, f"{text}\n")

    def annotate(self, annotation: Annotation) -> None:
        """The runner keeps ten of each level; later ones go to the log as plain text."""
        self._annotations[annotation.level] += 1
        if self._annotations[annotation.level] > MAX_ANNOTATIONS_PER_LEVEL:
            parts = (annotation.level, annotation.file, annotation.line, annotation.title, annotation.message)
            self.log(": ".join(str(part) for part in parts if part))
            return
        properties = {"file": annotation.file, "line": annotation.line, "title": annotation.title}
        listed = ",".join(f"{key}={_escape_property(str(v))}" for key, v in properties.items() if v)
        head = f"{annotation.level} {listed}".rstrip()
        self._write(f"::{head}::{_escape(truncate_utf8(annotation.message, _MAX_MESSAGE_BYTES))}")

    def warning(self, message: str, *, title: str | None = None) -> None:
        self.annotate(Annotation("warning", message, title=title))

    def log(self, text: str) -> None:
        """Print a line or two that may quote untrusted text."""
        self._write(escape_workflow_commands(text))

    def log_untrusted(self, text: str, *, group: str | None = None) -> None:
        """Print a block of untrusted text with commands turned off, folded under `group` if given."""
        token = secrets.token_hex(16)
        lines = [f"::stop-commands::{token}", escape_workflow_commands(text), f"::{token}::"]
        if group:
            lines = [f"::group::{_escape(group)}", *lines, "::endgroup::"]
        self._write("\n".join(lines))

    def _write(self, text: str) -> None:
        self._stream.write(text.encode(errors="replace").decode() + "\n")
        self._stream.flush()


def escape_workflow_commands(text: str) -> str:
    """`text` with everything that the runner would take for a command broken up."""
    # A lone CR ends a line for the runner, and the old `##[` form counts anywhere in one.
    text = re.sub(r"\r\n?", "\n", text).removesuffix("\n").replace("##[", "## [")
    # The runner's string comparison can ignore invisible characters, so they do not protect a line.
    return re.sub(r"(?m)^([^!-~\n]*):(?=[^ -~\n]*:)", r"\1: ", text)


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return _escape(text).replace(":", "%3A").replace(",", "%2C")


def _append(path: Path | None, text: str) -> None:
    if path is None:
        return
    try:
        with path.open("ab") as file:
            file.write(text.encode(errors="replace"))
    except OSError as error:
        raise GitHubError(f"Could not write the runner's file {path}: {error.strerror}.") from None
