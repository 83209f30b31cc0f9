"""The rule for a suite's limits on latency and cost: the run fails if the change is proved to miss one."""

from collections.abc import Callable, Iterator
from functools import partial

from agentgate.gate.findings import Findings
from agentgate.gate.measures import LATENCY, UNCACHED_COST, TrialMeasure, format_rise, list_answers
from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.gate.rises import assess_increase, read_baseline, read_both_sides, read_head
from agentgate.gate.rules.bounds import report_miss
from agentgate.phrase import format_amount, say
from agentgate.record import record
from agentgate.records.policy import Policy
from agentgate.records.trial import Trial
from agentgate.records.verdict import Cause, Reason, Verdict
from agentgate.stats.error_budget import LIMITS_SHARE
from agentgate.stats.threshold import (
    LimitResult,
    LimitStatus,
    ValuesByCase,
    evaluate_mean_limit,
    evaluate_quantile_limit,
)

# A limit that the baseline also misses blocks only on a clear relative increase of this size.
_BLOCKING_INCREASE = 0.1


@record
class _SuiteLimit:
    """One configured limit of one suite, with the statistical test for it."""

    suite: str
    label: str
    measure: TrialMeasure
    value: float
    evaluate: Callable[..., LimitResult]
    floor: float = 0.0
    """Differences between values under this cannot be why the limit is missed."""

    def is_missed(self, values: ValuesByCase) -> bool:
        """Return whether the values are over the limit, with no allowance for noise."""
        return self.evaluate(values, self.value, alpha=1, deterministic=True).status is LimitStatus.VIOLATED

    def read_above_floor(self, pair: CasePair, trial: Trial) -> float | None:
        value = self.measure.read_answer(pair, trial)
        return None if value is None else max(value, self.floor)


def assess_limits(pairing: RunPairing, findings: Findings) -> None:
    limits = list(_list_limits(pairing.run.policy))
    for limit in limits:
        if pairs := pairing.select_complete_suite(limit.suite):
            alpha = pairing.false_block_rate * LIMITS_SHARE / len(limits)
            _assess_limit(pairing, pairs, limit, alpha, findings)


def _list_limits(policy: Policy) -> Iterator[_SuiteLimit]:
    for suite in policy.suites:
        if (latency := suite.p95_latency_ms) is not None:
            yield _SuiteLimit(suite.name, "p95 latency", LATENCY, latency, evaluate_quantile_limit, latency)
        if (cost := suite.cost_per_call_usd) is not None:
            yield _SuiteLimit(suite.name, "cost a call", UNCACHED_COST, cost, evaluate_mean_limit)


def _assess_limit(
    pairing: RunPairing, pairs: list[CasePair], limit: _SuiteLimit, alpha: float, findings: Findings
) -> None:
    if all(pair.is_reused for pair in pairs):
        return
    subject = say(f"the {limit.label} of {{}}", limit.suite)
    answered = [trial for pair in pairs for trial in list_answers(pair.samples)]
    if not answered or any(limit.measure.read(trial) is None for trial in answered):
        advice = say("Put {} in every reply, or remove the limit.", limit.measure.name)
        findings.reasons.append(
            Reason(Verdict.INCOMPLETE, Cause.UNOBSERVED, subject + say(" is unknown"), advice=advice)
        )
        return
    if limit.measure is UNCACHED_COST and any(trial.usage.cache_savings_usd for trial in answered):
        subject += say(" at uncached prices")

    format_value = partial(format_amount, limit.measure.name)
    read = limit.measure.read_answer
    paired = read_both_sides(pairs, read)
    if paired.pairs and limit.is_missed([read_baseline(pair, read) for pair in paired.pairs]):
        rise = assess_increase(pairing, findings, paired, read, _BLOCKING_INCREASE, alpha=alpha)
        headline = subject + say(f" is over its limit of {format_value(limit.value)}")
        if not rise.is_proved:
            findings.add_note(Cause.LIMIT, headline + say(" on the baseline too"))
        headline += say(f" and {format_rise(rise.result.estimate)}")
        rise.report(pairing.run, findings, Reason(Verdict.FAIL, Cause.LIMIT, headline))
        return

    measured = [pair for pair in pairs if read_head(pair, read)]
    values = [read_head(pair, read) for pair in measured]
    result = limit.evaluate(values, limit.value, alpha=alpha, deterministic=pairing.run.is_deterministic)
    findings.request_for_limit(pairing, measured, result)
    headline = subject + say(
        f" is {format_value(result.estimate)}, over its limit of {format_value(limit.value)}"
    )
    if result.status is LimitStatus.VIOLATED:
        reason = Reason(Verdict.FAIL, Cause.LIMIT, headline)
        report_miss(pairing, findings, measured, limit.read_above_floor, limit.is_missed, reason, alpha=alpha)
    elif result.status is LimitStatus.TOO_CLOSE:
        findings.add_note(Cause.LIMIT, headline + say(", but too close to call"))
