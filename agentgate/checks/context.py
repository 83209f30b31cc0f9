"""What a check is given (`CheckContext` and `GradingServices`) and what it returns (`CheckResult`)."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, Literal, Protocol

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.checks.answers import AnswerNotFound, find_answer, is_printed_state, list_other_fields
from agentgate.numerals import meets_threshold
from agentgate.reasoning import blank_reasoning, remove_reasoning
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.check import CheckSpec
from agentgate.records.environment import EndState, UnreadFile
from agentgate.records.failure import Failure, Problem
from agentgate.records.field_paths import find_values
from agentgate.records.reply import ModelCall, Reply, ToolCall, Usage, total_usage
from agentgate.records.trial import SubScore, Vote

VALID_CHECKER_ANSWERS = 'true, false, a score from 0 to 1, or {"passed", "score", "reason"}'

_CALLS_NOT_REPORTED = (
    "the agent did not report its tool calls; reply with `tool_calls`, as an empty list if none."
    " If it calls a model outside Python and Node, you can instead put the base URL under `agent.env`"
    " and set `observe: {proxy: true}`"
)
_ANSWER_NOT_FOUND = (
    "the output holds the agent's messages, and no final answer was found in it; return only the answer,"
    ' or aim the check with `field`, as `field: "$"` for all of it'
)
_CODE_FENCE = re.compile(r"```[\w-]*+(.*?)```(?=[^\S\n]*$)", re.DOTALL | re.MULTILINE)
# Parsing, folding or validating this much text takes several milliseconds.
_LARGE_OUTPUT_CHARACTERS = 200_000

ABSENT: Final = object()
"""Stands for "no value" where None would mean the JSON value null."""


class Unobservable(Exception):
    """A check cannot be evaluated. The trial is then incomplete: neither a pass nor the agent's failure."""


class PatternTimeout(Unobservable):
    """A user's regular expression reached its time limit."""

    def __init__(self, pattern: str) -> None:
        super().__init__(
            f"the pattern `{pattern}` ran for more than {limits.MAX_REGEX_SECONDS:g} s;"
            " remove its nested repeats"
        )


class CheckerError(Exception):
    """The user's checker crashed, timed out or gave an answer that cannot be read."""


@record
class CheckResult:
    """The result of one check. The check held if `failure` is None."""

    score: float
    """From 0 to 1."""
    failure: Failure | None = None
    observed: Json = None
    """The value that the check looked at. It is stored if the check is part of a contract."""
    sub_scores: tuple[SubScore, ...] = ()

    @classmethod
    def passed(cls, observed: Json = None) -> "CheckResult":
        return cls(1.0, None, observed)

    @classmethod
    def failed(cls, failure: Failure, observed: Json = None) -> "CheckResult":
        return cls(0.0, failure, observed)

    @classmethod
    def from_failure(cls, failure: Failure | None, observed: Json = None) -> "CheckResult":
        """Return a result that scores 1 if there is no failure, and 0 if there is one."""
        return cls(float(failure is None), failure, observed)


def worst_result(results: Iterable[CheckResult]) -> CheckResult:
    """Return the failure with the lowest score, or the lowest score if all passed."""
    return min(results, key=lambda result: (result.failure is None, result.score))


def threshold_failure(subject: str, score: float, threshold: float) -> Failure | None:
    """Return a failure if the score is under the threshold."""
    if meets_threshold(score, threshold):
        return None
    return Failure(Problem.TOO_LOW, subject, f"{threshold:g}", format_score(score))


def format_score(score: float) -> str:
    """Write a score rounded down, so that one just under its threshold never reads as the threshold."""
    return f"{int(score * 1000 + 1e-6) / 1000:g}"


def try_parse_json(text: str) -> Json:
    """Return the JSON value in a text, or `ABSENT` if the text is not JSON."""
    try:
        return canonical.parse(text)
    except ValueError:
        return ABSENT


def _find_in_output(document: Json, path: str) -> list[Json]:
    try:
        if path.startswith(("output.", "output[")) and (found := find_values({"output": document}, path)):
            return found
        return find_values(document, path)
    except TimeoutError:
        raise PatternTimeout(path) from None


