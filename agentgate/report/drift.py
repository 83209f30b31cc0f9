"""Drift, as lines of text and as JSON."""

import dataclasses
import os.path
from collections.abc import Iterator

from agentgate.canonical import Json
from agentgate.phrase import pluralize
from agentgate.records.drift import Drift, DriftedCase, DriftFinding
from agentgate.report.terminal import format_cell

_SHOWN_CASES = 5
_WIDTH = 100
_LEAD = 30
_FINDINGS = {DriftFinding.DRIFTED: "DRIFTED", DriftFinding.UNSURE: "UNSURE", DriftFinding.NOISE: "no drift"}


def format_drift(drift: Drift) -> Iterator[str]:
    for aspect in drift.aspects:
        finding = _FINDINGS.get(aspect.finding, aspect.finding.value)
        yield f"{aspect.name.capitalize():<12}{finding:<10}{format_cell(str(aspect.message), 2 * _WIDTH)}"
        for case in aspect.cases[:_SHOWN_CASES]:
            yield from _difference(case)
        if len(aspect.cases) > _SHOWN_CASES:
            yield f"  … and {pluralize(len(aspect.cases) - _SHOWN_CASES, 'more case')}"
    yield ""
    yield from (f"Note: {note}" for note in drift.notes)
    if drift.named(DriftFinding.UNSURE):
        yield "More trials can settle what is unsure: use `agentgate run --runs 5`, on both sides if need be."


def format_drift_headline(drift: Drift) -> str:
    if drifted := drift.named(DriftFinding.DRIFTED):
        return f"drift in {', '.join(drifted)}"
    if unsure := drift.named(DriftFinding.UNSURE):
        return f"too few trials to tell drift from noise in {', '.join(unsure)}"
    if drift.unanswered:
        return f"{pluralize(drift.unanswered, 'case has', 'cases have')} no result to compare"
    return f"no drift found in {pluralize(drift.compared, 'case')}"


def drift_to_json(drift: Drift) -> dict[str, Json]:
    return {
        "verdict": drift.verdict,
        "exit_code": drift.verdict.exit_code,
        "headline": format_drift_headline(drift),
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


def _difference(case: DriftedCase) -> Iterator[str]:
    """From a little before the first character that differs."""
    start = max(0, len(os.path.commonprefix([case.before, case.now])) - _LEAD)  # noqa: RUF071 - not paths
    yield f"  {format_cell(case.id)}"
    if case.before == case.now:
        yield "    They differ in a part that was not stored."
        return
    for sign, text in (("-", case.before), ("+", case.now)):
        yield f"    {sign} {'…' * bool(start)}{format_cell(text[start:], _WIDTH)}"
