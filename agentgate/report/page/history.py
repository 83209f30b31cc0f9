"""Builds the page's data that spans several runs: the trend, the flakiest cases, and rankings of models."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from agentgate.canonical import Json
from agentgate.gate.analysis.ranking import rank_models
from agentgate.phrase import escape_controls, format_amount
from agentgate.record import record
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trend import MAX_TREND_POINTS, TrendPoint
from agentgate.records.trial import tally_trials
from agentgate.records.verdict import Decision
from agentgate.report.figures import format_percent
from agentgate.report.page.case_details import encode_outcomes
from agentgate.report.page.payload import ValueTable
from agentgate.report.ranking import format_conclusions, format_ranking_row
from agentgate.stats.intervals import Interval, wilson_interval
from agentgate.stats.tally import Tally

_MAX_FLAKY_CASES = 50


def encode_trend(points: Sequence[TrendPoint], baseline_ids: Collection[str]) -> Json:
    """Return the most recent points in time order. Of two points for one run, the first is used."""
    points_by_run: dict[str, TrendPoint] = {}
    for point in points:
        points_by_run.setdefault(point.run, point)
    ordered = sorted(points_by_run.values(), key=lambda point: point.started)[-MAX_TREND_POINTS:]
    # The chart's line joins the baselines, or every point if there are fewer than two of them.
    on_line = [point for point in ordered if point.run in baseline_ids]
    if len(on_line) < 2:
        on_line = ordered
    changes = {now.run: _describe_changes(before, now) for before, now in pairwise(on_line)}
    return [
        {
            "id": escape_controls(point.run),
            "started": escape_controls(point.started),
            "commit": escape_controls(point.commit),
            "branch": escape_controls(point.branch),
            "isBaseline": point.run in baseline_ids,
            "changed": changes.get(point.run, ""),
            "pass_rate": _encode_metric("pass_rate", point.pass_rate),
            "cost_usd": _encode_metric("cost_usd", point.cost_usd),
            "latency_ms": _encode_metric("latency_ms", point.latency_ms),
        }
        for point in ordered
    ]


def _encode_metric(name: str, value: float | None) -> Json:
    """Return the value to plot, with its label."""
    if value is None:
        return None
    if name == "pass_rate":
        return value, format_percent(value)
    return value, format_amount(name, value)


def _describe_changes(before: TrendPoint, now: TrendPoint) -> str:
    """Return what, apart from the agent's code, may explain a step in the line."""
    changes = []
    if before.dataset != now.dataset:
        changes.append("The cases changed.")
    if before.models and now.models and before.models != now.models:
        changes.append(f"Now on {escape_controls(', '.join(now.models))}.")
    return " ".join(changes)


@record
class _MixedResults:
    """A case that both passed and failed within one run."""

    run_index: int
    case: CaseRecord
    tally: Tally

    def measure_flakiness(self) -> tuple[int, float]:
        """Return the number of trials with the rarer outcome, and then their proportion."""
        minority = min(self.tally.passes, self.tally.failures)
        return minority, minority / self.tally.trials


def encode_flakiest_cases(runs: Sequence[Run], case_keys: ValueTable[CaseKey]) -> Json:
    """Only trials of the same run are compared, because a difference between two runs may be real."""
    mixed_by_case: defaultdict[CaseKey, list[_MixedResults]] = defaultdict(list)
    for run_index, run in enumerate(runs):
        for case in run.cases:
            if len({trial.outcome for trial in case.trials}) < 2:
                continue
            tally = tally_trials(case.completed_trials())
            if tally.passes and tally.failures:
                mixed_by_case[case.key].append(_MixedResults(run_index, case, tally))
    flaky = [max(results, key=_MixedResults.measure_flakiness) for results in mixed_by_case.values()]
    flaky.sort(key=_MixedResults.measure_flakiness, reverse=True)
    rows = []
    for mixed in flaky[:_MAX_FLAKY_CASES]:
        rate = wilson_interval(mixed.tally)
        bounds = f"{format_percent(rate.low)} to {format_percent(rate.high)}"
        rows.append(
            {
                "case": case_keys.intern(mixed.case.key),
                "run": mixed.run_index,
                "passes": mixed.tally.passes,
                "trials": mixed.tally.trials,
                "outcomes": encode_outcomes(mixed.case),
                "rate": _encode_interval(rate),
                "interval": f"{format_percent(rate.estimate)} ({bounds})",
            }
        )
    return {"rows": rows, "total": len(flaky)}


def encode_ranking(decisions_by_model: Mapping[str, Decision]) -> Json:
    ranking = rank_models(decisions_by_model)
    first_run = next(iter(decisions_by_model.values())).run
    rows = [
        {
            "cells": [escape_controls(cell) for cell in format_ranking_row(rank, ranked)],
            "rate": _encode_interval(ranked.pass_rate.interval),
            "worse": ranked.pass_rate.is_worse,
            "cheapest": ranked is ranking.cheapest,
        }
        for rank, ranked in enumerate(ranking.ranked, 1)
    ]
    return {
        "started": escape_controls(first_run.started),
        "cases": len(first_run.cases),
        "rows": rows,
        "conclusions": [escape_controls(line) for line in format_conclusions(ranking)],
    }


def _encode_interval(interval: Interval) -> Json:
    return interval.low, interval.high, interval.estimate
