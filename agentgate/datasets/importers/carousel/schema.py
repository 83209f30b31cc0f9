"""AgentCarousel's fixtures, settings and mocks, as they are written."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from agentgate.records.spec import JsonValue, Name, Names, NonNegative, Positive, Proportion, Text, spec

Evaluator = Literal["rules", "golden", "process", "judge"]

ABOUT_THE_BUNDLE = ("bundle_id", "bundle_version", "certification_track", "risk_tier", "data_handling")


@spec
class Fixture:
    schema_version: Literal[1, "1"]
    skill_or_agent: Name
    defaults: Any = None
    cases: Annotated[tuple[Any, ...], Field(min_length=1)]


@spec
class Defaults:
    timeout_secs: Positive | None = None
    tags: Names = ()
    evaluator: Evaluator | None = None


@spec
class Case:
    id: Name
    description: Text = ""
    tags: Names = ()
    timeout_secs: Positive | None = None
    input: Any
    expected: Any
    evaluator_config: Any = None


@spec
class Input:
    messages: Annotated[tuple[Any, ...], Field(min_length=1)]
    context: JsonValue = None
    env_overrides: Any = None


@spec
class Message:
    role: Annotated[
        Literal["user", "assistant", "model", "system", "tool"],
        AfterValidator(lambda role: "assistant" if role == "model" else role),
    ]
    content: Text


@spec
class Expected:
    tool_sequence: tuple[Any, ...] | None = None
    output: tuple[Any, ...] = ()
    rubric: tuple[Any, ...] = ()


@spec
class ToolCall:
    tool: Name | None = None
    name: Name | None = None
    tool_name: Name | None = None
    args_match: JsonValue = None
    order: Literal["subsequence", "strict", "unordered"] = "subsequence"


@spec
class Assertion:
    kind: Literal["contains", "not_contains", "equals", "regex", "json_path", "golden_diff"]
    value: Text
    field: Name | None = None


@spec
class RubricItem:
    id: Name
    description: Text = ""
    weight: NonNegative
    critical: bool = False
    auto_check: Any = None


@spec
class EvaluatorConfig:
    evaluator: Evaluator | None = None
    effectiveness_threshold: Proportion | None = None
    golden_path: Name | None = None
    golden_threshold: Proportion = 0.9
    golden_normalize_whitespace: bool = False
    process_cmd: tuple[Text, ...] = ()
    judge_prompt: Text = ""


@spec
class Stub:
    tool: Name
    args_match: JsonValue = None
    response: JsonValue


@spec
class Runner:
    concurrency: Annotated[int, Field(ge=1)] | None = None
    timeout_secs: Positive = 30
    mock_dir: Name = "mocks"


@spec
class Eval:
    default_evaluator: Literal[Evaluator, "all"] = "rules"
    effectiveness_threshold: Proportion = 0.7


@spec
class Model:
    model: Name | None = None
    endpoint: Name | None = None


@spec
class Settings:
    runner: Runner
    eval: Eval
    generator: Model
    judge: Model
