"""A trace, for a terminal."""

from collections.abc import Iterator

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.phrase import format_amount, pluralize, truncate
from agentgate.records.trace import Trace, TraceStep
from agentgate.records.trial import ContractResult, Trial

_LINE = 200
_SIGNS = {True: "ok", False: "no", None: "??"}
_LOG_INDENT = "   | "


def format_trace(trace: Trace, *, whole: bool) -> Iterator[str]:
    """With `whole`, nothing is shortened and each request is shown."""
    trial, most = trace.trial, 1 << 62 if whole else _LINE
    replies = [*trial.earlier, trial.reply] if trace.answered else list(trial.earlier)
    yield f"Case `{trace.case}` of the suite `{trace.suite}`" if trace.case else f"Suite `{trace.suite}`"
    for turn, said in enumerate(trace.turns[: len(replies) + 1], 1):
        yield _labelled("Input" if len(trace.turns) == 1 else f"Turn {turn}", said, most)
        for number, step in enumerate(trace.steps, 1):
            yield from _step(number, step, most, whole) if step.turn == turn else ()
        if turn <= len(replies) and (reply := replies[turn - 1]):
            yield _labelled("Output", reply.output, most * 10)
    if not trace.answered:
        yield _labelled("No answer", trial.error, most * 10)
        yield from (_LOG_INDENT + line for line in trial.stderr.splitlines())
    yield ""
    if not trace.steps:
        yield "No model or tool call was seen."
    yield from _totals(trial, most)
    yield from _checks(trace)
    for result in trial.contracts:
        yield from _contract(result, trace, most)


def format_contract_status(result: ContractResult) -> str:
    return "broken" if result.violated else "not observed" if result.unobserved else "held"


def _labelled(label: str, value: Json, most: int) -> str:
    """Later lines are indented, so that the agent's text cannot pass for one of ours."""
    return f"{label}: " + f"\n{_LOG_INDENT}".join(truncate(canonical.as_text(value), most).splitlines())


def _shown(value: Json, most: int) -> str:
    return truncate(canonical.to_json(value), most)


def _name(text: str) -> str:
    return " ".join(text.splitlines())


def _step(number: int, step: TraceStep, most: int, whole: bool) -> Iterator[str]:
    spent = f", {step.tokens.input:,} + {step.tokens.output:,} tokens" if step.tokens else ""
    yield f"{number}. {_name(f'{step.kind} {step.name} {step.model}'.strip())} ({step.ms:,} ms{spent})"
    parts = [
        ("was sent", step.request if whole else None),
        ("said", step.text),
        *((f"asked for {_name(wish.name)}", wish.args) for wish in step.asked),
        ("ran with", step.args),
        ("gave", step.result),
        ("failed:", step.error),
    ]
    yield from (f"   {label} {_shown(value, most)}" for label, value in parts if value not in (None, ""))


def _totals(trial: Trial, most: int) -> Iterator[str]:
    usage, replies = trial.usage, trial.replies
    calls = [call for reply in replies for call in reply.tool_calls or ()]
    known = bool(replies) and all(reply.tool_calls is not None for reply in replies)
    listed = ", ".join(f"{_name(call.name)} ({call.seen})" for call in calls)
    yield f"Tool calls: {listed or ('none' if known else 'unknown')}"
    # These went past the proxy, so no step has shown them.
    for call in (call for call in calls if call.seen == "reported"):
        gave = "" if call.result is None else f" gave {_shown(call.result, most)}"
        yield f"   {_name(call.name)} {_shown(call.args, most)}{gave}"
    if not_run := [_name(call.name) for reply in replies for call in reply.not_run]:
        yield f"Asked for and not run: {', '.join(not_run)}"
    tokens = (
        "unknown" if usage.tokens is None else f"{usage.input_tokens or 0:,} + {usage.output_tokens or 0:,}"
    )
    cost = "unknown" if usage.cost_usd is None else format_amount("usd", usage.cost_usd)
    time = "unknown" if usage.latency_ms is None else format_amount("ms", usage.latency_ms)
    yield f"Tokens: {tokens}. Cost: {cost}. Time: {time}."


def _checks(trace: Trace) -> Iterator[str]:
    trial = trace.trial
    if trial.failures:
        yield f"Checks: {len(trial.failures):,} of {trace.checked:,} failed"
        yield from (f"   {_name(str(failure.message()))}" for failure in trial.failures)
    elif trace.checked and trace.answered:
        yield _labelled("Checks", trial.error or f"{trace.checked:,} held", 10 * _LINE)
    if trace.unchecked:
        yield f"Left out: {pluralize(trace.unchecked, 'check')}, which `agentgate run` applies"


def _contract(result: ContractResult, trace: Trace, most: int) -> Iterator[str]:
    mode = trace.failure_modes.get(result.contract, "")
    yield f"Contract `{result.contract}` ({mode}): {format_contract_status(result)}"
    for seen in result.observations:
        what = str(seen.failure.message()) if seen.failure else f"saw {_shown(seen.observed, most)}"
        if seen.held is None:
            what = "had nothing to observe"
        remark = f" ({seen.message})" if seen.message and not seen.held else ""
        yield f"   {_SIGNS[seen.held]} {seen.assertion}: {_name(what + remark)}"
