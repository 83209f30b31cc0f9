"""Reads one request to a model and its response: the tool calls and results, the tokens and any outage."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import field, replace

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.capture.recording import RecordedResponse, RecordedStep
from agentgate.llm import error_replies
from agentgate.llm.endpoints import EndpointKind, ModelEndpoint, find_endpoint
from agentgate.llm.providers.base import CustomProvider, Provider
from agentgate.llm.providers.registry import PROVIDERS
from agentgate.llm.types import ProviderError
from agentgate.llm.wires.base import SHAPE_ERRORS, EmbeddingFormat, WireReader
from agentgate.llm.wires.output_tools import is_acknowledgement
from agentgate.llm.wires.readings import ModelToolCall, RequestReading, ResponseReading, ToolResult
from agentgate.llm.wires.responses_reading import CLOSING_EVENTS
from agentgate.net.errors import REQUEST_ERRORS, ErrorKind
from agentgate.net.http import HttpResponse
from agentgate.record import record
from agentgate.records.reply import TokenCounts
from agentgate.redact import Redactor

# An error inside a 200 has no status of its own. One with none of these codes is the provider's failure.
_STATUS_BY_ERROR_CODE = (
    (re.compile(r"rate_limit|resource_exhausted"), 429),
    (re.compile(r"authentication|permission|invalid_api_key"), 401),
    (re.compile(r"billing"), 402),
    (re.compile(r"invalid_|image|_policy|context_length|not_found|too_large|data_residency"), 400),
)
_SSE_DATA = re.compile(r"^data: ?(.*)$", re.MULTILINE)
_SSE_FIELD = re.compile(r"(?:event|id|retry|data)?:")


@record
class ModelExchange:
    """What one call to a model API shows of the agent."""

    request: RequestReading = field(default_factory=RequestReading)
    calls: tuple[ModelToolCall, ...] = ()
    """The response's tool calls. If it is `unread` or failed, they are those that could be read."""
    output_calls: tuple[ModelToolCall, ...] = ()
    """The calls to output tools, which carry the agent's answer and are not in `calls`."""
    results: tuple[ToolResult, ...] = ()
    """The request's results, and then the response's for hosted calls that began in an earlier one."""
    tokens: tuple[TokenCounts | None, ...] = ()
    """Empty for a call that costs nothing. None is a count that is unknown."""
    label: str = ""
    """The model as `provider:model`."""
    text: str = ""
    """The words of the first answer."""
    model_version: str = ""
    response_id: str = ""
    answered: bool = False
    """A completion or an embedding came back whole."""
    is_embedding: bool = False
    unread: str = ""
    """What was not understood and may hold further tool calls, or empty."""
    outage: ProviderError | None = None
    """The provider's failure. A request that the provider rightly refused is none."""
    closed: bool = False
    """The response reached its end, even if the client hung up right after."""

    def continues(self, earlier: "ModelExchange") -> bool:
        """Whether this request goes on with the conversation in which the earlier response was given."""
        request, before = self.request, earlier.request
        if request.previous_id:
            return request.previous_id == earlier.response_id
        if request.conversation_id:
            return request.conversation_id == before.conversation_id
        # Ids may be missing or used again, and old messages may have been dropped.
        added = Counter((call.id, call.name) for call in request.history)
        added.subtract((call.id, call.name) for call in before.history)
        if any(added[call.id, call.name] > 0 for call in earlier.calls):
            return True
        count = len(before.messages)
        return 0 < count < len(request.messages) and request.messages[:count] == before.messages


