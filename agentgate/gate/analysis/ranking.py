"""Ranking models by their runs on the same cases."""

from collections.abc import Mapping

from agentgate.phrase import Phrase, say
from agentgate.record import record
from agentgate.records.trial import Outcome, Trial, tally_trials
from agentgate.records.verdict import Cause, Decision, Verdict
from agentgate.stats.ranking import RankedRate, compare_with_best

_NO_RESULT = (Cause.OUTAGE, Cause.UNFINISHED)


@record
class RankedModel:
    model: str
    pass_rate: RankedRate
    score: float
    latency_ms: float | None
    cost_usd: float | None
    """The agent's mean for a case. None unless every answer had a known cost."""
    broken_contracts: int
    crashes: list[Trial]


@record
class ModelRanking:
    ranked: list[RankedModel]
    unranked: dict[str, Phrase]
    """Models without a result for every case, each with the reason."""

    @property
    def tied_with_best(self) -> list[RankedModel]:
        return [contender for contender in self.ranked[1:] if not contender.pass_rate.is_worse]

    @property
    def cheapest(self) -> RankedModel | None:
        """Of those that cannot be told from the best and keep every hard contract."""
        fit = [c for c in self.ranked if not c.pass_rate.is_worse and not c.broken_contracts]
        priced = [contender for contender in fit if contender.cost_usd is not None]
        return min(priced, key=lambda contender: contender.cost_usd or 0, default=None)


def rank_models(decisions: Mapping[str, Decision]) -> ModelRanking:
    unranked = {
        model: reason.headline + (say(": ") + reason.details[0] if reason.details else Phrase())
        for model, decision in decisions.items()
        for reason in reversed(decision.reasons)
        if reason.cause in _NO_RESULT
    }
    for model, decision in decisions.items():
        crashes = _crashes(decision)
        if crashes and len(crashes) == sum(len(case.completed_trials()) for case in decision.run.cases):
            unranked.setdefault(model, say("it never answered: {}", crashes[0].error))
    whole = {model: decision for model, decision in decisions.items() if model not in unranked}
    rates = [
        [tally_trials(case.completed_trials()).rate for case in decision.run.cases]
        for decision in whole.values()
    ]
    placings = compare_with_best(rates) if rates else []
    ranked = [
        _contender(model, whole[model], placing) for model, placing in zip(whole, placings, strict=True)
    ]
    ranked.sort(key=_standing)
    return ModelRanking(ranked, unranked)


def _contender(model: str, decision: Decision, placing: RankedRate) -> RankedModel:
    means = {measure.name: measure.now for measure in decision.measures}
    answers = [trial for case in decision.run.cases for trial in case.completed_trials() if trial.reply_id]
    cost = means.get("cost_usd") if all(trial.usage.cost_usd is not None for trial in answers) else None
    broken = sum(violation.verdict is Verdict.FAIL for violation in decision.violations)
    return RankedModel(
        model, placing, means["score"], means.get("latency_ms"), cost, broken, _crashes(decision)
    )


def _crashes(decision: Decision) -> list[Trial]:
    return [trial for trial in decision.run.trials() if trial.outcome is Outcome.CRASHED]


def _standing(contender: RankedModel) -> tuple[float, float, float, str]:
    cost = float("inf") if contender.cost_usd is None else contender.cost_usd
    return -round(contender.pass_rate.interval.estimate, 9), -round(contender.score, 9), cost, contender.model
