"""Parses the JSON with which an agent replies into an `AgentResponse`.

An *envelope* is an object that holds the agent's `output` together with its `tool_calls`, `usage` and
cost. The spellings of the common SDKs are accepted. Any other value is taken as the output itself.
"""

import codecs
import re
from contextlib import suppress

from agentgate import canonical, limits
from agentgate.agents.base import AgentResponse, Crash
from agentgate.canonical import Json
from agentgate.records.reply import Reply, TokenCounts, ToolCall, Usage

_TOOL_CALL_KEYS = ("tool_calls", "toolCalls")
_ARGUMENT_KEYS = (
    "args", "arguments", "input", "parameters", "params", "kwargs", "input_parameters", "inputParameters",
    "tool_input", "toolInput", "tool_args", "tool_kwargs",
)  # fmt: skip
_PLAIN_CALL_KEYS = frozenset({"name", "args", "arguments", "result", "id"})
_ARGUMENT_LIKE_KEY = re.compile(r"(?i)(?:args|arguments|params|parameters|payload)$|^(?:data|body)$")
_COST_KEYS = ("cost_usd", "estimated_cost_usd", "costUsd", "estimatedCostUsd")
_INPUT_TOKEN_KEYS = ("input_tokens", "prompt_tokens", "inputTokens")
_OUTPUT_TOKEN_KEYS = ("output_tokens", "completion_tokens", "outputTokens")
_CACHE_READ_KEY = "cache_read_input_tokens"
_CACHE_WRITE_KEY = "cache_creation_input_tokens"
_METADATA_KEYS = ("tool_calls", "usage", *_COST_KEYS)
_MODEL_NAME = re.compile(r"[\w.:/@-]{1,100}")
# This is far above any real count or price, and low enough that sums and squares stay finite.
_MAX_AMOUNT = 1e12


class MalformedEnvelope(Crash):
    """A field of the envelope has the wrong shape."""


class NullReply(Crash):
    """The agent returned null, and made no tool call."""

    def __init__(self) -> None:
        super().__init__("the agent answered with nothing (null)")


class OversizedReply(Crash):
    """The reply is larger than agentgate reads."""

    def __init__(self) -> None:
        super().__init__(f"the reply is larger than {limits.MAX_REPLY_BYTES // limits.MB} MB")


def is_envelope(value: Json) -> bool:
    return isinstance(value, dict) and ("output" in value or isinstance(value.get("tool_calls"), list))


def decode_reply(data: bytes) -> str:
    """Return a reply's text. Raises `Crash` if it is not UTF-8."""
    try:
        return data.removeprefix(codecs.BOM_UTF8).decode()
    except UnicodeDecodeError as error:
        raise Crash(f"the reply is not UTF-8 text (byte {error.start:,})") from None


def parse_response(value: Json, latency_ms: float | None) -> AgentResponse:
    """Return the response in an envelope, or else one whose output is the whole value. Raises `Crash`."""
    if latency_ms:
        latency_ms = round(latency_ms, 2)
    if value is None:
        raise NullReply
    if not is_envelope(value):
        return AgentResponse(Reply(value), Usage(latency_ms))
    try:
        return _parse_envelope(value, latency_ms)
    except Crash as crash:
        crash.partial = _salvage_envelope(value)
        raise


def parse_partial_response(data: bytes) -> AgentResponse | None:
    """Return the tool calls and costs that a failed agent still managed to report, if any."""
    with suppress(ValueError, Crash):
        value = canonical.parse(decode_reply(data))
        if isinstance(value, dict) and any(key in value for key in ("output", *_METADATA_KEYS)):
            return _salvage_envelope(value)
    return None


def parse_amount(mapping: dict[str, Json], *keys: str) -> float | None:
    """Return the number under the first of `keys` that is set. Raises `MalformedEnvelope`."""
    value = _get_first(mapping, *keys)
    if value is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(value) < _MAX_AMOUNT and not isinstance(value, bool):
            return float(value)
    raise MalformedEnvelope(f"`{keys[0]}` in the reply is not a number of zero or more")


