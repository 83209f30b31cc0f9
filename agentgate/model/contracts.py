"""Contracts: rules that hold for every reply, whatever the scores say."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from agentgate.model.patterns import FieldPath
from agentgate.model.spec import Name, Names, Share, SomeNames, Text, Value, doc, one_of, spec

RETRIES = 3
"""How many more times a case is run when it breaks a `retry` contract."""


class FailureMode(StrEnum):
    HARD_FAIL = "hard_fail"
    RETRY = "retry"
    ESCALATION_REQUIRED = "escalation_required"
    SOFT_FAIL = "soft_fail"

    @property
    def strictness(self) -> int:
        return -list(FailureMode).index(self)


@spec
class Described:
    message: Annotated[Text, doc("Shown when the assertion does not hold.")] = ""
    description: Text = ""


@spec
class AllowedValues(Described):
    type: Literal["allowed_values"]
    field: FieldPath
    values: Annotated[tuple[Value, ...], Field(min_length=1)]


@spec
class ForbiddenTools(Described):
    type: Literal["forbidden_tools"]
    tools: SomeNames


@spec
class RequiredFields(Described):
    type: Literal["required_fields"]
    fields: Annotated[tuple[FieldPath, ...], Field(min_length=1)]


@spec
class MinConfidence(Described):
    type: Literal["min_confidence"]
    field: FieldPath
    threshold: Share


ASSERTIONS: dict[str, type] = {
    "allowed_values": AllowedValues,
    "forbidden_tools": ForbiddenTools,
    "required_fields": RequiredFields,
    "min_confidence": MinConfidence,
}

if TYPE_CHECKING:
    Assertion = AllowedValues | ForbiddenTools | RequiredFields | MinConfidence
else:
    Assertion = one_of(ASSERTIONS, lambda keys: keys.get("type"), "assertion type")


@spec
class Contract(Described):
    name: Name
    applies_to: Annotated[Names, doc("The suites that it covers; all of them when left out.")] = ()
    failure_mode: Annotated[FailureMode, doc("What a violation does to the verdict.")] = FailureMode.HARD_FAIL
    assertions: Annotated[tuple[Assertion, ...], Field(min_length=1)]

    def covers(self, suite: str) -> bool:
        return not self.applies_to or suite in self.applies_to
