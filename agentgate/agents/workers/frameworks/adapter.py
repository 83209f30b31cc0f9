"""What all adapters share: the turn that they are given, the envelope that they return, and mocked tools."""

from __future__ import annotations

import gc
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

WRITE_A_FUNCTION = "Name a function that runs the agent and returns its result."


class CaseNotTaken(Exception):
    """The framework's agent cannot be given this case. That says nothing about how good the agent is."""


class AgentPaused(Exception):
    """The agent has no answer, because it waits for its caller to approve or run a tool call."""

    def __init__(self) -> None:
        super().__init__("the agent stopped before its answer, to wait for an approval or a tool's result")


class Turn:
    """One message for the agent, and what came before it in the trial."""

    def __init__(self, value: Any, history: list[Any] | None, trial: Any, session: Any) -> None:
        self.in_conversation = history is not None
        self.session = session
        """What the adapter kept from the turn before. It must not change, as this turn may be retried."""
        self.next_session: Any = None
        """The adapter sets this to what the next turn needs."""
        earlier = list(history or []) if session is None else []
        if _is_conversation(value):
            earlier += value[:-1]
            value = value[-1]["content"]
        self.input = value
        self.earlier = [(message["role"], _format_content(message["content"])) for message in earlier]
        """The role and text of each earlier message that the session does not hold."""
        self.attachments = trial.get("attachments", []) if session is None else []

    @property
    def text(self) -> str:
        return _format_content(self.input)

    def list_earlier(self, *roles: str) -> list[tuple[str, str]]:
        """Return `earlier`. Raises `CaseNotTaken` if a message has another role than these."""
        for role, _ in self.earlier:
            if role not in roles:
                raise CaseNotTaken(f"this agent cannot be given an earlier message with the role `{role}`")
        return self.earlier


class Adapter(ABC):
    """Runs a framework's agent. A worker serves one trial at a time, so one session is kept."""

    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self._turns: dict[tuple[str, int], Turn] = {}

    def answer(self, request: dict[str, Any], trial: Any, mocks: Any, wait: Callable[[Any], Any]) -> Any:
        """Return the envelope for a worker's request. `wait` runs an awaitable to its end."""
        history = request["history"]
        position = len(history or ())
        self._turns = {key: turn for key, turn in self._turns.items() if key[0] == trial.id}
        # Each turn adds two messages to the history.
        previous = self._turns.get((trial.id, position - 2))
        turn = Turn(request["input"], history, trial, previous.next_session if previous else None)
        self._turns[trial.id, position] = turn
        with ExitStack() as undo:
            if mocks:
                self._apply_mocks(mocks, undo)
            return wait(self.run(turn))

    @abstractmethod
    def run(self, turn: Turn) -> Any:
        """Return the envelope for one turn, or an awaitable of it."""

    @abstractmethod
    def list_tools(self) -> Iterable[tuple[str, Any]]:
        """Return the tools that can be mocked, each with the name by which the model calls it."""

    @abstractmethod
    def mock_tool(self, tool: Any, answer: Callable[[dict[str, Any]], Any], undo: ExitStack) -> None:
        """Make the tool call `answer` with its arguments in place of its own code, until `undo` closes."""

    def _apply_mocks(self, mocks: Any, undo: ExitStack) -> None:
        def bind(name: str) -> Callable[[dict[str, Any]], Any]:
            return lambda args: mocks.answer(name, to_plain(args))

        for name, tool in list(self.list_tools()):
            if name in mocks.names:
                self.mock_tool(tool, bind(name), undo)
                mocks.mark_applied(name)
        mocks.confirm()


class TurnReport:
    """Collects the tool calls and tokens of one turn."""

    def __init__(self) -> None:
        self.calls: list[dict[str, Any]] = []
        self._tokens: list[tuple[int, int]] = []

    def add_call(self, call_id: str | None, name: str, args: Any) -> dict[str, Any]:
        call = {"id": call_id, "name": name, "args": to_plain(args)}
        self.calls.append(call)
        return call

    def find_call(self, call_id: str | None) -> dict[str, Any]:
        """Return the latest call with this id, or else an entry that is not reported."""
        return next((call for call in reversed(self.calls) if call["id"] == call_id), {})

    def add_tokens(self, input_tokens: int | None, output_tokens: int | None) -> None:
        self._tokens.append((input_tokens or 0, output_tokens or 0))

    def build_envelope(self, output: Any, *, knows_all_calls: bool = True) -> dict[str, Any]:
        """Leave out what is not known, since an empty list or a zero would say that there was none."""
        envelope = {"output": output}
        if knows_all_calls:
            envelope["tool_calls"] = self.calls
        if self._tokens and all(input_tokens for input_tokens, _ in self._tokens):
            input_tokens, output_tokens = map(sum, zip(*self._tokens, strict=True))
            # A tool may call a model without the framework's knowledge.
            envelope["usage"] = {
                "input_tokens": input_tokens,
                "output_tokens": output_tokens,
                "at_least": True,
            }
        return envelope


def set_result(call: dict[str, Any], result: Any, *, failed: bool = False) -> None:
    """Give a call its result or its error. An error stands, whatever the model was told in its place."""
    if call.get("error"):
        return
    if isinstance(result, BaseException):
        result = f"{type(result).__name__}: {result}"
    if failed:
        call.pop("result", None)
        call["error"] = to_plain(result) or "the tool failed"
    else:
        call["result"] = to_plain(result)


def to_plain(value: Any) -> Any:
    """Return a tool's arguments or result as JSON values. What has no such form becomes text."""
    try:
        return json.loads(json.dumps(value, default=_convert_object), parse_constant=str)
    except (TypeError, ValueError):
        return str(value)


def find_instances(base: type) -> list[Any]:
    """Return every object of a class. Sub-agents and their tools are often reachable only from a closure.

    Call it while the agent is being loaded: the worker then hides all objects from the garbage collector.
    """
    return [value for value in gc.get_objects() if base in type(value).__mro__]


def replace_attribute(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    """Set an attribute of one object until `undo` closes. Pydantic would refuse `setattr` for a method."""
    attributes = vars(owner)
    if name in attributes:
        undo.callback(attributes.__setitem__, name, attributes[name])
    else:
        undo.callback(attributes.pop, name)
    attributes[name] = value


def _convert_object(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    return getattr(value, "_value_", None) or str(value)


def _is_conversation(value: Any) -> bool:
    """Return whether an input is itself a list of messages that ends in the user's."""
    if not isinstance(value, list) or not value:
        return False
    are_messages = all(isinstance(item, dict) and item.keys() >= {"role", "content"} for item in value)
    return are_messages and value[-1]["role"] == "user"


def _format_content(content: Any) -> str:
    if isinstance(content, str):
        return content
    if content and isinstance(content, list) and all(isinstance(it, dict) and "type" in it for it in content):
        if all(part["type"] == "text" and "text" in part for part in content):
            return "\n".join(part["text"] for part in content)
        if any(
            part["type"] in ("image_url", "input_image", "image", "file", "input_file") for part in content
        ):
            raise CaseNotTaken("a framework's agent takes files as `attachments`, and not inside a message")
    return json.dumps(content, ensure_ascii=False)
