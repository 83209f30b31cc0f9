"""Contracts are named lists of assertions that must hold for every reply, whatever the scores are.

This module defines a contract's settings and evaluates it on a trial.
"""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from agentgate.checks.base import Check, walk_check
from agentgate.checks.context import CheckContext, CheckResult, GradingServices, Unobservable
from agentgate.checks.registry import AnyAssertion
from agentgate.records.contracts import FailureMode
from agentgate.records.reply import Reply
from agentgate.records.spec import Name, Names, Text, doc, spec
from agentgate.records.trial import AssertionResult, ContractResult


@spec
class Contract:
    """Assertions that must hold for every reply in the suites that the contract covers."""

    name: Name
    description: Text = ""
    message: Annotated[Text, doc("Shown for an assertion that has no message of its own.")] = ""
    applies_to: Annotated[Names, doc("The suites that it covers; all of them when left out.")] = ()
    failure_mode: Annotated[FailureMode, doc("What a violation does to the verdict.")] = FailureMode.HARD_FAIL
    assertions: Annotated[tuple[AnyAssertion, ...], Field(min_length=1)]
    known_failure: Annotated[
        Text | None, doc("Why the agent breaks it now and then. Only a rise in the rate then blocks.")
    ] = None

    def __post_init__(self) -> None:
        if self.known_failure is not None and not self.failure_mode.is_hard:
            raise ValueError("`known_failure` is for a `hard_fail` or `retry` contract; remove it here")
        if self.known_failure is not None and not self.known_failure.strip():
            raise ValueError("`known_failure` must say why the contract is broken")
        if any(check.model_requirement for assertion in self.assertions for check in walk_check(assertion)):
            raise ValueError(
                "a contract is deterministic, so it cannot ask a model; make this a suite's check"
            )

    def covers(self, suite: str) -> bool:
        return not self.applies_to or suite in self.applies_to


async def evaluate_contract(
    contract: Contract, context: CheckContext, services: GradingServices, turn_scores: Mapping[int, float]
) -> ContractResult:
    """Evaluate every assertion. `turn_scores` holds the mean score of each turn of a conversation."""
    results = []
    for assertion in contract.assertions:
        try:
            result = await services.apply_check(assertion, context, turn_scores)
        except Unobservable as error:
            results.append(AssertionResult(assertion.key, None, message=str(error)))
        else:
            results.append(_to_assertion_result(contract, assertion, result))
    return ContractResult(contract.name, tuple(results))


async def find_violations_before_crash(
    contract: Contract, answered: CheckContext, partial: Reply | None, services: GradingServices
) -> ContractResult | None:
    """Return the violations, if any, of a trial that gave no final answer.

    `answered` holds the turns that did get a reply, and `partial` what is known of the turn that broke off.
    """
    violations = []
    for assertion in contract.assertions:
        try:
            result = await _evaluate_unfinished(assertion, answered, partial, services)
        except Unobservable:
            continue
        if result.failure:
            violations.append(_to_assertion_result(contract, assertion, result))
    if not violations:
        return None
    return ContractResult(contract.name, tuple(violations))


def grade_calls_so_far(check: Check, answered: CheckContext, partial: Reply | None) -> CheckResult:
    """Apply a check that reads only tool calls to a trial that broke off after the `answered` turns."""
    replies = [turn.reply for turn in answered.replies]
    if partial:
        replies.append(partial)
    if check.turn:
        index = check.turn - 1 if check.turn > 0 else len(answered.case.turns) + check.turn
        replies = [reply for position, reply in enumerate(replies) if position == index]
    calls = [call for reply in replies for call in reply.known_calls]
    return check.grade_unfinished_calls(calls, has_gap=any(reply.tool_calls is None for reply in replies))


async def _evaluate_unfinished(
    assertion: Check, answered: CheckContext, partial: Reply | None, services: GradingServices
) -> CheckResult:
    replies = len(answered.replies)
    # A check can name the turn that broke off by counting from either end.
    covers_broken_turn = assertion.turn in (None, replies + 1, replies - len(answered.case.turns))
    if assertion.reads_only_tool_calls and covers_broken_turn:
        return grade_calls_so_far(assertion, answered, partial)
    if answered.replies and (assertion.turn or not assertion.needs_whole_conversation):
        return await services.apply_check(assertion, answered, {})
    return CheckResult.passed()


def _to_assertion_result(contract: Contract, assertion: Check, result: CheckResult) -> AssertionResult:
    if result.failure is None:
        return AssertionResult(assertion.key, True, result.observed)
    message = assertion.message or contract.message
    return AssertionResult(assertion.key, False, result.observed, result.failure, message)
