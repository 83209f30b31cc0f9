"""Agentura's config, dataset rows and `.env`, as they are written."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from agentgate.files.text import read_text
from agentgate.records.spec import JsonValue, Name, Positive, Proportion, Text, spec

_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^#\r\n]*))""", re.MULTILINE
)


@spec
class Config:
    version: Any = None
    agent: Any
    evals: Annotated[tuple[Any, ...], Field(min_length=1)]
    contracts: tuple[Any, ...] = ()
    ci: Any = None
    consensus: Any = None
    drift: Any = None


@spec
class Agent:
    type: Literal["http", "cli", "sdk"]
    endpoint: Name | None = None
    command: Name | None = None
    module: Name | None = None
    timeout_ms: Positive = 30_000
    headers: Any = None


@spec
class Suite:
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
        return self.type in ("golden_dataset", "llm_judge")


@spec
class Model:
    provider: Name
    model: Name


@spec
class Confidence:
    hard_fail_multiplier: Proportion = 0.5
    soft_fail_multiplier: Proportion = 0.85
    low_score_multiplier: Proportion = 0.9
    low_score_threshold: Proportion = 0.7
    escalation_threshold: Proportion = 0.6


@spec
class Ci:
    block_on_regression: bool = True
    """Agentura's default is false, but a gate stops blocking only when someone says so."""
    post_comment: bool = True
    regression_threshold: Proportion | None = None
    compare_to: Text | None = None
    fail_on_new_suite: bool = False


@spec
class Row:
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
class Turn:
    role: Literal["user", "assistant"]
    content: Name | None = None
    expected: Name | None = None


def read_dotenv(folder: Path) -> dict[str, str]:
    path = folder / ".env"
    if not path.is_file():
        return {}
    return {
        name: double.replace("\\n", "\n") or single or bare.strip()
        for name, double, single, bare in _ASSIGNMENT.findall(read_text(path, str(path)))
    }
