"""JSON Schemas are rewritten into what each provider accepts."""

import pytest

from agentgate.llm.wires.anthropic import to_anthropic_schema
from agentgate.llm.wires.responses import to_strict_schema

NESTED = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "minimum": {"type": "array", "items": {"$ref": "#/$defs/item"}, "uniqueItems": True},
        "kind": {"oneOf": [{"const": "a"}, {"type": "null"}]},
    },
    "$defs": {"item": {"type": "object", "properties": {"score": {"type": "number", "maximum": 1}}}},
}


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_a_nested_schema_is_accepted_and_keeps_a_property_named_like_a_keyword(fake, llm, provider):
    llm.ask(f"{provider}:m", schema=NESTED)
    [call] = fake.calls
    assert list(call.schema["properties"]) == ["minimum", "kind"]
    assert call.schema["properties"]["kind"] == {"anyOf": [{"enum": ["a"]}, {"type": "null"}]}


def test_a_rule_that_cannot_be_enforced_is_still_told_to_the_model():
    score = to_anthropic_schema(NESTED)["$defs"]["item"]["properties"]["score"]
    assert score == {"type": "number", "description": '{"maximum": 1}'}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"type": "string"}},
        {"type": "object"},
        {"type": "object", "properties": {"anything": {}}},
        {"type": "object", "properties": {}, "additionalProperties": {"type": "number"}},
    ],
)
def test_what_strict_mode_cannot_express_is_sent_unchanged(schema):
    assert to_strict_schema(schema) == (schema, False)
    assert to_strict_schema(NESTED)[1]
