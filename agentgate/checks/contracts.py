"""Evaluating contracts, keeping what each assertion saw. In a conversation they hold for every reply."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from agentgate.canonical import is_number, same, show
from agentgate.checks.base import Examiner, Exchange, Grade, Subject, Unobservable, reaches, too_low
from agentgate.checks.evaluate import at_turn, evaluate, worst
from agentgate.checks.tools import check_tools
from agentgate.model.checks import Outside, Rubric, Tools
from agentgate.model.contracts import (
    AllowedValues,
    Assertion,
    Contract,
    ConversationConfidence,
    ForbiddenTools,
    MinConfidence,
    RequiredFields,
    kind_of,
)
from agentgate.model.failure import Failure, Problem
from agentgate.model.reply import ToolCall
from agentgate.model.run import ContractResult, Observation
from agentgate.model.tools import ExpectedCall, ToolRules


async def evaluate_contract(
    contract: Contract, exchange: Exchange, examiner: Examiner, turn_scores: Mapping[int, float]
) -> ContractResult:
    seen = []
    for assertion in contract.assertions:
        try:
            seen.append(
                _observation(contract, assertion, await _look(assertion, exchange, examiner, turn_scores))
            )
        except Unobservable as why:
            seen.append(Observation(kind_of(assertion), None, message=str(why)))
    return ContractResult(contract.name, tuple(seen))


async def broken_before_crash(
    contract: Contract, calls: Sequence[ToolCall], earlier: Exchange, examiner: Examiner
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
    assertion: Assertion, calls: Sequence[ToolCall], earlier: Exchange, examiner: Examiner
) -> Grade:
    answered = len(earlier.subjects)
    in_lost_turn = assertion.turn in (answered + 1, answered - len(earlier.case.turns))
    if isinstance(assertion, ForbiddenTools | Tools) and (assertion.turn is None or in_lost_turn):
        if in_lost_turn:
            calls = calls[sum(len(subject.reply.tool_calls or ()) for subject in earlier.subjects) :]
        if isinstance(assertion, ForbiddenTools):
            return _forbidden_tools(assertion, calls)
        failure = check_tools(assertion.tools, calls, unfinished=True)
        return Grade.of(failure, failure.actual if failure else None)
    # A rubric and a conversation's confidence are about the whole, which never came to be.
    if answered and (assertion.turn or not isinstance(assertion, Rubric | ConversationConfidence)):
        return await _look(assertion, earlier, examiner, {})
    return Grade.of(None)


def _observation(contract: Contract, assertion: Assertion, grade: Grade) -> Observation:
    message = (assertion.message or contract.message) if grade.failure else ""
    return Observation(kind_of(assertion), grade.failure is None, grade.observed, grade.failure, message)


async def _look(
    assertion: Assertion, exchange: Exchange, examiner: Examiner, turn_scores: Mapping[int, float]
) -> Grade:
    if isinstance(assertion, ConversationConfidence):
        return _confidence(assertion, turn_scores if len(exchange.subjects) > 1 else {})
    if isinstance(assertion, ForbiddenTools):
        return _forbidden_tools(assertion, exchange.at(assertion.turn).tool_calls())
    if isinstance(assertion, AllowedValues | RequiredFields | MinConfidence):
        subjects = exchange.at(assertion.turn).subjects
        return worst(at_turn(_on_reply(assertion, subject), subject, exchange) for subject in subjects)
    if isinstance(assertion, Outside) and assertion.turn is None:
        grades = []
        for subject in exchange.subjects:
            until = Exchange(exchange.case, exchange.subjects[: subject.turn])
            grades.append(at_turn(await evaluate(assertion, until, examiner), subject, exchange))
        return worst(grades)
    return await evaluate(assertion, exchange, examiner, every_reply=True)


def _on_reply(rule: AllowedValues | RequiredFields | MinConfidence, subject: Subject) -> Grade:
    if isinstance(rule, RequiredFields):
        present = {path: bool(subject.values(path)) for path in rule.fields}
        missing = [path for path, found in present.items() if not found]
        return Grade.of(subject.absent(missing[0], "a value") if missing else None, present)
    values = subject.values(rule.field)
    if isinstance(rule, AllowedValues):
        wanted = f"one of {show(rule.values)}"
        grades = [Grade.of(_not_allowed(rule, value), value) for value in values]
    else:
        wanted = f"at least {rule.threshold:g}"
        grades = [Grade.of(_unsure(rule, value), value) for value in values]
    return worst(grades) if grades else Grade.of(subject.absent(rule.field, wanted))


def _not_allowed(rule: AllowedValues, value: object) -> Failure | None:
    if any(same(value, allowed) for allowed in rule.values):
        return None
    return Failure(Problem.NOT_ALLOWED, rule.field, show(rule.values), show(value))


def _unsure(rule: MinConfidence, value: float) -> Failure | None:
    if not is_number(value):
        return Failure(Problem.MISMATCH, rule.field, "a number", show(value))
    if value > 1:
        # As a percentage, 40 would reach every threshold.
        return Failure(Problem.MISMATCH, rule.field, "a number from 0 to 1", show(value))
    return (
        Failure(Problem.TOO_LOW, rule.field, f"{rule.threshold:g}", show(value))
        if value < rule.threshold
        else None
    )


def _forbidden_tools(rule: ForbiddenTools, calls: Sequence[ToolCall]) -> Grade:
    failure = check_tools(ToolRules(never=tuple(ExpectedCall(name=name) for name in rule.tools)), calls)
    return Grade.of(failure, sorted({call.name for call in calls if not failure or call.name in rule.tools}))


def _confidence(rule: ConversationConfidence, turn_scores: Mapping[int, float]) -> Grade:
    confidence, degraded = 1.0, []
    for turn, score in sorted(turn_scores.items()):
        penalties = (
            (score <= 0, rule.hard_fail_multiplier),
            (not reaches(score, rule.pass_score), rule.soft_fail_multiplier),
            (not reaches(score, rule.low_score_threshold), rule.low_score_multiplier),
        )
        if multipliers := [multiplier for applies, multiplier in penalties if applies]:
            confidence *= multipliers[0]
            degraded.append(turn)
    observed = {"confidence": confidence, "degraded_turns": degraded}
    return Grade.of(too_low("confidence", confidence, rule.threshold), observed)
