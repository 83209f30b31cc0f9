"""Finds the answer in an output that is a framework's whole result, and recognises replies that are none."""

import re

from agentgate.canonical import Json, as_text
from agentgate.checks.text_folding import fold_text
from agentgate.reasoning import is_text_block

_ASSISTANT_ROLES = ("assistant", "ai", "model", "response", "AIMessage", "AIMessageChunk")
_OTHER_ROLES = ("user", "human", "tool", "system", "function", "request", "HumanMessage", "ToolMessage")
_TOOL_RESULT_TYPES = (
    "tool_result", "tool-result", "function_call_output", "tool_call_output_item", "ToolCallExecutionEvent",
)  # fmt: skip
_ANSWER_KEYS = ("final_output", "finalOutput", "structured_response", "structuredResponse", "final_answer")
_TOOL_CALL_TYPES = ("tool_use", "server_tool_use", "tool_call", "tool-call", "function_call")
_TRANSCRIPT_KEYS = ("messages", "history", "chat_history")
_REPLY_KEYS = ("answer", "reply", "response")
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
_UNSHOWN_TYPES = (*_TOOL_CALL_TYPES, *_TOOL_RESULT_TYPES, "ToolCallRequestEvent")
# These hold hidden reasoning, the agent's work with tools, or a provider's bookkeeping.
_UNSHOWN_KEY = re.compile(
    r"(?i)thinking(?:_blocks)?|reasoning_?(?:content|details|text)|(?:thought_?)?signature"
    r"|(?:\w+_)?tool_?(?:calls?|results?|use)|function_?(?:call|response)"
    r"|role|(?:\w+_)?(?:type|kind|id|tokens|ms|count|duration|usage)|model(?:_?(?:name|version))?|object|index"
    r"|(?:response|usage|provider)_?metadata|(?:finish|stop|done)_?reason|created(?:_at)?|timestamp|logprobs"
    r"|system_fingerprint|service_tier|safety_?ratings|(?:content|prompt)_filter_results|num_turns|total_cost_usd"
)
# In a result, but not in a message, these hold what the agent was given and how it went about its work.
_WORKING_KEY = re.compile(
    r"(?i)input|query|question|prompt|context|request|instructions|last_?agent|source_(?:documents|nodes)"
    r"|tools|(?:intermediate_)?steps|new_?items|raw_?responses|tasks_output"
)
_REASONING_FIELDS = {"thinking", "thought", "thoughts", "reasoning", "reasoning_content"}
_RESULT_FIELDS = {*_REPLY_KEYS, "final_answer", "result", "output", "text", "content"}
# How Python prints a state that holds a user's message or a tool's result, or a chain's question.
_PRINTED_STATE = re.compile(
    r"""(?s)\s*(?:\{'query': ['"].*['"], 'result': ['"]|\{'thinking': ['"]|(?:\{'|\[[{(]'|\[\w+\().*?"""
    r"""(?:(?<=HumanMessage\()content=|(?<=ToolMessage\()content=|role': '(?:user|tool)'"""
    r"""|(?<=\(')(?:user|human)', ['"]))"""
)
_NO_VALUE = ("", "nan", "null", "none", "undefined", "infinity", "-infinity", '""')
# How JavaScript and Python write an object that has no text, such as a result that was never awaited.
_OBJECT_TEXT = re.compile(r"\[object \w+\]|<[\w. <>]+ at 0x[0-9a-f]+>")
_ANSWER_FIELD = re.compile(
    r"(?i)(?!error)\w*(?:answer|reply|response|output|text|content|message|result|completion)|data"
)
_BOOKKEEPING_KEY = re.compile(r"(?:\w+_)?(?:id|tokens|ms)|\w+Id|model|usage|timestamp")
_ERROR_TEXT = re.compile(
    r"Traceback \(most recent call last\)|\[?(?:[\w.]*(?:Error|Exception)|error|ERROR)(?: code| \d{3})?[:(\]]"
    r"|(?:HTTP )?(?:\d{3} )?(?:Internal Server Error|Too Many Requests|Service Unavailable|Bad Gateway)\b"
    r"|(?:An? (?:unexpected )?error|Error) (?:has )?occurred|(?:Error|ERROR) - |[\w.]+(?:Error|Exception)$"
    r"|(?:Request timed out|Connection error)\.?$|Agent stopped due to |[45]\d\d [A-Z_]{8,}\b|\{'error': [^N]"
    r"|(?is:<(?:!doctype )?html.{0,200}<title>[45]\d\d )"
)
_ERROR_KEYS = (
    "error", "Error", "errors", "exception", "traceback", "errorMessage", "error_message", "isError",
    "is_error",
)  # fmt: skip
_MESSAGE_KEYS = ("message", "msg", "detail", "details", "reason", "code")
_STATUS_KEYS = ("status", "statusCode", "status_code")


