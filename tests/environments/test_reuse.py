"""Tapes of an agent whose prompts and tool calls hold its workspace's path."""

import itertools
import json
import random

import pytest

from agentgate.capture.recording import RecordedEvent, RecordedResponse
from agentgate.capture.tape_values import substitute_in_response
from tests.environments.support import list_leftovers
from tests.fakes.providers.server import FakeProviders
from tests.fakes.providers.types import Say

AGENT = """\
import json, os, urllib.request

def ask(messages):
    tools = [{"type": "function", "function": {"name": "write"}}]
    body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": tools, "stream": STREAM}).encode()
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    reply = urllib.request.urlopen(urllib.request.Request(url, body, headers))
    if STREAM:
        events = [json.loads(line[6:]) for line in reply if line.startswith(b"data: {")]
        pieces = [choice["delta"] for event in events for choice in event["choices"]]
    else:
        pieces = [json.load(reply)["choices"][0]["message"]]
    calls = [call["function"].get("arguments", "") for it in pieces for call in it.get("tool_calls") or ()]
    return "".join(calls), "".join(piece.get("content") or "" for piece in pieces)

def answer(text, trial):
    system = {"role": "system", "content": f"You are {trial.id} in {trial.workspace}"}
    messages = [system, {"role": "user", "content": text}]
    arguments, _ = ask(messages)
    path = json.loads(arguments)["path"]
    open(path, "w").write("right")
    call = {"id": "1", "type": "function", "function": {"name": "write", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": "1", "content": "wrote " + path}
    return ask([*messages, {"role": "assistant", "tool_calls": [call]}, result])[1]
"""


@pytest.mark.parametrize("stream", [False, True])
def test_a_workspace_in_prompts_and_replies_does_not_defeat_reuse(project, stream):
    numbers = itertools.count()

    def answer(call):
        if len(call.messages) == 1:
            return Say(tool_calls=[("write", {"path": call.system.split()[-1] + "/out"})])
        return f"Done {next(numbers)}"

    source = AGENT.replace("STREAM", str(stream))
    project.write("agent.py", source.encode())
    cases = [{"input": "go", "checks": [{"equals": "right", "file": "out"}]}]
    project.config(cases, environment={}, reuse={"hosts": ["127.0.0.1"]}, concurrency=2)
    with FakeProviders(answer) as fake:
        project.env |= {name: fake.env[name] for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL")}
        project.commit()
        project.baseline()
        del fake.calls[:]
        assert (project.run().code, fake.calls) == (0, [])
        project.write("agent.py", source.replace('"right"', '"wrong"').encode())
        assert (project.run("--base", "main").code, fake.calls) == (1, [])
    assert not list_leftovers(project)


def test_a_path_is_replaced_however_a_stream_breaks_and_interleaves_it():
    generator = random.Random(1)
    for _ in range(300):
        texts = ["".join(generator.choices(["/tmp/a", "/tmp/", "x", "a"], k=6)) for _ in range(2)]
        rests, events = list(texts), []
        while any(rests):
            index, length = generator.randrange(2), generator.randrange(9)
            events.append(RecordedEvent(data={"calls": [{"index": index, "text": rests[index][:length]}]}))
            rests[index] = rests[index][length:]
        response = RecordedResponse(events=tuple(events))
        original = json.dumps([event.data for event in events])
        calls = [it.data["calls"][0] for it in substitute_in_response(response, {"/tmp/a": "<>"}).events]
        joined = ["".join(call["text"] for call in calls if call["index"] == index) for index in range(2)]
        assert joined == [text.replace("/tmp/a", "<>") for text in texts]
        assert json.dumps([event.data for event in events]) == original
