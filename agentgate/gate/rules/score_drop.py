"""The rule for suites scored by their mean: a clear fall blocks, even if every case still passes.

A fall is an increase in the distance from a perfect score, so `agentgate.stats.increase` tests it.
Rises are found in the same way, so that a baseline can be brought up to date.
"""

from collections.abc import Iterable, Iterator

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_indices
from agentgate.phrase import say
from agentgate.record import record
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict
from agentgate.stats.increase import evaluate_increase
from agentgate.stats.threshold import LimitStatus, compute_case_means

# Added to every distance. The test is of a relative increase, so the distance must not start at zero.
_DISTANCE_OFFSET = 0.1


@record
class ScoreShift:
    """A clear change in one suite's mean score, with the cases that were compared."""

    suite: str
    pairs: list[CasePair]
    before: float
    now: float

    def describe_fall(self) -> Reason:
        """Return the reason that fails the run, with the cases that used to pass and failed as examples."""
        examples = list_indices(
            pair
            for pair in self.pairs
            if pair.baseline_tally and pair.baseline_tally.passes and not all(t.passed for t in pair.samples)
        )
        headline = say(f"the score of {{}} fell from {self.before:.2f} to {self.now:.2f}", self.suite)
        return Reason(Verdict.FAIL, Cause.SCORE_DROP, headline, cases=examples, grounds=(self.suite,))


def find_max_score_drop(pairing: RunPairing) -> float | None:
    """Return the stricter of the two runs' `max_score_drop`, or None if it is off or no suite is graded."""
    if not any(suite.graded for suite in pairing.run.policy.suites):
        return None
    settings = [run.policy.max_score_drop for run in (pairing.run, pairing.baseline) if run]
    return min((drop for drop in settings if drop is not None), default=None)


def find_score_shifts(
    pairing: RunPairing, alpha: float, findings: Findings, *, upward: bool = False
) -> Iterator[ScoreShift]:
    """Yield the suites whose mean score has clearly fallen, or risen if `upward`, and ask for trials to tell.

    `alpha` is shared among all the graded suites.
    """
    max_drop = find_max_score_drop(pairing)
    if max_drop is None:
        return
    suites = [suite.name for suite in pairing.run.policy.suites if suite.graded]
    for suite in suites:
        pairs = [pair for pair in pairing.suites.get(suite, ()) if _is_comparable(pair, findings)]
        if not pairs:
            continue
        before = [
            _convert_to_distances((trial.score for trial in pair.baseline.completed_trials()), upward)
            for pair in pairs
            if pair.baseline
        ]
        after = [_convert_to_distances(map(pair.score_old_checks, pair.samples), upward) for pair in pairs]
        old_distance = sum(compute_case_means(before)) / len(pairs)
        result = evaluate_increase(
            before,
            after,
            max_drop / old_distance,
            alpha=alpha / len(suites),
            deterministic=pairing.run.is_deterministic,
        )
        findings.request_for_limit(pairing, pairs, result)
        if result.status is LimitStatus.VIOLATED:
            new_distance = old_distance * (1 + result.estimate)
            yield ScoreShift(
                suite, pairs, _convert_to_score(old_distance, upward), _convert_to_score(new_distance, upward)
            )


def _convert_to_distances(scores: Iterable[float], upward: bool) -> list[float]:
    """Return positive values that increase when the scores move in the direction being tested."""
    if upward:
        return [_DISTANCE_OFFSET + score for score in scores]
    return [_DISTANCE_OFFSET + (1 - score) for score in scores]


def _convert_to_score(distance: float, upward: bool) -> float:
    if upward:
        return distance - _DISTANCE_OFFSET
    return 1 - (distance - _DISTANCE_OFFSET)


def _is_comparable(pair: CasePair, findings: Findings) -> bool:
    if pair.current.known_failure or findings.statuses.get(pair.index) is CaseStatus.DRIFTED:
        return False
    return bool(pair.baseline and pair.samples)
