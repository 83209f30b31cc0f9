"""The rule for cost and tokens: a clear rise needs review, and so does a cost that can no longer be seen."""

import heapq
from functools import partial
from itertools import dropwhile
from statistics import fmean

from agentgate.gate.findings import Findings
from agentgate.gate.measures import (
    TOKENS,
    UNCACHED_COST,
    PairedValues,
    TrialMeasure,
    format_rise,
)
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids
from agentgate.gate.rises import assess_frequency, assess_increase, read_both_sides, read_trials
from agentgate.phrase import Phrase, format_amount, say
from agentgate.records.trial import Outcome, Trial
from agentgate.records.verdict import Cause, Reason, Verdict
from agentgate.stats.error_budget import COST_SHARE
from agentgate.stats.increase import evaluate_increase
from agentgate.stats.threshold import LimitStatus, compute_case_means

# Of the rule's part of the false-block rate, these shares go to a measure that is no longer reported, and to
# tokens where cost is compared too.
_UNREPORTED_SHARE = 0.05
_TOKENS_SHARE = 0.1
# The number of cases that are named as having added most to an increase.
_MAX_EXAMPLES = 3
# A rise from zero is infinite, and is stored in an approval as this.
_MAX_STORED_RISE = 1e9
# The level at which a baseline's first trials are taken to be dearer than its repeats.
_COLD_CACHE_ALPHA = 0.01


def assess_cost_rise(pairing: RunPairing, findings: Findings) -> None:
    settings = [run.policy.max_cost_rise for run in (pairing.run, pairing.baseline) if run]
    limit = min((share for share in settings if share is not None), default=None)
    if limit is None:
        return
    alpha = pairing.false_block_rate * COST_SHARE
    _assess_unreported(pairing, alpha * _UNREPORTED_SHARE, findings)
    alpha *= 1 - _UNREPORTED_SHARE

    costs = read_both_sides(pairing.pairs, UNCACHED_COST.read_answer)
    tokens = read_both_sides(pairing.pairs, TOKENS.read_answer)
    tokens_alpha = alpha * _TOKENS_SHARE if costs.pairs else alpha
    if costs.pairs and (comparable := _compare_like_with_like(pairing, costs, limit, findings)):
        _assess_rise(pairing, UNCACHED_COST, comparable, limit, alpha - tokens_alpha, findings)
    if tokens.pairs:
        _assess_rise(pairing, TOKENS, tokens, limit, tokens_alpha, findings)


def _assess_rise(
    pairing: RunPairing,
    measure: TrialMeasure,
    paired: PairedValues,
    limit: float,
    alpha: float,
    findings: Findings,
) -> None:
    rise = assess_increase(pairing, findings, paired, measure.read_answer, limit, alpha=alpha)
    result = rise.result
    text = f"{measure.label} {format_rise(result.estimate)}"
    if result.status is LimitStatus.VIOLATED:
        reason = Reason(
            Verdict.REVIEW,
            Cause.COST_RISE,
            say(text),
            _describe_largest_increases(paired, measure),
            advice=say(
                f"A rise of {limit:.0%} or more needs a person's approval ({{}}).", "gate.max_cost_rise"
            ),
            cost_rise=min(result.estimate, _MAX_STORED_RISE),
        )
        rise.report(pairing.run, findings, reason)
    elif result.status is LimitStatus.TOO_CLOSE and result.estimate >= limit:
        findings.add_note(Cause.COST_RISE, say(f"{text}, though not beyond chance"))


