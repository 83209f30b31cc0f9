"""Builds the JSON Schema of `agentgate.yaml`, which editors use for completion and validation."""

from typing import Any

from pydantic import TypeAdapter

from agentgate.agents.registry import AGENT_TYPES
from agentgate.canonical import Json
from agentgate.checks.call_matching import ExpectedCall
from agentgate.checks.registry import CHECK_TYPES, AnyCheck
from agentgate.checks.tools import ToolRules
from agentgate.config.case import WrittenCase, WrittenTurn
from agentgate.config.settings import Config, Suite

_PLACEHOLDER_SCHEMA = {"type": "string", "pattern": r"\{\{\s*expected|\$\{"}


def build_config_schema() -> dict[str, Json]:
    # Generating the three together puts all their definitions in one `$defs`.
    adapter: TypeAdapter[Any] = TypeAdapter(tuple[Config, WrittenCase, AnyCheck])
    generated = adapter.json_schema()
    definitions = generated["$defs"]
    _, case_schema, check_schema = generated["prefixItems"]

    def get_properties(cls: type) -> dict[str, Json]:
        properties: dict[str, Json] = definitions[cls.__name__]["properties"]
        return properties

    # Cases and checks are typed as `Any`, because they are validated later, once their files are read
    # and their placeholders are filled in. Their schemas are attached here.
    definitions["Check"] = check_schema
    for cls in (Suite, WrittenCase, WrittenTurn):
        get_properties(cls)["checks"]["items"] = {"$ref": "#/$defs/Check"}
    path_or_case = {"anyOf": [{"type": "string"}, case_schema]}
    get_properties(Suite)["cases"]["anyOf"] = [{"type": "string"}, {"type": "array", "items": path_or_case}]

    settings_classes: tuple[type, ...] = (ToolRules, *CHECK_TYPES.values(), *AGENT_TYPES.values())
    for settings_class in settings_classes:
        properties = get_properties(settings_class)
        # The loader fills in `source`. Users do not write it.
        properties.pop("source", None)
        _allow_placeholders(properties)
    call_properties = get_properties(ExpectedCall)
    call_properties["arguments"] = call_properties["args"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop(Config.__name__),
        "title": "agentgate.yaml",
        "patternProperties": {"^x-": {}},
        "$defs": definitions,
    }


def _allow_placeholders(properties: dict[str, Json]) -> None:
    """Let each key that takes a number or a list also take a placeholder, which will be replaced by one."""
    for key, schema in properties.items():
        types = {option.get("type") for option in schema.get("anyOf", [schema])}
        if "string" not in types and (types & {"number", "integer", "array"} or key == "tools"):
            annotations = {name: schema.pop(name) for name in ("description", "default") if name in schema}
            properties[key] = {**annotations, "anyOf": [schema, _PLACEHOLDER_SCHEMA]}
