"""Gives checks access to judges and embeddings: `JudgeClient` for a run, and `TrialServices` for a trial."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from agentgate import canonical, limits
from agentgate.canonical import Json, as_text
from agentgate.checks.base import Check
from agentgate.checks.context import (
    CheckContext,
    CheckerRunner,
    CheckResult,
    GradingServices,
    JudgeQuestion,
    ModelRequirement,
    Unobservable,
)
from agentgate.checks.judging.cache import JudgeCache
from agentgate.checks.judging.panel import JudgeOutage, PanelVotes, collect_votes, decide_by_majority
from agentgate.checks.judging.prompt import PROMPT_VERSION, JudgeInput, JudgePrompt
from agentgate.errors import Place, UsageError
from agentgate.llm.client import ModelClient
from agentgate.llm.similarity import EmbeddingSimilarity
from agentgate.llm.types import ProviderError
from agentgate.record import record
from agentgate.records.check import CheckSpec
from agentgate.records.llm_settings import JudgeSettings, ModelSettings
from agentgate.records.reply import TokenCounts, ToolCall, format_tool_call
from agentgate.records.spec import dump_spec
from agentgate.records.trial import JudgeResult, Trial, Vote
from agentgate.redact import Redactor

CheckApplier = Callable[
    [Check, CheckContext, GradingServices, Mapping[int, float] | None], Awaitable[CheckResult]
]


def _apply_here(
    check: Check, context: CheckContext, services: GradingServices, turn_scores: Mapping[int, float] | None
) -> Awaitable[CheckResult]:
    return check.apply(context, services, turn_scores)


@dataclass(slots=True)
class JudgeContext:
    """How one trial is to be judged, and what judging it has produced and cost so far."""

    uncached: bool = False
    """The trial confirms a suspected regression, so cached votes would only repeat what is in doubt."""
    repeat: bool = False
    """The case has been run before, so this trial is only there to show how much it varies."""
    taped: Trial | None = None
    """In a replay, the live trial. What its judges and embeddings said of the same text stands."""
    spent: list[TokenCounts | None] = field(default_factory=list)
    """The tokens of each model call, or None where they are unknown."""
    results: list[JudgeResult] = field(default_factory=list)
    similarities: dict[str, float] = field(default_factory=dict)


class JudgeClient:
    """Makes the model calls of one run's checks. Its methods raise `JudgeOutage` if a model fails."""

    def __init__(self, settings: ModelSettings, models: ModelClient, redactor: Redactor) -> None:
        """Every text is masked by `redactor` before it goes to a model."""
        self._redact = redactor
        self._settings = settings
        self._models = models
        self._similarity = EmbeddingSimilarity(models)
        self.cache = JudgeCache()

    def require(self, check: Check, place: Place) -> Json:
        """Raise `UsageError` if the model that a check needs is not configured or has no key.

        Returns everything about the model that affects the check's scores, for the check's digest.
        """
        requirement = check.model_requirement
        assert requirement is not None
        if requirement.setting == "embeddings":
            model = self._choose_embedding_model(requirement)
            if model is None:
                hint = (
                    "Set `embeddings:` in agentgate.yaml, such as openai:text-embedding-3-small. For"
                    " Agentura's files run `export OPENAI_API_KEY=...`, or set it under the step's `env:`."
                )
                raise UsageError("a `similar` check needs an embedding model", place=place, hint=hint)
            self._models.require(model, embeddings=True)
            return model
        settings = self._choose_judges(requirement)
        if not settings.model:
            hint = (
                "Set `judge:` in agentgate.yaml, such as anthropic:claude-haiku-4-5. Agentura's files choose"
                " one by its key: run `export ANTHROPIC_API_KEY=...`, or set it under the step's `env:`."
            )
            raise UsageError("this case has a check that needs a judge", place=place, hint=hint)
        for model in settings.model:
            self._models.require(model)
        return _identify_judges(settings)

    async def grade(
        self, check: Check, context: CheckContext, checkers: CheckerRunner | None, judging: JudgeContext
    ) -> CheckResult:
        """Evaluate one check outside a run. `checkers` may be None if it has no custom check nested in it."""
        return await check.evaluate(context, TrialServices(self, checkers, judging))

    async def get_votes(
        self, requirement: ModelRequirement, prompt: JudgePrompt, judging: JudgeContext
    ) -> PanelVotes:
        """Return the judges' votes, from the cache where that is allowed."""
        settings = self._choose_judges(requirement)
        prompt = prompt.mask(self._redact)
        key = canonical.digest([_identify_judges(settings), prompt.render()])
        for result in judging.taped.opinions if judging.taped else ():
            if result.key == key:
                judging.results.append(result)
                return PanelVotes(result.ballots)
        ask = partial(collect_votes, self._models, settings, prompt, judging.spent)
        uncached = judging.uncached or (judging.repeat and self.cache.saw_contradiction)
        panel = await self.cache.get(key, ask, uncached=uncached)
        if not panel.outages:
            judging.results.append(JudgeResult(key, tuple(panel.votes)))
        return panel

    async def get_similarity(
        self, requirement: ModelRequirement, expected: str, actual: str, judging: JudgeContext
    ) -> float:
        model = self._choose_embedding_model(requirement)
        assert model is not None
        texts = [self._redact(expected), self._redact(actual)]
        key = canonical.digest([model, texts])
        if judging.taped and key in (known := judging.taped.similarities or {}):
            judging.similarities[key] = known[key]
            return known[key]
        try:
            matrix = await self._similarity.compute_matrix(model, texts, judging.spent)
        except ProviderError as error:
            raise JudgeOutage.from_provider_error(error) from None
        judging.similarities[key] = matrix[0][1]
        return matrix[0][1]

    def _choose_embedding_model(self, requirement: ModelRequirement) -> str | None:
        if requirement.models:
            return requirement.models[0]
        return self._settings.embeddings

    def _choose_judges(self, requirement: ModelRequirement) -> JudgeSettings:
        default = self._settings.judge
        return replace(
            default, model=requirement.models or default.model, votes=requirement.votes or default.votes
        )


