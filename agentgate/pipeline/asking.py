"""The use cases that call models without running a suite: one consensus, and a judge on labelled rows."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from agentgate.agents.base import Ask, Outage
from agentgate.agents.consensus import Consensus
from agentgate.canonical import Json
from agentgate.checks.base import Exchange, Grade, Subject
from agentgate.engine.pricing import Pricing
from agentgate.engine.storable import Storable
from agentgate.errors import AgentgateError, Place
from agentgate.judging.judge import Hearing, Judges
from agentgate.judging.panel import Ungraded
from agentgate.llm.client import Models
from agentgate.load.files import Folder
from agentgate.load.labels import Labelled
from agentgate.model.agents import ConsensusAgent
from agentgate.model.case import Case
from agentgate.model.checks import Check
from agentgate.model.config import ModelSettings
from agentgate.model.reply import Reply, Usage, spent_on
from agentgate.pipeline.shell import interruptible
from agentgate.redact import Redactor


@asynccontextmanager
async def _models(environment: Mapping[str, str], settings: ModelSettings) -> AsyncIterator[Models]:
    models = Models(environment, settings.providers)
    try:
        yield models
    finally:
        await models.close()


def ask_for_consensus(
    agent: ConsensusAgent, text: str, settings: ModelSettings, environment: Mapping[str, str], mask: Redactor
) -> tuple[Json, float | None]:
    """The masked result, also a degraded one, and its cost."""

    async def ask() -> tuple[Json, float | None]:
        async with _models(environment, settings) as models:
            place = Place("the command line")
            panel = Consensus(agent, settings.embeddings, Folder(Path()), place, models)
            try:
                answer = await panel.call(Ask(Case("", "", (text,), {}, place), ""))
            except Outage as outage:
                if outage.seen is None:
                    raise AgentgateError(str(outage), hint=outage.hint) from None
                answer = outage.seen
            keep = Storable(mask.plus(models.secrets()))
            return keep.value(answer.reply.output), Pricing(settings.prices).priced(answer.usage).cost_usd

    return interruptible(ask())


@dataclass(frozen=True, slots=True)
class Judgement:
    passed: bool | None
    """None when the judge gave no verdict."""
    score: float = 0.0
    reason: str = ""


def judge_rows(
    rows: Sequence[tuple[Labelled, Check]],
    settings: ModelSettings,
    environment: Mapping[str, str],
    mask: Redactor,
    concurrency: int,
) -> tuple[list[Judgement], float | None]:
    """What the gate's own judge makes of each row, and the cost."""
    return interruptible(_judge_rows(rows, settings, environment, mask, concurrency))


async def _judge_rows(
    rows: Sequence[tuple[Labelled, Check]],
    settings: ModelSettings,
    environment: Mapping[str, str],
    mask: Redactor,
    concurrency: int,
) -> tuple[list[Judgement], float | None]:
    results: dict[int, Judgement] = {}
    hearing, lasting = Hearing(afresh=False), list[Ungraded]()

    async def work(queue: Iterator[int]) -> None:
        for position in queue:
            row, check = rows[position]
            case = Case("", row.id, (row.input,), {}, row.place, context=row.context)
            exchange = Exchange(case, [Subject(Reply(row.output), Usage())])
            try:
                results[position] = _judgement(await judges.grade(check, exchange, None, hearing), keep)
            except Ungraded as why:
                results[position] = Judgement(None, reason=keep.message(str(why)))
                lasting.extend([why] * why.lasting)
            if lasting:
                return

    async with _models(environment, settings) as models:
        judges = Judges(settings, models)
        judges.require(rows[0][1], rows[0][0].place)
        keep, queue = Storable(mask.plus(models.secrets())), iter(range(len(rows)))
        await asyncio.gather(*(work(queue) for _ in range(concurrency)))
    if lasting:
        raise AgentgateError(keep.message(str(lasting[0])), hint=lasting[0].hint)
    cost = Pricing(settings.prices).priced(spent_on(hearing.bill.calls, Usage())).cost_usd
    return [results[position] for position in range(len(rows))], cost


def _judgement(grade: Grade, keep: Storable) -> Judgement:
    return Judgement(grade.failure is None, grade.score, keep.message(grade.marks[0].reason))
