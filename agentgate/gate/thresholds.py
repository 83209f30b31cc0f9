"""The rules for stated floors and limits, and for a rise in cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from agentgate.gate.findings import Findings, positions
from agentgate.gate.graded import largest_allowed_drop, score_shifts
from agentgate.gate.measures import COST, LATENCY, TOKENS, Gauge, paired_values, scores, values_of
from agentgate.gate.pairing import Pair, Pairing
from agentgate.model.policy import SuitePolicy
from agentgate.model.run import Outcome
from agentgate.model.verdict import Cause, Reason, Verdict
from agentgate.phrase import Phrase, amount, say
from agentgate.stats import budget
from agentgate.stats.limits import weigh_mean_limit, weigh_quantile_limit, weigh_rise
from agentgate.stats.threshold import Ruling, Standing, history_misses, weigh_threshold

_MOST_EXAMPLES = 30
# Twice what any test asks for. A case that crashes gives no measure, and would be asked for forever.
_MOST_TRIALS = 60
# A limit that the baseline misses too blocks only on a clear rise of this size.
_CLEARLY_WORSE = 0.1


@dataclass(frozen=True, slots=True)
class _Limit:
    suite: str
    what: str
    gauge: Gauge
    limit: float
    weigh: Callable[..., Ruling]


def assess_thresholds(pairing: Pairing, findings: Findings) -> None:
    suites = [suite for suite in pairing.run.policy.suites if suite.threshold is not None]
    for suite in suites:
        if pairs := _whole_suite(pairing, suite.name):
            rate = pairing.rate * budget.THRESHOLDS / len(suites)
            _assess_threshold(pairing, pairs, suite, rate, findings)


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
    rate = pairing.rate * budget.LIMITS / max(1, len(limits) + len(rises) + graded)
    # Cases that no longer pass have lowered the score too, and have been reported as what they are.
    if not any(reason.cause in (Cause.REGRESSION, Cause.BROAD_DROP) for reason in findings.reasons):
        findings.reasons += [fall.reason() for fall in score_shifts(pairing, rate, findings)]
    for limit in limits:
        if pairs := _whole_suite(pairing, limit.suite):
            _assess_limit(pairing, pairs, limit, rate, findings)
    for gauge in rises:
        _assess_rise(pairing, gauge, rise or 0, rate, findings)


def _whole_suite(pairing: Pairing, name: str) -> list[Pair]:
    """The cases that a floor or limit covers; none while a part of the suite has not run."""
    selection = pairing.run.selection
    pairs = [pair for pair in pairing.suites.get(name, ()) if not pair.now.known_failure]
    return [] if selection.cases or selection.tags or not all(pair.samples for pair in pairs) else pairs


def _assess_threshold(
    pairing: Pairing, pairs: list[Pair], policy: SuitePolicy, rate: float, findings: Findings
) -> None:
    suite, floor = say("{}", policy.name), policy.threshold or 0
    history = [scores(pair.before.evidence(), policy) for pair in pairs if pair.before]
    if history and history_misses(history, floor):
        _note(
            findings,
            Cause.THRESHOLD,
            suite + say(f" is under its threshold of {_percent(floor)} on the baseline too"),
        )
        return
    ruling = weigh_threshold(
        [scores(pair.samples, policy) for pair in pairs], floor, rate=rate, exact=pairing.run.exact
    )
    _follow(pairing, pairs, ruling, findings)
    result = suite + say(f" scores {_percent(ruling.estimate)}")
    if ruling.standing is Standing.MISSED:
        failing = [pair for pair in pairs if min(scores(pair.samples, policy)) < 1]
        failing.sort(key=lambda pair: sum(scores(pair.samples, policy)) / len(pair.samples))
        headline = result + say(f", under its threshold of {_percent(floor)}")
        findings.reasons.append(
            Reason(Verdict.FAIL, Cause.THRESHOLD, headline, cases=positions(failing[:_MOST_EXAMPLES]))
        )
    elif ruling.standing is Standing.CLOSE:
        _note(
            findings,
            Cause.THRESHOLD,
            result + say(f" against a threshold of {_percent(floor)}: too close to call"),
        )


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
    show = partial(amount, limit.gauge.name)
    known, before, after = paired_values(pairs, limit.gauge)
    if before and limit.weigh(before, limit.limit, rate=rate, exact=True).standing is Standing.MISSED:
        ruling = weigh_rise(before, after, _CLEARLY_WORSE, rate=rate, exact=pairing.run.exact)
        _follow(pairing, known, ruling, findings)
        over = subject + say(f" is over its limit of {show(limit.limit)}")
        if ruling.standing is Standing.MISSED:
            findings.reasons.append(Reason(Verdict.FAIL, Cause.LIMIT, over + say(f" and {_rose(ruling)}")))
        else:
            _note(findings, Cause.LIMIT, over + say(" on the baseline too"))
        return
    known = [pair for pair in pairs if values_of(pair.samples, limit.gauge)]
    values = [values_of(pair.samples, limit.gauge) for pair in known]
    ruling = limit.weigh(values, limit.limit, rate=rate, exact=pairing.run.exact)
    _follow(pairing, known, ruling, findings)
    measured = subject + say(f" is {show(ruling.estimate)}, over its limit of {show(limit.limit)}")
    if ruling.standing is Standing.MISSED:
        findings.reasons.append(Reason(Verdict.FAIL, Cause.LIMIT, measured))
    elif ruling.standing is Standing.CLOSE:
        _note(findings, Cause.LIMIT, measured + say(", but too close to call"))


def _assess_rise(pairing: Pairing, gauge: Gauge, limit: float, rate: float, findings: Findings) -> None:
    pairs, before, after = paired_values(pairing.pairs, gauge)
    if not pairs:
        graded = any(trial.reply for pair in pairing.pairs for trial in pair.samples[:1])
        if graded and any(pair.before and values_of(pair.before.trials, gauge) for pair in pairing.pairs):
            _note(findings, Cause.COST_RISE, say(f"The agent no longer reports its {gauge.label}"))
        return
    ruling = weigh_rise(before, after, limit, rate=rate, exact=pairing.run.exact)
    _follow(pairing, pairs, ruling, findings)
    if ruling.standing is Standing.MISSED:
        advice = say(f"A rise of {limit:.0%} or more needs a person's approval ({{}}).", "gate.max_cost_rise")
        headline = say(f"{gauge.label} {_rose(ruling)}")
        findings.reasons.append(Reason(Verdict.REVIEW, Cause.COST_RISE, headline, advice=advice))


def _follow(pairing: Pairing, pairs: Sequence[Pair], ruling: Ruling, findings: Findings) -> None:
    """Ask for the ruling's trials, unless repeats are fixed or crashes keep giving no value."""
    if not pairing.run.fixed_runs:
        findings.want_of(
            pairs, {at: more for at, more in ruling.wanted.items() if len(pairs[at].samples) < _MOST_TRIALS}
        )


def _note(findings: Findings, cause: Cause, headline: Phrase) -> None:
    findings.reasons.append(Reason(Verdict.PASS, cause, headline))


def _rose(ruling: Ruling) -> str:
    return f"rose by {ruling.estimate:.0%}" if ruling.estimate < float("inf") else "rose from zero"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
