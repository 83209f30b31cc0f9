"""Drift and the trend, as lines of text and as JSON."""

import dataclasses
import math
import os.path
from collections.abc import Iterator, Sequence

from agentgate.canonical import Json
from agentgate.model.drift import Course, Drift, Finding, Moved, Trend
from agentgate.model.trend import Point
from agentgate.phrase import amount, clip, count

_SHOWN_CASES = 5
_WIDTH = 100
_LEAD = 30
_FINDINGS = {Finding.DRIFTED: "DRIFTED", Finding.UNSURE: "UNSURE", Finding.NOISE: "no drift"}
_FIGURES = {"pass_rate": "Pass rate", "cost_usd": "Cost", "latency_ms": "Latency"}
POINT_HEADINGS = ("PASSED", "CASES", "COST", "LATENCY", "COMMIT", "BRANCH")


def drift_lines(drift: Drift) -> Iterator[str]:
    for aspect in drift.aspects:
        finding = _FINDINGS.get(aspect.finding, aspect.finding.value)
        yield f"{aspect.name.capitalize():<12}{finding:<10}{cell(str(aspect.message), 2 * _WIDTH)}"
        for case in aspect.cases[:_SHOWN_CASES]:
            yield from _difference(case)
        if len(aspect.cases) > _SHOWN_CASES:
            yield f"  … and {count(len(aspect.cases) - _SHOWN_CASES, 'more case')}"
    yield ""
    yield from (f"Note: {note}" for note in drift.notes)
    if drift.named(Finding.UNSURE):
        yield "More trials can settle what is unsure: use `agentgate run --runs 5`, on both sides if need be."


def drift_headline(drift: Drift) -> str:
    if drifted := drift.named(Finding.DRIFTED):
        return f"drift in {', '.join(drifted)}"
    if unsure := drift.named(Finding.UNSURE):
        return f"too few trials to tell drift from noise in {', '.join(unsure)}"
    if drift.unanswered:
        return f"{count(drift.unanswered, 'case has', 'cases have')} no result to compare"
    return f"no drift found in {count(drift.compared, 'case')}"


def drift_data(drift: Drift) -> dict[str, Json]:
    return {
        "verdict": drift.verdict,
        "exit_code": drift.verdict.exit_code,
        "headline": drift_headline(drift),
        "compared": drift.compared,
        "unanswered": drift.unanswered,
        "aspects": {
            aspect.name.replace(" ", "_"): {
                "finding": aspect.finding,
                "message": str(aspect.message),
                "before": aspect.before,
                "now": aspect.now,
                "chance": aspect.chance,
                "cases": [dataclasses.asdict(case) for case in aspect.cases],
            }
            for aspect in drift.aspects
        },
        "notes": [str(note) for note in drift.notes],
    }


def course_lines(trend: Trend) -> Iterator[str]:
    if others := len(trend.points) - trend.comparable:
        yield f"{count(others, 'run')} had other cases than the last, and cannot be compared with it."
    for course in trend.courses:
        if course.runs:
            yield f"{_FIGURES[course.name]}: {_course(course)}"


def point_cells(point: Point) -> Sequence[str]:
    return (
        "–" if point.pass_rate is None else f"{point.pass_rate:.1%}",
        f"{point.cases:,}",
        _amount("usd", point.cost_usd),
        _amount("ms", point.latency_ms),
        cell(point.commit[:7]),
        cell(point.branch, 24),
    )


def cell(text: str, most: int = 70) -> str:
    """On one line, so that the text of an imported run cannot pose as another row."""
    return clip(" ".join(text.split()), most) or "–"


def _amount(unit: str, value: float | None) -> str:
    return amount(unit, value) if value is not None and 0 <= value < math.inf else "–"


def _course(course: Course) -> str:
    runs = count(course.runs, "run")
    if course.per_run is None:
        return f"too few to tell, with {runs}"
    if course.direction == "flat":
        return f"no trend beyond chance in {runs}"
    size = abs(course.per_run)
    step = f"{100 * size:.2g} points" if course.name == "pass_rate" else amount(course.name, size)
    return f"{course.direction.upper()} over {runs}" + (f", by about {step} a run" if size else "")


def _difference(case: Moved) -> Iterator[str]:
    """From a little before the first character that differs."""
    start = max(0, len(os.path.commonprefix([case.before, case.now])) - _LEAD)  # noqa: RUF071 - not paths
    yield f"  {cell(case.id)}"
    if case.before == case.now:
        yield "    They differ in a part that was not stored."
        return
    for sign, text in (("-", case.before), ("+", case.now)):
        yield f"    {sign} {'…' * bool(start)}{cell(text[start:], _WIDTH)}"
