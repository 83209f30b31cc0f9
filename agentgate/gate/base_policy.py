"""Whose rules a change is held to: the base commit's where they were read, else the baseline's."""

from dataclasses import replace

from agentgate.records.policy import Policy
from agentgate.records.run import Run

INHERITED_SUFFIX = " (base)"
"""Ends the name of a hard contract that the change drops or loosens, and that is evaluated all the same."""


def find_base_policy(run: Run, baseline: Run | None) -> Policy | None:
    if run.terms and run.terms.policy:
        return run.terms.policy
    return baseline.policy if baseline else None


def former(run: Run, baseline: Run | None) -> Run | None:
    """The gate before the change. A case has the baseline's trials only if it is still the same case."""
    terms = run.terms
    if terms is None or terms.policy is None:
        return baseline
    known = {(c.key, c.input_id, c.checks): c.trials for c in baseline.cases} if baseline else {}
    cases = [replace(c, trials=known.get((c.key, c.input_id, c.checks), [])) for c in terms.cases]
    return replace(
        run, policy=terms.policy, kind=terms.kind, cases=cases, shared_recordings=terms.shared_recordings
    )


def may_only_report(run: Run, baseline: Run | None) -> bool:
    """A change cannot switch the gate off for itself."""
    policy = find_base_policy(run, baseline)
    return policy.report_only if policy else run.terms is None


def is_inherited(run: Run, contract: str) -> bool:
    return bool(contract) and run.terms is not None and contract in run.terms.inherited


def name_on_the_base(run: Run, contract: str) -> str:
    return contract.removesuffix(INHERITED_SUFFIX) if is_inherited(run, contract) else contract
