"""Checks as users write them: one key names the kind, and the keys beside it are options."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from agentgate.numerals import find_numbers
from agentgate.records.field_paths import FieldPath
from agentgate.records.llm_settings import ModelName, ModelNames
from agentgate.records.patterns import Pattern
from agentgate.records.spec import (
    Command,
    FunctionName,
    JsonValue,
    LiteralValue,
    Name,
    Names,
    NonNegative,
    Positive,
    Proportion,
    Text,
    doc,
    kind_by_key,
    spec,
    tagged_union,
)
from agentgate.records.tools import ToolRules


def _a_turn(turn: int) -> int:
    if turn == 0:
        raise ValueError("turns count from 1, and -1 is the last")
    return turn


Turn = Annotated[int, AfterValidator(_a_turn)]
Votes = Annotated[int, Field(ge=1, le=25)]
Threshold = Annotated[Proportion, Field(gt=0)]
FromFiles = Any
"""What the loader read from a check's files. It is part of the check, so a changed file is an edit."""


@spec
class Described:
    """Prose is no part of a rule's identity, so rewording it is not an edit."""

    message: Annotated[Text, doc("Shown when it does not hold.")] = dataclasses.field(
        default="", compare=False
    )
    description: Text = dataclasses.field(default="", compare=False)
    turn: Annotated[Turn | None, doc("In a conversation, the one reply to look at: 1, 2, ... or -1.")] = None


@spec
class OnField(Described):
    field: Annotated[FieldPath, doc("A path such as output.action, a JSONPath or a JSON Pointer.")] = "output"
    matches: Annotated[Literal["all", "any"], doc("Which of a JSONPath's several values must hold.")] = "all"


@spec
class OnText(OnField):
    ignore_case: bool = False
    ignore_whitespace: Annotated[bool, doc("Any run of white space counts as one space.")] = False
    trim: Annotated[bool, doc("White space at the two ends does not count.")] = False


@spec
class Equals(OnText):
    equals: Annotated[LiteralValue, doc("The text or JSON value that the output must be.")]


@spec
class OneOf(OnText):
    one_of: Annotated[
        tuple[LiteralValue, ...], Field(min_length=1), doc("The output must equal one of these.")
    ]


@spec
class Contains(OnText):
    contains: Annotated[Name, doc("Text that the output must contain.")]

    def __post_init__(self) -> None:
        if (self.trim or self.ignore_whitespace) and self.contains.isspace():
            raise ValueError("it looks for nothing but white space, so it could never fail")


@spec
class NotContains(OnText):
    not_contains: Annotated[Name, doc("Text that the output must not contain.")]


@spec
class Regex(OnField):
    regex: Annotated[Pattern, doc("A regular expression that must be found in the output.")]
    ignore_case: bool = False


@spec
class NotRegex(OnField):
    not_regex: Annotated[Pattern, doc("A regular expression that must not be found in the output.")]
    ignore_case: bool = False


@spec
class Fuzzy(OnText):
    fuzzy: Annotated[Name, doc("Text that the output must resemble. This says nothing about meaning.")]
    threshold: Threshold = 0.8
    method: Annotated[
        Literal["characters", "words"],
        doc("characters: edit similarity. words: the share of words in common."),
    ] = "characters"


@spec
class Numeric(OnField):
    number: Annotated[JsonValue, doc("The number that the output must hold, or {min, max}.")]
    tolerance: NonNegative = 0
    relative_tolerance: Proportion = 0
    pick: Annotated[Literal["only", "first", "last"], doc("Which number of a text counts.")] = "only"

    def __post_init__(self) -> None:
        low, high = self.bounds()
        if low > high:
            raise ValueError("`min` is above `max`")

    def bounds(self) -> tuple[float, float]:
        """Before any tolerance."""
        wanted = self.number
        if isinstance(wanted, dict) and wanted and wanted.keys() <= {"min", "max"}:
            return self._one(wanted.get("min", float("-inf"))), self._one(wanted.get("max", float("inf")))
        return self._one(wanted), self._one(wanted)

    def _one(self, value: Any) -> float:
        found = find_numbers(value)
        if not found or (self.pick == "only" and len(set(found)) > 1):
            raise ValueError("`number` must be one number or {min, max}; for a longer text add `pick: last`")
        return found[-1] if self.pick == "last" else found[0]


@spec
class IsJson(OnField):
    is_json: Annotated[Literal[True], doc("The output must be valid JSON.")]


@spec
class JsonSchema(OnField):
    json_schema: Annotated[JsonValue, doc("A JSON Schema, or the name of a file that holds one.")]


