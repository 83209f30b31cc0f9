"""Reads the tool calls and results of an agent's own calls in the Chat Completions format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from agentgate.canonical import Json, to_json
from agentgate.llm.wires import tool_calls
from agentgate.llm.wires.output_tools import find_output_tools
from agentgate.llm.wires.readings import JoinedStream, ModelToolCall, OfferedTool, RequestReading, ToolResult
from agentgate.llm.wires.tool_calls import describe_unknown, read_call, read_result

CALL_TYPES = ("function", "custom")
CALL_FIELDS = ("tool_calls", "function_call", "executed_tools")
"""The fields of a message that hold calls. Servers add many other fields, mostly for reasoning."""

_CONTENT_TYPES = ("text", "refusal", "thinking", "reasoning", "reference", "image_url")
# Groq's hosted tools, each with how the types of its entries in `executed_tools` begin.
_GROQ_TOOLS = {"code_interpreter": ("python", "code"), "browser_search": ("browser", "search", "visit")}
_CHUNK_FIELDS = frozenset({"choices", "usage", "x_groq", "error"})


def read_request(body: Json) -> RequestReading:
    """Read a Chat Completions request. Ollama's own API has the same messages, without ids."""
    tools = body.get("tools") or ()
    functions = [tool["function"] for tool in tools if "function" in tool] + (body.get("functions") or [])
    offered = [OfferedTool(it.get("name", ""), it.get("description") or "") for it in functions]
    hosted_types = [tool["type"] for tool in tools if tool.get("type", "function") not in CALL_TYPES]
    # Groq's compound models bring their own tools.
    has_hosted = bool(hosted_types) or "web_search_options" in body or "compound" in str(body.get("model"))
    untraced = [name for name in hosted_types if name not in _GROQ_TOOLS]
    messages = body.get("messages") or ()
    history, results = tool_calls.pair_results(_read_history(messages))
    forced = body.get("tool_choice") in ("required", "any")
    return RequestReading(
        offered_tools=bool(tools or functions or has_hosted),
        results=results,
        history=history,
        messages=messages,
        user_texts=tool_calls.list_user_texts(messages),
        output_tools=find_output_tools(offered, forced=forced),
        uses_stored_state=has_hosted,
        unread=describe_unknown("a hosted tool", untraced[0]) if untraced else "",
    )


def read_choices(request: Json, choices: Sequence[Json]) -> tuple[tuple[ModelToolCall, ...], str]:
    """Return the calls in all of a response's choices, and the first thing that was not understood."""
    calls: list[ModelToolCall] = []
    unread: list[str] = []
    for number, choice in enumerate(choices):
        message = choice["message"]
        cut_off = choice.get("finish_reason") == "length"
        asked = list(_read_asked_calls(message, unread, cut_off=cut_off))
        found = [*_read_hosted_calls(request, message), *asked]
        if choice.get("finish_reason") in ("tool_calls", "function_call") and not found:
            unread.append("an answer that ends in tool calls and shows none")
        unread += _list_unknown_parts(message)
        calls += [replace(call, choice=number) for call in found]
    return tuple(calls), next(iter(unread), "")


def join_stream(events: Sequence[Json]) -> JoinedStream:
    """Join the chunks of every choice."""
    body: dict[str, Json] = {}
    choices: dict[int, _StreamedChoice] = {}
    unread = ""
    for event in events:
        if not _CHUNK_FIELDS & event.keys() and event.get("type") != "ping":
            unread = describe_unknown("a stream event", event.get("type") or event.get("object"))
        body |= {key: event[key] for key in ("id", "model") if event.get(key)}
        groq = event.get("x_groq") or {}
        if usage := event.get("usage") or groq.get("usage"):
            body["usage"] = usage
        if groq.get("error"):
            body["x_groq"] = groq
        for choice in event.get("choices") or ():
            choices.setdefault(choice.get("index") or 0, _StreamedChoice()).add(choice)
    closed = bool(choices) and all(choice.finish for choice in choices.values())
    return JoinedStream(body | {"choices": [choices[n].to_json() for n in sorted(choices)]}, closed, unread)


@dataclass
class _StreamedCall:
    index: Json
    id: str
    type: str
    name: str = ""
    arguments: str = ""

    def is_continued_by(self, call_id: str, name: str, arguments: str) -> bool:
        """Whether a piece at this call's index belongs to it. Some servers give every call the same index."""
        if not name or not self.name:
            return True
        if call_id and self.id and call_id != self.id:
            return False
        if name != self.name:
            # A name may itself come in pieces, but only the first of them has the id.
            return (bool(self.id) or self.index == "function_call") and not call_id and not self.arguments
        is_whole = bool(self.arguments) and not read_call("", name, self.arguments).invalid_args
        return not (is_whole and arguments.strip())

    def to_json(self) -> Json:
        key = "input" if self.type == "custom" else "arguments"
        return {"id": self.id, "type": self.type, self.type: {"name": self.name, key: self.arguments}}


