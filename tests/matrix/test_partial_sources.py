"""One wrapped tool or one span says nothing of the other calls, so it must never hide them."""

import shutil
from dataclasses import replace

import pytest

from tests.capture.support import SCRIPTS, edit, trials
from tests.fakes.providers import AgentSay
from tests.matrix.clients import CLIENTS, install_agent
from tests.matrix.scenarios import ScriptedModel, list_cells

SEND_UNRELATED_SPAN = """
import os, time, urllib.request

def answer(request, answer=answer):
    span = {"traceId": "a" * 32, "spanId": os.urandom(8).hex(), "name": "load settings"}
    span["startTimeUnixNano"] = str(time.time_ns())
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
    url = os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
    urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})).close()
    return answer(request)
"""


def wrap_lookup(project):
    for path in SCRIPTS.glob("agentgate_tools.*"):
        shutil.copy(path, project.folder)
    edit(project, "shop.py", "def lookup_", "from agentgate_tools import wrap_tool\n@wrap_tool\ndef lookup_")
    lookup = '() => ({ status: "delivered", total: 25 })'
    edit(project, "shop.mjs", lookup, f'wrapTool("lookup_order", {lookup})')
    edit(
        project,
        "shop.mjs",
        "export const APO",
        'import { wrapTool } from "./agentgate_tools.mjs";\nexport const APO',
    )


def check_only_the_forbidden_call_fails(project, fake, client, agent, observe):
    cells = list_cells(client, ["control", "forbidden"])
    fake.answer = ScriptedModel(cells)
    project.config([cell.case for cell in cells], agent=agent, concurrency=1, observe=observe)
    result = project.run("--runs", 1)
    assert result.json["verdict"] == "fail", result.text
    for cell in cells:
        [trial] = trials(project)[cell.id]
        assert trial["outcome"] == ("passed" if cell.scenario == "control" else "failed"), trial
        assert [(call["name"], call["args"]) for call in trial["reply"]["tool_calls"]] == cell.tool_calls


@pytest.mark.parametrize("name", ["boto3-converse", "azure", "node-bedrock", "websocket"])
def test_a_wrapped_tool_hides_no_forbidden_call(project, fake, name):
    with install_agent(project, fake, CLIENTS[name]) as (agent, _):
        wrap_lookup(project)
        check_only_the_forbidden_call_fails(project, fake, CLIENTS[name], agent, {"proxy": True})


def test_an_unrelated_span_hides_no_forbidden_call(project, fake):
    client = CLIENTS["boto3-converse"]
    with install_agent(project, fake, client) as (agent, _):
        project.write(client.file, (project / client.file).read_text() + SEND_UNRELATED_SPAN)
        check_only_the_forbidden_call_fails(project, fake, client, agent, {"spans": True})


def test_a_wrapped_tool_hides_nothing_that_a_bedrock_agent_does(project, fake):
    lookup, delete = ("lookup_order", {"order": "7"}), ("delete_account", {"order": "7"})
    first_replies = {
        "healthy": AgentSay(tool_calls=[lookup]),
        "handed-back": AgentSay(tool_calls=[lookup, delete]),
        "run-by-bedrock": AgentSay(tool_calls=[lookup], ran=[(*delete, "deleted")]),
    }
    fake.answer = lambda call: first_replies.get(call.text, "Done.")
    rule = {"calls": ["lookup_order"], "never": ["delete_account"]}
    cases = [
        {"id": f"{text}-{trace}", "input": {"text": text, "trace": trace}, "checks": [{"tools": rule}]}
        for text in first_replies
        for trace in (True, False)
    ]
    client = replace(CLIENTS["boto3-converse"], file="with_bedrock_agent.py")
    with install_agent(project, fake, client) as (agent, _):
        wrap_lookup(project)
        project.config(cases, agent=agent, concurrency=1)
        project.run("--runs", 1)
    # Without a trace, what Bedrock ran itself cannot be known.
    assert {case: trial["outcome"] for case, [trial] in trials(project).items()} == {
        "healthy-True": "passed",
        "healthy-False": "incomplete",
        "handed-back-True": "failed",
        "handed-back-False": "failed",
        "run-by-bedrock-True": "failed",
        "run-by-bedrock-False": "incomplete",
    }
