"""What the audit log says of one judged run."""

from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from agentgate import canonical
from agentgate.audit.chain import EntryBody
from agentgate.canonical import Json
from agentgate.records.policy import ContractPolicy, Policy
from agentgate.records.run import ApprovalRecord, Run
from agentgate.records.trace import Trace
from agentgate.records.trial import AssertionResult, ContractResult, Trial
from agentgate.records.verdict import Decision

# An entry for each evaluation would be mostly hashes, which do not compress.
_EVALUATIONS_AN_ENTRY = 200
_Tried = tuple[str, str, Sequence[Trial]]
"""A suite, the id of a case, and its trials."""


def build_run_entries(decision: Decision, **facts: Json) -> list[EntryBody]:
    """`facts` is what only the front end knows, such as the pull request's number."""
    run = decision.run
    about = {"run": run.id, "commit": run.source.commit}
    tried = [(case.suite, case.id, case.trials) for case in run.cases]
    contracts = (entry for one in run.policy.contracts for entry in _contract_entries(about, tried, one))
    return [_run_entry(decision, facts), *contracts, *(_approval(run, waiver) for waiver in run.waivers)]


def entries_of_trace(trace: Trace, policy: Policy) -> list[EntryBody]:
    """It has no verdict, and its contracts are named as the config has them."""
    about = {"trace": trace.id, "commit": trace.source.commit}
    applied = [contract for contract in policy.contracts if trace.trial.contract_result(contract.name)]
    opening: EntryBody = {"type": "trace", **about, "started": trace.started, "kind": trace.kind}
    opening |= {"models": {"answered": sorted(trace.trial.usage.models)}, "agentgate": trace.agentgate}
    tried = [(trace.suite, trace.case, [trace.trial])]
    return [opening, *(entry for one in applied for entry in _contract_entries(about, tried, one))]


def contract_version(contract: ContractPolicy) -> str:
    """It changes with the contract's own rules, and with nothing else in the config."""
    return canonical.digest([contract.failure_mode, contract.assertions])


def scope_of(run: Run) -> EntryBody:
    """What a verdict does not say of itself."""
    return {
        "kind": run.kind,
        "filtered": bool(run.selection),
        "uncommitted": bool(run.environment and run.environment.uncommitted),
    }


def _run_entry(decision: Decision, facts: dict[str, Json]) -> EntryBody:
    run, baseline = decision.run, decision.baseline
    answered = {model for trial in run.trials() for model in trial.usage.models}
    return {
        "type": "run",
        "run": run.id,
        "started": run.started,
        "purpose": "baseline" if decision.is_baseline else "change",
        "verdict": decision.verdict,
        "report_only": decision.report_only,
        "commit": run.source.commit,
        "branch": run.source.branch,
        **scope_of(run),
        "baseline": baseline and {"run": baseline.id, "commit": baseline.source.commit},
        "files": [{"path": file.path, "role": file.role, "sha256": file.sha256} for file in run.files],
        "models": {"configured": run.models, "answered": sorted(answered)},
        "contracts": [
            _naming(contract) | {"suites": contract.suites, "assertions": contract.assertions}
            for contract in run.policy.contracts
        ],
        "approved_by": [waiver.by for waiver in run.waivers],
        "agentgate": run.agentgate,
        "ci": run.environment.ci if run.environment else {},
        **{name: value for name, value in {"from_fork": run.from_fork, **facts}.items() if value},
    }


def _naming(contract: ContractPolicy) -> EntryBody:
    return {
        "contract": contract.name,
        "contract_version": contract_version(contract),
        "failure_mode": contract.failure_mode,
    }


def _contract_entries(
    of: EntryBody, cases: Sequence[_Tried], contract: ContractPolicy
) -> Iterator[EntryBody]:
    about = {"type": "evaluations", **of, **_naming(contract)}
    rows = [row for case in cases for row in _evaluations(*case, contract.name)]
    for start in range(0, len(rows), _EVALUATIONS_AN_ENTRY):
        yield about | {"evaluations": rows[start : start + _EVALUATIONS_AN_ENTRY]}


def _evaluations(suite: str, case: str, trials: Sequence[Trial], contract: str) -> Iterator[EntryBody]:
    """Trials of one case that saw just the same share a row."""
    rows: dict[bytes, EntryBody] = {}
    for number, trial in enumerate(trials, 1):
        if result := trial.contract_result(contract):
            seen = {"role": trial.role, **_result(result)}
            # As JSON, since Python takes true for 1.
            key = to_json(seen) if len(trials) > 1 else b""
            row = rows.setdefault(key, {"suite": suite, "case": case, "trials": [], **seen})
            row["trials"].append(number)
    yield from rows.values()


def _result(result: ContractResult) -> EntryBody:
    held = False if result.violated else None if result.unobserved else True
    return {"held": held, "assertions": list(map(_assertion, result.observations))}


def _assertion(seen: AssertionResult) -> EntryBody:
    row = {"assertion": seen.assertion, "held": seen.held, "observed": seen.observed}
    if seen.failure:
        row["failure"] = seen.failure
    if seen.message:
        row["message"] = seen.message
    return row


def _approval(run: Run, waiver: ApprovalRecord) -> EntryBody:
    return {
        "type": "approval",
        "run": run.id,
        "by": waiver.by,
        "pull_request": waiver.pull_request,
        "commit": waiver.commit,
        "command": "accept" if waiver.accepts else "approve",
        "grounds": waiver.grounds,
    }
