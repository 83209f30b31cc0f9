"""How two traces differ."""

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

_MEASURES = {
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "cost_usd": "Cost",
    "latency_ms": "Time",
}
_MOST_LINES = 200
_SHOWN = 200


def diff_traces(old: Trace, new: Trace) -> dict[str, Json]:
    """None stands for what either trace does not know."""
    pair = old, new
    outputs = [trace.trial.reply.output for trace in pair if trace.answered and trace.trial.reply]
    standings = [
        {result.contract: format_contract_status(result) for result in trace.trial.contracts}
        for trace in pair
    ]
    both = len(outputs) == len(pair)
    return {
        "traces": [trace.id for trace in pair],
        "same_input": canonical.json_equal([[*old.history], [*old.turns]], [[*new.history], [*new.turns]]),
        "outcomes": [str(trace.trial.outcome) for trace in pair],
        "same_output": canonical.json_equal(*outputs) if both else None,
        "output_similarity": word_overlap(*map(canonical.as_text, outputs)) if both else None,
        "tool_calls": _changed_calls(_calls(old), _calls(new)),
        "models": [list(trace.trial.usage.models) for trace in pair],
        "model_calls": [len(_requests(trace)) for trace in pair],
        "first_changed_request": _first_changed_request(_requests(old), _requests(new)),
        **{name: [getattr(trace.trial.usage, name) for trace in pair] for name in _MEASURES},
        "contracts": {
            name: [side.get(name) for side in standings]
            for name in standings[0] | standings[1]
            if standings[0].get(name) != standings[1].get(name)
        },
    }


def format_trace_diff(old: Trace, new: Trace) -> Iterator[str]:
    found = diff_traces(old, new)
    yield f"- {old.id}\n+ {new.id}"
    if not found["same_input"]:
        yield "The inputs differ."
        yield from (
            f"{sign} {truncate(canonical.to_json(it.input), _SHOWN)}" for sign, it in (("-", old), ("+", new))
        )
    for label, key in (("Outcome", "outcomes"), ("Models", "models"), ("Model calls", "model_calls")):
        before, now = (", ".join(it) or "none" if isinstance(it, list) else it for it in found[key])
        yield from [f"{label}: {before} → {now}"] * (before != now)
    if request := found["first_changed_request"]:
        yield f"Model call {request['number']} is the first that was sent something else:"
        yield from request["lines"]
    if block := diff_steps(list_steps(old.trial, None), list_steps(new.trial, None), _MOST_LINES):
        yield block.text
    yield f"Tool calls: {_about_calls(found['tool_calls'])}"
    if found["same_output"] is not None:
        likeness = f"different, with {found['output_similarity']:.0%} of the words in common"
        yield f"Output: {'the same' if found['same_output'] else likeness}"
    for name, label in _MEASURES.items():
        before, now = found[name]
        if before is not None or now is not None:
            yield f"{label}: {_change(name, before, now)}"
    for name, sides in found["contracts"].items():
        yield f"Contract `{name}`: {' → '.join(side or 'not applied' for side in sides)}"


def _about_calls(changes: Json) -> str:
    if not changes:
        return "not known in both" if changes is None else "the same"
    return ", ".join(f"{canonical.to_json(it['name'])} {it['change']}" for it in changes)


def _change(unit: str, before: float | None, now: float | None) -> str:
    sides = " → ".join("unknown" if value is None else format_amount(unit, value) for value in (before, now))
    if before is None or now is None or before == now:
        return sides
    return f"{sides} ({'+' if now > before else '−'}{format_amount(unit, abs(now - before))})"


def _calls(trace: Trace) -> list[ToolCall] | None:
    replies = [*trace.trial.earlier, trace.trial.reply]
    if any(reply is None or reply.tool_calls is None for reply in replies):
        return None
    return [call for reply in replies if reply for call in reply.tool_calls or ()]


def _changed_calls(old: Sequence[ToolCall] | None, new: Sequence[ToolCall] | None) -> Json:
    """Lined up by name, so that one call more does not make all the later ones look changed."""
    if old is None or new is None:
        return None
    changes: list[Json] = []
    names = difflib.SequenceMatcher(None, [it.name for it in old], [it.name for it in new], autojunk=False)
    for tag, start, end, new_start, new_end in names.get_opcodes():
        before, now = old[start:end], new[new_start:new_end]
        if tag != "equal":
            changes += ({"change": "removed", "name": it.name, "before": _facts(it)} for it in before)
            changes += ({"change": "added", "name": it.name, "now": _facts(it)} for it in now)
            continue
        changes += (
            {"change": "changed", "name": call.name, "before": _facts(was), "now": _facts(call)}
            for was, call in zip(before, now, strict=True)
            if not canonical.json_equal(_facts(was), _facts(call))
        )
    return changes


def _facts(call: ToolCall) -> Json:
    return {"args": call.args, "result": call.result, "error": call.error}


def _requests(trace: Trace) -> list[Json]:
    return [step.request for step in trace.steps if step.kind == "model" and isinstance(step.request, dict)]


def _first_changed_request(old: Sequence[Json], new: Sequence[Json]) -> Json:
    for number, pair in enumerate(zip(old, new, strict=False), 1):
        if lines := RequestMatcher(()).differences("model", *pair):
            return {"number": number, "lines": lines}
    return None
