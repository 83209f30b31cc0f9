"""The rules for limits on latency and cost, and for a rise in cost or tokens."""

import heapq
from collections.abc import Callable
from functools import partial

from agentgate.gate.findings import Findings
from agentgate.gate.measures import COST, LATENCY, TOKENS, Gauge, Values, paired_values, values_of
from agentgate.gate.pairing import Pair, Pairing
from agentgate.gate.rules.score_drop import largest_allowed_drop, score_shifts
from agentgate.phrase import Phrase, format_amount, say
from agentgate.record import record
from agentgate.records.trial import Outcome
from agentgate.records.verdict import Cause, Reason, Verdict
from agentgate.stats import error_budget
from agentgate.stats.increase import weigh_mean_limit, weigh_quantile_limit, weigh_rise
from agentgate.stats.threshold import LimitResult, LimitStatus, case_means

# A limit that the baseline misses too blocks only on a clear rise of this size.
_CLEARLY_WORSE = 0.1
_DEAREST_NAMED = 3


@record
class _Limit:
    suite: str
    what: str
    gauge: Gauge
    limit: float
    weigh: Callable[..., LimitResult]


def assess_limits(pairing: Pairing, findings: Findings) -> None:
    limits = [
        _Limit(suite.name, what, gauge, limit, weigh)
        for suite in pairing.run.policy.suites
        for what, gauge, limit, weigh in (
            ("p95 latency", LATENCY, suite.p95_latency_ms, weigh_quantile_limit),
            ("cost a call", COST, suite.cost_per_call_usd, weigh_mean_limit),
        )
        if limit is not None
    ]
    allowed = [run.policy.max_cost_rise for run in (pairing.run, pairing.baseline) if run]
    rise = min((share for share in allowed if share is not None), default=None)
    rises = [COST, TOKENS] if rise is not None else []
    graded = largest_allowed_drop(pairing) is not None
    rate = pairing.rate * error_budget.LIMITS / max(1, len(limits) + len(rises) + graded)
    # Cases that no longer pass have lowered the score too, and have been reported as what they are.
    if not findings.has(Cause.REGRESSION, Cause.BROAD_DROP):
        findings.reasons += [fall.reason() for fall in score_shifts(pairing, rate, findings)]
    for limit in limits:
        if pairs := pairing.whole_suite(limit.suite):
            _assess_limit(pairing, pairs, limit, rate, findings)
    for gauge in rises:
        _assess_rise(pairing, gauge, rise or 0, rate, findings)


def _assess_limit(
    pairing: Pairing, pairs: list[Pair], limit: _Limit, rate: float, findings: Findings
) -> None:
    subject = say(f"the {limit.what} of {{}}", limit.suite)
    graded = [trial for pair in pairs for trial in pair.samples if trial.outcome is not Outcome.CRASHED]
    if not graded or any(limit.gauge.read(trial) is None for trial in graded):
        advice = say("Put {} in every reply, or remove the limit.", limit.gauge.name)
        findings.reasons.append(
            Reason(Verdict.INCOMPLETE, Cause.UNOBSERVED, subject + say(" is unknown"), advice=advice)
        )
        return
    show = partial(format_amount, limit.gauge.name)
    known, before, after = paired_values(pairs, limit.gauge)
    if before and limit.weigh(before, limit.limit, rate=rate, exact=True).standing is LimitStatus.MISSED:
        ruling = weigh_rise(before, after, _CLEARLY_WORSE, rate=rate, exact=pairing.run.is_deterministic)
        findings.follow(pairing, known, ruling)
        over = subject + say(f" is over its limit of {show(limit.limit)}")
        if ruling.standing is LimitStatus.MISSED:
            findings.reasons.append(Reason(Verdict.FAIL, Cause.LIMIT, over + say(f" and {_rose(ruling)}")))
        else:
            findings.note(Cause.LIMIT, over + say(" on the baseline too"))
        return
    known = [pair for pair in pairs if values_of(pair.samples, limit.gauge)]
    values = [values_of(pair.samples, limit.gauge) for pair in known]
    ruling = limit.weigh(values, limit.limit, rate=rate, exact=pairing.run.is_deterministic)
    findings.follow(pairing, known, ruling)
    measured = subject + say(f" is {show(ruling.estimate)}, over its limit of {show(limit.limit)}")
    if ruling.standing is LimitStatus.MISSED:
        findings.reasons.append(Reason(Verdict.FAIL, Cause.LIMIT, measured))
    elif ruling.standing is LimitStatus.CLOSE:
        findings.note(Cause.LIMIT, measured + say(", but too close to call"))


def _assess_rise(pairing: Pairing, gauge: Gauge, limit: float, rate: float, findings: Findings) -> None:
    pairs, before, after = paired_values(pairing.pairs, gauge)
    if not pairs:
        graded = any(trial.reply for pair in pairing.pairs for trial in pair.samples[:1])
        if graded and any(pair.before and values_of(pair.before.trials, gauge) for pair in pairing.pairs):
            findings.note(Cause.COST_RISE, say(f"The agent no longer reports its {gauge.label}"))
        return
    ruling = weigh_rise(before, after, limit, rate=rate, exact=pairing.run.is_deterministic)
    findings.follow(pairing, pairs, ruling)
    if ruling.standing is LimitStatus.MISSED:
        advice = say(f"A rise of {limit:.0%} or more needs a person's approval ({{}}).", "gate.max_cost_rise")
        headline, details = say(f"{gauge.label} {_rose(ruling)}"), _dearest(pairs, before, after, gauge)
        findings.reasons.append(Reason(Verdict.REVIEW, Cause.COST_RISE, headline, details, advice=advice))
    elif ruling.standing is LimitStatus.CLOSE and ruling.estimate >= limit:
        findings.note(Cause.COST_RISE, say(f"{gauge.label} {_rose(ruling)}, though not beyond chance"))


def _dearest(pairs: list[Pair], before: Values, after: Values, gauge: Gauge) -> tuple[Phrase, ...]:
    """The mean of a call, and the cases that added most to it."""
    show, old, new = partial(format_amount, gauge.name), case_means(before), case_means(after)
    most = heapq.nlargest(_DEAREST_NAMED, range(len(pairs)), key=lambda at: new[at] - old[at])
    cases = (
        say(f"{{}} is now {show(new[at])}, was {show(old[at])}", pairs[at].now.id)
        for at in most
        if new[at] > old[at]
    )
    return say(
        f"the mean of a call is now {show(sum(new) / len(new))}, was {show(sum(old) / len(old))}"
    ), *cases


def _rose(ruling: LimitResult) -> str:
    return f"rose by {ruling.estimate:.0%}" if ruling.estimate < float("inf") else "rose from zero"
