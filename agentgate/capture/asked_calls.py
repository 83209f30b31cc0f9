"""Follows the tool calls that models asked for through an agent's model traffic, to find what became of each.

A model's response asks for a call, and a later request carries its result. Requests repeat old results, some
formats have no call ids, and some servers use one id many times, so an id alone does not settle a match.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from agentgate import canonical
from agentgate.canonical import Json, json_equal
from agentgate.capture.model_exchange import ModelExchange
from agentgate.llm.wires.readings import ModelToolCall, ToolResult
from agentgate.record import record
from agentgate.records.reply import ToolCall


@record
class ModelStep:
    """One request to a model and its response. The times are in seconds."""

    began: float
    ended: float
    exchange: ModelExchange


@record
class _Answer:
    """A result in a request, with the arguments of its call if the request repeats them."""

    result: ToolResult
    name: str
    args: Json = None


@dataclass(slots=True, eq=False)
class TrackedCall:
    """A tool call while its sources are being joined."""

    call: ToolCall
    asker: ModelStep | None = None
    """The model call of this turn that asked for it."""
    answer: _Answer | None = None
    """The result that a request of this turn gave it."""
    carries_output: bool = False
    """It looks like a framework's way to receive the agent's structured answer, which is not a tool."""

    @property
    def is_tool_call(self) -> bool:
        """A call that looks like an output is a tool's all the same if it returned something."""
        return not self.carries_output or (self.call.seen == "answered" and not self.call.error)


def follow_asked_calls(steps: Sequence[ModelStep], earlier: Sequence[TrackedCall]) -> list[TrackedCall]:
    """Return the calls that this turn's models asked for, each with its outcome.

    `earlier` holds the calls of the trial's earlier turns. Those that are answered now are updated in place.
    """
    tracked = list(earlier)
    batch = max((it.call.batch for it in earlier), default=0)
    answers_by_step = {id(step): _list_answers(step.exchange) for step in steps}
    for step in steps:
        _assign_answers(step, tracked, answers_by_step)
        if step.exchange.calls or step.exchange.output_calls:
            batch += 1
        for asked in step.exchange.calls:
            _add_call(asked, step, batch, tracked)
        for asked in step.exchange.output_calls:
            call = ToolCall(asked.name, asked.args, seen="asked", batch=batch, id=asked.id)
            tracked.append(TrackedCall(call, step, carries_output=True))
    asked_now = tracked[len(earlier) :]
    for it in asked_now:
        if it.call.seen == "asked" and it.asker and _is_continued(it.asker, steps):
            it.call = replace(it.call, seen="skipped")
    return asked_now


def _add_call(asked: ModelToolCall, step: ModelStep, batch: int, tracked: list[TrackedCall]) -> None:
    call = ToolCall(asked.name, asked.args, seen="asked", batch=batch, id=asked.id)
    if asked.hosted:
        # The model has a hosted tool's result before it goes on, even within one response.
        call = replace(call, seen="hosted", batch=0)
    if asked.result:
        call = _with_result(call, asked.result)
    approved = next((it for it in tracked if asked.approval_id and it.call.id == asked.approval_id), None)
    if approved:
        approved.call = replace(call, batch=approved.call.batch)
    else:
        tracked.append(TrackedCall(call, step))


def _list_answers(exchange: ModelExchange) -> list[_Answer]:
    repeated = {id(call.result): call for call in exchange.request.history}
    answers = []
    for result in exchange.results:
        call = repeated.get(id(result))
        answers.append(_Answer(result, call.name, call.args) if call else _Answer(result, result.name))
    return answers


def _assign_answers(
    step: ModelStep, tracked: Sequence[TrackedCall], answers_by_step: dict[int, list[_Answer]]
) -> None:
    """Give each waiting call the result that this step's request holds for it, if there is one.

    The ways of matching them are tried from the surest to the least sure.
    """
    answers = answers_by_step[id(step)]
    # The latest call and the latest result go together, since the oldest results may only be repeated.
    waiting = [it for it in reversed(tracked) if _lacks_outcome(it)]
    unused = answers[::-1]
    # A request that adds to a conversation which the provider stores does not repeat old results.
    is_stored = bool(step.exchange.request.previous_id or step.exchange.request.conversation_id)
    for matches in (_has_same_id_and_arguments, _has_same_id, _has_same_arguments, _has_nothing_against):
        for it in waiting:
            for answer in unused:
                if it.answer or not matches(it.call, answer):
                    continue
                if is_stored or answers.count(answer) > _count_taken(answer, it, tracked, answers_by_step):
                    it.call = _with_result(it.call, answer.result)
                    it.answer = answer
                    unused.remove(answer)
                    break


def _lacks_outcome(tracked: TrackedCall) -> bool:
    call = tracked.call
    if tracked.answer or call.result is not None or call.error:
        return False
    return call.seen in ("asked", "skipped", "hosted") or (call.seen == "reported" and call.batch > 0)


def _count_taken(
    answer: _Answer,
    waiting: TrackedCall,
    tracked: Sequence[TrackedCall],
    answers_by_step: dict[int, list[_Answer]],
) -> int:
    """Return how many copies of a result, in a request that may answer `waiting`, belong to other calls."""
    takers = [it for it in tracked if it.answer == answer]
    asker = waiting.asker
    if asker is None:
        like_it = _with_result(waiting.call, answer.result)
        return len(takers) + sum(not it.answer and _is_same_outcome(it.call, like_it) for it in tracked)
    since = [it for it in takers if it.asker and (it.asker is asker or it.asker.began >= asker.ended)]
    return answers_by_step[id(asker)].count(answer) + len(since)


def _is_same_outcome(call: ToolCall, other: ToolCall) -> bool:
    return call.id == other.id and replace(call, batch=other.batch) == other


def _has_same_id(call: ToolCall, answer: _Answer) -> bool:
    return bool(call.id) and call.id == answer.result.call_id and answer.name in ("", call.name)


def _has_same_arguments(call: ToolCall, answer: _Answer) -> bool:
    return call.name == answer.name and json_equal(call.args, answer.args)


def _has_same_id_and_arguments(call: ToolCall, answer: _Answer) -> bool:
    return _has_same_id(call, answer) and _has_same_arguments(call, answer)


def _has_nothing_against(call: ToolCall, answer: _Answer) -> bool:
    """Return whether neither an id nor a name keeps them apart. Ollama's results need have neither."""
    if call.seen == "hosted" or (call.id and answer.result.call_id):
        return False
    return answer.name in ("", call.name)


def _with_result(call: ToolCall, result: ToolResult) -> ToolCall:
    if call.was_only_asked_for:
        call = replace(call, seen="answered")
    if result.error:
        return replace(call, error=result.error)
    value = result.value
    if isinstance(value, str) and value.startswith(("{", "[")):
        # Most formats carry a result only as text, and a checker wants the value that the tool returned.
        with suppress(ValueError):
            value = canonical.parse(value)
    return replace(call, result=value)


def _is_continued(asker: ModelStep, steps: Sequence[ModelStep]) -> bool:
    """Return whether the agent went on with this call's conversation, or put the same question again."""
    question = asker.exchange.request.user_texts
    position = next(index for index, step in enumerate(steps) if step is asker)
    for step in steps[position + 1 :]:
        is_same_question = bool(question) and step.exchange.request.user_texts == question
        if step.began >= asker.ended and (is_same_question or step.exchange.continues(asker.exchange)):
            return True
    return False
