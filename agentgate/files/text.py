"""Reads files as bytes or text within a size limit, and tracks the lines that parsed values come from."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import webencodings

from agentgate import limits
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError

LocatedValue = tuple[Json, Place]
"""A parsed value, and the place where it starts."""

Rows = Iterator[LocatedValue]
"""The entries of a file, such as its cases, each with its place."""

_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*oid sha256:")


class NumberCell(str):
    """The text of a table's cell that holds a number in a spelling of its own, such as `25,5` or `($40)`."""

    number: str | None
    """The number as plain digits, or None if the spelling could mean two numbers."""

    @classmethod
    def create(cls, text: str, number: str | None) -> "NumberCell":
        cell = cls(text)
        cell.number = number
        return cell

    def require_number(self) -> str:
        """Return the number as plain digits. Raises `ValueError` if it is ambiguous."""
        if self.number is None:
            raise ValueError(
                f"`{self}` may have decimals or thousands, since semicolons separate this file's cells."
                " Write thousands without a separator, or give the decimals a fourth digit."
            )
        return self.number


class LocatedDict(dict[str, Json]):
    """A parsed mapping that knows the line of each key."""

    __slots__ = ("lines",)
    lines: dict[str, int]


class LocatedList(list[Json]):
    """A parsed list that knows the line of each item."""

    __slots__ = ("lines",)
    lines: dict[int, int]


def locate(parent: Json, key: str | int, fallback: Place) -> Place:
    """Return the place where `parent[key]` is written, or `fallback` if its line is not known."""
    lines = getattr(parent, "lines", None)
    if lines and key in lines:
        return Place(fallback.file, lines[key])
    return fallback


def read_bytes(path: Path, name: str) -> bytes:
    """Return the content of a file. Raises a `UsageError` about `name` if it is unreadable or too large."""
    data = b""
    try:
        with path.open("rb") as file:
            # `read(n)` allocates n bytes at once, so it is given the real size. A pipe reports none.
            size = os.fstat(file.fileno()).st_size or limits.MAX_FILE_BYTES
            if size <= limits.MAX_FILE_BYTES:
                data = file.read(size + 1)
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}", place=Place(name)) from None
    if max(size, len(data)) > limits.MAX_FILE_BYTES:
        raise UsageError(
            f"it is larger than {limits.MAX_FILE_BYTES // limits.MB} MB",
            place=Place(name),
            hint="Split it, and name the parts with a glob.",
        )
    reject_lfs_pointer(data, name)
    return data


def reject_lfs_pointer(data: bytes, name: str) -> None:
    """Raise a `UsageError` about `name` if a checkout has left a pointer in place of the file."""
    if _LFS_POINTER.match(data):
        raise UsageError(
            "it is a Git LFS pointer, and not the file's content",
            place=Place(name),
            hint="Run `git lfs pull`. In a workflow, give `actions/checkout` the input `lfs: true`.",
        )


def read_text(path: Path, name: str) -> str:
    return decode_text(read_bytes(path, name), name)


def decode_text(data: bytes, name: str) -> str:
    """Decode UTF-8, or the encoding that a byte-order mark names. Raises `UsageError` with the bad line."""
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        raise UsageError(
            "this line is not UTF-8 text",
            place=Place(name, error.object.count(b"\n", 0, error.start) + 1),
            hint='Save the file as UTF-8 (in Excel, as "CSV UTF-8").',
        ) from None
    return text
