"""The rule for contracts: what a violation does to the verdict, according to the contract's failure mode.

- `hard_fail`: one violation fails the run, with no statistics. One that the baseline also has needs review.
- `retry`: the same, unless a retry of the trial upholds the contract.
- Either of those with `known_failure`: only a clear rise in the rate of violations fails the run.
- `escalation_required`: a clear rise in the rate needs review, and so does any violation that the baseline
  has nothing to compare with.
- `soft_fail`: a violation is only reported.

Except under `soft_fail`, a contract that had nothing to observe makes the run incomplete.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from agentgate import canonical
from agentgate.gate.base_policy import find_base_contract_name, is_inherited
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids
from agentgate.gate.rules.contract_rates import assess_violation_rate
from agentgate.phrase import Phrase, parse_message, pluralize, say
from agentgate.records.contracts import CONTRACT_RETRIES, FailureMode
from agentgate.records.policy import ContractPolicy
from agentgate.records.run import Run
from agentgate.records.trial import COMPLETED_OUTCOMES, ContractResult, Trial, TrialRole
from agentgate.records.verdict import Cause, Reason, Verdict, Violation
from agentgate.stats.tally import Tally


def assess_contracts(pairing: RunPairing, findings: Findings) -> None:
    for contract in pairing.run.policy.contracts:
        pairs = [pair for suite in contract.suites for pair in pairing.suites.get(suite, ())]
        violations: list[Violation] = []
        unobserved: list[CasePair] = []
        for pair in pairs:
            results = _list_results(pair, contract.name)
            if any(result.unobserved for result in results):
                unobserved.append(pair)
            if any(result.violated for result in results):
                violations.append(_assess_violation(pairing, contract, pair, findings))
        if violations and contract.is_gated_by_rate:
            violations = assess_violation_rate(pairing, contract, pairs, violations, findings)
        else:
            findings.reasons += _describe_violations(pairing, contract, violations)
        findings.violations += violations
        if unobserved:
            inherited = is_inherited(pairing.run, contract.name)
            findings.reasons.append(_describe_unobserved(contract, unobserved, inherited=inherited))


def describe_standing_violations(baseline: Run) -> Iterator[Reason]:
    """Yield a note for each hard contract that the baseline breaks, with how many changes it will block."""
    for contract in baseline.policy.contracts:
        if tallies := _tally_hard_violations(baseline, contract):
            broken = pluralize(sum(tally.passes for tally in tallies), "trial")
            text = f"The default branch breaks the contract {{}} in {broken}. "
            yield Reason(Verdict.PASS, Cause.BASELINE, say(text, contract.name) + _describe_blocking(tallies))


def _tally_hard_violations(baseline: Run, contract: ContractPolicy) -> list[Tally]:
    """Return, for each case that has them, the violations that would block a change, and the trials."""
    if not contract.failure_mode.is_hard or contract.is_gated_by_rate:
        return []
    tallies = []
    for case in baseline.cases:
        trials = case.completed_trials()
        violating = [trial for trial in trials if trial.violates(contract.name)]
        if violating and contract.failure_mode is FailureMode.RETRY:
            violating, _ = _find_unresolved(
                case.trials, contract.name, deterministic=baseline.is_deterministic
            )
        if violating:
            tallies.append(Tally(len(violating), len(trials)))
    return tallies


def _describe_blocking(tallies: Sequence[Tally]) -> Phrase:
    blocked = max(1, round(100 * (1 - math.prod(1 - tally.rate for tally in tallies))))
    text = (
        f"That will block about {blocked} in 100 pull requests, whatever they change."
        " Fix the agent, or give the contract a {} note to gate its rate instead."
    )
    return say(text, "known_failure")


def _list_results(pair: CasePair, contract: str) -> list[ContractResult]:
    trials = pair.current.head_trials()
    return [result for trial in trials for result in trial.contracts if result.contract == contract]


def _assess_violation(
    pairing: RunPairing, contract: ContractPolicy, pair: CasePair, findings: Findings
) -> Violation:
    """Decide what one case's violations of a contract mean on their own, and ask for any retries."""
    name = contract.name
    mode = contract.failure_mode
    base_name = find_base_contract_name(pairing.run, name)
    trials = pair.current.head_trials()
    baseline_trials = pair.baseline.trials if pair.baseline else []
    violating = [trial for trial in trials if trial.violates(name)]
    past_violating = [trial for trial in baseline_trials if trial.violates(base_name)]
    example = violating[0]
    in_baseline = bool(past_violating)
    verdict = Verdict.PASS

    if mode.is_hard and not contract.is_gated_by_rate:
        if mode is FailureMode.RETRY:
            deterministic = pairing.run.is_deterministic
            violating, needs_retry = _find_unresolved(trials, name, deterministic=deterministic)
            past_violating, _ = _find_unresolved(baseline_trials, base_name, deterministic=deterministic)
            if needs_retry:
                findings.request_trials(pair, 1, TrialRole.RETRY)
        known = {digest for trial in past_violating for digest in _digest_violations(trial, base_name)}
        novel = [trial for trial in violating if not known.issuperset(_digest_violations(trial, name))]
        in_baseline = bool(past_violating) and not novel
        if novel:
            verdict = Verdict.FAIL
            example = novel[0]
        elif violating:
            verdict = Verdict.REVIEW
            example = violating[0]

    # A baseline discards the replies of older trials, and with them the results of the contracts they upheld.
    evaluated = [
        trial for trial in trials if trial.contract_result(name) or (trial.reply_id and not trial.reply)
    ]
    return Violation(
        name, mode, pair.index, example, _tally_violations(evaluated, name), verdict, in_baseline
    )