@dataclass
class TurnReply:
    """The agent's reply to one turn, before any redaction or truncation."""

    reply: Reply
    usage: Usage
    turn: int = 1
    model_calls: Sequence[ModelCall] = ()
    keeps_reasoning: bool = False
    """Whether checks are shown the model's reasoning, as those that are about its tags must be."""
    hides_only_thinking: bool = False
    """Whether tags that an application may show, such as `<reasoning>`, stay in the output."""
    end_state: EndState | None = None
    """What the agent had left in its environment at the end of the whole trial."""

    @cached_property
    def output(self) -> Json:
        """The output without the model's reasoning."""
        if self.keeps_reasoning:
            return self.reply.output
        return remove_reasoning(self.reply.output, only_hidden=self.hides_only_thinking)

    @property
    def is_large(self) -> bool:
        output = self.reply.output
        return (len(output) if isinstance(output, str) else self._structure_size) > _LARGE_OUTPUT_CHARACTERS

    @cached_property
    def _structure_size(self) -> int:
        return len(canonical.to_json(self.reply.output))

    @property
    def has_reasoning(self) -> bool:
        return bool(self.output != self.reply.output)

    @cached_property
    def document(self) -> Json:
        """The output as a JSON value, or `ABSENT` if it is text that does not parse."""
        if isinstance(self.output, str):
            return try_parse_json(self.output)
        return self.output

    def open_code_fence(self) -> "TurnReply":
        """Return a reply whose output is the JSON in this one's code fence, if exactly one holds JSON."""
        if not isinstance(self.output, str) or self.document is not ABSENT:
            return self
        found = [text for text in _CODE_FENCE.findall(self.output) if try_parse_json(text) is not ABSENT]
        if len(found) != 1:
            return self
        return replace(self, reply=replace(self.reply, output=found[0].strip()))

    def answers(self, path: str, *, with_other_fields: bool = False) -> list[Json]:
        """Return `values`, but for the whole output only the final answer in it. Raises `Unobservable`."""
        is_plain_text = isinstance(self.output, str) and not self.output.lstrip().startswith(("{", "["))
        if not is_plain_text and path in ("output", "$") and is_printed_state(self.output):
            if path == "output":
                raise Unobservable(_ANSWER_NOT_FOUND)
            return [self.output]
        if path != "output" or is_plain_text or self.document is ABSENT:
            return self.values(path)
        try:
            answer = find_answer(self.document)
        except AnswerNotFound:
            raise Unobservable(_ANSWER_NOT_FOUND) from None
        if answer is self.document:
            return [self.output]
        return [answer, *list_other_fields(self.document)] if with_other_fields else [answer]

    def values(self, path: str) -> list[Json]:
        """Return the values at a field path in the output. The path's leading `output.` is optional."""
        if path == "output":
            return [self.output]
        if self.document is ABSENT:
            return []
        found = _find_in_output(self.document, path)
        if found or not self.has_reasoning:
            return found
        # A path such as `content[1].text` counts the blocks of reasoning that were removed.
        raw = self.reply.output
        document = try_parse_json(raw) if isinstance(raw, str) else raw
        return [] if document is ABSENT else _find_in_output(blank_reasoning(document), path)

    def require_end_state(self) -> EndState:
        """Raises `Unobservable` for a trial that has none."""
        if self.end_state is None:
            raise Unobservable("the trial's environment was not read")
        return self.end_state

    def read_file(self, name: str) -> str | None:
        """Return the text of a file in the workspace, or None if it has none. Raises `Unobservable`."""
        content = self.require_end_state().files[name]
        if content is UnreadFile.TOO_LARGE:
            size = limits.MAX_REPLY_BYTES // limits.MB
            raise Unobservable(f"the file `{name}` has more than {size} MB; check it with `succeeds`")
        return content if isinstance(content, str) else None

    def find_aimed_values(self, field: str, state: str | None, file: str | None) -> list[Json]:
        """Return the values at a path in the state, a file or else the output. Raises `Unobservable`."""
        if state:
            if self.require_end_state().state is None:
                raise Unobservable("the case's environment has no `state`")
            try:
                return find_values(self.require_end_state().state, state)
            except TimeoutError:
                raise PatternTimeout(state) from None
        if file is None:
            return self.values(field)
        text = self.read_file(file)
        if text is None:
            return []
        return TurnReply(Reply(text), self.usage, keeps_reasoning=True).values(field)

    def missing_field(self, path: str, expected: str) -> Failure:
        """Return the failure for a path at which the output has no value."""
        return Failure(Problem.ABSENT, path, expected, canonical.as_text(self.output))


