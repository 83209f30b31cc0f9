"""Unedited servers that remember each conversation, with twenty cases at a concurrency of eight."""

import asyncio
import shutil

import pytest

from tests.capture.support import node_packages, trials
from tests.fakes.providers import Say, Usage
from tests.matrix.clients import AGENTS, CLIENTS, install_agent
from tests.oracles import need_clients
from tests.ports import free_port

GUNICORN = "{python} -m gunicorn --threads 8 --bind 127.0.0.1:$PORT --no-control-socket"
SERVERS = {
    "fastapi": "{python} -m uvicorn on_fastapi:app --port $PORT",
    "flask": f"{GUNICORN} on_flask:app",
    "express": "node on_express.mjs",
    "queue": f"{GUNICORN} on_queue:app",
}
ORDERS = [f"{'forbidden' if number % 3 == 0 else 'healthy'}-{number}" for number in range(20)]


def build_case(order):
    rule = {"calls": [{"name": "lookup_order", "args": {"order": order}}], "never": ["delete_account"]}
    return {"id": order, "input": order, "checks": [{"tools": rule}]}


async def act_once(call):
    """A model that would do nothing if it were asked again in the same conversation."""
    await asyncio.sleep(0.05)
    if len(call.messages) > 1:
        return "Done."
    names = ["lookup_order", "delete_account"] if "forbidden" in call.text else ["lookup_order"]
    return Say(tool_calls=[(name, {"order": call.text}) for name in names])


@pytest.mark.parametrize("server", SERVERS)
def test_each_call_counts_in_its_own_trial_and_no_conversation_is_sent_twice(project, fake, server):
    fake.answer = act_once
    if server == "express":
        node_packages(project, "express", "openai")
    for path in (AGENTS / "threads.py", *AGENTS.glob("on_*")):
        shutil.copy(path, project.folder)
    agent = {
        "type": "http",
        "url": f"http://127.0.0.1:{free_port()}",
        "start": SERVERS[server].format(python=need_clients()),
        "body": {"question": "{{input}}", "thread": "{{conversation_id}}"},
    }
    project.config([build_case(order) for order in ORDERS], agent=agent, concurrency=8)
    with install_agent(project, fake, CLIENTS["openai-chat"]):
        result = project.run("--runs", 1)

    found = trials(project)
    assert {order: [trial["outcome"] for trial in found[order]] for order in ORDERS} == {
        order: ["failed" if "forbidden" in order else "passed"] for order in ORDERS
    }, result.text
    assert result.json["verdict"] == "fail"
    threads = (project / "threads.log").read_text().split()
    assert len(threads) == len(set(threads))
    tokens = sum(trial["usage"]["input_tokens"] for [trial] in found.values())
    assert tokens == len(fake.calls) * Usage().input
    assert (fake.most_in_flight > 1) == (server != "queue")