def _tally_violations(trials: Sequence[Trial], contract: str) -> Tally:
    """Return a tally whose `passes` counts the trials that violate the contract."""
    return Tally(sum(trial.violates(contract) for trial in trials), len(trials))


def _digest_violations(trial: Trial, contract: str) -> list[str]:
    """Return a digest of each failed assertion and what it observed. Equal digests are the same violation."""
    result = trial.contract_result(contract)
    if not result:
        return []
    return [
        canonical.digest([observation.assertion, observation.failure.subject, observation.observed])
        for observation in result.observations
        if observation.failure
    ]


def _find_unresolved(
    trials: Sequence[Trial], contract: str, *, deterministic: bool
) -> tuple[list[Trial], bool]:
    """Return the trials that violate a `retry` contract after every retry, and whether one is due."""
    # Each group is a trial followed by its retries.
    groups: list[list[Trial]] = []
    for trial in trials:
        if trial.role is TrialRole.RETRY and groups:
            groups[-1].append(trial)
        elif trial.outcome in COMPLETED_OUTCOMES:
            groups.append([trial])
    unresolved = []
    needs_retry = False
    for first, *retries in groups:
        if not first.violates(contract) or any(retry.upholds(contract) for retry in retries):
            continue
        if deterministic or sum(retry.outcome in COMPLETED_OUTCOMES for retry in retries) >= CONTRACT_RETRIES:
            unresolved.append(first)
        else:
            needs_retry = True
    return unresolved, needs_retry


def _describe_violations(
    pairing: RunPairing, contract: ContractPolicy, violations: Sequence[Violation]
) -> Iterator[Reason]:
    name = contract.name
    cases = Counter(violation.verdict for violation in violations)
    advice = Phrase()
    if violations and pairing.baseline and (tallies := _tally_hard_violations(pairing.baseline, contract)):
        advice = say("The default branch breaks it too. ") + _describe_blocking(tallies)
    if cases[Verdict.FAIL]:
        headline = say(f"the contract {{}} is broken in {pluralize(cases[Verdict.FAIL], 'case')}", name)
        yield Reason(Verdict.FAIL, Cause.HARD_CONTRACT, headline, advice=advice, contract=name)
    if cases[Verdict.REVIEW]:
        to_review = pluralize(cases[Verdict.REVIEW], "case")
        headline = say(f"the contract {{}} is broken in {to_review}, as on the baseline", name)
        yield Reason(Verdict.REVIEW, Cause.KNOWN_VIOLATION, headline, advice=advice, contract=name)


def _describe_unobserved(contract: ContractPolicy, pairs: Sequence[CasePair], *, inherited: bool) -> Reason:
    example = next(
        observation
        for result in _list_results(pairs[0], contract.name)
        for observation in result.observations
        if observation.held is None
    )
    text = f"{{}} in the contract {{}} had nothing to observe in {pluralize(len(pairs), 'case')}"
    return Reason(
        Verdict.PASS if contract.failure_mode is FailureMode.SOFT_FAIL else Verdict.INCOMPLETE,
        Cause.UNOBSERVED,
        say(text, example.assertion, contract.name),
        (parse_message(example.message) + say(" (") + list_case_ids(pairs) + say(")"),),
        # Naming an inherited contract lets the approval of its removal waive this reason too.
        contract=contract.name if inherited else "",
    )
