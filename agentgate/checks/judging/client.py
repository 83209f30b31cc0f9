"""The `judge`, `rubric` and `similar` checks."""

from dataclasses import dataclass, field, replace
from functools import partial

from agentgate import canonical
from agentgate.canonical import Json, as_text
from agentgate.checks.base import CheckContext, CheckResult, GradingServices
from agentgate.checks.evaluate import rubric_grader, worst
from agentgate.checks.judging.cache import JudgeCache
from agentgate.checks.judging.panel import JudgeOutage, JudgeUsage, Poll, by_majority, poll
from agentgate.checks.judging.prompt import EDITION, JudgeInput, JudgePrompt
from agentgate.errors import Place, UsageError
from agentgate.llm.client import ModelClient
from agentgate.llm.similarity import EmbeddingSimilarity
from agentgate.llm.types import ProviderError
from agentgate.numerals import meets_threshold
from agentgate.phrase import truncate
from agentgate.records.checks import Check, Judge, Judged, Rubric, Similar
from agentgate.records.failure import Failure, Problem
from agentgate.records.model_settings import JudgeSettings, ModelSettings
from agentgate.records.reply import ToolCall, format_tool_call
from agentgate.records.spec import dump_spec
from agentgate.records.trial import JudgeResult, SubScore, Vote

_LONGEST_RESULT = 2000


@dataclass(slots=True)
class JudgeContext:
    """The judging of one trial."""

    afresh: bool
    """It confirms a suspect, so an earlier opinion would only repeat what is in doubt."""
    repeat: bool = False
    """The case has been run before, so this trial is only there to show how much it varies."""
    bill: JudgeUsage = field(default_factory=JudgeUsage)
    opinions: list[JudgeResult] = field(default_factory=list)


class JudgeClient:
    def __init__(self, config: ModelSettings, models: ModelClient) -> None:
        self._config = config
        self._models = models
        self._likeness = EmbeddingSimilarity(models)
        self.memory = JudgeCache()

    def require(self, check: Check, place: Place) -> Json:
        """What decides the check's scores besides its text. Raises `UsageError` if it cannot be graded."""
        if isinstance(check, Similar):
            model = self._embedder(check)
            if model is None:
                hint = (
                    "Set `embeddings:` in agentgate.yaml, such as openai:text-embedding-3-small. For"
                    " Agentura's files run `export OPENAI_API_KEY=...`, or set it under the step's `env:`."
                )
                raise UsageError("a `similar` check needs an embedding model", place=place, hint=hint)
            self._models.require(model, embeddings=True)
            return model
        assert isinstance(check, Judged)
        settings = self._settings(check)
        if not settings.model:
            hint = (
                "Set `judge:` in agentgate.yaml, such as anthropic:claude-haiku-4-5. Agentura's files choose"
                " one by its key: run `export ANTHROPIC_API_KEY=...`, or set it under the step's `env:`."
            )
            raise UsageError("this case has a check that needs a judge", place=place, hint=hint)
        for model in settings.model:
            self._models.require(model)
        return _identity(settings)

    async def grade(
        self, check: Check, exchange: CheckContext, examiner: GradingServices | None, hearing: JudgeContext
    ) -> CheckResult:
        """`examiner` grades a rubric's `auto_check`s. Raises `Ungraded`."""
        assert isinstance(check, Judge | Rubric | Similar)
        values = exchange.last.values(check.field)
        if not values:
            return CheckResult.of(exchange.last.absent(check.field, "a value"))
        grades = [await self._grade_value(check, value, exchange, examiner, hearing) for value in values]
        return max(grades, key=lambda grade: grade.score) if check.matches == "any" else worst(grades)

    async def _grade_value(
        self,
        check: Judge | Rubric | Similar,
        value: Json,
        exchange: CheckContext,
        examiner: GradingServices | None,
        hearing: JudgeContext,
    ) -> CheckResult:
        if isinstance(check, Similar):
            return await self._similar(check, as_text(value), hearing.bill)
        calls = [_described(call) for subject in exchange.subjects for call in subject.reply.tool_calls or ()]
        material = JudgeInput(exchange.transcript(), value, calls, exchange.case.context)
        if isinstance(check, Judge):
            result = await self._poll(check, JudgePrompt([check.judge], material), hearing)
            return by_majority(result, lambda ballot: _sentence_grade(check, ballot))
        assert examiner is not None
        grade_of = await rubric_grader(check, exchange, examiner)
        criteria = [item.description for item in check.rubric if item.auto_check is None]
        result = await self._poll(check, JudgePrompt(criteria, material, check.instructions), hearing)
        return by_majority(
            result, lambda ballot: grade_of(list(zip(ballot.scores, ballot.reasons, strict=True)))
        )

    async def _poll(self, check: Judged, form: JudgePrompt, hearing: JudgeContext) -> Poll:
        settings = self._settings(check)
        key = canonical.digest([_identity(settings), form.texts()])
        ask = partial(poll, self._models, settings, form, hearing.bill)
        afresh = hearing.afresh or (hearing.repeat and self.memory.wavered)
        result = await self.memory.recall(key, ask, afresh=afresh)
        if not result.lost:
            hearing.opinions.append(JudgeResult(key, tuple(result.ballots)))
        return result

    async def _similar(self, check: Similar, text: str, bill: JudgeUsage) -> CheckResult:
        model = self._embedder(check)
        assert model is not None
        try:
            score = (await self._likeness.compute_matrix(model, [check.similar, text], bill.calls))[0][1]
        except ProviderError as error:
            raise JudgeOutage.by(error) from None
        expected = f"{check.similar} (at least {check.threshold:g}, got {score:.2f})"
        failure = (
            None
            if meets_threshold(score, check.threshold)
            else Failure(Problem.UNLIKE, check.field, expected, text)
        )
        return CheckResult(score, failure, score)

    def _embedder(self, check: Similar) -> str | None:
        return check.model or self._config.embeddings

    def _settings(self, check: Judged) -> JudgeSettings:
        usual = self._config.judge
        return replace(usual, model=check.model or usual.model, votes=check.votes or usual.votes)


def _described(call: ToolCall) -> str:
    """With its outcome, so that a judge can tell what the agent did from what it only claims."""
    if call.error:
        return f"{format_tool_call(call)} failed: {truncate(call.error, _LONGEST_RESULT)}"
    result = "" if call.result is None else f" returned: {truncate(as_text(call.result), _LONGEST_RESULT)}"
    return format_tool_call(call) + result


def _identity(settings: JudgeSettings) -> Json:
    return [EDITION, sorted(settings.model), settings.votes, dump_spec(settings.sampling)]


def _sentence_grade(check: Judge, ballot: Vote) -> CheckResult:
    score, reason = ballot.scores[0], ballot.reasons[0]
    why = f"{reason} (score {score:g})".strip()
    failure = (
        None
        if meets_threshold(score, check.threshold)
        else Failure(Problem.REJECTED, check.judge, actual=why)
    )
    return CheckResult(score, failure, score, (SubScore(check.judge, score, reason),))
