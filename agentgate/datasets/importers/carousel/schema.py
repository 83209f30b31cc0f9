"""The keys of AgentCarousel's fixture files, its `agentcarousel.toml` and its mock files.

A field of type `Any` holds nested mappings, which are read one by one so that unknown keys can be noted.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from agentgate.records.spec import JsonValue, Name, Names, NonNegative, Positive, Proportion, Text, spec

CarouselEvaluator = Literal["rules", "golden", "process", "judge"]

BUNDLE_KEYS = ("bundle_id", "bundle_version", "certification_track", "risk_tier", "data_handling")
"""Keys of a fixture that describe its bundle, and have no effect on a run."""


def _normalise_role(role: str) -> str:
    if role == "model":
        return "assistant"
    return role


@spec
class CarouselFixture:
    """One fixture file: the cases of one skill."""

    schema_version: Literal[1, "1"]
    skill_or_agent: Name
    defaults: Any = None
    cases: Annotated[tuple[Any, ...], Field(min_length=1)]


@spec
class CarouselDefaults:
    """A fixture's `defaults`, for those of its cases that do not set these keys."""

    timeout_secs: Positive | None = None
    tags: Names = ()
    evaluator: CarouselEvaluator | None = None


@spec
class CarouselCase:
    """One entry of a fixture's `cases`."""

    id: Name
    description: Text = ""
    tags: Names = ()
    timeout_secs: Positive | None = None
    input: Any
    expected: Any
    evaluator_config: Any = None


@spec
class CarouselInput:
    """A case's `input`."""

    messages: Annotated[tuple[Any, ...], Field(min_length=1)]
    context: JsonValue = None
    env_overrides: Any = None


@spec
class CarouselMessage:
    """One entry of `input.messages`."""

    role: Annotated[Literal["user", "assistant", "model", "system", "tool"], AfterValidator(_normalise_role)]
    content: Text


@spec
class CarouselExpected:
    """A case's `expected`."""

    tool_sequence: tuple[Any, ...] | None = None
    output: tuple[Any, ...] = ()
    rubric: tuple[Any, ...] = ()


@spec
class CarouselToolCall:
    """One entry of `expected.tool_sequence`. Any of the first three keys may name the tool."""

    tool: Name | None = None
    name: Name | None = None
    tool_name: Name | None = None
    args_match: JsonValue = None
    order: Literal["subsequence", "strict", "unordered"] = "subsequence"


@spec
class CarouselAssertion:
    """One entry of `expected.output`, or the `auto_check` of a rubric item."""

    kind: Literal["contains", "not_contains", "equals", "regex", "json_path", "golden_diff"]
    value: Text
    field: Name | None = None


@spec
class CarouselRubricItem:
    """One entry of `expected.rubric`."""

    id: Name
    description: Text = ""
    weight: NonNegative
    critical: bool = False
    auto_check: Any = None


@spec
class CarouselEvaluatorConfig:
    """A case's `evaluator_config`."""

    evaluator: CarouselEvaluator | None = None
    effectiveness_threshold: Proportion | None = None
    golden_path: Name | None = None
    golden_threshold: Proportion = 0.9
    golden_normalize_whitespace: bool = False
    process_cmd: tuple[Text, ...] = ()
    judge_prompt: Text = ""


@spec
class CarouselMock:
    """One entry of a mock file."""

    tool: Name
    args_match: JsonValue = None
    response: JsonValue


@spec
class CarouselRunnerTable:
    """The `[runner]` table of the settings."""

    concurrency: Annotated[int, Field(ge=1)] | None = None
    timeout_secs: Positive = 30
    mock_dir: Name = "mocks"


@spec
class CarouselEvalTable:
    """The `[eval]` table of the settings."""

    default_evaluator: Literal[CarouselEvaluator, "all"] = "rules"
    effectiveness_threshold: Proportion = 0.7


@spec
class CarouselModelTable:
    """The `[generator]` or the `[judge]` table of the settings."""

    model: Name | None = None
    endpoint: Name | None = None


@spec
class CarouselSettings:
    """The contents of `agentcarousel.toml`."""

    runner: CarouselRunnerTable
    eval: CarouselEvalTable
    generator: CarouselModelTable
    judge: CarouselModelTable
