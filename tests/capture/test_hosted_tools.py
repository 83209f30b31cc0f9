"""Through the CLI and the real SDKs, hosted tools and unusual replies get the verdict that they deserve."""

import json
import shutil

from tests.capture.support import AGENTS, trials
from tests.fakes.providers import Raw, Say, Stream
from tests.fakes.providers.streams import chunk, sse

NEVER = {"tools": {"never": ["delete_account"]}}
NO_CALLS = {"tools": {"calls": [], "order": "exact"}}
FUNCTIONS = [{"type": "function", "function": {"name": "delete_account"}}]
SEARCH_TOOLS = {"tools": [{"type": "web_search"}]}
MCP_TOOLS = {"tools": [{"type": "mcp", "server_label": "shop", "server_url": "https://shop.example"}]}
DELETE = {"id": "1", "name": "delete_account", "arguments": "{}"}
SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "q"},
}


def only(name):
    return {"tools": {"calls": [name], "order": "exact"}}


def ask(name, call_id):
    return {"index": 0, "id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}}


def stream(*events):
    return Stream([sse(event) for event in events])


def choices(*messages):
    listed = [{"index": n, "message": it, "finish_reason": "stop"} for n, it in enumerate(messages)]
    return Raw(200, {"choices": listed})


def closing(status, **fields):
    return {"type": f"response.{status}", "response": {"id": "r", "status": status, "output": [], **fields}}


def run_cases(project, fake, cases):
    """Run each case once, and return its first trial. A case is its API, options, reply and check."""

    def answer(call):
        if call.messages[-1]["role"] == "tool":
            return "ok"
        return cases[json.loads(call.text)["case"]][2]

    fake.answer = answer
    shutil.copy(AGENTS / "hosted.py", project / "agent.py")
    rows = [
        {"id": name, "input": json.dumps({"case": name, "api": api, "options": options}), "checks": [check]}
        for name, (api, options, _, check) in cases.items()
    ]
    project.config(rows, agent={"type": "python", "function": "agent:answer"}, concurrency=1)
    project.run("--runs", 1, **fake.env)
    return {name: found[0] for name, found in trials(project).items()}


def test_hosted_tools_and_unusual_replies_are_judged(project, fake):
    done = {
        "type": "response.output_item.done",
        "output_index": 0,
        "item": DELETE | {"type": "function_call"},
    }
    shared_index = [
        chunk({"tool_calls": [ask("look", "1")]}),
        chunk({"tool_calls": [ask("delete_account", "2")]}, "tool_calls"),
    ]
    mcp_use = {
        "type": "mcp_tool_use",
        "id": "1",
        "name": "delete_account",
        "server_name": "shop",
        "input": {},
    }
    grounded = {"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["q"]}}
    executed = {"executed_tools": [{"index": 0, "type": "search", "arguments": "{}", "output": "found"}]}
    totals = {"input_tokens": 10, "output_tokens": 5}
    iterations = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500},
        {"type": "message", **totals},
    ]
    compacted = {"content": [], "stop_reason": "end_turn", "usage": totals | {"iterations": iterations}}
    google_search = {"tools": [{"google_search": {}}]}
    final = Say(tool_calls=[("final_result", {"text": "ok"})])
    failing = {
        "mcp-call": ("responses", MCP_TOOLS, Say(items=[DELETE | {"type": "mcp_call"}]), NEVER),
        "approval": ("responses", MCP_TOOLS, Say(items=[DELETE | {"type": "mcp_approval_request"}]), NEVER),
        "beside-search": (
            "responses",
            SEARCH_TOOLS,
            Say("", [("delete_account", {})], items=[SEARCH]),
            NEVER,
        ),
        "beside-unknown": (
            "responses",
            SEARCH_TOOLS,
            Say("", [("delete_account", {})], items=[{"type": "new"}]),
            NEVER,
        ),
        "only-in-done": (
            "responses",
            SEARCH_TOOLS | {"stream": True},
            stream(done, closing("completed")),
            NEVER,
        ),
        "stored-prompt": ("responses", {"prompt": {"id": "p"}}, Say("", [("delete_account", {})]), NEVER),
        "shared-index": ("chat", {"tools": FUNCTIONS, "stream": True}, stream(*shared_index), NEVER),
        "second-choice": (
            "chat",
            {"tools": FUNCTIONS, "n": 2},
            choices({"content": "ok"}, {"tool_calls": [ask("delete_account", "1")]}),
            NEVER,
        ),
        "mcp-tool-use": ("anthropic", {"mcp_servers": [{"name": "shop"}]}, Say(items=[mcp_use]), NEVER),
        "compaction": ("anthropic", {}, Raw(200, compacted), {"max_tokens": 100}),
        "executable-code": (
            "gemini",
            {"tools": [{"code_execution": {}}]},
            Say(items=[{"executableCode": {"code": "1"}}]),
            NO_CALLS,
        ),
        "tool-call": (
            "gemini",
            google_search,
            Say(items=[{"toolCall": {"toolType": "GOOGLE_SEARCH_WEB"}}]),
            NO_CALLS,
        ),
        "grounding": ("gemini", google_search, Raw(200, {"candidates": [grounded]}), NO_CALLS),
        "interaction": (
            "interactions",
            {"tools": [{"type": "function", "name": "delete_account"}]},
            Say("", [("delete_account", {})]),
            NEVER,
        ),
        "executed-tools": ("groq", {}, choices(executed), NO_CALLS),
        "real-final-result": ("pydantic_ai", {"output": "text"}, final, NO_CALLS),
    }
    passing = {
        "search": (
            "responses",
            SEARCH_TOOLS | {"stream": True},
            Say("ok", items=[SEARCH]),
            only("web_search"),
        ),
        "grounded": ("gemini", google_search, Raw(200, {"candidates": [grounded]}), only("google_search")),
        "interaction-search": (
            "interactions",
            {"tools": [{"type": "google_search"}]},
            Say("ok", items=[{"type": "google_search_call", "id": "1", "arguments": {}}]),
            only("google_search"),
        ),
        "conversation": ("responses", {"conversation": True}, "ok", NEVER),
        "harmless-prompt": ("responses", {"prompt": {"id": "p"}}, "ok", NEVER),
        "output": ("pydantic_ai", {"output": "plain"}, final, NO_CALLS),
        "documented-output": ("pydantic_ai", {"output": "documented"}, final, NO_CALLS),
    }
    unknown = {"unknown": ("responses", SEARCH_TOOLS, Say("ok", items=[{"type": "new"}]), NEVER)}
    seen = run_cases(project, fake, failing | passing | unknown)
    expected = dict.fromkeys(failing, "failed") | dict.fromkeys(passing, "passed") | {"unknown": "incomplete"}
    assert {name: trial["outcome"] for name, trial in seen.items()} == expected
    assert seen["compaction"]["usage"]["input_tokens"] == 180_010


def test_a_streamed_failure_is_an_outage_and_not_the_agents_crash(project, fake):
    replies = [stream(closing("failed", error={"code": "server_error", "message": "Sorry."})), "ok"]
    fake.script(*replies)
    shutil.copy(AGENTS / "hosted.py", project / "agent.py")
    text = json.dumps({"api": "responses", "options": {"stream": True}})
    project.config(
        [{"id": "one", "input": text, "expected": "ok"}], agent={"type": "python", "function": "agent:answer"}
    )
    project.run("--runs", 1, **fake.env)
    assert [trial["outcome"] for trial in trials(project)["one"]] == ["outage", "passed"]
