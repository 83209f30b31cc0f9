"""Has a model draft cases in small batches, giving it one chance to repair the drafts that are rejected."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from agentgate.canonical import Json, as_text
from agentgate.errors import AgentgateError
from agentgate.generate.agent_profile import AgentProfile
from agentgate.generate.case_set import CandidateCase, CaseRejection, NewCaseSet
from agentgate.generate.draft_conversion import InvalidDraft, convert_draft
from agentgate.generate.draft_prompt import DraftPrompt, parse_drafts
from agentgate.generate.quotas import CaseQuota
from agentgate.llm.client import ModelClient
from agentgate.llm.types import Completion, FinishReason, Prompt, ProviderError
from agentgate.logs import get_logger
from agentgate.phrase import escape_controls
from agentgate.record import record
from agentgate.records.case_kinds import CaseKind
from agentgate.records.llm_settings import ModelSettings, Sampling
from agentgate.records.reply import TokenCounts, Usage, with_token_counts
from agentgate.redact import Redactor
from agentgate.runner.pricing import Pricing

logger = get_logger(__name__)

_TAG = "model-written"
# This many cases are requested in one call. Longer lists grow repetitive, and hit the limit on tokens.
_BATCH_SIZE = 8
_MAX_DRAFTS_PER_ANSWER = 4 * _BATCH_SIZE

_NO_DRAFT_REASONS = {
    FinishReason.LENGTH: "the answer ran out of tokens before one case was whole",
    FinishReason.REFUSED: "the model refused",
}


@record
class WriterModel:
    """A model that writes cases or prompt edits, and what is needed to call it."""

    model: str
    settings: ModelSettings
    environment: Mapping[str, str]
    redactor: Redactor
    sampling: Sampling = field(default_factory=Sampling)
    timeout: float = 180


@record
class RejectedDraft:
    """A draft that could not be used. The field names are keys in `generate --json` and in a stored file."""

    kind: CaseKind
    draft: Json
    problem: str


@dataclass(slots=True)
class DraftResult:
    """What drafting has produced and cost so far."""

    asked: int
    """How many cases were requested."""
    cases: list[dict[str, Json]] = field(default_factory=list)
    """The accepted cases as they would be written in a case file, sorted by kind."""
    rejected: list[RejectedDraft] = field(default_factory=list)
    """These are not redacted."""
    duplicates: int = 0
    repaired: int = 0
    """How many of the cases came from a repair request."""
    usage: Usage = field(default_factory=lambda: Usage(calls=0))
    error: AgentgateError | None = None
    """Why the model could not be asked for the remaining cases."""
    interrupted: bool = False


def format_file_header(model: str) -> str:
    """Return the comment at the top of a file of drafted cases."""
    return f"Written by {escape_controls(model)}. Review each case, then remove its `{_TAG}` tag."


def get_kind(row: dict[str, Json]) -> Json:
    """Return the kind of a drafted case, which is its first tag."""
    return row["tags"][0]


def count_draft_calls(quotas: Sequence[CaseQuota]) -> int:
    """Return the model calls that these quotas take. Repair requests may double the number."""
    return sum(math.ceil(quota.count / _BATCH_SIZE) for quota in quotas)


async def draft_cases(
    profile: AgentProfile,
    quotas: Sequence[CaseQuota],
    writer: WriterModel,
    on_progress: Callable[[DraftResult], None] = lambda _: None,
) -> DraftResult:
    """Draft cases for all the quotas at once. `on_progress` is called after each answer, to save its cases.

    Raises `UsageError`, before any call, if the model cannot be used. An outage or a cancellation is not
    raised but reported in the result, so that the cases that were paid for are not lost.
    """
    drafter = _CaseDrafter(profile, quotas, writer, on_progress)
    try:
        await drafter.run()
    except asyncio.CancelledError:
        drafter.result.interrupted = True
    return drafter.result


class _CaseDrafter:
    """The state of one `draft_cases` call."""

    def __init__(
        self,
        profile: AgentProfile,
        quotas: Sequence[CaseQuota],
        writer: WriterModel,
        on_progress: Callable[[DraftResult], None],
    ) -> None:
        self._quotas = quotas
        self._writer = writer
        self._on_progress = on_progress
        self._client = ModelClient(writer.environment, writer.settings.providers)
        self._client.require(writer.model)
        self._redact = writer.redactor.with_secrets(self._client.list_secrets())
        self._prompt = DraftPrompt(profile)
        self._case_set = NewCaseSet(profile.existing, self._redact, drafted=True)
        self._pricing = Pricing(writer.settings.prices)
        self._tokens_by_call: list[TokenCounts | None] = []
        self.result = DraftResult(sum(quota.count for quota in quotas))

    async def run(self) -> None:
        try:
            await asyncio.gather(*map(self._fill_quota, self._quotas))
        finally:
            await self._client.close()

    async def _fill_quota(self, quota: CaseQuota) -> None:
        """Request one batch after another, so that each request can list the inputs of the earlier ones."""
        # `_ask` has already put a provider's error in the result.
        with suppress(ProviderError):
            for requested in range(0, quota.count, _BATCH_SIZE):
                batch = replace(quota, count=min(_BATCH_SIZE, quota.count - requested))
                accepted = await self._draft_batch(batch)
                logger.debug("Accepted %d of %d %s cases", accepted, batch.count, batch.kind)
                # A model that twice wrote nothing usable is unlikely to do better if it is paid again.
                if not accepted or self.result.error:
                    return

    async def _draft_batch(self, batch: CaseQuota) -> int:
        """Return how many cases were accepted, after at most one repair request."""
        rows = (row for row in self._case_set.rows if get_kind(row) == batch.kind)
        drafted_inputs = [row.get("conversation") or row["input"] for row in rows]
        messages = [{"role": "user", "content": self._prompt.build_request(batch, drafted_inputs)}]
        answer = await self._ask(messages, batch)
        accepted, problems = self._accept_drafts(answer, batch)
        if accepted == batch.count or self.result.error:
            return accepted

        remainder = replace(batch, count=batch.count - accepted)
        repair_request = self._prompt.build_repair_request(problems, remainder.count)
        messages.append({"role": "assistant", "content": answer.text.strip() or "(nothing)"})
        messages.append({"role": "user", "content": repair_request})
        repaired, _ = self._accept_drafts(await self._ask(messages, remainder), remainder)
        self.result.repaired += repaired
        return accepted + repaired

    async def _ask(self, messages: list[dict[str, str]], batch: CaseQuota) -> Completion:
        prompt = Prompt(
            [message | {"content": self._redact(message["content"])} for message in messages],
            self._prompt.system,
            schema=self._prompt.build_schema(batch),
            sampling=self._writer.sampling,
            timeout=self._writer.timeout,
        )
        try:
            answer = await self._client.complete(self._writer.model, prompt)
        except ProviderError as error:
            if self.result.error is None:
                self.result.error = AgentgateError(self._redact(error.message), hint=error.hint)
            raise
        self._tokens_by_call.append(answer.tokens)
        usage = with_token_counts(self._tokens_by_call, Usage(calls=len(self._tokens_by_call)))
        self.result.usage = self._pricing.add_cost(usage)
        return answer

    def _accept_drafts(self, answer: Completion, batch: CaseQuota) -> tuple[int, list[str]]:
        """Add the answer's valid drafts. Return their number, and the problems to tell the model about."""
        result = self.result
        rows = self._case_set.rows
        rows_before = len(rows)
        drafts = parse_drafts(answer.text)[:_MAX_DRAFTS_PER_ANSWER]
        rejections = self._offer_drafts(drafts, batch)
        for index, rejection in rejections.items():
            if rejection.is_duplicate:
                result.duplicates += 1
            else:
                result.rejected.append(RejectedDraft(batch.kind, drafts[index], rejection.message))

        problems = [f"case {index + 1}: {rejections[index].message}" for index in sorted(rejections)]
        if not drafts:
            problem = _NO_DRAFT_REASONS.get(answer.finish, "the answer was not JSON with a list of `cases`")
            problems.append(problem)
            result.rejected.append(RejectedDraft(batch.kind, answer.text, problem))
        elif answer.finish is FinishReason.LENGTH:
            problems.append("the answer ran out of tokens; write shorter cases")
        result.cases = sorted(rows, key=lambda row: list(CaseKind).index(get_kind(row)))
        self._on_progress(result)
        return len(rows) - rows_before, problems or ["there were too few cases"]

    def _offer_drafts(self, drafts: Sequence[Json], batch: CaseQuota) -> dict[int, CaseRejection]:
        """Convert the drafts and offer them to the case set. Return the rejections by the draft's index."""
        rejections: dict[int, CaseRejection] = {}
        candidates: dict[int, CandidateCase] = {}
        for index, draft in enumerate(drafts):
            try:
                candidates[index] = self._build_candidate(draft, batch)
            except InvalidDraft as error:
                rejections[index] = CaseRejection(str(error))
        outcomes = self._case_set.offer(list(candidates.values()), batch.count)
        for index, rejection in zip(candidates, outcomes, strict=True):
            if rejection:
                rejections[index] = rejection
        return rejections

    def _build_candidate(self, draft: Json, batch: CaseQuota) -> CandidateCase:
        row = convert_draft(draft, batch, self._prompt)
        row["tags"] = [batch.kind.value, _TAG]
        row["metadata"] = {"written_by": self._writer.model}
        return CandidateCase(row, self._redact(as_text(draft.get("name") or "")))
