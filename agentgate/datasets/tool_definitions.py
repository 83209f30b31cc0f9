"""Reads tool definitions in the formats of OpenAI, Anthropic, Gemini and MCP.

They may stand alone, or inside a request or a reply.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from agentgate import canonical
from agentgate.agents.prompt import ToolDefinition
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.jsonl import parse_json_or_jsonl
from agentgate.files.text import read_text
from agentgate.files.yaml import parse_yaml
from agentgate.records.spec import to_plain_json

_WRAPPER_KEYS = ("tools", "functions", "functionDeclarations", "function_declarations", "function", "result")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_FORMAT_HINT = (
    "Give a list of tools as OpenAI, Anthropic or Gemini take them, or an MCP server's `tools/list` reply."
)


def read_tools(path: Path) -> list[ToolDefinition]:
    """Return the tools that a YAML, JSON or JSONL file defines. Raises `UsageError` if there are none."""
    name = str(path)
    text = read_text(path, name)
    if path.suffix.lower() in (".yaml", ".yml"):
        document = to_plain_json(parse_yaml(text, name))
    else:
        document = [value for value, _ in parse_json_or_jsonl(text, name)]
    try:
        tools = extract_tools(document, strict=True)
    except ValueError as error:
        raise UsageError(str(error), place=Place(name), hint=_FORMAT_HINT) from None
    if not tools:
        raise UsageError("it defines no tools", place=Place(name), hint=_FORMAT_HINT)
    return tools


def extract_tools(value: Json, *, strict: bool = False) -> list[ToolDefinition]:
    """Return the tools that a value defines, without a provider's built-in tools, which have no name.

    With `strict`, something that looks like a definition but has no name raises `ValueError`.
    """
    return deduplicate_tools(_walk_definitions(value, strict))


def deduplicate_tools(tools: Iterable[ToolDefinition]) -> list[ToolDefinition]:
    """Keep the last definition of each name."""
    return list({tool.name: tool for tool in tools}.values())


def _walk_definitions(value: Json, strict: bool) -> Iterator[ToolDefinition]:
    if isinstance(value, list):
        for item in value:
            yield from _walk_definitions(item, strict)
    if not isinstance(value, dict):
        return
    wrapped = [value[key] for key in _WRAPPER_KEYS if isinstance(value.get(key), list | dict)]
    schema = next((value[key] for key in _SCHEMA_KEYS if isinstance(value.get(key), dict)), None)
    name = value.get("name")
    if wrapped:
        yield from _walk_definitions(wrapped, strict)
    elif isinstance(name, str) and name.strip():
        description = canonical.as_text(value.get("description") or "")
        yield ToolDefinition(name=name.strip(), description=description, parameters=_lowercase_types(schema))
    elif strict and (schema is not None or "description" in value):
        keys = ", ".join(f"`{key}`" for key in value)
        raise ValueError(f"a tool has no `name`; its keys are {keys}")


def _lowercase_types(schema: Json) -> Json:
    """Gemini writes types in capitals, and JSON Schema does not."""
    if isinstance(schema, list):
        return [_lowercase_types(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {}
    for key, item in schema.items():
        if key == "type" and isinstance(item, str):
            converted[key] = item.lower()
        else:
            converted[key] = _lowercase_types(item)
    return converted
