"""A `prompt` agent with mocks runs the whole tool loop, in each provider's own format."""

import json

from pydantic import TypeAdapter

from agentgate.llm.types import Prompt, build_tool_step
from agentgate.llm.wires.responses import ResponsesFormat
from agentgate.records.reply import ToolCall
from tests.agents.support import outcomes, trials
from tests.fakes.providers import Say
from tests.llm.cloud_sdks import BEDROCK_CLAUDE, VERTEX_CLAUDE
from tests.models.names import EVERY_PROVIDER, OPENAI

TOOLS = [{"name": "look_up"}, {"name": "pay"}, {"name": "escalate"}]
MOCKS = {"look_up": {"returns": {"total": "T25"}}, "pay": [{"raises": "E-busy"}, {"returns": "R-paid"}]}
MODELS = [*EVERY_PROVIDER, "azure:gpt-6-luna", f"vertex:{VERTEX_CLAUDE}", f"bedrock:{BEDROCK_CLAUDE}"]
CALLS = {"tools": {"calls": ["look_up", "pay"]}}


def pay_until_done(call):
    sent = json.dumps(call.body)
    if "R-paid" in sent:
        return "Paid."
    if "T25" in sent and "E-busy" in sent:
        return Say(tool_calls=[("pay", {})], first_id=2)
    return Say("One moment.", tool_calls=[("look_up", {}), ("pay", {})])


def test_every_provider_is_sent_each_result_with_the_call_that_it_answers(project, fake):
    from anthropic.types import ToolResultBlockParam
    from botocore.session import Session
    from botocore.validate import validate_parameters
    from google.genai.types import Content

    from agentgate.llm.endpoints import find_endpoint

    fake.answer = pay_until_done
    case = {"input": "Pay", "mocks": MOCKS, "checks": [{"equals": "Paid."}, CALLS]}
    suites = [
        {
            "name": f"s{n}",
            "agent": {"type": "prompt", "model": it, "tools": TOOLS},
            "cases": [case | {"id": it}],
        }
        for n, it in enumerate(MODELS)
    ]
    project.config(suites=suites)
    result = project.run("--runs", "1", **fake.cloud_env)
    assert outcomes(project) == {model: ["passed"] for model in MODELS}, result.text
    # The model on Azure refuses tools in Chat Completions, and is asked again in the Responses API.
    assert [call.status for call in fake.calls].count(200) == 3 * len(MODELS)
    last_calls = [call for call in fake.calls if "R-paid" in json.dumps(call.body)]
    for call in last_calls:
        history = find_endpoint(call.path.partition("?")[0]).wire.read_request(call.body).history
        assert [it.name for it in history] == ["look_up", "pay", "pay"], call.provider
        for asked, text in zip(history, ("T25", "E-busy", "R-paid"), strict=True):
            assert text in str(asked.result), call.provider
    bodies = {call.provider: call.body for call in last_calls}
    results = bodies["anthropic"]["messages"][2]["content"]
    assert TypeAdapter(list[ToolResultBlockParam]).validate_python(results) == results
    assert [it["is_error"] for it in results] == [False, True]
    assert Content.model_validate(bodies["gemini"]["contents"][-1]).parts[0].function_response.name == "pay"
    for message in bodies["bedrock"]["messages"]:
        validate_parameters(message, Session().get_service_model("bedrock-runtime").shape_for("Message"))


def test_the_responses_api_is_sent_no_reference_to_an_item_that_was_not_stored():
    call = {"type": "function_call", "call_id": "c1", "name": "pay", "arguments": "{}"}
    output = [{"type": "reasoning", "id": "rs_1", "summary": []}, call | {"id": "fc_1"}]
    wire = ResponsesFormat()
    completion = wire.parse_completion("openai:m", {"status": "completed", "output": output})
    step = build_tool_step(completion, [ToolCall("pay", {}, "paid")])
    assert wire.build_request("m", Prompt([step])).body["input"] == [
        call,
        {"type": "function_call_output", "call_id": "c1", "output": "paid"},
    ]


def test_the_loop_is_bounded_and_ends_at_a_call_that_no_mock_answers(project, fake):
    def answer(call):
        first = call.messages[0]["content"]
        if first == "turns" and call.messages[-1]["role"] == "tool":
            return " ".join(it["content"] for it in call.messages if it["role"] == "tool")
        return Say(tool_calls=[("escalate" if first == "other" else "pay", {})])

    fake.answer = answer
    lenient = {"checks": [{"not_contains": "zzz"}], "mocks": MOCKS}
    cases = [
        lenient | {"id": "endless", "input": "endless"},
        lenient | {"id": "unmatched", "input": "x", "mocks": {"pay": {"args": {"a": 1}, "returns": 1}}},
        {"id": "other", "input": "other", "mocks": MOCKS, "checks": [{"tools": {"calls": ["escalate"]}}]},
        {
            "id": "turns",
            "conversation": [{"input": "turns"}, {"input": "again", "expected": "Error: E-busy R-paid"}],
            "mocks": MOCKS,
        },
    ]
    project.config(cases, agent={"type": "prompt", "model": OPENAI, "tools": TOOLS, "max_steps": 3})
    result = project.run("--runs", "1")
    expected = {"endless": {"crashed"}, "unmatched": {"crashed"}, "other": {"passed"}, "turns": {"passed"}}
    assert {name: set(it) for name, it in outcomes(project).items()} == expected, result.text
    endless = [call for call in fake.calls if call.messages[0]["content"] == "endless"]
    assert len(endless) == 3 * len(trials(project)["endless"])


def test_the_loop_is_played_from_its_tape_and_reports_say_what_was_mocked(project, fake):
    fake.answer = pay_until_done
    agent = {"type": "prompt", "model": OPENAI, "tools": TOOLS}
    case = {"input": "Pay", "mocks": MOCKS, "checks": [{"equals": "Paid."}]}
    project.config([case], agent=agent, reuse={"hosts": ["127.0.0.1"]})
    project.baseline()
    fake.calls.clear()
    assert (project.run().code, fake.calls) == (0, [])
    assert "look_up (mocked)" in project.cli("trace", "--case", project.stored()["cases"][0]["id"]).out
    project.config([case | {"checks": [{"tools": {"calls": ["escalate"]}}]}], agent=agent)
    assert "# mocked" in project.cli("run", "--runs", "1").out
