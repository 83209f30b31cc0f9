"""Recognises the functions that frameworks declare only to receive an agent's structured answer.

A name is never enough, or a real tool could hide behind it. The request must also show the framework's own
description, or force a call in the way that the framework does.
"""

import re
from collections.abc import Sequence

from agentgate.llm.wires.readings import OfferedTool, ToolResult

_PYDANTIC_AI_NAME = re.compile(r"final_result(?:_\w+)?")
_DESCRIBED_OUTPUT_TOOLS = (
    (re.compile(r".+"), "The final response which ends this conversation"),  # Pydantic AI
    (re.compile(r"set_model_response"), "Set your final response using the required output schema"),  # ADK
    (re.compile(r".+"), "This StructuredOutputTool should only be invoked"),  # Strands
    (re.compile(r"json"), "Respond with a JSON object."),  # AI SDK
    (re.compile(r".+"), "with all the required parameters with correct types"),  # Instructor
)
_ACKNOWLEDGEMENT = re.compile(
    r"Final result processed\.|Output tool not used - |Successfully validated \w+ structured output"
)


def find_output_tools(tools: Sequence[OfferedTool], *, forced: bool) -> frozenset[str]:
    """Return the names of the output tools. `forced` says that the model must call some tool."""
    names = {
        tool.name
        for tool in tools
        for name, description in _DESCRIBED_OUTPUT_TOOLS
        if description in tool.description and name.fullmatch(tool.name)
    }
    if forced and not names:
        # An output class's docstring replaces Pydantic AI's description. Its output tools still come last.
        for tool in reversed(tools):
            if not _PYDANTIC_AI_NAME.fullmatch(tool.name):
                break
            names.add(tool.name)
    return frozenset(names)


def is_acknowledgement(result: ToolResult) -> bool:
    """Whether a result is only a framework's receipt for an output tool's call."""
    return isinstance(result.value, str) and _ACKNOWLEDGEMENT.match(result.value) is not None
