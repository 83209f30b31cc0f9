"""Files as text, and the values read from them with the lines that they stand on."""

import os
from collections.abc import Iterator
from pathlib import Path

import webencodings

from agentgate import limits
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError

Rows = Iterator[tuple[Json, Place]]


class LocatedDict(dict[str, Json]):
    """A mapping that knows the line of each key."""

    __slots__ = ("lines",)
    lines: dict[str, int]


class LocatedList(list[Json]):
    """A list that knows the line of each item."""

    __slots__ = ("lines",)
    lines: dict[int, int]


def locate(parent: Json, key: str | int, around: Place) -> Place:
    """Where `parent[key]` is written, or else the place of what is `around` it."""
    lines = getattr(parent, "lines", None)
    return Place(around.file, lines[key]) if lines and key in lines else around


def read_bytes(path: Path, name: str) -> bytes:
    """The content of a file that messages call `name`."""
    try:
        with path.open("rb") as file:
            # A read reserves all that it may need, so it is told the size where there is one.
            size = os.fstat(file.fileno()).st_size or limits.MAX_FILE_BYTES
            data = file.read(size + 1) if size <= limits.MAX_FILE_BYTES else b""
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}", place=Place(name)) from None
    if max(size, len(data)) > limits.MAX_FILE_BYTES:
        raise UsageError(
            f"it is larger than {limits.MAX_FILE_BYTES // limits.MB} MB",
            place=Place(name),
            hint="Split it, and name the parts with a glob.",
        )
    return data


def read_text(path: Path, name: str) -> str:
    return decode_text(read_bytes(path, name), name)


def decode_text(data: bytes, name: str) -> str:
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        raise UsageError(
            "this line is not UTF-8 text",
            place=Place(name, error.object.count(b"\n", 0, error.start) + 1),
            hint='Save the file as UTF-8 (in Excel, as "CSV UTF-8").',
        ) from None
    return text
