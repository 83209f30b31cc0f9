"""Finds decay that is too slow for any one merge to show, by a change-point scan over the merges.

The input is each case's first trial at each merge. Those are run whatever the outcomes, so they are an
unbiased record. Every merge gets a score: how far its cases fell short of their own averages. The scan then
looks for a merge since which the scores have been sinking (a broken-line score test; Hinkley 1971).

Each case is compared only with itself, so cases may come and go, and a merge may run any few of them. The
spread between merges is estimated from the merges, so a provider's good and bad hours count as noise.
"""

import math
from collections.abc import Sequence
from itertools import compress
from statistics import NormalDist, fmean

from agentgate.record import record
from agentgate.stats.proportions import fisher_p_value
from agentgate.stats.tally import Tally

# A case's series has one of these letters for each merge, oldest first. All series end at the latest merge.
PASSED = "P"
FAILED = "F"
NOT_RUN = "-"

# A series covers at most this many merges. The first ones stay, so that no decay is too slow to be seen.
MAX_MERGES = 400
_PINNED_MERGES = 100

# The scan is repeated for every starting point and after every merge, so each test gets only this share of
# alpha. It is set by simulation, for about one false report in a hundred histories of 200 merges.
_SUITE_SHARE = 0.035
# The share of alpha for the tests of single cases, which is divided among them.
_CASE_SHARE = 0.03
# A case weighs 1 / (its failure rate + this). A reliable case shows decay best, and a bad hour least.
_WEIGHT_OFFSET = 0.03
# A merge's score is capped at this many standard deviations, so that a few very bad merges are not decay.
_MAX_DEVIATIONS = 2.0
# Nothing is tested until there have been this many merges.
_MIN_MERGES = 15
# A decline is fitted over at least this many merges, or over all of them. A long one also fits a recent fall
# well enough, whereas short ones add most of the false reports.
_MIN_DECLINE_MERGES = 60
# A case's recent pass rate is that of its newest trials: half of them, and at most this many.
_RECENT_TRIALS = 30
# A case whose pass rate moved by less than this is not tested on its own, which saves most of the work.
_MIN_CASE_CHANGE = 0.25
# The p-value at which a case has improved. It is then left out, or it would hide the decay of the rest.
_IMPROVED_ALPHA = 0.0005
# The number of cases listed with a decay, which is about as many as a reader will open.
_MAX_CASES_LISTED = 5

_IS_PASSED = bytes(letter == ord(PASSED) for letter in range(256))
_IS_NOT_RUN = bytes(letter == ord(NOT_RUN) for letter in range(256))


@record
class Decay:
    """A slow fall in the mean pass rate, leaving out the cases that improved in the meantime."""

    before: float
    after: float
    worst: tuple[int, ...]
    """The cases that fell most clearly."""


def extend_series(series: Sequence[str], outcomes: Sequence[bool | None]) -> list[str]:
    """Add a merge to each case's series. An outcome is None if the case had no live trial that counts."""
    if all(outcome is None for outcome in outcomes):
        return list(series)
    letters = {True: PASSED, False: FAILED, None: NOT_RUN}
    newest = MAX_MERGES - _PINNED_MERGES
    extended = [old + letters[outcome] for old, outcome in zip(series, outcomes, strict=True)]
    if max(map(len, extended)) > MAX_MERGES:
        extended = [case[: -newest - 1] + case[-newest:] for case in extended]
    return [case.lstrip(NOT_RUN) for case in extended]


def detect_decay(series: Sequence[str], *, alpha: float) -> Decay | None:
    """Return the fall in pass rate, if the whole suite or one case clearly fell over these merges.

    Each case on its own gets Fisher's exact test of its older half against its newest trials, with a
    Bonferroni correction.
    """
    if max(map(len, series), default=0) <= _MIN_MERGES:
        return None
    cases: dict[int, tuple[Tally, Tally]] = {}
    one_case_fell = False
    for index, letters in enumerate(series):
        outcomes = letters.replace(NOT_RUN, "")
        half = len(outcomes) // 2
        if not half:
            continue
        old, new = _tally(outcomes[:half]), _tally(outcomes[-min(half, _RECENT_TRIALS) :])
        change = new.rate - old.rate
        if change >= _MIN_CASE_CHANGE and fisher_p_value(new, old) <= _IMPROVED_ALPHA:
            continue
        if change <= -_MIN_CASE_CHANGE and fisher_p_value(old, new) <= alpha * _CASE_SHARE / len(series):
            one_case_fell = True
        cases[index] = (old, new)
    if not one_case_fell and scan_for_decline([series[index] for index in cases]) > alpha * _SUITE_SHARE:
        return None
    fallen = [index for index, (old, new) in cases.items() if new.rate < old.rate]
    if not fallen:
        return None
    fallen.sort(key=lambda index: fisher_p_value(*cases[index]))
    return Decay(
        before=fmean(old.rate for old, _ in cases.values()),
        after=fmean(new.rate for _, new in cases.values()),
        worst=tuple(fallen[:_MAX_CASES_LISTED]),
    )


