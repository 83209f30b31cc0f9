"""Builds the audit log's entries for a run or a trace: what ran, each contract evaluation, and approvals.

docs/evidence.md documents the keys of each type of entry.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic_core import to_json

from agentgate import canonical
from agentgate.audit.chain import EntryBody
from agentgate.canonical import Json
from agentgate.records.policy import ContractPolicy, Policy
from agentgate.records.run import ApprovalRecord, CaseRecord, Run
from agentgate.records.trace import Trace
from agentgate.records.trial import AssertionResult, ContractResult, Trial, TrialRole
from agentgate.records.verdict import Decision

# With one entry for each evaluation, the log would be mostly hashes, which do not compress.
_EVALUATIONS_PER_ENTRY = 200


class _CaseTrials(NamedTuple):
    suite: str
    id: str
    trials: Sequence[Trial]


def build_run_entries(decision: Decision, **extra: Json) -> list[EntryBody]:
    """Return the entries for a run and its verdict.

    `extra` adds keys that only the caller knows, such as the pull request's number. Empty ones are left out.
    """
    run = decision.run
    subject = {"run": run.id, "commit": run.source.commit}
    cases = [_CaseTrials(case.suite, case.id, [*case.trials, *_list_replayed(case)]) for case in run.cases]
    entries = [_build_run_entry(decision, extra)]
    for contract in run.policy.contracts:
        entries += _build_contract_entries(subject, cases, contract)
    entries += (_build_approval_entry(run, approval) for approval in run.waivers)
    return entries


def build_trace_entries(trace: Trace, policy: Policy) -> list[EntryBody]:
    """Return the entries for one traced call. A trace has no verdict, and no policy of its own."""
    subject = {"trace": trace.id, "commit": trace.source.commit}
    entries: list[EntryBody] = [
        {
            "type": "trace",
            **subject,
            "started": trace.started,
            "kind": trace.kind,
            "models": {"answered": sorted(trace.trial.usage.models)},
            "agentgate": trace.agentgate,
        }
    ]
    cases = [_CaseTrials(trace.suite, trace.case, [trace.trial])]
    for contract in policy.contracts:
        entries += _build_contract_entries(subject, cases, contract)
    return entries


def describe_scope(run: Run) -> EntryBody:
    """Return the facts that limit what a run's verdict covers, such as that only some cases ran."""
    return {
        "kind": run.kind,
        "filtered": bool(run.selection),
        "uncommitted": bool(run.environment and run.environment.uncommitted),
    }


def _build_run_entry(decision: Decision, extra: dict[str, Json]) -> EntryBody:
    run = decision.run
    baseline = None
    if decision.baseline:
        baseline = {"run": decision.baseline.id, "commit": decision.baseline.source.commit}
    models_that_answered = {model for trial in run.trials() for model in trial.usage.models}
    optional = {"from_fork": run.from_fork, **extra}
    return {
        "type": "run",
        "run": run.id,
        "started": run.started,
        "purpose": "baseline" if decision.is_baseline else "change",
        "verdict": decision.verdict,
        "report_only": decision.report_only,
        "commit": run.source.commit,
        "branch": run.source.branch,
        **describe_scope(run),
        "baseline": baseline,
        "files": [{"path": file.path, "role": file.role, "sha256": file.sha256} for file in run.files],
        "models": {"configured": run.models, "answered": sorted(models_that_answered)},
        "contracts": [
            _identify_contract(contract) | {"suites": contract.suites, "assertions": contract.assertions}
            for contract in run.policy.contracts
        ],
        "approved_by": [approval.by for approval in run.waivers],
        "agentgate": run.agentgate,
        "ci": run.environment.ci if run.environment else {},
        **{name: value for name, value in optional.items() if value},
    }


def _list_replayed(case: CaseRecord) -> list[Trial]:
    """Contracts are evaluated on replays too. The base commit's have no such results."""
    return [replace(replay.trial, role=TrialRole.REPLAY) for replay in case.replays if replay.trial]


def _identify_contract(contract: ContractPolicy) -> EntryBody:
    return {
        "contract": contract.name,
        # The version changes with the contract's own rules, and with nothing else in the config.
        "contract_version": canonical.digest([contract.failure_mode, contract.assertions]),
        "failure_mode": contract.failure_mode,
    }


def _build_contract_entries(
    subject: EntryBody, cases: Sequence[_CaseTrials], contract: ContractPolicy
) -> Iterator[EntryBody]:
    """Yield the entries that list one contract's evaluations. There are none if it applied to no trial."""
    shared = {"type": "evaluations", **subject, **_identify_contract(contract)}
    rows = [row for case in cases for row in _build_evaluation_rows(case, contract.name)]
    for start in range(0, len(rows), _EVALUATIONS_PER_ENTRY):
        yield shared | {"evaluations": rows[start : start + _EVALUATIONS_PER_ENTRY]}


def _build_evaluation_rows(case: _CaseTrials, contract: str) -> Iterator[EntryBody]:
    """Yield a contract's evaluations on one case. Trials with identical results share a row."""
    rows: dict[bytes, EntryBody] = {}
    for number, trial in enumerate(case.trials, 1):
        result = trial.contract_result(contract)
        if not result:
            continue
        outcome = {"role": trial.role, **_describe_contract_result(result)}
        # Results are compared as JSON, because in Python True equals 1. A single trial needs no key.
        key = to_json(outcome) if len(case.trials) > 1 else b""
        row = rows.setdefault(key, {"suite": case.suite, "case": case.id, "trials": [], **outcome})
        row["trials"].append(number)
    yield from rows.values()


def _describe_contract_result(result: ContractResult) -> EntryBody:
    held: bool | None = True
    if result.violated:
        held = False
    elif result.unobserved:
        held = None
    return {"held": held, "assertions": list(map(_describe_assertion_result, result.observations))}


def _describe_assertion_result(result: AssertionResult) -> EntryBody:
    row = {"assertion": result.assertion, "held": result.held, "observed": result.observed}
    if result.failure:
        row["failure"] = result.failure
    if result.message:
        row["message"] = result.message
    return row


def _build_approval_entry(run: Run, approval: ApprovalRecord) -> EntryBody:
    return {
        "type": "approval",
        "run": run.id,
        "by": approval.by,
        "pull_request": approval.pull_request,
        "commit": approval.commit,
        "command": "accept" if approval.accepts else "approve",
        "grounds": approval.grounds,
    }
