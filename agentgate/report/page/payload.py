"""Encodes the page's data so that it is small, and safe to embed in HTML."""

import base64
import gzip
from collections.abc import Hashable
from typing import Generic, TypeVar

from pydantic_core import to_json

from agentgate.canonical import Json
from agentgate.phrase import Phrase, UntrustedText, escape_controls

_T = TypeVar("_T", bound=Hashable)
# The output is a seventh larger than at zlib's usual level 6, and takes under half the time.
_COMPRESSION_LEVEL = 3


class ValueTable(Generic[_T]):
    """A list of distinct values. The page stores each value once, and refers to it by its index."""

    def __init__(self) -> None:
        self._indexes: dict[_T, int] = {}

    def intern(self, value: _T) -> int:
        """Return the value's index, adding the value if it is new."""
        return self._indexes.setdefault(value, len(self._indexes))

    def values(self) -> list[_T]:
        return list(self._indexes)


def encode_phrase(phrase: Phrase) -> tuple[str, ...]:
    """Return strings that alternate between agentgate's own words, which come first, and untrusted text."""
    if not phrase.parts:
        return ()
    parts = [""]
    for part in phrase.capitalised().parts:
        if isinstance(part, UntrustedText):
            parts += [escape_controls(part), ""]
        else:
            parts[-1] += escape_controls(part)
    return tuple(parts)


def encode_block(value: Json) -> str:
    """Return gzipped JSON in Base64, in which no character means anything in HTML."""
    compressed = gzip.compress(to_json(value, inf_nan_mode="null"), _COMPRESSION_LEVEL, mtime=0)
    return base64.b64encode(compressed).decode()
