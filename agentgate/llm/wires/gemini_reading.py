"""Reads the tool calls and results of an agent's own calls to Google's generateContent API."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from agentgate.canonical import Json
from agentgate.llm.wires import tool_calls
from agentgate.llm.wires.output_tools import find_output_tools
from agentgate.llm.wires.readings import JoinedStream, ModelToolCall, OfferedTool, RequestReading, ToolResult
from agentgate.llm.wires.tool_calls import describe_unknown, read_call, read_result

TOOL_PARTS = frozenset(
    {
        "function_call",
        "function_response",
        "executable_code",
        "code_execution_result",
        "tool_call",
        "tool_response",
    }
)
HARMLESS_PARTS = frozenset(
    {
        "text",
        "thought",
        "thought_signature",
        "inline_data",
        "file_data",
        "media_resolution",
        "media_processing",
        "part_metadata",
        "audio_transcription",
        "video_metadata",
        "speech_metadata",
        "document_metadata",
        "spreadsheet_metadata",
        "audio_metadata",
        "image_metadata",
    }
)
_WEB_SEARCH_TOOLS = (
    "google_search",
    "google_search_retrieval",
    "enterprise_web_search",
    "parallel_ai_search",
    "exa_ai_search",
)
# Each kind of grounding chunk, with the fields that hold its queries and the tools that can have found it.
_GROUNDING = (
    (("web", "image"), ("webSearchQueries", "imageSearchQueries"), _WEB_SEARCH_TOOLS),
    (("maps",), (), ("google_maps",)),
    (("retrievedContext",), ("retrievalQueries",), ("file_search", "retrieval")),
)
TRACED_TOOLS = frozenset(
    {"code_execution", "url_context", "google_maps", "file_search", "retrieval", *_WEB_SEARCH_TOOLS}
)
"""The hosted tools whose use shows in a response."""
CLIENT_TOOLS = frozenset({"function_declarations", "computer_use"})

_CHUNK_FIELDS = frozenset({"candidates", "usageMetadata", "promptFeedback", "modelVersion", "error"})
_PATH_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\['([^']*)'\]")
_CAPITAL = re.compile(r"[A-Z]")


def read_request(body: Json) -> RequestReading:
    """Read a request, whose keys Google takes in both camel case and snake case."""
    body = _to_snake_keys(body)
    tools = [_to_snake_keys(tool) for tool in _as_list(body.get("tools"))]
    functions = [function for tool in tools for function in _as_list(tool.get("function_declarations"))]
    offered = [OfferedTool(it.get("name", ""), it.get("description") or "") for it in functions]
    hosted = _list_tool_names(body) - CLIENT_TOOLS
    untraced = sorted(hosted - TRACED_TOOLS)
    contents = _as_list(body.get("contents"))
    parts = [part for content in contents for part in _as_list(content.get("parts"))]
    history, results = tool_calls.pair_results(_read_parts(parts, set(), []))
    calling = _to_snake_keys(body.get("tool_config") or {}).get("function_calling_config") or {}
    user_parts = [content.get("parts") for content in contents if content.get("role", "user") == "user"]
    return RequestReading(
        offered_tools=bool(tools or body.get("cached_content")),
        results=results,
        history=tuple(call for call in history if not call.hosted),
        messages=contents,
        user_texts=tuple(filter(None, map(tool_calls.extract_text, user_parts))),
        output_tools=find_output_tools(offered, forced=calling.get("mode") == "ANY"),
        uses_stored_state=bool(hosted or body.get("cached_content")),
        unread=describe_unknown("a hosted tool", untraced[0]) if untraced else "",
    )


def read_candidates(request: Json, candidates: Sequence[Json]) -> tuple[tuple[ModelToolCall, ...], str]:
    """Return the calls in all of a response's candidates, and the first thing that was not understood."""
    offered = _list_tool_names(request)
    calls: list[ModelToolCall] = []
    unread: list[str] = []
    for number, candidate in enumerate(candidates):
        parts = _join_partial_calls(get_parts(candidate))
        shown, _ = tool_calls.attach_hosted_results(_read_parts(parts, offered, unread))
        hosted_names = {call.name for call in shown if call.hosted}
        implied = [call for call in _read_grounding(candidate, offered) if call.name not in hosted_names]
        calls += [replace(call, choice=number) for call in (*implied, *shown)]
    return tuple(calls), next(iter(unread), "")


