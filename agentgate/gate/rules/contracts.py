"""What contract violations do to the verdict. They are outside the statistics: one is enough."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from agentgate import canonical
from agentgate.gate.base_policy import is_inherited, name_on_the_base
from agentgate.gate.findings import Findings, names
from agentgate.gate.pairing import Pair, Pairing
from agentgate.phrase import parse_message, pluralize, say
from agentgate.records.contracts import CONTRACT_RETRIES, FailureMode
from agentgate.records.policy import ContractPolicy
from agentgate.records.trial import COMPLETED_OUTCOMES, Trial, TrialRole
from agentgate.records.verdict import Cause, Reason, Verdict, Violation
from agentgate.stats.intervals import more_often
from agentgate.stats.tally import Tally


def assess_contracts(pairing: Pairing, findings: Findings) -> None:
    for contract in pairing.run.policy.contracts:
        found: list[Violation] = []
        unobserved: list[Pair] = []
        for pair in (pair for suite in contract.suites for pair in pairing.suites.get(suite, ())):
            results = [
                result for trial in pair.now.trials if (result := trial.contract_result(contract.name))
            ]
            if any(result.unobserved for result in results):
                unobserved.append(pair)
            if any(result.violated for result in results):
                found.append(_judge(pairing, contract, pair, findings))
        findings.violations += found
        findings.reasons += _reasons(contract, found)
        if unobserved:
            findings.reasons.append(
                _nothing_to_observe(contract, unobserved, is_inherited(pairing.run, contract.name))
            )


def _judge(pairing: Pairing, contract: ContractPolicy, pair: Pair, findings: Findings) -> Violation:
    name, mode = contract.name, contract.failure_mode
    own = pair.now.head_trials()
    old_name = name_on_the_base(pairing.run, name)
    past = [trial for trial in pair.before.trials if trial.violates(old_name)] if pair.before else []
    broken = [trial for trial in own if trial.violates(name)]
    shown, in_baseline = broken[0], bool(past)
    if mode is FailureMode.SOFT_FAIL:
        verdict = Verdict.PASS
    elif mode is FailureMode.ESCALATION_REQUIRED:
        verdict = (
            Verdict.REVIEW if not past or _escalates_more(pairing, name, pair, findings) else Verdict.PASS
        )
    else:
        if mode is FailureMode.RETRY:
            exact = pairing.run.is_deterministic
            broken, cut_short = _unmended(own, name, exact=exact)
            past = _unmended(pair.before.trials, old_name, exact=exact)[0] if pair.before else []
            findings.want(pair, int(cut_short), TrialRole.RETRY)
        known = {sign for trial in past for sign in _signs(trial, old_name)}
        fresh = [trial for trial in broken if not known.issuperset(_signs(trial, name))]
        shown, in_baseline = (fresh or broken or [shown])[0], bool(past) and not fresh
        verdict = Verdict.FAIL if fresh else Verdict.REVIEW if broken else Verdict.PASS
    # A baseline drops the replies of older trials, and with them the results that held.
    frequency = _frequency([t for t in own if t.contract_result(name) or (t.reply_id and not t.reply)], name)
    return Violation(name, mode, pair.index, shown, frequency, verdict, in_baseline)


def _frequency(trials: Sequence[Trial], contract: str) -> Tally:
    return Tally(sum(trial.violates(contract) for trial in trials), len(trials))


def _signs(trial: Trial, contract: str) -> list[str]:
    """What makes two violations the same one: the assertion, and what it saw."""
    result = trial.contract_result(contract)
    return [
        canonical.digest([seen.assertion, seen.failure.subject, seen.observed])
        for seen in (result.observations if result else ())
        if seen.failure
    ]


def _escalates_more(pairing: Pairing, contract: str, pair: Pair, findings: Findings) -> bool:
    if pairing.run.is_deterministic or pair.before is None:
        return False
    before, now = _frequency(pair.before.completed_trials(), contract), _frequency(pair.samples, contract)
    clear, more = more_often(before, now, rate=pairing.rate)
    if not pairing.run.fixed_runs:
        findings.want(pair, more)
    return clear


def _unmended(trials: Sequence[Trial], contract: str, *, exact: bool) -> tuple[list[Trial], bool]:
    """The trials that broke a `retry` contract with no retry holding, and whether any lacks its retries."""
    attempts: list[list[Trial]] = []
    for trial in trials:
        if trial.role is TrialRole.RETRY and attempts:
            attempts[-1].append(trial)
        elif trial.outcome in COMPLETED_OUTCOMES:
            attempts.append([trial])
    still_broken = [
        (first, exact or sum(trial.outcome in COMPLETED_OUTCOMES for trial in retries) >= CONTRACT_RETRIES)
        for first, *retries in attempts
        if first.violates(contract) and not any(trial.upholds(contract) for trial in retries)
    ]
    return [first for first, done in still_broken if done], not all(done for _, done in still_broken)


def _reasons(contract: ContractPolicy, found: Sequence[Violation]) -> Iterator[Reason]:
    by_verdict: defaultdict[Verdict, list[int]] = defaultdict(list)
    for violation in found:
        by_verdict[violation.verdict].append(violation.case)
    if broken := by_verdict[Verdict.FAIL]:
        headline = say(f"the contract {{}} is broken in {pluralize(len(broken), 'case')}", contract.name)
        yield Reason(Verdict.FAIL, Cause.HARD_CONTRACT, headline, contract=contract.name)
    if not (cases := by_verdict[Verdict.REVIEW]):
        return
    if contract.failure_mode is FailureMode.ESCALATION_REQUIRED:
        headline = say(f"the contract {{}} escalates {pluralize(len(cases), 'case')}", contract.name)
        yield Reason(Verdict.REVIEW, Cause.ESCALATION, headline, contract=contract.name)
    else:
        words = f"the contract {{}} is broken in {pluralize(len(cases), 'case')}, as on the baseline"
        yield Reason(Verdict.REVIEW, Cause.KNOWN_VIOLATION, say(words, contract.name), contract=contract.name)


def _nothing_to_observe(contract: ContractPolicy, pairs: Sequence[Pair], inherited: bool) -> Reason:
    results = (trial.contract_result(contract.name) for trial in pairs[0].now.trials)
    seen = next(seen for result in results if result for seen in result.observations if seen.held is None)
    words = f"{{}} in the contract {{}} had nothing to observe in {pluralize(len(pairs), 'case')}"
    return Reason(
        Verdict.PASS if contract.failure_mode is FailureMode.SOFT_FAIL else Verdict.INCOMPLETE,
        Cause.UNOBSERVED,
        say(words, seen.assertion, contract.name),
        (parse_message(seen.message) + say(" (") + names(pairs) + say(")"),),
        contract=contract.name if inherited else "",
    )
