"""The checks for agents that retrieve documents: `retrieved`, which asks no model, and `grounded`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal

from agentgate import canonical
from agentgate.canonical import Json, as_text
from agentgate.checks.base import Check, Threshold
from agentgate.checks.context import (
    ABSENT,
    CheckContext,
    CheckResult,
    GradingServices,
    JudgeQuestion,
    PatternTimeout,
    Unobservable,
    try_parse_json,
)
from agentgate.checks.model_graded import JudgedCheck
from agentgate.checks.text_folding import fold_text
from agentgate.numerals import meets_threshold
from agentgate.records.failure import Failure, Problem
from agentgate.records.field_paths import FieldPath, find_values
from agentgate.records.reply import ToolCall
from agentgate.records.spec import Names, NonEmptyNames, doc, spec
from agentgate.records.trial import SubScore, Vote

# A number this short is found in any result, as a rank, a page or a count.
_SHORT_NUMBER = re.compile(r"\d{1,4}")
_REPORT_RESULTS = "report each call's `result` in `tool_calls`"

_GROUNDED = "every claim is supported"
_GROUNDED_CRITERION = "Every factual claim in the reply is supported by the sources."
_GROUNDED_INSTRUCTIONS = """\
The sources are what the tools returned, under TOOL CALLS, the CONTEXT and any attached files. A tool's \
arguments, the agent's own earlier messages and your own knowledge are not sources, so a claim that is \
true but not in the sources is unsupported. Greetings, questions, saying that something is not known, \
repeating what the user said, and what follows plainly from the sources need no support.
Score 1 if every claim is supported. If any is not, score 0 and quote it in the reason."""


@spec
class Retrieved(Check):
    """The given documents must be among those that the agent retrieved."""

    key = "retrieved"
    needs_whole_conversation = True
    retrieved: Annotated[NonEmptyNames, doc("An id, a file name or a passage of each document.")]
    tool: Annotated[Names, doc("Look only at the results of these tools.")] = ()
    path: Annotated[FieldPath | None, doc("Where a tool's result holds the ids, such as $[*].id.")] = None
    field: Annotated[FieldPath | None, doc("Where the output lists the documents, in place of tools.")] = None
    threshold: Annotated[Threshold, doc("The share of the documents that must be found.")] = 1

    def __post_init__(self) -> None:
        if self.field and (self.tool or self.path):
            raise ValueError("give `field` for the output, or `tool` and `path` for the tools' results")
        if not all(name.strip() for name in self.retrieved):
            raise ValueError("a document's name is blank")
        if not (self.path or self.field) and any(map(_SHORT_NUMBER.fullmatch, self.retrieved)):
            raise ValueError("a short number would be found anywhere; say where the ids are with `path`")

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        calls = [call for call in context.known_calls() if not self.tool or call.name in self.tool]
        if self.field:
            values = [value for reply in context.replies for value in reply.values(self.field)]
        else:
            values = [value for call in calls if not call.problem for value in self._select(call.result)]
        texts = [_normalize(text) for text in _list_texts(values)]
        missing = [name for name in self.retrieved if not self._is_among(name, texts)]
        found = [name for name in self.retrieved if name not in missing]
        recall = len(found) / len(self.retrieved)
        if meets_threshold(recall, self.threshold):
            return CheckResult(recall, observed=found)
        if not self.field and (gap := context.gap or _describe_unseen_result(calls)):
            raise Unobservable(f"`{missing[0]}` may have been retrieved unseen: {gap}")
        detail = f"{len(found)} of {len(self.retrieved)}"
        return CheckResult(recall, Failure(Problem.NOT_RETRIEVED, ", ".join(missing), actual=detail), found)

    def required_tools(self) -> set[str]:
        return set(self.tool) if len(self.tool) == 1 else set()

    def _select(self, result: Json) -> list[Json]:
        if self.path is None:
            return [result]
        try:
            return find_values(_parse_if_json(result), self.path)
        except TimeoutError:
            raise PatternTimeout(self.path) from None

    def _is_among(self, name: str, texts: Sequence[str]) -> bool:
        """Under `path` a value must equal the name. Elsewhere it must hold it whole: doc-1 is not doc-12."""
        name = _normalize(name)
        if self.path or _SHORT_NUMBER.fullmatch(name):
            return name in texts
        whole = re.compile(rf"(?<![\w-])(?<!\w\.){re.escape(name)}(?![\w-]|\.\w)", re.ASCII)
        return any(name in text and whole.search(text) for text in texts)


@spec
class Grounded(JudgedCheck):
    """A judge must find every claim supported by the tools' results or the case's `context`."""

    key = "grounded"
    grounded: Annotated[Literal[True], doc("Every claim must be supported by tool results or `context`.")]
    threshold: Threshold = 0.9

    @property
    def requires_something(self) -> bool:
        """An error or an empty reply claims nothing, and must not pass for that."""
        return False

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        """All replies are graded together, since the last one of a conversation is often only a goodbye."""
        calls = [call for turn in (*context.earlier, *context.replies) for call in turn.reply.known_calls]
        has_context = context.case.context not in (None, "", [], {}) or bool(context.case.attachments)
        if not has_context and not any(map(_has_known_outcome, calls)):
            raise Unobservable(
                "`grounded` has nothing to hold the reply against, since no tool's result is known and the"
                f" case has no `context`; give it one, or {_REPORT_RESULTS}"
            )
        if not self.select_values(context.last):
            return self.combine_results([], context.last)
        replies = [context.last] if self.state or self.file else context.replies
        values = [value for reply in replies for value in self.select_values(reply)]
        question = JudgeQuestion(
            self.judge_requirement,
            [_GROUNDED_CRITERION],
            "\n\n".join(map(as_text, values)),
            _GROUNDED_INSTRUCTIONS,
        )
        result = await services.ask_judges(question, context, self._grade_vote)
        if result.failure and not has_context and (gap := context.gap or _describe_unseen_result(calls)):
            raise Unobservable(f"a claim may rest on something that was not seen: {gap}")
        return result

    def _grade_vote(self, vote: Vote) -> CheckResult:
        score, reason = vote.scores[0], vote.reasons[0]
        failure = None
        if not meets_threshold(score, self.threshold):
            failure = Failure(Problem.UNGROUNDED, self.field, actual=reason or f"score {score:g}")
        return CheckResult(score, failure, score, (SubScore(_GROUNDED, score, reason),))


def _has_known_outcome(call: ToolCall) -> bool:
    return call.result is not None or bool(call.error)


def _describe_unseen_result(calls: Iterable[ToolCall]) -> str:
    """Return which call may have had a result that is not known, or an empty string."""
    for call in calls:
        if call.seen in ("reported", "hosted", "asked") and not _has_known_outcome(call):
            return f"the result of `{call.name}` is not known; {_REPORT_RESULTS}"
    return ""


def _parse_if_json(value: Json) -> Json:
    """A model is sent a tool's result as text, which often holds JSON."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        parsed = try_parse_json(value)
        return value if parsed is ABSENT else parsed
    return value


def _list_texts(values: Iterable[Json]) -> Iterator[str]:
    """Yield every key, text and number at any depth."""
    pending = list(values)
    while pending:
        value = _parse_if_json(pending.pop())
        if isinstance(value, dict):
            yield from value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str) or canonical.is_number(value):
            yield as_text(value)


def _normalize(text: str) -> str:
    return " ".join(fold_text(text).split())
