"""The rule for cases that have a baseline: a change fails if it makes them pass less often.

It applies the test in `agentgate.stats.regression`, and then lets the base commit show whether the cause lies
outside the change (see `base_commit`).
"""

from collections.abc import Iterable, Sequence

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids, list_indices
from agentgate.gate.rules.base_commit import BaseComparison
from agentgate.gate.rules.unseen_results import set_aside_unseen_results
from agentgate.logs import get_logger
from agentgate.phrase import pluralize, say
from agentgate.records.trial import Outcome, TrialRole
from agentgate.records.verdict import CaseChange, CaseStatus, Cause, Reason, Verdict
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.sensitivity import estimate_sensitivity
from agentgate.stats.tally import Tally

logger = get_logger(__name__)

# The most cases that are given as examples of a broad drop.
_MAX_EXAMPLES = 30
# Under `--runs`, a case with at least this baseline pass rate that never passes keeps the run from passing.
_RELIABLE_PASS_RATE = 0.8


class RegressionRule:
    """Tests the comparable cases of a run against their baseline, leaving out known failures."""

    def __init__(self, pairing: RunPairing) -> None:
        self._pairing = pairing
        # The statistics identify a case by its position in this list.
        self._pairs = [
            pair for pair in pairing.pairs if pair.baseline_tally and not pair.current.known_failure
        ]
        self._baseline = [pair.baseline_tally for pair in self._pairs if pair.baseline_tally]
        self._test: RegressionTest | None = None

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

        base = BaseComparison(self._pairing, self._pairs, findings)
        test = self._fit_test(base.extend_baseline(self._baseline))
        result = test.evaluate(observed)
        logger.debug("Regression test: worse=%s, %d cases undecided", result.worse, len(result.wanted))
        if run.fixed_runs:
            self._assess_fixed_runs(result, observed, findings)
        else:
            findings.request_many(self._pairs, result.wanted)
            if not result.wanted:
                findings.sensitivity = estimate_sensitivity(test)

        is_final = not result.wanted or bool(run.fixed_runs)
        never_passed = [position for position in result.under_sampled if not observed[position].passes]
        # A case that still passes at times may always have been flaky, so it is only doubtful.
        sometimes_passed = [position for position in result.under_sampled if observed[position].passes]
        base_will_tell = is_final and base.request_baseline_trials(self._select(result.under_sampled))
        if not base_will_tell:
            _report_under_sampled(self._select(never_passed), findings)
        _report_doubtful(self._select([*result.doubtful, *sometimes_passed]), findings)

        if not result.worse:
            return
        regressed: Sequence[int] = result.regressed
        if is_final:
            attribution = base.attribute(test, observed, result)
            if not attribution.blocks:
                return
            regressed = attribution.regressed
        blamed = set_aside_unseen_results(self._select(regressed), findings)
        if blamed or not regressed:
            self._report_failure(result, blamed, findings)

    def _fit_test(self, baseline: Sequence[Tally]) -> RegressionTest:
        """Return the test for this baseline, reusing the last round's unless the baseline has grown."""
        if self._test is None or self._test.baseline != tuple(baseline):
            self._test = RegressionTest(
                baseline,
                false_block_rate=self._pairing.false_block_rate,
                deterministic=self._pairing.baseline_is_deterministic,
                suites=self._pairing.list_suite_numbers(self._pairs),
            )
        return self._test

    def _select(self, positions: Iterable[int]) -> list[CasePair]:
        return [self._pairs[position] for position in positions]

    def _assess_fixed_runs(
        self, result: RegressionResult, observed: Sequence[Tally], findings: Findings
    ) -> None:
        """Treat `--runs` as the trial limit. An undecided case passes, unless a reliable one only failed."""
        if result.worse:
            return
        undecided = [position for position in result.wanted if observed[position].failures]
        only_failed = {
            position
            for position in undecided
            if not observed[position].passes and self._baseline[position].rate >= _RELIABLE_PASS_RATE
        }
        findings.request_many(self._pairs, {position: result.wanted[position] for position in only_failed})
        _report_doubtful(
            self._select(position for position in undecided if position not in only_failed), findings
        )

    def _report_failure(
        self, result: RegressionResult, regressed: list[CasePair], findings: Findings
    ) -> None:
        """Report the regressed cases, and a broad drop too if they are not the whole story."""
        report_regressed(regressed, findings)
        suites = [name for number, name in enumerate(self._pairing.suites) if number in result.suites]
        reported = set(list_indices(regressed))
        others = [
            pair
            for pair in self._pairs
            if pair.index not in reported and (not suites or pair.current.suite in suites)
        ]
        fallen = [pair for pair in others if _count_missing_passes(pair) > 0]
        if not regressed or (result.broad and len(fallen) > len(regressed)):
            if len(suites) == len(self._pairing.suites):
                suites = []
            findings.reasons.append(describe_broad_drop(others, fallen, suites))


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
    return Reason(
        Verdict.FAIL,
        Cause.BROAD_DROP,
        say("the agent got worse") + where,
        (
            say(
                f"{pass_rate:.0%} of {trials:,} trials passed, with re-runs, against a usual {usual_rate:.0%}"
            ),
        ),
        cases=list_indices(sorted(fallen, key=_count_missing_passes, reverse=True)[:_MAX_EXAMPLES]),
    )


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
    observed = pair.tally_role(TrialRole.SAMPLE)
    return pair.baseline_tally.rate * observed.trials - observed.passes
