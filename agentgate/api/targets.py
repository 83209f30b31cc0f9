"""Checks, before any work is paid for, that a command can write the files that it was asked to write."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from agentgate.errors import UsageError

if TYPE_CHECKING:
    from agentgate.config.project import Project


def check_output_paths(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise `UsageError` if an output cannot be written, or would replace an input or another output.

    `None` stands for a file that was not given, and is skipped.
    """
    in_use = {path.resolve() for path in inputs if path}
    for output in filter(None, outputs):
        if output.resolve() in in_use:
            raise UsageError(f"`{output}` is already used by this command", hint="Write to another file.")
        in_use.add(output.resolve())
        if not _is_writable(output):
            raise UsageError(f"cannot write to `{output}`", hint="Choose a folder that you can write to.")


def list_project_files(project: "Project") -> list[Path]:
    """Return the project's config and case files, which no output may replace."""
    case_files = {case.place.file for case in project.cases}
    return [project.file, *map(Path, case_files)]


def _is_writable(output: Path) -> bool:
    """Missing folders are created when the file is written, so the nearest path that exists decides."""
    nearest = next(path for path in (output, *output.absolute().parents) if path.exists())
    return os.access(nearest, os.W_OK) and (nearest == output or nearest.is_dir())
