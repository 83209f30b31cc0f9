"""What spans several runs: the trend, the flakiest cases, and rankings of models."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from agentgate.canonical import Json
from agentgate.gate.analysis.ranking import rank_models
from agentgate.phrase import escape_controls, format_amount
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trend import MAX_TREND_POINTS, TrendPoint
from agentgate.records.trial import tally_trials
from agentgate.records.verdict import Decision
from agentgate.report.figures import percent
from agentgate.report.page.case_details import outcomes
from agentgate.report.page.payload import Pool
from agentgate.report.ranking import conclusions, ranking_row
from agentgate.stats.intervals import wilson_interval
from agentgate.stats.tally import Tally

_FLAKIEST = 50


def trend_data(points: Sequence[TrendPoint], baselines: Collection[str]) -> Json:
    """Of two points of one run, the first counts."""
    once = {point.run: point for point in reversed(points)}
    ordered = sorted((once[run] for run in dict.fromkeys(p.run for p in points)), key=lambda p: p.started)
    ordered = ordered[-MAX_TREND_POINTS:]
    line = [point for point in ordered if point.run in baselines]
    line = line if len(line) > 1 else ordered
    changes = {now.run: _changed(before, now) for before, now in pairwise(line)}
    return [
        {
            "id": escape_controls(point.run),
            "started": escape_controls(point.started),
            "commit": escape_controls(point.commit),
            "branch": escape_controls(point.branch),
            "isBaseline": point.run in baselines,
            "changed": changes.get(point.run, ""),
            "pass_rate": None if point.pass_rate is None else (point.pass_rate, percent(point.pass_rate)),
            **{name: _measure(name, getattr(point, name)) for name in ("cost_usd", "latency_ms")},
        }
        for point in ordered
    ]


def _measure(name: str, value: float | None) -> Json:
    return None if value is None else (value, format_amount(name, value))


def _changed(before: TrendPoint, now: TrendPoint) -> str:
    """Why a step in the line may be no change in the agent's code."""
    changes = ["The cases changed."] * (before.dataset != now.dataset)
    if before.models and now.models and before.models != now.models:
        changes.append(f"Now on {escape_controls(', '.join(now.models))}.")
    return " ".join(changes)


class _Repeats(NamedTuple):
    """A case's trials in one run."""

    run: int
    case: CaseRecord
    seen: Tally

    @property
    def mixture(self) -> tuple[int, float]:
        fewer = min(self.seen.passes, self.seen.failures)
        return fewer, fewer / self.seen.trials


def flakiest_data(runs: Sequence[Run], catalogue: Pool[CaseKey]) -> Json:
    """Only trials of one run are set against each other: a change between two runs may be real."""
    repeats: defaultdict[CaseKey, list[_Repeats]] = defaultdict(list)
    for number, run in enumerate(runs):
        for case in run.cases:
            varied = len({trial.outcome for trial in case.trials}) > 1
            if varied and (seen := tally_trials(case.completed_trials())).passes and seen.failures:
                repeats[case.key].append(_Repeats(number, case, seen))
    worst = (max(found, key=lambda it: it.mixture) for found in repeats.values())
    mixed = sorted(worst, key=lambda it: it.mixture, reverse=True)
    rows = []
    for number, case, seen in mixed[:_FLAKIEST]:
        rate = wilson_interval(seen)
        rows.append(
            {
                "case": catalogue(case.key),
                "run": number,
                "passes": seen.passes,
                "trials": seen.trials,
                "outcomes": outcomes(case),
                "rate": (rate.low, rate.high, rate.estimate),
                "interval": f"{percent(rate.estimate)} ({percent(rate.low)} to {percent(rate.high)})",
            }
        )
    return {"rows": rows, "total": len(mixed)}


def ranking_data(decisions: Mapping[str, Decision]) -> Json:
    ranking, run = rank_models(decisions), next(iter(decisions.values())).run
    rows = [
        {
            "cells": [escape_controls(cell) for cell in ranking_row(place, it)],
            "rate": (it.pass_rate.interval.low, it.pass_rate.interval.high, it.pass_rate.interval.estimate),
            "worse": it.pass_rate.is_worse,
            "cheapest": it is ranking.cheapest,
        }
        for place, it in enumerate(ranking.ranked, 1)
    ]
    lines = [escape_controls(line) for line in conclusions(ranking)]
    return {
        "started": escape_controls(run.started),
        "cases": len(run.cases),
        "rows": rows,
        "conclusions": lines,
    }
