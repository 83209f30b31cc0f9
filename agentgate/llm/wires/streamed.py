"""A stream's events joined into the body that the same call has unstreamed, for the wires to read.

Each function gives None for a stream without its closing event, and indexes as freely as a wire.
"""

from collections.abc import Sequence

from agentgate.canonical import Json


def chat(events: Sequence[Json]) -> Json:
    body: dict[str, Json] = {}
    message: dict[str, Json] = {}
    calls: dict[Json, dict[str, str]] = {}
    finish = None
    for event in events:
        usage = event.get("usage") or (event.get("x_groq") or {}).get("usage")
        body |= {key: value for key, value in (("model", event.get("model")), ("usage", usage)) if value}
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            finish, delta = choice.get("finish_reason") or finish, choice.get("delta") or {}
            for key in ("content", "refusal"):
                if isinstance(delta.get(key), str):
                    message[key] = message.get(key, "") + delta[key]
            if delta.get("function_call"):
                message["function_call"] = delta["function_call"]
            for fragment in delta.get("tool_calls") or ():
                _add_fragment(calls, fragment)
    message["tool_calls"] = [{"function": function} for function in calls.values()]
    return body | {"choices": [{"message": message, "finish_reason": finish}]} if finish else None


def _add_fragment(calls: dict[Json, dict[str, str]], fragment: Json) -> None:
    function = fragment.get("function") or {}
    # Without an index, a name begins the next call.
    place = fragment.get("index", len(calls) - (not function.get("name")))
    call = calls.setdefault(place, {"name": "", "arguments": ""})
    call["name"] = call["name"] or function.get("name") or ""
    call["arguments"] += function.get("arguments") or ""


def responses(events: Sequence[Json]) -> Json:
    closing = ("response.completed", "response.incomplete", "response.failed")
    return next((event["response"] for event in events if event.get("type") in closing), None)


def anthropic(events: Sequence[Json]) -> Json:
    body: dict[str, Json] = {}
    blocks: dict[int, dict[str, Json]] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                body = dict(event["message"])
            case "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta":
                block, delta = blocks[event["index"]], event["delta"]
                if delta["type"] == "text_delta":
                    block["text"] += delta["text"]
                elif delta["type"] == "input_json_delta":
                    so_far = block["input"] if isinstance(block["input"], str) else ""
                    block["input"] = so_far + delta["partial_json"]
            case "message_delta":
                # The counts are cumulative, and null where they have not changed.
                counts = {key: n for key, n in (event.get("usage") or {}).items() if n is not None}
                body |= event["delta"] | {"usage": (body.get("usage") or {}) | counts}
            case "message_stop":
                return body | {"content": list(blocks.values())}
    return None


def gemini(events: Sequence[Json]) -> Json:
    body: dict[str, Json] = {}
    parts: list[Json] = []
    finish = None
    for event in events:
        body |= event
        for candidate in event.get("candidates") or ():
            if not candidate.get("index"):
                parts += (candidate.get("content") or {}).get("parts") or ()
                finish = candidate.get("finishReason") or finish
    if finish:
        return body | {"candidates": [{"content": {"parts": parts}, "finishReason": finish}]}
    return body if (body.get("promptFeedback") or {}).get("blockReason") else None


def ollama(events: Sequence[Json]) -> Json:
    if not events or not events[-1].get("done"):
        return None
    messages = [event.get("message") or {} for event in events]
    text = "".join(message.get("content") or "" for message in messages)
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    return events[-1] | {"message": {"content": text, "tool_calls": calls}}
