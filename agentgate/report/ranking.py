"""A ranking of models as text and as JSON."""

import dataclasses
from collections.abc import Iterator

from agentgate.canonical import Json
from agentgate.gate.analysis.ranking import ModelRanking, RankedModel
from agentgate.phrase import format_amount, pluralize
from agentgate.report.terminal import format_columns, format_phrase


def format_ranking(ranking: ModelRanking) -> str:
    heading = ["", "Model", "Pass rate (95% interval)", "Score", "Latency", "Cost a case", ""]
    rows = [ranking_row(number, contender) for number, contender in enumerate(ranking.ranked, 1)]
    return "\n".join([*(format_columns([heading, *rows]) if rows else ()), "", *conclusions(ranking)]).strip(
        "\n"
    )


def ranking_to_json(ranking: ModelRanking) -> Json:
    cheapest = ranking.cheapest
    return {
        "version": 1,
        "ranking": [
            {
                "model": contender.model,
                "pass_rate": dataclasses.asdict(contender.pass_rate.interval),
                "against_best": dataclasses.asdict(contender.pass_rate.gap_to_best),
                "worse_than_best": contender.pass_rate.is_worse,
                "score": contender.score,
                "latency_ms": contender.latency_ms,
                "cost_usd": contender.cost_usd,
                "crashes": len(contender.crashes),
                "broken_contracts": contender.broken_contracts,
            }
            for contender in ranking.ranked
        ],
        "cheapest_no_worse": cheapest.model if cheapest else None,
        "unranked": {model: str(why) for model, why in ranking.unranked.items()},
    }


def ranking_row(number: int, contender: RankedModel) -> list[str]:
    rate, latency, cost = contender.pass_rate.interval, contender.latency_ms, contender.cost_usd
    broken = contender.broken_contracts
    return [
        str(number),
        contender.model,
        f"{rate.estimate:.0%} ({rate.low:.0%} to {rate.high:.0%})",
        f"{contender.score:.2f}",
        "unknown" if latency is None else format_amount("ms", latency),
        "unknown" if cost is None else format_amount("usd", cost),
        pluralize(broken, "hard contract violation") if broken else "",
    ]


def conclusions(ranking: ModelRanking) -> Iterator[str]:
    for model, why in ranking.unranked.items():
        yield f"{model} is not ranked: {format_phrase(why)}"
    for contender in ranking.ranked:
        if crashes := contender.crashes:
            yield f"{contender.model} gave no answer in {pluralize(len(crashes), 'trial')}: {crashes[0].error}"
    if len(ranking.ranked) < 2:
        return
    best, tied, cheapest = ranking.ranked[0], ranking.tied_with_best, ranking.cheapest
    for other in tied:
        gap = -100 * other.pass_rate.gap_to_best.low
        yield f"{other.model} cannot be told apart from {best.model}; it may be up to {gap:.0f} points worse."
    if not tied:
        yield f"{best.model} is better than every other, beyond chance."
    if cheapest:
        unknown = [contender.model for contender in (best, *tied) if contender.cost_usd is None]
        caveat = f" (the cost of {', '.join(unknown)} is unknown)" if unknown else ""
        yield f"The cheapest that is not shown to be worse: {cheapest.model}{caveat}."
    else:
        yield "No cheapest is named: that needs a known cost (see `prices`) and no broken hard contract."
