"""The file format of recordings, and their storage: one file for each case, and one for shared calls."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.config.project import Project
from agentgate.errors import Place, UsageError
from agentgate.files.text import read_text
from agentgate.net import event_stream
from agentgate.records.case import CaseKey
from agentgate.records.spec import Count, dump_spec, spec
from agentgate.store.atomic_file import write_file

FORMAT = "agentgate-recording"
VERSION = 1
SHARED = "shared.json"

StepKind = Literal["model", "tool", "mcp"]

_WIDTH = 100
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,79}")


@spec
class RecordedEvent:
    """One frame of a stream: JSON `data`, or else its `text` as it came."""

    event: str = ""
    data: Json = None
    text: str | None = None


@spec
class RecordedResponse:
    """A model's has a `status` and one form of body. A tool's has a `result` or an `error`."""

    status: Annotated[int, Field(ge=200, le=599)] | None = None
    type: Annotated[str, Field(pattern=r"^[ -~]*$")] = ""
    body: Json = None
    text: str | None = None
    base64: Annotated[str, Field(pattern=r"^([\w+/]{4})*([\w+/]{2}[\w+/=]=)?$")] | None = None
    events: tuple[RecordedEvent, ...] | None = None
    end: Literal["", "broken", "open"] = ""
    """How a stream ended, if not in order."""
    result: Json = None
    error: dict[str, Json] | None = None
    promise: bool = False
    """The JavaScript function returned a promise."""

    def __post_init__(self) -> None:
        is_binary = self.type.startswith(event_stream.CONTENT_TYPE)
        if is_binary and not all(event_stream.is_event(event.data) for event in self.events or ()):
            raise ValueError("each event of a binary stream has `data` with one key, which names its type")


@spec
class RecordedStep:
    kind: StepKind
    name: str
    """The provider, the tool or the MCP server."""
    request: dict[str, Json]
    response: RecordedResponse
    parallel: bool = False
    """It began before an earlier step had ended."""
    ms: Count = 0
    events_ms: tuple[Count, ...] = ()
    inner: "tuple[RecordedStep, ...]" = ()
    """The calls that a wrapped tool made itself. They count whenever it is replayed, and answer nothing."""

    def __post_init__(self) -> None:
        if (self.kind == "model") != (self.response.status is not None):
            raise ValueError("a model's response has a `status`, and no other has")

    @property
    def content(self) -> Json:
        """Everything in the step but its timing, which differs every time."""
        return [
            self.kind,
            self.name,
            self.request,
            dump_spec(self.response),
            *(it.content for it in self.inner),
        ]


@spec
class _RecordingFile:
    format: Literal["agentgate-recording"]
    version: Literal[1]
    steps: Annotated[tuple[RecordedStep, ...], Field(max_length=limits.MAX_RECORDED_STEPS)]


class RecordingStore:
    """A project's recordings."""

    def __init__(self, project: Project) -> None:
        self.folder = project.file.parent / project.config.replay.folder
        self._root = project.root
        self._masks = project.config.replay.masks

    def path(self, case: CaseKey | None) -> Path:
        if case is None:
            return self.folder / SHARED
        return self.folder / f"{_file_name(case[0])}/{_file_name(case[1])}.json"

    def files(self) -> Iterator[Path]:
        return self.folder.glob("*/*.json")

    def read(self, case: CaseKey | None) -> tuple[RecordedStep, ...] | None:
        """Return the steps, or None if there is no recording. Raises `UsageError`."""
        path = self.path(case)
        if not path.is_file():
            return None
        if path.stat().st_size > limits.MAX_RECORDING_BYTES:
            raise UsageError(_TOO_LARGE, place=Place(str(path)))
        return decode(read_text(path, str(path)), str(path))

    def write(self, case: CaseKey | None, steps: Sequence[RecordedStep]) -> None:
        """Raises `UsageError` for what could not be read again."""
        path, text = self.path(case), encode(steps)
        if not path.resolve().is_relative_to(self._root):
            raise UsageError("it is outside the config's folder", place=Place(str(path)))
        if len(data := text.encode()) > limits.MAX_RECORDING_BYTES:
            raise UsageError(_TOO_LARGE, place=Place(str(path)))
        decode(text, str(path))
        write_file(path, data)

    def digest(self, steps: Sequence[RecordedStep]) -> str:
        """A mask decides what the steps answer, and so is part of them."""
        return canonical.digest([sorted(self._masks), [step.content for step in steps]])


_TOO_LARGE = f"the recording is larger than {limits.MAX_RECORDING_BYTES // limits.MB} MB"


def has_recordings(project: Project) -> bool:
    """Whether any of its cases has a recording."""
    store = RecordingStore(project)
    return any(store.path(case.key).is_file() for case in project.cases)


def encode(steps: Sequence[RecordedStep]) -> str:
    return _format_json({"format": FORMAT, "version": VERSION, "steps": dump_spec(tuple(steps))}, "") + "\n"


def decode(text: str, name: str) -> tuple[RecordedStep, ...]:
    hint = "Mend it, or delete it and run `agentgate record`."
    try:
        value = canonical.parse(text)
    except ValueError as error:
        place = Place(name, getattr(error, "lineno", None))
        raise UsageError(f"it is not JSON: {getattr(error, 'msg', error)}", place=place, hint=hint) from None
    version = value.get("version") if isinstance(value, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise UsageError(f"it has version {version}", place=Place(name), hint="Upgrade agentgate.")
    try:
        return _adapter().validate_python(value).steps
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        message = f"it is not a recording: `{where}`: {first['msg']}"
        raise UsageError(message, place=Place(name), hint=hint) from None


@cache
def _adapter() -> TypeAdapter[_RecordingFile]:
    return TypeAdapter(_RecordingFile)


def _file_name(name: str) -> str:
    """Two names never share a file, even where the file system ignores case."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    return (
        f"{re.sub(r'[^a-z0-9]+', '-', name.lower())[:60].strip('-') or 'case'}.{canonical.digest(name)[:8]}"
    )


def _format_json(value: Json, indent: str, key: str = "") -> str:
    """Return indented JSON in which small values, and each event of a stream, keep to one line."""
    line = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict | list) or len(indent + key + line) <= _WIDTH or not value:
        return line
    inner = indent + "  "
    if isinstance(value, dict):
        rows = [
            f"{canonical.to_json(name)}: {_format_json(item, inner, name)}" for name, item in value.items()
        ]
    elif all(map(canonical.is_number, value)):
        return line
    else:
        rows = [canonical.to_json(item) if key == "events" else _format_json(item, inner) for item in value]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner}" + f",\n{inner}".join(rows) + f"\n{indent}{closing}"
