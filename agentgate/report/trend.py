"""The text that `agentgate history trend` prints: a table of runs, and whether each metric rises or falls."""

import math
from collections.abc import Iterator, Sequence

from agentgate.phrase import format_amount, pluralize
from agentgate.records.trend import MetricTrend, Trend, TrendPoint
from agentgate.report.terminal import format_cell, format_columns
from agentgate.report.view import NO_VALUE

POINT_HEADINGS = ("PASSED", "CASES", "COST", "LATENCY", "COMMIT", "BRANCH")

_METRIC_LABELS = {"pass_rate": "Pass rate", "cost_usd": "Cost", "latency_ms": "Latency"}


def format_trend(trend: Trend) -> list[str]:
    rows = [
        (format_cell(point.run), *format_point_cells(point), format_cell(", ".join(point.models)))
        for point in trend.points
    ]
    return [*format_columns([("RUN", *POINT_HEADINGS, "MODELS"), *rows]), "", *_format_conclusions(trend)]


def format_point_cells(point: TrendPoint) -> Sequence[str]:
    """Return one run's cells, in the order of `POINT_HEADINGS`."""
    return (
        NO_VALUE if point.pass_rate is None else f"{point.pass_rate:.1%}",
        f"{point.cases:,}",
        _format_valid_amount("usd", point.cost_usd),
        _format_valid_amount("ms", point.latency_ms),
        format_cell(point.commit[:7]),
        format_cell(point.branch, 24),
    )


def _format_conclusions(trend: Trend) -> Iterator[str]:
    if others := len(trend.points) - trend.comparable:
        yield f"{pluralize(others, 'run')} had other cases than the last, and cannot be compared with it."
    for metric in trend.courses:
        if metric.runs:
            yield f"{_METRIC_LABELS[metric.name]}: {_describe_metric_trend(metric)}"


def _format_valid_amount(unit: str, amount: float | None) -> str:
    if amount is not None and 0 <= amount < math.inf:
        return format_amount(unit, amount)
    return NO_VALUE


def _describe_metric_trend(metric: MetricTrend) -> str:
    runs = pluralize(metric.runs, "run")
    if metric.per_run is None:
        return f"too few to tell, with {runs}"
    if metric.direction == "flat":
        return f"no trend beyond chance in {runs}"
    description = f"{metric.direction.upper()} over {runs}"
    size = abs(metric.per_run)
    if not size:
        return description
    step = f"{100 * size:.2g} points" if metric.name == "pass_rate" else format_amount(metric.name, size)
    return f"{description}, by about {step} a run"
