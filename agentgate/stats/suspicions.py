"""Turns the regression test's result into the questions that the paired test puts to the base commit.

Each suspect case is one question. A broad drop is asked of a *panel*, which is a sample of the cases. The
questions are chosen before any pair is run, so choosing them by their failures does not bias the paired test.
They divide the false-block rate among them, as in a weighted Bonferroni correction.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from agentgate.record import record
from agentgate.stats.case_classes import ALL_SUITES, DropScope
from agentgate.stats.distributions import log_sum_exp
from agentgate.stats.e_values import CasePredictor, compute_drop_terms
from agentgate.stats.paired import estimate_pairs_needed, order_evenly
from agentgate.stats.regression import LOG_E_TO_SUSPECT_DROP, RegressionResult, RegressionTest
from agentgate.stats.single_case import select_screen_alternatives
from agentgate.stats.tally import Tally

# The next three are the smallest shares of its passes whose loss must be confirmed: for a single case, for
# the panel of all suites, and for the panel of one suite or of the flaky cases.
_CASE_DROP = 0.45
SMALLEST_PANEL_DROP = 0.1
_PARTIAL_PANEL_DROP = 0.25
_MAX_PANEL_CASES = 200
# `gate.detect` is not met if that could take more pairs than this.
MAX_REQUIRED_PAIRS = 20_000
# A pair says the most where the case is reliable. A panel takes the cases whose pass rate is at least this
# share of the upper quartile's.
_PANEL_RELATIVE_RATE = 0.93
# The other cases get a panel of their own if they show the drop more clearly, or with this e-value.
_LOG_E_TO_TEST_FLAKY = math.log(50)
# An unproved suspicion is dropped when the pairs have made its e-value smaller by this factor.
_LOG_FALL_TO_DROP = math.log(15)


@record
class Suspicion:
    """That the head is worse than the base on some cases, which are given as indices into the baseline."""

    cases: tuple[int, ...]
    effect: float
    """The smallest fall in their mean pass rate that must be caught."""
    share: float
    """Its share of the regression test's false-block rate."""
    is_proved: bool
    """Whether it blocks if the stored baseline has to decide."""
    is_broad: bool = False
    suite: DropScope = ALL_SUITES
    """Where the drop is, if it is broad."""
    required_pairs: int | None = None
    """If `gate.detect` asks the question, the most pairs that it takes to answer it."""


def list_suspicions(
    test: RegressionTest, observed: Sequence[Tally], result: RegressionResult, detect: float | None = None
) -> list[Suspicion]:
    """Return the suspected broad drops, and then the suspect cases, worst first.

    If a drop of the size `detect` has to be ruled out by pairs, that is one more question, on every case.
    """
    suspects = [*result.regressed, *result.under_sampled, *result.doubtful]
    panels = _list_panels(test, observed, result, set(suspects))
    # Each kind of question that is asked gets an equal share.
    kinds = bool(suspects) + bool(panels) + bool(detect)
    suspicions = []
    if detect and (required := _plan_required_panel(test, observed, detect, 1 / kinds)):
        suspicions.append(required)
    for suite, cases, drop in panels:
        # A few cases cannot show a small drop at a reasonable cost.
        drop = max(drop, _PARTIAL_PANEL_DROP / math.sqrt(len(cases)))
        effect = drop * fmean(_get_pass_rate(test, index) for index in cases)
        suspicions.append(Suspicion(cases, effect, 1 / kinds / len(panels), result.broad, True, suite))
    regressed = set(result.regressed)
    for index in suspects:
        effect = _CASE_DROP * _get_pass_rate(test, index)
        suspicions.append(Suspicion((index,), effect, 1 / kinds / len(suspects), index in regressed))
    return suspicions


