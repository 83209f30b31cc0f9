"""Uses trials on the base commit to tell a change's regression from drift, and to extend a short baseline.

The base can only ever clear the pull request, so it is trusted only if it is shown to be the base (see
`BaseVersion.doubt`), and to work: it must answer without crashing, and pass cases that the change passes.
"""

from collections.abc import Mapping, Sequence

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids
from agentgate.gate.rules.completeness import has_exhausted_retries
from agentgate.logs import get_logger
from agentgate.phrase import parse_message, pluralize, say
from agentgate.records.run import BaseVersion
from agentgate.records.trial import BASE_ROLES, Outcome, Trial, TrialRole
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict
from agentgate.stats.attribution import Attribution, PairedTallies, attribute_regression
from agentgate.stats.e_values import FULL_BASELINE_TRIALS
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.tally import Tally

logger = get_logger(__name__)

# To show that it works, the base gets this many of the most reliable cases, and this many tries at each.
_CONTROL_CASES = 5
_CONTROL_TRIALS = 2


class BaseComparison:
    """One round's use of the base commit. Its methods read the trials so far, and ask `findings` for more."""

    def __init__(self, pairing: RunPairing, pairs: Sequence[CasePair], findings: Findings) -> None:
        self._run = pairing.run
        self._pairs = pairs
        self._findings = findings
        self._run_on_base: list[CasePair] = []
        if self._run.base and not self._run.base.doubt:
            self._run_on_base = [
                pair for pair in pairs if any(trial.role in BASE_ROLES for trial in pair.current.trials)
            ]

    def extend_baseline(self, baseline: Sequence[Tally]) -> Sequence[Tally]:
        """Return the baseline with the base commit's extra trials added, if those can be trusted."""
        trials = _list_trials(self._run_on_base, TrialRole.DEEPEN)
        if not trials or _is_mostly_crashes(trials) or not self._verify_base_works():
            return baseline
        return [
            tally.plus(pair.tally_role(TrialRole.DEEPEN))
            for pair, tally in zip(self._pairs, baseline, strict=True)
        ]

    def request_baseline_trials(self, under_sampled: Sequence[CasePair]) -> bool:
        """Ask the base for the baseline trials that these cases lack. Return whether any can be had."""
        wanted = {}
        for position, pair in enumerate(under_sampled):
            if pair.baseline_tally:
                done = pair.baseline_tally.trials + pair.tally_role(TrialRole.DEEPEN).trials
                if done < FULL_BASELINE_TRIALS:
                    wanted[position] = FULL_BASELINE_TRIALS - done
        return self._request(under_sampled, wanted, TrialRole.DEEPEN)

    def attribute(
        self, test: RegressionTest, observed: Sequence[Tally], result: RegressionResult
    ) -> Attribution:
        """Return whether a confirmed regression still blocks the pull request, and for which cases."""
        not_cleared = Attribution(blocks=True, regressed=result.regressed)
        base = self._run.base
        if base is None:
            return not_cleared
        if base.doubt:
            self._note_unavailable(base)
            return not_cleared
        attribution = attribute_regression(test, observed, result, self._tally_pairs())
        if attribution.wanted:
            stop = self._run.stop
            if not base.problem and stop and stop.outcome is Outcome.INCOMPLETE:
                # A cap kept the gate from running the pairs. The run is incomplete, and nobody is blamed.
                self._findings.request_many(self._pairs, attribution.wanted, TrialRole.BESIDE)
                return Attribution(blocks=False)
            logger.debug("Comparing %d cases with the base commit", len(attribution.wanted))
            if not self._request(self._pairs, attribution.wanted, TrialRole.BASE, TrialRole.BESIDE):
                self._note_unavailable(base)
            return not_cleared

        drifted = [self._pairs[position] for position in attribution.drifted]
        if attribution.blocks and not drifted:
            return attribution
        cleared = drifted or self._run_on_base
        if not _is_mostly_crashes(_list_trials(cleared, TrialRole.BASE)) and self._verify_base_works():
            self._report_drift(drifted)
            return attribution
        if self._report_if_both_broken(cleared):
            return attribution
        return not_cleared

    def _tally_pairs(self) -> dict[int, PairedTallies]:
        indices = {pair.index for pair in self._run_on_base}
        return {
            position: PairedTallies(pair.tally_role(TrialRole.BASE), pair.tally_role(TrialRole.BESIDE))
            for position, pair in enumerate(self._pairs)
            if pair.index in indices
        }

    def _verify_base_works(self) -> bool:
        """Return whether the base has passed anything. If not, ask it for cases that the head passes."""
        trials = (trial for pair in self._run_on_base for trial in pair.current.trials)
        if any(trial.passed and trial.role in BASE_ROLES for trial in trials):
            return True
        passing = [
            pair
            for pair in self._pairs
            if pair.baseline_tally and any(trial.passed for trial in pair.samples)
        ]
        passing.sort(key=lambda pair: -pair.baseline_tally.rate if pair.baseline_tally else 0)
        controls = passing[:_CONTROL_CASES]
        wanted = {
            position: 1
            for position, pair in enumerate(controls)
            if pair.tally_role(TrialRole.CONTROL).trials < _CONTROL_TRIALS
        }
        self._request(controls, wanted, TrialRole.CONTROL)
        return False

    def _request(self, pairs: Sequence[CasePair], wanted: Mapping[int, int], *roles: TrialRole) -> bool:
        """Ask for these trials in each role, if all of them can be had. Return whether they can."""
        run = self._run
        if not wanted or run.base is None or run.base.problem or run.base.doubt or run.stop:
            return False
        if any(has_exhausted_retries(pairs[position].current, role) for position in wanted for role in roles):
            return False
        for role in roles:
            self._findings.request_many(pairs, wanted, role)
        return True

    def _report_if_both_broken(self, cleared: Sequence[CasePair]) -> bool:
        """Return whether the base is as broken as the head. That is an error, with nobody to blame."""
        base_trials = _list_trials(cleared, TrialRole.BASE)
        base_crashes = _is_mostly_crashes(base_trials)
        if base_crashes and _is_mostly_crashes(_list_trials(cleared, TrialRole.BESIDE)):
            headline = say(f"{pluralize(len(cleared), 'case crashes', 'cases crash')} on the base commit too")
        elif not base_crashes and not any(trial.passed for pair in self._pairs for trial in pair.samples):
            headline = say("nothing passes, on the base commit either")
        else:
            if not self._findings.wanted:
                note = say("The base commit does not work in a fresh checkout, so it cleared nothing")
                self._findings.add_note(Cause.BASELINE, note)
            return False
        example = next((trial for trial in base_trials if trial.error), base_trials[0])
        details = [list_case_ids(cleared)]
        if example.error:
            details.append(say("{}", example.error))
        advice = say("Something outside this change is broken. Run it again when that is mended.")
        self._findings.reasons.append(
            Reason(
                Verdict.ERROR,
                Cause.BASE_FAILS_TOO,
                headline,
                tuple(details),
                log=example.stderr,
                advice=advice,
            )
        )
        return True

    def _report_drift(self, drifted: Sequence[CasePair]) -> None:
        self._findings.set_status(drifted, CaseStatus.DRIFTED)
        subject = list_case_ids(drifted) if drifted else say("the suite as a whole")
        explanation = say(" got worse on the base commit too, so the cause lies outside this change")
        self._findings.add_note(Cause.DRIFT, say("Drift: ") + subject + explanation)

    def _note_unavailable(self, base: BaseVersion) -> None:
        if base.problem or base.doubt:
            problem = base.problem or base.doubt
        elif self._run.stop:
            problem = self._run.stop.reason
        else:
            problem = "it did not answer"
        headline = say("The base commit could not give a second opinion: ") + parse_message(problem)
        self._findings.add_note(Cause.BASELINE, headline)


def _list_trials(pairs: Sequence[CasePair], role: TrialRole) -> list[Trial]:
    return [trial for pair in pairs for trial in pair.current.completed_trials(role)]


def _is_mostly_crashes(trials: Sequence[Trial]) -> bool:
    """Return whether more of the trials crashed than gave a wrong answer."""
    outcomes = [trial.outcome for trial in trials]
    return outcomes.count(Outcome.CRASHED) > outcomes.count(Outcome.FAILED)
