"""A weighted rubric: one check, made of items that are scored apart."""

from collections.abc import Sequence

from agentgate.checks.base import CheckResult, too_low
from agentgate.numerals import meets_threshold
from agentgate.records.checks import Rubric, RubricItem
from agentgate.records.failure import Failure, Problem
from agentgate.records.trial import SubScore


def label(item: RubricItem, position: int) -> str:
    return item.id or item.description or f"item {position + 1}"


def combine(rubric: Rubric, grades: Sequence[CheckResult], turns: Sequence[int]) -> CheckResult:
    """The rubric's grade, from one grade for each item and the turn that it looked at."""
    items = rubric.rubric
    score = sum(item.weight * grade.score for item, grade in zip(items, grades, strict=True))
    score /= sum(item.weight for item in items)
    marks = tuple(
        SubScore(label(item, position), grade.score, _reason(grade), turn)
        for position, (item, grade, turn) in enumerate(zip(items, grades, turns, strict=True))
    )
    lost = [item.weight * (1 - grade.score) for item, grade in zip(items, grades, strict=True)]
    for item, grade, mark in zip(items, grades, marks, strict=True):
        if item.critical and (
            grade.failure or not (item.auto_check or meets_threshold(grade.score, rubric.threshold))
        ):
            return CheckResult(score, Failure(Problem.REJECTED, mark.item, actual=mark.reason), score, marks)
    low = too_low("rubric", score, rubric.threshold)
    if low is None:
        return CheckResult(score, observed=score, marks=marks)
    # The item that cost most says more than the total does.
    worst = marks[lost.index(max(lost))]
    detail = f"{low.actual}, under {low.expected}" + (f": {worst.reason}" if worst.reason else "")
    return CheckResult(score, Failure(Problem.RUBRIC, worst.item, actual=detail), score, marks)


def _reason(grade: CheckResult) -> str:
    if grade.failure:
        return grade.failure.message().render(str)
    return grade.marks[0].reason if grade.marks else ""
