"""The adapter for CrewAI: a crew, a `@CrewBase` class, or one agent."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from crewai import Crew
from crewai.events import LLMCallCompletedEvent, ToolUsageErrorEvent, ToolUsageFinishedEvent, crewai_event_bus
from crewai.utilities.string_utils import sanitize_tool_name

from .adapter import WRITE_A_FUNCTION, Adapter, CaseNotTaken, Turn, TurnReport, replace_attribute, set_result


def adapt(agent: Any) -> Adapter:
    os.environ.setdefault("CREWAI_DISABLE_TELEMETRY", "true")
    return CrewAIAdapter(agent)


def read_result(result: Any) -> dict[str, Any]:
    return {"output": result.pydantic or getattr(result, "json_dict", None) or result.raw}


class CrewAIAdapter(Adapter):
    """A crew keeps its tasks' outputs and its tools' results, so each turn runs a new copy."""

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self._unused_copy: Any = None
        if any(getattr(member, "memory", None) for member in _list_members(self._prepare_copy())):
            raise TypeError(f"all trials would share what `memory` stores. {WRITE_A_FUNCTION}")
        self._events: list[Any] = []
        for event_type in (LLMCallCompletedEvent, ToolUsageFinishedEvent, ToolUsageErrorEvent):
            crewai_event_bus.on(event_type)(lambda _source, event: self._events.append(event))

    def run(self, turn: Turn) -> dict[str, Any]:
        if turn.attachments:
            raise CaseNotTaken("a crew is not given attachments")
        runnable = self._prepare_copy()
        self._unused_copy = None
        self._events.clear()
        try:
            if isinstance(runnable, Crew):
                runnable.stream = False
                result = runnable.kickoff(inputs=_build_inputs(runnable, turn))
            else:
                messages = (*turn.earlier, ("user", turn.text))
                result = runnable.kickoff([{"role": role, "content": text} for role, text in messages])
        finally:
            # Handlers run in other threads, and a late event would count for the next trial.
            crewai_event_bus.flush()
        return _build_report(self._events).build_envelope(read_result(result)["output"])

    def list_tools(self) -> Iterable[tuple[str, Any]]:
        members = _list_members(self._prepare_copy())
        tools = [tool for member in members for tool in getattr(member, "tools", None) or ()]
        return [(sanitize_tool_name(tool.name), tool) for tool in tools]

    def mock_tool(self, tool: Any, answer: Callable[[dict[str, Any]], Any], undo: ExitStack) -> None:
        def run(**args: Any) -> Any:
            return answer(args)

        # A tool that was made from a function calls `func`, and a subclass has `_run`.
        replace_attribute(tool, "func" if hasattr(tool, "func") else "_run", run, undo)

    def _prepare_copy(self) -> Any:
        """Return the copy that the next turn will run."""
        if self._unused_copy is None:
            self._unused_copy = self.agent().crew() if isinstance(self.agent, type) else self.agent.copy()
        return self._unused_copy


def _list_members(runnable: Any) -> list[Any]:
    return [runnable, *getattr(runnable, "agents", ()), *getattr(runnable, "tasks", ())]


def _build_inputs(crew: Any, turn: Turn) -> dict[str, Any]:
    if turn.in_conversation or turn.earlier:
        raise CaseNotTaken("a crew holds no conversation")
    if isinstance(turn.input, dict):
        return turn.input
    names = sorted(name for name in crew.fetch_inputs() if name.replace("-", "_").isidentifier())
    if len(names) != 1:
        raise CaseNotTaken(f"text fills a crew's one placeholder, and this has {names}. Give an object")
    return {names[0]: turn.input}


def _build_report(events: list[Any]) -> TurnReport:
    report = TurnReport()
    for event in sorted(events, key=lambda it: it.timestamp):
        if isinstance(event, LLMCallCompletedEvent):
            usage = event.usage or {}
            report.add_tokens(usage.get("prompt_tokens"), usage.get("completion_tokens"))
            continue
        call = report.add_call(None, sanitize_tool_name(event.tool_name), event.tool_args)
        if isinstance(event, ToolUsageErrorEvent):
            set_result(call, event.error, failed=True)
        else:
            set_result(call, event.output, failed=bool(getattr(event, "failure", None)))
    return report
