"""Reads tool calls and their results, in the ways that all wire formats share."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.llm.wires.base import SHAPE_ERRORS
from agentgate.llm.wires.readings import ModelToolCall, ToolResult

# What each framework sends to the model in place of a tool's result when the tool raised or never ran.
_FAILURE_BEGINNINGS = (
    r"An error occurred while (?:running the tool|parsing tool arguments)",  # OpenAI Agents SDK
    r"Tool execution was not approved\.|Tool '[^']+' (?:timed out after |not found\.)",  # OpenAI Agents SDK
    r"Error (?:executing|invoking) tool\b|Tool '[^']+' failed after \d+ attempt",  # LangChain, MCP servers
    r"Error: |Unknown tool: |Tool '[^']+' did not return a result",  # LangGraph, Strands
    r"The tool call was denied\.|Tool not executed - |Output tool not used - ",  # Pydantic AI
    r"Invalid input for tool |Model tried to call unavailable tool |Tool call execution denied\.",  # AI SDK
    r"Invalid tool_call: ",  # OpenAI's runTools
)
_FAILURE_BEGINNING = re.compile("|".join(_FAILURE_BEGINNINGS))
_FAILURE_ENDING = "\n\nFix the errors and try again."  # Pydantic AI
# Google ADK, Google's SDK and Pydantic AI wrap a failure as {"error": ...}, and MCP flags one.
# The OpenAI Agents SDK sends an MCP tool's text block as JSON.
_FAILURE_KEY = re.compile(r'"(?:error|isError|is_error|text)"')
_TEXT_TYPES = ("text", "input_text", "output_text")
_MAX_TYPE_LENGTH = 60


def read_call(
    call_id: Json, name: Json, arguments: Json, *, hosted: bool = False, cut_off: bool = False
) -> ModelToolCall:
    """Return a call whose arguments are an object or its JSON text. Raises `TypeError` without a name.

    Servers send no arguments for a tool that takes none, so only a call that was `cut_off` must have some.
    """
    if not name or not isinstance(name, str):
        raise TypeError("a tool call has no name")
    if arguments is None or arguments == "":
        arguments = "" if cut_off else {}
    parsed = arguments
    if isinstance(arguments, str):
        try:
            parsed = canonical.parse_arguments(arguments)
        except ValueError:
            # Parsers differ on which value of a repeated key counts, so such arguments stay as their text.
            is_valid = isinstance(_parse_json(arguments), dict)
            return ModelToolCall(str(call_id or ""), name, arguments, not is_valid, hosted)
    is_valid = isinstance(parsed, dict)
    return ModelToolCall(str(call_id or ""), name, parsed if is_valid else arguments, not is_valid, hosted)


def read_result(call_id: Json, name: Json, value: Json, *, failed: bool = False) -> ToolResult:
    """Return a tool's result. It is an error if it `failed`, or if a framework's words say so."""
    value = _join_text_blocks(value)
    error = _find_failure(value)
    if failed and not error:
        error = canonical.as_text(value) if value else "the tool failed"
    return ToolResult(str(call_id or ""), str(name or ""), value, error)


def read_each(
    items: Iterable[Json],
    read_item: Callable[[Json], Iterable[ModelToolCall | ToolResult]],
    unread: list[str],
) -> Iterator[ModelToolCall | ToolResult]:
    """Yield what `read_item` finds in each item. A misshapen one is noted in `unread` and hides no other."""
    for item in items:
        try:
            yield from read_item(item)
        except SHAPE_ERRORS:
            unread.append("a part of the answer that has an unexpected shape")


def pair_results(
    items: Iterable[ModelToolCall | ToolResult],
) -> tuple[tuple[ModelToolCall, ...], tuple[ToolResult, ...]]:
    """Return the calls with their results attached, and all the results with their tools' names.

    `items` are in the conversation's order. A result answers the first waiting call that has its id, or else
    its name. The calls of the latest message come first, since an earlier call may never have been answered.
    """
    calls: list[ModelToolCall] = []
    results: list[ToolResult] = []
    waiting: list[int] = []
    latest_count = 0
    follows_result = False
    for item in items:
        if isinstance(item, ModelToolCall):
            if follows_result:
                latest_count = 0
            waiting.insert(latest_count, len(calls))
            latest_count += 1
            calls.append(item)
            follows_result = False
            continue
        follows_result = True
        result = item
        position = next((position for position in waiting if _answers(item, calls[position])), None)
        if position is not None:
            waiting.remove(position)
            result = ToolResult(item.call_id, calls[position].name, item.value, item.error)
            calls[position] = replace(calls[position], result=result)
        results.append(result)
    return tuple(calls), tuple(results)


def attach_hosted_results(
    items: Iterable[ModelToolCall | ToolResult],
) -> tuple[tuple[ModelToolCall, ...], tuple[ToolResult, ...]]:
    """Return a response's calls, and the results in it that answer none of them.

    A call whose result is in the same response was run by the provider.
    """
    calls, results = pair_results(items)
    attached = {id(call.result) for call in calls}
    return (
        tuple(replace(call, hosted=True) if call.result else call for call in calls),
        tuple(result for result in results if id(result) not in attached),
    )


def describe_unknown(what: str, type_name: Json) -> str:
    """Return the reason why an exchange is unread, such as "an output item of the unknown type 'x'"."""
    return f"{what} of the unknown type {str(type_name)[:_MAX_TYPE_LENGTH]!r}"


def extract_text(content: Json) -> str:
    """Return the text of a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    blocks = content if isinstance(content, list) else [content]
    texts = [block.get("text") for block in blocks if isinstance(block, dict)]
    return "".join(text for text in texts if isinstance(text, str))


def list_user_texts(messages: Iterable[Json]) -> tuple[str, ...]:
    """Return the text of each message whose `role` is `user`, leaving out those with only tool results."""
    texts = (extract_text(message.get("content")) for message in messages if message.get("role") == "user")
    return tuple(filter(None, texts))


def _answers(result: ToolResult, call: ModelToolCall) -> bool:
    if result.call_id and call.id:
        return result.call_id == call.id
    return not result.name or result.name == call.name


def _parse_json(text: str) -> Json:
    try:
        return canonical.parse(text)
    except ValueError:
        return None


def _join_text_blocks(value: Json) -> Json:
    if not isinstance(value, list) or not value:
        return value
    for block in value:
        if not (isinstance(block, dict) and block.get("type") in _TEXT_TYPES and "text" in block):
            return value
    return "\n".join(str(block["text"]) for block in value)


def _find_failure(value: Json) -> str:
    if isinstance(value, str):
        if _FAILURE_BEGINNING.match(value) or value.endswith(_FAILURE_ENDING):
            return value
        if not (value.startswith("{") and _FAILURE_KEY.search(value)):
            return ""
        value = _parse_json(value)
    if not isinstance(value, dict):
        return ""
    if value.get("isError") is True or value.get("is_error") is True:
        return canonical.as_text(value)
    if value.get("type") == "text":
        return _find_failure(value.get("text"))
    if value.keys() == {"error"} and value["error"]:
        return canonical.as_text(value["error"])
    return ""
