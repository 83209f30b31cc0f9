"""The one way from the agent's text into a run: mask first, then shorten.

The other order could cut a secret in two and keep a half that no longer looks like one.
"""

import os.path
from dataclasses import replace
from itertools import islice

from agentgate import limits
from agentgate.canonical import Json
from agentgate.phrase import truncate
from agentgate.records.failure import Failure, Problem
from agentgate.records.reply import Reply, ToolCall, Usage
from agentgate.records.run import Run
from agentgate.records.trial import AssertionResult, ContractResult, JudgeResult, SubScore, Trial
from agentgate.redact import Redactor

_STDERR_CHARACTERS = 2000
_MESSAGE_CHARACTERS = 600
# A long log may have lost its beginning, and so start inside a secret. No secret is longer than this.
_DOUBTFUL_FRONT = 4000
# Text that two long values share is left out, up to this much before their first difference.
_LEAD_IN = 30


class Sanitizer:
    def __init__(self, mask: Redactor) -> None:
        self._mask = mask

    def clean_text(self, text: str) -> str:
        return truncate(self._mask(text), limits.MAX_STORED_TEXT)

    def clean_message(self, text: str) -> str:
        return truncate(self._mask(text), _MESSAGE_CHARACTERS)

    def clean_log(self, log: str) -> str:
        masked = self._mask(log)
        front = len(self._mask(log[:_DOUBTFUL_FRONT])) if len(log) > 2 * _DOUBTFUL_FRONT else 0
        kept = masked[front:].strip()
        return "…" + kept[-_STDERR_CHARACTERS:] if front or len(kept) > _STDERR_CHARACTERS else kept

    def clean_value(self, value: Json) -> Json:
        if isinstance(value, str):
            return self.clean_text(value)
        if isinstance(value, dict):
            return {
                self.clean_text(key): self.clean_value(item)
                for key, item in islice(value.items(), limits.MAX_STORED_ITEMS)
            }
        if isinstance(value, list):
            return [self.clean_value(item) for item in value[: limits.MAX_STORED_ITEMS]]
        if isinstance(value, int) and (masked := self._mask(str(value))) != str(value):
            return masked
        return value

    def clean_reply(self, reply: Reply) -> Reply:
        calls = reply.tool_calls and self._calls(reply.tool_calls)
        return Reply(self.clean_value(reply.output), calls, reply.not_run and self._calls(reply.not_run))

    def _calls(self, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(
                self.clean_text(it.name),
                self.clean_value(it.args),
                self.clean_value(it.result),
                self.clean_text(it.error),
                it.seen,
            )
            for it in calls[: limits.MAX_STORED_ITEMS]
        )

    def clean_failure(self, failure: Failure, check: str = "", remark: str = "") -> Failure:
        expected, actual = self._mask(failure.expected), self._mask(failure.actual)
        if failure.problem is Problem.DIFFERS:
            shared = len(os.path.commonprefix([expected, actual]))  # noqa: RUF071 - these are not paths
            if shared > 2 * _LEAD_IN:
                expected, actual = ("…" + text[shared - _LEAD_IN :] for text in (expected, actual))
        return replace(
            failure,
            check=check,
            remark=self.clean_message(remark),
            subject=self.clean_message(failure.subject),
            expected=truncate(expected, _MESSAGE_CHARACTERS),
            actual=truncate(actual, _MESSAGE_CHARACTERS),
        )

    def clean_usage(self, usage: Usage) -> Usage:
        """An agent may name its own model."""
        billed = tuple(replace(one, model=self._mask(one.model)) for one in usage.billed)
        return replace(usage, billed=billed, models=tuple(map(self.clean_message, usage.models)))

    def clean_sub_score(self, mark: SubScore) -> SubScore:
        return replace(mark, item=self.clean_message(mark.item), reason=self.clean_message(mark.reason))

    def clean_judge_result(self, opinion: JudgeResult) -> JudgeResult:
        ballots = (
            replace(ballot, reasons=tuple(map(self.clean_message, ballot.reasons)))
            for ballot in opinion.ballots
        )
        return JudgeResult(opinion.key, tuple(ballots))

    def clean_contract_result(self, result: ContractResult) -> ContractResult:
        return ContractResult(result.contract, tuple(map(self._observation, result.observations)))

    def clean_run(self, run: Run) -> None:
        """For trials that were stored before one of the secrets was known."""
        for case in run.cases:
            case.trials[:] = map(self._again, case.trials)

    def _again(self, trial: Trial) -> Trial:
        return replace(
            trial,
            reply=trial.reply and self.clean_reply(trial.reply),
            earlier=tuple(map(self.clean_reply, trial.earlier)),
            marks=tuple(map(self.clean_sub_score, trial.marks)),
            opinions=tuple(map(self.clean_judge_result, trial.opinions)),
            failures=tuple(self.clean_failure(one, one.check, one.remark) for one in trial.failures),
            contracts=tuple(map(self.clean_contract_result, trial.contracts)),
            error=self._mask(trial.error),
            stderr=self._mask(trial.stderr),
        )

    def _observation(self, seen: AssertionResult) -> AssertionResult:
        failure = seen.failure and self.clean_failure(seen.failure)
        return AssertionResult(
            seen.assertion,
            seen.held,
            self.clean_value(seen.observed),
            failure,
            self.clean_message(seen.message),
        )
