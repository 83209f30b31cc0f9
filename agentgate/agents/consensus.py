"""The `consensus` agent type: it asks several models the same question, and reports how far they agree."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from time import perf_counter
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from agentgate.agents.base import Agent, AgentRequest, AgentResponse, Outage
from agentgate.agents.prompt import BareModelSettings, PromptBuilder
from agentgate.agents.settings import AgentContext
from agentgate.canonical import Json
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.llm.client import ModelClient
from agentgate.llm.similarity import EmbeddingSimilarity
from agentgate.llm.types import FinishReason, Prompt, ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.numerals import meets_threshold
from agentgate.reasoning import strip_reasoning
from agentgate.records.llm_settings import ModelNames
from agentgate.records.reply import Reply, TokenCounts, Usage, with_token_counts
from agentgate.records.spec import Proportion, doc, spec
from agentgate.similarity import word_overlap

SimilarityMatrix = Sequence[Sequence[float]]

_WHY_NO_REPLY = {
    FinishReason.LENGTH: "its reply was cut off",
    FinishReason.REFUSED: "it refused",
    FinishReason.STOP: "it said nothing",
}


@spec
class ConsensusSettings(BareModelSettings):
    """Several models that are asked the same question, and must agree."""

    type: Literal["consensus"]
    models: Annotated[ModelNames, Field(min_length=2), doc("Each is asked, and their replies are compared.")]
    threshold: Annotated[Proportion, doc("The agreement that a case needs.")] = 0.8

    supports_conversations: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if len(set(self.models)) < len(self.models):
            raise ValueError("a model is named twice, and would agree with itself")

    def build(self, context: AgentContext) -> Agent:
        return ConsensusAgent(
            self, context.embedding_model, context.folder, context.config_place, context.models
        )

    def list_called_models(self) -> list[str]:
        return list(self.models)

    def list_implied_checks(self) -> list[Json]:
        return [make_agreement_check(self.threshold)]


def make_agreement_check(threshold: float) -> Json:
    """Return the check, written as in a config, that the models' agreement reaches `threshold`."""
    return {"field": "output.agreement", "number": {"min": threshold}, "tolerance": 1e-9}


class ConsensusAgent(Agent):
    """Its output is an object with the agreement, the winning reply, the dissenters and every reply.

    Replies are compared by their embeddings, or by their words when there is no `embedding_model`.
    """

    def __init__(
        self,
        settings: ConsensusSettings,
        embedding_model: str | None,
        folder: Folder,
        config_place: Place,
        models: ModelClient,
    ) -> None:
        for model in settings.models:
            models.require(model)
        if embedding_model:
            models.require(embedding_model, embeddings=True)
        self._settings = settings
        self._embedding_model = embedding_model
        self._models = models
        self._similarity = EmbeddingSimilarity(models)
        self._prompt_builder = PromptBuilder(settings, folder, config_place)

    async def call(self, request: AgentRequest) -> AgentResponse:
        started = perf_counter()
        prompt = self._prompt_builder.build(request, [])
        tokens: list[TokenCounts | None] = []
        errors: dict[str, str] = {}
        models = sorted(self._settings.models)
        texts = await asyncio.gather(*(self._ask_model(model, prompt, tokens, errors) for model in models))
        replies = {model: text for model, text in zip(models, texts, strict=True) if model not in errors}
        similarity = await self._compare_replies(list(replies.values()), tokens)
        output = {
            **compute_agreement(replies, similarity, self._settings.threshold),
            "degraded": bool(errors),
            "errors": dict(sorted(errors.items())),
            "similarity": self._embedding_model or "words",
            "replies": replies,
        }
        usage = with_token_counts(tokens, Usage((perf_counter() - started) * 1000))
        response = AgentResponse(Reply(output, ()), usage)
        if errors:
            # The missing model may be the one that disagrees, so the agreement is shown but not scored.
            missing = "; ".join(f"`{model}`: {error}" for model, error in sorted(errors.items()))
            raise Outage(ErrorKind.REFUSED, f"the consensus is degraded: {missing}", partial=response)
        return response

    async def _ask_model(
        self, model: str, prompt: Prompt, tokens: list[TokenCounts | None], errors: dict[str, str]
    ) -> str:
        """Return the model's text. Its usage is added to `tokens`, and any failure to `errors`."""
        try:
            completion = await self._models.complete(model, prompt)
        except ProviderError as error:
            errors[model] = str(error)
            return ""
        tokens.append(completion.tokens)
        text = strip_reasoning(completion.text)
        if completion.finish is not FinishReason.STOP or not text.strip():
            errors[model] = _WHY_NO_REPLY.get(completion.finish, "it gave no whole reply")
        return text

    async def _compare_replies(self, texts: list[str], tokens: list[TokenCounts | None]) -> SimilarityMatrix:
        if not self._embedding_model:
            return [[word_overlap(left, right) for right in texts] for left in texts]
        try:
            return await self._similarity.compute_matrix(self._embedding_model, texts, tokens)
        except ProviderError as error:
            message = f"`{self._embedding_model}` did not answer: {error}"
            raise Outage(ErrorKind.REFUSED, message, hint=error.hint) from None


def compute_agreement(
    replies: Mapping[str, str], similarity: SimilarityMatrix, threshold: float
) -> dict[str, Json]:
    """Return the mean similarity of all pairs of replies, the winning reply, and the models that dissent."""
    models = list(replies)
    if len(models) < 2:
        return {"agreement": None, "winner": None, "dissenters": []}
    pairs = itertools.combinations(range(len(models)), 2)
    agreement = fmean(similarity[first][second] for first, second in pairs)
    texts = [" ".join(text.casefold().split()) for text in replies.values()]
    winner = _find_winner(texts, similarity)
    if winner is None:
        return {"agreement": agreement, "winner": None, "dissenters": []}
    dissenters = [
        model
        for index, model in enumerate(models)
        if texts[index] != texts[winner] and not meets_threshold(similarity[winner][index], threshold)
    ]
    return {"agreement": agreement, "winner": replies[models[winner]], "dissenters": dissenters}


def _find_winner(texts: list[str], similarity: SimilarityMatrix) -> int | None:
    """Return the index of the majority's text, or else of the text most like the others. None is a tie."""
    most_common, votes = Counter(texts).most_common(1)[0]
    if 2 * votes > len(texts):
        return texts.index(most_common)
    closeness = [sum(similarity[index]) - similarity[index][index] for index in range(len(texts))]
    best = max(closeness)
    leaders = {text for text, score in zip(texts, closeness, strict=True) if meets_threshold(score, best)}
    if len(leaders) > 1:
        return None
    [leader] = leaders
    return texts.index(leader)