def has_faded(
    test: RegressionTest,
    observed: Sequence[Tally],
    suspicion: Suspicion,
    on_base: Mapping[int, Tally],
    on_head: Mapping[int, Tally],
) -> bool:
    """Return whether the pairs so far have explained an unproved suspicion away.

    Most such suspicions come from a lucky baseline, which a few failures on the base expose. This adds the
    base's trials to the baseline and the head's to the samples, and so ends far sooner than the paired test.
    """
    if suspicion.is_proved or suspicion.required_pairs:
        return False
    before = _list_trials(test, observed, suspicion.cases)
    after = [
        (
            CasePredictor(test.baseline[index].plus(on_base[index]), test.prior),
            observed[index].plus(on_head[index]),
        )
        for index in suspicion.cases
    ]
    if suspicion.is_broad:
        fall = _compute_log_e_drop(test, before) - _compute_log_e_drop(test, after)
    else:
        alternatives = select_screen_alternatives(before[0][0], screens_half_breaks=True)
        first, last = (
            predictor.compute_log_e_value(tally, alternatives) for predictor, tally in before + after
        )
        fall = first - last
    return fall >= _LOG_FALL_TO_DROP


def _plan_required_panel(
    test: RegressionTest, observed: Sequence[Tally], detect: float, share: float
) -> Suspicion | None:
    """Return the question that rules out a drop of any shape, or None if it would take too many pairs."""
    tested = [index for index, tally in enumerate(test.baseline) if tally.passes]
    # A case with no trial was replayed unchanged, so the whole drop would have to be in the others.
    cases = tuple(index for index in tested if observed[index].trials)
    if not cases:
        return None
    rates = [_get_pass_rate(test, index) for index in cases]
    lost_passes = detect * sum(_get_pass_rate(test, index) for index in tested)
    effect = min(lost_passes / len(cases), _CASE_DROP * fmean(rates))
    variance = 2 * fmean(rate * (1 - rate) for rate in rates) + effect
    pairs = estimate_pairs_needed(variance, effect=effect, alpha=test.alpha * share)
    if pairs > MAX_REQUIRED_PAIRS:
        return None
    return Suspicion(cases, effect, share, is_proved=False, is_broad=True, required_pairs=pairs)


def _list_panels(
    test: RegressionTest, observed: Sequence[Tally], result: RegressionResult, suspects: Collection[int]
) -> list[tuple[DropScope, tuple[int, ...], float]]:
    """Return each panel's scope, its cases, and the smallest share of their passes that must not be lost."""
    scopes = list(result.suspected_drops)
    if result.broad and not scopes:
        scopes = [ALL_SUITES]
    panels = []
    for scope in scopes:
        cases = [
            index
            for index, tally in enumerate(test.baseline)
            if tally.passes and observed[index].trials and scope in (ALL_SUITES, test.suites[index])
        ]
        # Broken cases have their own questions, so they are left out while they are a minority.
        others = [index for index in cases if index not in suspects or observed[index].passes]
        if 2 * len(others) > len(cases):
            cases = others
        rates = {index: _get_pass_rate(test, index) for index in cases}
        cutoff = _PANEL_RELATIVE_RATE * sorted(rates.values(), reverse=True)[len(rates) // 4]
        reliable = [index for index in cases if rates[index] >= cutoff]
        flaky = [index for index in cases if rates[index] < cutoff]
        drop = SMALLEST_PANEL_DROP if scope is ALL_SUITES else _PARTIAL_PANEL_DROP
        panels.append((scope, _sample_evenly(reliable), drop))
        if flaky:
            in_reliable, in_flaky = (
                _compute_log_e_drop(test, _list_trials(test, observed, part)) for part in (reliable, flaky)
            )
            if in_flaky >= max(LOG_E_TO_SUSPECT_DROP, min(in_reliable, _LOG_E_TO_TEST_FLAKY)):
                panels.append((scope, _sample_evenly(flaky), _PARTIAL_PANEL_DROP))
    return panels


def _get_pass_rate(test: RegressionTest, index: int) -> float:
    return test.predictors[test.baseline[index]].posterior.mean


def _list_trials(
    test: RegressionTest, observed: Sequence[Tally], cases: Sequence[int]
) -> list[tuple[CasePredictor, Tally]]:
    return [(test.predictors[test.baseline[index]], observed[index]) for index in cases]


def _compute_log_e_drop(test: RegressionTest, cases: Sequence[tuple[CasePredictor, Tally]]) -> float:
    e_values = [(predictor.compute_e_values(observed), 1) for predictor, observed in cases]
    return log_sum_exp(compute_drop_terms(e_values, test.common_rate))


def _sample_evenly(cases: Sequence[int]) -> tuple[int, ...]:
    return tuple(cases[position] for position in sorted(order_evenly(len(cases))[:_MAX_PANEL_CASES]))
