"""Did the agent get worse? One trial of every case, then more only where they can change the answer.

Two explanations are weighed against "nothing changed": a few cases broke, or many got somewhat worse.
Every decision is a function of the counts alone, so a stored run gives the same finding later.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field

from agentgate.record import record
from agentgate.stats import error_budget
from agentgate.stats.e_values import DEPTH, Evidence, Expectation, drop_terms
from agentgate.stats.prior import OneRate, fit_prior, log_sum
from agentgate.stats.rerun_schedule import Sweeps
from agentgate.stats.single_case import CaseAssessment, CaseState, standing, worth_following
from agentgate.stats.tally import Tally

# The two explanations' shares of the false-block rate. A broken case makes up for its smaller share with
# one more trial, where a small drop would need another sweep.
FEW_SHARE = 0.38
BROAD_SHARE = 0.62
# The part of the broad share that is spent. The rest covers the error of the fitted prior, which a broad
# drop adds up over every case: a few dozen flaky cases overrun a share that is spent in full.
BROAD_SPENT = 0.55
# With several suites, the part of the broad share that goes to drops confined to one of them.
CONFINED = 0.3
# The expected number of broken cases under "a few broke". Small, so that a lone break keeps most weight.
BREAKS_EXPECTED = 0.3

# A broad drop is dismissed when its evidence falls below this. One suite of several needs more to be
# followed, or the calls would grow with the number of suites.
DISMISS = 0.28
DISMISS_CONFINED = 0.6
# The evidence at which one suite is said to be among those that dropped.
GROUP_NAMED = math.log(10)

# Evidence this far past the bar is not undone by the trials that name the broken cases.
OVERWHELMING = math.log(1e6)
# Once a drop is certain, this many suspects are confirmed one by one, or a tenth of a larger suite.
MOST_NAMED = 200
# The share of the named cases that may be innocent, once the PR is blocked anyway.
INNOCENT = 0.01
# One or two failures never name a case, however reliable it was.
FEWEST_FAILURES = 3


@record
class RegressionResult:
    """What the trials so far show. Cases are indices into the baseline."""

    worse: bool = False
    broad: bool = False  # many cases dropped, rather than a few breaking
    groups: tuple[int, ...] = ()  # when broad, the groups that dropped
    regressed: tuple[int, ...] = ()  # worst first
    doubtful: tuple[int, ...] = ()  # unconfirmed and still suspicious, with no more trials to come
    thin: tuple[int, ...] = ()  # failing on the PR beyond doubt, on a baseline too shallow to block
    wanted: Mapping[int, int] = field(default_factory=dict)  # more trials to run; empty when decided


@record
class _Class:
    """Cases that no test can tell apart."""

    members: list[int]
    group: int
    case: Expectation
    seen: Tally
    evidence: Evidence
    standing: CaseAssessment


class RegressionTest:
    """A baseline, ready to be compared with any number of pull requests.

    `rate` is the whole check's false-block rate, and `groups` gives each case's suite. Cases with no pass
    in the baseline inform the prior, but never block and get no extra trials. With `thrift` above 1, a broad
    drop needs that many times the evidence to be followed; what it takes to block is the same.
    """

    def __init__(
        self,
        baseline: Sequence[Tally],
        *,
        rate: float,
        steady: bool = False,
        groups: Sequence[int] | None = None,
        thrift: float = 1.0,
    ) -> None:
        self.baseline = tuple(baseline)
        self.steady = steady
        self.groups = (0,) * len(baseline) if groups is None else tuple(groups)
        self.counts = Counter(self.baseline)
        prior = fit_prior(self.counts)
        self.rival = OneRate(self.counts, prior)
        self.expected = {tally: Expectation(tally, prior) for tally in sorted(self.counts) if tally.passes}
        self.tested = sum(self.counts[tally] for tally in self.expected)
        self._tested_groups = sorted({g for g, t in zip(self.groups, baseline, strict=True) if t.passes})
        confined = CONFINED if len(self._tested_groups) > 1 else 0.0
        # A shallow baseline of a flaky agent leans on the prior, so a broad drop needs more evidence there.
        broad_share = BROAD_SHARE * BROAD_SPENT * (1.0 if steady else _fullness(self.baseline))
        self.overall_share = broad_share * (1 - confined)
        self._group_share = broad_share * confined / max(len(self._tested_groups), 1)

        # The evidence that blocks, and the evidence at which one case gets there with no help.
        self.bar = -math.log(rate * error_budget.REGRESSION)
        self._log_odds = math.log(BREAKS_EXPECTED / max(self.tested, 1))
        self._few_scale = math.log(FEW_SHARE / math.expm1(BREAKS_EXPECTED))
        self.case_bar = self.bar - self._few_scale - self._log_odds
        self._followed = worth_following(self.counts)
        self._standings: dict[tuple[Tally, Tally], CaseAssessment] = {}
        self.sweeps = self._plan_sweeps(thrift)

    def weigh(self, seen: Sequence[Tally]) -> RegressionResult:
        """Judge the PR's counts so far. Cases with no trials are ignored."""
        classes = self._classes(seen)
        intact = [c for c in classes if c.standing.status is not CaseState.BROKEN]
        broad = self._broad_evidence(classes)
        evidence = log_sum([self._few_evidence(classes), *broad.values()])
        # Broken cases are set aside, so that they neither pass for a broad drop nor hide one.
        rest = broad if len(intact) == len(classes) else self._broad_evidence(intact)
        dropped = log_sum(list(rest.values())) >= self.bar

        wanted, skipped = self._follow_ups(classes, capped=log_sum(list(broad.values())) >= self.bar)
        # Suspects go first when they are likely to settle the matter, which saves the sweep.
        if not dropped and not (wanted and (self.steady or evidence >= self.bar)):
            for index, trials in self._sweep(intact, rest).items():
                wanted[index] = max(trials, wanted.get(index, 0))

        # A broken case gets no more trials, so it stays broken. Other evidence waits for the trials that
        # could still undo it.
        worse = len(intact) < len(classes) or evidence >= self.bar + (OVERWHELMING if wanted else 0.0)
        regressed = self._named(classes) if worse else []
        groups = self._dropped_groups(classes, regressed, rest) if worse else ()
        if worse and not regressed and not groups:
            regressed = _members(self._most_suspect(classes))
        named = set(regressed).union(wanted)
        doubtful = skipped + _members(c for c in classes if c.standing.status is CaseState.DOUBTFUL)
        thin = _members(c for c in classes if c.standing.status is CaseState.THIN)
        return RegressionResult(
            worse=worse,
            broad=bool(groups),
            groups=groups,
            regressed=tuple(regressed),
            doubtful=tuple(sorted(set(doubtful) - named)),
            thin=tuple(sorted(set(thin) - named)),
            wanted=wanted,
        )

    def standing(self, baseline: Tally, seen: Tally) -> CaseAssessment:
        """Where a case of this suite stands on its own."""
        key = baseline, seen
        if key not in self._standings:
            case = self.expected[baseline]
            self._standings[key] = standing(
                case, seen, bar=self.case_bar, steady=self.steady, follow=baseline in self._followed
            )
        return self._standings[key]

    def _plan_sweeps(self, thrift: float) -> dict[int | None, Sweeps]:
        """The sweeps for a drop everywhere (under None), and for one confined to each group."""
        scopes: defaultdict[int | None, dict[Tally, tuple[float, int]]] = defaultdict(dict)
        for (group, tally), count in sorted(Counter(zip(self.groups, self.baseline, strict=True)).items()):
            if tally.passes:
                scopes[None][tally] = self.expected[tally].belief.mean, self.counts[tally]
                if self._group_share:
                    scopes[group][tally] = self.expected[tally].belief.mean, count
        overall, confined = (
            thrift * DISMISS * self.overall_share,
            thrift * DISMISS_CONFINED * self._group_share,
        )
        return {
            scope: Sweeps(cases, dismiss=math.log(overall if scope is None else confined), bar=self.bar)
            for scope, cases in scopes.items()
        }

    def _classes(self, seen: Sequence[Tally]) -> list[_Class]:
        members: defaultdict[tuple[int, Tally, Tally], list[int]] = defaultdict(list)
        for index, key in enumerate(zip(self.groups, self.baseline, seen, strict=True)):
            members[key].append(index)
        classes = []
        # Sorted, so that sums round the same way whatever the order of the cases.
        for (group, baseline, now), indices in sorted(members.items()):
            if baseline.passes and now.trials:
                case = self.expected[baseline]
                classes.append(
                    _Class(indices, group, case, now, case.evidence(now), self.standing(baseline, now))
                )
        return classes

    def _few_evidence(self, classes: list[_Class]) -> float:
        """The weighted evidence that some cases broke, each independently and with small odds."""
        total = sum([len(c.members) * _log_one_plus(c.evidence.broke + self._log_odds) for c in classes])
        return self._few_scale + total + math.log(-math.expm1(-total)) if total else -math.inf

    def _broad_evidence(self, classes: list[_Class]) -> dict[int | None, float]:
        """The weighted evidence of a drop everywhere (under None), and of one confined to each group."""
        pools = _pools(classes)
        return {
            scope: log_sum(drop_terms([(c.evidence, len(c.members)) for c in pools[scope]], self.rival))
            + math.log(self.overall_share if scope is None else self._group_share)
            for scope in self.sweeps
        }

    def _follow_ups(self, classes: list[_Class], *, capped: bool) -> tuple[dict[int, int], list[int]]:
        """Trials for single suspects, and the suspects left out because there are too many."""
        wanted = {i: c.standing.wanted for c in classes if c.standing.wanted for i in c.members}
        most = max(MOST_NAMED, self.tested // 10)
        if not capped or len(wanted) <= most:
            return wanted, []
        # Chosen among all cases that have failed, which makes it the same sample in every round.
        failed = sorted((-c.case.belief.mean, i) for c in classes if c.seen.failures for i in c.members)
        sample = {index for _, index in failed[:MOST_NAMED]}
        return {i: n for i, n in wanted.items() if i in sample}, [i for i in wanted if i not in sample]

    def _sweep(self, classes: list[_Class], broad: Mapping[int | None, float]) -> dict[int, int]:
        """Another round over the informative cases, wherever a broad drop is still plausible."""
        pools = _pools(classes)
        wanted: dict[int, int] = {}
        for scope, sweeps in self.sweeps.items():
            seen = ((c.case.baseline, c.seen) for c in pools[scope])
            stage = sweeps.next_stage(seen, broad[scope])
            for c in pools[scope] if stage else ():
                if (more := stage[c.case.baseline] - c.seen.trials) > 0:
                    wanted |= {i: max(more, wanted.get(i, 0)) for i in c.members}
        return wanted

    def _named(self, classes: list[_Class]) -> list[int]:
        """The broken cases, and others whose evidence keeps the share of innocents low (e-BH)."""
        ranked = sorted(
            (
                c
                for c in classes
                if c.seen.failures >= FEWEST_FAILURES or c.standing.status is CaseState.BROKEN
            ),
            key=lambda c: -c.evidence.broke,
        )
        count, cut = 0, math.inf
        for c in ranked:
            count += len(c.members)
            if c.evidence.broke >= math.log(self.tested / (INNOCENT * count)):
                cut = c.evidence.broke
        named = [c for c in ranked if c.evidence.broke >= cut or c.standing.status is CaseState.BROKEN]
        return _members(sorted(named, key=lambda c: c.seen.rate - c.case.baseline.rate))

    def _most_suspect(self, classes: list[_Class]) -> list[_Class]:
        """When cases block only together: those more likely broken than not, or else the likeliest."""
        cut = min(-self._log_odds, max(c.evidence.broke for c in classes))
        return sorted((c for c in classes if c.evidence.broke >= cut), key=lambda c: -c.evidence.broke)

    def _dropped_groups(
        self, classes: list[_Class], regressed: list[int], rest: Mapping[int | None, float]
    ) -> tuple[int, ...]:
        """The groups of a broad drop, or none when a few broken cases explain the failures."""
        broad = log_sum(list(rest.values()))
        if broad < (self.bar if regressed else min(self.bar, self._few_evidence(classes))):
            everywhere = len(regressed) > max(self.tested / 2, FEWEST_FAILURES)
            return tuple(sorted({self.groups[i] for i in regressed})) if everywhere else ()
        alone = {g: value - math.log(self._group_share) for g, value in rest.items() if g is not None}
        dropped = {g: value for g, value in alone.items() if value > GROUP_NAMED}
        if dropped and sum(dropped.values()) + len(dropped) * math.log(self._group_share) > rest[None]:
            return tuple(sorted(dropped))
        return tuple(self._tested_groups)


def _fullness(baseline: Sequence[Tally]) -> float:
    """The share of a full baseline's trials that the tested cases have."""
    depths = [min(tally.trials, DEPTH) for tally in baseline if tally.passes]
    return sum(depths) / (DEPTH * len(depths)) if depths else 1.0


def _members(classes: Iterable[_Class]) -> list[int]:
    return [index for c in classes for index in c.members]


def _pools(classes: list[_Class]) -> defaultdict[int | None, list[_Class]]:
    """All classes (under None), and those of each group."""
    pools: defaultdict[int | None, list[_Class]] = defaultdict(list, {None: classes})
    for c in classes:
        pools[c.group].append(c)
    return pools


def _log_one_plus(log_value: float) -> float:
    return max(log_value, 0.0) + math.log1p(math.exp(-abs(log_value)))
