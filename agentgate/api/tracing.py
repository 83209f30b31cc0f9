"""`trace`: running one trial, and keeping every model and tool call that the agent makes in it."""

import secrets
from dataclasses import replace
from datetime import UTC, datetime

from agentgate.api.evaluation import evaluate
from agentgate.canonical import as_text
from agentgate.capture.parsed_calls import ParsedCall
from agentgate.capture.redaction import redact_value
from agentgate.capture.session import TraceSink
from agentgate.checks.base import walk_check
from agentgate.checks.context import CheckContext
from agentgate.records.case import Case
from agentgate.records.check import CheckSpec
from agentgate.records.contracts import FailureMode
from agentgate.records.reply import Reply, TokenCounts, ToolCall, Usage
from agentgate.records.run import Run
from agentgate.records.trace import Trace, TraceStep
from agentgate.records.trial import Outcome, Trial
from agentgate.records.verdict import Verdict
from agentgate.redact import Redactor
from agentgate.runner.request import RunRequest
from agentgate.runner.sanitizer import Sanitizer


async def trace_case(request: RunRequest, case: Case, *, is_case: bool, checks: bool) -> Trace:
    """Run the case once. With `checks`, its contracts apply, and those of its checks that cost nothing."""
    contracts = [
        contract for contract in request.project.config.contracts if checks and contract.covers(case.suite)
    ]
    applied = {name: check for name, check in case.checks.items() if checks and _is_free(check)}
    # A `retry` contract would call the agent again.
    without_retries = tuple(replace(contract, failure_mode=FailureMode.SOFT_FAIL) for contract in contracts)
    config = replace(request.project.config, contracts=without_retries)
    project = replace(request.project, config=config, cases=[replace(case, checks=applied)])
    sink = TraceSink(request.redactor)
    answered: list[CheckContext] = []
    request = replace(request, project=project, fixed_runs=1, trace_sink=sink, on_reply=answered.append)
    run = (await evaluate(request)).run
    redactor = sink.redactor
    trial = _extract_trial(run)
    steps = [_build_step(parsed, turn, redactor) for turn, parsed in sink.calls]
    if trial.reply_id:
        steps = steps or _list_own_model_calls(answered[-1], redactor)
        # A run truncates long replies, and a trace keeps them whole.
        *earlier, last = (_redact_reply(turn.reply, redactor) for turn in answered[-1].replies)
        trial = replace(trial, reply=last, earlier=tuple(earlier))
    trial = replace(trial.map_replies(lambda reply: reply.load()), end_state=None, tape=None)
    turns = trial.dialogue.messages if trial.dialogue and trial.dialogue.messages else case.turns
    return Trace(
        format="agentgate-trace",
        version=1,
        id=f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3] + f"Z-{secrets.token_hex(2)}",
        started=run.started,
        agentgate=run.agentgate,
        kind=run.kind,
        source=run.source,
        suite=case.suite,
        case=case.id if is_case else "",
        turns=tuple(redact_value(turn, redactor) for turn in turns),
        history=tuple(redact_value(case.messages(()), redactor)),
        steps=tuple(steps),
        trial=trial,
        checked=len(applied),
        unchecked=len(case.checks) - len(applied),
        failure_modes={contract.name: contract.failure_mode for contract in contracts},
    )


def trace_verdict(trace: Trace) -> Verdict:
    """Return the verdict that this one trial would get with nothing to compare it with."""
    trial = trace.trial
    violated_modes = {
        trace.failure_modes.get(result.contract) for result in trial.contracts if result.violated
    }
    unobserved_modes = {
        trace.failure_modes.get(result.contract) for result in trial.contracts if result.unobserved
    }
    if (
        trial.failures
        or trial.outcome is Outcome.CRASHED
        or any(mode and mode.is_hard for mode in violated_modes)
    ):
        return Verdict.FAIL
    if trial.outcome is Outcome.OUTAGE:
        return Verdict.ERROR
    if trial.outcome is Outcome.INCOMPLETE or unobserved_modes - {FailureMode.SOFT_FAIL}:
        return Verdict.INCOMPLETE
    return Verdict.REVIEW if FailureMode.ESCALATION_REQUIRED in violated_modes else Verdict.PASS


def _is_free(check: CheckSpec) -> bool:
    return not any(part.model_requirement or part.has_missing_file for part in walk_check(check))


def _extract_trial(run: Run) -> Trial:
    trials, stop = run.cases[0].trials, run.stop
    if not trials:
        assert stop is not None
        why = f"{stop.reason}\n{stop.hint}".strip()
        return Trial(stop.outcome, Usage(calls=0), error=why, stderr=stop.detail)
    # A replay that left its recording has a trial before the last for the checks that it broke anyway.
    return replace(trials[-1], failures=tuple(failure for trial in trials for failure in trial.failures))


def _redact_call(call: ToolCall, redactor: Redactor) -> ToolCall:
    args, result = redact_value(call.args, redactor), redact_value(call.result, redactor)
    return ToolCall(redactor(call.name), args, result, redactor(call.error), call.seen, call.batch)


def _redact_reply(reply: Reply, redactor: Redactor) -> Reply:
    return replace(
        reply.with_calls([_redact_call(call, redactor) for call in reply.known_calls]),
        output=redact_value(reply.output, redactor),
        not_run=tuple(_redact_call(call, redactor) for call in reply.not_run),
        gap=redactor(reply.gap),
    )


def _redact_tokens(tokens: TokenCounts | None, redactor: Redactor) -> TokenCounts | None:
    return tokens and replace(tokens, model=redactor(tokens.model))


def _list_own_model_calls(context: CheckContext, redactor: Redactor) -> list[TraceStep]:
    """Return the steps of a `prompt` agent, whose model agentgate calls itself and so does not capture."""
    steps = []
    for turn in context.replies:
        reply = _redact_reply(turn.reply, redactor)
        for call in turn.model_calls:
            provider, _, model = redactor(call.model).partition(":")
            step = TraceStep(
                "model",
                provider,
                call.ms,
                turn.turn,
                model,
                _redact_tokens(call.tokens, redactor),
                text=as_text(reply.output),
                asked=reply.known_calls,
                request=redact_value(call.request, redactor),
            )
            steps.append(step)
    return steps


def _build_step(parsed: ParsedCall, turn: int, redactor: Redactor) -> TraceStep:
    call, exchange = parsed.call, parsed.exchange
    error = Sanitizer(redactor).clean_message(_describe_failure(parsed))
    step = TraceStep(call.kind, redactor(call.name), call.ms, turn, error=error)
    if tool := parsed.tool:
        tool = _redact_call(tool, redactor)
        return replace(step, name=tool.name, args=tool.args, result=tool.result)
    asked = [ToolCall(it.name, it.args, seen="asked") for it in (*exchange.calls, *exchange.output_calls)]
    return replace(
        step,
        request=redact_value(call.request(), redactor),
        model=redactor(exchange.model_version),
        tokens=_redact_tokens(next(iter(exchange.tokens), None), redactor),
        text=redactor(exchange.text),
        asked=tuple(_redact_call(it, redactor) for it in asked),
    )


def _describe_failure(parsed: ParsedCall) -> str:
    """Return why a call failed, or an empty text."""
    call = parsed.call
    if call.miss:
        return f"it {call.describe_miss()}"
    if parsed.exchange.outage:
        return str(parsed.exchange.outage)
    if parsed.tool and parsed.tool.error:
        return parsed.tool.error
    if parsed.step is None:
        return call.unrecordable
    status = parsed.step.response.status or 0
    return f"HTTP {status}" if status >= 400 else ""
