"""The rules of a `tools` check."""

import dataclasses
from typing import Annotated, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.records.matchers import check_matchers
from agentgate.records.spec import Count, JsonValue, Name, Names, as_list, doc, spec


def _arguments(value: Json) -> Json:
    if isinstance(value, str):
        try:
            value = canonical.parse(value)
        except ValueError:
            raise ValueError("arguments given as text must be valid JSON") from None
    if value is not None and not isinstance(value, dict):
        raise ValueError("arguments must be a mapping, such as {amount: 25}")
    check_matchers(value)
    return value


@spec
class ExpectedCall:
    name: Name
    args: Annotated[
        JsonValue,
        AfterValidator(_arguments),
        Field(validation_alias=AliasChoices("args", "arguments")),
        doc("Arguments that the call must have: values, or matchers such as {$regex: ...}."),
    ] = None
    match: Annotated[Literal["subset", "exact"] | None, doc("For this call, in place of the check's.")] = None


Call = Annotated[
    ExpectedCall,
    BeforeValidator(
        lambda call: {"name": call} if isinstance(call, str) else call,
        json_schema_input_type=ExpectedCall | str,
    ),
]
Calls = Annotated[tuple[Call, ...], BeforeValidator(as_list, json_schema_input_type=list[Call] | Call)]


@spec
class Bounds:
    at_least: Count = 0
    at_most: Count | None = None
    exactly: Count | None = None

    def __post_init__(self) -> None:
        least, most = self.range
        if self.exactly is not None and (self.at_least or self.at_most is not None):
            raise ValueError("give `exactly`, or `at_least` and `at_most`")
        if most is None and not least:
            raise ValueError("any number of calls would do, so this could never fail")
        if most is not None and least > most:
            raise ValueError("`at_least` is above `at_most`")

    @property
    def range(self) -> tuple[int, int | None]:
        return (self.at_least, self.at_most) if self.exactly is None else (self.exactly, self.exactly)


_Bounds = Annotated[
    Bounds,
    BeforeValidator(
        lambda bounds: bounds if isinstance(bounds, dict) else {"exactly": bounds},
        json_schema_input_type=Bounds | int,
    ),
]


def _pairs(value: Json) -> Json:
    return [value] if isinstance(value, list) and value and isinstance(value[0], str) else value


@spec
class ToolRules:
    calls: Annotated[
        Annotated[tuple[Call, ...], Field(max_length=limits.MAX_EXPECTED_CALLS)] | None,
        doc("The calls to expect, each paired with a call of its own. An empty list expects no call."),
    ] = None
    order: Annotated[
        Literal["exact", "subsequence", "any"],
        doc("exact: these calls in this order and no others. subsequence: in this order. any: in any order."),
    ] = "subsequence"
    match: Annotated[
        Literal["subset", "exact"],
        doc("subset: other arguments are ignored, at every depth. exact: they fail."),
    ] = "subset"
    only: Annotated[Names, doc("`calls` and `no_duplicates` look at these tools alone.")] = ()
    include_errors: Annotated[bool, doc("Also count the calls that ended in an error.")] = False
    counts: Annotated[dict[str, _Bounds], doc("For each tool a number, or at_least and at_most.")] = (
        dataclasses.field(default_factory=dict)
    )
    never: Annotated[Calls, doc("Calls that must not even be tried.")] = ()
    every: Annotated[Calls, doc("Arguments that every call to these tools must have.")] = ()
    before: Annotated[
        tuple[tuple[Name, Name], ...],
        BeforeValidator(_pairs, json_schema_input_type=list[tuple[str, str]] | tuple[str, str]),
        doc("Pairs [A, B]: no call to B comes without a call to A before it."),
    ] = ()
    no_duplicates: Annotated[bool, doc("No call is repeated with the same arguments.")] = False

    def __post_init__(self) -> None:
        if self.calls is None and not (
            self.counts or self.never or self.every or self.before or self.no_duplicates
        ):
            raise ValueError("give `calls`, `counts`, `never`, `every`, `before` or `no_duplicates`")
        if self.calls and self.order != "exact" and not self.expected():
            raise ValueError("`only` leaves out every call in `calls`, so this check could never fail")
        if any(first == then for first, then in self.before):
            raise ValueError("a pair under `before` names one tool twice")
        if any(not call.args for call in self.every):
            raise ValueError("a call under `every` needs `args`, or it could never fail")

    def expected(self) -> list[ExpectedCall]:
        return [call for call in self.calls or () if not self.only or call.name in self.only]
