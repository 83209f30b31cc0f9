"""The rule for a suite's `threshold`: the run fails if the change is proved to take the score under it."""

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_indices
from agentgate.gate.rises import read_baseline, read_head
from agentgate.gate.rules.bounds import report_miss
from agentgate.phrase import say
from agentgate.records.policy import SuitePolicy
from agentgate.records.trial import Trial
from agentgate.records.verdict import Cause, Reason, Verdict
from agentgate.stats.error_budget import THRESHOLDS_SHARE
from agentgate.stats.threshold import (
    LimitStatus,
    ValuesByCase,
    compute_case_means,
    evaluate_threshold,
    is_under_threshold,
)

# The most cases that are given as examples of a missed threshold.
_MAX_EXAMPLES = 30


def assess_thresholds(pairing: RunPairing, findings: Findings) -> None:
    suites = [suite for suite in pairing.run.policy.suites if suite.threshold is not None]
    for suite in suites:
        if pairs := pairing.select_complete_suite(suite.name):
            alpha = pairing.false_block_rate * THRESHOLDS_SHARE / len(suites)
            _assess_threshold(pairing, pairs, suite, alpha, findings)


def _assess_threshold(
    pairing: RunPairing, pairs: list[CasePair], suite: SuitePolicy, alpha: float, findings: Findings
) -> None:
    threshold = suite.threshold or 0
    percent = _format_percent(threshold)
    name = say("{}", suite.name)

    def read_shortfall(pair: CasePair, trial: Trial) -> float:
        return max(0.0, 1 - trial.score) if suite.graded else float(not trial.passed)

    def is_missed(shortfalls: ValuesByCase) -> bool:
        return is_under_threshold(_convert_to_scores(shortfalls), threshold)

    before = [values for pair in pairs if (values := read_baseline(pair, read_shortfall))]
    if before and is_missed(before):
        # The change is not to blame. The regression rule still catches it if it makes the suite worse.
        findings.add_note(
            Cause.THRESHOLD, name + say(f" is under its threshold of {percent} on the baseline too")
        )
        return
    pairs = [pair for pair in pairs if pair.samples or pair.baseline]
    if all(pair.is_reused for pair in pairs):
        return

    now = [read_head(pair, read_shortfall) for pair in pairs]
    deterministic = pairing.run.is_deterministic
    result = evaluate_threshold(_convert_to_scores(now), threshold, alpha=alpha, deterministic=deterministic)
    findings.request_for_limit(pairing, pairs, result)
    measured = name + say(f" scores {_format_percent(result.estimate)}")
    if result.status is LimitStatus.TOO_CLOSE:
        findings.add_note(
            Cause.THRESHOLD, measured + say(f" against a threshold of {percent}: too close to call")
        )
    elif result.status is LimitStatus.VIOLATED:
        shortfalls = {pair.index: mean for pair, mean in zip(pairs, compute_case_means(now), strict=True)}
        failing = [pair for pair in pairs if pair.samples and shortfalls[pair.index]]
        failing.sort(key=lambda pair: -shortfalls[pair.index])
        headline = measured + say(f", under its threshold of {percent}")
        reason = Reason(Verdict.FAIL, Cause.THRESHOLD, headline, cases=list_indices(failing[:_MAX_EXAMPLES]))
        report_miss(pairing, findings, pairs, read_shortfall, is_missed, reason, alpha=alpha)


def _convert_to_scores(shortfalls: ValuesByCase) -> ValuesByCase:
    return [[1 - shortfall for shortfall in case] for case in shortfalls]


def _format_percent(share: float) -> str:
    return f"{100 * share:.3g}%"
