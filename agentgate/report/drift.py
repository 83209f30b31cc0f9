"""The report of `agentgate drift`: how an agent's behaviour has moved between two runs, as text and JSON."""

import dataclasses
import os.path
from collections.abc import Iterator

from agentgate.canonical import Json
from agentgate.phrase import pluralize
from agentgate.records.drift import Drift, DriftedCase, DriftFinding
from agentgate.report.terminal import format_cell

_MAX_SHOWN_CASES = 5
_WIDTH = 100
# How much text is shown before the first character that differs.
_CONTEXT_CHARACTERS = 30
_FINDING_LABELS = {
    DriftFinding.DRIFTED: "DRIFTED",
    DriftFinding.UNSURE: "UNSURE",
    DriftFinding.NOISE: "no drift",
}


def format_drift(drift: Drift) -> Iterator[str]:
    """Yield a line for each aspect that was compared, followed by the first cases that moved."""
    for aspect in drift.aspects:
        label = _FINDING_LABELS.get(aspect.finding, aspect.finding.value)
        yield f"{aspect.name.capitalize():<12}{label:<10}{format_cell(str(aspect.message), 2 * _WIDTH)}"
        for case in aspect.cases[:_MAX_SHOWN_CASES]:
            yield from _format_difference(case)
        if len(aspect.cases) > _MAX_SHOWN_CASES:
            yield f"  … and {pluralize(len(aspect.cases) - _MAX_SHOWN_CASES, 'more case')}"
    yield ""
    for note in drift.notes:
        yield f"Note: {note}"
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


def _format_difference(case: DriftedCase) -> Iterator[str]:
    yield f"  {format_cell(case.id)}"
    if case.before == case.now:
        yield "    They differ in a part that was not stored."
        return
    shared = len(os.path.commonprefix([case.before, case.now]))  # noqa: RUF071 - these are not paths
    start = max(0, shared - _CONTEXT_CHARACTERS)
    ellipsis = "…" if start else ""
    yield f"    - {ellipsis}{format_cell(case.before[start:], _WIDTH)}"
    yield f"    + {ellipsis}{format_cell(case.now[start:], _WIDTH)}"
