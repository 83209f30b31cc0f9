"""What a baseline keeps of each case's trials from merge to merge, and when that is out of date."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from typing import Any

from agentgate.gate.findings import Findings
from agentgate.gate.measures import LATENCY, TOKENS, TOOL_CALLS, UNCACHED_COST, read_paired_values
from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.phrase import list_names, say
from agentgate.records.contracts import FailureMode
from agentgate.records.reply import Usage
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import COMPLETED_OUTCOMES, JudgeResult, Outcome, Trial, TrialRole
from agentgate.records.verdict import Cause, Reason, Verdict
from agentgate.stats.baseline_update import WINDOW_TRIALS
from agentgate.stats.decay import FAILED, PASSED, detect_decay
from agentgate.stats.increase import evaluate_increase
from agentgate.stats.threshold import LimitStatus

# The relative change at which old values of a measure are discarded. It is well under the increase that needs
# review, so that a slow creep on the default branch is never blamed on a pull request.
_STALE_USAGE_CHANGE = 0.1
# This many trials in a row without a violation show that a frequent violation has gone.
_CLEAN_TRIALS = 3
# Each measure, with the fields of `Usage` that hold it.
_USAGE_FIELDS = (
    (UNCACHED_COST, ("cost_usd", "cache_savings_usd", "billed")),
    (TOKENS, ("input_tokens", "output_tokens")),
    (TOOL_CALLS, ("tool_calls",)),
    (LATENCY, ("latency_ms",)),
)


def merge_history(
    case: CaseRecord, history: Sequence[Trial], keep: int, stale_usage_fields: Sequence[str] = ()
) -> CaseRecord:
    """Return the case with the newest `keep` scored trials of its history and this run, and their retries.

    Trials that did not complete, such as outages, are left out. Stale fields are cleared in the history.
    """
    if stale_usage_fields:
        defaults: dict[str, Any] = {name: getattr(Usage(), name) for name in stale_usage_fields}
        history = [replace(trial, usage=replace(trial.usage, **defaults)) for trial in history]
    trials = [trial for trial in (*history, *case.trials) if trial.outcome in COMPLETED_OUTCOMES]
    sample_positions = [position for position, trial in enumerate(trials) if trial.role is TrialRole.SAMPLE]
    oldest_kept = sample_positions[-keep:][0]
    return replace(case, trials=trials[oldest_kept:])


def compact_trials(case: CaseRecord) -> None:
    """Remove what no report shows: all but the newest reply of each outcome, and repeated judge results."""
    seen_outcomes: set[Outcome] = set()
    seen_judge_results: set[Hashable] = set()
    for position in reversed(range(len(case.trials))):
        trial = case.trials[position]
        judge_results = tuple(
            result for result in trial.opinions if _identify_judge_result(result) not in seen_judge_results
        )
        if trial.outcome in seen_outcomes and (trial.reply or trial.stderr or trial.opinions):
            # A retry keeps the contracts that it upheld, since they show that a violation was resolved.
            contracts = tuple(
                result for result in trial.contracts if result.violated or trial.role is TrialRole.RETRY
            )
            case.trials[position] = replace(
                trial,
                reply=None,
                end_state=None,
                earlier=(),
                dialogue=None,
                marks=(),
                opinions=judge_results,
                stderr="",
                failures=(),
                contracts=contracts,
            )
        seen_outcomes.add(trial.outcome)
        seen_judge_results.update(map(_identify_judge_result, judge_results))


def find_stale_usage_fields(pairing: RunPairing, findings: Findings) -> list[str]:
    """Return the fields of `Usage` whose old values clearly no longer describe the agent.

    It may also ask for trials, to confirm an increase in cost or tokens.
    """
    alpha = pairing.false_block_rate
    deterministic = pairing.run.is_deterministic
    review_limit = pairing.run.policy.max_cost_rise
    stale: list[str] = []
    for measure, fields in _USAGE_FIELDS:
        pairs, before, after = read_paired_values(pairing.pairs, measure)
        if not pairs:
            continue
        if review_limit and measure in (UNCACHED_COST, TOKENS):
            # An increase that a pull request could prove is proved here first, or it would get the blame.
            result = evaluate_increase(before, after, review_limit, alpha=alpha, deterministic=deterministic)
            findings.request_for_limit(pairing, pairs, result)
        both_directions = (
            evaluate_increase(lower, higher, _STALE_USAGE_CHANGE, alpha=alpha, deterministic=deterministic)
            for lower, higher in ((before, after), (after, before))
        )
        if any(result.status is LimitStatus.VIOLATED for result in both_directions):
            stale += fields
    return stale


def has_stale_violations(
    pairing: RunPairing, pair: CasePair, blamed: Container[tuple[str, int]], findings: Findings
) -> bool:
    """Return whether the case started or stopped violating a contract, which its history would misreport.

    `blamed` holds the contract and the case of each violation that would keep a change from passing.
    It may also ask for trials, to confirm that a violation has gone.
    """
    assert pair.baseline is not None and pairing.baseline is not None
    history = pair.baseline.completed_trials()
    for contract in pairing.run.policy.contracts:
        if contract.failure_mode is FailureMode.SOFT_FAIL:
            continue
        past_violations = sum(trial.violates(contract.name) for trial in history)
        violates_now = any(trial.violates(contract.name) for trial in pair.samples)
        if contract.is_gated_by_rate:
            # A violation is expected now and then, so only a proved rise in its rate outdates the history.
            if (contract.name, pair.index) in blamed:
                return True
            if violates_now and contract not in pairing.baseline.policy.contracts:
                return True
        elif violates_now and not past_violations:
            return True
        if past_violations and contract not in pairing.baseline.policy.contracts:
            # The contract has been edited, so those violations are of another rule.
            return True
        if not violates_now and 2 * past_violations > len(history):
            findings.request_trials(pair, _CLEAN_TRIALS - len(pair.samples))
            if len(pair.samples) >= _CLEAN_TRIALS:
                return True
    return False


def read_first_trials(baseline: Run, case: CaseRecord) -> str:
    """Return the outcomes of the case's first trials at the merges that led to the baseline.

    A baseline of version 1 did not store them. Once its window holds only the trials of later merges, its
    reference followed by that window stands in for them, so that a decay under way is not forgotten.
    """
    if case.first_trials is not None:
        return case.first_trials
    if len(baseline.trend) <= WINDOW_TRIALS or case.reference is None or case.broken:
        return ""
    # The order of the reference's trials is lost, so its passes are spread evenly, from a point that differs
    # from case to case.
    passes, trials = case.reference
    start = sum(case.id.encode(errors="replace"))
    outcomes = [(start + position) * passes % trials < passes for position in range(trials)]
    outcomes += [trial.passed for trial in case.completed_trials()]
    return "".join(PASSED if passed else FAILED for passed in outcomes)


def describe_decay(baseline: Run) -> Reason | None:
    """Return a note if the pass rate has fallen over the merges, too slowly for any one of them to show."""
    cases = [case for case in baseline.cases if not case.known_failure]
    series = [read_first_trials(baseline, case) for case in cases]
    decay = detect_decay(series, alpha=baseline.policy.false_block_rate)
    if decay is None:
        return None
    text = f"Slow decay: the pass rate was {decay.before:.0%} and is {decay.after:.0%}, worst in "
    worst = list_names(cases[position].id for position in decay.worst)
    return Reason(Verdict.PASS, Cause.DECAY, say(text) + worst)


def _identify_judge_result(result: JudgeResult) -> Hashable:
    """Return a key that is equal for results with the same input and scores, whatever reasons they give."""
    return result.key, tuple(vote.scores for vote in result.ballots)
