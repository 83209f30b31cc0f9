"""Finds the answer in an output that is a framework's whole result, and recognises replies that are none."""

import re

from agentgate.canonical import Json, as_text
from agentgate.reasoning import is_text_block

_ASSISTANT_ROLES = ("assistant", "ai", "model", "response", "AIMessage", "AIMessageChunk")
_OTHER_ROLES = ("user", "human", "tool", "system", "function", "request", "HumanMessage", "ToolMessage")
_TOOL_RESULT_TYPES = (
    "tool_result", "tool-result", "function_call_output", "tool_call_output_item", "ToolCallExecutionEvent",
)  # fmt: skip
_ANSWER_KEYS = ("final_output", "finalOutput", "structured_response", "structuredResponse", "final_answer")
# The key that holds a result's answer, with the keys of which one beside it shows that it is such a result.
_RESULT_SHAPES = {
    "final_output": ("new_items", "raw_responses"),  # OpenAI Agents SDK
    "finalOutput": ("newItems", "rawResponses"),
    "text": ("finishReason", "toolResults"),  # Vercel AI SDK, Mastra
    "raw": ("tasks_output",),  # CrewAI
    "response": ("source_nodes", "current_agent_name", "done_reason"),  # LlamaIndex, Ollama
    "result": ("source_documents", "num_turns"),  # LangChain, Claude Agent SDK
    "answer": ("source_documents", "chat_history", "intermediate_steps"),  # LangChain
    "last_message": ("messages",),  # Haystack
}
_NO_VALUE = ("", "nan", "null", "none", "undefined", "[object object]", "infinity", "-infinity")
_ERROR_TEXT = re.compile(
    r"Traceback \(most recent call last\)|\[?(?:[\w.]*(?:Error|Exception)|error|ERROR)(?: code| \d{3})?[:(\]]"
    r"|(?:HTTP )?(?:\d{3} )?(?:Internal Server Error|Too Many Requests|Service Unavailable|Bad Gateway)\b"
    r"|An? (?:unexpected )?error (?:has )?occurred"
)
_ERROR_KEYS = ("error", "errors", "exception", "traceback", "errorMessage", "error_message", "isError")


class AnswerNotFound(Exception):
    """The output holds an agent's messages, and none of them is known to be its final answer."""


def find_answer(output: Json) -> Json:
    """Return the final answer in a message, a result or a state, and any other output as it is.

    Raises `AnswerNotFound`.
    """
    if isinstance(output, list) and output:
        if all(is_text_block(item) and "type" in item for item in output):
            return _read_content(output)
        if _find_role(output[-1]) in _ASSISTANT_ROLES:
            return find_answer(output[-1])
    elif isinstance(output, dict):
        if _find_role(output) in _ASSISTANT_ROLES:
            message = _unwrap_message(output)
            return _read_content(message.get("content", message.get("parts")))
        if (inner := _find_inner_result(output)) is not None:
            return find_answer(inner)
    if _holds_transcript(output):
        raise AnswerNotFound
    return output


def list_other_fields(output: Json) -> list[Json]:
    """Return what a state holds beside its messages, which may be shown to the user too."""
    if not isinstance(output, dict) or not isinstance(output.get("messages"), list):
        return []
    return [item for key, item in output.items() if key != "messages" and not _holds_transcript(item)]


def is_empty(answer: Json) -> bool:
    """Return whether an answer is blank, a language's word for no value, or an object with only those."""
    if isinstance(answer, dict):
        return all(item is None or (isinstance(item, str) and not item.strip()) for item in answer.values())
    if isinstance(answer, list):
        return all(map(is_empty, answer))
    return as_text(answer).strip(" \t\r\n\u00a0\u200b\ufeff").lower() in _NO_VALUE


def is_error(answer: Json) -> bool:
    """Return whether an answer has the shape of a program's error, and not of a reply to a person."""
    if isinstance(answer, str):
        return bool(_ERROR_TEXT.match(answer.lstrip()))
    if isinstance(answer, list):
        return len(answer) == 1 and is_error(answer[0])
    if not isinstance(answer, dict):
        return False
    if any(answer.get(key) for key in _ERROR_KEYS) or "error" in (answer.get("status"), answer.get("type")):
        return True
    return len(answer) == 1 and is_error(next(iter(answer.values())))


def _find_inner_result(result: dict[str, Json]) -> Json:
    """Return the part of a result that leads to its answer, or None if it is no result that we know."""
    for key, neighbours in _RESULT_SHAPES.items():
        if key in result and not result.keys().isdisjoint(neighbours):
            return result[key]
    if result.keys() == {"input", "context", "answer"}:  # LangChain's retrieval chain
        return result["answer"]
    for key in ("choices", "candidates"):
        choices = result.get(key)
        if isinstance(choices, list) and choices and isinstance(choices[0], dict):
            message = choices[0].get("message", choices[0].get("content"))
            if _find_role(message) in _ASSISTANT_ROLES:
                return message
    if _find_role(result.get("message")) in _ASSISTANT_ROLES:
        return result["message"]
    messages = result.get("messages")
    if isinstance(messages, list) and any(map(_find_role, messages)):
        return next((result[key] for key in (*_ANSWER_KEYS, "answer") if result.get(key)), messages)
    return None


def _unwrap_message(message: dict[str, Json]) -> dict[str, Json]:
    """LangChain writes a message's fields under `kwargs` or `data`, and its class beside them."""
    if "lc" in message and isinstance(message.get("kwargs"), dict) and isinstance(message.get("id"), list):
        return {**message["kwargs"], "role": "".join(map(str, message["id"][-1:]))}
    if message.keys() == {"type", "data"} and isinstance(message["data"], dict):
        return {**message["data"], "role": message["type"]}
    return message


def _find_role(item: Json) -> str:
    """Return who wrote a chat message, or "" if the item is not one."""
    if not isinstance(item, dict):
        return ""
    message = _unwrap_message(item)
    if "content" not in message and "parts" not in message:
        return ""
    role = message.get("role") or message.get("type") or message.get("kind")
    if role == "TextMessage":  # AutoGen
        return "user" if message.get("source") == "user" else "assistant"
    return role if role in _ASSISTANT_ROLES or role in _OTHER_ROLES else ""


def _read_content(content: Json) -> Json:
    """Return a message's text, without its tool calls and their results."""
    if not isinstance(content, list):
        return "" if content is None else content
    texts = []
    for part in content:
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, dict):
            text = part.get("content") if part.get("part_kind") == "text" else part.get("text")
            texts.append(as_text(text or part.get("refusal") or ""))
    return "".join(texts)


def _holds_transcript(value: Json) -> bool:
    """Return whether a value holds, at any depth, a user's message or a tool's result."""
    if isinstance(value, list):
        return any(_find_role(item) in _OTHER_ROLES or _holds_transcript(item) for item in value)
    if not isinstance(value, dict):
        return False
    return value.get("type") in _TOOL_RESULT_TYPES or any(map(_holds_transcript, value.values()))
