"""Finds the policy and the cases that were in force before a change, so that it cannot set its own rules.

They come from the base commit's files (`Run.terms`) if those could be read, or else from the baseline.
"""

from dataclasses import replace

from agentgate.records.policy import Policy
from agentgate.records.run import Run

INHERITED_SUFFIX = " (base)"
"""Ends the name of a hard contract that the change removes or loosens, and that is still evaluated."""


def find_base_policy(run: Run, baseline: Run | None) -> Policy | None:
    """Return the policy before the change, or None if there is neither a base config nor a baseline."""
    if run.terms and run.terms.policy:
        return run.terms.policy
    if baseline:
        return baseline.policy
    return None


def build_base_run(run: Run, baseline: Run | None) -> Run | None:
    """Return a run with the policy and the cases from before the change, to compare `run` with.

    A case of the base commit gets the baseline's trials only if its input and checks are the same there.
    """
    base = run.terms
    if base is None or base.policy is None:
        return baseline
    trials = {}
    if baseline:
        # A case that never passed in an older baseline may have been mended since, so nothing is known of it.
        is_current = baseline.source.commit == base.commit or run.rules_version < 2
        trials = {
            (case.key, case.input_id, case.checks): case.trials
            for case in baseline.cases
            if is_current or any(trial.passed for trial in case.trials)
        }
    cases = [
        replace(case, trials=trials.get((case.key, case.input_id, case.checks), [])) for case in base.cases
    ]
    return replace(
        run, policy=base.policy, kind=base.kind, cases=cases, shared_recordings=base.shared_recordings
    )


def allows_report_only(run: Run, baseline: Run | None) -> bool:
    """Return whether the run's `report_only` takes effect. A change cannot turn the gate off for itself."""
    policy = find_base_policy(run, baseline)
    if policy:
        return policy.report_only
    return run.terms is None


def is_inherited(run: Run, contract: str) -> bool:
    """Return whether the contract is the base commit's, kept until its removal is approved."""
    return bool(contract) and run.terms is not None and contract in run.terms.inherited


def find_base_contract_name(run: Run, contract: str) -> str:
    """Return the name that one of the run's contracts has on the base commit and in the baseline."""
    if is_inherited(run, contract):
        return contract.removesuffix(INHERITED_SUFFIX)
    return contract