@dataclass
class _StreamedChoice:
    message: dict[str, Json] = field(default_factory=dict)
    calls: list[_StreamedCall] = field(default_factory=list)
    executed_tools: dict[Json, Json] = field(default_factory=dict)
    finish: Json = None
    error: Json = None

    def add(self, choice: Json) -> None:
        self.finish = choice.get("finish_reason") or self.finish
        self.error = choice.get("error") or self.error
        for key, value in (choice.get("delta") or choice.get("message") or {}).items():
            if not value:
                continue
            if key == "tool_calls":
                for piece in value:
                    self._add_call_piece(piece)
            elif key == "function_call":
                self._add_call_piece({"function": value, "index": key})
            elif key == "executed_tools":
                # Groq sends each twice, the second time with its output.
                for tool in value:
                    earlier = self.executed_tools.get(tool["index"], {})
                    self.executed_tools[tool["index"]] = earlier | {k: v for k, v in tool.items() if v}
            elif isinstance(value, list) and isinstance(self.message.get(key), list):
                self.message[key] = self.message[key] + value
            elif key in ("content", "refusal") and isinstance(value, str):
                self._add_text(key, value)
            else:
                self.message[key] = value

    def _add_text(self, key: str, text: str) -> None:
        # Mistral streams its reasoning as a list of parts, and then its answer as plain text.
        if isinstance(self.message.get(key), list):
            self.message[key] = [*self.message[key], {"type": "text", "text": text}]
        else:
            self.message[key] = self.message.get(key, "") + text

    def _add_call_piece(self, piece: Json) -> None:
        call_type = piece.get("type") or ("custom" if piece.get("custom") else "function")
        content = piece.get(call_type) or {}
        call_id, name = piece.get("id") or "", content.get("name") or ""
        arguments = content.get("arguments") or content.get("input") or ""
        if not isinstance(arguments, str):
            arguments = to_json(arguments)
        index = piece.get("index")
        candidates = [call for call in self.calls if index is None or call.index == index]
        if call_id:
            candidates = [call for call in candidates if call.id == call_id] or candidates
        if (
            candidates
            and call_type in CALL_TYPES
            and candidates[-1].is_continued_by(call_id, name, arguments)
        ):
            call = candidates[-1]
        else:
            call = _StreamedCall(index, call_id, call_type)
            self.calls.append(call)
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        call.arguments += arguments

    def to_json(self) -> Json:
        calls = {
            "tool_calls": [call.to_json() for call in self.calls],
            "executed_tools": list(self.executed_tools.values()),
        }
        # A stream that broke off may have cut a call short, just as the limit on output does.
        return {
            "message": self.message | calls,
            "finish_reason": self.finish or "length",
            "error": self.error,
        }


def _read_history(messages: Sequence[Json]) -> Iterator[ModelToolCall | ToolResult]:
    for message in messages:
        if message.get("role") in ("tool", "function"):
            name = message.get("tool_name") or message.get("name")
            failed = message.get("status") == "error" or message.get("is_error") is True
            yield read_result(message.get("tool_call_id"), name, message.get("content"), failed=failed)
        else:
            yield from _read_asked_calls(message, [], cut_off=False)


def _read_asked_calls(message: Json, unread: list[str], *, cut_off: bool) -> Iterator[ModelToolCall]:
    entries = list(message.get("tool_calls") or ())
    if message.get("function_call") and not entries:
        entries.append({"function": message["function_call"]})
    elif message.get("function_call"):
        # Some gateways repeat the first call in the old field.
        names = [(entry.get("function") or {}).get("name") for entry in entries]
        if message["function_call"].get("name") not in names:
            entries.append({"function": message["function_call"]})
    for entry in entries:
        call_type = entry.get("type") or "function"
        content = entry.get(call_type) or {}
        if call_type not in CALL_TYPES:
            unread.append(describe_unknown("a tool call", call_type))
        elif not content.get("name"):
            unread.append("a tool call without a name")
        elif call_type == "custom":
            yield read_call(entry.get("id"), content["name"], {"input": content.get("input")})
        else:
            yield read_call(entry.get("id"), content["name"], content.get("arguments"), cut_off=cut_off)


def _read_hosted_calls(request: Json, message: Json) -> Iterator[ModelToolCall]:
    offered = [tool.get("type") for tool in request.get("tools") or ()]
    executed_tools = message.get("executed_tools") or ()
    for tool in executed_tools:
        names = (name for name in offered if tool["type"].startswith(_GROQ_TOOLS.get(name, ())))
        name = next(names, None) or tool.get("name") or tool["type"]
        call = read_call("", name, tool.get("arguments"), hosted=True)
        if call.invalid_args:
            call = read_call("", name, {"input": call.args}, hosted=True)
        outputs = (tool.get(key) for key in ("output", "search_results", "code_results", "browser_results"))
        yield replace(call, result=read_result("", name, next(filter(None, outputs), None)))
    citations = [it for it in message.get("annotations") or () if it.get("type") == "url_citation"]
    # OpenAI's search models search before every answer, and show it only by their citations.
    if not executed_tools and (citations or "web_search_options" in request):
        yield ModelToolCall("", "web_search", {}, hosted=True, result=ToolResult("", "web_search", citations))


def _list_unknown_parts(message: Json) -> list[str]:
    unknown = [
        describe_unknown("a message field", key)
        for key, value in message.items()
        if key not in CALL_FIELDS
        and ("tool" in key or "call" in key)
        and value
        and isinstance(value, list | dict)
    ]
    if isinstance(message.get("content"), list):
        types = [part.get("type") for part in message["content"]]
        unknown += [describe_unknown("a content part", name) for name in types if name not in _CONTENT_TYPES]
    return unknown
