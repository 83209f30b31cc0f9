"""The rules that a run was held to, kept with it so that a pull request cannot set its own."""

from dataclasses import field

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.record import record
from agentgate.records.config import Config
from agentgate.records.contracts import Assertion, FailureMode, kind_of
from agentgate.records.llm_settings import Price
from agentgate.records.spec import dump_spec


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
    def of(cls, config: Config) -> "Policy":
        suites = tuple(
            SuitePolicy(
                suite.name,
                suite.threshold,
                suite.limits.p95_latency_ms,
                suite.limits.cost_per_call_usd,
                suite.score == "mean",
            )
            for suite in config.suites
        )
        contracts = tuple(
            ContractPolicy(
                contract.name,
                contract.failure_mode,
                tuple(suite.name for suite in suites if contract.covers(suite.name)),
                tuple(_remembered(assertion) for assertion in contract.assertions),
            )
            for contract in config.contracts
        )
        gate = config.gate
        return cls(
            suites,
            contracts,
            gate.false_block_rate,
            gate.report_only,
            gate.max_cost_rise,
            gate.block_on_regression,
            gate.max_score_drop,
            config.prices,
            self_approval=gate.self_approval,
            locked=gate.locked,
        )


def _remembered(assertion: Assertion) -> Json:
    """A typed assertion in full, so that tighter can be told from looser; a check by its digest."""
    rule = dump_spec(assertion)
    if "values" in rule:
        # The policy is stored unmasked, and only needs to tell values apart.
        rule["values"] = [canonical.digest(value) for value in rule["values"]]
    return rule if "type" in rule else {"type": kind_of(assertion), "digest": canonical.digest(rule)}
