"""Keeps what differs in every trial, such as its workspace's path, out of the replies on its tape.

A model that was told a path repeats it in its tool calls. The tape holds a placeholder there, and the trial
that plays it gets its own path. A stream may break the path into any number of pieces.
"""

import copy
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from agentgate.canonical import Json
from agentgate.capture.recording import RecordedResponse

_Slot = tuple[Any, Any]
"""A list or an object, and the index or key under which it holds a text."""
_INDEX_KEYS = ("index", "output_index", "contentBlockIndex")


def substitute_in_response(response: RecordedResponse, replacements: Mapping[str, str]) -> RecordedResponse:
    """Return the response with each key of `replacements` replaced, or the same object if it holds none."""
    if not replacements:
        return response
    documents = copy.deepcopy([response.body, *(event.data for event in response.events or ())])
    texts: defaultdict[Hashable, list[_Slot]] = defaultdict(list)
    for document in documents:
        for place, slot in _list_texts(document, ()):
            texts[place].append(slot)
    changed = [_substitute(slots, old, new) for slots in texts.values() for old, new in replacements.items()]
    if not any(changed):
        return response
    if response.events is None:
        return replace(response, body=documents[0])
    events = (replace(event, data=data) for event, data in zip(response.events, documents[1:], strict=True))
    return replace(response, events=tuple(events))


def _list_texts(value: Json, place: tuple[Hashable, ...]) -> Iterator[tuple[Hashable, _Slot]]:
    """Yield each text with a place, which the pieces of one streamed text have in common."""
    if isinstance(value, dict):
        place += tuple(value[key] for key in _INDEX_KEYS if isinstance(value.get(key), int))
    elif not isinstance(value, list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        if isinstance(value[key], str):
            yield (*place, key), (value, key)
        else:
            yield from _list_texts(value[key], (*place, key))


def _substitute(slots: list[_Slot], old: str, new: str) -> bool:
    """Replace `old` in the text that the slots hold together. `new` goes into the piece where it began."""
    pieces = [holder[key] for holder, key in slots]
    whole = "".join(pieces)
    if old not in whole:
        return False
    spans = [found.span() for found in re.finditer(re.escape(old), whole)]
    done = 0
    for (holder, key), end in zip(slots, accumulate(map(len, pieces)), strict=True):
        cut = next((stop for start, stop in spans if start < end < stop), end)
        holder[key] = whole[done:cut].replace(old, new)
        done = cut
    return True
