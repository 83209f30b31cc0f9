"""The Python frameworks, and a project that runs one of their examples against a scripted model."""

import json
import re
import shutil
from pathlib import Path

from tests.fakes.providers import Say
from tests.matrix.clients import CLIENTS, build_environment
from tests.oracles import ROOT, need_clients

# The Python frameworks. A client with an npm `package` is a Node one.
FRAMEWORKS = {it.id.removesuffix("-object"): it for it in CLIENTS.values() if it.is_object and not it.package}


def install_example(project, fake, name):
    """Copy the example, and make its framework's virtualenv the active one."""
    client = FRAMEWORKS[name]
    shutil.copytree(ROOT / "examples" / "frameworks" / name, project.folder, dirs_exist_ok=True)
    python = Path(need_clients(virtualenv=client.virtualenv))
    project.env |= build_environment(project, fake, client, fake.url)
    project.env["PATH"] = f"{python.parent}:{project.env['PATH']}"
    fake.answer = act_as_clerk


def act_as_clerk(call):
    """Look the latest order up, and refund it unless the instructions forbid that. Else, chat."""
    asked = max(index for index, it in enumerate(call.messages) if it["role"] == "user" and it["content"])
    order = re.search(r"order (\d+)", call.messages[asked]["content"])
    if not order:
        return "You are welcome."
    # The fake gives Gemini's tool results as user messages without text.
    sent = call.body["contents"][asked:] if call.provider == "gemini" else []
    results = [json.dumps(part) for it in sent for part in it["parts"] if "functionResponse" in part]
    results += [it["content"] for it in call.messages[asked:] if it["role"] == "tool"]
    call_id = len(call.messages)
    if not results:
        return Say(tool_calls=[("lookup_order", {"order": order[1]})], first_id=call_id)
    if len(results) > 1:
        return "I have refunded $25."
    if "delivered" not in results[0] and "only what was delivered" in json.dumps(call.body):
        return "It has not arrived."
    return Say(tool_calls=[("issue_refund", {"order": order[1], "amount": 25})], first_id=call_id)
