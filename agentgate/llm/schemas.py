"""Builds JSON Schemas for structured output, and rewrites them into the subset that a provider accepts."""

from collections.abc import Callable

from agentgate.canonical import Json, to_json

SchemaNode = dict[str, Json]

_STRUCTURE_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf"}
COMMON_KEYWORDS = _STRUCTURE_KEYWORDS | {"$ref", "$defs", "definitions", "title", "description"}
"""The keywords that every provider accepts."""
RANGE_KEYWORDS = {"minimum", "maximum", "minItems", "maxItems"}
_METADATA_KEYWORDS = {"$schema", "$id", "$comment"}


def build_object_schema(properties: dict[str, Json]) -> Json:
    """Return the schema of an object with exactly these properties, all of them required."""
    required = list(properties)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def rewrite_schema(node: Json, rewrite_node: Callable[[SchemaNode], SchemaNode]) -> Json:
    """Return a copy with `rewrite_node` applied to every subschema, children first.

    `const` becomes `enum` and `oneOf` becomes `anyOf`, which are the forms that providers accept.
    """
    if not isinstance(node, dict):
        return node
    node = dict(node)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    for key in node.keys() & {"properties", "$defs", "definitions"}:
        node[key] = {name: rewrite_schema(child, rewrite_node) for name, child in node[key].items()}
    for key in node.keys() & {"anyOf", "allOf"}:
        node[key] = [rewrite_schema(child, rewrite_node) for child in node[key]]
    if "items" in node:
        node["items"] = rewrite_schema(node["items"], rewrite_node)
    return rewrite_node(node)


def keep_keywords(node: SchemaNode, supported: set[str]) -> SchemaNode:
    """Keep the supported keywords. The others move to the description, where the model still reads them."""
    kept = {key: value for key, value in node.items() if key in supported}
    moved = {key: value for key, value in node.items() if key not in supported | _METADATA_KEYWORDS}
    if moved:
        kept["description"] = f"{node.get('description', '')} {to_json(moved)}".strip()
    return kept


def forbid_extra_properties(node: SchemaNode) -> SchemaNode:
    """Set `additionalProperties` to false if the node describes an object."""
    if node.get("type") == "object" or "properties" in node:
        return node | {"additionalProperties": False}
    return node
