"""Extracts from a config the `Policy`: the gating rules that are stored with each run."""

from agentgate.checks.contracts import Contract
from agentgate.config.settings import Config, Suite
from agentgate.records.policy import ContractPolicy, Policy, ReusePolicy, SuitePolicy


def build_policy(config: Config) -> Policy:
    gate = config.gate
    reuse = config.reuse
    return Policy(
        suites=tuple(_build_suite_policy(suite) for suite in config.suites),
        contracts=tuple(_build_contract_policy(contract, config) for contract in config.contracts),
        false_block_rate=gate.false_block_rate,
        report_only=gate.report_only,
        max_cost_rise=gate.max_cost_rise,
        block_on_regression=gate.block_on_regression,
        max_score_drop=gate.max_score_drop,
        detect=gate.detect,
        prices=config.prices,
        self_approval=gate.self_approval,
        locked=gate.locked,
        ignored=config.observe.ignore,
        reuse=ReusePolicy(reuse.enabled, reuse.hosts, reuse.trials, reuse.days, config.replay.masks),
    )


def _build_suite_policy(suite: Suite) -> SuitePolicy:
    return SuitePolicy(
        name=suite.name,
        threshold=suite.threshold,
        p95_latency_ms=suite.limits.p95_latency_ms,
        cost_per_call_usd=suite.limits.cost_per_call_usd,
        graded=suite.score == "mean",
    )


def _build_contract_policy(contract: Contract, config: Config) -> ContractPolicy:
    return ContractPolicy(
        name=contract.name,
        failure_mode=contract.failure_mode,
        suites=tuple(suite.name for suite in config.suites if contract.covers(suite.name)),
        assertions=tuple(assertion.to_policy_entry() for assertion in contract.assertions),
        known_failure=contract.known_failure,
    )