def _parse_envelope(envelope: dict[str, Json], latency_ms: float | None) -> AgentResponse:
    calls = _parse_tool_calls(_get_first(envelope, *_TOOL_CALL_KEYS))
    if envelope.get("error") and _is_blank(envelope.get("output")):
        raise Crash(f"the agent reported an error: {canonical.as_text(envelope['error'])}")
    if "output" in envelope:
        output = envelope["output"]
    else:
        output = {key: item for key, item in envelope.items() if key not in _METADATA_KEYS} or None
    if output is None:
        if not calls:
            raise NullReply
        output = ""
    usage = _parse_usage(envelope, latency_ms, calls)
    may_omit_tokens = bool(envelope.get("usage")) and envelope["usage"].get("at_least") is True
    return AgentResponse(Reply(output, calls), usage, may_omit_tokens=may_omit_tokens)


def _salvage_envelope(envelope: dict[str, Json]) -> AgentResponse:
    """Keep each part that can be read, so that one bad field hides neither a forbidden call nor a cost."""
    entries = _get_first(envelope, *_TOOL_CALL_KEYS)
    calls = None
    if isinstance(entries, list):
        readable_calls = []
        for index, entry in enumerate(entries):
            with suppress(Crash):
                readable_calls.append(_parse_tool_call(entry, index))
        calls = tuple(readable_calls)
    usage = Usage()
    with suppress(Crash):
        # The cost is read first, so that it is kept when the token counts are malformed.
        usage = Usage(cost_usd=parse_amount(envelope, *_COST_KEYS))
        usage = _parse_usage(envelope, None, None)
    return AgentResponse(Reply(envelope.get("output"), calls), usage)


def _parse_tool_calls(entries: Json) -> tuple[ToolCall, ...] | None:
    """Return None if the agent did not report its tool calls, which is not the same as making none."""
    if entries is None:
        return None
    if not isinstance(entries, list):
        raise MalformedEnvelope("`tool_calls` in the reply is not a list")
    return tuple(_parse_tool_call(entry, index) for index, entry in enumerate(entries))


def _parse_tool_call(entry: Json, index: int) -> ToolCall:
    call = entry
    if isinstance(entry, dict):
        if plain_call := _parse_plain_call(entry):
            return plain_call
        # OpenAI nests the name and arguments under `function`, and agents often pass its calls on unchanged.
        call = entry.get("function", entry)
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise MalformedEnvelope(f"`tool_calls[{index}]` in the reply has no `name`")
    # In OpenAI's Responses API, `id` names the output item and `call_id` the call.
    call_id = str(_get_first(entry, "call_id", "tool_call_id", "toolCallId", "id") or "")
    result = _get_first(entry, "result", "output")
    return ToolCall(call["name"], _find_arguments(entry | call), result, _find_call_error(entry), id=call_id)


def _parse_plain_call(entry: dict[str, Json]) -> ToolCall | None:
    """Read the usual form of a call without a search for other spellings. Return None for any other form."""
    name = entry.get("name")
    args = entry.get("args", entry.get("arguments"))
    if args and isinstance(args, dict) and isinstance(name, str) and _PLAIN_CALL_KEYS.issuperset(entry):
        return ToolCall(name, args, entry.get("result"), id=str(entry.get("id") or ""))
    return None


def _find_arguments(call: dict[str, Json]) -> Json:
    """Return None if the call does not give its arguments, which is not the same as having none."""
    given = {key: _parse_arguments(call[key]) for key in _ARGUMENT_KEYS if key in call}
    if isinstance(given.get("args"), dict) and isinstance(given.get("kwargs"), dict):
        return given["args"] | given["kwargs"]
    for args in given.values():
        if not _is_blank(args):
            return args
    are_elsewhere = any(
        key not in given and _ARGUMENT_LIKE_KEY.search(key) and not _is_blank(call[key]) for key in call
    )
    return {} if given and not are_elsewhere else None


