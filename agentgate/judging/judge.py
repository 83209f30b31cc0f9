"""The `judge`, `rubric` and `similar` checks."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from agentgate import canonical
from agentgate.canonical import Json, as_text
from agentgate.checks.base import Examiner, Exchange, Grade, reaches
from agentgate.checks.evaluate import rubric_grader
from agentgate.checks.sequence import written_call
from agentgate.errors import Place, UsageError
from agentgate.judging.form import EDITION, Form, Material
from agentgate.judging.panel import Bill, Poll, Ungraded, by_majority, poll
from agentgate.llm.client import Models
from agentgate.llm.likeness import Likeness
from agentgate.llm.types import ProviderError
from agentgate.model.checks import Check, Judge, Judged, Rubric, Similar
from agentgate.model.config import JudgeSettings, ModelSettings
from agentgate.model.failure import Failure, Problem
from agentgate.model.run import Ballot, Mark, Opinion
from agentgate.model.spec import written


@dataclass(slots=True)
class Hearing:
    """The judging of one trial."""

    afresh: bool
    """It confirms a suspect, so an earlier opinion would only repeat what is in doubt."""
    bill: Bill = field(default_factory=Bill)
    opinions: list[Opinion] = field(default_factory=list)


class Judges:
    def __init__(self, config: ModelSettings, models: Models) -> None:
        self._config = config
        self._models = models
        self._likeness = Likeness(models)
        self._known: dict[str, Poll] = {}
        self._pending: dict[str, asyncio.Event] = {}

    def require(self, check: Check, place: Place) -> Json:
        """What decides the check's scores besides its text. Raises `UsageError` if it cannot be graded."""
        if isinstance(check, Similar):
            model = self._embedder(check)
            if model is None:
                hint = "Set `embeddings:` in the config, such as openai:text-embedding-3-small."
                raise UsageError("a `similar` check needs an embedding model", place=place, hint=hint)
            self._models.require(model, embeddings=True)
            return model
        assert isinstance(check, Judged)
        settings = self._settings(check)
        if not settings.model:
            hint = "Set `judge:` in the config, such as anthropic:claude-haiku-4-5."
            raise UsageError("this case has a check that needs a judge", place=place, hint=hint)
        for model in settings.model:
            self._models.require(model)
        return _identity(settings)

    def remember(self, opinions: Iterable[Opinion]) -> None:
        self._known |= {opinion.key: Poll(opinion.ballots) for opinion in opinions}

    async def grade(
        self, check: Check, exchange: Exchange, examiner: Examiner | None, hearing: Hearing
    ) -> Grade:
        """`examiner` grades a rubric's `auto_check`s. Raises `Ungraded`."""
        assert isinstance(check, Judge | Rubric | Similar)
        values = exchange.last.values(check.field)
        if not values:
            return Grade.of(exchange.last.absent(check.field, "a value"))
        value = values[0] if len(values) == 1 else values
        if isinstance(check, Similar):
            return await self._similar(check, as_text(value), hearing.bill)
        calls = [
            written_call(call) for subject in exchange.subjects for call in subject.reply.tool_calls or ()
        ]
        material = Material(exchange.transcript(), value, calls, exchange.case.context)
        if isinstance(check, Judge):
            result = await self._poll(check, Form([check.judge], material), hearing)
            return by_majority(result, lambda ballot: _sentence_grade(check, ballot))
        assert examiner is not None
        grade_of = await rubric_grader(check, exchange, examiner)
        criteria = [item.description for item in check.rubric if item.auto_check is None]
        result = await self._poll(check, Form(criteria, material, check.instructions), hearing)
        return by_majority(
            result, lambda ballot: grade_of(list(zip(ballot.scores, ballot.reasons, strict=True)))
        )

    async def _poll(self, check: Judged, form: Form, hearing: Hearing) -> Poll:
        settings = self._settings(check)
        key = canonical.digest([_identity(settings), form.texts()])
        # Repeats of one case run side by side, and must not each pay for the same answer.
        while not hearing.afresh and key in self._pending:
            await self._pending[key].wait()
        result = None if hearing.afresh else self._known.get(key)
        if result is None:
            done = self._pending.setdefault(key, asyncio.Event())
            try:
                result = await poll(self._models, settings, form, hearing.bill)
                if not result.lost:
                    self._known.setdefault(key, result)
            finally:
                self._pending.pop(key, None)
                done.set()
        if not result.lost:
            hearing.opinions.append(Opinion(key, tuple(result.ballots)))
        return result

    async def _similar(self, check: Similar, text: str, bill: Bill) -> Grade:
        model = self._embedder(check)
        assert model is not None
        try:
            score = (await self._likeness.matrix(model, [check.similar, text], bill.calls))[0][1]
        except ProviderError as error:
            raise Ungraded.by(model, error) from None
        expected = f"{check.similar} (at least {check.threshold:g}, got {score:.2f})"
        failure = (
            None if reaches(score, check.threshold) else Failure(Problem.UNLIKE, check.field, expected, text)
        )
        return Grade(score, failure, score)

    def _embedder(self, check: Similar) -> str | None:
        return check.model or self._config.embeddings

    def _settings(self, check: Judged) -> JudgeSettings:
        usual = self._config.judge
        return replace(usual, model=check.model or usual.model, votes=check.votes or usual.votes)


def _identity(settings: JudgeSettings) -> Json:
    return [EDITION, sorted(settings.model), settings.votes, written(settings.sampling)]


def _sentence_grade(check: Judge, ballot: Ballot) -> Grade:
    score, reason = ballot.scores[0], ballot.reasons[0]
    why = f"{reason} (score {score:g})".strip()
    failure = None if reaches(score, check.threshold) else Failure(Problem.REJECTED, check.judge, actual=why)
    return Grade(score, failure, score, (Mark(check.judge, score, reason),))
