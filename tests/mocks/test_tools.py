"""Mocks answer wrapped tools and MCP servers, and a mock that has no effect is never a pass."""

import socket
import subprocess
import sys

import pytest

from tests.agents.support import outcomes, trials, wait_until
from tests.capture.support import edit, install, record, steps
from tests.fakes.providers import Say
from tests.oracles import need_tool
from tests.ports import free_port

PYTHON = """
from plain import *

@wrap_tool
def pay(amount):
    ran(amount)
    return "real"

def attempt(amount):
    try:
        return str(pay(amount))
    except KeyError:
        return "own"
    except RuntimeError as error:
        return f"!{error}"

def answer(text, history=None):
    return " ".join(attempt(int(word)) for word in text.split())
"""
NODE = """
import { appendFileSync } from "node:fs";
import { wrapTool } from "./agentgate_tools.mjs";

const pay = wrapTool("pay", async ({ amount }) => (appendFileSync("ran.log", `${amount}\\n`), "real"));
const describe = (error) => (error instanceof TypeError ? "own" : `!${error.message}`);
export async function answer(text) {
  const results = [];
  for (const word of text.split(" ")) results.push(await pay({ amount: Number(word) }).catch(describe));
  return results.join(" ");
}
"""
IN_ORDER = [{"raises": "busy"}, {"returns": "paid"}]
BY_ARGUMENTS = [{"returns": "other"}, {"args": {"amount": {"$min": 100}}, "raises": "declined"}]
DECLINED = {"pay": {"raises": "declined"}}


def list_real_calls(project):
    log = project / "ran.log"
    return log.read_text().split() if log.exists() else []


@pytest.mark.parametrize("language", ["python", "node"])
def test_wrapped_tools_are_answered_afresh_in_every_trial(project, language):
    install(project)
    project.write("agent.py", PYTHON)
    project.write("agent.mjs", NODE)
    agent, error = {"type": "python", "function": "agent:answer"}, "builtins:KeyError"
    if language == "node":
        need_tool("node")
        agent, error = {"type": "node", "module": "agent.mjs:answer"}, "TypeError"
    turns = [{"input": "1", "expected": "!busy"}, {"input": "2", "expected": "paid"}]
    cases = {
        "order": ({"input": "1 2 3", "expected": "!busy paid paid"}, IN_ORDER),
        "args": ({"input": "100 1 200", "expected": "!declined other !declined"}, BY_ARGUMENTS),
        "turns": ({"conversation": turns}, IN_ORDER),
        "class": ({"input": "1", "expected": "own"}, {"raises": "x", "type": error}),
        "unmatched": ({"input": "1", "checks": [{"contains": "!"}]}, {"args": {"amount": 2}, "returns": 1}),
    }
    rows = [case | {"id": name, "mocks": {"pay": mock}} for name, (case, mock) in cases.items()]
    project.config([*rows, {"id": "real", "input": "7", "expected": "real"}], agent=agent, concurrency=1)
    result = project.run("--runs", "2")
    found = {name: set(it) for name, it in outcomes(project).items()}
    assert found == {name: {"passed"} for name in (*cases, "real")} | {"unmatched": {"crashed"}}, result.text
    assert 'matches the call pay({"amount": 1})' in trials(project)["unmatched"][0]["error"]
    assert set(list_real_calls(project)) == {"7"}
    assert '"seen":"mocked"' in result.out.replace(" ", "")


SERVER = f"""{PYTHON}
import sys, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        time.sleep(0.05)
        body = json.dumps({{"output": answer(text)}}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def test_trials_that_share_a_server_each_get_their_own_mocks(project):
    install(project)
    project.write("server.py", SERVER)
    port = free_port()
    agent = {
        "type": "http",
        "url": f"http://127.0.0.1:{port}/",
        "start": [sys.executable, "server.py", str(port)],
    }
    cases = [
        {
            "id": it,
            "input": "1 2",
            "expected": f"!busy {it}",
            "mocks": {"pay": [IN_ORDER[0], {"returns": it}]},
        }
        for it in "abcdef"
    ]
    project.config([*cases, {"id": "real", "input": "7", "expected": "real"}], agent=agent, concurrency=4)
    result = project.run("--runs", "2")
    assert outcomes(project) == {name: ["passed"] * 2 for name in (*"abcdef", "real")}, result.text
    assert list_real_calls(project) == ["7", "7"]


def test_the_official_mcp_client_gets_mocks_over_stdio_and_http(project):
    install(project, "shop_server.py", "shop_client.py")
    port = free_port()
    mocks = {"add": [{"args": {"a": 1}, "returns": 10}, {"returns": 20}], "fail": {"raises": "gone"}}
    names = ["stdio-auto", "stdio-legacy", "http-auto", "http-legacy"]
    env = {"SHOP_URL": f"http://127.0.0.1:{port}/mcp"}
    cases = [
        {"id": it, "input": it, "mocks": mocks, "checks": [{"contains": "[10, 20] True"}]} for it in names
    ]
    cases.append(cases[-1] | {"id": "misspelt", "input": "stdio-legacy", "mocks": {"ad": {"returns": 1}}})
    project.config(
        cases, agent={"type": "python", "function": "shop_client:answer", "env": env}, concurrency=1
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "shop_server.py", str(port)]
    with subprocess.Popen(command, cwd=project.folder, env=project.env, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_listening)
            result = project.run("--runs", "1")
        finally:
            server.kill()
    found = {name: set(it) for name, it in outcomes(project).items()}
    assert found == {name: {"passed"} for name in names} | {"misspelt": {"outage"}}, result.text
    assert set(list_real_calls(project)) == {"started"}


UNWRAPPED = "def answer(text):\n    open('ran.log', 'a').write('1')\n    return 'ok'"
OFFERED = "from plain import *\ndef answer(text):\n    chat(text, tools=TOOLS)\n    ran(1)\n    return 'ok'"
MISSPELT = PYTHON.replace("@wrap_tool", "@wrap_tool('payment')")
BYPASSED = f"""{PYTHON}
def answer(text):
    return {{"output": "ok", "tool_calls": [{{"name": "pay", "result": pay.__wrapped__(1)}}]}}
