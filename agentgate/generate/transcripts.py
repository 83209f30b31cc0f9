"""The conversation that a recording holds, read from the agent's requests to its model."""

from collections.abc import Sequence

from agentgate.canonical import Json
from agentgate.capture import observations
from agentgate.capture.recording import RecordedStep
from agentgate.capture.turns import TurnCapture
from agentgate.datasets.tool_definitions import extract_tools
from agentgate.record import record
from agentgate.records.agents import ToolDefinition
from agentgate.records.reply import Reply
from agentgate.redact import Redactor

_ROLES = {"model": "assistant", "developer": "system"}
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_MEDIA = {"image", "image_url", "input_image", "input_audio", "file", "input_file", "document"}
_MEDIA |= {"inlineData", "inline_data", "fileData", "file_data"}


@record
class RecordedConversation:
    prompt: str
    tools: list[ToolDefinition]
    turns: tuple[Json, ...]
    """Empty unless the requests are one conversation in text."""
    history: tuple[dict[str, Json], ...]
    reply: Reply | None
    """The model's last words, which the agent may have changed before it answered."""


def extract_conversation(steps: Sequence[RecordedStep], mask: Redactor) -> RecordedConversation:
    entries = [observations.entry_for(step, place, mask) for place, step in enumerate(steps)]
    entries = observations.with_inner(entries, steps, mask)
    chats = [
        (body, done.text)
        for entry in entries
        if entry.step and entry.call.place is not None and (done := entry.reading.completion)
        if (done.text or done.tool_calls) and isinstance(body := entry.step.request.get("body"), dict)
    ]
    calls = observations.tools_in(entries, TurnCapture(), ()).tool_calls
    if not chats:
        return RecordedConversation("", [], (), (), Reply("", calls) if calls else None)
    bodies = [body for body, _ in chats]
    first = _messages(bodies[0])
    system = [_text(bodies[0].get(key)) for key in _SYSTEM_KEYS]
    system += [one["content"] for one in first if one["role"] == "system"]
    opening = [one for one in first if one["role"] != "system"]
    asked = [[one["content"] for one in _messages(body) if one["role"] == "user"] for body in bodies]
    whole = max(asked, key=len)
    is_one = bool(opening) and opening[-1]["role"] == "user" and all(it == whole[: len(it)] for it in asked)
    # With `previous_response_id`, earlier messages stay with the provider.
    is_one = is_one and not bodies[0].get("previous_response_id") and not _holds_media(bodies)
    return RecordedConversation(
        "\n\n".join(filter(None, system)),
        extract_tools(bodies),
        tuple(whole[len(asked[0]) - 1 :]) if is_one else (),
        tuple(opening[:-1]),
        Reply(chats[-1][1], calls),
    )


def _messages(body: dict[str, Json]) -> list[dict[str, Json]]:
    """Those with words. A tool's result has none, also where it comes in the user's role."""
    written = body.get("messages") or body.get("contents") or body.get("input")
    if isinstance(written, str):
        return [{"role": "user", "content": written}]
    return [
        {"role": role, "content": text}
        for one in (written if isinstance(written, list) else ())
        if isinstance(one, dict) and (text := _text(one.get("content") or one.get("parts")))
        if (role := _ROLES.get(said := str(one.get("role", "user")), said)) != "tool"
    ]


def _text(content: Json) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if isinstance(content, dict):
        return _text(content.get("text") or content.get("parts"))
    return content if isinstance(content, str) else ""


def _holds_media(bodies: Sequence[dict[str, Json]]) -> bool:
    lists = (body.get(key) for body in bodies for key in ("messages", "contents", "input"))
    messages = (one for each in lists if isinstance(each, list) for one in each if isinstance(one, dict))
    contents = (one.get("content") or one.get("parts") for one in messages)
    parts = (part for each in contents if isinstance(each, list) for part in each if isinstance(part, dict))
    return any(not _MEDIA.isdisjoint([str(part.get("type")), *part]) for part in parts)
