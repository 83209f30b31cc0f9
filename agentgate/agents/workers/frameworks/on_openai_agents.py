"""The adapter for the OpenAI Agents SDK."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from agents import FunctionTool, RunConfig, Runner, default_tool_error_function
from agents.tool import resolve_function_tool_failure_error_function, set_function_tool_failure_error_function

from .adapter import Adapter, AgentPaused, Turn, TurnReport, find_instances, replace_attribute, set_result

# The SDK tells the model this in place of a tool's exception.
_DEFAULT_ERROR = "An error occurred while running the tool"


def adapt(agent: Any) -> Adapter:
    return OpenAIAgentsAdapter(agent)


def read_result(result: Any, errors: dict[str, BaseException] | None = None) -> dict[str, Any]:
    """Return the envelope for a run. `errors` holds the exceptions of tools by the id of the call."""
    if not getattr(result, "is_complete", True):
        raise TypeError("the function returned a streamed run that has not ended. Read all its events first.")
    if result.interruptions:
        raise AgentPaused
    report = TurnReport()
    knows_all_calls = True
    for item in result.new_items:
        raw = item.raw_item if isinstance(item.raw_item, dict) else vars(item.raw_item)
        if raw.get("type") == "function_call":
            report.add_call(raw["call_id"], raw["name"], raw["arguments"])
        elif raw.get("type") == "function_call_output":
            output = (errors or {}).get(raw["call_id"], getattr(item, "output", raw["output"]))
            failed = isinstance(output, BaseException) or str(output).startswith(_DEFAULT_ERROR)
            set_result(report.find_call(raw["call_id"]), output, failed=failed)
        elif item.type == "tool_call_item":
            # Hosted tools are read from the model traffic.
            knows_all_calls = False
    usage = result.context_wrapper.usage
    report.add_tokens(usage.input_tokens, usage.output_tokens)
    # The result does not list the model calls and tool calls of an agent that is used as a tool.
    knows_all_calls = knows_all_calls and usage.requests <= len(result.raw_responses)
    # The error of a tool that has its own error function is known from this report alone.
    return report.build_envelope(result.final_output, knows_all_calls=knows_all_calls or bool(errors))


class OpenAIAgentsAdapter(Adapter):
    """A conversation goes on from the items of the run before, with the agent that it was handed to."""

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self._tools = find_instances(FunctionTool)
        self._errors: dict[str, BaseException] = {}
        for tool in self._tools:
            self._watch_error_function(tool)

    async def run(self, turn: Turn) -> dict[str, Any]:
        agent, items = turn.session or (self.agent, [])
        content: Any = turn.text
        if turn.attachments:
            content = [{"type": "input_text", "text": turn.text}, *map(_build_file_part, turn.attachments)]
        messages = [{"role": role, "content": it} for role, it in (*turn.earlier, ("user", content))]
        self._errors.clear()
        config = RunConfig(tracing_disabled=True, tool_error_formatter=self._note_default_error)
        result = await Runner.run(agent, [*items, *messages], run_config=config)
        turn.next_session = (result.last_agent, result.to_input_list())
        return read_result(result, self._errors)

    def list_tools(self) -> Iterable[tuple[str, Any]]:
        return [(tool.name, tool) for tool in self._tools]

    def mock_tool(self, tool: Any, answer: Callable[[dict[str, Any]], Any], undo: ExitStack) -> None:
        async def invoke(context: Any, arguments: str) -> Any:
            try:
                return answer(json.loads(arguments or "{}"))
            except Exception as error:
                describe = resolve_function_tool_failure_error_function(tool)
                if describe is None:
                    raise
                self._errors[context.tool_call_id] = error
                message = describe(context, error)
                return await message if inspect.isawaitable(message) else message

        replace_attribute(tool, "on_invoke_tool", invoke, undo)

    def _note_default_error(self, details: Any) -> None:
        """Returning None leaves the SDK's message to the model as it is."""
        if error := getattr(details, "error", None):
            self._errors[details.call_id] = error

    def _watch_error_function(self, tool: Any) -> None:
        """A tool's own `failure_error_function` turns its exception into text that looks like a result."""
        describe = resolve_function_tool_failure_error_function(tool)
        if describe in (None, default_tool_error_function):
            return

        def note_error(context: Any, error: Exception) -> Any:
            self._errors[context.tool_call_id] = error
            return describe(context, error)

        set_function_tool_failure_error_function(tool, note_error)


def _build_file_part(file: Any) -> dict[str, Any]:
    url = f"data:{file.media_type};base64,{file.data}"
    if file.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "filename": file.name, "file_data": url}
