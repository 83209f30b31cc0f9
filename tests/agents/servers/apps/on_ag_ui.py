"""An AG-UI server on ag-ui-protocol. It remembers nothing, so the client must send messages and state."""

import json

from ag_ui import core
from ag_ui.encoder import EventEncoder
from shop import act, serve
from starlette.responses import StreamingResponse
from starlette.routing import Route


def run(given):
    ids = {"thread_id": given.thread_id, "run_id": given.run_id}
    text = given.messages[-1].content
    recalled = [given.state, *(it.content for it in given.messages if it.role == "tool")]
    yield core.RunStartedEvent(**ids)
    yield core.StateDeltaEvent(delta=[{"op": "add", "path": "/asked", "value": text}])
    try:
        for number, (kind, *step) in enumerate(act(text, json.dumps(recalled))):
            if kind == "text":
                yield core.TextMessageChunkEvent(message_id=f"{given.run_id}-{number > 4}", delta=step[0])
            elif kind == "call":
                arguments = json.dumps(step[2])
                yield core.ToolCallStartEvent(tool_call_id=step[0], tool_call_name=step[1])
                yield core.ToolCallArgsEvent(tool_call_id=step[0], delta=arguments[:4])
                yield core.ToolCallArgsEvent(tool_call_id=step[0], delta=arguments[4:])
                yield core.ToolCallEndEvent(tool_call_id=step[0])
            else:
                content = json.dumps(step[1])
                yield core.ToolCallResultEvent(message_id=f"r{number}", tool_call_id=step[0], content=content)
    except RuntimeError as error:
        yield core.RunErrorEvent(message=str(error))
        return
    if text != "cut":
        yield core.RunFinishedEvent(**ids, usage=[core.TokenUsage(input_tokens=30, output_tokens=4)])


async def chat(request):
    given = core.RunAgentInput.model_validate(await request.json())
    encoder = EventEncoder(accept=request.headers["accept"])
    return StreamingResponse(map(encoder.encode, run(given)), media_type=encoder.get_content_type())


serve([Route("/", chat, methods=["POST"])])
