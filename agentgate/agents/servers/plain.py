"""The default `api`: an envelope, plain text, or a stream of events in a format of the server's own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import fields

from agentgate import canonical
from agentgate.agents.base import AgentResponse, Crash, Outage
from agentgate.agents.body_template import DEFAULT_BODY
from agentgate.agents.envelope import decode_reply, is_envelope, parse_partial_response, parse_response
from agentgate.agents.reply_paths import ReplyPaths, extract_envelope
from agentgate.agents.servers.base import ApiOptions, ServerApi, ServerTurn
from agentgate.agents.servers.events import (
    DONE,
    EndMarkers,
    StreamEvent,
    UnfinishedStream,
    classify_reported_error,
    get_media_type,
    is_delimited,
    parse_json_reply,
)
from agentgate.canonical import Json
from agentgate.net.errors import ErrorKind
from agentgate.net.http import HttpResponse
from agentgate.records.field_paths import find_values, is_json_path, split_path

# Flask labels any text as HTML, and Node's own server labels nothing.
_TEXT_TYPES = ("text/plain", "text/markdown", "text/html", "")
_JSON_START = re.compile(r'\s*(?:\{\s*(?:"|$)|\[\s*[{"])')
_HTML_PAGE_START = re.compile(r"\s*<(?:!doctype|html|head|body)", re.IGNORECASE)

_KIND_KEYS = ("type", "event", "role")
_STATUS_KEYS = ("status", "finish_reason")
_PIECE_KINDS = frozenset(
    {
        "",
        "message",
        "data",
        "token",
        "delta",
        "text",
        "chunk",
        "content",
        "text_delta",
        "content_delta",
        "assistant",
    }
)
_ANSWER_KINDS = frozenset({"final", "result", "answer", "final_answer"})
_END_KINDS = frozenset({"done", "end", "complete", "completed", "finish", "finished", "stop", "message_stop"})
_TEXT_PATHS = ("delta", "token", "text", "content", "chunk", "answer", "response", "message.content", "data")
_TOTAL_KEYS = ("usage", "model", "cost_usd")
_NO_ANSWER = (
    "no event of the stream holds an answer. Name its protocol in `agent.api`, or the answer's path in"
    " `agent.reply.output`"
)


class PlainApi(ServerApi):
    """Posts the `body` template, and reads whichever kind of reply comes."""

    def __init__(self, options: ApiOptions) -> None:
        super().__init__(options)
        self._template = DEFAULT_BODY if options.body is None else options.body
        self._markers = EndMarkers()

    def build_body(self, turn: ServerTurn) -> Json:
        return turn.fill(self._template)

    def read_body(self, response: HttpResponse, turn: ServerTurn) -> AgentResponse:
        paths = self._options.reply
        output_path = paths.output[0] if paths and paths.output else None
        if output_path is None and (text := _read_plain_text(response)):
            return parse_response(add_usage_headers({"output": text}, response), None)
        value = parse_json_reply(response)
        if paths:
            value = extract_envelope(value, paths)
        if not is_envelope(value):
            raise Crash(f'the reply has no "{output_path or "output"}"')
        return parse_response(add_usage_headers(value, response), None)

    def read_stream(self, events: Sequence[StreamEvent], turn: ServerTurn) -> AgentResponse:
        stream = _PlainStream(events)
        envelope = stream.collect_totals()
        paths = self._options.reply
        if paths:
            envelope |= _extract_from_events(stream.objects, paths)
        turn.reply.partial = parse_partial_response(canonical.to_json(envelope | {"output": None}).encode())
        stream.raise_reported_error()
        self._require_end(stream, has_length=turn.is_delimited)
        if not (paths and paths.output):
            envelope["output"] = stream.find_answer()
        if envelope.get("output") is None and not envelope.get("tool_calls"):
            raise Crash(_NO_ANSWER)
        return parse_response({"output": None} | envelope, None)

    def _require_end(self, stream: "_PlainStream", *, has_length: bool) -> None:
        marker = self._options.stream_end
        if isinstance(marker, str):
            if not any(marker in (it.get("event"), it.get("type"), it.get("data")) for it in stream.objects):
                raise UnfinishedStream(f"`{marker}`")
        elif marker is None:
            has_end = stream.has_end()
            self._markers.require_usual(["last event"] if has_end else [])
            if not has_end and not has_length:
                raise UnfinishedStream(f"an event such as `{DONE}`, and only by closing its connection")


class _PlainStream:
    """A stream's events, each as an object. A name is under `event`, and any other value under `data`."""

    def __init__(self, events: Sequence[StreamEvent]) -> None:
        texts = [it for it in events if it.text and not isinstance(it.value, dict) and it.text != DONE]
        # Only where every piece is quoted are the quotes JSON's, and not a part of the answer.
        are_quoted = all(isinstance(it.value, str) for it in texts if it.name in _PIECE_KINDS)
        self.objects: list[dict[str, Json]] = []
        for event in events:
            value = event.value
            # Among pieces of raw text, `{}` is one more.
            if not isinstance(value, dict) or not (value or are_quoted):
                if _JSON_START.match(event.text) and value is None and len(texts) == 1 < len(events):
                    raise Crash("an event of the stream is not whole JSON")
                value = {"data": value if are_quoted and isinstance(value, str) else event.text}
            self.objects.append({"event": event.name} | value if event.name else value)

    def raise_reported_error(self) -> None:
        for event in self.objects:
            if _is_failure(event):
                raise classify_reported_error(event["data"] if event.keys() <= {"event", "data"} else event)

    def has_end(self) -> bool:
        return any(_is_end(event) or _is_answer(event) for event in self.objects)

    def collect_totals(self) -> dict[str, Json]:
        """Return the tool calls that events list, and the last usage and cost."""
        totals: dict[str, Json] = {}
        for event in self.objects:
            totals |= {key: event[key] for key in _TOTAL_KEYS if event.get(key) is not None}
            calls = event.get("tool_calls")
            if isinstance(calls, list):
                earlier = totals.setdefault("tool_calls", [])
                if _is_end(event) or _is_answer(event):
                    # The last event may list again the calls that were announced.
                    repeated = set(map(_identify_call, calls))
                    earlier[:] = [call for call in earlier if _identify_call(call) not in repeated]
                earlier += calls
        return totals

    def find_answer(self) -> Json:
        """Return the last whole answer, or else the pieces joined, or else what the last event says."""
        for event in reversed(self.objects):
            if _is_answer(event):
                return event["output"] if "output" in event else _find_text(event)
        pieces = (it for it in self.objects if _get_kind(it) in _PIECE_KINDS and it.get("data") != DONE)
        text = "".join(_find_text(event) or "" for event in pieces)
        endings = (it for it in self.objects if _is_end(it) and not it.keys() <= {"event", "data"})
        return text or next(filter(None, map(_find_text, endings)), None)


