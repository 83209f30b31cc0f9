"""Reading an agent's reply: its output, and the tool calls and costs around it."""

import re
from contextlib import suppress

from agentgate import canonical, limits
from agentgate.agents.base import AgentResponse, Crash
from agentgate.canonical import Json
from agentgate.records.reply import Reply, TokenCounts, ToolCall, Usage

OVERSIZED = f"the reply is larger than {limits.MAX_REPLY_BYTES // limits.MB} MB"

NOTHING = "the agent answered with nothing (null)"
_COST = ("cost_usd", "estimated_cost_usd", "costUsd", "estimatedCostUsd")
_INPUT = ("input_tokens", "prompt_tokens", "inputTokens")
_OUTPUT = ("output_tokens", "completion_tokens", "outputTokens")
_CACHE_READ, _CACHE_WRITTEN = "cache_read_input_tokens", "cache_creation_input_tokens"
_MODEL = re.compile(r"[\w.:/@-]{1,100}")
_BOOKKEEPING = ("tool_calls", "usage", *_COST)
# Far above any real count or price, and low enough that sums and squares stay finite.
_LARGEST_AMOUNT = 1e12


class Malformed(Crash):
    """A field of the envelope has the wrong shape."""


def is_envelope(value: Json) -> bool:
    return isinstance(value, dict) and ("output" in value or isinstance(value.get("tool_calls"), list))


def text_of(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Crash(f"the reply is not UTF-8 text (byte {error.start:,})") from None


def parse_response(value: Json, latency_ms: float | None) -> AgentResponse:
    """The answer in an envelope, or else the whole value as the output. Raises `Crash`."""
    latency_ms = latency_ms and round(latency_ms, 2)
    if value is None:
        raise Crash(NOTHING)
    if not is_envelope(value):
        return AgentResponse(Reply(value), Usage(latency_ms))
    try:
        return _opened(value, latency_ms)
    except Crash as crash:
        crash.partial = _salvaged(value)
        raise


def parse_partial_response(data: bytes) -> AgentResponse | None:
    """What an agent that failed still managed to report."""
    with suppress(ValueError, Crash):
        value = canonical.parse(text_of(data))
        if isinstance(value, dict) and any(key in value for key in ("output", *_BOOKKEEPING)):
            return _salvaged(value)
    return None


def _opened(envelope: dict[str, Json], latency_ms: float | None) -> AgentResponse:
    calls = _tool_calls(_first(envelope, "tool_calls", "toolCalls"))
    if envelope.get("error") and envelope.get("output") in (None, ""):
        raise Crash(f"the agent reported an error: {canonical.as_text(envelope['error'])}")
    output = envelope["output"] if "output" in envelope else _without_bookkeeping(envelope)
    if output is None and not calls:
        raise Crash(NOTHING)
    return AgentResponse(Reply("" if output is None else output, calls), _usage(envelope, latency_ms, calls))


def _salvaged(envelope: dict[str, Json]) -> AgentResponse:
    """Each part that can be read, so that one bad field hides neither a forbidden call nor a cost."""
    entries, calls, usage = _first(envelope, "tool_calls", "toolCalls"), [], Usage()
    for index, entry in enumerate(entries if isinstance(entries, list) else ()):
        with suppress(Crash):
            calls.append(_tool_call(entry, index))
    with suppress(Crash):
        usage = Usage(cost_usd=amount_in(envelope, *_COST))
        usage = _usage(envelope, None, None)
    return AgentResponse(
        Reply(envelope.get("output"), tuple(calls) if isinstance(entries, list) else None), usage
    )


def _without_bookkeeping(envelope: dict[str, Json]) -> Json:
    return {key: item for key, item in envelope.items() if key not in _BOOKKEEPING} or None


def _tool_calls(calls: Json) -> tuple[ToolCall, ...] | None:
    if calls is None:
        return None
    if not isinstance(calls, list):
        raise Malformed("`tool_calls` in the reply is not a list")
    return tuple(_tool_call(call, index) for index, call in enumerate(calls))


def _tool_call(entry: Json, index: int) -> ToolCall:
    # OpenAI nests the name and arguments under `function`, and agents often pass its calls on as they are.
    call = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise Malformed(f"`tool_calls[{index}]` in the reply has no `name`")
    args = _first(call, "args", "arguments", "input")
    if isinstance(args, str):
        # Text that is not JSON stays as it is: the model really did send broken arguments.
        with suppress(ValueError):
            args = canonical.parse(args or "{}")
    error = entry.get("error") or entry.get("is_error")
    return ToolCall(
        call["name"],
        {} if args is None else args,
        entry.get("result"),
        canonical.as_text(error) if error else "",
    )


def _usage(envelope: dict[str, Json], latency_ms: float | None, calls: tuple[ToolCall, ...] | None) -> Usage:
    if envelope.keys() <= {"output", "tool_calls"}:
        return Usage(latency_ms, tool_calls=None if calls is None else len(calls))
    usage = envelope.get("usage") or envelope
    if not isinstance(usage, dict):
        raise Malformed("`usage` in the reply is not an object")
    sent = _input_tokens(usage)
    received = amount_in(usage, *_OUTPUT)
    if None in (sent, received) and (whole := amount_in(usage, "total_tokens")) is not None:
        # A total with no split counts as input, so that the sum is known to be complete.
        received = (received or 0) if sent is None else max(whole - sent, 0)
        sent = max(whole - received, 0) if sent is None else sent
    cost, model = amount_in(envelope, *_COST), envelope.get("model")
    models = (model,) if isinstance(model, str) and _MODEL.fullmatch(model) else ()
    return Usage(
        latency_ms,
        None if sent is None else int(sent),
        None if received is None else int(received),
        cost,
        None if calls is None else len(calls),
        billed=_billed(models[0], usage) if models and cost is None else (),
        models=models,
    )


def _billed(model: str, usage: dict[str, Json]) -> tuple[TokenCounts, ...]:
    """What a price list needs. Input and output have different prices, so a bare total will not do."""
    sent, received = _input_tokens(usage), amount_in(usage, *_OUTPUT)
    if sent is None or received is None:
        return ()
    details = usage.get("prompt_tokens_details")
    cached = amount_in(details if isinstance(details, dict) else usage, "cached_tokens", _CACHE_READ)
    return (
        TokenCounts(
            model, int(sent), int(received), int(cached or 0), int(amount_in(usage, _CACHE_WRITTEN) or 0)
        ),
    )


def _input_tokens(usage: dict[str, Json]) -> float | None:
    """Anthropic counts what it read from or wrote to its cache apart from the rest of the input."""
    sent = amount_in(usage, *_INPUT)
    return (
        None
        if sent is None
        else sent + (amount_in(usage, _CACHE_READ) or 0) + (amount_in(usage, _CACHE_WRITTEN) or 0)
    )


def _first(mapping: dict[str, Json], *keys: str) -> Json:
    for key in keys:
        if (value := mapping.get(key)) is not None:
            return value
    return None


def amount_in(mapping: dict[str, Json], *keys: str) -> float | None:
    value = _first(mapping, *keys)
    if value is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(value) < _LARGEST_AMOUNT and not isinstance(value, bool):
            return float(value)
    raise Malformed(f"`{keys[0]}` in the reply is not a number of zero or more")
