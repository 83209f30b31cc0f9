"""Ranks models by their runs on the same cases, and finds the cheapest of those tied with the best."""

from collections.abc import Mapping

from agentgate.phrase import Phrase, say
from agentgate.record import record
from agentgate.records.run import Run
from agentgate.records.trial import Outcome, Trial, tally_trials
from agentgate.records.verdict import Cause, Decision, Verdict
from agentgate.stats.ranking import RankedRate, compare_with_best

# A run with one of these causes lacks a result for some case.
_INCOMPLETE_CAUSES = (Cause.OUTAGE, Cause.UNFINISHED)
# Rates and scores are rounded to this many decimals for sorting, so that floating-point error breaks no tie.
_SORT_DECIMALS = 9


@record
class RankedModel:
    """One model's results in a ranking."""

    model: str
    pass_rate: RankedRate
    score: float
    latency_ms: float | None
    cost_usd: float | None
    """The agent's mean cost for a case. It is None unless every answer had a known cost."""
    broken_contracts: int
    unobserved_contracts: int
    """The number of hard contracts that had nothing to observe in some trial, and so may be broken."""
    crashes: list[Trial]


@record
class ModelRanking:
    """Models ordered by pass rate, then by score, then by cost."""

    ranked: list[RankedModel]
    unranked: dict[str, Phrase]
    """The models that lack a result for some case, each with the reason."""

    @property
    def tied_with_best(self) -> list[RankedModel]:
        return [model for model in self.ranked[1:] if not model.pass_rate.is_worse]

    @property
    def cheapest(self) -> RankedModel | None:
        """The cheapest model that is not clearly worse than the best and upholds every hard contract."""
        eligible = [
            model
            for model in self.ranked
            if not (model.pass_rate.is_worse or model.broken_contracts or model.unobserved_contracts)
            and model.cost_usd is not None
        ]
        return min(eligible, key=lambda model: model.cost_usd or 0, default=None)


def rank_models(decisions: Mapping[str, Decision]) -> ModelRanking:
    """Rank models, given the decision on each one's run."""
    unranked = _find_unrankable(decisions)
    complete = {model: decision for model, decision in decisions.items() if model not in unranked}
    if not complete:
        return ModelRanking([], unranked)
    case_rates = [
        [tally_trials(case.completed_trials()).rate for case in decision.run.cases]
        for decision in complete.values()
    ]
    ranked = [
        _summarize_model(model, complete[model], pass_rate)
        for model, pass_rate in zip(complete, compare_with_best(case_rates), strict=True)
    ]
    ranked.sort(key=_build_sort_key)
    return ModelRanking(ranked, unranked)


def _find_unrankable(decisions: Mapping[str, Decision]) -> dict[str, Phrase]:
    """Return the models whose run is incomplete, and then those that only crashed, each with the reason."""
    unranked = {}
    for model, decision in decisions.items():
        reason = next((reason for reason in decision.reasons if reason.cause in _INCOMPLETE_CAUSES), None)
        if reason:
            unranked[model] = reason.headline
            if reason.details:
                unranked[model] += say(": ") + reason.details[0]
    for model, decision in decisions.items():
        crashes = _list_crashes(decision)
        if crashes and len(crashes) == sum(len(case.completed_trials()) for case in decision.run.cases):
            unranked.setdefault(model, say("it never answered: {}", crashes[0].error))
    return unranked


def _summarize_model(model: str, decision: Decision, pass_rate: RankedRate) -> RankedModel:
    means = {measure.name: measure.now for measure in decision.measures}
    answers = [trial for case in decision.run.cases for trial in case.completed_trials() if trial.reply_id]
    all_priced = all(trial.usage.cost_usd is not None for trial in answers)
    return RankedModel(
        model=model,
        pass_rate=pass_rate,
        score=means["score"],
        latency_ms=means.get("latency_ms"),
        cost_usd=means.get("cost_usd") if all_priced else None,
        broken_contracts=sum(violation.verdict is Verdict.FAIL for violation in decision.violations),
        unobserved_contracts=_count_unobserved_contracts(decision.run),
        crashes=_list_crashes(decision),
    )


def _count_unobserved_contracts(run: Run) -> int:
    unobserved = {
        result.contract for trial in run.trials() for result in trial.contracts if result.unobserved
    }
    return sum(
        contract.failure_mode.is_hard and contract.name in unobserved for contract in run.policy.contracts
    )


def _list_crashes(decision: Decision) -> list[Trial]:
    return [trial for trial in decision.run.trials() if trial.outcome is Outcome.CRASHED]


def _build_sort_key(model: RankedModel) -> tuple[float, float, float, str]:
    pass_rate = round(model.pass_rate.interval.estimate, _SORT_DECIMALS)
    score = round(model.score, _SORT_DECIMALS)
    cost = float("inf") if model.cost_usd is None else model.cost_usd
    return -pass_rate, -score, cost, model.model
