"""Talks to the GitHub Actions runner: writes the step's log, annotations, outputs and job summary."""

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
    """A message that GitHub shows on the run, and beside a line if `file` (from the root) is given."""

    level: AnnotationLevel
    message: str
    file: str | None = None
    line: int | None = None
    title: str | None = None


class WorkflowCommands:
    """Writes workflow commands to the step's log, and appends to the runner's files where they are given."""

    def __init__(self, stream: TextIO, *, output: Path | None = None, summary: Path | None = None) -> None:
        self._stream = stream
        self._output_file = output
        self._summary_file = summary
        self._annotation_counts: Counter[AnnotationLevel] = Counter()

    def set_output(self, name: str, value: str) -> None:
        """Set a step output. The delimiter is random, so that no value can end itself and set another."""
        delimiter = f"agentgate_{secrets.token_hex(16)}"
        _append_to_file(self._output_file, f"{name}<<{delimiter}\n{value}\n{delimiter}\n")

    def add_summary(self, markdown: str) -> None:
        """Append as much as fits, because the runner discards an oversized summary whole."""
        used_bytes = 0
        if self._summary_file and self._summary_file.exists():
            used_bytes = self._summary_file.stat().st_size
        if text := truncate_utf8(markdown, MAX_SUMMARY_BYTES - used_bytes - 1):
            _append_to_file(self._summary_file, f"{text}\n")

    def annotate(self, annotation: Annotation) -> None:
        """Add an annotation. The runner keeps ten of each level, so later ones are logged as plain text."""
        self._annotation_counts[annotation.level] += 1
        if self._annotation_counts[annotation.level] > MAX_ANNOTATIONS_PER_LEVEL:
            parts = (annotation.level, annotation.file, annotation.line, annotation.title, annotation.message)
            self.log(": ".join(str(part) for part in parts if part))
            return
        properties = {"file": annotation.file, "line": annotation.line, "title": annotation.title}
        pairs = [f"{key}={_escape_property(str(value))}" for key, value in properties.items() if value]
        command = f"{annotation.level} {','.join(pairs)}".rstrip()
        message = truncate_utf8(annotation.message, _MAX_MESSAGE_BYTES)
        self._write_line(f"::{command}::{_escape_data(message)}")

    def warning(self, message: str, *, title: str | None = None) -> None:
        self.annotate(Annotation("warning", message, title=title))

    def debug(self, message: str) -> None:
        """Log a message that the runner shows only when debug logging is switched on."""
        self._write_line(f"::debug::{_escape_data(message)}")

    def log(self, text: str) -> None:
        """Log a line or two that may quote untrusted text."""
        self._write_line(escape_workflow_commands(text))

    def log_untrusted(self, text: str, *, group: str | None = None) -> None:
        """Log a block of untrusted text with commands turned off, folded under `group` if that is given."""
        token = secrets.token_hex(16)
        lines = [f"::stop-commands::{token}", escape_workflow_commands(text), f"::{token}::"]
        if group:
            lines = [f"::group::{_escape_data(group)}", *lines, "::endgroup::"]
        self._write_line("\n".join(lines))

    def _write_line(self, text: str) -> None:
        self._stream.write(text.encode(errors="replace").decode() + "\n")
        self._stream.flush()


def escape_workflow_commands(text: str) -> str:
    """Return `text` with a space put into everything that the runner would take for a command."""
    # A lone CR ends a line for the runner, and the old `##[` form counts anywhere in a line.
    text = re.sub(r"\r\n?", "\n", text).removesuffix("\n").replace("##[", "## [")
    # The runner's string comparison can ignore invisible characters, so they do not protect a line.
    return re.sub(r"(?m)^([^!-~\n]*):(?=[^ -~\n]*:)", r"\1: ", text)


def _escape_data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return _escape_data(text).replace(":", "%3A").replace(",", "%2C")


def _append_to_file(path: Path | None, text: str) -> None:
    if path is None:
        return
    try:
        with path.open("ab") as file:
            file.write(text.encode(errors="replace"))
    except OSError as error:
        raise GitHubError(f"Could not write the runner's file {path}: {error.strerror}.") from None
