"""Evaluating contracts, keeping what each assertion saw. In a conversation they hold for every reply."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from agentgate.canonical import is_number, json_equal, to_json
from agentgate.checks.base import CheckContext, CheckResult, GradingServices, TurnReply, Unobservable, too_low
from agentgate.checks.evaluate import at_turn, evaluate, worst
from agentgate.checks.tools import check_tools
from agentgate.numerals import meets_threshold
from agentgate.records.checks import CustomCheck, Rubric, Tools
from agentgate.records.contracts import (
    AllowedValues,
    Assertion,
    Contract,
    ConversationConfidence,
    ForbiddenTools,
    MinConfidence,
    RequiredFields,
    kind_of,
)
from agentgate.records.failure import Failure, Problem
from agentgate.records.reply import ToolCall
from agentgate.records.tools import ExpectedCall, ToolRules
from agentgate.records.trial import AssertionResult, ContractResult


async def evaluate_contract(
    contract: Contract, exchange: CheckContext, examiner: GradingServices, turn_scores: Mapping[int, float]
) -> ContractResult:
    seen = []
    for assertion in contract.assertions:
        try:
            seen.append(
                _observation(contract, assertion, await _look(assertion, exchange, examiner, turn_scores))
            )
        except Unobservable as why:
            seen.append(AssertionResult(kind_of(assertion), None, message=str(why)))
    return ContractResult(contract.name, tuple(seen))


async def broken_before_crash(
    contract: Contract, calls: Sequence[ToolCall], earlier: CheckContext, examiner: GradingServices
) -> ContractResult | None:
    """The violations of a trial that gave no last answer: among its calls, and in its earlier replies."""
    broken = []
    for assertion in contract.assertions:
        with suppress(Unobservable):
            grade = await _so_far(assertion, calls, earlier, examiner)
            if grade.failure:
                broken.append(_observation(contract, assertion, grade))
    return ContractResult(contract.name, tuple(broken)) if broken else None


async def _so_far(
    assertion: Assertion, calls: Sequence[ToolCall], earlier: CheckContext, examiner: GradingServices
) -> CheckResult:
    answered = len(earlier.subjects)
    in_lost_turn = assertion.turn in (answered + 1, answered - len(earlier.case.turns))
    if isinstance(assertion, ForbiddenTools | Tools) and (assertion.turn is None or in_lost_turn):
        if in_lost_turn:
            calls = calls[sum(len(subject.reply.tool_calls or ()) for subject in earlier.subjects) :]
        if isinstance(assertion, ForbiddenTools):
            return _forbidden_tools(assertion, calls)
        failure = check_tools(assertion.tools, calls, unfinished=True)
        return CheckResult.of(failure, failure.actual if failure else None)
    # A rubric and a conversation's confidence are about the whole, which never came to be.
    if answered and (assertion.turn or not isinstance(assertion, Rubric | ConversationConfidence)):
        return await _look(assertion, earlier, examiner, {})
    return CheckResult.of(None)


def _observation(contract: Contract, assertion: Assertion, grade: CheckResult) -> AssertionResult:
    message = (assertion.message or contract.message) if grade.failure else ""
    return AssertionResult(kind_of(assertion), grade.failure is None, grade.observed, grade.failure, message)


async def _look(
    assertion: Assertion, exchange: CheckContext, examiner: GradingServices, turn_scores: Mapping[int, float]
) -> CheckResult:
    if isinstance(assertion, ConversationConfidence):
        return _confidence(assertion, turn_scores if len(exchange.subjects) > 1 else {})
    if isinstance(assertion, ForbiddenTools):
        return _forbidden_tools(assertion, exchange.at(assertion.turn).tool_calls())
    if isinstance(assertion, AllowedValues | RequiredFields | MinConfidence):
        subjects = exchange.at(assertion.turn).subjects
        return worst(at_turn(_on_reply(assertion, subject), subject, exchange) for subject in subjects)
    if isinstance(assertion, CustomCheck) and assertion.turn is None:
        grades = []
        for subject in exchange.subjects:
            until = CheckContext(exchange.case, exchange.subjects[: subject.turn])
            grades.append(at_turn(await evaluate(assertion, until, examiner), subject, exchange))
        return worst(grades)
    return await evaluate(assertion, exchange, examiner, every_reply=True)


def _on_reply(rule: AllowedValues | RequiredFields | MinConfidence, subject: TurnReply) -> CheckResult:
    if isinstance(rule, RequiredFields):
        present = {path: bool(subject.values(path)) for path in rule.fields}
        missing = [path for path, found in present.items() if not found]
        return CheckResult.of(subject.absent(missing[0], "a value") if missing else None, present)
    values = subject.values(rule.field)
    if isinstance(rule, AllowedValues):
        wanted = f"one of {to_json(rule.values)}"
        grades = [CheckResult.of(_not_allowed(rule, value), value) for value in values]
    else:
        wanted = f"at least {rule.threshold:g}"
        grades = [CheckResult.of(_unsure(rule, value), value) for value in values]
    return worst(grades) if grades else CheckResult.of(subject.absent(rule.field, wanted))


def _not_allowed(rule: AllowedValues, value: object) -> Failure | None:
    if any(json_equal(value, allowed) for allowed in rule.values):
        return None
    return Failure(Problem.NOT_ALLOWED, rule.field, to_json(rule.values), to_json(value))


def _unsure(rule: MinConfidence, value: float) -> Failure | None:
    if not is_number(value):
        return Failure(Problem.MISMATCH, rule.field, "a number", to_json(value))
    if value > 1:
        # As a percentage, 40 would reach every threshold.
        return Failure(Problem.MISMATCH, rule.field, "a number from 0 to 1", to_json(value))
    return (
        Failure(Problem.TOO_LOW, rule.field, f"{rule.threshold:g}", to_json(value))
        if value < rule.threshold
        else None
    )


def _forbidden_tools(rule: ForbiddenTools, calls: Sequence[ToolCall]) -> CheckResult:
    failure = check_tools(ToolRules(never=tuple(ExpectedCall(name=name) for name in rule.tools)), calls)
    return CheckResult.of(
        failure, sorted({call.name for call in calls if not failure or call.name in rule.tools})
    )


def _confidence(rule: ConversationConfidence, turn_scores: Mapping[int, float]) -> CheckResult:
    confidence, degraded = 1.0, []
    for turn, score in sorted(turn_scores.items()):
        penalties = (
            (score <= 0, rule.hard_fail_multiplier),
            (not meets_threshold(score, rule.pass_score), rule.soft_fail_multiplier),
            (not meets_threshold(score, rule.low_score_threshold), rule.low_score_multiplier),
        )
        if multipliers := [multiplier for applies, multiplier in penalties if applies]:
            confidence *= multipliers[0]
            degraded.append(turn)
    observed = {"confidence": confidence, "degraded_turns": degraded}
    return CheckResult.of(too_low("confidence", confidence, rule.threshold), observed)
