"""A trend and its points, as lines of text."""

import math
from collections.abc import Iterator, Sequence

from agentgate.phrase import format_amount, pluralize
from agentgate.records.trend import MetricTrend, Trend, TrendPoint
from agentgate.report.terminal import format_cell, format_columns

_FIGURES = {"pass_rate": "Pass rate", "cost_usd": "Cost", "latency_ms": "Latency"}
POINT_HEADINGS = ("PASSED", "CASES", "COST", "LATENCY", "COMMIT", "BRANCH")


def format_trend(trend: Trend) -> list[str]:
    rows = [
        (format_cell(point.run), *format_point_cells(point), format_cell(", ".join(point.models)))
        for point in trend.points
    ]
    return [*format_columns([("RUN", *POINT_HEADINGS, "MODELS"), *rows]), "", *_course_lines(trend)]


def _course_lines(trend: Trend) -> Iterator[str]:
    if others := len(trend.points) - trend.comparable:
        yield f"{pluralize(others, 'run')} had other cases than the last, and cannot be compared with it."
    for course in trend.courses:
        if course.runs:
            yield f"{_FIGURES[course.name]}: {_course(course)}"


def format_point_cells(point: TrendPoint) -> Sequence[str]:
    return (
        "–" if point.pass_rate is None else f"{point.pass_rate:.1%}",
        f"{point.cases:,}",
        _amount("usd", point.cost_usd),
        _amount("ms", point.latency_ms),
        format_cell(point.commit[:7]),
        format_cell(point.branch, 24),
    )


def _amount(unit: str, value: float | None) -> str:
    return format_amount(unit, value) if value is not None and 0 <= value < math.inf else "–"


def _course(course: MetricTrend) -> str:
    runs = pluralize(course.runs, "run")
    if course.per_run is None:
        return f"too few to tell, with {runs}"
    if course.direction == "flat":
        return f"no trend beyond chance in {runs}"
    size = abs(course.per_run)
    step = f"{100 * size:.2g} points" if course.name == "pass_rate" else format_amount(course.name, size)
    return f"{course.direction.upper()} over {runs}" + (f", by about {step} a run" if size else "")
