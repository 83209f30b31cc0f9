"""The baseline's life on the default branch: its first measurement, each merge, and slow decay."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import lru_cache
from statistics import NormalDist, fmean

from agentgate.record import record
from agentgate.stats.e_values import DEPTH
from agentgate.stats.regression import RegressionTest
from agentgate.stats.single_case import CaseState
from agentgate.stats.tally import Tally

__all__ = [
    "DEPTH",
    "WINDOW",
    "Decay",
    "Upkeep",
    "decay",
    "first_measure",
    "improved",
    "recovered",
    "steady_depth",
    "upkeep",
]

# Trials kept for each case: enough to protect a case that passes half the time, few enough to forget a
# change too small to confirm within a month of merges.
WINDOW = 30
# An agent is steady when no reply has varied in this many trials a case, and this many in all.
STEADY_TRIALS = 3
STEADY_TOTAL = 100

# A merge gives up on a faint broad drop sooner than a pull request does. The next merge looks again, and
# the search for decay adds them all up.
MERGE_THRIFT = 1.5
# Only cases that fail this often are watched for a rise. For the others, the window is soon enough.
MOSTLY_FAILING = 0.8
# A broken case is back when it has this share of its old pass rate, over at least this many trials.
RECOVERED_SHARE = 0.8
RECOVERED_TRIALS = 5
# Decay is looked for after every merge, so each look gets only a share of the rate. Looks at the whole
# suite are much alike, as they all have the reference's error in common.
SUITE_DECAY_SHARE = 0.4
CASE_DECAY_SHARE = 0.1
# Cases listed with a decay: as many as a reader will open.
WORST_LISTED = 5
# How unlikely by chance a rise must be to be called a fix. One pass of a case that never passed in ten
# trials is enough, since a pull request gives it no second trial.
FIRST_PASS_CHANCE = 0.1
RISE_CHANCE = 0.002


@record
class Upkeep:
    wanted: Mapping[int, int] = field(default_factory=dict)  # more fresh trials
    keep: Mapping[int, int] = field(default_factory=dict)  # newest trials to keep, where not WINDOW
    dropped: tuple[int, ...] = ()  # confirmed worse; with `broad`, never empty
    broad: bool = False
    risen: tuple[int, ...] = ()  # confirmed better


@record
class Decay:
    before: float  # mean pass rates, without the cases that were fixed since
    after: float
    worst: tuple[int, ...]


def steady_depth(cases: int) -> int:
    """Trials a case after which an agent whose replies never varied is steady."""
    return min(DEPTH, max(STEADY_TRIALS, math.ceil(STEADY_TOTAL / max(cases, 1))))


def first_measure(seen: Sequence[Tally], *, varied: bool) -> Mapping[int, int]:
    """Trials still wanted for a first baseline."""
    varied = varied or any(tally.passes and tally.failures for tally in seen)
    depth = DEPTH if varied else steady_depth(len(seen))
    return {index: depth - tally.trials for index, tally in enumerate(seen) if tally.trials < depth}


def upkeep(
    history: Sequence[Sequence[bool]],
    fresh: Sequence[Sequence[bool]],
    *,
    rate: float,
    steady: bool,
    groups: Sequence[int] | None = None,
) -> Upkeep:
    """Test a merge's trials against each case's history (oldest first), in both directions.

    Cases that agree with their history add to it. The others are measured afresh.
    """
    before = tuple(Tally(sum(trials), len(trials)) for trials in history)
    now = [Tally(sum(trials), len(trials)) for trials in fresh]
    test = _merge_test(before, rate, steady, None if groups is None else tuple(groups))
    finding = test.weigh(now)
    risen, wanted = _rises(before, now, rate=rate, steady=steady)
    wanted |= finding.wanted

    changed = {*finding.regressed, *risen}
    if finding.broad:
        changed |= {i for i, tally in enumerate(before) if tally.passes and test.groups[i] in finding.groups}
    if not wanted:
        depth = steady_depth(len(now)) if steady and not any(0 < t.passes < t.trials for t in now) else DEPTH
        held = [t.trials + (0 if i in changed else before[i].trials) for i, t in enumerate(now)]
        due = changed if steady else range(len(now))
        wanted = {i: depth - held[i] for i in due if held[i] < depth}

    dropped = finding.regressed
    if finding.broad:
        fallen = [i for i in changed.difference(dropped) if now[i].trials and now[i].rate < before[i].rate]
        dropped += tuple(sorted(fallen, key=lambda i: (now[i].rate - before[i].rate, i)))
    keep = {} if wanted else {i: min(now[i].trials, WINDOW) for i in sorted(changed)}
    return Upkeep(wanted, keep, dropped, finding.broad, tuple(risen))


@lru_cache(maxsize=2)
def _merge_test(
    baseline: tuple[Tally, ...], rate: float, steady: bool, groups: tuple[int, ...] | None
) -> RegressionTest:
    """Cached, as every round of a merge needs the same two: one for drops and its mirror for rises."""
    return RegressionTest(baseline, rate=rate, steady=steady, groups=groups, thrift=MERGE_THRIFT)


def _rises(
    before: Sequence[Tally], now: Sequence[Tally], *, rate: float, steady: bool
) -> tuple[list[int], dict[int, int]]:
    """Cases confirmed better, and trials for those that may be. A rise is a break in the failures.

    A broad rise is not looked for: it blocks nobody, and the window takes it in.
    """
    mirror = _merge_test(tuple(Tally(t.failures, t.trials) for t in before), rate, steady, None)
    standings = {
        index: mirror.standing(failed, Tally(seen.failures, seen.trials))
        for index, (failed, seen) in enumerate(zip(mirror.baseline, now, strict=True))
        if failed.passes and failed.rate >= MOSTLY_FAILING
    }
    risen = [index for index, standing in standings.items() if standing.status is CaseState.BROKEN]
    return risen, {index: standing.wanted for index, standing in standings.items() if standing.wanted}


def recovered(now: Tally, before: Tally) -> bool:
    """Whether a case marked broken on the default branch is back at its old rate."""
    if not now.passes or now.trials < min(RECOVERED_TRIALS, before.trials):
        return False
    return now.passes * before.trials >= RECOVERED_SHARE * before.passes * now.trials


def improved(baseline: Tally, seen: Tally, *, steady: bool) -> bool:
    """Whether a pull request's comment may call a case fixed."""
    if not seen.passes or not baseline.failures:
        return False
    chance = _chance_of_fall(seen, baseline)
    if not baseline.passes and not seen.failures:
        return steady or chance <= FIRST_PASS_CHANCE
    return chance <= RISE_CHANCE


