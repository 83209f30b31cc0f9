"""Node agents through the real CLI, in the situations that depend on how the listener is loaded."""

import shutil
from pathlib import Path

import pytest

from tests.capture.support import SCRIPTS, record, steps, trials
from tests.fakes.providers import Say
from tests.oracles import need_tool
from tests.ports import free_port

NODE_AGENT = {"type": "node", "module": "agent.mjs"}
RELEASED_WRAPPER = Path(__file__).with_name("node") / "released_tools.mjs"
CHAT = """
    const chat = async (content) => {
      const tools = [{ type: "function", function: { name: "pay", parameters: {} } }];
      const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
        method: "POST",
        headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
        body: JSON.stringify({ model: "gpt-4o-mini", messages: [{ role: "user", content }], tools }),
      });
      return (await response.json()).choices[0].message.content;
    };
"""


@pytest.fixture(autouse=True)
def node(fake):
    need_tool("node")
    fake.answer = lambda call: Say("ok", [("pay", {})]) if call.text == "pay" else "ok"


def outcomes(project, fake, agent, *inputs):
    project.config(
        [{"id": it, "input": it, "checks": [{"tools": {"never": ["pay"]}}]} for it in inputs], agent=agent
    )
    project.run("--runs", 1, "--concurrency", 1, **fake.env)
    return [trial["outcome"] for [trial] in trials(project).values()]


def test_a_call_that_is_not_awaited_counts_for_its_own_trial(project, fake):
    project.write("agent.mjs", CHAT + "    export default (text) => { chat(text); return 'ok'; };")
    first, _ = outcomes(project, fake, NODE_AGENT, "pay", "hello")
    assert first in ("failed", "incomplete")


def test_nothing_is_lost_when_a_command_exits_at_once(project, fake):
    ending = "    console.log(await chat((await import('node:fs')).readFileSync(0, 'utf8').trim()));"
    project.write("main.mjs", f"{CHAT}{ending} process.exit();")
    agent = {"type": "command", "command": "node main.mjs"}
    assert outcomes(project, fake, agent, "hello", "pay") == ["passed", "failed"]


@pytest.mark.parametrize(
    "wrapper", [SCRIPTS / "agentgate_tools.mjs", RELEASED_WRAPPER], ids=["new", "released"]
)
def test_a_wrapped_tools_own_model_call_is_recorded_inside_it_and_replayed(project, fake, wrapper):
    source = """
    import { wrapTool } from "./tools.mjs";
    const summarize = wrapTool("summarize", async ({ text }) => chat(text));
    export default async (text) => chat(await summarize({ text }));
    """
    project.write("agent.mjs", CHAT + source)
    shutil.copy(wrapper, project / "tools.mjs")
    project.config([{"id": "one", "input": "hi", "expected": "ok"}], agent=NODE_AGENT)
    record(project, fake)
    assert [(step["kind"], len(step.get("inner", []))) for step in steps(project)] == [
        ("tool", 1),
        ("model", 0),
    ]
    result = project.run("--replay", **fake.env)
    assert result.code == 0, result.text
    assert len(fake.calls) == 2


@pytest.mark.parametrize("idle", ["await sleep(20)", "break"], ids=["endless", "on_demand"])
def test_a_server_with_a_shared_queue_has_each_call_counted_in_its_own_trial(project, fake, idle):
    source = """
    import { createServer } from "node:http";
    import { json } from "node:stream/consumers";
    import { setTimeout as sleep } from "node:timers/promises";
    const jobs = [];
    let loop;
    async function drain() {
      for (await sleep(100); ; ) if (jobs.length) await jobs.shift()(); else IDLE;
    }
    createServer(async (request, response) => {
      if (request.method !== "POST") return response.end();
      const { input } = await json(request);
      loop ??= drain().then(() => (loop = null));
      const output = await new Promise((done) => jobs.push(() => chat(input).then(done)));
      await sleep(20);
      response.end(JSON.stringify({ output }));
    }).listen(process.env.PORT, "127.0.0.1");
    """
    project.write("server.mjs", CHAT + source.replace("IDLE", idle))
    project.env["PORT"] = str(port := free_port())
    agent = {"type": "http", "start": "node server.mjs", "url": f"http://127.0.0.1:{port}"}
    project.config(
        [{"id": it, "input": it, "expected": "ok"} for it in ("hello", "pay", "thanks")], agent=agent
    )
    result = project.run("--runs", 1, "--concurrency", 3, **fake.env)
    assert result.code == 0, result.text
    graded = [attempts[-1]["usage"] for attempts in trials(project).values()]
    assert [(usage["input_tokens"], usage.get("tool_calls", 0)) for usage in graded] == [
        (100, 0),
        (100, 1),
        (100, 0),
    ]