@record
class CheckContext:
    """A case and the agent's replies to it."""

    case: Case
    replies: Sequence[TurnReply]
    """The replies to check: all of them, or just one for a check that has a `turn`."""
    earlier: Sequence[TurnReply] = ()
    """The replies that came before those."""

    @property
    def last(self) -> TurnReply:
        return self.replies[-1]

    def at(self, turn: int | None) -> "CheckContext":
        """Narrow the context to one turn, which counts from the end if negative. None changes nothing."""
        if turn is None:
            return self
        all_replies = [*self.earlier, *self.replies]
        index = turn - 1 if turn > 0 else len(self.case.turns) + turn
        if not 0 <= index < len(all_replies):
            raise Unobservable(f"there is no reply to turn {turn}")
        return CheckContext(self.case, [all_replies[index]], all_replies[:index])

    def known_calls(self) -> list[ToolCall]:
        """Return the replies' known tool calls. There may be others if there is a `gap`."""
        return [call for turn in self.replies for call in turn.reply.known_calls]

    @property
    def gap(self) -> str:
        """Why `known_calls` may lack some calls, with the remedy. It is empty if the list is complete."""
        for turn in self.replies:
            if turn.reply.tool_calls is None:
                return turn.reply.gap or _CALLS_NOT_REPORTED
        return ""

    def usage(self) -> Usage:
        return total_usage([turn.usage for turn in self.replies])

    def transcript(self) -> list[dict[str, Json]]:
        """Return every message before the last reply."""
        outputs = [turn.output for turn in (*self.earlier, *self.replies)]
        return self.case.messages(outputs)[:-1]

    def tag_turn(self, result: CheckResult, reply: TurnReply) -> CheckResult:
        """In a conversation, note on a failed result which reply it is about."""
        if result.failure is None or len(self.case.turns) == 1:
            return result
        return replace(result, failure=replace(result.failure, turn=reply.turn))


@record
class ModelRequirement:
    """The model that a check needs."""

    setting: Literal["judge", "embeddings"]
    """The config key that supplies the model if the check names none."""
    models: tuple[str, ...] = ()
    votes: int | None = None


@record
class JudgeQuestion:
    """What a check asks the judges about one value."""

    requirement: ModelRequirement
    criteria: Sequence[str]
    value: Json
    instructions: str = ""


class CheckerRunner(Protocol):
    """Runs the user's own checkers. Both methods return the checker's answer, or raise `CheckerError`.

    `pass_env` names the secret environment variables that the checker may see.
    """

    async def call_function(
        self, function: str, pass_env: tuple[str, ...], payload: Json, timeout: float
    ) -> Json: ...

    async def run_program(
        self, command: Sequence[str], pass_env: tuple[str, ...], payload: Json, timeout: float
    ) -> Json: ...


class GradingServices(Protocol):
    """Everything outside this process that a check can use. Checks do no I/O of their own."""

    @property
    def checkers(self) -> CheckerRunner: ...

    def apply_check(
        self, check: CheckSpec, context: CheckContext, turn_scores: Mapping[int, float] | None = None
    ) -> Awaitable[CheckResult]:
        """Return the result of `Check.apply`, which a run computes in another process if it is slow."""

    async def ask_judges(
        self, question: JudgeQuestion, context: CheckContext, grade_vote: Callable[[Vote], CheckResult]
    ) -> CheckResult:
        """Collect the judges' votes, grade each with `grade_vote`, and return the majority's result."""

    async def compare_embeddings(self, requirement: ModelRequirement, expected: str, actual: str) -> float:
        """Return how close two texts are in meaning, from 0 to 1."""
