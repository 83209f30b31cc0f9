"""Asks one judge or several, once or repeatedly, and decides by the majority of their votes."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from agentgate.checks.context import CheckResult
from agentgate.checks.judging.prompt import JudgePrompt, UnreadableVerdict
from agentgate.llm.client import ModelClient
from agentgate.llm.content import attach_files
from agentgate.llm.types import FinishReason, Prompt, ProviderError
from agentgate.logs import get_logger
from agentgate.net.errors import LASTING_ERRORS
from agentgate.phrase import truncate
from agentgate.record import record
from agentgate.records.attachment import AttachmentChanged
from agentgate.records.llm_settings import JudgeSettings
from agentgate.records.reply import TokenCounts
from agentgate.records.trial import SubScore, Vote

logger = get_logger(__name__)

# A model that answers in prose once usually keeps to the format the next time.
_MAX_ATTEMPTS = 2


class JudgeOutage(Exception):
    """A model could not grade the reply. That is an outage, and never a score."""

    def __init__(self, message: str, *, hint: str = "", lasting: bool = False) -> None:
        super().__init__(message)
        self.hint = hint
        self.lasting = lasting
        """Whether grading any other reply would fail in the same way."""

    @classmethod
    def from_provider_error(cls, error: ProviderError) -> "JudgeOutage":
        lasting = error.kind in LASTING_ERRORS
        return cls(f"the reply could not be graded: {error}", hint=error.hint, lasting=lasting)


@record
class PanelVotes:
    """The votes that were cast, and an outage for each vote that was asked for but not given."""

    votes: Sequence[Vote]
    outages: Sequence[JudgeOutage] = ()


async def collect_votes(
    models: ModelClient, settings: JudgeSettings, prompt: JudgePrompt, spent: list[TokenCounts | None]
) -> PanelVotes:
    """Ask every judge as often as the settings say. The tokens of each call are appended to `spent`."""
    system, message = prompt.render()
    try:
        with_files = attach_files({"role": "user", "content": message}, prompt.input.attachments)
    except AttachmentChanged as error:
        return PanelVotes([], [JudgeOutage(str(error))])
    request = Prompt(
        messages=[with_files],
        system=system,
        schema=prompt.schema(),
        sampling=settings.sampling,
        timeout=settings.timeout,
    )
    calls = [
        _ask_judge(models, model, request, prompt, spent)
        for model in settings.model
        for _ in range(settings.votes)
    ]
    answers = [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)
    return PanelVotes(
        [answer for answer in answers if isinstance(answer, Vote)],
        [answer for answer in answers if isinstance(answer, JudgeOutage)],
    )


def decide_by_majority(panel: PanelVotes, grade_vote: Callable[[Vote], CheckResult]) -> CheckResult:
    """Pass only if more than half of all the votes asked for pass.

    Raises `JudgeOutage` if the missing votes could have changed the result.
    """
    results = [grade_vote(vote) for vote in panel.votes]
    passing = [result for result in results if result.failure is None]
    failing = [result for result in results if result.failure]
    lost = len(panel.outages)
    asked = len(results) + lost
    has_majority = 2 * len(passing) > asked
    if not has_majority and 2 * (len(passing) + lost) > asked:
        outage = panel.outages[0]
        if not results:
            raise outage
        counts = f"{len(passing)} for, {len(failing)} against, {lost} lost"
        raise JudgeOutage(f"no majority ({counts}): {outage}", hint=outage.hint)
    if asked == 1:
        return results[0]
    winners = passing if has_majority else failing
    sub_scores = [
        replace(sub_score, judge=vote.model)
        for vote, result in zip(panel.votes, results, strict=True)
        for sub_score in result.sub_scores
    ]
    agreement = SubScore("agreement", len(winners) / asked, f"{len(winners)} of {asked} votes", judge="panel")
    score = fmean(result.score for result in results)
    failure = min(winners, key=lambda result: result.score).failure
    return CheckResult(score, failure, score, (*sub_scores, agreement))


async def _ask_judge(
    models: ModelClient, model: str, request: Prompt, prompt: JudgePrompt, spent: list[TokenCounts | None]
) -> Vote | JudgeOutage:
    problem = ""
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        try:
            answer = await models.complete(model, request)
        except ProviderError as error:
            return JudgeOutage.from_provider_error(error)
        spent.append(answer.tokens)
        if answer.finish is FinishReason.LENGTH:
            return JudgeOutage(
                f"the verdict of `{model}` was cut off", hint="Raise `judge.sampling.max_tokens`."
            )
        if answer.finish is FinishReason.REFUSED:
            return JudgeOutage(f"`{model}` refused to grade the reply")
        try:
            if answer.finish is not FinishReason.STOP:
                raise UnreadableVerdict(f"the provider ended it with `{answer.finish}`")
            scores, reasons = zip(*prompt.read(answer.text), strict=True)
        except UnreadableVerdict as error:
            logger.debug("Judge %s gave an unreadable verdict in attempt %d", model, attempt)
            problem = truncate(str(error), 200)
        else:
            return Vote(model, scores, reasons)
    return JudgeOutage(
        f"the verdict of `{model}` is unreadable: {problem}", hint="Choose a more capable judge."
    )
