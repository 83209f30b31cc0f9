"""The `judge`, `rubric` and `similar` checks, which are graded by a model.

They say what to ask and how to score the answer. The calls themselves are made by `checks.judging`.
"""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from agentgate.canonical import Json, as_text
from agentgate.checks.base import Check, FieldCheck, Threshold
from agentgate.checks.context import (
    CheckContext,
    CheckResult,
    GradingServices,
    JudgeQuestion,
    ModelRequirement,
    threshold_failure,
)
from agentgate.checks.registry import AnyCheck
from agentgate.numerals import meets_threshold
from agentgate.records.failure import Failure, Problem
from agentgate.records.llm_settings import ModelName, ModelNames, VoteCount
from agentgate.records.spec import Name, NonNegative, Text, doc, spec
from agentgate.records.trial import SubScore, Vote


@spec
class ModelGradedCheck(FieldCheck):
    """The base class of checks that ask a model about each value of a field in the last reply."""

    async def grade_with_model(
        self, value: Json, context: CheckContext, services: GradingServices
    ) -> CheckResult:
        raise NotImplementedError

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        values = self.select_values(context.last)
        results = [await self.grade_with_model(value, context, services) for value in values]
        return self.combine_results(results, context.last)


@spec
class Similar(ModelGradedCheck):
    """The output must be close in meaning to a text, by the cosine similarity of their embeddings."""

    key = "similar"
    similar: Annotated[Name, doc("Text whose meaning the output must be close to, by embeddings.")]
    model: Annotated[ModelName | None, doc("provider:model; else the config's `embeddings`.")] = None
    threshold: Threshold = 0.8

    @property
    def model_requirement(self) -> ModelRequirement:
        if self.model:
            return ModelRequirement("embeddings", (self.model,))
        return ModelRequirement("embeddings")

    async def grade_with_model(
        self, value: Json, context: CheckContext, services: GradingServices
    ) -> CheckResult:
        text = as_text(value)
        score = await services.compare_embeddings(self.model_requirement, self.similar, text)
        if meets_threshold(score, self.threshold):
            return CheckResult(score, observed=score)
        expected = f"{self.similar} (at least {self.threshold:g}, got {score:.2f})"
        return CheckResult(score, Failure(Problem.UNLIKE, self.field, expected, text), score)

    def minimal_value(self) -> Json:
        return self.similar


@spec
class JudgedCheck(ModelGradedCheck):
    """The base class of checks that ask a judge, or a panel of judges."""

    model: Annotated[
        ModelNames, doc("provider:model, or several for a panel; else the config's `judge`.")
    ] = ()
    votes: Annotated[VoteCount | None, doc("How often each model is asked.")] = None
    threshold: Threshold = 0.7

    @property
    def judge_requirement(self) -> ModelRequirement:
        return ModelRequirement("judge", self.model, self.votes)

    @property
    def model_requirement(self) -> ModelRequirement | None:
        return self.judge_requirement


@spec
class Judge(JudgedCheck):
    """A judge must find that the output meets a criterion."""

    key = "judge"
    judge: Annotated[Name, doc("What a model must find true of the output, in plain words.")]

    async def grade_with_model(
        self, value: Json, context: CheckContext, services: GradingServices
    ) -> CheckResult:
        question = JudgeQuestion(self.judge_requirement, [self.judge], value)
        return await services.ask_judges(question, context, self._grade_vote)

    def _grade_vote(self, vote: Vote) -> CheckResult:
        score = vote.scores[0]
        reason = vote.reasons[0]
        failure = None
        if not meets_threshold(score, self.threshold):
            failure = Failure(Problem.REJECTED, self.judge, actual=f"{reason} (score {score:g})".strip())
        return CheckResult(score, failure, score, (SubScore(self.judge, score, reason),))


@spec
class RubricItem:
    """One weighted item of a rubric, scored by the judge or by a check."""

    id: Name | None = None
    description: Annotated[Text, doc("What the judge scores, unless there is an `auto_check`.")] = ""
    weight: NonNegative = 1
    critical: Annotated[bool, doc("The rubric fails if this item does, whatever the others score.")] = False
    auto_check: AnyCheck | None = None

    def __post_init__(self) -> None:
        if not self.description and self.auto_check is None:
            raise ValueError("an item needs a `description` for the judge, or an `auto_check`")


