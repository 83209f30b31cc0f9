"""The text that `agentgate trace` prints: each model and tool call of one trial, and then its results."""

import sys
from collections.abc import Iterator

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.phrase import pluralize, truncate
from agentgate.records.trace import Trace, TraceStep
from agentgate.records.trial import ContractResult, Trial
from agentgate.report.terminal import format_amount_or_unknown

_MAX_VALUE_CHARACTERS = 200
# Outputs and errors may be this many times as long as other values.
_LONG_VALUE_FACTOR = 10
_ASSERTION_SIGNS = {True: "ok", False: "no", None: "??"}
_CONTINUATION = "   | "


def format_trace(trace: Trace, *, whole: bool) -> Iterator[str]:
    """Yield the trace's lines. With `whole`, nothing is truncated and each request is shown."""
    trial = trace.trial
    max_length = sys.maxsize if whole else _MAX_VALUE_CHARACTERS
    if trace.case:
        yield f"Case `{trace.case}` of the suite `{trace.suite}`"
    else:
        yield f"Suite `{trace.suite}`"
    yield from _format_turns(trace, max_length, show_requests=whole)
    if not trace.answered:
        yield _format_labelled("No answer", trial.error, max_length * _LONG_VALUE_FACTOR)
        for line in trial.stderr.splitlines():
            yield _CONTINUATION + line
    yield ""
    if not trace.steps:
        yield "No model or tool call was seen."
    yield from _format_tool_calls(trace, max_length)
    yield _format_usage(trial)
    yield from _format_checks(trace)
    for result in trial.contracts:
        yield from _format_contract(result, trace, max_length)


def format_contract_status(result: ContractResult) -> str:
    if result.violated:
        return "broken"
    if result.unobserved:
        return "not observed"
    return "held"


def _format_turns(trace: Trace, max_length: int, *, show_requests: bool) -> Iterator[str]:
    """Yield each turn's input, calls and output, up to the first turn that got no reply."""
    replies = list(trace.trial.earlier)
    if trace.answered and trace.trial.reply:
        replies.append(trace.trial.reply)
    turns_reached = len(trace.trial.earlier) + trace.answered + 1
    for turn, user_input in enumerate(trace.turns[:turns_reached], 1):
        label = "Input" if len(trace.turns) == 1 else f"Turn {turn}"
        yield _format_labelled(label, user_input, max_length)
        for number, step in enumerate(trace.steps, 1):
            if step.turn == turn:
                yield from _format_step(number, step, max_length, show_request=show_requests)
        if turn <= len(replies):
            yield _format_labelled("Output", replies[turn - 1].output, max_length * _LONG_VALUE_FACTOR)


def _format_labelled(label: str, value: Json, max_length: int) -> str:
    """Lines after the first are indented, so that the agent's text cannot pass for agentgate's own."""
    lines = truncate(canonical.as_text(value), max_length).splitlines()
    return f"{label}: " + f"\n{_CONTINUATION}".join(lines)


def _format_json(value: Json, max_length: int) -> str:
    return truncate(canonical.to_json(value), max_length)


def _join_lines(text: str) -> str:
    return " ".join(text.splitlines())


def _format_step(number: int, step: TraceStep, max_length: int, *, show_request: bool) -> Iterator[str]:
    title = _join_lines(f"{step.kind} {step.name} {step.model}".strip())
    usage = f"{step.ms:,} ms"
    if step.tokens:
        usage += f", {step.tokens.input:,} + {step.tokens.output:,} tokens"
    yield f"{number}. {title} ({usage})"
    parts = [
        ("was sent", step.request if show_request else None),
        ("said", step.text),
        *((f"asked for {_join_lines(call.name)}", call.args) for call in step.asked),
        ("ran with", step.args),
        ("gave", step.result),
        ("failed:", step.error),
    ]
    for label, value in parts:
        if value not in (None, ""):
            yield f"   {label} {_format_json(value, max_length)}"


def _format_tool_calls(trace: Trace, max_length: int) -> Iterator[str]:
    replies = trace.trial.replies
    calls = [call for reply in replies for call in reply.known_calls]
    if calls:
        yield "Tool calls: " + ", ".join(f"{_join_lines(call.name)} ({call.seen})" for call in calls)
    elif replies and all(reply.tool_calls is not None for reply in replies):
        yield "Tool calls: none"
    else:
        yield "Tool calls: unknown"
    for call in calls:
        # A call that was seen to run is a step of its own, which has shown all this.
        if call.seen not in ("ran", "mocked") or not any(step.name == call.name for step in trace.steps):
            line = f"   {_join_lines(call.name)} {_format_json(call.args, max_length)}"
            if call.problem:
                line += f" failed: {_format_json(call.problem, max_length)}"
            elif call.result is not None:
                line += f" gave {_format_json(call.result, max_length)}"
            yield line
    if gap := next((reply.gap for reply in replies if reply.gap), ""):
        yield f"Some calls may not have been seen: {_join_lines(gap)}"
    if not_run := [_join_lines(call.name) for reply in replies for call in reply.not_run]:
        yield f"Asked for and not run: {', '.join(not_run)}"


def _format_usage(trial: Trial) -> str:
    usage = trial.usage
    tokens = "unknown"
    if usage.tokens is not None:
        tokens = f"{usage.input_tokens or 0:,} + {usage.output_tokens or 0:,}"
    cost = format_amount_or_unknown("usd", usage.cost_usd)
    latency = format_amount_or_unknown("ms", usage.latency_ms)
    return f"Tokens: {tokens}. Cost: {cost}. Time: {latency}."


def _format_checks(trace: Trace) -> Iterator[str]:
    trial = trace.trial
    if trial.failures:
        yield f"Checks: {len(trial.failures):,} of {trace.checked:,} failed"
        for failure in trial.failures:
            yield f"   {_join_lines(str(failure.message()))}"
    elif trace.checked and trace.answered:
        result = trial.error or f"{trace.checked:,} held"
        yield _format_labelled("Checks", result, _MAX_VALUE_CHARACTERS * _LONG_VALUE_FACTOR)
    if trace.unchecked:
        yield f"Left out: {pluralize(trace.unchecked, 'check')}, which `agentgate run` applies"


def _format_contract(result: ContractResult, trace: Trace, max_length: int) -> Iterator[str]:
    failure_mode = trace.failure_modes.get(result.contract, "")
    yield f"Contract `{result.contract}` ({failure_mode}): {format_contract_status(result)}"
    for assertion in result.observations:
        if assertion.held is None:
            finding = "had nothing to observe"
        elif assertion.failure:
            finding = str(assertion.failure.message())
        else:
            finding = f"saw {_format_json(assertion.observed, max_length)}"
        if assertion.message and not assertion.held:
            finding += f" ({assertion.message})"
        yield f"   {_ASSERTION_SIGNS[assertion.held]} {assertion.assertion}: {_join_lines(finding)}"