class AnswerNotFound(Exception):
    """The output holds an agent's messages, and none of them is known to be its final answer."""


def find_answer(output: Json) -> Json:
    """Return the final answer in a message, a result or a state, and any other output as it is.

    Raises `AnswerNotFound`.
    """
    if isinstance(output, list) and output:
        if messages := _expand_pairs(output):
            return find_answer(messages)
        if _is_content(output):
            return _read_content(output)
        if _find_role(output[-1]) in _ASSISTANT_ROLES:
            return find_answer(output[-1])
    elif isinstance(output, dict):
        if _find_role(output) in _ASSISTANT_ROLES:
            message = _unwrap_message(output)
            return _read_content(message.get(_find_content_key(message) or ""))
        if (inner := _find_inner_result(output)) is not None:
            return find_answer(inner)
    if _holds_transcript(output):
        raise AnswerNotFound
    return output


def list_other_fields(output: Json, *, in_message: bool = False) -> list[Json]:
    """Return what else the user may be shown: the turn's other messages, and the fields beside them."""
    if isinstance(output, list):
        said: list[Json] = []
        for item in _expand_pairs(output) or output:
            if _find_role(item) in ("user", "human", "HumanMessage") and not _holds_transcript(item):
                said.clear()
            else:
                said += list_other_fields(item, in_message=in_message)
        return said
    if not isinstance(output, dict):
        return [] if isinstance(output, bool) or output in (None, "") else [output]
    role = _find_role(output)
    if role in _OTHER_ROLES or output.get("type", output.get("part_kind")) in _UNSHOWN_TYPES:
        return []
    if not role and not output.keys().isdisjoint(_TRANSCRIPT_KEYS):
        others = [item for key, item in output.items() if key != "messages" and not _holds_transcript(item)]
        return [*others, *list_other_fields(output.get("messages"))]
    if output.keys() == {"query", "result"}:
        # The query may be one that the agent wrote.
        return list(output.values())
    if output.get("block_type") == "thinking":
        return []
    fields = {key: it for key, it in _unwrap_message(output).items() if not _UNSHOWN_KEY.fullmatch(key)}
    said = []
    if role:
        # In a message, this is where a provider puts the model's hidden reasoning.
        fields.pop("reasoning", None)
        # The Responses API marks each message as completed, whatever became of the user's request.
        fields = {key: it for key, it in fields.items() if (key, it) != ("status", "completed")}
        said.append(find_answer(output))
    in_message = in_message or bool(role)
    for key, item in fields.items():
        if in_message or not _WORKING_KEY.fullmatch(key):
            said += list_other_fields(item, in_message=in_message)
    return said


def is_reasoned_answer(output: Json) -> bool:
    """Return whether an output is an object of nothing but an answer and the reasoning for it."""
    if not isinstance(output, dict):
        return False
    rest = output.keys() - _REASONING_FIELDS
    return len(rest) == 1 < len(output) and rest <= _RESULT_FIELDS


def is_printed_state(output: Json) -> bool:
    """Return whether an output is Python's text for a state, in which the answer cannot be told apart."""
    return isinstance(output, str) and bool(_PRINTED_STATE.match(output))


def is_empty(answer: Json) -> bool:
    """Return whether an answer is blank, a language's word for no value, or an object with only those."""
    if isinstance(answer, dict):
        items = list(answer.values())
        # An id or an empty list may be the answer, as in {"violations": []}, but not beside a field for one.
        if any(map(_ANSWER_FIELD.fullmatch, answer)):
            items = [it for key, it in answer.items() if it != [] and not _BOOKKEEPING_KEY.fullmatch(key)]
        return all(map(_is_blank_field, items)) if items else not answer
    if isinstance(answer, list):
        return all(map(is_empty, answer))
    text = fold_text(as_text(answer)).strip()
    return text.lower() in _NO_VALUE or bool(_OBJECT_TEXT.fullmatch(text))


def _is_blank_field(value: Json) -> bool:
    if isinstance(value, dict):
        return bool(value) and is_empty(value)
    return value is None or (isinstance(value, str) and not value.strip())


def is_error(answer: Json) -> bool:
    """Return whether an answer has the shape of a program's error, and not of a reply to a person."""
    if isinstance(answer, str):
        return bool(_ERROR_TEXT.match(answer.lstrip(" \t\r\n❌⚠\ufe0f")))
    if isinstance(answer, list):
        return len(answer) == 1 and is_error(answer[0])
    if not isinstance(answer, dict):
        return False
    if any(answer.get(key) for key in _ERROR_KEYS) or "error" in (answer.get("status"), answer.get("type")):
        return True
    if any(answer.get(key) in range(500, 600) or answer.get(key) == 429 for key in _STATUS_KEYS):
        return True
    if _is_bare_failure(answer):
        return True
    if len(answer) == 1:
        return is_error(next(iter(answer.values())))
    return any(is_error(answer.get(key)) for key in _REPLY_KEYS)


