"""Asking one judge or several, once or repeatedly, and turning their ballots into one grade."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from agentgate.checks.base import CheckResult
from agentgate.checks.judging.prompt import JudgePrompt, UnreadableVerdict
from agentgate.llm.client import ModelClient
from agentgate.llm.types import FinishReason, Prompt, ProviderError
from agentgate.net.errors import ErrorKind
from agentgate.phrase import truncate
from agentgate.record import record
from agentgate.records.model_settings import JudgeSettings
from agentgate.records.reply import TokenCounts
from agentgate.records.trial import SubScore, Vote

# A model that once answers in prose usually keeps to the form the next time.
_ATTEMPTS = 2
_LASTING = (ErrorKind.QUOTA, ErrorKind.AUTH, ErrorKind.NO_SUCH_MODEL, ErrorKind.UNREACHABLE)


class JudgeOutage(Exception):
    """A model could not grade the reply. That is an outage, and never a score."""

    def __init__(self, message: str, *, hint: str = "", lasting: bool = False) -> None:
        super().__init__(message)
        self.hint = hint
        self.lasting = lasting
        """It will be the same for every other reply."""

    @classmethod
    def by(cls, error: ProviderError) -> "JudgeOutage":
        return cls(f"the reply could not be graded: {error}", hint=error.hint, lasting=error.kind in _LASTING)


@dataclass(slots=True)
class JudgeUsage:
    """The model calls that grading one trial made. None stands for a call whose tokens are unknown."""

    calls: list[TokenCounts | None] = field(default_factory=list)


@record
class Poll:
    ballots: Sequence[Vote]
    lost: Sequence[JudgeOutage] = ()


async def poll(models: ModelClient, settings: JudgeSettings, form: JudgePrompt, bill: JudgeUsage) -> Poll:
    system, message = form.texts()
    prompt = Prompt(
        messages=[{"role": "user", "content": message}],
        system=system,
        schema=form.schema(),
        sampling=settings.sampling,
        timeout=settings.timeout,
    )
    asked = [
        _ballot(models, model, prompt, form, bill) for model in settings.model for _ in range(settings.votes)
    ]
    cast = [await asked[0]] if len(asked) == 1 else await asyncio.gather(*asked)
    return Poll(
        [one for one in cast if isinstance(one, Vote)], [one for one in cast if isinstance(one, JudgeOutage)]
    )


def by_majority(result: Poll, grade_of: Callable[[Vote], CheckResult]) -> CheckResult:
    """More than half of all who were asked must pass it. Raises `Ungraded` if the lost votes could decide."""
    grades = [grade_of(ballot) for ballot in result.ballots]
    asked = len(grades) + len(result.lost)
    passing = [grade for grade in grades if grade.failure is None]
    if 2 * len(passing) <= asked < 2 * (len(passing) + len(result.lost)):
        first = result.lost[0]
        if not grades:
            raise first
        votes = f"{len(passing)} for, {len(grades) - len(passing)} against, {len(result.lost)} lost"
        raise JudgeOutage(f"no majority ({votes}): {first}", hint=first.hint)
    if asked == 1:
        return grades[0]
    winners = passing if 2 * len(passing) > asked else [grade for grade in grades if grade.failure]
    marks = [
        replace(mark, judge=ballot.model)
        for ballot, grade in zip(result.ballots, grades, strict=True)
        for mark in grade.marks
    ]
    agreement = SubScore("agreement", len(winners) / asked, f"{len(winners)} of {asked} votes", judge="panel")
    score = fmean(grade.score for grade in grades)
    return CheckResult(score, min(winners, key=lambda grade: grade.score).failure, score, (*marks, agreement))


async def _ballot(
    models: ModelClient, model: str, prompt: Prompt, form: JudgePrompt, bill: JudgeUsage
) -> Vote | JudgeOutage:
    problem = ""
    for _ in range(_ATTEMPTS):
        try:
            answer = await models.complete(model, prompt)
        except ProviderError as error:
            return JudgeOutage.by(error)
        bill.calls.append(answer.tokens)
        if answer.finish is FinishReason.LENGTH:
            return JudgeOutage(
                f"the verdict of `{model}` was cut off", hint="Raise `judge.sampling.max_tokens`."
            )
        if answer.finish is FinishReason.REFUSED:
            return JudgeOutage(f"`{model}` refused to grade the reply")
        try:
            if answer.finish is not FinishReason.STOP:
                raise UnreadableVerdict(f"the provider ended it with `{answer.finish}`")
            scores, reasons = zip(*form.read(answer.text), strict=True)
        except UnreadableVerdict as why:
            problem = truncate(str(why), 200)
        else:
            return Vote(model, scores, reasons)
    return JudgeOutage(
        f"the verdict of `{model}` is unreadable: {problem}", hint="Choose a more capable judge."
    )
