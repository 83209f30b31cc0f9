"""Reconstructs the user's conversation with an agent from the agent's recorded requests to its model."""

from collections.abc import Iterator, Sequence

from agentgate.agents.prompt import ToolDefinition
from agentgate.canonical import Json
from agentgate.capture import observations
from agentgate.capture.completeness import find_gap_in_calls
from agentgate.capture.parsed_calls import TurnEvidence, add_inner_calls, parse_step
from agentgate.capture.recording import RecordedStep
from agentgate.datasets.tool_definitions import extract_tools
from agentgate.record import record
from agentgate.records.reply import Reply
from agentgate.redact import Redactor

# These cover the request formats of OpenAI, Anthropic and Gemini.
_ROLE_ALIASES = {"model": "assistant", "developer": "system"}
_SYSTEM_PROMPT_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_MEDIA_TYPES = {"image", "image_url", "input_image", "input_audio", "file", "input_file", "document"}
_MEDIA_TYPES |= {"inlineData", "inline_data", "fileData", "file_data"}


@record
class RecordedConversation:
    """What one recording shows of the agent's system prompt, tools, input and reply."""

    prompt: str
    tools: list[ToolDefinition]
    turns: tuple[Json, ...]
    """The user's messages. This is empty unless the requests form one conversation in plain text."""
    history: tuple[dict[str, Json], ...]
    reply: Reply | None
    """The model's last answer, which the agent may have changed before it replied."""


def extract_conversation(steps: Sequence[RecordedStep], redactor: Redactor) -> RecordedConversation:
    entries = [parse_step(step, index, redactor) for index, step in enumerate(steps)]
    entries = add_inner_calls(entries, steps, redactor)
    bodies = []
    last_answer = ""
    for entry in entries:
        if not entry.step or entry.call.step_index is None:
            continue
        exchange = entry.exchange
        body = entry.step.request.get("body")
        if (
            exchange.answered
            and (exchange.text or exchange.calls or exchange.output_calls)
            and isinstance(body, dict)
        ):
            bodies.append(body)
            last_answer = exchange.text
    tool_calls = observations.build_reply(TurnEvidence(entries, gap=find_gap_in_calls(entries))).tool_calls
    if not bodies:
        reply = Reply("", tool_calls) if tool_calls else None
        return RecordedConversation(prompt="", tools=[], turns=(), history=(), reply=reply)

    first_messages = _read_messages(bodies[0])
    system_texts = [_read_text(bodies[0].get(key)) for key in _SYSTEM_PROMPT_KEYS]
    system_texts += [message["content"] for message in first_messages if message["role"] == "system"]
    opening = [message for message in first_messages if message["role"] != "system"]
    opens_with_user_turn = bool(opening) and opening[-1]["role"] == "user"
    return RecordedConversation(
        prompt="\n\n".join(filter(None, system_texts)),
        tools=extract_tools(bodies),
        turns=_find_turns(bodies) if opens_with_user_turn else (),
        history=tuple(opening[:-1]),
        reply=Reply(last_answer, tool_calls),
    )


def _find_turns(bodies: Sequence[dict[str, Json]]) -> tuple[Json, ...]:
    """Return the user's messages from the first request's last one on, if all are one text conversation."""
    # With `previous_response_id`, the earlier messages are stored at the provider.
    if bodies[0].get("previous_response_id") or any(map(_contains_media, bodies)):
        return ()
    user_texts = [
        [message["content"] for message in _read_messages(body) if message["role"] == "user"]
        for body in bodies
    ]
    longest = max(user_texts, key=len)
    if any(texts != longest[: len(texts)] for texts in user_texts):
        return ()
    return tuple(longest[len(user_texts[0]) - 1 :])


def _read_messages(body: dict[str, Json]) -> list[dict[str, Json]]:
    """Return the messages that have text. A tool result has none, even if it is sent in the user's role."""
    items = body.get("messages") or body.get("contents") or body.get("input")
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages = []
    for item in _iterate_objects(items):
        text = _read_text(item.get("content") or item.get("parts"))
        role = str(item.get("role", "user"))
        if text and role != "tool":
            messages.append({"role": _ROLE_ALIASES.get(role, role), "content": text})
    return messages


def _read_text(content: Json) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(_read_text, content)))
    if isinstance(content, dict):
        return _read_text(content.get("text") or content.get("parts"))
    return ""


def _contains_media(body: dict[str, Json]) -> bool:
    for key in ("messages", "contents", "input"):
        for message in _iterate_objects(body.get(key)):
            for part in _iterate_objects(message.get("content") or message.get("parts")):
                # Gemini names the type of a part with a key, and the others with the value of `type`.
                if not _MEDIA_TYPES.isdisjoint([str(part.get("type")), *part]):
                    return True
    return False


def _iterate_objects(value: Json) -> Iterator[dict[str, Json]]:
    """Yield the JSON objects in a list, and nothing for any other value."""
    if isinstance(value, list):
        yield from (item for item in value if isinstance(item, dict))
