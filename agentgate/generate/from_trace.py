"""Turns one trace into a case that expects the same output and the same tool calls again."""

from collections.abc import Collection

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.config.placeholders import needs_filling
from agentgate.records.reply import Reply
from agentgate.records.trace import Trace
from agentgate.redact import MASK

EXPECTABLE_PARTS = ("output", "tools")


def build_case_from_trace(
    trace: Trace, parts: Collection[str] = EXPECTABLE_PARTS, expected: str | None = None
) -> dict[str, Json]:
    """Return a case as it is written in a case file.

    The case expects these `parts` of each reply again. `expected` replaces the output of the last turn.
    """
    replies = [reply.load() for reply in trace.trial.earlier]
    if trace.answered and trace.trial.reply:
        replies.append(trace.trial.reply.load())
    turns: list[dict[str, Json]] = [{"input": message} for message in trace.turns]
    for turn, reply in zip(turns, replies, strict=False):
        if "output" in parts and reply.output is not None and not _is_redacted(reply.output):
            turn["expected"] = reply.output
        if "tools" in parts and (tools := build_tools_check(reply)):
            turn["checks"] = [{"tools": tools}]
    if expected is not None:
        turns[-1]["expected"] = expected
    for turn in turns:
        # A case's own checks replace the default comparison with `expected`, so it has to be spelled out.
        if "expected" in turn and "checks" in turn:
            turn["checks"] = [{"equals": "{{expected}}"}, *turn.pop("checks")]

    case: dict[str, Json] = {}
    if trace.history:
        case["history"] = list(trace.history)
    if len(turns) == 1:
        return case | turns[0]
    return case | {"conversation": turns}


def build_tools_check(reply: Reply) -> Json:
    """Return the settings of a `tools` check that requires the reply's successful calls, in order.

    Returns None if the calls are unknown, or are too many for a check.
    """
    if reply.tool_calls is None:
        return None
    calls = [call for call in reply.tool_calls if not call.problem]
    if len(calls) > limits.MAX_EXPECTED_CALLS:
        return None
    expected_calls: list[Json] = []
    for call in calls:
        if arguments := _select_arguments(call.args):
            expected_calls.append({"name": call.name, "args": arguments})
        else:
            expected_calls.append(call.name)
    return {"calls": expected_calls, "order": "exact"}


def _select_arguments(arguments: Json) -> dict[str, Json]:
    """Return the arguments that a check can state literally.

    A check reads a key that starts with `$` as a matcher. Such an argument is left out, and a value that
    may hold such a key is wrapped in `$exact`.
    """
    if not isinstance(arguments, dict):
        return {}
    selected: dict[str, Json] = {}
    for key, value in arguments.items():
        if key.startswith("$") or _is_redacted([key, value]) or needs_filling({"args": {key: value}}):
            continue
        if isinstance(value, dict | list) and '"$' in canonical.to_json(value):
            selected[key] = {"$exact": value}
        else:
            selected[key] = value
    return selected


def _is_redacted(value: Json) -> bool:
    return MASK in canonical.to_json(value)