def join_stream(events: Sequence[Json]) -> JoinedStream:
    """Join the chunks of every candidate."""
    body: dict[str, Json] = {}
    candidates: dict[int, dict[str, Json]] = {}
    unread = ""
    for event in events:
        if not _CHUNK_FIELDS & event.keys():
            unread = describe_unknown("a stream event", next(iter(event), ""))
        body |= event
        for chunk in event.get("candidates") or ():
            candidate = candidates.setdefault(chunk.get("index") or 0, {"content": {"parts": []}})
            candidate["content"]["parts"] += get_parts(chunk)
            candidate["finishReason"] = chunk.get("finishReason") or candidate.get("finishReason")
            for key in ("groundingMetadata", "urlContextMetadata"):
                _extend_lists(candidate.setdefault(key, {}), chunk.get(key) or {})
    finished = bool(candidates) and all(candidate["finishReason"] for candidate in candidates.values())
    joined = body | {"candidates": [candidates[number] for number in sorted(candidates)]}
    return JoinedStream(joined, finished or is_prompt_blocked(body), unread)


def get_parts(candidate: Json) -> Json:
    """Return a candidate's parts. Thinking can use up the whole limit and leave none."""
    return (candidate.get("content") or {}).get("parts") or ()


def is_prompt_blocked(body: Json) -> bool:
    """Whether Google refused the prompt, in which case there are no candidates."""
    return bool((body.get("promptFeedback") or {}).get("blockReason"))


def _read_parts(
    parts: Sequence[Json], offered: set[str], unread: list[str]
) -> Iterator[ModelToolCall | ToolResult]:
    return tool_calls.read_each(parts, lambda part: _read_part(part, offered, unread), unread)


def _read_part(part: Json, offered: set[str], unread: list[str]) -> Iterator[ModelToolCall | ToolResult]:
    for kind, value in _to_snake_keys(part).items():
        if kind in HARMLESS_PARTS or value is None:
            continue
        if kind not in TOOL_PARTS:
            unread.append(describe_unknown("a part", kind))
        else:
            yield _read_tool_part(kind, _to_snake_keys(value), offered)


def _read_tool_part(kind: str, value: Json, offered: set[str]) -> ModelToolCall | ToolResult:
    call_id = value.get("id")
    match kind:
        case "function_call":
            return read_call(call_id, value["name"], value.get("args"))
        case "function_response":
            response = value.get("response")
            failed = isinstance(response, dict) and bool(response.get("error"))
            return read_result(call_id, value.get("name"), response, failed=failed)
        case "executable_code":
            arguments = {"code": value.get("code"), "language": value.get("language")}
            return read_call(call_id, "code_execution", arguments, hosted=True)
        case "code_execution_result":
            failed = value.get("outcome") != "OUTCOME_OK"
            return read_result(call_id, "code_execution", value.get("output"), failed=failed)
    name = value.get("tool_name") or str(value.get("tool_type") or "hosted_tool").lower()
    if name.startswith("google_search_"):
        name = _choose_offered(_WEB_SEARCH_TOOLS, offered)
    if kind == "tool_call":
        return read_call(call_id, name, value.get("args"), hosted=True)
    return read_result(call_id, name, value.get("response"))


