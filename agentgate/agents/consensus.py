"""An agent that asks several models the same thing, and answers with how far they agree."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from time import perf_counter

from agentgate.agents.base import AgentRequest, AgentResponse, Outage
from agentgate.agents.prompt import Prompter
from agentgate.canonical import Json
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.llm.client import ModelClient
from agentgate.llm.similarity import EmbeddingSimilarity
from agentgate.llm.types import FinishReason, Prompt, ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.numerals import meets_threshold
from agentgate.records.agents import ConsensusAgent
from agentgate.records.reply import Reply, TokenCounts, Usage, with_token_counts
from agentgate.similarity import word_overlap

Matrix = Sequence[Sequence[float]]

_NO_REPLY = {
    FinishReason.LENGTH: "its reply was cut off",
    FinishReason.REFUSED: "it refused",
    FinishReason.STOP: "it said nothing",
}


class Consensus:
    def __init__(
        self,
        settings: ConsensusAgent,
        embeddings: str | None,
        folder: Folder,
        config: Place,
        models: ModelClient,
    ) -> None:
        for model in settings.models:
            models.require(model)
        if embeddings:
            models.require(embeddings, embeddings=True)
        self._settings = settings
        self._embeddings = embeddings
        self._models = models
        self._likeness = EmbeddingSimilarity(models)
        self._prompter = Prompter(settings, folder, config)

    async def start(self) -> None:
        """Connections are made as they are needed."""

    async def close(self) -> None:
        """The connections belong to the whole run."""

    async def call(self, ask: AgentRequest) -> AgentResponse:
        began, prompt = perf_counter(), self._prompter.prompt(ask, [])
        spent: list[TokenCounts | None] = []
        errors: dict[str, str] = {}
        names = sorted(self._settings.models)
        texts = await asyncio.gather(*(self._reply(model, prompt, spent, errors) for model in names))
        replies = {model: text for model, text in zip(names, texts, strict=True) if model not in errors}
        output = {
            **agreement_of(
                replies, await self._matrix(list(replies.values()), spent), self._settings.threshold
            ),
            "degraded": bool(errors),
            "errors": dict(sorted(errors.items())),
            "similarity": self._embeddings or "words",
            "replies": replies,
        }
        answer = AgentResponse(
            Reply(output, ()), with_token_counts(spent, Usage((perf_counter() - began) * 1000))
        )
        if errors:
            # The missing model may be the one that disagrees, so the agreement is shown but not scored.
            lost = "; ".join(f"`{model}`: {error}" for model, error in sorted(errors.items()))
            raise Outage(ErrorKind.REFUSED, f"the consensus is degraded: {lost}", seen=answer)
        return answer

    async def _reply(
        self, model: str, prompt: Prompt, spent: list[TokenCounts | None], errors: dict[str, str]
    ) -> str:
        try:
            done = await self._models.complete(model, prompt)
        except ProviderError as error:
            errors[model] = str(error)
            return ""
        spent.append(done.tokens)
        if done.finish is not FinishReason.STOP or not done.text.strip():
            errors[model] = _NO_REPLY.get(done.finish, "it gave no whole reply")
        return done.text

    async def _matrix(self, texts: list[str], spent: list[TokenCounts | None]) -> Matrix:
        if not self._embeddings:
            return [[word_overlap(left, right) for right in texts] for left in texts]
        try:
            return await self._likeness.compute_matrix(self._embeddings, texts, spent)
        except ProviderError as error:
            raise Outage(
                ErrorKind.REFUSED, f"`{self._embeddings}` did not answer: {error}", hint=error.hint
            ) from None


def agreement_of(replies: Mapping[str, str], likeness: Matrix, threshold: float) -> dict[str, Json]:
    """The mean likeness of all pairs, the reply that wins, and who dissents. A tie has no winner."""
    models, texts = list(replies), [" ".join(text.casefold().split()) for text in replies.values()]
    everyone = range(len(models))
    if len(models) < 2:
        return {"agreement": None, "winner": None, "dissenters": []}
    agreement = fmean(likeness[one][other] for one, other in itertools.combinations(everyone, 2))
    text, votes = Counter(texts).most_common(1)[0]
    if 2 * votes <= len(texts):
        closeness = [sum(likeness[one]) - likeness[one][one] for one in everyone]
        leaders = {texts[one] for one in everyone if meets_threshold(closeness[one], max(closeness))}
        if len(leaders) > 1:
            return {"agreement": agreement, "winner": None, "dissenters": []}
        [text] = leaders
    winner = texts.index(text)
    apart = [
        models[one]
        for one in everyone
        if texts[one] != text and not meets_threshold(likeness[winner][one], threshold)
    ]
    return {"agreement": agreement, "winner": replies[models[winner]], "dissenters": apart}