def _parse_arguments(args: Json) -> Json:
    if isinstance(args, str):
        # Text that is not JSON stays as it is, because the model really did send broken arguments.
        with suppress(ValueError):
            args = canonical.parse_arguments(args)
    # Bedrock's agents list each argument with its name, its type and its value.
    if isinstance(args, list) and args and all(map(_is_named_value, args)):
        named = {item["name"]: item["value"] for item in args}
        return named if len(named) == len(args) else args
    return args


def _is_named_value(item: Json) -> bool:
    return isinstance(item, dict) and isinstance(item.get("name"), str) and "value" in item


def _find_call_error(entry: dict[str, Json]) -> str:
    error = entry.get("error") or entry.get("is_error") or entry.get("isError")
    if not error and (entry.get("status") in ("error", "failed") or entry.get("success") is False):
        error = "the agent reported that it failed"
    return canonical.as_text(error or "")


def _is_blank(value: Json) -> bool:
    return value in (None, {}, []) or (isinstance(value, str) and not value.strip())


def _parse_usage(
    envelope: dict[str, Json], latency_ms: float | None, calls: tuple[ToolCall, ...] | None
) -> Usage:
    call_count = None if calls is None else len(calls)
    if envelope.keys() <= {"output", "tool_calls"}:
        return Usage(latency_ms, tool_calls=call_count)
    usage = envelope.get("usage") or envelope
    if not isinstance(usage, dict):
        raise MalformedEnvelope("`usage` in the reply is not an object")
    input_tokens, output_tokens = _parse_token_counts(usage)
    cost = parse_amount(envelope, *_COST_KEYS)
    models: tuple[str, ...] = ()
    billed: tuple[TokenCounts, ...] = ()
    model = envelope.get("model")
    if isinstance(model, str) and _MODEL_NAME.fullmatch(model):
        models = (model,)
        if cost is None:
            billed = _parse_billed_tokens(model, usage)
    return Usage(latency_ms, input_tokens, output_tokens, cost, call_count, billed=billed, models=models)


def _parse_token_counts(usage: dict[str, Json]) -> tuple[int | None, int | None]:
    """Return the input and the output tokens. A missing count is worked out from the total."""
    input_tokens = _parse_input_tokens(usage)
    output_tokens = parse_amount(usage, *_OUTPUT_TOKEN_KEYS)
    if input_tokens is None or output_tokens is None:
        total = parse_amount(usage, "total_tokens")
        if total is not None and input_tokens is not None:
            output_tokens = max(total - input_tokens, 0)
        elif total is not None:
            # A total with no split counts as input, so that the sum is known to be complete.
            output_tokens = output_tokens or 0
            input_tokens = max(total - output_tokens, 0)
    return _to_int(input_tokens), _to_int(output_tokens)


def _parse_billed_tokens(model: str, usage: dict[str, Json]) -> tuple[TokenCounts, ...]:
    """Return the counts to be priced. Input and output have different prices, so a total is not enough."""
    input_tokens = _parse_input_tokens(usage)
    output_tokens = parse_amount(usage, *_OUTPUT_TOKEN_KEYS)
    if input_tokens is None or output_tokens is None:
        return ()
    details = usage.get("prompt_tokens_details")
    if not isinstance(details, dict):
        details = usage
    cache_read = parse_amount(details, "cached_tokens", _CACHE_READ_KEY) or 0
    cache_written = parse_amount(usage, _CACHE_WRITE_KEY) or 0
    return (TokenCounts(model, int(input_tokens), int(output_tokens), int(cache_read), int(cache_written)),)


def _parse_input_tokens(usage: dict[str, Json]) -> float | None:
    """Return all input tokens. Anthropic counts those that it read from or wrote to its cache separately."""
    uncached = parse_amount(usage, *_INPUT_TOKEN_KEYS)
    if uncached is None:
        return None
    cache_read = parse_amount(usage, _CACHE_READ_KEY) or 0
    cache_written = parse_amount(usage, _CACHE_WRITE_KEY) or 0
    return uncached + cache_read + cache_written


def _to_int(amount: float | None) -> int | None:
    return None if amount is None else int(amount)


def _get_first(mapping: dict[str, Json], *keys: str) -> Json:
    for key in keys:
        value = mapping.get(key)
        if value is not None:
            return value
    return None
