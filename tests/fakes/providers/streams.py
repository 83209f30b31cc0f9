"""Turns a fake provider's complete reply into a stream of a few characters at a time."""

import asyncio
import json

from aiohttp import web

from tests.fakes.providers.types import Stream


def to_stream(call, body):
    """Return the reply as a `Stream`, or None if the call did not ask for one."""
    if ":streamGenerateContent" in call.path:
        return Stream([sse(event, end="\r\n\r\n") for event in _gemini(body)])
    if not call.body.get("stream"):
        return None
    if "choices" in body:
        return Stream([*map(sse, _chat(call, body)), "data: [DONE]\n\n"])
    events = _responses(body) if "output" in body else _anthropic(body)
    return Stream([f"event: {event['type']}\n{sse(event)}" for event in events])


def list_events(call, body):
    """Return the events in which a Chat Completions or Anthropic reply is streamed, without framing."""
    if "choices" in body:
        return list(_chat(call, body))
    return [event for event in _anthropic(body) if event["type"] != "ping"]


def sse(data, end="\n\n"):
    return f"data: {json.dumps(data, ensure_ascii=False)}{end}"


def chunk(delta, finish=None, model="gpt-4o-mini"):
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": model}
    return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


async def send(request, stream):
    response = web.StreamResponse(headers={"content-type": stream.content_type})
    await response.prepare(request)
    for piece in stream.pieces:
        if isinstance(piece, str):
            await response.write(piece.encode())
        elif isinstance(piece, bytes):
            await response.write(piece)
        else:
            await (piece() if callable(piece) else asyncio.sleep(piece))
    if stream.end == "abort":
        request.transport.close()
    elif stream.end == "never":
        await asyncio.Event().wait()
    return response


async def send_messages(request, socket, stream):
    """Send the data of each of a stream's events as one WebSocket message."""
    for piece in stream.pieces:
        if isinstance(piece, str):
            await socket.send_str(piece.partition("data: ")[2].strip())
        else:
            await (piece() if callable(piece) else asyncio.sleep(piece))
    if stream.end == "abort":
        request.transport.close()


def split_text(text):
    return [text[at : at + 7] for at in range(0, len(text or ""), 7)]


def _chat(call, body):
    [choice] = body["choices"]
    deltas = [{"role": "assistant"}, *({"content": bit} for bit in split_text(choice["message"]["content"]))]
    for index, whole in enumerate(choice["message"].get("tool_calls", ())):
        function = whole["function"]
        deltas.append({"tool_calls": [whole | {"index": index, "function": function | {"arguments": ""}}]})
        for bit in split_text(function["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": bit}}]})
    yield from (chunk(delta, model=call.model) for delta in deltas)
    last = chunk({}, choice["finish_reason"], call.model)
    yield last | ({"x_groq": body["x_groq"] | {"usage": body.get("usage")}} if "x_groq" in body else {})
    if call.body.get("stream_options", {}).get("include_usage"):
        yield last | {"choices": [], "usage": body.get("usage")}


def _responses(body):
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": []}}
    for index, item in enumerate(body["output"]):
        at = {"output_index": index}
        empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        yield {"type": "response.output_item.added", "item": item | empty, **at}
        for part in item.get("content", ()):
            where = at | {"item_id": item["id"], "content_index": 0}
            yield {"type": "response.content_part.added", "part": part | {"text": ""}, **where}
            for bit in split_text(part.get("text")):
                yield {"type": "response.output_text.delta", "delta": bit, "logprobs": [], **where}
        yield {"type": "response.output_item.done", "item": item, **at}
    yield {"type": f"response.{body['status']}", "response": body}


def _anthropic(body):
    usage = body.get("usage", {})
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": body | opening}
    yield {"type": "ping"}
    for index, block in enumerate(body["content"]):
        empty = {key: type(block[key])() for key in ("text", "input") if key in block}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        deltas = [{"type": "text_delta", "text": bit} for bit in split_text(block.get("text"))]
        if "input" in block:
            deltas = [
                {"type": "input_json_delta", "partial_json": b}
                for b in split_text(json.dumps(block["input"]))
            ]
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": usage.get("output_tokens")}}
    yield {"type": "message_stop"}


def _gemini(body):
    [candidate] = body["candidates"]
    contents = [
        {"role": "model", "parts": [piece]}
        for part in candidate["content"].get("parts", ())
        for piece in (
            [part | {"text": bit} for bit in split_text(part["text"])] if "text" in part else [part]
        )
    ] or [{"role": "model"}]
    for content in contents[:-1]:
        yield {"candidates": [{"content": content}], "modelVersion": body["modelVersion"]}
    yield body | {"candidates": [candidate | {"content": contents[-1]}]}
