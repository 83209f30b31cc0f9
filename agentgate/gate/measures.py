"""The numbers that are compared beside passes: scores, cost, tokens, tool calls and latency."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from statistics import fmean

from agentgate.gate.pairing import Pair
from agentgate.record import record
from agentgate.records.policy import SuitePolicy
from agentgate.records.trial import Outcome, Trial, TrialRole
from agentgate.records.verdict import MeanPerCall
from agentgate.stats.intervals import estimate_relative_change
from agentgate.stats.threshold import case_means


@record
class Gauge:
    name: str
    label: str
    read: Callable[[Trial], float | None]


SCORE = Gauge("score", "graded score", attrgetter("score"))
COST = Gauge("cost_usd", "cost", attrgetter("usage.cost_usd"))
TOKENS = Gauge("tokens", "token use", attrgetter("usage.tokens"))
TOOL_CALLS = Gauge("tool_calls", "tool calls", attrgetter("usage.tool_calls"))
LATENCY = Gauge("latency_ms", "latency", attrgetter("usage.latency_ms"))

Values = list[list[float]]


def scores(trials: Iterable[Trial], suite: SuitePolicy) -> list[float]:
    """What each trial adds to its suite's score."""
    return [trial.score if suite.graded else float(trial.passed) for trial in trials]


def values_of(trials: Iterable[Trial], gauge: Gauge) -> list[float]:
    if gauge is not SCORE:
        # What a crash spent is only part of what the case costs.
        trials = (trial for trial in trials if trial.outcome is not Outcome.CRASHED)
    return [
        value
        for trial in trials
        if trial.role is TrialRole.SAMPLE and (value := gauge.read(trial)) is not None
    ]


def paired_values(pairs: Iterable[Pair], gauge: Gauge) -> tuple[list[Pair], Values, Values]:
    """The cases that have the measure on both sides, with their values before and now."""
    known, before, after = [], [], []
    for pair in pairs:
        if (
            pair.before
            and (now := values_of(pair.samples, gauge))
            and (old := values_of(pair.before.trials, gauge))
        ):
            known.append(pair)
            before.append(old)
            after.append(now)
    return known, before, after


def measure(pairs: Sequence[Pair], gauge: Gauge, planned: int | None) -> MeanPerCall | None:
    """Each case weighs once, on its `planned` trials, so re-running some cannot tilt the mean."""
    _, before, after = paired_values(pairs, gauge)
    if before:
        old, new = case_means(before), case_means(after, planned)
        return MeanPerCall(gauge.name, fmean(new), fmean(old), estimate_relative_change(old, new))
    values = [now for pair in pairs if (now := values_of(pair.samples, gauge))]
    return MeanPerCall(gauge.name, fmean(case_means(values, planned))) if values else None
