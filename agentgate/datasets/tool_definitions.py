"""Tool definitions as OpenAI, Anthropic, Gemini and MCP write them, alone or inside a request or a reply."""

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

_HOLDERS = ("tools", "functions", "functionDeclarations", "function_declarations", "function", "result")
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_SHAPE = (
    "Give a list of tools as OpenAI, Anthropic or Gemini take them, or an MCP server's `tools/list` reply."
)


def read_tools(path: Path) -> list[ToolDefinition]:
    """Raises `UsageError`."""
    name = str(path)
    text = read_text(path, name)
    if path.suffix.lower() in (".yaml", ".yml"):
        value = to_plain_json(parse_yaml(text, name))
    else:
        value = [row for row, _ in parse_json_or_jsonl(text, name)]
    try:
        tools = extract_tools(value, strict=True)
    except ValueError as error:
        raise UsageError(str(error), place=Place(name), hint=_SHAPE) from None
    if not tools:
        raise UsageError("it defines no tools", place=Place(name), hint=_SHAPE)
    return tools


def extract_tools(value: Json, *, strict: bool = False) -> list[ToolDefinition]:
    """A provider's built-in tools have no name, and are left out. With `strict`, raises `ValueError`."""
    return deduplicate_tools(_definitions(value, strict))


def deduplicate_tools(tools: Iterable[ToolDefinition]) -> list[ToolDefinition]:
    """The last definition of a name counts."""
    return list({tool.name: tool for tool in tools}.values())


def _definitions(value: Json, strict: bool) -> Iterator[ToolDefinition]:
    if isinstance(value, list):
        for item in value:
            yield from _definitions(item, strict)
    if not isinstance(value, dict):
        return
    held = [value[key] for key in _HOLDERS if isinstance(value.get(key), list | dict)]
    schema = next((value[key] for key in _SCHEMAS if isinstance(value.get(key), dict)), None)
    if held:
        yield from _definitions(held, strict)
    elif isinstance(name := value.get("name"), str) and name.strip():
        about = canonical.as_text(value.get("description") or "")
        yield ToolDefinition(name=name.strip(), description=about, parameters=_with_json_types(schema))
    elif strict and (schema is not None or "description" in value):
        raise ValueError(f"a tool has no `name`; its keys are {', '.join(f'`{key}`' for key in value)}")


def _with_json_types(schema: Json) -> Json:
    """Gemini spells types in capitals."""
    if isinstance(schema, list):
        return [_with_json_types(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: item.lower() if key == "type" and isinstance(item, str) else _with_json_types(item)
        for key, item in schema.items()
    }