def _expand_bare_description(item: Json) -> Json:
    if isinstance(item, str):
        return {"description": item}
    return item


_Item = Annotated[
    RubricItem, BeforeValidator(_expand_bare_description, json_schema_input_type=RubricItem | str)
]


@spec
class Rubric(JudgedCheck):
    """The weighted mean of several items' scores must meet a threshold."""

    key = "rubric"
    needs_whole_conversation = True
    rubric: Annotated[tuple[_Item, ...], Field(min_length=1), doc("Weighted items; their mean must hold.")]
    instructions: Annotated[Text, doc("More for the judge to know.")] = ""

    def __post_init__(self) -> None:
        if not any(item.weight for item in self.rubric):
            raise ValueError("every weight is zero")

    def nested_checks(self) -> Sequence[Check]:
        return [item.auto_check for item in self.rubric if item.auto_check]

    @property
    def model_requirement(self) -> ModelRequirement | None:
        if all(item.auto_check for item in self.rubric):
            return None
        return self.judge_requirement

    @property
    def requires_something(self) -> bool:
        return any(not item.auto_check or item.auto_check.requires_something for item in self.rubric)

    @property
    def scores_turns_separately(self) -> bool:
        return any(check.turn for check in self.nested_checks())

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        if self.model_requirement:
            return await ModelGradedCheck.grade(self, context, services)
        return self._combine_items(await self._run_auto_checks(context, services), context)

    async def grade_with_model(
        self, value: Json, context: CheckContext, services: GradingServices
    ) -> CheckResult:
        auto_results = await self._run_auto_checks(context, services)
        judged = {index: item for index, item in enumerate(self.rubric) if item.auto_check is None}

        def grade_vote(vote: Vote) -> CheckResult:
            results = dict(auto_results)
            for index, score, reason in zip(judged, vote.scores, vote.reasons, strict=False):
                results[index] = CheckResult(score, sub_scores=(SubScore("", score, reason),))
            return self._combine_items(results, context)

        criteria = [item.description for item in judged.values()]
        question = JudgeQuestion(self.judge_requirement, criteria, value, self.instructions)
        return await services.ask_judges(question, context, grade_vote)

    async def _run_auto_checks(
        self, context: CheckContext, services: GradingServices
    ) -> dict[int, CheckResult]:
        """Return the result of each item that has an `auto_check`, by the item's index."""
        return {
            index: await services.apply_check(item.auto_check, context)
            for index, item in enumerate(self.rubric)
            if item.auto_check
        }

    def _combine_items(self, results: dict[int, CheckResult], context: CheckContext) -> CheckResult:
        """Return the rubric's result, given the result of every item by its index."""
        items = self.rubric
        score = sum(item.weight * results[index].score for index, item in enumerate(items))
        score /= sum(item.weight for item in items)
        sub_scores = tuple(
            _build_sub_score(item, index, results[index], context) for index, item in enumerate(items)
        )
        for index, item in enumerate(items):
            if item.critical and not self._item_passed(item, results[index]):
                critical = sub_scores[index]
                failure = Failure(Problem.REJECTED, critical.item, actual=critical.reason)
                return CheckResult(score, failure, score, sub_scores)
        too_low = threshold_failure("rubric", score, self.threshold)
        if too_low is None:
            return CheckResult(score, None, score, sub_scores)
        # The item that lost the most points says more than the total does.
        losses = [item.weight * (1 - results[index].score) for index, item in enumerate(items)]
        worst = sub_scores[losses.index(max(losses))]
        detail = f"{too_low.actual}, under {too_low.expected}"
        if worst.reason:
            detail += f": {worst.reason}"
        return CheckResult(score, Failure(Problem.RUBRIC, worst.item, actual=detail), score, sub_scores)

    def _item_passed(self, item: RubricItem, result: CheckResult) -> bool:
        if item.auto_check:
            return result.failure is None
        return meets_threshold(result.score, self.threshold)


def _build_sub_score(item: RubricItem, index: int, result: CheckResult, context: CheckContext) -> SubScore:
    reason = ""
    if result.failure:
        reason = result.failure.message().render(str)
    elif result.sub_scores:
        reason = result.sub_scores[0].reason
    if item.auto_check:
        context = context.at(item.auto_check.turn)
    label = item.id or item.description or f"item {index + 1}"
    return SubScore(label, result.score, reason, context.last.turn)
