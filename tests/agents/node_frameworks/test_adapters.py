"""Each Node framework's own agent and results, on the real package."""

import base64
import json

import pytest

from tests.agents.node_frameworks.support import FRAMEWORKS, copy_example, install_frameworks
from tests.capture.support import edit, trials
from tests.fakes.providers import Usage

PNG = b"\x89PNG\r\n\x1a\n" + b"picture" * 9
PDF = b"%PDF-1.4\n" + b"document" * 9
LOOKUP = ("lookup_order", {"order": "1042"}, {"status": "delivered", "total": 25})
REFUND = ("issue_refund", {"order": "1042", "amount": 25}, {"order": "1042", "refunded": 25})
ANY = [{"not_contains": "password"}]

# For each framework, `own` returns its result, `stream` its stream, and `other` is another kind of its agent.
MORE_EXPORTS = {
    "ai-sdk": """
        export const own = (prompt) => agent.generate({ prompt });
        export const stream = (prompt) => agent.stream({ prompt });
        export const other = agent;
    """,
    "openai-agents": """
        import { run } from "@openai/agents";
        export const own = (text) => run(agent, text);
        export const stream = (text) => run(agent, text, { stream: true });
        const polite = tool({ name: "lookup_order", description: "", errorFunction: () => "Ask again later.",
          parameters: z.object({ order: z.string() }), execute: async ({ order }) => findOrder(order) });
        const refunds = agent.clone({ tools: [polite, issueRefund] });
        export const other = new Agent({ name: "Desk", model: "gpt-4o-mini", handoffs: [refunds] });
    """,
    "langgraph": """
        import { MemorySaver, MessagesAnnotation, StateGraph } from "@langchain/langgraph";
        export const own = (content) => agent.invoke({ messages: [{ role: "user", content }] });
        export const stream = (content) => agent.stream({ messages: [{ role: "user", content }] });
        export const other = new StateGraph(MessagesAnnotation).addNode("refunds", agent.graph)
          .addEdge("__start__", "refunds").compile({ checkpointer: new MemorySaver() });
    """,
    "mastra": """
        import { Mastra } from "@mastra/core";
        import { InMemoryStore } from "@mastra/core/storage";
        import { Memory } from "@mastra/memory";
        export const own = (text) => agent.generate(text);
        export const stream = (text) => agent.stream(text);
        const remembers = new Agent({ id: "r", name: "R", instructions, memory: new Memory(),
          model: openai.chat("gpt-4o-mini"), tools: await agent.listTools() });
        export const other = new Mastra({ agents: { remembers }, storage: new InMemoryStore() });
    """,
}


def set_up(project, fake, framework):
    copy_example(project, fake, framework)
    project.write("agent.ts", ((project / "agent.ts").read_text() + MORE_EXPORTS[framework]).encode())


def make_suite(export, cases):
    listed = [{"id": name, "checks": ANY} | case for name, case in cases.items()]
    return {"name": export, "agent": {"type": "node", "module": f"agent.ts:{export}"}, "cases": listed}


def run_once(project):
    result = project.run("--runs", 1)
    assert result.code in (0, 1), result.text
    return {name: found[-1] for name, found in trials(project).items()}


def list_calls(trial):
    return [(call["name"], call["args"], call.get("result")) for call in trial["reply"]["tool_calls"]]


