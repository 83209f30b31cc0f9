"""Extracts from a config the `Policy`: the gating rules that are stored with each run."""

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.config.settings import Config, Suite
from agentgate.records.contracts import Assertion, Contract, kind_of
from agentgate.records.policy import ContractPolicy, Policy, SuitePolicy
from agentgate.records.spec import dump_spec


def build_policy(config: Config) -> Policy:
    gate = config.gate
    return Policy(
        suites=tuple(_build_suite_policy(suite) for suite in config.suites),
        contracts=tuple(_build_contract_policy(contract, config) for contract in config.contracts),
        false_block_rate=gate.false_block_rate,
        report_only=gate.report_only,
        max_cost_rise=gate.max_cost_rise,
        block_on_regression=gate.block_on_regression,
        max_score_drop=gate.max_score_drop,
        prices=config.prices,
        self_approval=gate.self_approval,
        locked=gate.locked,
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
        assertions=tuple(_serialise_assertion(assertion) for assertion in contract.assertions),
    )


def _serialise_assertion(assertion: Assertion) -> Json:
    """Return what the policy stores of an assertion.

    An assertion with a `type` is stored in full, so that the gate can tell a tighter one from a
    looser one. A check that is used as an assertion is stored as its digest.
    """
    rule = dump_spec(assertion)
    if "values" in rule:
        # The policy is stored without redaction, and only needs to tell the values apart.
        rule["values"] = [canonical.digest(value) for value in rule["values"]]
    if "type" in rule:
        return rule
    return {"type": kind_of(assertion), "digest": canonical.digest(rule)}
