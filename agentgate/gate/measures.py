"""Reads the numbers that trials are compared on besides passes: score, cost, tokens, tool calls, latency."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

from agentgate.gate.pairing import CasePair
from agentgate.record import record
from agentgate.records.policy import SuitePolicy
from agentgate.records.trial import Outcome, Trial, TrialRole
from agentgate.records.verdict import MeanPerCall
from agentgate.stats.intervals import estimate_relative_change
from agentgate.stats.threshold import compute_case_means


@record
class TrialMeasure:
    """A number that can be read from a trial."""

    name: str
    """Its key in `--json`."""
    label: str
    """Its name in a message."""
    read: Callable[[Trial], float | None]
    """Returns None if the trial did not report it."""

    def read_answer(self, pair: CasePair, trial: Trial) -> float | None:
        """Return the measure, or None for a crash, which spent only part of what the case costs."""
        if trial.outcome is Outcome.CRASHED:
            return None
        return self.read(trial)


def _read_uncached_cost(trial: Trial) -> float | None:
    usage = trial.usage
    if usage.cost_usd is None:
        return None
    return usage.cost_usd + usage.cache_savings_usd


SCORE = TrialMeasure("score", "graded score", attrgetter("score"))
COST = TrialMeasure("cost_usd", "cost", attrgetter("usage.cost_usd"))
UNCACHED_COST = TrialMeasure("cost_usd", "cost", _read_uncached_cost)
"""The cost that rules compare. Whether a provider's cache is warm depends on the order of the trials."""
TOKENS = TrialMeasure("tokens", "token use", attrgetter("usage.tokens"))
TOOL_CALLS = TrialMeasure("tool_calls", "tool calls", attrgetter("usage.tool_calls"))
LATENCY = TrialMeasure("latency_ms", "latency", attrgetter("usage.latency_ms"))


class PairedValues(NamedTuple):
    """The cases that have a measure on both sides, with each one's values in the baseline and in the run."""

    pairs: list[CasePair]
    before: list[list[float]]
    after: list[list[float]]


def list_answers(trials: Iterable[Trial]) -> list[Trial]:
    """Return those of the completed trials in which the agent answered."""
    return [trial for trial in trials if trial.outcome is not Outcome.CRASHED]


def format_rise(share: float) -> str:
    if share < float("inf"):
        return f"rose by {share:.0%}"
    return "rose from zero"


def read_scores(trials: Iterable[Trial], suite: SuitePolicy) -> list[float]:
    """Return what each trial adds to its suite's score: its graded score, or else 1 or 0."""
    if suite.graded:
        return [trial.score for trial in trials]
    return [float(trial.passed) for trial in trials]


def read_values(trials: Iterable[Trial], measure: TrialMeasure) -> list[float]:
    """Return the measure of each scored trial that has it."""
    # A trial that crashed spent only part of what the case costs, so it counts for the score alone.
    includes_crashes = measure is SCORE
    values = []
    for trial in trials:
        if trial.role is TrialRole.SAMPLE and (includes_crashes or trial.outcome is not Outcome.CRASHED):
            value = measure.read(trial)
            if value is not None:
                values.append(value)
    return values


def read_paired_values(pairs: Iterable[CasePair], measure: TrialMeasure) -> PairedValues:
    paired = PairedValues([], [], [])
    for pair in pairs:
        if not pair.baseline:
            continue
        after = read_values(pair.samples, measure)
        if after and (before := read_values(pair.baseline.trials, measure)):
            paired.pairs.append(pair)
            paired.before.append(before)
            paired.after.append(after)
    return paired


def compute_mean_per_call(
    pairs: Sequence[CasePair], measure: TrialMeasure, planned: int | None
) -> MeanPerCall | None:
    """Return the measure's mean, with its change from the baseline if known, or None if no trial has it.

    Every case has equal weight and only its first `planned` trials count, so reruns cannot bias the mean.
    """
    paired = read_paired_values(pairs, measure)
    if paired.pairs:
        before = compute_case_means(paired.before)
        after = compute_case_means(paired.after, planned)
        return MeanPerCall(measure.name, fmean(after), fmean(before), estimate_relative_change(before, after))
    by_case = (read_values(pair.samples, measure) for pair in pairs)
    reported = [values for values in by_case if values]
    if not reported:
        return None
    return MeanPerCall(measure.name, fmean(compute_case_means(reported, planned)))
