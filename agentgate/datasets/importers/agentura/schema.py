"""The keys of Agentura's config and dataset rows.

A field of type `Any` holds nested mappings, which are read one by one so that unknown keys can be noted.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from agentgate.records.spec import JsonValue, Name, Positive, Proportion, Text, spec


@spec
class AgenturaConfig:
    """The top level of `agentura.yaml`."""

    version: Any = None
    agent: Any
    evals: Annotated[tuple[Any, ...], Field(min_length=1)]
    contracts: tuple[Any, ...] = ()
    ci: Any = None
    consensus: Any = None
    drift: Any = None


@spec
class AgenturaAgent:
    """The `agent` section."""

    type: Literal["http", "cli", "sdk"]
    endpoint: Name | None = None
    command: Name | None = None
    module: Name | None = None
    timeout_ms: Positive = 30_000
    headers: Any = None


@spec
class AgenturaSuite:
    """One entry of `evals`. Its `type` decides which of the other keys apply."""

    name: Name
    type: Literal["golden_dataset", "llm_judge", "tool_use", "performance", "consensus"]
    dataset: Name
    threshold: Proportion | None = None
    scorer: Literal["exact_match", "contains", "fuzzy_match", "semantic_similarity"] = "exact_match"
    rubric: Name | None = None
    judge_model: Name | None = None
    runs: Annotated[int, Field(ge=1, le=15)] = 1
    confidence_policy: Literal["heuristic_v1"] | None = None
    confidence_policy_config: Any = None
    max_p95_ms: Positive | None = None
    max_cost_per_call_usd: Positive | None = None
    latency_threshold_ms: Positive | None = None
    models: tuple[Any, ...] = ()

    @property
    def plays_conversations(self) -> bool:
        """Whether every turn of a conversation is sent. Other suites send only its last user message."""
        return self.type in ("golden_dataset", "llm_judge")


@spec
class AgenturaModel:
    """One entry of a consensus suite's `models`, in its long form."""

    provider: Name
    model: Name


@spec
class AgenturaConfidence:
    """A suite's `confidence_policy_config`."""

    hard_fail_multiplier: Proportion = 0.5
    soft_fail_multiplier: Proportion = 0.85
    low_score_multiplier: Proportion = 0.9
    low_score_threshold: Proportion = 0.7
    escalation_threshold: Proportion = 0.6


@spec
class AgenturaCi:
    """The `ci` section."""

    block_on_regression: bool = True
    """Agentura's default is false, but a gate should stop blocking only when someone says so."""
    post_comment: bool = True
    regression_threshold: Proportion | None = None
    compare_to: Text | None = None
    fail_on_new_suite: bool = False


@spec
class AgenturaRow:
    """One line of a dataset."""

    id: Text = ""
    input: Name | None = None
    conversation: tuple[Any, ...] = ()
    eval_turns: tuple[int, ...] = ()
    expected: Text | None = None
    context: JsonValue = None
    expected_tool: Name | None = None
    expected_args: dict[str, Any] | None = None
    expected_output: Name | None = None


@spec
class AgenturaTurn:
    """One message of a row's `conversation`."""

    role: Literal["user", "assistant"]
    content: Name | None = None
    expected: Name | None = None