def _compare_like_with_like(
    pairing: RunPairing, costs: PairedValues, limit: float, findings: Findings
) -> PairedValues | None:
    """Return the costs to compare, or None if there is no rise to test yet.

    A cost that the agent states cannot be priced again without the provider's cache. If the baseline's first
    trials are clearly dearer than its repeats, first trials are compared with first trials, and if those have
    risen, repeats with repeats.
    """
    is_stated = any(
        trial.usage.cost_usd is not None and not trial.usage.billed
        for pair in costs.pairs
        for trial in pair.samples
    )
    repeated = [values for values in costs.before if len(values) > 1]
    if not is_stated or not repeated:
        return costs
    repeats = [values[1:] for values in repeated]
    firsts = [values[:1] for values in repeated]
    cold = evaluate_increase(repeats, firsts, limit / 2, alpha=_COLD_CACHE_ALPHA)
    if cold.status is not LimitStatus.VIOLATED:
        return costs
    if sum(values[0] for values in costs.after) < (1 + limit / 2) * sum(values[0] for values in costs.before):
        return None
    if pairing.run.fixed_runs == 1:
        return costs._replace(before=[values[:1] for values in costs.before])
    if waiting := [pair for pair in costs.pairs if len(pair.samples) == 1]:
        for pair in waiting:
            findings.request_trials(pair, 1)
        return None
    return PairedValues(
        costs.pairs,
        [values[1:] or values for values in costs.before],
        [values[1:] or values for values in costs.after],
    )


def _assess_unreported(pairing: RunPairing, alpha: float, findings: Findings) -> None:
    """Ask for review if cases stop reporting their cost, or their tokens where the baseline has no cost.

    Only a case's newest answer in the baseline says what it reports, so that just the change that did it is
    blamed.
    """
    by_measure: dict[TrialMeasure, list[CasePair]] = {UNCACHED_COST: [], TOKENS: []}
    for pair in pairing.pairs:
        history = reversed(pair.baseline.completed_trials() if pair.baseline else [])
        if newest := next((trial for trial in history if trial.outcome is not Outcome.CRASHED), None):
            measure = next((known for known in by_measure if known.read(newest) is not None), None)
            if measure:
                by_measure[measure].append(pair)

    for measure, pairs in by_measure.items():
        read = partial(_read_absence, measure)
        if not any(any(read_trials(pair, pair.samples, read)) for pair in pairs):
            continue
        paired = read_both_sides(pairs, read)
        # A baseline clears the values that are out of date, and those were not missing.
        paired = paired._replace(before=[list(dropwhile(bool, values)) or [0] for values in paired.before])
        rise = assess_frequency(pairing, findings, paired, read, alpha=alpha / len(by_measure))
        silent = [pair for pair, values in zip(paired.pairs, paired.after, strict=True) if any(values)]
        reason = Reason(
            Verdict.REVIEW,
            Cause.COST_RISE,
            say(f"the agent no longer reports its {measure.label}"),
            (say("in ") + list_case_ids(silent),),
            advice=say("A rise would go unseen. Report it, or give {} for a model that has none.", "prices"),
            grounds=(f"{measure.name} is unknown",),
        )
        rise.report(pairing.run, findings, reason)
        if not rise.is_proved and not rise.confirmation:
            note = say(f"The {measure.label} of some trials is unknown, in ") + list_case_ids(silent)
            findings.add_note(Cause.COST_RISE, note)


def _read_absence(measure: TrialMeasure, pair: CasePair, trial: Trial) -> float | None:
    if trial.outcome is Outcome.CRASHED:
        return None
    return float(measure.read(trial) is None)


def _describe_largest_increases(paired: PairedValues, measure: TrialMeasure) -> tuple[Phrase, ...]:
    """Return a line on the mean per call, and one for each of the cases that added most to it."""
    format_value = partial(format_amount, measure.name)
    old = compute_case_means(paired.before)
    new = compute_case_means(paired.after)
    text = f"the mean of a call is now {format_value(fmean(new))}, was {format_value(fmean(old))}"
    trials = (trial for pair in paired.pairs for trial in pair.samples)
    if measure is UNCACHED_COST and any(trial.usage.cache_savings_usd for trial in trials):
        text += ", at uncached prices"
    lines = [say(text)]
    for index in heapq.nlargest(_MAX_EXAMPLES, range(len(new)), key=lambda index: new[index] - old[index]):
        if new[index] > old[index]:
            text = f"{{}} is now {format_value(new[index])}, was {format_value(old[index])}"
            lines.append(say(text, paired.pairs[index].current.id))
    return tuple(lines)
