"""The rule for a suite's `threshold`: the run fails if the suite's score is proved to be under it."""

from agentgate.gate.findings import Findings
from agentgate.gate.measures import read_scores
from agentgate.gate.pairing import CasePair, RunPairing, list_indices
from agentgate.phrase import say
from agentgate.records.policy import SuitePolicy
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict
from agentgate.stats.error_budget import THRESHOLDS_SHARE
from agentgate.stats.threshold import LimitStatus, evaluate_threshold, is_under_threshold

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
    baseline_scores = [
        read_scores(pair.baseline.completed_trials(), suite) for pair in pairs if pair.baseline
    ]
    if baseline_scores and is_under_threshold(baseline_scores, threshold):
        # The change is not to blame. The regression rule still catches it if it makes the suite worse.
        findings.add_note(
            Cause.THRESHOLD, name + say(f" is under its threshold of {percent} on the baseline too")
        )
        return

    scores = [read_scores(pair.samples, suite) for pair in pairs]
    result = evaluate_threshold(scores, threshold, alpha=alpha, deterministic=pairing.run.is_deterministic)
    findings.request_for_limit(pairing, pairs, result)
    measured = name + say(f" scores {_format_percent(result.estimate)}")
    if result.status is LimitStatus.TOO_CLOSE:
        findings.add_note(
            Cause.THRESHOLD, measured + say(f" against a threshold of {percent}: too close to call")
        )
    elif result.status is LimitStatus.VIOLATED and _has_drifted(pairing, pairs, findings):
        findings.add_note(
            Cause.THRESHOLD, measured + say(f" after that drift, under its threshold of {percent}")
        )
    elif result.status is LimitStatus.VIOLATED:
        failing = [pair for pair in pairs if min(read_scores(pair.samples, suite)) < 1]
        failing.sort(key=lambda pair: sum(read_scores(pair.samples, suite)) / len(pair.samples))
        headline = measured + say(f", under its threshold of {percent}")
        examples = list_indices(failing[:_MAX_EXAMPLES])
        findings.reasons.append(Reason(Verdict.FAIL, Cause.THRESHOLD, headline, cases=examples))


def _has_drifted(pairing: RunPairing, pairs: list[CasePair], findings: Findings) -> bool:
    """Return whether drift was found in this suite. A drift that names no case is of every suite."""
    if not findings.has_cause(Cause.DRIFT):
        return False
    drifted = {index for index, status in findings.statuses.items() if status is CaseStatus.DRIFTED}
    return pairing.run.rules_version < 2 or not drifted or not drifted.isdisjoint(list_indices(pairs))


def _format_percent(share: float) -> str:
    return f"{100 * share:.3g}%"
