"""Each `api`, against a server that is written on that protocol's own library."""

import shutil
from pathlib import Path

import pytest

from tests.agents.support import first_trials, outcomes
from tests.capture.support import node_packages
from tests.fakes.providers import FakeProviders, Say, Usage
from tests.oracles import CLIENTS, missing, need_clients
from tests.ports import free_port

APPS = Path(__file__).with_name("apps")
PYTHON_APPS = {"openai": ("on_openai", "openai"), "a2a": ("on_a2a", "a2a"), "ag-ui": ("on_ag_ui", "ag_ui")}
LOOKUP = {"name": "lookup", "args": {"order": 7}}
REFUND = {"input": "refund", "expected": "Refunded $25 ✓"}


def install_server(project, api):
    shutil.copytree(APPS, project.folder, dirs_exist_ok=True)
    if api == "ai-sdk":
        node_packages(project, "ai", "zod")
        start = ["node", "on_ai_sdk.mjs"]
    else:
        script, package = PYTHON_APPS[api]
        start = [need_clients(), f"{script}.py"]
        if not any(CLIENTS.glob(f"lib/*/site-packages/{package}")):
            missing(f"{package} is not installed (see .ci/install)")
    return {"type": "http", "api": api, "url": f"http://127.0.0.1:{free_port()}/", "start": start}


def build_tool_case(name, **rule):
    return {"id": name, "input": "refund", "checks": [{"tools": rule}]}


def build_conversation(name, *turns):
    return {"id": name, "conversation": [{"input": text, "expected": answer} for text, answer in turns]}


@pytest.mark.parametrize(
    ("api", "path", "stream"),
    [
        ("openai", "", True),
        ("ag-ui", "", False),
        ("ai-sdk", "", False),
        ("a2a", "", False),
        ("a2a", "", True),
        ("a2a", "old", False),
        ("a2a", "old", True),
    ],
)
def test_answers_calls_usage_conversations_and_failures_are_read(project, api, path, stream):
    agent = install_server(project, api)
    agent |= {"url": agent["url"] + path, "stream": stream}
    cases = [
        {"id": "refund", **REFUND},
        build_tool_case("called", calls=[LOOKUP]),
        build_tool_case("forbidden", never=["notify"]),
        build_tool_case("tool failed", calls=["notify"]),
        {"id": "no tools", "input": "hi", "checks": [{"tools": {"never": ["notify"]}}]},
        build_conversation("recalls", ("refund", REFUND["expected"]), ("total?", "25")),
        build_conversation("stranger", ("hi", "Hello"), ("total?", "I do not know")),
        {"id": "raise", "input": "raise", "expected": "Hello"},
        {"id": "cut", "input": "cut", "expected": "Hello"},
    ]
    expected = {case["id"]: "passed" for case in cases}
    expected |= {"forbidden": "failed", "tool failed": "failed", "raise": "crashed", "cut": "crashed"}
    if api in ("a2a", "openai"):
        # Neither protocol has to show the tools that its server runs.
        expected["no tools"] = "incomplete"
    if api == "a2a":
        cases.append(build_conversation("waits", ("book", "Which day?"), ("Monday", "Booked for Monday")))
        cases.append({"id": "direct", "input": "direct", "expected": "Hello"})
        expected |= {"waits": "passed", "direct": "passed"}
    project.config(cases, agent=agent, observe={"enabled": False})
    result = project.run("--runs", 1)

    assert outcomes(project) == {name: [outcome] for name, outcome in expected.items()}, result.text
    usage = first_trials(project)["refund"]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["tool_calls"]) == (30, 4, 2)
    lookup, notify = result.cases["forbidden"]["tool_calls"]
    assert "25" in str(lookup["result"])
    assert "mail is down" in notify["error"]


@pytest.mark.parametrize("api", [*PYTHON_APPS, "ai-sdk"])
def test_a_regression_is_confirmed_against_the_base_commit(project, api):
    agent = install_server(project, api) | {"stream": api == "openai"}
    project.config(
        [{"id": "refund", **REFUND}, {"id": "hi", "input": "hi", "expected": "Hello"}], agent=agent
    )
    base = project.commit()
    project.baseline()
    project.write("broken", "")
    project.commit()
    result = project.run("--base", base)

    assert (result.code, result.json["verdict"]) == (1, "fail"), result.text
    refund = next(case for case in project.stored()["cases"] if case["id"] == "refund")
    assert {trial["outcome"] for trial in refund["trials"] if trial.get("role") == "base"} == {"passed"}


@pytest.mark.parametrize("api", ["ag-ui", "ai-sdk"])
def test_a_frameworks_own_server_is_observed_and_each_call_counts_once(project, api):
    def answer(call):
        if len(call.messages) == 1:
            return Say("Let me look.", tool_calls=[("lookup", {"order": 7})])
        return " ".join(message["role"] for message in call.messages)

    agent = install_server(project, "ag-ui")
    agent |= {"api": api, "url": agent["url"] + api, "start": [need_clients(), "on_pydantic_ai.py"]}
    first = "user assistant tool"
    cases = [
        build_tool_case("once", calls=[LOOKUP], order="exact"),
        build_conversation("recalls", ("refund", first), ("total?", f"{first} assistant user")),
    ]
    project.config(cases, agent=agent)
    with FakeProviders() as fake:
        fake.answer = answer
        project.env |= fake.env
        result = project.run("--runs", 1)

    assert outcomes(project) == {"once": ["passed"], "recalls": ["passed"]}, result.text
    usage = first_trials(project)["once"]["usage"]
    assert (usage["tool_calls"], usage["input_tokens"]) == (1, 2 * Usage().input)
