"""Redacts secrets from a recorded call, including those that a stream has split between two events."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

from agentgate.canonical import Json
from agentgate.capture.recording import RecordedEvent, RecordedResponse, RecordedStep
from agentgate.redact import MASK, Redactor

# A provider refuses the next turn unless these come back unchanged.
_SIGNED_FIELDS = ("thoughtSignature", "thought_signature", "encrypted_content")
_POSITIONS = ("index", "output_index", "content_index", "contentBlockIndex")
# As long as the shortest credential that is taken from a request.
_UNDER_A_MASK = rf"({re.escape(MASK)}|\S{{16,}}?)"
_LONG_WORD = re.compile(r"[\w.~+/=-]{16,}")

_TextField = tuple[dict[str, Json], str]


def redact_value(value: Json, mask: Redactor) -> Json:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {
            mask(key): item if key in _SIGNED_FIELDS else redact_value(item, mask)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [redact_value(item, mask) for item in value]
    return MASK if isinstance(value, int) and mask(str(value)) != str(value) else value


def under_masks(recorded: Json, value: Json) -> Iterator[str]:
    """Yield the texts that may be credentials, since they stand where the recording is masked."""
    if isinstance(recorded, dict) and isinstance(value, dict):
        for key in recorded.keys() & value.keys():
            yield from under_masks(recorded[key], value[key])
    elif isinstance(recorded, list) and isinstance(value, list):
        for pair in zip(recorded, value, strict=False):
            yield from under_masks(*pair)
    elif isinstance(recorded, str) and isinstance(value, str) and MASK in recorded:
        found = re.fullmatch(_UNDER_A_MASK.join(map(re.escape, recorded.split(MASK))), value)
        yield from (
            text for text in (found.groups() if found else _LONG_WORD.findall(value)) if text not in recorded
        )


def redact_step(step: RecordedStep, mask: Redactor) -> RecordedStep:
    inner = tuple(redact_step(it, mask) for it in step.inner)
    return replace(
        step,
        request=redact_value(step.request, mask),
        response=_redact_response(step.response, mask),
        inner=inner,
    )


def shows_secret(response: RecordedResponse, mask: Redactor) -> bool:
    """Whether a model's response holds a secret, even one that is split between a stream's events."""
    fragments_by_path: defaultdict[tuple[Json, ...], list[str]] = defaultdict(list)
    events = [[event.event, event.data, event.text] for event in response.events or ()]
    for _, data, _ in events:
        for path, (holder, key) in _texts(data, ()):
            fragments_by_path[path].append(holder[key])
    shown = [response.body, response.text, events, *map("".join, fragments_by_path.values())]
    return mask.may_hold_secret(shown) and redact_value(shown, mask) != shown


def _redact_response(response: RecordedResponse, mask: Redactor) -> RecordedResponse:
    binary = response.base64
    if binary:
        text = base64.b64decode(binary).decode("latin-1")
        binary = base64.b64encode(mask(text).encode("latin-1")).decode()
    return replace(
        response,
        body=redact_value(response.body, mask),
        text=redact_value(response.text, mask),
        base64=binary,
        events=response.events and _redact_events(response.events, mask),
        result=redact_value(response.result, mask),
        error=redact_value(response.error, mask),
    )


def _redact_events(events: Sequence[RecordedEvent], mask: Redactor) -> tuple[RecordedEvent, ...]:
    datas = deepcopy([event.data for event in events])
    fragments_by_path: defaultdict[tuple[Json, ...], list[_TextField]] = defaultdict(list)
    for data in datas:
        for path, text_field in _texts(data, ()):
            fragments_by_path[path].append(text_field)
    for fields in fragments_by_path.values():
        _mask_across(fields, mask)
    return tuple(
        RecordedEvent(
            event=mask(event.event), data=redact_value(data, mask), text=redact_value(event.text, mask)
        )
        for event, data in zip(events, datas, strict=True)
    )


def _texts(value: Json, path: tuple[Json, ...]) -> Iterator[tuple[tuple[Json, ...], _TextField]]:
    """Yield each text, under a path that it shares with the fragments that a client joins to it."""
    if isinstance(value, list):
        for item in value:
            yield from _texts(item, path)
    elif isinstance(value, dict):
        # Some servers number only the later fragments of the first block.
        path += tuple(value[key] for key in _POSITIONS if isinstance(value.get(key), int) and value[key])
        for key, item in value.items():
            if isinstance(item, str) and key not in _SIGNED_FIELDS:
                yield (*path, key), (value, key)
            else:
                yield from _texts(item, (*path, key))


def _mask_across(fields: Sequence[_TextField], mask: Redactor) -> None:
    """The mask goes where the secret begins, so that the joined fragments read as the masked whole."""
    spans = mask.spans("".join(holder[key] for holder, key in fields))
    offset = 0
    for holder, key in fields if spans else ():
        text = kept = holder[key]
        for start, end in reversed(spans):
            if start < offset + len(text) and end > offset:
                kept = kept[: max(start - offset, 0)] + MASK * (start >= offset) + kept[end - offset :]
        holder[key] = kept
        offset += len(text)
