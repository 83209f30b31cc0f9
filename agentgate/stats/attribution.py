"""Was it this pull request? Fresh trials on the base commit and on the PR, side by side, decide.

Three accounts of the pairs compete: both sides dropped alike (drift), the PR is worse than the base, or
neither dropped. Drift must beat the best version of both others. When in doubt, the regression stands.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import Enum, auto
from typing import NamedTuple

from agentgate.record import record
from agentgate.stats.e_values import DEAD
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.tally import Tally

# How much better drift must explain the pairs to clear the PR, and how much worse to stop looking.
CLEARS = math.log(30)
BLAMES = math.log(30)
# One suite of several overrules the pooled answer only on strong evidence, as each gets a chance to.
SUITE_BLAMES = math.log(200)

# Two passes on the base settle the usual case, in which the PR is at fault.
FIRST_PAIRS = 2
MOST_PAIRS = 40
# Suspects tried first. If one of them stands, the others cannot change the verdict.
FIRST_SUSPECTS = 20
# Clearing more suspects than this, one by one, costs too much; the regression stands.
MOST_SUSPECTS = 2500
# A broad drop is judged on a panel of cases: its size, and the pairs in its first and last rounds.
PANEL_CASES = 200
PANEL_FIRST_PAIRS = 30
PANEL_MOST_PAIRS = 1000
# Cases expected to pass less often than this say too little to join the panel, if there are others.
INFORMATIVE = 0.6


class _Accounts(NamedTuple):
    """Shares of the baseline's passes that the base may keep, and of the base's that a worse PR keeps."""

    drift: tuple[float, ...]
    base: tuple[float, ...]
    worse: tuple[float, ...]


# One case is cleared unless the PR took most of its passes; a panel, unless the PR took 15% or more.
_CASE = _Accounts(drift=(0.7, 0.55, 0.4, 0.25, 0.12, DEAD), base=(1.0, 0.7, 0.4), worse=(0.3, DEAD))
_PANEL_DRIFT = (0.92, 0.86, 0.8, 0.74, 0.68, 0.6, 0.52, 0.44, 0.36, 0.28, 0.2, 0.12)
_PANEL = _Accounts(drift=(*_PANEL_DRIFT, 0.05, DEAD), base=(1.0, *_PANEL_DRIFT), worse=(0.85, 0.6, 0.1))


class Sides(NamedTuple):
    """Fresh trials of one case, made side by side after the finding."""

    base: Tally
    head: Tally


_UNTRIED = Sides(Tally(0, 0), Tally(0, 0))


@record
class Attribution:
    stands: bool  # the PR is still blocked; final once nothing is wanted
    regressed: tuple[int, ...] = ()  # cases still blamed on the PR
    drifted: tuple[int, ...] = ()  # the base is worse than its baseline, and the PR no worse than the base
    wanted: Mapping[int, int] = field(default_factory=dict)  # more pairs of one base and one PR trial


class _Cause(Enum):
    DRIFT = auto()
    PULL_REQUEST = auto()
    UNKNOWN = auto()


class _Fit(NamedTuple):
    """The log likelihood of the best version of each account."""

    drift: float
    worse: float
    unchanged: float

    def cause(self, *, drift_known: bool = False) -> _Cause:
        if drift_known:
            lead = max(self.drift, self.unchanged) - self.worse
        else:
            lead = self.drift - max(self.worse, self.unchanged)
        if lead >= CLEARS:
            return _Cause.DRIFT
        return _Cause.PULL_REQUEST if lead <= -BLAMES else _Cause.UNKNOWN


def attribute(
    test: RegressionTest, seen: Sequence[Tally], finding: RegressionResult, sides: Mapping[int, Sides]
) -> Attribution:
    """Say whose fault a confirmed regression is, or ask for the pairs that would tell."""
    suspects = list(finding.regressed)
    # In a mass failure most suspects are never followed up, and the PR's own could be among them.
    suspects += [i for i in finding.doubtful if test.standing(test.baseline[i], seen[i]).wanted]
    if len(suspects) > MOST_SUSPECTS:
        return Attribution(True, finding.regressed)
    if finding.broad:
        cause, wanted = _weigh_panel(test, _panel(test, seen, finding), sides)
        if cause is not _Cause.DRIFT:
            return Attribution(True, finding.regressed, wanted=wanted)
    return _weigh_suspects(test, suspects, finding, sides)


def _weigh_suspects(
    test: RegressionTest, suspects: list[int], finding: RegressionResult, sides: Mapping[int, Sides]
) -> Attribution:
    keys = {i: (test.baseline[i], sides.get(i, _UNTRIED)) for i in suspects}
    fits = {key: _fit(test, {key: 1}, _CASE) for key in set(keys.values())}
    causes = {i: fits[key].cause(drift_known=finding.broad) for i, key in keys.items()}
    pairs = {i: _pairs(key[1]) for i, key in keys.items()}
    unknown = {i for i in suspects if causes[i] is _Cause.UNKNOWN and pairs[i] < MOST_PAIRS}
    drifted = {i for i in suspects if causes[i] is _Cause.DRIFT}
    asked = [i for i in suspects[:FIRST_SUSPECTS] if i in unknown]
    if not asked and len(drifted) + len(unknown) == len(suspects):
        asked = sorted(unknown)
    named = set(finding.regressed)
    return Attribution(
        stands=len(drifted) < len(suspects),
        regressed=tuple(
            i for i in suspects if i not in drifted and (i in named or causes[i] is _Cause.PULL_REQUEST)
        ),
        drifted=tuple(i for i in suspects if i in drifted),
        wanted={i: min(max(FIRST_PAIRS, pairs[i]), MOST_PAIRS - pairs[i]) for i in asked},
    )


def _panel(test: RegressionTest, seen: Sequence[Tally], finding: RegressionResult) -> list[int]:
    """Cases spread evenly over the groups that dropped, leaving out those that are judged one by one."""
    groups = set(finding.groups)
    cases = [
        i for i, t in enumerate(test.baseline) if t.passes and seen[i].trials and test.groups[i] in groups
    ]
    cases = [i for i in cases if test.expected[test.baseline[i]].belief.mean >= INFORMATIVE] or cases
    named = set(finding.regressed)
    others = [i for i in cases if i not in named]
    cases = others if 2 * len(others) > len(cases) else cases
    size = min(len(cases), PANEL_CASES)
    return [cases[step * len(cases) // size] for step in range(size)]


def _weigh_panel(
    test: RegressionTest, panel: list[int], sides: Mapping[int, Sides]
) -> tuple[_Cause, dict[int, int]]:
    by_group: defaultdict[int, Counter[tuple[Tally, Sides]]] = defaultdict(Counter)
    for i in panel:
        by_group[test.groups[i]][test.baseline[i], sides.get(i, _UNTRIED)] += 1
    cause = _fit(test, sum(by_group.values(), Counter()), _PANEL).cause()
    if cause is _Cause.DRIFT and len(by_group) > 1:
        fits = [_fit(test, pairs, _PANEL) for pairs in by_group.values()]
        if any(fit.worse - max(fit.drift, fit.unchanged) >= SUITE_BLAMES for fit in fits):
            cause = _Cause.PULL_REQUEST
    pairs = {i: _pairs(sides.get(i, _UNTRIED)) for i in panel}
    done = sum(pairs.values())
    room = min(PANEL_MOST_PAIRS, MOST_PAIRS * len(panel)) - done
    if cause is not _Cause.UNKNOWN or room <= 0:
        return cause, {}
    batch = min(max(PANEL_FIRST_PAIRS, done * 2 // 3), room)
    fewest = min(pairs.values())
    behind = [i for i in panel if pairs[i] == fewest]
    if len(behind) >= batch:
        return cause, {behind[step * len(behind) // batch]: 1 for step in range(batch)}
    level = max((done + batch) // len(panel), fewest + 1)
    return cause, {i: level - pairs[i] for i in panel if pairs[i] < level}


def _fit(test: RegressionTest, pairs: Mapping[tuple[Tally, Sides], int], accounts: _Accounts) -> _Fit:
    alike = dict.fromkeys((1.0, *accounts.drift), 0.0)
    worse = {(base, share): 0.0 for base in accounts.base for share in accounts.worse}
    for (baseline, sides), count in sorted(pairs.items()):
        belief = test.expected[baseline].belief
        for kept in alike:
            base = belief.log_chance(sides.base, kept)
            head = belief.after(sides.base, kept).log_chance
            alike[kept] += count * (base + head(sides.head, kept))
            for share in accounts.worse if kept in accounts.base else ():
                worse[kept, share] += count * (base + head(sides.head, kept * share))
    unchanged = alike.pop(1.0)
    return _Fit(max(alike.values()), max(worse.values()), unchanged)


def _pairs(sides: Sides) -> int:
    return max(sides.base.trials, sides.head.trials)
