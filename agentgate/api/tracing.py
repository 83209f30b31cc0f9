"""One trial, with every call that the agent makes on the way."""

import secrets
from dataclasses import replace
from datetime import UTC, datetime

from agentgate.api.evaluation import evaluate
from agentgate.capture.observations import ParsedCall
from agentgate.capture.redaction import redact_value
from agentgate.capture.session import TraceSink
from agentgate.checks.base import walk_check
from agentgate.checks.context import CheckContext
from agentgate.records.case import Case
from agentgate.records.check import CheckSpec
from agentgate.records.contracts import FailureMode
from agentgate.records.reply import Reply, ToolCall, Usage
from agentgate.records.run import Run
from agentgate.records.trace import Trace, TraceStep
from agentgate.records.trial import Outcome, Trial
from agentgate.records.verdict import Verdict
from agentgate.redact import Redactor
from agentgate.runner.request import RunRequest
from agentgate.runner.sanitizer import Sanitizer


async def trace_case(request: RunRequest, case: Case, *, is_case: bool, checks: bool) -> Trace:
    """With `checks`, the suite's contracts apply, and those of the case's checks that cost nothing."""
    contracts = [it for it in request.project.config.contracts if checks and it.covers(case.suite)]
    applied = {name: check for name, check in case.checks.items() if checks and _is_free(check)}
    # A `retry` contract would call the agent again.
    once = tuple(replace(contract, failure_mode=FailureMode.SOFT_FAIL) for contract in contracts)
    config, only = replace(request.project.config, contracts=once), replace(case, checks=applied)
    heard, answered = TraceSink(request.redactor), list[CheckContext]()
    request = replace(request, project=replace(request.project, config=config, cases=[only]), fixed_runs=1)
    run = (await evaluate(replace(request, trace_sink=heard, on_reply=answered.append))).run
    mask = heard.mask
    trial = _trial_of(run)
    if trial.reply_id:
        *earlier, last = (_reply(subject.reply, mask) for subject in answered[-1].replies)
        trial = replace(trial, reply=last, earlier=tuple(earlier))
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
        turns=tuple(redact_value(turn, mask) for turn in case.turns),
        history=tuple(redact_value(case.messages(()), mask)),
        steps=tuple(_step(entry, turn, mask) for turn, entry in heard.calls),
        trial=trial,
        checked=len(applied),
        unchecked=len(case.checks) - len(applied),
        failure_modes={contract.name: contract.failure_mode for contract in contracts},
    )


def trace_verdict(trace: Trace) -> Verdict:
    """What this one trial would mean with nothing to compare it with."""
    trial = trace.trial
    modes = {trace.failure_modes.get(result.contract) for result in trial.contracts if result.violated}
    unseen = {trace.failure_modes.get(result.contract) for result in trial.contracts if result.unobserved}
    if trial.failures or trial.outcome is Outcome.CRASHED or any(mode and mode.is_hard for mode in modes):
        return Verdict.FAIL
    if trial.outcome is Outcome.OUTAGE:
        return Verdict.ERROR
    if trial.outcome is Outcome.INCOMPLETE or unseen - {FailureMode.SOFT_FAIL}:
        return Verdict.INCOMPLETE
    return Verdict.REVIEW if FailureMode.ESCALATION_REQUIRED in modes else Verdict.PASS


def _is_free(check: CheckSpec) -> bool:
    return not any(part.model_requirement or part.has_missing_file for part in walk_check(check))


def _trial_of(run: Run) -> Trial:
    trials, stop = run.cases[0].trials, run.stop
    if not trials:
        assert stop is not None
        why = f"{stop.reason}\n{stop.hint}".strip()
        return Trial(stop.outcome, Usage(calls=0), error=why, stderr=stop.detail)
    # A replay that left its recording has a trial before the last for the checks that it broke anyway.
    return replace(trials[-1], failures=tuple(failure for trial in trials for failure in trial.failures))


def _tool_call(call: ToolCall, mask: Redactor) -> ToolCall:
    args, result = redact_value(call.args, mask), redact_value(call.result, mask)
    return ToolCall(mask(call.name), args, result, mask(call.error), call.seen)


def _reply(reply: Reply, mask: Redactor) -> Reply:
    calls = reply.tool_calls and tuple(_tool_call(call, mask) for call in reply.tool_calls)
    return Reply(
        redact_value(reply.output, mask), calls, tuple(_tool_call(call, mask) for call in reply.not_run)
    )


def _step(entry: ParsedCall, turn: int, mask: Redactor) -> TraceStep:
    call, done, tool = entry.call, entry.reading.completion, entry.tool
    error = (call.miss and f"it {call.miss}") or entry.reading.outage or (tool and tool.error)
    error = error or (call.unfit if entry.step is None else "")
    status = entry.step.response.status if entry.step else None
    if not error and status and status >= 400:
        error = f"HTTP {status}"
    step = TraceStep(
        call.kind, mask(call.name), call.ms, turn, error=Sanitizer(mask).clean_message(str(error or ""))
    )
    if tool:
        tool = _tool_call(tool, mask)
        return replace(step, name=tool.name, args=tool.args, result=tool.result)
    step = replace(step, request=redact_value(call.request(), mask))
    if done is None:
        return step
    tokens = done.tokens and replace(done.tokens, model=mask(done.tokens.model))
    asked = tuple(replace(_tool_call(wish, mask), seen="asked") for wish in done.tool_calls)
    return replace(step, model=mask(done.model_version), tokens=tokens, text=mask(done.text), asked=asked)
