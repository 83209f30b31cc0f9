"""Properties of the join, on conversations that are simulated together with the truth about them."""

import json
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate.capture.asked_calls import ModelStep
from agentgate.capture.model_exchange import read
from agentgate.capture.recording import RecordedResponse, RecordedStep
from agentgate.capture.timeline import ToolRun, build_timeline
from agentgate.records.reply import ToolCall
from agentgate.redact import Redactor


@dataclass
class Planned:
    name: str
    amount: int
    raises: bool
    is_reported: bool


CALLS = st.builds(
    Planned, st.sampled_from(["pay", "look", "wrapped"]), st.integers(0, 1), st.booleans(), st.booleans()
)
MESSAGES = st.lists(st.tuples(st.lists(CALLS, min_size=1, max_size=3), st.booleans()), max_size=5)
ID_STYLES = {"unique": "call_{message}_{index}", "reused": "call_{index}", "none": ""}


def exchange(began, messages, answer):
    body = {"model": "gpt-4o-mini", "messages": list(messages)}
    response = {"choices": [{"message": answer, "finish_reason": "stop"}]}
    step = RecordedStep(
        kind="model",
        name="openai",
        request={"method": "POST", "path": "/chat/completions", "body": body},
        response=RecordedResponse(status=200, body=response),
    )
    return ModelStep(began, began + 0.5, read(step, {}, Redactor()))


def simulate(plan, id_style, *, results_repeat, repeats_calls=True):
    """Return the steps and the report of an agent that follows the plan, and the calls that it made."""
    messages = [{"role": "user", "content": "Hello"}]
    steps, report, truth = [], [], []
    for number, (calls, is_dropped) in enumerate(plan):
        ids = [ID_STYLES[id_style].format(message=number, index=index) for index in range(len(calls))]
        functions = [{"name": call.name, "arguments": json.dumps({"amount": call.amount})} for call in calls]
        asked = [
            {"id": it, "type": "function", "function": function}
            for it, function in zip(ids, functions, strict=True)
        ]
        answer = {"role": "assistant", "content": None, "tool_calls": asked}
        steps.append(exchange(number, messages, answer))
        if is_dropped:
            truth += [(call.name, call.amount, "skipped") for call in calls if call.name != "wrapped"]
            continue
        if repeats_calls:
            messages.append(answer)
        for index, (call, call_id) in enumerate(zip(calls, ids, strict=True)):
            text = "ok" if results_repeat else f"result {number}.{index}"
            error = f"Error: {text}" if call.raises else ""
            args, result = {"amount": call.amount}, None if error else text
            messages.append({"role": "tool", "tool_call_id": call_id, "content": error or text})
            truth.append((call.name, call.amount, error or text))
            if call.name == "wrapped":
                steps.append(ToolRun(number + 0.6, ToolCall(call.name, args, result, error, "ran")))
            if call.is_reported:
                report.append(ToolCall(call.name, args))
    steps.append(exchange(len(plan), messages, {"role": "assistant", "content": "Done."}))
    return steps, report, truth


def summarise(call):
    outcome = "skipped" if call.seen == "skipped" else call.error or call.result
    return call.name, call.args["amount"], outcome


@settings(max_examples=300, derandomize=True, deadline=None)
@given(MESSAGES, st.sampled_from(list(ID_STYLES)), st.booleans(), st.booleans())
def test_every_call_counts_once_with_its_own_outcome(plan, id_style, results_repeat, repeats_calls):
    steps, report, truth = simulate(
        plan, id_style, results_repeat=results_repeat, repeats_calls=repeats_calls
    )
    timeline = build_timeline(steps, reported=report, watched=["wrapped"])
    found = [summarise(call) for call in timeline.calls]
    # A wrapped tool takes its place when it runs, which is after the others of its message were asked for.
    for is_wrapped in (True, False):
        assert [it for it in found if (it[0] == "wrapped") == is_wrapped] == [
            it for it in truth if (it[0] == "wrapped") == is_wrapped
        ]
    batches = [call.batch for call in timeline.calls]
    assert batches == sorted(batches)
    refused = [call for calls, is_dropped in plan if is_dropped for call in calls if call.name == "wrapped"]
    assert len(timeline.not_run) == len(refused)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(MESSAGES, st.lists(st.builds(ToolCall, st.sampled_from(["pay", "other"]), st.just({"amount": 7}))))
def test_a_report_adds_calls_and_never_hides_one(plan, invented):
    steps, _, _ = simulate(plan, "unique", results_repeat=False)
    seen = build_timeline(steps).calls
    joined = build_timeline(steps, reported=invented).calls
    assert [call for call in joined if call.args["amount"] != 7] == list(seen)
    assert [call for call in joined if call.args["amount"] == 7] == invented
