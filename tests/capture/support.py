"""Scripted replies for the fake provider, and projects whose agents use the tool wrappers."""

import json
import re
import shutil
from pathlib import Path

from tests.fakes.providers import Say
from tests.oracles import JAVASCRIPT_SDKS, ROOT, need_file, need_tool

AGENTS = Path(__file__).with_name("agents")
SCRIPTS = ROOT / "agentgate" / "capture" / "scripts"


def refunds(call):
    """A model that looks an order up, and refunds it if it was delivered."""
    order = re.search(r"\d+", call.messages[0]["content"])[0]
    if call.messages[-1]["role"] == "user":
        return Say(tool_calls=[("lookup_order", {"order": order})])
    result = json.loads(call.text)
    if result.get("status") == "delivered":
        return Say(tool_calls=[("issue_refund", {"order": order, "amount": result["total"]})])
    return f"Refunded ${result['refunded']}." if "refunded" in result else "It has not arrived yet."


def example(project, name):
    shutil.copytree(ROOT / "examples" / name, project.folder, dirs_exist_ok=True)
    if name.endswith("node"):
        node_packages(project, "openai")


def node_packages(project, *needed):
    need_tool("node")
    for name in needed:
        need_file(JAVASCRIPT_SDKS / name)
    (project / "node_modules").symlink_to(JAVASCRIPT_SDKS)


def install(project, *names):
    """The wrappers, and these files of `agents/`."""
    for path in (*SCRIPTS.glob("agentgate_tools.*"), AGENTS / "plain.py", *(AGENTS / name for name in names)):
        shutil.copy(path, project.folder)


def plain_agent(project, body, cases=None, **config):
    """An agent on the helpers of `plain.py`, which start far sooner than an SDK."""
    install(project)
    project.agent(body)
    project.write("agent.py", b"from plain import *\n" + (project / "agent.py").read_bytes())
    project.config(cases or [{"id": "one", "input": "hi", "expected": "ok"}], **config)


def install_curl_agent(project):
    """Write `ask.sh`, an agent with no listener, which asks OpenAI or a default gateway of its own."""
    need_tool("curl")
    tools = [{"type": "function", "function": {"name": "pay", "parameters": {}}}]
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}], "tools": tools}
    project.write("request.json", json.dumps(body))
    url = "${OPENAI_BASE_URL:-$OWN_GATEWAY}/chat/completions"
    project.write("ask.sh", f'curl -sS "{url}" --oauth2-bearer "$OPENAI_API_KEY" --json @request.json')


def edit(project, name, old, new):
    text = (project / name).read_text()
    assert old in text
    (project / name).write_text(text.replace(old, new))


def record(project, fake, *arguments, **env):
    result = project.cli("record", *arguments, **fake.env | env)
    assert result.code == 0, result.text
    return result


def steps(project, case="one"):
    return project.stored(f"recordings/main/{case}.json")["steps"]


def trials(project):
    return {case["id"]: case["trials"] for case in project.stored()["cases"]}
