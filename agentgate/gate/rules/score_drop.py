"""The rule for suites scored by their mean: a clear fall blocks, even if every case still passes.

A fall is an increase in the distance from a perfect score, so it is tested like a rise in cost. Rises are
found in the same way, so that a baseline can be brought up to date.
"""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_indices
from agentgate.gate.rises import Rise, assess_increase, read_both_sides
from agentgate.phrase import say
from agentgate.record import record
from agentgate.records.trial import Trial
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict
from agentgate.stats.error_budget import SCORES_SHARE
from agentgate.stats.threshold import LimitStatus, compute_case_means

# Added to every distance. The test is of a relative increase, so the distance must not start at zero.
_DISTANCE_OFFSET = 0.1


@record
class ScoreShift:
    """A clear change in one suite's mean score from the baseline's, with the cases that were compared."""

    suite: str
    pairs: list[CasePair]
    before: float
    now: float
    rise: Rise

    def describe_fall(self) -> Reason:
        """Return the reason that fails the run, with the cases that used to pass and failed as examples."""
        examples = list_indices(
            pair
            for pair in self.pairs
            if pair.baseline_tally and pair.baseline_tally.passes and not all(t.passed for t in pair.samples)
        )
        headline = say(f"the score of {{}} fell from {self.before:.2f} to {self.now:.2f}", self.suite)
        return Reason(Verdict.FAIL, Cause.SCORE_DROP, headline, cases=examples, grounds=(self.suite,))


def assess_score_drop(pairing: RunPairing, findings: Findings) -> None:
    # Cases that stopped passing lower the score too, and have already been reported as a regression.
    if not findings.has_cause(Cause.REGRESSION, Cause.BROAD_DROP):
        for shift in find_score_shifts(pairing, findings):
            shift.rise.report(pairing.run, findings, shift.describe_fall())


def find_score_shifts(
    pairing: RunPairing, findings: Findings, *, upward: bool = False
) -> Iterator[ScoreShift]:
    """Yield the suites whose mean score has clearly fallen, or risen if `upward`, and ask for trials."""
    settings = [run.policy.max_score_drop for run in (pairing.run, pairing.baseline) if run]
    max_drop = min((drop for drop in settings if drop is not None), default=None)
    if max_drop is None:
        return
    read = partial(_read_distance, upward)
    suites = [suite.name for suite in pairing.run.policy.suites if suite.graded]
    for suite in suites:
        pairs = [pair for pair in pairing.suites.get(suite, ()) if _is_comparable(pair, findings)]
        paired = read_both_sides(pairs, read, lambda _, trial: _convert_to_distance(trial.score, upward))
        if not paired.pairs:
            continue
        old_distance = fmean(compute_case_means(paired.before))
        alpha = pairing.false_block_rate * SCORES_SHARE / len(suites)
        rise = assess_increase(pairing, findings, paired, read, max_drop / old_distance, alpha=alpha)
        if rise.result.status is LimitStatus.VIOLATED:
            before = _convert_to_score(old_distance, upward)
            now = _convert_to_score(old_distance * (1 + rise.result.estimate), upward)
            yield ScoreShift(suite, paired.pairs, before, now, rise)


def _read_distance(upward: bool, pair: CasePair, trial: Trial) -> float:
    return _convert_to_distance(pair.score_old_checks(trial), upward)


def _convert_to_distance(score: float, upward: bool) -> float:
    """Return a positive value that increases when the score moves in the direction being tested."""
    if upward:
        return _DISTANCE_OFFSET + score
    return _DISTANCE_OFFSET + (1 - score)


def _convert_to_score(distance: float, upward: bool) -> float:
    if upward:
        return distance - _DISTANCE_OFFSET
    return 1 - (distance - _DISTANCE_OFFSET)


def _is_comparable(pair: CasePair, findings: Findings) -> bool:
    return not pair.current.known_failure and findings.statuses.get(pair.index) is not CaseStatus.DRIFTED
