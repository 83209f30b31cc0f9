"""Observing a live run adds tool calls and costs, and does not change how the agent behaves."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest
from aiohttp import web

from tests.capture.support import SCRIPTS, install, plain_agent, trials
from tests.fakes.providers import Refuse, Say
from tests.oracles import need_tool
from tests.ports import free_port
from tests.project import echo_cases

NO_CALLS = [{"tools": {"calls": [], "order": "exact"}}]


def test_tool_calls_are_known_only_when_all_of_them_were_seen(project, fake):
    fake.answer = lambda call: Say("ok", [("pay", {"amount": 5})] if "asks" in call.text else ())
    body = """
        if text == "uncounted":
            chat("raw", tools=TOOLS)
        if "wrapped" in text:
            pay = paying()
        said = chat(text) if text == "no-tools-offered" else chat(text, tools=TOOLS)
        if text == "asks-wrapped-runs":
            pay(5)
        return said
    """
    story = fake.answer
    fake.answer = lambda call: Say("ok", usage=None) if call.text == "raw" else story(call)
    names = ["no-tools-offered", "none", "uncounted", "asks", "asks-wrapped-runs", "asks-wrapped"]
    plain_agent(
        project, body, [{"id": name, "input": name, "checks": NO_CALLS} for name in names], concurrency=1
    )
    project.run("--runs", 1, **fake.env)
    seen = {name: trial for name, [trial] in trials(project).items()}
    assert [seen[name]["outcome"] for name in names[:2]] == ["incomplete", "passed"]
    assert seen["none"]["usage"]["cost_usd"] > 0
    assert seen["none"]["usage"]["models"] == ["gpt-4o-mini"]
    assert "cost_usd" not in seen["uncounted"]["usage"]
    assert [call["seen"] for call in seen["asks"]["reply"]["tool_calls"]] == ["asked"]
    assert [call["seen"] for call in seen["asks-wrapped-runs"]["reply"]["tool_calls"]] == ["ran"]
    assert seen["asks-wrapped"]["reply"]["tool_calls"] == []
    assert seen["asks-wrapped"]["reply"]["not_run"][0]["name"] == "pay"


def test_a_provider_outage_is_distinguished_from_the_agents_crash(project, fake):
    once = {"crashes": [Refuse("unavailable")], "apologises": [Refuse("rate_limited", retry_after=0)]}
    fake.answer = lambda call: (
        Refuse("bad_request") if call.text == "own" else (once[call.text] or ["ok"]).pop()
    )
    body = """
        try:
            return chat(text)
        except OSError:
            return "Sorry" if text == "apologises" else sys.exit(1)
    """
    plain_agent(project, body, [{"id": name, "input": name, "expected": "ok"} for name in (*once, "own")])
    project.run("--runs", 1, **fake.env)
    assert {name: [trial["outcome"] for trial in found] for name, found in trials(project).items()} == {
        "crashes": ["outage", "passed"],
        "apologises": ["outage", "passed"],
        "own": ["crashed"],
    }


def test_a_server_that_labels_nothing_gets_one_trial_at_a_time_and_is_told_why(project, fake):
    fake.delay = 0.05
    fake.answer = lambda call: Say(call.text, [("pay", {"for": call.text})] * (call.text != "again"))
    cases = [
        {
            "id": name,
            "input": name,
            "checks": [{"tools": {"calls": [{"name": "pay", "args": {"for": name}}], "order": "exact"}}],
        }
        for name in "abcdef"
    ]
    install(project, "server.py")
    agent = {"type": "http", "url": f"http://127.0.0.1:{free_port()}", "start": "python -E server.py"}
    project.config(cases, agent=agent)
    for arguments in (["run"], ["record"], ["run", "--replay"]):
        result = project.cli(*arguments, **fake.env)
        assert result.code == 0, result.text
        assert "one at a time" in result.text


@pytest.mark.parametrize(
    ("observe", "exported", "redirected"),
    [
        ({"proxy": True}, {"OPENAI_BASE_URL": "https://gateway.invalid/v1"}, True),
        ({"proxy": True}, {"OPENAI_API_BASE": "https://gateway.invalid/v1"}, False),
        (
            {"proxy": True},
            {"OPENAI_BASE_URL": "https://gateway.invalid", "ALL_PROXY": "socks5://[::1]:1"},
            False,
        ),
        (True, {"OPENAI_BASE_URL": "https://gateway.invalid/v1"}, False),
        (False, {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}, False),
    ],
)
def test_a_base_url_is_redirected_only_where_that_cannot_mislead_the_agent(
    project, observe, exported, redirected
):
    agent = {"type": "command", "command": 'echo "is $OPENAI_BASE_URL"'}
    project.config(
        [{"id": "one", "input": "hi", "checks": [{"contains": "is"}]}], agent=agent, observe=observe
    )
    assert project.run("--runs", 1, OPENAI_API_KEY="sk-test", **exported).code == 0
    unchanged = f"is {exported.get('OPENAI_BASE_URL', '')}"
    assert (trials(project)["one"][0]["reply"]["output"] != unchanged) == redirected


def test_an_agent_that_calls_no_model_loads_no_server(project):
    project.agent("return text")
    project.config(echo_cases(2))
    command = [sys.executable, "-X", "importtime", "-m", "agentgate", "run"]
    done = subprocess.run(command, cwd=project.folder, env=project.env, capture_output=True, text=True)
    assert (done.returncode, "agentgate.capture.session" in done.stderr, "aiohttp" in done.stderr) == (
        0,
        True,
        False,
    )


@pytest.fixture
def gateway():
    """Echoes on a WebSocket, and otherwise says what it was sent."""

    async def handle(request):
        socket = web.WebSocketResponse()
        if not socket.can_prepare(request):
            size = sum([len(chunk) async for chunk in request.content.iter_any()])
            return web.Response(text=f"{request.method} {request.host}{request.rel_url.raw_path_qs} {size}")
        await socket.prepare(request)
        async for message in socket:
            await socket.send_str(message.data.upper())
        return socket

    async def start():
        await (runner := web.ServerRunner(web.Server(handle), shutdown_timeout=0.05)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    loop = asyncio.new_event_loop()
    runner = loop.run_until_complete(start())
    (thread := threading.Thread(target=loop.run_forever)).start()
    yield f"127.0.0.1:{runner.addresses[0][1]}"
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.mark.parametrize("python", ["python", "python -E"], ids=["listener", "proxy"])
def test_uploads_websockets_and_company_proxies_keep_working(project, gateway, python):
    body = """
        if text == "socket":
            from websockets.sync.client import connect
            with connect(os.environ["OPENAI_BASE_URL"].replace("http", "ws") + "/realtime") as socket:
                socket.send("hello")
                return socket.recv()
        if text == "company":
            return send("/v1/files", None, os.environ["ANTHROPIC_BASE_URL"]).read().decode()
        return send("/files/a%2Fb?x=%20", bytes(40 << 20)).read().decode()
    """
    expected = {
        "socket": "HELLO",
        "upload": f"POST {gateway}/v1/files/a%2Fb?x=%20 {40 << 20}",
        "company": "GET models.invalid/v1/files 0",
    }
    plain_agent(
        project,
        body,
        [{"id": name, "input": name, "expected": text} for name, text in expected.items()],
        observe={"proxy": True},
        agent={"type": "command", "command": f"{python} -c 'import agent; print(agent.answer(input()))'"},
    )
    env = {"OPENAI_BASE_URL": f"http://{gateway}/v1", "ANTHROPIC_BASE_URL": "http://models.invalid"}
    result = project.run("--runs", 1, HTTP_PROXY=f"http://{gateway}", **env)
    assert result.code == 0, result.text
    assert all("tool_calls" not in trial["reply"] for [trial] in trials(project).values())
    refused = project.cli("record", HTTP_PROXY=f"http://{gateway}", **env).err
    assert "in a way that agentgate cannot read" in refused
    assert "larger than 32 MB" in refused


def test_openinference_spans_as_gzipped_json_and_a_trace_that_is_not_whole(project):
    body = """
        import gzip
        def span(name, parent, **attributes):
            pairs = [{"key": key.replace("__", "."), "value": {"intValue" if isinstance(value, int) else
                      "stringValue": str(value)}} for key, value in attributes.items()]
            return {"spanId": name, "parentSpanId": parent, "startTimeUnixNano": str(time.time_ns()),
                    "attributes": pairs}
        spans = [
            span("b1", "a0", openinference__span__kind="LLM", llm__model_name="gpt-4o",
                 llm__token_count__prompt=7, llm__token_count__completion=3),
            span("c2", "a0", openinference__span__kind="TOOL", tool__name="pay",
                 input__value='{"amount": 5}'),
            span("a0", ""),
        ][: 3 if text == "whole" else 2]
        data = gzip.compress(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode())
        send("", data, os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"], **{"content-encoding": "gzip"})
        return "ok"
    """
    checks = [{"tools": {"calls": [{"name": "pay", "args": {"amount": 5}}]}}]
    cases = [{"id": name, "input": name, "checks": checks} for name in ("whole", "part")]
    plain_agent(project, body, cases, observe={"spans": True})
    assert project.run("--runs", 1).code == 4
    [whole], [part] = trials(project).values()
    assert (whole["outcome"], whole["usage"]["input_tokens"], part["outcome"]) == ("passed", 7, "incomplete")


def test_trace_shows_each_call_of_a_command(project, fake):
    fake.answer = lambda call: Say("Paying.", [("pay", {"amount": 5})])
    install(project)
    project.write("main.py", "from plain import *\nprint(chat(input(), tools=TOOLS))\npaying()(5)")
    project.config(echo_cases(1), agent={"type": "command", "command": "python main.py"})
    result = project.cli("trace", "--input", "Pay up", **fake.env)
    assert result.code == 0, result.text
    for line in (
        'asked for pay {"amount": 5}',
        'gave {"paid": 5}',
        "100 + 20 tokens",
        "Tool calls: pay (ran)",
    ):
        assert line in result.out


def test_the_wrappers_are_printed_whole_and_do_nothing_outside(project):
    for language, name in (("python", "agentgate_tools.py"), ("javascript", "agentgate_tools.mjs")):
        assert project.cli("wrapper", language).out == (SCRIPTS / name).read_text()
    install(project)
    python = """from agentgate_tools import *; report_output(1); \
        print(json.dumps([wrap_tool(len) is len, wrap_mcp('a', 'b')]))"""
    node = """import * as it from "./agentgate_tools.mjs";
        it.reportOutput(1);
        console.log(JSON.stringify([it.wrapTool("a", Date) === Date, it.wrapMcp("a", "b")]))"""
    for command in (
        [sys.executable, "-S", "-c", python],
        [need_tool("node"), "--input-type=module", "-e", node],
    ):
        assert json.loads(subprocess.check_output(command, cwd=project.folder, env=project.env)) == [
            True,
            "b",
        ]


def test_javascript_tools_keep_their_kind_of_return_in_replay(project):
    need_tool("node")
    install(project)
    project.write(
        "agent.mjs",
        """
        import { appendFileSync } from "node:fs";
        import { reportOutput, wrapTool } from "./agentgate_tools.mjs";
        const ran = (value) => (appendFileSync("ran.log", "x"), value);
        const add = wrapTool("add", (a, b) => ran(a + b));
        const later = wrapTool("later", ({ n }) => new Promise((done) => setTimeout(done, 30 - n, ran(n))));
        const fail = wrapTool("fail", async () => { throw ran(new RangeError("no")); });
        export default async () => {
          const both = await Promise.all([1, 20].map((n) => later({ n }).then(String)));
          reportOutput([add(1, 2) + 1, both, await fail().catch((error) => error instanceof RangeError)]);
        };
        """,
    )
    case = {"id": "one", "input": "hi", "expected": [4, ["1", "20"], True]}
    project.config([case], agent={"type": "node", "module": "agent.mjs"})
    assert project.cli("record").code == 0
    assert project.run("--replay").code == 0
    assert (project / "ran.log").read_text() == "xxxx"
