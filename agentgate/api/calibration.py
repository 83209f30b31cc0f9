"""`calibrate`: asking the judge about outputs that already have a trusted label."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack

from agentgate.agents.base import Crash
from agentgate.agents.envelope import parse_response
from agentgate.checks.base import Check
from agentgate.checks.context import CheckContext, CheckResult, TurnReply, Unobservable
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
    """What the judge said of one labelled output."""

    passed: bool | None
    """None when the judge gave no verdict."""
    score: float = 0.0
    reason: str = ""


async def judge_labelled_rows(
    rows: Sequence[tuple[LabelledOutput, Check]],
    settings: ModelSettings,
    environment: Mapping[str, str],
    redactor: Redactor,
    concurrency: int,
) -> tuple[list[RowVerdict], float | None]:
    """Return the judge's verdict on each row, and the cost. Raises if the judge's provider stays down."""
    replies = [_parse_reply(row) for row, _ in rows]
    results: dict[int, RowVerdict] = {}
    judge_context = JudgeContext(uncached=False)
    lasting_outages: list[JudgeOutage] = []

    async def judge_next_rows(queue: Iterator[int]) -> None:
        for position in queue:
            row, check = rows[position]
            case = Case("", row.id, (row.input,), {}, row.place, history=row.history, context=row.context)
            context = CheckContext(case, [TurnReply(replies[position], Usage())])
            try:
                results[position] = _to_row_verdict(
                    await judges.grade(check, context, None, judge_context), sanitizer
                )
            except Unobservable as error:
                results[position] = RowVerdict(None, reason=str(error))
            except JudgeOutage as outage:
                results[position] = RowVerdict(None, reason=sanitizer.clean_message(str(outage)))
                if outage.lasting:
                    lasting_outages.append(outage)
            if lasting_outages:
                return

    async with AsyncExitStack() as exits:
        models = ModelClient(environment, settings.providers)
        exits.push_async_callback(models.close)
        redactor = redactor.with_secrets(models.list_secrets())
        judges = JudgeClient(settings, models, redactor)
        judges.require(rows[0][1], rows[0][0].place)
        sanitizer = Sanitizer(redactor)
        queue = iter(range(len(rows)))
        await asyncio.gather(*(judge_next_rows(queue) for _ in range(concurrency)))
    if lasting_outages:
        raise AgentgateError(sanitizer.clean_message(str(lasting_outages[0])), hint=lasting_outages[0].hint)
    cost = Pricing(settings.prices).add_cost(with_token_counts(judge_context.spent, Usage())).cost_usd
    return [results[position] for position in range(len(rows))], cost


def _parse_reply(row: LabelledOutput) -> Reply:
    try:
        return parse_response(row.answer, None).reply
    except Crash as unreadable:
        raise UsageError(str(unreadable), place=row.place) from None


def _to_row_verdict(result: CheckResult, sanitizer: Sanitizer) -> RowVerdict:
    return RowVerdict(
        result.failure is None, result.score, sanitizer.clean_message(result.sub_scores[0].reason)
    )
