"""`trace diff`: how two traces differ in their requests, tool calls, output, cost and contracts."""

import difflib
from collections.abc import Iterator, Sequence

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.capture.cassette import RequestMatcher
from agentgate.phrase import format_amount, truncate
from agentgate.records.reply import ToolCall
from agentgate.records.trace import Trace
from agentgate.report.trace import format_contract_status
from agentgate.report.transcript import diff_steps, list_steps
from agentgate.similarity import word_overlap

_MEASURE_LABELS = {
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "cost_usd": "Cost",
    "latency_ms": "Time",
}
_MAX_DIFF_LINES = 200
_MAX_INPUT_CHARACTERS = 200


def diff_traces(old: Trace, new: Trace) -> dict[str, Json]:
    """Return the differences as JSON. None stands for what either trace does not know."""
    traces = (old, new)
    outputs = [trace.trial.reply.output for trace in traces if trace.answered and trace.trial.reply]
    same_output = None
    similarity = None
    if len(outputs) == len(traces):
        same_output = canonical.json_equal(*outputs)
        similarity = word_overlap(*map(canonical.as_text, outputs))
    return {
        "traces": [trace.id for trace in traces],
        "same_input": canonical.json_equal([[*old.history], [*old.turns]], [[*new.history], [*new.turns]]),
        "outcomes": [str(trace.trial.outcome) for trace in traces],
        "same_output": same_output,
        "output_similarity": similarity,
        "tool_calls": _diff_tool_calls(_list_tool_calls(old), _list_tool_calls(new)),
        "models": [list(trace.trial.usage.models) for trace in traces],
        "model_calls": [len(_list_model_requests(trace)) for trace in traces],
        "first_changed_request": _find_changed_request(_list_model_requests(old), _list_model_requests(new)),
        **{name: [getattr(trace.trial.usage, name) for trace in traces] for name in _MEASURE_LABELS},
        "contracts": _diff_contracts(old, new),
    }


def format_trace_diff(old: Trace, new: Trace) -> Iterator[str]:
    """Yield the differences as lines for a terminal."""
    diff = diff_traces(old, new)
    yield f"- {old.id}\n+ {new.id}"
    if not diff["same_input"]:
        yield "The inputs differ."
        yield f"- {truncate(canonical.to_json(old.input), _MAX_INPUT_CHARACTERS)}"
        yield f"+ {truncate(canonical.to_json(new.input), _MAX_INPUT_CHARACTERS)}"
    models = [", ".join(names) or "none" for names in diff["models"]]
    summaries = {"Outcome": diff["outcomes"], "Models": models, "Model calls": diff["model_calls"]}
    for label, (before, after) in summaries.items():
        if before != after:
            yield f"{label}: {before} → {after}"
    if request := diff["first_changed_request"]:
        yield f"Model call {request['number']} is the first that was sent something else:"
        yield from request["lines"]
    if block := diff_steps(list_steps(old.trial, None), list_steps(new.trial, None), _MAX_DIFF_LINES):
        yield block.text
    yield f"Tool calls: {_format_call_changes(diff['tool_calls'])}"
    if diff["same_output"]:
        yield "Output: the same"
    elif diff["same_output"] is not None:
        yield f"Output: different, with {diff['output_similarity']:.0%} of the words in common"
    for name, label in _MEASURE_LABELS.items():
        if diff[name] != [None, None]:
            yield f"{label}: {_format_measure_change(name, *diff[name])}"
    for name, statuses in diff["contracts"].items():
        yield f"Contract `{name}`: {' → '.join(status or 'not applied' for status in statuses)}"


def _format_call_changes(changes: Json) -> str:
    if changes is None:
        return "not known in both"
    if not changes:
        return "the same"
    return ", ".join(f"{canonical.to_json(change['name'])} {change['change']}" for change in changes)


def _format_measure_change(unit: str, before: float | None, after: float | None) -> str:
    text = " → ".join("unknown" if value is None else format_amount(unit, value) for value in (before, after))
    if before is None or after is None or before == after:
        return text
    sign = "+" if after > before else "−"
    return f"{text} ({sign}{format_amount(unit, abs(after - before))})"


def _diff_contracts(old: Trace, new: Trace) -> dict[str, list[str | None]]:
    before = {result.contract: format_contract_status(result) for result in old.trial.contracts}
    after = {result.contract: format_contract_status(result) for result in new.trial.contracts}
    return {
        name: [before.get(name), after.get(name)]
        for name in before | after
        if before.get(name) != after.get(name)
    }


def _list_tool_calls(trace: Trace) -> list[ToolCall] | None:
    calls: list[ToolCall] = []
    for reply in (*trace.trial.earlier, trace.trial.reply):
        if reply is None or reply.tool_calls is None:
            return None
        calls += reply.tool_calls
    return calls


def _diff_tool_calls(old: Sequence[ToolCall] | None, new: Sequence[ToolCall] | None) -> Json:
    """The calls are aligned by name, so that one extra call does not make all later ones look changed."""
    if old is None or new is None:
        return None
    old_names = [call.name for call in old]
    new_names = [call.name for call in new]
    alignment = difflib.SequenceMatcher(None, old_names, new_names, autojunk=False)
    changes: list[Json] = []
    for tag, old_start, old_end, new_start, new_end in alignment.get_opcodes():
        old_calls = old[old_start:old_end]
        new_calls = new[new_start:new_end]
        if tag != "equal":
            changes += (
                {"change": "removed", "name": call.name, "before": _to_json(call)} for call in old_calls
            )
            changes += ({"change": "added", "name": call.name, "now": _to_json(call)} for call in new_calls)
            continue
        changes += (
            {"change": "changed", "name": after.name, "before": _to_json(before), "now": _to_json(after)}
            for before, after in zip(old_calls, new_calls, strict=True)
            if not canonical.json_equal(_to_json(before), _to_json(after))
        )
    return changes


def _to_json(call: ToolCall) -> Json:
    return {"args": call.args, "result": call.result, "error": call.error}


def _list_model_requests(trace: Trace) -> list[Json]:
    return [step.request for step in trace.steps if step.kind == "model" and isinstance(step.request, dict)]


def _find_changed_request(old: Sequence[Json], new: Sequence[Json]) -> Json:
    for number, (before, after) in enumerate(zip(old, new, strict=False), 1):
        if lines := RequestMatcher(()).differences("model", before, after):
            return {"number": number, "lines": lines}
    return None