def _is_bare_failure(answer: dict[str, Json]) -> bool:
    """Return whether an object says that something failed, and carries nothing else but a message."""
    rest = [(key, item) for key, item in answer.items() if key not in _MESSAGE_KEYS and item is not None]
    return bool(rest) and all(
        (key in ("success", "ok") and item is False)
        or (key == "status" and as_text(item).lower() in ("failed", "failure", "fail", "error"))
        for key, item in rest
    )


def _find_inner_result(result: dict[str, Json]) -> Json:
    """Return the part of a result that leads to its answer, or None if it is no result that we know."""
    for key, neighbours in _RESULT_SHAPES.items():
        if key in result and not result.keys().isdisjoint(neighbours):
            return result[key]
    if result.keys() == {"input", "context", "answer"}:  # LangChain's retrieval chain
        return result["answer"]
    if result.keys() == {"query", "result"} and isinstance(result["result"], str | None):  # RetrievalQA
        return result["result"] or ""
    if is_reasoned_answer(result):
        [answer] = (item for key, item in result.items() if key in _RESULT_FIELDS)
        return "" if answer is None else answer
    for key in ("choices", "candidates"):
        choices = result.get(key)
        if isinstance(choices, list) and choices and isinstance(choices[0], dict):
            message = choices[0].get("message", choices[0].get("content"))
            if _find_role(message) in _ASSISTANT_ROLES:
                return message
    if _find_role(result.get("message")) in _ASSISTANT_ROLES:
        return result["message"]
    if "content" in result and not result.keys().isdisjoint(("reasoning_content", "stop_reason")):
        return {"role": "assistant", "content": result["content"]}
    return _find_in_state(result)


def _find_in_state(result: dict[str, Json]) -> Json:
    """Return the part that leads to the answer in an object with a transcript, or None."""
    messages = result.get("messages")
    if isinstance(messages, list):
        messages = _expand_pairs(messages) or messages
    if isinstance(messages, list) and any(map(_find_role, messages)):
        if answer := next(filter(None, map(result.get, (*_ANSWER_KEYS, "answer"))), None):
            return answer
        if _find_role(messages[-1]) in _ASSISTANT_ROLES:
            return messages
    if any(_holds_transcript(result.get(key)) for key in _TRANSCRIPT_KEYS):
        return next((result[key] for key in _REPLY_KEYS if isinstance(result.get(key), str)), None)
    return None


def _expand_pairs(items: list[Json]) -> list[Json]:
    """Return the messages of a conversation that has pairs such as ("user", "Hello"), or else nothing."""
    if not any(isinstance(item, list) for item in items):
        return []
    messages = [
        {"role": item[0], "content": item[1]}
        if isinstance(item, list) and len(item) == 2 and all(isinstance(part, str) for part in item)
        else item
        for item in items
    ]
    roles = set(map(_find_role, messages))
    return messages if "" not in roles and not roles.isdisjoint(("user", "human")) else []


def _is_content(items: list[Json]) -> bool:
    """Return whether a list is one message's content: blocks of text, perhaps with tool calls among them."""
    others = [item for item in items if not (is_text_block(item) and "type" in item)]
    are_calls = all(isinstance(item, dict) and item.get("type") in _TOOL_CALL_TYPES for item in others)
    return are_calls and len(others) < len(items)


def _unwrap_message(message: dict[str, Json]) -> dict[str, Json]:
    """LangChain writes a message's fields under `kwargs` or `data`, and its class beside them."""
    if "lc" in message and isinstance(message.get("kwargs"), dict) and isinstance(message.get("id"), list):
        return {**message["kwargs"], "role": "".join(map(str, message["id"][-1:]))}
    if message.keys() == {"type", "data"} and isinstance(message["data"], dict):
        return {**message["data"], "role": message["type"]}
    return message


def _find_content_key(message: dict[str, Json]) -> str | None:
    keys = ("content", "parts", "blocks", "text") if "role" in message else ("content", "parts")
    return next((key for key in keys if key in message), None)


def _find_role(item: Json) -> str:
    """Return who wrote a chat message, or "" if the item is not one."""
    if not isinstance(item, dict):
        return ""
    message = _unwrap_message(item)
    if _find_content_key(message) is None:
        return ""
    role = message.get("role") or message.get("type") or message.get("kind")
    if isinstance(role, str) and role.isupper():
        role = role.lower()
    if role in ("request", "response") and "parts" not in message:  # Only Pydantic AI has these roles.
        return ""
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
        items = _expand_pairs(value) or value
        return any(_find_role(item) in _OTHER_ROLES or _holds_transcript(item) for item in items)
    if not isinstance(value, dict):
        return False
    return value.get("type") in _TOOL_RESULT_TYPES or any(map(_holds_transcript, value.values()))
