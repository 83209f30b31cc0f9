"""A run as one point of a trend, and the trend that a baseline carries."""

import math
from collections.abc import Sequence
from statistics import fmean

from agentgate.canonical import sha256
from agentgate.gate.measures import COST, LATENCY, Gauge
from agentgate.records.run import Run
from agentgate.records.trend import MAX_TREND_POINTS, MetricTrend, Trend, TrendPoint
from agentgate.records.trial import Outcome, Trial
from agentgate.stats.trend import estimate_trend

_DIGITS = 6
_RATE = 0.01
# One order in 120 of five runs falls at every step, so no fewer can show anything at that rate.
_FEWEST_RUNS = 5


def build_trend_point(run: Run, *, every_trial: bool = False) -> TrendPoint:
    """From each case's planned trials: the further ones went to suspects, and would tilt the mean.

    Cases marked as known failures stay out, as they stay out of a suite's score.
    """
    planned = None if every_trial else run.fixed_runs or 1
    scored = [case for case in run.cases if not case.known_failure] or run.cases
    samples = [trials for case in scored if (trials := case.completed_trials()[:planned])]
    # What a crash spent is only part of what the case costs.
    answers = [[t for t in trials if t.outcome is not Outcome.CRASHED] for trials in samples]
    return TrendPoint(
        run=run.id,
        started=run.started,
        commit=run.source.commit,
        branch=run.source.branch,
        cases=len(run.cases),
        pass_rate=_mean([sum(trial.passed for trial in trials) / len(trials) for trials in samples]),
        cost_usd=_measure(answers, COST),
        latency_ms=_measure(answers, LATENCY),
        models=tuple(sorted(models_of(run))),
        dataset=_dataset(run),
    )


def models_of(run: Run) -> set[str]:
    """The versions that answered, as the proxy saw them, else as they were billed."""
    usages = (trial.usage for case in run.cases for trial in case.head_trials())
    return {
        model
        for usage in usages
        if usage.models or usage.billed
        for model in usage.models or (tokens.model for tokens in usage.billed)
    }


def extend_trend(previous: Run | None, run: Run) -> tuple[TrendPoint, ...]:
    """The trend of the baseline that `run` measured."""
    point = build_trend_point(run, every_trial=previous is None)
    return (*(previous.trend if previous else ()), point)[-MAX_TREND_POINTS:]


def analyze_trend(points: Sequence[TrendPoint]) -> Trend:
    """A pass rate also moves when the cases change, so only runs of the last one's cases are tested."""
    same = [point for point in points if point.dataset == points[-1].dataset]
    courses = tuple(_course(name, same) for name in ("pass_rate", "cost_usd", "latency_ms"))
    return Trend(tuple(points), len(same), courses)


def _course(name: str, points: Sequence[TrendPoint]) -> MetricTrend:
    values = [value for point in points if (value := getattr(point, name)) is not None]
    if len(values) < _FEWEST_RUNS or not all(map(math.isfinite, values)):
        return MetricTrend(name, "unknown", len(values))
    found = estimate_trend(values)
    chance, direction = min((found.chance_of_fall, "falling"), (found.chance_of_rise, "rising"))
    return MetricTrend(name, direction if chance <= _RATE else "flat", len(values), found.per_run, chance)


def _measure(answers: Sequence[Sequence[Trial]], gauge: Gauge) -> float | None:
    means = []
    for trials in answers:
        if values := [value for value in map(gauge.read, trials) if value is not None]:
            means.append(sum(values) / len(values))
    return _mean(means)


def _mean(values: Sequence[float]) -> float | None:
    return float(f"{fmean(values):.{_DIGITS}g}") if values else None


def _dataset(run: Run) -> str:
    """Order, tags and formatting are not edits."""
    lines = sorted(f"{c.suite}\0{c.id}\0{c.input_id}{c.checks}{not c.known_failure}" for c in run.cases)
    return sha256("\n".join(lines).encode(errors="replace"))[:16]
