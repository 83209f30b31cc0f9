"""HTTP endpoints with their own request and reply formats, through `agent.body` and `agent.reply`."""

import time

import pytest

from agentgate.agents.envelope import parse_response
from agentgate.agents.reply_paths import ReplyPaths, extract_envelope
from tests.agents.support import first_trials, lenient_cases, outcomes

AWKWARD = 'a "quote", {{history}}\n\\1'


def test_a_body_template_and_reply_paths_fit_any_endpoint(project, serve):
    data = {"answer": "Done", "steps": [{"name": "pay", "input": {"n": 1}}], "in": 3, "out": 4, "usd": 0.5}
    agent = serve(lambda request: {"data": data if request.body["n"] else {}})
    body = {"q": "Say: {{ input.text }}", "n": "{{input.n}}", "chat": [{"role": "system"}, "{{history}}"]}
    reply = {"output": ["/text", "data.answer"], "tool_calls": "$.data.steps[*]", "cost_usd": "/data/usd"}
    reply |= {"input_tokens": "data.in", "output_tokens": "data.out"}
    checks = [
        {"equals": "Done"},
        {"tools": {"calls": [{"name": "pay", "args": {"n": 1}}]}},
        {"max_tokens": 7},
    ]
    inputs = {"fine": {"text": AWKWARD, "n": 1}, "empty": {"text": "", "n": 0}, "lacking": {"n": 1}}
    cases = [{"id": name, "input": one, "checks": checks} for name, one in inputs.items()]
    project.config(cases, agent=agent.settings | {"body": body, "reply": reply}, concurrency=1)
    result = project.run("--runs", 1)
    assert agent.requests[0].body == {"q": f"Say: {AWKWARD}", "n": 1, "chat": [{"role": "system"}]}
    assert outcomes(project) == {"fine": ["passed"], "empty": ["crashed"], "lacking": ["outage"]}
    assert result.json["cost_usd"] == 0.5
    assert "{{ input.text }}" in first_trials(project)["lacking"]["error"]


@pytest.mark.parametrize(("body", "silence"), [({"tools": []}, "passed"), (None, "incomplete")])
def test_a_chat_endpoint_needs_no_code(project, serve, body, silence):
    call = {"type": "function", "function": {"name": "pay", "arguments": '{"n": 1}'}}
    replies = {
        "calls": {"content": None, "tool_calls": [call]},
        "talks": {"content": "Hello"},
        "empty": {"content": None},
    }
    usage = {"prompt_tokens": 3, "completion_tokens": 4}
    agent = serve(
        lambda r: {"choices": [{"message": replies[r.body["messages"][0]["content"]]}], "usage": usage}
    )
    checks = [{"tools": {"never": {"name": "pay", "args": {"n": 1}}}}, {"max_tokens": 7}]
    settings = agent.settings | {"api": "openai", "model": "small", "body": body}
    project.config(lenient_cases(replies), agent=settings, suite={"checks": checks}, concurrency=1)
    project.run("--runs", 1)
    asked = {"model": "small", "messages": [{"role": "user", "content": "calls"}]}
    assert agent.requests[0].body == asked | (body or {})
    assert outcomes(project) == {"calls": ["failed"], "talks": [silence], "empty": ["crashed"]}


@pytest.mark.parametrize(
    ("path", "steps", "names"),
    [
        ("$.steps[*]", [], []),
        ("$.steps[?@.type == 'tool']", [{"type": "text"}], []),
        ("$.steps[?@.type == 'tool']", [{"type": "tool", "name": "a"}], ["a"]),
        ("$.steps[*].calls", [{"calls": [{"name": "a"}]}, {}, {"calls": [{"name": "b"}]}], ["a", "b"]),
        ("$.steps[*].calls[*]", [], []),
        ("$.steps[*].misspelt", [{"calls": [{"name": "a"}]}], None),
        ("$.misspelt[*]", [], None),
    ],
)
def test_no_tool_calls_is_distinguished_from_unreported_tool_calls(path, steps, names):
    envelope = extract_envelope({"output": "a", "steps": steps}, ReplyPaths(tool_calls=(path,)))
    calls = parse_response(envelope, 0).reply.tool_calls
    assert (None if calls is None else [call.name for call in calls]) == names


@pytest.mark.parametrize("part", [{}, {"input_tokens": 4}, {"output_tokens": 4}])
def test_total_tokens_fills_in_a_missing_count(part):
    usage = parse_response({"output": "a", "usage": {"total_tokens": 9, **part}}, 0).usage
    assert usage.input_tokens + usage.output_tokens == 9


def test_a_case_may_take_longer_than_the_agent_is_given(project, serve):
    agent = serve(lambda request: time.sleep(1) or {"output": "Done"})
    usual, patient = lenient_cases(["usual", "patient"])
    project.config([usual, patient | {"timeout": 30}], agent=agent.settings | {"timeout": 0.5})
    project.run("--runs", 1)
    assert outcomes(project) == {"usual": ["crashed"], "patient": ["passed"]}
