"""The rule for suites scored by their mean: a clear fall blocks, even if every case still passes."""

from collections.abc import Iterable, Iterator

from agentgate.gate.findings import Findings, positions
from agentgate.gate.pairing import Pair, Pairing
from agentgate.phrase import say
from agentgate.record import record
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict
from agentgate.stats.increase import weigh_rise
from agentgate.stats.threshold import LimitStatus, case_means

# The test is of a relative rise in the distance from a perfect score, which therefore must not be zero.
_MARGIN = 0.1


@record
class Shift:
    suite: str
    pairs: list[Pair]
    before: float
    now: float

    def reason(self) -> Reason:
        failing = (pair for pair in self.pairs if not all(trial.passed for trial in pair.samples))
        headline = say(f"the score of {{}} fell from {self.before:.2f} to {self.now:.2f}", self.suite)
        cases = positions(pair for pair in failing if pair.history and pair.history.passes)
        return Reason(Verdict.FAIL, Cause.SCORE_DROP, headline, cases=cases, grounds=(self.suite,))


def largest_allowed_drop(pairing: Pairing) -> float | None:
    """The stricter of the two sides' settings; None if there is no graded suite to hold to it."""
    allowed = [run.policy.max_score_drop for run in (pairing.run, pairing.baseline) if run]
    graded = any(suite.graded for suite in pairing.run.policy.suites)
    return min((drop for drop in allowed if drop is not None and graded), default=None)


def score_shifts(
    pairing: Pairing, rate: float, findings: Findings, *, upward: bool = False
) -> Iterator[Shift]:
    """The suites whose mean score has clearly fallen, or risen. `rate` is for all of them together."""
    drop, run = largest_allowed_drop(pairing), pairing.run
    suites = [suite.name for suite in run.policy.suites if suite.graded]

    def distances(scores: Iterable[float]) -> list[float]:
        return [_MARGIN + (score if upward else 1 - score) for score in scores]

    for suite in suites:
        pairs = [pair for pair in pairing.suites.get(suite, ()) if _is_comparable(pair, findings)]
        if drop is None or not pairs:
            continue
        before = [
            distances(trial.score for trial in pair.before.completed_trials())
            for pair in pairs
            if pair.before
        ]
        usual = sum(case_means(before)) / len(pairs)
        now = [distances(map(pair.score, pair.samples)) for pair in pairs]
        ruling = weigh_rise(before, now, drop / usual, rate=rate / len(suites), exact=run.is_deterministic)
        findings.follow(pairing, pairs, ruling)
        if ruling.standing is LimitStatus.MISSED:
            moved = (usual - _MARGIN, usual * (1 + ruling.estimate) - _MARGIN)
            yield Shift(suite, pairs, *(moved if upward else (1 - moved[0], 1 - moved[1])))


def _is_comparable(pair: Pair, findings: Findings) -> bool:
    drifted = findings.statuses.get(pair.index) is CaseStatus.DRIFTED
    return bool(pair.before and pair.samples) and not (pair.now.known_failure or drifted)
