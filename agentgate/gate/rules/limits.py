"""The rules for a suite's latency and cost limits, and for an increase in cost or tokens over the baseline.

A missed limit fails the run, and a clear increase needs review. These tests share one part of the false-block
rate with the test of graded scores, so that test is applied from here too.
"""

import heapq
from collections.abc import Callable, Iterator
from functools import partial

from agentgate.gate.findings import Findings
from agentgate.gate.measures import (
    COST,
    LATENCY,
    TOKENS,
    PairedValues,
    TrialMeasure,
    read_paired_values,
    read_values,
)
from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.gate.rules.score_drop import find_max_score_drop, find_score_shifts
from agentgate.phrase import Phrase, format_amount, say
from agentgate.record import record
from agentgate.records.policy import Policy
from agentgate.records.trial import Outcome, Trial
from agentgate.records.verdict import Cause, Reason, Verdict
from agentgate.stats.error_budget import LIMITS_SHARE
from agentgate.stats.increase import evaluate_increase
from agentgate.stats.threshold import (
    LimitResult,
    LimitStatus,
    compute_case_means,
    evaluate_mean_limit,
    evaluate_quantile_limit,
)

# A limit that the baseline also misses blocks only on a clear relative increase of this size.
_BLOCKING_INCREASE = 0.1
# The number of cases that are named as having added most to an increase.
_MAX_EXAMPLES = 3


@record
class _SuiteLimit:
    """One configured limit of one suite, with the statistical test for it."""

    suite: str
    label: str
    measure: TrialMeasure
    value: float
    evaluate: Callable[..., LimitResult]


def assess_limits(pairing: RunPairing, findings: Findings) -> None:
    limits = list(_list_limits(pairing.run.policy))
    settings = [run.policy.max_cost_rise for run in (pairing.run, pairing.baseline) if run]
    max_increase = min((share for share in settings if share is not None), default=None)
    increase_measures = [] if max_increase is None else [COST, TOKENS]
    tests = len(limits) + len(increase_measures)
    if find_max_score_drop(pairing) is not None:
        tests += 1
    alpha = pairing.false_block_rate * LIMITS_SHARE / max(1, tests)

    # Cases that stopped passing lower the score too, and have already been reported as a regression.
    if not findings.has_cause(Cause.REGRESSION, Cause.BROAD_DROP):
        findings.reasons += [shift.describe_fall() for shift in find_score_shifts(pairing, alpha, findings)]
    for limit in limits:
        if pairs := pairing.select_complete_suite(limit.suite):
            _assess_limit(pairing, pairs, limit, alpha, findings)
    is_compared = [
        _assess_increase(pairing, measure, max_increase or 0, alpha, findings)
        for measure in increase_measures
    ]
    for measure, compared in zip(increase_measures, is_compared, strict=True):
        if not compared and _is_no_longer_reported(pairing, measure):
            # With neither cost nor tokens left, a rise of any size would go unseen.
            hides_any_rise = not any(is_compared) and pairing.run.rules_version >= 2
            verdict = Verdict.REVIEW if hides_any_rise else Verdict.PASS
            headline = say(f"The agent no longer reports its {measure.label}")
            findings.reasons.append(Reason(verdict, Cause.COST_RISE, headline))


def _is_no_longer_reported(pairing: RunPairing, measure: TrialMeasure) -> bool:
    """Only a case's newest answer in the baseline counts, so that just the change that did it is blamed."""
    return any(
        pair.baseline
        and _list_answers(pair.samples)
        and read_values(_list_answers(pair.baseline.completed_trials())[-1:], measure)
        for pair in pairing.pairs
    )


def _list_answers(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.outcome is not Outcome.CRASHED]


def _list_limits(policy: Policy) -> Iterator[_SuiteLimit]:
    for suite in policy.suites:
        if suite.p95_latency_ms is not None:
            yield _SuiteLimit(
                suite.name, "p95 latency", LATENCY, suite.p95_latency_ms, evaluate_quantile_limit
            )
        if suite.cost_per_call_usd is not None:
            yield _SuiteLimit(suite.name, "cost a call", COST, suite.cost_per_call_usd, evaluate_mean_limit)


