"""Decides whether a change made some number worse: a cost, a shortfall in score, or the rate of an event.

Every such rule takes the same steps. The head's trials are screened against the stored baseline, with more
trials where that is unsure. A suspicion then goes to the base commit, whose paired test has the last word.
Where the base cannot be run, the test against the stored baseline must prove the rise alone.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, pairwise
from statistics import fmean

from agentgate.gate.confirmation import (
    Confirmation,
    confirm_on_base,
    is_base_available,
    note_stored_baseline_decided,
)
from agentgate.gate.findings import Findings
from agentgate.gate.measures import PairedValues
from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.phrase import say
from agentgate.record import record
from agentgate.records.run import Run
from agentgate.records.trial import Trial, TrialRole
from agentgate.records.verdict import Cause, Reason
from agentgate.stats.frequency import evaluate_frequencies
from agentgate.stats.increase import evaluate_increase
from agentgate.stats.threshold import TOLERANCE, LimitResult, LimitStatus, compute_case_means

ReadValue = Callable[[CasePair, Trial], float | None]
"""Returns a trial's value, which is not negative and is higher when worse, or None if it has none."""

# The level of a screen. It only decides what is worth asking the base, so it is no part of the error rate.
_SCREEN_ALPHA = 0.02
# A case that tapes have settled stands in with this many values, which is more than any test asks for.
_REUSED_TRIALS = 60
# The base is asked about the cases that rose most, up to this share of all the rises.
_SUSPECTS_SHARE = 0.8
# A pair's difference counts in full from this many times the usual difference between two trials of a case.
_FULL_DIFFERENCE = 1.5
# The paired test must catch the mean difference that was seen, within these bounds. A few suspects were
# picked for a large difference, so for them the bound is the last number divided among them.
_MIN_EFFECT = 0.02
_MAX_EFFECT = 0.12
_FEW_SUSPECTS_EFFECT = 0.4


@record
class Rise:
    """What is known about one rise."""

    result: LimitResult
    """The test against the stored baseline."""
    confirmation: Confirmation | None = None
    """What the base commit says. It is None if that test found no rise to ask about."""
    pairs: Sequence[CasePair] = ()
    """The cases that rose most."""

    @property
    def is_proved(self) -> bool:
        return self.confirmation in (Confirmation.CONFIRMED, Confirmation.NO_BASE)

    def report(self, run: Run, findings: Findings, reason: Reason) -> None:
        """Add the reason if the rise is proved, or a note if the base commit did not bear it out."""
        if self.is_proved:
            findings.reasons.append(reason)
        if self.confirmation is Confirmation.NO_BASE and not run.is_deterministic and run.rules_version >= 3:
            note_stored_baseline_decided(run, findings)
        elif self.confirmation is Confirmation.CLEARED:
            ending = say(", but side by side with the base commit, this change is not the cause")
            findings.add_note(Cause.DRIFT, reason.headline + ending)
        elif self.confirmation is Confirmation.UNDECIDED:
            ending = say(", but the base commit could not confirm that this change is the cause")
            findings.add_note(Cause.DOUBT, reason.headline + ending)


def read_trials(pair: CasePair, trials: Iterable[Trial], read: ReadValue) -> list[float]:
    return [value for trial in trials if (value := read(pair, trial)) is not None]


def read_baseline(pair: CasePair, read: ReadValue) -> list[float]:
    return read_trials(pair, pair.baseline.completed_trials(), read) if pair.baseline else []


def read_head(pair: CasePair, read: ReadValue) -> list[float]:
    """Return a case's values in this run. Those of the baseline stand in for a case that tapes settled."""
    if pair.is_reused:
        return list(islice(cycle(read_baseline(pair, read)), _REUSED_TRIALS))
    return read_trials(pair, pair.samples, read)