def _read_grounding(candidate: Json, offered: set[str]) -> Iterator[ModelToolCall]:
    """Yield the hosted calls that show only in a candidate's metadata."""
    metadata = candidate.get("groundingMetadata") or {}
    all_chunks = metadata.get("groundingChunks") or ()
    found = False
    for chunk_kinds, query_fields, tools in _GROUNDING:
        chunks = [chunk for chunk in all_chunks if any(kind in chunk for kind in chunk_kinds)]
        queries = [query for key in query_fields for query in metadata.get(key) or ()]
        if chunks or queries:
            found = True
            yield _build_hosted_call(_choose_offered(tools, offered), {"queries": queries}, chunks)
    if not found and (all_chunks or metadata.get("searchEntryPoint") or metadata.get("groundingSupports")):
        any_tool = (*_WEB_SEARCH_TOOLS, "google_maps", "file_search", "retrieval")
        yield _build_hosted_call(_choose_offered(any_tool, offered), {"queries": []}, list(all_chunks))
    if pages := (candidate.get("urlContextMetadata") or {}).get("urlMetadata"):
        failed = all(page.get("urlRetrievalStatus") != "URL_RETRIEVAL_STATUS_SUCCESS" for page in pages)
        urls = [page.get("retrievedUrl") for page in pages]
        yield _build_hosted_call("url_context", {"urls": urls}, pages, failed=failed)


def _build_hosted_call(name: str, arguments: Json, value: Json, *, failed: bool = False) -> ModelToolCall:
    return ModelToolCall("", name, arguments, hosted=True, result=read_result("", name, value, failed=failed))


def _choose_offered(tools: Sequence[str], offered: set[str]) -> str:
    return next((tool for tool in tools if tool in offered), tools[0])


def _join_partial_calls(parts: Sequence[Json]) -> list[Json]:
    """Join the calls whose arguments Vertex AI streams one value at a time."""
    joined = []
    open_call = None
    for part in parts:
        piece = part.get("functionCall")
        if piece is None:
            joined.append(part)
            continue
        if piece.get("name") or open_call is None:
            open_call = dict(piece)
            joined.append(part | {"functionCall": open_call})
        for argument in piece.get("partialArgs") or ():
            steps = [
                int(n) if n else key or quoted for key, n, quoted in _PATH_STEP.findall(argument["jsonPath"])
            ]
            open_call["args"] = _set_argument(open_call.get("args"), steps, argument)
        if not piece.get("willContinue"):
            open_call = None
    return joined


def _set_argument(current: Json, steps: Sequence[Json], argument: Json) -> Json:
    """Return a copy of `current` with a streamed value set at a path. Text comes in pieces that add up."""
    if not steps:
        if "stringValue" in argument:
            return (current or "") + argument["stringValue"]
        return argument.get("numberValue", argument.get("boolValue"))
    step, rest = steps[0], steps[1:]
    if isinstance(step, str):
        fields = current or {}
        return fields | {step: _set_argument(fields.get(step), rest, argument)}
    values = list(current or ())
    if step == len(values):
        values.append(None)
    values[step] = _set_argument(values[step], rest, argument)
    return values


def _extend_lists(joined: dict[str, Json], piece: Json) -> None:
    for key, value in piece.items():
        if isinstance(value, list):
            earlier = joined.get(key, [])
            joined[key] = earlier + [entry for entry in value if entry not in earlier]
        else:
            joined[key] = value


def _list_tool_names(request: Json) -> set[str]:
    tools = _as_list(request.get("tools"))
    return {_to_snake_case(name) for tool in tools for name, settings in tool.items() if settings is not None}


def _as_list(value: Json) -> Json:
    # Google takes a single object wherever it takes a list of them.
    return [value] if isinstance(value, dict) else value or []


def _to_snake_keys(fields: Json) -> dict[str, Json]:
    return {_to_snake_case(key): value for key, value in fields.items()}


@lru_cache(256)
def _to_snake_case(key: str) -> str:
    return _CAPITAL.sub(lambda capital: f"_{capital[0].lower()}", key)
