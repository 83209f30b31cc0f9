"""The adapter for Strands Agents."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack
from typing import Any

from strands import Agent
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent

from .adapter import (
    WRITE_A_FUNCTION,
    Adapter,
    AgentPaused,
    Turn,
    TurnReport,
    find_instances,
    replace_attribute,
    set_result,
    to_plain,
)


def adapt(agent: Any) -> Adapter:
    if not isinstance(agent, Agent):
        raise TypeError(
            "all trials would share this graph or swarm. Name a function that builds and runs it."
        )
    if getattr(agent, "_session_manager", None) or getattr(agent, "memory_manager", None):
        raise TypeError(f"all trials would share the agent's stored session or memory. {WRITE_A_FUNCTION}")
    return StrandsAdapter(agent)


def read_result(result: Any) -> dict[str, Any]:
    """A result does not list its tool calls, and its tokens are those of the agent's whole life."""
    if result.stop_reason == "interrupt":
        raise AgentPaused
    if result.structured_output is not None:
        return {"output": result.structured_output}
    return {"output": str(result).removesuffix("\n")}


class StrandsAdapter(Adapter):
    """An agent keeps its messages, so each turn first puts it and its sub-agents back to a snapshot."""

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self._agents = find_instances(Agent)
        self._first_snapshots = self._take_snapshots()
        self._report = TurnReport()
        for each in self._agents:
            each.hooks.add_callback(BeforeToolCallEvent, self._note_call)
            each.hooks.add_callback(AfterToolCallEvent, self._note_result)

    async def run(self, turn: Turn) -> dict[str, Any]:
        for each, snapshot in zip(self._agents, turn.session or self._first_snapshots, strict=True):
            each.load_snapshot(snapshot)
        earlier = turn.list_earlier("user", "assistant")
        self.agent.messages += [{"role": role, "content": [{"text": text}]} for role, text in earlier]
        self._report = TurnReport()
        input_before, output_before = self._count_tokens()
        result = await self.agent.invoke_async(
            [{"text": turn.text}, *map(_build_file_block, turn.attachments)]
        )
        if turn.in_conversation:
            turn.next_session = self._take_snapshots()
        input_after, output_after = self._count_tokens()
        self._report.add_tokens(input_after - input_before, output_after - output_before)
        return self._report.build_envelope(read_result(result)["output"])

    def list_tools(self) -> Iterable[tuple[str, Any]]:
        return [named for each in self._agents for named in each.tool_registry.registry.items()]

    def mock_tool(self, tool: Any, answer: Callable[[dict[str, Any]], Any], undo: ExitStack) -> None:
        async def stream(tool_use: Any, *_: Any, **__: Any) -> AsyncIterator[dict[str, Any]]:
            result = answer(tool_use["input"])
            block = {"text": result} if isinstance(result, str) else {"json": result}
            yield {"toolUseId": tool_use["toolUseId"], "status": "success", "content": [block]}

        replace_attribute(tool, "stream", stream, undo)

    def _take_snapshots(self) -> list[Any]:
        return [each.take_snapshot(preset="session", include=["system_prompt"]) for each in self._agents]

    def _count_tokens(self) -> tuple[int, int]:
        totals = [each.event_loop_metrics.accumulated_usage for each in self._agents]
        return sum(it["inputTokens"] for it in totals), sum(it["outputTokens"] for it in totals)

    def _note_call(self, event: Any) -> None:
        use = event.tool_use
        if getattr(event.selected_tool, "tool_type", "") != "structured_output":
            self._report.add_call(use["toolUseId"], use["name"], use["input"])

    def _note_result(self, event: Any) -> None:
        call = self._report.find_call(event.tool_use["toolUseId"])
        if event.retry and call:
            self._report.calls.remove(call)
            return
        blocks = [to_plain(block.get("text", block.get("json", ""))) for block in event.result["content"]]
        set_result(call, blocks[0] if len(blocks) == 1 else blocks, failed=event.result["status"] == "error")


def _build_file_block(file: Any) -> dict[str, Any]:
    kind, _, file_format = file.media_type.partition("/")
    block = {"format": file_format, "source": {"bytes": file.path.read_bytes()}}
    if kind == "image":
        return {"image": block}
    # Bedrock allows few other characters in a document's name.
    return {"document": block | {"name": re.sub(r"[^A-Za-z0-9]+", "-", file.name)}}