def read_both_sides(
    pairs: Iterable[CasePair], read: ReadValue, read_old: ReadValue | None = None
) -> PairedValues:
    """Return the cases that have values on both sides. `read_old` is for the baseline, if that differs.

    A case that tapes settled has not changed, so it counts towards a total, and adds no noise to it. If all
    the cases are such, there is nothing to test, and none is returned.
    """
    paired = PairedValues([], [], [])
    for pair in pairs:
        after = read_trials(pair, pair.samples, read)
        if not after and not pair.is_reused:
            continue
        before = read_baseline(pair, read_old or read)
        if before and pair.is_reused:
            before = [fmean(before)]
            after = before * _REUSED_TRIALS
        if before:
            paired.pairs.append(pair)
            paired.before.append(before)
            paired.after.append(after)
    if all(pair.is_reused for pair in paired.pairs):
        return PairedValues([], [], [])
    return paired


def assess_increase(
    pairing: RunPairing,
    findings: Findings,
    paired: PairedValues,
    read: ReadValue,
    limit: float,
    *,
    alpha: float,
) -> Rise:
    """Test whether the change raised the total of the values by the share `limit`, and ask for trials."""
    test = _bind_increase_test(pairing, paired, limit)
    screen = partial(test, alpha=_SCREEN_ALPHA)
    return _assess(pairing, findings, paired, read, screen, partial(test, alpha=alpha), alpha, limit / 2)


def assess_miss(
    pairing: RunPairing, findings: Findings, paired: PairedValues, read: ReadValue, *, alpha: float
) -> Rise:
    """Test whether the change is to blame for a threshold or limit that is proved to be missed.

    The baseline met it, perhaps by luck. The miss itself was proved at `alpha`, so without a base the screen
    is enough to show that the values are worse than the baseline's.
    """
    screen = partial(_bind_increase_test(pairing, paired, 0), alpha=_SCREEN_ALPHA)
    return _assess(pairing, findings, paired, read, screen, screen, alpha, 0)


def assess_frequency(
    pairing: RunPairing, findings: Findings, paired: PairedValues, read: ReadValue, *, alpha: float
) -> Rise:
    """Test whether the change made an event more frequent, given values of 1 where it happened and else 0."""
    live = [position for position, pair in enumerate(paired.pairs) if not pair.is_reused]
    pairs = [paired.pairs[position] for position in live]
    before = [paired.before[position] for position in live]
    after = [paired.after[position] for position in live]
    if pairing.run.is_deterministic:
        new = tuple(index for index, values in enumerate(after) if any(values) and not any(before[index]))
        if not new:
            return Rise(LimitResult(LimitStatus.MET, 0))
        result = LimitResult(LimitStatus.VIOLATED, len(new) / len(pairs), cases=new)
        return Rise(result, Confirmation.NO_BASE, [pairs[index] for index in new])
    test = partial(evaluate_frequencies, before, after)
    # The more events a sweep has, the more cases a screen flags by chance, and each of those costs pairs.
    case_alpha = 2 * _SCREEN_ALPHA / math.sqrt(max(1, sum(compute_case_means(before))))
    screen = partial(test, suite_alpha=_SCREEN_ALPHA, case_alpha=case_alpha)
    proof = partial(test, suite_alpha=alpha / 2, case_alpha=alpha / 2 / len(pairs))
    rise = _assess(pairing, findings, PairedValues(pairs, before, after), read, screen, proof, alpha, 0)
    if pairing.run.fixed_runs and pairing.run.rules_version >= 3 and rise.confirmation is None:
        # Where the event went from never to always, too few trials to prove it do not make a pass.
        for pair, history, values in zip(pairs, before, after, strict=True):
            if all(values) and not any(history):
                findings.request_trials(pair, 1)
    return rise


def _bind_increase_test(
    pairing: RunPairing, paired: PairedValues, limit: float
) -> Callable[..., LimitResult]:
    deterministic = pairing.run.is_deterministic
    return partial(evaluate_increase, paired.before, paired.after, limit, deterministic=deterministic)


