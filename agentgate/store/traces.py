"""Traces as JSON files."""

import json
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from agentgate import canonical
from agentgate.errors import Place, UsageError, reject_newer_version
from agentgate.load.text import read_text
from agentgate.records.trace import FORMAT, VERSION, Trace
from agentgate.store.runs import STATE_FOLDER, write_file

_OWN_LEVELS = 8
_AGAIN = "Traces are written by `agentgate trace`."


@cache
def _adapter() -> TypeAdapter[Trace]:
    return TypeAdapter(Trace)


def trace_folder(config: Path) -> Path:
    """Where the traces of this config file are kept."""
    return config.parent / STATE_FOLDER / "traces"


def trace_files(folder: Path) -> list[Path]:
    """The oldest first, since a trace's id begins with its time."""
    return sorted(folder.glob("*.json"))


def encode(trace: Trace) -> bytes:
    return _adapter().dump_json(trace, exclude_defaults=True, indent=2) + b"\n"


def write_trace(path: Path, trace: Trace) -> None:
    write_file(path, encode(trace))


def read_trace(path: Path) -> Trace:
    """Raises `UsageError`."""
    return decode(read_text(path, str(path)), str(path))


def decode(text: str, name: str) -> Trace:
    try:
        # A reply may be nested to the limit, and sits some levels down.
        value = canonical.clean(json.loads(text), -_OWN_LEVELS)
    except (ValueError, RecursionError) as error:
        place = Place(name, getattr(error, "lineno", None))
        raise UsageError(
            f"it is not JSON: {getattr(error, 'msg', error)}", place=place, hint=_AGAIN
        ) from None
    if not isinstance(value, dict) or value.get("format") != FORMAT:
        raise UsageError("it is not an agentgate trace", place=Place(name), hint=_AGAIN)
    reject_newer_version(value.get("version"), VERSION, Place(name))
    try:
        trace = _adapter().validate_python(value)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        message = f"it is damaged at `{'.'.join(map(str, first['loc']))}`: {first['msg']}"
        raise UsageError(message, place=Place(name), hint=_AGAIN) from None
    if not trace.turns or (trace.answered and trace.trial.reply is None):
        raise UsageError("it is damaged: its input or its reply is missing", place=Place(name), hint=_AGAIN)
    return trace
