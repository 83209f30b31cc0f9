"""Speaking an existing endpoint's language: a template for the request, and paths into the reply."""

import re
from dataclasses import fields

from agentgate.agents.base import AgentRequest, Outage
from agentgate.canonical import Json, as_text
from agentgate.net.errors import ErrorKind
from agentgate.records.agents import BODY_PLACEHOLDER, HttpAgent, ReplyPaths
from agentgate.records.field_paths import find_values

_USUAL_BODY = {"input": "{{input}}", "history": "{{history}}"}
_CHAT_REPLY = ReplyPaths(
    output=("$.choices[0].message.content", "$.choices[0].message.refusal"),
    tool_calls=("$.choices[0].message.tool_calls",),
)
_SELECTS = re.compile(
    r"(?P<list>\$(?:[^*?]*[^*?.])?)(?P<selection>\[(?:\*|\?[^][]*)\])(?P<keys>(?:\.\w+|\[\*\])*)"
)
_LISTS = ("{{history}}", "{{messages}}")


def body_template(settings: HttpAgent) -> Json:
    if settings.api == "openai":
        model = {"model": settings.model} if settings.model else {}
        return {**model, "messages": "{{messages}}", **(settings.body or {})}
    return _USUAL_BODY if settings.body is None else settings.body


def filled(template: Json, ask: AgentRequest) -> Json:
    """Values go in as JSON values, so no text of a case or an agent can change the request's shape."""
    if template is _USUAL_BODY:
        return {"input": ask.input, "history": ask.history()}
    if isinstance(template, dict):
        return {key: filled(item, ask) for key, item in template.items()}
    if isinstance(template, list):
        # A list of messages inside a list joins it, so that a system message can stand before it.
        return [
            part
            for item in template
            for part in (filled(item, ask) if _squeezed(item) in _LISTS else [filled(item, ask)])
        ]
    if not isinstance(template, str):
        return template
    if whole := BODY_PLACEHOLDER.fullmatch(template):
        return _value(whole, ask)
    return BODY_PLACEHOLDER.sub(lambda found: as_text(_value(found, ask)), template)


def extract_envelope(reply: Json, paths: ReplyPaths) -> Json:
    """The reply in the usual shape, if `paths` find an answer in it; else the reply as it is."""
    if not isinstance(reply, dict | list):
        return reply
    try:
        found = {field.name: _first(reply, getattr(paths, field.name)) for field in fields(paths)}
        found["tool_calls"] = _calls(reply, paths.tool_calls, found["tool_calls"])
    except TimeoutError:
        raise Outage(ErrorKind.REFUSED, "a pattern in `agent.reply` ran past its time limit") from None
    found = {name: value for name, value in found.items() if value is not None}
    if not found.keys() & {"output", "tool_calls"} and paths.output:
        return reply
    envelope = (reply if isinstance(reply, dict) else {}) | ({"output": None} if paths.output else {})
    tokens = {name: found.pop(name) for name in ("input_tokens", "output_tokens") if name in found}
    return envelope | found | ({"usage": tokens} if tokens else {})


def chat_envelope(reply: Json, settings: HttpAgent) -> Json:
    envelope = extract_envelope(reply, _CHAT_REPLY)
    # A server that was offered no tools may run its own out of sight, which is not the same as none.
    if isinstance(envelope, dict) and "output" in envelope and "tools" in (settings.body or {}):
        envelope.setdefault("tool_calls", [])
    return envelope


def _first(reply: Json, paths: tuple[str, ...]) -> Json:
    for path in paths:
        values = [value for value in find_values(reply, path) if value is not None]
        if values:
            return values if len(values) > 1 or re.search(r"\[[*?]", path) else values[0]
    return None


def _calls(reply: Json, paths: tuple[str, ...], found: Json) -> Json:
    """One list, also from a path that finds a list in each message or selects nothing from a list."""
    if isinstance(found, list):
        return [call for item in found for call in (item if isinstance(item, list) else [item])]
    for path in paths if found is None else ():
        if parts := _SELECTS.fullmatch(path):
            lists = [value for value in find_values(reply, parts["list"]) if isinstance(value, list)]
            # Keys after the selection may be misspelt, so items that lack them are no report of no calls.
            if lists and not (parts["keys"] and find_values(reply, parts["list"] + parts["selection"])):
                return []
    return found


def _squeezed(item: Json) -> Json:
    return item.replace(" ", "") if isinstance(item, str) else None


def _value(found: re.Match[str], ask: AgentRequest) -> Json:
    name, _, path = found[1].partition(".")
    if name == "history":
        return ask.history()
    if name == "messages":
        messages = [*ask.history(), {"role": "user", "content": ask.input}]
        return [message | {"content": as_text(message["content"])} for message in messages]
    if name == "conversation_id":
        return ask.conversation_id
    if values := find_values(ask.input, "/" + path.replace(".", "/")) if path else [ask.input]:
        return values[0]
    raise Outage(ErrorKind.REFUSED, f"the body reads `{found[0]}`, which the input of `{ask.case.id}` lacks")