def read(step: RecordedStep, headers: Mapping[str, str], mask: Redactor) -> ModelExchange:
    """Read a call to a provider's address. `headers` are the response's. This never raises."""
    endpoint = _find_request_endpoint(step.request)
    if endpoint.kind is EndpointKind.HARMLESS and (endpoint.is_optional or (step.response.status or 0) < 400):
        return ModelExchange()
    sent = _get_body(step.request)
    label = f"{step.name}:{endpoint.model or sent.get('model', '')}"
    exchange = replace(read_unanswered(step.request, None), label=label)
    provider = PROVIDERS.get(step.name) or CustomProvider(step.name)
    response, status = step.response, step.response.status or 0
    if 300 <= status < 400:
        return _mark_unread(exchange, "a redirect")
    error = _find_error(response)
    if status < 300:
        exchange, reported_error = _read_response(exchange, endpoint, sent, response, provider)
        error = error or reported_error
        if error is None:
            return _check_ending(exchange, endpoint, response)
        status = _infer_status(error)
        is_bare_error = _list_events(response) is None and not exchange.answered
        unread = "" if is_bare_error else exchange.unread
        # All that the agent received was seen, but a hosted tool may have run without being reported.
        if exchange.request.uses_stored_state:
            unread = "a response that failed while hosted tools may have run"
        exchange = replace(exchange, answered=False, unread=unread)
    assert error is not None
    wire: WireReader = provider.wire
    if endpoint.wire and isinstance(provider, CustomProvider):
        wire = endpoint.wire
    if wire.parse_failed_generation(error):
        return _mark_unread(exchange, "a malformed answer that the provider sent as an error")
    reply = HttpResponse(status, headers, b"")
    key_variable = provider.required_key_variable
    outage = error_replies.explain_error(provider, wire, label, reply, error, key_variable, mask)
    return replace(exchange, outage=None if outage.kind in REQUEST_ERRORS else outage)


def read_unanswered(request: Mapping[str, Json], outage: ProviderError | None) -> ModelExchange:
    """Read a recorded request alone, which still carries the results of earlier calls."""
    endpoint = _find_request_endpoint(request)
    if endpoint.kind is EndpointKind.HARMLESS:
        return ModelExchange()
    if endpoint.kind is not EndpointKind.COMPLETION or endpoint.wire is None:
        return ModelExchange(is_embedding=endpoint.kind is EndpointKind.EMBEDDING, outage=outage)
    reading = _read_request(endpoint.wire, _get_body(request))
    results = tuple(result for result in reading.results if not is_acknowledgement(result))
    return ModelExchange(reading, results=results, outage=outage)


def is_closing_message(message: Json) -> bool:
    """Whether a message on a Responses WebSocket ends the answer to one `response.create`."""
    return isinstance(message, dict) and message.get("type") in (*CLOSING_EVENTS, "error")


def _find_request_endpoint(request: Mapping[str, Json]) -> ModelEndpoint:
    endpoint = find_endpoint(str(request.get("path")), str(request.get("method") or "POST"))
    return endpoint or ModelEndpoint(EndpointKind.UNREAD)


def _get_body(request: Mapping[str, Json]) -> dict[str, Json]:
    body = request.get("body")
    return body if isinstance(body, dict) else {}


def _read_request(wire: WireReader, sent: Json) -> RequestReading:
    if not sent:
        return RequestReading(unread="a request whose body could not be read")
    try:
        return wire.read_request(sent)
    except SHAPE_ERRORS:
        return RequestReading(unread="a request of an unexpected shape")


def _read_response(
    exchange: ModelExchange,
    endpoint: ModelEndpoint,
    sent: Json,
    response: RecordedResponse,
    provider: Provider,
) -> tuple[ModelExchange, Json]:
    """Return the exchange with what a 2xx response shows, and the error that its body reports, if any."""
    wire = endpoint.wire
    if endpoint.kind is EndpointKind.UNPRICED:
        return replace(exchange, tokens=(None,)), None
    if wire is None:
        return _mark_unread(exchange, "a call to an API that agentgate does not read"), None
    try:
        if exchange.is_embedding and isinstance(wire, EmbeddingFormat):
            reading = ResponseReading(tokens=(wire.parse_embeddings(exchange.label, response.body)[1],))
            closed = True
        else:
            reading, closed = _read_completion(wire, exchange.label, sent, response)
    except ProviderError as error:
        return replace(_mark_unread(exchange, "a response that broke off"), outage=error), None
    except SHAPE_ERRORS:
        if exchange.is_embedding:
            return replace(exchange, tokens=(None,)), None
        return _mark_unread(exchange, "a response of an unexpected shape"), None
    output_tools = exchange.request.output_tools
    tokens = reading.tokens
    if provider.is_priced_by_reply:
        tokens = tuple(counts and replace(counts, priced_as=reading.model_version) for counts in tokens)
    exchange = replace(
        exchange,
        calls=tuple(call for call in reading.calls if call.hosted or call.name not in output_tools),
        output_calls=tuple(call for call in reading.calls if not call.hosted and call.name in output_tools),
        results=exchange.results + reading.results,
        tokens=tokens,
        text=reading.text,
        model_version=reading.model_version,
        response_id=reading.id,
        answered=closed,
        closed=closed,
    )
    return _mark_unread(exchange, reading.unread or exchange.request.unread), reading.error


