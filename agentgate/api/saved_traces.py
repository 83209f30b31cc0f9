"""Saves the traces that `trace` makes, and finds a saved one by its file, its id or its age."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agentgate.api.context import RunContext
from agentgate.api.redact_fields import find_field_values, redact_fields
from agentgate.api.targets import check_output_paths, list_project_files
from agentgate.audit.log import log_trace
from agentgate.config.project import Project
from agentgate.datasets.project import find_config
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.records.trace import Trace
from agentgate.store.state import StateFolder
from agentgate.store.traces import list_trace_files, read_trace, trace_folder, write_trace

_NAME_HINT = "Give a trace's file, or its id."


def check_trace_path(out: Path | None, project: Project) -> None:
    """Raise `UsageError` unless a trace can be written to `out`. It may replace only an earlier trace."""
    check_output_paths([out], list_project_files(project))
    if out and out.is_file() and out.stat().st_size:
        try:
            read_trace(out)
        except UsageError:
            raise UsageError(f"`{out}` exists and is not a trace", hint="Write to another file.") from None


def redact_named_fields(trace: Trace, words: Sequence[str], context: RunContext) -> Trace:
    """Redact the fields named by `words`, with a warning so that a misspelt word cannot go unnoticed."""
    if unmatched := [word for word in words if not find_field_values(trace, [word])]:
        context.warn(f"`--redact` found no field named like: {', '.join(unmatched)}")
    return redact_fields(trace, words)


def save_trace(trace: Trace, project: Project, out: Path | None, context: RunContext) -> Path | None:
    """Add the trace to the audit log, write it to `out` or the project's traces, and return the path.

    Returns None if it cannot be written. The call has been paid for, so the trace should still be shown.
    """
    if warning := log_trace(trace, project):
        context.warn(warning)
    path = out or trace_folder(project.file) / f"{trace.id}.json"
    try:
        if out is None:
            StateFolder(project.file).prepare()
        write_trace(path, trace)
    except AgentgateError as error:
        context.notify(f"The trace was not kept: {error}")
        return None
    return path


def find_trace(name: str | None, config: Path, *, nth_latest: int = 1) -> Trace:
    """Read the file `name`, or the project's trace whose id begins or ends with it.

    Without a name, read the latest trace, or with `nth_latest=2` the one before it.
    """
    if name == "":
        raise UsageError("the trace's name is empty", hint=_NAME_HINT)
    if name is not None and (os.path.lexists(name) or "/" in name or name.endswith(".json")):
        return read_trace(Path(name))
    folder = _locate_trace_folder(config)
    place = Place(str(folder))
    files = list_trace_files(folder)
    if name is None:
        if len(files) < nth_latest:
            problem = "there is only one trace" if files else "there is no trace yet"
            raise UsageError(problem, place=place, hint="Make one with `agentgate trace`.")
        return read_trace(files[-nth_latest])
    matches = [path for path in files if path.stem.startswith(name) or path.stem.endswith(name)]
    if not matches:
        raise UsageError(f"there is no trace `{name}`", place=place, hint=_NAME_HINT)
    if len(matches) > 1:
        raise UsageError(f"`{name}` names {len(matches):,} traces", place=place, hint=_NAME_HINT)
    return read_trace(matches[0])


def _locate_trace_folder(config: Path) -> Path:
    with suppress(UsageError):
        return trace_folder(find_config(config))
    # `trace --agent` saves traces in a folder that has no config.
    if config.is_dir():
        return trace_folder(config / "agentgate.yaml")
    return trace_folder(config)
