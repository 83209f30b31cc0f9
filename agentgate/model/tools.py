"""The rules of a `tools` check."""

from typing import Annotated, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.model.spec import Name, Names, Value, doc, spec


def _arguments(value: Json) -> Json:
    if isinstance(value, str):
        try:
            value = canonical.parse(value)
        except ValueError:
            raise ValueError("arguments given as text must be valid JSON") from None
    if value is not None and not isinstance(value, dict):
        raise ValueError("arguments must be a mapping, such as {amount: 25}")
    return value


@spec
class ExpectedCall:
    name: Name
    args: Annotated[
        Value,
        AfterValidator(_arguments),
        Field(validation_alias=AliasChoices("args", "arguments")),
        doc("Arguments that the call must have. Others are ignored, at every depth."),
    ] = None


Call = Annotated[
    ExpectedCall,
    BeforeValidator(
        lambda call: {"name": call} if isinstance(call, str) else call,
        json_schema_input_type=ExpectedCall | str,
    ),
]


@spec
class ToolRules:
    calls: Annotated[
        tuple[Call, ...],
        Field(max_length=limits.EXPECTED_CALLS),
        doc("The calls to expect, each paired with a call of its own. An empty list expects no call."),
    ]
    order: Annotated[
        Literal["exact", "subsequence", "any"],
        doc("exact: these calls in this order and no others. subsequence: in this order. any: in any order."),
    ] = "subsequence"
    only: Annotated[Names, doc("Look at these tools alone.")] = ()
    include_errors: Annotated[bool, doc("Also count the calls that ended in an error.")] = False

    def __post_init__(self) -> None:
        if self.calls and self.order != "exact" and not self.expected():
            raise ValueError("`only` leaves out every call in `calls`, so this check could never fail")

    def expected(self) -> list[ExpectedCall]:
        return [call for call in self.calls if not self.only or call.name in self.only]
