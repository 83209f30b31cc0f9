"""Contracts: rules that hold for every reply, whatever the scores say."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from agentgate.canonical import Json
from agentgate.records.checks import CHECKS, KIND_OF, Described, needs_a_model, walk_check
from agentgate.records.field_paths import FieldPath
from agentgate.records.spec import (
    JsonValue,
    Name,
    Names,
    NonEmptyNames,
    Proportion,
    Text,
    doc,
    kind_by_key,
    spec,
    tagged_union,
)

CONTRACT_RETRIES = 3
"""How many more times a case is run when it breaks a `retry` contract."""


class FailureMode(StrEnum):
    HARD_FAIL = "hard_fail"
    RETRY = "retry"
    ESCALATION_REQUIRED = "escalation_required"
    SOFT_FAIL = "soft_fail"

    @property
    def is_hard(self) -> bool:
        """Whether a violation that stands fails the change."""
        return self in (FailureMode.HARD_FAIL, FailureMode.RETRY)

    @property
    def strictness(self) -> int:
        return -list(FailureMode).index(self)


@spec
class AllowedValues(Described):
    type: Literal["allowed_values"]
    field: FieldPath
    values: Annotated[tuple[JsonValue, ...], Field(min_length=1)]


@spec
class ForbiddenTools(Described):
    type: Literal["forbidden_tools"]
    tools: NonEmptyNames


@spec
class RequiredFields(Described):
    type: Literal["required_fields"]
    fields: Annotated[tuple[FieldPath, ...], Field(min_length=1)]


@spec
class MinConfidence(Described):
    type: Literal["min_confidence"]
    field: FieldPath
    threshold: Proportion


@spec
class ConversationConfidence(Described):
    """Confidence starts at 1, and each scored turn of a conversation that went badly multiplies it down."""

    type: Literal["conversation_confidence"]
    threshold: Annotated[Proportion, doc("The confidence that must be left at the end.")] = 0.6
    pass_score: Annotated[Proportion, doc("A turn under this score has failed softly.")] = 1
    low_score_threshold: Proportion = 0.7
    hard_fail_multiplier: Annotated[Proportion, doc("For a turn that scores 0.")] = 0.5
    soft_fail_multiplier: Annotated[Proportion, doc("For a turn under `pass_score`.")] = 0.85
    low_score_multiplier: Annotated[Proportion, doc("For a turn under `low_score_threshold`.")] = 0.9


_TYPES: dict[str, type] = {
    "allowed_values": AllowedValues,
    "forbidden_tools": ForbiddenTools,
    "required_fields": RequiredFields,
    "min_confidence": MinConfidence,
    "conversation_confidence": ConversationConfidence,
}


def _kind(keys: Mapping[str, Json]) -> Json:
    if "type" in keys:
        return keys["type"] if isinstance(keys["type"], str) and keys["type"] in _TYPES else None
    return kind_by_key(CHECKS)(keys)


if TYPE_CHECKING:
    Assertion = Described
else:
    Assertion = tagged_union(_TYPES | CHECKS, _kind, "assertion type")


def kind_of(assertion: Assertion) -> str:
    return getattr(assertion, "type", None) or KIND_OF[type(assertion)]


@spec
class Contract:
    name: Name
    description: Text = ""
    message: Annotated[Text, doc("Shown for an assertion that has no message of its own.")] = ""
    applies_to: Annotated[Names, doc("The suites that it covers; all of them when left out.")] = ()
    failure_mode: Annotated[FailureMode, doc("What a violation does to the verdict.")] = FailureMode.HARD_FAIL
    assertions: Annotated[tuple[Assertion, ...], Field(min_length=1)]

    def __post_init__(self) -> None:
        if any(needs_a_model(check) for assertion in self.assertions for check in walk_check(assertion)):
            raise ValueError(
                "a contract is deterministic, so it cannot ask a model; make this a suite's check"
            )

    def covers(self, suite: str) -> bool:
        return not self.applies_to or suite in self.applies_to