def add_usage_headers(envelope: dict[str, Json], response: HttpResponse) -> dict[str, Json]:
    """Return the envelope, with the token counts of the reply's headers if it has none of its own."""
    if "usage" not in envelope and "x-input-tokens" in response.headers:
        envelope["usage"] = {
            "input_tokens": response.headers.get("x-input-tokens"),
            "output_tokens": response.headers.get("x-output-tokens"),
        }
    return envelope


def _read_plain_text(response: HttpResponse) -> str:
    """Return the body if it is an answer in plain text. What begins as JSON does is read as JSON."""
    if get_media_type(response) not in _TEXT_TYPES:
        return ""
    text = decode_reply(response.body)
    if _JSON_START.match(text):
        return ""
    if _HTML_PAGE_START.match(text):
        raise Crash("the reply is a web page, and not an answer")
    if "x-vercel-ai-data-stream" in response.headers:
        raise Outage(ErrorKind.REFUSED, "the reply is a data stream of the AI SDK 4, which is not read")
    if text and not is_delimited(response):
        raise Crash("the text has neither a Content-Length nor chunks, so nothing shows that it is whole")
    return text


def _get_kind(event: dict[str, Json]) -> str:
    kinds = (event[key].lower().replace("-", "_") for key in _KIND_KEYS if isinstance(event.get(key), str))
    return next((kind for kind in kinds if kind not in _PIECE_KINDS), "")


def _is_failure(event: dict[str, Json]) -> bool:
    kind = _get_kind(event)
    # A tool's failure is not the agent's.
    if "tool" in kind:
        return False
    if kind.endswith(("error", "failed")) or event.get("error") or event.get("data") == "[ERROR]":
        return True
    is_about_the_answer = not kind or kind in _END_KINDS | _ANSWER_KINDS
    return is_about_the_answer and any(event.get(key) in ("error", "failed") for key in _STATUS_KEYS)


def _is_end(event: dict[str, Json]) -> bool:
    return _get_kind(event) in _END_KINDS or event.get("done") is True or event.get("data") == DONE


def _is_answer(event: dict[str, Json]) -> bool:
    kind = _get_kind(event)
    if kind in _ANSWER_KINDS:
        return "output" in event or _find_text(event) is not None
    # An `output` in an event of any other kind is that of a step or a tool.
    return "output" in event and (not kind or kind in _END_KINDS)


def _find_text(event: dict[str, Json]) -> str | None:
    found = (value for path in _TEXT_PATHS for value in find_values(event, path))
    return next((value for value in found if isinstance(value, str)), None)


def _identify_call(call: Json) -> str:
    if not isinstance(call, dict):
        return ""
    return canonical.to_json(call.get("id") or [call.get(key) for key in ("name", "args", "arguments")])


def _extract_from_events(events: list[dict[str, Json]], paths: ReplyPaths) -> dict[str, Json]:
    """Return what the paths find. Pieces of text are joined, and of anything else the last counts."""
    on_list = {it.name: tuple(_aim_at_events(getattr(paths, it.name))) for it in fields(paths)}
    envelope = extract_envelope(events, ReplyPaths(**on_list))
    if not isinstance(envelope, dict):
        return {}
    output = envelope.get("output")
    if isinstance(output, list) and output and all(isinstance(piece, str) for piece in output):
        envelope["output"] = "".join(piece for piece in output if piece != DONE)
    for holder in (envelope, envelope.get("usage", {})):
        for key in holder.keys() - {"tool_calls"}:
            if isinstance(holder[key], list) and holder[key]:
                holder[key] = holder[key][-1]
    return envelope


def _aim_at_events(paths: Sequence[str]) -> Iterator[str]:
    """Yield each path as a JSONPath into the list of events. One that starts with `$[` already is."""
    for path in paths:
        if path.startswith(("$[", "$..")):
            yield path
        elif is_json_path(path):
            yield "$[*]" + path.removeprefix("$")
        else:
            keys = (key if key.isdecimal() else canonical.to_json(key) for key in split_path(path))
            yield "$[*]" + "".join(f"[{key}]" for key in keys)
