"""The adapter for Pydantic AI."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from pydantic_ai import BinaryContent, DeferredToolRequests, Tool, messages

from .adapter import (
    WRITE_A_FUNCTION,
    Adapter,
    AgentPaused,
    Turn,
    TurnReport,
    find_instances,
    replace_attribute,
    set_result,
)

# The model gives a structured answer by calling a tool whose name starts with this.
_OUTPUT_TOOL = "final_result"


def adapt(agent: Any) -> Adapter:
    if agent.deps_type not in (type(None), None, object):
        raise TypeError(f"the agent needs `deps`, which only your code can make. {WRITE_A_FUNCTION}")
    return PydanticAIAdapter(agent)


def read_result(result: Any) -> dict[str, Any]:
    if not hasattr(result, "output"):
        raise TypeError("the function returned a streamed run. Return `await result.get_output()`.")
    if isinstance(result.output, DeferredToolRequests):
        raise AgentPaused
    report = TurnReport()
    for part in (part for message in result.new_messages() for part in message.parts):
        if part.part_kind == "tool-call" and not part.tool_name.startswith(_OUTPUT_TOOL):
            report.add_call(part.tool_call_id, part.tool_name, part.args or {})
        elif part.part_kind in ("tool-return", "retry-prompt"):
            failed = part.part_kind == "retry-prompt" or getattr(part, "outcome", "success") != "success"
            set_result(report.find_call(part.tool_call_id), part.content, failed=failed)
    # Before version 2, `usage` is a method.
    usage = result.usage if hasattr(result.usage, "input_tokens") else result.usage()
    report.add_tokens(usage.input_tokens, usage.output_tokens)
    return report.build_envelope(result.output)


class PydanticAIAdapter(Adapter):
    """A conversation goes on from all the messages of the run before."""

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self._tools = find_instances(Tool)

    async def run(self, turn: Turn) -> dict[str, Any]:
        history = list(turn.session or ())
        if turn.earlier and not history and (parts := await self.agent.system_prompt_parts(prompt=turn.text)):
            # A run that is given a history expects the system prompt to be in it.
            history.append(messages.ModelRequest(parts))
        history += [_build_message(*it) for it in turn.list_earlier("system", "user", "assistant")]
        files = [BinaryContent(it.path.read_bytes(), media_type=it.media_type) for it in turn.attachments]
        result = await self.agent.run([turn.text, *files] if files else turn.text, message_history=history)
        turn.next_session = result.all_messages()
        return read_result(result)

    def list_tools(self) -> Iterable[tuple[str, Any]]:
        return [(tool.name, tool) for tool in self._tools]

    def mock_tool(self, tool: Any, answer: Callable[[dict[str, Any]], Any], undo: ExitStack) -> None:
        async def call(args: dict[str, Any], _context: Any) -> Any:
            return answer(args)

        replace_attribute(tool.function_schema, "call", call, undo)


def _build_message(role: str, text: str) -> Any:
    if role == "assistant":
        return messages.ModelResponse([messages.TextPart(text)])
    part = messages.SystemPromptPart(text) if role == "system" else messages.UserPromptPart(text)
    return messages.ModelRequest([part])
