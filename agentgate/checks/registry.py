"""The list of checks and of contract assertions. A new one needs one line here.

A class is imported only when a config uses it.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from agentgate.canonical import Json
from agentgate.checks.base import Check
from agentgate.records.spec import TypeRegistry, kind_by_key, tagged_union

CHECK_TYPES: TypeRegistry[Check] = TypeRegistry(
    {
        "equals": "agentgate.checks.text:Equals",
        "one_of": "agentgate.checks.text:OneOf",
        "contains": "agentgate.checks.text:Contains",
        "not_contains": "agentgate.checks.text:NotContains",
        "regex": "agentgate.checks.text:Regex",
        "not_regex": "agentgate.checks.text:NotRegex",
        "fuzzy": "agentgate.checks.fuzzy:Fuzzy",
        "number": "agentgate.checks.number:Numeric",
        "is_json": "agentgate.checks.json_format:IsJson",
        "json_schema": "agentgate.checks.json_format:JsonSchema",
        "golden": "agentgate.checks.fuzzy:Golden",
        "max_latency_ms": "agentgate.checks.usage_limits:MaxLatency",
        "max_tokens": "agentgate.checks.usage_limits:MaxTokens",
        "max_cost_usd": "agentgate.checks.usage_limits:MaxCost",
        "tools": "agentgate.checks.tools:ToolsCheck",
        "retrieved": "agentgate.checks.retrieval:Retrieved",
        "python": "agentgate.checks.custom:PythonCheck",
        "process": "agentgate.checks.custom:ProcessCheck",
        "succeeds": "agentgate.checks.succeeds:Succeeds",
        "rubric": "agentgate.checks.model_graded:Rubric",
        "judge": "agentgate.checks.model_graded:Judge",
        "grounded": "agentgate.checks.retrieval:Grounded",
        "similar": "agentgate.checks.model_graded:Similar",
    }
)
"""Checks are selected by the presence of their key, as in `contains: refund`."""

ASSERTION_TYPES: TypeRegistry[Check] = TypeRegistry(
    {
        "allowed_values": "agentgate.checks.assertions:AllowedValues",
        "forbidden_tools": "agentgate.checks.assertions:ForbiddenTools",
        "required_fields": "agentgate.checks.assertions:RequiredFields",
        "min_confidence": "agentgate.checks.assertions:MinConfidence",
        "conversation_confidence": "agentgate.checks.assertions:ConversationConfidence",
    }
)
"""These can be used only in contracts, and are selected by `type`, as in `type: forbidden_tools`."""

_select_check = kind_by_key(CHECK_TYPES)


def _select_assertion(mapping: Mapping[str, Json]) -> str | None:
    if "type" not in mapping:
        kind: str | None = _select_check(mapping)
        return kind
    name = mapping["type"]
    if isinstance(name, str) and name in ASSERTION_TYPES:
        return name
    return None


# The types of settings that hold a check. A contract takes any check as well as the assertion types.
if TYPE_CHECKING:
    AnyCheck = Check
    AnyAssertion = Check
else:
    AnyCheck = tagged_union(CHECK_TYPES, _select_check, "check")
    AnyAssertion = tagged_union(
        TypeRegistry({**ASSERTION_TYPES.paths, **CHECK_TYPES.paths}), _select_assertion, "assertion type"
    )
