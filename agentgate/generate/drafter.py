"""Having a model write cases: a few at a call, with one chance to mend them."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from agentgate.canonical import Json, as_text
from agentgate.errors import AgentgateError
from agentgate.generate.agent_profile import AgentProfile, CaseQuota
from agentgate.generate.case_set import DUPLICATE, CandidateCase, NewCaseSet
from agentgate.generate.draft_conversion import InvalidDraft, convert_draft
from agentgate.generate.draft_prompt import DraftPrompt, parse_drafts
from agentgate.llm.client import ModelClient
from agentgate.llm.types import Completion, FinishReason, Prompt, ProviderError
from agentgate.phrase import escape_controls
from agentgate.record import record
from agentgate.records.case_kinds import CaseKind
from agentgate.records.llm_settings import Sampling
from agentgate.records.model_settings import ModelSettings
from agentgate.records.reply import TokenCounts, Usage, with_token_counts
from agentgate.redact import Redactor
from agentgate.runner.pricing import Pricing
from agentgate.signals import run_interruptibly

TAG = "model-written"
BATCH = 8
"""Cases asked for in one call. Longer lists grow repetitive, and run into the limit on tokens."""

_NO_CASES = {
    FinishReason.LENGTH: "the answer ran out of tokens before one case was whole",
    FinishReason.REFUSED: "the model refused",
}


@record
class WriterModel:
    """The model that writes, and how it is reached."""

    model: str
    settings: ModelSettings
    environment: Mapping[str, str]
    mask: Redactor
    sampling: Sampling = field(default_factory=Sampling)
    timeout: float = 180


@record
class RejectedDraft:
    kind: CaseKind
    draft: Json
    problem: str


@dataclass(slots=True)
class DraftResult:
    asked: int
    cases: list[dict[str, Json]] = field(default_factory=list)
    """As they would be written in a case file, by kind."""
    rejected: list[RejectedDraft] = field(default_factory=list)
    """Not masked."""
    duplicates: int = 0
    repaired: int = 0
    """Cases that came from a second try."""
    usage: Usage = field(default_factory=lambda: Usage(calls=0))
    error: AgentgateError | None = None
    """Why the model could not be asked for the rest."""
    interrupted: bool = False


def format_file_header(model: str) -> str:
    """The heading of a file of drafted cases."""
    return f"Written by {escape_controls(model)}. Review each case, then remove its `{TAG}` tag."


def count_draft_calls(orders: Sequence[CaseQuota]) -> int:
    """Without repairs, which may double it."""
    return sum(-(-order.count // BATCH) for order in orders)


def draft_cases(
    brief: AgentProfile,
    orders: Sequence[CaseQuota],
    author: WriterModel,
    keep: Callable[[DraftResult], None] = lambda _: None,
) -> DraftResult:
    """`keep` is called after each answer, to store what was paid for.

    It raises only `UsageError`, before any call. An outage or Ctrl-C is in the result, with the cases so far.
    """
    desk = _Desk(brief, orders, author, keep)
    try:
        run_interruptibly(desk.work())
    except KeyboardInterrupt:
        desk.result.interrupted = True
    return desk.result


class _Desk:
    def __init__(
        self,
        brief: AgentProfile,
        orders: Sequence[CaseQuota],
        author: WriterModel,
        keep: Callable[[DraftResult], None],
    ) -> None:
        self._orders, self._author, self._keep = orders, author, keep
        self._models = ModelClient(author.environment, author.settings.providers)
        self._models.require(author.model)
        self._mask = author.mask.with_secrets(self._models.list_secrets())
        self._form = DraftPrompt(brief)
        self._collection = NewCaseSet(brief.existing, self._mask, drafted=True)
        self._pricing = Pricing(author.settings.prices)
        self._bills: list[TokenCounts | None] = []
        self.result = DraftResult(sum(order.count for order in orders))

    async def work(self) -> None:
        try:
            await asyncio.gather(*map(self._fill, self._orders))
        finally:
            await self._models.close()

    async def _fill(self, order: CaseQuota) -> None:
        """One batch after another, so that each knows the inputs of those before it."""
        with suppress(ProviderError):
            for done in range(0, order.count, BATCH):
                # A model that twice wrote nothing usable will not do better for being paid again.
                if not await self._batch(replace(order, count=min(BATCH, order.count - done))):
                    return

    async def _batch(self, order: CaseQuota) -> int:
        alike = (row for row in self._collection.rows if row["tags"][0] == order.kind)
        taken = [row.get("conversation") or row["input"] for row in alike]
        messages = [{"role": "user", "content": self._form.request(order, taken)}]
        answer = await self._ask(messages, order, order.count)
        kept, problems = self._take(answer, order, order.count)
        if (wanted := order.count - kept) and not self.result.error:
            messages.append({"role": "assistant", "content": answer.text.strip() or "(nothing)"})
            messages.append({"role": "user", "content": self._form.repair(problems, wanted)})
            mended, _ = self._take(await self._ask(messages, order, wanted), order, wanted)
            self.result.repaired += mended
            kept += mended
        return 0 if self.result.error else kept

    async def _ask(self, messages: list[dict[str, str]], order: CaseQuota, wanted: int) -> Completion:
        author, result = self._author, self.result
        prompt = Prompt(
            [message | {"content": self._mask(message["content"])} for message in messages],
            self._form.system,
            schema=self._form.schema(order, wanted),
            sampling=author.sampling,
            timeout=author.timeout,
        )
        try:
            answer = await self._models.complete(author.model, prompt)
        except ProviderError as error:
            result.error = result.error or AgentgateError(self._mask(error.message), hint=error.hint)
            raise
        self._bills.append(answer.tokens)
        result.usage = self._pricing.add_cost(with_token_counts(self._bills, Usage(calls=len(self._bills))))
        return answer

    def _take(self, answer: Completion, order: CaseQuota, wanted: int) -> tuple[int, list[str]]:
        """How many cases were kept, and what to tell the model of the others."""
        drafts, rows, result = parse_drafts(answer.text)[: 4 * BATCH], self._collection.rows, self.result
        problems: dict[int, str] = {}
        fit: dict[int, CandidateCase] = {}
        for at, draft in enumerate(drafts):
            try:
                fit[at] = self._candidate(draft, order)
            except InvalidDraft as why:
                problems[at] = str(why)
        before = len(rows)
        problems |= zip(fit, self._collection.offer(list(fit.values()), wanted), strict=True)
        told = [f"case {at + 1}: {problem}" for at, problem in sorted(problems.items()) if problem]
        result.duplicates += sum(problem == DUPLICATE for problem in problems.values())
        result.rejected += (
            RejectedDraft(order.kind, drafts[at], why)
            for at, why in problems.items()
            if why not in ("", DUPLICATE)
        )
        if not drafts:
            told.append(_NO_CASES.get(answer.finish, "the answer was not JSON with a list of `cases`"))
            result.rejected.append(RejectedDraft(order.kind, answer.text, told[-1]))
        elif answer.finish is FinishReason.LENGTH:
            told.append("the answer ran out of tokens; write shorter cases")
        result.cases = sorted(rows, key=lambda row: list(CaseKind).index(row["tags"][0]))
        self._keep(result)
        return len(rows) - before, told or ["there were too few cases"]

    def _candidate(self, draft: Json, order: CaseQuota) -> CandidateCase:
        row = convert_draft(draft, order, self._form)
        marks = {"tags": [order.kind.value, TAG], "metadata": {"written_by": self._author.model}}
        return CandidateCase(row | marks, self._mask(as_text(draft.get("name") or "")))