def _read_completion(
    wire: WireReader, label: str, sent: Json, response: RecordedResponse
) -> tuple[ResponseReading, bool]:
    """Return what a completion shows, and whether it reached its end."""
    events = _list_events(response)
    if events is None:
        return _read_body(wire, label, sent, response.body), True
    joined = wire.join_stream(events)
    try:
        reading = _read_body(wire, label, sent, joined.body)
    except SHAPE_ERRORS:
        if joined.closed:
            raise
        reading = ResponseReading()
    unread = reading.unread or joined.unread
    if not all(_is_filler(event.text) for event in response.events or () if event.text):
        unread = "a stream event that is not a JSON object"
    is_cut_off = joined.has_no_closing_event and response.end == "broken"
    return replace(reading, unread=unread), joined.closed and not is_cut_off


def _read_body(wire: WireReader, label: str, sent: Json, body: Json) -> ResponseReading:
    reading = wire.read_response(label, sent, body)
    try:
        return replace(reading, text=wire.read_text(body))
    except (ProviderError, *SHAPE_ERRORS):
        return reading


def _check_ending(
    exchange: ModelExchange, endpoint: ModelEndpoint, response: RecordedResponse
) -> ModelExchange:
    """Return the exchange, as an outage if its response broke off without saying why."""
    if exchange.closed or endpoint.wire is None:
        return exchange
    if response.end == "open":
        # The counts that open a stream leave out most of its output.
        return _mark_unread(replace(exchange, tokens=()), "a response that the agent did not wait for")
    # A stream that was not understood may well have ended properly.
    stopped_early = _list_events(response) is not None and not exchange.unread
    if response.end == "broken" or stopped_early:
        outage = ProviderError(
            ErrorKind.UNAVAILABLE, f"{exchange.label} broke off in the middle of its answer"
        )
        return replace(_mark_unread(exchange, "a response that broke off"), outage=outage)
    return exchange


def _mark_unread(exchange: ModelExchange, reason: str) -> ModelExchange:
    """Note what was not understood, if anything. Unless tokens were counted, it may have cost anything."""
    if not reason:
        return exchange
    return replace(exchange, unread=exchange.unread or reason, tokens=exchange.tokens or (None,))


def _list_events(response: RecordedResponse) -> Sequence[Json] | None:
    if response.events is not None:
        return [event.data for event in response.events if isinstance(event.data, dict)]
    # Without `alt=sse`, Gemini streams one JSON array.
    return response.body if isinstance(response.body, list) else None


def _is_filler(frame: str) -> bool:
    """Whether a frame without a JSON object is only a comment, a keep-alive or the end marker."""
    is_sse = all(_SSE_FIELD.match(line) for line in frame.splitlines())
    return is_sse and all(data.strip() in ("", "[DONE]") for data in _SSE_DATA.findall(frame))


def _find_error(response: RecordedResponse) -> Mapping[str, Json] | None:
    """Return the error that a response's status, body or any of its events reports."""
    status = response.status or 0
    if status >= 400:
        text = canonical.to_json(response.body) if response.text is None else response.text
        return error_replies.find_error(status, response.body, text)
    for body in _list_events(response) or [response.body]:
        if not isinstance(body, dict):
            continue
        if body.get("error"):
            error = error_replies.find_error(status, body, canonical.to_json(body["error"]))
            # On a WebSocket the status is beside the error.
            return {"status": body.get("status"), **(error or {})}
        if body.get("type") == "error":
            return {"message": "the stream reported an error"} | body
    return None


def _infer_status(error: Mapping[str, Json]) -> int:
    for key in ("code", "status", "status_code"):
        if isinstance(error.get(key), int) and 400 <= error[key] < 600:
            return int(error[key])
    codes = f"{error.get('type')} {error.get('code')}".lower()
    return next((status for pattern, status in _STATUS_BY_ERROR_CODE if pattern.search(codes)), 500)
