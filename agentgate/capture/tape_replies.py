"""Converts a model's response into the reply that a tape keeps, and back."""

import base64
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain

from agentgate.canonical import Json
from agentgate.capture import streams
from agentgate.capture.recording import RecordedResponse
from agentgate.capture.redaction import shows_secret
from agentgate.llm.tapes.encoding import is_valid_header
from agentgate.net import event_stream
from agentgate.records.tape import Tape, TapedCall
from agentgate.redact import Redactor

# OpenAI's Responses and Google's Interactions repeat these fields of the request.
_ECHOED_FIELDS = frozenset(
    """
    input instructions metadata prompt prompt_cache_key response_format safety_identifier
    system_instruction text tool_choice tools user
    """.split()  # noqa: SIM905 - a list would take twelve lines
)
_ECHO_HOLDERS = ("response", "interaction")
_LEFT_OUT = "[as in the request]"
# These describe how a reply travelled, and a played one travels in its own way.
_FRAMING_HEADER = re.compile(
    r"content-(?:type|length|encoding)|transfer-encoding|connection|keep-alive|set-cookie"
)
# The other headers keep only their names, since their values may identify an account.
_KEPT_HEADER = re.compile(r"date|.*(?:request-?id|rate-?limit|-ms|-version|-model|-count|-latency|-cost).*")
_HIDDEN_VALUE = "0"


def remove_echo(
    response: RecordedResponse, sent: Mapping[str, Json]
) -> tuple[RecordedResponse, tuple[str, ...]]:
    """Return a response without what it repeats of the request's body, and the names of those fields."""
    names = {name for name in _ECHOED_FIELDS & sent.keys() if sent[name]}
    echoed = {name for holder in _list_holders(response) for name in names if holder.get(name)}
    if not echoed:
        return response, ()
    return _replace_fields(response, dict.fromkeys(echoed, _LEFT_OUT)), tuple(sorted(echoed))


def format_reply(response: RecordedResponse, received: bytes | None) -> str:
    """Return the text to keep. `received` is the body as it came, if that is whole and has no echo."""
    data = b"".join(streams.pieces(response)) if received is None else received
    if _is_binary(response.type):
        return base64.b64encode(data).decode()
    return data.decode(errors="replace")


def select_headers(headers: Mapping[str, str], redactor: Redactor) -> tuple[tuple[str, str], ...]:
    """Return the response's headers as a tape keeps them. Code that reads one must find it in a play too."""
    kept = [
        (name, value if _KEPT_HEADER.fullmatch(name) else _HIDDEN_VALUE)
        for name, value in headers.items()
        if not _FRAMING_HEADER.fullmatch(name) and is_valid_header(name, value)
    ]
    if _shows_secret_in_headers(kept, redactor):
        return tuple((name, _HIDDEN_VALUE) for name, _ in kept if not redactor.spans(name))
    return tuple(kept)


def restore_response(call: TapedCall, sent: Mapping[str, Json]) -> RecordedResponse:
    """Return the response that answers a request with this body. Raises `ValueError` if it is damaged."""
    data = base64.b64decode(call.reply) if _is_binary(call.content_type) else call.reply.encode()
    buffer = streams.ResponseBuffer(200, call.content_type, end="")
    buffer.add(data, 0)
    response, _ = buffer.read()
    if not call.echoed:
        return response
    return _replace_fields(response, {name: sent.get(name) for name in call.echoed})


def holds_secret(tape: Tape, redactor: Redactor) -> bool:
    """Whether a tape shows a secret, such as one that was learned only after the tape was made."""
    calls = [call for calls in tape.turns for call in calls]
    names = {part.name.name for call in calls for part in call.parts}
    headers = {header for call in calls for header in call.headers}
    if redactor.spans(" ".join(names)) or _shows_secret_in_headers(headers, redactor):
        return True
    return any(shows_secret(restore_response(call, {}), redactor) for call in calls)


def _shows_secret_in_headers(headers: Iterable[tuple[str, str]], redactor: Redactor) -> bool:
    return bool(redactor.spans(" ".join(chain.from_iterable(headers))))


def _is_binary(content_type: str) -> bool:
    return content_type.startswith(event_stream.CONTENT_TYPE)


def _list_holders(response: RecordedResponse) -> list[dict[str, Json]]:
    """Return the objects that describe a whole response: its body, or those in a stream's events."""
    events = [event.data for event in response.events or () if isinstance(event.data, dict)]
    holders = [response.body, *(data.get(key) for data in events for key in _ECHO_HOLDERS)]
    return [holder for holder in holders if isinstance(holder, dict)]


def _replace_fields(response: RecordedResponse, values: Mapping[str, Json]) -> RecordedResponse:
    def fill(holder: Json) -> Json:
        if not isinstance(holder, dict):
            return holder
        return holder | {name: value for name, value in values.items() if holder.get(name)}

    if response.events is None:
        return replace(response, body=fill(response.body))
    events = []
    for event in response.events:
        keys = [key for key in _ECHO_HOLDERS if key in (event.data or ())]
        filled = {key: fill(event.data[key]) for key in keys}
        events.append(replace(event, data=event.data | filled) if keys else event)
    return replace(response, events=tuple(events))
