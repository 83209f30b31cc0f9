"""Reading an agent's reply: its output, and the tool calls and costs around it."""

from contextlib import suppress

from agentgate import canonical, limits
from agentgate.agents.base import Answer, Crash
from agentgate.canonical import Json
from agentgate.model.reply import Reply, ToolCall, Usage

OVERSIZED = f"the reply is larger than {limits.REPLY_BYTES // limits.MB} MB"

_BOOKKEEPING = ("tool_calls", "usage", "cost_usd", "estimated_cost_usd")
# Far above any real count or price, and low enough that sums and squares stay finite.
_LARGEST_AMOUNT = 1e12


def is_envelope(value: Json) -> bool:
    return isinstance(value, dict) and ("output" in value or isinstance(value.get("tool_calls"), list))


def text_of(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Crash(f"the reply is not UTF-8 text (byte {error.start:,})") from None


def read_answer(value: Json, latency_ms: float | None) -> Answer:
    """The answer in an envelope, or else the whole value as the output. Raises `Crash`."""
    if not is_envelope(value):
        answer = Answer(Reply(value), Usage(latency_ms))
    else:
        calls = _tool_calls(value.get("tool_calls"))
        output = value["output"] if "output" in value else _without_bookkeeping(value)
        reply = Reply("" if output is None and calls else output, calls)
        answer = Answer(reply, _usage(value, latency_ms, calls))
    if answer.reply.output is None:
        raise Crash("the agent answered with nothing (null)", seen=answer)
    return answer


def seen_in(data: bytes) -> Answer | None:
    """What an agent that failed still managed to report."""
    with suppress(ValueError, Crash):
        value = canonical.parse(text_of(data))
        if is_envelope(value):
            return read_answer(value, None)
    return None


def _without_bookkeeping(envelope: dict[str, Json]) -> Json:
    return {key: item for key, item in envelope.items() if key not in _BOOKKEEPING} or None


def _tool_calls(calls: Json) -> tuple[ToolCall, ...] | None:
    if calls is None:
        return None
    if not isinstance(calls, list):
        raise Crash("`tool_calls` in the reply is not a list")
    return tuple(_tool_call(call, index) for index, call in enumerate(calls))


def _tool_call(entry: Json, index: int) -> ToolCall:
    # OpenAI nests the name and arguments under `function`, and agents often pass its calls on as they are.
    call = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise Crash(f"`tool_calls[{index}]` in the reply has no `name`")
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
    usage = envelope.get("usage") or {}
    if not isinstance(usage, dict):
        raise Crash("`usage` in the reply is not an object")
    sent = _amount(usage, "input_tokens", "prompt_tokens")
    received = _amount(usage, "output_tokens", "completion_tokens")
    if sent is None and received is None:
        sent = _amount(usage, "total_tokens")
    return Usage(
        latency_ms,
        None if sent is None else int(sent),
        None if received is None else int(received),
        _amount(envelope, "cost_usd", "estimated_cost_usd"),
        None if calls is None else len(calls),
    )


def _first(mapping: dict[str, Json], *keys: str) -> Json:
    for key in keys:
        if (value := mapping.get(key)) is not None:
            return value
    return None


def _amount(mapping: dict[str, Json], *keys: str) -> float | None:
    value = _first(mapping, *keys)
    if value is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(value) < _LARGEST_AMOUNT and not isinstance(value, bool):
            return float(value)
    raise Crash(f"`{keys[0]}` in the reply is not a number of zero or more")
