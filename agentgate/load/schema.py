"""The JSON Schema of `agentgate.yaml`, for editors."""

from typing import Any

from pydantic import TypeAdapter

from agentgate.canonical import Json
from agentgate.model.case import WrittenCase
from agentgate.model.checks import Check
from agentgate.model.config import Config

_PLACEHOLDER = {"type": "string", "pattern": r"\{\{\s*expected|\$\{"}


def config_schema() -> dict[str, Json]:
    whole: TypeAdapter[Any] = TypeAdapter(tuple[Config, WrittenCase, Check])
    generated = whole.json_schema()
    definitions = generated["$defs"]
    _, case, check = generated["prefixItems"]
    # Cases and checks are validated after the config, once their files and placeholders are read.
    definitions["Check"] = check
    for owner in ("Suite", "WrittenCase"):
        definitions[owner]["properties"]["checks"]["items"] = {"$ref": "#/$defs/Check"}
    entry = {"anyOf": [{"type": "string"}, case]}
    definitions["Suite"]["properties"]["cases"]["anyOf"] = [
        {"type": "string"},
        {"type": "array", "items": entry},
    ]
    calls = definitions["ToolRules"]["properties"]
    calls["calls"] = {
        "description": calls["calls"].pop("description"),
        "anyOf": [calls["calls"], _PLACEHOLDER],
    }
    call = definitions["ExpectedCall"]["properties"]
    call["arguments"] = call["args"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("Config"),
        "title": "agentgate.yaml",
        "patternProperties": {"^x-": {}},
        "$defs": definitions,
    }
