"""The regression test: an anytime-valid sequential test of whether an agent passes less than its baseline.

Every case runs once, and more trials are asked for only where they can change the answer. The test statistic
is an e-process (see `e_values`): a weighted sum of the e-values for "a few cases broke" and for "many cases
dropped", either everywhere or in one suite. The agent is worse when that sum reaches 1 / alpha. The cases to
blame are then chosen by `case_classes`.

`single_case` decides on more trials of one suspect, and `rerun_schedule` on more trials for a broad drop.
Every result depends on the counts alone, so a stored run gives the same result later.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import lru_cache

from agentgate.record import record
from agentgate.stats.case_classes import (
    ALL_SUITES,
    MIN_FAILURES_TO_NAME,
    CaseClass,
    DropScope,
    group_by_scope,
    list_cases_in_state,
    select_likeliest_breaks,
    select_regressed,
)
from agentgate.stats.distributions import log_sum_exp
from agentgate.stats.e_values import FULL_BASELINE_TRIALS, CasePredictor, compute_drop_terms
from agentgate.stats.error_budget import REGRESSION_SHARE
from agentgate.stats.prior import CommonRateHypothesis, fit_prior
from agentgate.stats.rerun_schedule import WITHOUT_BASE, CaseClassSize, RerunSchedule, SamplingPlan
from agentgate.stats.single_case import CaseAssessment, CaseState, assess_single_case, select_rerun_tallies
from agentgate.stats.tally import Tally

# The mixture weights of the two alternatives, which are also their shares of alpha. A broken case makes up
# for its smaller weight with one more trial, where a small drop would need another sweep.
_BREAK_WEIGHT = 0.4
_DROP_WEIGHT = 0.6
# Only this part of the drop's weight is used. The rest is a margin for the error of the fitted prior, which
# a broad drop adds up over every case: without it, a few dozen flaky cases exceed the false-block rate.
_DROP_WEIGHT_USED = 0.55
# With several suites, this part of the drop's weight goes to drops that are confined to one suite.
_SINGLE_SUITE_SHARE = 0.3
# The prior expected number of broken cases. It is small, so that a single break gets most of the weight.
_EXPECTED_BREAKS = 0.3

# To be investigated, a drop in one suite needs this many times the e-value of a drop everywhere, or the
# number of calls would grow with the number of suites.
_SINGLE_SUITE_FUTILITY_FACTOR = 2.15
# With these e-values a drop everywhere, or in one suite, is suspected although it is not proved.
LOG_E_TO_SUSPECT_DROP = math.log(5)
_LOG_E_TO_SUSPECT_SUITE = math.log(12)
# The log e-value above which a suite is named as one of those that dropped.
_LOG_E_TO_NAME_SUITE = math.log(10)

# An e-value this far above the threshold will not be undone by the trials that are still wanted.
_LOG_DECISIVE_MARGIN = math.log(1e6)
# Once a drop is certain, suspects are confirmed one by one only if there are at most this many, or at most
# a tenth of the cases. Otherwise a sample of this size is confirmed.
_MAX_CONFIRMED_SUSPECTS = 200


@record
class RegressionResult:
    """What the trials so far show. Cases are given as indices into the baseline."""

    worse: bool = False
    broad: bool = False
    """Many cases dropped, as opposed to a few breaking."""
    suites: tuple[int, ...] = ()
    """The suites that dropped, if the drop is broad."""
    regressed: tuple[int, ...] = ()
    """The cases to blame, worst first."""
    doubtful: tuple[int, ...] = ()
    """Cases that are suspicious but unconfirmed, and will get no more trials."""
    under_sampled: tuple[int, ...] = ()
    """Cases that clearly fail now, but have too few baseline trials to block."""
    suspected_drops: tuple[DropScope, ...] = ()
    """Where a broad drop is likely enough to be worth a comparison with the base commit."""
    wanted: Mapping[int, int] = field(default_factory=dict)
    """Extra trials to run, by case. It is empty once the test has decided."""


class RegressionTest:
    """The regression test fitted to one baseline, ready to evaluate any number of pull requests.

    `false_block_rate` is that of the whole gate, of which this test takes its share. `deterministic` says
    that no reply varied in the baseline. `suites` gives the number of each case's suite.

    Cases with no pass in the baseline inform the prior, but never block and get no extra trials.
    """

    def __init__(
        self,
        baseline: Sequence[Tally],
        *,
        false_block_rate: float,
        deterministic: bool = False,
        suites: Sequence[int] | None = None,
        plan: SamplingPlan = WITHOUT_BASE,
    ) -> None:
        self.plan = plan
        self.baseline = tuple(baseline)
        self.deterministic = deterministic
        self.suites = (0,) * len(baseline) if suites is None else tuple(suites)
        self.case_counts = Counter(self.baseline)
        self.prior = fit_prior(self.case_counts)
        self.common_rate = CommonRateHypothesis(self.case_counts, self.prior)
        self.predictors = {
            tally: CasePredictor(tally, self.prior) for tally in sorted(self.case_counts) if tally.passes
        }
        self.tested_cases = sum(self.case_counts[tally] for tally in self.predictors)
        self._tested_suites = sorted(
            {suite for suite, tally in zip(self.suites, baseline, strict=True) if tally.passes}
        )

        drop_weight = _DROP_WEIGHT * _DROP_WEIGHT_USED
        if not deterministic:
            # A short baseline of a flaky agent leans on the prior, so a broad drop needs more proof there.
            drop_weight *= _measure_completeness(self.baseline)
        self.overall_drop_weight = drop_weight
        self._suite_drop_weight = 0.0
        if len(self._tested_suites) > 1:
            self.overall_drop_weight = drop_weight * (1 - _SINGLE_SUITE_SHARE)
            self._suite_drop_weight = drop_weight * _SINGLE_SUITE_SHARE / len(self._tested_suites)

        self.alpha = false_block_rate * REGRESSION_SHARE
        # The log e-value that blocks, by Ville's inequality.
        self._log_threshold = -math.log(self.alpha)
        # The prior odds that any one case broke.
        self._log_break_odds = math.log(_EXPECTED_BREAKS / max(self.tested_cases, 1))
        # Scales the weights of all non-empty sets of broken cases to add up to at most `_BREAK_WEIGHT`.
        self._log_break_scale = math.log(_BREAK_WEIGHT / math.expm1(_EXPECTED_BREAKS))
        # The log e-value at which one case takes the whole test to its threshold.
        self._log_case_threshold = self._log_threshold - self._log_break_scale - self._log_break_odds

        self._rerun_tallies = select_rerun_tallies(self.case_counts)
        self._assessments: dict[tuple[Tally, Tally], CaseAssessment] = {}
        self.schedules = self._plan_schedules()

    def evaluate(self, observed: Sequence[Tally]) -> RegressionResult:
        """Evaluate the pull request's tallies so far, one for each case. Cases with no trials are ignored."""
        classes = self._classify_cases(observed)
        unbroken = [cases for cases in classes if not cases.is_broken]
        has_broken_case = len(unbroken) < len(classes)
        drop_terms = self._compute_drop_terms(classes)
        log_e_value = log_sum_exp([self._compute_break_term(classes), *drop_terms.values()])
        # Broken cases are set aside, so that they neither look like a broad drop nor hide one.
        unbroken_drop_terms = drop_terms
        if has_broken_case:
            unbroken_drop_terms = self._compute_drop_terms(unbroken)

        wanted, skipped = self._plan_suspect_trials(classes, may_sample=self._proves_drop(drop_terms))
        # The suspects go first when they are likely to settle the matter, which saves a sweep.
        suspects_first = bool(wanted) and (self.deterministic or log_e_value >= self._log_threshold)
        if not suspects_first and not self._proves_drop(unbroken_drop_terms):
            for index, trials in self._plan_sweep_trials(unbroken, unbroken_drop_terms).items():
                wanted[index] = max(trials, wanted.get(index, 0))

        for cases in unbroken:
            if (missing := self.plan.first_sweeps - cases.observed.trials) > 0:
                wanted |= {index: max(missing, wanted.get(index, 0)) for index in cases.indices}

        # A broken case gets no more trials, so it stays broken. Any other result waits for the trials that
        # could still undo it, unless it is decisive.
        required = self._log_threshold
        if wanted:
            required += _LOG_DECISIVE_MARGIN
        worse = has_broken_case or log_e_value >= required

        regressed: list[int] = []
        dropped_suites: tuple[int, ...] = ()
        if worse:
            regressed = select_regressed(classes, self.tested_cases)
            dropped_suites = self._find_dropped_suites(classes, regressed, unbroken_drop_terms)
            if not regressed and not dropped_suites:
                regressed = select_likeliest_breaks(classes, self._log_break_odds)

        accounted_for = set(regressed).union(wanted)
        doubtful = skipped + list_cases_in_state(classes, CaseState.DOUBTFUL)
        under_sampled = list_cases_in_state(classes, CaseState.UNDER_SAMPLED)
        return RegressionResult(
            worse=worse,
            broad=bool(dropped_suites),
            suites=dropped_suites,
            regressed=tuple(regressed),
            doubtful=tuple(sorted(set(doubtful) - accounted_for)),
            under_sampled=tuple(sorted(set(under_sampled) - accounted_for)),
            suspected_drops=self._list_suspected_drops(unbroken_drop_terms),
            wanted=wanted,
        )

    def assess_case(self, baseline: Tally, observed: Tally) -> CaseAssessment:
        """Assess one of this baseline's cases on its own."""
        key = (baseline, observed)
        if key not in self._assessments:
            self._assessments[key] = assess_single_case(
                self.predictors[baseline],
                observed,
                log_threshold=self._log_case_threshold,
                deterministic=self.deterministic,
                may_rerun=baseline in self._rerun_tallies,
                screens_half_breaks=self.plan.screens_half_breaks,
            )
        return self._assessments[key]

    def _plan_schedules(self) -> dict[DropScope, RerunSchedule]:
        """Plan the reruns for a drop everywhere and, if there are several suites, for a drop in each."""
        sizes: defaultdict[DropScope, dict[Tally, CaseClassSize]] = defaultdict(dict)
        suite_counts = Counter(zip(self.suites, self.baseline, strict=True))
        for (suite, tally), count in sorted(suite_counts.items()):
            if not tally.passes:
                continue
            pass_rate = self.predictors[tally].posterior.mean
            sizes[ALL_SUITES][tally] = CaseClassSize(pass_rate, self.case_counts[tally])
            if self._suite_drop_weight:
                sizes[suite][tally] = CaseClassSize(pass_rate, count)

        schedules = {}
        for scope, classes in sizes.items():
            if scope is ALL_SUITES:
                futility = self.plan.futility_e_value * self.overall_drop_weight
            else:
                futility = (
                    self.plan.futility_e_value * _SINGLE_SUITE_FUTILITY_FACTOR * self._suite_drop_weight
                )
            schedules[scope] = RerunSchedule(
                classes, self.plan, log_futility=math.log(futility), log_threshold=self._log_threshold
            )
        return schedules

    def _classify_cases(self, observed: Sequence[Tally]) -> list[CaseClass]:
        """Group the cases that have a pass in the baseline and at least one new trial."""
        members: defaultdict[tuple[int, Tally, Tally], list[int]] = defaultdict(list)
        for index, key in enumerate(zip(self.suites, self.baseline, observed, strict=True)):
            members[key].append(index)
        classes = []
        # Sorting makes the sums round the same way whatever the order of the cases.
        for (suite, baseline, tally), indices in sorted(members.items()):
            if baseline.passes and tally.trials:
                predictor = self.predictors[baseline]
                e_values = predictor.compute_e_values(tally)
                assessment = self.assess_case(baseline, tally)
                classes.append(CaseClass(indices, suite, predictor, tally, e_values, assessment))
        return classes

    def _compute_break_term(self, classes: list[CaseClass]) -> float:
        """Return the log weighted e-value for "some cases broke, each independently and with small odds".

        The mixture over all non-empty sets of broken cases is product(1 + odds * e-value) - 1.
        """
        log_product = sum(
            [
                len(cases.indices) * _log_one_plus_exp(cases.e_values.log_e_break + self._log_break_odds)
                for cases in classes
            ]
        )
        if not log_product:
            return -math.inf
        return self._log_break_scale + log_product + math.log(-math.expm1(-log_product))

    def _compute_drop_terms(self, classes: list[CaseClass]) -> dict[DropScope, float]:
        """Return the log weighted e-value for a broad drop in each scope."""
        by_scope = group_by_scope(classes)
        terms = {}
        for scope in self.schedules:
            weighted = [(cases.e_values, len(cases.indices)) for cases in by_scope[scope]]
            weight = self.overall_drop_weight if scope is ALL_SUITES else self._suite_drop_weight
            terms[scope] = log_sum_exp(compute_drop_terms(weighted, self.common_rate)) + math.log(weight)
        return terms

    def _list_suspected_drops(self, drop_terms: Mapping[DropScope, float]) -> tuple[DropScope, ...]:
        suspected = []
        for scope, term in drop_terms.items():
            if scope is ALL_SUITES:
                required = LOG_E_TO_SUSPECT_DROP + math.log(self.overall_drop_weight)
            else:
                required = _LOG_E_TO_SUSPECT_SUITE + math.log(self._suite_drop_weight)
            if term >= required:
                suspected.append(scope)
        return tuple(suspected)

    def _proves_drop(self, drop_terms: Mapping[DropScope, float]) -> bool:
        return log_sum_exp(list(drop_terms.values())) >= self._log_threshold

    def _plan_suspect_trials(
        self, classes: list[CaseClass], *, may_sample: bool
    ) -> tuple[dict[int, int], list[int]]:
        """Return the trials wanted for single suspects, and the suspects skipped as there are too many."""
        wanted = {
            index: cases.assessment.wanted
            for cases in classes
            if cases.assessment.wanted
            for index in cases.indices
        }
        if not may_sample or len(wanted) <= max(_MAX_CONFIRMED_SUSPECTS, self.tested_cases // 10):
            return wanted, []
        # The sample is the most reliable of all cases that have failed, so it is the same in every round.
        failed = sorted(
            (-cases.predictor.posterior.mean, index)
            for cases in classes
            if cases.observed.failures
            for index in cases.indices
        )
        sample = {index for _, index in failed[:_MAX_CONFIRMED_SUSPECTS]}
        skipped = [index for index in wanted if index not in sample]
        return {index: trials for index, trials in wanted.items() if index in sample}, skipped

    def _plan_sweep_trials(
        self, classes: list[CaseClass], drop_terms: Mapping[DropScope, float]
    ) -> dict[int, int]:
        """Return the trials of the next rerun stage in every scope where a broad drop is still plausible."""
        by_scope = group_by_scope(classes)
        wanted: dict[int, int] = {}
        for scope, schedule in self.schedules.items():
            tallies = ((cases.predictor.baseline, cases.observed) for cases in by_scope[scope])
            targets = schedule.find_next_stage(tallies, drop_terms[scope])
            if not targets:
                continue
            for cases in by_scope[scope]:
                missing = targets[cases.predictor.baseline] - cases.observed.trials
                if missing > 0:
                    wanted |= {index: max(missing, wanted.get(index, 0)) for index in cases.indices}
        return wanted

    def _find_dropped_suites(
        self, classes: list[CaseClass], regressed: list[int], drop_terms: Mapping[DropScope, float]
    ) -> tuple[int, ...]:
        """Return the suites of a broad drop, or none if a few broken cases explain the failures."""
        required = self._log_threshold
        if not regressed:
            # With no case to blame, the drop only has to be the better of the two explanations.
            required = min(required, self._compute_break_term(classes))
        if log_sum_exp(list(drop_terms.values())) < required:
            most_cases_broke = len(regressed) > max(self.tested_cases / 2, MIN_FAILURES_TO_NAME)
            if most_cases_broke:
                return tuple(sorted({self.suites[index] for index in regressed}))
            return ()

        suite_log_e_values = {
            suite: term - math.log(self._suite_drop_weight)
            for suite, term in drop_terms.items()
            if suite is not None
        }
        dropped = {
            suite: value for suite, value in suite_log_e_values.items() if value > _LOG_E_TO_NAME_SUITE
        }
        if dropped:
            only_these_dropped = sum(dropped.values()) + len(dropped) * math.log(self._suite_drop_weight)
            if only_these_dropped > drop_terms[ALL_SUITES]:
                return tuple(sorted(dropped))
        return tuple(self._tested_suites)


# Every round of a run needs the same test. A merge needs two: one for drops, and its mirror image for fixes.
@lru_cache(maxsize=2)
def fit_regression_test(
    baseline: tuple[Tally, ...],
    false_block_rate: float,
    deterministic: bool,
    suites: tuple[int, ...] | None,
    plan: SamplingPlan,
) -> RegressionTest:
    """Return the test for this baseline, which is fitted only if it was not used lately."""
    return RegressionTest(
        baseline, false_block_rate=false_block_rate, deterministic=deterministic, suites=suites, plan=plan
    )


def _measure_completeness(baseline: Sequence[Tally]) -> float:
    """Return the share of a full baseline's trials that the cases with a pass have."""
    trials = [min(tally.trials, FULL_BASELINE_TRIALS) for tally in baseline if tally.passes]
    if not trials:
        return 1.0
    return sum(trials) / (FULL_BASELINE_TRIALS * len(trials))


def _log_one_plus_exp(value: float) -> float:
    """Return log(1 + exp(value)) without overflow."""
    return max(value, 0.0) + math.log1p(math.exp(-abs(value)))
