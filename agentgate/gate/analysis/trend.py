"""Summarizes each run as one point of a trend, and tests whether pass rate, cost or latency is moving."""

import math
from collections.abc import Sequence
from statistics import fmean

from agentgate.canonical import sha256
from agentgate.gate.measures import COST, LATENCY, TrialMeasure
from agentgate.gate.pairing import count_common_trials
from agentgate.records.run import Run
from agentgate.records.trend import MAX_TREND_POINTS, MetricTrend, Trend, TrendPoint
from agentgate.records.trial import Outcome, Trial
from agentgate.stats.trend import estimate_trend

# A point's figures are stored with this many significant digits.
_SIGNIFICANT_DIGITS = 6
# The significance level of the Mann-Kendall test, in each direction.
_ALPHA = 0.01
# Five runs fall at every step in one ordering out of 120, so fewer runs can never be significant.
_MIN_RUNS = 5


def build_trend_point(run: Run, *, every_trial: bool = False) -> TrendPoint:
    """Summarize a run on each case's planned trials or, for a baseline, on `every_trial` that all cases have.

    The gate's further trials went to suspect cases, and would bias the means. Known failures are left out,
    as they are left out of a suite's score.
    """
    planned = run.fixed_runs or 1
    if every_trial:
        planned = count_common_trials(run)
    scored = [case for case in run.cases if not case.known_failure] or run.cases
    by_case = (case.completed_trials()[:planned] for case in scored)
    samples = [trials for trials in by_case if trials]
    # A trial that crashed spent only part of what the case costs.
    answers = [[trial for trial in trials if trial.outcome is not Outcome.CRASHED] for trials in samples]
    return TrendPoint(
        run=run.id,
        started=run.started,
        commit=run.source.commit,
        branch=run.source.branch,
        cases=len(run.cases),
        pass_rate=_average([sum(trial.passed for trial in trials) / len(trials) for trials in samples]),
        cost_usd=_average_measure(answers, COST),
        latency_ms=_average_measure(answers, LATENCY),
        models=tuple(sorted(list_model_versions(run))),
        dataset=_digest_dataset(run),
    )


def list_model_versions(run: Run) -> set[str]:
    """Return the model versions that answered: those observed in the traffic, or else those billed."""
    models: set[str] = set()
    for case in run.cases:
        for trial in case.head_trials():
            if trial.usage.models:
                models.update(trial.usage.models)
            elif trial.usage.billed:
                models.update(tokens.model for tokens in trial.usage.billed)
    return models


def extend_trend(previous: Run | None, run: Run) -> tuple[TrendPoint, ...]:
    """Return the trend for the baseline that `run` measured: the previous baseline's points and its own."""
    earlier = previous.trend if previous else ()
    point = build_trend_point(run, every_trial=previous is None)
    return (*earlier, point)[-MAX_TREND_POINTS:]


def analyze_trend(points: Sequence[TrendPoint]) -> Trend:
    """Test each figure for a trend, over the runs with the latest cases, since other cases move it too."""
    comparable = [point for point in points if point.dataset == points[-1].dataset]
    trends = tuple(_analyze_figure(name, comparable) for name in ("pass_rate", "cost_usd", "latency_ms"))
    return Trend(tuple(points), len(comparable), trends)


def _analyze_figure(name: str, points: Sequence[TrendPoint]) -> MetricTrend:
    figures = (getattr(point, name) for point in points)
    values = [value for value in figures if value is not None]
    if len(values) < _MIN_RUNS or not all(map(math.isfinite, values)):
        return MetricTrend(name, "unknown", len(values))
    estimate = estimate_trend(values)
    p_value, direction = min((estimate.p_falling, "falling"), (estimate.p_rising, "rising"))
    if p_value > _ALPHA:
        direction = "flat"
    return MetricTrend(name, direction, len(values), estimate.per_run, p_value)


def _average_measure(trials_by_case: Sequence[Sequence[Trial]], measure: TrialMeasure) -> float | None:
    case_means = []
    for trials in trials_by_case:
        values = [value for value in map(measure.read, trials) if value is not None]
        if values:
            case_means.append(sum(values) / len(values))
    return _average(case_means)


def _average(values: Sequence[float]) -> float | None:
    if not values:
        return None
    return float(f"{fmean(values):.{_SIGNIFICANT_DIGITS}g}")


def _digest_dataset(run: Run) -> str:
    """Return a digest of the run's cases that ignores their order, tags and formatting."""
    lines = sorted(
        f"{case.suite}\0{case.id}\0{case.input_id}{case.checks}{not case.known_failure}" for case in run.cases
    )
    return sha256("\n".join(lines).encode(errors="replace"))[:16]
