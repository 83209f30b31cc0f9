"""The report of `agentgate carousel`: several models ranked on the same cases, as text and as JSON."""

import dataclasses
from collections.abc import Iterator

from agentgate.canonical import Json
from agentgate.gate.analysis.ranking import ModelRanking, RankedModel
from agentgate.phrase import pluralize
from agentgate.report.terminal import format_amount_or_unknown, format_columns, format_phrase

_HEADINGS = ("", "Model", "Pass rate (95% interval)", "Score", "Latency", "Cost a case", "")


def format_ranking(ranking: ModelRanking) -> str:
    lines = []
    if ranking.ranked:
        rows = [format_ranking_row(rank, model) for rank, model in enumerate(ranking.ranked, 1)]
        lines = format_columns([_HEADINGS, *rows])
    return "\n".join([*lines, "", *format_conclusions(ranking)]).strip("\n")


def ranking_to_json(ranking: ModelRanking) -> Json:
    cheapest = ranking.cheapest
    return {
        "version": 1,
        "ranking": [
            {
                "model": ranked.model,
                "pass_rate": dataclasses.asdict(ranked.pass_rate.interval),
                "against_best": dataclasses.asdict(ranked.pass_rate.gap_to_best),
                "worse_than_best": ranked.pass_rate.is_worse,
                "score": ranked.score,
                "latency_ms": ranked.latency_ms,
                "cost_usd": ranked.cost_usd,
                "crashes": len(ranked.crashes),
                "broken_contracts": ranked.broken_contracts,
                "unobserved_contracts": ranked.unobserved_contracts,
            }
            for ranked in ranking.ranked
        ],
        "cheapest_no_worse": cheapest.model if cheapest else None,
        "unranked": {model: str(reason) for model, reason in ranking.unranked.items()},
    }


def format_ranking_row(rank: int, ranked: RankedModel) -> list[str]:
    """Return one model's cells, in the order of the table's headings."""
    rate = ranked.pass_rate.interval
    violations = ""
    if ranked.broken_contracts:
        violations = pluralize(ranked.broken_contracts, "hard contract violation")
    elif ranked.unobserved_contracts:
        violations = pluralize(ranked.unobserved_contracts, "hard contract") + " not observed"
    return [
        str(rank),
        ranked.model,
        f"{rate.estimate:.0%} ({rate.low:.0%} to {rate.high:.0%})",
        f"{ranked.score:.2f}",
        format_amount_or_unknown("ms", ranked.latency_ms),
        format_amount_or_unknown("usd", ranked.cost_usd),
        violations,
    ]


def format_conclusions(ranking: ModelRanking) -> Iterator[str]:
    """Yield the sentences under the table: which models tie with the best, and which is the cheapest."""
    for model, reason in ranking.unranked.items():
        yield f"{model} is not ranked: {format_phrase(reason)}"
    for ranked in ranking.ranked:
        if crashes := ranked.crashes:
            yield f"{ranked.model} gave no answer in {pluralize(len(crashes), 'trial')}: {crashes[0].error}"
    if len(ranking.ranked) < 2:
        return
    best = ranking.ranked[0]
    tied = ranking.tied_with_best
    for other in tied:
        gap = -100 * other.pass_rate.gap_to_best.low
        yield f"{other.model} cannot be told apart from {best.model}; it may be up to {gap:.0f} points worse."
    if not tied:
        yield f"{best.model} is better than every other, beyond chance."
    if cheapest := ranking.cheapest:
        caveat = ""
        if without_cost := [ranked.model for ranked in (best, *tied) if ranked.cost_usd is None]:
            caveat = f" (the cost of {', '.join(without_cost)} is unknown)"
        yield f"The cheapest that is not shown to be worse: {cheapest.model}{caveat}."
    else:
        yield "No cheapest is named: that needs a known cost (see `prices`) and every hard contract upheld."
