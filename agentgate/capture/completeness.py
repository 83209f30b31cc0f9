"""Decides whether a turn's tool calls were all seen, and otherwise says why not and what to do about it.

A *gap* is such a reason. Having none takes proof: that the process was observed, that nothing left unread
could be a model call, and that its tools can be seen at all.
"""

from collections.abc import Sequence
from pathlib import PurePosixPath

from agentgate.capture import spans
from agentgate.capture.addresses import is_readable_endpoint
from agentgate.capture.ignore_list import IgnoreList
from agentgate.capture.parsed_calls import ParsedCall
from agentgate.capture.turns import ProcessChannel, TurnCapture

_REPORT_THEM = "have the agent return its `tool_calls`"
_NOT_OBSERVED = (
    "no model call was seen, and the agent is no Python or Node process that agentgate can listen to."
    f" Put its base URL under `agent.env` and set `observe: {{proxy: true}}`, or {_REPORT_THEM}"
)
_NO_TOOLS_IN_SIGHT = (
    "no model was offered tools and no tool is wrapped, so the agent's code may have run some unseen."
    f" Wrap them with `agentgate wrapper`, or {_REPORT_THEM}"
)
_LATE_CALLS = (
    "the server went on using tools after it had answered. Have it finish that work before it answers"
)
_HTTP_CLIENTS = frozenset({"curl", "wget", "xh", "grpcurl", "websocat"})
_AMBIGUOUS = "its calls could not be told from those of another trial. Set `concurrency: 1`"


def find_gap(
    channel: ProcessChannel, turn: TurnCapture, calls: Sequence[ParsedCall], ignored: IgnoreList
) -> str:
    """Return why the turn may have had tool calls besides these, or "" if it provably had none."""
    if blind_spot := find_blind_spot(channel, turn):
        return blind_spot
    if not spans.is_whole(turn.spans):
        return "some of the agent's spans did not arrive. Have it flush them before it answers"
    is_traced = bool(spans.list_tool_runs(turn.spans))
    has_model_calls = any(parsed.call.kind == "model" and not parsed.call.in_tool for parsed in calls)
    if not (channel.has_listener or has_model_calls or is_traced):
        return _NOT_OBSERVED
    relevant = [parsed for parsed in calls if not _is_ignored(parsed, ignored)]
    return find_gap_in_calls(relevant, watches_tools=is_traced or bool(channel.wrapped_tools))


def find_gap_in_calls(calls: Sequence[ParsedCall], *, watches_tools: bool = False) -> str:
    """Return the gap that the calls themselves show. `watches_tools` says that some report their runs."""
    for position, parsed in enumerate(calls):
        if (
            parsed.exchange.unread
            and not parsed.call.in_tool
            and not _was_retried(parsed, calls[position + 1 :])
            and not _lost_a_race(parsed, calls)
        ):
            return _describe_unread_call(parsed)
    if watches_tools or any(parsed.tool or parsed.exchange.request.offered_tools for parsed in calls):
        return ""
    return _NO_TOOLS_IN_SIGHT


def find_blind_spot(channel: ProcessChannel, turn: TurnCapture) -> str:
    """Return how the agent may have called a model without agentgate seeing the call, or ""."""
    if turn.ambiguous:
        return _AMBIGUOUS
    if problem := turn.problem or channel.blind_spots.listener_problem:
        return f"agentgate could not follow the agent's calls: {problem}. Fix that, or {_REPORT_THEM}"
    if connection := _find_unread_connection(channel):
        return connection
    if children := channel.list_unheard_children(turn):
        program = PurePosixPath(children[0].program).name
        return f"the agent ran `{program}`, which agentgate cannot listen to. {_advise_ignoring(program)}"
    return _LATE_CALLS if channel.blind_spots.has_late_calls else ""


def _find_unread_connection(channel: ProcessChannel) -> str:
    """Return the gap of a connection whose requests can be neither recorded nor replayed, or ""."""
    if not channel.blind_spots.connections:
        return ""
    address = channel.blind_spots.connections[0]
    host = address.rpartition(":")[0]
    return f"the agent connected to {address} in a way that agentgate cannot read. {_advise_ignoring(host)}"


def find_unreplayable_traffic(channel: ProcessChannel, turn: TurnCapture) -> str:
    """Return why a recording may lack some of a turn's model calls, which a replay then sends, or ""."""
    if connection := _find_unread_connection(channel):
        return connection
    programs = {PurePosixPath(child.program).name for child in channel.list_unheard_children(turn)}
    clients = sorted(programs & _HTTP_CLIENTS)
    if not clients or channel.has_proxied_calls:
        return ""
    return (
        f"the agent ran `{clients[0]}`, whose requests agentgate cannot see. Have its shell read the base URL"
        f' from the variable, or if it calls no model, set `observe: {{ignore: ["{clients[0]}"]}}`'
    )


def _was_retried(parsed: ParsedCall, later_calls: Sequence[ParsedCall]) -> bool:
    """Whether the client gave up before any response, as on a timeout, and then sent the same again."""
    call = parsed.call
    if parsed.step is not None or call.ended is None or call.unrecordable:
        return False
    return any(later.call.request() == call.request() for later in later_calls)


def _lost_a_race(parsed: ParsedCall, calls: Sequence[ParsedCall]) -> bool:
    """Whether the agent cancelled it before any response, since another model call had been answered.

    Hedged requests and guardrails do that. The agent was handed no tool call, but a hosted tool may have run.
    """
    call, request = parsed.call, parsed.exchange.request
    if parsed.step is not None or call.ended is None or call.unrecordable:
        return False
    if not request.messages or request.unread or request.uses_stored_state:
        return False
    return any(
        other.exchange.answered and other.call.began <= call.ended and call.began <= (other.call.ended or 0)
        for other in calls
    )


def _is_ignored(parsed: ParsedCall, ignored: IgnoreList) -> bool:
    """A reply that should be readable is never ignored, or listing a provider would hide its faults."""
    if not parsed.exchange.unread or is_readable_endpoint(str(parsed.call.request().get("path"))):
        return False
    return ignored.has_address(parsed.call.address)


def _describe_unread_call(parsed: ParsedCall) -> str:
    call = parsed.call
    path = str(call.request().get("path")).partition("?")[0]
    subject = f"a request to `{call.name}` ({path})"
    if not is_readable_endpoint(path):
        host = call.address.rpartition(":")[0] or "HOST"
        return f"{subject} is in a format that agentgate does not read. {_advise_ignoring(host)}"
    if parsed.step is None and not call.unrecordable:
        return f"{subject} had no response when the agent answered. Wait for it, or {_REPORT_THEM}"
    cause = call.unrecordable or parsed.exchange.unread
    return f"{subject} could not be read whole: {cause}. To check its tools, {_REPORT_THEM}"


def _advise_ignoring(name: str) -> str:
    return f'If no model asks for tools that way, set `observe: {{ignore: ["{name}"]}}`'
