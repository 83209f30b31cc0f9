"""The JSON Schema of `agentgate.yaml`, for editors."""

from typing import Any

from pydantic import TypeAdapter

from agentgate.agents.registry import AGENT_TYPES
from agentgate.canonical import Json
from agentgate.config.case import WrittenCase
from agentgate.config.settings import Config
from agentgate.records.checks import CHECKS, Check

_PLACEHOLDER = {"type": "string", "pattern": r"\{\{\s*expected|\$\{"}


def build_config_schema() -> dict[str, Json]:
    whole: TypeAdapter[Any] = TypeAdapter(tuple[Config, WrittenCase, Check])
    generated = whole.json_schema()
    definitions = generated["$defs"]
    _, case, check = generated["prefixItems"]
    # Cases and checks are validated after the config, once their files and placeholders are read.
    definitions["Check"] = check
    for owner in ("Suite", "WrittenCase", "WrittenTurn"):
        definitions[owner]["properties"]["checks"]["items"] = {"$ref": "#/$defs/Check"}
    entry = {"anyOf": [{"type": "string"}, case]}
    definitions["Suite"]["properties"]["cases"]["anyOf"] = [
        {"type": "string"},
        {"type": "array", "items": entry},
    ]
    for owner in ("ToolRules", *(cls.__name__ for cls in (*CHECKS.values(), *AGENT_TYPES.values()))):
        _allow_placeholders(definitions[owner]["properties"])
    call = definitions["ExpectedCall"]["properties"]
    call["arguments"] = call["args"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("Config"),
        "title": "agentgate.yaml",
        "patternProperties": {"^x-": {}},
        "$defs": definitions,
    }


def _allow_placeholders(properties: dict[str, Json]) -> None:
    """Where a number or a list is wanted, the file may hold the text that is replaced by one."""
    # The loader fills it in.
    properties.pop("source", None)
    for key, schema in properties.items():
        kinds = {choice.get("type") for choice in schema.get("anyOf", [schema])}
        if "string" not in kinds and (kinds & {"number", "integer", "array"} or key == "tools"):
            about = {name: schema.pop(name) for name in ("description", "default") if name in schema}
            properties[key] = {**about, "anyOf": [schema, _PLACEHOLDER]}
