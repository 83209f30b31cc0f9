"""The gate's own judge, on rows that already have labels."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack

from agentgate.agents.base import Crash
from agentgate.agents.envelope import parse_response
from agentgate.checks.base import Check
from agentgate.checks.context import CheckContext, CheckResult, TurnReply
from agentgate.checks.judging.client import JudgeClient, JudgeContext
from agentgate.checks.judging.panel import JudgeOutage
from agentgate.datasets.labels import LabelledOutput
from agentgate.errors import AgentgateError, UsageError
from agentgate.llm.client import ModelClient
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.llm_settings import ModelSettings
from agentgate.records.reply import Reply, Usage, with_token_counts
from agentgate.redact import Redactor
from agentgate.runner.pricing import Pricing
from agentgate.runner.sanitizer import Sanitizer


@record
class RowVerdict:
    passed: bool | None
    """None when the judge gave no verdict."""
    score: float = 0.0
    reason: str = ""


async def judge_labelled_rows(
    rows: Sequence[tuple[LabelledOutput, Check]],
    settings: ModelSettings,
    environment: Mapping[str, str],
    mask: Redactor,
    concurrency: int,
) -> tuple[list[RowVerdict], float | None]:
    replies = [_reply(row) for row, _ in rows]
    results: dict[int, RowVerdict] = {}
    hearing, lasting = JudgeContext(uncached=False), list[JudgeOutage]()

    async def work(queue: Iterator[int]) -> None:
        for position in queue:
            row, check = rows[position]
            case = Case("", row.id, (row.input,), {}, row.place, history=row.history, context=row.context)
            exchange = CheckContext(case, [TurnReply(replies[position], Usage())])
            try:
                results[position] = _judgement(await judges.grade(check, exchange, None, hearing), keep)
            except JudgeOutage as why:
                results[position] = RowVerdict(None, reason=keep.clean_message(str(why)))
                lasting.extend([why] * why.lasting)
            if lasting:
                return

    async with AsyncExitStack() as exits:
        models = ModelClient(environment, settings.providers)
        exits.push_async_callback(models.close)
        judges = JudgeClient(settings, models)
        judges.require(rows[0][1], rows[0][0].place)
        keep, queue = Sanitizer(mask.with_secrets(models.list_secrets())), iter(range(len(rows)))
        await asyncio.gather(*(work(queue) for _ in range(concurrency)))
    if lasting:
        raise AgentgateError(keep.clean_message(str(lasting[0])), hint=lasting[0].hint)
    cost = Pricing(settings.prices).add_cost(with_token_counts(hearing.spent, Usage())).cost_usd
    return [results[position] for position in range(len(rows))], cost


def _reply(row: LabelledOutput) -> Reply:
    try:
        return parse_response(row.answer, None).reply
    except Crash as unreadable:
        raise UsageError(str(unreadable), place=row.place) from None


def _judgement(grade: CheckResult, keep: Sanitizer) -> RowVerdict:
    return RowVerdict(grade.failure is None, grade.score, keep.clean_message(grade.sub_scores[0].reason))
