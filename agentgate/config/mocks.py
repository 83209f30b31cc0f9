"""A case's `mocks`, as users write them."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from agentgate import limits
from agentgate.canonical import Json
from agentgate.checks.call_matching import validate_arguments
from agentgate.records.spec import JsonValue, Name, as_list, doc, spec


@spec
class WrittenMock:
    """What a tool does in place of running."""

    returns: Annotated[JsonValue, doc("The tool's result.")] = None
    raises: Annotated[Name | None, doc("The message of the tool's error.")] = None
    type: Annotated[Name | None, doc("The error's class: module:Class in Python, a name in Node.")] = None
    args: Annotated[
        JsonValue,
        AfterValidator(validate_arguments),
        doc("Answer only calls with these arguments: values, or matchers such as {$regex: ...}."),
    ] = None

    def __post_init__(self) -> None:
        if self.type and not self.raises:
            raise ValueError("`type` goes with `raises`")


def _require_one_outcome(entry: Json) -> Json:
    """`returns: null` is an outcome, which only the written keys tell from none."""
    if not isinstance(entry, dict) or ("returns" in entry) == (entry.get("raises") is not None):
        raise ValueError("a mock needs either `returns` or `raises`, such as {raises: card declined}")
    return entry


WrittenMocks = dict[
    Name,
    Annotated[
        tuple[Annotated[WrittenMock, BeforeValidator(_require_one_outcome)], ...],
        Field(min_length=1, max_length=limits.MAX_MOCK_ENTRIES),
        BeforeValidator(as_list, json_schema_input_type=list[WrittenMock] | WrittenMock),
    ],
]
