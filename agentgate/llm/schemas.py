"""A plain JSON Schema, rewritten to each provider's rules for structured output."""

from collections.abc import Callable

from agentgate.canonical import Json, to_json

_Node = dict[str, Json]

_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf"}
_EVERYWHERE = _STRUCTURE | {"$ref", "$defs", "definitions", "title", "description"}
_RANGES = {"minimum", "maximum", "minItems", "maxItems"}
_ANNOTATIONS = {"$schema", "$id", "$comment"}


def build_object_schema(properties: dict[str, Json]) -> Json:
    """The schema of an object with just these, all of them required."""
    required = list(properties)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def for_openai(schema: Json) -> tuple[Json, bool]:
    """The schema, and whether it may be sent as strict."""
    nodes: list[_Node] = []

    def tighten(node: _Node) -> _Node:
        nodes.append(node)
        node = _closed(_only(node, _EVERYWHERE | _RANGES | {"pattern"}))
        # An answer with every optional property still fits the original schema.
        return node | {"required": list(node["properties"])} if "properties" in node else node

    strict = _rewritten(schema, tighten)
    if schema.get("type") != "object" or any(map(_is_open_ended, nodes)):
        return schema, False
    return strict, True


def for_anthropic(schema: Json) -> Json:
    return _rewritten(schema, lambda node: _closed(_only(node, _EVERYWHERE | {"allOf"})))


def for_gemini(schema: Json) -> Json:
    return _rewritten(schema, lambda node: _only(node, _EVERYWHERE | _RANGES))


def _rewritten(node: Json, change: Callable[[_Node], _Node]) -> Json:
    if not isinstance(node, dict):
        return node
    node = dict(node)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    for key in node.keys() & {"properties", "$defs", "definitions"}:
        node[key] = {name: _rewritten(child, change) for name, child in node[key].items()}
    for key in node.keys() & {"anyOf", "allOf"}:
        node[key] = [_rewritten(child, change) for child in node[key]]
    if "items" in node:
        node["items"] = _rewritten(node["items"], change)
    return change(node)


def _only(node: _Node, supported: set[str]) -> _Node:
    """Rules that the provider refuses move to the description, where the model still reads them."""
    kept = {key: value for key, value in node.items() if key in supported}
    moved = {key: value for key, value in node.items() if key not in supported | _ANNOTATIONS}
    if moved:
        kept["description"] = f"{node.get('description', '')} {to_json(moved)}".strip()
    return kept


def _closed(node: _Node) -> _Node:
    is_object = node.get("type") == "object" or "properties" in node
    return node | {"additionalProperties": False} if is_object else node


def _is_open_ended(node: _Node) -> bool:
    if node.get("type") == "object":
        return "properties" not in node or bool(node.get("additionalProperties"))
    return not node.keys() & {"type", "enum", "anyOf", "$ref"}