@spec
class Golden(OnText):
    golden: Annotated[Name, doc("A file with the expected output; `agentgate update-golden` writes it.")]
    threshold: Annotated[Threshold, doc("The share of lines that must be the same.")] = 1
    source: FromFiles = dataclasses.field(default=None, init=False)


@spec
class MaxLatency(Described):
    max_latency_ms: Positive


@spec
class MaxTokens(Described):
    max_tokens: Positive


@spec
class MaxCost(Described):
    max_cost_usd: NonNegative


@spec
class Tools(Described):
    tools: Annotated[ToolRules, doc("What the agent's tool calls must be.")]


@spec
class CustomCheck(Described):
    args: Annotated[JsonValue, doc("Any JSON value, handed to the checker.")] = None
    threshold: Annotated[Threshold, doc("The score that holds, if the checker gives a score.")] = 0.7
    timeout: Positive = 30
    pass_env: Annotated[Names, doc("Secret variables that the checker gets; it gets no others.")] = ()
    source: FromFiles = dataclasses.field(default=None, init=False)


@spec
class PythonCheck(CustomCheck):
    python: Annotated[FunctionName, doc("Your own function, as module:function or file.py:function.")]


@spec
class ProcessCheck(CustomCheck):
    process: Annotated[Command, doc("A program that gets the trial as JSON on stdin.")]
    protocol: Literal["agentgate", "agentcarousel"] = "agentgate"


@spec
class Judged(OnField):
    model: Annotated[
        ModelNames, doc("provider:model, or several for a panel; else the config's `judge`.")
    ] = ()
    votes: Annotated[Votes | None, doc("How often each model is asked.")] = None
    threshold: Threshold = 0.7


@spec
class Judge(Judged):
    judge: Annotated[Name, doc("What a model must find true of the output, in plain words.")]


@spec
class Similar(OnField):
    similar: Annotated[Name, doc("Text whose meaning the output must be close to, by embeddings.")]
    model: Annotated[ModelName | None, doc("provider:model; else the config's `embeddings`.")] = None
    threshold: Threshold = 0.8


@spec
class RubricItem:
    id: Name | None = None
    description: Annotated[Text, doc("What the judge scores, unless there is an `auto_check`.")] = ""
    weight: NonNegative = 1
    critical: Annotated[bool, doc("The rubric fails if this item does, whatever the others score.")] = False
    auto_check: "Check | None" = None

    def __post_init__(self) -> None:
        if not self.description and self.auto_check is None:
            raise ValueError("an item needs a `description` for the judge, or an `auto_check`")


_Item = Annotated[
    RubricItem,
    BeforeValidator(
        lambda item: {"description": item} if isinstance(item, str) else item,
        json_schema_input_type=RubricItem | str,
    ),
]


@spec
class Rubric(Judged):
    rubric: Annotated[tuple[_Item, ...], Field(min_length=1), doc("Weighted items; their mean must hold.")]
    instructions: Annotated[Text, doc("More for the judge to know.")] = ""

    def __post_init__(self) -> None:
        if not any(item.weight for item in self.rubric):
            raise ValueError("every weight is zero")


CHECKS: dict[str, type] = {
    "equals": Equals,
    "one_of": OneOf,
    "contains": Contains,
    "not_contains": NotContains,
    "regex": Regex,
    "not_regex": NotRegex,
    "fuzzy": Fuzzy,
    "number": Numeric,
    "is_json": IsJson,
    "json_schema": JsonSchema,
    "golden": Golden,
    "max_latency_ms": MaxLatency,
    "max_tokens": MaxTokens,
    "max_cost_usd": MaxCost,
    "tools": Tools,
    "python": PythonCheck,
    "process": ProcessCheck,
    "rubric": Rubric,
    "judge": Judge,
    "similar": Similar,
}
KIND_OF = {cls: kind for kind, cls in CHECKS.items()}

if TYPE_CHECKING:
    Check = Described
else:
    Check = tagged_union(CHECKS, kind_by_key(CHECKS), "check")


def walk_check(check: Check) -> Iterator[Check]:
    """The check and every `auto_check` under it."""
    yield check
    if isinstance(check, Rubric):
        for item in check.rubric:
            if item.auto_check:
                yield from walk_check(item.auto_check)


def needs_a_model(check: Check) -> bool:
    """Whether this check itself, leaving aside those under it, asks a model."""
    if isinstance(check, Rubric):
        return any(item.auto_check is None for item in check.rubric)
    return isinstance(check, Judge | Similar)
