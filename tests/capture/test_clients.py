"""The official clients and a framework: recorded against loopback servers, replayed with those gone."""

import socket
import subprocess
import sys
import time

import pytest

from tests.capture.support import edit, example, install, node_packages, record, refunds, steps, trials
from tests.fakes.providers import FakeProviders, Say
from tests.ports import free_port

ASKED = {"tools": {"calls": [{"name": "weather", "args": {"city": "Zürich"}}], "order": "exact"}}
SAID = "It is sunny\u2028in Zürich."


def weather(call):
    return SAID if len(call.messages) > 1 else Say(tool_calls=[("weather", {"city": "Zürich"})])


def test_every_sdk_records_and_replays_streamed_or_not(project):
    sdks = ("chat", "responses", "anthropic", "gemini", "groq", "ollama")
    names = [name + form for name in sdks for form in ("", "-stream")]
    install(project, "sdks.py")
    project.config(
        # Ollama's own client splits its lines at U+2028.
        [{"id": n, "input": n, "checks": [ASKED, {"regex": "^It is sunny.in Zürich.$"}]} for n in names],
        agent={"type": "python", "function": "sdks:answer"},
        concurrency=1,
    )

    def story(call):
        said = weather(call)
        return SAID.replace("\u2028", " ") if call.provider == "ollama" and said == SAID else said

    with FakeProviders(story) as fake:
        record(project, fake)
    assert len(fake.calls) == 2 * len(names)
    result = project.run("--replay")
    assert result.code == 0, result.text
    for name, [trial] in trials(project).items():
        usage = trial["usage"]
        assert (usage["input_tokens"], usage["output_tokens"], len(usage["models"])) == (200, 40, 1), name
        assert ("cost_usd" in usage) != name.startswith("ollama"), name
        assert [call["seen"] for call in trial["reply"]["tool_calls"]] == ["answered"]
        assert ("events" in steps(project, name)[0]["response"]) == name.endswith("stream")


def test_a_framework_with_its_own_spans_counts_each_call_once(project):
    project.write(
        "agent.py",
        """
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from pydantic_ai import Agent

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), schedule_delay_millis=60_000))
        trace.set_tracer_provider(provider)
        Agent.instrument_all()
        agent = Agent("openai-chat:gpt-4o-mini")

        @agent.tool_plain
        def weather(city: str) -> str:
            return "Sunny"

        async def answer(text):
            return (await agent.run(text)).output
        """,
    )
    project.config(
        [{"id": "one", "input": "Hi", "checks": [ASKED, {"contains": "sunny"}]}], observe={"spans": True}
    )
    with FakeProviders(weather) as fake:
        record(project, fake)
    result = project.run("--replay")
    assert result.code == 0, result.text
    [trial] = trials(project)["one"]
    assert [(call["seen"], call["result"]) for call in trial["reply"]["tool_calls"]] == [("ran", "Sunny")]
    assert trial["usage"]["input_tokens"] == 200


@pytest.mark.parametrize("name", ["replay-python", "replay-node"])
def test_the_examples_replay_as_committed_and_record_the_same_again(project, name):
    example(project, name)
    project.env["NODE_OPTIONS"] = "--no-warnings"
    result = project.run("--replay", "--concurrency", 1)
    assert result.code == 0, result.text
    edit(project, "agentgate.yaml", "Refund order 2077", "Please refund order 2077")
    with FakeProviders(refunds) as fake:
        assert "1 recording written, 1 unchanged" in record(project, fake, "--concurrency", 1).out
    assert len(fake.calls) == 2


RUN_TOOL = "const result = await TOOLS[call.function.name](JSON.parse(call.function.arguments));"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            RUN_TOOL,
            f"{RUN_TOOL} {{ if (result.refunded) {{ {RUN_TOOL} }} }}",
            "is called again with the same",
        ),
        ("(call.function.arguments)", "(call.function.arguments.replace('25', '2500'))", "is `2500`"),
        ("return content;", "return content.replace('$', '€');", "does not contain"),
    ],
    ids=["duplicate action", "wrong argument", "wrong output"],
)
def test_a_regression_in_the_code_fails_in_replay(project, old, new, cause):
    example(project, "replay-node")
    project.baseline("--replay")
    edit(project, "agent.mjs", old, new)
    result = project.run("--replay")
    assert (result.code, result.cases["delivered"]["change"]) == (1, "regressed"), result.text
    assert cause in " ".join(result.cases["delivered"]["messages"])
    assert result.cases["in-transit"]["status"] == "passing"


@pytest.mark.parametrize("language", ["python", "node"])
def test_the_official_mcp_clients_over_stdio_and_http(project, fake, language):
    install(project, "shop_server.py", "shop_client.py", "shop_client.mjs")
    port, names = free_port(), ["stdio-auto", "stdio-legacy", "http-auto", "http-legacy"]
    agent = {"type": "python", "function": "shop_client:answer"}
    if language == "node":
        node_packages(project, "@modelcontextprotocol/sdk")
        names, agent = ["stdio", "http"], {"type": "node", "module": "shop_client.mjs"}
    calls = [{"name": "add", "args": {"a": 1}}, {"name": "add", "args": {"a": 5}}]
    checks = [{"contains": "[3, 7] True"}, {"tools": {"calls": calls, "order": "any"}}]
    env = {"SHOP_URL": f"http://127.0.0.1:{port}/mcp"}
    project.config(
        [{"id": name, "input": name, "checks": checks} for name in names],
        agent=agent | {"env": env},
        concurrency=1,
    )
    command = [sys.executable, "shop_server.py", str(port)]
    with subprocess.Popen(command, cwd=project.folder, env=project.env, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            record(project, fake)
        finally:
            server.kill()
    assert (project / "ran.log").read_text().count("add") == 2 * len(names)
    (project / "ran.log").unlink()
    result = project.run("--replay")
    assert result.code == 0, result.text
    assert not (project / "ran.log").exists()
    assert all(len(steps(project, name)) == 3 for name in names)
    assert all(trial["reply"]["tool_calls"][2]["error"] for [trial] in trials(project).values())
