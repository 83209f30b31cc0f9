"""The rule for contracts that a healthy agent violates now and then: escalations, and known failures.

A clear rise in the rate of escalations needs review, and one in the rate of a known failure fails the run.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from agentgate.gate.base_policy import find_base_contract_name
from agentgate.gate.confirmation import Confirmation
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.gate.rises import Rise, assess_frequency, read_both_sides
from agentgate.phrase import pluralize, say
from agentgate.records.policy import ContractPolicy
from agentgate.records.trial import Trial, TrialRole
from agentgate.records.verdict import Cause, Reason, Verdict, Violation
from agentgate.stats.error_budget import CONTRACTS_SHARE

# A new case fails a contract that is a known failure if it violates it in this many trials, and in no fewer
# than it upholds it.
_NEW_CASE_VIOLATIONS = 5


def assess_violation_rate(
    pairing: RunPairing,
    contract: ContractPolicy,
    pairs: Sequence[CasePair],
    violations: Sequence[Violation],
    findings: Findings,
) -> list[Violation]:
    """Report a contract's violations in the cases that it covers, and return them with their verdicts."""
    name = contract.name
    base_name = find_base_contract_name(pairing.run, name)
    previous = None
    if pairing.baseline:
        previous = next((old for old in pairing.baseline.policy.contracts if old.name == base_name), None)
    measured = [
        pair for pair in pairs if previous and pair.baseline and pair.current.suite in previous.suites
    ]

    read = partial(_read_violation, name)
    blamed = _select_without_history(pairing, contract, previous, measured, violations, findings)
    compared = [pair for pair in measured if pair.index not in blamed]
    paired = read_both_sides(compared, read, partial(_read_violation, base_name))
    rise = None
    if paired.pairs:
        contracts = sum(other.is_gated_by_rate for other in pairing.run.policy.contracts)
        alpha = pairing.false_block_rate * CONTRACTS_SHARE / contracts
        rise = assess_frequency(pairing, findings, paired, read, alpha=alpha)

    if rise and rise.confirmation:
        risen = _select_risen(rise, name)
        if rise.is_proved:
            blamed |= risen
        reason = _describe(contract, len(blamed if rise.is_proved else risen), is_broad=not rise.result.cases)
        rise.report(pairing.run, findings, reason)
    if blamed and not (rise and rise.is_proved):
        findings.reasons.append(_describe(contract, len(blamed), is_broad=False))
    verdict = Verdict.FAIL if contract.known_failure else Verdict.REVIEW
    return [replace(found, verdict=verdict) if found.case in blamed else found for found in violations]


def _read_violation(contract: str, pair: CasePair, trial: Trial) -> float:
    # Most of a baseline's trials keep no results, having violated nothing.
    return 1.0 if trial.contracts and trial.violates(contract) else 0.0


def _select_without_history(
    pairing: RunPairing,
    contract: ContractPolicy,
    previous: ContractPolicy | None,
    measured: Sequence[CasePair],
    violations: Sequence[Violation],
    findings: Findings,
) -> set[int]:
    """Return the cases whose violations count although the baseline has no rate to compare them with."""
    has_history = {pair.index for pair in measured}
    if contract.known_failure:
        if previous is None:
            return set()
        new = (found for found in violations if found.case not in has_history)
        return {found.case for found in new if _violates_often(pairing, found, findings)}
    is_edited = previous is not None and previous.assertions != contract.assertions
    if is_edited or pairing.run.rules_version < 3:
        # The baseline's trials upheld another rule, or the run was not given the reruns to show a rate.
        has_history &= {found.case for found in violations if found.in_baseline}
    return {found.case for found in violations if found.case not in has_history}


def _violates_often(pairing: RunPairing, violation: Violation, findings: Findings) -> bool:
    """Return whether a new case violates the contract at least half the time, or ask for trials to tell."""
    pair = pairing.pairs[violation.case]
    violated = sum(trial.violates(violation.contract) for trial in pair.samples)
    if not violated or 2 * violated < len(pair.samples):
        return False
    if violated >= _NEW_CASE_VIOLATIONS or pairing.run.is_deterministic:
        return True
    findings.request_trials(pair, 1)
    return False


def _select_risen(rise: Rise, contract: str) -> set[int]:
    """Return the suspects, without any in which the base commit violated the contract as often."""

    def count(pair: CasePair, role: TrialRole) -> int:
        return sum(trial.violates(contract) for trial in pair.current.completed_trials(role))

    pairs = rise.pairs
    if rise.confirmation is Confirmation.CONFIRMED and rise.result.cases:
        pairs = [pair for pair in pairs if count(pair, TrialRole.BESIDE) > count(pair, TrialRole.BASE)]
    return {pair.index for pair in pairs}


def _describe(contract: ContractPolicy, cases: int, *, is_broad: bool) -> Reason:
    name = contract.name
    counted = pluralize(cases, "case")
    if contract.known_failure:
        headline = say(f"the contract {{}} is broken more often than before, in {counted}", name)
        return Reason(Verdict.FAIL, Cause.HARD_CONTRACT, headline, contract=name)
    headline = say(f"the contract {{}} escalates {counted}", name)
    # Which cases show a rise across the suite is a matter of chance, so an approval names only the contract.
    grounds = (name,) if is_broad else ()
    return Reason(Verdict.REVIEW, Cause.ESCALATION, headline, contract=name, grounds=grounds)
