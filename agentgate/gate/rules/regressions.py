"""The rule for cases that have a baseline: a change fails if it makes them pass less often.

It applies the test in `agentgate.stats.regression`, and then puts what that test suspects to the base commit
(see `base_commit`). Repeats that come from a cache count once (see `cached_replies`).
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from agentgate.gate.base_policy import find_base_policy
from agentgate.gate.confirmation import is_base_available, list_paired_trials
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids, list_indices
from agentgate.gate.retries import can_get_samples
from agentgate.gate.rules.base_commit import Attribution, BaseComparison
from agentgate.gate.rules.cached_replies import (
    count_once,
    detect_cache,
    gives_no_new_reply,
    list_fresh_differences,
    report_repeated_failures,
    select_stuck,
)
from agentgate.gate.rules.unseen_results import set_aside_unseen_results
from agentgate.logs import get_logger
from agentgate.phrase import Phrase, pluralize, say
from agentgate.records.trial import Outcome, TrialRole, tally_trials
from agentgate.records.verdict import CaseChange, CaseStatus, Cause, Reason, Verdict
from agentgate.stats.paired import PairedStatus, evaluate_pairs
from agentgate.stats.regression import RegressionResult, RegressionTest, fit_regression_test
from agentgate.stats.rerun_schedule import WITH_BASE, WITHOUT_BASE, SamplingPlan
from agentgate.stats.sensitivity import catches_drop, estimate_sensitivity
from agentgate.stats.suspicions import Suspicion, list_suspicions
from agentgate.stats.tally import Tally

logger = get_logger(__name__)

# The most cases that are given as examples of a broad drop.
_MAX_EXAMPLES = 30
# Under `--runs`, a case with at least this baseline pass rate that never passes keeps the run from passing.
_RELIABLE_PASS_RATE = 0.8
# The numbers of trials of every case that are tried, in turn, to meet `gate.detect`.
_FIRST_SWEEPS = (1, 2, 3, 5, 8, 12, 20)


class RegressionRule:
    """Tests the comparable cases of a run against their baseline, leaving out known failures."""

    def __init__(self, pairing: RunPairing) -> None:
        self._pairing = pairing
        # The statistics identify a case by its position in this list.
        self._pairs = [
            pair for pair in pairing.pairs if pair.baseline_tally and not pair.current.known_failure
        ]
        self._baseline = [pair.baseline_tally for pair in self._pairs if pair.baseline_tally]
        self._detect = _find_detect(pairing)
        # For whether the base is available: the fitted test, and the drop that only pairs can rule out.
        self._tests: dict[bool, tuple[RegressionTest, float | None]] = {}

    def assess(self, findings: Findings) -> None:
        if not self._pairs:
            return
        run = self._pairing.run
        observed = [pair.tally_old_checks(pair.samples) for pair in self._pairs]
        if run.is_deterministic:
            # Replies that cannot vary need no statistics: one failure of a case that passed is a regression.
            cases = zip(self._pairs, self._baseline, observed, strict=True)
            failing = [pair for pair, before, now in cases if before.passes and now.failures]
            report_regressed(set_aside_unseen_results(failing, findings), findings)
            return

        has_base = is_base_available(run)
        if has_base not in self._tests:
            self._tests[has_base] = self._choose_test(has_base)
        test, left_to_pairs = self._tests[has_base]
        result = test.evaluate(observed)
        logger.debug("Regression test: worse=%s, %d cases undecided", result.worse, len(result.wanted))
        is_final = self._request_samples(result, observed, findings)
        if has_base and not is_final:
            return

        comparison = BaseComparison(self._pairing, self._pairs, test, observed, findings)
        attribution = comparison.attribute(list_suspicions(test, observed, result, left_to_pairs))
        if attribution.is_pending:
            return
        has_base = has_base and attribution.base_answered
        may_be_cached = is_final and (result.worse or bool(attribution.standing))
        if may_be_cached and detect_cache(self._pairing, self._pairs, findings):
            self._assess_counting_once(attribution, findings)
            return
        self._report_unconfirmed(result, observed, attribution, findings)
        if attribution.standing:
            self._report_failure(result, attribution, findings)
        if is_final and not run.fixed_runs:
            self._state_sensitivity(test, has_base, attribution, findings)

    def _choose_test(self, has_base: bool) -> tuple[RegressionTest, float | None]:
        """Return the cheapest test that meets `gate.detect`, or else the usual one and the unmet size."""
        plan = WITH_BASE if has_base else WITHOUT_BASE
        if self._detect:
            for sweeps in _FIRST_SWEEPS:
                test = self._fit_test(self._baseline, plan._replace(first_sweeps=sweeps))
                if catches_drop(test, self._detect, has_base=has_base):
                    return test, None
        return self._fit_test(self._baseline, plan), self._detect

    def _fit_test(
        self, baseline: Sequence[Tally], plan: SamplingPlan, *, repeats_count: bool = True
    ) -> RegressionTest:
        pairing = self._pairing
        deterministic = pairing.baseline_is_deterministic and repeats_count
        suites = tuple(pairing.list_suite_numbers(self._pairs))
        return fit_regression_test(tuple(baseline), pairing.false_block_rate, deterministic, suites, plan)

    def _select(self, positions: Iterable[int]) -> list[CasePair]:
        return [self._pairs[position] for position in positions]

    def _request_samples(
        self, result: RegressionResult, observed: Sequence[Tally], findings: Findings
    ) -> bool:
        """Ask for the trials that the test wants. Return whether no more of them can come."""
        run = self._pairing.run
        if not run.fixed_runs and run.rules_version >= 3:
            findings.request_many(self._pairs, result.wanted)
            return not any(can_get_samples(run, pair) for pair in self._select(result.wanted))
        # Under `--runs`, or in a run made by older rules, an undecided case passes unless it is a reliable
        # one that has only failed.
        if not result.worse:
            undecided = [position for position in result.wanted if observed[position].failures]
            only_failed = {
                position: result.wanted[position]
                for position in undecided
                if not observed[position].passes and self._baseline[position].rate >= _RELIABLE_PASS_RATE
            }
            findings.request_many(self._pairs, only_failed)
            if run.fixed_runs:
                _report_doubtful(self._select(sorted(set(undecided) - only_failed.keys())), findings)
        return True

    def _assess_counting_once(self, attribution: Attribution, findings: Findings) -> None:
        """Decide again with identical replies counted once, in the baseline and in this run."""
        baseline = [
            tally_trials(count_once(pair.baseline.completed_trials()))
            for pair in self._pairs
            if pair.baseline
        ]
        observed = [pair.tally_old_checks(count_once(pair.samples)) for pair in self._pairs]
        test = self._fit_test(baseline, WITHOUT_BASE, repeats_count=False)
        result = test.evaluate(observed)
        findings.add_note(
            Cause.CACHED_REPLIES, say("Replies repeat as from a cache, so identical ones count once")
        )
        standing = [
            suspicion for suspicion in attribution.confirmed if self._is_confirmed_afresh(suspicion, test)
        ]
        if not standing and result.worse and attribution.standing:
            suspicions = list_suspicions(test, observed, result)
            standing = [suspicion for suspicion in suspicions if suspicion.is_proved]
        if standing:
            self._report_failure(result, Attribution(standing), findings)
            return
        stuck = select_stuck(self._pairs)
        wanted = {
            position: trials
            for position, trials in result.wanted.items()
            if not gives_no_new_reply(self._pairs[position])
        }
        if wanted and not stuck:
            findings.request_many(self._pairs, wanted)
        else:
            report_repeated_failures(stuck or self._select_unexplained(attribution), findings)

    def _is_confirmed_afresh(self, suspicion: Suspicion, test: RegressionTest) -> bool:
        """Return whether the pairs confirm the suspicion without the replies that may be copies."""
        differences = list_fresh_differences(self._select(suspicion.cases))
        result = evaluate_pairs(differences, effect=suspicion.effect, alpha=test.alpha * suspicion.share)
        return result.status is PairedStatus.WORSE

    def _select_unexplained(self, attribution: Attribution) -> list[CasePair]:
        """Return the failing cases that would block but for the cache, and that no new reply has cleared.

        Counting once leaves less evidence, which does not show that a case is sound.
        """
        positions = {position for suspicion in attribution.confirmed for position in suspicion.cases}
        for suspicion in attribution.standing:
            if not suspicion.is_broad and not self._pairs[suspicion.cases[0]].passes_on_head:
                positions.add(suspicion.cases[0])
        return [pair for pair in self._select(sorted(positions)) if _count_missing_passes(pair) > 0]

    def _report_unconfirmed(
        self,
        result: RegressionResult,
        observed: Sequence[Tally],
        attribution: Attribution,
        findings: Findings,
    ) -> None:
        """Report the suspect cases that neither block nor were cleared by the base."""
        settled = {
            suspicion.cases[0]
            for suspicion in (*attribution.standing, *attribution.dismissed)
            if not suspicion.is_broad
        }
        if findings.has_cause(Cause.BASE_FAILS_TOO):
            return
        # A case that still passes at times may always have been flaky, so it is only doubtful.
        never_passed = {position for position in result.under_sampled if not observed[position].passes}
        suspects = {*result.regressed, *result.doubtful, *result.under_sampled}
        _report_under_sampled(self._select(sorted(never_passed - settled)), findings)
        _report_doubtful(self._select(sorted(suspects - never_passed - settled)), findings)

    def _report_failure(self, result: RegressionResult, attribution: Attribution, findings: Findings) -> None:
        """Report the regressed cases, and a broad drop too if they are not the whole story."""
        named = self._select(
            suspicion.cases[0] for suspicion in attribution.standing if not suspicion.is_broad
        )
        regressed = set_aside_unseen_results(named, findings)
        if named and not regressed:
            return
        report_regressed(regressed, findings)
        scopes = {suspicion.suite for suspicion in attribution.standing if suspicion.is_broad}
        if not scopes:
            return
        numbers = result.suites or scopes
        suites = [name for number, name in enumerate(self._pairing.suites) if number in numbers]
        reported = set(list_indices(regressed))
        others = [
            pair
            for pair in self._pairs
            if pair.index not in reported and (not suites or pair.current.suite in suites)
        ]
        fallen = [pair for pair in others if _count_missing_passes(pair) > 0]
        if not regressed or len(fallen) > len(regressed):
            if len(suites) == len(self._pairing.suites):
                suites = []
            findings.reasons.append(describe_broad_drop(others, fallen, suites))

    def _state_sensitivity(
        self, test: RegressionTest, has_base: bool, attribution: Attribution, findings: Findings
    ) -> None:
        """Record what the run could have missed, and say so if that is more than `gate.detect` allows."""
        sensitivity = estimate_sensitivity(test, has_base=has_base)
        detect = self._detect
        if detect and (sensitivity.drop is None or sensitivity.drop > detect):
            is_ruled_out = any(suspicion.required_pairs for suspicion in attribution.dismissed)
            is_replayed = all(pair.is_reused for pair in self._pairs)
            if is_ruled_out or is_replayed or catches_drop(test, detect, has_base=has_base):
                sensitivity = replace(sensitivity, drop=detect)
            elif not attribution.standing:
                remedy = "More reliable cases would help." if has_base else "It needs a base commit to run."
                headline = say(
                    f"A drop of {detect * 100:g}%, which {{}} asks for, could not be ruled out. ",
                    "gate.detect",
                )
                findings.add_note(Cause.SENSITIVITY, headline + say(remedy))
        findings.sensitivity = sensitivity


def _find_detect(pairing: RunPairing) -> float | None:
    """Return the smaller `gate.detect` of the change and the base, so that a change cannot raise it."""
    policies = filter(None, (pairing.run.policy, find_base_policy(pairing.run, pairing.baseline)))
    return min(filter(None, (policy.detect for policy in policies)), default=None)


def report_regressed(regressed: Sequence[CasePair], findings: Findings) -> None:
    """Fail the run for these cases, if there are any."""
    if not regressed:
        return
    findings.set_status(regressed, CaseStatus.BLOCKING, CaseChange.REGRESSED)
    text = f"{pluralize(len(regressed), 'case')} regressed"
    failed_outcomes = {trial.outcome for pair in regressed for trial in pair.samples if not trial.passed}
    if failed_outcomes == {Outcome.CRASHED}:
        text += ", by crashing"
    findings.reasons.append(Reason(Verdict.FAIL, Cause.REGRESSION, say(text), cases=list_indices(regressed)))


def describe_broad_drop(
    pairs: Sequence[CasePair], fallen: Sequence[CasePair], suites: Sequence[str]
) -> Reason:
    """Return the reason for a drop of `pairs` as a whole, with the worst of `fallen` as examples.

    `suites` names where the drop is, and is empty if it is everywhere.
    """
    tallies = [
        (pair.baseline_tally, pair.tally_old_checks(pair.samples))
        for pair in pairs
        if pair.baseline_tally and pair.baseline_tally.passes
    ]
    trials = sum(now.trials for _, now in tallies) or 1
    pass_rate = sum(now.passes for _, now in tallies) / trials
    usual_rate = sum(before.rate * now.trials for before, now in tallies) / trials
    where = say(" across many cases")
    if suites:
        where = say(" in " + ", ".join("{}" for _ in suites), *suites)
    summary = f"{pass_rate:.0%} of {trials:,} trials passed, with re-runs, against a usual {usual_rate:.0%}"
    return Reason(
        Verdict.FAIL,
        Cause.BROAD_DROP,
        say("the agent got worse") + where,
        (say(summary), *_describe_pairs(pairs)),
        cases=list_indices(sorted(fallen, key=_count_missing_passes, reverse=True)[:_MAX_EXAMPLES]),
    )


def _describe_pairs(pairs: Sequence[CasePair]) -> list[Phrase]:
    """Return the pass rates of the trials that ran side by side, if any did."""
    outcomes = [
        (pair.passes_old_checks(base), pair.passes_old_checks(head))
        for pair in pairs
        for base, head in list_paired_trials(pair)
    ]
    if not outcomes:
        return []
    on_base, on_head = map(fmean, zip(*outcomes, strict=True))
    text = (
        f"Side by side, {on_head:.0%} of {len(outcomes):,} passed, against {on_base:.0%} on the base commit"
    )
    return [say(text)]


def _report_under_sampled(pairs: list[CasePair], findings: Findings) -> None:
    """Ask for review of cases that stopped passing, but whose baseline has too few trials to be sure."""
    if not pairs:
        return
    findings.set_status(pairs, CaseStatus.BLOCKING)
    findings.reasons.append(
        Reason(
            Verdict.REVIEW,
            Cause.THIN_BASELINE,
            say(f"{pluralize(len(pairs), 'case')} stopped passing, on a baseline too thin to be sure"),
            cases=list_indices(pairs),
            advice=say("A baseline from {} has enough trials to decide this.", "agentgate baseline"),
        )
    )


def _report_doubtful(pairs: list[CasePair], findings: Findings) -> None:
    if pairs:
        findings.set_status(pairs, CaseStatus.DOUBTFUL)
        headline = say("Failing more than usual, though not beyond chance: ") + list_case_ids(pairs)
        findings.add_note(Cause.DOUBT, headline)


def _count_missing_passes(pair: CasePair) -> float:
    """Return the passes expected at the baseline's rate, minus the passes observed."""
    if not pair.baseline_tally:
        return 0.0
    observed = pair.tally_role(TrialRole.SAMPLE).plus(pair.tally_role(TrialRole.BESIDE))
    return pair.baseline_tally.rate * observed.trials - observed.passes