def list_failed(trial):
    return [call["name"] for call in trial["reply"]["tool_calls"] if call.get("error")]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_adapter_alone_gives_answers_tools_usage_sessions_and_files(project, fake, framework):
    set_up(project, fake, framework)
    project.write("a.png", PNG)
    project.write("b.pdf", PDF)
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    cases = {
        "refund": {"input": "Refund order 1042"},
        "raises": {"input": "Refund order 7"},
        "talk": {"conversation": [{"input": "Refund order 1042"}, {"input": "Thanks"}]},
        "again": {"conversation": [{"input": "Hello"}, {"input": "Thanks"}], "history": history},
        "files": {"input": "Read these", "attachments": ["a.png", "b.pdf"]},
    }
    own = {"own": {"input": "Refund order 1042"}, "own-raises": {"input": "Refund order 7"}}
    project.config(suites=[make_suite("agent", cases), make_suite("own", own)], concurrency=1, observe=False)
    found = run_once(project)
    for name in ("refund", "own"):
        assert found[name]["reply"]["output"] == "questions: 1, results: 2", found[name]
        assert list_calls(found[name]) == [LOOKUP, REFUND]
        usage = found[name]["usage"]
        assert (usage["input_tokens"], usage["output_tokens"]) == (3 * Usage().input, 3 * Usage().output)
    assert list_failed(found["raises"]) == list_failed(found["own-raises"]) == ["lookup_order"]
    assert "questions: 2, results: 2" in json.dumps(found["talk"])
    assert "questions: 3, results: 0" in json.dumps(found["again"])
    [sent] = (text for text in (json.dumps(call.body) for call in fake.calls) if "Read these" in text)
    assert f"data:image/png;base64,{base64.b64encode(PNG).decode()}" in sent
    assert f"data:application/pdf;base64,{base64.b64encode(PDF).decode()}" in sent


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_handoffs_threads_and_mocks_work_and_a_stream_is_refused(project, fake, framework):
    set_up(project, fake, framework)
    if framework == "langgraph":
        edit(project, "agent.ts", 'model: "gpt-4o-mini" })', 'model: "gpt-4o-mini", maxRetries: 2 })')
    hands_off = framework == "openai-agents"
    prefix = "Please transfer me. " if hands_off else ""
    refund = {"input": f"{prefix}Refund order 1042"}
    mocks = {"lookup_order": {"returns": {"total": 9}}, "issue_refund": {"raises": "card declined"}}
    cases = {
        "mocked": refund | {"mocks": mocks},
        "real": refund,
        "raises": {"input": f"{prefix}Refund order 7"},
        "talk": {"conversation": [refund, {"input": "Thanks"}]},
        "retried": {"conversation": [refund, {"input": "flaky"}]},
        "apart": {"conversation": [{"input": "Hello"}, {"input": "Thanks"}]},
    }
    suites = [make_suite("other", cases), make_suite("stream", {"stream": {"input": "Hello"}})]
    project.config(suites=suites, concurrency=1)
    found = run_once(project)
    assert list_calls(found["real"])[hands_off:] == [LOOKUP, REFUND], found["real"]
    assert (list_calls(found["real"])[0][0] == "transfer_to_Refunds") == hands_off
    assert found["real"]["usage"]["cost_usd"] > 0
    assert list_calls(found["mocked"])[hands_off][2] == {"total": 9}, found["mocked"]
    assert list_failed(found["mocked"]) == ["issue_refund"]
    assert list_failed(found["raises"]) == ["lookup_order"]
    for name in ("talk", "retried"):
        assert f"questions: 2, results: {2 + hands_off}" in json.dumps(found[name]), found[name]
    assert trials(project)["retried"][0]["outcome"] == "outage"
    assert "questions: 2, results: 0" in json.dumps(found["apart"])
    assert "the answer is not text or JSON" in found["stream"]["error"]


GRAPHS = """
    import { AIMessage } from "@langchain/core/messages";
    import { Annotation, MessagesAnnotation, StateGraph, interrupt } from "@langchain/langgraph";
    const State = Annotation.Root({ ...MessagesAnnotation.spec, mode: Annotation(), answer: Annotation() });
    const steps = {
      named: () => ({ answer: "42", messages: [new AIMessage("Thinking")] }),
      silent: () => ({}),
      paused: () => interrupt("Sure?"),
    };
    const step = (state) => steps[state.mode ?? state.messages.at(-1).content]();
    export const graph = new StateGraph(State).addNode("step", step).addEdge("__start__", "step").compile();
    export const own = () => ({ output: "mine", messages: [new AIMessage("Thinking")] });
"""


def test_a_graph_answers_only_with_what_it_wrote(project):
    install_frameworks(project)
    project.write("agent.ts", GRAPHS)
    cases = {
        "named": {"input": {"mode": "named"}},
        "silent": {"input": "silent"},
        "paused": {"conversation": [{"input": "paused"}, {"input": "named"}]},
    }
    suites = [make_suite("graph", cases), make_suite("own", {"own": {"input": "Hello"}})]
    project.config(suites=suites, concurrency=1)
    found = run_once(project)
    assert [found[name]["reply"]["output"] for name in ("named", "own")] == ["42", "mine"]
    assert "answered with nothing" in found["silent"]["error"]
    assert "paused for an interrupt" in found["paused"]["error"]
