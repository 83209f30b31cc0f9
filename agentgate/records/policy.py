"""The gate's rules as a run stores them. Comparing two policies shows whether a change weakens the gate."""

from dataclasses import field

from agentgate.canonical import Json
from agentgate.record import record
from agentgate.records.contracts import FailureMode
from agentgate.records.llm_settings import Price


@record
class SuitePolicy:
    """One suite's threshold and limits."""

    name: str
    threshold: float | None = None
    p95_latency_ms: float | None = None
    cost_per_call_usd: float | None = None
    graded: bool = False
    """Whether its score is the mean of its trials' scores, as opposed to its pass rate."""


@record
class ContractPolicy:
    """One contract. Each assertion is stored as its `Check.to_policy_entry`."""

    name: str
    failure_mode: FailureMode
    suites: tuple[str, ...]
    assertions: tuple[Json, ...]
    known_failure: str | None = None

    @property
    def is_gated_by_rate(self) -> bool:
        """Whether what counts is how often it is violated, as opposed to any one violation."""
        return self.failure_mode.is_gated_by_rate(self.known_failure)


@record
class ReusePolicy:
    """The config's `reuse`, with the `replay.masks` under which requests are compared."""

    enabled: bool = True
    hosts: tuple[str, ...] = ()
    trials: int = 5
    days: float = 7
    masks: tuple[str, ...] = ()


@record
class Policy:
    """The rules that a run was held to. `config.policy.build_policy` makes it from a config."""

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
    """Whether `--locked` was given. Unlike `locked`, it does not bind later runs."""
    ignored: tuple[str, ...] = ()
    """The entries of `observe.ignore`, whose unread traffic is taken to hide no tool call."""
    reuse: ReusePolicy = field(default_factory=ReusePolicy)
    detect: float | None = None
    """The share of all passes whose loss a pass must rule out."""
