"""Values made small, and safe inside a page."""

import base64
import gzip
from collections.abc import Hashable
from typing import Generic, TypeVar

from pydantic_core import to_json

from agentgate.canonical import Json
from agentgate.phrase import Phrase, UntrustedText, escape_controls

_T = TypeVar("_T", bound=Hashable)
# A seventh larger than at zlib's usual 6, in under half the time.
_EFFORT = 3


class Pool(Generic[_T]):
    """Numbers equal values alike, so that each is stored once."""

    def __init__(self) -> None:
        self._numbers: dict[_T, int] = {}

    def __call__(self, value: _T) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def values(self) -> list[_T]:
        return list(self._numbers)


def words(phrase: Phrase) -> tuple[str, ...]:
    """Our words and foreign text in turn, ours first."""
    if not phrase.parts:
        return ()
    parts = [""]
    for part in phrase.capitalised().parts:
        if isinstance(part, UntrustedText):
            parts += [escape_controls(part), ""]
        else:
            parts[-1] += escape_controls(part)
    return tuple(parts)


def packed(value: Json) -> str:
    """Base64 holds no character that means anything in HTML, whatever the agent said."""
    return base64.b64encode(gzip.compress(to_json(value, inf_nan_mode="null"), _EFFORT, mtime=0)).decode()
