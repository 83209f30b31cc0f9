"""Reads and writes the JSON files in which `agentgate trace` records a single call to the agent."""

import json
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from agentgate import canonical
from agentgate.errors import Place, UsageError, reject_newer_version
from agentgate.files.text import read_text
from agentgate.records.trace import FORMAT, VERSION, Trace
from agentgate.store.atomic_file import write_file
from agentgate.store.state import STATE_FOLDER

# A reply may be nested as deeply as the limit allows, and the trace's own structure adds these levels.
_EXTRA_NESTING = 8
_HINT = "Traces are written by `agentgate trace`."


@cache
def _trace_adapter() -> TypeAdapter[Trace]:
    return TypeAdapter(Trace)


def trace_folder(config: Path) -> Path:
    """Return the folder that holds the traces of this config file."""
    return config.parent / STATE_FOLDER / "traces"


def list_trace_files(folder: Path) -> list[Path]:
    """Return the trace files, oldest first. A file is named by its trace's id, which starts with the time."""
    return sorted(folder.glob("*.json"))


def encode_trace(trace: Trace) -> bytes:
    return _trace_adapter().dump_json(trace, exclude_defaults=True, indent=2) + b"\n"


def write_trace(path: Path, trace: Trace) -> None:
    write_file(path, encode_trace(trace))


def read_trace(path: Path) -> Trace:
    """Read and parse a trace file. Raises `UsageError`."""
    return decode_trace(read_text(path, str(path)), str(path))


def decode_trace(text: str, name: str) -> Trace:
    """Parse a trace file. Raises `UsageError`, in which `name` identifies the file."""
    try:
        document = canonical.clean(json.loads(text), -_EXTRA_NESTING)
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", None)
        problem = getattr(error, "msg", error)
        raise UsageError(f"it is not JSON: {problem}", place=Place(name, line), hint=_HINT) from None
    place = Place(name)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UsageError("it is not an agentgate trace", place=place, hint=_HINT)
    reject_newer_version(document.get("version"), VERSION, place)
    try:
        trace = _trace_adapter().validate_python(document)
    except ValidationError as invalid:
        first_error = invalid.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        message = f"it is damaged at `{location}`: {first_error['msg']}"
        raise UsageError(message, place=place, hint=_HINT) from None
    if not trace.turns or (trace.answered and trace.trial.reply is None):
        raise UsageError("it is damaged: its input or its reply is missing", place=place, hint=_HINT)
    return trace