def decay(reference: Sequence[Tally], now: Sequence[Tally], *, rate: float) -> Decay | None:
    """A fall since the pinned first measurement, of the whole suite or of one case, if there is one.

    A case with no trials on either side is left out: that is how to exclude one whose break was accepted.
    """
    pairs = {i: (a, b) for i, (a, b) in enumerate(zip(reference, now, strict=True)) if a.trials and b.trials}
    if not pairs:
        return None
    chances = {index: _chance_of_fall(*pair) for index, pair in pairs.items()}
    # Cases that were fixed are left out, or they would hide the decay of the rest.
    unfixed = [(a, b) for a, b in pairs.values() if _chance_of_fall(b, a) > RISE_CHANCE]
    one_fell = min(chances.values()) <= rate * CASE_DECAY_SHARE / len(pairs)
    if not one_fell and _chance_of_falls(unfixed) > rate * SUITE_DECAY_SHARE:
        return None
    fallen = sorted((i for i, (a, b) in pairs.items() if b.rate < a.rate), key=chances.__getitem__)
    before, after = (fmean(pair[side].rate for pair in unfixed) for side in (0, 1))
    return Decay(before, after, tuple(fallen[:WORST_LISTED]))


@lru_cache(maxsize=1 << 12)
def _chance_of_fall(before: Tally, after: Tally) -> float:
    """Fisher's exact test: the chance that `after` gets this few of the passes, if both share one rate."""
    passes, trials = before.plus(after)
    ways = sum(
        math.comb(after.trials, count) * math.comb(before.trials, passes - count)
        for count in range(after.passes + 1)
    )
    return ways / math.comb(trials, passes)


def _chance_of_falls(pairs: Sequence[tuple[Tally, Tally]]) -> float:
    """The same over many cases, each against its own rate (Mantel-Haenszel, with continuity correction)."""
    shortfall = variance = 0.0
    for before, after in pairs:
        both = before.plus(after)
        shortfall += after.trials * both.rate - after.passes
        variance += before.trials * after.trials * both.rate * (1 - both.rate) / (both.trials - 1)
    return NormalDist().cdf((0.5 - shortfall) / math.sqrt(variance)) if variance else 1.0
