"""Checking and converting the arguments that the use cases share. They mirror the command line's flags."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Literal

from agentgate.api.result import RunResult
from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, find_run, load_copy, load_from_file, require_baseline
from agentgate.errors import UsageError
from agentgate.store.state import StateFolder

PathArgument = str | PathLike[str]
RunArgument = RunResult | str | PathLike[str]
"""A result, the path of a run file, or an id or tag from the history."""
Patterns = str | Iterable[str]
"""One name or glob, or several."""
ExecutionMode = Literal["live", "mock"]


def to_path(path: PathArgument | None) -> Path | None:
    return None if path is None else Path(path)


def to_patterns(patterns: Patterns) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def check_count(name: str, value: int | None, maximum: int) -> None:
    if value is not None and (type(value) is not int or not 1 <= value <= maximum):
        raise UsageError(f"`{name}` must be a whole number from 1 to {maximum:,}, not {value!r}")


def resolve_run(run: RunArgument | None, config: Path | None) -> StoredRun:
    """Find the run that an argument names, or the latest. Raises `UsageError`."""
    if isinstance(run, RunResult):
        # A copy, because comparing reprices a run, and several threads may share one result.
        return load_copy(run.stored_form(), locate_history(config))
    if isinstance(run, PathLike):
        return load_from_file(Path(run), locate_history(config))
    return find_run(run, config)


def resolve_baseline(baseline: RunArgument | None, state: StateFolder) -> StoredRun | None:
    """Find the baseline that an argument names, or else the local one if there is any."""
    if baseline is not None:
        return require_baseline(resolve_run(baseline, state.folder))
    if state.baseline.exists():
        return require_baseline(resolve_run(state.baseline, state.folder))
    return None