def _assess(
    pairing: RunPairing,
    findings: Findings,
    paired: PairedValues,
    read: ReadValue,
    screen: Callable[[], LimitResult],
    proof: Callable[[], LimitResult],
    alpha: float,
    min_rise: float,
) -> Rise:
    """Apply `screen` and ask the base, or without a base apply `proof`.

    The head must be worse than the base by the share `min_rise`, so that a slight change is not blamed for
    a large drift.
    """
    run = pairing.run
    if is_base_available(run) and not run.is_deterministic and run.rules_version >= 3:
        rise = _test_against_baseline(pairing, findings, paired, screen)
        if rise.confirmation is None:
            return rise
        confirmation = _ask_base(pairing, findings, paired, rise.pairs, read, alpha)
        if confirmation is Confirmation.CONFIRMED and not _exceeds_base(rise.pairs, read, min_rise):
            confirmation = Confirmation.CLEARED
        if confirmation is not Confirmation.NO_BASE:
            return replace(rise, confirmation=confirmation)
    return _test_against_baseline(pairing, findings, paired, proof)


def _test_against_baseline(
    pairing: RunPairing, findings: Findings, paired: PairedValues, test: Callable[[], LimitResult]
) -> Rise:
    result = test()
    findings.request_for_limit(pairing, paired.pairs, result)
    if result.status is not LimitStatus.VIOLATED:
        return Rise(result)
    suspects = sorted(result.cases or _select_suspects(paired))
    return Rise(result, Confirmation.NO_BASE, [paired.pairs[position] for position in suspects])


def _select_suspects(paired: PairedValues) -> list[int]:
    """Return the positions of the cases that account for most of the rise."""
    means = zip(compute_case_means(paired.before), compute_case_means(paired.after), strict=True)
    rises = [max(0.0, new - old) for old, new in means]
    remaining = _SUSPECTS_SHARE * sum(rises)
    suspects = []
    for position in sorted(range(len(rises)), key=rises.__getitem__, reverse=True):
        suspects.append(position)
        remaining -= rises[position]
        if remaining <= 0:
            break
    return suspects


def _ask_base(
    pairing: RunPairing,
    findings: Findings,
    paired: PairedValues,
    suspects: Sequence[CasePair],
    read: ReadValue,
    alpha: float,
) -> Confirmation:
    for role in (TrialRole.BASE, TrialRole.BESIDE):
        values = [read(pair, trial) for pair in suspects for trial in pair.current.completed_trials(role)]
        if 2 * values.count(None) > len(values):
            # Pairs in which the number is unknown say nothing in the change's favour.
            return Confirmation.NO_BASE
    scale = _measure_noise(paired)

    def compare(old: float, new: float) -> float:
        return max(-1.0, min(1.0, _compute_contrast(old, new) / scale))

    def difference(pair: CasePair, base: Trial, head: Trial) -> float | None:
        old, new = read(pair, base), read(pair, head)
        if old is None or new is None:
            return None
        return compare(old, new)

    seen = fmean(
        fmean(map(compare, before, cycle(after)))
        for pair, before, after in zip(*paired, strict=True)
        if not pair.is_reused
    )
    effect = max(_MIN_EFFECT, min(seen, _MAX_EFFECT), _FEW_SUSPECTS_EFFECT / len(suspects))
    return confirm_on_base(pairing, findings, suspects, difference, effect=effect, alpha=alpha)


def _measure_noise(paired: PairedValues) -> float:
    """Return the contrast at which a pair counts in full, from how much the baseline's trials vary."""
    squares = [_compute_contrast(*two) ** 2 for values in paired.before for two in pairwise(values)]
    usual = math.sqrt(fmean(squares)) if squares else 0.0
    return min(1.0, max(_FULL_DIFFERENCE * usual, math.sqrt(TOLERANCE)))


def _compute_contrast(old: float, new: float) -> float:
    """Return the relative difference of two values, from -1 to 1. Swapping them negates it."""
    if old == new:
        return 0.0
    return (new - old) / (new + old)


def _exceeds_base(pairs: Sequence[CasePair], read: ReadValue, share: float) -> bool:
    """Return whether, in the trials that ran side by side, the head's total is over the base's by `share`."""
    base_total = 0.0
    head_total = 0.0
    for pair in pairs:
        base = read_trials(pair, pair.current.completed_trials(TrialRole.BASE), read)
        head = read_trials(pair, pair.current.completed_trials(TrialRole.BESIDE), read)
        if base and head:
            base_total += fmean(base)
            head_total += fmean(head)
    return not share or head_total >= (1 + share) * base_total
