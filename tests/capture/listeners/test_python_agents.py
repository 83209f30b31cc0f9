"""Python agents under the real CLI: both generations of the tool wrapper, servers, and WebSockets."""

import asyncio
import shutil

import pytest

from tests.capture.support import install, record, steps, trials
from tests.oracles import ROOT, need_clients
from tests.ports import free_port

RELEASED_WRAPPER = ROOT / "tests" / "released" / "fixtures" / "replay" / "agentgate_tools.py"

SERVER = """
    import contextvars
    from concurrent.futures import ThreadPoolExecutor
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from agentgate_tools import use_trial
    from plain import *

    pool, worker = ThreadPoolExecutor(8), ThreadPoolExecutor(1)

    @wrap_tool
    def pay(to):
        ran(to)
        return pool.submit(chat, f"inner {to}").result()

    def audit(label, name):
        with use_trial(label):
            return chat(f"audit {name}")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            name = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
            pool.submit(chat, f"plan {name}", tools=TOOLS).result()
            paid = pay(name)
            # An empty context keeps the label from the worker, which has to be told.
            label = self.headers["x-agentgate-trial"]
            contextvars.Context().run(worker.submit, audit, label, name).result()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"output": paid}).encode())

    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


@pytest.mark.parametrize("wrapper", ["current", "released"])
def test_a_server_runs_trials_side_by_side_and_keeps_a_tools_calls_inside_it(project, fake, wrapper):
    together = asyncio.Barrier(3)

    async def echo(call):
        if call.text.startswith("plan") and call.text != "plan first":
            await together.wait()
        return call.text

    fake.answer = echo
    install(project)
    if wrapper == "released":
        shutil.copy(RELEASED_WRAPPER, project.folder)
    project.write("server.py", SERVER)
    names = ["first", "a", "b", "c"]
    rules = {name: {"calls": [{"name": "pay", "args": {"to": name}}], "order": "exact"} for name in names}
    cases = [
        {"id": it, "input": it, "expected": f"inner {it}", "checks": [{"tools": rules[it]}]} for it in names
    ]
    url = f"http://127.0.0.1:{free_port()}"
    project.config(cases, agent={"type": "http", "url": url, "start": f"{need_clients()} server.py"})

    record(project, fake)
    for name in names:
        shape = [(step["kind"], len(step.get("inner", ()))) for step in steps(project, name)]
        assert shape == [("model", 0), ("tool", 1), ("model", 0)]
    live = project.run("--runs", 1, **fake.env)
    assert live.code == 0, live.text
    sent, ran = len(fake.calls), (project / "ran.log").read_text()
    replay = project.run("--replay")
    assert replay.code == 0, replay.text
    assert (len(fake.calls), (project / "ran.log").read_text()) == (sent, ran)


SOCKET_AGENT = """
    import asyncio, openai

    ASK = {"model": "gpt-4o-mini"}

    def with_sync(text):
        with openai.OpenAI().responses.connect() as socket:
            socket.response.create(input=text, **ASK)
            return next(it for it in socket if it.type == "response.completed").response.output_text

    async def with_async(text):
        async with openai.AsyncOpenAI().responses.connect() as socket:
            await socket.response.create(input=text, **ASK)
            async for event in socket:
                if event.type == "response.completed":
                    return event.response.output_text

    def answer(text):
        return with_sync(text) if text == "sync" else asyncio.run(with_async(text))
"""


def test_openai_over_a_websocket_is_recorded_and_replayed(project, fake):
    fake.answer = lambda call: f"heard {call.text}"
    project.write("agent.py", SOCKET_AGENT)
    project.config(
        [{"id": it, "input": it, "expected": f"heard {it}"} for it in ("sync", "async")], concurrency=1
    )

    record(project, fake, no_proxy="127.0.0.1")
    replay = project.run("--replay")

    assert replay.code == 0, replay.text
    assert [call.websocket for call in fake.calls] == [True, True]
    assert {trial["reply"]["output"] for [trial] in trials(project).values()} == {"heard sync", "heard async"}
