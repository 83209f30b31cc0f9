"""A chat completions server on sse-starlette and the openai package's types. It runs its own tools."""

import json

from openai.types.chat import ChatCompletionChunk
from shop import act, serve
from sse_starlette import EventSourceResponse
from starlette.routing import Route


def chunk(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    fields = {"id": "x", "object": "chat.completion.chunk", "created": 1, "model": "shop", "choices": choices}
    return ChatCompletionChunk.model_validate(fields | more).model_dump_json()


async def stream(body):
    *earlier, last = body["messages"]
    yield chunk({"role": "assistant"})
    for kind, *step in act(last["content"], json.dumps(earlier)):
        if kind == "text":
            yield chunk({"content": step[0]})
        elif kind == "call":
            arguments = json.dumps(step[2])
            first = {"index": 0, "id": step[0], "function": {"name": step[1], "arguments": arguments[:4]}}
            yield chunk({"tool_calls": [first]})
            yield chunk(
                {"tool_calls": [{"index": 0, "function": {"arguments": arguments[4:]}}]}, "tool_calls"
            )
        else:
            yield chunk({"role": "tool", "tool_call_id": step[0], "content": json.dumps(step[1])})
    if last["content"] == "cut":
        return
    yield chunk({}, "stop")
    if body["stream_options"]["include_usage"]:
        yield chunk(usage={"prompt_tokens": 30, "completion_tokens": 4, "total_tokens": 34})
    yield "[DONE]"


async def chat(request):
    return EventSourceResponse(stream(await request.json()))


serve([Route("/", chat, methods=["POST"])])