def _assess_limit(
    pairing: RunPairing, pairs: list[CasePair], limit: _SuiteLimit, alpha: float, findings: Findings
) -> None:
    subject = say(f"the {limit.label} of {{}}", limit.suite)
    answered = [trial for pair in pairs for trial in _list_answers(pair.samples)]
    if not answered or any(limit.measure.read(trial) is None for trial in answered):
        advice = say("Put {} in every reply, or remove the limit.", limit.measure.name)
        findings.reasons.append(
            Reason(Verdict.INCOMPLETE, Cause.UNOBSERVED, subject + say(" is unknown"), advice=advice)
        )
        return

    deterministic = pairing.run.is_deterministic
    format_value = partial(format_amount, limit.measure.name)
    paired = read_paired_values(pairs, limit.measure)
    if _baseline_misses(limit, paired, alpha):
        result = evaluate_increase(
            paired.before, paired.after, _BLOCKING_INCREASE, alpha=alpha, deterministic=deterministic
        )
        findings.request_for_limit(pairing, paired.pairs, result)
        headline = subject + say(f" is over its limit of {format_value(limit.value)}")
        if result.status is LimitStatus.VIOLATED:
            headline += say(f" and {_format_increase(result)}")
            findings.reasons.append(Reason(Verdict.FAIL, Cause.LIMIT, headline))
        else:
            findings.add_note(Cause.LIMIT, headline + say(" on the baseline too"))
        return

    measured = [pair for pair in pairs if read_values(pair.samples, limit.measure)]
    values = [read_values(pair.samples, limit.measure) for pair in measured]
    result = limit.evaluate(values, limit.value, alpha=alpha, deterministic=deterministic)
    findings.request_for_limit(pairing, measured, result)
    headline = subject + say(
        f" is {format_value(result.estimate)}, over its limit of {format_value(limit.value)}"
    )
    if result.status is LimitStatus.VIOLATED:
        findings.reasons.append(Reason(Verdict.FAIL, Cause.LIMIT, headline))
    elif result.status is LimitStatus.TOO_CLOSE:
        findings.add_note(Cause.LIMIT, headline + say(", but too close to call"))


def _baseline_misses(limit: _SuiteLimit, paired: PairedValues, alpha: float) -> bool:
    """Return whether the baseline's own values are over the limit, with no allowance for noise."""
    if not paired.pairs:
        return False
    return (
        limit.evaluate(paired.before, limit.value, alpha=alpha, deterministic=True).status
        is LimitStatus.VIOLATED
    )


def _assess_increase(
    pairing: RunPairing, measure: TrialMeasure, limit: float, alpha: float, findings: Findings
) -> bool:
    """Test the measure for a rise. Return whether any case has it in both runs."""
    paired = read_paired_values(pairing.pairs, measure)
    if not paired.pairs:
        return False
    result = evaluate_increase(
        paired.before, paired.after, limit, alpha=alpha, deterministic=pairing.run.is_deterministic
    )
    findings.request_for_limit(pairing, paired.pairs, result)
    text = f"{measure.label} {_format_increase(result)}"
    if result.status is LimitStatus.VIOLATED:
        advice = say(f"A rise of {limit:.0%} or more needs a person's approval ({{}}).", "gate.max_cost_rise")
        details = _describe_largest_increases(paired, measure)
        findings.reasons.append(Reason(Verdict.REVIEW, Cause.COST_RISE, say(text), details, advice=advice))
    elif result.status is LimitStatus.TOO_CLOSE and result.estimate >= limit:
        findings.add_note(Cause.COST_RISE, say(f"{text}, though not beyond chance"))
    return True


def _describe_largest_increases(paired: PairedValues, measure: TrialMeasure) -> tuple[Phrase, ...]:
    """Return a line on the mean per call, and one for each of the cases that added most to it."""
    format_value = partial(format_amount, measure.name)
    old = compute_case_means(paired.before)
    new = compute_case_means(paired.after)
    old_mean = format_value(sum(old) / len(old))
    new_mean = format_value(sum(new) / len(new))
    lines = [say(f"the mean of a call is now {new_mean}, was {old_mean}")]
    for index in heapq.nlargest(_MAX_EXAMPLES, range(len(new)), key=lambda index: new[index] - old[index]):
        if new[index] > old[index]:
            text = f"{{}} is now {format_value(new[index])}, was {format_value(old[index])}"
            lines.append(say(text, paired.pairs[index].current.id))
    return tuple(lines)


def _format_increase(result: LimitResult) -> str:
    if result.estimate < float("inf"):
        return f"rose by {result.estimate:.0%}"
    return "rose from zero"
