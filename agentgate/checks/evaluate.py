"""Applying one check to a case's replies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from agentgate.canonical import Json
from agentgate.checks import likeness, structure, text
from agentgate.checks.base import CheckContext, CheckResult, GradingServices, TurnReply
from agentgate.checks.rubric import combine
from agentgate.checks.tools import check_tools
from agentgate.records import checks
from agentgate.records.checks import Check, OnField
from agentgate.records.trial import SubScore

_ON_VALUE: dict[type, Callable[[Any, Json], CheckResult]] = {
    checks.Equals: text.equals,
    checks.OneOf: text.one_of,
    checks.Contains: text.contains,
    checks.NotContains: text.not_contains,
    checks.Regex: text.regex,
    checks.NotRegex: text.not_regex,
    checks.Fuzzy: likeness.fuzzy,
    checks.Golden: likeness.golden,
    checks.Numeric: structure.number,
    checks.IsJson: structure.is_json,
    checks.JsonSchema: structure.json_schema,
}
_PROHIBITIONS = (checks.NotContains, checks.NotRegex)
_LIMITS = (checks.MaxLatency, checks.MaxTokens, checks.MaxCost)


async def evaluate(
    check: Check, exchange: CheckContext, examiner: GradingServices, *, every_reply: bool = False
) -> CheckResult:
    """Raises `Unobservable`.

    Without a `turn`, tools and limits cover a whole conversation, what is forbidden is forbidden
    in every reply, and all else looks at the last one.
    """
    exchange = exchange.at(check.turn)
    if type(check) in _ON_VALUE:
        assert isinstance(check, OnField)
        if len(exchange.subjects) > 1 and (every_reply or isinstance(check, _PROHIBITIONS)):
            return worst(at_turn(_on_values(check, one), one, exchange) for one in exchange.subjects)
        return at_turn(_on_values(check, exchange.last), exchange.last, exchange)
    if isinstance(check, checks.Tools):
        calls = exchange.tool_calls()
        failure = check_tools(check.tools, calls)
        grade = CheckResult.of(failure, failure.actual if failure else [call.name for call in calls])
    elif isinstance(check, _LIMITS):
        grade = structure.spending(check, exchange.usage())
    elif isinstance(check, checks.Rubric) and not checks.needs_a_model(check):
        grade = (await rubric_grader(check, exchange, examiner))([])
    else:
        grade = await examiner.grade(check, exchange)
    return at_turn(grade, exchange.last, exchange) if check.turn else grade


def worst(grades: Iterable[CheckResult]) -> CheckResult:
    return min(grades, key=lambda grade: (grade.failure is None, grade.score))


def at_turn(grade: CheckResult, subject: TurnReply, exchange: CheckContext) -> CheckResult:
    if grade.failure is None or len(exchange.case.turns) == 1:
        return grade
    return replace(grade, failure=replace(grade.failure, turn=subject.turn))


def _on_values(check: OnField, subject: TurnReply) -> CheckResult:
    values, grade_of = subject.values(check.field), _ON_VALUE[type(check)]
    if len(values) == 1:
        return grade_of(check, values[0])
    if not values:
        # Also for `not_contains`: a field that is not there has not been seen to be clean.
        return CheckResult.of(subject.absent(check.field, "a value"))
    grades = [grade_of(check, value) for value in values]
    return max(grades, key=lambda grade: grade.score) if check.matches == "any" else worst(grades)


async def rubric_grader(
    rubric: checks.Rubric, exchange: CheckContext, examiner: GradingServices
) -> Callable[[Sequence[tuple[float, str]]], CheckResult]:
    """Runs the `auto_check`s once. The result takes a score and a reason for each of the other items."""
    automatic = [item.auto_check for item in rubric.rubric]
    fixed = [await evaluate(check, exchange, examiner) if check else None for check in automatic]
    turns = [exchange.at(check.turn if check else None).last.turn for check in automatic]

    def grade_of(judged: Sequence[tuple[float, str]]) -> CheckResult:
        rest = (CheckResult(score, marks=(SubScore("", score, reason),)) for score, reason in judged)
        return combine(rubric, [grade or next(rest) for grade in fixed], turns)

    return grade_of