def scan_for_decline(series: Sequence[str]) -> float:
    """Return the smallest p-value, over all earlier merges, for a steady decline from then until now."""
    merges = _score_merges(series)
    if len(merges) <= _MIN_MERGES:
        return 1.0
    shortest = min(_MIN_DECLINE_MERGES, len(merges) - 1)
    total_variance = sum([variance for _, variance in merges])
    mean_score = sum([score for score, _ in merges]) / total_variance
    # A decline is a ramp that is 0 before its start and rises by 1 with each merge. Starting it one merge
    # earlier adds 1 to all of it, so its sums follow from those of the shorter ramp.
    score_sum = score_by_ramp = variance_sum = variance_by_ramp = variance_by_square = 0.0
    lowest = 0.0
    for length, (score, variance) in enumerate(reversed(merges[1:]), 1):
        score_sum += score - mean_score * variance
        score_by_ramp += score_sum
        variance_sum += variance
        variance_by_square += 2 * variance_by_ramp + variance_sum
        variance_by_ramp += variance_sum
        if length >= shortest and score_by_ramp < 0:
            spread = variance_by_square - variance_by_ramp**2 / total_variance
            lowest = min(lowest, score_by_ramp / math.sqrt(spread))
    return NormalDist().cdf(lowest)


def _score_merges(series: Sequence[str]) -> list[tuple[float, float]]:
    """Return each merge's score and its variance, oldest first, weighted by how much the merge can show."""
    merges = _sum_residuals(series)
    if not merges:
        return []
    # The variance of a shift in log odds that all trials of a merge share, by the method of moments.
    excess = sum([residual**2 - variance for residual, variance, _ in merges])
    shift_variance = max(excess, 0.0) / sum([slope**2 for _, _, slope in merges])
    weighted = []
    for residual, variance, slope in merges:
        weight = variance / (variance + shift_variance * slope**2)
        weighted.append((weight * residual, weight * variance))
    # In a merge of a few reliable cases any failure is many deviations out, so its cap is a typical merge's.
    typical = fmean([variance for _, variance in weighted])
    capped = []
    for score, variance in weighted:
        cap = _MAX_DEVIATIONS * math.sqrt(max(variance, typical))
        capped.append((max(-cap, min(score, cap)), variance))
    return capped


def _sum_residuals(series: Sequence[str]) -> list[tuple[float, float, float]]:
    """Return three weighted sums for each merge that ran a case whose outcomes have varied.

    They are the passes above those expected, their variance if trials are independent, and the amount by
    which they move with a shift in log odds.
    """
    varied = [letters for letters in series if PASSED in letters and FAILED in letters]
    rates = [_tally(letters).rate for letters in varied]
    weights = [1 / (1 - rate + _WEIGHT_OFFSET) for rate in rates]
    means = [weight * rate for weight, rate in zip(weights, rates, strict=True)]
    slopes = [mean * (1 - rate) for mean, rate in zip(means, rates, strict=True)]
    variances = [weight * slope for weight, slope in zip(weights, slopes, strict=True)]
    totals = [sum(values) for values in (means, variances, slopes)]

    length = max(map(len, varied), default=0)
    table = "".join([letters.rjust(length, NOT_RUN) for letters in varied]).encode("ascii")
    passed, not_run = table.translate(_IS_PASSED), table.translate(_IS_NOT_RUN)
    merges = []
    for merge in range(length):
        absent = not_run[merge::length]
        if 0 not in absent:
            continue
        mean, variance, slope = totals
        if 1 in absent:
            mean -= sum(compress(means, absent))
            variance -= sum(compress(variances, absent))
            slope -= sum(compress(slopes, absent))
        merges.append((sum(compress(weights, passed[merge::length])) - mean, variance, slope))
    return merges


def _tally(letters: str) -> Tally:
    passes = letters.count(PASSED)
    return Tally(passes, passes + letters.count(FAILED))
