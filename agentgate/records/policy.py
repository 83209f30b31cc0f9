"""The rules that a run was held to, kept with it so that a pull request cannot set its own."""

from dataclasses import field

from agentgate.canonical import Json
from agentgate.record import record
from agentgate.records.contracts import FailureMode
from agentgate.records.llm_settings import Price


@record
class SuitePolicy:
    name: str
    threshold: float | None = None
    p95_latency_ms: float | None = None
    cost_per_call_usd: float | None = None
    graded: bool = False
    """Its score is the mean of its trials' scores, and not its pass rate."""


@record
class ContractPolicy:
    name: str
    failure_mode: FailureMode
    suites: tuple[str, ...]
    assertions: tuple[Json, ...]


@record
class Policy:
    suites: tuple[SuitePolicy, ...]
    contracts: tuple[ContractPolicy, ...]
    false_block_rate: float
    report_only: bool
    max_cost_rise: float | None
    block_on_regression: bool = True
    max_score_drop: float | None = 0.05
    prices: dict[str, Price] = field(default_factory=dict)
    self_approval: bool = False
    locked: bool = False
    locked_once: bool = False
    """By `--locked`, which unlike the config binds no later run."""

    @classmethod
    def of(cls, config: Json) -> "Policy":
        """To be removed once its last caller uses `build_policy`."""
        from agentgate.config.policy import build_policy

        return build_policy(config)
