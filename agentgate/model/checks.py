"""Checks as users write them: one key names the kind, and the keys beside it are options."""

from typing import TYPE_CHECKING, Annotated

from agentgate.model.patterns import FieldPath, Pattern
from agentgate.model.spec import Answer, Name, doc, one_of, spec
from agentgate.model.tools import ToolRules


@spec
class OnField:
    field: Annotated[FieldPath, doc("The part of the reply to look at, such as output.action.")] = "output"


@spec
class Equals(OnField):
    equals: Annotated[Answer, doc("The text or JSON value that the output must be.")]


@spec
class Contains(OnField):
    contains: Annotated[Name, doc("Text that the output must contain.")]


@spec
class NotContains(OnField):
    not_contains: Annotated[Name, doc("Text that the output must not contain.")]


@spec
class Regex(OnField):
    regex: Annotated[Pattern, doc("A regular expression that must be found in the output.")]


@spec
class Tools:
    tools: Annotated[ToolRules, doc("What the agent's tool calls must be.")]


CHECKS: dict[str, type] = {
    "equals": Equals,
    "contains": Contains,
    "not_contains": NotContains,
    "regex": Regex,
    "tools": Tools,
}

if TYPE_CHECKING:
    Check = Equals | Contains | NotContains | Regex | Tools
else:
    Check = one_of(CHECKS, lambda keys: next((key for key in keys if key in CHECKS), None), "check")