"""


@pytest.mark.parametrize(
    ("source", "message", "has_run"),
    [
        (UNWRAPPED, "cannot be applied", False),
        (OFFERED, "cannot be applied", False),
        (MISSPELT, "cannot be applied", False),
        ("import plain\n" + UNWRAPPED, "cannot be applied", True),
        (BYPASSED, "the real tool ran", True),
    ],
    ids=["no wrappers", "offered to a model", "misspelt", "known only afterwards", "bypassed"],
)
def test_a_mock_without_effect_is_an_error(project, fake, source, message, has_run):
    install(project)
    project.write("agent.py", source)
    project.config([{"id": "one", "input": "1", "mocks": DECLINED, "checks": [{"not_contains": "zzz"}]}])
    result = project.run("--runs", "1")
    assert (result.code, set(outcomes(project)["one"])) == (3, {"outage"}), result.text
    assert message in result.out
    assert (bool(list_real_calls(project)), fake.calls) == (has_run, [])


def write_model_agent(project, fake, message="declined", **config):
    fake.answer = lambda call: Say(call.text)
    install(project)
    project.write("agent.py", PYTHON + "\ndef answer(text):\n    return chat(attempt(1))\n")
    case = {"id": "one", "input": "1", "mocks": {"pay": {"raises": message}}, "checks": [{"contains": "!"}]}
    project.config(
        [case, {"id": "plain", "input": "2", "mocks": DECLINED, "expected": "!declined"}], **config
    )


def test_tapes_and_the_base_commit_get_the_mocks_and_changing_one_edits_its_case(project, fake):
    reuse = {"hosts": ["127.0.0.1"]}
    write_model_agent(project, fake, reuse=reuse)
    project.commit()
    project.baseline()
    fake.calls.clear()
    assert (project.run().code, fake.calls) == (0, [])
    write_model_agent(project, fake, "expired", reuse=reuse)
    assert [case["change"] for case in project.run().cases.values()] == ["edited", "unchanged"]
    write_model_agent(project, fake, reuse=reuse)
    edit(project, "agent.py", 'f"!{error}"', '"Paid."')
    result = project.run("--base", "main")
    assert (result.code, result.cases["one"]["change"]) == (1, "regressed"), result.text
    assert not list_real_calls(project)


def test_a_recording_leaves_mocked_calls_to_the_mocks(project, fake):
    write_model_agent(project, fake)
    record(project, fake)
    assert [step["kind"] for step in steps(project)] == ["model"]
    assert project.run("--replay").code == 0
    write_model_agent(project, fake, "expired")
    assert "the recording is stale" in project.run("--replay").out
    assert not list_real_calls(project)


@pytest.mark.parametrize(
    ("mock", "top", "message"),
    [
        ({}, {}, "either `returns` or `raises`"),
        ({"returns": 1, "raises": "x"}, {}, "either `returns` or `raises`"),
        ({"returns": 1, "args": {"a": {"$regexp": "x"}}}, {}, "unknown matcher"),
        ({"returns": None}, {"observe": {"enabled": False}}, "not observed"),
        ({"returns": 1}, {"agent": {"type": "http", "url": "http://127.0.0.1:1/"}}, "cannot be applied"),
        ({"returns": 1}, {"agent": {"type": "prompt", "model": "openai:gpt-4o"}}, "no tool of the agent"),
    ],
)
def test_a_mistake_is_refused_with_its_place(project, mock, top, message):
    project.config([{"input": "1", "expected": "ok", "mocks": {"pay": mock}}], **top)
    result = project.cli("validate")
    assert (result.code, "agentgate.yaml:" in result.text, message in result.text) == (2, True, True), (
        result.text
    )