@record
class TrialServices:
    """The `GradingServices` of one trial."""

    judges: JudgeClient
    checker_runner: CheckerRunner | None
    judging: JudgeContext
    apply: CheckApplier = _apply_here

    def apply_check(
        self, check: CheckSpec, context: CheckContext, turn_scores: Mapping[int, float] | None = None
    ) -> Awaitable[CheckResult]:
        assert isinstance(check, Check)
        return self.apply(check, context, self, turn_scores)

    @property
    def checkers(self) -> CheckerRunner:
        assert self.checker_runner is not None
        return self.checker_runner

    async def ask_judges(
        self, question: JudgeQuestion, context: CheckContext, grade_vote: Callable[[Vote], CheckResult]
    ) -> CheckResult:
        calls = _describe_calls(context)
        case = context.case
        judge_input = JudgeInput(context.transcript(), question.value, calls, case.context, case.attachments)
        prompt = JudgePrompt(question.criteria, judge_input, question.instructions)
        panel = await self.judges.get_votes(question.requirement, prompt, self.judging)
        return decide_by_majority(panel, grade_vote)

    async def compare_embeddings(self, requirement: ModelRequirement, expected: str, actual: str) -> float:
        return await self.judges.get_similarity(requirement, expected, actual, self.judging)


def _describe_calls(context: CheckContext) -> list[str]:
    """Write every call up to the graded reply, whole. Raises `Unobservable` if that cannot be done."""
    replies = [turn.reply for turn in (*context.earlier, *context.replies)]
    # A turn of which no call is known is graded on its words alone.
    if partial := next((reply for reply in replies if reply.partial_calls), None):
        raise Unobservable(f"the judge would be shown only some of the tool calls: {partial.gap}")
    lines = [_describe_call(call) for reply in replies for call in reply.known_calls]
    length = sum(map(len, lines))
    if length > limits.MAX_JUDGED_CALL_CHARACTERS:
        raise Unobservable(
            f"the tool calls and their results have {length:,} characters, and a judge is shown at most"
            f" {limits.MAX_JUDGED_CALL_CHARACTERS:,}; make the tools return less, or use a `python` check"
        )
    return lines


def _describe_call(call: ToolCall) -> str:
    """Write a call with its outcome, so that a judge can tell what the agent did from what it only claims."""
    text = format_tool_call(call)
    if call.problem:
        return f"{text} failed: {call.problem}"
    if call.result is not None:
        return f"{text} returned: {as_text(call.result)}"
    if call.seen == "asked":
        return f"{text} was asked for, and no result was seen"
    return text


def _identify_judges(settings: JudgeSettings) -> Json:
    return [PROMPT_VERSION, sorted(settings.model), settings.votes, dump_spec(settings.sampling)]
